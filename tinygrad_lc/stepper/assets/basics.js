// The trace's tables, and small helpers. page_data.py writes the tables; steps are in forward order.

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const { steps, variables } = data;

/** An element such as "div.card". Strings become text nodes, so a name is never markup. */
function el(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  element.append(...children.flat(Infinity).filter(Boolean));
  return element;
}

function button(label, onclick) {
  return Object.assign(el("button", label), { type: "button", onclick });
}

/** The arrays in a value: several for an op such as eigh, and none for a slice. */
const partsOf = (reference) => [reference ?? []].flat().map((number) => data.arrays[number]);
const shownOf = (array) => array.shown ?? array.shape;
const sizeOf = (shape) => shape.reduce((product, size) => product * size, 1);
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const shapeText = (shape) => (shape.length === 1 ? `(${shape},)` : `(${shape.join(", ")})`);
const subscript = (index) => (index.length ? `[${index.join(", ")}]` : "");

function unravel(flat, shape) {
  return shape.map((size, axis) => Math.floor(flat / sizeOf(shape.slice(axis + 1))) % size);
}

function format(cell) {
  const x = Number(cell);
  const size = Math.abs(x);
  let text = String(Number(x.toPrecision(size >= 1 ? 4 : 3)));
  if (size === Infinity) text = x < 0 ? "-inf" : "inf";
  else if (size >= 1e6 || (size > 0 && size < 1e-3)) text = x.toExponential(1).replace(/\.0|\+/g, "");
  else if (size >= 1e4) text = x.toFixed(0);
  else if (size < 0.01) text = String(Number(x.toPrecision(2)));
  return text.replaceAll("-", "−");
}

/** The number in a 0-d array, or null for any other. */
function scalarText(reference) {
  const parts = partsOf(reference);
  return parts.length === 1 && !parts[0].shape.length ? format(parts[0].cells[0]) : null;
}

const isLiteral = (variable) => !("grad" in variable) && Number.isFinite(Number(variable.name));
const inBrackets = (variable) => (variable.bracketed ? `(${variable.name})` : variable.name);
const valueName = (variable) => el("span.name.value", variable.name);
const gradientName = (variable) => el("span.name.gradient", el("i", "d"), inBrackets(variable));
const upstreamName = () => el("span.name.gradient", "g");
