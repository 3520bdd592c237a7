"""Ties each reviewer's decision to the audio that it is about, and finds that audio again in a later corpus."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, fields
from itertools import starmap
from pathlib import PureWindowsPath
from typing import NamedTuple

import polars as pl

from kencorpus.curation.history.recognition import Recognition, is_same_cut
from kencorpus.curation.history.record import OPINIONS, SAME_LINE
from kencorpus.curation.reviews.file import Opinion, ReviewFile, text_hash
from kencorpus.ledgers import Ledger
from kencorpus.ledgers.schema import DUPLICATE_ID_SUFFIX, HAND_EDIT, SOURCE_HASH, SPAN_SLACK_SECONDS, conform
from kencorpus.sources.tables.parsing import AUDIO_NAME

_ANCHOR = ("recording", "start", "end", "source_text_hash")


class Found(NamedTuple):
    """Each of `opinions` has the `clip` that it is about, or null. `is_recognised` says that the audio matched.

    `stretches` pairs a `clip` with each opinion about another cut of some of its audio.
    """

    opinions: pl.DataFrame
    stretches: pl.DataFrame


def opinions_of(files: Sequence[ReviewFile]) -> pl.DataFrame:
    rows = [asdict(opinion) for file in files for opinion in file.opinions]
    return conform(pl.DataFrame(rows, infer_schema_length=None), OPINIONS)


def as_opinions(table: pl.DataFrame) -> list[Opinion]:
    return list(starmap(Opinion, table.select(field.name for field in fields(Opinion)).iter_rows()))


def anchored_to(opinions: pl.DataFrame, clips: pl.DataFrame, entries: pl.DataFrame) -> pl.DataFrame:
    """Gives each opinion that has none the audio of its clip: the one with its hash, or if it has none, with its id."""
    waiting = opinions.with_row_index("_row").filter(pl.col("recording").is_null())
    if waiting.is_empty():
        return opinions
    ids = _resolve_ids(clips, set(waiting["id"]))
    waiting = waiting.select(
        "_row", "audio_hash", named=pl.col("id").replace_strict(ids, default=None, return_dtype=pl.String)
    )
    by_hash = waiting.join(clips.select("id", "audio_hash"), on="audio_hash")
    by_hash = by_hash.sort(pl.col("id").ne_missing(pl.col("named")), "id").unique("_row", keep="first")
    by_id = waiting.filter(audio_hash="").select("_row", id="named")
    found = pl.concat([by_hash.select("_row", "id"), by_id]).join(before_reviews(clips, entries), on="id")
    anchors = found.select(
        "_row",
        recording=SOURCE_HASH,
        start="parent_offset",
        end=pl.col("parent_offset") + pl.col("duration"),
        source_text_hash=pl.Series(map(text_hash, found["raw_text"]), dtype=pl.String),
    )
    return opinions.with_row_index("_row").update(anchors, on="_row").drop("_row")


def anchored_as_seen(opinions: pl.DataFrame, build: Ledger, recognition: Recognition) -> pl.DataFrame:
    """Uses the ids and pieces of the build that was reviewed.

    If a line gives only an id, and that clip's audio has left the corpus, it is about the clip that has the id now.
    """
    anchored = anchored_to(opinions, build.clips, build.qualified.table)
    is_here = pl.col("recording").is_in(recognition.links["recording"].implode())
    is_sure = (pl.col("audio_hash") != "") | is_here | opinions["recording"].is_not_null()
    return anchored.with_columns(pl.when(is_sure).then(name) for name in _ANCHOR)


def with_earlier_anchors(named: pl.DataFrame, carried: pl.DataFrame) -> pl.DataFrame:
    """A line that was applied before is still about the same audio, whichever clip has its id by now."""
    return named.update(carried.select(*SAME_LINE, *_ANCHOR).unique(SAME_LINE), on=SAME_LINE)


def with_rounds_of_edits(named: pl.DataFrame, carried: pl.DataFrame) -> pl.DataFrame:
    """Each edit by hand is a new round, which no review file knows of. A later line must not be overruled by it."""
    cut = ["recording", "start"]
    edits = carried.filter(pl.col("file").str.ends_with(HAND_EDIT)).drop_nulls("recording")
    edits = edits.group_by(cut).agg(_edited=pl.col("round").max())
    applied = carried.group_by(SAME_LINE).agg(_applied=pl.col("round").max())
    rows = named.join(edits, cut, "left", nulls_equal=True).join(applied, SAME_LINE, "left")
    is_new = ~pl.col("sha256").is_in(carried["sha256"].implode())
    least = pl.when(pl.col("_edited").is_not_null()).then(pl.coalesce("_applied", pl.when(is_new).then("_edited")))
    return rows.with_columns(round=pl.max_horizontal("round", least)).select(*OPINIONS)


def not_superseded(carried: pl.DataFrame, named: pl.DataFrame) -> pl.DataFrame:
    """A file that is named again replaces its earlier lines, but only for clips that still get a decision.

    A reviewer removes their own decision with a line that has their name and no decision.
    """
    clip = pl.struct(pl.coalesce("recording", "id"), "start")
    is_renewed = pl.col("sha256").is_in(_earlier_versions(carried, named))
    deciding = pl.concat([named.filter(pl.col("decision") != ""), carried.filter(~is_renewed)])
    latest = deciding.group_by(_clip=clip).agg(_round=pl.col("round").max())
    earliest = named.group_by(_clip=clip).agg(_first=pl.col("round").min())
    rows = carried.with_columns(_clip=clip).join(latest, "_clip", "left").join(earliest, "_clip", "left")
    # A later round starts from the text that the earlier one left, so that one is still needed.
    is_replaced = is_renewed & pl.col("_round").is_not_null() & ~(pl.col("_first") > pl.col("round")).fill_null(False)
    is_replaced |= is_renewed & (pl.col("decision") == "") & pl.col("_first").is_not_null()
    removals = _with_reviewers(named.filter(decision="")).filter(pl.col("_reviewer") != "")
    if removals.height:
        line = pl.struct(clip.alias("_clip"), "round", "_reviewer")
        rows = _with_reviewers(rows)
        is_replaced |= is_renewed & line.is_in(removals.select(line).to_series().implode())
    return rows.filter(~is_replaced, ~pl.col("sha256").is_in(named["sha256"].implode())).select(*OPINIONS)


def _with_reviewers(opinions: pl.DataFrame) -> pl.DataFrame:
    names = [opinion.reviewer for opinion in as_opinions(opinions)]
    return opinions.with_columns(_reviewer=pl.Series(names, dtype=pl.String))


def _earlier_versions(carried: pl.DataFrame, named: pl.DataFrame) -> list[str]:
    """The digests of the carried files that have the name of a new one, unless different people signed the two."""
    new_files = _reviewers_by_file(named)
    return [
        digest
        for (name, digest), people in _reviewers_by_file(carried).items()
        for (new_name, _), new_people in new_files.items()
        if name == new_name and (people & new_people or not people or not new_people)
    ]


def _reviewers_by_file(opinions: pl.DataFrame) -> dict[tuple[str, str], set[str]]:
    """By each file's name and digest. The page puts the reviewer's name into the file's, so its case is ignored too."""
    reviewers: dict[tuple[str, str], set[str]] = defaultdict(set)
    for opinion in as_opinions(opinions.unique(["file", "sha256", "remarks"])):
        reviewers[opinion.file.casefold(), opinion.sha256] |= {opinion.reviewer} - {""}
    return reviewers


def find_clips(opinions: pl.DataFrame, clips: pl.DataFrame, recognition: Recognition) -> Found:
    """`clips` have the source's texts."""
    rows = opinions.with_row_index("_row").with_columns(sound=pl.coalesce("recording", "audio_hash"))
    places = recognition.positions(clips).rename({"id": "clip", "start": "_start", "end": "_end"})
    pairs = rows.join(places, left_on="sound", right_on="recording")
    texts = clips.filter(pl.col("id").is_in(pairs["clip"].implode()))
    hashes = pl.Series(map(text_hash, texts["raw_text"]), dtype=pl.String)
    pairs = pairs.join(texts.select(clip="id", _text=hashes, _is_piece=pl.col("parent_id").is_not_null()), on="clip")
    has_its_cut = is_same_cut("start", "end", "_start", "_end")
    is_its_clip = pl.when(pl.col("start").is_null()).then("is_whole").otherwise(has_its_cut)
    has_its_text = pl.col("_text").eq_missing(pl.col("source_text_hash"))
    same = pairs.filter(is_its_clip)
    # Of one recording under two labels, a decision on one never passes to the other if that has its own.
    same = same.filter(
        has_its_text | ~has_its_text.any().over("clip") | (pl.col("is_exact") & (pl.col("clip") == pl.col("id")))
    )
    order = (~pl.col("is_exact"), ~has_its_text, pl.col("clip") != pl.col("id"), "clip")
    best = same.sort(*order).unique("_row", keep="first").select("_row", "clip")
    # With none of its audio here, an opinion goes by its id, unless the sound shows that clip to be another.
    lost = rows.join(pairs, on="_row", how="anti")
    ids = _resolve_ids(clips, set(lost["id"]))
    lost = lost.with_columns(clip=pl.col("id").replace_strict(ids, default=None, return_dtype=pl.String))
    comparable = recognition.history.recordings.drop_nulls("fingerprint")["recording"].implode()
    is_another = pl.col("sound").is_in(comparable) & pl.col("clip").is_in(clips.drop_nulls("sound_id")["id"].implode())
    by_id = lost.filter(~is_another.fill_null(False)).select("_row", "clip", is_recognised=False)
    found = rows.join(pl.concat([best.with_columns(is_recognised=True), by_id]), "_row", "left", maintain_order="left")
    pairs = pairs.join(recognition.lengths, left_on="sound", right_on="recording", how="left")
    shared = pl.min_horizontal("_end", pl.coalesce("end", "_length")) - pl.max_horizontal("_start", "start", 0)
    stretches = pairs.join(best, on="_row", how="anti").filter(pl.col("start").is_not_null() | ~pl.col("same"))
    stretches = stretches.filter(pl.col("_start").is_not_null(), shared > SPAN_SLACK_SECONDS).sort("_row")
    found = found.with_columns(is_here=pl.col("_row").is_in(pairs["_row"].implode()))
    return Found(found, stretches)


def before_reviews(clips: pl.DataFrame, entries: pl.DataFrame) -> pl.DataFrame:
    """With the text that each clip had before any reviewer corrected it."""
    edits = entries.filter(action="edit", reason="review").select("id", raw_text="before")
    return clips.update(edits, on="id", include_nulls=True)


def _resolve_ids(clips: pl.DataFrame, given: set[str]) -> dict[str, str]:
    """The clip that each id means. A typed one may be the name or path of the clip's file."""
    if not given:
        return {}
    written = pl.col("_written")
    clips = clips.with_columns(
        _written=pl.col("id").str.normalize("NFC").str.replace_all(r"\s+", " ").str.strip_chars()
    )
    named = clips.filter(written.is_unique() | (written == pl.col("id"))).filter(written.is_in(list(given)))
    found = dict(named.select("_written", "id").iter_rows())
    paths = {name: PureWindowsPath(name) for name in given - found.keys() if AUDIO_NAME.search(name)}
    stems = clips.select("id", "audio_file", "audio_hash", stem=written.str.replace(DUPLICATE_ID_SUFFIX, "")).sort("id")
    same_name = stems.filter(pl.col("stem").is_in([path.stem for path in paths.values()])).rows_by_key("stem")
    return found | {name: clip for name, path in paths.items() if (clip := _clip_at(path, same_name[path.stem]))}


def _clip_at(path: PureWindowsPath, same_name: Sequence[tuple[str, str | None, str | None]]) -> str | None:
    """Where different recordings share a name, only their folders can tell which is meant."""
    there = [row for row in same_name if PureWindowsPath(row[1] or "").parts[-len(path.parts) :] == path.parts]
    meant = there or same_name
    return meant[0][0] if len({audio_hash for _, _, audio_hash in meant}) == 1 else None
