// The graph. Ops run left to right in the order of the forward pass, and each array keeps to a lane
// of its own until its last use, so that no edge runs through a node. Lengths are in em.

const MAX_OPS = 40; // a longer graph is folded, and drawn this many ops at a time
const MAX_EDGE = 20; // columns; an array that is needed later than that is drawn again
const LANE = 3.9;
const GAP = 1.5;
const STAGE_LABEL = 2.1;
const SYMBOLS = new Map([
  ["add", "+"], ["subtract", "−"], ["multiply", "×"], ["divide", "÷"], ["matmul", "@"], ["power", "**"],
]);

const widthOf = (text, least) => Math.min(13, Math.max(least, 1.1 + 0.52 * text.length));

/** The words under a node: an array's shape, or a scalar's value and gradient. */
function captionOf(variable) {
  if (isLiteral(variable)) return {};
  const [value, gradient] = [scalarText(variable.value), scalarText(variable.grad)];
  if (value !== null) return { value, gradient: gradient && ` ∂ ${gradient}` };
  return { shape: partsOf(variable.value).map((array) => shapeText(array.shape)).join(" ") };
}

/** Nodes in columns, and the edges between them, for the steps from `first` up to `end`. */
function layOut(first, end) {
  const [columns, edges, drawn] = [[], [], new Map()];
  const place = (variable, column, more) => {
    const node = { variable: variables[variable], column, lastUse: column, ...more };
    drawn.set(variable, node);
    return node;
  };
  const isNear = (variable) => drawn.has(variable) && columns.length - drawn.get(variable).lastUse <= MAX_EDGE;
  for (let at = first; at < end; at++) {
    const step = steps[at];
    const used = [...new Set(step.args)].filter((variable) => "value" in variables[variable]);
    const sources = used
      .filter((variable) => isLiteral(variables[variable]) || !isNear(variable))
      .map((variable) => place(variable, columns.length, { label: variables[variable].name, at }));
    if (sources.length) columns.push(sources);
    const parents = used.map((variable) => drawn.get(variable));
    const label = SYMBOLS.get(step.op) ?? step.op;
    const node = place(step.result, columns.length, { label, at, parents });
    for (const parent of parents) {
      parent.lastUse = node.column;
      edges.push([parent, node]);
    }
    columns.push([node]);
  }
  chooseLanes(columns);
  return { columns, edges, width: chooseOffsets(columns) };
}

function chooseLanes(columns) {
  const busyUntil = new Map();
  for (const [column, nodes] of columns.entries()) {
    const isFree = (lane) => (busyUntil.get(lane) ?? 0) <= column;
    for (const node of nodes) {
      const rank = (parent) => Math.abs(parent.lane) + (parent.parents ? 0 : 100); // follow an op
      const choices = [...(node.parents ?? [])].sort((a, b) => rank(a) - rank(b)).map(({ lane }) => lane);
      for (let distance = 0; !choices.some(isFree); distance++) choices.push(distance, -distance);
      node.lane = choices.find(isFree);
      busyUntil.set(node.lane, node.lastUse);
    }
  }
  const top = Math.min(...busyUntil.keys());
  for (const node of columns.flat()) node.y = (node.lane - top + 0.5) * LANE;
}

function chooseOffsets(columns) {
  let left = 0;
  for (const nodes of columns) {
    for (const node of nodes) node.width = widthOf(node.label, node.parents ? 2.3 : 1.9);
    const { at, parents } = nodes[0];
    const least = parents ? ("stage" in steps[at] ? 4 : 2.8) : 2.2;
    const captions = nodes.map((node) => 0.44 * Object.values(captionOf(node.variable)).join("").length - 1);
    const width = GAP + Math.max(least, ...captions, ...nodes.map((node) => node.width));
    for (const node of nodes) Object.assign(node, { left, right: left + width, x: left + width / 2 });
    left += width;
  }
  return left;
}

function positioned(element, box) {
  for (const [side, length] of Object.entries(box)) element.style[side] = `${length}em`;
  return element;
}

function stageBands(columns, frame) {
  const runs = [];
  for (const [{ at, left, right }] of columns) {
    const { stage } = steps[at];
    if (runs.length && runs.at(-1).stage === stage) runs.at(-1).right = right;
    else runs.push({ stage, left, right });
  }
  return runs.filter(({ stage }) => stage !== undefined).map(({ stage, left, right }) => {
    const path = data.stages[stage];
    const band = el(`div.stage.${stage === frame.step?.stage ? "current" : ""}`, el("span", path.at(-1)));
    band.title = path.join(" › ");
    return positioned(band, { left: left + 0.12, width: right - left - 0.24 });
  });
}

/** How far the pass has got with the op at `at`: "ahead", "forward" or "backward". */
function progress(at, frame) {
  if (frame.isBackward) return at >= frame.at ? "backward" : "forward";
  return at <= frame.at ? "forward" : "ahead";
}

function drawEdge([from, to], frame) {
  const path = document.createElementNS("http://www.w3.org/2000/svg", "path");
  const [start, end] = [from.x + from.width / 2, to.x - to.width / 2];
  const bend = Math.max(start, to.left - GAP);
  const middle = (bend + end) / 2;
  path.setAttribute("d", `M${start} ${from.y}H${bend}C${middle} ${from.y} ${middle} ${to.y} ${end} ${to.y}`);
  const hasGradient = "grad" in from.variable;
  path.classList.add(hasGradient ? progress(to.at, frame) : "constant");
  path.classList.toggle("current", to.at === frame.at && (hasGradient || !frame.isBackward));
  return path;
}

function drawNode(node, frame, onChoose) {
  const { variable, parents, at } = node;
  const isConstant = !("grad" in variable);
  const state = progress(at, frame);
  const box = el(parents ? "button.box" : "div.box", el("span", node.label));
  box.title = parents ? steps[at].statement : variable.name;
  if (parents) Object.assign(box, { tabIndex: -1, onclick: () => onChoose(at) });

  // A name is left out where the op or the stage says it already.
  const stage = data.stages[steps[at].stage]?.at(-1).replace(/\W+/g, "_");
  const isTelling = steps[at].statement !== variable.name && variable.name.split("#")[0] !== stage;
  const { shape, value, gradient } = captionOf(variable);
  const knowsValue = !parents || state !== "ahead";
  const knowsGradient = state === "backward" && (parents || !frame.step);

  const element = el(
    `div.node.${isConstant ? "constant" : state}.${parents ? "op" : "source"}`,
    parents && isTelling && el("span.above", variable.name),
    positioned(box, { width: node.width }),
    el("span.below", shape, knowsValue && value, knowsGradient && el("b", gradient)),
  );
  if (gradient) element.lastChild.title = "The value, and after ∂ its gradient";
  element.classList.toggle("current", Boolean(parents) && at === frame.at);
  return positioned(element, { left: node.left, width: node.right - node.left, top: node.y });
}

function drawGraph(frame, onChoose) {
  const holder = byId("graph");
  holder.hidden = !steps.length;
  if (holder.hidden) return;
  const near = Math.min(Math.max(frame.at, 0), steps.length - 1);
  const first = near - (near % MAX_OPS);
  const end = Math.min(first + MAX_OPS, steps.length);
  const { columns, edges, width } = layOut(first, end);
  const nodes = columns.flat();
  const height = Math.max(...nodes.map((node) => node.y)) + LANE / 2;

  const wires = document.createElementNS("http://www.w3.org/2000/svg", "svg");
  wires.setAttribute("viewBox", `0 0 ${width} ${height}`);
  const isCurrent = ([, to]) => to.at === frame.at;
  wires.append(...edges.sort((a, b) => isCurrent(a) - isCurrent(b)).map((edge) => drawEdge(edge, frame)));
  const bands = stageBands(columns, frame);
  const lanes = el("div.lanes", wires, nodes.map((node) => drawNode(node, frame, onChoose)));
  const drawing = el("div.drawing", bands, positioned(lanes, { width, height }));
  positioned(drawing, { paddingTop: bands.length ? STAGE_LABEL : 0 }).style.setProperty("--width", width);

  const fold = (count, where, at) => count > 0 && el("div.fold", button(counted(count, `${where} op`), () => onChoose(at)));
  const { scrollLeft } = holder;
  holder.replaceChildren(el("div.strip", fold(first, "earlier", first - 1), drawing, fold(steps.length - end, "later", end)));
  holder.scrollLeft = scrollLeft;

  const focus = nodes.findIndex((node) => node.parents && node.at === near);
  const [target, view] = [lanes.children[focus + 1], holder].map((e) => e.getBoundingClientRect());
  holder.scrollBy({
    left: target.x + target.width / 2 - view.x - view.width / 2,
    top: target.y - view.y - view.height / 2,
  });
}
