"""Audits a raw source, someone's manifests or an earlier build, and writes nothing into any of them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from kencorpus.alignment.choice import check_aligner, or_kept
from kencorpus.audits.full_audit import examine
from kencorpus.audits.subject import By, Stage, Subject, grouping_columns
from kencorpus.base.files import PathLike, user_path
from kencorpus.base.tokenizers import load_tokenizer
from kencorpus.corpus.corpus import Corpus, open_workspace
from kencorpus.curation.rules import with_foreseen_losses
from kencorpus.errors import InputError, name_some
from kencorpus.ledgers import Ledger, decide
from kencorpus.ledgers.built import recorded_findings
from kencorpus.ledgers.policies import Policies, PolicySpec, build_policies, choose_policies
from kencorpus.ledgers.record import CLIPS_FILE, is_build, read_build
from kencorpus.ledgers.schema import CLIPS, LEDGER, SOURCE_HASH, conform
from kencorpus.ledgers.settings import Rules
from kencorpus.reports import Report
from kencorpus.scanner import measure
from kencorpus.sources.reader import Sources, each_source, read_sources

_BUILD_OF_AUDIO = r"^(.*)[/\\]audio[/\\][0-9a-f]{2}[/\\][0-9a-f]{32}\.\w+$"


def audit(
    source: Sources,
    *,
    language: str | Sequence[str] | None = None,
    columns: Mapping[str, str] | None = None,
    policy: PolicySpec | None = None,
    max_duration: float | None = None,
    tokenizer: PathLike | None = None,
    by: By = (),
    check_labels: bool = False,
    aligner: PathLike | None = None,
    cache: PathLike | None = None,
    workers: int | None = None,
    scheduler: Any = None,
) -> Report:
    """Check leakage, balance, text and audio. Several files are several splits, and the audio need not be there.

    Args:
        source: A raw corpus, NeMo manifests or a build.
        policy: Judge the text as this policy would label it. Without one, a raw source's is judged as its language's
            standard policy would label it, and that of manifests as it stands.
        max_duration, tokenizer, by: As for `Corpus.audit`.
        check_labels, aligner: Also rank clips by how badly their text fits their audio, as `Corpus.check_labels`.
        language, columns, cache, workers, scheduler: As for `kc.build`.
    """
    paths = [user_path(path) for path in each_source(source)]
    out = paths[0] if len(paths) == 1 and is_build(paths[0]) else None
    model = None if tokenizer is None else load_tokenizer(tokenizer)
    settings = read_build(out)["settings"] if out else {}
    settings |= Rules.of(settings).updated(max_duration=max_duration).to_dict()
    _check_aligner(check_labels, aligner)
    listing = read_sources(source, language, columns, as_splits=True)
    chosen = None if policy is None else choose_policies(listing.rows["language"], policy)
    grouping_columns(conform(listing.rows, CLIPS), by)  # A wrong name fails now, and not after hours of scanning.
    workspace = open_workspace(cache, workers, scheduler)
    corpus = Corpus.of(listing, measure(listing, workspace), workspace)
    stage: Stage = "raw" if chosen else corpus.stage
    notices = (corpus.normalize(chosen).check_labels(or_kept(aligner, out)) if check_labels else corpus).notices
    ledger = _with_history(corpus.clips, out) if out else _with_recorded_moves(_with_origins(corpus.ledger), paths)
    if out:
        chosen, notices = chosen or _policies_of(out), (*notices, *recorded_findings(out, notices))
    report = examine(with_foreseen_losses(Subject.of(ledger, stage, chosen, settings, by)), notices, model)
    return replace(report, title=f"Audit of {name_some(corpus.settings['sources'])}")


def _check_aligner(check_labels: bool, aligner: PathLike | None) -> None:
    if check_labels:
        check_aligner(aligner)
    elif aligner is not None:
        raise InputError("aligner does nothing without check_labels.")


def _with_origins(ledger: Ledger) -> Ledger:
    """Audio that lies in a build is known to its ledger, which says what recording it was converted or cut from."""
    homes = ledger.clips["audio_file"].str.extract(_BUILD_OF_AUDIO).drop_nulls().unique().sort()
    folders = [folder for folder in homes if is_build(folder) and Path(folder, CLIPS_FILE).is_file()]
    if not (builds := [Ledger.read(folder).clips for folder in folders]):
        return ledger
    name = r"([0-9a-f]{32})\.\w+$"
    known = pl.concat(builds).select(pl.col("audio_filepath").str.extract(name), SOURCE_HASH)
    origins = dict(known.drop_nulls().iter_rows())
    origin = pl.col("audio_file").str.extract(name).replace_strict(origins, default=None, return_dtype=pl.String)
    return replace(
        ledger, clips=ledger.clips.with_columns(parent_hash=pl.when(pl.col("span_start").is_null()).then(origin))
    )


def _with_history(on_disk: pl.DataFrame, out: Path) -> Ledger:
    """The rows of a build's manifests as they now are, and after them the rows that only its ledger still has."""
    built = Ledger.read(out)
    # A row pasted into a second manifest has been read under a new id.
    is_known = pl.col("id").is_in(built.clips["id"].implode())
    ids = on_disk.select(pl.when(is_known).then("id").otherwise(pl.col("id").str.replace(r"~\d+$", "")))
    then = ids.join(built.clips, on="id", how="left", maintain_order="left")
    rows = on_disk.with_columns(
        *(pl.coalesce(then[name], name) for name in ("source_file", "source_row", "parent_hash")),
        # Converted audio no longer shows these faults, and still has them.
        sample_rate=pl.min_horizontal("sample_rate", then["sample_rate"]),
        clipped_share=pl.max_horizontal("clipped_share", then["clipped_share"]),
    )
    gone = built.outcomes.filter(pl.col("outcome") != "segmented").join(
        rows, on="id", how="anti", maintain_order="left"
    )
    drops = decide(gone, "drop", pl.col("reason").fill_null("removed_from_manifest"))
    others = built.table.filter(pl.col("action") != "drop")
    entries = pl.concat([others, conform(drops, LEDGER)])
    return Ledger(entries, pl.concat([rows, gone.select(*CLIPS)], how="diagonal"))


def _with_recorded_moves(ledger: Ledger, paths: Sequence[Path]) -> Ledger:
    """Manifests that are named one by one may lie in a build, whose ledger then knows if it drew new splits."""
    folders = {path.absolute().parent for path in paths}
    if len(folders) > 1 or not is_build(folder := folders.pop()) or not read_build(folder)["settings"].get("resplit"):
        return ledger
    moves = Ledger.read(folder).table.filter(pl.col("action") == "move")
    return replace(ledger, table=pl.concat([ledger.table, moves]))


def _policies_of(out: Path) -> Policies:
    """The build's own, unless one ran a Python function, which no file can hold."""
    if read_build(out)["policy"]["frozen"]:
        return build_policies(out)
    return choose_policies(pl.Series([], dtype=pl.String), "none")
