"""Chooses the clips of a corpus whose voices are compared, and gets their embeddings."""

from dataclasses import replace

import polars as pl

from kencorpus.curation.history.recognition import builds_behind
from kencorpus.curation.state import State
from kencorpus.ledgers.schema import CLIPS, TRAIN, conform
from kencorpus.scanner.job_runner import run_job
from kencorpus.voices.clustering import Indexes
from kencorpus.voices.comparison import RELIABLE_SECONDS
from kencorpus.voices.embedding import MOST_SECONDS, Embed, Vectors, as_vectors
from kencorpus.voices.model import find_model

_FEWEST_CLIPS_OF_AN_ID = 6
_CLIPS_OF_ALL_IDS = 4000  # so that a small corpus is compared in full

# A clip with no speaker id is compared even if it is short, because no other clip can represent it.
CAN_BE_COMPARED = pl.col("speaker").is_null() | (pl.col("duration") >= RELIABLE_SECONDS)


def embedded(rows: pl.DataFrame, state: State) -> tuple[pl.DataFrame, Vectors]:
    """The rows that have an embedding, and their embeddings. Earlier builds' caches and audio are also used."""
    workspace = state.workspace
    builds = [*builds_behind(state.clips), *([state.replaces] if state.replaces else [])]
    folders = (*workspace.opened_builds, *workspace.earlier_builds, *(build.folder.absolute() for build in builds))
    workspace = replace(workspace, opened_builds=tuple(dict.fromkeys(folders)))
    values, _ = run_job(Embed(find_model(workspace.voice_model)), rows, workspace)
    vectors, has_one = as_vectors(values)
    return rows.filter(has_one), vectors


def earlier_rows(state: State) -> pl.DataFrame:
    """Recordings that an earlier build held out or trained on, and that the corpus no longer has.

    A cache may have their embedding, or an earlier build their audio.
    """
    recordings = state.history.recordings.filter(~pl.col("is_withdrawn"))
    absent = recordings.join(state.recognition.links.filter("same"), on="recording", how="anti")
    # A training copy of a held-out recording has an entry too, under the id of its own speaker.
    was_held_out = pl.col("held_out").is_not_null() & (pl.col("split") != TRAIN)
    was_trained_on = pl.col("held_out").is_null() & pl.col("is_drawn") & pl.col("was_kept")
    absent = absent.filter(was_held_out | was_trained_on).sort("speaker").unique("recording", keep="first")
    rows = absent.select(
        *("voice_group", "duration"),
        id="earlier " + pl.col("recording"),
        split=pl.col("held_out").fill_null(TRAIN),
        audio_hash="recording",
        speaker="earlier " + pl.col("speaker").cast(pl.String),
        digest="speaker",
        is_earlier=True,
    )
    return conform(rows, CLIPS)


def sample_size(rows: pl.DataFrame) -> int:
    """How many clips of each speaker id are embedded, where not all are needed."""
    return max(_FEWEST_CLIPS_OF_AN_ID, _CLIPS_OF_ALL_IDS // max(rows["speaker"].drop_nulls().n_unique(), 1))


def is_sampled(size: int, *by: str) -> pl.Expr:
    """True for a few clips of each id, and for all that have none. Hashes choose, so a rebuild picks the same."""
    order = pl.struct(pl.col("duration") < MOST_SECONDS, "audio_hash")
    return pl.col("speaker").is_null() | (order.rank("ordinal").over("speaker", *by) <= size)


def numbered(rows: pl.DataFrame, *columns: str) -> Indexes:
    """A number from 0 for each distinct value of these columns, in sorted order."""
    return rows.select(pl.struct(columns).rank("dense").cast(pl.Int64) - 1).to_series().to_numpy()
