"""The one test of whether splits share a recording: by its samples, by its sound, or by its place in a file."""

import math

import polars as pl

from kencorpus.errors import counted
from kencorpus.schema import CLIPS, RECORDING, SOURCE_HASH, conform, in_split_order

SPAN_SLACK_SECONDS = 0.05  # neighbouring segments, with their times rounded, do not overlap

# As RECORDING, but a piece stands only for itself.
WHOLE_RECORDING = pl.when(pl.col("parent_hash").is_null()).then(RECORDING).otherwise("audio_hash")

_SHARED = {"row": pl.UInt32, "id": pl.String, "other_row": pl.UInt32, "overlap": pl.String}
_NEEDED = (
    *("id", "split", "duration", "snr_db", "audio_hash", "parent_hash", "whole_hash", "sound_id", "sound_overlaps"),
    *("audio_file", "absent_file", "audio_column", "span_start", "span_end"),
)


def held_out_elsewhere(clips: pl.DataFrame) -> pl.DataFrame:
    """The rows that must go so that no two splits share audio, from the most held-out split down.

    Each has its `row` number, its `id`, the `other_row` that stays, and their `overlap` in words.
    """
    rows = (
        _needed(clips).with_row_index("row").with_columns(recording=RECORDING, samples=SOURCE_HASH, file=_whole_file())
    )
    may_share = [pl.col(name).is_duplicated() & pl.col(name).is_not_null() for name in ("recording", "file")]
    rows = rows.filter(pl.any_horizontal(*may_share, pl.col("sound_overlaps").is_not_null()) | _is_overlapped())
    held_out = rows.clear()
    found = [pl.DataFrame(schema=_SHARED)]
    for split in reversed(in_split_order(rows["split"])):
        own = rows.filter(split=split)
        shared = pl.concat(test(own, held_out) for test in (_same_recording, _same_seconds, _same_sound))
        found.append(shared.unique("row", keep="first", maintain_order=True))
        held_out = pl.concat([held_out, own.join(shared, on="row", how="anti", maintain_order="left")])
    return pl.concat(found)


def as_a_copy(other: pl.Expr, split: pl.Expr, samples: pl.Expr) -> pl.Expr:
    """Says that a row is all of the same recording as the row `other` of `split`, whose hash is `samples`."""
    by_sound = pl.format(", by its sound: all {} s of it overlap", pl.col("duration").round(2))
    by_sound = pl.when(samples != SOURCE_HASH).then(by_sound)
    return pl.concat_str(pl.format("the same recording as {} in {}", other, split), by_sound, ignore_nulls=True)


def what_was_compared(clips: pl.DataFrame) -> str:
    """A sentence that says how far the lack of a match between these rows can be trusted."""
    rows = _needed(clips).filter(SOURCE_HASH.is_not_null())
    unmatched = rows.filter(pl.col("sound_id").is_null())
    if unmatched.is_empty():
        return "Clips were compared by their sound."
    # A scan that fingerprints also measures `snr_db`.
    is_unprinted = unmatched.select((pl.col("snr_db").is_null() & (pl.col("duration").fill_null(1) >= 1)).any()).item()
    cause = "with no fingerprint" if is_unprinted else "too short or too even to match by sound"
    others = "" if unmatched.height == rows.height else " The others were compared by their sound."
    return f"{counted(unmatched.height, 'clip')}, {cause}, could match only an exact copy.{others}"


def _needed(clips: pl.DataFrame) -> pl.DataFrame:
    given = clips.select(name for name in _NEEDED if name in clips.columns)
    return conform(given, {name: CLIPS[name] for name in _NEEDED})


def _whole_file() -> pl.Expr:
    """One name for a file, its copies and its links: the hash of its samples, or its path if they were not read."""
    path = pl.when(pl.col("audio_column").is_null()).then(pl.coalesce("audio_file", "absent_file"))
    samples = pl.coalesce("whole_hash", pl.when(pl.col("span_start").is_null()).then(SOURCE_HASH))
    return pl.when(path.is_null()).then(samples).otherwise(pl.coalesce(samples.drop_nulls().first().over(path), path))


def _is_overlapped() -> pl.Expr:
    named = pl.col("sound_overlaps").drop_nulls().explode().struct.field("sound_id")
    return pl.col("recording").is_in(named.implode()).fill_null(False)


def _firsts(held_out: pl.DataFrame) -> pl.DataFrame:
    firsts = held_out.drop_nulls("recording").unique("recording", keep="first")
    return firsts.select("recording", other="id", other_row="row", other_split="split", other_samples="samples")


def _same_recording(own: pl.DataFrame, held_out: pl.DataFrame) -> pl.DataFrame:
    rows = own.join(_firsts(held_out), on="recording", maintain_order="left")
    overlap = as_a_copy(pl.col("other"), pl.col("other_split"), pl.col("other_samples"))
    return rows.select("row", "id", "other_row", overlap=overlap)


def _same_seconds(own: pl.DataFrame, held_out: pl.DataFrame) -> pl.DataFrame:
    start = pl.col("span_start").fill_null(0)
    end = pl.col("span_end").fill_null(math.inf)
    # Of the held-out spans that start before a row ends, the one that reaches furthest decides.
    reaches = held_out.drop_nulls("file").sort(start, maintain_order=True)
    reaches = reaches.filter(end == end.cum_max().over("file"))
    reaches = reaches.select("file", since=start, until=end, other="id", other_row="row", other_split="split")
    rows = own.drop_nulls("file").with_columns(latest=end - SPAN_SLACK_SECONDS).sort("latest", maintain_order=True)
    rows = rows.join_asof(
        reaches, left_on="latest", right_on="since", by="file", allow_exact_matches=False, check_sortedness=False
    )
    rows = rows.filter(pl.col("until") - SPAN_SLACK_SECONDS > start)
    first = pl.max_horizontal(start, "since") - start
    last = pl.min_horizontal(pl.min_horizontal(end, "until") - start, "duration")
    return rows.select("row", "id", "other_row", overlap=_in_part(first, last, "by their places in one file"))


def _same_sound(own: pl.DataFrame, held_out: pl.DataFrame) -> pl.DataFrame:
    parts = (
        own.select("row", "id", "sound_overlaps")
        .drop_nulls("sound_overlaps")
        .explode("sound_overlaps")
        .unnest("sound_overlaps")
    )
    rows = parts.join(_firsts(held_out), left_on="sound_id", right_on="recording", maintain_order="left")
    return rows.select("row", "id", "other_row", overlap=_in_part(pl.col("start"), pl.col("end"), "by its sound"))


def _in_part(start: pl.Expr, end: pl.Expr, how: str) -> pl.Expr:
    until = pl.when(end.is_finite()).then(pl.format("{} s", end.round(2))).otherwise(pl.lit("its end"))
    return pl.format(
        f"from {{}} to {{}} it overlaps {{}} in {{}}, {how}", start.round(2), until, "other", "other_split"
    )
