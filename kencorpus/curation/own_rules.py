"""The steps that run a user's own Python: rules that drop rows, and columns. A recipe stores their results by row."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
import polars as pl

from kencorpus.audio.sound import Floats
from kencorpus.curation.rules import uncut
from kencorpus.curation.state import State, Step, Topic, in_memory_only, with_rules, with_settings
from kencorpus.errors import InputError, counted, name_some
from kencorpus.ledgers import Decisions, decide
from kencorpus.ledgers.decisions import OwnRule
from kencorpus.ledgers.schema import CLIPS, PART, TEST, TRAIN, TRAITS, VALIDATION, in_split_order
from kencorpus.ledgers.traits import unify_traits
from kencorpus.scanner import Workspace
from kencorpus.scanner.job_runner import CallFunction, run_job

Measurer = Callable[[Floats], Any]

_TAKEN = {*CLIPS, "outcome", "reason", "audio_filepath", "audio_checksum", "label_misfit", PART} - set(TRAITS)
_TOPICS: dict[str, Topic] = {"split": "split", "text": "text", "raw_text": "text", "foreign_text": "text"}
_PIECE_SECONDS = pl.when(pl.col("parent_id").is_not_null()).then(pl.col("duration").round(6)).alias("_piece_seconds")


class PythonStep(Step):
    """While its Python is at hand, `compute` gives its table again. Once stored, it has only that table."""

    needs_labels = False

    compute: Callable[[State], pl.DataFrame] | None = in_memory_only()
    is_computed: bool = in_memory_only(False)  # its table is for the corpus that it is about to be applied to
    topics: frozenset[Topic] = in_memory_only(frozenset())  # what `compute` reads

    @property
    def reads(self) -> frozenset[Topic]:
        return self.topics | {"pieces"}


class DropRows(PythonStep):
    """`rows` says whether the rule has `chosen` each `id`. If the rule reads the split, it says so by `split`."""

    name = "drop_rows"
    changes = frozenset({"rows"})

    reason: str
    where: str
    rows: pl.DataFrame

    @classmethod
    def of(cls, state: State, reason: str, condition: pl.Expr) -> Self:
        topics = _topics(state, [condition])
        is_labelled = state.policies is not None

        def compute(later: State) -> pl.DataFrame:
            return _chosen_rows(*_as_seen(later, is_labelled), reason, condition, by_split="split" in topics)

        step = cls(reason=reason, where=str(condition), rows=compute(state))
        return step.having(compute=compute, topics=topics, is_computed=True) if isinstance(condition, pl.Expr) else step

    @property
    def reads(self) -> frozenset[Topic]:
        return super().reads | ({"split"} if "split" in self.rows.columns else set())

    def resolved(self, state: State) -> Self:
        if self.compute and not self.is_computed:
            return self.having(rows=self.compute(state))
        return self.having(is_computed=False)

    def apply(self, state: State) -> State:
        rule = OwnRule(self.reason, self.where)
        drops = decide(self._results(state).filter("chosen"), "drop", rule.qualified_reason, detail=self.where)
        state = replace(state, decisions=state.decisions.add("user", drops))
        return with_settings(state, drop=[*state.settings.drop, rule])

    def undo(self, state: State) -> State:
        rule = OwnRule(self.reason, self.where)
        others = state.decisions.frame.remove(step="user", reason=rule.qualified_reason, detail=self.where)
        rules = list(state.settings.drop)
        if rule in rules:
            rules.remove(rule)
        return with_settings(replace(state, decisions=Decisions(others)), drop=rules)

    def before_a_new_draw(self, state: State) -> Self:
        """A rule that removes a whole split, such as a source's test set, is about those rows and not the new split."""
        if "split" not in self.reads:
            return self
        actual = self.rows.join(state.clips, on=["id", "split"], how="semi", maintain_order="left")
        if not actual.group_by("split").agg(pl.col("chosen").all())["chosen"].any():
            return self
        return self.having(rows=actual.drop("split"), compute=None, topics=frozenset())

    def _results(self, state: State) -> pl.DataFrame:
        rows = uncut(state.clips).select("id", "split", _PIECE_SECONDS)
        keys = [name for name in rows.columns if name in self.rows.columns]
        results = rows.join(self.rows, on=keys, how="left", nulls_equal=True, maintain_order="left")
        _refuse_unseen(results.filter(pl.col("chosen").is_null())["id"], f"The rule {self.reason}")
        return results


class SetColumns(PythonStep):
    """`values` has each clip's `id`, and the columns."""

    name = "set_columns"
    changes = frozenset({"columns"})

    values: pl.DataFrame

    @classmethod
    def of(cls, state: State, given: Sequence[Any], named: Mapping[str, Any]) -> Self:
        is_labelled = state.policies is not None

        def compute(later: State) -> pl.DataFrame:
            return evaluate(*_as_seen(later, is_labelled), given, named)

        step = cls(values=_with_piece_seconds(compute(state), state))
        columns = [*given, *map(_as_column, named.values())]
        # A list fits only the rows that it was made for, and an expression that changes its own input only works once.
        are_expressions = all(isinstance(column, pl.Expr) for column in columns)
        if not are_expressions or _input_columns(columns) & set(step.values.columns) - {"id"}:
            return step
        return step.having(compute=compute, topics=_topics(state, columns), is_computed=True)

    @classmethod
    def measuring(cls, state: State, functions: Mapping[str, Measurer]) -> Self:
        def compute(later: State) -> pl.DataFrame:
            return measure(later.clips, later.table, functions, later.workspace)

        return cls(values=_with_piece_seconds(compute(state), state)).having(compute=compute, is_computed=True)

    def resolved(self, state: State) -> Self:
        if self.compute and not self.is_computed:
            return self.having(values=_with_piece_seconds(self.compute(state), state))
        return self.having(is_computed=False)

    def apply(self, state: State) -> State:
        rows = state.clips.select("id", _PIECE_SECONDS)
        keys = [name for name in rows.columns if name in self.values.columns]
        known = self.values.join(rows, on=keys, how="semi", nulls_equal=True).drop("_piece_seconds", strict=False)
        values = _with_pieces(known, state.clips)
        names = [name for name in values.columns if name != "id"]
        _refuse_unseen(rows.join(values, on="id", how="anti")["id"], f"The step that set {name_some(names)}")
        clips, edits = assign(state.clips, values)
        own = dict.fromkeys([*state.settings.own_columns, *(name for name in names if name not in CLIPS)])
        # Which rows share a speaker is decided again.
        decisions = state.decisions.without("speakers").add("columns", *edits)
        state = with_settings(replace(state, clips=clips, decisions=decisions), own_columns=list(own))
        return with_rules(state) if state.policies and state.rules.speaker_overlap == "drop" else state


def _refuse_unseen(ids: pl.Series, step: str) -> None:
    if len(ids):
        raise InputError(
            f"{step} ran Python code, so the recipe has its results only for the original rows, splits and pieces. "
            f"It has none for {counted(len(ids), 'row')}: {name_some(ids)}. "
            "Run the notebook again, or delete the step from the recipe."
        )


def _with_piece_seconds(values: pl.DataFrame, state: State) -> pl.DataFrame:
    """A piece that is cut again may keep its id, so its length is stored too."""
    return values.join(state.clips.select("id", _PIECE_SECONDS), on="id", how="left", maintain_order="left")


def _input_columns(columns: Sequence[Any]) -> set[str]:
    return {name for column in columns if isinstance(column, pl.Expr) for name in column.meta.root_names()}


def _topics(state: State, columns: Sequence[Any]) -> frozenset[Topic]:
    names = _input_columns(columns)
    topics = {_TOPICS[name] for name in names if name in _TOPICS}
    if names - CLIPS.keys():
        topics.add("columns")
    # Before labelling, an expression means the source's text, which no policy changes.
    return frozenset(topics if state.policies else topics - {"text"})


def _as_seen(state: State, is_labelled: bool) -> tuple[pl.DataFrame, pl.DataFrame]:
    """All clips and the kept ones, with the source's text for an expression that was written before labelling."""
    if is_labelled:
        return state.clips, state.table
    return state.clips.with_columns(text="raw_text"), state.table.with_columns(text="raw_text")


def _chosen_rows(
    clips: pl.DataFrame, table: pl.DataFrame, reason: str, condition: pl.Expr, by_split: bool
) -> pl.DataFrame:
    """A rule that reads the split is also asked about each row in every other split, for a later draw."""
    rows = uncut(clips).select("id", "split", _PIECE_SECONDS)
    is_chosen = pl.col("id").is_in(_matching(clips, table, reason, condition).implode())
    actual = rows.with_columns(chosen=is_chosen)
    if not by_split:
        return actual.drop("split")
    results = [actual]
    for split in dict.fromkeys([TRAIN, VALIDATION, TEST, *in_split_order(rows["split"])]):
        there = pl.lit(split).alias("split")
        matching = _matching(clips.with_columns(there), table.with_columns(there), reason, condition)
        supposed = rows.with_columns(chosen=pl.col("id").is_in(matching.implode()))
        # A rule that compares rows with each other, as by a quantile, has no answer for a row by itself.
        if supposed.filter(split=split).equals(actual.filter(split=split)):
            results.append(supposed.filter(pl.col("split") != split).with_columns(there))
    return pl.concat(results)


def _matching(clips: pl.DataFrame, table: pl.DataFrame, reason: str, condition: pl.Expr) -> pl.Series:
    try:
        matching = table.filter(condition)
    except (pl.exceptions.PolarsError, TypeError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"The rule {reason} must be a true-or-false Polars expression: {cause}") from error
    # A cut, a correction or a higher cap can bring a dropped row back. A condition may fit only the kept rows.
    with suppress(pl.exceptions.PolarsError):
        matching = pl.concat([matching, uncut(clips).filter(condition).join(table, on="id", how="anti")])
    return matching["id"]


def evaluate(clips: pl.DataFrame, table: pl.DataFrame, given: Sequence[Any], named: Mapping[str, Any]) -> pl.DataFrame:
    """`id` and the new columns, for every row of `table` and for those dropped rows that they can be known for."""
    parts = [_joined(each, clips) for each in given if isinstance(each, pl.DataFrame)]
    columns = [each for each in given if not isinstance(each, pl.DataFrame)]
    columns += [_as_column(value).alias(name) for name, value in named.items()]
    parts += [_evaluated(column, clips, table) for column in columns]
    if not parts:
        raise InputError(
            'with_columns needs a column, as in with_columns(words=pl.col("text").str.count_matches(" ")).'
        )
    values = clips.select("id")
    for part in (_with_pieces(part, clips) for part in parts):
        known = clips.select("id", *(name for name in part.columns if name != "id" and name in clips.columns))
        whole = pl.concat([part, known.join(part, on="id", how="anti")], how="diagonal_relaxed")
        values = values.drop(set(part.columns) - {"id"}, strict=False).join(whole, on="id", maintain_order="left")
    return _with_renamed_speakers(values, clips, table) if "speaker" in values.columns else values


def _with_pieces(part: pl.DataFrame, clips: pl.DataFrame) -> pl.DataFrame:
    """What is said of a clip that was cut holds for its pieces, unless they are named too."""
    pieces = clips.select("id", _parent="parent_id").join(part, on="id", how="anti")
    return pl.concat([part, pieces.join(part, left_on="_parent", right_on="id").select(part.columns)])


def _with_renamed_speakers(values: pl.DataFrame, clips: pl.DataFrame, table: pl.DataFrame) -> pl.DataFrame:
    """A speaker whose rows in `table` all get one id has it in their other rows too, which may yet come back."""
    old = pl.col("_old")
    new = pl.col("speaker")
    rows = values.with_columns(new.cast(pl.String), _old=clips["speaker"])
    names = rows.join(table, on="id", how="semi").select(old, new).unique().filter(old.is_unique()).drop_nulls()
    renamed = pl.when(old == new).then(old.replace(names["_old"], names["speaker"])).otherwise(new)
    return rows.with_columns(speaker=renamed).drop("_old")


def measure(
    clips: pl.DataFrame, table: pl.DataFrame, functions: Mapping[str, Measurer], workspace: Workspace
) -> pl.DataFrame:
    """`id` and each function's value, which is null where a row has no audio."""
    if not functions or not all(map(callable, functions.values())):
        raise InputError(
            "measure needs functions of a clip's samples, as in measure(loudest=lambda samples: samples.max())."
        )
    _check_names(list(functions))
    rows = clips.filter(pl.col("audio_fault").is_null())
    values, faults = run_job(CallFunction(partial(_call_each, list(functions.values())), "Measuring"), rows, workspace)
    if lost := [clip for clip in table["id"] if clip in faults]:
        cause = faults[lost[0]].note
        raise InputError(f"The audio of {counted(len(lost), 'clip')} cannot be read, as {lost[0]}: {cause}.")
    by_id = dict(zip(rows["id"], values, strict=True))
    results = [by_id.get(clip) or [None] * len(functions) for clip in clips["id"]]
    columns = [pl.Series(name, [row[place] for row in results], strict=False) for place, name in enumerate(functions)]
    return clips.select("id", *columns)


def assign(clips: pl.DataFrame, values: pl.DataFrame) -> tuple[pl.DataFrame, list[pl.DataFrame]]:
    """The clips with these columns, and an edit for each change to a trait."""
    names = [name for name in values.columns if name != "id"]
    _check_names(names)
    if objects := [name for name in names if values.schema[name] == pl.Object]:
        raise InputError(f"The column {objects[0]} holds Python objects, which cannot be saved. Use numbers or text.")
    new = clips.select("id").join(values, on="id", how="left", maintain_order="left")
    traits = [name for name in names if name in TRAITS]
    changed = clips.with_columns(new.select(names)).with_columns(pl.col(traits).cast(pl.String))
    changed = changed.with_columns(unify_traits(changed).select(traits)) if traits else changed
    edits = []
    for name in traits:
        rows = clips.select("id", before=name, after=changed[name]).filter(pl.col("before").ne_missing(pl.col("after")))
        edits.append(
            decide(rows, "edit", name, before=pl.col("before"), after=pl.col("after"), detail="set by the user")
        )
    return changed, edits


def _check_names(names: Sequence[str]) -> None:
    if taken := [name for name in names if name in _TAKEN or name.startswith("_")]:
        raise InputError(
            f"The column {name_some(taken)} is kencorpus's own, and of those only {', '.join(TRAITS)} can be set. "
            "Give yours another name. Texts change through a policy or a review file, and splits through resplit."
        )


def _as_column(value: Any) -> pl.Expr | pl.Series:
    """As Polars reads it, but for a list, which here gives a value to each row."""
    if isinstance(value, pl.Expr | pl.Series):
        return value
    if isinstance(value, list | np.ndarray):
        return pl.Series(value, strict=False)
    return pl.col(value) if isinstance(value, str) else pl.lit(value)


def _evaluated(column: Any, clips: pl.DataFrame, table: pl.DataFrame) -> pl.DataFrame:
    if isinstance(column, pl.Series) and len(column) != table.height:
        raise InputError(f"{column.name} has {len(column):,} values, and the corpus's table {table.height:,} rows.")
    try:
        values = table.select("id", column)
    except (pl.exceptions.PolarsError, TypeError) as error:
        raise InputError(f"This column cannot be computed: {str(error).splitlines()[0]}") from error
    if isinstance(column, pl.Series):
        return values
    # A cut, a correction or a higher cap can bring a dropped row back. An expression may hold only for the table.
    with suppress(pl.exceptions.PolarsError):
        others = clips.select("id", column).join(table, on="id", how="anti")
        values = pl.concat([values, others], how="vertical_relaxed")
    return values


def _joined(frame: pl.DataFrame, clips: pl.DataFrame) -> pl.DataFrame:
    if "id" not in frame.columns or frame["id"].is_duplicated().any():
        raise InputError("A table of columns needs an `id` column that names each clip at most once.")
    frame = frame.with_columns(pl.col("id").cast(pl.String))
    if unknown := frame.join(clips, on="id", how="anti")["id"].to_list():
        raise InputError(f"No clip has the id {name_some(map(str, unknown))}. Take ids from the corpus's table.")
    return frame


def _call_each(functions: Sequence[Measurer], samples: Floats) -> list[Any]:
    """Each gets its own copy, in case it works in place. NumPy's and torch's values become Python's."""
    values = [function(samples.copy()) for function in functions]
    return [value.tolist() if hasattr(value, "tolist") else value for value in values]
