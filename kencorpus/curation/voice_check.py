"""The step that compares voices between splits, and drops the clips that would leak a held-out voice."""

from dataclasses import replace
from typing import Self

import polars as pl

from kencorpus.audits.voice_findings import MIXED, OVERLAP, mixed_voices, voice_overlap
from kencorpus.base.files import fingerprint
from kencorpus.curation.history.record import History
from kencorpus.curation.splits.splitting import Resplit, current_split_step
from kencorpus.curation.state import State, Step, Topic, in_memory_only, with_findings, with_rules, with_settings
from kencorpus.curation.voice_comparison import MATCH, compare_voices
from kencorpus.ledgers import decide
from kencorpus.ledgers.schema import SOURCE_HASH, TRAIN
from kencorpus.ledgers.settings import VoiceCheckSettings
from kencorpus.voices.model import find_model

_STEP = "voices"
# `withdrawal.py` parses this text.
_NOTE = pl.format("it sounds like {} in {}, with a similarity of {}", "sounds_like", "its_split", "similarity")
_AS_BEFORE = "an earlier build found that it sounds like a held-out speaker, whose audio is gone"


class CheckVoices(Step):
    """Of two speakers who sound alike, `drop` removes the one nearer to train, unless speaker overlap is allowed."""

    name = "check_voices"
    is_repeatable = True
    compares_voices = True
    decides_as = (_STEP,)
    finding_codes = (OVERLAP, MIXED)
    setting = "check_voices"

    drop: bool = True
    history_when_run: str | None = in_memory_only()  # a digest of what it read of the history

    @property
    def reads(self) -> frozenset[Topic]:
        return frozenset({"split"})

    def expanded(self, state: State) -> list[Step]:
        """Splits that were drawn by ids alone are drawn again by voice, so that fewer speakers must be dropped."""
        draw = current_split_step(state)
        if self.drop and isinstance(draw, Resplit) and not (draw.joins_voices or draw.fixed):
            return [*draw.again().having(joins_voices=True).expanded(state), self]
        return [self]

    def resolved(self, state: State) -> Self:
        return self.having(history_when_run=voices_digest(state.history))

    def apply(self, state: State) -> State:
        state = with_rules(self.undo(state))
        found = compare_voices(state)
        drops = self.drop and state.rules.speaker_overlap != "allow"
        pairs = found.overlaps.sort(-pl.col("similarity"), "name", "split", "sounds_like", "its_split")
        whole = found.rows.join(pairs.unique(["name", "split"], keep="first"), on=["name", "split"])
        odd = found.odd_clips.join(whole, on="id", how="anti")
        # A voice group is not expected to be pure, so its odd clips matter only if they would leak.
        odd = odd.filter(pl.col("has_an_id") | pl.col("sounds_like").is_not_null())
        odd = odd.sort(pl.col("sounds_like").is_null(), "name", "id")
        action = "drop" if drops else "flag"
        decisions = state.decisions.add(
            _STEP,
            decide(whole.sort("id"), action, OVERLAP, detail=_NOTE),
            decide(odd.drop_nulls("sounds_like"), action, MIXED, detail=_NOTE),
        )
        has_withdrawn = state.history.recordings.filter("is_withdrawn", pl.col("split") != TRAIN).height
        if has_withdrawn or (found.coverage.gone and found.coverage.missed_speakers):
            still = _dropped_before(found.rows, state).join(decisions.frame.filter(step=_STEP), on="id", how="anti")
            decisions = decisions.add(_STEP, decide(still, action, OVERLAP, detail=_AS_BEFORE))
        speaker = pl.col("name").alias("speaker")
        overlaps = pairs.select(speaker, "split", "clip_id", *MATCH)
        odd_clips = odd.select(speaker, "split", "id", pl.col("clip_id").alias("usual_clip_id"), *MATCH)
        findings = [voice_overlap(overlaps, found.coverage, drops), mixed_voices(odd_clips, found.coverage, drops)]
        settings = VoiceCheckSettings(find_model(state.workspace.voice_model).sha256, self.drop)
        return with_settings(with_findings(replace(state, decisions=decisions), findings), check_voices=settings)


def _dropped_before(rows: pl.DataFrame, state: State) -> pl.DataFrame:
    """The training rows that an earlier check dropped, unless `different_speakers` now names their speaker."""
    dropped = state.recognition.entries.filter("same", "sounded_held_out")["hash"]
    is_declared_different = (
        pl.col("digest").is_in(state.history.different_speakers["speaker"].implode()).fill_null(False)
    )
    return rows.filter(SOURCE_HASH.is_in(dropped.implode()), ~is_declared_different, split=TRAIN)


def voices_digest(history: History) -> str:
    """Changes if a voice check under this history could have another result."""
    held_out = history.recordings.drop_nulls(["held_out", "recording"])["recording"].unique().sort()
    return fingerprint([held_out.to_list(), history.different_speakers.sort(pl.all()).rows()])
