"""Recordings and speakers that are in two places."""

import math

import polars as pl

from kencorpus.audits.leakage import SPAN_SLACK_SECONDS
from kencorpus.ledgers import decide
from kencorpus.schema import held_out_rank, in_split_order
from kencorpus.sources.reader import preferred_first


def copies(clips: pl.DataFrame) -> pl.DataFrame:
    """Keep each recording once, in the most held-out split. The pieces of a long clip stay or go together."""
    rows = clips.with_columns(
        _whole=pl.coalesce("parent_id", "id"), _recording=pl.coalesce("parent_hash", "audio_hash")
    )
    rows = rows.filter(pl.col("_whole").n_unique().over("_recording") > 1).sort(preferred_first(), maintain_order=True)
    kept, kept_split, kept_text = (pl.col(name).first().over("_recording") for name in ("_whole", "split", "text"))
    differs = pl.col("parent_id").is_null() & (pl.col("text") != kept_text)
    note = pl.format("the same recording as {} in {}", kept, kept_split)
    rows = rows.with_columns(_note=pl.when(differs).then(note + ", whose label differs").otherwise(note))
    return decide(rows.filter(pl.col("_whole") != kept), "drop", "duplicate_audio", detail=pl.col("_note"))


def overlapping_spans(clips: pl.DataFrame) -> pl.DataFrame:
    """Drop a row that shares seconds of its file with a row of a more held-out split."""
    rows = clips.filter(pl.col("audio_column").is_null(), pl.col("audio_file").is_not_null())
    rows = rows.filter(pl.col("split").n_unique().over("audio_file") > 1).select(
        "id", "split", "audio_file", start=pl.col("span_start").fill_null(0), end=pl.col("span_end").fill_null(math.inf)
    )
    held_out, drops = rows.clear(), [decide(rows.clear(), "drop", "duplicate_audio")]
    for split in reversed(in_split_order(rows["split"])):
        # Of the held-out spans that start before a row ends, the one that reaches furthest decides.
        reaches = held_out.sort("start").select(
            "audio_file", since="start", until=pl.col("end").cum_max().over("audio_file")
        )
        own = rows.filter(split=split).with_columns(since=pl.col("end") - SPAN_SLACK_SECONDS).sort("since")
        own = own.join_asof(reaches, on="since", by="audio_file", allow_exact_matches=False, check_sortedness=False)
        overlaps = (pl.col("until") - SPAN_SLACK_SECONDS > pl.col("start")).fill_null(False)
        drops.append(
            decide(own.filter(overlaps), "drop", "duplicate_audio", detail="part of it is in a more held-out split")
        )
        held_out = pl.concat([held_out, own.filter(~overlaps).select(rows.columns)])
    return pl.concat(drops)


def shared_speakers(clips: pl.DataFrame) -> pl.DataFrame:
    """Drop each speaker from all but the most held-out of their splits."""
    rows = clips.filter(pl.col("speaker").is_not_null())
    homes = rows.select("speaker", _home="split").unique().sort(-held_out_rank(pl.col("_home")), "_home")
    rows = rows.join(homes.unique("speaker", keep="first"), on="speaker", maintain_order="left")
    note = pl.format("speaker {} is also in {}", "speaker", "_home")
    return decide(rows.filter(pl.col("split") != pl.col("_home")), "drop", "speaker_overlap", detail=note)
