"""`build`: turns its options, or a recipe, into a list of steps."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, overload

from kencorpus.audio.conversion import AudioFormat
from kencorpus.audits.commands import runs
from kencorpus.audits.commands.run import filling_errors
from kencorpus.base.files import PathLike, user_path
from kencorpus.corpus.execution import Execution, listing_of, with_sources
from kencorpus.corpus.recipes.compile import compile_options, with_options
from kencorpus.corpus.recipes.recipe import Recipe, load_recipe
from kencorpus.curation.carrying import is_discarded, names_rule
from kencorpus.curation.own_rules import OwnStep
from kencorpus.curation.reviews.file import read_reviews
from kencorpus.curation.splits.sampling import CapSpeakers, Sample, Stratify
from kencorpus.curation.splits.splitting import Resplit, SplitStep
from kencorpus.curation.state import Step
from kencorpus.curation.steps import ApplyReviews
from kencorpus.errors import InputError
from kencorpus.exports.folder import finish_interrupted_swap
from kencorpus.exports.summary import Build
from kencorpus.ledgers.built import RECIPE_FOLDER
from kencorpus.ledgers.policies import PolicySpec
from kencorpus.ledgers.settings import Format, SpeakerOverlap
from kencorpus.options import BESIDE_STEPS, BuildOptions, DifferentSpeakers
from kencorpus.reports import Report
from kencorpus.sources.listing import combine
from kencorpus.sources.reader import Preview, Sources, each_source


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
    discard: str | Sequence[str] | None = None,
    freeze_test: bool | None = None,
    drop: Mapping[str, str] | None = None,
    set: Mapping[str, str] | None = None,
    shares: Mapping[str, float] | None = None,
    disjoint_prompts: bool | None = None,
    hours: float | None = None,
    stratify: Stratify = None,
    seed: int | None = None,
    speaker_cap: float | None = None,
    check_voices: bool | None = None,
    different_speakers: DifferentSpeakers = None,
    voice_model: PathLike | None = None,
    check_labels: bool | None = None,
    segment: bool | None = None,
    aligner: PathLike | None = None,
    ctm: PathLike | None = None,
    format: Format | None = None,
    audio_format: AudioFormat | None = None,
    prompt: str | None = None,
    keep: str | Sequence[str] | None = None,
    cache: PathLike | None = None,
    workers: int | None = None,
    scheduler: Any = None,
) -> Build | Preview:
    """Turn a source into NeMo manifests, 16 kHz audio and a ledger that accounts for every row.

    An option that is None takes its value from the recipe, or else has the default in brackets.
    Raises BuildRefused if the splits leak, if no training clip is left, or if a frozen test set would change.

    Args:
        source: A corpus folder, list, manifest or earlier build, a data frame or dataset, or several.
        out: A new folder, or an earlier build to replace.
        dry_run: Only show how the source is understood, and a few rows. It needs no `out`.
        recipe: A TOML file of these options, such as an earlier build's `recipe.toml`, or a shipped recipe's name.
        language: Names or ISO codes of the languages to read, or the language of a source that names none. [all]
        columns: The column of the source that holds each field, as in `{"text": "sentence"}`.
        policy: A label policy, its name or its file, or one for each of some languages, as in
            `{"kalenjin": "kalenjin/clean-v3"}`. [the one that `out` had, or the language's standard]
        reviews: Files of reviewers' decisions. Later builds in `out` apply them automatically.
        repair: Repair base64 audio and bad WAV headers. [True]
        max_duration: The duration cap in seconds. Longer clips are dropped. Use `math.inf` for no cap. [39.99]
        cap_test: Apply the cap to the test splits too. [False]
        speaker_overlap: What to do if a speaker is in two splits: "refuse", "drop" or "allow". ["refuse"]
        resplit: Make new splits that share no speaker. Clips with no speaker ids are grouped by voice. [False]
        splits_from: An earlier build whose splits and decisions are kept. Those of `out` are always kept.
        redraw: Forget what earlier builds held out, and report the rows that change split. [False]
        discard: What to stop carrying over: "reviews", "edits", "rules", "columns", one rule's or column's name,
            "check-labels", "check-voices", "different-speakers" or "freeze". With "audio", clips whose source is
            gone may be deleted.
        freeze_test: Keep exactly these test rows in every later build. [False]
        drop: SQL conditions by the reason to record, as in `{"too_fast": "length(text) / duration > 30"}`.
        set: SQL expressions by the column to set, as in `{"speaker": "split_part(id, '_', 1)"}`.
        shares: Each new split's share of the hours. [0.8, 0.1 and 0.1]
        disjoint_prompts: Drop rows so that no held-out sentence is in train. [False]
        hours: Keep a sample of this many training hours.
        stratify: Columns whose mix new splits and the sample keep. ["dialect"]
        seed: The random seed for splits, samples and tarred shards. [0]
        speaker_cap: Keep at most this many minutes of each speaker in train.
        check_voices: Compare voices, and drop clips that sound like a held-out speaker of another split. [False]
        different_speakers: Ids of different people who sound alike, as in `[("12", "47")]`.
        voice_model: The speaker model's file. [the one in KENCORPUS_VOICE_MODEL, or else CAM++ from the hub]
        check_labels: Compare each label with its audio, and drop clearly wrong ones from train and validation. [False]
        segment: Cut clips that are over the cap into pieces. [False]
        aligner: The model that `check_labels` and `segment` use: an earlier build that learned one, or a CTC model.
            [learned from train, if it has enough short clips]
        ctm: Word timings for `segment`, instead of an aligner.
        format: A format to write too: "nemo-tarred", "lhotse", "audiofolder", "kaldi" or "omnilingual". [only "nemo"]
        audio_format: "wav" or "flac". ["wav"]
        prompt: The language prompt written in each row. ["sw-KE"]
        keep: Further columns to write in the manifests and exports. [none]
        cache: A folder that builds can share. [inside `out`]
        workers: Worker processes. [all cores that memory allows]
        scheduler: A Dask cluster's address or client.
    """
    arguments = {name: value for name, value in locals().items() if name in BuildOptions.model_fields}
    if not dry_run:
        for folder in filter(None, (out, splits_from, recipe and user_path(recipe).parent)):
            finish_interrupted_swap(folder)
    named = BuildOptions().updated(discard=discard, drop=drop, set=set)
    whole = load_recipe(recipe) if recipe else Recipe()
    given = _without_discarded(whole, named.discard)
    if given.options.scheduler and scheduler is None:
        raise InputError(
            f"{given.name} names the scheduler {given.options.scheduler}, which could run code on this machine. "
            "If it is your cluster, name it with --scheduler. If not, delete that line of the recipe."
        )
    rules = {name: getattr(given.options, name) | getattr(named, name) or None for name in ("drop", "set")}
    chosen = given.options.updated(**arguments | rules)
    if reviews is not None:
        chosen = chosen.model_copy(update={"reviews": _with_earlier_rounds(chosen, given)})
    sources = each_source(source)
    steps = _adjusted_steps(given, chosen, seed) if given.steps else compile_options(chosen, len(sources))
    starts = with_sources(steps, sources, given.name)
    run = runs.of_options(sources, out, {"recipe": recipe, **arguments})
    run = replace(run, has_steps=bool(given.steps), in_recipe=frozenset(name for name, on in given.options if on))
    # A build that fails has forgotten nothing yet, so the commands in its error repeat these options too.
    forgetting = {name: arguments[name] for name in ("redraw", "discard") if arguments[name]}
    with filling_errors(replace(run, options={**run.options, **forgetting})):
        if dry_run:
            preview = Preview.of(combine([listing_of(step, some, is_preview=True) for step, some in starts]))
            return replace(preview, notices=Report("", preview.notices).with_commands(run).findings)
        if out is None:
            raise InputError(
                "Name the folder to build in with --out. To see only how the source is read, add --dry-run."
            )
        return Execution(out, chosen, given, whole.all_steps(1), splits_from, bool(resplit), run).build(steps, starts)


def _without_discarded(recipe: Recipe, discard: Sequence[str]) -> Recipe:
    """What is discarded must not come back from the recipe of the build that had it."""
    options = recipe.options.stated
    for kind in ("drop", "set"):
        options[kind] = {
            name: sql for name, sql in options.get(kind, {}).items() if not names_rule(discard, kind, name)
        } or None
    if "check-labels" in discard:
        options |= {"check_labels": None, "aligner": options.get("aligner") if options.get("segment") else None}
    steps = [step for step in recipe.steps if not is_discarded(step, discard)]
    if "check-voices" in discard:
        options["check_voices"] = None
        steps = [step.having(joins_voices=False) if isinstance(step, SplitStep) else step for step in steps]
    if "reviews" in discard:
        options["reviews"] = None
        steps = [step for step in steps if not isinstance(step, ApplyReviews)]
    return replace(recipe, options=BuildOptions().updated(**options), steps=tuple(steps))


def _with_earlier_rounds(chosen: BuildOptions, given: Recipe) -> list[Path]:
    """The review files that a build keeps with its recipe still apply, unless one of the same name is given."""
    names = {file.path.name for file in read_reviews(chosen.review_files)}
    bundled = [file for file in given.options.review_files if f"/{RECIPE_FOLDER}/reviews/" in f"/{file.as_posix()}"]
    return [*(file for file in bundled if file.name not in names), *chosen.review_files]


def _adjusted_steps(recipe: Recipe, options: BuildOptions, seed: int | None) -> list[Step]:
    """A recipe's own steps, with the few options that can be given together with them."""
    if others := [name for name in options.stated if name not in BESIDE_STEPS]:
        raise InputError(
            f"{recipe.name} is a list of steps, so {others[0]} cannot be used with it. Edit its steps instead."
        )
    steps = with_options(recipe.steps, options)
    if seed is not None:
        seeded = Resplit | CapSpeakers | Sample
        steps = [step.having(seed=options.seed) if isinstance(step, seeded) else step for step in steps]
    if options.redraw:
        steps = [step.having(rows=None) if isinstance(step, SplitStep) else step for step in steps]
        steps = [step.having(by_clip=False) if isinstance(step, Resplit) else step for step in steps]
        # A recipe of version 2 may have cut or sampled before its draw. A new draw repeats those steps.
        steps = [step if isinstance(step, OwnStep) else step.having(fixed=False) for step in steps]
    return steps
