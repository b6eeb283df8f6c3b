// The page's surroundings: its address, its theme, and the notebook that it may be in.

/** Such as "backward-3" or "done-quiz". */
function placeName() {
  const { step, at, isBackward } = frameAt(position);
  const name = step ? (isBackward ? `backward-${steps.length - at}` : `forward-${at + 1}`) : isBackward ? "done" : "start";
  return quiz.isOn ? `${name}-quiz` : name;
}

function followAddress() {
  const [, name, count, isQuiz] = location.hash.match(/^#(start|forward|backward|done)(?:-(\d+))?(-quiz)?$/) ?? [];
  const step = Math.min(Math.max(Number(count ?? 1), 1), steps.length);
  switchQuiz(Boolean(isQuiz));
  jump({ forward: step, backward: steps.length + step, done: LAST }[name] ?? 0);
}

function rememberPlace() {
  const hasAddress = location.protocol !== "about:"; // a notebook's frame has none
  if (hasAddress && (location.hash || "#start") !== `#${placeName()}`) history.replaceState(null, "", `#${placeName()}`);
}

// Not at every frame of a drag or a held key: browsers ration changes of the address.
for (const type of ["keyup", "click", "change"]) addEventListener(type, rememberPlace);
onhashchange = followAddress;

// In a notebook, the page takes JupyterLab's theme and makes its frame fit.
const hostIsLight = window.frameElement?.ownerDocument.body.dataset.jpThemeLight;
const isDark = hostIsLight ? hostIsLight === "false" : matchMedia("(prefers-color-scheme: dark)").matches;
document.documentElement.dataset.theme = isDark ? "dark" : "light";
if (window.frameElement) {
  document.documentElement.classList.add("inline");
  new ResizeObserver(() => (frameElement.style.height = `${document.body.offsetHeight + 1}px`)).observe(document.body);
}

const outcome = variables[data.result];
const outcomeText = scalarText(outcome.value);
byId("title").replaceChildren(el("span", "Backprop through ", valueName(outcome), outcomeText && ` = ${outcomeText}`));
byId("notation").append(gradientName({ name: "x" }), ` is ∂${inBrackets(outcome)}/∂x. Each map has its own scale.`);
followAddress();
