// Draws the present clip and the list of clips.
const DONE = { keep: "kept", correct: "corrected", quarantine: "not sure", drop: "dropped" };
const scroller = element("scroller");
let isReadToTheEnd = false;

const outcome = (card) => DONE[work.of(card).decision] ?? "";

const focusCard = () => element("card").focus({ preventScroll: true });

function say(message) {
  element("message").textContent = message;
  element("undo").hidden = !work.lastChange?.size;
}

function fromTemplate(name, texts) {
  const copy = element(`${name}-template`).content.cloneNode(true);
  for (const [selector, text] of Object.entries(texts)) copy.querySelector(selector).textContent = text;
  return copy.firstElementChild;
}

// Writes a text with some spans of it marked. They are in order, and count code points.
function writeMarked(target, text, spans = []) {
  const letters = [...text];
  const parts = [];
  let done = 0;
  for (const [start, end] of spans) {
    const mark = Object.assign(document.createElement("mark"), { textContent: letters.slice(start, end).join("") });
    parts.push(letters.slice(done, start).join(""), mark);
    done = end;
  }
  target.replaceChildren(...[...parts, letters.slice(done).join("")].filter(Boolean));
}

// The texts that one key makes the correction: those from the build, and the reviewer's own earlier ones.
function offersFor(card) {
  const answer = work.of(card);
  const earlier = (answer.earlier ?? []).map((text) => ({ caption: "You wrote earlier", text }));
  const offers = [...card.offers, ...earlier];
  return offers.filter((offer) => offer.text && offer.text !== answer.text);
}

function drawOffers(card) {
  const rows = offersFor(card).map((offer, place) => {
    const row = fromTemplate("offer", { dt: offer.caption, kbd: place < 9 ? place + 1 : "" });
    writeMarked(row.querySelector("dd"), offer.text, offer.marks);
    row.querySelector(".use").addEventListener("click", () => useOffer(place));
    row.querySelector(".edit").addEventListener("click", () => edit(offer.text));
    return row;
  });
  element("offers").replaceChildren(...rows);
}

function draw(message = "") {
  const card = current();
  const answer = work.of(card);
  const isEditing = isBeingEdited(answer);
  const texts = {
    place: `${position + 1} of ${cards.length}`,
    outcome: [outcome(card), work.name].filter(Boolean).join(" · "),
    why: card.why,
    about: card.about,
    suspect: card.suspect?.note,
    label: card.label,
    hypothesis: card.hypothesis,
    correction: answer.text,
    "rival-warning": rivalWarning(card),
    "your-name": work.name ? `You are reviewing as ${work.name}.` : "You have not given a name.",
  };
  for (const [id, text] of Object.entries(texts)) element(id).textContent = text ?? "";
  writeMarked(element("raw-text"), card.rawText, card.suspect?.marks);
  element("suspect-row").hidden = !card.suspect;
  element("app").classList.toggle("editing", isEditing);
  element("hypothesis-row").hidden = card.hypothesis === null;
  element("correction-row").hidden = answer.decision !== "correct" || isEditing;
  // The label was made from the transcript, so it is true only while that stands.
  element("label-row").hidden = card.needsText || isEditing || (answer.decision || "keep") !== "keep";
  element("needs-text").hidden = !card.needsText || isEditing || answer.decision === "correct";
  element("clear").hidden = !answer.decision;
  element("keep").disabled = card.needsText;
  element("previous").disabled = position === 0;
  element("next").disabled = position === cards.length - 1;
  for (const name of DETAILS) {
    const field = element(name);
    // A loaded file may have an answer that is not on the list.
    const isUnlisted = field.options && ![...field.options].some((option) => option.value === (answer[name] ?? ""));
    if (isUnlisted) field.add(new Option(answer[name]));
    field.value = answer[name] ?? "";
  }
  for (const name of data.decisions) element(name).setAttribute("aria-pressed", name === answer.decision);
  drawEditor(card, answer);
  drawOffers(card);
  drawProgress();
  say(message);
  fitTexts();
}

function drawProgress() {
  const decided = cards.length - cards.filter(isUndecided).length;
  element("progress").value = decided;
  element("count").textContent = `${decided} of ${cards.length} done`;
  element("save").classList.toggle("main", work.recall("unsaved", false));
}

function fitTexts() {
  const judged = element("judged");
  judged.classList.remove("tight");
  judged.classList.toggle("tight", judged.offsetHeight > scroller.clientHeight);
  isReadToTheEnd = false;
  noteReading();
}

function pixelsOutOfView(part = element("judged")) {
  return part.getBoundingClientRect().bottom - scroller.getBoundingClientRect().bottom;
}

function noteReading() {
  if (pixelsOutOfView() < 2) isReadToTheEnd = true;
}

// Keep first shows the rest of a long text. No other button takes its place, so none turns into Keep under a finger.
function readOn() {
  say("There is more text. Read to the end, then press Keep again.");
  scroller.scrollBy(0, Math.min(Math.ceil(pixelsOutOfView()), scroller.clientHeight * 0.8));
  pauseDecisions();
  noteReading();
}

function isListed(card, filter) {
  if (filter === "undecided") return isUndecided(card);
  if (filter === "noted") return Boolean(work.of(card).note);
  return !filter || work.of(card).decision === filter;
}

function drawList() {
  const rows = [...cards.entries()]
    .filter(([, card]) => isListed(card, element("filter").value))
    .map(([place, card]) => {
      const text = work.of(card).text || card.startingText;
      const row = fromTemplate("entry", { b: place + 1, span: text.slice(0, 120), i: outcome(card) });
      row.setAttribute("aria-current", place === position);
      row.addEventListener("click", () => {
        element("list").close();
        goTo(place);
      });
      return row;
    });
  element("entries").replaceChildren(...rows);
}

function openList() {
  drawList();
  element("list").showModal();
  element("entries").querySelector("[aria-current=true]")?.scrollIntoView({ block: "center" });
}

scroller.addEventListener("scroll", noteReading);
addEventListener("resize", fitTexts);
