"""Finds the rows of people who withdrew, and leaves only a nameless placeholder for each in the corpus."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import polars as pl

from kencorpus.curation.history.recognition import Recognition
from kencorpus.curation.history.record import GUARDED, SPEAKERS, History, id_digests, line_digests, speaker_digests
from kencorpus.curation.history.update import new_entries, with_fingerprints
from kencorpus.ledgers import Decisions
from kencorpus.ledgers.schema import PART, SPEAKER_OR_VOICE, WITHDRAWN, conform
from kencorpus.reports import Finding

NAME_IT_SOUNDS_LIKE = pl.col("detail").str.extract(r"^it sounds like (.*) in .*, with a similarity")

_WORD = r"[\w~-]+(?:\.[\w~-]+)*"


class Withdrawn(NamedTuple):
    rows: pl.DataFrame  # the source rows to erase
    overlapping: pl.DataFrame  # those of them that only hold part of a withdrawn clip, which each build finds again
    speakers: pl.Series  # digests of new ids under which a person who withdrew has come back


def find_withdrawn(clips: pl.DataFrame, recognition: Recognition, has_all_rows: bool) -> Withdrawn:
    """The source rows with withdrawn audio, and the other rows of a speaker who withdrew.

    Once rows are erased, it no longer shows that a `007` was here beside `7`. So that needs `has_all_rows`.
    """
    history = recognition.history
    rows = clips.filter(pl.col("parent_id").is_null(), pl.col("audio_fault").ne_missing(WITHDRAWN))
    rows = rows.with_columns(_id=id_digests(rows["id"]), _speaker=speaker_digests(rows["speaker"]))
    entries = recognition.entries.filter(~pl.col("only_touches"))
    is_gone = pl.col("is_withdrawn").any().over("hash") | history.is_of_a_withdrawn_speaker.all().over("hash")
    same = entries.filter("same").with_columns(is_gone=is_gone, was_theirs=history.is_of_a_withdrawn_speaker)
    known = rows.select("_speaker", hash="audio_hash").join(same, on="hash")
    old_ids, new_ids = _ids_of_withdrawn_people(known, history)
    if has_all_rows:
        respelled = history.respelled_speakers(rows["speaker"]).filter("is_withdrawn")
        # An id with audio that is known as someone else's is that person's.
        respelled = respelled.join(known.filter(~pl.col("is_gone")), left_on="speaker", right_on="_speaker", how="anti")
        new_ids = pl.concat([new_ids, respelled["speaker"]]).unique()

    def has_audio_in(table: pl.DataFrame) -> pl.Expr:
        return pl.col("audio_hash").is_in(table["hash"].implode()).fill_null(False)

    # Where one side has no audio, only the id and the speaker can tell.
    name = pl.struct(id="_id", speaker="_speaker")
    gone = history.recordings.filter("is_withdrawn").select("recording", name=pl.struct("id", "speaker"))
    is_named = name.is_in(gone["name"].implode()) & pl.col("audio_hash").is_null()
    is_named |= name.is_in(gone.filter(pl.col("recording").is_null())["name"].implode()) & ~has_audio_in(same)
    has_their_id = pl.col("_speaker").is_in(pl.concat([old_ids, new_ids]).implode()).fill_null(False)
    is_theirs = has_audio_in(same.filter("is_gone")) | is_named | has_their_id
    overlapping = rows.filter(has_audio_in(entries.filter("is_withdrawn")), ~is_theirs)
    return Withdrawn(pl.concat([rows.filter(is_theirs), overlapping]), overlapping, new_ids)


def _ids_of_withdrawn_people(known: pl.DataFrame, history: History) -> tuple[pl.Series, pl.Series]:
    """The withdrawn speaker ids that still mean those people, and any new ids that they have.

    Ids can shift, so their audio decides. `known` has each row's `_speaker`, and the `speaker` that its audio had.
    """
    withdrawn = history.speakers.filter("is_withdrawn")["speaker"]
    theirs = known.filter("was_theirs")
    others = known.filter(~pl.col("is_gone"))
    # One clip under another's id is a copy or a mistake. A new id has most of their audio, and nobody else's.
    totals = history.recordings.group_by("speaker").agg(total=pl.col("recording").n_unique())
    moves = theirs.drop_nulls("_speaker").group_by("speaker", "_speaker").agg(pl.col("recording").n_unique())
    moves = moves.join(totals, on="speaker").filter(2 * pl.col("recording") > pl.col("total"))
    staying = theirs.filter(pl.col("speaker") == pl.col("_speaker"))
    moves = moves.join(others, on="_speaker", how="anti").join(staying, on="speaker", how="anti")
    # An old id is free once they have left it for another, or all of someone else's rows have taken it.
    taken = others.filter(pl.col("_speaker").n_unique().over("speaker") == 1)["_speaker"]
    free = pl.concat([moves["speaker"], taken])
    free = free.filter(~free.is_in(theirs["_speaker"].implode()))
    free = pl.concat([free, others.filter(pl.col("speaker") == pl.col("_speaker"))["speaker"]])
    new_ids = moves["_speaker"].filter(~moves["_speaker"].is_in(withdrawn.implode())).unique()
    return withdrawn.filter(~withdrawn.is_in(free.implode())), new_ids


def with_withdrawal(recognition: Recognition, rows: pl.DataFrame, speakers: pl.Series, absent: pl.Expr) -> History:
    """The history with these withdrawn: source rows, digests of speaker ids, and the absent entries that match."""
    history = recognition.history
    entries = new_entries(rows.with_columns(is_withdrawn=True))
    linked = recognition.links.filter("same").join(rows, left_on="hash", right_on="audio_hash")["recording"]
    is_absent = ~pl.col("recording").is_in(recognition.links.filter("same")["recording"].implode())
    is_theirs = pl.col("recording").is_in(pl.concat([rows["audio_hash"], linked]).implode()) | (is_absent & absent)
    is_theirs = is_theirs.fill_null(False)
    has_the_id = pl.col("speaker").is_in(speakers.implode()).fill_null(False)
    marked = history.recordings.with_columns(
        is_withdrawn=pl.col("is_withdrawn") | is_theirs,
        has_reused_id=pl.when(has_the_id).then(~is_theirs & ~pl.col("is_withdrawn")).otherwise("has_reused_id"),
    )
    new = entries.join(marked, on=["recording", "id", "speaker"], how="anti", nulls_equal=True)
    people = conform(speakers.to_frame("speaker").with_columns(is_withdrawn=True), SPEAKERS)
    updated = replace(
        history, recordings=pl.concat([marked, new]), speakers=pl.concat([history.speakers, people]).unique()
    )
    return with_fingerprints(_without_their_data(updated), history, [(GUARDED, rows)], recognition.workspace)


def _without_their_data(history: History) -> History:
    opinions = without_withdrawn(history.opinions, history, "recording")
    erased = line_digests(history.opinions.join(opinions, on=["sha256", "line"], how="anti")).to_frame()
    rules = tuple(
        rule if rule.results is None else replace(rule, results=without_withdrawn(rule.results, history))
        for rule in history.rules
    )
    return replace(
        history, opinions=opinions, erased_lines=pl.concat([history.erased_lines, erased]).unique(), rules=rules
    )


def without_withdrawn(table: pl.DataFrame, history: History, recording: str = "_recording") -> pl.DataFrame:
    """The rows of a table that are about no withdrawn audio. A row that names no audio goes by its `id`."""
    entries = history.recordings.filter("is_withdrawn")
    audio = pl.col(recording) if recording in table.columns else pl.lit(None, pl.String)
    has_their_id = id_digests(table["id"]).is_in(entries["id"].implode())
    is_theirs = pl.when(audio.is_null()).then(has_their_id).otherwise(audio.is_in(entries["recording"].implode()))
    return table.filter(~is_theirs.fill_null(False))


def with_placeholders(clips: pl.DataFrame, decisions: Decisions, rows: pl.DataFrame) -> tuple[pl.DataFrame, Decisions]:
    """Each of `rows` keeps only its split and language, so that the ledger still balances. Its pieces go."""
    is_theirs = pl.coalesce("parent_id", "id").is_in(rows["id"].implode()) | pl.col("audio_fault").eq_missing(WITHDRAWN)
    numbered = clips.with_row_index("_place")
    others = numbered.filter(~is_theirs)
    placeholders = numbered.filter(is_theirs, pl.col("parent_id").is_null()).select(
        *("_place", "split", "language", pl.selectors.by_name(PART, require_all=False)),
        id=pl.format(f"{WITHDRAWN}~{{}}", pl.int_range(1, pl.len() + 1)),
        source_split="split",
        source_file=pl.lit(WITHDRAWN),
        duration=0.0,
        audio_fault=pl.lit(WITHDRAWN),
        audio_repairs=pl.lit([], pl.List(pl.String)),
    )
    made = decisions.frame.join(others, on="id", how="semi", maintain_order="left")
    # Another clip's flag may offer one of their texts.
    made = made.remove(pl.col("after").is_in(rows["raw_text"].drop_nulls().implode()), reason="shifted_labels")
    # Or it may say that it sounds like them.
    names_them = NAME_IT_SOUNDS_LIKE.is_in(rows.select(SPEAKER_OR_VOICE).to_series().implode())
    nameless = pl.lit("it sounds like held-out clips that were withdrawn")
    made = made.with_columns(detail=pl.when(names_them).then(nameless).otherwise("detail"))
    return pl.concat([others, placeholders], how="diagonal_relaxed").sort("_place").drop("_place"), Decisions(made)


def without_mentions(
    notices: Sequence[Finding], strays: pl.DataFrame, clips: pl.DataFrame, rows: pl.DataFrame
) -> tuple[tuple[Finding, ...], pl.DataFrame]:
    """The findings and the stray ledger entries, without what mentions these rows of `clips`."""
    theirs = clips.filter(pl.coalesce("parent_id", "id").is_in(rows["id"].implode()))
    others = clips.join(theirs, on="id", how="anti")
    private = (
        theirs.select(name).join(others, on=name, how="anti")[name] for name in ("speaker", "source_file", "raw_text")
    )
    names = pl.concat([theirs["id"], *private]).drop_nulls().unique()
    is_one_word = names.str.contains(f"^{_WORD}$")

    def mentions(text: pl.Expr) -> pl.Expr:
        words = text.str.extract_all(_WORD).list.eval(pl.element().is_in(names.filter(is_one_word).implode()))
        phrases = names.filter(~is_one_word & (names.str.len_chars() > 2)).to_list()
        return (words.list.any() | text.str.contains_any(pl.lit(phrases, pl.List(pl.String)))).fill_null(False)

    def without(table: pl.DataFrame) -> pl.DataFrame:
        texts = [mentions(pl.col(name)) for name, kind in table.schema.items() if kind == pl.String]
        return table.remove(pl.any_horizontal(texts)) if texts else table

    kept = []
    for notice in notices:
        is_named = pl.DataFrame({"message": [notice.message]}).select(mentions(pl.col("message"))).item()
        message = (
            "The details of this finding were erased, because they named withdrawn clips."
            if is_named
            else notice.message
        )
        kept.append(replace(notice, message=message, evidence=without(notice.evidence)))
    return tuple(kept), without(strays)
