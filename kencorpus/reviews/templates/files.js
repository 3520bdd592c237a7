// Save CSV and Load CSV. What a file adds arrives at once. What it would replace or remove is asked about.
const PARTS = [["decision", "text"], ...DETAILS.map((name) => [name])];
const QUESTIONS = {
  replaces: (clips) => `The file has other answers than this page for ${clips}. Use the file's?`,
  removes: (clips) => `The file lacks answers that this page has for ${clips}. Take them back here too?`,
};

function save() {
  const file = csvFile();
  Object.assign(document.createElement("a"), { href: URL.createObjectURL(file), download: file.name }).click();
  storage.set("unsaved", false);
  const unfinished = cards.findIndex((card) => work.shown(card).some(isBeingEdited));
  const warning = unfinished < 0 ? "" : ` The correction of clip ${unfinished + 1} is unfinished, and is not in it.`;
  draw(`Saved as ${file.name}, among your downloads.${warning}`);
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

// The card of a record that is about this very sound, in this round.
function cardOf(record) {
  const card = cardsById.get(record.id) ?? cardAt(record.id);
  if (!card) return undefined;
  const digits = (hash) => hash.toLowerCase().split(":").at(-1);
  const hasChanged = (name) => record[name] && digits(record[name]) !== digits(card.cells[name]);
  if (hasChanged("audio_hash") || (record.decision === "keep" && hasChanged("text_hash"))) return undefined;
  // Saved from here, an earlier round's decision would overrule the reviewers who disagreed with it.
  return record.round && parseInt(record.round) !== parseInt(card.cells.round) ? undefined : card;
}

// For each card in the file, what each of the file's reviewers says of it, even if that is nothing.
function answersIn(rows, names) {
  const fields = DETAILS.filter((name) => name in rows[0]);
  const said = new Map(rows.map((row) => [row.card, new Map()]));
  for (const row of rows.filter((each) => hasWork(each) || each.reviewer || each.text)) {
    const isCorrection = row.decision === "correct";
    const answer = Object.fromEntries(["decision", ...fields].map((name) => [name, row[name]]));
    answer.text = isCorrection ? row.text : "";
    answer.earlier = isCorrection ? [] : [row.text];
    const answers = said.get(row.card);
    const name = row.reviewer ?? "";
    const isSecond = answers.has(name) && JSON.stringify(answers.get(name)) !== JSON.stringify(answer);
    answers.set(isSecond ? `${name} (line ${row.line})`.trim() : name, answer);
  }
  const nothing = Object.fromEntries(["decision", "text", ...fields].map((name) => [name, ""]));
  for (const [card, answers] of said) {
    const silent = names.filter((name) => !answers.has(name) && hasWork(work.of(card, name)));
    for (const name of silent) answers.set(name, nothing);
  }
  return said;
}

function* differences(said) {
  for (const [card, answers] of said) {
    for (const [reviewer, theirs] of answers) {
      const ours = work.of(card, reviewer);
      const change = (kind, values) => ({ kind, card, reviewer, values });
      for (const part of PARTS.filter(([first]) => first in theirs)) {
        if (part.every((name) => theirs[name] === oneLine(ours[name]))) continue;
        const values = Object.fromEntries(part.map((name) => [name, theirs[name]]));
        if (!ours[part[0]]) yield change("adds", values);
        else yield change(theirs[part[0]] ? "replaces" : "removes", values);
      }
      // A name alone, or a text with no decision to use it, must also last until the next save.
      const blank = "decision" in ours || theirs.decision ? {} : { decision: "" };
      if (theirs.earlier) yield change("notes", { ...blank, earlier: theirs.earlier });
    }
  }
}

const cardsOf = (changes) => [...new Set(changes.map((change) => change.card))];

// Returns what to tell the reviewer.
function merge(rows) {
  const names = [...new Set(rows.map((row) => row.reviewer).filter(Boolean))];
  if (!work.name() && names.length === 1 && !takeName(names[0])) storage.set("name", "");
  if (names.some((name) => name !== work.name())) storage.set("afresh", null);
  let changes = [...differences(answersIn(rows, names.length ? names : [""]))];
  let declined = [];
  for (const [kind, question] of Object.entries(QUESTIONS)) {
    const doubtful = changes.filter((change) => change.kind === kind);
    if (!doubtful.length || confirm(question(counted(cardsOf(doubtful).length, "clip")))) continue;
    changes = changes.filter((change) => change.kind !== kind);
    declined = declined.concat(doubtful);
  }
  work.undoably(cardsOf(changes), () => {
    for (const { card, values, reviewer } of changes) work.update(card, values, reviewer);
  });
  const changed = cardsOf(changes.filter((change) => change.kind !== "notes")).length;
  return [
    `Loaded work on ${counted(changed, "clip")}.`,
    declined.length && `Kept this page's on ${cardsOf(declined).length}.`,
    work.name() && `You are reviewing as ${work.name()}.`,
  ];
}

async function load(file) {
  try {
    const text = decoded(new Uint8Array(await file.arrayBuffer()));
    const records = recordsIn(text).map(checked).map((record) => ({ ...record, card: cardOf(record) }));
    const rows = records.filter((record) => record.card);
    refuseLostLetters(text, rows);
    const news = rows.length ? merge(rows) : ["Nothing was loaded."];
    const strangers = records.filter((record) => !record.card && hasWork(record)).length;
    if (strangers) news.push(`Left out ${counted(strangers, "row")} about other clips, or from another round.`);
    if (!isUndecided(current())) goToUndecided();
    draw(news.filter(Boolean).join(" "));
  } catch (error) {
    if (!(error instanceof Unreadable)) throw error;
    say(`${file.name} was not loaded. ${error.message}`);
  }
}
