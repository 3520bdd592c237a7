// The keyboard. A letter is a shortcut only if it stands alone: one that is part of a word decides nothing.
const QUICK_TYPING_MS = 300;
const WITHIN_A_WORD_MS = 700;
const WITHIN_A_SENTENCE_MS = 2000;
const NO_LETTER = { key: "", time: -Infinity, isStray: false, change: null };
let lastLetter = NO_LETTER;

function writeNote() {
  element("more").open = true;
  element("note").focus();
}

const DECIDING_KEYS = {
  k: () => decide("keep"),
  q: () => decide("quarantine"),
  d: () => decide("drop"),
  x: takeBack,
  ...Object.fromEntries([..."123456789"].map((digit) => [digit, () => useOffer(digit - 1)])),
};
const LETTER_KEYS = {
  ...DECIDING_KEYS,
  r: playAgain,
  w: playSuspectWord,
  c: startCorrection,
  n: writeNote,
  u: () => goToUndecided(),
  l: openList,
  s: save,
};
const ARROW_KEYS = {
  ArrowLeft: () => goTo(position - 1),
  ArrowRight: () => goTo(position + 1),
};

function isStray(key, time, followsAChange) {
  const gap = time - lastLetter.time;
  if (lastLetter.isStray && gap < (key in DECIDING_KEYS ? WITHIN_A_SENTENCE_MS : WITHIN_A_WORD_MS)) return true;
  if (key === " ") return false;
  if (!(key in LETTER_KEYS)) return true;
  // N and C open a text box, which would take the rest of a word such as "know" or "kucheza" and leave its Keep.
  if (followsAChange && (key === "n" || (key === "c" && lastLetter.key === "u"))) return true;
  // A word that is typed slowly shows by its vowels. U is the only vowel that is a shortcut.
  return key !== lastLetter.key && gap < (lastLetter.key === "u" ? WITHIN_A_WORD_MS : QUICK_TYPING_MS);
}

function pressLetter(key, time) {
  const before = work.lastChange;
  const followsAChange = before && before === lastLetter.change && time - lastLetter.time < WITHIN_A_SENTENCE_MS;
  if (isStray(key, time, followsAChange)) {
    if (followsAChange) undo(); // the letter that made it was the start of this word
    lastLetter = { ...NO_LETTER, time, isStray: true };
    say("That looked like typing, so nothing was decided. To write, first press C (correct) or N (note).");
  } else if (key === " ") {
    playOrPause();
  } else {
    LETTER_KEYS[key]();
    const hasChanged = followsAChange || work.lastChange !== before;
    lastLetter = { key, time, isStray: false, change: hasChanged ? work.lastChange : null };
  }
}

function actionInField({ key, target, shiftKey }) {
  if (key === "Enter" && shiftKey) return playOrPause;
  if (key === "Enter" && !target.matches("select")) return target === editor ? acceptCorrection : focusCard;
  if (key === "Escape") return target === editor ? cancelCorrection : focusCard;
}

function actionOnPage({ key, target, timeStamp }) {
  const isNative = target === audio ? /^( |Arrow)/.test(key) : key === " " && target.matches("button, summary");
  if (isNative) return undefined;
  const isEditing = isBeingEdited(work.of(current()));
  if (key.length > 1) return isEditing && key === "Escape" ? cancelCorrection : ARROW_KEYS[key];
  // Letters typed with the editor open but out of focus were meant for it.
  if (isEditing && key !== " ") return startCorrection;
  return () => pressLetter(key.toLowerCase(), timeStamp);
}

document.addEventListener("keydown", (event) => {
  if (event.isComposing || event.altKey || element("list").open || element("app").hidden) return;
  const isInField = event.target.matches("textarea, input, select");
  if (event.ctrlKey || event.metaKey) {
    if (event.key !== "z" || isInField) return;
    event.preventDefault();
    return undo();
  }
  const action = isInField ? actionInField(event) : actionOnPage(event);
  if (!action) return;
  event.preventDefault();
  if (event.key.length > 1) lastLetter = NO_LETTER;
  if (!(event.key in ARROW_KEYS)) heldKey = event.key;
  if (!event.repeat || event.key in ARROW_KEYS) action();
});
document.addEventListener("pointerdown", () => (lastLetter = NO_LETTER));
