"""Chooses an aligner for each language of a corpus, and the clips that it may learn from."""

from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import polars as pl

from kencorpus.alignment.choice import (
    Choices,
    aligner_finding,
    choose_aligners,
    files_to_keep,
    for_a_recipe,
    kept_choices,
)
from kencorpus.alignment.context import AlignerContext
from kencorpus.audits.leakage import rows_sharing_audio
from kencorpus.base.files import PathLike, user_path
from kencorpus.curation.history.places import drops_by_history
from kencorpus.curation.reviews.anchors import before_reviews
from kencorpus.curation.state import State, Step, in_memory_only, with_findings, with_rules
from kencorpus.ledgers.schema import LANGUAGE, RECORDING, TRAIN
from kencorpus.scanner import Workspace, materialize
from kencorpus.scanner.job_runner import job_values


class AlignerStep(Step):
    """A step that runs an aligner: the one named, an opened build's own, or by default one learned from train."""

    uses_aligner = True

    aligner: str | Path | None = None
    choices: Any = in_memory_only()  # by language, once it has run

    @property
    def pretrained_aligner(self) -> str | None:
        """The model that was named, if one was. A learned aligner is kept in the build."""
        return str(self.aligner) if self.aligner and not isinstance(for_a_recipe(self.aligner, {}), dict) else None

    def chosen_for(self, rows: pl.DataFrame, state: State) -> Self:
        return self.having(choices=aligners_for(rows, self.aligner, state))

    def with_aligners_noted(self, state: State) -> State:
        aligners = {**state.aligners, **self.choices}
        return with_findings(replace(state, aligners=aligners), [aligner_finding(aligners)] if self.choices else [])

    def undo(self, state: State) -> State:
        """Which copy of a recording is kept may have depended on this step, so that is decided again."""
        state = super().undo(state)
        return with_rules(replace(state, decisions=state.decisions.without("copies"), aligners={}))

    def recipe_keys(self) -> dict[str, Any]:
        used = kept_choices(user_path(self.aligner)) if self.choices is None and self.aligner else self.choices
        return super().recipe_keys() | {"aligner": for_a_recipe(self.aligner, files_to_keep(used or {}))}


def aligners_for(rows: pl.DataFrame, named: PathLike | None, state: State) -> Choices:
    """An aligner for each language of `rows`, which are some of the corpus's. An opened build keeps its own."""
    languages = set(rows.select(LANGUAGE).to_series())
    opened_builds = () if named else state.workspace.opened_builds
    choices = {language: choice for out in opened_builds for language, choice in kept_choices(out).items()}
    if wanted := languages - choices.keys():
        choices |= choose_aligners(wanted, named, _candidates_in(state), aligner_context(state.workspace))
    return {language: choices[language] for language in sorted(languages)}


def _candidates_in(state: State) -> pl.DataFrame:
    """The training candidates, except those that a user's rule dropped or an earlier build held out."""
    clips = training_candidates(before_reviews(state.clips, state.decisions.frame))
    removed = [state.decisions.drops().filter(step="user")]
    if state.history.has_splits:
        removed += drops_by_history(clips, state.recognition)
    return clips.join(pl.concat(each.select("id") for each in removed), on="id", how="anti", maintain_order="left")


def training_candidates(clips: pl.DataFrame) -> pl.DataFrame:
    """The whole clips with good audio that are in train, and share no audio with a held-out clip.

    No policy, cap or review affects this. If one did, changing it would move every cut, and outdate reviews of pieces.
    """
    is_only_in_train = (pl.col("split") == TRAIN).all().over(RECORDING)
    whole = clips.filter(is_only_in_train, pl.col("audio_fault").is_null(), pl.col("parent_id").is_null())
    return whole.join(rows_sharing_audio(clips), on="id", how="anti", maintain_order="left")


def aligner_context(workspace: Workspace) -> AlignerContext:
    return AlignerContext(
        run=lambda job, rows, inputs: job_values(job, rows, workspace, inputs),
        audio_paths=lambda rows: materialize(rows, workspace)["path"],
        engine=workspace.engine,
        cache=workspace.cache,
        opened_caches=workspace.opened_caches,
    )
