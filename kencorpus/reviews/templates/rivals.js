// Says what a build will do with a recording that has several transcripts, as curation/rules.py and replay.py decide.
const isAccepted = (card) => ["keep", "correct"].includes(work.of(card).decision);
const clipNumbers = (someCards) => someCards.map((card) => cards.indexOf(card) + 1).join(" and ");

function acceptedWords(card) {
  const { decision, text } = work.of(card);
  const label = decision === "keep" ? card.label : tryPolicy(card, text).label;
  return label.toLowerCase().replace(/[\s\p{P}]/gu, "");
}

function isDroppedWith(card, rejected) {
  const isExactCopy = card.cells.audio_hash === rejected.cells.audio_hash || card.rawText === rejected.rawText;
  return isExactCopy || work.of(rejected).decision === "quarantine";
}

// Empty if the decisions about this card's recording need no warning.
function rivalWarning(card) {
  const group = card.recording ? cards.filter((other) => other.recording === card.recording) : [];
  const accepted = group.filter(isAccepted);
  if (new Set(accepted.map(acceptedWords)).size > 1) {
    const isHeldOut = group.some((other) => other.isHeldOut);
    const result = isHeldOut ? "The wrong text may be used" : "The recording will not be used";
    return `Clips ${clipNumbers(accepted)} are one recording with different texts. ${result} unless you drop one.`;
  }
  const waiting = group.find(isUndecided);
  const rejected = group.filter((other) => !isUndecided(other));
  if (accepted.length || !waiting || !rejected.length) return "";
  const result = rejected.some((other) => isDroppedWith(waiting, other))
    ? "It will be dropped too, unless you keep or correct it"
    : "Please decide it too, or its text may be used unchecked";
  return `Clip ${clipNumbers([waiting])} is the same recording as clip ${clipNumbers([rejected[0]])}. ${result}.`;
}

const firstRivalWarning = () => cards.map(rivalWarning).find(Boolean) ?? "";
