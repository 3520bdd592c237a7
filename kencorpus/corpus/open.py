"""Gives a finished build back as a Corpus."""

import hashlib
from pathlib import Path
from typing import Any

from kencorpus.alignment.choice import kept_choices
from kencorpus.base.engine import Engine
from kencorpus.base.files import PathLike, user_path, write_atomically
from kencorpus.corpus.corpus import Corpus
from kencorpus.corpus.recipes.bundle import files_of
from kencorpus.corpus.recipes.lookups import looked_up_policy
from kencorpus.corpus.recipes.trail import Call
from kencorpus.curation.history import KnownSplits
from kencorpus.ledgers import Decisions, Ledger
from kencorpus.ledgers.built import read_decisions, recorded_findings, with_fixed_reviews
from kencorpus.ledgers.policies import build_policies
from kencorpus.ledgers.record import RECIPE_FILE, RECIPE_FOLDER, read_build
from kencorpus.ledgers.settings import Output, Rules
from kencorpus.scanner import Workspace


def open(out: PathLike, *, workers: int | None = None, scheduler: Any = None) -> Corpus:
    """A build as a Corpus, with its dropped rows, ledger, policies and rules. No audio is read, and `out` is unchanged.

    Its rows are those of the build's ledger, and not of manifests that were edited since.

    Args:
        out: The folder of a build, from any release.
        workers, scheduler: As for `kc.build`, for the steps that read audio.
    """
    record = read_build(out)
    folder = user_path(out).absolute()
    ledger = Ledger.read(folder)
    settings = record["settings"]
    files = files_of(folder)
    digests = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    intact = _intact_recipe(record, digests)
    recipe = {name: content for name, content in files.items() if name in intact}
    reviews, decisions = _reviews(settings, files, digests, read_decisions(folder, ledger, settings))
    is_a_setting = settings.keys() - Rules.model_fields.keys() - Output.model_fields.keys()
    return Corpus(
        clips=ledger.clips.drop("audio_filepath", "audio_checksum"),
        seen=record["rows"]["seen"],
        decisions=decisions,
        workspace=Workspace(Engine(workers, scheduler), lenders=(folder,)),
        settings={name: value for name, value in settings.items() if name in is_a_setting},
        notices=tuple(recorded_findings(folder)),
        strays=ledger.table.join(ledger.clips, on="id", how="anti", maintain_order="left"),
        policies=build_policies(folder, looked_up_policy),
        rules=Rules.of(settings),
        review_files=reviews,
        aligners=kept_choices(folder),
        known=KnownSplits.at(folder),
        trail=(Call("open", {"recipe": recipe, "sources": len(settings["sources"]) if recipe else 1}),),
    )


def _intact_recipe(record: dict[str, Any], digests: dict[str, str]) -> list[str]:
    """The recipe's files, or none if one was edited or lost: it would then make another build."""
    names = [name for name in record["files"] if name.partition("/")[0] in (RECIPE_FILE, RECIPE_FOLDER)]
    return names if all(digests.get(name) == record["files"][name] for name in names) else []


def _reviews(
    settings: dict[str, Any], files: dict[str, bytes], digests: dict[str, str], decisions: Decisions
) -> tuple[tuple[Path, ...], Decisions]:
    """Temporary copies of its review files, which outlast an export over the build.

    With one missing, a replay of the rest would undo that one's decisions.
    """
    contents = {digest: files[name] for name, digest in digests.items()}
    applied = {review["sha256"]: Path(review["name"]).name for review in settings.get("reviews", [])}
    if applied.keys() - contents.keys():
        return (), with_fixed_reviews(decisions)
    copies = {digest: Workspace().cache / "reviews" / digest / name for digest, name in applied.items()}
    for digest, copy in copies.items():
        write_atomically(copy, contents[digest])
    return tuple(copies.values()), decisions
