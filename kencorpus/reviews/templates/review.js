// Ties the controls to their actions, and starts the page.
const CLICKS = {
  keep: () => decide("keep"),
  quarantine: () => decide("quarantine"),
  drop: () => decide("drop"),
  correct: startCorrection,
  accept: acceptCorrection,
  cancel: cancelCorrection,
  restart: () => edit(current().startingText),
  clear: takeBack,
  undo,
  previous: ARROW_KEYS.ArrowLeft,
  next: ARROW_KEYS.ArrowRight,
  undecided: () => goToUndecided(),
  "open-list": openList,
  "close-list": () => element("list").close(),
  "change-name": askName,
  slow: toggleSlow,
  "play-word": () => {
    playSuspectWord();
    focusCard();
  },
  save,
  share,
  load: () => element("file").click(),
};
for (const [id, action] of Object.entries(CLICKS)) element(id).addEventListener("click", action);

for (const name of DETAILS) {
  element(name).addEventListener("input", ({ target }) => {
    work.update(current(), { [name]: target.value });
    drawProgress();
    say("");
  });
}
nameField.addEventListener("input", drawNameForm);
element("unnamed-is-mine").addEventListener("change", checkName);
element("welcome").addEventListener("submit", (event) => {
  event.preventDefault();
  startReviewing();
});
element("filter").addEventListener("change", drawList);
element("list").addEventListener("close", focusCard);
element("file").addEventListener("change", async ({ target }) => {
  if (target.files.length) await load(target.files[0]);
  target.value = "";
});
addEventListener("storage", () => {
  work.lastChange = null; // undoing it now could erase what the other tab did
  draw();
});
addEventListener("beforeunload", (event) => {
  if (storage.refused.size && work.recall("unsaved", false)) event.preventDefault();
});

element("share").hidden = !navigator.canShare?.({ files: [csvFile()] });
element("not-started").hidden = true;
askName();
