"""Executes a list of steps from its sources to a finished build, and resumes from the cache in OUT."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

import polars as pl

from kencorpus.alignment.choice import files_to_keep, for_a_recipe
from kencorpus.audits.commands.run import Run
from kencorpus.base.files import PathLike, user_path
from kencorpus.corpus.corpus import Corpus, concat, open_workspace
from kencorpus.corpus.open import open as open_build
from kencorpus.corpus.recipes.bundle import with_recipe
from kencorpus.corpus.recipes.recipe import Recipe
from kencorpus.curation.carrying import (
    check_discards,
    readers_before,
    require_model_for_carried_check,
    what_is_kept,
    with_all_carried,
    with_carried_check,
    with_carried_columns,
    with_carried_voice_check,
)
from kencorpus.curation.history.record import History
from kencorpus.curation.labels import Labels
from kencorpus.curation.own_rules import OwnStep, definitions_of, rule_names, sql_columns
from kencorpus.curation.refusals import shared_speaker_refusal
from kencorpus.curation.runner import run
from kencorpus.curation.splits.by_voice import require_model_for_a_draw
from kencorpus.curation.splits.splitting import Resplit, SplitStep
from kencorpus.curation.state import Step, with_history, with_settings
from kencorpus.curation.steps import Concat, Normalize, Scan, Start
from kencorpus.curation.stored_history import history_at, history_of_sources, read_history
from kencorpus.curation.voice_check import CheckVoices
from kencorpus.errors import InputError, counted
from kencorpus.exports.folder import refuse_to_replace, writing_to
from kencorpus.exports.kept_columns import check_kept_columns
from kencorpus.exports.summary import Build
from kencorpus.exports.writing import Draft, write_build
from kencorpus.ledgers.built import StoredBuild, is_build
from kencorpus.ledgers.policies import Policies, PolicySpec, choose_policies, overridden_policies
from kencorpus.ledgers.schema import CLIPS, TRAITS, conform
from kencorpus.options import BuildOptions
from kencorpus.scanner import Workspace, measure
from kencorpus.scanner.scan import NEVER
from kencorpus.sources.listing import Listing
from kencorpus.sources.reader import read_sources
from kencorpus.voices.model import find_model

Started = tuple[Start, Sequence[PathLike]]


def with_sources(steps: Sequence[Step], sources: Sequence[PathLike], recipe: str | None) -> list[Started]:
    """Each step that starts a corpus, with its share of the sources, in the order in which they were named."""
    starts = [step for step in steps if isinstance(step, Start)]
    was_one_source = all(step.same_source for step in steps if isinstance(step, Concat))
    if len(starts) <= 1 or (was_one_source and len(sources) == starts[0].sources):
        return [(step, sources) for step in starts]
    if len(sources) != (count := sum(step.sources for step in starts)):
        raise InputError(f"{recipe} joins {counted(count, 'source')}. Name all of them, in their original order.")
    remaining = iter(sources)
    return [(step, list(islice(remaining, step.sources))) for step in starts]


def listing_of(step: Start, sources: Sequence[PathLike], is_preview: bool = False) -> Listing:
    if isinstance(step, Scan):
        return read_sources(sources, step.language, step.columns, is_preview=is_preview)
    return read_sources(_build_among(sources), is_preview=is_preview)


def _build_among(sources: Sequence[PathLike]) -> PathLike:
    if len(sources) != 1 or not is_build(sources[0]):
        raise InputError("The recipe starts from a build that had no recipe of its own. Name that build as SOURCE.")
    return sources[0]


@dataclass(frozen=True)
class Execution:
    """One run of `build` into a folder."""

    out: PathLike
    options: BuildOptions
    recipe: Recipe
    recipe_steps: Sequence[Step]  # before any was discarded
    splits_from: PathLike | None  # as the user named it, and not the recipe
    asks_resplit: bool
    call: Run  # for the commands in its remedies

    def build(self, steps: list[Step], starts: list[Started]) -> Build:
        options = self.options
        listings = [listing_of(step, sources) if isinstance(step, Scan) else None for step, sources in starts]
        for listing in filter(None, listings):
            refuse_to_replace(listing.rows, self.out)
        labels = None
        if not self.recipe.steps and listings[0]:
            labels = self._labels(listings[0].rows)
            steps = [step.having(policy=labels.policies) if isinstance(step, Normalize) else step for step in steps]
        earlier = history_at(self.out, redraw=options.redraw)
        history = self._history(earlier, [*self.recipe_steps, *steps], listings)
        history = what_is_kept(history, steps, options.discard)
        if history.draw and not self.asks_resplit:
            # A recipe's draw only continues the one in its history.
            steps = [step.having(keeps_held_out=True) if isinstance(step, Resplit) else step for step in steps]
        if labels and listings[0]:
            self._check_steps(steps, listings[0].rows, history)
            self._check_voice_model(listings[0].rows, history)
        with writing_to(self.out) as folder:
            workspace = open_workspace(options.cache, options.workers, options.scheduler)
            workspace = replace(
                workspace,
                out=folder,
                audio_format=options.audio_format,
                earlier_builds=self._earlier_builds(),
                voice_model=options.voice_model,
            )
            pairs = zip(starts, listings, strict=True)
            corpora = (self._start(*start, listing, labels, workspace) for start, listing in pairs)
            corpus = with_settings(self._run(steps, corpora, history), recipe=self.recipe.name)
            draft = corpus.draft_over(earlier, options.output, options.freeze_test)
            draft = replace(draft, tables=draft.tables | self.recipe.comparison(draft.ledger))
            return write_build(with_recipe(draft, self._as_run(corpus, draft)), folder, corpus.workspace, self.call)

    def _history(self, earlier: History, steps: Sequence[Step], listings: Sequence[Listing | None]) -> History:
        """Joins those of OUT, the recipe and any source that is a build. A redraw keeps only `splits_from`'s splits."""
        history = earlier
        if stored := self.recipe.options.splits_from:
            history = read_history(stored).merged_into(history)
        for listing in filter(None, listings):
            history = history.merged(history_of_sources(listing.rows))
        if self.options.redraw:
            history = history.without_splits()
        if self.splits_from:
            history = read_history(self.splits_from).merged_into(history)
        check_discards(self.options.discard, history, steps)
        return history

    def _check_steps(self, steps: Sequence[Step], rows: pl.DataFrame, history: History) -> None:
        """Find whatever is wrong with the options now, and not after hours of scanning."""
        own = [*self.options.set, *(rule.name for rule in history.rules if rule.kind == "set")]
        is_checked = self.options.check_labels or history.checks_labels
        rows = conform(rows, CLIPS).with_columns(**{name: pl.lit("unknown") for name in own})
        check_kept_columns(rows, [name for name in self.options.keep if not (name == "label_misfit" and is_checked)])
        for step in steps:
            step.check(rows)
            for name in sql_columns(step.sql) if isinstance(step, OwnStep) else ():
                if name not in rows.columns and not (name == "label_misfit" and is_checked):
                    choices = ", ".join(["id", "split", "text", "raw_text", "duration", *TRAITS, *own])
                    raise InputError(
                        f"There is no column {name!r}. In SQL, put text values in single quotes. "
                        f"The usual columns are: {choices}."
                    )

    def _check_voice_model(self, rows: pl.DataFrame, history: History) -> None:
        options = self.options
        sets_speakers = "speaker" in options.set or any(rule.name == "speaker" for rule in history.rules)
        is_first_draw = options.resplit and not history.has_splits and options.speaker_overlap != "allow"
        if is_first_draw and not sets_speakers and not options.draw.is_train_only:
            require_model_for_a_draw(rows, options.voice_model)
        if options.check_voices:
            find_model(options.voice_model)
        elif history.checks_voices:
            require_model_for_carried_check(options.voice_model)

    def _earlier_builds(self) -> tuple[Path, ...]:
        """The builds that were named for their history. A recipe's history lies two folders down in its build."""
        stored = self.recipe.options.splits_from
        folders = [self.splits_from, stored, stored and stored.parent.parent]
        return tuple(user_path(folder).absolute() for folder in folders if folder and is_build(folder))

    def _labels(self, rows: pl.DataFrame) -> Labels:
        languages = rows["language"]
        given = self.options
        stored = self.recipe.options
        policy: PolicySpec | Policies | None = given.policy
        if stored.policy is not None and (given.policy, given.language) != (stored.policy, stored.language):
            # A policy or language beside a recipe leaves the other languages with the recipe's policies.
            policy = overridden_policies(
                languages, None if given.policy == stored.policy else given.policy, stored.policy
            )
        build = StoredBuild.find_complete(self.out)
        return Labels.of(rows, (build.policies_for_rebuild if build else choose_policies)(languages, policy))

    def _start(
        self,
        step: Start,
        sources: Sequence[PathLike],
        listing: Listing | None,
        labels: Labels | None,
        workspace: Workspace,
    ) -> Corpus:
        if listing and isinstance(step, Scan):
            limits = _expected_to_stay(listing.rows, labels, self.options) if labels else None
            corpus = Corpus.of(listing, measure(listing, workspace, limits), workspace, step.of_sources(sources))
        else:
            corpus = open_build(_build_among(sources))
            corpus = replace(corpus, workspace=replace(workspace, opened_builds=corpus.workspace.opened_builds))
        return replace(corpus, replaces=StoredBuild.find_complete(self.out), early_labels=labels)

    def _run(self, steps: Sequence[Step], started: Iterator[Corpus], history: History) -> Corpus:
        # Only the last step that decides splits goes by the history's. Any before it have their own results.
        last = max((place for place, step in enumerate(steps) if isinstance(step, SplitStep | Concat)), default=0)
        has_others = any(isinstance(step, SplitStep | Concat) for step in steps[:last]) or isinstance(
            steps[last], Concat
        )
        at_first = replace(history.without_splits(), rules=()) if has_others else history
        corpora: list[Corpus] = []
        for place, step in enumerate(steps):
            with self._naming(place + 1, step):
                if isinstance(step, Start):
                    corpus = next(started)
                    corpora.append(with_history(corpus, self._with_own(at_first, corpus, steps)))
                    continue
                count = (step.corpora or len(corpora)) if isinstance(step, Concat) else 1
                if not 0 < count <= len(corpora):
                    raise InputError("This step has no corpus to work on. Put a scan step before it.")
                corpus = concat(*corpora[-count:]) if isinstance(step, Concat) else corpora[-1]
                if has_others and place == last:
                    corpus = with_history(corpus, history.merged(corpus.history.only_withdrawals()))
                corpora[-count:] = [corpus if isinstance(step, Concat) else self._after(corpus, step)]
        if len(corpora) != 1:
            raise InputError(
                f"{self.recipe.name} makes {len(corpora)} corpora. Add a concat step at the end to join them."
            )
        return with_all_carried(self._with_different_speakers(corpora[0]))

    def _with_own(self, history: History, corpus: Corpus, steps: Sequence[Step]) -> History:
        """A build that a recipe opens has a history too."""
        own = corpus.history.without_splits() if self.options.redraw else corpus.history
        return history.merged(what_is_kept(own, steps, self.options.discard))

    def _after(self, corpus: Corpus, step: Step) -> Corpus:
        if isinstance(step, SplitStep) or step.compares_voices:
            corpus = self._with_different_speakers(corpus)
        if self.recipe.steps:
            return run(corpus, step)
        if self._can_be_skipped(step, corpus):
            return corpus
        corpus = run(corpus, step)
        # What is carried over takes the place that its option has.
        if isinstance(step, Normalize):
            return with_carried_columns(corpus)
        if isinstance(step, CheckVoices if self.options.check_voices else SplitStep):
            corpus = with_carried_voice_check(corpus)
            return corpus if self.options.check_labels else with_carried_check(corpus)
        return corpus

    def _with_different_speakers(self, corpus: Corpus) -> Corpus:
        """This waits until the speakers are final, as a column of the user's may set them."""
        groups = self.options.different_speakers
        history = corpus.history.with_different_speakers(groups, corpus.clips["speaker"])
        return with_history(corpus, history) if groups else corpus

    def _can_be_skipped(self, step: Step, corpus: Corpus) -> bool:
        """Alignment takes hours, so it is skipped if a shared speaker is sure to get the build refused."""
        if not step.uses_aligner or self.options.drop or corpus.history.rules:
            return False
        return shared_speaker_refusal(corpus.clips, corpus.decisions, corpus.rules) is not None

    @contextmanager
    def _naming(self, number: int, step: Step) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            if not self.recipe.steps:
                raise
            raise InputError(f"{self.recipe.name}, step {number} ({step.name}): {error}") from error

    def _as_run(self, corpus: Corpus, draft: Draft) -> Sequence[Step] | dict[str, Any]:
        """Every option, so that a replay depends neither on a later release's defaults nor on what OUT held before."""
        options = self.options
        draw = draft.settings.resplit
        own = [step for step in corpus.steps if isinstance(step, OwnStep)]
        rules, names = definitions_of(own), rule_names(*own)
        # No options say "continue an earlier draw, and then drop shared sentences from train", and none hold Python.
        is_beyond_options = bool(draw and options.disjoint_prompts and not options.resplit)
        is_beyond_options |= any(readers_before(rule, rules) for rule in rules if rule.kind == "set")
        if self.recipe.steps or is_beyond_options or not all(step.sql for step in own) or len(set(names)) < len(names):
            return corpus.steps
        values = dict(options) | {"policy": draft.policies, "reviews": options.review_files}
        for kind in ("drop", "set"):
            values[kind] = {rule.name: rule.sql for rule in rules if rule.kind == kind}
        values["check_labels"] = draft.history.checks_labels
        values["check_voices"] = draft.history.checks_voices
        named = options.aligner or draft.history.aligner
        values["aligner"] = for_a_recipe(named, files_to_keep(corpus.aligners))
        if draw:
            values |= {"resplit": True, "shares": draw.targets, "disjoint_prompts": draw.disjoint_prompts}
        return values


def _expected_to_stay(rows: pl.DataFrame, labels: Labels, options: BuildOptions) -> pl.Series:
    """The longest that each row may be and still be worth converting during the scan.

    This only saves a second pass over the source. A wrong guess changes the time taken, and never the result.
    """
    is_rejected = labels.table["rejected"].is_not_null()
    is_capped = options.is_capped() & (not options.resplit)
    limit = pl.when(is_rejected).then(NEVER).when(is_capped).then(options.max_duration).otherwise(math.inf)
    return rows.with_columns(_limit=math.inf if options.segment else limit)["_limit"]
