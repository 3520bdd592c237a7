// Moving between clips, and deciding them.
let position = 0;

const current = () => cards[position];
const isUndecided = (card) => !work.of(card).decision;

function showClip(place, message) {
  position = place;
  work.remember("position", current().key);
  scroller.scrollTop = 0;
  pauseDecisions();
  draw(message);
  loadSound();
  focusCard();
}

function goTo(place, message = "") {
  if (!cards[place]) return;
  showClip(place, message);
  play();
}

function goToUndecided(message = "") {
  const later = cards.findIndex((card, place) => place > position && isUndecided(card));
  const place = later >= 0 ? later : cards.findIndex(isUndecided);
  if (place >= 0) return goTo(place, message);
  draw(firstRivalWarning() || "All done. Press Save, and send the saved file back.");
  focusCard();
}

function decide(decision, text = "", details = {}) {
  const card = current();
  if (areDecisionsPaused()) return;
  if (decision === "keep" && card.needsText) return say("This text cannot be used as it is. Press Correct.");
  if (decision === "keep" && !isReadToTheEnd) return readOn();
  if (!hasHeardEnough(decision)) {
    say("Please listen first, then press again.");
    return play();
  }
  work.undoably([card], () => work.update(card, { ...details, decision, text, draft: null }));
  pauseDecisions();
  const done = `Clip ${position + 1}: ${DONE[decision]}.`;
  if (!isAccepted(card) || !rivalWarning(card)) return goToUndecided(done);
  // Two texts of one recording are now accepted, so the page stays here, where the warning is.
  scroller.scrollTop = 0;
  draw(`${done} Please read the warning above.`);
  focusCard();
}

function useOffer(place) {
  const offer = offersFor(current())[place];
  if (!offer) return;
  const text = element("offers").querySelectorAll("dd")[place];
  if (pixelsOutOfView(text) >= 2) {
    pauseDecisions();
    say("Read this text to its end, then press again.");
    return text.scrollIntoView({ block: "end" });
  }
  if (rejection(current(), offer.text)) return edit(offer.text);
  const isUnexplained = offer.errorKind && !work.of(current()).error_kind;
  decide("correct", offer.text, isUnexplained ? { error_kind: offer.errorKind } : {});
}

function takeBack() {
  const card = current();
  if (isUndecided(card)) return;
  work.undoably([card], () => work.update(card, { decision: "", text: "", draft: null }));
  draw(`Clip ${position + 1}: your decision was removed.`);
  focusCard();
}

function undo() {
  const changed = work.undo();
  if (changed.length) goTo(changed.length === 1 ? cards.indexOf(changed[0]) : position, "Your last change was undone.");
}
