"""The columns of the clip table, the ledger and the manifests, and the pandera checks that guard them."""

from functools import cache
from typing import Any, Literal

import polars as pl

from kencorpus.audio.measures import MEASURES
from kencorpus.errors import KencorpusError

Columns = dict[str, Any]

TRAIN, VALIDATION, TEST = "train", "validation", "test"
DEFAULT_MAX_DURATION = 39.99
# Times are rounded. Two spans may differ by this much and be the same, or share this much and not overlap.
SPAN_SLACK_SECONDS = 0.05
DEFAULT_PROMPT = "sw-KE"
UNKNOWN_LANGUAGE = "unknown"
MAX_CHARACTERS_A_SECOND = 30
ACTIONS = ("repair", "edit", "flag", "drop", "move", "segment")

# What is known about a clip's speaker and content. No other personal data leaves the source.
TRAITS = ("speaker", "dialect", "gender", "type", "domain")

# What a source says about a row, before any audio is read.
LISTED: Columns = {
    "id": pl.String,
    "split": pl.String,  # train, validation, test or a held-out name of the source's own
    "source_split": pl.String,  # the split as the source spells it
    "file_split": pl.String,  # the split that the row's file or folder name implies
    "language": pl.String,
    "raw_text": pl.String,
    **dict.fromkeys(TRAITS, pl.String),
    "listed_duration": pl.Float64,
    "source_file": pl.String,  # the shard or list, relative to the source
    "absent_file": pl.String,  # where a listed file that was not found would be
    "source_row": pl.Int64,  # row in a shard from 0, or line in a list from 1
}

# Where a row's audio is: a whole file, or a cell of a parquet shard, and optionally one channel or span of it.
LOCATOR: Columns = {
    "audio_file": pl.String,
    "audio_column": pl.String,
    "row_group": pl.Int64,
    "row_in_group": pl.Int64,
    "audio_channel": pl.Int64,  # counted from 0; null if the channels are mixed
    "span_start": pl.Float64,
    "span_end": pl.Float64,
}

# What decoding found. A row with an `audio_fault` has no usable audio, and its measures may be null.
MEASURED: Columns = {
    "duration": pl.Float64,  # seconds, from samples; 0 when nothing could be decoded
    "sample_rate": pl.Int64,
    "channels": pl.Int64,
    **pl.Schema({name: kind for measure in MEASURES for name, kind in measure.columns.items()}),
    "audio_hash": pl.String,  # of the decoded samples, so the same in any lossless container
    "whole_hash": pl.String,  # of the whole recording, where the row is a span of one
    "audio_repairs": pl.List(pl.String),  # and the flags of audio.endings
    "audio_fault": pl.String,  # a ledger reason
    "audio_note": pl.String,  # the fault's cause, in words
}

# What matching the fingerprints of a corpus found. A piece has its parent's.
MATCHED: Columns = {
    "sound_id": pl.String,  # the same for all copies of a recording; null for a clip not compared by its sound
    # The other recordings that hold part of this one, and which seconds of it.
    "sound_overlaps": pl.List(pl.Struct({"sound_id": pl.String, "start": pl.Float64, "end": pl.Float64})),
}

# Where a draw had no speaker ids: the name of the group of clips that sound like this one.
# Users see it as `voice`. It has a name of its own here, since they may have a column of that name.
GROUPED: Columns = {"voice_group": pl.String}
VOICE_PREFIX = "voice-"
VOICE_DIGITS = 8  # hexadecimal ones, which follow the prefix

# Set on the pieces that a long clip is cut into.
PIECE: Columns = {"parent_id": pl.String, "parent_offset": pl.Float64, "parent_hash": pl.String}

# `foreign_text` is how unlike its language's other labels a label is spelled, in standard deviations.
LABELLED: Columns = {"text": pl.String, "foreign_text": pl.Float64}

# In a corpus that `concat` made: the number of the corpus that each row came from, counted from 1.
PART = "corpus_number"
ID_IN_PART = "id_in_corpus"  # and its id there, which differs if another corpus had the same
WITHDRAWN = "withdrawn"  # the `audio_fault` of the placeholder for a row whose speaker withdrew
# Ends the id of each clip but the first, where several would share one.
DUPLICATE_ID_SUFFIX = r"~\d+$"

# The samples that a row came from: a piece's are its parent's. Unlike `sound_id`, this depends on no other row.
SOURCE_HASH = pl.coalesce("parent_hash", "audio_hash")
LANGUAGE = pl.col("language").fill_null(UNKNOWN_LANGUAGE)
SPEAKER_OR_VOICE = pl.coalesce("speaker", "voice_group")

# A clip table may carry further string columns from the source. Its rows are in source order.
CLIPS: Columns = {**LISTED, **LABELLED, **MEASURED, **MATCHED, **GROUPED, **PIECE, **LOCATOR}

# One name for all the copies of a recording, and for the pieces that it was cut into.
RECORDING = pl.coalesce("sound_id", "parent_hash", "audio_hash")

LEDGER: Columns = {
    "id": pl.String,
    "action": pl.String,
    "reason": pl.String,
    "split": pl.String,
    "seconds": pl.Float64,
    "before": pl.String,
    "after": pl.String,
    "detail": pl.String,
    "source_file": pl.String,
    "source_row": pl.Int64,
    "parent_id": pl.String,
}
HAND_EDIT = " edited by hand"  # follows a manifest's name, as the file of a decision
# An edit of a manifest is applied like a review, but it does not show that anyone listened.
_IS_A_HAND_EDIT = pl.col("detail").fill_null("").str.contains(f"{HAND_EDIT}, line", literal=True)
IS_A_REVIEW = pl.col("reason").is_in(["review", "review_kept"]) & ~_IS_A_HAND_EDIT

MANIFEST: Columns = {
    "id": pl.String,
    "audio_filepath": pl.String,
    "duration": pl.Float64,
    "text": pl.String,
    "lang": pl.String,
    "target_lang": pl.String,
    "prompt_mode": pl.String,
    "language": pl.String,
    "label_policy": pl.String,
    "raw_text": pl.String,
    "source_split": pl.String,
    **dict.fromkeys(TRAITS, pl.String),
    "voice": pl.String,
    "parent_id": pl.String,
    "parent_offset": pl.Float64,
}
OPTIONAL_IN_MANIFEST = (*TRAITS, "voice", "parent_id", "parent_offset")

TableKind = Literal["clips", "ledger", "manifest"]


def conform(frame: pl.DataFrame, columns: Columns) -> pl.DataFrame:
    """Put `columns` first, with their types and with nulls where absent. Other columns follow."""
    absent = [pl.lit(None, dtype).alias(name) for name, dtype in columns.items() if name not in frame.columns]
    filled = frame.with_columns(absent) if frame.width else pl.DataFrame(schema=columns)
    others = [name for name in frame.columns if name not in columns]
    return filled.select(
        *(pl.col(name).cast(dtype) for name, dtype in columns.items()), *map(pl.selectors.by_name, others)
    )


def cannot_be_said(characters: pl.Expr, seconds: pl.Expr) -> pl.Expr:
    """Whether a label is too long for its clip, with some slack for very short ones."""
    return characters > MAX_CHARACTERS_A_SECOND * seconds + 5


def held_out_rank(split: pl.Expr) -> pl.Expr:
    """How held out a split is: train, then validation, then any other name, then test."""
    return split.replace_strict({TRAIN: 0, VALIDATION: 1, TEST: 3}, default=2, return_dtype=pl.Int8)


def in_split_order(splits: pl.Series) -> list[str]:
    """The distinct splits, from the least held out to the most."""
    names = pl.DataFrame({"split": splits.drop_nulls().unique()})
    return names.sort(held_out_rank(pl.col("split")), "split")["split"].to_list()


def validate(frame: pl.DataFrame, kind: TableKind) -> pl.DataFrame:
    """Return the frame if it is a valid table of this kind. It must be collected: pandera skips values in lazy ones."""
    from pandera.errors import SchemaError, SchemaErrors

    try:
        _schemas()[kind].validate(frame)
    except (SchemaError, SchemaErrors) as error:
        raise KencorpusError(f"This is not a valid {kind} table: {str(error)[:500]}") from error
    return frame


@cache
def _schemas() -> dict[TableKind, Any]:
    import pandera.polars as pa

    def schema(columns: Columns, required: tuple[str, ...], checks: dict[str, Any], **options: Any) -> Any:
        return pa.DataFrameSchema(
            {
                name: pa.Column(dtype, checks.get(name), nullable=name not in required)
                for name, dtype in columns.items()
            },
            **options,
        )

    not_blank = pa.Check.str_contains(r"\S")
    return {
        "clips": schema(CLIPS, ("id", "split", "duration"), {"duration": pa.Check.ge(0)}, unique=["id"]),
        "ledger": schema(
            LEDGER,
            ("id", "action", "reason", "split", "seconds"),
            {"action": pa.Check.isin(ACTIONS), "seconds": pa.Check.ge(0)},
            strict=True,
        ),
        "manifest": schema(
            MANIFEST,
            tuple(name for name in MANIFEST if name not in OPTIONAL_IN_MANIFEST),
            {"duration": pa.Check.gt(0), "text": not_blank, "lang": not_blank, "prompt_mode": pa.Check.eq("langID")},
            unique=["id"],
            strict=True,
        ),
    }
