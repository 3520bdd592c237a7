"""Applies what a history remembers to a corpus, and works out what the history must remember of that corpus."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

import polars as pl

from kencorpus.curation.history.record import History, StoredRule
from kencorpus.curation.history.results import results_of_column, results_of_rule
from kencorpus.curation.history.update import with_build
from kencorpus.curation.label_check import CheckLabels
from kencorpus.curation.own_rules import DropRows, OwnStep, SetColumns, definitions_of, rule_names, sql_columns
from kencorpus.curation.reviews.file import read_reviews
from kencorpus.curation.runner import run, with_parts, without_steps
from kencorpus.curation.segments.pieces import Segment
from kencorpus.curation.splits.by_voice import must_compare_nameless_clips, require_model_for_a_draw
from kencorpus.curation.splits.sampling import CapSpeakers, Sample
from kencorpus.curation.splits.splitting import KeepSplits, Resplit, SeparatePrompts, current_split_step
from kencorpus.curation.state import AnyState, State, Step, unapplied_opinions, with_rules, with_withdrawals
from kencorpus.curation.steps import ApplyReviews, Normalize, Start
from kencorpus.curation.voice_check import CheckVoices, voices_digest
from kencorpus.errors import InputError, MissingExtra, counted, name_some, require_extra
from kencorpus.ledgers.decisions import OwnRule
from kencorpus.ledgers.schema import HAND_EDIT, SOURCE_HASH, TRAITS
from kencorpus.reports import Finding
from kencorpus.voices.model import NoVoiceModel, find_model

CARRIED_OVER = "carried_over"
# What `discard` can name, other than one rule or column.
DISCARDS = (
    "reviews",
    "edits",
    "rules",
    "columns",
    "check-labels",
    "check-voices",
    "different-speakers",
    "freeze",
    "audio",
)


def check_discards(discard: Collection[str], history: History, steps: Sequence[Step] = ()) -> None:
    rules = [*(rule.name for rule in history.rules), *(name for step in steps for _, name in rule_names(step))]
    known = dict.fromkeys([*DISCARDS, *rules])
    if unknown := [name for name in discard if name not in known]:
        raise InputError(f"There is nothing called {unknown[0]!r} to discard. Choose one of: {', '.join(known)}.")


def is_discarded(step: Step, discard: Collection[str]) -> bool:
    if isinstance(step, CheckLabels):
        return "check-labels" in discard
    if isinstance(step, CheckVoices):
        return "check-voices" in discard
    return any(names_rule(discard, kind, name) for kind, name in rule_names(step))


def names_rule(discard: Collection[str], kind: str, name: str) -> bool:
    return {"drop": "rules", "set": "columns"}[kind] in discard or (name in discard and name not in DISCARDS)


def what_is_kept(history: History, steps: Sequence[Step], discard: Collection[str]) -> History:
    """The history without what is discarded, and without the rules that these steps define again."""
    stated = {name for step in steps if not step.is_opened for name in rule_names(step)}
    rules = [rule for rule in history.rules if (rule.kind, rule.name) not in stated]
    rules = [rule for rule in rules if not names_rule(discard, rule.kind, rule.name)]
    columns = {name for kind, name in (*stated, *((rule.kind, rule.name) for rule in rules)) if kind == "set"}
    lost = {rule.name for rule in history.rules if rule.kind == "set"} - columns - set(TRAITS)
    for rule in rules:
        if needed := sorted(lost.intersection(sql_columns(rule.sql))):
            raise InputError(
                f"The column {needed[0]} cannot be discarded, because {rule.name} reads it. "
                f"Keep the column, or add --discard {rule.name} too."
            )
    is_unwanted = pl.lit("reviews" in discard) | (pl.col("file").str.ends_with(HAND_EDIT) & ("edits" in discard))
    return replace(
        history,
        recordings=history.recordings.with_columns(is_frozen=False) if "freeze" in discard else history.recordings,
        opinions=history.opinions.filter(~is_unwanted),
        rules=tuple(rules),
        checks_labels=history.checks_labels and "check-labels" not in discard,
        checks_voices=history.checks_voices and "check-voices" not in discard,
        different_speakers=history.different_speakers.filter("different-speakers" not in discard),
    )


def without_discarded(state: AnyState, discard: Collection[str]) -> AnyState:
    """Undoes the discarded steps of an opened build. Steps that the user added after opening it stay."""
    state = without_steps(state, lambda step: step.is_opened and is_discarded(step, discard))
    return run(state, ApplyReviews()) if state.opinions.height and {"reviews", "edits"} & set(discard) else state


def with_all_carried(state: AnyState) -> AnyState:
    """Applies the history, and the policies of the build that the corpus `replaces`, as if they had come first."""
    if unapplied_opinions(state).height:
        state = run(state, ApplyReviews())
    labelling = [step for step in state.steps if isinstance(step, Normalize)]
    if not state.policies:
        state = run(state, Normalize())
    state = with_carried_columns(state)
    if len(labelling) == 1 and labelling[0].is_first and labelling[0].resolved(state).policy != state.policies:
        state = run(state, labelling[0].having(in_place_of=labelling[0]))
    placing = current_split_step(state)
    if placing and placing.entries_when_run is not state.history.recordings:
        state = run(state, placing.again()) if state.history.recordings.height else state
    elif not placing and state.history.has_splits:
        state = run(state, KeepSplits(), before=(DropRows,))
    state = with_carried_columns(with_carried_check(with_carried_voice_check(with_rules(state))))
    state = run(state, *_uncovered_rules(state, "drop"), before=(CapSpeakers, Sample))
    sets_speakers = any(("set", "speaker") in rule_names(step) for step in state.steps)
    return with_withdrawals(state) if sets_speakers else state


def with_carried_columns(state: AnyState) -> AnyState:
    """A column that reads one which the corpus does not have yet waits for a later call."""
    for step in _uncovered_rules(state, "set"):
        if set(sql_columns(step.sql)) <= set(state.clips.columns):
            # A rule that was given before this column changed must still see the old values.
            earlier = readers_before(step.definitions[0], state.history.rules)
            rules = [rule for rule in _uncovered_rules(state, "drop") if any(map(rule.definitions[0].is_like, earlier))]
            # As in a build, pieces get their traits from the clip that they are cut from.
            is_for_whole_clips = step.definitions[0].name in TRAITS and not step.parts
            state = run(run(state, *rules), step, before=(Segment,) if is_for_whole_clips else ())
    return state


def readers_before(column: StoredRule, rules: Sequence[StoredRule]) -> list[StoredRule]:
    """The rules that read a column, and were given before this definition of it."""
    earlier = takewhile(lambda rule: not rule.is_like(column), rules)
    return [rule for rule in earlier if rule.kind == "drop" and column.name in sql_columns(rule.sql)]


def with_carried_check(state: AnyState) -> AnyState:
    checks = [(step, parts) for step, parts in with_parts(state.steps) if isinstance(step, CheckLabels)]
    if not state.history.checks_labels or (checks and checks[-1][0].drop and checks[-1][1] is None):
        return state
    try:
        require_extra("align", "torch", "safetensors")
    except MissingExtra as error:
        raise MissingExtra(
            f"An earlier build of this corpus checked its labels, so this one does too. {error}\n"
            "To stop checking them, add --discard check-labels."
        ) from error
    step = CheckLabels(aligner=state.history.aligner, drop=True, is_carried=True)
    return run(state, step, before=(Segment, SeparatePrompts, CapSpeakers, Sample))


def with_carried_voice_check(state: AnyState) -> AnyState:
    """Voices are checked if an earlier build checked them, and after new splits of clips with no speaker id."""
    checks = [(step, parts) for step, parts in with_parts(state.steps) if isinstance(step, CheckVoices)]
    draws = [step for step in state.steps if isinstance(step, Resplit)]
    is_asked = any(step.drop for step, _ in checks)
    if draws and not is_asked and state.rules.speaker_overlap != "allow":
        is_asked = bool((state.clips["voice_group"].is_not_null() & state.clips["speaker"].is_null()).any())
        if not all(draw.may_divide_voices(state) for draw in draws) and must_compare_nameless_clips(state):
            require_model_for_a_draw(state.clips, state.workspace.voice_model)
            is_asked = True
    if not (is_asked or state.history.checks_voices):
        return state
    digest = voices_digest(state.history)
    if any(step.drop and parts is None and step.history_when_run == digest for step, parts in checks):
        return state
    if not is_asked:
        require_model_for_carried_check(state.workspace.voice_model)
    return with_voice_check(state, CheckVoices(is_carried=not is_asked))


def with_voice_check(state: AnyState, step: CheckVoices) -> AnyState:
    """The step replaces any earlier voice check, and runs at the same point as it does in `build`."""
    later = (CheckLabels, Segment, SeparatePrompts, CapSpeakers, Sample) if step.drop else ()
    return run(without_steps(state, lambda each: each.compares_voices), step, before=later)


def require_model_for_carried_check(named: Path | None) -> None:
    try:
        find_model(named)
    except NoVoiceModel as error:
        raise NoVoiceModel(
            f"An earlier build of this corpus compared its voices, so this one does too. {error}\n"
            "To stop comparing speaker ids by voice, add --discard check-voices."
        ) from None


def next_history(state: State, freezes: bool) -> History:
    history = replace(
        state.history,
        opinions=state.opinions.filter(pl.col("decision") != ""),
        rules=_rules_of(state),
        checks_labels=False,
        aligner=None,
        checks_voices=any(isinstance(step, CheckVoices) and step.drop for step in state.steps),
    )
    for step in state.steps:
        if isinstance(step, CheckLabels) and step.drop:
            history = replace(history, checks_labels=True, aligner=step.pretrained_aligner)
    return with_build(state.recognition.of(history), state.ledger, state.settings.resplit, freezes)


def carried_over(state: State, earlier: History) -> list[Finding]:
    """Reports what this build took over from the history, and which `earlier` rules were replaced."""
    own = [step for step in state.steps if step.is_carried or step.is_opened]
    named = {review.path.name for review in read_reviews(state.review_files)}
    files = state.opinions.filter(~pl.col("file").is_in(list(named)), pl.col("decision") != "")["file"]
    parts = [f"{counted(len(files), 'decision')} ({name_some(files.unique().sort())})"] if len(files) else []
    for kind, noun in (("drop", "rule"), ("set", "column")):
        if names := dict.fromkeys(name for step in own for each, name in rule_names(step) if each == kind):
            parts.append(f"the {noun}{'s' * (len(names) > 1)} {name_some(names, 10)}")
    if any(isinstance(step, CheckLabels) and step.drop for step in own):
        parts.append("the label check")
    if any(isinstance(step, CheckVoices) and step.drop for step in own):
        parts.append("the voice check")
    if state.history.is_frozen:
        parts.append("the frozen test set")
    sentences = [f"Carried over from earlier builds: {'; '.join(parts)}."] if parts else []
    now = {(rule.kind, rule.name, rule.where) for rule in definitions_of(state.steps)}
    stated = {key[:2] for key in now}
    if replaced := [
        rule
        for rule in earlier.rules
        if (rule.kind, rule.name) in stated and (rule.kind, rule.name, rule.where) not in now
    ]:
        sentences.append(f"Replaced by a new definition: {name_some(dict.fromkeys(rule.name for rule in replaced))}.")
    return [Finding(CARRIED_OVER, "passed", len(parts), " ".join(sentences))] if sentences else []


def _uncovered_rules(state: State, kind: str) -> list[OwnStep]:
    """A step for each rule of the history, on those of the joined corpora that it has not been applied to."""
    every = list(range(1, max(sum(isinstance(step, Start) for step in state.steps), 1) + 1))
    applied = [
        (rule, parts or every)
        for step, parts in with_parts(state.steps)
        if isinstance(step, OwnStep)
        for rule in step.definitions
    ]
    read = {name for rule in state.history.rules for name in sql_columns(rule.sql)}
    steps: list[OwnStep] = []
    for rule in (rule for rule in state.history.rules if rule.kind == kind):
        done = {part for each, parts in applied if each.is_like(rule) for part in parts}
        if parts := [part for part in every if part not in done]:
            step = DropRows.stored(rule) if kind == "drop" else SetColumns.stored(rule, rule.name in {*TRAITS, *read})
            steps.append(step.having(parts=parts if done else None, is_carried=True))
    return steps


def _rules_of(state: State) -> tuple[StoredRule, ...]:
    """SQL is stored as text. Python is stored as its results, including earlier results for rows that are absent."""
    defined = definitions_of(state.steps)
    python_columns = {rule.name for rule in defined if rule.kind == "set" and not rule.sql}
    present = state.clips.select(SOURCE_HASH).to_series().drop_nulls().implode()
    rules: list[StoredRule] = []
    for rule in defined:
        if rule.kind == "set" and rule.name in python_columns:
            rule = results_of_column(state.clips, rule.name)
        elif not rule.sql:
            rule = results_of_rule(state.clips, state.decisions.frame, OwnRule(rule.name, rule.where))
        if any(map(rule.is_like, rules)):
            continue
        for earlier in filter(rule.is_like, state.history.rules):
            if rule.results is not None and earlier.results is not None:
                absent = earlier.results.filter(~pl.col("_recording").is_in(present))
                rule = replace(rule, results=pl.concat([rule.results, absent], how="diagonal_relaxed"))
        rules.append(rule)
    return tuple(rules)
