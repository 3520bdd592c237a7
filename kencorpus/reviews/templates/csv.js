// Saves and loads the file that curation/review_files.py describes.
const DETAILS = ["note", "intelligible", "faithful", "label_right", "error_kind"];

const oneLine = (text) => (text ?? "").normalize("NFC").replace(/[\s\x00-\x1f\x85]+/g, " ").trim();
const guarded = (text) => oneLine(text).replace(new RegExp(data.needsGuard, "gi"), `$&${data.guard}`);
const unguarded = (cell) => oneLine((cell ?? "").replace(new RegExp(`(^|;)${data.guard}`, "gi"), "$1"));

function savedCells(card) {
  const answer = work.answer(card);
  const typed = Object.fromEntries(DETAILS.map((name) => [name, answer[name]]));
  if (answer.decision) {
    typed.decision = answer.decision;
    typed.reviewer = answer.reviewer || work.get("reviewer", "");
    typed.text = answer.decision === "correct" ? answer.text : "";
  }
  return data.columns.map((name) => (name in typed ? guarded(typed[name]) : card.cells[name]));
}

function csvFile() {
  const line = (cells) => cells.map((cell) => `"${cell.replaceAll('"', '""')}"`).join(",") + "\r\n";
  const words = ["review", data.name === "review" ? "" : data.name, work.get("reviewer", "")];
  const name = words.join(" ").trim().replace(/[^\p{L}\p{N}]+/gu, "-").slice(0, 80);
  const lines = [data.columns, ...data.cards.map(savedCells)].map(line);
  return new File(["\ufeff", ...lines], `${name}.csv`, { type: "text/csv" });
}

function parseCsv(text, separator) {
  const cell = new RegExp(`(?:"((?:[^"]|"")*)"|([^${separator}\\r\\n]*))(${separator}|\\r\\n?|\\n|$)`, "gy");
  const rows = [[]];
  for (const [, quoted, bare, end] of text.matchAll(cell)) {
    rows.at(-1).push(quoted?.replaceAll('""', '"') ?? bare);
    if (end !== separator) rows.push([]);
  }
  return rows;
}

// The rows under the header, as objects. A spreadsheet may have changed the separator.
function csvRecords(text) {
  for (const separator of ",;\t") {
    const rows = parseCsv(text, separator);
    const names = (row) => row.map((cell) => cell.trim().toLowerCase());
    const start = rows.findIndex((row) => names(row).includes("id") && names(row).includes("decision"));
    if (start < 0) continue;
    const header = names(rows[start]);
    return rows.slice(start + 1).map((row) => Object.fromEntries(header.map((name, at) => [name, unguarded(row[at])])));
  }
  return null;
}

function whyUnreadable(records) {
  if (!records) return "It has no id and decision columns. Choose a CSV that this page saved.";
  if (records.some((row) => row.format?.match(/^kencorpus-review-(\d+)$/)?.[1] > data.formatVersion)) {
    return "It comes from a newer page.";
  }
  const isDamaged = (row) => (row.letters && row.letters !== data.letters) || row.text?.includes("\ufffd");
  if (records.some(isDamaged)) return "It has lost letters such as ĩ and ũ. Choose a copy saved as CSV UTF-8.";
  const decided = records.filter((row) => row.decision);
  const odd = decided.find((row) => !data.decisions.includes(row.decision.toLowerCase()));
  if (odd) return `The decision for ${odd.id} is not one of ${data.decisions.join(", ")}.`;
  const empty = decided.find((row) => row.decision.toLowerCase() === "correct" && !row.text);
  return empty ? `The correction for ${empty.id} has no text.` : null;
}

// Pairs of a card and its answer, for the rows that were decided about these very sounds and texts, in this round.
function loadedAnswers(records) {
  const cards = new Map(data.cards.map((card) => [unguarded(card.cells.id), card]));
  return records.flatMap((row) => {
    const card = cards.get(row.id);
    if (!card || ["audio_hash", "text_hash"].some((name) => row[name] && row[name] !== card.cells[name])) return [];
    // Saved from here, an earlier round's decision would overrule the reviewers who disagreed with it.
    if (row.round && parseInt(row.round) !== parseInt(card.cells.round)) return [];
    const kept = Object.fromEntries([...DETAILS, "text", "reviewer"].map((name) => [name, row[name] ?? ""]));
    return [[card, { ...kept, decision: row.decision.toLowerCase() }]];
  });
}
