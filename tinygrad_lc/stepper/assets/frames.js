// What the page shows under the graph: the inputs, each op forwards, each op backwards, the gradients.

const MAX_CONSTANTS = 6;
let showsCode = false;

const arrow = (sign = "→") => el("div.sign", sign);
const valueMaps = (variable, reference = variable.value) => heatmaps(reference, "value", () => valueName(variable));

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
  const constants = used.filter((v) => !v.tracked && partsOf(v.value)[0]?.shape.length);
  const card = (title, list, more) => list.length && el(
    "article",
    el("p.intuition", title),
    el("div.maps", list.map((variable) => figures(valueMaps(variable)))),
    more > 0 && el("p.note", `and ${counted(more, "other")}`),
  );
  return [
    card("We want the gradients of these.", data.leaves.map((leaf) => variables[leaf.variable]), data.moreLeaves),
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
    el("div.outcome", arrow(symbol ? "=" : "→"), el("div.maps", figures(valueMaps(variables[step.result])))),
  ));
}

function ruleCode(rule) {
  const code = el("details", el("summary", "The rule in code"), el("pre", rule.source));
  code.open = showsCode || !rule.formula;
  code.firstChild.onclick = () => (showsCode = !code.open);
  return code;
}

/** The heat maps of a rule's card. In a product the slope is the other factor, so that is drawn once. */
function mapsOf(step, input, variable) {
  const showsSlope = "slope" in input && !isAsked(input);
  const operands = (input.operands ?? []).map(([slot, reference]) => [variables[step.args[slot] ?? step.result], reference]);
  const factor = showsSlope && step.op === "multiply" && "formula" in data.rules[input.rule] && operands.pop()[0];
  const named = (reference, words) => heatmaps(reference, "gradient", () => [gradientName(variable), words && role(words)]);
  const slopeName = () => [factor && !isLiteral(factor) && valueName(factor), role("local slope")];
  const maps = {
    operands: [...new Map(operands)].filter(([one]) => !isLiteral(one)).flatMap((pair) => valueMaps(...pair)),
    upstream: heatmaps(input.upstream, "gradient", () => [upstreamName(), role("upstream")]),
    slope: heatmaps(showsSlope ? input.slope : null, "value", slopeName),
    returned: heatmaps(input.returned, "gradient", () => role("before the sum")),
    contribution: named(input.contribution, "total" in input && "this path"),
    earlier: heatmaps(input.earlier, "gradient", () => role("earlier paths")),
    total: named(input.total, "total"),
  };
  link(...Object.values(maps));
  return maps;
}

function backwardCard(step, input, onAnswered) {
  const rule = data.rules[input.rule];
  const variable = variables[step.args[input.arg]];
  const roles = new Map(step.roles.map((name, n) => [name, variables[step.args[n]]]));
  roles.set("out", variables[step.result]).set(step.roles[input.arg], variable);
  const card = { step, input, variable, arrays: arraysOf(step, input), arithmetic: el("div.arithmetic") };
  Object.assign(card, mapsOf(step, input, variable));

  const stage = (sign, maps) => maps.length && el("div.outcome", arrow(sign), el("div.maps", figures(maps)));
  const gives = card.slope.length ? "=" : "→";
  // With a slope, nothing comes between g × slope = contribution, and the forward values go last.
  const [given, aside] = card.slope.length ? [stage("×", card.slope), stage("", card.operands)] : [figures(card.operands)];
  card.element = el(
    `article.${rule.formula ? "" : "custom"}`,
    el(
      "div.lesson",
      el("p.formula", el("span.rule", rule.formula ? filledIn(rule.formula, roles, typeset) : gradientName(variable), input.summing),
        el("span.question", "What is ", gradientName(variable), "total" in input && " by this path", "?"), verdictOn(input)),
      rule.intuition && el("p.intuition.rule", filledIn(rule.intuition, roles)),
    ),
    el("div.maps", figures(card.upstream), given, stage(gives, card.returned),
      stage(card.returned.length ? "Σ" : gives, card.contribution), stage("+", card.earlier), stage("=", card.total), aside),
    card.arithmetic,
    input.notes.map((note) => el("p.meeting", note)),
    !card.contribution.length && el("p.note", "It is read too often to write out each share. The last frame has the sums."),
    ruleCode(rule),
  );
  card.element.tabIndex = -1;

  // An array that is both arguments, as in W * W, has one card's answer among the other's earlier paths.
  const isRival = (other) => step.args[other.arg] === step.args[input.arg] && other.arg < input.arg;
  const isSecret = step.inputs.filter(isRival).some(isAsked);
  if (isSecret) for (const map of [...card.earlier, ...card.total]) map.hide();
  if (isAsked(input)) ask(card, onAnswered);
  else if (card.contribution.length === 1 && !Array.isArray(input.contribution) && card.contribution[0].cells.length) {
    const maps = [...card.contribution, ...(isSecret ? [] : card.total)];
    enablePointing(maps, variable, card.arithmetic, (...pointed) => pointAtCard(card, ...pointed));
  }
  return card.element;
}

function leafCard(leaf, onChoose) {
  const variable = variables[leaf.variable];
  const [value, gradient] = [valueMaps(variable, leaf.value), heatmaps(leaf.grad, "gradient", () => gradientName(variable))];
  const arithmetic = leaf.terms && el("div.arithmetic");
  link(value, gradient);
  if (arithmetic) enablePointing(gradient, variable, arithmetic, (map, entry) => pointAtLeaf(leaf, map, entry, onChoose));
  return el("article", el("div.maps", figures(value), figures(gradient)), arithmetic);
}

function backwardCards(step) {
  const redrawFor = (n) => () => {
    byId("cards").replaceChildren(el("div", backwardCards(step)));
    byId("cards").querySelectorAll("article")[n].focus({ preventScroll: true });
  };
  return [
    step.inputs.map((input, n) => backwardCard(step, input, redrawFor(n))),
    step.moreArgs && el("p.note", `and ${counted(step.moreArgs, "other argument")}`),
  ];
}

/** `onChoose` goes to an op's backward step, and `onRestart` begins the quiz again. */
function drawFrame({ step, at, isBackward }, onChoose, onRestart) {
  let heading, cards;
  if (step) {
    const count = (isBackward ? steps.length - at : at + 1).toLocaleString("en");
    heading = [
      el("span.phase", `${isBackward ? "Backward" : "Forward"} ${count} of ${steps.length.toLocaleString("en")}`),
      "section" in step && el("span.stage-name", data.sections[step.section].join(" › ")),
      el("h2", el("code", step.statement)),
      isBackward && el("span.aside", upstreamName(), " is ", gradientName(variables[step.result])),
    ];
    cards = isBackward ? backwardCards(step) : forwardCards(step);
  } else {
    const words = isBackward ? "Every path has come back. These are the gradients." : "Press → to run the forward pass, one op at a time.";
    heading = [el("span.phase", isBackward ? "Done" : "Start"), el("h2", words)];
    cards = !isBackward ? inputCards() : [
      quiz.isOn && resultCard(onChoose, onRestart),
      data.leaves.map((leaf) => leafCard(leaf, onChoose)),
      data.moreLeaves && el("p.note", `and ${counted(data.moreLeaves, "other")}, in trace.leaves`),
    ];
  }
  byId("heading").replaceChildren(el("div", heading));
  byId("cards").replaceChildren(el("div", cards));
}
