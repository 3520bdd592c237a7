// Moving between clips, and deciding them.
const DOUBLE_TAP_MS = 400;
let position = Math.max(0, cards.findIndex((card) => card.key === storage.get("position", "")));
let pausedUntil = 0;

const current = () => cards[position];
const isUndecided = (card) => !work.decisions(card).length;

// The second half of a double tap, or of a key that bounced, was not meant for what is there by then.
function pauseDecisions() {
  pausedUntil = performance.now() + DOUBLE_TAP_MS;
}

function goTo(place, message = "") {
  if (!cards[place]) return;
  position = place;
  storage.set("position", current().key);
  scroller.scrollTop = 0;
  draw(message);
  loadSound();
  play();
  focusCard();
}

function goToUndecided(message = "") {
  const later = cards.findIndex((card, place) => place > position && isUndecided(card));
  const place = later >= 0 ? later : cards.findIndex(isUndecided);
  if (place >= 0) return goTo(place, message);
  draw("All done. Press Save CSV and send the file back.");
  focusCard();
}

function decide(decision, text = "", details = {}) {
  const card = current();
  if (performance.now() < pausedUntil) return;
  if (decision === "keep" && !isReadToTheEnd && !isBeingEdited(work.of(card))) return readOn();
  if (decision === "keep" && card.needsText) return say("This transcript cannot be used as it is. Correct it.");
  if (!work.of(card).decision && !hasHeardEnough(decision)) {
    play();
    return say("Not decided yet: listen first.");
  }
  work.undoably([card], () => work.update(card, { ...details, decision, text, draft: null }));
  pauseDecisions();
  goToUndecided(`Clip ${position + 1} ${DONE[decision]}.`);
}

function useOffer(place) {
  const offer = offersFor(current())[place];
  if (!offer) return;
  const text = element("offers").querySelectorAll("dd")[place];
  if (pixelsOutOfView(text) >= 2) return text.scrollIntoView({ block: "end" });
  if (rejection(current(), offer.text)) return edit(offer.text);
  const isUnexplained = offer.errorKind && !work.of(current()).error_kind;
  decide("correct", offer.text, isUnexplained ? { error_kind: offer.errorKind } : {});
}

function takeBack() {
  const card = current();
  if (!work.of(card).decision) return;
  work.undoably([card], () => work.update(card, { decision: "", text: "", draft: null }));
  draw(`Clip ${position + 1}: your decision is taken back.`);
  focusCard();
}

function undo() {
  const changed = work.undo();
  if (changed.length) goTo(changed.length === 1 ? cards.indexOf(changed[0]) : position, "Undone.");
}
