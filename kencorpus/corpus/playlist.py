"""A few clips, each with a player, its waveform, its texts and its ledger entries."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from kencorpus.audio.sound import SAMPLE_RATE, Floats
from kencorpus.curation.error_rate import WRONG_LABELS
from kencorpus.errors import InputError, counted, name_some
from kencorpus.ledgers import Ledger
from kencorpus.ledgers.decisions import meaning
from kencorpus.normalizers.mojibake import SIGNS, repair_mojibake
from kencorpus.reports import Finding
from kencorpus.reports.pages import render
from kencorpus.reviews import marking
from kencorpus.reviews.page import playable
from kencorpus.scanner import Workspace
from kencorpus.scanner.job_runner import CallFunction, run_job
from kencorpus.scanner.partial_audio import partial_samples

Which = pl.Expr | pl.DataFrame | Finding | str | int | Iterable[str | int] | None

MOST_CLIPS = 100
_MOST_SECONDS = 120  # of one clip, since the sound is saved inside the notebook
_BARS = 300
# These findings count some of the clips, but their evidence has a row for every format.
_COUNTED_CLIPS = {"sample_rates": pl.col("sample_rate") < SAMPLE_RATE, "channels": pl.col("channels") > 1}


@dataclass(frozen=True, eq=False, repr=False)
class Playlist:
    """What `Corpus.listen` shows. `ids` are the clips that are shown, and `matching` counts all that matched."""

    cards: list[dict[str, Any]]
    matching: int

    @property
    def ids(self) -> list[str]:
        return [card["id"] for card in self.cards]

    def _repr_html_(self) -> str:
        return render("corpus/templates/playlist.html", playlist=self, bars=_BARS, most_seconds=_MOST_SECONDS)

    def __repr__(self) -> str:
        lines = []
        for card in self.cards:
            lines.append(f"{card['id']} ({card['verdict']}): {card['text']}")
            if card["suspect"]:
                lines.append(f"  {card['suspect']['note']}")
        return "\n".join([f"{len(self.cards):,} of {counted(self.matching, 'clip')}", *lines])


def playlist(
    ledger: Ledger, foreseen: Callable[[], Ledger], which: Which, limit: int, workspace: Workspace
) -> Playlist:
    """`foreseen` gives the ledger that a build would have. An audit also counts the clips that it would drop."""
    if isinstance(which, Finding):
        which = _COUNTED_CLIPS[which.code] if which.count and which.code in _COUNTED_CLIPS else which.evidence
    if isinstance(which, pl.DataFrame) and "reason" in which.columns and "id" not in which.columns:
        ledger = foreseen().qualified
    if not 1 <= limit <= MOST_CLIPS:
        raise InputError(f"limit must be from 1 to {MOST_CLIPS}, because the audio is saved inside the notebook.")
    matching = _chosen(ledger, which)
    rows = matching.head(limit)
    sounds, faults = run_job(CallFunction(_sound), rows, workspace)
    suspects = dict(marking.suspect_words(ledger).join(rows, on="id", how="semi").iter_rows())
    entries = ledger.table.join(rows, on="id", how="semi", maintain_order="left").rows_by_key("id", named=True)
    reasons = ledger.qualified.table.filter(action="drop").join(rows, on="id", how="semi").select("id", "reason")
    meanings = {clip: meaning(reason) for clip, reason in reasons.iter_rows()}
    cards = [
        {
            **row,
            "verdict": _verdict(row, meanings.get(row["id"])),
            "sound": sound or _truncated_sound(row),
            "suspect": _suspect(row, suspects[row["id"]]) if row["id"] in suspects else None,
            "fault": faults[row["id"]].note if row["id"] in faults else None,
            "entries": entries.get(row["id"], []),
        }
        for row, sound in zip(rows.iter_rows(named=True), sounds, strict=True)
    ]
    return Playlist(cards, matching.height)


def _named(ledger: Ledger, ids: Iterable[object]) -> pl.DataFrame:
    """The rows of these clips in this order, dropped or not. A name that is no id is looked up as `why` does."""
    asked = list(dict.fromkeys(map(str, ids)))
    known = set(ledger.clips.filter(pl.col("id").is_in(asked))["id"])
    found = [name if name in known else ledger.why(name).clips["id"][0] for name in asked]
    return pl.DataFrame({"id": found}, {"id": pl.String}).join(ledger.outcomes, on="id", maintain_order="left")


def _chosen(ledger: Ledger, which: Which) -> pl.DataFrame:
    if which is None:
        return ledger.outcomes.filter(outcome="kept")
    if isinstance(which, pl.DataFrame):
        return _of_evidence(_at_fault(ledger, which), which)
    if not isinstance(which, pl.Expr):
        return _named(ledger, which if isinstance(which, Iterable) and not isinstance(which, str) else [which])
    try:
        return ledger.outcomes.filter(which)
    except pl.exceptions.PolarsError as error:
        raise InputError(
            f"listen needs a Polars expression that is true or false for each clip: {str(error).splitlines()[0]}"
        ) from error


def _at_fault(ledger: Ledger, evidence: pl.DataFrame) -> pl.DataFrame:
    """Some evidence counts the faulty clips of each group. Only those clips should be played."""
    rows = ledger.outcomes
    if "garbled" in evidence.columns:
        texts = rows.filter(pl.col("raw_text").str.contains(SIGNS))["raw_text"].unique()
        garbled = pl.Series([text for text in texts if repair_mojibake(text) != text], dtype=pl.String)
        return rows.filter(pl.col("raw_text").is_in(garbled.implode()))
    if WRONG_LABELS in evidence.columns:
        return rows.join(ledger.qualified.table.filter(reason="review"), on="id", how="semi", maintain_order="left")
    return rows


def _of_evidence(rows: pl.DataFrame, evidence: pl.DataFrame) -> pl.DataFrame:
    """The clips that a table names, in its order. Groups of clips take turns, so that a few show several."""
    if evidence.is_empty():
        return rows.clear()
    if names := [name for name in evidence.columns if name == "id" or name.endswith("_id")]:
        ids = (
            evidence.select(id=pl.concat_list(pl.col(names).cast(pl.String))).explode("id").unique(maintain_order=True)
        )
        return ids.join(rows, on="id", maintain_order="left")
    members = _members(rows, evidence)
    turn = pl.int_range(pl.len()).over("_group", "split")
    return members.sort(turn, "_group", maintain_order=True).unique("id", maintain_order=True).drop("_group")


def _members(rows: pl.DataFrame, evidence: pl.DataFrame) -> pl.DataFrame:
    groups = [_traits(group, rows) for group in evidence.head(MOST_CLIPS).iter_rows(named=True)]
    if not any(groups):
        columns = name_some(evidence.columns, 8)
        raise InputError(f"This table names no clips. Its columns are {columns}, and it needs an `id` column.")
    return pl.concat(rows.filter(traits).with_columns(_group=place) for place, traits in enumerate(groups) if traits)


def _traits(group: dict[str, Any], rows: pl.DataFrame) -> list[pl.Expr]:
    """What the clips of one row of evidence have in common. One cell may name a column, and the next its value."""
    for name, value in (("column", "value"), ("kind", "name")):
        if name in group and value in group:
            group = group | {{"shard": "source_file"}.get(group[name], group[name]): group[value]}
    if group.get("source_file") is not None and isinstance(group.get("source_row"), int):
        return [pl.col(name) == group[name] for name in ("source_file", "source_row")]
    shared = {name: value for name, value in group.items() if name in rows.columns and isinstance(value, str)}
    return [pl.col(name).cast(pl.String).fill_null("unknown") == value for name, value in shared.items()]


def _verdict(row: dict[str, Any], why_dropped: str | None) -> str:
    if row["outcome"] == "dropped":
        return f"dropped as {row['reason']}: {why_dropped}"
    return "cut into pieces" if row["outcome"] == "segmented" else f"in {row['split']}"


def _suspect(row: dict[str, Any], suspect: dict[str, Any]) -> dict[str, Any]:
    """Its note, the label in three parts with the word in the middle, and its bars of the waveform."""
    text = row["text"]
    start, end = marking.span_in(text, text, suspect) or (0, 0)
    bars_a_second = _BARS / min(row["duration"], _MOST_SECONDS)
    return {
        "note": marking.in_words(suspect),
        "parts": (text[:start], text[start:end], text[end:]),
        "bars": [round(suspect[time] * bars_a_second, 1) for time in ("start", "end")],
    }


def _truncated_sound(row: dict[str, Any]) -> dict[str, Any] | None:
    samples = partial_samples(row) if row["audio_fault"] == "truncated_audio" else None
    return None if samples is None else _sound(samples)


def _sound(samples: Floats) -> dict[str, Any]:
    """An MP3, and the height of each bar of the waveform out of 100."""
    samples = samples[: _MOST_SECONDS * SAMPLE_RATE]
    peaks = np.array([np.abs(part).max(initial=0) for part in np.array_split(samples, _BARS)])
    heights = np.maximum(np.round(100 * peaks / max(peaks.max(), 1e-4)), 1).astype(int)
    return {"mp3": playable(samples), "heights": heights.tolist()}
