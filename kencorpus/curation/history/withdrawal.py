"""Finds the rows of people who withdrew, and leaves only a nameless placeholder for each in the corpus."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from kencorpus.curation.history.recognition import Recognition
from kencorpus.curation.history.record import GUARDED, SPEAKERS, History, id_digests, speaker_digests
from kencorpus.curation.history.update import new_entries, with_fingerprints
from kencorpus.ledgers import Decisions
from kencorpus.ledgers.schema import PART, WITHDRAWN, conform
from kencorpus.reports import Finding

_WORD = r"[\w~-]+(?:\.[\w~-]+)*"


def withdrawn_rows(clips: pl.DataFrame, recognition: Recognition) -> pl.DataFrame:
    """The source rows with withdrawn audio, and the other rows of a speaker who withdrew."""
    history = recognition.history
    rows = clips.filter(pl.col("parent_id").is_null(), pl.col("audio_fault").ne_missing(WITHDRAWN))
    rows = rows.with_columns(_id=id_digests(rows["id"]), _speaker=speaker_digests(rows["speaker"]))
    people = history.speakers.filter("is_withdrawn")["speaker"].implode()
    entries = recognition.entries.filter(~pl.col("is_slight")).with_columns(
        is_theirs=pl.col("speaker").is_in(people).fill_null(False) & ~pl.col("is_namesake")
    )
    entries = entries.with_columns(pl.col("is_theirs") & pl.col("same"))

    def has_entry(condition: pl.Expr) -> pl.Expr:
        return pl.col("audio_hash").is_in(entries.filter(condition)["hash"].implode()).fill_null(False)

    gone = history.recordings.filter("is_withdrawn")
    by_audio = has_entry(pl.col("is_withdrawn")) | (
        pl.col("audio_hash").is_null() & pl.col("_id").is_in(gone["id"].implode())
    )
    is_theirs = has_entry(pl.col("is_theirs"))
    is_anothers = has_entry(pl.col("same")) & ~is_theirs & ~by_audio
    # Speaker ids can shift. An id is free once the person's own audio has another, or another's audio has this one.
    now = rows.select("_speaker", hash="audio_hash").join(entries.filter("is_theirs"), on="hash")
    is_free = pl.col("_speaker").is_in(now.drop_nulls("_speaker")["speaker"].implode()) | is_anothers.any().over(
        "_speaker"
    )
    has_their_id = is_theirs.any().over("_speaker") | (pl.col("_speaker").is_in(people) & ~is_free)
    by_speaker = is_theirs | (pl.col("_speaker").is_not_null() & has_their_id & ~is_anothers)
    # A clip that only holds part of a withdrawn one is found again by each build, and passes nothing on to others.
    is_only_overlapping = (
        ~by_speaker & has_entry(pl.col("is_withdrawn")) & ~has_entry(pl.col("is_withdrawn") & pl.col("same"))
    )
    rows = rows.with_columns(_is_of_speaker=by_speaker, _is_only_overlapping=is_only_overlapping)
    return rows.filter(by_audio | pl.col("_is_of_speaker"))


def with_withdrawal(recognition: Recognition, rows: pl.DataFrame, speakers: pl.Series) -> History:
    """The history with these source rows and speaker ids withdrawn, and nothing of theirs but digests."""
    history = recognition.history
    people = speaker_digests(speakers).drop_nulls().unique()
    entries = new_entries(rows.with_columns(is_withdrawn=True))
    hashes = pl.concat(
        [
            rows["audio_hash"],
            recognition.links.filter("same").join(rows, left_on="hash", right_on="audio_hash")["recording"],
        ]
    )
    is_absent = ~pl.col("recording").is_in(recognition.links["recording"].implode())
    is_theirs = pl.col("recording").is_in(hashes.implode()) | (is_absent & pl.col("speaker").is_in(people.implode()))
    marked = history.recordings.with_columns(is_withdrawn=pl.col("is_withdrawn") | is_theirs.fill_null(False))
    new = entries.join(marked, on=["recording", "id"], how="anti", nulls_equal=True)
    recordings = pl.concat([marked, new]).with_columns(is_namesake=pl.col("is_namesake") & ~pl.col("is_withdrawn"))
    gone = recordings.filter("is_withdrawn")
    withdrawn = conform(people.to_frame("speaker").with_columns(is_withdrawn=True), SPEAKERS)
    rules = [
        rule if rule.results is None else replace(rule, results=without_withdrawn(rule.results, gone))
        for rule in history.rules
    ]
    updated = replace(
        history,
        recordings=recordings,
        speakers=pl.concat([history.speakers, withdrawn]).unique(),
        opinions=without_withdrawn(history.opinions, gone, "recording"),
        rules=tuple(rules),
    )
    return with_fingerprints(updated, history, [(GUARDED, rows)], recognition.workspace)


def without_withdrawn(table: pl.DataFrame, entries: pl.DataFrame, recording: str = "_recording") -> pl.DataFrame:
    """The rows of a table that are about none of these entries. A row that names no audio goes by its `id`."""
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
    return pl.concat([others, placeholders], how="diagonal_relaxed").sort("_place").drop("_place"), Decisions(made)


def without_mentions(
    notices: Sequence[Finding], strays: pl.DataFrame, clips: pl.DataFrame, rows: pl.DataFrame
) -> tuple[tuple[Finding, ...], pl.DataFrame]:
    """The findings and the stray ledger entries, less what tells of these rows of `clips`."""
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
        return (words.list.any() | text.str.contains_any(phrases)).fill_null(False)

    def without(table: pl.DataFrame) -> pl.DataFrame:
        texts = [mentions(pl.col(name)) for name, kind in table.schema.items() if kind == pl.String]
        return table.remove(pl.any_horizontal(texts)) if texts else table

    kept = []
    for notice in notices:
        is_named = pl.DataFrame({"message": [notice.message]}).select(mentions(pl.col("message"))).item()
        message = "Its details were erased with the withdrawn clips." if is_named else notice.message
        kept.append(replace(notice, message=message, evidence=without(notice.evidence)))
    return tuple(kept), without(strays)
