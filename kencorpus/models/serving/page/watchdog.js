// Counts the seconds since the server last sent any message, and since it last sent text.
// The server sends a heartbeat each second while audio reaches it or the model is busy with that audio.
// So a long time with no message means that the socket is broken, in either direction, and not that the model is slow.

export class Watchdog {
  sinceText = 0;
  sinceAnswer = 0;

  constructor(onSecond) {
    this.onSecond = onSecond;
  }

  // It counts ticks and does not read the clock, so the time that a device was asleep is not counted.
  start() {
    this.timer = setInterval(() => {
      this.sinceText++;
      this.sinceAnswer++;
      this.onSecond();
    }, 1000);
  }

  stop() {
    clearInterval(this.timer);
    this.sinceAnswer = 0;
  }
}
