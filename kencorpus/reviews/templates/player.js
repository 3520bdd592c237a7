// The sound of the present clip, and how much of it has been heard.
const audio = element("audio");
const SLOW = 0.7;
const SECONDS_TO_REJECT = 1;
const secondsHeard = new Map(); // by card, on the earlier visit with the most
let loadedCard = null;
let stopWatch = 0; // the animation frame that waits for the end of a suspect word

// Visits are not added up, or to pass a clip several times would count as listening to it.
function heardSoFar() {
  let seconds = 0;
  for (let range = 0; range < audio.played.length; range++) {
    seconds += audio.played.end(range) - audio.played.start(range);
  }
  return Math.max(seconds, secondsHeard.get(loadedCard) ?? 0);
}

function forgetListening() {
  secondsHeard.clear();
  loadedCard = null;
}

// To keep or correct a text takes half of the clip, even after another decision. A bad recording is noticed sooner.
function hasHeardEnough(decision) {
  const half = loadedCard.seconds / 2;
  if (["keep", "correct"].includes(decision)) return heardSoFar() >= half;
  if (!isUndecided(loadedCard) || (audio.error && decision === "quarantine")) return true;
  return heardSoFar() >= Math.min(half, SECONDS_TO_REJECT);
}

function loadSound() {
  if (loadedCard) secondsHeard.set(loadedCard, heardSoFar());
  loadedCard = current();
  const bytes = Uint8Array.from(atob(element(`sound-${position}`).textContent), (letter) => letter.charCodeAt(0));
  URL.revokeObjectURL(audio.src);
  audio.src = URL.createObjectURL(new Blob([bytes], { type: "audio/mpeg" }));
}

function play() {
  cancelAnimationFrame(stopWatch);
  // Moving on interrupts a start, and a phone may want a tap first. Neither is a fault.
  audio.play().catch((error) => {
    if (error.name === "NotSupportedError") say("This browser cannot play the clip. Open the page in another browser.");
  });
}

const playOrPause = () => (audio.paused ? play() : audio.pause());

function playAgain() {
  audio.currentTime = 0;
  play();
}

function playSuspectWord() {
  if (!loadedCard.suspect) return;
  const [start, end] = loadedCard.suspect.moment;
  audio.currentTime = start;
  play();
  // The audio's own timeupdate comes only four times a second, which would let another word be heard.
  const stopAtTheEnd = () => {
    if (audio.currentTime >= end) audio.pause();
    if (!audio.paused) stopWatch = requestAnimationFrame(stopAtTheEnd);
  };
  stopAtTheEnd();
}

function toggleSlow() {
  const isSlow = audio.defaultPlaybackRate === 1;
  audio.playbackRate = audio.defaultPlaybackRate = isSlow ? SLOW : 1;
  element("slow").setAttribute("aria-pressed", isSlow);
  focusCard();
}
