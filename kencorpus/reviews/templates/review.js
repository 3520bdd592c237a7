const element = (id) => document.getElementById(id);
const cards = data.cards;
const audio = element("audio");
const editor = element("text");
const DONE = { keep: "kept", correct: "corrected", quarantine: "quarantined", drop: "dropped" };
const DOUBLE_TAP_MS = 350;
let position = Math.max(0, cards.findIndex((card) => card.key === work.get("position", "")));
let lastTap = -Infinity;

const current = () => cards[position];
const isUndecided = (card) => !work.answer(card).decision;
const say = (message) => (element("message").textContent = message);

function draw() {
  const card = current();
  const answer = work.answer(card);
  const texts = {
    position: `Clip ${position + 1} of ${cards.length}` + (answer.decision ? `: ${DONE[answer.decision]}` : ""),
    why: card.why,
    about: card.about,
    "raw-text": card.rawText,
    label: card.label,
    hypothesis: card.hypothesis,
    correction: answer.text,
  };
  for (const [id, text] of Object.entries(texts)) element(id).textContent = text ?? "";
  const isEditing = typeof answer.draft === "string";
  element("hypothesis-row").hidden = card.hypothesis === null;
  element("correction-row").hidden = answer.decision !== "correct" || isEditing;
  element("needs-text").hidden = !card.needsText || answer.decision === "correct";
  element("editor").hidden = !isEditing;
  element("decisions").hidden = isEditing;
  element("keep").disabled = card.needsText;
  element("previous").disabled = position === 0;
  element("next").disabled = position === cards.length - 1;
  editor.value = answer.draft ?? "";
  for (const name of DETAILS) element(name).value = answer[name] ?? "";
  for (const name of data.decisions) element(name).setAttribute("aria-pressed", name === answer.decision);
  drawProgress();
}

function drawProgress() {
  const decided = cards.length - cards.filter(isUndecided).length;
  element("progress").value = decided;
  element("count").textContent = `${decided} of ${cards.length} done`;
  element("save").classList.toggle("main", work.get("unsaved", false));
}

function loadSound() {
  const bytes = Uint8Array.from(atob(element(`sound-${position}`).textContent), (letter) => letter.charCodeAt(0));
  URL.revokeObjectURL(audio.src);
  audio.src = URL.createObjectURL(new Blob([bytes], { type: "audio/mpeg" }));
}

function play() {
  // Moving on interrupts a start, and a phone may want a tap first. Neither is a fault.
  audio.play().catch((error) => error.name === "NotSupportedError" && say("This browser cannot play the sound."));
}

const playOrPause = () => (audio.paused ? play() : audio.pause());

// With the focus left on a button, Space would press it again, for the next clip.
const focusCard = () => element("card").focus({ preventScroll: true });

function goTo(place) {
  if (!cards[place]) return;
  position = place;
  work.set("position", current().key);
  say("");
  draw();
  loadSound();
  play();
  focusCard();
  scrollTo(0, 0);
}

function goToUndecided() {
  const later = cards.findIndex((card, place) => place > position && isUndecided(card));
  const place = later >= 0 ? later : cards.findIndex(isUndecided);
  if (place >= 0) goTo(place);
  else say("All done. Press Save CSV and send the file back.");
  return place >= 0;
}

function decide(decision, text = "") {
  if (decision === "keep" && current().needsText) return say("This transcript cannot be used as it is. Correct it.");
  const done = `Clip ${position + 1} ${DONE[decision]}.`;
  work.update(current(), { decision, text, draft: null, reviewer: "" });
  draw();
  focusCard();
  if (goToUndecided()) say(done);
  else scrollTo(0, 0);
}

function startCorrection() {
  const answer = work.answer(current());
  work.update(current(), { draft: answer.draft ?? (answer.text || current().startingText) });
  say("");
  draw();
  editor.focus();
}

function acceptCorrection() {
  const text = oneLine(editor.value);
  if (!text) say("Write what is said. If nothing is, cancel and choose Drop.");
  else if (text.includes("\ufffd")) say("Replace \ufffd with the letter that was lost.");
  else if (text !== current().startingText) decide("correct", text);
  else if (current().needsText) say("The text is unchanged, and cannot be used as it is.");
  else decide("keep");
}

function change(changes) {
  work.update(current(), changes);
  say("");
  draw();
  focusCard();
}

const cancelCorrection = () => change({ draft: null });
const clearDecision = () => change({ decision: "", text: "", draft: null });

function keepDraft() {
  const caret = editor.selectionStart;
  const [, vowel] = editor.value.slice(0, caret).match(/([iu])~$/i) ?? [];
  if (vowel) editor.setRangeText(`${vowel}\u0303`.normalize("NFC"), caret - 2, caret, "end");
  work.update(current(), { draft: editor.value });
}

function typeLetter(letter) {
  editor.setRangeText(letter, editor.selectionStart, editor.selectionEnd, "end");
  editor.focus();
  keepDraft();
}

function save() {
  const file = csvFile();
  Object.assign(document.createElement("a"), { href: URL.createObjectURL(file), download: file.name }).click();
  work.set("unsaved", false);
  drawProgress();
  focusCard();
  const unfinished = cards.findIndex((card) => typeof work.answer(card).draft === "string");
  const warning = unfinished < 0 ? "" : ` The correction of clip ${unfinished + 1} is unfinished, and is not in it.`;
  say(`Saved as ${file.name}, among your downloads.${warning}`);
}

async function load(file) {
  const records = csvRecords(await file.text());
  const fault = whyUnreadable(records);
  if (fault) return say(`${file.name} was not loaded. ${fault}`);
  const decided = records.filter((row) => row.decision);
  const answers = loadedAnswers(decided);
  const differs = ([card, answer]) =>
    !isUndecided(card) && ["decision", "text"].some((name) => work.answer(card)[name] !== answer[name]);
  const clashes = answers.filter(differs).length;
  const replace = clashes && confirm(`The file differs from your decisions on ${clashes} clip(s). Use the file's?`);
  const taken = replace ? answers : answers.filter(([card]) => isUndecided(card));
  for (const [card, answer] of taken) work.update(card, answer);
  draw();
  if (!isUndecided(current())) goToUndecided();
  const strangers = decided.length - answers.length;
  say(`Loaded ${taken.length} decision(s).` + (strangers ? ` ${strangers} in the file are not for this page.` : ""));
}

function writeNote() {
  element("more").open = true;
  element("note").focus();
}

const KEYS = {
  " ": playOrPause,
  r: () => ((audio.currentTime = 0), play()),
  k: () => decide("keep"),
  c: startCorrection,
  q: () => decide("quarantine"),
  d: () => decide("drop"),
  x: clearDecision,
  n: writeNote,
  u: goToUndecided,
  s: save,
  arrowleft: () => goTo(position - 1),
  arrowright: () => goTo(position + 1),
};

function actionFor({ key, target, shiftKey }) {
  if (target.matches("textarea, input, select")) {
    if (key === "Enter" && shiftKey) return playOrPause;
    if (key === "Enter" && !target.matches("select")) return target === editor ? acceptCorrection : focusCard;
    return key === "Escape" ? (target === editor ? cancelCorrection : focusCard) : null;
  }
  const isNative = target === audio ? /^( |Arrow)/.test(key) : key === " " && target.matches("button, summary");
  const action = isNative ? null : KEYS[key.toLowerCase()];
  // Letters typed with the editor open but out of focus were meant for it, and must not decide clips.
  return action && !element("editor").hidden && /^[kqdx]$/i.test(key) ? startCorrection : action;
}

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  const action = actionFor(event);
  if (!action) return;
  event.preventDefault();
  if (!event.repeat || event.key.startsWith("Arrow")) action();
});

// The second half of a double tap would decide the next clip, unheard.
const tapped = (decision) => (event) => {
  if (event.timeStamp - lastTap > DOUBLE_TAP_MS) decide(decision);
  lastTap = event.timeStamp;
};

const CLICKS = {
  keep: tapped("keep"),
  quarantine: tapped("quarantine"),
  drop: tapped("drop"),
  correct: startCorrection,
  accept: (event) => ((lastTap = event.timeStamp), acceptCorrection()),
  cancel: (event) => ((lastTap = event.timeStamp), cancelCorrection()),
  clear: clearDecision,
  previous: KEYS.arrowleft,
  next: KEYS.arrowright,
  undecided: goToUndecided,
  save,
  load: () => element("file").click(),
  share: () => navigator.share({ files: [csvFile()] }).catch((error) => error.name === "AbortError" || save()),
  slow: () => {
    audio.playbackRate = audio.defaultPlaybackRate = audio.defaultPlaybackRate === 1 ? 0.7 : 1;
    element("slow").setAttribute("aria-pressed", audio.defaultPlaybackRate !== 1);
    focusCard();
  },
};
for (const [id, action] of Object.entries(CLICKS)) element(id).addEventListener("click", action);

for (const button of element("letters").children) {
  button.addEventListener("mousedown", (event) => event.preventDefault()); // keeps a phone's keyboard open
  button.addEventListener("click", () => typeLetter(button.textContent));
}
for (const name of DETAILS) {
  element(name).addEventListener("input", ({ target }) => work.update(current(), { [name]: target.value }));
}
editor.addEventListener("input", keepDraft);
element("reviewer").addEventListener("input", ({ target }) => work.set("reviewer", target.value));
element("file").addEventListener("change", async ({ target }) => {
  if (target.files.length) await load(target.files[0]);
  target.value = "";
});
addEventListener("storage", draw);
addEventListener("beforeunload", (event) => work.unstored.size && work.get("unsaved", false) && event.preventDefault());

element("reviewer").value = work.get("reviewer", "");
element("share").hidden = !navigator.canShare?.({ files: [csvFile()] });
element("not-started").hidden = true;
element("app").hidden = false;
work.set("position", current().key);
draw();
loadSound();
