// The graph, in the columns and lanes that layout.py chose. Lengths are in em.

const LANE = 3.7;
const GAP = 1.5;
const STAGE_LABEL = 2.6;
const SYMBOLS = new Map(Object.entries(data.symbols));

const widthOf = (text, least) => Math.min(13, Math.max(least, 1.1 + 0.58 * text.length));

/** The words under a node: an array's shape, or a scalar's value and gradient. */
function captionOf(variable) {
  if (isLiteral(variable)) return {};
  const [value, gradient] = [scalarText(variable.value), scalarText(variable.grad)];
  if (value !== null) return { value, gradient: gradient && ` ∂ ${gradient}` };
  return { shape: partsOf(variable.value).map((array) => shapeText(array.shape)).join(" ") };
}

/** A sheet's nodes in columns, and the edges between them. */
function layOut(sheet) {
  const columns = sheet.map((boxes) => boxes.map(([number, at, lane, parents]) => {
    const [variable, { op }] = [variables[number], steps[at]];
    return { variable, at, parents, y: (lane + 0.5) * LANE, label: parents ? (SYMBOLS.get(op) ?? op) : variable.name };
  }));
  const nodes = columns.flat();
  const edges = nodes.flatMap((node) => (node.parents ?? []).map((parent) => [nodes[parent], node]));
  return { columns, edges, width: chooseOffsets(columns) };
}

function chooseOffsets(columns) {
  let left = 0;
  for (const nodes of columns) {
    for (const node of nodes) node.width = widthOf(node.label, node.parents ? 2.3 : 1.9);
    const { at, parents } = nodes[0];
    const least = parents ? ("section" in steps[at] ? 4.6 : 2.8) : 2.2;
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
    const stage = steps[at].section;
    if (runs.length && runs.at(-1).stage === stage) runs.at(-1).right = right;
    else runs.push({ stage, left, right });
  }
  return runs.filter(({ stage }) => stage !== undefined).map(({ stage, left, right }) => {
    const path = data.sections[stage];
    const band = el(`div.stage.${stage === frame.step?.section ? "current" : ""}`, el("span", path.at(-1)));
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
  const [start, end] = [from.x + from.width / 2, to.x - to.width / 2];
  const bend = Math.max(start, to.left - GAP);
  const middle = (bend + end) / 2;
  const path = svg("path", { d: `M${start} ${from.y}H${bend}C${middle} ${from.y} ${middle} ${to.y} ${end} ${to.y}` });
  const hasGradient = from.variable.tracked;
  path.classList.add(hasGradient ? progress(to.at, frame) : "constant");
  path.classList.toggle("current", to.at === frame.at && (hasGradient || !frame.isBackward));
  return path;
}

function drawNode(node, frame, onChoose) {
  const { variable, parents, at } = node;
  const isConstant = !variable.tracked;
  const state = progress(at, frame);
  const box = el(parents ? "button.box" : "div.box", el("span", node.label));
  box.title = parents ? steps[at].statement : variable.name;
  if (parents) Object.assign(box, { tabIndex: -1, onclick: () => onChoose(at) });

  // A name is left out where the op or the stage says it already.
  const stage = data.sections[steps[at].section]?.at(-1).replace(/\W+/g, "_");
  const isTelling = steps[at].statement !== variable.name && variable.name.replace("#", "_") !== stage;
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
  const first = near - (near % data.opsOnASheet);
  const end = Math.min(first + data.opsOnASheet, steps.length);
  const { columns, edges, width } = layOut(data.sheets[first / data.opsOnASheet]);
  const nodes = columns.flat();
  const height = Math.max(...nodes.map((node) => node.y)) + LANE / 2;

  const wires = svg("svg", { viewBox: `0 0 ${width} ${height}` });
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
