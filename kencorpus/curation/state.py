"""The state that a step works on, and the base class of all steps."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Literal, Self, TypeVar

import polars as pl
import pydantic

from kencorpus.alignment.choice import Choices
from kencorpus.curation import labels
from kencorpus.curation.history import withdrawal
from kencorpus.curation.history.places import drops_by_history, drops_of_lookalikes
from kencorpus.curation.history.recognition import Recognition
from kencorpus.curation.history.record import OPINIONS, History
from kencorpus.curation.reviews import replay
from kencorpus.curation.rules import apply_rules, survivors
from kencorpus.ledgers import Decisions, Ledger
from kencorpus.ledgers.built import StoredBuild
from kencorpus.ledgers.policies import Policies
from kencorpus.ledgers.schema import LEDGER
from kencorpus.ledgers.settings import BuildSettings, Checked, Rules
from kencorpus.reports import Finding
from kencorpus.scanner import Workspace

# What one step can change, so that another must be repeated: each row's split, or its text.
Topic = Literal["split", "text"]


@dataclass(frozen=True, eq=False)
class _Ruled:
    """The parts of a state that the rules depend on, just after the rules were applied."""

    clips: pl.DataFrame
    decisions: Decisions
    recognition: Recognition
    rules: Rules

    def is_current(self, state: "State") -> bool:
        has_same_rows = self.clips is state.clips and self.recognition is state.recognition
        return has_same_rows and self.decisions is state.decisions and self.rules == state.rules


@dataclass(frozen=True, eq=False, repr=False)
class State:
    """A clip table, what has been decided about its rows, and the steps that led here."""

    clips: pl.DataFrame  # every row, dropped ones included
    seen: int
    decisions: Decisions
    workspace: Workspace = field(default_factory=Workspace)
    settings: BuildSettings = field(default_factory=BuildSettings)
    notices: tuple[Finding, ...] = ()  # what the source's reader and the steps found
    strays: pl.DataFrame = field(default_factory=lambda: pl.DataFrame(schema=LEDGER))  # entries that match no clip
    policies: Policies | None = None  # None until it is labelled
    review_files: tuple[Path, ...] = ()
    aligners: Choices = field(default_factory=dict)  # by language, once one has been used
    recognition: Recognition = field(default_factory=Recognition)  # the history, and which of its rows are here
    opinions: pl.DataFrame = field(default_factory=lambda: pl.DataFrame(schema=OPINIONS))  # that have been applied
    erased: frozenset[str] = frozenset()  # the hashes of withdrawn audio that was here, and may be in a cache
    replaces: StoredBuild | None = None  # the build in OUT, whose policies are the default
    is_manifest: bool = False  # its source is NeMo manifests, whose text is a label already
    early_labels: labels.Labels | None = None  # made before a build's scan, and used by its first labelling
    steps: tuple["Step", ...] = ()  # in the order in which they last ran
    last_ruled: "_Ruled | None" = None  # lets `with_rules` skip its work when nothing has changed

    @property
    def rules(self) -> Rules:
        """The duration cap and the other rules that an export applies."""
        return self.settings.rules

    @property
    def history(self) -> History:
        """@private What earlier builds of this corpus held out and decided."""
        return self.recognition.history

    @cached_property
    def table(self) -> pl.DataFrame:
        """One row for each clip that has not been dropped.

        Before `normalize`, `text` is the source's transcript, and rows with an `audio_fault` are still here.
        """
        return survivors(self.clips, self.decisions)

    @cached_property
    def ledger(self) -> Ledger:
        """Every repair, edit, flag, drop, move and cut so far."""
        entries = pl.concat([self.decisions.entries(self.clips), self.strays])
        ledger = Ledger(entries, self.clips, self.settings.drop)
        ledger.check_balance(self.seen)
        return ledger


AnyState = TypeVar("AnyState", bound=State)


def with_findings(state: AnyState, findings: Sequence[Finding]) -> AnyState:
    """The findings replace any earlier ones of the same code."""
    codes = {finding.code for finding in findings}
    return replace(state, notices=(*(notice for notice in state.notices if notice.code not in codes), *findings))


def with_settings(state: AnyState, **settings: Any) -> AnyState:
    return replace(state, settings=replace(state.settings, **settings))


def with_rules(state: AnyState, rules: Rules | None = None) -> AnyState:
    """Apply the rules of every export, by default the corpus's own."""
    rules = rules or state.rules
    if rules == state.rules and state.last_ruled and state.last_ruled.is_current(state):
        return state
    decisions = state.decisions if rules.repair == state.rules.repair else state.decisions.without("copies")
    decisions = apply_rules(state.clips, decisions.without("history"), rules)
    if state.history.has_splits:
        drops = drops_by_history(survivors(state.clips, decisions), state.recognition)
        decisions = decisions.add("history", *drops, drops_of_lookalikes(state.clips, state.recognition))
    ruled = _Ruled(state.clips, decisions, state.recognition, rules)
    return with_settings(replace(state, decisions=decisions, last_ruled=ruled), rules=rules)


def with_history(state: AnyState, history: History) -> AnyState:
    """Gives the corpus this history, and at once erases the rows that it lists as withdrawn."""
    known = state.recognition
    recognition = known.of(history) if known.clips.height else Recognition(history, state.clips, state.workspace)
    return with_withdrawals(replace(state, recognition=recognition))


def with_withdrawals(state: AnyState) -> AnyState:
    """This repeats, because a clip that only overlaps a withdrawn one is found when that one is gone."""
    while state.history.has_withdrawals:
        rows, overlapping, speakers = withdrawal.find_withdrawn(state.clips, state.recognition, not state.erased)
        if rows.is_empty():
            break
        recognition = state.recognition.of(replace(state.history, opinions=all_opinions(state)))
        own = rows.join(overlapping, on="id", how="anti")
        history = withdrawal.with_withdrawal(recognition, own, speakers, absent=pl.lit(False))
        theirs = state.clips.filter(pl.coalesce("parent_id", "id").is_in(rows["id"].implode()))
        clips, decisions = withdrawal.with_placeholders(state.clips, state.decisions, rows)
        notices, strays = withdrawal.without_mentions(state.notices, state.strays, state.clips, rows)
        state = replace(
            state,
            clips=clips,
            decisions=decisions.redo("audio", *labels.audio_faults(clips, state.rules.repair)),
            notices=notices,
            strays=strays,
            recognition=Recognition(history, clips, state.workspace),
            opinions=withdrawal.without_withdrawn(state.opinions, history, "recording"),
            erased=state.erased | set(theirs["audio_hash"].drop_nulls()),
        )
    return state


def all_opinions(state: State) -> pl.DataFrame:
    """The reviewers' decisions that the corpus has applied, and the others in its history."""
    return pl.concat([state.opinions, unapplied_opinions(state)])


def unapplied_opinions(state: State) -> pl.DataFrame:
    return state.history.opinions.join(state.opinions, on=["sha256", "line"], how="anti")


def with_labels(state: AnyState, policies: Policies) -> AnyState:
    """Label every row from its raw text, and drop those whose text or audio is invalid."""
    if policies != state.policies and replay.depends_on_policy(state.decisions):
        return with_reviews(replace(state, policies=policies))
    made = labels.Labels.of(state.clips, policies, state.early_labels)
    columns, labelling = labels.label(state.clips, made.table)
    decisions = (
        state.decisions.without("conflicts", "copies", "spans", "speakers")
        .redo("audio", *labels.audio_faults(state.clips, state.rules.repair))
        .redo("policy", *labelling)
    )
    clips = state.clips.with_columns(columns)
    return replace(state, clips=clips, decisions=decisions, policies=policies, early_labels=None)


def with_reviews(state: AnyState) -> AnyState:
    """Apply its review files and the history's decisions again from the start, and label the corrected texts."""
    if not (state.review_files or state.history.opinions.height or state.opinions.height):
        return state
    reviewed = state.replaces.ledger if state.replaces and state.replaces.has_ledger and state.review_files else None
    made = replay.replay(state.clips, state.decisions, state.review_files, state.recognition, state.policies, reviewed)
    notices = tuple(notice for notice in state.notices if not notice.code.startswith("review_"))
    # A file may have lines about people who have withdrawn since.
    opinions = withdrawal.without_withdrawn(made.opinions, state.history, "recording")
    state = replace(state, clips=made.clips, decisions=made.decisions, notices=notices, opinions=opinions)
    state = with_settings(with_findings(state, made.findings), reviews=made.files)
    return with_labels(state, state.policies) if state.policies else state


def with_all_decided_again(state: AnyState) -> AnyState:
    """After a step has added rows or judged labels: label, review and apply the rules again."""
    return with_rules(with_reviews(with_labels(state, state.policies))) if state.policies else state


def in_memory_only(default: Any = None) -> Any:
    """Marks a step's field that no recipe stores or sets."""
    return pydantic.Field(default=default, exclude=True)


class Step(Checked):
    """One step of a build. Its fields are its keys in a recipe.

    The runner repeats a step when something that it `reads` has changed since it ran.
    """

    name: ClassVar[str]
    changes: ClassVar[Topic | None] = None
    is_repeatable: ClassVar[bool] = False
    uses_aligner: ClassVar[bool] = False
    compares_voices: ClassVar[bool] = False
    # What `undo` removes: the step's name in the decisions, its findings, and its key in the settings.
    decides_as: ClassVar[tuple[str, ...]] = ()
    finding_codes: ClassVar[tuple[str, ...]] = ()
    setting: ClassVar[str | None] = None

    fixed: bool = False  # never repeated
    parts: list[int] | None = None  # applies only to these of the joined corpora, counted from 1
    in_place_of: "Step | None" = in_memory_only()  # an earlier run of this step, which this one replaces
    is_opened: bool = in_memory_only(False)  # it came with an opened build
    is_inherited: bool = in_memory_only(False)  # and that build has no recipe to copy it from
    is_carried: bool = in_memory_only(False)  # it came from the history

    @property
    def needs_labels(self) -> bool:
        return self.changes != "text"

    @property
    def reads(self) -> frozenset[Topic]:
        return frozenset()

    def reads_any(self, rows: pl.DataFrame) -> bool:
        """Whether a new text for these rows could change the step's result."""
        return not rows.is_empty()

    def check(self, rows: pl.DataFrame) -> None:
        """Refuse what cannot work on these rows. A build calls this before it spends hours on a scan."""

    def expanded(self, state: State) -> list["Step"]:
        """The steps to run when this one is asked for."""
        return [self]

    def resolved(self, state: State) -> Self:
        """The step with every choice made, so that a recipe gives the same result in a later release."""
        return self

    def before_a_new_draw(self, state: State) -> Self:
        """The step as it should be repeated once the user has asked for new splits."""
        return self

    def apply(self, state: State) -> State:
        raise NotImplementedError

    def undo(self, state: State) -> State:
        notices = tuple(notice for notice in state.notices if notice.code not in self.finding_codes)
        state = replace(state, decisions=state.decisions.without(*self.decides_as), notices=notices)
        return with_settings(state, **{self.setting: getattr(BuildSettings(), self.setting)}) if self.setting else state

    def restore_columns(self, state: State) -> State:
        """The rest of `undo`, which comes just before steps are repeated, as a new draw may need the columns."""
        return state

    def discard(self, state: State) -> State:
        """Undo the step permanently."""
        return self.undo(state)

    def with_pieces(self, state: State) -> State:
        """Called when a later step has cut long clips."""
        return state

    def recipe_keys(self) -> dict[str, Any]:
        fields = type(self).model_fields
        stored = {name: value for name, value in self if not fields[name].exclude}
        return {name: value for name, value in stored.items() if value is not False or name == "drop"}

    def having(self, **fields: Any) -> Self:
        return self.model_copy(update=fields)
