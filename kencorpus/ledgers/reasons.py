"""Why rows are dropped, and which reason is counted when a row has several."""

from enum import IntEnum

import polars as pl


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

REASONS: dict[str, tuple[Rank, str]] = {
    "malformed_row": (Rank.ROW, "the line does not fit the list's columns"),
    "skipped_by_source": (Rank.ROW, "the source marks it as a row to leave out"),
    "empty_transcription": (Rank.TEXT, "there is no transcript"),
    "empty_after_normalization": (Rank.TEXT, "the transcript holds only markers or punctuation"),
    "replacement_character": (Rank.TEXT, "a character was lost before the text was published"),
    "suspicious_character": (Rank.TEXT, "a character could stand for several letters"),
    "unintelligible_marker": (Rank.TEXT, "the audio holds words that the transcript lacks"),
    "over_limit": (Rank.TEXT, "the transcript is over 100,000 characters, or the clip over two hours"),
    "missing_audio": (Rank.AUDIO, "there is no audio"),
    "decode_error": (Rank.AUDIO, "the audio cannot be decoded"),
    "truncated_audio": (Rank.AUDIO, "the audio is cut short"),
    "overlapping_speech": (Rank.AUDIO, "another utterance falls within its span, so the label lacks words"),
    "silent_audio": (Rank.AUDIO, "the audio is digital silence"),
    "label_mismatch": (Rank.JUDGED, "the text does not fit the audio"),
    CONFLICTING_LABELS: (Rank.JUDGED, "the same recording also has another transcript"),
    "review": (Rank.JUDGED, "a reviewer decided so"),
    "duplicate_audio": (Rank.COPY, "the same recording is kept elsewhere"),
    "speaker_overlap": (Rank.LEAK, "the speaker is also in a more held-out split"),
    "text_overlap": (Rank.LEAK, "the sentence is kept in another split"),
    "too_long": (Rank.TOO_LONG, "the clip is over the duration cap"),
    "long_pause_marker": (Rank.SCOPE, "the label holds the words `long pause`"),
    "digit_or_alphanumeric_artifact": (Rank.SCOPE, "the label holds a digit"),
    "too_short": (Rank.SCOPE, "the label has too few words"),
    "not_sampled": (Rank.NOT_SAMPLED, "the sample did not draw it"),
}


def rank_of(reason: pl.Expr) -> pl.Expr:
    """A reason of the user's own is a scope rule, so that scores report what it removed."""
    ranks = {name: int(rank) for name, (rank, _) in REASONS.items()}
    return reason.replace_strict(ranks, default=int(Rank.SCOPE), return_dtype=pl.Int8)


def kind_of(reason: pl.Expr) -> pl.Expr:
    """`invalid` supervision, a `leak` or copy, or a valid row outside the experiment's `scope`."""
    rank = rank_of(reason)
    kind = pl.when(rank <= int(Rank.JUDGED)).then(pl.lit("invalid"))
    return kind.when(rank <= int(Rank.LEAK)).then(pl.lit("leak")).otherwise(pl.lit("scope"))


def meaning(reason: str) -> str:
    return REASONS[reason][1] if reason in REASONS else "a rule of your own"
