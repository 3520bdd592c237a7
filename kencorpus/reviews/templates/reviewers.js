// The first screen, which asks who is reviewing. A phone may be shared, so the name must be typed at every opening.
const nameField = element("reviewer");

// The clips that have work with no name, and none by the person who is giving theirs.
function unnamedCards() {
  const name = oneLine(nameField.value);
  return cards.filter((card) => hasWork(work.of(card, "")) && !(name && hasWork(work.of(card, name))));
}

// Two people with no name would share their work.
function checkName() {
  const hasEarlierWork = cards.some((card) => work.all(card).some(hasWork));
  const isMissing = hasEarlierWork && !oneLine(nameField.value) && !element("unnamed-is-mine").checked;
  nameField.setCustomValidity(isMissing ? "Please type your name." : "");
}

function drawNameForm() {
  const name = oneLine(nameField.value);
  const unnamed = unnamedCards().length;
  element("start").textContent = name ? `Start as ${name}` : "Start with no name";
  element("unnamed-count").textContent = counted(unnamed, "clip");
  element("unnamed").hidden = !unnamed;
  element("unnamed-is-mine").checked = false;
  checkName();
}

function askName() {
  const names = cards.flatMap((card) => work.all(card).filter(hasWork).map((answer) => answer.reviewer));
  const distinct = new Map(names.filter(Boolean).map((name) => [nameKey(name), name]));
  element("known-names").textContent = [...distinct.values()].join(", ");
  element("known").hidden = !distinct.size;
  nameField.value = work.name;
  drawNameForm();
  audio.pause();
  element("app").hidden = true;
  element("welcome").hidden = false;
  nameField.select();
}

function takeUnnamedWork() {
  const taken = unnamedCards();
  work.undoably(taken, () => {
    for (const card of taken) {
      work.update(card, work.of(card, ""));
      work.store(card, work.allExcept(card, ""));
    }
  });
  return `The work on ${counted(taken.length, "clip")} now has your name.`;
}

function startReviewing() {
  if (nameKey(nameField.value) !== nameKey(work.name)) forgetListening();
  work.name = oneLine(nameField.value);
  work.lastChange = null;
  const takesWork = work.name && element("unnamed-is-mine").checked;
  const message = takesWork ? takeUnnamedWork() : "Listen to the clip, then choose a button.";
  element("welcome").hidden = true;
  element("app").hidden = false;
  showClip(Math.max(0, cards.findIndex((card) => card.key === work.recall("position", ""))), message);
}
