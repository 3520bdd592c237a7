// Saving and loading a file. What a file adds is loaded at once. The page asks before it replaces or removes an answer.
const PARTS = [["decision", "text"], ...DETAILS.map((name) => [name])];
const QUESTIONS = {
  replaces: (clips) => `The file and this page have different answers for ${clips}. Use the answers in the file?`,
  removes: (clips) => `This page has answers for ${clips} that are not in the file. Remove them from this page?`,
};

function save() {
  const file = csvFile();
  Object.assign(document.createElement("a"), { href: URL.createObjectURL(file), download: file.name }).click();
  work.remember("unsaved", false);
  const unfinished = cards.findIndex((card) => isBeingEdited(work.of(card)));
  const warning = unfinished < 0 ? "" : `Your correction of clip ${unfinished + 1} is not finished, so it was not saved.`;
  draw(sentences(`Saved as ${file.name} in your downloads.`, warning, firstRivalWarning()));
  focusCard();
}

function share() {
  navigator.share({ files: [csvFile()] }).catch((error) => error.name === "AbortError" || save());
}

const cardsById = new Map(cards.map((card) => [unguarded(card.cells.id), card]));

// A typed file may give the name or path of a clip's file for its id.
function cardAt(path) {
  const card = cardsById.get(path.match(/([^/\\]*)\.\w+$/)?.[1]);
  return card?.sharesItsName ? undefined : card;
}

// The card of a record, if the record is about the same audio and the same round.
function cardOf(record) {
  const card = cardsById.get(record.id) ?? cardAt(record.id);
  if (!card) return undefined;
  const digits = (hash) => hash.toLowerCase().split(":").at(-1);
  const hasChanged = (name) => record[name] && digits(record[name]) !== digits(card.cells[name]);
  if (hasChanged("audio_hash") || (record.decision === "keep" && hasChanged("text_hash"))) return undefined;
  // Saved from here, an earlier round's decision would overrule the reviewers who disagreed with it.
  return record.round && parseInt(record.round) !== parseInt(card.cells.round) ? undefined : card;
}

const isFilledIn = (row) => hasWork(row) || row.reviewer || row.text;

function answerIn(row) {
  const isCorrection = row.decision === "correct";
  const answer = Object.fromEntries(["decision", ...DETAILS].map((name) => [name, row[name]]));
  return { ...answer, text: isCorrection ? row.text : "", earlier: isCorrection ? [] : [row.text] };
}

// One person's answer about each card of these rows.
function answersIn(rows) {
  const answers = new Map();
  for (const row of rows) {
    const answer = answerIn(row);
    answers.set(row.card, answers.has(row.card) ? combined(answers.get(row.card), answer) : answer);
  }
  return answers;
}

function* differences(answers) {
  for (const [card, inFile] of answers) {
    const onPage = work.of(card);
    const change = (kind, values) => ({ kind, card, values });
    for (const part of PARTS.filter(([first]) => inFile[first] !== undefined)) {
      if (part.every((name) => inFile[name] === oneLine(onPage[name]))) continue;
      const values = Object.fromEntries(part.map((name) => [name, inFile[name]]));
      if (!onPage[part[0]]) yield change("adds", values);
      else yield change(inFile[part[0]] ? "replaces" : "removes", values);
    }
    // A text with no decision is offered to the reviewer.
    if (inFile.earlier.some(Boolean)) yield change("offers", { earlier: inFile.earlier });
  }
}

const cardsOf = (changes) => [...new Set(changes.map((change) => change.card))];

// Loads the present reviewer's own answers, and returns what to tell them.
function loadOwn(answers) {
  let changes = [...differences(answers)];
  let declined = [];
  for (const [kind, question] of Object.entries(QUESTIONS)) {
    const doubtful = changes.filter((change) => change.kind === kind);
    if (!doubtful.length || confirm(question(counted(cardsOf(doubtful).length, "clip")))) continue;
    changes = changes.filter((change) => change.kind !== kind);
    declined = declined.concat(doubtful);
  }
  work.undoably(cardsOf(changes), () => {
    for (const { card, values } of changes) work.update(card, values);
  });
  return sentences(
    `Loaded your work on ${counted(cardsOf(changes).length, "clip")}.`,
    declined.length && `Your answers for ${counted(cardsOf(declined).length, "clip")} stay as they were.`,
  );
}

// Other people's rows go under their own names, and never replace an answer that they gave in this browser.
function storeForOthers(rows) {
  const names = [...new Map(rows.map((row) => [nameKey(row.reviewer), row.reviewer])).values()];
  for (const name of names) {
    for (const [card, answer] of answersIn(answersBy(name, rows))) {
      if (!answersBy(name, work.all(card)).length) work.update(card, answer, name);
    }
  }
  const people = names.filter(Boolean).join(", ");
  return people && `The file has work by ${people}. It is shown only under their own name.`;
}

function merge(rows) {
  const filled = rows.filter(isFilledIn);
  const named = answersBy(work.name, filled);
  const unnamed = work.name ? answersBy("", filled) : [];
  const question = `The work in this file has no name on ${counted(unnamed.length, "clip")}. Did you, ${work.name}, do it?`;
  const claimed = unnamed.length && confirm(question) ? unnamed : [];
  const others = storeForOthers(filled.filter((row) => row.reviewer && !named.includes(row)));
  if (!named.length && !claimed.length) return others || "Nothing was loaded.";
  // Each later list replaces the one before. A clip with only a blank row had no answer when the file was saved.
  const lists = [rows.filter((row) => !isFilledIn(row)), claimed, named];
  return sentences(loadOwn(new Map(lists.flatMap((list) => [...answersIn(list)]))), others);
}

async function load(file) {
  try {
    const text = decoded(new Uint8Array(await file.arrayBuffer()));
    const records = recordsIn(text).map(checked).map((record) => ({ ...record, card: cardOf(record) }));
    const rows = records.filter((record) => record.card);
    refuseLostLetters(text, rows);
    const loaded = merge(rows);
    const skipped = records.filter((record) => !record.card && hasWork(record)).length;
    if (!isUndecided(current())) goToUndecided();
    draw(sentences(loaded, skipped && `Skipped ${counted(skipped, "row")} from a different review.`));
  } catch (error) {
    if (!(error instanceof Unreadable)) throw error;
    say(`${file.name} was not loaded. ${error.message}`);
  }
  pauseDecisions(); // a double click in the browser's own window can reach the page
}
