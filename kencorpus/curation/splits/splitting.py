"""The steps that decide splits: keeping earlier ones, making new ones, and keeping sentences apart.

A "draw" is one random assignment of speakers to new splits.
"""

import math
from dataclasses import replace
from typing import Any, Self

import polars as pl

from kencorpus.audits.commands.runs import of_stored_page
from kencorpus.audits.commands.syntax import as_words
from kencorpus.audits.remedies import NEW_SPLITS_COST, build_with, new_splits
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

_NO_SPEAKERS = (
    "The clips have no speaker ids, and each was assigned to a split separately. "
    "The same person may be in several splits, so error rates may be too low."
)
_KEPT_AS_BEFORE = (
    "Speakers and recordings that an earlier build had stay in the same splits, even with another seed or other shares."
)


class SplitStep(Step):
    """Decides each row's split. A split that the history records has priority."""

    changes = "split"
    finding_codes = (KEPT_SPLITS, "split_speakers", "split_targets", "prompt_cost")

    # Each `id` and its `split`. It is set for a step that used a history but does not decide the final splits.
    rows: pl.DataFrame | None = None
    count_long_clips: bool = False  # long clips count toward the shares, since their pieces will be kept
    joins_voices: bool = False  # a draw keeps speakers who sound alike in one split
    entries_when_run: pl.DataFrame | None = in_memory_only()  # the history's entries when it last ran

    def resolved(self, state: State) -> Self:
        return self.having(entries_when_run=state.history.recordings)

    def again(self) -> Self:
        """The step to run in its place, with the history that the corpus has by then."""
        return self.having(in_place_of=self, rows=None, is_inherited=False)

    def undo(self, state: State) -> State:
        return state  # the next split step replaces this one's moves

    def _pinned(self, clips: pl.DataFrame) -> pl.Series:
        ids = clips.select(id=pl.coalesce("parent_id", "id"))
        rows = clips.select("id", "split").clear() if self.rows is None else self.rows
        return ids.join(rows, on="id", how="left", maintain_order="left")["split"]


class KeepSplits(SplitStep):
    """Keeps the source's splits, except where an earlier build held a row out or made its own splits."""

    name = "keep_splits"

    def expanded(self, state: State) -> list[Step]:
        if (draw := state.history.draw) is None or self.rows is not None:
            return [self]
        drawing = Resplit.of(draw, in_place_of=self.in_place_of, count_long_clips=self.count_long_clips)
        return drawing.having(keeps_held_out=True, joins_voices=self.joins_voices).expanded(state)

    def apply(self, state: State) -> State:
        state = with_rules(state)
        rows = state.clips.with_columns(split=_listed_splits(state, "kept_split"))
        known_splits = self._pinned(rows)
        if state.history.has_splits:
            known_splits = known_splits.fill_null(_more_held_out_before(rows, earlier_places(rows, state.recognition)))
        splits = known_splits.fill_null(rows["split"])
        if not splits.equals(state.clips["split"]):
            state = _moved(state, splits, "kept_split")
        still_held_out = rows.select("id", source="split", kept_in=splits).filter(pl.col("source") != pl.col("kept_in"))
        if still_held_out.is_empty():
            return state
        message = (
            f"The source's split was not used for {counted(still_held_out.height, 'row')}, because an earlier build "
            "held out the same recording or speaker. Such rows stay held out."
        )
        remedy = f"To use the source's splits instead, run {build_with('--redraw')}. This {NEW_SPLITS_COST}."
        return with_findings(
            state, [Finding(KEPT_SPLITS, "warning", still_held_out.height, message, remedy, still_held_out)]
        )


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
    # True if this draw only continues an earlier one. The source's own held-out rows then stay held out.
    keeps_held_out: bool = in_memory_only(False)
    is_a_redraw: bool = in_memory_only(False)  # an export then also forgets the splits of the build that it replaces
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
        if not self.may_divide_voices(state):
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
        # A row with no speaker id could be from any speaker, so it is never held out if other rows have ids.
        nameless = pl.coalesce("voice_group", RECORDING) if self.may_divide_voices(state) else pl.col("voice_group")
        rows = state.clips.with_columns(_group=pl.when(HAS_SPEAKERS).then("speaker").otherwise(nameless))
        counted_rows = _counted_rows(rows.filter(~is_left_out), state.decisions)
        assigners = _assigners(counted_rows, draw)
        no_splits = rows["split"].clear(rows.height)
        fresh: pl.Series | None
        if self.is_drawn:
            splits = fresh = rows["split"]
        elif state.history.has_splits or self.rows is not None:
            listed = at_first["split"].replace(TRAIN, None) if self.keeps_held_out else None
            splits = self._by_history(state, rows, counted_rows, listed)
            fresh = None if self.joins_voices else _assign(rows, counted_rows, no_splits, assigners, state.rules, None)
        else:
            links = links_between(counted_rows, state) if self.joins_voices else None
            splits = fresh = _assign(rows, counted_rows, no_splits, assigners, state.rules, links)
            if links is not None:
                refuse_too_few_voices(
                    rows.with_columns(split=splits).join(counted_rows, "id", "semi"), links, draw.targets
                )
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
        state = with_settings(
            with_findings(state, [*findings, *_target_findings(state.table, assigners, draw)]), resplit=draw
        )
        return with_rules(state, rules) if self.count_long_clips else state

    def may_divide_voices(self, state: State) -> bool:
        return self.by_clip or state.rules.speaker_overlap == "allow" or self._holds_nothing_out(state)

    def _holds_nothing_out(self, state: State) -> bool:
        if not self.draw.is_train_only or state.history.has_splits:
            return False
        return self.rows is None or self._pinned(state.clips).fill_null(state.clips["split"]).eq(TRAIN).all()

    def _with_voices(self, state: State, is_left_out: pl.Series) -> State:
        if self.is_drawn or not state.clips["speaker"].has_nulls():
            return state
        state = with_known_voices(state)
        if self.may_divide_voices(state) or not state.clips.select(NEEDS_VOICES.any()).item():
            return state
        placed = self._pinned(state.clips)
        if state.history.has_splits:
            places = earlier_places(state.clips, state.recognition)
            placed = places.select(pl.coalesce("held_out", "placed", placed)).to_series()
        return with_new_voices(state, _counted_rows(state.clips.filter(~is_left_out), state.decisions), placed)

    def _by_history(
        self, state: State, rows: pl.DataFrame, counted_rows: pl.DataFrame, listed: pl.Series | None
    ) -> pl.Series:
        """Each row's split, from the first of these that gives one.

        They are: the split that held it out before, an earlier draw, the source, its speaker's split, and a new draw.
        """
        places = earlier_places(rows, state.recognition).with_columns(
            rows["_group"], listed=listed, pin=self._pinned(rows)
        )
        fixed = pl.coalesce("held_out", "drawn", "pin", pl.col("listed").cast(pl.String))
        # Ids can be renumbered, so an id's earlier split is used only if none of its recordings is known.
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
        new = counted_rows.drop_nulls("_group").join(groups.drop_nulls("known"), on="_group", how="anti")
        links = links_between(counted_rows, state) if self.joins_voices and new.height else None
        return places["fixed"].fill_null(
            _assign(rows, counted_rows, places["known"], _assigners(counted_rows, draw), state.rules, links)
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
        known_splits = most_held_out(rows.filter(pl.col("split") != TRAIN), "text", "_known_split")
        shared = rows.filter(split=TRAIN).join(known_splits, on="text", maintain_order="left")
        drops, cost = _sentence_drops(shared, rows)
        state = replace(state, decisions=state.decisions.add("prompts", drops))
        return with_settings(with_findings(state, [cost]), disjoint_prompts=True)

    def undo(self, state: State) -> State:
        """A draw that keeps sentences apart records its drops under the same step name, and those must stay."""
        draw = state.settings.resplit
        return with_settings(state, disjoint_prompts=False) if draw and draw.disjoint_prompts else super().undo(state)


def current_split_step(state: State) -> SplitStep | None:
    """The step that placed all of the corpus's rows. One from before a `concat` placed only some."""
    for step in reversed(state.steps):
        if isinstance(step, SplitStep | Concat):
            return step if isinstance(step, SplitStep) else None
    return None


def with_splits_pinned(state: AnyState) -> AnyState:
    """Store the current split step's result, because a replay gives the history only to the last such step."""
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
        rebuild = of_stored_page(before.settings).fill(build_with("--resplit --redraw --segment"))
        raise InputError(
            f"The new splits would put pieces of {name_some(moved['parent_id'].unique().sort())} in test. Test clips "
            "must be whole, and this build does not record how to join its pieces again. To build it again from its "
            f"source, run {rebuild}."
        )


def _more_held_out_before(rows: pl.DataFrame, places: pl.DataFrame) -> pl.Series:
    """Each row's earlier split, where the source now puts the row nearer to train. It is null for other rows."""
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
    known_split = pl.coalesce("by_sound", pl.when(is_new).then(of_speaker))
    return places.select(
        pl.when(held_out_rank(known_split.fill_null(TRAIN)) > held_out_rank(pl.col("split"))).then(known_split)
    ).to_series()


def _counted_rows(rows: pl.DataFrame, decisions: Decisions) -> pl.DataFrame:
    """The rows that count toward the shares: one for each transcribed recording, ignoring policies and reviews."""
    corrections = decisions.frame.filter(step="reviews", action="edit")
    as_published = pl.col("id").replace_strict(corrections["id"], corrections["before"], default=pl.col("raw_text"))
    out = decisions.drops().filter(pl.col("step").is_in(["audio", "sample", "speaker_cap"]))
    rows = uncut(rows).filter(as_published.str.contains(r"\S")).join(out, on="id", how="anti")
    return rows.sort("id").filter(pl.struct(RECORDING, "parent_offset").is_first_distinct())


def _assigners(counted_rows: pl.DataFrame, draw: Draw) -> dict[str, Assigner]:
    """The smallest language is assigned first, because it has the fewest speakers to choose from."""
    asked = stratum_columns(counted_rows, draw.stratify)
    sizes = counted_rows.group_by(LANGUAGE).len().sort("len", "language")
    return {language: Assigner(draw.targets, asked, draw.seed) for language in sizes["language"]}


def _assign(
    rows: pl.DataFrame,
    counted_rows: pl.DataFrame,
    known: pl.Series,
    assigners: dict[str, Assigner],
    rules: Rules,
    links: pl.DataFrame | None,
) -> pl.Series:
    """Each row's split. A group with rows that are known in several splits goes to the most held-out."""
    rows = rows.with_columns(_known=known)
    places = rows.select("_group", split="_known").unique()
    known_splits = dict(most_held_out(places, "_group", "_known_split").iter_rows())
    if links is not None:
        joined, inherited = joined_groups(links, known_splits)
        rows = rows.with_columns(pl.col("_group").replace(joined))
        known_splits |= inherited
    counted_rows = counted_rows.drop("_group").join(
        rows.select("id", "_group", "_known"), on="id", maintain_order="left"
    )

    def known_split() -> pl.Expr:
        of_its_group = pl.col("_group").replace_strict(known_splits, default=None, return_dtype=pl.String)
        return pl.when(pl.col("_group").is_null()).then(pl.col("_known").fill_null(TRAIN)).otherwise(of_its_group)

    for language, assigner in assigners.items():
        known_splits |= assigner.place_speakers(
            counted_rows.filter(language == LANGUAGE).with_columns(_known_split=known_split()), rules
        )
    return rows.select(known_split().fill_null(TRAIN)).to_series()


def _listed_splits(state: State, reason: str | None = None) -> pl.Series:
    """Each row's split before it was moved, for any reason or for this one."""
    moves = state.decisions.frame.filter(step=RESPLIT)
    moves = moves.filter(reason=reason) if reason else moves
    origins = (pl.col(key).replace_strict(moves["id"], moves["before"], default=None) for key in ("id", "parent_id"))
    return state.clips.select(split=pl.coalesce(*origins, "split")).to_series()


def _moved(state: State, splits: pl.Series, reason: str) -> State:
    """Put the rows in `splits`, record their moves in place of any earlier ones, and apply the rules again."""
    rows = state.clips.with_columns(_from=_listed_splits(state), split=splits)
    changed = rows.filter(pl.col("split") != pl.col("_from"))
    moves = decide(changed, "move", reason, before=pl.col("_from"), after=pl.col("split"))
    decisions = state.decisions.without("copies").redo(RESPLIT, moves)
    return with_rules(replace(state, clips=rows.drop("_from"), decisions=decisions))


def _cost_of_a_new_draw(clips: pl.DataFrame, decisions: Decisions) -> list[Finding]:
    """There is no finding if a new draw would be the same, so that a rerun writes the same files as the first run."""
    rows = survivors(clips, decisions)
    moved = rows.filter(pl.col("split") != pl.col("_fresh"))
    if moved.is_empty():
        return []
    held_out = [some.filter(pl.col("split") != TRAIN).height for some in (moved, rows)]
    message = (
        f"{_KEPT_AS_BEFORE} Making the splits again with --redraw would move {counted(moved.height, 'row')}, "
        f"including {held_out[0]:,} of the {held_out[1]:,} held-out rows."
    )
    return [Finding(KEPT_SPLITS, "passed", moved.height, message)]


def _unused_settings(draw: Draw, earlier: Draw | None) -> list[Finding]:
    """Says that a new seed or new shares were not used. To count the rows that would move would need the voices."""
    if earlier is None or (draw.targets, draw.seed) == (earlier.targets, earlier.seed):
        return []
    return [Finding(KEPT_SPLITS, "passed", 0, f"{_KEPT_AS_BEFORE} To make the splits again, add --redraw.")]


def _target_findings(kept: pl.DataFrame, assigners: dict[str, Assigner], draw: Draw) -> list[Finding]:
    parts = {language: kept.filter(language == LANGUAGE) for language in sorted(assigners)}
    is_by_clip = (
        pl.col("speaker").is_null().all() & (pl.col("voice_group").is_null() & (pl.col("split") != TRAIN)).any()
    )
    by_voice = new_splits(
        "make new splits that share no voice", f"{_as_options(draw)} --speaker-overlap refuse".strip()
    )
    no_speakers = Finding("split_speakers", "warning", 1, _NO_SPEAKERS, by_voice)
    another = new_splits("assign the speakers to splits differently", _as_options(draw.updated(seed=draw.seed + 1)))
    nameless = {language: no_speakers for language, rows in parts.items() if rows.select(is_by_clip).item()}
    targets = {language: assigners[language].check_targets(rows, another) for language, rows in parts.items()}
    if len(parts) == 1:
        return [*nameless.values(), *targets.values()]
    return [merge_by_language(findings) for findings in (nameless, targets) if findings]


def _as_options(draw: Draw) -> str:
    """A remedy repeats the draw's settings, because they may come from an earlier build and not from this command."""
    return " ".join(as_words(draw.model_dump(exclude_defaults=True)))


def _assign_sentences(rows: pl.DataFrame, assigner: Assigner, known: pl.Series) -> tuple[pl.DataFrame, Finding]:
    """For new splits: give each sentence to one of its splits, so that they keep their shares."""
    is_shared = pl.col("split").n_unique().over("text") > 1
    known_split = pl.when(is_shared).then(known).otherwise("split")
    rows = rows.with_columns(_group="text", _known_split=known_split)
    assigned = pl.col("text").replace_strict(assigner.place_sentences(rows), default=None, return_dtype=pl.String)
    rows = rows.with_columns(pl.coalesce("_known_split", assigned))
    return _sentence_drops(rows.filter(pl.col("split") != pl.col("_known_split")), rows)


def _sentence_drops(dropped: pl.DataFrame, rows: pl.DataFrame) -> tuple[pl.DataFrame, Finding]:
    drops = decide(dropped, "drop", "text_overlap", detail=pl.format("the sentence is kept in {}", "_known_split"))
    message = (
        f"To keep the splits from sharing sentences, the build dropped {counted(dropped.height, 'row')}, "
        f"which is {share_of(dropped, rows):.1%} of the hours."
    )
    evidence = dropped.select("id", "split", "duration", "text")
    status: Status = "warning" if dropped.height else "passed"
    return drops, Finding("prompt_cost", status, dropped.height, message, evidence=evidence)
