// The entries that the page holds of an array, and the window of them that is shown.

class Excerpt {
  constructor(reference) {
    Object.assign(this, data.arrays[reference.array ?? reference]);
    const { shape } = this;
    this.isCut = "held" in this;
    this.held = shape.map((size, axis) => this.held?.[axis] || range(size));
    this.shown = reference.shown ?? shape;
    this.start = [...(reference.start ?? shape.map(() => 0))];
    this.down = reference.down ?? shape.length - 2; // the axis of the grid's rows
    this.axes = reference.axes ?? shape.map((_, axis) => `own ${axis}`); // windows on one label move together
  }

  /** An entry, or undefined if the page does not hold it. */
  at(index) {
    const slots = index.map((i, axis) => this.held[axis].indexOf(i));
    return slots.includes(-1) ? undefined : Number(this.cells[ravel(slots, this.held.map(({ length }) => length))]);
  }

  shows(index) {
    return index.every((i, axis) => i >= this.start[axis] && i < this.start[axis] + this.shown[axis]);
  }

  /** The index of each entry in the window. */
  indices() {
    return range(sizeOf(this.shown)).map((n) => unravel(n, this.shown).map((i, axis) => i + this.start[axis]));
  }

  /** The entry that broadcasting pairs with one of a larger array. */
  under(index) {
    return this.shape.map((size, axis) => (size === 1 ? 0 : index.at(axis - this.shape.length)));
  }

  /** Where a window that shows `i` starts along an axis, or undefined if the page has none. */
  startFor(axis, i) {
    const [shown, held] = [this.shown[axis], this.held[axis]];
    const start = Math.min(i - (i % shown), this.shape[axis] - shown);
    return held[held.indexOf(start) + shown - 1] === start + shown - 1 && held.includes(start) ? start : undefined;
  }
}

/** The arrays in a value: several for an op such as eigh, and none for a slice. */
const partsOf = (reference) => [reference ?? []].flat().map((part) => new Excerpt(part));

/** The number in a 0-d array, or null for any other. */
function scalarText(reference) {
  const array = data.arrays[reference];
  return array && !array.shape.length ? format(array.cells[0]) : null;
}
