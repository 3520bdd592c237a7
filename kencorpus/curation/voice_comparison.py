"""Compares the voices of a corpus's splits with each other, and with those that earlier builds held out."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from kencorpus.audits.voice_findings import Coverage
from kencorpus.curation.embeddings import CAN_BE_COMPARED, earlier_rows, embedded, is_sampled, numbered, sample_size
from kencorpus.curation.history.record import speaker_digests
from kencorpus.curation.rules import uncut
from kencorpus.curation.splits.by_voice import voice_names
from kencorpus.curation.state import State
from kencorpus.ledgers.schema import CLIPS, RECORDING, SPEAKER_OR_VOICE, TRAIN, held_out_rank
from kencorpus.voices.clustering import Indexes
from kencorpus.voices.comparison import FEWEST_CLIPS, Scale, alike
from kencorpus.voices.embedding import Vectors

# The columns of a match. `its_clip_id` is a typical clip of the other voice, for the user to listen to.
MATCH = {"sounds_like": pl.String, "its_split": pl.String, "similarity": pl.Float64, "its_clip_id": pl.String}
_OF_A_CLIP = {"name": pl.String, "split": pl.String, "clip_id": pl.String}

_AN_EARLIER_SPEAKER = "an earlier speaker"
# These steps drop a row permanently. A row that another step dropped may come back, so it is compared.
_PERMANENT_DROPS = ("audio", "spans", "speakers", "history", "no_split")


@dataclass(frozen=True, eq=False)
class Comparison:
    """`rows` are the corpus's, each with its `name`: its speaker id, or else its voice.

    - `overlaps`: each `name` and `split` whose main voice has a `MATCH` in a more held-out split.
    - `odd_clips`: each `id` that is not in the main voice of its `name`, or may not be, with its `MATCH` if it has one.
    """

    rows: pl.DataFrame
    overlaps: pl.DataFrame
    odd_clips: pl.DataFrame
    coverage: Coverage


def compare_voices(state: State) -> Comparison:
    """Every held-out clip is compared, and a sample of each training id."""
    rows = pl.concat([_present_rows(state), earlier_rows(state).filter(pl.col("split") != TRAIN)], how="diagonal")
    rows = rows.sort("audio_hash", "id")
    usable = rows.filter(CAN_BE_COMPARED)
    size = sample_size(usable.filter(split=TRAIN))
    is_chosen = (pl.col("split") != TRAIN) | is_sampled(size, "split")
    chosen = usable.filter(is_chosen)
    result = _compare(rows, chosen, state, size)
    # An id with one clip in a held-out voice may have more outside its sample.
    suspects = result.odd_clips.drop_nulls("sounds_like")["name"]
    wider = usable.filter(is_chosen | pl.col("speaker").is_in(suspects.implode()))
    return _compare(rows, wider, state, size) if wider.height > chosen.height else result


def _present_rows(state: State) -> pl.DataFrame:
    gone = state.decisions.drops().filter(pl.col("step").is_in(_PERMANENT_DROPS))
    rows = uncut(state.clips).drop_nulls("audio_hash").join(gone, on="id", how="anti")
    rank = held_out_rank(pl.col("split"))
    rows = rows.filter(rank == rank.max().over(RECORDING)).select(*CLIPS)
    return rows.with_columns(digest=speaker_digests(rows["speaker"]), is_earlier=False)


def _compare(rows: pl.DataFrame, chosen: pl.DataFrame, state: State, size: int) -> Comparison:
    clips, vectors = embedded(chosen, state)
    clips = clips.with_columns(name=_names(clips, vectors))
    rows = rows.with_columns(name=SPEAKER_OR_VOICE).update(clips.select("id", "name"), on="id")
    present = rows.filter(~pl.col("is_earlier"))
    overlaps = pl.DataFrame(schema=_OF_A_CLIP | MATCH)
    odd_clips = pl.DataFrame(schema={"id": pl.String, "has_an_id": pl.Boolean, **_OF_A_CLIP, **MATCH})
    if clips.is_empty():
        return Comparison(present, overlaps, odd_clips, _coverage(rows, chosen, clips, size, None, False))

    speakers = numbered(clips, "name", "split")
    scale = Scale.learn(vectors, speakers)
    clips = clips.with_columns(speaker_number=speakers, rank=_voices_within(vectors, speakers, scale))
    labels = numbered(clips, "speaker_number", "rank")
    profiles = scale.profiles(vectors, labels)
    clips = clips.with_columns(label=labels, fit=np.einsum("ij,ij->i", scale.centred(vectors), profiles[labels]))
    voices = _voices(clips)
    threshold = scale.to_drop(voices.filter(pl.col("split") != TRAIN, rank=0).height)
    matches = _matches(voices, profiles, threshold, state)

    main = voices.filter(rank=0)
    overlaps = main.join(matches, on="label").select(overlaps.columns)
    best = matches.sort("similarity", "sounds_like", descending=True).unique("label", keep="first")
    odd = clips.filter(pl.col("rank") > 0).join(best, on="label", how="left")
    odd = pl.concat([_doubtful_clips(clips, vectors, voices, profiles, scale), odd], how="diagonal")
    odd = odd.filter(~pl.col("is_earlier")).sort("id", "similarity", nulls_last=True).unique("id", keep="first")
    odd = odd.join(main.select("speaker_number", "clip_id"), on="speaker_number")
    odd_clips = odd.with_columns(has_an_id=pl.col("speaker").is_not_null()).select(odd_clips.columns)
    return Comparison(present, overlaps, odd_clips, _coverage(rows, chosen, clips, size, threshold, scale.is_learned))


def _names(clips: pl.DataFrame, vectors: Vectors) -> pl.Series:
    names = clips.select(SPEAKER_OR_VOICE).to_series()
    nameless = names.is_null().arg_true()
    return names.scatter(nameless, voice_names(clips[nameless], vectors[nameless])) if len(nameless) else names


def _voices_within(vectors: Vectors, speakers: Indexes, scale: Scale) -> Indexes:
    ranks = np.zeros(len(vectors), np.int64)
    for own in np.split(np.argsort(speakers, kind="stable"), np.cumsum(np.bincount(speakers))[:-1]):
        ranks[own] = scale.voices_within(vectors[own])
    return ranks


def _voices(clips: pl.DataFrame) -> pl.DataFrame:
    """One row for each `label`: a voice of a speaker in one split."""
    by_fit = clips.sort("is_earlier", -pl.col("fit"), "id").with_columns(size=pl.len().over("label"))
    voices = by_fit.unique("label", keep="first").sort("label")
    is_unnamed = pl.col("is_earlier") & pl.col("speaker").is_not_null()
    return voices.select(
        *("label", "speaker_number", "rank", "size", "name", "split", "speaker", "voice_group", "digest", "is_earlier"),
        clip_id=pl.when(~pl.col("is_earlier")).then("id"),
        shown=pl.when(is_unnamed).then(pl.lit(_AN_EARLIER_SPEAKER)).otherwise("name"),
    )


def _as_match(voices: pl.DataFrame, labels: Indexes, similarity: Vectors) -> pl.DataFrame:
    rounded = pl.Series(similarity).cast(pl.Float64).round(2)
    return voices[labels].select(sounds_like="shown", its_split="split", similarity=rounded, its_clip_id="clip_id")


def _matches(voices: pl.DataFrame, profiles: Vectors, threshold: float, state: State) -> pl.DataFrame:
    """Each `label` with its `MATCH`es in more held-out splits."""
    held_out = voices.filter(pl.col("split") != TRAIN)["label"].to_numpy()
    pairs = alike(profiles, threshold, held_out)
    own, other = voices[pairs.first], voices[pairs.second]
    matches = own.with_columns(_as_match(voices, pairs.second, pairs.similarity)).with_columns(other=other["digest"])
    matches = matches.filter(
        held_out_rank(pl.col("split")) < held_out_rank(pl.col("its_split")),
        ~pl.col("is_earlier"),
        # One id in two splits is for `speaker_overlap` to decide.
        (pl.col("speaker") != other["speaker"]).fill_null(True),
    )
    different = state.history.different_speakers
    matches = matches.join(different, left_on=["digest", "other"], right_on=["speaker", "other"], how="anti")
    matches = matches.sort("label", -pl.col("similarity"), "sounds_like", "its_clip_id")
    return matches.unique(["label", "sounds_like", "its_split"], keep="first").select("label", *MATCH)


def _doubtful_clips(
    clips: pl.DataFrame, vectors: Vectors, voices: pl.DataFrame, profiles: Vectors, scale: Scale
) -> pl.DataFrame:
    """Training clips with no speaker id that are nearly as similar to a held-out group as to their own."""
    places = (clips["speaker"].is_null() & (clips["split"] == TRAIN)).arg_true().to_numpy()
    held_out = voices.filter(pl.col("split") != TRAIN, pl.col("size") >= FEWEST_CLIPS)["label"].to_numpy()
    if not (len(places) and len(held_out)):
        return clips.clear()
    # An outlier forms a voice of its own and would fit it perfectly, so it is compared with its main voice.
    is_outlier = pl.len().over("label") < FEWEST_CLIPS
    own = clips.select(pl.when(is_outlier).then(pl.col("label").min().over("speaker_number")).otherwise("label"))
    pairs = scale.doubtful(vectors[places], profiles[own.to_series().to_numpy()[places]], profiles[held_out])
    return clips[places[pairs.first]].hstack(_as_match(voices, held_out[pairs.second], pairs.similarity))


def _coverage(
    rows: pl.DataFrame, chosen: pl.DataFrame, clips: pl.DataFrame, size: int, threshold: float | None, is_learned: bool
) -> Coverage:
    is_compared, is_chosen = (pl.col("id").is_in(some["id"].implode()) for some in (clips, chosen))
    is_earlier = pl.col("is_earlier")
    is_unsampled = ~is_chosen & CAN_BE_COMPARED
    counts = rows.select(
        compared=is_compared.sum(),
        unsampled=is_unsampled.sum(),
        unusable=(~is_compared & ~is_unsampled & ~is_earlier).sum(),
        gone=(~is_compared & is_earlier).sum(),
    )
    # An earlier speaker who still has clips in that split is the same one.
    who = pl.coalesce(pl.col("digest").cast(pl.String), "name")
    speakers = rows.filter(who.is_not_null()).group_by(who, "split").agg(is_missed=~is_compared.any())
    return Coverage(
        **counts.row(0, named=True),
        missed_speakers=int(speakers["is_missed"].sum()),
        splits=clips["split"].n_unique(),
        sample_size=size,
        threshold=threshold,
        is_learned=is_learned,
    )
