"""Runs the steps of a build in their order."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from kencorpus import normalizers
from kencorpus.audio.conversion import AudioFormat
from kencorpus.corpus import Corpus, PolicySpec, open_workspace
from kencorpus.curation.refusals import shared_speaker_refusal
from kencorpus.curation.segments import timing_source
from kencorpus.curation.strata import Stratify, stratum_columns
from kencorpus.curation.validity import Labels, default_policy
from kencorpus.exports.folder import refuse_to_replace, writing_to
from kencorpus.exports.summary import Build
from kencorpus.exports.writing import write_build
from kencorpus.files import PathLike
from kencorpus.normalizers import Policy
from kencorpus.options import BuildOptions, Format, SpeakerOverlap
from kencorpus.recipes.recipe import Recipe, load_recipe
from kencorpus.reviews.file import read_reviews
from kencorpus.scanner import measure
from kencorpus.scanner.measurement import NEVER
from kencorpus.schema import CLIPS, conform
from kencorpus.sources.reader import Sources, read_sources


def build(
    source: Sources,
    out: PathLike,
    *,
    recipe: PathLike | None = None,
    language: str | None = None,
    columns: Mapping[str, str] | None = None,
    policy: PolicySpec | None = None,
    reviews: PathLike | Sequence[PathLike] | None = None,
    repair: bool | None = None,
    max_duration: float | None = None,
    cap_test: bool | None = None,
    speaker_overlap: SpeakerOverlap | None = None,
    resplit: bool | None = None,
    shares: Mapping[str, float] | None = None,
    disjoint_prompts: bool | None = None,
    hours: float | None = None,
    stratify: Stratify = None,
    seed: int | None = None,
    segment: bool | None = None,
    aligner: PathLike | None = None,
    ctm: PathLike | None = None,
    format: Format | None = None,
    audio_format: AudioFormat | None = None,
    prompt: str | None = None,
    cache: PathLike | None = None,
    workers: int | None = None,
    scheduler: Any = None,
) -> Build:
    """Turn a source into NeMo manifests, 16 kHz audio and a ledger that accounts for every row.

    An option left at None is the recipe's, or else the default in brackets.
    Raises BuildRefused where the manifests could not be trusted.

    Args:
        source: A corpus folder, list, manifest or earlier build, or several.
        out: A new folder, or an earlier build to replace.
        recipe: A TOML file of these options, or a shipped recipe's name.
        language: A name or ISO code. Picks one of several, and the standard policy.
        columns: The source's own headers for our fields, as in `{"text": "sentence"}`.
        policy: The label policy, its name or its file. [the language's]
        reviews: Files of reviewers' decisions to replay.
        repair: Rescue base64 audio and bad WAV headers. [True]
        max_duration: The cap in seconds, or `math.inf`. [39.99]
        cap_test: Cap the test splits too. [False]
        speaker_overlap: For a speaker in two splits: "refuse", "drop" or "allow". ["refuse"]
        resplit: Make new splits that share no speaker. [False]
        shares: Each new split's share of the hours. [0.8, 0.1 and 0.1]
        disjoint_prompts: With `resplit`, share no sentence either. [False]
        hours: Keep a sample of this many training hours.
        stratify: Columns whose mix new splits and the sample keep. ["dialect"]
        seed: For splits, samples and tarred shards. [0]
        segment: Cut over-long clips into pieces. [False]
        aligner: The CTC model for `segment`.
        ctm: Word timings for `segment`, in place of a model.
        format: "nemo", or as well "nemo-tarred", "lhotse" or "audiofolder". ["nemo"]
        audio_format: "wav" or "flac". ["wav"]
        prompt: The language prompt written in each row. ["sw-KE"]
        cache: A folder that builds can share. [inside `out`]
        workers: Worker processes. [all cores that memory allows]
        scheduler: A Dask cluster's address or client.
    """
    given = load_recipe(recipe) if recipe else Recipe()
    chosen = given.options.updated(
        language=language,
        columns=columns,
        policy=policy,
        reviews=reviews,
        repair=repair,
        max_duration=max_duration,
        cap_test=cap_test,
        speaker_overlap=speaker_overlap,
        resplit=resplit,
        shares=shares,
        disjoint_prompts=disjoint_prompts,
        hours=hours,
        stratify=stratify,
        seed=seed,
        segment=segment,
        aligner=aligner,
        ctm=ctm,
        format=format,
        audio_format=audio_format,
        prompt=prompt,
        cache=cache,
        workers=workers,
        scheduler=scheduler,
    )
    return _build(source, out, chosen, given)


def _build(source: Sources, out: PathLike, chosen: BuildOptions, given: Recipe) -> Build:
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
        return write_build(draft, folder, chosen.output, workspace)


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
    stratum_columns(conform(rows, CLIPS), options.stratify)
    read_reviews(options.review_files)
    if options.segment:
        timing_source(options.aligner, options.ctm)


def _expected_to_stay(rows: pl.DataFrame, labels: Labels, options: BuildOptions) -> pl.Series:
    """The longest that each row may be and still be worth converting during the scan.

    This only saves a second pass over the source. A wrong guess changes the time taken, and never the result.
    """
    is_rejected = labels.table["rejected"].is_not_null()
    is_capped = options.is_capped() & (not options.resplit)
    limit = pl.when(is_rejected).then(NEVER).when(is_capped).then(options.max_duration).otherwise(math.inf)
    return rows.with_columns(_limit=math.inf if options.segment else limit)["_limit"]
