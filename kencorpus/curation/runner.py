"""Runs every step of every build, and repeats the earlier steps that read what a later one changes.

The result is as if the later step had come first, and `State.steps` lists them in that order.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import dropwhile
from typing import cast

import polars as pl

from kencorpus.curation.splits.splitting import SplitStep
from kencorpus.curation.state import AnyState, State, Step, with_all_decided_again, with_findings, with_settings
from kencorpus.curation.steps import Concat, Normalize, Start
from kencorpus.ledgers import Decisions
from kencorpus.ledgers.schema import PART

# A step, and the joined corpora that it is for. With None it is for all rows.
Scoped = tuple[Step, list[int] | None]


def run(state: AnyState, *steps: Step, before: tuple[type[Step], ...] = ()) -> AnyState:
    """Apply the steps in order. A corpus is labelled first, if a step needs that.

    They take effect `before` any earlier steps of those types, which are repeated.
    """
    result: State = state
    for asked in steps:
        asked.check(result.clips)
        if asked.needs_labels and not result.policies:
            result = run(result, Normalize())
        for step in asked.expanded(result):
            result = _run_one(result, step, before)
    return cast(AnyState, result)


def without_steps(state: AnyState, is_unwanted: Callable[[Step], bool]) -> AnyState:
    """Undo some steps permanently."""
    result: State = state
    for step, parts in reversed(with_parts(state.steps)):
        if is_unwanted(step):
            result = _within(result, parts, step.discard)
    return cast(AnyState, replace(result, steps=tuple(step for step in state.steps if not is_unwanted(step))))


def with_parts(steps: Sequence[Step]) -> list[Scoped]:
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


def _run_one(state: State, step: Step, before: tuple[type[Step], ...]) -> State:
    earlier = _dependent_steps(state, step, before)
    if not earlier:
        return _listed(*_applied(state, step), step.in_place_of)
    # The step is tried without them. If it then changes nothing that they read, their results stand.
    undone = state
    for dependent, parts in reversed(earlier):
        undone = _within(undone, parts, dependent.undo)
    after, done = _applied(undone, step)
    if isinstance(step, SplitStep) and _changed_rows(undone, after).is_empty():
        kept = with_findings(state, [notice for notice in after.notices if notice.code in step.finding_codes])
        return _listed(with_settings(kept, resplit=after.settings.resplit), done, step.in_place_of)
    if step.changes == "text" and not step.in_place_of:
        kept = done.apply(state)
        changed = pl.concat([_changed_rows(undone, after), _changed_rows(state, kept)], how="diagonal")
        if not any("text" in dependent.reads and dependent.reads_any(changed) for dependent, _ in earlier):
            return _listed(kept, done)
    others = tuple(each for each in state.steps if all(each is not dependent for dependent, _ in earlier))
    after = _listed(replace(after, steps=others), done, step.in_place_of)
    for dependent, _ in reversed(earlier):
        after = dependent.restore_columns(after)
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


def _dependent_steps(state: State, step: Step, before: tuple[type[Step], ...]) -> list[Scoped]:
    """The steps to repeat: the first that reads what `step` may change, and all that came after it.

    A step that runs again in its old place also comes before all the steps that followed it there.
    """

    def may_repeat(each: Step, parts: list[int] | None) -> bool:
        if not isinstance(each, SplitStep):
            return each.is_repeatable and not each.fixed
        return parts is None and step.changes == "text" and bool(each.reads or step.in_place_of)

    def is_unaffected(scoped: Scoped) -> bool:
        each, _ = scoped
        is_a_reader = step.changes in each.reads or isinstance(each, before)
        return each is not step.in_place_of and not (is_a_reader and may_repeat(*scoped))

    return [scoped for scoped in dropwhile(is_unaffected, with_parts(state.steps)) if may_repeat(*scoped)]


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
    """The rows whose split, voice or text differs, and those whose text now gets them dropped, or no longer does."""

    def watched(state: State) -> pl.DataFrame:
        steps = ["policy", "reviews", "prompts", "history", "no_split"]
        dropped = state.decisions.drops().filter(pl.col("step").is_in(steps))["id"]
        is_dropped = pl.col("id").is_in(dropped.implode())
        return state.clips.select("id", "split", "voice_group", "raw_text", "text", is_dropped=is_dropped)

    old = watched(before)
    changed = watched(after).join(old, on=old.columns, how="anti", nulls_equal=True)
    return after.clips.join(changed, on="id", how="semi")
