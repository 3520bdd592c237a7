"""The history's tables, how two histories are merged, and their files in `OUT/history/`."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import permutations
from pathlib import Path
from typing import Any, Literal

import polars as pl
import xxhash

from kencorpus.base.files import check_format_version, parquet_bytes, read_bytes
from kencorpus.errors import InputError, name_some
from kencorpus.ledgers.schema import TRAIN
from kencorpus.ledgers.settings import Draw
from kencorpus.ledgers.traits import speaker_keys
from kencorpus.scanner import Fingerprints
from kencorpus.sources.inference.speakers import zero_spellings

HISTORY_FOLDER = "history"
INDEX_FILE = "history.json"
FORMAT = "kencorpus-history"
FORMAT_VERSION = 1

# One entry for each source row that any build has seen, as it last was. Ids, speakers and texts are only digests.
RECORDINGS = {
    "recording": pl.String,  # the hash of its samples; null only for a withdrawn row that had no audio
    "id": pl.UInt64,
    "speaker": pl.UInt64,
    "voice_group": pl.String,  # the name of its group, if a draw had no speaker ids
    "text": pl.UInt64,
    "file": pl.String,  # the hash of the whole recording, if this is a span of one
    "start": pl.Float64,  # of that span
    "duration": pl.Float64,
    "split": pl.String,
    "held_out": pl.String,  # the most held-out split that its sound was ever in, other than train
    "is_placed": pl.Boolean,  # a later draw keeps it in `split`
    "is_drawn": pl.Boolean,  # a draw put it there, and not the source
    "was_kept": pl.Boolean,
    "lost_sentence": pl.Boolean,  # dropped because another split has its sentence
    "sounded_held_out": pl.Boolean,  # dropped because a more held-out speaker sounds like it
    "is_frozen": pl.Boolean,
    "is_withdrawn": pl.Boolean,
    "has_reused_id": pl.Boolean,  # its speaker id was also that of someone else, who withdrew
    "fingerprint": pl.String,  # the kind of file that has its fingerprint, if it can be matched by sound
}
SPEAKERS = {"speaker": pl.UInt64, "split": pl.String, "is_withdrawn": pl.Boolean}
# Two speaker ids that a user says are different people, however alike they sound. Each pair is there in both orders.
DIFFERENT_SPEAKERS = {"speaker": pl.UInt64, "other": pl.UInt64}
# Reviewers' decisions and hand edits, each with the audio that it is about. `start` and `end` are set for a piece.
OPINIONS = {
    **dict.fromkeys(("id", "decision", "text", "audio_hash", "text_hash", "remarks", "file", "sha256"), pl.String),
    **dict.fromkeys(("round", "line"), pl.Int64),
    **dict.fromkeys(("recording", "source_text_hash"), pl.String),
    **dict.fromkeys(("start", "end"), pl.Float64),
    **dict.fromkeys(("sample", "shown"), pl.String),  # for a clip drawn at random: its draw, and its transcript then
}
# Two lines of review files are the same line if they agree in these.
SAME_LINE = ("file", "id", "decision", "text", "audio_hash")
# Digests of the lines about withdrawn audio, which must not pass to another clip if their file is named again.
ERASED_LINES = {"line": pl.UInt64}

# A recipe includes the audio fingerprints of held-out, reviewed and withdrawn recordings. The others stay in OUT.
GUARDED = "guarded"
TRAINED = "trained"

_TABLES: dict[str, Mapping[str, Any]] = {
    "recordings": RECORDINGS,
    "speakers": SPEAKERS,
    "opinions": OPINIONS,
    "erased_lines": ERASED_LINES,
    "different_speakers": DIFFERENT_SPEAKERS,
}


@dataclass(frozen=True, eq=False)
class StoredRule:
    """A user's rule or column. It is `sql`, or else the `results` of Python code for the rows that it saw."""

    kind: Literal["drop", "set"]
    name: str
    where: str
    sql: str | None = None
    results: pl.DataFrame | None = None

    def is_like(self, other: "StoredRule") -> bool:
        return (self.kind, self.name, self.where) == (other.kind, other.name, other.where)


@dataclass(frozen=True, eq=False)
class FingerprintFile:
    """Some recordings' fingerprints. A stored file never changes, and the others are made when they are needed."""

    kind: str
    content: Path | Callable[[], Fingerprints]

    def read(self) -> Fingerprints:
        if not isinstance(self.content, Path):
            return self.content()
        try:
            return Fingerprints.from_bytes(self.content.read_bytes())
        except (InputError, OSError) as error:
            raise _damaged(self.content) from error

    def stored(self) -> tuple[str, Path | bytes]:
        if isinstance(self.content, Path):
            return self.content.name, self.content
        content = self.content().to_bytes()
        return f"{self.kind}-{xxhash.xxh3_64_hexdigest(content)}.npz", content


@dataclass(frozen=True, eq=False)
class History:
    recordings: pl.DataFrame = field(default_factory=lambda: pl.DataFrame(schema=RECORDINGS))
    speakers: pl.DataFrame = field(default_factory=lambda: pl.DataFrame(schema=SPEAKERS))
    opinions: pl.DataFrame = field(default_factory=lambda: pl.DataFrame(schema=OPINIONS))
    erased_lines: pl.DataFrame = field(default_factory=lambda: pl.DataFrame(schema=ERASED_LINES))
    fingerprints: tuple[FingerprintFile, ...] = ()
    draw: Draw | None = None  # how new speakers are assigned; None if the splits were always the source's
    rules: tuple[StoredRule, ...] = ()
    checks_labels: bool = False
    aligner: str | Path | None = None  # for the label check: a model's name, or a build that learned one
    checks_voices: bool = False
    different_speakers: pl.DataFrame = field(default_factory=lambda: pl.DataFrame(schema=DIFFERENT_SPEAKERS))

    @property
    def is_frozen(self) -> bool:
        return bool(self.recordings["is_frozen"].any())

    @property
    def has_splits(self) -> bool:
        """A history that held nothing out has no splits to keep."""
        return self.recordings["held_out"].count() > 0 or bool((self.speakers["split"] != TRAIN).any())

    @property
    def has_withdrawals(self) -> bool:
        return bool(self.recordings["is_withdrawn"].any() or self.speakers["is_withdrawn"].any())

    @property
    def is_of_a_withdrawn_speaker(self) -> pl.Expr:
        """For its entries. Those that came from another history may not be marked as withdrawn yet."""
        withdrawn = self.speakers.filter("is_withdrawn")["speaker"].implode()
        return pl.col("speaker").is_in(withdrawn).fill_null(False) & ~pl.col("has_reused_id")

    def respelled_speakers(self, speakers: pl.Series) -> pl.DataFrame:
        """The entries of `self.speakers` for an id such as `007`, under the digest of `7` if that has replaced it.

        Two ids are two people if both are among `speakers`, or if the history knows both.
        """
        names = speaker_keys(speakers.cast(pl.String)).drop_nulls().unique()
        pairs = [(name, other) for name in names if self.speakers.height for other in zero_spellings(name)]
        spellings = pl.DataFrame(pairs, {"now": pl.String, "speaker": pl.String}, orient="row")
        known = pl.concat([self.speakers["speaker"], self.recordings["speaker"]]).drop_nulls().unique()
        digests = pl.DataFrame(
            [id_digests(column) for column in spellings.remove(pl.col("speaker").is_in(names.implode()))]
        )
        entries = digests.remove(pl.col("now").is_in(known.implode())).join(self.speakers, on="speaker")
        return entries.with_columns(speaker="now").select(*SPEAKERS)

    def with_different_speakers(self, groups: Sequence[Sequence[str]], speakers: pl.Series) -> "History":
        """Records that the ids in each group are different people. Each must be in `speakers` or in the history."""
        if not groups:
            return self
        known = pl.concat([speaker_digests(speakers), self.recordings["speaker"]]).drop_nulls()
        pairs: list[tuple[int, ...]] = []
        for group in groups:
            digests = speaker_digests(pl.Series(group, dtype=pl.String))
            for name, is_known in zip(group, digests.is_in(known.implode()), strict=True):
                if not is_known:
                    raise InputError(
                        f"different_speakers names {name!r}, which is not a speaker here. {known_speakers(speakers)}"
                    )
            pairs += permutations(digests, 2)
        stated = pl.DataFrame(pairs, DIFFERENT_SPEAKERS, orient="row").unique(maintain_order=True)
        return replace(self, different_speakers=_union(self.different_speakers, stated))

    def merged(self, other: "History") -> "History":
        """Everything that is in either history."""
        tables = {name: _union(getattr(self, name), getattr(other, name)) for name in _TABLES}
        files = {getattr(file.content, "name", id(file)): file for file in (*other.fingerprints, *self.fingerprints)}
        rules: dict[tuple[str, str, str], StoredRule] = {}
        for rule in (*self.rules, *other.rules):
            first = rules.setdefault((rule.kind, rule.name, rule.where), rule)
            if first is not rule and first.results is not None and rule.results is not None:
                rules[rule.kind, rule.name, rule.where] = replace(first, results=_union(first.results, rule.results))
        return History(
            **tables,
            fingerprints=tuple(files.values()),
            draw=self.draw or other.draw,
            rules=tuple(rules.values()),
            checks_labels=self.checks_labels or other.checks_labels,
            aligner=self.aligner if self.checks_labels else other.aligner,
            checks_voices=self.checks_voices or other.checks_voices,
        )

    def merged_into(self, newer: "History") -> "History":
        """As `merged`, but where both have a rule, or one file's decision on a clip, only the newer counts."""
        named = {(rule.kind, rule.name) for rule in newer.rules}
        rules = tuple(rule for rule in self.rules if (rule.kind, rule.name) not in named)
        clip = [pl.col("file"), pl.coalesce("recording", "id"), pl.col("start")]
        decided = newer.opinions.filter(pl.col("decision") != "")
        opinions = self.opinions.join(decided, on=clip, how="anti", nulls_equal=True)
        return replace(self, rules=rules, opinions=opinions).merged(newer)

    def without_splits(self) -> "History":
        """For a redraw. Each entry still has its last `split`, so that the rows that move can be listed."""
        flags = dict.fromkeys(("is_placed", "is_drawn", "is_frozen", "lost_sentence", "sounded_held_out"), False)
        unknown = pl.lit(None, pl.String)
        recordings = self.recordings.with_columns(held_out=unknown, voice_group=unknown, **flags)
        return replace(self, recordings=recordings, speakers=self.speakers.filter("is_withdrawn"), draw=None)

    def only_withdrawals(self) -> "History":
        recordings, speakers = (table.filter("is_withdrawn") for table in (self.recordings, self.speakers))
        return History(recordings, speakers, erased_lines=self.erased_lines, fingerprints=self.fingerprints)

    def for_a_recipe(self) -> "History":
        """A recipe states the rules and the checks itself."""
        kind = pl.col("fingerprint")
        recordings = self.recordings.with_columns(pl.when(kind == GUARDED).then(kind))
        files = tuple(file for file in self.fingerprints if file.kind == GUARDED)
        history = History(recordings, self.speakers, self.opinions, self.erased_lines, files, self.draw)
        return replace(history, different_speakers=self.different_speakers)

    def files(self) -> dict[str, bytes | Path]:
        """By name. A fingerprint file that is on disk already is given as its path."""
        fingerprints = dict(file.stored() for file in self.fingerprints)
        tables = {f"{name}.parquet": getattr(self, name).sort(pl.all()) for name in _TABLES}
        rules = []
        for number, rule in enumerate(self.rules, 1):
            rules.append({"kind": rule.kind, "name": rule.name, "where": rule.where, "sql": rule.sql})
            if rule.results is not None:
                tables[f"rule-{number}.parquet"] = rule.results
        index = {
            "format": FORMAT,
            "format_version": FORMAT_VERSION,
            "draw": self.draw and self.draw.model_dump(exclude={"hours"}) | {"shares": self.draw.targets},
            "rules": rules,
            "checks_labels": self.checks_labels,
            "aligner": self.aligner if isinstance(self.aligner, str) else None,
            "checks_voices": self.checks_voices,
            "fingerprints": sorted(fingerprints),
        }
        text = json.dumps(index, ensure_ascii=False, indent=2) + "\n"
        return {
            INDEX_FILE: text.encode(),
            **{name: parquet_bytes(table) for name, table in tables.items()},
            **fingerprints,
        }

    @classmethod
    def read(cls, folder: Path) -> "History":
        folder = folder.absolute()
        try:
            index = json.loads(read_bytes(folder / INDEX_FILE))
            version = int(index["format_version"])
        except (ValueError, KeyError, TypeError) as error:
            raise _damaged(folder / INDEX_FILE) from error
        check_format_version(folder, version, FORMAT_VERSION)
        try:
            return cls._from_index(folder, index)
        except (KeyError, TypeError, AttributeError) as error:
            raise _damaged(folder / INDEX_FILE) from error

    @classmethod
    def _from_index(cls, folder: Path, index: Mapping[str, Any]) -> "History":
        paths = [folder / Path(name).name for name in index["fingerprints"]]
        for path in paths:
            if not path.is_file():
                raise _damaged(path)
        rules = (
            StoredRule(**rule, results=None if rule["sql"] else _read_table(folder / f"rule-{number}.parquet"))
            for number, rule in enumerate(index["rules"], 1)
        )
        return cls(
            **{name: _read_table(folder / f"{name}.parquet", list(columns)) for name, columns in _TABLES.items()},
            fingerprints=tuple(FingerprintFile(path.name.partition("-")[0], path) for path in paths),
            draw=Draw.parse(index["draw"]) if index["draw"] else None,
            rules=tuple(rules),
            checks_labels=index["checks_labels"],
            aligner=index["aligner"],
            checks_voices=index["checks_voices"],
        )


def known_speakers(speakers: pl.Series) -> str:
    """A sentence for an error about an unknown speaker."""
    names = name_some(speakers.drop_nulls().unique().sort())
    return f"The speakers are: {names}." if names else "The corpus has no speaker ids."


def id_digests(ids: pl.Series) -> pl.Series:
    digests = [None if name is None else xxhash.xxh3_64_intdigest(name.encode()) for name in ids]
    return pl.Series(ids.name, digests, pl.UInt64)


def line_digests(opinions: pl.DataFrame) -> pl.Series:
    return id_digests(opinions.select(line=pl.concat_str(SAME_LINE, separator="\n", ignore_nulls=True))["line"])


def speaker_digests(speakers: pl.Series) -> pl.Series:
    """The same for all spellings of a speaker."""
    keys = speaker_keys(speakers.cast(pl.String))
    distinct = keys.drop_nulls().unique()
    return keys.replace_strict(distinct, id_digests(distinct), default=None, return_dtype=pl.UInt64)


def _union(first: pl.DataFrame, second: pl.DataFrame) -> pl.DataFrame:
    if first.is_empty() or second.is_empty():
        return second if first.is_empty() and second.height else first
    return pl.concat([first, second], how="diagonal_relaxed").unique(maintain_order=True)


def _read_table(path: Path, columns: list[str] | None = None) -> pl.DataFrame:
    try:
        return pl.read_parquet(path, columns=columns, glob=False)
    except (pl.exceptions.PolarsError, OSError) as error:
        raise _damaged(path) from error


def _damaged(path: Path) -> InputError:
    return InputError(
        f"{path} is missing or damaged. It is part of the history, which records what must stay out of train. "
        f"Restore it from a backup. If you have no backup, delete the folder {path.parent}. kencorpus then makes the "
        "history again from the rest of the build, and it may lack your rules and the test clips of earlier builds."
    )
