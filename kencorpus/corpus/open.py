"""Gives a finished build back as a Corpus."""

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
from kencorpus.curation.history import MOVED_SPLITS, KnownSplits
from kencorpus.curation.label_check import CheckLabels
from kencorpus.curation.splits.sampling import Sample
from kencorpus.curation.splits.splitting import Resplit, SeparatePrompts
from kencorpus.curation.state import Step
from kencorpus.curation.steps import Concat, Open
from kencorpus.exports.folder import finish_interrupted_swap
from kencorpus.ledgers import Decisions
from kencorpus.ledgers.built import RECIPE_FILE, RECIPE_FOLDER, StoredBuild
from kencorpus.ledgers.schema import PART
from kencorpus.ledgers.settings import BuildSettings
from kencorpus.scanner import Workspace


def open(out: PathLike, *, workers: int | None = None, scheduler: Any = None) -> Corpus:
    """A build as a Corpus, with its dropped rows, ledger, findings, policies and settings. No audio is read.

    Its rows are those of the build's ledger, and not of manifests that were edited since.

    Args:
        out: The folder of a build, from any release.
        workers, scheduler: As for `kc.build`, for the steps that read audio.
    """
    finish_interrupted_swap(out)
    build = StoredBuild.read(out)
    folder = user_path(out).absolute()
    ledger = build.ledger
    recipe, digests = _copy_of_recipe(build)
    steps = _steps(build, recipe, digests)
    review_files, decisions = _reviews(build, recipe, digests)
    is_joined = any(isinstance(step, Concat) for step in steps)
    return Corpus(
        clips=ledger.clips.drop("audio_filepath", "audio_checksum", *[PART] * (not is_joined), strict=False),
        seen=build.record["rows"]["seen"],
        decisions=decisions,
        workspace=Workspace(Engine(workers, scheduler), opened_builds=(folder,)),
        settings=build.settings,
        # That finding compares the build with the one that it replaced.
        notices=tuple(notice for notice in build.notices() if notice.code != MOVED_SPLITS),
        strays=ledger.table.join(ledger.clips, on="id", how="anti", maintain_order="left"),
        policies=build.policies(looked_up_policy),
        review_files=review_files,
        aligners=kept_choices(folder),
        known=KnownSplits.at(folder),
        steps=tuple(steps),
    )


def _copy_of_recipe(build: StoredBuild) -> tuple[Path, dict[str, str]]:
    """A temporary folder that outlasts an export over the build, and the SHA-256 of each file that is in it."""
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
    """The steps that can be repeated without a recipe. Cutting cannot, since its timings are not on record."""
    steps: list[Step] = []
    if settings.resplit:
        steps.append(Resplit.of(settings.resplit))
    if settings.check_labels and settings.check_labels.drop:
        steps.append(CheckLabels(drop=True))
    if settings.disjoint_prompts:
        steps.append(SeparatePrompts())
    if settings.sample:
        steps.append(Sample(**asdict(settings.sample)))
    return steps


def _reviews(build: StoredBuild, recipe: Path, digests: dict[str, str]) -> tuple[tuple[Path, ...], Decisions]:
    """Its review files and decisions. If a file is missing, applying the others again would undo that one's work.

    Then the reviewers' decisions stay as they are, and cannot be undone.
    """
    copies = {(Path(name).name, digest): recipe / name for name, digest in digests.items()}
    applied = dict.fromkeys((Path(review.name).name, review.sha256) for review in build.settings.reviews)
    if applied.keys() - copies.keys():
        return (), Decisions(build.decisions.frame.with_columns(pl.col("step").replace("reviews", "earlier_reviews")))
    return tuple(copies[review] for review in applied), build.decisions
