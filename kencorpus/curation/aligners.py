"""Gives a corpus's languages their aligners, and says which clips one may learn from."""

import polars as pl

from kencorpus.alignment.choice import Choices, choose_aligners, kept_choices
from kencorpus.alignment.context import Means
from kencorpus.base.files import PathLike
from kencorpus.ledgers import Decisions
from kencorpus.ledgers.schema import LANGUAGE, RECORDING, TRAIN
from kencorpus.scanner import Workspace, materialize


def aligners_for(
    rows: pl.DataFrame, named: PathLike | None, clips: pl.DataFrame, decisions: Decisions, workspace: Workspace
) -> Choices:
    """An aligner for each language of `rows`, which are some of `clips`. An opened build keeps its own."""
    removed = decisions.drops().filter(step="user")
    listed = as_listed(clips, decisions.frame).join(removed, on="id", how="anti")
    languages = set(rows.select(LANGUAGE).to_series())
    lenders = () if named else workspace.lenders
    lent = {language: choice for out in lenders for language, choice in kept_choices(out).items()}
    choices = {**lent, **choose_aligners(languages - lent.keys(), named, teachers(listed), means_in(workspace))}
    return {language: choices[language] for language in sorted(languages)}


def teachers(clips: pl.DataFrame) -> pl.DataFrame:
    """The sound, whole clips that are in train alone.

    No policy, cap or review has a say. If one had, changing it would move every cut, and outdate reviews of pieces.
    """
    is_only_in_train = (pl.col("split") == TRAIN).all().over(RECORDING)
    return clips.filter(is_only_in_train, pl.col("audio_fault").is_null(), pl.col("parent_id").is_null())


def as_listed(clips: pl.DataFrame, entries: pl.DataFrame) -> pl.DataFrame:
    """With the text that each clip had before any reviewer corrected it."""
    edits = entries.filter(action="edit", reason="review").select("id", raw_text="before")
    return clips.update(edits, on="id", include_nulls=True)


def means_in(workspace: Workspace) -> Means:
    return Means(lambda rows: materialize(rows, workspace)["path"], workspace.cache, workspace.engine)
