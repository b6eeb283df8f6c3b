// What the page shows under the graph: the inputs, each op forwards, each op backwards, the gradients.

const MAX_CONSTANTS = 6;
const answered = new Map(); // for each card that the quiz has revealed, the verdict to show
let showsCode = false;

const arrow = (sign = "→") => el("div.sign", sign);
const role = (text) => el("span.role", text);
const valueMaps = (variable) => heatmaps(variable.value, "value", () => valueName(variable));

/** A formula or an intuition from formulas.toml, with the user's names filled in. */
function filledIn(template, roles, plain = (text) => text) {
  return template.split(/(d?\{\w+\})/).map((piece, n) => {
    if (n % 2 === 0) return plain(piece);
    const variable = roles.get(piece.match(/\{(\w+)/)[1]);
    return piece[0] === "d" ? gradientName(variable) : el("span.name.value", inBrackets(variable));
  });
}

function typeset(text) {
  const symbols = text.replaceAll("*", "·").replaceAll(">=", "≥").replaceAll("-", "−").replace(/\bpi\b/g, "π");
  return symbols.split(/(\^[T2]|\bg\b)/).map((piece) => {
    if (piece === "g") return upstreamName();
    return /^\^[T2]$/.test(piece) ? el("sup", piece[1]) : piece;
  });
}

function inputCards() {
  const used = [...new Set(steps.flatMap((step) => step.args))].map((number) => variables[number]);
  const constants = used.filter((v) => !("grad" in v) && partsOf(v.value)[0]?.shape.length);
  const card = (title, list, more) => list.length && el(
    "article",
    el("p.intuition", title),
    el("div.maps", list.map((variable) => figures(valueMaps(variable)))),
    more > 0 && el("p.note", `and ${counted(more, "other")}`),
  );
  return [
    card("We want the gradients of these.", data.leaves.map((number) => variables[number]), data.moreLeaves),
    card("These are constants.", constants.slice(0, MAX_CONSTANTS), constants.length - MAX_CONSTANTS),
  ];
}

function forwardCards(step) {
  const args = [...new Set(step.args)].map((number) => variables[number]).filter((v) => !isLiteral(v));
  const symbol = step.args.length === 2 && args.length === 2 && SYMBOLS.get(step.op);
  return el("article", el(
    "div.maps",
    args.map((variable, n) => [n > 0 && symbol && arrow(symbol), figures(valueMaps(variable))]),
    step.moreArgs && el("p.note", `and ${counted(step.moreArgs, "other")}`),
    el("div.outcome", arrow(symbol ? "=" : "→"), figures(valueMaps(variables[step.result]))),
  ));
}

/** The forward values to set beside g: those in the formula or, without one, all the arguments. */
function operandsOf(step, rule, roles) {
  const mentioned = [...roles].filter(([name]) => new RegExp(`(^|[^d])\\{${name}\\}`).test(rule.formula));
  const wanted = rule.formula ? mentioned.map(([, v]) => v) : step.args.map((number) => variables[number]);
  return [...new Set(wanted)].filter((variable) => !isLiteral(variable));
}

function ruleCode(rule) {
  const code = el("details", el("summary", "The rule in code"), el("pre", rule.source));
  code.open = showsCode || !rule.formula;
  code.firstChild.onclick = () => (showsCode = !code.open);
  return code;
}

function backwardCard(step, input, key) {
  const rule = data.rules[input.rule];
  const [variable, result] = [variables[step.args[input.arg]], variables[step.result]];
  const roles = new Map(step.roles.map((name, n) => [name, variables[step.args[n]]]));
  roles.set("out", result).set(step.roles[input.arg], variable);
  const named = (reference, words) => heatmaps(reference, "gradient", () => [gradientName(variable), words && role(words)]);
  const card = {
    step,
    input,
    variable,
    upstream: heatmaps(result.grad, "gradient", () => [upstreamName(), role("upstream")]),
    operands: operandsOf(step, rule, roles).flatMap(valueMaps),
    returned: heatmaps(input.returned, "gradient", () => role("before the sum")),
    contribution: named(input.contribution, "total" in input && "this path"),
    earlier: heatmaps(input.earlier, "gradient", () => role("earlier paths")),
    total: named(input.total, "total"),
    arithmetic: el("div.arithmetic"),
  };
  const stage = (sign, maps) => maps.length && el("div.outcome", arrow(sign), figures(maps));
  card.element = el(
    "article",
    el(
      "div.lesson",
      el("p.formula", el("span.rule", rule.formula ? filledIn(rule.formula, roles, typeset) : gradientName(variable), input.summing),
        el("span.question", "What is ", gradientName(variable), "?"),
        quiz.isOn && answered.get(key) && el("span.verdict", answered.get(key))),
      rule.intuition && el("p.intuition.rule", filledIn(rule.intuition, roles)),
    ),
    el("div.maps", figures(card.upstream), figures(card.operands), stage("→", card.returned),
      stage(card.returned.length ? "Σ" : "→", card.contribution), stage("+", card.earlier), stage("=", card.total)),
    input.notes.map((note) => el("p.meeting", note)),
    !card.contribution.length && el("p.note", "It is read too often to write out each share. The last frame has the sums."),
    card.arithmetic,
    ruleCode(rule),
  );
  card.element.classList.toggle("custom", !rule.formula);

  if (quiz.isOn && card.contribution.length && !answered.has(key)) {
    ask(card, key, (verdict) => {
      answered.set(key, verdict);
      const revealed = Object.assign(backwardCard(step, input, key), { tabIndex: -1 });
      card.element.replaceWith(revealed);
      revealed.focus({ preventScroll: true });
    });
  } else enablePointing(card);
  return card.element;
}

function gradientCards() {
  const cards = data.leaves.map((number) => variables[number]).map((leaf) => el("article", el(
    "div.maps",
    figures(valueMaps(leaf)),
    figures(heatmaps(leaf.grad, "gradient", () => gradientName(leaf))),
  )));
  return [cards, data.moreLeaves && el("p.note", `and ${counted(data.moreLeaves, "other")}, in trace.leaves`)];
}

function drawFrame({ step, at, isBackward }) {
  let heading, cards;
  if (step) {
    const count = (isBackward ? steps.length - at : at + 1).toLocaleString("en");
    const result = variables[step.result];
    heading = [
      el("span.phase", `${isBackward ? "Backward" : "Forward"} ${count} of ${steps.length.toLocaleString("en")}`),
      "stage" in step && el("span.stage-name", data.stages[step.stage].join(" › ")),
      el("h2", el("code", step.statement)),
      isBackward && el("span.aside", upstreamName(), " is ", gradientName(result)),
    ];
    cards = !isBackward ? forwardCards(step) : [
      step.inputs.map((input, n) => backwardCard(step, input, `${at} ${n}`)),
      step.moreArgs && el("p.note", `and ${counted(step.moreArgs, "other argument")}`),
    ];
  } else {
    const words = isBackward ? "Every path has come back. These are the gradients." : "Press → to run the forward pass, one op at a time.";
    heading = [el("span.phase", isBackward ? "Done" : "Start"), el("h2", words)];
    cards = isBackward ? gradientCards() : inputCards();
  }
  byId("heading").replaceChildren(el("div", heading));
  byId("cards").replaceChildren(el("div", cards));
}
