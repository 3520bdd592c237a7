"""Tells which clips of a table sound the same, by the fingerprints in the cache and then by their samples."""

from collections.abc import Callable, Set
from contextlib import suppress
from functools import partial
from itertools import compress

import numpy as np
import polars as pl
import xxhash

from kencorpus.audio.comparison import differ
from kencorpus.audio.sound import SAMPLE_RATE, Samples, Sound
from kencorpus.base.files import parquet_bytes, write_atomically
from kencorpus.ledgers.schema import MATCHED, SOURCE_HASH, conform
from kencorpus.scanner.clip_audio import ClipStream, read_clips
from kencorpus.scanner.fingerprints import Fingerprint, Fingerprints, FingerprintStore
from kencorpus.scanner.matching import MATCHER_VERSION, Prefilter, is_matchable, matching_pairs
from kencorpus.scanner.units import in_batches
from kencorpus.scanner.workspace import Workspace

_FOREIGN = "~"  # starts the names of fingerprints from elsewhere, as no hash does
_BATCH_SECONDS = 1800  # of pairs whose samples are in memory at once
_MOST_RELATIVES = 500  # each is paired with all the others, so the work grows with the square of this


def with_matches(clips: pl.DataFrame, workspace: Workspace, *others: Workspace) -> pl.DataFrame:
    """The clip table with `sound_id` and `sound_overlaps`. The same recordings are never matched twice in one cache.

    `others` are further workspaces in which some of the clips were scanned.
    """
    hashes = _hashes(clips)

    def match() -> tuple[pl.DataFrame, bool]:
        prints = fingerprints_of(clips, workspace, *others)
        pairs, read_all = _checked_by_samples(matching_pairs(prints), clips, workspace)
        return _matches(hashes, prints, pairs), read_all and len(prints.names) == len(hashes)

    return _joined(clips, _remembered(hashes, match, workspace))


def matches_elsewhere(
    clips: pl.DataFrame, names: Set[str], known: Callable[[], Fingerprints], workspace: Workspace
) -> pl.DataFrame:
    """Each `hash` of a clip table that shares sound with an `other` recording, of those with these names.

    They are the `same` if neither has any other sound. Adding `offset` to a time in the clip gives the other's time.
    """
    hashes = _hashes(clips)
    key = pl.concat([hashes, pl.Series([_FOREIGN, *sorted(names)])])
    return _remembered(key, lambda: _pairs_with(clips, known(), workspace), workspace)


def fingerprints_of(clips: pl.DataFrame, workspace: Workspace, *others: Workspace) -> Fingerprints:
    """The fingerprint of each recording of a clip table. Audio is read only for those that no cache has."""
    missing = set(_hashes(clips))
    found = workspace.fingerprints.read(missing)
    missing -= found.keys()
    opened = [FingerprintStore(cache, read_only=True) for cache in workspace.opened_caches]
    for store in (*(other.fingerprints for other in others), *opened):
        if missing:
            copied = store.read(missing)
            workspace.fingerprints.add(Fingerprints.of(copied))
            found |= copied
            missing -= copied.keys()
    if missing:
        found |= _from_audio(clips.filter(SOURCE_HASH.is_in(list(missing))), workspace)
    return Fingerprints.of(found)


def matched_in(clips: pl.DataFrame, known: Fingerprints, workspace: Workspace) -> pl.Series:
    """Whether each row of a clip table shares its sound, or part of it, with a recording of `known`."""
    matched = _pairs_with(clips, known, workspace)[0]["hash"]
    return clips.select(SOURCE_HASH.is_in(matched.implode()).fill_null(False)).to_series()


def _remembered(names: pl.Series, match: Callable[[], tuple[pl.DataFrame, bool]], workspace: Workspace) -> pl.DataFrame:
    """`match` also says whether it had every fingerprint. Only then is its result kept."""
    name = f"matches-v{MATCHER_VERSION}-{xxhash.xxh3_128_hexdigest(names.str.join().item().encode())}.parquet"
    for store in (workspace.fingerprints, *map(FingerprintStore, workspace.opened_caches)):
        with suppress(OSError, pl.exceptions.PolarsError):
            return pl.read_parquet((store.folder / name).read_bytes())
    matches, is_complete = match()
    if is_complete:
        write_atomically(workspace.fingerprints.folder / name, parquet_bytes(matches))
    return matches


def _pairs_with(clips: pl.DataFrame, known: Fingerprints, workspace: Workspace) -> tuple[pl.DataFrame, bool]:
    """Also says whether every clip had a fingerprint."""
    likely = set(_hashes(clips))
    prefilter = Prefilter(known)
    for part in workspace.fingerprints.parts(frozenset(likely)):
        likely.difference_update(compress(part.names, ~prefilter.may_match(part)))
    own = fingerprints_of(clips.filter(SOURCE_HASH.is_in(list(likely))), workspace)
    foreign = {_FOREIGN + name: each for name, each in known.items()}
    pairs = _with_offsets(matching_pairs(Fingerprints.of(dict(own.items()) | foreign)))
    pairs = pairs.filter(~pl.col("name").str.starts_with(_FOREIGN), pl.col("other").str.starts_with(_FOREIGN))
    pairs = pairs.select("same", pl.col("other").str.strip_prefix(_FOREIGN), hash="name", offset="offset")
    return pairs, len(own.names) == len(likely)


def _with_offsets(pairs: pl.DataFrame) -> pl.DataFrame:
    """Adding `offset` to a time in `name` gives the time in `other`."""
    mirrored = pairs.select(name="other", other="name", other_start="start")
    pairs = pairs.join(mirrored, on=["name", "other"], maintain_order="left")
    return pairs.with_columns(offset=pl.col("other_start") - pl.col("start"))


def _hashes(clips: pl.DataFrame) -> pl.Series:
    return clips.select(hash=SOURCE_HASH).to_series().drop_nulls().unique().sort()


def _recordings(clips: pl.DataFrame) -> pl.DataFrame:
    """One row for each whole recording, with its hash as its `id`."""
    recordings = clips.with_columns(id=SOURCE_HASH, audio_hash=SOURCE_HASH, parent_offset=pl.lit(None, pl.Float64))
    return recordings.sort(pl.col("audio_file").is_null(), maintain_order=True).unique("id", keep="first")


def _from_audio(clips: pl.DataFrame, workspace: Workspace) -> dict[str, Fingerprint]:
    """A recording that can no longer be read gets no fingerprint, so it is reported as not compared."""
    work = partial(_fingerprint_clips, workspace.fingerprints if workspace.workers_see_cache else None)
    prints, _ = read_clips(_recordings(clips), work, workspace, "Fingerprinting audio")
    return prints


def _fingerprint_clips(store: FingerprintStore | None, stream: ClipStream) -> dict[str, Fingerprint]:
    prints = {request.audio_hash: Fingerprint.of(Sound(samples, SAMPLE_RATE)) for request, samples in stream}
    if store:
        store.add(Fingerprints.of(prints))
    return prints


def _checked_by_samples(pairs: pl.DataFrame, clips: pl.DataFrame, workspace: Workspace) -> tuple[pl.DataFrame, bool]:
    """Two recordings stay the `same` only if their samples agree too. Also says whether all of those could be read."""
    same = _with_offsets(pairs).filter("same", pl.col("name") < pl.col("other"))
    if same.is_empty():
        return pairs, True
    recordings = _recordings(clips)
    places = recordings.select("audio_file", "row_group", "duration", name="id")
    same = same.join(places, on="name").sort("audio_file", "row_group", "name", "other")
    different = []
    read_all = True
    copy_of: dict[str, str] = {}

    def original(name: str) -> str:
        while name in copy_of:
            name = copy_of[name]
        return name

    # Two copies of a third need no comparing, so a hundred copies cost a hundred comparisons.
    rows = same.select("name", "other", "offset", "duration").iter_rows()
    unsettled = ((row[:3], row[3]) for row in rows if original(row[0]) != original(row[1]))
    for batch in in_batches(unsettled, _BATCH_SECONDS):
        wanted = recordings.filter(pl.col("id").is_in([name for pair in batch for name in pair[:2]]))
        samples, faults = read_clips(wanted, _samples_by_id, workspace, "Comparing copies")
        read_all = read_all and not faults
        for name, other, offset in batch:
            first, last = sorted((original(name), original(other)))
            if first == last:
                continue
            if name in samples and other in samples and differ(samples[name], samples[other], -offset):
                different += [name + other, other + name]
            else:
                copy_of[last] = first
    is_different = (pl.col("name") + pl.col("other")).is_in(pl.Series(different, dtype=pl.String).implode())
    checked = pairs.with_columns(same=pl.col("same") & ~is_different)
    return pl.concat([checked, _implied_pairs(pairs.filter("same"), checked)]) if different else checked, read_all


def _implied_pairs(alike: pl.DataFrame, checked: pl.DataFrame) -> pl.DataFrame:
    """Recordings whose fingerprints are `alike` only through a third still overlap, whatever their samples say.

    Without this, a copy of a copy of a test clip could stay in train.
    """
    relatives = _groups(alike).rename({"hash": "name", "sound_id": "family"})
    is_parted = pl.col("name").is_in(alike.join(checked.filter(~pl.col("same")), ["name", "other"])["name"].implode())
    relatives = relatives.filter(is_parted.any().over("family"), pl.len().over("family") <= _MOST_RELATIVES)
    extents = alike.group_by("name").agg(pl.col("start").min(), pl.col("end").max())
    every = relatives.join(extents, on="name").join(relatives.rename({"name": "other"}), on="family")
    implied = every.filter(pl.col("name") != pl.col("other")).join(checked, on=["name", "other"], how="anti")
    return implied.with_columns(same=False).select(checked.columns).sort("name", "other")


def _samples_by_id(stream: ClipStream) -> dict[str, Samples]:
    # A span is copied, so that it does not keep its whole recording in memory.
    return {request.key: samples.copy() for request, samples in stream}


def _matches(hashes: pl.Series, prints: Fingerprints, pairs: pl.DataFrame) -> pl.DataFrame:
    """`hash` and the columns of MATCHED, for each recording that has a match or could have none."""
    names = pl.Series("hash", prints.names, pl.String).filter(pl.Series(is_matchable(prints)))
    groups = _groups(pairs.filter("same"))
    unmatchable = hashes.filter(~hashes.is_in(pl.concat([names, pairs["name"]]).implode())).to_frame()

    def sound_id(column: str) -> pl.Expr:
        return pl.col(column).replace(groups["hash"], groups["sound_id"])

    partial = pairs.filter(sound_id("name") != sound_id("other"))
    overlaps = partial.group_by(hash="name", maintain_order=True).agg(
        sound_overlaps=pl.struct(sound_id("other").alias("sound_id"), "start", "end")
    )
    matched = (
        pl.concat([groups.select("hash"), overlaps.select("hash")]).unique().with_columns(sound_id=sound_id("hash"))
    )
    table = pl.concat([matched.join(overlaps, on="hash", how="left"), unmatchable], how="diagonal")
    return conform(table, {"hash": pl.String, **MATCHED})


def _groups(pairs: pl.DataFrame) -> pl.DataFrame:
    """Each `hash` that pairs connect, with the least one that it is connected to as its `sound_id`."""
    names = pairs["name"].unique().sort()
    ones, others = (names.search_sorted(pairs[column]).to_numpy() for column in ("name", "other"))
    least = np.arange(len(names))
    while (least[ones] != least[others]).any():
        np.minimum.at(least, least[ones], least[others])
        np.minimum.at(least, ones, least[others])
        least = least[least]
    return pl.DataFrame({"hash": names, "sound_id": names[least]})


def _joined(clips: pl.DataFrame, matches: pl.DataFrame) -> pl.DataFrame:
    rows = clips.select(hash=SOURCE_HASH).join(
        matches.with_columns(is_listed=True), "hash", "left", maintain_order="left"
    )
    found = rows.select("sound_overlaps", sound_id=pl.when("is_listed").then("sound_id").otherwise("hash"))
    return clips.with_columns(found)
