// Moving through the frames. Of n ops, frame 0 is the inputs, 1 to n go forwards, and the rest back.

const LAST = 2 * steps.length + 1;
const PACE = 1600; // milliseconds for each frame
let position = 0;
let timer = null;

function frameAt(number) {
  const isBackward = number > steps.length;
  const at = isBackward ? LAST - 1 - number : number - 1;
  return { isBackward, at, step: steps[at] };
}

function go(number) {
  position = Math.min(Math.max(number, 0), LAST);
  const frame = frameAt(position);
  document.body.className = frame.isBackward ? "going-backward" : "going-forward";
  drawFrame(frame);
  drawGraph(frame, (at) => jump(frame.isBackward ? LAST - 1 - at : at + 1));
  byId("slider").value = position;
  byId("slider").setAttribute("aria-valuetext", byId("heading").textContent);
  byId("back").setAttribute("aria-disabled", position === 0);
  byId("next").setAttribute("aria-disabled", position === LAST);
  if (position === LAST || document.querySelector(".asking")) pause();
}

function jump(number) {
  pause();
  go(number);
}

function pause() {
  clearInterval(timer);
  timer = null;
  byId("play").setAttribute("aria-pressed", false);
}

function togglePlay() {
  if (timer) return pause();
  timer = setInterval(() => go(position + 1), PACE);
  byId("play").setAttribute("aria-pressed", true);
  go(position === LAST ? 0 : position + 1);
}

function jumpByStage(direction) {
  const startsStage = (number) => {
    const [frame, before] = [frameAt(number), frameAt(number - 1)];
    return !before.step || frame.isBackward !== before.isBackward || frame.step.stage !== before.step.stage;
  };
  let number = position + direction;
  while (number > 0 && number < LAST && !startsStage(number)) number += direction;
  jump(number);
}

function toggleQuiz() {
  quiz.isOn = !quiz.isOn;
  quiz.results.clear();
  answered.clear();
  byId("quiz").textContent = scoreText();
  byId("quiz").setAttribute("aria-pressed", quiz.isOn);
  jump(quiz.isOn && !(frameAt(position).isBackward && position < LAST) ? steps.length + 1 : position);
}

function toggleTheme() {
  const { dataset } = document.documentElement;
  dataset.theme = dataset.theme === "dark" ? "light" : "dark";
}

const next = () => jump(position + 1);
const back = () => jump(position - 1);
const toForward = () => jump(0);
const toBackward = () => jump(steps.length + 1);

const BUTTONS = {
  next, back, play: togglePlay, quiz: toggleQuiz, theme: toggleTheme,
  "to-forward": toForward, "to-backward": toBackward,
};
const KEYS = {
  ArrowRight: next, ArrowLeft: back, PageDown: next, PageUp: back, // a presenter's remote sends these two
  Home: toForward, End: () => jump(LAST), " ": togglePlay, f: toForward, b: toBackward,
  s: () => jumpByStage(1), S: () => jumpByStage(-1), q: toggleQuiz, t: toggleTheme,
};

for (const [id, action] of Object.entries(BUTTONS)) byId(id).onclick = action;
Object.assign(byId("slider"), { max: LAST, oninput: ({ target }) => jump(Number(target.value)) });
document.onkeydown = (event) => {
  const { key, target } = event;
  const isTaken = target.matches("td input") ? !key.startsWith("Page") : key === " " && target.matches("button, summary");
  const action = KEYS[key] ?? KEYS[key.toLowerCase()];
  if (!action || isTaken || event.defaultPrevented || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  action();
};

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
go(0);
