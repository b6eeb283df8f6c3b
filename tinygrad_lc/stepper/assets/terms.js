// The terms of a cell: which upstream entries fed it, and at what slopes.

/** The arrays of one rule's card, as data. */
function arraysOf(step, input) {
  const [upstream, contribution, slope] = [input.upstream, input.contribution, input.slope].map(partsOf);
  const operands = (input.operands ?? []).flatMap(([, reference]) => partsOf(reference));
  return { step, input, upstream, contribution, slope, operands };
}

const product = (g, slope) => (g === 0 || slope === 0 ? 0 : g * slope);

/** `count` terms make the entry, and `terms` are those that the page has. Null if it has none. */
function termsOf(arrays, entry) {
  if (arrays.upstream.every(({ cells }) => !cells.length)) return { count: 0, terms: [] };
  const found = entrywiseTerms(arrays, entry) ?? productTerms(arrays, entry) ?? storedTerms(arrays, entry);
  for (const term of found?.terms ?? []) {
    term.amount = product(term.g, term.slope);
    if (arrays.step.wiring === "matrices") term.partner = partnerOf(arrays.input, entry, term.index);
  }
  return found;
}

function entrywiseTerms({ input, upstream: [upstream], slope: [slope] }, entry) {
  if (!slope || input.summing) return null;
  const term = { part: 0, index: entry, g: upstream.at(entry), slope: slope.at(slope.under(entry)) };
  return term.g === undefined || term.slope === undefined ? null : { count: 1, terms: [term] };
}

/** In a matrix product, the entry of the other factor that joins an entry to one of the result. */
const partnerOf = (input, entry, index) => (input.arg === 0 ? [entry[1], index[1]] : [index[0], entry[0]]);

function productTerms({ step, input, upstream: [upstream], operands: [other] }, entry) {
  if (step.wiring !== "matrices" || input.obstacle) return null;
  const terms = range(upstream.shape[1 - input.arg]).map((n) => {
    const index = input.arg === 0 ? [entry[0], n] : [n, entry[1]];
    return { part: 0, index, g: upstream.at(index), slope: other.at(partnerOf(input, entry, index)) };
  });
  return terms.some(({ g, slope }) => g === undefined || slope === undefined) ? null : { count: terms.length, terms };
}

function storedTerms({ input, upstream, contribution: [{ shape }] }, entry) {
  const [count, ...listed] = input.terms?.[ravel(entry, shape)] ?? [];
  if (count === undefined) return null;
  const terms = listed.map(([source, g, slope]) => {
    let part = 0;
    while (source >= sizeOf(upstream[part].shape)) source -= sizeOf(upstream[part++].shape);
    return { part, index: unravel(source, upstream[part].shape), g: Number(g), slope: Number(slope) };
  });
  return { count, terms };
}
