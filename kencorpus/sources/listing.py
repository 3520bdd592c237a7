"""What every reader of a source is given (`ReadOptions`) and what it returns (`Listing`)."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import polars as pl

from kencorpus.errors import shell_quote
from kencorpus.ledgers import decide
from kencorpus.ledgers.schema import CLIPS, LEDGER, LISTED, LOCATOR, conform
from kencorpus.reports import Finding
from kencorpus.sources.paths import Recordings

# A reader sets `audio_fault` on a row that it already knows has no usable audio. Only a manifest has `text`.
_ROW_COLUMNS = {**LISTED, **LOCATOR, **dict.fromkeys(("text", "listed_path", "audio_fault", "audio_note"), pl.String)}
# These are used to decide the splits, and are then dropped.
WORKING_COLUMNS = ("listed_path", "folder_split", "name_split", "list_split", "lacks_split", "split_conflict")

_RESERVED_COLUMNS = {*CLIPS, *WORKING_COLUMNS, "outcome", "reason", "action", "rows", "hours"}
_REJECTED = ("rejected", "reject", "invalid", "invalidated", "discarded")

# Joins the lines of a cue or a file, until the speakers' names that may begin them have been taken out.
# It then becomes a space. It is a form feed, because the line breaks in a list's own texts must stay as they are.
LINE_BREAK = "\f"

# Ends a remedy whose first step the user must do by hand.
THEN_BUILD = "Then run `kencorpus build SOURCE -o OUT`."
_LETTER = re.compile(r"[^\W\d_]")


@dataclass(frozen=True)
class ReadOptions:
    languages: tuple[str, ...] = ()  # lets a reader skip other languages' files; none means all
    columns: Mapping[str, str] = field(default_factory=dict)  # the source's own headers for our fields
    ignored: tuple[str, ...] = ()  # fields for which the user wants no column read
    is_preview: bool = False  # open only a few shards of each kind
    are_tags_names: bool | None = None  # whether `Amina:` before a transcript names its speaker, if the user said

    @property
    def named(self) -> dict[str, str]:
        """`columns`, with a blank header for each ignored field."""
        return {**self.columns, **dict.fromkeys(self.ignored, "")}


@dataclass(frozen=True)
class Reading:
    """How a source was read: its format, and phrases that complete "text from", "speakers from" and "splits from"."""

    format: str
    text: str
    speakers: str | None = None
    splits: str | None = None

    @classmethod
    def of_columns(cls, format: str, columns: Mapping[str, str]) -> "Reading":
        def place(field: str) -> str | None:
            header = columns.get(field)
            return header and (f"column {header}" if header.isdigit() else f"the column {header!r}")

        return cls(format, str(place("text")), place("speaker"), place("split"))


class RemoteFiles(NamedTuple):
    """The files in and beside a source on the hub. `part` and `names` are paths from the dataset's `address`."""

    address: str
    part: str
    names: Sequence[str]
    stream: Callable[[str, int | None], Iterable[bytes]]  # so many of a file's first bytes, or all


@dataclass(frozen=True, eq=False)
class Listing:
    rows: pl.DataFrame
    notices: tuple[Finding, ...] = ()
    unreadable: tuple[str, ...] = ()  # a message for each shard or file whose rows are unknown
    strays: pl.DataFrame = field(default_factory=lambda: pl.DataFrame(schema=LEDGER))  # ledger entries about no row
    origins: tuple[str, ...] = ()  # what was read, for build.json: names and revisions, never local paths
    shard_versions: Mapping[str, object] = field(default_factory=dict)  # taken before each shard's rows were read
    is_manifest: bool = False  # every file was a NeMo manifest
    readings: tuple[Reading, ...] = ()
    files: Sequence[str] = ()  # all those in the source, if it is a folder
    remote: RemoteFiles | None = None
    flags: pl.DataFrame = field(default_factory=lambda: decide(pl.DataFrame(schema=LEDGER), "flag", None))  # about rows

    @property
    def understanding(self) -> list[str]:
        """A sentence for each format that was read."""
        return [self._sentence(format) for format in dict.fromkeys(reading.format for reading in self.readings)]

    def _sentence(self, format: str) -> str:
        readings = [reading for reading in self.readings if reading.format == format]
        parts = []
        for name, lacking in (("text", "no text"), ("speakers", "no speakers"), ("splits", "no splits")):
            places = list(dict.fromkeys(filter(None, (getattr(reading, name) for reading in readings))))
            parts.append(f"{name} from {' or '.join(places[:3])}" if places else lacking)
        return f"Read as {format}: {'; '.join(parts)}."

    def with_columns(self, *columns: Any, **named: Any) -> "Listing":
        return replace(self, rows=self.rows.with_columns(*columns, **named))

    def with_readings(self, **changes: Any) -> "Listing":
        return replace(self, readings=tuple(replace(reading, **changes) for reading in self.readings))

    def noting(
        self, code: str, count: int, message: str, remedy: str = "", evidence: pl.DataFrame | None = None
    ) -> "Listing":
        """Add a notice, unless `count` is 0."""
        return replace(self, notices=(*self.notices, notice(code, count, message, remedy, evidence))) if count else self

    def with_strays(self, rows: pl.DataFrame, reason: str, why: str) -> "Listing":
        """Add a ledger entry for each of these rows, which are not among the listing's rows."""
        detail = pl.lit(f"{why}, so it is not counted among the source's rows")
        seconds = pl.col("seconds") if "seconds" in rows.columns else 0.0
        entries = rows.with_columns(action=pl.lit("flag"), reason=pl.lit(reason), seconds=seconds, detail=detail)
        return replace(self, strays=pl.concat([self.strays, conform(entries, LEDGER).select(*LEDGER)]))


class Utterance(NamedTuple):
    """One transcript as its file gives it, before its audio is looked for."""

    line: int | None  # or its position in its tier
    text: str | None = None
    recording: str | None = None  # the name that the file gives its audio
    channel: str | None = None  # as the file names it
    start: float | None = None
    end: float | None = None
    id: str | None = None
    speaker: str | None = None
    gender: str | None = None
    language: str | None = None
    split: str | None = None
    tier: str | None = None
    column: str | None = None  # the header of its text, if the file is a table
    fault: str | None = None  # a ledger reason
    note: str | None = None

    def malformed(self, note: str) -> Self:
        return self._replace(fault="malformed_row", note=note)

    @property
    def has_words(self) -> bool:
        return bool(self.text and not self.fault and _LETTER.search(self.text))


class TextFile(NamedTuple):
    """What a parser is given."""

    path: Path
    lines: list[str]
    audio: str | None  # the recording that has the file's name
    recordings: Recordings
    columns: Mapping[str, str]  # the user's names for a table's columns


# Raises InputError if the file cannot be read at all.
Parser = Callable[[TextFile], Iterable[Utterance]]


def combine(listings: Sequence[Listing]) -> Listing:
    return Listing(
        pl.concat([pl.DataFrame(schema=_ROW_COLUMNS), *(listing.rows for listing in listings)], how="diagonal"),
        tuple(notice for listing in listings for notice in listing.notices),
        tuple(message for listing in listings for message in listing.unreadable),
        pl.concat([pl.DataFrame(schema=LEDGER), *(listing.strays for listing in listings)]),
        tuple(origin for listing in listings for origin in listing.origins),
        {shard: version for listing in listings for shard, version in listing.shard_versions.items()},
        all(listing.is_manifest for listing in listings),
        tuple(dict.fromkeys(reading for listing in listings for reading in listing.readings)),
    )


def as_rows(known: pl.DataFrame, extras: pl.DataFrame | None = None) -> pl.DataFrame:
    """Rows with the listing's columns, followed by those of the source's `extras` whose names are not reserved."""
    rows = conform(known, _ROW_COLUMNS).select(*_ROW_COLUMNS)
    if extras is None:
        return rows
    free = [name for name in extras.columns if name not in _RESERVED_COLUMNS and name.isidentifier() and name[0] != "_"]
    return rows.with_columns(extras[name].cast(pl.String) for name in free)


def first_fault(*cases: tuple[pl.Expr | pl.Series, str, pl.Expr | str | None]) -> list[pl.Expr]:
    """`audio_fault` and `audio_note`, from the first case that is true. A case is a condition, a reason and a note."""
    fault = note = pl.lit(None, pl.String)
    for holds, reason, words in reversed(cases):
        fault = pl.when(holds).then(pl.lit(reason)).otherwise(fault)
        note = pl.when(holds).then(words if isinstance(words, pl.Expr) else pl.lit(words)).otherwise(note)
    return [fault.alias("audio_fault"), note.alias("audio_note")]


def rejection(decisions: pl.Series) -> tuple[pl.Series, str, str]:
    """The case, for `first_fault`, of a row that the source's own reviewers rejected."""
    is_rejected = decisions.str.strip_chars().str.to_lowercase().is_in(_REJECTED).fill_null(False)
    return is_rejected, "skipped_by_source", "the source marks it as rejected"


def notice(code: str, count: int, message: str, remedy: str = "", evidence: pl.DataFrame | None = None) -> Finding:
    """A warning about the source's files."""
    return Finding(code, "warning", count, message, remedy, pl.DataFrame() if evidence is None else evidence)


def build_from(*names: str, options: str = "") -> str:
    """The command that builds from these files of the source's folder, for a remedy.

    >>> build_from("lists/all clips.csv")
    "`kencorpus build SOURCE/'lists/all clips.csv' -o OUT`"
    """
    sources = " ".join(f"SOURCE/{shell_quote(name)}" for name in names)
    return f"`kencorpus build {sources} -o OUT{options and ' '}{options}`"


def remedy_to_read(name: str) -> str:
    return f"If {name} lists the clips that you want, run {build_from(name)}."


def encoding_notices(encoding: str, name: str) -> list[Finding]:
    message = f"{name} is not valid UTF-8, so it was read as {encoding}. Letters with accents may be wrong."
    remedy = f"Check those letters, and save the file as UTF-8. {THEN_BUILD}"
    return [] if encoding.startswith("utf-") else [notice("file_encoding", 1, message, remedy)]
