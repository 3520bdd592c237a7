import { Resampler } from "./resampler.js";

// A browser's filters are made for calls, and the model was trained on speech as it was recorded.
const UNFILTERED = { echoCancellation: false, noiseSuppression: false, autoGainControl: false };
const MONO = { channelCount: 1, channelCountMode: "explicit" };

export class ScriptNotLoaded extends Error {}

// Calls `onAsking` before it asks the user for the microphone, `onSamples` with 16 kHz mono samples, and `onLost` if
// the device is disconnected. Returns the function that closes the microphone.
export async function openMicrophone({ onAsking, onSamples, onLost }) {
  const context = new AudioContext(); // made during the tap, or a phone keeps it suspended
  let media, capture;

  function close() {
    if (capture) capture.port.onmessage = null;
    media?.getTracks().forEach((track) => track.stop());
    if (context.state !== "closed") context.close();
  }

  try {
    await context.audioWorklet.addModule("capture.js").catch(() => Promise.reject(new ScriptNotLoaded()));
    onAsking();
    media = await navigator.mediaDevices.getUserMedia({ audio: UNFILTERED });
    media.getAudioTracks()[0].onended = onLost;
    const resampler = new Resampler(Math.round(context.sampleRate));
    capture = new AudioWorkletNode(context, "capture", MONO);
    capture.port.onmessage = ({ data }) => onSamples(resampler.push(data));
    // Its output is silence. Some browsers run only the nodes that lead to the speakers.
    context.createMediaStreamSource(media).connect(capture).connect(context.destination);
    await context.resume();
  } catch (error) {
    close();
    throw error;
  }
  return close;
}
