// Guards against a slip of the finger: a double click or tap, a key that bounces, and a key that is held down.
const DOUBLE_TAP_MS = 600;
const FINGER_PIXELS = 48;
const PAUSE_MS = 400;
const MAY_REPEAT = "#previous, #next, #letters button";
let lastClick = { time: -Infinity };
let pausedUntil = 0;
let heldKey = null;

// A key or tap that comes just after the screen has changed was not meant for what is there now.
const pauseDecisions = () => (pausedUntil = performance.now() + PAUSE_MS);
const resumeDecisions = () => (pausedUntil = 0);
const areDecisionsPaused = () => performance.now() < pausedUntil;

function followsAClick({ timeStamp, clientX, clientY }) {
  const isNear = Math.hypot(clientX - lastClick.x, clientY - lastClick.y) < FINGER_PIXELS;
  return isNear && timeStamp - lastClick.time < DOUBLE_TAP_MS;
}

// The second half of a double click presses nothing, whichever button is under the pointer by then.
function ignoreDoubleClick(event) {
  if (!event.detail) return; // it was made by a key or a script
  const button = event.target.closest("button");
  const isDouble = followsAClick(event);
  const mayRepeat = button?.matches(MAY_REPEAT) && lastClick.button?.matches(MAY_REPEAT);
  lastClick = { time: event.timeStamp, x: event.clientX, y: event.clientY, button };
  if (!button || !isDouble || mayRepeat) return;
  event.preventDefault();
  event.stopImmediatePropagation();
}

// A key that was a shortcut, or that presses a button, acts once however long it is held.
function ignoreHeldKey(event) {
  if (!event.repeat) return (heldKey = null);
  const pressesAButton = event.key === "Enter" || (event.key === " " && event.target.matches("button"));
  if (event.key !== heldKey && !pressesAButton) return;
  event.preventDefault();
  event.stopImmediatePropagation();
}

// A click on a button does not move the focus. If it did, Space would press the button again, and a phone's keyboard
// would close.
function keepFocus(event) {
  if (event.target.closest("button") || (lastClick.button && followsAClick(event))) event.preventDefault();
}

document.addEventListener("click", ignoreDoubleClick, true);
document.addEventListener("keydown", ignoreHeldKey, true);
document.addEventListener("mousedown", keepFocus);
