// What the quiz may ask, how it reads an answer, and what it accepts.

const MAX_QUESTIONS = 12;
const TOLERANCE = 0.02;

/** Such as 0.25, "- 1/4", "-(1/4)" or "2 * 1e-3". A blank is 0, and NaN means that it cannot be read. */
function parseAnswer(text) {
  if (/(^|[^\d.,])[1-9]\d{0,2},\d{3}(?!\d)/.test(text)) return NaN; // 1,000 is one or a thousand
  const plain = text.replace(/[¼-¾⅐-⅞]/g, " $&").normalize("NFKC").replace(/[\p{Pd}−]/gu, "-")
    .replace(/[⁄÷]/g, "/").replace(/[×·]/g, "*").replaceAll(",", ".");
  const tokens = plain.match(/(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|\S/gi) ?? ["0"];
  const take = (sign) => tokens[0] === sign && tokens.shift();
  function factor() {
    if (take("-")) return -factor();
    if (take("+")) return factor();
    if (!take("(")) return Number(tokens.shift());
    const inside = factors();
    return take(")") ? inside : NaN;
  }
  function factors() {
    let value = factor();
    for (let sign; (sign = take("*") || take("/")); ) value = sign === "*" ? value * factor() : value / factor();
    return value;
  }
  const value = tokens.length <= 50 ? factors() : NaN;
  return tokens.length || !Number.isFinite(value) ? NaN : value;
}

/** Whether the windows show the forward values that decide a slope, such as all the rivals in a max. */
function showsOperands({ step, input, operands, contribution: [own] }) {
  const isEnough = (array) => {
    const isLikeInput = String(array.shape) === String(own.shape);
    if (isLikeInput && "along" in input) return array.shown[input.along] === array.shape[input.along];
    return !array.isCut || (!isLikeInput && array.axes.every((label) => own.axes.includes(label)));
  };
  return Boolean(step.wiring) || operands.every(isEnough);
}

/** The entries that can be worked out from what a card shows, each with the answers that count. */
function questionsOf(step, input) {
  const arrays = arraysOf(step, input);
  const { upstream, contribution } = arrays;
  if (contribution.length !== 1 || Array.isArray(input.contribution) || !showsOperands(arrays)) return [];
  const questions = [];
  for (const entry of contribution[0].indices()) {
    const [exact, found] = [contribution[0].at(entry), termsOf(arrays, entry)];
    const shown = found?.terms.filter(({ part, index }) => upstream[part].shows(index));
    const isFair = found ? shown.length === found.count : upstream.every(({ isCut }) => !isCut);
    if (!isFair || !Number.isFinite(exact)) continue;
    const asPrinted = (sum, { g, slope }) => sum + product(rounded(g), rounded(slope));
    questions.push({ entry, answers: shown?.length ? [exact, shown.reduce(asPrinted, 0)] : [exact] });
    if (questions.length === MAX_QUESTIONS) break;
  }
  return questions;
}

function isAccepted(given, { answers }, questions) {
  const rounding = 1e-6 * Math.max(...questions.map((question) => Math.abs(question.answers[0])));
  return answers.some((answer) => Math.abs(given - answer) <= TOLERANCE * Math.abs(answer) + rounding);
}
