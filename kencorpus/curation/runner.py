"""Runs every step of every build, and repeats the earlier steps that read what a later one changes.

The result is as if the later step had come first, and `State.steps` lists them in that order.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import cast

import polars as pl

from kencorpus.curation.history import KnownSplits
from kencorpus.curation.splits.splitting import KeepSplits, SplitStep, current_split_step
from kencorpus.curation.state import AnyState, State, Step, Topic, with_all_decided_again, with_findings, with_settings
from kencorpus.curation.steps import Concat, Normalize, Start
from kencorpus.ledgers import Decisions
from kencorpus.ledgers.schema import PART

# Only a change to these makes earlier steps run again. A later rule or sample does not.
_WATCHED: frozenset[Topic] = frozenset({"split", "text"})


def run(state: AnyState, *steps: Step) -> AnyState:
    """Apply the steps in order. A corpus is labelled first, if a step needs that."""
    result: State = state
    for asked in steps:
        asked.check(result.clips)
        if asked.needs_labels and not result.policies:
            result = run(result, Normalize())
        for step in asked.expanded(result):
            result = _run_one(result, step)
    return cast(AnyState, result)


def run_over(state: AnyState, splits: KnownSplits) -> AnyState:
    """The corpus as it would be if its steps had known these splits, and the policies of the build it `replaces`."""
    result: State = replace(state, known=state.known.then(splits))
    labelling = [step for step in result.steps if isinstance(step, Normalize)]
    if not result.policies:
        result = run(result, Normalize())
    elif len(labelling) == 1 and labelling[0].is_first and labelling[0].resolved(result).policy != result.policies:
        result = _run_one(result, labelling[0].having(in_place_of=labelling[0]))
    placing = current_split_step(result)
    if not result.known.table.is_empty() and not (placing and placing.known is result.known):
        step = placing.again() if placing else KeepSplits()
        for each in step.expanded(result):
            result = _run_one(result, each)
    return cast(AnyState, result)


def _run_one(state: State, step: Step) -> State:
    earlier = _dependent_steps(state, step)
    if not earlier:
        return _listed(*_applied(state, step), step.in_place_of)
    # The step is tried without them. If it then changes nothing that they read, their results stand.
    before = state
    for dependent, parts in reversed(earlier):
        before = _within(before, parts, dependent.undo)
    after, done = _applied(before, step)
    changed = _changed_rows(before, after)
    if isinstance(step, SplitStep) and changed.is_empty():
        kept = with_findings(state, [notice for notice in after.notices if notice.code in step.finding_codes])
        return _listed(with_settings(kept, resplit=after.settings.resplit), done, step.in_place_of)
    if "text" in step.changes and not step.in_place_of:
        kept = done.apply(state)
        changed = pl.concat([changed, _changed_rows(state, kept)], how="diagonal")
        if not any("text" in dependent.reads and dependent.reads_any(changed) for dependent, _ in earlier):
            return _listed(kept, done)
    others = tuple(each for each in state.steps if all(each is not dependent for dependent, _ in earlier))
    after = _listed(replace(after, steps=others), done, step.in_place_of)
    for dependent, parts in earlier:
        after = _listed(*_applied(after, dependent.having(parts=parts)))
    return after


def _applied(state: State, step: Step) -> tuple[State, Step]:
    done = []

    def apply(part: State) -> State:
        done.append(step.resolved(part).having(in_place_of=None))
        return done[0].apply(part)

    return _within(state, step.parts, apply), done[0]


def _listed(state: State, step: Step, in_place_of: Step | None = None) -> State:
    if in_place_of:
        return replace(state, steps=tuple(step if each is in_place_of else each for each in state.steps))
    return replace(state, steps=(*state.steps, step))


def _dependent_steps(state: State, step: Step) -> list[tuple[Step, list[int] | None]]:
    """The steps that read what `step` may change, or what those steps change, each with the parts that it is for.

    A step that runs again in its old place must not see the results of any later one.
    """
    changing = set(step.changes & _WATCHED)
    is_later = False
    dependent = []
    for earlier, parts in _with_parts(state.steps):
        is_a_reader = bool(earlier.reads & changing) or (is_later and bool(earlier.changes - {"text"}))
        is_replaced = isinstance(earlier, SplitStep) and (isinstance(step, SplitStep) or parts is not None)
        if is_a_reader and not (earlier.fixed or is_replaced):
            dependent.append((earlier, parts))
            changing |= earlier.changes
        is_later |= earlier is step.in_place_of
    return dependent


def _with_parts(steps: Sequence[Step]) -> list[tuple[Step, list[int] | None]]:
    """A step that ran before a `concat` is only for the corpora that it had then."""
    corpora: list[list[int]] = []
    started = 0
    listed: list[tuple[Step, list[int]]] = []
    for step in steps:
        if isinstance(step, Start):
            started += 1
            corpora.append([started])
        elif isinstance(step, Concat):
            count = step.corpora or len(corpora)
            corpora[-count:] = [[part for corpus in corpora[-count:] for part in corpus]]
        else:
            own = corpora[-1] if corpora else []
            listed.append((step, [own[0] + part - 1 for part in step.parts] if step.parts and own else own))
    return [(step, parts if len(parts) < started else None) for step, parts in listed]


def _within(state: State, parts: list[int] | None, change: Callable[[State], State]) -> State:
    """Make a change to only some of the corpora that were joined."""
    if parts is None or PART not in state.clips.columns:
        return change(state)
    inside = state.clips.filter(pl.col(PART).is_in(parts))
    is_inside = pl.col("id").is_in(inside["id"].implode())
    made = state.decisions.frame
    changed = change(replace(state, clips=inside, decisions=Decisions(made.filter(is_inside))))
    clips = pl.concat([state.clips.filter(~is_inside), changed.clips], how="diagonal_relaxed")
    decisions = Decisions(pl.concat([made.filter(~is_inside), changed.decisions.frame]))
    return with_all_decided_again(replace(changed, clips=clips.sort(PART, maintain_order=True), decisions=decisions))


def _changed_rows(before: State, after: State) -> pl.DataFrame:
    """The rows whose split or text differs. A row also counts if its text now gets it dropped, or no longer does."""

    def watched(state: State) -> pl.DataFrame:
        dropped = state.decisions.drops().filter(pl.col("step").is_in(["policy", "reviews", "prompts"]))["id"]
        return state.clips.select("id", "split", "raw_text", "text", is_dropped=pl.col("id").is_in(dropped.implode()))

    old = watched(before)
    changed = watched(after).join(old, on=old.columns, how="anti", nulls_equal=True)
    return after.clips.join(changed, on="id", how="semi")
