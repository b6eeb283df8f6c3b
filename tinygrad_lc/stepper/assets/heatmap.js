// An array as a grid of coloured numbers.

class Heatmap {
  /** `kind` is "value" or "gradient", and chooses the colours. */
  constructor(array, kind, caption) {
    this.array = array;
    this.shown = shownOf(array);
    const sizes = array.cells.map((cell) => Math.abs(cell)).filter(Number.isFinite);
    const largest = Math.max(0, ...sizes);
    this.cells = array.cells.map((cell) => Heatmap.cell(Number(cell), largest));
    const shape = array.shape.length > 0 && el("span.shape", shapeText(array.shape));
    this.element = el(
      `figure.${kind}`,
      el("figcaption", caption, " ", shape),
      this.cells.length ? el("div.slices", this.slices()) : el("div.note", "empty"),
      array.shown && el("div.note.excerpt", `First ${this.shown.join(" × ")}. Whole array: ${array.statistics.replaceAll("-", "−")}`),
    );
    this.element.style.setProperty("--digits", Math.max(1, ...this.cells.map((cell) => cell.textContent.length)));
  }

  static cell(x, largest) {
    const look = !Number.isFinite(x) ? "odd" : x > 0 ? "positive" : x < 0 ? "negative" : "zero";
    const cell = el(`td.${look}`, format(x));
    cell.style.setProperty("--strength", Math.abs(x) / largest || 0);
    return cell;
  }

  /** A table for each slice over the last two axes. */
  slices() {
    const { shown, array } = this;
    const [rows, columns] = [shown.at(-2) ?? 1, shown.at(-1) ?? 1];
    const isCut = (axis) => shown.at(axis) < array.shape.at(axis);
    const range = (count) => [...Array(count).keys()];
    return range(this.cells.length / (rows * columns)).map((slice) => {
      const lines = range(rows).map((row) => {
        const start = (slice * rows + row) * columns;
        return el("tr", this.cells.slice(start, start + columns), isCut(-1) && el("th", "⋯"));
      });
      const leading = unravel(slice, shown.slice(0, -2));
      return el(
        "table",
        leading.length > 0 && el("caption", `[${leading.join(", ")}, :, :]`),
        lines,
        isCut(-2) && el("tr.more", range(columns).map(() => el("th", "⋮"))),
      );
    });
  }

  /** The cell that shows an entry, if the excerpt has it. */
  cellAt(index) {
    if (index.some((i, axis) => i >= this.shown[axis])) return undefined;
    return this.cells[index.reduce((flat, i, axis) => flat * this.shown[axis] + i, 0)];
  }

  /** The cell that broadcasting pairs with an entry of a larger array. */
  cellUnder(index) {
    const { shape } = this.array;
    return this.cellAt(shape.map((size, axis) => (size === 1 ? 0 : index.at(axis - shape.length))));
  }
}

/** A heat map for each array in a value. `caption` makes the words above them. */
function heatmaps(reference, kind, caption) {
  const parts = partsOf(reference);
  return parts.map((array, n) => new Heatmap(array, kind, [caption(), parts.length > 1 && `[${n}]`]));
}

const figures = (maps) => maps.map((map) => map.element);
