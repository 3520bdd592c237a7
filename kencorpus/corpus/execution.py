"""Executes a list of steps from its sources to a finished build, and resumes from the cache in OUT."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import polars as pl

from kencorpus.alignment.choice import for_a_recipe
from kencorpus.base.files import PathLike
from kencorpus.corpus.corpus import Corpus, concat, open_workspace
from kencorpus.corpus.open import open as open_build
from kencorpus.corpus.recipes.bundle import with_recipe
from kencorpus.corpus.recipes.recipe import Recipe
from kencorpus.curation.history import KnownSplits
from kencorpus.curation.labels import Labels
from kencorpus.curation.refusals import shared_speaker_refusal
from kencorpus.curation.runner import run, run_over
from kencorpus.curation.splits.splitting import Resplit, SplitStep
from kencorpus.curation.state import Step, with_settings
from kencorpus.curation.steps import Concat, Normalize, Scan, Start
from kencorpus.errors import InputError, counted
from kencorpus.exports.folder import refuse_to_replace, writing_to
from kencorpus.exports.summary import Build
from kencorpus.exports.writing import Draft, write_build
from kencorpus.ledgers.built import StoredBuild, is_build
from kencorpus.ledgers.policies import Policies, PolicySpec, choose_policies, overridden_policies
from kencorpus.ledgers.schema import CLIPS, conform
from kencorpus.options import BuildOptions
from kencorpus.scanner import Workspace, measure
from kencorpus.scanner.scan import NEVER
from kencorpus.sources.listing import Listing
from kencorpus.sources.reader import read_sources

Started = tuple[Start, Sequence[PathLike]]


def with_sources(steps: Sequence[Step], sources: Sequence[PathLike], recipe: str | None) -> list[Started]:
    """Each step that starts a corpus, with its share of the sources, in the order in which they were named."""
    starts = [step for step in steps if isinstance(step, Start)]
    was_one_source = all(step.same_source for step in steps if isinstance(step, Concat))
    if len(starts) <= 1 or (was_one_source and len(sources) == starts[0].sources):
        return [(step, sources) for step in starts]
    if len(sources) != (count := sum(step.sources for step in starts)):
        raise InputError(f"{recipe} joins {counted(count, 'source')}. Name them all, in the same order.")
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

    def build(self, steps: list[Step], starts: list[Started]) -> Build:
        options = self.options
        listings = [listing_of(step, sources) if isinstance(step, Scan) else None for step, sources in starts]
        for listing in filter(None, listings):
            refuse_to_replace(listing.rows, self.out)
        labels = None
        if not self.recipe.steps and listings[0]:
            labels = self._checked_labels(steps, listings[0].rows)
            steps = [step.having(policy=labels.policies) if isinstance(step, Normalize) else step for step in steps]
        earlier = KnownSplits.at(self.out, redraw=options.redraw)
        known = KnownSplits.read(options.splits_from) if options.splits_from else KnownSplits()
        known = known if options.redraw else known.then(earlier)
        with writing_to(self.out) as folder:
            workspace = open_workspace(options.cache, options.workers, options.scheduler)
            workspace = replace(workspace, out=folder, audio_format=options.audio_format)
            corpora = (
                self._start(*start, listing, labels, workspace) for start, listing in zip(starts, listings, strict=True)
            )
            corpus = self._run(steps, corpora, known)
            draft = with_settings(corpus, recipe=self.recipe.name).draft_over(earlier, options.output)
            draft = replace(draft, tables=draft.tables | self.recipe.comparison(draft.ledger))
            return write_build(with_recipe(draft, self._as_run(corpus, draft)), folder, corpus.workspace)

    def _checked_labels(self, steps: Sequence[Step], rows: pl.DataFrame) -> Labels:
        """Find whatever is wrong with the options now, and not after hours of scanning."""
        for step in steps:
            step.check(conform(rows, CLIPS))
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

    def _run(self, steps: Sequence[Step], started: Iterator[Corpus], known: KnownSplits) -> Corpus:
        corpora: list[Corpus] = []
        for number, step in enumerate(steps, 1):
            with self._naming(number, step):
                if isinstance(step, Start):
                    corpora.append(next(started))
                    continue
                count = (step.corpora or len(corpora)) if isinstance(step, Concat) else 1
                if not 0 < count <= len(corpora):
                    raise InputError("It has no corpus to work on. Put a scan step before it.")
                if isinstance(step, Concat):
                    corpora[-count:] = [concat(*corpora[-count:])]
                elif not self._is_wasted(step, corpora[-1]):
                    corpora[-1] = run(_knowing(corpora[-1], known, step, steps[number:]), step)
        if len(corpora) != 1:
            raise InputError(f"{self.recipe.name} makes {len(corpora)} corpora. End its steps with a concat of them.")
        corpus = corpora[0]
        if corpus.known is not known:
            corpus = replace(corpus, known=known.then(corpus.known))
        return run_over(corpus, KnownSplits())

    def _is_wasted(self, step: Step, corpus: Corpus) -> bool:
        """Alignment takes hours, so it is skipped if a shared speaker is sure to get the build refused."""
        if self.recipe.steps or not step.uses_aligner:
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
        """Every option, so that neither a later release's defaults nor what OUT held before has a say in a replay."""
        options = self.options
        draw = draft.settings.resplit
        # No options say "continue an earlier draw, and then drop shared sentences from train".
        if self.recipe.steps or (draw and options.disjoint_prompts and not options.resplit):
            return corpus.steps
        values = dict(options) | {"policy": draft.policies, "reviews": options.review_files}
        values["aligner"] = for_a_recipe(options.aligner, draft.files)
        if draw:
            values |= {"resplit": True, "shares": draw.targets, "disjoint_prompts": draw.disjoint_prompts}
        return values


def _knowing(corpus: Corpus, known: KnownSplits, step: Step, later: Sequence[Step]) -> Corpus:
    """A step that decides splits is given the final ones, unless a step that is never repeated went by its own."""
    if not isinstance(step, SplitStep):
        return corpus
    if any(each.fixed for each in later) and any(isinstance(each, Resplit) for each in later):
        return replace(corpus, known=KnownSplits())
    return replace(corpus, known=known if isinstance(step, Resplit) else known.then(corpus.known))


def _expected_to_stay(rows: pl.DataFrame, labels: Labels, options: BuildOptions) -> pl.Series:
    """The longest that each row may be and still be worth converting during the scan.

    This only saves a second pass over the source. A wrong guess changes the time taken, and never the result.
    """
    is_rejected = labels.table["rejected"].is_not_null()
    is_capped = options.is_capped() & (not options.resplit)
    limit = pl.when(is_rejected).then(NEVER).when(is_capped).then(options.max_duration).otherwise(math.inf)
    return rows.with_columns(_limit=math.inf if options.segment else limit)["_limit"]
