// The quiz hides what a rule sends back, asks for it, marks the answer and keeps the score.

const MAX_MISSED = 30;
const OUTCOMES = {
  first: "✓ Right", retried: "✓ Right, after a wrong try", seen: "✓ Right, after a look ahead", shown: "Shown",
};

const quiz = {
  isOn: false,
  attempts: null, // by input, once the quiz has begun
  seenFrom: Infinity, // the answers of the ops from here on have been on the screen
};

function beginQuiz() {
  const attempts = [];
  for (const [at, step] of [...steps.entries()].reverse()) {
    for (const input of step.inputs.filter((one) => "contribution" in one)) {
      attempts.push([input, { at, input, counts: questionsOf(step, input).length > 0, texts: [], marks: [], outcome: null }]);
    }
  }
  Object.assign(quiz, { attempts: new Map(attempts), seenFrom: Infinity });
}

/** A frame shows the answers of the steps before it and, with the quiz off, its own. */
function noteSeen({ isBackward, at }) {
  if (isBackward) quiz.seenFrom = Math.min(quiz.seenFrom, quiz.isOn ? at + 1 : at);
}

const isAsked = (input) => quiz.isOn && quiz.attempts.get(input)?.outcome === null;
const scored = () => [...quiz.attempts.values()].filter(({ counts }) => counts);

function drawScore() {
  const all = quiz.attempts ? scored() : [];
  const right = all.filter(({ outcome }) => outcome === "first");
  byId("quiz").textContent = all.length ? `Quiz ${right.length}/${all.length}` : "Quiz";
  byId("quiz").setAttribute("aria-pressed", quiz.isOn);
}

function verdictOn(input) {
  const outcome = quiz.isOn && quiz.attempts.get(input)?.outcome;
  return outcome && el(`span.verdict.${outcome}`, OUTCOMES[outcome]);
}

/** Boxes in a card's contribution, which keep what was typed and how it was marked. */
function answerBoxes({ contribution: [map], variable }, questions, attempt) {
  return questions.map(({ entry }, n) => {
    const field = Object.assign(el("input"), {
      value: attempt.texts[n] ?? "", placeholder: "?", autocomplete: "off", spellcheck: false,
      enterKeyHint: n + 1 < questions.length ? "next" : "done", ariaLabel: `d${inBrackets(variable)}${subscript(entry)}`,
    });
    const cell = map.cellAt(entry);
    field.setMark = (look) => {
      cell.className = (attempt.marks[n] = look) ?? "unknown";
      field.ariaInvalid = look === "wrong" || look === "unreadable";
    };
    field.oninput = () => {
      attempt.texts[n] = field.value;
      field.setMark(undefined);
    };
    field.setMark(attempt.marks[n]);
    cell.replaceChildren(field);
    return field;
  });
}

/** Turns a card into a question. `onDone` puts the ordinary card in its place. */
function ask(card, onDone) {
  const attempt = quiz.attempts.get(card.input);
  const questions = questionsOf(card.step, card.input);
  card.element.classList.add("asking");
  card.element.classList.toggle("hinted", Boolean(attempt.isHinted));
  for (const map of [...card.returned, ...card.contribution, ...card.total]) map.hide();
  const fields = answerBoxes(card, questions, attempt);

  const isSeen = attempt.at >= quiz.seenFrom;
  const message = Object.assign(el("span.aside"), { role: "status" });
  if (!questions.length) message.append("This one cannot be worked out from the excerpt. Say what the rule does, then look.");
  else if (isSeen) message.append("You have looked ahead, so this one is for practice and does not score.");
  else message.append("Fill in the gradient. Fractions such as 1/4 work, and a blank is 0.");
  const { along } = card.input;
  if (along >= 0 && card.contribution[0].array.shape.length > 2) message.append(` The op works along axis ${along}.`);

  const finish = (outcome) => {
    attempt.outcome = outcome;
    drawScore();
    onDone();
  };
  const refuse = (field, words) => {
    message.textContent = words;
    field.focus();
    field.select();
  };
  const check = () => {
    const given = fields.map((field) => parseAnswer(field.value));
    const unreadable = fields.filter((_, n) => Number.isNaN(given[n]));
    for (const field of unreadable) field.setMark("unreadable");
    if (unreadable.length) {
      const [field] = unreadable;
      return refuse(field, `Cannot read this: “${field.value}”. Type a number, such as −0.25 or −1/4. No try was spent.`);
    }
    for (const [n, field] of fields.entries()) field.setMark(isAccepted(given[n], questions[n], questions) ? "right" : "wrong");
    const wrong = fields.filter((_, n) => attempt.marks[n] === "wrong");
    if (!wrong.length) return finish(attempt.hasMissed ? "retried" : isSeen ? "seen" : "first");
    attempt.hasMissed = true;
    refuse(wrong[0], `${fields.length - wrong.length} of ${fields.length} right. Try those marked ✗ again.`);
  };
  for (const [n, field] of fields.entries()) {
    field.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" || event.isComposing) return;
      event.preventDefault();
      const following = fields.find((_, later) => later > n && attempt.marks[later] !== "right");
      if (!following) return check();
      following.focus();
      following.select();
    });
  }

  const hint = button("Hint", () => card.element.classList.toggle("hinted", (attempt.isHinted = true)));
  card.arithmetic.replaceChildren(el(
    "div.choices", questions.length && button("Check", check), hint, button("Show", () => finish("shown")), message,
  ));
}

/** The score, and a way back to each card that was missed. */
function resultCard(onChoose, onRestart) {
  const all = scored();
  const missed = all.filter(({ outcome }) => outcome !== "first");
  const reasons = { retried: "right after a wrong try", seen: "right after a look ahead", shown: "shown" };
  const entry = ({ at, input, outcome, hasMissed }) => {
    const name = gradientName(variables[steps[at].args[input.arg]]);
    const reason = reasons[outcome] ?? (hasMissed ? "wrong" : "skipped");
    return button([`Step ${steps.length - at}, `, name, " ", role(reason)], () => onChoose(at));
  };
  const score = `${all.length - missed.length} of ${all.length} right at the first try.`;
  const more = missed.length > MAX_MISSED && el("span.note", `and ${counted(missed.length - MAX_MISSED, "other")}`);
  return el(
    "article.result",
    el("p.formula", all.length ? score : "No card could be worked out from its excerpt."),
    missed.length && el("p.intuition", "To go over again:"),
    el("div.missed", missed.slice(0, MAX_MISSED).map(entry), more),
    el("div.choices", button("Start again", onRestart)),
  );
}
