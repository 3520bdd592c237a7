"""Recordings and speakers that are in two places, and recordings under two labels."""

import polars as pl

from kencorpus.audits.recordings import as_a_copy, held_out_elsewhere
from kencorpus.ledgers import Decisions, decide
from kencorpus.ledgers.reasons import CONFLICTING_LABELS
from kencorpus.schema import RECORDING, SOURCE_HASH, TRAIN, held_out_rank
from kencorpus.sources.reader import preferred_first

_WHOLE = pl.coalesce("parent_id", "id")
# Labels that differ only in case, spaces or punctuation do not contradict each other.
_WORDS = pl.col("text").str.to_lowercase().str.replace_all(r"[\s\p{P}]", "")


def copies(clips: pl.DataFrame, decisions: Decisions) -> pl.DataFrame:
    """Keep each recording once, in the most held-out split. The pieces of a long clip stay or go together."""
    rows = _best_first(clips, decisions)
    kept = _WHOLE.first().over("_recording")
    home, samples, words = (value.first().over("_recording") for value in (pl.col("split"), SOURCE_HASH, _WORDS))
    differs = pl.when(pl.col("parent_id").is_null(), words != _WORDS).then(pl.lit("; its label differs"))
    rows = rows.with_columns(_note=pl.concat_str(as_a_copy(kept, home, samples), differs, ignore_nulls=True))
    return decide(rows.filter(kept != _WHOLE), "drop", "duplicate_audio", detail=pl.col("_note"))


def conflicts(clips: pl.DataFrame, decisions: Decisions) -> pl.DataFrame:
    """Of one recording's different labels, one is wrong. None trains until a reviewer or a label check has decided.

    `clips` are the valid rows, with those dropped as copies. A recording that is held out is only flagged.
    """
    rows = _best_first(clips.filter(pl.col("parent_id").is_null()), decisions)
    is_copy = pl.col("id").is_in(decisions.drops().filter(step="copies")["id"].implode())
    rows = rows.with_columns(_words=_WORDS).sort(is_copy, maintain_order=True)
    best = {name: pl.col(name).first().over("_recording") for name in ("id", "split", "_words", "_trust")}
    contradicts = (pl.col("_words") != best["_words"]) & (pl.col("_trust") >= best["_trust"]) & (best["_trust"] < 1)
    rival = pl.col("id").filter(pl.col("_contradicts")).first().over("_recording")
    rows = rows.with_columns(_contradicts=contradicts).with_columns(
        _rival=pl.when(rival.is_null() | (pl.col("_words") == best["_words"])).then(rival).otherwise(best["id"]),
        _action=pl.when(best["split"] == TRAIN).then(pl.lit("drop")).otherwise(pl.lit("flag")),
    )
    rivals = rows.select(_rival="id", _rival_split="split", _rival_text="text")
    rows = rows.join(rivals, on="_rival", maintain_order="left")
    note = pl.format('the same recording is {} in {}, labelled "{}"', "_rival", "_rival_split", "_rival_text")
    return decide(rows, "flag", CONFLICTING_LABELS, detail=note).with_columns(action=rows["_action"])


def _best_first(clips: pl.DataFrame, decisions: Decisions) -> pl.DataFrame:
    """The rows of recordings that have several, with `_recording` and `_trust`.

    `_trust` is 1 for a label that a reviewer kept or corrected, -1 for one that a label check doubts, and else 0.
    """
    rows = clips.with_columns(_recording=RECORDING)
    rows = rows.filter(pl.col("_recording").is_duplicated(), pl.col("_recording").is_not_null())
    rows = rows.filter(_WHOLE.n_unique().over("_recording") > 1)
    made = decisions.frame
    heard = pl.concat([made.filter(reason="review_kept"), made.filter(reason="review", action="edit")])
    is_heard, is_doubted = (
        pl.col("id").is_in(some["id"].implode()) for some in (heard, made.filter(reason="label_mismatch"))
    )
    rows = rows.with_columns(_trust=pl.when(is_heard).then(1).when(is_doubted).then(-1).otherwise(0))
    rank, split, is_misfiled = preferred_first()
    return rows.sort(rank, split, -pl.col("_trust"), is_misfiled, maintain_order=True)


def overlaps(clips: pl.DataFrame) -> pl.DataFrame:
    """Drop a row that shares part of its audio with a row of a more held-out split."""
    return decide(held_out_elsewhere(clips), "drop", "duplicate_audio", detail=pl.col("overlap"))


def shared_speakers(clips: pl.DataFrame) -> pl.DataFrame:
    """Drop each speaker from all but the most held-out of their splits."""
    rows = clips.filter(pl.col("speaker").is_not_null())
    homes = rows.select("speaker", _home="split").unique().sort(-held_out_rank(pl.col("_home")), "_home")
    rows = rows.join(homes.unique("speaker", keep="first"), on="speaker", maintain_order="left")
    note = pl.format("speaker {} is also in {}", "speaker", "_home")
    return decide(rows.filter(pl.col("split") != pl.col("_home")), "drop", "speaker_overlap", detail=note)
