"""Notices when a rule of the user no longer drops the recordings that it dropped in the last build."""

import polars as pl

from kencorpus.audits.remedies import build_with
from kencorpus.curation.history.record import id_digests, speaker_digests
from kencorpus.curation.own_rules import DropRows, definitions_of, sql_columns
from kencorpus.curation.state import State
from kencorpus.errors import counted, name_some, shell_quote
from kencorpus.ledgers.built import StoredBuild
from kencorpus.ledgers.schema import RECORDING, SOURCE_HASH
from kencorpus.reports import Finding

RETURNED_ROWS = "returned_rows"

# The columns that change when files or speakers are renamed.
_NAME_COLUMNS = frozenset({"id", "parent_id", "speaker", "source_file", "source_row", "audio_file"})


def returned_rows(state: State) -> list[Finding]:
    """Reports the kept clips that a rule dropped in an earlier build, if that rule is unchanged.

    The finding fails, which refuses the build, if the rule stopped matching because a clip or its speaker was renamed.
    """
    if not state.settings.drop:
        return []
    builds = [state.replaces, *map(StoredBuild.find_complete, state.workspace.earlier_builds)]
    rules = _rules(state)
    each = [_dropped_by(rules, build) for build in builds if build and build.has_ledger and build.settings.drop]
    if not each:
        return []
    drops = pl.concat(each)
    earlier = state.recognition.entries.filter("same").join(drops, on="recording")
    kept = state.table.filter(SOURCE_HASH.is_in(earlier["hash"].implode()))
    if kept.is_empty():
        return []
    source_ids = kept.select(pl.coalesce("parent_id", "id")).to_series()
    now = kept.select(clip="id", hash=SOURCE_HASH, id=id_digests(source_ids), speaker=speaker_digests(kept["speaker"]))
    # To give a clip the speaker id that it lacked is a repair, and not a new name.
    has_its_speaker = pl.col("speaker_right").is_null() | pl.col("speaker").eq_missing(pl.col("speaker_right"))
    has_its_names = (pl.col("id") == pl.col("id_right")) & has_its_speaker
    pairs = now.join(earlier, on="hash").group_by("clip", "rule")
    rows = pairs.agg(is_renamed=pl.col("reads_names").any() & ~has_its_names.any())
    rows = rows.rename({"clip": "id"}).sort("id", "rule")
    renamed = rows.filter("is_renamed")
    return [_failure(renamed.drop("is_renamed")) if renamed.height else _warning(rows.drop("is_renamed"))]


def _failure(rows: pl.DataFrame) -> Finding:
    names = rows["rule"].unique().sort()
    clips = rows["id"].unique(maintain_order=True)
    message = (
        f"Your {_named(names)} dropped {counted(len(clips), 'clip')} in an earlier build, and would not now, "
        f"because an id or a speaker id has changed: {name_some(clips)}."
    )
    remedy = (
        f"To drop them again, run {_redefinition(names)}, with a CONDITION that uses the new names. "
        f"To keep them, switch the rule off with {_redefinition(names, 'FALSE')}."
    )
    return Finding(RETURNED_ROWS, "failed", len(clips), message, remedy, rows)


def _warning(rows: pl.DataFrame) -> Finding:
    names = rows["rule"].unique().sort()
    clips = rows["id"].unique(maintain_order=True)
    message = (
        f"This build keeps {counted(len(clips), 'clip')} that your {_named(names)} dropped in an earlier build: "
        f"{name_some(clips)}."
    )
    remedy = f"To drop them again, run {_redefinition(names)}, with a CONDITION that is true for them."
    return Finding(RETURNED_ROWS, "warning", len(clips), message, remedy, rows)


def _named(names: pl.Series) -> str:
    return f"rule{'s' * (len(names) > 1)} {name_some(names)}"


def _redefinition(names: pl.Series, condition: str = '"CONDITION"') -> str:
    return build_with(" ".join(f"--drop {shell_quote(name)}={condition}" for name in names))


def _rules(state: State) -> pl.DataFrame:
    """Each of the user's rules, with the `detail` that its ledger entries have."""
    name_columns = set(_NAME_COLUMNS)
    for column in definitions_of(state.steps):
        if column.kind == "set" and name_columns.intersection(sql_columns(column.sql)):
            name_columns.add(column.name)
    rows = [
        (step.reason, step.rule.where, not name_columns.isdisjoint(sql_columns(step.sql)))
        for step in state.steps
        if isinstance(step, DropRows)
    ]
    schema = {"rule": pl.String, "detail": pl.String, "reads_names": pl.Boolean}
    return pl.DataFrame(rows, schema, orient="row").unique()


def _dropped_by(rules: pl.DataFrame, build: StoredBuild) -> pl.DataFrame:
    """Each `recording` that one of these rules dropped in a build, if none of its copies or pieces was kept there."""
    ledger = build.ledger
    entries = ledger.table.select("id", "detail", rule="reason").join(rules, on=["rule", "detail"])
    lost = ledger.outcomes.filter((pl.col("outcome") != "kept").all().over(RECORDING))
    return lost.select("id", recording=SOURCE_HASH).join(entries, on="id").select("recording", "rule", "reads_names")
