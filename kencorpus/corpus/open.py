"""Opens a finished build as a Corpus."""

import hashlib
from dataclasses import asdict
from pathlib import Path
from typing import Any

import polars as pl

from kencorpus.alignment.choice import kept_choices
from kencorpus.base.engine import Engine
from kencorpus.base.files import PathLike, fingerprint, read_bytes, user_path, write_atomically
from kencorpus.corpus.corpus import Corpus
from kencorpus.corpus.recipes.lookups import looked_up_policy
from kencorpus.corpus.recipes.recipe import load_recipe
from kencorpus.curation.carrying import CARRIED_OVER
from kencorpus.curation.history.places import MOVED_SPLITS
from kencorpus.curation.history.recognition import Recognition
from kencorpus.curation.label_check import CheckLabels
from kencorpus.curation.own_rules import DropRows
from kencorpus.curation.returned_rows import RETURNED_ROWS
from kencorpus.curation.splits.sampling import CapSpeakers, Sample
from kencorpus.curation.splits.splitting import Resplit, SeparatePrompts
from kencorpus.curation.state import Step
from kencorpus.curation.steps import ApplyReviews, Concat, Open
from kencorpus.curation.stored_history import clips_with_matches, history_at
from kencorpus.curation.voice_check import CheckVoices, voices_digest
from kencorpus.exports.folder import finish_interrupted_swap
from kencorpus.exports.guards import unread_edits
from kencorpus.ledgers.built import RECIPE_FILE, RECIPE_FOLDER, StoredBuild
from kencorpus.ledgers.schema import ID_IN_PART, PART
from kencorpus.ledgers.settings import BuildSettings
from kencorpus.scanner import Workspace


def open(out: PathLike, *, workers: int | None = None, scheduler: Any = None) -> Corpus:
    """Open a build as a Corpus, with its dropped rows, ledger, findings, policies, settings and history.

    Its rows are those of the build's ledger. Edits made by hand to its manifests are applied when it is exported.
    No audio is read, except for a build of 0.1.0, whose clips were never compared by their sound.

    Args:
        out: The folder of a build, from any release.
        workers, scheduler: As for `kc.build`, for the steps that read audio.
    """
    finish_interrupted_swap(out)
    build = StoredBuild.read(out)
    folder = user_path(out).absolute()
    ledger = build.ledger
    workspace = Workspace(Engine(workers, scheduler), opened_builds=(folder,))
    steps = [_as_opened(step, ledger.clips) for step in _steps(build, *_copy_of_recipe(build))]
    if not build.settings.reviews:
        steps = [step for step in steps if not isinstance(step, ApplyReviews)]
    is_joined = any(isinstance(step, Concat) for step in steps)
    unwanted = ["audio_filepath", "audio_checksum", *([] if is_joined else [PART, ID_IN_PART])]
    clips = clips_with_matches(build, workspace).drop(unwanted, strict=False)
    history = history_at(folder)
    # Its voices need no new comparison, unless another history joins its own.
    steps = [step.having(history_when_run=voices_digest(history)) if step.compares_voices else step for step in steps]
    # These findings compare the build with the one that it replaced.
    notices = [notice for notice in build.notices() if notice.code not in (MOVED_SPLITS, CARRIED_OVER, RETURNED_ROWS)]
    applied = [review.sha256 for review in build.settings.reviews]
    return Corpus(
        clips=clips,
        seen=build.record["rows"]["seen"],
        decisions=build.decisions,
        workspace=workspace,
        settings=build.settings,
        notices=(*notices, *unread_edits(build)),
        strays=ledger.table.join(ledger.clips, on="id", how="anti", maintain_order="left"),
        policies=build.policies(looked_up_policy),
        aligners=kept_choices(folder),
        recognition=Recognition(history, clips, workspace),
        opinions=history.opinions.filter(pl.col("sha256").is_in(applied)),
        steps=tuple(steps),
    )


def _as_opened(step: Step, clips: pl.DataFrame) -> Step:
    step = step.having(is_opened=True)
    if isinstance(step, ApplyReviews):
        return step.having(files=[])  # the history has their decisions
    if isinstance(step, DropRows) and step.rows is not None and "_recording" not in step.rows.columns:
        # Release 0.2.0 stored a rule's results by id alone. They hold for the splits that the rows are in.
        reads_split = 'col("split")' in step.where and not step.fixed
        splits = clips.select("id", _split="split") if reads_split else clips.select("id")
        return step.having(rows=step.rows.join(splits, on="id", how="left", maintain_order="left"))
    return step


def _copy_of_recipe(build: StoredBuild) -> tuple[Path, dict[str, str]]:
    """A temporary copy, because an export may replace the build. Also gives the SHA-256 of each file."""
    paths = [build.folder / RECIPE_FILE, *sorted((build.folder / RECIPE_FOLDER).rglob("*"))]
    files = {path.relative_to(build.folder).as_posix(): read_bytes(path) for path in paths if path.is_file()}
    digests = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    copy = Workspace().cache / "recipes" / fingerprint(digests)
    for name, content in files.items():
        if not (copy / name).exists():
            write_atomically(copy / name, content)
    return copy, digests


def _steps(build: StoredBuild, recipe: Path, digests: dict[str, str]) -> list[Step]:
    """The steps of its recipe. A recipe with an edited or lost file would make another build, and is not used."""
    written = {
        name: digest for name, digest in build.files.items() if name.split("/")[0] in (RECIPE_FILE, RECIPE_FOLDER)
    }
    is_intact = bool(written) and written.items() <= digests.items()
    first, *rest = load_recipe(recipe / RECIPE_FILE).all_steps(len(build.settings.sources)) if is_intact else [Open()]
    if not isinstance(first, Open) or any(isinstance(step, Concat) for step in rest):
        return [first, *rest]
    listed = {step.name for step in rest}
    inherited = [step.having(is_inherited=True) for step in _steps_in(build.settings) if step.name not in listed]
    return [first, *inherited, *rest]


def _steps_in(settings: BuildSettings) -> list[Step]:
    """The steps that can be repeated without a recipe. Cutting cannot, since its timings were not stored."""
    steps: list[Step] = []
    if settings.resplit:
        steps.append(Resplit.of(settings.resplit))
    if settings.check_voices:
        steps.append(CheckVoices(drop=settings.check_voices.drop))
    if settings.check_labels and settings.check_labels.drop:
        steps.append(CheckLabels(drop=True))
    if settings.disjoint_prompts:
        steps.append(SeparatePrompts())
    if settings.speaker_cap:
        steps.append(CapSpeakers(minutes=settings.speaker_cap, seed=settings.output.seed))
    if settings.sample:
        steps.append(Sample(**asdict(settings.sample)))
    return steps
