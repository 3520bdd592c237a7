// From Start to the final text: one socket, and one paragraph.

import { complain, say } from "./controls.js";
import { openMicrophone, ScriptNotLoaded } from "./microphone.js";
import { RATE, toFrame } from "./resampler.js";
import { Watchdog } from "./watchdog.js";

export const UNREACHABLE = "The server cannot be reached. When it is running again, press Start.";

const MAX_UNSENT_BYTES = 30 * 2 * RATE;
const NO_ANSWER_SECONDS = 3;
const GIVE_UP_SECONDS = 10;
const SLOW_FINISH_SECONDS = 5;
const NO_WORDS_SECONDS = 10;
const USUAL = {
  opening: "Opening the microphone… If the browser asks, allow it.",
  listening: "Listening…",
  finishing: "Finishing…",
};

// Each problem says what happened, and then gives one next step.
const MICROPHONE_PROBLEMS = {
  NotAllowedError: "The microphone is blocked. Allow it in the browser's settings for this page, then press Start.",
  NotFoundError: "No microphone was found. Connect one, then press Start.",
  NotReadableError: "The microphone cannot be opened. Close any other program that uses it, then press Start.",
};
const CLOSE_PROBLEMS = {
  1009: "The server does not accept audio frames of this size. Ask its owner to raise --max-frame-bytes.",
  1012: "The server was stopped. When it is running again, press Start.",
};
const CLOSE_CODES_WITH_ADVICE = [1003, 1008, 1011, 1013];
const CONNECTION_LOST = "The connection was lost, so your last words may be missing. Press Start to continue.";
const NOT_ALLOWED = "The server did not accept the connection. Ask its owner to check that it is running, "
  + "and that --allow-origin names this page's address.";

const level = document.querySelector("#level div");

export class Utterance {
  state = "opening"; // then listening, finishing and over
  problem = "";
  canStopWaiting = false;
  watchdog = new Watchdog(() => this.update());

  constructor(token, transcript, onChange) {
    this.unsent = [JSON.stringify({ token, heartbeat: true })];
    this.transcript = transcript;
    this.onChange = onChange;
  }

  async start() {
    this.watchdog.start();
    this.enter("opening");
    try {
      this.closeMicrophone = await openMicrophone({
        onAsking: () => this.waitForUser(),
        onSamples: (samples) => this.sendAudio(samples),
        onLost: () => this.stop("The microphone was disconnected. Connect it again, then press Start."),
      });
    } catch (error) {
      this.end(explainMicrophone(error));
      return;
    }
    if (this.state === "over") {
      this.release();
      return;
    }
    this.connect();
    this.wakeLock = navigator.wakeLock?.request("screen").catch(() => null);
    this.transcript.openLine();
    this.enter("listening");
  }

  // The user may take any time to allow the microphone, so that time is not counted against the server.
  waitForUser() {
    this.watchdog.stop();
    if (this.state === "opening") this.update();
  }

  enter(state) {
    this.state = state;
    this.watchdog.sinceText = 0;
    this.update();
  }

  update() {
    const { sinceText, sinceAnswer } = this.watchdog;
    const isSilent = sinceAnswer >= NO_ANSWER_SECONDS;
    const isSlow = this.state === "finishing" && sinceText >= SLOW_FINISH_SECONDS;
    // Once offered, the button stays, so that it does not change under the user's finger.
    this.canStopWaiting ||= isSlow || (isSilent && this.state === "finishing");
    if (sinceAnswer >= GIVE_UP_SECONDS) {
      this.end("The server stopped answering, so your last words may be missing. Press Start to continue.");
    } else if (isSilent) {
      complain("The server is not answering. Wait a few seconds while the page keeps trying.");
    } else if (isSlow) {
      complain("The server is slow to finish. If you do not need your last words, press Stop waiting.");
    } else if (this.state === "listening" && sinceText >= NO_WORDS_SECONDS) {
      say("Listening… No words have come back for a while. If you are speaking, check your microphone.");
    } else {
      say(USUAL[this.state]);
    }
    this.onChange();
  }

  connect() {
    this.watchdog.start();
    this.socket = new WebSocket(new URL("stream", location.href).href.replace(/^http/, "ws"));
    this.socket.onopen = () => {
      this.hasOpened = true;
      this.unsent.splice(0).forEach((message) => this.socket.send(message));
    };
    this.socket.onmessage = ({ data }) => this.receive(JSON.parse(data));
    this.socket.onclose = (event) => this.end(this.explainClose(event));
  }

  explainClose({ code, reason }) {
    if (!this.hasOpened) return NOT_ALLOWED;
    if (reason && CLOSE_CODES_WITH_ADVICE.includes(code)) return reason;
    return CLOSE_PROBLEMS[code] ?? CONNECTION_LOST;
  }

  send(message) {
    if (this.socket?.readyState === WebSocket.OPEN) this.socket.send(message);
    else if (!this.hasOpened) this.unsent.push(message);
  }

  sendAudio(samples) {
    this.send(toFrame(samples));
    level.style.width = `${100 * Math.sqrt(Math.max(0, ...samples.map(Math.abs)))}%`;
    if (this.socket?.bufferedAmount > MAX_UNSENT_BYTES) {
      this.stop("Recording stopped because the network or the server was too slow. Press Start to continue.");
    }
  }

  receive({ heartbeat, text, final, error }) {
    this.watchdog.sinceAnswer = 0;
    if (heartbeat) return;
    this.watchdog.sinceText = 0;
    this.transcript.write(text);
    if (final) this.end(error ?? this.problem);
    else this.onChange();
  }

  stop(problem = "") {
    if (this.state !== "listening") return;
    this.problem = problem;
    this.release();
    this.send(JSON.stringify({ end: true }));
    this.enter("finishing");
  }

  stopWaiting() {
    this.end("You stopped waiting, so your last words may be missing. Press Start to continue.");
  }

  release() {
    this.closeMicrophone?.();
    this.closeMicrophone = null;
    this.wakeLock?.then((lock) => lock?.release());
    level.style.width = "0";
  }

  end(problem) {
    if (this.state === "over") return;
    this.state = "over";
    this.watchdog.stop();
    this.release();
    this.socket?.close();
    const hasWords = this.transcript.closeLine();
    if (problem) complain(problem);
    else say(hasWords ? "Done." : "No words were recognized. Press Start, and speak closer to the microphone.");
    this.onChange();
  }
}

function explainMicrophone(error) {
  if (error instanceof ScriptNotLoaded) return UNREACHABLE;
  return MICROPHONE_PROBLEMS[error.name] ?? `The microphone failed (${error.message}). Reload the page.`;
}
