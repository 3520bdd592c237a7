"""The CSV file of reviewers' decisions, made so that a spreadsheet can open it and save it again without harm."""

import codecs
import csv
import io
import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl
import xxhash

from kencorpus.base.files import MAX_TEXT_CHARACTERS, PathLike, check_format_version, read_bytes, read_text, sha256_of
from kencorpus.curation.reviews.sample import samples_in
from kencorpus.errors import InputError
from kencorpus.languages import LANGUAGES
from kencorpus.sources.inference.texts import plain_texts
from kencorpus.sources.tables.tabular import Table, read_table
from kencorpus.sources.tables.workbooks import WORKBOOK_SUFFIXES

FORMAT, FORMAT_VERSION = "kencorpus-review", 1
KEEP, CORRECT, QUARANTINE, DROP = DECISIONS = ("keep", "correct", "quarantine", "drop")
QUESTIONS = ("intelligible", "faithful", "label_right", "error_kind")
ANSWERS = ("decision", "text", "note", *QUESTIONS, "reviewer")
COLUMNS = (
    *("id", "audio", "raw_text", "label", "hypothesis"),
    *ANSWERS,
    *("chosen_as", "sample", "round", "audio_hash", "text_hash", "letters", "format"),
)
# Every row carries these, so that a save in an encoding that lacks them shows.
LETTERS = "ĩũŋ"

# The usual guard, an apostrophe, is eaten by some spreadsheets and kept by others, and labels can begin with one.
GUARD = "text:"
_IN_NUMBERS_AND_DATES = (
    "true|false|[etz]|[ap]m?|ksh|kes|jan(?:uar[yi])?|feb(?:ruar[yi])?|mar(?:ch)?|mac(?:hi)?|apr(?:ili?)?|may|mei"
    "|jun[ei]?|jul(?:y|ai)?|aug(?:ust)?|ago(?:sti)?|sep(?:t|tember|temba)?|o[ck]t(?:ober|oba)?|nov(?:ember|emba)?"
    "|de[cs](?:ember|emba)?"
)
# The page's script uses this pattern too. Where the separator is a semicolon, a cell can also begin after one.
NEEDS_GUARD = (
    rf"""(?:^|;)(?=[ "]*[-=+@＝＋－＠]|{GUARD})|^(?=['"#])"""
    rf"|^(?=(?:[^a-z\u00c0-\u1fff]|(?:{_IN_NUMBERS_AND_DATES})(?![a-z]))+$)"
)
_HASH_PREFIX = "xxh3:"

FIELDS = {
    **{name: (name,) for name in (*ANSWERS, "round", "audio_hash", "text_hash", "letters", "format")},
    **{name: (name,) for name in ("raw_text", "chosen_as", "sample")},
    "id": ("id", "clip_id", "clip"),
    "text": ("correction", "corrected_text", "text"),
    "note": ("note", "notes", "comment"),
}
SPELLINGS = {
    spelling: decision
    for decision, done in zip(DECISIONS, ("kept", "corrected", "quarantined", "dropped"), strict=True)
    for spelling in (decision, decision[0], done)
}
SPREADSHEET_ERROR = re.compile(r"#(NAME\?|VALUE!|REF!|DIV/0!|NUM!|NULL!|N/A|ERROR!)|Err:\d+")
# A last cell whose quote is still open at the end of the file. The page's script uses this pattern too.
UNCLOSED_QUOTE = r'[\t,;|] *"(?:[^"\r\n]|"")*(?![\s\S])'


@dataclass(frozen=True)
class Opinion:
    """One line of a file. The hashes identify the audio and text that were reviewed, and are empty in a typed file."""

    id: str
    decision: str
    text: str
    round: int
    audio_hash: str
    text_hash: str
    remarks: str
    file: str
    line: int
    sha256: str = ""  # of its file
    sample: str | None = None  # set if the clip was drawn at random
    shown: str | None = None  # the transcript that such a clip had then

    def answer(self, question: str) -> str:
        """The reviewer's name, or their answer to one of `QUESTIONS`. Empty if there is none."""
        found = re.search(rf"; {question}: (.*?)(?:; (?:{'|'.join(QUESTIONS)}|note): |$)", self.remarks)
        return found[1] if found else ""

    @property
    def reviewer(self) -> str:
        """The reviewer's name in a form that ignores letter case. Empty if there is none."""
        return self.answer("reviewer").casefold()

    @property
    def has_remarks(self) -> bool:
        return any(f"; {name}: " in self.remarks for name in ("note", *QUESTIONS))

    def __str__(self) -> str:
        return f"{self.decision or 'no decision'} ({self.file}, line {self.line}{self.remarks})"


@dataclass(frozen=True)
class ReviewFile:
    path: Path
    sha256: str
    opinions: list[Opinion]
    cells: str  # every cell's text, as evidence of which letters the file can hold
    lost_its_letters: bool


def one_line(text: str | None) -> str:
    return " ".join(unicodedata.normalize("NFC", text or "").split())


def text_hash(text: str | None) -> str:
    return xxhash.xxh3_64_hexdigest(one_line(text).encode())


def guarded(text: str) -> str:
    """A cell that no spreadsheet reads as a formula, a number or a date.

    >>> [guarded(text) for text in ("=1+1", "'ngo", "007", "Mar-1", "clip-7")]
    ['text:=1+1', "text:'ngo", 'text:007', 'text:Mar-1', 'clip-7']
    """
    return re.sub(NEEDS_GUARD, rf"\g<0>{GUARD}", one_line(text), flags=re.IGNORECASE)


def unguarded(cell: str) -> str:
    return re.sub(f"(^|;){GUARD}", r"\1", cell, flags=re.IGNORECASE)


def blank_row(facts: Mapping[str, str | None], audio_hash: str, round_number: int) -> dict[str, str]:
    """The cells of a clip that awaits its decision."""
    return {
        **{name: guarded(facts.get(name) or "") for name in COLUMNS},
        "round": str(round_number),
        "audio_hash": _HASH_PREFIX + audio_hash,
        "text_hash": _HASH_PREFIX + text_hash(facts["raw_text"]),
        "letters": LETTERS,
        "format": f"{FORMAT}-{FORMAT_VERSION}",
    }


def to_csv(rows: Iterable[Mapping[str, str]]) -> bytes:
    """With a byte-order mark, without which Excel does not take the file for UTF-8."""
    output = io.StringIO()
    writer = csv.DictWriter(output, COLUMNS, quoting=csv.QUOTE_ALL)
    writer.writeheader()
    writer.writerows(rows)
    return output.getvalue().encode("utf-8-sig")


def read_reviews(paths: Iterable[PathLike]) -> list[ReviewFile]:
    """Read files, and folders of them. A file that is named twice, or a copy of it, counts once."""
    files: dict[str, ReviewFile] = {}
    for file in (_read(found) for path in paths for found in _csv_files(Path(path).expanduser())):
        files.setdefault(file.sha256, file)
    return sorted(files.values(), key=lambda file: (file.path.name, file.sha256))


def _csv_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    found = [file for file in path.iterdir() if file.suffix.lower() == ".csv" and not file.name.startswith((".", "~$"))]
    if not found:
        raise InputError(f"The folder {path} has no CSV file. Give the file that the review page saved.")
    return sorted(found)


def _read(path: Path) -> ReviewFile:
    table = read_table(path, FIELDS, required=("id", "decision"))
    _refuse_newer(path, table.field("format").drop_nulls().unique())
    if _is_cut_off(table):
        raise InputError(
            f"{path}, line {table.lines[-1]}: the file ends in the middle of this line, so it seems to be incomplete. "
            "Ask the reviewer to send it again, or delete that line."
        )
    if table.malformed:
        line, cause, _ = table.malformed[0]
        raise InputError(f"{path}, line {line}: {cause}.")
    columns = [table.field(name).fill_null("") for name in FIELDS]
    rows = [
        {name: one_line(unguarded(cell)) for name, cell in zip(FIELDS, cells, strict=True)}
        for cells in zip(*columns, strict=True)
    ]
    # A correction is cleaned as a source's transcript is, since it may have been pasted from a page or a program.
    cleaned = plain_texts(pl.Series([row["text"] for row in rows], dtype=pl.String))
    digest = sha256_of(path)
    opinions = []
    for line, row, sample in zip(table.lines, rows, samples_in(rows), strict=True):
        words = cleaned.get(row["text"], row["text"])
        row |= {"text": row["text"] if words is None else one_line(words), "sample": sample}
        if fault := _fault(row, has_words=words is not None):
            raise InputError(f"{path}, line {line}: {fault}.")
        if _is_filled_in(row):
            opinions.append(_opinion(row, path, digest, line))
    everything = "".join(column.str.join("").item() for column in table.frame)
    is_damaged = any(one_line(letters).lower() != LETTERS for letters in table.field("letters").drop_nulls().unique())
    return ReviewFile(path, digest, opinions, everything, is_damaged)


def _is_cut_off(table: Table) -> bool:
    """Whether the file ends inside quotes or a letter, or before the last column that the review page writes."""
    if table.is_json or table.frame.is_empty() or table.path.suffix.lower() in (".parquet", *WORKBOOK_SUFFIXES):
        return False
    text = read_text(table.path)
    ends_in_quotes = text.count('"') % 2 == 1 and re.search(UNCLOSED_QUOTE, text) is not None
    lacks_format = "format" in table.columns and table.field("format")[-1] is None
    lacks_last_column = lacks_format and not text.endswith(("\r", "\n"))
    return ends_in_quotes or lacks_last_column or _ends_inside_a_letter(read_bytes(table.path))


def _ends_inside_a_letter(content: bytes) -> bool:
    """Such a file would be read in another encoding. One with no other UTF-8 letter may really be in that encoding."""
    try:
        whole_letters, length = codecs.utf_8_decode(content, "strict", False)
    except UnicodeDecodeError:
        return False
    return length < len(content) and not whole_letters.isascii()


def _is_filled_in(row: Mapping[str, str]) -> bool:
    """A row with only a reviewer's name says that this reviewer has removed their decision."""
    has_remarks = any(row[name] for name in ("reviewer", "note", *QUESTIONS))
    return bool(row["decision"] or row["text"] or (row["id"] and has_remarks))


def _refuse_newer(path: Path, formats: Iterable[str]) -> None:
    for name in formats:
        found = re.fullmatch(rf"{FORMAT}-(\d{{1,9}})", name.lower())
        if found:
            check_format_version(path, int(found[1]), FORMAT_VERSION)


def _fault(row: Mapping[str, str], has_words: bool) -> str | None:
    decision, text = SPELLINGS.get(row["decision"].lower()), row["text"]
    if not _is_filled_in(row):
        return None
    if row["decision"] and decision is None:
        return f"the decision is {row['decision']!r:.40}. Write one of {', '.join(DECISIONS)}, or leave the cell empty"
    if row["decision"] and not row["id"]:
        return "there is a decision but no id. Add the clip's id"
    if not re.fullmatch(r"([1-9]\d{0,5}([.,]0+)?([eE]\+0+)?)?", row["round"]):
        return f"the round is {row['round']!r:.40}. Write a whole number of 1 or more, or leave the cell empty"
    if decision != CORRECT:
        return None
    if not text:
        return "the decision is `correct`, but `text` is empty. Write the right words there, or change the decision"
    if len(text) > MAX_TEXT_CHARACTERS:
        return f"the text is over {MAX_TEXT_CHARACTERS:,} characters long. Check that its quotes are closed"
    if SPREADSHEET_ERROR.fullmatch(text):
        return f"the text is {text}, because a spreadsheet read it as a formula. Type it again with {GUARD} before it"
    if not has_words:
        return f"the text {text!r:.60} is a path, an error message or a program's data. Write the words that are said"
    return None


def _opinion(row: Mapping[str, str], path: Path, digest: str, line: int) -> Opinion:
    remarks = "".join(f"; {name}: {row[name]}" for name in ("reviewer", *QUESTIONS, "note") if row[name])
    audio, shown = (row[name].lower().removeprefix(_HASH_PREFIX) for name in ("audio_hash", "text_hash"))
    decision, round_number = SPELLINGS.get(row["decision"].lower(), ""), int(re.split("[.,eE]", row["round"])[0] or 1)
    opinion = Opinion(row["id"], decision, row["text"], round_number, audio, shown, remarks, path.name, line, digest)
    if not row["sample"]:
        return opinion
    is_intact = text_hash(row["raw_text"]) == shown
    return replace(opinion, sample=row["sample"], shown=row["raw_text"] if is_intact else None)


# Latin letters and accents that Windows-1252 lacks.
WIDE_LETTER = r"[\u0100-\u0151\u0154-\u015f\u0162-\u0177\u0180-\u0191\u0193-\u02af\u0300-\u036f\u1e00-\u1eff]"
_WIDE_LANGUAGES = [name for name, language in LANGUAGES.items() if language.wide_letters]
_SHARE_OF_A_WIDE_CORPUS = 0.02


def has_wide_letters(clips: pl.DataFrame) -> bool:
    """Whether any correction of these clips can be expected to have letters that Windows-1252 lacks."""
    is_wide = pl.col("language").is_in(_WIDE_LANGUAGES) | pl.col("raw_text").str.contains(WIDE_LETTER)
    return clips.filter(is_wide).height > _SHARE_OF_A_WIDE_CORPUS * clips.height


def refuse_lost_letters(file: ReviewFile, originals: dict[str, str | None], corpus_is_wide: bool) -> None:
    """`originals` has each known clip's text, by the id that the file gives it."""
    can_hold_them = re.search(WIDE_LETTER, file.cells) and not file.lost_its_letters
    for opinion in file.opinions:
        if opinion.decision != CORRECT or opinion.id not in originals:
            continue
        original = one_line(originals[opinion.id])
        is_wide = corpus_is_wide or bool(re.search(WIDE_LETTER, original))
        is_lost = not can_hold_them and (
            (is_wide and file.lost_its_letters) or _shows_loss(opinion.text, original, is_wide or file.lost_its_letters)
        )
        if is_lost or opinion.text.count("\ufffd") > original.count("\ufffd"):
            raise InputError(
                f"{file.path}, line {opinion.line}: the correction {opinion.text!r:.60} cannot be trusted, because "
                "the file seems to have been saved in an encoding that has no ĩ, ũ or ŋ. Use the file that the "
                'review page saved, or type the letters again and save as "CSV UTF-8". If the text is right as it '
                "is, write ĩũŋ in a column named `letters`."
            )


def _shows_loss(correction: str, original: str, is_likely: bool) -> bool:
    before = set(_words(original))
    new = set(_words(correction)) - before
    # Where no loss is likely, a question mark that ends a word is just that, unless it is the ʼ of ngʼ.
    if any(re.search(r"\?" if is_likely else r"\?\w|ng\?", word) for word in new):
        return True
    flattened = {_without_accents(word) for word in before if re.search(WIDE_LETTER, word)}
    return len(new & flattened) >= min(2, len(flattened)) > 0


def _words(text: str) -> list[str]:
    return re.findall(r"[\w?]+", text.lower().replace("[?]", " "))


def _without_accents(word: str) -> str:
    return re.sub(r"[\u0300-\u036f]", "", unicodedata.normalize("NFD", word))
