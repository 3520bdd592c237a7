// A stream is silent both when nobody speaks and when the server hangs, so this asks the server for a sign of life.

const ASK_AFTER_SECONDS = 2;

export class Watchdog {
  sinceText = 0;
  sinceAnswer = 0;
  asking = null;

  // Counts ticks and not the clock, so that a device that has slept does not blame the server.
  constructor(onSecond) {
    this.timer = setInterval(() => {
      this.sinceText++;
      this.sinceAnswer++;
      if (this.sinceAnswer >= ASK_AFTER_SECONDS && !this.asking) this.ask();
      onSecond();
    }, 1000);
  }

  noteText() {
    this.sinceText = 0;
    this.sinceAnswer = 0;
  }

  async ask() {
    this.asking = new AbortController();
    try {
      await fetch("health", { signal: this.asking.signal });
      this.sinceAnswer = 0;
    } catch {
      // No answer, so the count goes on.
    }
    this.asking = null;
  }

  stop() {
    clearInterval(this.timer);
    this.asking?.abort();
  }
}
