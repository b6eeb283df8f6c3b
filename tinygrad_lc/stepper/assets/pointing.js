// Pointing at a cell of a gradient lights the cells that fed it, and spells out the arithmetic.

const MAX_TERMS = 6;

/** A cell's terms: where each is in the upstream's heat maps, its value there, and its slope. */
function termsOf(card, cell) {
  const [count, ...listed] = card.input.terms?.[cell] ?? [];
  if (count === undefined) return null;
  const terms = listed.map(([source, g, slope]) => {
    let part = 0;
    while (source >= sizeOf(card.upstream[part].array.shape)) source -= sizeOf(card.upstream[part++].array.shape);
    const map = card.upstream[part];
    const index = unravel(source, map.array.shape);
    const label = (card.upstream.length > 1 ? `[${part}]` : "") + subscript(index);
    const amount = Number(g) === 0 || Number(slope) === 0 ? 0 : Number(g) * Number(slope);
    return { index, label, g, slope, amount, cell: map.cellAt(index) };
  });
  return { count, terms };
}

/** Light a term's upstream cell, and the forward values and unsummed entries that go with it. */
function light({ step, input, operands, returned }, entry, term) {
  const cells = [term.cell];
  if (step.wiring === "entries") cells.push(...[...operands, ...returned].map((map) => map.cellUnder(term.index)));
  if (step.wiring === "matrices") {
    const index = input.arg === 0 ? [entry[1], term.index[1]] : [term.index[0], entry[0]];
    cells.push(operands[0].cellAt(index));
    term.slopeName = inBrackets(variables[step.args[1 - input.arg]]) + subscript(index);
  }
  for (const cell of cells) cell?.classList.add("lit");
}

function sumOfTerms({ count, terms }, total) {
  if (!count) return [el("span.aside", " (no entry of g reaches it)")];
  const largest = [...terms].sort((a, b) => Math.abs(b.amount) - Math.abs(a.amount)).slice(0, MAX_TERMS);
  const listed = terms.filter((term) => largest.includes(term));
  const factor = (x) => (x < 0 ? `(${format(x)})` : format(x));
  const labelled = (text, label, kind) => el(`span.factor.${kind}`, text, el("small", label));
  const pieces = listed.map((term, n) => el(
    `span.term.${term.amount === 0 && count > 1 ? "nothing" : ""}`,
    n ? " + " : " = ",
    labelled(factor(term.g), `g${term.label}`, "gradient"),
    " × ",
    labelled(factor(term.slope), term.slopeName ?? "slope", "value"),
  ));
  if (count > listed.length) {
    const rest = listed.reduce((left, term) => left - term.amount, total);
    const isRounding = Math.abs(rest) < 2e-5 * Math.abs(largest[0].amount);
    pieces.push(el("span.term", " + ", labelled(factor(isRounding ? 0 : rest), counted(count - listed.length, "more term"), "")));
  }
  return pieces;
}

function pointAt(card, cell) {
  for (const lit of byId("cards").querySelectorAll(".lit, .pointed")) lit.classList.remove("lit", "pointed");
  const [map] = card.contribution;
  const entry = unravel(cell, map.shown);
  const amount = Number(map.array.cells[cell]);
  const found = termsOf(card, cell);
  for (const term of found?.terms ?? []) light(card, entry, term);
  for (const { cells } of [map, ...card.earlier, ...card.total]) cells[cell].classList.add("pointed");

  const reason = card.input.obstacle ?? "Its terms are left out, to keep the page small. trace.why gives them.";
  const valueIn = ([{ array }]) => format(array.cells[cell]);
  card.arithmetic.replaceChildren(el(
    "div.sum",
    el("span.term", gradientName(card.variable), subscript(entry), " = ", el("b", format(amount))),
    found ? sumOfTerms(found, amount) : el("span.aside", ` ${reason}`),
    card.total.length && el("span.aside", ` With ${valueIn(card.earlier)} from earlier paths, the total is ${valueIn(card.total)}.`),
  ));
}

/** By mouse, by touch, or by Tab and then the arrow keys. */
function enablePointing(card) {
  const [map] = card.contribution;
  if (card.contribution.length !== 1 || !map.cells.length || Array.isArray(card.input.contribution)) return;
  card.arithmetic.replaceChildren(el("span.aside", "Point at a cell of ", gradientName(card.variable), " to see its arithmetic."));
  for (const { cells, element } of [map, ...card.total]) {
    element.classList.add("pointable");
    for (const [n, cell] of cells.entries()) {
      cell.onpointerenter = cell.onclick = cell.onfocus = () => pointAt(card, n);
      cell.onmousedown = (event) => event.preventDefault(); // a click leaves the arrow keys to the player
    }
  }
  const columns = map.shown.at(-1) ?? 1;
  const moves = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns };
  for (const [n, cell] of map.cells.entries()) {
    cell.tabIndex = n ? -1 : 0;
    cell.onkeydown = (event) => {
      if (event.key === "Escape") cell.blur();
      if (!(event.key in moves)) return;
      event.preventDefault();
      map.cells[n + moves[event.key]]?.focus();
    };
  }
}
