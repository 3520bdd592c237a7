// Writes and reads the file that curation/reviews/file.py describes, with the names and patterns given there.
class Unreadable extends Error {}

const SEPARATORS = ["\t", ",", ";", "|"];
const CUT_OFF = "The end of the file is missing. Save it or download it again.";

const guarded = (text) => oneLine(text).replace(new RegExp(data.needsGuard, "gi"), `$&${data.guard}`);
const unguarded = (cell) => oneLine(oneLine(cell).replace(new RegExp(`(^|;)${data.guard}`, "gi"), "$1"));

// A decision that was removed keeps its reviewer's name, so that another device learns of it.
function savedRow(card) {
  const own = work.of(card);
  const answer = hasWork(own) || "decision" in own ? { ...own, reviewer: work.name } : {};
  return data.columns.map((name) => (data.answers.includes(name) ? guarded(answer[name]) : card.cells[name]));
}

// A file replaces an earlier one of the same name, so two people with no name must not get the same file name.
function unnamedCode() {
  const code = storage.get("unnamed-code", Math.random().toString(36).slice(2, 8));
  storage.set("unnamed-code", code);
  return code;
}

function csvFile() {
  const line = (cells) => cells.map((cell) => `"${cell.replaceAll('"', '""')}"`).join(",") + "\r\n";
  const words = ["review", data.name === "review" ? "" : data.name.slice(0, 40), work.name || unnamedCode()];
  const name = words.join(" ").trim().replace(/[^\p{L}\p{N}]+/gu, "-").slice(0, 80);
  const lines = [data.columns, ...cards.map(savedRow)].map(line);
  return new File(["\ufeff", ...lines], `${name}.csv`, { type: "text/csv" });
}

function decoded(bytes) {
  const utf16 = { "255,254": "utf-16le", "254,255": "utf-16be" }[bytes.slice(0, 2).join()];
  const decoder = new TextDecoder(utf16 ?? "utf-8", { fatal: true });
  let wholeLetters = "";
  try {
    wholeLetters = decoder.decode(bytes, { stream: true });
    decoder.decode(); // fails if the file ends inside a letter
    return wholeLetters;
  } catch {
    const isUtf8 = wholeLetters && bytes.subarray(0, -3).some((byte) => byte > 127);
    if (utf16 || isUtf8) throw new Unreadable(CUT_OFF);
    const isFromAnOldMac = bytes.includes(13) && !bytes.includes(10);
    return new TextDecoder(isFromAnOldMac ? "macintosh" : "windows-1252").decode(bytes);
  }
}

// The rows that are not blank, each with its `cells` and its first `line`.
function parsed(text, separator) {
  const cell = new RegExp(`(?: *"((?:[^"]|"")*)" *|([^${separator}\\n]*))([${separator}\\n]|$)`, "gy");
  const rows = [{ line: 1, cells: [] }];
  let line = 1;
  for (const [whole, quoted, bare, end] of text.replace(/\r*\n|\r/g, "\n").matchAll(cell)) {
    rows.at(-1).cells.push(unguarded(quoted?.replaceAll('""', '"') ?? bare));
    line += whole.split("\n").length - 1;
    if (end !== separator) rows.push({ line, cells: [] });
  }
  return rows.filter((row) => row.cells.some(Boolean));
}

// Each field that the header has, with its place.
function placesIn(header) {
  const key = (name) => name.toLowerCase().replace(/[^\p{L}\p{N}]/gu, "");
  const spellings = [header.map(key), header.map((name) => key(name.replace(/[([].*?[)\]]/g, "")))];
  const places = Object.entries(data.fields).map(([field, names]) => {
    const found = spellings.flatMap((keys) => names.map((name) => keys.indexOf(key(name))));
    return [field, found.find((place) => place >= 0)];
  });
  return new Map(places.filter(([, place]) => place !== undefined));
}

const isHeader = ({ cells }) => ["id", "decision"].every((field) => placesIn(cells).has(field));

// As in file.py: the file ends inside quotes, or before the last column that this page writes.
function isCutOff(text, lastCells, places) {
  const endsInQuotes = text.split('"').length % 2 === 0 && new RegExp(data.unclosedQuote).test(text);
  const lacksFormat = places.has("format") && !lastCells[places.get("format")];
  return endsInQuotes || (lacksFormat && !/[\r\n]$/.test(text));
}

// The rows under the header, as objects of the fields that it names.
function recordsIn(text) {
  if (/^(PK\x03\x04|ÐÏ\x11à|\s*(\[\s*)?\{)/.test(text)) {
    throw new Unreadable("It is not a CSV file. Save it as “CSV UTF-8”, and load that file.");
  }
  for (const separator of SEPARATORS) {
    const rows = parsed(text, separator);
    const start = rows.slice(0, 50).findIndex(isHeader);
    if (start < 0) continue;
    const header = rows[start].cells;
    const body = rows.slice(start + 1).filter(({ cells }) => cells.join() !== header.join());
    const slid = body.find(({ cells }) => cells.slice(header.findLastIndex(Boolean) + 1).some(Boolean));
    if (slid) throw new Unreadable(`Line ${slid.line} has too many columns. Put quotes around its text.`);
    if (isCutOff(text, rows.at(-1).cells, placesIn(header))) throw new Unreadable(CUT_OFF);
    const places = [...placesIn(header)];
    return body.map(({ line, cells }) => ({
      ...Object.fromEntries(places.map(([field, place]) => [field, cells[place] ?? ""])),
      line,
    }));
  }
  throw new Unreadable("It is not a review file. Choose a file that this page saved.");
}

function checked(record) {
  if (record.format?.match(/^kencorpus-review-(\d+)$/i)?.[1] > data.formatVersion) {
    throw new Unreadable("It was saved by a newer version of this page.");
  }
  if (!record.decision) return record;
  const refusal = (fault) => new Unreadable(`On line ${record.line}, ${fault}.`);
  const spelling = record.decision.toLowerCase();
  if (!Object.hasOwn(data.spellings, spelling)) throw refusal(`the decision must be one of these: ${data.decisions.join(", ")}`);
  if (!record.id) throw refusal("there is a decision but no id");
  const decision = data.spellings[spelling];
  if (decision === "correct" && !record.text) throw refusal("the correction has no text");
  if (decision === "correct" && new RegExp(`^(?:${data.spreadsheetError})$`).test(record.text)) {
    throw refusal(`a spreadsheet read the correction as a formula. Type it again with ${data.guard} before it`);
  }
  return { ...record, decision };
}

// The build has the same check. If this page saved the text again, the build could no longer see the loss.
function refuseLostLetters(text, rows) {
  const isWide = (words) => new RegExp(data.wideLetter).test(words);
  const isDamaged = rows.some((row) => row.letters && row.letters.toLowerCase() !== data.letters);
  const canHoldThem = isWide(text) && !isDamaged;
  for (const { card, line, text: correction } of rows.filter((row) => row.decision === "correct")) {
    const expectsThem = data.isWide || isWide(card.rawText);
    const isLost = (expectsThem && isDamaged) || showsLoss(correction, card.rawText, expectsThem || isDamaged);
    const hasNewGap = correction.split("\ufffd").length > card.rawText.split("\ufffd").length;
    if ((isLost && !canHoldThem) || hasNewGap) {
      throw new Unreadable(`Line ${line} may have lost letters such as ĩ and ũ. Choose a copy saved as CSV UTF-8.`);
    }
  }
}

function showsLoss(correction, original, isLikely) {
  const words = (text) => oneLine(text).toLowerCase().replaceAll("[?]", " ").match(/[\p{L}\p{N}_?]+/gu) ?? [];
  const before = words(original);
  const added = new Set(words(correction).filter((word) => !before.includes(word)));
  if ([...added].some((word) => (isLikely ? /\?/ : /\?[^?]|ng\?/).test(word))) return true;
  const wide = before.filter((word) => new RegExp(data.wideLetter).test(word));
  const flattened = new Set(wide.map((word) => word.normalize("NFD").replace(/[\u0300-\u036f]/g, "")));
  const found = [...flattened].filter((word) => added.has(word));
  return flattened.size > 0 && found.length >= Math.min(2, flattened.size);
}
