// The reviewers' work. Each name has its own answers, and the page shows and saves only those of the present name.
// An answer has `reviewer`, `decision`, `text` and the DETAILS, an open editor's `draft`, and its `earlier` texts.
const DETAILS = ["note", "intelligible", "faithful", "label_right", "error_kind"];

const storage = {
  refused: new Map(), // what the browser would not keep

  get(name, fallback) {
    if (this.refused.has(name)) return this.refused.get(name);
    try {
      return JSON.parse(localStorage.getItem(`${data.storageKey}:${name}`)) ?? fallback;
    } catch {
      return fallback; // storage is blocked, which `set` reports
    }
  },

  set(name, value) {
    try {
      localStorage.setItem(`${data.storageKey}:${name}`, JSON.stringify(value));
      this.refused.delete(name);
    } catch {
      this.refused.set(name, value);
      element("no-storage").hidden = false;
    }
  },
};

const hasWork = (answer) => ["decision", ...DETAILS].some((name) => answer[name]);
const isBeingEdited = (answer) => typeof answer.draft === "string";
const nameKey = (name) => oneLine(name).toUpperCase().toLowerCase();
const answersBy = (name, answers) => answers.filter((answer) => nameKey(answer.reviewer) === nameKey(name));

// The answer after these changes. A correction or a draft that they replace joins its earlier texts.
function amended(card, answer, changes) {
  const after = { ...answer, ...changes };
  const closedDraft = isBeingEdited(after) ? "" : answer.draft;
  const texts = [closedDraft, answer.text, ...(answer.earlier ?? []), ...(changes.earlier ?? [])].map(oneLine);
  after.earlier = [...new Set(texts)].filter((text) => text && text !== after.text && text !== card.startingText);
  return after;
}

// One person's two answers about a clip, as one. If the decisions differ it is quarantined, as a build would do.
function combined(first, second) {
  const decided = [first, second].filter((answer) => answer.decision);
  const agree = decided.every(({ decision, text }) => decision === decided[0].decision && text === decided[0].text);
  const { decision = "", text = "" } = agree ? (decided[0] ?? {}) : { decision: "quarantine" };
  const details = Object.fromEntries(DETAILS.map((name) => [name, second[name] || first[name]]));
  const note = [...new Set([first.note, second.note])].filter(Boolean).join("; ");
  const earlier = [...new Set([first, second].flatMap((answer) => [answer.text, ...(answer.earlier ?? [])]))];
  return { ...first, ...second, ...details, note, decision, text, earlier };
}

const work = {
  name: "", // never stored, so a name typed in another tab does not change this one
  lastChange: null, // the answers that it replaced, by card

  // Each clip has a storage entry of its own, so two open tabs cannot undo each other.
  all(card) {
    const answers = storage.get(`${card.key}:answers`, null);
    if (answers) return answers;
    // Pages of 0.1.0 kept one answer for a clip, and one name for the page.
    const single = storage.get(card.key, null);
    return single ? [{ ...single, reviewer: single.reviewer || oneLine(storage.get("reviewer", "")) }] : [];
  },

  of(card, reviewer = this.name) {
    // Pages of 0.2.0 kept the answers of "amina" apart from those of "Amina".
    const answers = answersBy(reviewer, this.all(card));
    return answers.length ? answers.reduce(combined) : { reviewer };
  },

  // A setting that each reviewer has for themselves.
  recall: (setting, fallback) => storage.get(`${setting}:${nameKey(work.name)}`, storage.get(setting, fallback)),
  remember: (setting, value) => storage.set(`${setting}:${nameKey(work.name)}`, value),

  store(card, answers) {
    storage.set(`${card.key}:answers`, answers);
    this.remember("unsaved", true);
    this.lastChange = null;
  },

  allExcept(card, reviewer) {
    return this.all(card).filter((answer) => nameKey(answer.reviewer) !== nameKey(reviewer));
  },

  update(card, changes, reviewer = this.name) {
    const answer = amended(card, this.of(card, reviewer), { ...changes, reviewer });
    this.store(card, [...this.allExcept(card, reviewer), answer]);
  },

  // Makes a change to some cards, which can be undone until the next change, or until the name changes.
  undoably(someCards, change) {
    const before = new Map(someCards.map((card) => [card, this.all(card)]));
    change();
    this.lastChange = before;
  },

  // Returns the cards that changed.
  undo() {
    const before = this.lastChange ?? new Map();
    for (const [card, answers] of before) this.store(card, answers);
    return [...before.keys()];
  },
};
