"""Adds a finished build's rows to the history that it started from."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import polars as pl

from kencorpus.curation.history.places import most_held_out
from kencorpus.curation.history.recognition import Recognition
from kencorpus.curation.history.record import (
    GUARDED,
    RECORDINGS,
    SPEAKERS,
    TRAINED,
    FingerprintFile,
    History,
    id_digests,
    speaker_digests,
)
from kencorpus.ledgers import Ledger
from kencorpus.ledgers.schema import RECORDING, TEST, TRAIN, conform
from kencorpus.ledgers.settings import Draw
from kencorpus.scanner import Workspace, fingerprints_of

_FLAGS = [name for name, kind in RECORDINGS.items() if kind == pl.Boolean]


def with_build(recognition: Recognition, ledger: Ledger, draw: Draw | None, freezes: bool = False) -> History:
    """Entries of rows that are in this build are replaced, and those of absent rows are kept."""
    history = recognition.history
    rows = _source_rows(ledger)
    # If corpora were each split and then joined, only their moves show that there was a draw.
    if draw is None and ledger.table.filter(action="move", reason="resplit").height:
        draw = history.draw or Draw()
    same = recognition.entries.filter("same")
    copies = rows.select("split", recording=RECORDING).filter(pl.col("split") != TRAIN)
    now = rows.select("audio_hash", recording=RECORDING).join(copies, on="recording").select("split", hash="audio_hash")
    held_out = most_held_out(pl.concat([now, same.select(split="held_out", hash="hash")]), "hash", "held_out")
    rows = rows.join(held_out, left_on="audio_hash", right_on="hash", how="left", maintain_order="left")
    was_frozen = pl.col("audio_hash").is_in(same.filter("is_frozen")["hash"].implode())
    has_transcript = pl.col("reason").ne_missing("empty_transcription")
    was_placed = pl.col("audio_hash").is_in(same.filter("is_placed", split=TRAIN)["hash"].implode())
    # A row with no transcript is new once it has one, and a source's row may be dropped for its very split.
    is_placed = has_transcript if draw else pl.col("was_kept")
    entries = new_entries(
        rows.with_columns(
            is_placed=is_placed | (was_placed & ~is_placed.any().over(RECORDING)),
            is_drawn=draw is not None,
            lost_sentence=pl.col("reason").eq_missing("text_overlap"),
            sounded_held_out=pl.col("reason").is_in(["voice_overlap", "mixed_voices"]),
            is_frozen=(pl.col("split") == TEST) & (was_frozen | (pl.col("was_kept") & freezes)),
        )
    )
    withdrawn = history.speakers.filter("is_withdrawn")["speaker"].implode()
    entries = entries.with_columns(has_reused_id=pl.col("speaker").is_in(withdrawn).fill_null(False))
    absent = history.recordings.join(entries, on="recording", how="anti")
    recordings = pl.concat([entries, _with_current_speakers(absent, entries, same)])
    places = conform(entries.filter("is_placed").select("speaker", "split", is_withdrawn=False), SPEAKERS)
    speakers = pl.concat([history.speakers, places.drop_nulls("speaker")]).unique()
    reviewed = pl.col("audio_hash").is_in(history.opinions["recording"].drop_nulls().implode())
    guarded = rows.filter(pl.col("held_out").is_not_null() | reviewed)
    updated = replace(history, recordings=recordings, speakers=speakers, draw=draw or history.draw)
    # Other rows get none, so that the history of a small sample is small too.
    by_a_rule = ledger.table.filter(pl.col("detail").is_in([rule.where for rule in ledger.own_rules]))
    is_dropped_by_a_rule = pl.col("id").is_in(by_a_rule.select(pl.coalesce("parent_id", "id")).to_series().implode())
    others = rows.filter(pl.col("is_in_a_manifest") | is_dropped_by_a_rule)
    wanted = [(GUARDED, guarded), (TRAINED, others)]
    return with_fingerprints(updated, history, wanted, recognition.workspace)


def new_entries(rows: pl.DataFrame) -> pl.DataFrame:
    """Entries for rows of a clip table. Of their flags, those that `rows` lacks are false."""
    facts = rows.select(
        id_digests(rows["id"]),
        speaker_digests(rows["speaker"]),
        pl.selectors.by_name("voice_group", "duration", "split", "held_out", *_FLAGS, require_all=False),
        text=id_digests(rows["raw_text"]),
        recording="audio_hash",
        file="whole_hash",
        start="span_start",
    )
    return conform(facts, RECORDINGS).with_columns(pl.selectors.boolean().fill_null(False))


def with_fingerprints(
    history: History, earlier: History, wanted: Sequence[tuple[str, pl.DataFrame]], workspace: Workspace
) -> History:
    """Adds a file of each kind for those of its rows that have none. A guarded recording needs a guarded file."""
    kinds = earlier.recordings.select("recording", "fingerprint").drop_nulls()
    files = list(history.fingerprints)
    for kind, rows in wanted:
        stored = kinds.filter(fingerprint=GUARDED) if kind == GUARDED else kinds
        rows = rows.drop_nulls(["audio_hash", "sound_id"])
        rows = rows.join(stored, left_on="audio_hash", right_on="recording", how="anti")
        if rows.height:
            files.append(FingerprintFile(kind, cache(lambda rows=rows: fingerprints_of(rows, workspace))))
            kinds = pl.concat([kinds, rows.select(recording="audio_hash", fingerprint=pl.lit(kind))])
    kinds = kinds.sort(pl.col("fingerprint") != GUARDED).unique("recording", keep="first")
    recordings = history.recordings.drop("fingerprint").join(kinds, on="recording", how="left")
    return replace(history, recordings=recordings, fingerprints=tuple(files))


def _source_rows(ledger: Ledger) -> pl.DataFrame:
    """The rows that have audio. One that was cut counts as kept if a piece is, and so does one that was not sampled."""
    outcomes = ledger.qualified.outcomes
    kept = outcomes.filter(outcome="kept").select(pl.coalesce("parent_id", "id")).to_series()
    is_in_a_manifest = pl.col("id").is_in(kept.implode())
    rows = outcomes.filter(pl.col("parent_id").is_null()).drop_nulls("audio_hash")
    was_kept = is_in_a_manifest | pl.col("reason").is_in(["not_sampled", "speaker_cap"]).fill_null(False)
    return rows.select(*ledger.clips.columns, "reason", is_in_a_manifest=is_in_a_manifest, was_kept=was_kept)


def _with_current_speakers(absent: pl.DataFrame, entries: pl.DataFrame, same: pl.DataFrame) -> pl.DataFrame:
    """When a speaker's clips have a new speaker id, so do their absent clips, which a withdrawal must find."""
    now = entries.select(hash="recording", now="speaker")
    renamed = same.join(now, on="hash").select("speaker", "now").drop_nulls().unique()
    renamed = renamed.filter(pl.col("speaker").is_unique())
    speaker = pl.col("speaker").replace(renamed["speaker"], renamed["now"])
    return absent.with_columns(pl.when("is_withdrawn").then("speaker").otherwise(speaker))
