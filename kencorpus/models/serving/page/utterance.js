// From Start to the final text: one socket, and one paragraph.

import { complain, say } from "./controls.js";
import { openMicrophone } from "./microphone.js";
import { RATE, toFrame } from "./resampler.js";
import { Watchdog } from "./watchdog.js";

export const UNREACHABLE = "The server cannot be reached. Check that it is running.";

const MAX_UNSENT_BYTES = 30 * 2 * RATE;
const WORRY_SECONDS = 5;
const NO_WORDS_SECONDS = 10;
const GIVE_UP_SECONDS = 20;
const MAX_FINISHING_SECONDS = 60;
const USUAL = {
  opening: "Opening the microphone… If the browser asks, allow it.",
  listening: "Listening…",
  finishing: "Finishing…",
};
const MICROPHONE_PROBLEMS = {
  NotAllowedError: "The microphone is blocked. Allow it for this page, and press Start again.",
  NotFoundError: "No microphone was found.",
  NotReadableError: "The microphone cannot be opened. Another program may be using it.",
  AbortError: UNREACHABLE,
};

const level = document.querySelector("#level div");

export class Utterance {
  state = "opening"; // then listening, finishing and over
  problem = "";
  watchdog = new Watchdog(() => this.tell());

  constructor(token, transcript, onChange) {
    this.unsent = [JSON.stringify({ token })];
    this.transcript = transcript;
    this.onChange = onChange;
  }

  async start() {
    this.enter("opening");
    try {
      this.closeMicrophone = await openMicrophone(
        (samples) => this.hear(samples),
        () => this.stop("The microphone was disconnected."),
      );
    } catch (error) {
      this.end(MICROPHONE_PROBLEMS[error.name] ?? `The microphone failed: ${error.message}`);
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

  enter(state) {
    this.state = state;
    this.watchdog.sinceText = 0;
    this.tell();
    this.onChange();
  }

  tell() {
    const { sinceText, sinceAnswer } = this.watchdog;
    const isFinishing = this.state === "finishing";
    if (sinceAnswer >= GIVE_UP_SECONDS || (isFinishing && sinceText >= MAX_FINISHING_SECONDS)) {
      this.end("The server stopped answering, so your last words may be missing. Press Start to go on.");
    } else if (sinceAnswer >= WORRY_SECONDS) {
      complain("The server is not answering. Still trying; the text so far is kept.");
    } else if (isFinishing && sinceText >= WORRY_SECONDS) {
      complain("The server is slow to finish. Still waiting; the text so far is kept.");
    } else if (this.state === "listening" && sinceText >= NO_WORDS_SECONDS) {
      say("Listening… No words have come back for a while.");
    } else {
      say(USUAL[this.state]);
    }
  }

  connect() {
    this.socket = new WebSocket(new URL("stream", location.href).href.replace(/^http/, "ws"));
    this.socket.onopen = () => {
      this.hasOpened = true;
      this.unsent.splice(0).forEach((message) => this.socket.send(message));
    };
    this.socket.onmessage = ({ data }) => this.show(JSON.parse(data));
    this.socket.onclose = ({ code, reason }) => this.end(reason || this.explain(code));
  }

  explain(code) {
    if (!this.hasOpened) return "The server is not running, or it does not allow this page's address (--allow-origin).";
    return code === 1012 ? "The server was stopped." : "The connection was lost. Press Start to go on.";
  }

  send(message) {
    if (this.socket?.readyState === WebSocket.OPEN) this.socket.send(message);
    else if (!this.hasOpened) this.unsent.push(message);
  }

  hear(samples) {
    this.send(toFrame(samples));
    level.style.width = `${100 * Math.sqrt(Math.max(0, ...samples.map(Math.abs)))}%`;
    if (this.socket?.bufferedAmount > MAX_UNSENT_BYTES) this.stop("The network or the server could not keep up.");
  }

  show({ text, final, error }) {
    this.watchdog.noteText();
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
    else say(hasWords ? "Done." : "No words were heard.");
    this.onChange();
  }
}
