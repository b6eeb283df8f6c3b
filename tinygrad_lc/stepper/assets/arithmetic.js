// A line of arithmetic, printed with as many digits as it needs to add up.

const MAX_TERMS = 6;
const STORED_DIGITS = 6;

/**
 * "name = total = a × b + ...". A term has `factors`, each [number, label, kind], and perhaps an
 * `onclick`. `count` includes the terms that are not given.
 */
function equation(name, total, terms, count = terms.length, noun = "term") {
  const amountOf = (term, round = Number) => term.factors.map(([x]) => round(x)).reduce(product, 1);
  const sumOf = (some, round) => some.reduce((sum, term) => sum + amountOf(term, round), 0);
  const largest = [...terms].sort((a, b) => Math.abs(amountOf(b)) - Math.abs(amountOf(a))).slice(0, MAX_TERMS);
  const listed = terms.filter((term) => largest.includes(term));
  const scale = largest.length ? Math.abs(amountOf(largest[0])) : 0;
  if (count > listed.length) {
    const isAllKnown = terms.length === count;
    const rest = isAllKnown ? sumOf(terms.filter((term) => !largest.includes(term))) : total - sumOf(listed);
    const isRounding = !isAllKnown && Math.abs(rest) < 2e-5 * scale;
    listed.push({ factors: [[isRounding ? 0 : rest, counted(count - listed.length, `more ${noun}`), ""]] });
  }

  const shortfall = (digits) => total - sumOf(listed, (x) => rounded(x, digits));
  const isOff = (digits) => listed.length && Math.abs(shortfall(digits)) > 0.01 * (Math.abs(total) || scale / 5);
  let digits = DIGITS;
  while (digits < STORED_DIGITS && isOff(digits)) digits++;
  if (isOff(digits)) listed.push({ factors: [[rounded(shortfall(digits), DIGITS), "rounding", ""]] });

  const bracketed = (x) => (x < 0 ? `(${format(x, digits)})` : format(x, digits));
  const factor = ([x, label, kind]) => el(`span.factor.${kind}`, bracketed(x), el("small", label));
  return el(
    "div.sum",
    el("span.term", name, " = ", el("b", format(total))),
    listed.map((term, n) => {
      const factors = term.factors.map((one, k) => [k > 0 && " × ", factor(one)]);
      const look = amountOf(term) === 0 && count > 1 ? "nothing" : "";
      return el(`span.term.${look}`, n ? " + " : " = ", term.onclick ? button(factors, term.onclick) : factors);
    }),
  );
}
