"""Gives a finished build back as a Corpus."""

import hashlib
from typing import Any

from kencorpus.audits.recorded import recorded_findings
from kencorpus.corpus import Corpus
from kencorpus.curation.known_splits import KnownSplits
from kencorpus.engine import Engine
from kencorpus.files import PathLike, user_path
from kencorpus.ledgers import Ledger
from kencorpus.ledgers.record import RECIPE_FILE, read_build
from kencorpus.ledgers.stored_decisions import read_decisions
from kencorpus.options import Output, Rules
from kencorpus.policies import build_policies
from kencorpus.recipes.bundle import files_of
from kencorpus.recipes.lookups import looked_up_policy
from kencorpus.recipes.trail import Call
from kencorpus.scanner import Workspace


def open(out: PathLike, *, workers: int | None = None, scheduler: Any = None) -> Corpus:
    """A build as a Corpus, with its dropped rows, ledger, policies and rules. No audio is read, and nothing written.

    Its rows are those of the build's ledger, and not of manifests that were edited since.

    Args:
        out: The folder of a build, from any release.
        workers, scheduler: As for `kc.build`, for the steps that read audio.
    """
    record = read_build(out)
    folder = user_path(out).absolute()
    ledger = Ledger.read(folder)
    settings = record["settings"]
    recipe = files_of(folder) if RECIPE_FILE in record["files"] else {}
    applied = {review["sha256"] for review in settings.get("reviews", [])}
    reviews = [folder / name for name, content in recipe.items() if hashlib.sha256(content).hexdigest() in applied]
    is_a_setting = settings.keys() - Rules.model_fields.keys() - Output.model_fields.keys()
    return Corpus(
        clips=ledger.clips.drop("audio_filepath", "audio_checksum"),
        seen=record["rows"]["seen"],
        decisions=read_decisions(folder, ledger, settings),
        workspace=Workspace(Engine(workers, scheduler), lenders=(folder,)),
        settings={name: value for name, value in settings.items() if name in is_a_setting},
        notices=tuple(recorded_findings(folder)),
        strays=ledger.table.join(ledger.clips, on="id", how="anti", maintain_order="left"),
        policies=build_policies(folder, looked_up_policy),
        rules=Rules.of(settings),
        review_files=tuple(reviews),
        known=KnownSplits.at(folder),
        trail=(Call("open", {"recipe": recipe, "sources": len(settings["sources"]) if recipe else 1}),),
    )
