"""The steps that decide splits: keeping earlier ones, drawing new ones, and keeping sentences apart."""

import math
from dataclasses import replace
from typing import Any, Self

import polars as pl

from kencorpus.curation.history.places import earlier_places, most_held_out, sentence_homes
from kencorpus.curation.rules import NO_SPLIT, survivors, uncut
from kencorpus.curation.splits.assignment import Assigner, share_of
from kencorpus.curation.splits.by_voice import (
    HAS_SPEAKERS,
    NEEDS_VOICES,
    joined_groups,
    links_between,
    must_compare_nameless_clips,
    refuse_too_few_voices,
    require_model_for_a_draw,
    with_known_voices,
    with_new_voices,
)
from kencorpus.curation.splits.sampling import stratum_columns
from kencorpus.curation.state import (
    AnyState,
    State,
    Step,
    Topic,
    in_memory_only,
    with_findings,
    with_rules,
    with_settings,
)
from kencorpus.curation.steps import Concat
from kencorpus.errors import InputError, counted, name_some
from kencorpus.ledgers import Decisions, decide
from kencorpus.ledgers.schema import LANGUAGE, RECORDING, TEST, TRAIN, VALIDATION, held_out_rank
from kencorpus.ledgers.settings import Draw, Rules, Whole
from kencorpus.reports import Finding, Status
from kencorpus.reports.findings import merge_by_language

RESPLIT = "resplit"
KEPT_SPLITS = "kept_splits"

_NO_SPEAKERS = Finding(
    "split_speakers",
    "warning",
    1,
    "There are no speaker ids, and clips were assigned to the splits one by one, so the splits may share speakers.",
    "For scores that hold for new voices, build with --resplit --redraw and without --speaker-overlap allow.",
)
_KEPT_AS_BEFORE = "Known speakers and recordings keep the splits of an earlier build, whatever the seed and shares."


class SplitStep(Step):
    """Decides each row's split. What the history says comes first."""

    changes = "split"
    finding_codes = (KEPT_SPLITS, "split_speakers", "split_targets", "prompt_cost")

    # Each `id` and its `split`, for a step that went by a history but does not decide the final splits.
    rows: pl.DataFrame | None = None
    count_long_clips: bool = False  # toward a draw's shares, since they will be kept as pieces
    joins_voices: bool = False  # a draw keeps speakers who sound alike in one split
    entries_when_run: pl.DataFrame | None = in_memory_only()  # the history's entries when it last ran

    def resolved(self, state: State) -> Self:
        return self.having(entries_when_run=state.history.recordings)

    def again(self) -> Self:
        """The step to run in its place, with the history that the corpus has by then."""
        return self.having(in_place_of=self, rows=None, is_inherited=False)

    def undo(self, state: State) -> State:
        return state  # the next run replaces its moves

    def _pinned(self, clips: pl.DataFrame) -> pl.Series:
        ids = clips.select(id=pl.coalesce("parent_id", "id"))
        rows = clips.select("id", "split").clear() if self.rows is None else self.rows
        return ids.join(rows, on="id", how="left", maintain_order="left")["split"]


class KeepSplits(SplitStep):
    """Keeps the source's splits, unless an earlier build held a row out more, or drew its own splits."""

    name = "keep_splits"

    def expanded(self, state: State) -> list[Step]:
        if (draw := state.history.draw) is None or self.rows is not None:
            return [self]
        drawing = Resplit.of(draw, in_place_of=self.in_place_of, count_long_clips=self.count_long_clips)
        return drawing.having(keeps_held_out=True, joins_voices=self.joins_voices).expanded(state)

    def apply(self, state: State) -> State:
        state = with_rules(state)
        rows = state.clips.with_columns(split=_listed_splits(state, "kept_split"))
        homes = self._pinned(rows)
        if state.history.has_splits:
            homes = homes.fill_null(_more_held_out_before(rows, earlier_places(rows, state.recognition)))
        splits = homes.fill_null(rows["split"])
        if not splits.equals(state.clips["split"]):
            state = _moved(state, splits, "kept_split")
        lifted = rows.select("id", source="split", kept_in=splits).filter(pl.col("source") != pl.col("kept_in"))
        if lifted.is_empty():
            return state
        count = counted(lifted.height, "row")
        message = f"The source would move {count} toward train, but an earlier build held out their audio or speaker."
        remedy = (
            "They stay held out. --redraw takes the source's splits, after which earlier scores cannot be compared."
        )
        return with_findings(state, [Finding(KEPT_SPLITS, "warning", lifted.height, message, remedy, lifted)])


class Resplit(SplitStep):
    """Assigns each speaker that the history does not know to a split, within each language.

    In a language with no speaker ids, the clips are grouped by voice, and the groups take the place of speakers.
    """

    name = "resplit"

    shares: dict[str, float] | None = None
    stratify: str | list[str] | None = None
    disjoint_prompts: bool = False
    seed: Whole = 0
    by_clip: bool = False  # clips with no speaker ids are not grouped by voice, as in release 0.2.0
    # Nobody asked for this draw: it only continues an earlier one. So the source's own held-out rows stay held out.
    keeps_held_out: bool = in_memory_only(False)
    is_a_redraw: bool = in_memory_only(False)  # so an export forgets the splits of the build that it replaces too
    is_drawn: bool = in_memory_only(False)  # the rows are in their splits, and only sentences are assigned again
    # Each `id`'s `split` before the first draw, and whether it `is_left_out`.
    at_first: pl.DataFrame | None = in_memory_only()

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
        count_long_clips = self.count_long_clips or bool(state.settings.segment)
        return [self.having(at_first=self._at_first(state), count_long_clips=count_long_clips)]

    def resolved(self, state: State) -> Self:
        is_drawn = self.entries_when_run is state.history.recordings and not self.in_place_of
        joins = self.joins_voices or state.history.checks_voices or any(step.compares_voices for step in state.steps)
        if not self._may_divide_voices(state):
            if must_compare_nameless_clips(state):
                require_model_for_a_draw(state.clips, state.workspace.voice_model)
                joins = True
            joins |= state.clips.select(NEEDS_VOICES.any()).item()
        return super().resolved(state).having(is_drawn=is_drawn, joins_voices=joins)

    def apply(self, state: State) -> State:
        draw = self.draw
        rules = state.rules
        # A draw gives a split to the rows that had none.
        decisions = Decisions(state.decisions.frame.remove(step="source", reason=NO_SPLIT))
        notices = tuple(
            notice for notice in state.notices if notice.code not in (*self.finding_codes, "rows_without_split")
        )
        state = replace(state, decisions=decisions, notices=notices)
        state = with_rules(state, rules.updated(max_duration=math.inf) if self.count_long_clips else rules)
        at_first = state.clips.select(id=pl.coalesce("parent_id", "id")).join(
            self._at_first(state), "id", "left", maintain_order="left"
        )
        is_left_out = at_first["is_left_out"].fill_null(False)
        state = self._with_voices(state, is_left_out)
        # A row of unknown speaker could be anyone's, so it is never held out while others are known.
        nameless = pl.coalesce("voice_group", RECORDING) if self._may_divide_voices(state) else pl.col("voice_group")
        rows = state.clips.with_columns(_group=pl.when(HAS_SPEAKERS).then("speaker").otherwise(nameless))
        weighed = _weighed(rows.filter(~is_left_out), state.decisions)
        assigners = _assigners(weighed, draw)
        nowhere = rows["split"].clear(rows.height)
        fresh: pl.Series | None
        if self.is_drawn:
            splits = fresh = rows["split"]
        elif state.history.has_splits or self.rows is not None:
            listed = at_first["split"].replace(TRAIN, None) if self.keeps_held_out else None
            splits = self._by_history(state, rows, weighed, listed)
            fresh = None if self.joins_voices else _assign(rows, weighed, nowhere, assigners, state.rules, None)
        else:
            links = links_between(weighed, state) if self.joins_voices else None
            splits = fresh = _assign(rows, weighed, nowhere, assigners, state.rules, links)
            if links is not None:
                refuse_too_few_voices(rows.with_columns(split=splits).join(weighed, "id", "semi"), links, draw.targets)
        is_moving = not splits.equals(rows["split"])
        # A draw that only continues an earlier one leaves joined corpora's own draws as they are, if it moves no row.
        if is_moving or draw.disjoint_prompts or not self.keeps_held_out:
            state = replace(state, decisions=state.decisions.without("prompts"))
        if is_moving:
            state = _moved(state, splits, RESPLIT)
        if fresh is None:
            findings = _unused_settings(draw, state.history.draw)
        else:
            findings = _cost_of_a_new_draw(state.clips.with_columns(_fresh=fresh), state.decisions)
        if draw.disjoint_prompts:
            assigner = Assigner(draw.targets, stratum_columns(state.table, draw.stratify), draw.seed)
            drops, cost = _assign_sentences(state.table, assigner, sentence_homes(state.table, state.recognition))
            state = replace(state, decisions=state.decisions.add("prompts", drops))
            findings.append(cost)
        state = with_settings(with_findings(state, [*findings, *_judged(state.table, assigners)]), resplit=draw)
        return with_rules(state, rules) if self.count_long_clips else state

    def _may_divide_voices(self, state: State) -> bool:
        return self.by_clip or state.rules.speaker_overlap == "allow"

    def _with_voices(self, state: State, is_left_out: pl.Series) -> State:
        if self.is_drawn or not state.clips["speaker"].has_nulls():
            return state
        state = with_known_voices(state)
        if self._may_divide_voices(state) or not state.clips.select(NEEDS_VOICES.any()).item():
            return state
        placed = self._pinned(state.clips)
        if state.history.has_splits:
            places = earlier_places(state.clips, state.recognition)
            placed = places.select(pl.coalesce("held_out", "placed", placed)).to_series()
        return with_new_voices(state, _weighed(state.clips.filter(~is_left_out), state.decisions), placed)

    def _by_history(
        self, state: State, rows: pl.DataFrame, weighed: pl.DataFrame, listed: pl.Series | None
    ) -> pl.Series:
        """The first that applies decides: held out before, an earlier draw, the source, the speaker, a new draw."""
        places = earlier_places(rows, state.recognition).with_columns(
            rows["_group"], listed=listed, pin=self._pinned(rows)
        )
        fixed = pl.coalesce("held_out", "drawn", "pin", pl.col("listed").cast(pl.String))
        # Speaker ids can shift, so the history's record of an id counts only if none of its clips is known by sound.
        is_new = fixed.is_null().all().over("_group") | pl.col("_group").is_null()
        places = places.select(
            fixed=fixed, known=pl.coalesce(fixed, pl.when(is_new).then(pl.coalesce("placed", "of_speaker", "overlap")))
        )
        draw = self.draw
        if state.history.is_frozen:
            shares = {split: share for split, share in draw.targets.items() if split != TEST}
            draw = draw.model_copy(update={"shares": shares})
        # Voices are compared only if there is a new speaker to place.
        groups = rows.select("_group", places["known"])
        new = weighed.drop_nulls("_group").join(groups.drop_nulls("known"), on="_group", how="anti")
        links = links_between(weighed, state) if self.joins_voices and new.height else None
        return places["fixed"].fill_null(
            _assign(rows, weighed, places["known"], _assigners(weighed, draw), state.rules, links)
        )

    def _at_first(self, state: State) -> pl.DataFrame:
        if self.at_first is not None:
            return self.at_first
        # A draw that continues an earlier one comes before the user's rules, as it does in `build`.
        dropped = state.decisions.drops().filter(not self.keeps_held_out, step="user")["id"].implode()
        rows = uncut(state.clips).select("split", id=pl.coalesce("parent_id", "id"), out=pl.col("id").is_in(dropped))
        return rows.group_by("id").agg(pl.col("split").first(), is_left_out=pl.col("out").all())


class SeparatePrompts(Step):
    """Drops each training row whose sentence is in a held-out split."""

    name = "separate_prompts"
    is_repeatable = True
    decides_as = ("prompts",)
    finding_codes = ("prompt_cost",)
    setting = "disjoint_prompts"

    @property
    def reads(self) -> frozenset[Topic]:
        return frozenset({"split", "text"})

    def apply(self, state: State) -> State:
        state = with_rules(state)
        rows = state.table
        homes = most_held_out(rows.filter(pl.col("split") != TRAIN), "text", "_home")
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


def with_splits_pinned(state: AnyState) -> AnyState:
    """Before another step decides the splits. A replay gives the history only to the last, so this keeps its own."""
    step = current_split_step(state)
    if step is None or not state.history.has_splits:
        return state
    pinned = step.having(rows=state.clips.filter(pl.col("parent_id").is_null()).select("id", "split"))
    return replace(state, steps=tuple(pinned if each is step else each for each in state.steps))


def refuse_cut_test_clips(before: State, after: State) -> None:
    """An earlier release's build may not say how it was cut, so its long clips cannot be made whole again."""
    is_cut_in_test = pl.col("parent_id").is_not_null() & ~pl.col("split").is_in([TRAIN, VALIDATION])
    moved = after.clips.filter(is_cut_in_test).join(before.clips.filter(is_cut_in_test), on="id", how="anti")
    if moved.height:
        raise InputError(
            f"The new splits would put pieces of {name_some(moved['parent_id'].unique().sort())} in test, and the "
            "cuts of this build cannot be undone. Build it again from its source, with --resplit --redraw --segment."
        )


def _more_held_out_before(rows: pl.DataFrame, places: pl.DataFrame) -> pl.Series:
    """For a source's own splits: the split of each row that the history holds out more than the source does."""
    places = places.with_columns(rows.select("split", "speaker", sound=RECORDING))
    held_out = pl.col("held_out")
    # A new copy of a clip that is still held out stays where it is, and is dropped there as a copy.
    has_its_place = pl.col("is_own") | (pl.col("split") == held_out)
    is_a_new_copy = ~has_its_place & (has_its_place & (held_out != TRAIN)).any().over("sound")
    places = places.with_columns(by_sound=pl.when(~is_a_new_copy.fill_null(False)).then(held_out))
    known = pl.coalesce(held_out.replace(TRAIN, None), pl.when(held_out.is_null()).then("placed"))
    only_split = pl.when(known.drop_nulls().n_unique() == 1).then(known.drop_nulls().first()).over("speaker")
    of_speaker = pl.when(known.count().over("speaker") > 0).then(only_split).otherwise("of_speaker")
    is_new = ~pl.col("is_known") & pl.col("speaker").is_not_null()
    home = pl.coalesce("by_sound", pl.when(is_new).then(of_speaker))
    return places.select(
        pl.when(held_out_rank(home.fill_null(TRAIN)) > held_out_rank(pl.col("split"))).then(home)
    ).to_series()


def _weighed(rows: pl.DataFrame, decisions: Decisions) -> pl.DataFrame:
    """The rows that decide a draw: each recording that the source transcribes, whatever policies and reviews say."""
    corrections = decisions.frame.filter(step="reviews", action="edit")
    as_published = pl.col("id").replace_strict(corrections["id"], corrections["before"], default=pl.col("raw_text"))
    out = decisions.drops().filter(pl.col("step").is_in(["audio", "sample", "speaker_cap"]))
    rows = uncut(rows).filter(as_published.str.contains(r"\S")).join(out, on="id", how="anti")
    return rows.sort("id").filter(pl.struct(RECORDING, "parent_offset").is_first_distinct())


def _assigners(weighed: pl.DataFrame, draw: Draw) -> dict[str, Assigner]:
    """The smallest language comes first, as it has the least choice of the speakers that it shares with others."""
    asked = stratum_columns(weighed, draw.stratify)
    sizes = weighed.group_by(LANGUAGE).len().sort("len", "language")
    return {language: Assigner(draw.targets, asked, draw.seed) for language in sizes["language"]}


def _assign(
    rows: pl.DataFrame,
    weighed: pl.DataFrame,
    known: pl.Series,
    assigners: dict[str, Assigner],
    rules: Rules,
    links: pl.DataFrame | None,
) -> pl.Series:
    """Each row's split. A group with rows that are known in several splits goes to the most held-out."""
    rows = rows.with_columns(_known=known)
    homes = dict(most_held_out(rows.select("_group", split="_known").unique(), "_group", "_home").iter_rows())
    if links is not None:
        joined, inherited = joined_groups(links, homes)
        rows = rows.with_columns(pl.col("_group").replace(joined))
        homes |= inherited
    weighed = weighed.drop("_group").join(rows.select("id", "_group", "_known"), on="id", maintain_order="left")

    def home() -> pl.Expr:
        of_its_group = pl.col("_group").replace_strict(homes, default=None, return_dtype=pl.String)
        return pl.when(pl.col("_group").is_null()).then(pl.col("_known").fill_null(TRAIN)).otherwise(of_its_group)

    for language, assigner in assigners.items():
        homes |= assigner.place_speakers(weighed.filter(language == LANGUAGE).with_columns(_home=home()), rules)
    return rows.select(home().fill_null(TRAIN)).to_series()


def _listed_splits(state: State, reason: str | None = None) -> pl.Series:
    """Each row's split before it was moved, for any reason or for this one."""
    moves = state.decisions.frame.filter(step=RESPLIT)
    moves = moves.filter(reason=reason) if reason else moves
    origins = (pl.col(key).replace_strict(moves["id"], moves["before"], default=None) for key in ("id", "parent_id"))
    return state.clips.select(split=pl.coalesce(*origins, "split")).to_series()


def _moved(state: State, splits: pl.Series, reason: str) -> State:
    """The moves from the source's splits replace any earlier ones, and the rules are applied again."""
    rows = state.clips.with_columns(_from=_listed_splits(state), split=splits)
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
        f"{_KEPT_AS_BEFORE} A new draw (--redraw) would move {counted(moved.height, 'row')}, "
        f"{held_out[0]:,} of the {held_out[1]:,} held-out ones among them, and earlier scores could not be compared."
    )
    return [Finding(KEPT_SPLITS, "passed", moved.height, message)]


def _unused_settings(draw: Draw, earlier: Draw | None) -> list[Finding]:
    """What a new draw would move is not worked out where that would mean comparing the voices again."""
    if earlier is None or (draw.targets, draw.seed) == (earlier.targets, earlier.seed):
        return []
    return [Finding(KEPT_SPLITS, "passed", 0, f"{_KEPT_AS_BEFORE} --redraw makes a new draw.")]


def _judged(kept: pl.DataFrame, assigners: dict[str, Assigner]) -> list[Finding]:
    parts = {language: kept.filter(language == LANGUAGE) for language in sorted(assigners)}
    is_by_clip = (
        pl.col("speaker").is_null().all() & (pl.col("voice_group").is_null() & (pl.col("split") != TRAIN)).any()
    )
    nameless = {language: _NO_SPEAKERS for language, rows in parts.items() if rows.select(is_by_clip).item()}
    targets = {language: assigners[language].judge(rows) for language, rows in parts.items()}
    if len(parts) == 1:
        return [*nameless.values(), *targets.values()]
    return [merge_by_language(findings) for findings in (nameless, targets) if findings]


def _assign_sentences(rows: pl.DataFrame, assigner: Assigner, known: pl.Series) -> tuple[pl.DataFrame, Finding]:
    """For new splits: give each sentence to one of its splits, so that they keep their shares."""
    is_shared = pl.col("split").n_unique().over("text") > 1
    home = pl.when(is_shared).then(known).otherwise("split")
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
