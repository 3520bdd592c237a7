"""What a user's Python code made of each row, stored by the row's audio so that it survives a change of id."""

import polars as pl

from kencorpus.curation.history.recognition import Recognition, is_same_cut
from kencorpus.curation.history.record import StoredRule
from kencorpus.ledgers.decisions import OwnRule
from kencorpus.ledgers.schema import SOURCE_HASH, SPAN_SLACK_SECONDS

# The audio that a result is about. `_start` and `_end` are set for a piece.
KEYS = {
    "_recording": SOURCE_HASH,
    "_start": pl.col("parent_offset"),
    "_end": pl.col("parent_offset") + pl.col("duration"),
}


def keyed(results: pl.DataFrame, clips: pl.DataFrame) -> pl.DataFrame:
    """Results by `id`, with the audio of those clips."""
    return results.join(clips.select("id", **KEYS), on="id", how="left", maintain_order="left")


def results_for(results: pl.DataFrame, clips: pl.DataFrame, recognition: Recognition, inherits: bool) -> pl.DataFrame:
    """The stored results of those `clips` that have one, under their present ids.

    If `results` has `_split`, only those for a clip's present split count. A piece with no result of its own `inherits`
    that of the recording that it was cut from, if it may.
    """
    values = [name for name in results.columns if name != "id" and not name.startswith("_")]
    rows = clips.select("id", _split="split", _has_audio=SOURCE_HASH.is_not_null())
    split = ["_split"] if "_split" in results.columns else []
    by_id = rows.join(results, on=["id", *split], maintain_order="left")
    if "_recording" not in results.columns:
        return by_id.select("id", *values)
    # Only the id can tell which row is meant where one side has no audio.
    by_id = by_id.filter(~pl.col("_has_audio") | pl.col("_recording").is_null())
    places = (
        recognition.positions(clips).rename(lambda name: name if name == "id" else f"_now_{name}").join(rows, on="id")
    )
    pairs = places.join(
        results.rename({"id": "_id"}), left_on=["_now_recording", *split], right_on=["_recording", *split]
    )
    is_of_a_whole = pl.col("_start").is_null()
    pairs = pairs.join(recognition.lengths, left_on="_now_recording", right_on="recording", how="left")
    has_its_cut = is_same_cut("_start", "_end", "_now_start", "_now_end")
    is_its_own = pl.when(is_of_a_whole).then("_now_is_whole").otherwise(has_its_cut).fill_null(False)
    lies_within = pl.col("_now_start") >= -SPAN_SLACK_SECONDS
    lies_within &= pl.col("_now_end") <= pl.col("_length") + SPAN_SLACK_SECONDS
    is_inside = is_of_a_whole & (pl.col("_now_same") | lies_within) & inherits
    pairs = pairs.filter(is_its_own | is_inside).sort(
        ~is_its_own, ~pl.col("_now_is_exact"), pl.col("id") != pl.col("_id")
    )
    return pl.concat([pairs.select("id", *values), by_id.select("id", *values)]).unique("id", keep="first")


def results_of_rule(clips: pl.DataFrame, decisions: pl.DataFrame, rule: OwnRule) -> StoredRule:
    """A clip that was cut has a result only if all its pieces have the same."""
    dropped = decisions.filter(step="user", reason=rule.qualified_reason, detail=rule.where)["id"]
    rows = clips.select("id", "parent_id", chosen=pl.col("id").is_in(dropped.implode()))
    chosen = pl.col("chosen")
    parents = (
        rows.drop_nulls("parent_id")
        .group_by(id="parent_id")
        .agg(chosen=pl.when(chosen.n_unique() == 1).then(chosen.first()))
    )
    results = rows.select("id", "chosen").update(parents, on="id", include_nulls=True).drop_nulls("chosen")
    return StoredRule("drop", rule.reason, rule.where, results=keyed(results, clips))


def results_of_column(clips: pl.DataFrame, name: str) -> StoredRule:
    return StoredRule("set", name, "", results=clips.select("id", name, **KEYS))
