// Ties the controls to their actions, and starts the page.
const CLICKS = {
  keep: () => decide("keep"),
  quarantine: () => decide("quarantine"),
  drop: () => decide("drop"),
  correct: () => performance.now() < pausedUntil || startCorrection(),
  "read-on": readOn,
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
  afresh: toggleAfresh,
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
element("reviewer").addEventListener("change", ({ target }) => {
  takeName(oneLine(target.value));
  draw();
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
  if (storage.refused.size && storage.get("unsaved", false)) event.preventDefault();
});

element("share").hidden = !navigator.canShare?.({ files: [csvFile()] });
element("not-started").hidden = true;
element("app").hidden = false;
storage.set("position", current().key);
draw(work.name() ? "" : "Listen, then decide. Your name and Load CSV are below the texts.");
loadSound();
