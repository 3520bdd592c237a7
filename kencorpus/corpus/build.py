"""Runs the steps of a build in their order."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, overload

import polars as pl

from kencorpus.alignment.choice import check_aligner, for_a_recipe
from kencorpus.audio.conversion import AudioFormat
from kencorpus.base.files import PathLike
from kencorpus.corpus.corpus import Corpus, open_workspace
from kencorpus.corpus.recipes.bundle import with_recipe
from kencorpus.corpus.recipes.recipe import Recipe, load_recipe
from kencorpus.corpus.replayer import replay
from kencorpus.curation.history import KnownSplits
from kencorpus.curation.labels import Labels
from kencorpus.curation.refusals import shared_speaker_refusal
from kencorpus.curation.reviews.file import read_reviews
from kencorpus.curation.segments.timing import check_timings
from kencorpus.curation.splits.sampling import Stratify, stratum_columns
from kencorpus.errors import InputError
from kencorpus.exports.folder import make_whole, refuse_to_replace, writing_to
from kencorpus.exports.summary import Build
from kencorpus.exports.writing import Draft, write_build
from kencorpus.ledgers.policies import Policies, PolicySpec, choose_policies, laid_over
from kencorpus.ledgers.record import RECIPE_FOLDER, complete_build
from kencorpus.ledgers.schema import CLIPS, conform
from kencorpus.ledgers.settings import Discard, Format, Output, Rules, SpeakerOverlap
from kencorpus.options import MACHINE_OPTIONS, BuildOptions
from kencorpus.scanner import Workspace, measure
from kencorpus.scanner.plan import NEVER
from kencorpus.sources.listing import Listing
from kencorpus.sources.reader import Preview, Sources, each_source, read_sources


@overload
def build(source: Sources, out: PathLike, *, dry_run: Literal[False] = False, **options: Any) -> Build: ...
@overload
def build(source: Sources, out: PathLike | None = None, *, dry_run: bool, **options: Any) -> Build | Preview: ...
def build(  # type: ignore[misc]
    source: Sources,
    out: PathLike | None = None,
    *,
    dry_run: bool = False,
    recipe: PathLike | None = None,
    language: str | Sequence[str] | None = None,
    columns: Mapping[str, str] | None = None,
    policy: PolicySpec | None = None,
    reviews: PathLike | Sequence[PathLike] | None = None,
    repair: bool | None = None,
    max_duration: float | None = None,
    cap_test: bool | None = None,
    speaker_overlap: SpeakerOverlap | None = None,
    resplit: bool | None = None,
    splits_from: PathLike | None = None,
    redraw: bool | None = None,
    discard: Discard | Sequence[Discard] | None = None,
    shares: Mapping[str, float] | None = None,
    disjoint_prompts: bool | None = None,
    hours: float | None = None,
    stratify: Stratify = None,
    seed: int | None = None,
    check_labels: bool | None = None,
    segment: bool | None = None,
    aligner: PathLike | None = None,
    ctm: PathLike | None = None,
    format: Format | None = None,
    audio_format: AudioFormat | None = None,
    prompt: str | None = None,
    cache: PathLike | None = None,
    workers: int | None = None,
    scheduler: Any = None,
) -> Build | Preview:
    """Turn a source into NeMo manifests, 16 kHz audio and a ledger that accounts for every row.

    An option left at None is the recipe's, or else the default in brackets.
    Raises BuildRefused where the manifests could not be trusted.

    Args:
        source: A corpus folder, list, manifest or earlier build, or several.
        out: A new folder, or an earlier build to replace.
        dry_run: Only show how the source is understood, and a few rows. It needs no `out`.
        recipe: A TOML file of these options, such as an earlier build's `recipe.toml`, or a shipped recipe's name.
        language: Names or ISO codes of the languages to take, or of a source that names none. [all]
        columns: The source's own headers for our fields, as in `{"text": "sentence"}`.
        policy: A label policy, its name or its file, or one for each of some languages, as in
            `{"kalenjin": "kalenjin/clean-v3"}`. [the one that `out` had, or the language's standard]
        reviews: Files of reviewers' decisions to replay.
        repair: Rescue base64 audio and bad WAV headers. [True]
        max_duration: The cap in seconds, or `math.inf`. [39.99]
        cap_test: Cap the test splits too. [False]
        speaker_overlap: For a speaker in two splits: "refuse", "drop" or "allow". ["refuse"]
        resplit: Make new splits that share no speaker. [False]
        splits_from: A build whose speakers keep their splits, as those of `out` always do.
        redraw: Forget the splits of `out`, and report what moves. [False]
        discard: What a rebuild of `out` may lose: earlier "reviews", or "audio" whose source is gone.
        shares: Each new split's share of the hours. [0.8, 0.1 and 0.1]
        disjoint_prompts: Drop rows so that no held-out sentence is in train. [False]
        hours: Keep a sample of this many training hours.
        stratify: Columns whose mix new splits and the sample keep. ["dialect"]
        seed: For splits, samples and tarred shards. [0]
        check_labels: Listen to every clip, and drop plainly wrong labels from train and validation. [False]
        segment: Cut over-long clips into pieces. [False]
        aligner: For those two: an earlier build, or a CTC model. [learned from train, if it has enough short clips]
        ctm: Word timings for `segment`, in place of a model.
        format: "nemo", or as well "nemo-tarred", "lhotse" or "audiofolder". ["nemo"]
        audio_format: "wav" or "flac". ["wav"]
        prompt: The language prompt written in each row. ["sw-KE"]
        cache: A folder that builds can share. [inside `out`]
        workers: Worker processes. [all cores that memory allows]
        scheduler: A Dask cluster's address or client.
    """
    given = load_recipe(recipe) if recipe else Recipe()
    if given.options.scheduler and scheduler is None:
        raise InputError(
            f"{given.name} names the scheduler {given.options.scheduler}, which could run code on this machine. "
            "If it is yours, name it with --scheduler. If not, delete that line."
        )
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
        splits_from=splits_from,
        redraw=redraw,
        discard=discard,
        shares=shares,
        disjoint_prompts=disjoint_prompts,
        hours=hours,
        stratify=stratify,
        seed=seed,
        check_labels=check_labels,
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
    if dry_run:
        return Preview.of(read_sources(source, chosen.language, chosen.columns, is_preview=True))
    if out is None:
        raise InputError("Name the folder to build in with --out, or see how the source is read with --dry-run.")
    if chosen.redraw and splits_from is None:
        chosen = chosen.model_copy(update={"splits_from": None})
    if reviews is not None:
        chosen = chosen.model_copy(update={"reviews": _with_earlier_rounds(chosen, given)})
    return _replay(source, out, chosen, given) if given.steps else _build(source, out, chosen, given)


def _with_earlier_rounds(chosen: BuildOptions, given: Recipe) -> list[Path]:
    """The review files that a build keeps with its recipe still apply, unless one of the same name is given."""
    names = {file.path.name for file in read_reviews(chosen.review_files)}
    bundled = [file for file in given.options.review_files if f"/{RECIPE_FOLDER}/reviews/" in f"/{file.as_posix()}"]
    return [*(file for file in bundled if file.name not in names), *chosen.review_files]


def _policy(languages: pl.Series, chosen: BuildOptions, recipes: BuildOptions) -> PolicySpec | Policies | None:
    """A `policy` or `language` beside a recipe leaves the other languages with the recipe's policies."""
    if recipes.policy is None or (chosen.policy, chosen.language) == (recipes.policy, recipes.language):
        return chosen.policy
    return laid_over(languages, None if chosen.policy == recipes.policy else chosen.policy, recipes.policy)


def _build(source: Sources, out: PathLike, chosen: BuildOptions, given: Recipe) -> Build:
    listing = read_sources(source, chosen.language, chosen.columns)
    make_whole(out)
    refuse_to_replace(listing.rows, out)
    _check_before_scanning(listing.rows, chosen)
    languages = listing.rows["language"]
    policies = choose_policies(languages, _policy(languages, chosen, given.options), complete_build(out))
    earlier = KnownSplits.at(out, redraw=chosen.redraw)
    known = KnownSplits.read(chosen.splits_from) if chosen.splits_from else KnownSplits()
    known = known if chosen.redraw else known.then(earlier)
    with writing_to(out) as folder:
        workspace = open_workspace(chosen.cache, chosen.workers, chosen.scheduler)
        workspace = replace(workspace, out=folder, audio_format=chosen.audio_format)
        corpus = _corpus(listing, policies, known, chosen, workspace)
        draft = replace(corpus, notices=(*corpus.notices, *earlier.moves(corpus.table))).draft()
        settings = {**draft.settings, "language": chosen.language, "columns": chosen.columns, "recipe": given.name}
        draft = replace(draft, settings=settings, tables=draft.tables | given.comparison(draft.ledger))
        return write_build(with_recipe(draft, _as_run(chosen, draft)), folder, chosen.output, workspace)


def _as_run(options: BuildOptions, draft: Draft) -> dict[str, Any]:
    """Every option, so that neither a later release's defaults nor what `out` held before has a say in a replay."""
    values = dict(options) | {"policy": draft.policies, "reviews": options.review_files}
    values["aligner"] = for_a_recipe(options.aligner, draft.files)
    if drawn := draft.settings.get("resplit"):
        values |= {"resplit": True, "shares": drawn["shares"], "disjoint_prompts": drawn["disjoint_prompts"]}
    return values


def _replay(source: Sources, out: PathLike, chosen: BuildOptions, given: Recipe) -> Build:
    """A notebook's recipe. Its steps have the place of the options that curate."""
    allowed = {*Output.model_fields, *Rules.model_fields, "reviews", "splits_from", "redraw", *MACHINE_OPTIONS}
    if others := [name for name in chosen.stated if name not in allowed]:
        raise InputError(f"{given.name} is a list of steps, so {others[0]} cannot be set beside it. Edit its steps.")
    corpus = replay(each_source(source), given, chosen, _curated)
    if chosen.review_files:
        corpus = corpus.apply_reviews(*chosen.review_files)
    return corpus.export(out, **dict(chosen.output), **chosen.rules.stated, redraw=chosen.redraw)


def _curated(source: Sources, options: BuildOptions) -> Corpus:
    """The corpus of a build with these options, which is not written."""
    listing = read_sources(source, options.language, options.columns)
    policies = choose_policies(listing.rows["language"], options.policy)
    known = KnownSplits.read(options.splits_from) if options.splits_from else KnownSplits()
    return _corpus(listing, policies, known, options, open_workspace(options.cache, options.workers, options.scheduler))


def _corpus(
    listing: Listing, policies: Policies, known: KnownSplits, options: BuildOptions, workspace: Workspace
) -> Corpus:
    labels = Labels.of(listing.rows, policies)
    clips = measure(listing, workspace, _expected_to_stay(listing.rows, labels, options))
    corpus = replace(Corpus.of(listing, clips, workspace), rules=options.rules, labels=labels)
    return _curate(corpus, policies, known, options)


def _curate(corpus: Corpus, policies: Policies, known: KnownSplits, options: BuildOptions) -> Corpus:
    corpus = corpus.apply_reviews(*options.review_files).normalize(policies)
    draw = options.draw(known.draw)
    if draw and options.segment:
        # Long clips that will come back as pieces count toward the shares.
        corpus = corpus.curate(max_duration=math.inf).in_splits(draw, known).curate(max_duration=options.max_duration)
    else:
        corpus = corpus.in_splits(draw, known)
    # A build that a shared speaker will refuse is not worth hours of alignment.
    listens = options.check_labels or options.segment
    if listens and not shared_speaker_refusal(corpus.clips, corpus.decisions, corpus.rules):
        if options.check_labels:
            corpus = corpus.check_labels(options.aligner, drop=True)
        if options.segment:
            corpus = corpus.segment(options.aligner_of_long_clips, ctm=options.ctm)
    if options.disjoint_prompts and not draw:
        corpus = corpus.separate_prompts()
    if options.hours:
        corpus = corpus.sample(options.hours, stratify=options.stratify, seed=options.seed)
    return corpus


def _check_before_scanning(rows: pl.DataFrame, options: BuildOptions) -> None:
    """Find whatever is wrong with the options now, and not after hours of scanning."""
    stratum_columns(conform(rows, CLIPS), options.stratify)
    read_reviews(options.review_files)
    if options.check_labels:
        check_aligner(options.aligner)
    if options.segment:
        check_timings(options.aligner_of_long_clips, options.ctm)


def _expected_to_stay(rows: pl.DataFrame, labels: Labels, options: BuildOptions) -> pl.Series:
    """The longest that each row may be and still be worth converting during the scan.

    This only saves a second pass over the source. A wrong guess changes the time taken, and never the result.
    """
    is_rejected = labels.table["rejected"].is_not_null()
    is_capped = options.is_capped() & (not options.resplit)
    limit = pl.when(is_rejected).then(NEVER).when(is_capped).then(options.max_duration).otherwise(math.inf)
    return rows.with_columns(_limit=math.inf if options.segment else limit)["_limit"]
