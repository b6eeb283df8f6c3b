// Pointing at a cell of a gradient lights the cells that fed it, and spells out the arithmetic.

const LEFT_OUT = "Its terms are left out, to keep the page small. trace.why gives them.";

const mark = (maps, index, look) => maps.forEach((map) => map.cellAt(index)?.classList.add(look));

function clearMarks() {
  for (const cell of byId("cards").querySelectorAll(".lit, .pointed")) cell.classList.remove("lit", "pointed");
}

/** Light a term's upstream cell, and the forward values and unsummed entries that go with it. */
function light({ step, upstream, operands, slope, returned }, term) {
  mark([upstream[term.part]], term.index, "lit");
  if (term.partner) mark(operands, term.partner, "lit");
  if (step.wiring !== "entries") return;
  for (const map of [...operands, ...slope, ...returned]) mark([map], map.array.under(term.index), "lit");
}

/** The line for one entry of a contribution. `onChoose` may give a term something to do on a click. */
function contributionLine(arrays, name, entry, amount, onChoose) {
  const { step, input, upstream } = arrays;
  const found = termsOf(arrays, entry);
  const slopeName = ({ partner }) => (partner ? inBrackets(variables[step.args[1 - input.arg]]) + subscript(partner) : "slope");
  const terms = (found?.terms ?? []).map((term) => ({
    factors: [
      [term.g, `g${upstream.length > 1 ? `[${term.part}]` : ""}${subscript(term.index)}`, "gradient"],
      [term.slope, slopeName(term), "value"],
    ],
    onclick: onChoose?.(term),
  }));
  const line = equation(name, amount, terms, found?.count);
  if (!found) line.append(el("span.aside", " ", input.obstacle ?? LEFT_OUT));
  else if (!found.count) line.append(el("span.aside", " (no entry of g reaches it)"));
  return line;
}

function pointAtCard(card, map, entry, isChosen) {
  const terms = termsOf(card.arrays, entry)?.terms ?? [];
  const paint = (lit) => {
    clearMarks();
    for (const term of lit) light(card, term);
    mark([...card.contribution, ...card.earlier, ...card.total], entry, map === card.total[0] ? "lit" : "pointed");
    mark([map], entry, "pointed");
  };
  const reveal = (term) => card.upstream[term.part].reveal(term.index);
  const isShown = (term) => card.upstream[term.part].array.shows(term.index);
  const [largest] = [...terms].sort((a, b) => Math.abs(b.amount) - Math.abs(a.amount));
  if (largest && (isChosen || !terms.some(isShown))) reveal(largest);
  paint(terms);

  const goTo = (term) => {
    const { array } = card.upstream[term.part];
    return array.isCut && array.at(term.index) !== undefined && (() => (reveal(term), paint([term])));
  };
  const [amount, earlier, total] = [card.contribution, card.earlier, card.total].map(([one]) => one?.array.at(entry));
  const name = [gradientName(card.variable), subscript(entry)];
  if (map === card.total[0]) {
    const paths = [[amount, "this path"], [earlier, "earlier paths"]].map((pair) => ({ factors: [[...pair, "gradient"]] }));
    const detail = contributionLine(card.arrays, "this path", entry, amount, goTo);
    detail.classList.add("detail");
    return [equation(name, total, paths), detail];
  }
  return [contributionLine(card.arrays, [name, card.total.length && role(" this path")], entry, amount, goTo)];
}

/** A finished gradient is the sum of its paths, each of which leads to the step that sent it. */
function pointAtLeaf(leaf, map, entry, onChoose) {
  clearMarks();
  mark([map], entry, "pointed");
  const [count, ...shares] = leaf.terms[ravel(entry, map.array.shape)] ?? [];
  const paths = shares.map(([index, amount]) => {
    const at = steps.length - 1 - index;
    return { factors: [[Number(amount), `step ${index + 1}, ${steps[at].op}`, "gradient"]], onclick: () => onChoose(at) };
  });
  const name = [gradientName(variables[leaf.variable]), subscript(entry)];
  const lines = [equation(name, map.array.at(entry), paths, count, "path")];
  if (count === 0) lines[0].append(el("span.aside", " (no path adds to it)"));
  if (count === undefined) lines[0].append(el("span.aside", " ", LEFT_OUT));
  if (count !== 1) return lines;
  const step = steps[steps.length - 1 - shares[0][0]];
  const input = step.inputs.find(({ arg, contribution }) => step.args[arg] === leaf.variable && contribution !== undefined);
  const detail = input && contributionLine(arraysOf(step, input), "that step", entry, map.array.at(entry));
  detail?.classList.add("detail");
  return [...lines, detail ?? ""];
}

/** The arithmetic sticks to the foot of the screen, where it must not cover the cell that it is about. */
function keepClear(holder, cell, mayScroll) {
  holder.classList.add("stuck");
  const overlap = () => cell.getBoundingClientRect().bottom + 8 - holder.getBoundingClientRect().top;
  if (overlap() > 0 && mayScroll) scrollBy(0, overlap());
  if (overlap() > 1) holder.classList.remove("stuck");
}

/** By mouse, by touch, or by Tab and then the arrow keys. `explain` gives the lines for a cell. */
function enablePointing(maps, variable, holder, explain) {
  holder.replaceChildren(el("span.aside", "Point at a cell of ", gradientName(variable), " to see its arithmetic."));
  for (const map of maps) {
    const point = (cell, isChosen) => {
      for (const other of byId("cards").querySelectorAll(".stuck")) other.classList.remove("stuck");
      holder.replaceChildren(...explain(map, cell.index, isChosen));
      keepClear(holder, cell, isChosen);
    };
    const columns = map.array.shown.at(-1) ?? 1;
    const moves = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns };
    const enable = (cell, n) => Object.assign(cell, {
      tabIndex: n ? -1 : 0,
      onclick: () => point(cell, true),
      onfocus: () => point(cell, true),
      // Not on entering: when a key draws a card under a resting mouse, nobody has pointed.
      onpointermove: ({ pointerType }) => pointerType === "mouse" && map.hovered !== cell && point((map.hovered = cell), false),
      onpointerleave: () => (map.hovered = null),
      onmousedown: keepKeys,
      onkeydown(event) {
        if (!(event.key in moves)) return;
        event.preventDefault();
        map.cells[n + moves[event.key]]?.focus();
      },
    });
    map.element.classList.add("pointable");
    map.onDraw = () => map.cells.forEach(enable);
    map.onDraw();
  }
}
