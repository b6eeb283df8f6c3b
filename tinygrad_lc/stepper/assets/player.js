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
  noteSeen(frame);
  drawFrame(frame, toStep, restartQuiz);
  drawOverview(frame, quiz.isOn ? Math.min(Math.max(position - steps.length, 0), steps.length) : steps.length, toStep);
  drawScore();
  drawGraph(frame, (at) => jump(frame.isBackward ? LAST - 1 - at : at + 1));
  scrollTo(0, 0);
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
  timer = setInterval(() => (go(position + 1), rememberPlace()), PACE);
  byId("play").setAttribute("aria-pressed", true);
  go(position === LAST ? 0 : position + 1);
}

function jumpByStage(direction) {
  const startsStage = (number) => {
    const [frame, before] = [frameAt(number), frameAt(number - 1)];
    return !before.step || frame.isBackward !== before.isBackward || frame.step.section !== before.step.section;
  };
  let number = position + direction;
  while (number > 0 && number < LAST && !startsStage(number)) number += direction;
  jump(number);
}

function switchQuiz(isOn) {
  quiz.isOn = isOn;
  if (isOn && !quiz.attempts) beginQuiz();
}

/** Switching it off and on again keeps the answers. */
function toggleQuiz() {
  const { isBackward, step } = frameAt(position);
  const stays = quiz.isOn || (isBackward && (step || quiz.attempts));
  switchQuiz(!quiz.isOn);
  jump(stays ? position : steps.length + 1);
}

function restartQuiz() {
  beginQuiz();
  toBackward();
}

/** A presenter's remote has only two keys, so they go through all of a step before they leave it. */
function turnPage(direction) {
  const top = byId("header").getBoundingClientRect().bottom;
  const parts = [...byId("cards").querySelectorAll(".lesson, .maps")];
  const unseen = parts.find((part) => part.getBoundingClientRect().bottom > innerHeight + 1);
  const before = scrollY;
  if (direction < 0) scrollBy(0, -0.9 * (innerHeight - top));
  else if (unseen) {
    const toItsCard = unseen.closest("article").getBoundingClientRect().top - top - 8;
    scrollBy(0, toItsCard > 40 ? toItsCard : 0.8 * (innerHeight - top));
  }
  if (scrollY === before) jump(position + direction);
  else pause();
}

function toggleTheme() {
  const { dataset } = document.documentElement;
  dataset.theme = dataset.theme === "dark" ? "light" : "dark";
}

const next = () => jump(position + 1);
const back = () => jump(position - 1);
const toStep = (at) => jump(LAST - 1 - at);
const toForward = () => jump(0);
const toBackward = () => jump(steps.length + 1);

const BUTTONS = {
  next, back, play: togglePlay, quiz: toggleQuiz, theme: toggleTheme,
  "to-forward": toForward, "to-backward": toBackward,
};
const KEYS = {
  arrowright: next, arrowleft: back, pagedown: () => turnPage(1), pageup: () => turnPage(-1),
  home: toForward, end: () => jump(LAST), " ": togglePlay, f: toForward, b: toBackward,
  s: ({ shiftKey }) => jumpByStage(shiftKey ? -1 : 1), q: toggleQuiz, t: toggleTheme,
  enter: () => document.querySelector("td input")?.focus(), escape: ({ target }) => target.blur(),
};

/** Whether a key belongs to the control that has the focus. */
function isTaken({ key, target }) {
  if (target.matches("td input")) return !/^(Page|Escape)/.test(key);
  if (target.matches("select") && /^(Home|End)$/.test(key)) return true;
  return (key === " " || key === "Enter") && target.matches("button, summary, select");
}

for (const [id, onclick] of Object.entries(BUTTONS)) Object.assign(byId(id), { onclick, onmousedown: keepKeys });
Object.assign(byId("slider"), { max: LAST, oninput: ({ target }) => jump(Number(target.value)) });
document.onkeydown = (event) => {
  const action = KEYS[event.key.toLowerCase()];
  if (!action || isTaken(event) || event.defaultPrevented || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  action(event);
};
