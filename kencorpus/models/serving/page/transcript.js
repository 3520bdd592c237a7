// The text, a paragraph for each utterance. It is kept after a reload, and the last Clear can be undone.

const KEY = `transcript ${location.pathname}`;

export class Transcript {
  element = document.querySelector("#transcript");
  cleared = [];
  live = null;
  isStored = true;

  constructor() {
    try {
      const { lines = [], cleared = [] } = JSON.parse(sessionStorage.getItem(KEY)) ?? {};
      this.element.append(...lines.map(paragraph));
      this.cleared = cleared;
    } catch {
      // Storage is blocked, and `store` will notice that.
    }
    this.scrollToEnd();
    addEventListener("beforeunload", (event) => {
      if (!this.isStored && this.lines.length) event.preventDefault();
    });
  }

  get lines() {
    return Array.from(this.element.children, (line) => line.textContent).filter(Boolean);
  }

  openLine() {
    this.live = Object.assign(paragraph(""), { className: "live" });
    this.element.append(this.live);
    this.scrollToEnd();
  }

  write(text) {
    const { scrollHeight, scrollTop, clientHeight } = this.element;
    this.live.textContent = text;
    if (scrollHeight - scrollTop - clientHeight < 40) this.scrollToEnd();
    this.store();
  }

  // Returns whether the line has any words.
  closeLine() {
    const hasWords = Boolean(this.live?.textContent);
    if (hasWords) this.live.className = "";
    else this.live?.remove();
    this.live = null;
    return hasWords;
  }

  clear() {
    this.cleared = this.lines;
    this.element.replaceChildren();
    this.store();
  }

  undo() {
    this.element.prepend(...this.cleared.splice(0).map(paragraph));
    this.store();
  }

  scrollToEnd() {
    this.element.scrollTop = this.element.scrollHeight;
  }

  store() {
    try {
      sessionStorage.setItem(KEY, JSON.stringify({ lines: this.lines, cleared: this.cleared }));
      this.isStored = true;
    } catch {
      this.isStored = false;
    }
  }
}

function paragraph(text) {
  return Object.assign(document.createElement("p"), { textContent: text });
}
