import { Button, complain, say } from "./controls.js";
import { Transcript } from "./transcript.js";
import { UNREACHABLE, Utterance } from "./utterance.js";

const transcript = new Transcript();
const talk = new Button("#talk", startOrStop);
const copy = new Button("#copy", copyText);
const clear = new Button("#clear", clearText);
const undo = new Button("#undo", restoreText);

let token = null;
let utterance = null;

function isIdle() {
  return !utterance || utterance.state === "over";
}

function updateButtons() {
  const isListening = utterance?.state === "listening";
  const isWaiting = utterance?.state === "finishing" && utterance.canStopWaiting;
  const hasText = transcript.lines.length > 0;
  const label = isListening ? "Stop" : isWaiting ? "Stop waiting" : "Start";
  if (talk.element.textContent !== label) talk.element.textContent = label;
  talk.element.classList.toggle("listening", isListening);
  talk.enable(isListening || isWaiting || (isIdle() && Boolean(token) && isSecureContext));
  copy.enable(hasText);
  clear.enable(hasText && isIdle());
  undo.enable(transcript.cleared.length > 0);
}

function startOrStop() {
  if (isIdle()) {
    utterance = new Utterance(token, transcript, updateButtons);
    utterance.start();
  } else if (utterance.state === "listening") {
    utterance.stop();
  } else {
    utterance.stopWaiting();
  }
}

async function copyText() {
  try {
    await navigator.clipboard.writeText(transcript.lines.join("\n"));
    say("Copied.");
  } catch {
    complain("The browser did not let this page copy the text. Select the text and copy it yourself.");
  }
}

function clearText() {
  transcript.clear();
  updateButtons();
  say("The text was cleared. Press Undo to bring it back.");
}

function restoreText() {
  transcript.undo();
  updateButtons();
  say("The text is back.");
}

// The token is removed from the address bar, so that a copied address or a shared screen does not give it away.
function takeToken() {
  token = new URLSearchParams(location.hash.slice(1)).get("token") || token;
  history.replaceState(null, "", location.pathname);
  try {
    if (token) sessionStorage.setItem("token", token);
    token = sessionStorage.getItem("token");
  } catch {
    // Storage is blocked, so the token lasts only until a reload.
  }
}

function prepare() {
  takeToken();
  updateButtons();
  if (!isIdle()) return;
  if (!isSecureContext) complain("The browser allows the microphone only over HTTPS. Ask the server's owner for an https link.");
  else if (!token) complain("This address has no token. Open the whole link that you were given, with the part after #.");
  else say("Press Start, and speak.");
}

addEventListener("hashchange", prepare);
prepare();
fetch("health")
  .then((response) => response.json())
  .then((health) => (document.querySelector("#language").textContent = health.language ?? ""), () => complain(UNREACHABLE));
