// Writing a correction.
const editor = element("text");
let isComposing = false;
let insistsOn = null; // a text that was offered once in spite of its hint

// Why the build would leave out a clip with this text, by the steps that reviews/hints.py describes.
function rejection(card, typed) {
  let text = oneLine(typed);
  for (const { pattern, rejects, becomes, map } of data.languages[card.language].hintSteps) {
    const finder = new RegExp(pattern, "gu");
    const found = rejects && text.match(finder)?.[0];
    if (found) return `${rejects} (“${found.slice(0, 20)}”)`;
    if (!rejects) text = oneLine(text.replace(finder, (part) => becomes ?? map?.[part] ?? part.toLowerCase()));
  }
  return /[\p{L}\p{N}]/u.test(text) ? "" : "it has no words";
}

function drawHint() {
  const fault = editor.value.trim() && rejection(current(), editor.value);
  element("hint").textContent = fault ? `With this text the clip would be left out: ${fault}.` : "";
}

function drawEditor(card, answer) {
  if (editor.value !== (answer.draft ?? "")) editor.value = answer.draft ?? "";
  const keys = data.languages[card.language].keys.map((letters) => {
    const key = fromTemplate("letter", { button: letters });
    key.addEventListener("mousedown", (event) => event.preventDefault()); // keeps a phone's keyboard open
    key.addEventListener("click", () => typeLetters(letters));
    return key;
  });
  element("letters").replaceChildren(...keys);
  drawHint();
}

function edit(text) {
  work.update(current(), { draft: null });
  work.update(current(), { draft: text });
  draw();
  editor.focus();
}

function startCorrection() {
  const answer = work.of(current());
  if (isBeingEdited(answer)) editor.focus();
  else edit(answer.text || answer.earlier?.[0] || current().startingText);
}

function cancelCorrection() {
  work.update(current(), { draft: null });
  pauseDecisions();
  draw();
  focusCard();
}

function acceptCorrection() {
  finishWord();
  const text = oneLine(editor.value);
  if (!text) return say("Write what is said. If nothing is, cancel and choose Drop.");
  if (text === current().startingText) {
    return current().needsText ? say("The text is unchanged, and cannot be used as it is.") : decide("keep");
  }
  if (text.includes("\ufffd")) return say("Replace \ufffd with the letter that was lost.");
  if (rejection(current(), text) && text !== insistsOn) {
    insistsOn = text;
    return say("Mend the text, or press again to use it as it is.");
  }
  decide("correct", text);
}

function keepDraft() {
  // A keyboard that is still composing a word would write it a second time if it were changed.
  const pairs = isComposing ? [] : [...editor.value.matchAll(/([iu])~/gi)];
  for (const { 1: vowel, index } of pairs.reverse()) {
    const caret = editor.selectionEnd > index ? editor.selectionEnd - 1 : editor.selectionEnd;
    editor.setRangeText(`${vowel}\u0303`.normalize("NFC"), index, index + 2);
    editor.setSelectionRange(caret, caret);
  }
  work.update(current(), { draft: editor.value });
  drawHint();
  say("");
}

function finishWord() {
  if (isComposing) editor.blur();
  editor.focus();
}

function typeLetters(letters) {
  finishWord();
  editor.setRangeText(letters, editor.selectionStart, editor.selectionEnd, "end");
  keepDraft();
}

editor.addEventListener("input", keepDraft);
editor.addEventListener("compositionstart", () => (isComposing = true));
editor.addEventListener("compositionend", () => {
  isComposing = false;
  if (isBeingEdited(work.of(current()))) keepDraft();
});
