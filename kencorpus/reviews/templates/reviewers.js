// Who is reviewing. Work changes hands only when someone says that it is theirs.

// The clips on which `name` has worked, and the present reviewer has not.
function claimable(name) {
  return cards.filter((card) => hasWork(work.of(card, name)) && !hasWork(work.of(card)));
}

function claim(name) {
  const claimed = claimable(name);
  work.undoably(claimed, () => {
    for (const card of claimed) {
      const { draft, earlier } = work.of(card);
      const rest = work.all(card).filter((answer) => ![name, work.name()].includes(answer.reviewer));
      const changes = { reviewer: work.name(), earlier: [draft, ...(earlier ?? [])] };
      work.store(card, [...rest, amended(card, work.of(card, name), changes)]);
    }
  });
}

// Returns false if work with no name is here, and is someone else's.
function takeName(name) {
  const wasUnnamed = !work.name();
  const unnamed = cards.filter((card) => hasWork(work.of(card, ""))).length;
  storage.set("name", name);
  if (!name || !wasUnnamed || !unnamed) return true;
  const isTheirs = confirm(`The work on ${counted(unnamed, "clip")} here has no name. Did ${name} do it?`);
  if (isTheirs) claim("");
  return isTheirs;
}

function toggleAfresh() {
  storage.set("afresh", work.isAfresh() ? null : work.name());
  goTo(Math.max(0, cards.findIndex(isUndecided)));
}

function drawReviewers() {
  const names = new Set(cards.flatMap((card) => work.all(card).filter(hasWork).map((answer) => answer.reviewer)));
  names.delete(work.name());
  const rows = [...names].map((name) => {
    const count = cards.filter((card) => hasWork(work.of(card, name))).length;
    const row = fromTemplate("colleague", { ".who": `${name || "No name"}: ${counted(count, "clip")}` });
    row.querySelector("button").hidden = !claimable(name).length;
    row.querySelector("button").addEventListener("click", () => {
      claim(name);
      draw(`That work is now under ${work.name() || "no name"}.`);
    });
    return row;
  });
  element("colleagues").replaceChildren(...rows);
  element("shared").hidden = !names.size;
  element("afresh").textContent = work.isAfresh() ? "Show everyone's work" : "Start afresh";
  if (document.activeElement !== element("reviewer")) element("reviewer").value = work.name();
}
