// The status line and the buttons.

const DOUBLE_PRESS_MS = 500;

const status = document.querySelector("#status");

export function say(message, className = "") {
  // A screen reader would read an unchanged message again.
  if (status.textContent !== message) status.textContent = message;
  status.className = className;
}

export function complain(message) {
  say(message, "problem");
}

// One press makes one change. It is never `disabled`, which would take the keyboard's focus from it.
export class Button {
  isEnabled = false;
  isResting = false;

  constructor(selector, onPress) {
    this.element = document.querySelector(selector);
    this.element.onkeydown = (event) => {
      if (event.repeat && event.key === "Enter") event.preventDefault();
    };
    this.element.onclick = (event) => {
      if (!this.isEnabled || this.isResting || event.detail > 1) return;
      this.rest(true);
      setTimeout(() => this.rest(false), DOUBLE_PRESS_MS);
      onPress();
    };
  }

  enable(isEnabled) {
    this.isEnabled = isEnabled;
    this.element.setAttribute("aria-disabled", !isEnabled || this.isResting);
  }

  rest(isResting) {
    this.isResting = isResting;
    this.enable(this.isEnabled);
  }
}
