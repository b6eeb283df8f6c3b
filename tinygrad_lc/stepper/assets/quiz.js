// The quiz hides what a rule sends back, asks for it, and marks the answer.

const MAX_QUESTIONS = 12;
const TOLERANCE = 0.02;

const quiz = { isOn: false, results: new Map() }; // for each card: was it right at the first try?

function scoreText() {
  const results = [...quiz.results.values()];
  return results.length ? `Quiz ${results.filter(Boolean).length}/${results.length}` : "Quiz";
}

/** A number or a fraction such as -1/4. A blank is 0, since many gradients are mostly 0. */
function parseAnswer(text) {
  const pieces = text.replaceAll("−", "-").replaceAll(",", ".").split("/").map(Number);
  return pieces.length > 2 ? NaN : pieces[0] / (pieces[1] ?? 1);
}

/** The cells that can be worked out from what is on the page. */
function fairCells(card) {
  if (card.contribution.length !== 1) return [];
  const { cells } = card.contribution[0].array;
  const isWhole = card.upstream.every((map) => !map.array.shown);
  const isFair = (n) => {
    const found = termsOf(card, n);
    const isShown = found ? found.terms.filter((term) => term.cell).length === found.count : isWhole;
    return isShown && Number.isFinite(Number(cells[n]));
  };
  return [...cells.keys()].filter(isFair).slice(0, MAX_QUESTIONS);
}

/** The true value of a cell, and what the rounded numbers on the page would give for it. */
function answersFor(card, cell) {
  const asShown = (x) => parseAnswer(format(x));
  const exact = card.contribution[0].array.cells[cell];
  const terms = termsOf(card, cell)?.terms ?? [];
  const rounded = terms.reduce((sum, { g, slope }) => sum + asShown(g) * asShown(slope), 0);
  return terms.length && Number.isFinite(rounded) ? [exact, rounded] : [exact];
}

/** Turns a card into a question. `reveal` puts the ordinary card in its place. */
function ask(card, key, reveal) {
  card.element.classList.add("asking");
  for (const map of [...card.returned, ...card.contribution, ...card.total]) {
    for (const cell of map.cells) Object.assign(cell, { className: "unknown", textContent: "?" });
    map.element.querySelector(".excerpt")?.remove();
  }
  const [map] = card.contribution;
  const questions = fairCells(card).map((n) => {
    const field = Object.assign(el("input"), { placeholder: "?", autocomplete: "off" });
    field.setAttribute("aria-label", `d${card.variable.name}${subscript(unravel(n, map.shown))}`);
    map.cells[n].replaceChildren(field);
    return { field, answers: answersFor(card, n) };
  });

  const message = el("span.aside", questions.length
    ? "Fill in the gradient. Fractions such as 1/4 work, and a blank is 0."
    : "This one cannot be worked out from the excerpt. Say what the rule does, then look.");
  message.setAttribute("role", "status");
  const record = (isRight) => {
    if (questions.length && !quiz.results.has(key)) quiz.results.set(key, isRight);
    byId("quiz").textContent = scoreText();
  };
  const check = () => {
    const rounding = 1e-6 * Math.max(...questions.map(({ answers }) => Math.abs(answers[0])));
    const wrong = questions.filter(({ field, answers }) => {
      const given = parseAnswer(field.value);
      const isRight = answers.some((answer) => Math.abs(given - answer) <= TOLERANCE * Math.abs(answer) + rounding);
      field.parentElement.className = isRight ? "right" : "wrong";
      field.setAttribute("aria-invalid", !isRight);
      return !isRight;
    });
    record(!wrong.length);
    if (!wrong.length) return reveal("✓ Right");
    message.textContent = `${questions.length - wrong.length} of ${questions.length} right. Try those marked ✗ again.`;
    wrong[0].field.select();
  };
  for (const { field } of questions) field.onkeydown = (event) => event.key === "Enter" && check();

  const hint = button("Hint", () => card.element.classList.add("hinted"));
  const show = button("Show", () => {
    record(false);
    reveal("");
  });
  card.arithmetic.replaceChildren(el("div.choices", questions.length && button("Check", check), hint, show, message));
}
