"""Audits a raw source, someone's manifests or an earlier build, and changes none of them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl
from sentencepiece import SentencePieceProcessor

from kencorpus.alignment.choice import named_or_kept
from kencorpus.audits import label_fit
from kencorpus.audits.audit_data import AuditData, By, Stage, grouping_columns
from kencorpus.audits.commands import runs
from kencorpus.audits.commands.run import filling_errors
from kencorpus.audits.full_audit import run_audit, text_findings
from kencorpus.base.files import PathLike, user_path
from kencorpus.base.tokenizers import load_tokenizer
from kencorpus.corpus.corpus import Corpus, open_workspace
from kencorpus.curation.history.recognition import origins_in_builds
from kencorpus.curation.history.record import History
from kencorpus.curation.label_check import CheckLabels
from kencorpus.curation.rules import with_foreseen_losses
from kencorpus.curation.state import with_history
from kencorpus.curation.steps import Scan
from kencorpus.curation.stored_history import history_at
from kencorpus.curation.voice_check import CheckVoices
from kencorpus.errors import InputError, counted, name_some
from kencorpus.ledgers import Ledger, decide
from kencorpus.ledgers.built import StoredBuild, is_build
from kencorpus.ledgers.policies import Policies, PolicySpec, choose_policies
from kencorpus.ledgers.schema import (
    CLIPS,
    DUPLICATE_ID_SUFFIX,
    IS_A_REVIEW,
    LEDGER,
    RECORDING,
    UNKNOWN_LANGUAGE,
    conform,
)
from kencorpus.ledgers.settings import BuildSettings
from kencorpus.options import BuildOptions, DifferentSpeakers
from kencorpus.reports import Finding, Report
from kencorpus.scanner import measure
from kencorpus.sources.listing import Listing
from kencorpus.sources.reader import Sources, each_source, read_sources
from kencorpus.sources.tables.tabular import NoHeader
from kencorpus.sources.without_audio import read_without_audio
from kencorpus.voices.model import find_model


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
    check_voices: bool = False,
    different_speakers: DifferentSpeakers = None,
    voice_model: PathLike | None = None,
    cache: PathLike | None = None,
    workers: int | None = None,
    scheduler: Any = None,
) -> Report:
    """Check leakage, balance, text and audio. If the source is several files, each is one split.

    The report fails if the source names audio and none of it is found. The text checks still run.

    Args:
        source: A raw corpus, NeMo manifests, a build or a table in memory. Text with no audio gets the text checks.
        policy: Check the labels that this policy would make. By default, a raw source is labelled by the standard
            policy of its language, and the text of manifests is checked as it is.
        max_duration, tokenizer, by: As for `Corpus.audit`.
        check_labels, aligner: Also rank clips by how badly their text fits their audio, as `Corpus.check_labels`.
        check_voices, different_speakers, voice_model: Also compare voices, as `Corpus.check_voices`.
        language, columns, cache, workers, scheduler: As for `kc.build`.
    """
    options = {name: value for name, value in locals().items() if name in BuildOptions.model_fields}
    sources = each_source(source)
    paths = [user_path(path) for path in sources]
    build = StoredBuild.read(paths[0]) if len(paths) == 1 and is_build(paths[0]) else None
    model = None if tokenizer is None else load_tokenizer(tokenizer)
    settings = build.settings if build else BuildSettings()
    settings = replace(settings, rules=settings.rules.updated(max_duration=max_duration))
    if aligner is not None and not check_labels:
        raise InputError(
            "An aligner does nothing without the label check. Add --check-labels (in Python, check_labels=True)."
        )
    if (different_speakers or voice_model) and not check_voices:
        raise InputError(
            "--different-speakers and --voice-model do nothing without the voice check. "
            "Add --check-voices (in Python, check_voices=True)."
        )
    run = runs.of_build(build) if build else runs.of_options(sources, None, options)
    try:
        with filling_errors(run):
            listing = read_sources(sources, language, columns, as_splits=True)
    except NoHeader as refusal:
        if check_labels or check_voices:
            raise
        listing = read_without_audio(sources, language, columns or {}, refusal, "--column text=NAME")
        return _audit_texts(listing, policy, model).with_commands(run)
    chosen = None if policy is None else choose_policies(listing.rows["language"], policy)
    # A wrong option fails now, and not after hours of scanning.
    grouping_columns(conform(listing.rows, CLIPS), by)
    if check_labels:
        CheckLabels.parse({"aligner": aligner}).check(listing.rows)
    if check_voices:
        find_model(voice_model)
    workspace = open_workspace(cache, workers, scheduler)
    corpus = Corpus.of(listing, measure(listing, workspace), workspace, Scan())
    stage: Stage = "raw" if chosen else corpus.stage
    notices = corpus.notices
    if check_labels:
        notices = corpus.normalize(chosen).check_labels(named_or_kept(aligner, build.folder if build else None)).notices
    if check_voices:
        known = _with_voices_of(build, corpus) if build else corpus
        checked = known.check_voices(drop=False, different_speakers=different_speakers, voice_model=voice_model)
        notices = (*notices, *(notice for notice in checked.notices if notice.code in CheckVoices.finding_codes))
    if build:
        edited = _edited_rows(corpus.clips, build.ledger.qualified.clips)
        ledger = _with_dropped_rows(corpus.clips, build.ledger)
        ledger = replace(ledger, table=ledger.table.remove(pl.col("id").is_in(edited), IS_A_REVIEW))
        chosen = chosen or _policies_of(build)
        codes = {notice.code for notice in notices}
        notices = (*notices, *(_without_scores_of(edited, each) for each in build.notices() if each.code not in codes))
    else:
        ledger = _with_recorded_moves(_with_origins(corpus.ledger), paths)
    report = run_audit(with_foreseen_losses(AuditData.of(ledger, stage, chosen, settings, by)), notices, model)
    return replace(report, title=f"Audit of {name_some(corpus.settings.sources)}").with_commands(run)


def _audit_texts(listing: Listing, policy: PolicySpec | None, tokenizer: SentencePieceProcessor | None) -> Report:
    clips = conform(listing.rows, CLIPS).with_columns(duration=0.0)
    ledger = Ledger(pl.DataFrame(schema=LEDGER), clips)
    data = AuditData.of(ledger, "raw", choose_policies(clips["language"], policy), BuildSettings(), by=())
    texts = f"{counted(clips.height, 'text')} in {name_some(listing.origins)}"
    title = f"Audit of {texts}, with the policy {data.policies.name}"
    advice = (
        " (add --language to run the checks for that language too)"
        if list(data.by_language) == [UNKNOWN_LANGUAGE]
        else ""
    )
    return Report(title + advice, text_findings(data, listing.notices, tokenizer))


def _edited_rows(on_disk: pl.DataFrame, built: pl.DataFrame) -> list[str]:
    """The rows whose text or audio file is not what the build wrote. Its checks and reviews do not cover them."""
    rows = on_disk.join(built.select("id", "text", "raw_text", "audio_hash"), on="id", suffix="_then")
    has_its_text = pl.all_horizontal(pl.col(name).eq_missing(pl.col(f"{name}_then")) for name in ("text", "raw_text"))
    has_its_audio = pl.col("audio_file").str.contains(pl.col("audio_hash_then"), literal=True)
    return rows.remove(has_its_text & has_its_audio)["id"].to_list()


def _without_scores_of(clips: list[str], finding: Finding) -> Finding:
    """A score that passed is removed. A flagged clip stays flagged until it is checked again."""
    if finding.code != label_fit.CODE or "id" not in finding.evidence.columns:
        return finding
    return replace(finding, evidence=finding.evidence.remove(pl.col("id").is_in(clips), ~pl.col("flagged")))


def _with_voices_of(build: StoredBuild, corpus: Corpus) -> Corpus:
    """A build records its groups of voices, and which ids are different people."""
    clips = corpus.clips.update(build.ledger.clips.select("id", "voice_group"), on="id")
    history = History(different_speakers=history_at(build.folder).different_speakers)
    return with_history(replace(corpus, clips=clips), history)


def _with_origins(ledger: Ledger) -> Ledger:
    """For audio files inside a build, its ledger says which recording each was converted or cut from."""
    origins = origins_in_builds(ledger.clips).filter(pl.col("span_start").is_null())
    return replace(ledger, clips=ledger.clips.update(origins.select("id", parent_hash="recording"), on="id"))


def _with_dropped_rows(on_disk: pl.DataFrame, built: Ledger) -> Ledger:
    """The rows of a build's manifests as they now are, and after them the rows that only its ledger still has."""
    built = built.qualified
    # A row pasted into a second manifest has been read under a new id.
    is_known = pl.col("id").is_in(built.clips["id"].implode())
    ids = on_disk.select(pl.when(is_known).then("id").otherwise(pl.col("id").str.replace(DUPLICATE_ID_SUFFIX, "")))
    then = ids.join(built.clips, on="id", how="left", maintain_order="left")
    rows = on_disk.with_columns(
        *(pl.coalesce(then[name], name) for name in ("source_file", "source_row", "parent_hash", "voice_group")),
        # Converted audio no longer shows these faults, and still has them.
        sample_rate=pl.min_horizontal("sample_rate", then["sample_rate"]),
        clipped_share=pl.max_horizontal("clipped_share", then["clipped_share"]),
    )
    gone = built.outcomes.filter(pl.col("outcome") != "segmented").join(
        rows, on="id", how="anti", maintain_order="left"
    )
    # A dropped row keeps its link to the copy that was kept, whose audio has been converted since.
    now = pl.DataFrame([then.select(RECORDING).to_series().alias("_then"), rows.select(RECORDING).to_series()])
    now = now.drop_nulls().unique("_then", keep="first")
    gone = gone.with_columns(sound_id=RECORDING.replace(now["_then"], now["sound_id"]))
    drops = decide(gone, "drop", pl.col("reason").fill_null("removed_from_manifest"))
    others = built.table.filter(pl.col("action") != "drop")
    entries = pl.concat([others, conform(drops, LEDGER)])
    return Ledger(entries, pl.concat([rows, gone.select(*CLIPS)], how="diagonal"))


def _with_recorded_moves(ledger: Ledger, paths: Sequence[Path]) -> Ledger:
    """Manifests that are named one by one may be inside a build, whose ledger records any new splits."""
    folders = {path.absolute().parent for path in paths}
    build = StoredBuild.find(folders.pop()) if len(folders) == 1 else None
    if not (build and build.settings.resplit):
        return ledger
    moves = build.ledger.table.filter(pl.col("action") == "move")
    return replace(ledger, table=pl.concat([ledger.table, moves]))


def _policies_of(build: StoredBuild) -> Policies:
    """The build's own policies, unless one ran a Python function, which cannot be stored in a file."""
    if build.policy.frozen:
        return build.policies()
    return choose_policies(pl.Series([], dtype=pl.String), "none")
