"""The steps that apply a user's own rules and columns. SQL is stored as it is, and Python as its results by row."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any, Self

import numpy as np
import polars as pl

from kencorpus.audio.sound import Floats
from kencorpus.curation.history.record import StoredRule
from kencorpus.curation.history.results import KEYS, keyed, results_for, results_of_rule
from kencorpus.curation.rules import uncut
from kencorpus.curation.state import State, Step, Topic, in_memory_only, with_rules, with_settings
from kencorpus.errors import InputError, counted, name_some
from kencorpus.ledgers import Decisions, decide
from kencorpus.ledgers.decisions import OwnRule
from kencorpus.ledgers.schema import CLIPS, ID_IN_PART, PART, TEST, TRAIN, TRAITS, VALIDATION, WITHDRAWN, in_split_order
from kencorpus.ledgers.traits import unify_traits
from kencorpus.scanner import Workspace
from kencorpus.scanner.job_runner import CallFunction, run_job

Measurer = Callable[[Floats], Any]

_TAKEN = {*CLIPS, "outcome", "reason", "audio_filepath", "audio_checksum", "label_misfit", PART, ID_IN_PART} - set(
    TRAITS
)
_TOPICS: dict[str, Topic] = {"split": "split", "text": "text", "raw_text": "text", "foreign_text": "text"}
# Polars runs a subquery while it parses it, and a subquery can read any file.
_READS_A_FILE = re.compile(r"(?i)\bread_(csv|json|ndjson|parquet|ipc)")
_STARTS_A_QUERY = re.compile(r"(?i)\b(select|table|values|with)\b(?=\W)")
_PLAIN_SQL_STRING = re.compile(r"(?<![\w&])'[\w .,?!-]*'")


class OwnStep(Step):
    """A rule or column in `sql`, or else in Python. While the Python code is in memory, `compute` can run it again."""

    is_repeatable = True

    sql: str | None = None
    compute: Callable[[State], pl.DataFrame] | None = in_memory_only()
    inputs: frozenset[str] = in_memory_only(frozenset())  # the columns that `compute` reads
    has_run: bool = in_memory_only(False)

    @property
    def definitions(self) -> list[StoredRule]:
        """Its rule or columns as the history names them, without results."""
        raise NotImplementedError

    @property
    def needs_labels(self) -> bool:
        """In SQL, `text` always means the label."""
        return bool(self.sql) and "text" in self.reads

    def check(self, rows: pl.DataFrame) -> None:
        sql_columns(self.sql)

    def _reads(self, results: pl.DataFrame | None) -> frozenset[Topic]:
        names = {
            *self.inputs,
            *sql_columns(self.sql),
            *(["split"] if results is not None and "_split" in results else []),
        }
        return frozenset(_TOPICS[name] for name in names if name in _TOPICS)

    def _current(self, results: pl.DataFrame, state: State, rows: pl.DataFrame, inherits: bool) -> pl.DataFrame:
        """The results for these rows as they are now. Python code runs again only if they may have changed."""
        if self.compute and self.has_run:
            is_complete = results_for(results, rows, state.recognition, inherits=False).height == rows.height
            if self.reads or self.inputs - CLIPS.keys() or not is_complete:
                return self.compute(state)
        if "_split" in results.columns or self.compute:
            return results
        return keyed(results_for(results, state.clips, state.recognition, inherits), state.clips)

    def _refuse_unseen(self, rows: pl.DataFrame, results: pl.DataFrame, noun: str, option: str) -> None:
        unseen = rows.filter(pl.col("audio_fault").is_null()).join(results, on="id", how="anti", maintain_order="left")
        if unseen.height:
            name = self.definitions[0].name
            raise InputError(
                f"The {noun} {name} ran Python code, so its results are stored only for the original rows, splits "
                f"and pieces. It has no result for {counted(unseen.height, 'row')}: {name_some(unseen['id'])}.\n"
                f"Write the {noun} in SQL, which applies to any row: add {option} '{name}=EXPRESSION', or pass a "
                "string in Python. You can also run the Python code again on this corpus. "
                f"To stop using the {noun}, add --discard {name}."
            )


class DropRows(OwnStep):
    """`rows` says whether Python code has `chosen` each clip. If that code read the split, there is also `_split`."""

    name = "drop_rows"

    reason: str
    where: str = ""
    rows: pl.DataFrame | None = None
    holds_for_pieces: bool = False  # a piece with no result of its own has that of the clip that it was cut from
    saw_source_splits: bool = in_memory_only(False)

    @classmethod
    def of(cls, state: State, reason: str, condition: pl.Expr | str) -> Self:
        if isinstance(condition, str):
            return cls(reason=reason, sql=condition)
        inputs = _inputs(state, [condition])
        is_labelled = state.policies is not None

        def compute(later: State) -> pl.DataFrame:
            return _chosen_rows(*_as_seen(later, is_labelled), reason, condition, by_split="split" in inputs)

        step = cls(reason=reason, where=str(condition), rows=compute(state))
        return step.having(compute=compute, inputs=inputs) if isinstance(condition, pl.Expr) else step

    @classmethod
    def stored(cls, rule: StoredRule) -> Self:
        return cls(reason=rule.name, where="" if rule.sql else rule.where, sql=rule.sql, rows=rule.results)

    @property
    def rule(self) -> OwnRule:
        return OwnRule(self.reason, self.sql or self.where)

    @property
    def definitions(self) -> list[StoredRule]:
        return [StoredRule("drop", self.reason, self.rule.where, self.sql)]

    @property
    def reads(self) -> frozenset[Topic]:
        return self._reads(self.rows)

    def resolved(self, state: State) -> Self:
        if self.rows is None and not self.sql:
            raise InputError("A rule needs either `sql`, or `rows` with the stored results of Python code.")
        is_unmoved = state.decisions.frame.filter(action="move").is_empty()
        inherits = self.is_carried or self.holds_for_pieces
        rows = None if self.rows is None else self._current(self.rows, state, uncut(state.clips), inherits)
        step = self.having(
            rows=rows, has_run=True, saw_source_splits=self.saw_source_splits if self.has_run else is_unmoved
        )
        if self.has_run and self.saw_source_splits and not is_unmoved and "split" in self.reads:
            step._refuse_to_empty_a_split(state)
        return step

    def before_a_new_draw(self, state: State) -> Self:
        """A rule that reads only the split refers to the source's splits, so it goes on dropping the same rows."""
        if {*self.inputs, *sql_columns(self.sql)} != {"split"}:
            return self
        rows = results_of_rule(state.clips, state.decisions.frame, self.rule).results
        return type(self)(reason=self.reason, where=self.rule.where, rows=rows, holds_for_pieces=True, parts=self.parts)

    def apply(self, state: State) -> State:
        rule = self.rule
        done = state.decisions.frame.filter(step="user", reason=rule.qualified_reason, detail=rule.where)
        chosen = self._results(state).filter("chosen").join(done, on="id", how="anti")
        drops = decide(chosen, "drop", rule.qualified_reason, detail=rule.where)
        state = replace(state, decisions=state.decisions.add("user", drops))
        return with_settings(state, drop=list(dict.fromkeys([*state.settings.drop, rule])))

    def undo(self, state: State) -> State:
        others = state.decisions.frame.remove(step="user", reason=self.rule.qualified_reason, detail=self.rule.where)
        rules = [rule for rule in state.settings.drop if rule != self.rule]
        return with_settings(replace(state, decisions=Decisions(others)), drop=rules)

    def _results(self, state: State) -> pl.DataFrame:
        rows = uncut(state.clips)
        if self.rows is None:
            matching = _matching(state.clips, state.table, self.reason, parse_sql(self.sql or ""))
            return rows.select("id", chosen=pl.col("id").is_in(matching.implode()))
        results = results_for(self.rows, rows, state.recognition, inherits=False)
        self._refuse_unseen(rows, results, "rule", "--drop")
        return results

    def _refuse_to_empty_a_split(self, state: State) -> None:
        rows = state.table.join(self._results(state), on="id").group_by("split").agg(pl.col("chosen").all())
        if emptied := rows.filter("chosen")["split"].sort().to_list():
            raise InputError(
                f"Rows have moved to other splits, so the rule {self.reason} would now drop all of {emptied[0]}. "
                "To choose rows by the source's splits, use the column `source_split` in the rule. "
                "To choose them by the new splits, add the rule after `resplit`."
            )


class SetColumns(OwnStep):
    """Sets one `column` by `sql`, or else the columns of `values`, which has each clip's `id` too."""

    name = "set_columns"

    column: str | None = None
    values: pl.DataFrame | None = None
    is_optional: bool = False  # a row that Python code never saw gets no value, and is not refused
    is_done: bool = in_memory_only(False)
    replaced: pl.DataFrame | None = in_memory_only()  # the user's own columns of those names, as they were

    @classmethod
    def of(cls, state: State, given: Sequence[Any], named: Mapping[str, Any]) -> list[Self]:
        """A string is SQL, unless it is a column's name. Each gets a step of its own, after the others."""
        sql = {name: value for name, value in named.items() if isinstance(value, str)}
        sql = {name: f'"{value}"' if value in state.clips.columns else value for name, value in sql.items()}
        for text in (each for each in given if isinstance(each, str)):
            sql[parse_sql(text).meta.output_name()] = text
        given = [each for each in given if not isinstance(each, str)]
        named = {name: value for name, value in named.items() if name not in sql}
        steps = [cls(column=name, sql=text) for name, text in sql.items()]
        if sql and not (given or named):
            return steps
        columns = [*given, *map(_as_column, named.values())]
        inputs = _inputs(state, columns)
        is_labelled = state.policies is not None

        def compute(later: State) -> pl.DataFrame:
            values = keyed(evaluate(*_as_seen(later, is_labelled), given, named), later.clips)
            return values.with_columns(_split=later.clips["split"]) if "split" in inputs else values

        values = compute(state)
        # A list fits only the rows that it was made for, and an expression that changes its own input only works once.
        if not all(isinstance(column, pl.Expr) for column in columns) or inputs & set(values.columns) - {"id"}:
            return [cls(values=values.drop("_split", strict=False)), *steps]
        return [cls(values=values, compute=compute, inputs=inputs), *steps]

    @classmethod
    def measuring(cls, state: State, functions: Mapping[str, Measurer]) -> Self:
        def compute(later: State) -> pl.DataFrame:
            return keyed(measure(later.clips, later.table, functions, later.workspace), later.clips)

        return cls(values=compute(state), compute=compute)

    @classmethod
    def stored(cls, rule: StoredRule, is_needed: bool) -> Self:
        if rule.sql:
            return cls(column=rule.name, sql=rule.sql)
        return cls(values=rule.results, is_optional=not is_needed)

    @property
    def names(self) -> list[str]:
        if self.values is None:
            return [self.column or ""]
        return [name for name in self.values.columns if name != "id" and name not in (*KEYS, "_split")]

    @property
    def definitions(self) -> list[StoredRule]:
        return [StoredRule("set", name, self.sql or "", self.sql) for name in self.names]

    @property
    def reads(self) -> frozenset[Topic]:
        # Speakers and the other traits decide splits, so they are set once.
        return frozenset() if self._is_set_once else self._reads(self.values)

    @property
    def _is_set_once(self) -> bool:
        return bool(self.sql) and self.column in TRAITS

    def check(self, rows: pl.DataFrame) -> None:
        super().check(rows)
        if self.values is None and not (self.column and self.sql):
            raise InputError(
                "A column needs either `column` and `sql`, or `values` with the stored results of Python code."
            )
        _check_names(self.names)

    def resolved(self, state: State) -> Self:
        values = None if self.values is None else self._current(self.values, state, state.clips, inherits=True)
        replaced = state.clips.select("id", *(name for name in self.names if name in state.settings.own_columns))
        is_done = self._is_set_once and (self.has_run or self.is_opened)
        return self.having(values=values, replaced=replaced, has_run=True, is_done=is_done)

    def apply(self, state: State) -> State:
        if self.is_done:
            return state
        if self.values is None:
            values = evaluate(state.clips, state.table, [], {self.names[0]: parse_sql(self.sql or "")})
        else:
            values = results_for(self.values, state.clips, state.recognition, inherits=True)
            if not self.is_optional:
                self._refuse_unseen(state.clips, values, "column", "--set")
        clips, edits = assign(state.clips, values)
        own = dict.fromkeys([*state.settings.own_columns, *(name for name in self.names if name not in CLIPS)])
        # Which rows share a speaker is decided again.
        decisions = _with_edits(state.decisions.without("speakers"), edits)
        state = with_settings(replace(state, clips=clips, decisions=decisions), own_columns=list(own))
        return with_rules(state) if state.policies and state.rules.speaker_overlap == "drop" else state

    def with_pieces(self, state: State) -> State:
        """SQL applies to any row, so a piece gets its own value and not its parent's."""
        if not self.sql or self._is_set_once or self.column in sql_columns(self.sql):
            return state
        return self.having(is_done=False).apply(state)

    def restore_columns(self, state: State) -> State:
        if self.replaced is None or self.replaced.width == 1:
            return state
        others = state.clips.drop(self.replaced.columns[1:])
        return replace(state, clips=others.join(self.replaced, on="id", how="left", maintain_order="left"))

    def discard(self, state: State) -> State:
        clips = state.clips.drop((name for name in self.names if name not in TRAITS), strict=False)
        is_its_edit = (pl.col("step") == "columns") & pl.col("reason").is_in(self.names)
        for (trait,), edits in state.decisions.frame.filter(is_its_edit).group_by("reason"):
            first = edits.unique("id", keep="first").select("id", pl.col("before").alias(str(trait)))
            clips = clips.update(first, on="id", include_nulls=True)
        state = replace(state, clips=clips, decisions=Decisions(state.decisions.frame.remove(is_its_edit)))
        return with_settings(state, own_columns=[name for name in state.settings.own_columns if name not in self.names])


def definitions_of(steps: Sequence[Step]) -> list[StoredRule]:
    return [rule for step in steps if isinstance(step, OwnStep) for rule in step.definitions]


def rule_names(*steps: Step) -> list[tuple[str, str]]:
    """The kind and name of each rule and column that the steps define."""
    return [(rule.kind, rule.name) for rule in definitions_of(steps)]


@cache
def parse_sql(text: str) -> pl.Expr:
    """One SQL expression over a row's columns."""
    code = text if re.search(r'["\\$`]|--|/\*', text) else _PLAIN_SQL_STRING.sub("''", text)
    if _STARTS_A_QUERY.search(code) or _READS_A_FILE.search(text):
        raise InputError(
            f"{text!r} contains a query. Write one expression that uses only the columns of a row and reads no file."
        )
    try:
        return pl.sql_expr(text)
    except pl.exceptions.PolarsError as error:
        raise InputError(
            f"{text!r} is not an SQL expression that Polars can read: {str(error).splitlines()[0]}"
        ) from error


def sql_columns(text: str | None) -> list[str]:
    return parse_sql(text).meta.root_names() if text else []


def _inputs(state: State, columns: Sequence[Any]) -> frozenset[str]:
    names = set()
    for column in (column for column in columns if isinstance(column, pl.Expr)):
        names |= set(column.meta.root_names())
        # A pattern or a selector may mean any column.
        if column.meta.has_multiple_outputs() or re.search(r"\bcs\.|\"\^", str(column)):
            names |= _TOPICS.keys()
    # Before labelling, an expression means the source's text, which no policy changes.
    return frozenset(names if state.policies else names - {"text", "raw_text", "foreign_text"})


def _as_seen(state: State, is_labelled: bool) -> tuple[pl.DataFrame, pl.DataFrame]:
    """All clips and the kept ones, with the source's text for an expression that was written before labelling."""
    if is_labelled:
        return state.clips, state.table
    return state.clips.with_columns(text="raw_text"), state.table.with_columns(text="raw_text")


def _chosen_rows(
    clips: pl.DataFrame, table: pl.DataFrame, reason: str, condition: pl.Expr, by_split: bool
) -> pl.DataFrame:
    """A rule that reads the split is also evaluated for each row in every other split, in case the row moves."""
    rows = uncut(clips).select("id", **KEYS, _split="split")
    is_chosen = pl.col("id").is_in(_matching(clips, table, reason, condition).implode())
    actual = rows.with_columns(chosen=is_chosen)
    if not by_split:
        return actual.drop("_split")
    results = [actual]
    for split in dict.fromkeys([TRAIN, VALIDATION, TEST, *in_split_order(rows["_split"])]):
        there = pl.lit(split).alias("split")
        matching = _matching(clips.with_columns(there), table.with_columns(there), reason, condition)
        supposed = rows.with_columns(chosen=pl.col("id").is_in(matching.implode()))
        # A rule that compares rows with each other, as by a quantile, has no answer for a row by itself.
        if supposed.filter(_split=split).equals(actual.filter(_split=split)):
            results.append(supposed.filter(pl.col("_split") != split).with_columns(_split=there))
    return pl.concat(results)


def _matching(clips: pl.DataFrame, table: pl.DataFrame, reason: str, condition: pl.Expr) -> pl.Series:
    try:
        matching = table.filter(condition)
    except (pl.exceptions.PolarsError, TypeError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"The rule {reason} must be a true-or-false expression that uses the columns of the corpus: {cause}"
        ) from error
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
    """Pieces get the value of the clip that they were cut from, unless they have their own."""
    pieces = clips.select("id", _parent="parent_id").join(part, on="id", how="anti")
    return pl.concat([part, pieces.join(part, left_on="_parent", right_on="id").select(part.columns)])


def _with_renamed_speakers(values: pl.DataFrame, clips: pl.DataFrame, table: pl.DataFrame) -> pl.DataFrame:
    """If all of a speaker's kept rows get one new id, their dropped rows get it too, as those may come back."""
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
        raise InputError(f"The audio of {counted(len(lost), 'clip')} cannot be read. The first is {lost[0]}: {cause}.")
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
    # A row with no value keeps the one it has, and the placeholder of a withdrawn row gets none.
    is_set = clips["id"].is_in(values["id"].implode()) & clips["audio_fault"].ne_missing(WITHDRAWN)
    old = {name: clips[name] if name in TRAITS else None for name in names}
    new = new.with_columns(pl.col(traits).cast(pl.String))
    new = new.select(pl.when(is_set).then(name).otherwise(old[name]).alias(name) for name in names)
    changed = clips.with_columns(new)
    changed = changed.with_columns(unify_traits(changed).select(traits)) if traits else changed
    edits = []
    for name in traits:
        rows = clips.select("id", before=name, after=changed[name]).filter(pl.col("before").ne_missing(pl.col("after")))
        edits.append(
            decide(rows, "edit", name, before=pl.col("before"), after=pl.col("after"), detail="set by the user")
        )
    return changed, edits


def _with_edits(decisions: Decisions, edits: Sequence[pl.DataFrame]) -> Decisions:
    """They go before the labelling, so that the ledger is the same whenever the columns were set."""
    made = decisions.frame
    is_later = ~made["step"].is_in(["source", "audio", "reviews", "columns"])
    place = is_later.arg_true().first() if is_later.any() else made.height
    is_before = pl.int_range(pl.len()) < place
    earlier = Decisions(made.filter(is_before)).add("columns", *edits)
    return Decisions(pl.concat([earlier.frame, made.remove(is_before)]))


def _check_names(names: Sequence[str]) -> None:
    if taken := [name for name in names if name in _TAKEN or name.startswith("_")]:
        raise InputError(
            f"The column {name_some(taken)} is kencorpus's own, so give your column another name. "
            f"The only built-in columns that you can set are: {', '.join(TRAITS)}. "
            "To change texts, use a policy or a review file. To change splits, use `resplit`."
        )


def _as_column(value: Any) -> pl.Expr | pl.Series:
    """As in Polars, except that a list gives one value to each row."""
    if isinstance(value, pl.Expr | pl.Series):
        return value
    if isinstance(value, list | np.ndarray):
        return pl.Series(value, strict=False)
    return pl.lit(value)


def _evaluated(column: Any, clips: pl.DataFrame, table: pl.DataFrame) -> pl.DataFrame:
    if isinstance(column, pl.Series) and len(column) != table.height:
        raise InputError(f"{column.name} has {len(column):,} values, but the corpus has {table.height:,} rows.")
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
        raise InputError(f"No clip has the id {name_some(map(str, unknown))}. Use the ids in `corpus.table`.")
    return frame


def _call_each(functions: Sequence[Measurer], samples: Floats) -> list[Any]:
    """Each gets its own copy, in case it works in place. NumPy's and torch's values become Python's."""
    values = [function(samples.copy()) for function in functions]
    return [value.tolist() if hasattr(value, "tolist") else value for value in values]
