"""Keeps each voice in one new split: it groups clips that have no speaker id, and links speakers who sound alike."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from kencorpus.audits.remedies import build_with, new_splits
from kencorpus.curation.embeddings import CAN_BE_COMPARED, earlier_rows, embedded, is_sampled, numbered, sample_size
from kencorpus.curation.history.record import speaker_digests
from kencorpus.curation.refusals import STRAY_SHARE
from kencorpus.curation.state import State
from kencorpus.errors import BuildRefused, counted
from kencorpus.ledgers.schema import (
    CLIPS,
    LANGUAGE,
    RECORDING,
    SOURCE_HASH,
    SPEAKER_OR_VOICE,
    TRAIN,
    UNKNOWN_LANGUAGE,
    VOICE_DIGITS,
    VOICE_PREFIX,
    held_out_rank,
)
from kencorpus.voices.clustering import Indexes, connected
from kencorpus.voices.comparison import RELIABLE_SECONDS, Scale, alike
from kencorpus.voices.embedding import Vectors
from kencorpus.voices.grouping import group_by_voice
from kencorpus.voices.model import NoVoiceModel, find_model

HAS_SPEAKERS = pl.col("speaker").is_not_null().any().over(LANGUAGE)
# True in a language whose clips are grouped by voice. One with only a few rows is too small to divide.
NEEDS_VOICES = ~HAS_SPEAKERS & (pl.len().over(LANGUAGE) > STRAY_SHARE * pl.len())
# True for a clip that stays in train because its speaker is unknown. That speaker could be held out.
_IS_UNKNOWN_IN_TRAIN = pl.col("speaker").is_null() & ~NEEDS_VOICES & pl.col("audio_fault").is_null()

_LINKS = {"group": pl.String, "other": pl.String}
_ALLOW = f'run {build_with("--speaker-overlap allow")}, or in Python `corpus.resplit(speaker_overlap="allow")`.'
_CLIP_BY_CLIP = (
    f"To assign each clip separately, {_ALLOW} The splits then share voices, so error rates will be too low."
)
_UNCHECKED = f"To keep the clips with no id in train, {_ALLOW} They may then contain a held-out speaker."
_NAME_A_COLUMN = f"If a column of the source has speaker ids, give its NAME in {build_with('--column speaker=NAME')}."
_TWO_SPLITS = f"To make only two splits, run {build_with('--resplit --share train=0.8 --share test=0.2')}."
_DIFFERENT = f"If you know that two ids A and B are different people, run {build_with('--different-speakers A,B')}."
_BY_IDS = f"To trust the speaker ids, build without --check-voices: {build_with('--discard check-voices')}."


def require_model_for_a_draw(rows: pl.DataFrame, named: Path | None) -> None:
    """Refuse new splits if some rows have no speaker id and the voice model is not available."""
    if rows.select(NEEDS_VOICES.any()).item():
        need = "The clips have no speaker ids, so kencorpus must group them by voice to make new splits."
        remedies = [_NAME_A_COLUMN, _CLIP_BY_CLIP]
    elif unknown := rows.select(_IS_UNKNOWN_IN_TRAIN.sum()).item():
        need = (
            f"There is no speaker id on {counted(unknown, 'clip')}, so kencorpus must compare voices "
            "to keep the held-out speakers out of train."
        )
        remedies = [_UNCHECKED]
    else:
        return
    try:
        find_model(named)
    except NoVoiceModel as error:
        raise NoVoiceModel(_listed(f"{need} {error} You can also build with no model:", *remedies)) from None


def must_compare_nameless_clips(state: State) -> bool:
    """Whether train gets clips with no speaker id, which could have the voice of a held-out speaker.

    Splits that an earlier build drew need no new comparison until there is a new recording.
    """
    if not state.clips.select(_IS_UNKNOWN_IN_TRAIN.any()).item():
        return False
    if not state.history.has_splits:
        return True
    drawn = state.recognition.entries.filter("same", "is_drawn")["hash"]
    return not state.clips.drop_nulls("audio_hash").select(SOURCE_HASH.is_in(drawn.implode()).all()).item()


def with_known_voices(state: State) -> State:
    """Give each clip with no speaker id the voice group that it had in an earlier build, if any."""
    known = (
        state.recognition.entries.filter("same")
        .drop_nulls("voice_group")
        .sort("voice_group")
        .unique("hash", keep="first")
    )
    voice = SOURCE_HASH.replace_strict(known["hash"], known["voice_group"], default=None, return_dtype=pl.String)
    return _with_groups(state, pl.when(pl.col("speaker").is_null()).then(voice).otherwise("voice_group"))


def with_new_voices(state: State, counted_rows: pl.DataFrame, placed: pl.Series) -> State:
    """Group the `counted_rows` of languages with no speaker ids, if any is new. `placed` has their old splits."""
    rows = state.clips.with_columns(_placed=placed).filter(NEEDS_VOICES, pl.col("parent_id").is_null())
    rows = rows.filter(RECORDING.is_in(counted_rows.select(RECORDING).to_series().implode()))
    is_new = pl.col("_placed").is_null() & pl.col("voice_group").is_null()
    if rows.filter(is_new).is_empty():
        return state
    _refuse_what_cannot_be_grouped(rows.filter(is_new.any().over(LANGUAGE)))
    require_model_for_a_draw(state.clips, state.workspace.voice_model)
    rows, vectors = embedded(rows.sort("audio_hash").unique(RECORDING, keep="first", maintain_order=True), state)
    voices = rows.select(recording=RECORDING, voice_group=voice_names(rows, vectors))
    voice = RECORDING.replace_strict(voices["recording"], voices["voice_group"], default=None, return_dtype=pl.String)
    return _with_groups(state, pl.coalesce("voice_group", pl.when(NEEDS_VOICES).then(voice)))


def voice_names(rows: pl.DataFrame, vectors: Vectors) -> pl.Series:
    """A group takes the name that most of its known clips have. A new name is a hash, so that corpora can be joined."""
    rows = rows.select("voice_group", "audio_hash", group=pl.Series(group_by_voice(vectors)))
    known = pl.col("voice_group").drop_nulls().mode().min().over("group")
    new = VOICE_PREFIX + pl.col("audio_hash").min().over("group").str.tail(VOICE_DIGITS)
    return rows.select(pl.coalesce("voice_group", known, new)).to_series()


def links_between(rows: pl.DataFrame, state: State) -> pl.DataFrame:
    """Each `group` of these rows, by its speaker id or voice, with each `other` that sounds like it.

    Speakers who have left the source take part too. If `other` is one of them, `earlier_split` is where they were.
    """
    rows = rows.filter(pl.col("_group") == SPEAKER_OR_VOICE).select(*CLIPS, "_group")
    rows = rows.with_columns(digest=speaker_digests(rows["_group"]))
    earlier = earlier_rows(state).with_columns(_group=SPEAKER_OR_VOICE, earlier_split="split").drop_nulls("_group")
    rows = pl.concat([rows, earlier], how="diagonal").filter(CAN_BE_COMPARED).sort("audio_hash")
    rows, vectors = embedded(rows.filter(is_sampled(sample_size(rows))), state)
    if rows.is_empty():
        return pl.DataFrame(schema=_LINKS | {"earlier_split": pl.String})
    labels = numbered(rows, "_group")
    most_held_out_first = rows.sort(held_out_rank(pl.col("split")), "split", descending=True)
    groups = most_held_out_first.group_by("_group").agg(pl.col("digest", "earlier_split").drop_nulls().first())
    groups = groups.sort("_group")
    scale = Scale.learn(vectors, labels)
    pairs = alike(scale.profiles(vectors, labels), scale.to_join(groups.height))
    links = groups[pairs.first].select(group="_group", speaker="digest")
    links = links.hstack(groups[pairs.second].select("_group", "earlier_split", other="digest"))
    links = links.join(state.history.different_speakers, on=["speaker", "other"], how="anti")
    return links.select("group", "earlier_split", other="_group")


def joined_groups(links: pl.DataFrame, known_splits: Mapping[str, str]) -> tuple[dict[str, str], dict[str, str]]:
    """Give linked new groups one name, and give that name the split of any known group that it is linked to.

    A known group never moves. New clips that are linked to several splits go to the one that is nearest to train,
    where the voice check drops them.
    """
    known_splits = {**dict(links.select("other", "earlier_split").drop_nulls().iter_rows()), **known_splits}
    links = links.filter(~pl.col("group").is_in(list(known_splits)))
    names = links["group"].unique().sort()
    among_new = links.filter(~pl.col("other").is_in(list(known_splits)))
    roots = connected(len(names), *(_positions(among_new[column], names) for column in _LINKS))
    joined = dict(zip(names, names[roots], strict=True))
    splits = links.select(
        pl.col("group").replace(joined),
        split=pl.col("other").replace_strict(known_splits, default=None, return_dtype=pl.String),
    )
    splits = splits.drop_nulls().sort(held_out_rank(pl.col("split")), "split").unique("group", keep="first")
    return joined, dict(splits.iter_rows())


def refuse_too_few_voices(rows: pl.DataFrame, links: pl.DataFrame, splits: Collection[str]) -> None:
    """`rows` are in their new splits. A language with fewer speaker ids than splits is not refused for its voices."""
    joined, _ = joined_groups(links, {})
    languages = rows.filter(pl.len().over(LANGUAGE) > STRAY_SHARE * pl.len()).group_by(LANGUAGE)
    counts = languages.agg(
        ids=pl.col("speaker").drop_nulls().n_unique(),
        voices=pl.col("_group").replace(joined).drop_nulls().n_unique(),
        filled=pl.col("split").n_unique(),
    )
    lacking = counts.filter(pl.col("filled") < len(splits), ~pl.col("ids").is_between(1, len(splits) - 1))
    for language, ids, voices, _ in lacking.sort("language").iter_rows():
        who = f"{ids:,} speaker ids" if ids else "clips"
        where = "" if language == UNKNOWN_LANGUAGE else f" in {language}"
        opening = (
            f"Refused: the {who}{where} sound like {counted(voices, 'clearly different voice')}, "
            f"which is too few to give each of {len(splits)} splits its own voices."
        )
        remedies = [_TWO_SPLITS] if 2 <= voices < len(splits) else []
        if ids:
            remedies += [_DIFFERENT, _UNCHECKED if rows.select(_IS_UNKNOWN_IN_TRAIN.any()).item() else _BY_IDS]
        else:
            remedies += [_NAME_A_COLUMN, _CLIP_BY_CLIP]
        raise BuildRefused(_listed(opening, *remedies))


def _with_groups(state: State, groups: pl.Expr) -> State:
    """Set `voice_group`. Copy it to `voice` too, unless the source or the user has a column of that name."""
    old = state.clips
    clips = old.with_columns(voice_group=groups)
    if "voice" not in old.columns:
        is_shown = clips["voice_group"].count() > 0
    else:
        is_shown = "voice" not in state.settings.own_columns and old["voice"].equals(old["voice_group"])
    return replace(state, clips=clips.with_columns(voice="voice_group") if is_shown else clips)


def _refuse_what_cannot_be_grouped(rows: pl.DataFrame) -> None:
    was_split_by_clip = ((pl.col("_placed") != TRAIN).any() & pl.col("voice_group").is_null().all()).over(LANGUAGE)
    if rows.filter(was_split_by_clip).height:
        opening = (
            "Refused: the new clips cannot be assigned to splits safely. They have no speaker ids, and the earlier "
            "splits were not made by voice, so those splits may already share voices."
        )
        raise BuildRefused(_listed(opening, new_splits("make new splits by voice"), _CLIP_BY_CLIP))
    if rows.select(pl.col("duration").median() < RELIABLE_SECONDS).item():
        opening = (
            f"Refused: the clips have no speaker ids, and most are shorter than {RELIABLE_SECONDS:g} s, "
            "which is too short to group them by voice."
        )
        raise BuildRefused(_listed(opening, _NAME_A_COLUMN, _CLIP_BY_CLIP))


def _positions(values: pl.Series, in_order: pl.Series) -> Indexes:
    return in_order.search_sorted(values).to_numpy().astype(np.int64)


def _listed(opening: str, *remedies: str) -> str:
    return "\n  ".join([opening, *remedies])
