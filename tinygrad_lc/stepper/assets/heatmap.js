// An array as a grid of coloured numbers, with a menu for each axis that does not fit.

class Heatmap {
  /** `kind` is "value" or "gradient", and chooses the colours. */
  constructor(array, kind, caption) {
    this.array = array;
    this.linked = [this]; // the maps that move with it
    this.largest = array.cells.reduce((most, cell) => (Number.isFinite(cell) ? Math.max(most, Math.abs(cell)) : most), 0);
    this.slices = el("div.slices");
    this.menus = array.shape.map((size, axis) => array.shown[axis] < size && this.menu(axis));
    this.element = el(
      `figure.${kind}`,
      el("figcaption", caption, " ", array.shape.length > 0 && el("span.shape", shapeText(array.shape))),
      array.cells.length ? this.slices : el("div.note", "empty"),
      array.isCut && el("div.window", "[", this.menus.map((menu, axis) => [axis > 0 && ",", menu || ":"]), "]"),
      array.isCut && el("div.note.excerpt", `Whole array: ${array.statistics.replaceAll("-", "−")}`),
    );
    this.draw();
  }

  menu(axis) {
    const { array } = this;
    const starts = new Set(array.held[axis].map((i) => array.startFor(axis, i)).filter((i) => i !== undefined));
    const label = (start) => (array.shown[axis] > 1 ? `${start}:${start + array.shown[axis]}` : String(start));
    const menu = el("select", [...starts].map((start) => new Option(label(start), start)));
    const missing = array.shape[axis] - array.held[axis].length;
    const advice = `${missing.toLocaleString("en")} more with to_html(entries=)`;
    if (missing) menu.append(Object.assign(new Option(advice), { disabled: true }));
    menu.style.setProperty("--digits", label([...starts].at(-1)).length);
    menu.title = menu.ariaLabel = `Choose what is shown along axis ${axis}`;
    menu.onchange = () => this.moveAlong(axis, Number(menu.value));
    return menu;
  }

  moveAlong(axis, i) {
    for (const map of this.linked) {
      const own = map.array.axes.indexOf(this.array.axes[axis]);
      const start = map.array.shape[own] === this.array.shape[axis] ? map.array.startFor(own, i) : undefined;
      if (start === undefined || start === map.array.start[own]) continue;
      map.array.start[own] = start;
      map.draw();
    }
  }

  /** Move the window to an entry, if the page holds it. */
  reveal(index) {
    if (this.array.at(index) === undefined) return;
    for (const [axis, i] of index.entries()) {
      if (i < this.array.start[axis] || i >= this.array.start[axis] + this.array.shown[axis]) this.moveAlong(axis, i);
    }
  }

  draw() {
    const { array } = this;
    this.cells = array.indices().map((index) => this.cell(index));
    if (!this.cells.length) return;
    const [rows, columns] = [array.shown[array.down] ?? 1, array.shown.at(-1) ?? 1];
    const last = array.shape.length - 1;
    const tables = range(this.cells.length / (rows * columns)).map((slice) => {
      const lines = range(rows).map((row) => this.cells.slice((slice * rows + row) * columns).slice(0, columns));
      const label = (index, axis) => el("th", String(index[axis]));
      const hasRowLabels = array.isCut && last > 0;
      const place = lines[0][0].index.map((i, axis) => (axis < last - 1 ? i : ":"));
      return el(
        "table",
        last > 1 && !array.isCut && el("caption", subscript(place)),
        array.isCut && el("tr", hasRowLabels && el("th"), lines[0].map(({ index }) => label(index, last))),
        lines.map((line) => el("tr", hasRowLabels && label(line[0].index, array.down), line)),
      );
    });
    this.slices.replaceChildren(...tables);
    for (const [axis, menu] of this.menus.entries()) if (menu) menu.value = array.start[axis];
    // It only ever widens, so that pointing, which moves windows, cannot make the cards jitter.
    this.digits = Math.max(this.digits ?? 1, ...this.cells.map((cell) => cell.textContent.length));
    this.element.style.setProperty("--digits", this.digits);
    this.element.classList.toggle("dense", array.isCut || columns > 5 || this.digits * columns > 20);
    this.onDraw?.();
  }

  cell(index) {
    if (this.isHidden) return Object.assign(el("td.unknown", "?"), { index });
    const x = this.array.at(index);
    const look = !Number.isFinite(x) ? "odd" : x > 0 ? "positive" : x < 0 ? "negative" : "zero";
    const cell = Object.assign(el(`td.${look}`, format(x)), { index });
    cell.style.setProperty("--strength", Math.abs(x) / this.largest || 0);
    return cell;
  }

  /** For the quiz: question marks in place of the numbers, and a window that stays put. */
  hide() {
    this.isHidden = true;
    this.linked.splice(this.linked.indexOf(this), 1);
    this.element.querySelector(".excerpt")?.remove();
    for (const menu of this.menus) if (menu) menu.replaceWith(el("span", menu.selectedOptions[0].text));
    this.digits = 1;
    this.draw();
  }

  /** The cell that shows an entry, if the window has it. */
  cellAt(index) {
    const { array } = this;
    return array.shows(index) ? this.cells[ravel(index.map((i, axis) => i - array.start[axis]), array.shown)] : undefined;
  }
}

/** A heat map for each array in a value. `caption` makes the words above them. */
function heatmaps(reference, kind, caption) {
  const parts = partsOf(reference);
  return parts.map((array, n) => new Heatmap(array, kind, [caption(), parts.length > 1 && `[${n}]`]));
}

function link(...groups) {
  const maps = groups.flat();
  for (const map of maps) map.linked = maps;
}

const figures = (maps) => maps.map((map) => map.element);
