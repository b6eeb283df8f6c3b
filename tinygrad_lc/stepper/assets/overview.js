// The gradient's size at every step of the backward pass, on a log scale. A click goes to that step.

const LONG_PASS = 20; // steps; from here on the overview gets a row of its own

const sizes = data.sizes.map(Number);
const [lowestDecade, highestDecade] = data.decades;
const hasHeight = (size) => size > 0 && size < Infinity;
const heightOf = (size) => (Math.log10(size) - lowestDecade) / (highestDecade - lowestDecade);

/** One path for all the bars of a kind. Each step is 1 wide, and the scale runs from y = 100 up to 0. */
function bars(kind, numbers) {
  const width = sizes.length > 200 ? 1 : 0.8;
  const top = (size) => (hasHeight(size) ? 96 - 96 * heightOf(size) : 0);
  const outlines = numbers.map((n) => `M${n + (1 - width) / 2} 100V${top(sizes[n]).toFixed(1)}h${width}V100z`);
  return svg("path", { class: kind, d: outlines.join("") });
}

function describeSize(n) {
  const step = steps[steps.length - 1 - n];
  const section = data.sections[step.section]?.at(-1);
  return [el("b", format(sizes[n])), section ? ` in ${section}, for ` : " for ", gradientName(variables[step.result])];
}

/** `known` is how many of the sizes may be shown: the quiz must not give away those ahead. */
function drawOverview(frame, known, onChoose) {
  const holder = byId("overview");
  holder.hidden = steps.length < 2;
  if (holder.hidden) return;
  const current = frame.isBackward ? steps.length - 1 - frame.at : -1;
  const drawn = range(known).filter((n) => sizes[n] !== 0);
  const plain = drawn.filter((n) => hasHeight(sizes[n]));
  const chart = svg(
    "svg", { viewBox: `0 0 ${sizes.length} 100`, preserveAspectRatio: "none" },
    bars("behind", plain.filter((n) => n <= current)),
    bars("ahead", plain.filter((n) => n > current)),
    bars("odd", drawn.filter((n) => !hasHeight(sizes[n]))),
    svg("path", { class: "here", d: current in sizes ? `M${current + 0.5} 0V100` : "" }),
  );
  const reading = el("span.reading");
  const read = (n) => reading.replaceChildren(...(n >= 0 && n < known ? describeSize(n) : []));
  const stepUnder = ({ clientX }) => {
    const { left, width } = chart.getBoundingClientRect();
    return Math.min(Math.max(Math.floor(((clientX - left) / width) * sizes.length), 0), sizes.length - 1);
  };
  Object.assign(chart, {
    onclick: (event) => onChoose(steps.length - 1 - stepUnder(event)),
    onpointermove: (event) => read(stepUnder(event)),
    onpointerleave: () => read(current),
  });
  read(current);
  holder.title = "The root mean square of the gradient at each backward step, on a log scale. Click to go there.";
  holder.className = sizes.length >= LONG_PASS ? "long" : "";
  holder.replaceChildren(
    el("div.note", el("span", "Gradient's size (log)"), reading),
    el("div.scale.note", [highestDecade, lowestDecade].map((decade) => el("span", format(10 ** decade)))),
    chart,
  );
}
