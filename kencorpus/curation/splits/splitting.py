"""The steps that decide splits: keeping earlier ones, drawing new ones, and keeping sentences apart."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import polars as pl
import pydantic

from kencorpus.curation.history import RESPLIT, KnownSplits
from kencorpus.curation.rules import survivors, uncut
from kencorpus.curation.splits.assignment import Assigner, share_of
from kencorpus.curation.splits.sampling import stratum_columns
from kencorpus.curation.state import State, Step, Topic, in_memory_only, with_findings, with_rules, with_settings
from kencorpus.curation.steps import Concat
from kencorpus.errors import counted
from kencorpus.ledgers import Decisions, decide
from kencorpus.ledgers.schema import LANGUAGE, RECORDING, TRAIN, held_out_rank
from kencorpus.ledgers.settings import Draw, Rules, Whole
from kencorpus.reports import Finding, Status
from kencorpus.reports.findings import merge_by_language

KEPT_SPLITS = "kept_splits"

_NO_SPEAKERS = Finding(
    "split_speakers",
    "warning",
    1,
    "There are no speaker ids, so clips were dealt to the splits one by one, and the splits may share speakers.",
    "Add a speaker column for scores that hold for new voices.",
)


class SplitStep(Step):
    """Decides each row's split. What the corpus knows from earlier builds comes first."""

    changes = frozenset({"split"})
    finding_codes = (KEPT_SPLITS, "split_speakers", "split_targets", "prompt_cost")

    splits_from: Path | None = None
    known: pydantic.InstanceOf[KnownSplits] | None = in_memory_only()  # what it went by when it ran

    def resolved(self, state: State) -> Self:
        known = KnownSplits.read(self.splits_from).then(state.known) if self.splits_from else state.known
        return self.having(known=known)

    def again(self) -> Self:
        """The step to run in its place, with what the corpus knows by then."""
        return self.having(in_place_of=self, splits_from=None, is_inherited=False)

    def undo(self, state: State) -> State:
        return state  # the next run replaces its moves


class KeepSplits(SplitStep):
    """Keeps the source's splits, unless an earlier build held a row out more, or drew its own splits."""

    name = "keep_splits"

    count_long_clips: bool = in_memory_only(False)  # as for `Resplit`

    def expanded(self, state: State) -> list[Step]:
        draw = (self.resolved(state).known or state.known).draw
        if draw is None:
            return [self]
        drawing = Resplit.of(draw, splits_from=self.splits_from, in_place_of=self.in_place_of, keeps_held_out=True)
        return drawing.having(count_long_clips=self.count_long_clips).expanded(state)

    def apply(self, state: State) -> State:
        state = with_rules(state)
        homes = (self.known or state.known).earlier_held_out_split(state.clips)
        lifted = state.clips.select("id", source="split", kept_in=homes).drop_nulls("kept_in")
        if lifted.is_empty():
            return state
        rows = counted(lifted.height, "row")
        message = f"The source now holds out {rows} less than an earlier build did, so they stay."
        remedy = "--redraw takes the source's splits, after which earlier scores cannot be compared."
        finding = Finding(KEPT_SPLITS, "warning", lifted.height, message, remedy, lifted)
        return with_findings(_moved(state, homes.fill_null(state.clips["split"]), "kept_split"), [finding])


class Resplit(SplitStep):
    """Assigns each speaker that is not known from an earlier build to a split, within each language."""

    name = "resplit"

    shares: dict[str, float] | None = None
    stratify: str | list[str] | None = None
    disjoint_prompts: bool = False
    seed: Whole = 0
    count_long_clips: bool = False  # toward the shares, since they will be kept as pieces
    # Nobody asked for this draw: it only continues an earlier build's. So the source's own held-out rows stay held out.
    keeps_held_out: bool = in_memory_only(False)
    is_drawn: bool = in_memory_only(False)  # the rows are in their splits, and only sentences are assigned again
    left_out: pl.Series | None = in_memory_only()  # ids that the user had dropped before the first draw

    @classmethod
    def of(cls, draw: Draw, **fields: Any) -> Self:
        return cls.parse(draw.model_dump(exclude={"hours"})).having(**fields)

    @property
    def draw(self) -> Draw:
        return Draw.parse({name: value for name, value in self if name in Draw.model_fields})

    @property
    def reads(self) -> frozenset[Topic]:
        return frozenset({"text"} if self.disjoint_prompts else ())

    def check(self, rows: pl.DataFrame) -> None:
        stratum_columns(rows, self.stratify)

    def expanded(self, state: State) -> list[Step]:
        left_out = _dropped_by_the_user(state) if self.left_out is None else self.left_out
        count_long_clips = self.count_long_clips or bool(state.settings.segment)
        return [self.having(left_out=left_out, count_long_clips=count_long_clips)]

    def resolved(self, state: State) -> Self:
        return super().resolved(state).having(is_drawn=self.known is state.known and not self.in_place_of)

    def apply(self, state: State) -> State:
        draw = self.draw
        known = self.known or state.known
        rules = state.rules
        state = with_rules(state, rules.updated(max_duration=math.inf) if self.count_long_clips else rules)
        # A row of unknown speaker could be anyone's, so it is never held out while others are known.
        has_speakers = pl.col("speaker").is_not_null().any().over(LANGUAGE)
        rows = state.clips.with_columns(_group=pl.when(has_speakers).then("speaker").otherwise(RECORDING))
        weighed = _weighed(rows, state.decisions, self.left_out)
        assigners = _assigners(weighed, draw)
        splits = fresh = _assign(rows, weighed, rows["split"].clear(rows.height), assigners, state.rules)
        if self.is_drawn:
            splits = fresh = rows["split"]
        elif known.table.height:
            homes = known.homes(rows)
            if self.keeps_held_out:
                homes = homes.fill_null(rows["split"].replace(TRAIN, None))
            splits = _assign(rows, weighed, homes, assigners, state.rules)
        notices = tuple(notice for notice in state.notices if notice.code not in self.finding_codes)
        state = replace(state, notices=notices)
        if (is_moving := (splits != rows["split"]).any()) or draw.disjoint_prompts:
            state = replace(state, decisions=state.decisions.without("prompts"))
        if is_moving:
            state = _moved(state, splits, RESPLIT)
        findings = _cost_of_a_new_draw(state.clips.with_columns(_fresh=fresh), state.decisions)
        if draw.disjoint_prompts:
            assigner = Assigner(draw.targets, stratum_columns(state.table, draw.stratify), draw.seed)
            drops, cost = _assign_sentences(state.table, assigner, known)
            state = replace(state, decisions=state.decisions.add("prompts", drops))
            findings.append(cost)
        state = with_settings(with_findings(state, [*findings, *_judged(state.table, assigners)]), resplit=draw)
        return with_rules(state, rules) if self.count_long_clips else state


class SeparatePrompts(Step):
    """Drops each training row whose sentence is in a held-out split."""

    name = "separate_prompts"
    changes = frozenset({"rows"})
    decides_as = ("prompts",)
    finding_codes = ("prompt_cost",)
    setting = "disjoint_prompts"

    @property
    def reads(self) -> frozenset[Topic]:
        return frozenset({"split", "text", "pieces", "rows"})

    def apply(self, state: State) -> State:
        state = with_rules(state)
        rows = state.table
        held_out = rows.filter(pl.col("split") != TRAIN).sort(-held_out_rank(pl.col("split")), "split")
        homes = held_out.select("text", _home="split").unique("text", keep="first")
        drops, cost = _sentence_drops(rows.filter(split=TRAIN).join(homes, on="text", maintain_order="left"), rows)
        state = replace(state, decisions=state.decisions.add("prompts", drops))
        return with_settings(with_findings(state, [cost]), disjoint_prompts=True)

    def undo(self, state: State) -> State:
        """A draw that keeps sentences apart decides under the same name, and its decisions stay."""
        draw = state.settings.resplit
        return with_settings(state, disjoint_prompts=False) if draw and draw.disjoint_prompts else super().undo(state)


def current_split_step(state: State) -> SplitStep | None:
    """The step that placed all of the corpus's rows. One from before a `concat` placed only some."""
    for step in reversed(state.steps):
        if isinstance(step, SplitStep | Concat):
            return step if isinstance(step, SplitStep) else None
    return None


def _dropped_by_the_user(state: State) -> pl.Series:
    """Whole clips, a cut one too if none of its pieces is left."""
    dropped = state.decisions.drops().filter(step="user")["id"].implode()
    rows = uncut(state.clips).select(whole=pl.coalesce("parent_id", "id"), is_dropped=pl.col("id").is_in(dropped))
    return rows.filter(pl.col("is_dropped").all().over("whole"))["whole"]


def _weighed(rows: pl.DataFrame, decisions: Decisions, left_out: pl.Series | None) -> pl.DataFrame:
    """The rows that decide a draw: each recording that the source transcribes, whatever policies and reviews say."""
    corrections = decisions.frame.filter(step="reviews", action="edit")
    as_published = pl.col("id").replace_strict(corrections["id"], corrections["before"], default=pl.col("raw_text"))
    out = decisions.drops().filter(pl.col("step").is_in(["audio", "sample"]))
    rows = uncut(rows).filter(as_published.str.contains(r"\S")).join(out, on="id", how="anti")
    if left_out is not None:
        rows = rows.filter(~pl.coalesce("parent_id", "id").is_in(left_out.implode()))
    return rows.sort("id").filter(pl.struct(RECORDING, "parent_offset").is_first_distinct())


def _assigners(weighed: pl.DataFrame, draw: Draw) -> dict[str, Assigner]:
    """The smallest language comes first, as it has the least choice of the speakers that it shares with others."""
    asked = stratum_columns(weighed, draw.stratify)
    sizes = weighed.group_by(LANGUAGE).len().sort("len", "language")
    return {language: Assigner(draw.targets, asked, draw.seed) for language in sizes["language"]}


def _assign(
    rows: pl.DataFrame, weighed: pl.DataFrame, known: pl.Series, assigners: dict[str, Assigner], rules: Rules
) -> pl.Series:
    """Each row's split. A group with rows that are known in several splits goes to the most held-out."""
    rows = rows.with_columns(_known=known)
    settled = rows.drop_nulls(["_group", "_known"]).sort(held_out_rank(pl.col("_known")), "_known")
    homes = dict(settled.select("_group", "_known").unique("_group", keep="last").iter_rows())
    weighed = weighed.join(rows.select("id", "_known"), on="id", maintain_order="left")

    def home() -> pl.Expr:
        of_its_group = pl.col("_group").replace_strict(homes, default=None, return_dtype=pl.String)
        return pl.when(pl.col("_group").is_null()).then(pl.col("_known").fill_null(TRAIN)).otherwise(of_its_group)

    for language, assigner in assigners.items():
        homes |= assigner.place_speakers(weighed.filter(language == LANGUAGE).with_columns(_home=home()), rules)
    return rows.select(home().fill_null(TRAIN)).to_series()


def _moved(state: State, splits: pl.Series, reason: str) -> State:
    """The moves from the source's splits replace any earlier ones, and the rules are applied again."""
    earlier = state.decisions.frame.filter(step=RESPLIT)
    origins = (
        pl.col(key).replace_strict(earlier["id"], earlier["before"], default=None) for key in ("id", "parent_id")
    )
    rows = state.clips.with_columns(_from=pl.coalesce(*origins, "split"), split=splits)
    changed = rows.filter(pl.col("split") != pl.col("_from"))
    moves = decide(changed, "move", reason, before=pl.col("_from"), after=pl.col("split"))
    decisions = state.decisions.without("copies").redo(RESPLIT, moves)
    return with_rules(replace(state, clips=rows.drop("_from"), decisions=decisions))


def _cost_of_a_new_draw(clips: pl.DataFrame, decisions: Decisions) -> list[Finding]:
    """Nothing if a new draw would be the same, so that a rerun writes the bytes that the first run did."""
    rows = survivors(clips, decisions)
    moved = rows.filter(pl.col("split") != pl.col("_fresh"))
    if moved.is_empty():
        return []
    held_out = [some.filter(pl.col("split") != TRAIN).height for some in (moved, rows)]
    message = (
        "Known speakers and recordings keep the splits of an earlier build, whatever the seed and shares. "
        f"A new draw (--redraw) would move {counted(moved.height, 'row')}, {held_out[0]:,} of the {held_out[1]:,} "
        "held-out ones among them, and earlier scores could not be compared."
    )
    return [Finding(KEPT_SPLITS, "passed", moved.height, message)]


def _judged(kept: pl.DataFrame, assigners: dict[str, Assigner]) -> list[Finding]:
    parts = {language: kept.filter(language == LANGUAGE) for language in sorted(assigners)}
    nameless = {language: _NO_SPEAKERS for language, rows in parts.items() if rows["speaker"].is_null().all()}
    targets = {language: assigners[language].judge(rows) for language, rows in parts.items()}
    if len(parts) == 1:
        return [*nameless.values(), *targets.values()]
    return [merge_by_language(findings) for findings in (nameless, targets) if findings]


def _assign_sentences(rows: pl.DataFrame, assigner: Assigner, known: KnownSplits) -> tuple[pl.DataFrame, Finding]:
    """For new splits: give each sentence to one of its splits, so that they keep their shares."""
    is_shared = pl.col("split").n_unique().over("text") > 1
    home = pl.when(is_shared).then(known.sentence_homes(rows)).otherwise("split")
    rows = rows.with_columns(_group="text", _home=home)
    assigned = pl.col("text").replace_strict(assigner.place_sentences(rows), default=None, return_dtype=pl.String)
    rows = rows.with_columns(pl.coalesce("_home", assigned))
    return _sentence_drops(rows.filter(pl.col("split") != pl.col("_home")), rows)


def _sentence_drops(lost: pl.DataFrame, rows: pl.DataFrame) -> tuple[pl.DataFrame, Finding]:
    drops = decide(lost, "drop", "text_overlap", detail=pl.format("the sentence is kept in {}", "_home"))
    message = f"Keeping sentences apart cost {counted(lost.height, 'row')}, {share_of(lost, rows):.1%} of the hours."
    evidence = lost.select("id", "split", "duration", "text")
    status: Status = "warning" if lost.height else "passed"
    return drops, Finding("prompt_cost", status, lost.height, message, evidence=evidence)
