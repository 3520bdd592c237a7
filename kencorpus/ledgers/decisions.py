"""Why rows are dropped, what each step decided about each row, and how that becomes ledger entries."""

from dataclasses import dataclass, field
from enum import IntEnum

import polars as pl

from kencorpus.base.files import MAX_TEXT_CHARACTERS
from kencorpus.ledgers.schema import LEDGER, conform


class Rank(IntEnum):
    """The lowest rank among a row's faults gives its drop entry. The others become flags."""

    ROW = 0
    TEXT = 1
    AUDIO = 2
    JUDGED = 3
    COPY = 4
    LEAK = 5
    TOO_LONG = 6
    SCOPE = 7
    NOT_SAMPLED = 8


CONFLICTING_LABELS = "conflicting_labels"
# In decisions, this follows the name of a user's rule that is also a built-in reason. The ledger shows the name alone.
OWN_RULE_SUFFIX = " (your rule)"

REASONS: dict[str, tuple[Rank, str]] = {
    "malformed_row": (Rank.ROW, "the line does not match the columns of its list"),
    "withdrawn": (Rank.ROW, "the clip or its speaker was withdrawn, and the clip was erased"),
    "skipped_by_source": (Rank.ROW, "the source marks this row as one to skip"),
    "empty_transcription": (Rank.TEXT, "there is no transcript"),
    "empty_after_normalization": (Rank.TEXT, "the transcript has only markers or punctuation"),
    "replacement_character": (Rank.TEXT, "the transcript has the sign U+FFFD where a character was lost"),
    "suspicious_character": (Rank.TEXT, "the transcript has a character that could be one of several letters"),
    "unintelligible_marker": (Rank.TEXT, "the transcript marks some speech as not understood"),
    "over_limit": (Rank.TEXT, "the transcript is over 100,000 characters, or the audio is over two hours or 4 GB"),
    "missing_audio": (Rank.AUDIO, "there is no audio"),
    "decode_error": (Rank.AUDIO, "the audio cannot be decoded"),
    "truncated_audio": (Rank.AUDIO, "the audio is cut short"),
    "overlapping_speech": (Rank.AUDIO, "other speech overlaps this clip, and its words are not in the label"),
    "silent_audio": (Rank.AUDIO, "the audio is completely silent"),
    "label_mismatch": (Rank.JUDGED, "the text does not fit the audio"),
    CONFLICTING_LABELS: (Rank.JUDGED, "the same recording also has another transcript"),
    "review": (Rank.JUDGED, "a reviewer dropped the clip or held it back"),
    "duplicate_audio": (Rank.COPY, "the same recording is kept elsewhere"),
    "held_out_before": (Rank.LEAK, "an earlier build had this audio in a held-out split"),
    "test_frozen": (Rank.LEAK, "the clip would go into the test set, which is frozen"),
    "no_split": (Rank.LEAK, "the source gives this row no split, and its speaker is not in train"),
    "speaker_overlap": (Rank.LEAK, "the speaker is kept in another split"),
    "voice_overlap": (Rank.LEAK, "the speaker sounds like a held-out speaker of another split"),
    "mixed_voices": (Rank.LEAK, "the clip sounds like a held-out speaker of another split"),
    "text_overlap": (Rank.LEAK, "the sentence is kept in another split"),
    "too_long": (Rank.TOO_LONG, "the clip is over the duration cap"),
    "long_pause_marker": (Rank.SCOPE, "the label has the words `long pause`"),
    "digit_or_alphanumeric_artifact": (Rank.SCOPE, "the label has a digit"),
    "too_short": (Rank.SCOPE, "the label has too few words"),
    "speaker_cap": (Rank.NOT_SAMPLED, "the speaker already has the allowed minutes in train"),
    "not_sampled": (Rank.NOT_SAMPLED, "the clip was not chosen for the sample"),
}

# What `why` says of a flag or a repair whose entry has no detail.
_FLAGS_AND_REPAIRS = {
    "digits": "the label has a digit",
    "short_label": "the label has fewer than three words",
    "spoken_symbol": "a symbol that is usually read aloud was removed from the label",
    "loop": "a phrase is repeated several times in a row",
    "long_pause": "the label has the words `long pause`, which may be a note and not speech",
    "misplaced_apostrophe": "the apostrophe of ng' may be in the wrong place",
    "lost_letter": "a question mark is where a letter may have been",
    "missing_tildes": "the label has no ĩ or ũ, but other rows have them in the same words",
    "outside_alphabet": "the label has a letter that is not in the language's alphabet",
    "foreign_text": "the label looks like another language",
    "no_split": "the source gives this row no split",
    "base64_audio": "the audio was stored as base64 text, and was decoded",
    "wav_header": "the sizes in the WAV header were wrong, so the file was read to its end",
    "joined_files": "the file is several audio files joined together, and all were read",
    "scaled_down": "the samples were too large for 16 bits, and were scaled down",
    "mojibake": "the transcript was saved in the wrong encoding, and was repaired",
}


@dataclass(frozen=True)
class OwnRule:
    """A user's rule. `where` is its condition in words, which is also the detail of its ledger entries."""

    reason: str
    where: str

    @property
    def qualified_reason(self) -> str:
        """Its reason, with a suffix if a built-in reason has the same name."""
        return self.reason + OWN_RULE_SUFFIX * (self.reason in REASONS)


def rank_of(reason: pl.Expr) -> pl.Expr:
    """A reason of the user's own is a scope rule, so that scores report what it removed."""
    ranks = {name: int(rank) for name, (rank, _) in REASONS.items()}
    return reason.replace_strict(ranks, default=int(Rank.SCOPE), return_dtype=pl.Int8)


def kind_of(reason: pl.Expr) -> pl.Expr:
    """Whether the row is `invalid`, is a `leak` or a copy, or is valid but outside the experiment's `scope`."""
    rank = rank_of(reason)
    kind = pl.when(rank <= int(Rank.JUDGED)).then(pl.lit("invalid"))
    return kind.when(rank <= int(Rank.LEAK)).then(pl.lit("leak")).otherwise(pl.lit("scope"))


def meaning(reason: str) -> str:
    return REASONS[reason][1] if reason in REASONS else "a rule of your own"


def explanation(action: str, reason: str) -> str | None:
    """The meaning of a built-in flag or repair. A row's further faults are flags too."""
    if action not in ("flag", "repair"):
        return None
    return _FLAGS_AND_REPAIRS.get(reason) or (meaning(reason) if reason in REASONS else None)


_COLUMNS = dict.fromkeys(("id", "action", "reason", "before", "after", "detail", "step"), pl.String)
_IS_DROP = pl.col("action") == "drop"

Value = pl.Expr | str | None


def decide(
    rows: pl.DataFrame, action: str, reason: Value, *, before: Value = None, after: Value = None, detail: Value = None
) -> pl.DataFrame:
    """The same kind of decision about each of `rows`. A string is taken as it is, and an expression per row."""
    values = {"action": action, "reason": reason, "before": before, "after": after, "detail": detail}
    expressions = {name: value if isinstance(value, pl.Expr) else pl.lit(value) for name, value in values.items()}
    return rows.select("id", **{name: value.cast(pl.String) for name, value in expressions.items()})


@dataclass(frozen=True, eq=False)
class Decisions:
    """Decisions by step. Several steps may drop one row: which of them is counted is settled only in `entries`.

    So the ledger is the same in whatever order the steps ran, and a step that runs again can undo its own decisions.
    """

    frame: pl.DataFrame = field(default_factory=lambda: pl.DataFrame(schema=_COLUMNS))

    def add(self, step: str, *decisions: pl.DataFrame) -> "Decisions":
        return Decisions(pl.concat([self.frame, *(made.with_columns(step=pl.lit(step)) for made in decisions)]))

    def without(self, *steps: str) -> "Decisions":
        return Decisions(self.frame.filter(~pl.col("step").is_in(steps)))

    def redo(self, step: str, *decisions: pl.DataFrame) -> "Decisions":
        return self.without(step).add(step, *decisions)

    def drops(self) -> pl.DataFrame:
        """Every fault found: `id`, `reason`, `step` and `rank`."""
        return self.frame.filter(_IS_DROP).select("id", "reason", "step", rank=rank_of(pl.col("reason")))

    def entries(self, clips: pl.DataFrame) -> pl.DataFrame:
        """Ledger entries in the clips' order, with exactly one drop for each dropped row."""
        decisions = self.frame.with_row_index("order").with_columns(rank=rank_of(pl.col("reason")))
        is_own = pl.col("reason").str.ends_with(OWN_RULE_SUFFIX)
        if decisions.select(is_own.any()).item():
            # Where a user's rule and the built-in one of that name both drop a row, they rank equally.
            name = pl.col("reason").str.strip_suffix(OWN_RULE_SUFFIX)
            decisions = decisions.with_columns(pl.col("rank").min().over("id", "action", name))
        parents = clips["parent_id"].drop_nulls().unique().implode()
        # A clip that was cut is not dropped itself: its pieces are.
        counted = decisions.filter(_IS_DROP & ~pl.col("id").is_in(parents)).sort("rank", "order")
        counted = counted.unique("id", keep="first", maintain_order=True)
        is_further_fault = _IS_DROP & ~pl.col("order").is_in(counted["order"].implode())
        # A row that was dropped already needs no flag for not being sampled.
        decisions = decisions.filter(~(is_further_fault & (pl.col("rank") == int(Rank.NOT_SAMPLED))))
        decisions = decisions.with_columns(action=pl.when(is_further_fault).then(pl.lit("flag")).otherwise("action"))
        decisions = pl.concat([decisions, _drops_of_parents(clips, counted)], how="diagonal_relaxed")
        places = clips.select("id", "split", "duration", "source_file", "source_row", "parent_id").with_row_index(
            "place"
        )
        entries = decisions.join(places, on="id", how="left").sort("place", "order", nulls_last=True)
        entries = entries.with_columns(
            pl.col("reason").str.strip_suffix(OWN_RULE_SUFFIX),
            pl.col("before", "after").str.slice(0, MAX_TEXT_CHARACTERS),
            seconds=pl.when(_IS_DROP & pl.col("id").is_in(parents)).then(0.0).otherwise("duration"),
        )
        return conform(entries, LEDGER).select(*LEDGER)


def _drops_of_parents(clips: pl.DataFrame, dropped: pl.DataFrame) -> pl.DataFrame:
    """A source row with no piece left is dropped too, for the reason that cost it the most seconds."""
    pieces = clips.filter(pl.col("parent_id").is_not_null()).select("id", "parent_id", "duration")
    pieces = pieces.join(dropped.select("id", "reason"), on="id", how="left")
    lost = pieces.filter(pl.col("reason").is_not_null().all().over("parent_id"))
    by_reason = lost.group_by("parent_id", "reason").agg(pl.col("duration").sum().round(6))
    worst = by_reason.sort("duration", "reason", descending=True).unique("parent_id", keep="first")
    note = "none of its pieces was kept; its seconds are counted in their entries"
    return decide(worst.rename({"parent_id": "id"}), "drop", pl.col("reason"), detail=note)
