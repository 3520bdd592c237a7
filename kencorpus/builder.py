"""Runs the steps of a build in their order."""

import math
from dataclasses import replace
from typing import Any

import polars as pl

from kencorpus import normalizers
from kencorpus.corpus import Corpus, open_workspace
from kencorpus.curation.refusals import shared_speaker_refusal
from kencorpus.curation.segments import timing_source
from kencorpus.curation.splitting import checked_shares
from kencorpus.curation.strata import stratum_columns
from kencorpus.curation.validity import Labels, default_policy
from kencorpus.exports.folder import refuse_to_replace, writing_to
from kencorpus.exports.summary import Build
from kencorpus.exports.writing import write_build
from kencorpus.files import PathLike
from kencorpus.normalizers import Policy
from kencorpus.options import BuildOptions
from kencorpus.recipes.recipe import Recipe, load_recipe
from kencorpus.reviews.file import read_reviews
from kencorpus.scanner import measure
from kencorpus.scanner.measurement import NEVER
from kencorpus.schema import CLIPS, conform
from kencorpus.sources.reader import Sources, read_sources


def build(source: Sources, out: PathLike, *, recipe: PathLike | None = None, **options: Any) -> Build:
    """Turn a source into NeMo manifests, 16 kHz audio and a ledger that accounts for every row.

    The options are those of the command, as in `language="kalenjin", max_duration=30, resplit=True`; `BuildOptions`
    lists them. They override a recipe's. Raises BuildRefused where the manifests could not be trusted.
    """
    given = load_recipe(recipe) if recipe else Recipe()
    chosen = BuildOptions.parse({**given.options, **options}, "build")
    output = chosen.output
    named_policy = None if chosen.policy is None else normalizers.policy(chosen.policy)
    listing = read_sources(source, chosen.language, chosen.columns)
    refuse_to_replace(listing.rows, out)
    _check_before_scanning(listing.rows, chosen)
    policy = named_policy or default_policy(listing.rows)
    with writing_to(out) as folder:
        workspace = open_workspace(chosen.cache, chosen.workers, chosen.scheduler)
        workspace = replace(workspace, out=folder, audio_format=chosen.audio_format)
        labels = Labels.of(listing.rows, policy)
        clips = measure(listing, workspace, _expected_to_stay(listing.rows, labels, chosen))
        corpus = replace(Corpus.of(listing, clips, workspace), rules=chosen.rules, labels=labels)
        draft = _curate(corpus, policy, chosen).draft()
        settings = {**draft.settings, "language": chosen.language, "columns": chosen.columns, "recipe": given.name}
        draft = replace(draft, settings=settings, tables=given.comparison(draft.ledger))
        return write_build(draft, folder, output, workspace)


def _curate(corpus: Corpus, policy: Policy, options: BuildOptions) -> Corpus:
    # Reviews wait for new splits, or a few dropped rows would change who is held out. Sentences need them first.
    reviews_wait = options.resplit and not options.disjoint_prompts
    corpus = corpus.apply_reviews(*([] if reviews_wait else options.review_files)).normalize(policy).curate()
    if options.resplit:
        # Long clips that will come back as pieces count toward the shares.
        weighed = corpus.curate(max_duration=math.inf) if options.segment else corpus
        corpus = weighed.resplit(
            options.shares, stratify=options.stratify, disjoint_prompts=options.disjoint_prompts, seed=options.seed
        ).curate(max_duration=options.max_duration)
    if reviews_wait:
        corpus = corpus.apply_reviews(*options.review_files).curate()
    # A build that a shared speaker will refuse is not worth hours of alignment.
    if options.segment and not shared_speaker_refusal(corpus.clips, corpus.decisions, corpus.rules):
        corpus = corpus.segment(options.aligner, ctm=options.ctm)
    if options.hours:
        corpus = corpus.sample(options.hours, stratify=options.stratify, seed=options.seed)
    return corpus


def _check_before_scanning(rows: pl.DataFrame, options: BuildOptions) -> None:
    """Find whatever is wrong with the options now, and not after hours of scanning."""
    checked_shares(options.shares)
    stratum_columns(conform(rows, CLIPS), options.stratify)
    read_reviews(options.review_files)
    if options.segment:
        timing_source(options.aligner, options.ctm)


def _expected_to_stay(rows: pl.DataFrame, labels: Labels, options: BuildOptions) -> pl.Series:
    """The longest that each row may be and still be worth converting during the scan.

    This only saves a second pass over the source. A wrong guess changes the time taken, and never the result.
    """
    is_rejected = labels.table["rejected"].is_not_null()
    is_capped = options.rules.is_capped() & (not options.resplit)
    limit = pl.when(is_rejected).then(NEVER).when(is_capped).then(options.max_duration).otherwise(math.inf)
    return rows.with_columns(_limit=math.inf if options.segment else limit)["_limit"]
