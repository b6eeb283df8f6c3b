// The trace's tables, and small helpers. page_data.py writes the tables; steps are in forward order.

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const { steps, variables } = data;
const DIGITS = 3;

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

/** On mousedown: leave the keys to the player, and in a notebook to this trace's. */
function keepKeys(event) {
  event.preventDefault();
  window.focus();
  document.activeElement.blur();
}

function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

const range = (count) => [...Array(count).keys()];
const sizeOf = (shape) => shape.reduce((product, size) => product * size, 1);
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const shapeText = (shape) => (shape.length === 1 ? `(${shape},)` : `(${shape.join(", ")})`);
const subscript = (index) => (index.length ? `[${index.join(", ")}]` : "");

function unravel(flat, shape) {
  return shape.map((size, axis) => Math.floor(flat / sizeOf(shape.slice(axis + 1))) % size);
}

const ravel = (index, shape) => index.reduce((flat, i, axis) => flat * shape[axis] + i, 0);

/** A number as it is printed. From 1 up it gets a digit more, and a whole part is kept whole. */
function rounded(x, digits = DIGITS) {
  const size = Math.abs(x);
  const kept = size >= 1e6 || size < 1 ? digits : Math.max(digits, DIGITS + 1, Math.floor(Math.log10(size)) + 1);
  return Number.isFinite(x) ? Number(x.toPrecision(kept)) : x;
}

function format(cell, digits) {
  const x = rounded(Number(cell), digits);
  const size = Math.abs(x);
  let text = size >= 1e6 || (size > 0 && size < 1e-3) ? x.toExponential().replace("+", "") : String(x);
  if (size === Infinity) text = x < 0 ? "-inf" : "inf";
  return text.replaceAll("-", "−");
}

const isLiteral = (variable) => !variable.tracked && Number.isFinite(Number(variable.name));
const inBrackets = (variable) => (variable.bracketed ? `(${variable.name})` : variable.name);
const valueName = (variable) => el("span.name.value", variable.name);
const gradientName = (variable) => el("span.name.gradient", el("i", "d"), inBrackets(variable));
const role = (text) => el("span.role", text);
const upstreamName = () => el("span.name.gradient", "g");
