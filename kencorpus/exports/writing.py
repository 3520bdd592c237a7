"""Writes the files of a build from a curated corpus."""

import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import polars as pl

from kencorpus.audits.commands import runs
from kencorpus.audits.commands.run import Run
from kencorpus.base.files import PathLike, parquet_bytes, sha256_of, write_atomically, write_json
from kencorpus.base.outputs import new_staging_folder
from kencorpus.base.version import __version__
from kencorpus.curation.history.recognition import Recognition
from kencorpus.curation.history.record import HISTORY_FOLDER, History
from kencorpus.errors import BuildRefused, InputError
from kencorpus.exports import folder, guards
from kencorpus.exports.datasheet import DATASHEET_FILE, datasheet
from kencorpus.exports.formats import FORMATS
from kencorpus.exports.kept_columns import check_kept_columns
from kencorpus.exports.manifests import Export, manifest_fingerprint, manifest_rows, write_json_lines
from kencorpus.exports.summary import Build
from kencorpus.exports.vocabulary import VOCABULARY_FILE, vocabulary
from kencorpus.ledgers import Decisions, Ledger, built
from kencorpus.ledgers.built import StoredBuild
from kencorpus.ledgers.policies import Policies
from kencorpus.ledgers.schema import CLIPS, ID_IN_PART, PART, SOURCE_HASH, TRAIN, in_split_order, validate
from kencorpus.ledgers.settings import BuildSettings
from kencorpus.reports import Finding, Report
from kencorpus.scanner import Workspace, materialize
from kencorpus.scanner.erasure import erase
from kencorpus.scanner.workspace import AUDIO_FOLDER

_LIBRARIES = ("av", "ftfy", "numpy", "polars", "pyarrow", "regex", "soundfile", "soxr", "xxhash")


@dataclass(frozen=True, eq=False)
class Draft:
    """A corpus to which every rule has been applied. With a `refusal`, only its ledger and report are written."""

    ledger: Ledger
    decisions: Decisions
    policies: Policies
    report: Report
    notices: list[Finding]  # the findings of the source and the steps, which `report` has too
    settings: BuildSettings
    refusal: str | None
    history: History
    """@private With this build in it."""
    recognition: Recognition
    """@private"""
    erased: frozenset[str]  # hashes of withdrawn audio, which no cache may keep
    earlier_history: History = field(default_factory=History)
    """@private As it was read from OUT."""
    is_a_withdrawal: bool = False
    tables: dict[str, pl.DataFrame] = field(default_factory=dict)  # further ones for the summary, by title
    files: dict[str, bytes | Path] = field(default_factory=dict)  # further ones to keep in OUT, by name


def write_build(draft: Draft, out: PathLike, workspace: Workspace, run: Run | None = None) -> Build:
    """`run` is the call of `build` that made the draft. Without one, the draft is of a Corpus."""
    run = run or runs.of_corpus((), draft.settings, out)
    validate(draft.ledger.table, "ledger")
    check_kept_columns(draft.ledger.clips, draft.settings.output.keep)
    folder.refuse_to_replace(draft.ledger.clips, out)
    with folder.writing_to(out) as path:
        staging = new_staging_folder(path)
        workspace = replace(workspace, out=path, audio_format=draft.settings.output.audio_format)
        erased = draft.erased
        try:
            if not draft.refusal:
                given_up, unwanted = _check_earlier_build(draft, path)
                build = _write_complete(draft, staging, workspace, given_up, path)
                erased |= unwanted
                # Any unused file may be an older cut or encoding of that audio.
                if draft.is_a_withdrawal or "audio" in draft.settings.output.discard:
                    shutil.rmtree(Workspace(out=path).store.folder, ignore_errors=True)
                run = runs.once_built(run)
                if not draft.is_a_withdrawal:
                    runs.remember(run, path)
                return replace(build, report=draft.report.with_commands(run))
            build = _write_refusal(draft, staging, path)
        finally:
            # The scan has put withdrawn audio in the cache, whether or not the build is written.
            for cache in {workspace.cache, Workspace(out=path).cache} if erased else ():
                erase(cache, erased)
    if draft.is_a_withdrawal:
        return build
    refusal = run.fill(draft.refusal)
    raise BuildRefused(f"{refusal}\nNo manifests were written. The ledger and report are in {build.out}.")


def _check_earlier_build(draft: Draft, out: Path) -> tuple[list[str], set[str]]:
    """Refuse to lose anything of the build in `out`.

    Returns its changed files whose edits have been read, and the hashes of the audio that is discarded or withdrawn.
    """
    try:
        earlier = StoredBuild.read(out)
        earlier.ledger  # noqa: B018 - a damaged ledger has nothing to keep
    except InputError:
        return [], set()
    given_up = guards.edited_manifests(earlier, draft.earlier_history)
    absent = earlier.ledger.clips.join(draft.ledger.clips, left_on=SOURCE_HASH, right_on="audio_hash", how="anti")
    if "audio" not in draft.settings.output.discard:
        # A person may have withdrawn from the build that is this one's source.
        withdrawn = draft.history.recordings.filter(pl.col("is_withdrawn") | draft.history.is_of_a_withdrawn_speaker)
        absent = absent.filter(SOURCE_HASH.is_in(withdrawn["recording"].implode()))
        guards.refuse_last_copies(earlier, draft.ledger, draft.recognition, draft.erased | set(absent["audio_hash"]))
    return given_up, set(absent["audio_hash"].drop_nulls())


def _write_complete(draft: Draft, staging: Path, workspace: Workspace, given_up: list[str], out: Path) -> Build:
    kept = draft.ledger.outcomes.filter(pl.col("outcome") == "kept")
    files = materialize(kept, workspace)
    files = files.select("name").join(folder.place_audio(files, out, workspace), on="name", maintain_order="left")
    kept = kept.with_columns(audio_filepath=f"{AUDIO_FOLDER}/" + files["name"], audio_checksum=files["checksum"])
    output = draft.settings.output
    about = _describe(draft)
    splits = {}
    for split in in_split_order(kept["split"]):
        clips = kept.filter(split=split)
        rows = splits[split] = manifest_rows(clips, draft.policies.names(clips["language"]), output)
        manifest = staging / f"{split}.jsonl"
        write_json_lines(rows, manifest)
        scope = {"out_of_scope": draft.ledger.out_of_scope(split)}
        about["manifests"][manifest.name] = {"split": split, **manifest_fingerprint(rows, manifest), **scope}
    sheet = datasheet(draft.ledger, about)
    write_atomically(staging / DATASHEET_FILE, sheet)
    if splits:
        FORMATS[output.format].write(Export(splits, out, staging, output, about, sheet))
    write_json(staging / VOCABULARY_FILE, vocabulary(kept.filter(split=TRAIN)["text"]))
    _write_files(draft.files, staging)
    _write_files(draft.history.files(), staging / HISTORY_FOLDER)
    build = Build(out, about, draft.ledger, draft.report, draft.tables)
    _write_accounts(build, draft, kept.select("id", "audio_filepath", "audio_checksum"), staging)
    folder.swap_in(staging, out, given_up)
    folder.tidy_audio(files["name"], out, workspace)
    return build


def _write_files(files: Mapping[str, bytes | Path], target: Path) -> None:
    for name, content in files.items():
        if isinstance(content, Path):
            folder.link_or_copy(content, target / name)
        else:
            write_atomically(target / name, content)


def _write_refusal(draft: Draft, staging: Path, out: Path) -> Build:
    """Leave an earlier build's manifests and files as they are, and put the refusal's apart from them."""
    has_good_build = folder.has_manifests(out)
    target = out / built.REFUSED_FOLDER if has_good_build else out
    build = Build(target, _describe(draft), draft.ledger, draft.report, draft.tables)
    no_files = pl.DataFrame(schema=dict.fromkeys(("id", "audio_filepath", "audio_checksum"), pl.String))
    if not has_good_build and (draft.earlier_history.recordings.height or draft.earlier_history.speakers.height):
        _write_files(draft.earlier_history.files(), staging / HISTORY_FOLDER)
    _write_accounts(build, draft, no_files, staging)
    (folder.set_aside if has_good_build else folder.swap_in)(staging, out)
    return build


def _describe(draft: Draft) -> dict[str, Any]:
    """The start of build.json. It holds no time, path or worker count, so that equal builds are equal bytes."""
    return {
        "format": built.FORMAT,
        "format_version": built.FORMAT_VERSION,
        "status": "refused" if draft.refusal else "complete",
        "refusal": draft.refusal,
        "rows": draft.ledger.rows,
        **draft.policies.to_dict(),
        "settings": draft.settings.to_record(),
        "manifests": {},
        "findings": draft.report.to_dict()["findings"],
        "notices": sorted({notice.code for notice in draft.notices}),
        "versions": {"kencorpus": __version__, **{name: version(name) for name in _LIBRARIES}},
    }


def _stored_page(build: Build, draft: Draft) -> str:
    """Its commands have the build's options but no paths, because a build can be moved and shared."""
    run = runs.of_stored_page(draft.settings)
    record = build.record | {"refusal": draft.refusal and run.fill(draft.refusal)}
    return replace(build, record=record, report=draft.report.with_commands(run)).to_html()


def _write_accounts(build: Build, draft: Draft, audio_files: pl.DataFrame, staging: Path) -> None:
    # Other columns of the source may be personal data, and stay there.
    asked_for = [*draft.settings.own_columns, *draft.settings.output.keep]
    further = [name for name in dict.fromkeys(["label_misfit", PART, ID_IN_PART, *asked_for]) if name not in CLIPS]
    clips = build.ledger.clips.select(*CLIPS, pl.selectors.by_name(*further, require_all=False))
    if clips["voice_group"].count() and "voice" not in clips.columns:
        clips = clips.with_columns(voice="voice_group")
    clips = clips.join(audio_files, on="id", how="left", maintain_order="left")
    tables = {
        built.CLIPS_FILE: clips,
        built.LEDGER_FILE: build.ledger.table,
        built.DECISIONS_FILE: draft.decisions.frame.sort("id", maintain_order=True),
    }
    for code in {notice.code for notice in draft.notices if notice.evidence.height}:
        evidence = [notice.evidence for notice in draft.notices if notice.code == code]
        tables[built.evidence_file(code)] = pl.concat(evidence, how="diagonal_relaxed")
    for name, table in tables.items():
        write_atomically(staging / name, parquet_bytes(table))
    for language, policy in draft.policies.by_language.items():
        write_atomically(staging / draft.policies.file_of(language), policy.to_toml())
    write_atomically(staging / built.REPORT_FILE, _stored_page(build, draft))
    # Audio has its checksums in clips.parquet, wherever it is linked.
    files = sorted(path for path in staging.rglob("*") if path.suffix not in (".wav", ".flac") and path.is_file())
    build.record["files"] = {path.relative_to(staging).as_posix(): sha256_of(path) for path in files}
    write_json(staging / built.BUILD_FILE, build.record)
    for path in files:
        if path.parent == staging:
            with path.open("rb+") as file:
                os.fsync(file.fileno())
