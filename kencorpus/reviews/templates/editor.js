// Writing a correction.
const editor = element("text");
let isComposing = false;
let warnedText = null; // a text that the reviewer has tried to use once in spite of its hint

// The `label` that a text would get, or the `fault` for which a build would drop it. See hint_steps in page.py.
function tryPolicy(card, typed) {
  let text = oneLine(typed);
  for (const { pattern, rejects, becomes, map } of data.languages[card.language].hintSteps) {
    const finder = new RegExp(pattern, "gu");
    const found = rejects && text.match(finder)?.[0];
    if (found) return { label: text, fault: `${rejects} (“${found.slice(0, 20)}”)` };
    if (!rejects) text = oneLine(text.replace(finder, (part) => becomes ?? map?.[part] ?? part.toLowerCase()));
  }
  return { label: text, fault: /[\p{L}\p{N}]/u.test(text) ? "" : "it has no words" };
}

const rejection = (card, typed) => tryPolicy(card, typed).fault;

function drawHint() {
  const fault = editor.value.trim() && rejection(current(), editor.value);
  element("hint").textContent = fault ? `The clip cannot be used with this text, because ${fault}.` : "";
}

function drawEditor(card, answer) {
  if (editor.value !== (answer.draft ?? "")) editor.value = answer.draft ?? "";
  const keys = data.languages[card.language].keys.map((letters) => {
    const key = fromTemplate("letter", { button: letters });
    key.addEventListener("click", () => typeLetters(letters));
    return key;
  });
  element("letters").replaceChildren(...keys);
  drawHint();
}

function edit(text) {
  work.update(current(), { draft: null });
  work.update(current(), { draft: text });
  pauseDecisions();
  draw();
  editor.focus();
}

// The editor starts from the text on the screen, so pressing Enter at once changes nothing.
function startCorrection() {
  const answer = work.of(current());
  if (isBeingEdited(answer)) editor.focus();
  else edit(answer.text || current().startingText);
}

function cancelCorrection() {
  work.update(current(), { draft: null });
  pauseDecisions();
  draw();
  focusCard();
}

// An unchanged text is never accepted here. Only the Keep button says that a transcript is right.
function acceptCorrection() {
  finishWord();
  const text = oneLine(editor.value);
  if (!text) return say("Write what is said. If nothing is said, press Cancel and then Drop.");
  if (text === current().startingText) {
    const advice = current().needsText ? "It cannot be used as it is." : "If it is right, press Cancel and then Keep.";
    return say(`You have not changed the text. ${advice}`);
  }
  if (text.includes("\ufffd")) return say("Replace \ufffd with the letter that belongs there.");
  if (rejection(current(), text) && text !== warnedText) {
    warnedText = text;
    pauseDecisions();
    return say("Fix the text, or press again to use it as it is.");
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
  resumeDecisions();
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
