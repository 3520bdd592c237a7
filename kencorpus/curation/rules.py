"""The rules that every export applies: invalid audio, copies, shared speakers and the duration cap."""

from contextlib import suppress

import polars as pl

from kencorpus.curation import leaks
from kencorpus.curation.validity import audio_faults, sound_flags
from kencorpus.errors import InputError
from kencorpus.ledgers import Decisions, decide
from kencorpus.ledgers.reasons import Rank
from kencorpus.options import Rules


def apply_rules(clips: pl.DataFrame, decisions: Decisions, rules: Rules) -> Decisions:
    """Decide afresh, given what other steps have decided. Applying the same rules twice changes nothing."""
    decisions = decisions.without("conflicts", "spans", "speakers").redo("audio", *audio_faults(clips, rules.repair))
    decisions = decisions.redo("sound", *sound_flags(uncut(clips)))
    valid = contenders(clips, decisions.without("copies"))
    decisions = decisions.add("conflicts", leaks.conflicts(valid, decisions))
    decisions = decisions.add("copies", leaks.copies(contenders(clips, decisions), decisions))
    decisions = decisions.add("spans", leaks.overlaps(contenders(clips, decisions)))
    if rules.speaker_overlap == "drop":
        decisions = decisions.add("speakers", leaks.shared_speakers(contenders(clips, decisions)))
    too_long = uncut(clips).filter(rules.is_too_long())
    return decisions.redo("cap", decide(too_long, "drop", "too_long", detail=f"the cap is {rules.max_duration:g} s"))


def uncut(clips: pl.DataFrame) -> pl.DataFrame:
    """Whole clips and pieces, without the clips that the pieces were cut from."""
    return clips.filter(~pl.col("id").is_in(clips["parent_id"].drop_nulls().implode()))


def contenders(clips: pl.DataFrame, decisions: Decisions) -> pl.DataFrame:
    """The rows that leak rules weigh: valid ones, in scope or not, that the user has not removed."""
    out = decisions.drops().filter((pl.col("rank") <= int(Rank.LEAK)) | (pl.col("step") == "user"))
    return uncut(clips).join(out, on="id", how="anti", maintain_order="left")


def survivors(clips: pl.DataFrame, decisions: Decisions) -> pl.DataFrame:
    return uncut(clips).join(decisions.drops(), on="id", how="anti", maintain_order="left")


def own_rule(clips: pl.DataFrame, table: pl.DataFrame, reason: str, condition: pl.Expr) -> pl.DataFrame:
    """Each clip's `id`, and whether a user's condition has `chosen` it, in `table` or among the rows already out."""
    try:
        matching = table.filter(condition)
    except (pl.exceptions.PolarsError, TypeError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"The rule {reason} must be a true-or-false Polars expression: {cause}") from error
    # A cut, a correction or a higher cap can bring those back. A condition may hold only for the table's own rows.
    with suppress(pl.exceptions.PolarsError):
        matching = pl.concat([matching, uncut(clips).filter(condition).join(table, on="id", how="anti")])
    return clips.select("id", chosen=pl.col("id").is_in(matching["id"].implode()))
