"""Checks that a build is still what kencorpus wrote, and that its parts agree."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import polars as pl

from kencorpus.audits.leakage import audio_overlap, speaker_overlap
from kencorpus.base.files import PathLike, sha256_of
from kencorpus.base.progress import progress
from kencorpus.curation.history.gate import CODE, leak_gate
from kencorpus.curation.history.recognition import Recognition
from kencorpus.curation.history.record import HISTORY_FOLDER, INDEX_FILE, History
from kencorpus.errors import InputError, KencorpusError, name_some
from kencorpus.exports.formats import FORMATS
from kencorpus.exports.formats.tarred import unpaired_ids
from kencorpus.exports.kept_columns import kept_names
from kencorpus.ledgers import Ledger
from kencorpus.ledgers.built import StoredBuild
from kencorpus.ledgers.schema import CLIPS, MANIFEST, conform, validate
from kencorpus.reports import Finding, Report
from kencorpus.scanner import Workspace, with_matches
from kencorpus.scanner.workspace import checksum
from kencorpus.sources.tables.tabular import read_manifest

_REBUILD = (
    "Run the same build again. It mends what is missing, keeps a manifest's changed labels and deleted rows, "
    "and asks you to rename or delete any other changed file."
)
_FILES_AT_ONCE = 256
# Only the files' checksums cover these columns, so a large build is verified without holding them.
_UNCHECKED = (
    *("before", "after", "detail", "raw_text", "source_split", "file_split", "language", "dialect", "gender"),
    *("type", "domain", "source_row", "row_group", "row_in_group", "listed_duration", "audio_repairs"),
)
_ROW = pl.struct("id", "split", "text", "audio_filepath").hash().alias("row")


def verify(out: PathLike) -> Report:
    """Read every file of a build. `raise_on_failure()` on the result gates a pipeline."""
    build = StoredBuild.read(out)
    if not build.is_complete:
        return Report(f"Verify {out}", (Finding("build_status", "failed", 1, build.record["refusal"]),))
    findings = [_check_files(build)]
    try:
        rows, formats = _read_manifests(build)
        ledger = build.ledger_without(_UNCHECKED)
    except KencorpusError as error:
        return Report(f"Verify {out}", (*findings, Finding("manifests", "failed", 1, str(error), _REBUILD)))
    findings += [
        _check_rows(rows, ledger, build),
        _check_audio(build.folder, ledger),
        *_check_splits(build, ledger),
    ]
    return Report(f"Verify {out}", (*findings, *_check_history(build, ledger), *formats))


def _check_history(build: StoredBuild, ledger: Ledger) -> list[Finding]:
    """An earlier release's build has no history to be checked against."""
    if f"{HISTORY_FOLDER}/{INDEX_FILE}" not in build.files:
        return []
    try:
        history = History.read(build.folder / HISTORY_FOLDER)
        # Only these entries can fail the gate.
        entries = history.recordings.filter(pl.col("held_out").is_not_null() | pl.col("is_withdrawn"))
        workspace = Workspace(opened_builds=(build.folder,))
        recognition = Recognition(replace(history, recordings=entries), conform(ledger.clips, CLIPS), workspace)
        return [leak_gate(ledger.outcomes.filter(outcome="kept"), recognition)]
    except InputError as error:
        return [Finding(CODE, "failed", 1, str(error))]


def faults_finding(code: str, faults: list[str], if_none: str, if_some: str, remedy: str = _REBUILD) -> Finding:
    if not faults:
        return Finding(code, "passed", 0, if_none)
    return Finding(
        code, "failed", len(faults), f"{if_some}: {name_some(faults)}.", remedy, pl.DataFrame({"at": faults})
    )


def _check_files(build: StoredBuild) -> Finding:
    folder = build.folder
    files = build.files
    changed = [name for name in files if not (folder / name).is_file() or sha256_of(folder / name) != files[name]]
    return faults_finding("files", changed, f"All {len(files):,} files match their SHA-256.", "Missing or changed")


def _read_manifests(build: StoredBuild) -> tuple[pl.DataFrame, list[Finding]]:
    """A hash of each row, and the checks of the further format, which alone need the rows whole."""
    kept = kept_names(build.settings.output.keep)
    frames = []
    for name, about in build.manifests.items():
        rows = conform(read_manifest(build.folder / name).drop(kept, strict=False), MANIFEST)
        frames.append(validate(rows, "manifest").with_columns(split=pl.lit(about.split)))
    rows = pl.concat(frames or [pl.DataFrame(schema={**MANIFEST, "split": pl.String})])
    return rows.select("id", _ROW), _check_format(build, rows)


def _check_rows(rows: pl.DataFrame, ledger: Ledger, build: StoredBuild) -> Finding:
    kept = ledger.outcomes.select("id", _ROW).filter(ledger.outcomes["outcome"] == "kept")
    faults = unpaired_ids(pl.concat([rows, kept]))
    counts = ledger.rows
    if counts != build.record["rows"] or counts["seen"] != counts["kept"] + counts["dropped"]:
        faults.append("the row counts")
    balance = f"{counts['seen']:,} rows seen are {counts['kept']:,} kept and {counts['dropped']:,} dropped."
    return faults_finding("ledger", faults, balance, "The manifests and the ledger disagree on")


def _check_audio(folder: Path, ledger: Ledger) -> Finding:
    files = ledger.clips.drop_nulls("audio_filepath").select("audio_filepath", "audio_checksum")

    def damaged_among(some: pl.DataFrame) -> list[str]:
        paths = ((name, folder / name, expected) for name, expected in some.iter_rows())
        return [name for name, path, expected in paths if not path.is_file() or checksum(path.read_bytes()) != expected]

    damaged = []
    with ThreadPoolExecutor(4) as pool, progress("Reading audio", files.height) as advance:
        for found in pool.map(damaged_among, files.iter_slices(_FILES_AT_ONCE)):
            damaged += found
            advance(_FILES_AT_ONCE)
    intact = f"All {files.height:,} audio files match their checksums."
    remedy = "Delete them and run the same build again; it makes only those."
    return faults_finding("audio", damaged, intact, "Missing, cut short or changed", remedy)


def _check_splits(build: StoredBuild, ledger: Ledger) -> list[Finding]:
    kept = ledger.outcomes.filter(pl.col("outcome") == "kept")
    speakers = speaker_overlap(kept)
    if speakers.status == "failed" and build.settings.rules.speaker_overlap == "allow":
        speakers = Finding(speakers.code, "warning", speakers.count, f"{speakers.message} The build allowed this.")
    recordings = audio_overlap(kept)
    if recordings.status == "passed" and kept["sound_id"].is_null().all() and kept["snr_db"].is_null().all():
        recordings = audio_overlap(_matched_now(build.folder, kept))
    return [speakers, recordings]


def _matched_now(folder: Path, kept: pl.DataFrame) -> pl.DataFrame:
    """A build records what matched. One from before fingerprints does not, so its files are compared now."""
    files = kept.select(
        "id", "split", "source_file", "duration", "audio_hash", audio_file=f"{folder}/" + pl.col("audio_filepath")
    )
    return with_matches(conform(files, CLIPS), Workspace(opened_builds=(folder,)))


def _check_format(build: StoredBuild, rows: pl.DataFrame) -> list[Finding]:
    check = FORMATS[build.settings.output.format].check
    if check is None or rows.is_empty():
        return []
    faults = check.find_faults(build, rows)
    return [faults_finding(check.code, faults, check.if_none.format(rows=rows.height), check.if_some)]
