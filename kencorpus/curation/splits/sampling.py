"""Keeps part of train: so many minutes of each speaker, or a sample of so many hours.

It also names the columns by which samples and splits keep the corpus's proportions.
"""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl
import xxhash

from kencorpus.curation.rules import uncut
from kencorpus.curation.state import State, Step, Topic, with_findings, with_rules, with_settings
from kencorpus.errors import InputError, counted
from kencorpus.ledgers import decide, total_seconds
from kencorpus.ledgers.schema import SPEAKER_OR_VOICE, TRAIN, TRAITS
from kencorpus.ledgers.settings import Hours, Minutes, SampleSettings, Whole
from kencorpus.reports import Finding

Stratify = str | Sequence[str] | None


def stratum_columns(rows: pl.DataFrame, stratify: Stratify) -> list[str]:
    """The columns that `stratify` names, in any letter case. The default is dialect, if any row has one."""
    if stratify is None:
        return ["dialect"] if rows["dialect"].is_not_null().any() else []
    usable = {name.casefold(): name for name in rows.columns if rows[name].is_not_null().any()}
    asked = [
        name.strip() for each in ([stratify] if isinstance(stratify, str) else stratify) for name in each.split(",")
    ]
    if rows.height and (unknown := [name for name in asked if name.casefold() not in usable]):
        known = ", ".join(name for name in TRAITS if name in usable)
        advice = f" These columns have values: {known}." if known else ""
        raise InputError(f"Cannot stratify by {unknown[0]!r}, because no row has a value in that column.{advice}")
    return list(dict.fromkeys(usable[name.casefold()] for name in asked if name.casefold() in usable))


class CapSpeakers(Step):
    """Keeps a random choice of each speaker's training clips, up to `minutes`, and at least one clip."""

    name = "cap_speakers"
    is_repeatable = True
    decides_as = ("speaker_cap",)
    finding_codes = ("speaker_cap",)
    setting = "speaker_cap"

    minutes: Minutes
    seed: Whole = 0

    @property
    def reads(self) -> frozenset[Topic]:
        return frozenset({"split"})

    def apply(self, state: State) -> State:
        state = with_rules(state)
        # The order differs from a sample's. Otherwise a later sample would favour the speakers who were capped.
        rows = _shuffled(state.table.filter(split=TRAIN), f"{self.name} {self.seed}")
        fits = (pl.col("duration").cum_sum() <= self.minutes * 60 + 1e-6) | (pl.int_range(pl.len()) == 0)
        # Rows that are already dropped are marked too, so that a later change of rule cannot exceed the cap.
        named = uncut(state.clips).filter(SPEAKER_OR_VOICE.is_not_null(), split=TRAIN)
        unchosen = named.join(rows.filter(fits.over(SPEAKER_OR_VOICE)), on="id", how="anti", maintain_order="left")
        drops = decide(unchosen, "drop", "speaker_cap", detail=f"{self.minutes:g} minutes, seed {self.seed}")
        state = replace(state, decisions=state.decisions.add("speaker_cap", drops))
        if nameless := rows.filter(SPEAKER_OR_VOICE.is_null()).height:
            message = f"The speaker cap was not applied to {counted(nameless, 'training clip')} with no speaker id."
            remedy = (
                "Give each row of the source a speaker id, in a column called speaker. Then run "
                f"`kencorpus build SOURCE -o OUT --speaker-cap {self.minutes:g}`."
            )
            state = with_findings(state, [Finding("speaker_cap", "warning", nameless, message, remedy)])
        return with_settings(state, speaker_cap=self.minutes)


class Sample(Step):
    """Keeps `hours` of train. With one seed, a larger sample contains a smaller one, in any order of the rows."""

    name = "sample"
    is_repeatable = True
    decides_as = ("sample",)
    finding_codes = ("sample_size",)
    setting = "sample"

    hours: Hours
    stratify: str | list[str] | None = None
    seed: Whole = 0

    @property
    def reads(self) -> frozenset[Topic]:
        return frozenset({"split"})

    def check(self, rows: pl.DataFrame) -> None:
        stratum_columns(rows, self.stratify)

    def apply(self, state: State) -> State:
        state = with_rules(state)
        rows = state.table.filter(split=TRAIN)
        # Rows that are dropped already are marked too, so that a later change of rule cannot add to the sample.
        unchosen = (
            uncut(state.clips).filter(split=TRAIN).join(self._drawn(rows), on="id", how="anti", maintain_order="left")
        )
        drops = decide(unchosen, "drop", "not_sampled", detail=f"{self.hours:g} hours, seed {self.seed}")
        state = replace(state, decisions=state.decisions.add("sample", drops))
        available = rows.select(total_seconds()).item() / 3600
        if available < self.hours:
            message = (
                f"You asked for {self.hours:g} training hours, but the corpus has only {available:,.3f}. "
                "All of them were kept."
            )
            state = with_findings(state, [Finding("sample_size", "warning", 1, message)])
        return with_settings(state, sample=SampleSettings(self.hours, self.stratify, self.seed))

    def _drawn(self, rows: pl.DataFrame) -> pl.DataFrame:
        strata = list(dict.fromkeys(["language", *stratum_columns(rows, self.stratify)]))
        # Each stratum is shuffled and scaled to the same length. Merged in that order, any first part is in proportion.
        seconds = pl.col("duration")
        position = ((seconds.cum_sum() - seconds / 2) / seconds.sum()).over(strata).round(12)
        ordered = _shuffled(rows, self.seed).sort(position, "_random_key")
        return ordered.filter((seconds.cum_sum() <= self.hours * 3600 + 1e-6) | (pl.int_range(pl.len()) == 0))


def _shuffled(rows: pl.DataFrame, seed: int | str) -> pl.DataFrame:
    """In the order of `_random_key`, which depends only on the seed and a row's own id."""
    keys = [xxhash.xxh3_64_intdigest(f"{seed}:{name}".encode()) for name in rows["id"]]
    return rows.with_columns(_random_key=pl.Series(keys, dtype=pl.UInt64)).sort("_random_key")
