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
  const hasText = transcript.lines.length > 0;
  talk.element.textContent = isListening ? "Stop" : "Start";
  talk.element.classList.toggle("listening", isListening);
  talk.enable(isListening || (isIdle() && Boolean(token) && isSecureContext));
  copy.enable(hasText);
  clear.enable(hasText && isIdle());
  undo.enable(transcript.cleared.length > 0);
}

function startOrStop() {
  if (isIdle()) {
    utterance = new Utterance(token, transcript, updateButtons);
    utterance.start();
  } else {
    utterance.stop();
  }
}

async function copyText() {
  try {
    await navigator.clipboard.writeText(transcript.lines.join("\n"));
    say("Copied.");
  } catch {
    complain("Select the text to copy it.");
  }
}

function clearText() {
  transcript.clear();
  updateButtons();
  say("Cleared. Undo brings it back.");
}

function restoreText() {
  transcript.undo();
  updateButtons();
  say("The text is back.");
}

// The token leaves the address bar, so that a copied address or a shared screen does not give it away.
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
  if (!isSecureContext) complain("Browsers allow the microphone only over HTTPS, or on the server's own machine.");
  else if (!token) complain("This address has no token. Open the whole link that the server or your login gave you.");
  else say("Press Start, and speak.");
}

addEventListener("hashchange", prepare);
prepare();
fetch("health")
  .then((response) => response.json())
  .then((health) => (document.querySelector("#language").textContent = health.language ?? ""), () => complain(UNREACHABLE));
