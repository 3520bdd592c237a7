// The reviewer's work. Each clip has a storage entry of its own, so two open tabs cannot undo each other.
const work = {
  unstored: new Map(), // what the browser refused to keep

  get(name, fallback) {
    if (this.unstored.has(name)) return this.unstored.get(name);
    try {
      return JSON.parse(localStorage.getItem(`${data.storageKey}:${name}`)) ?? fallback;
    } catch {
      return fallback; // storage is blocked, which `set` reports
    }
  },

  set(name, value) {
    try {
      localStorage.setItem(`${data.storageKey}:${name}`, JSON.stringify(value));
      this.unstored.delete(name);
    } catch {
      this.unstored.set(name, value);
      document.getElementById("no-storage").hidden = false;
    }
  },

  answer(card) {
    return this.get(card.key, {});
  },

  update(card, changes) {
    this.set(card.key, { ...this.answer(card), ...changes });
    this.set("unsaved", true);
  },
};
