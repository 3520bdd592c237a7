// The reviewers' work. A clip has one answer for each reviewer, so nobody's replaces another's.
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

// The answer after these changes. A correction or a draft that they displace joins its earlier texts.
function amended(card, answer, changes) {
  const after = { ...answer, ...changes };
  const closedDraft = isBeingEdited(after) ? "" : answer.draft;
  const texts = [closedDraft, answer.text, ...(answer.earlier ?? []), ...(changes.earlier ?? [])].map(oneLine);
  after.earlier = [...new Set(texts)].filter((text) => text && text !== after.text && text !== card.startingText);
  return after;
}

const work = {
  lastChange: null, // the answers that it replaced, by card

  name: () => oneLine(storage.get("name", storage.get("reviewer", ""))),

  // Each clip has a storage entry of its own, so two open tabs cannot undo each other.
  all(card) {
    const answers = storage.get(`${card.key}:answers`, null);
    if (answers) return answers;
    // Pages of 0.1.0 kept one answer for a clip, and one name for the page.
    const single = storage.get(card.key, null);
    return single ? [{ ...single, reviewer: single.reviewer || oneLine(storage.get("reviewer", "")) }] : [];
  },

  isAfresh: () => storage.get("afresh", null) === work.name(),

  shown(card) {
    return this.all(card).filter((answer) => !this.isAfresh() || answer.reviewer === this.name());
  },

  of(card, reviewer = this.name()) {
    return this.all(card).find((answer) => answer.reviewer === reviewer) ?? { reviewer };
  },

  others(card) {
    return this.shown(card).filter((answer) => answer.reviewer !== this.name() && hasWork(answer));
  },

  decisions(card) {
    return [...new Set(this.shown(card).map((answer) => answer.decision))].filter(Boolean);
  },

  store(card, answers) {
    storage.set(`${card.key}:answers`, answers);
    storage.set("unsaved", true);
    this.lastChange = null;
  },

  update(card, changes, reviewer = this.name()) {
    const answers = this.all(card);
    const place = answers.findIndex((answer) => answer.reviewer === reviewer);
    answers[place < 0 ? answers.length : place] = amended(card, this.of(card, reviewer), changes);
    this.store(card, answers);
  },

  // Makes a change to some cards, which can be undone until the next one.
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
