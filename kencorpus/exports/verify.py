"""Checks that the files of a build are unchanged, and that they agree with each other."""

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
from kencorpus.errors import InputError, KencorpusError, counted, name_some
from kencorpus.exports.formats import FORMATS
from kencorpus.exports.formats.tarred import unpaired_ids
from kencorpus.exports.kept_columns import kept_names
from kencorpus.ledgers import Ledger
from kencorpus.ledgers.built import RECIPE_FILE, RECIPE_FOLDER, StoredBuild
from kencorpus.ledgers.schema import CLIPS, MANIFEST, conform, validate
from kencorpus.reports import Finding, Report
from kencorpus.scanner import Workspace, with_matches
from kencorpus.scanner.workspace import checksum
from kencorpus.sources.tables.tabular import read_manifest

_REMOVE_CHANGED_FILES = (
    "Delete the files that are damaged. Move any file that you changed or added to another folder. A `.jsonl` "
    "manifest in which you only corrected labels or deleted rows can stay, and the new build will keep those edits."
)
_RESTORE_HISTORY = (
    "The history records which recordings must stay out of train, and the source cannot replace it. "
    "Restore the history's files from a backup. Then, to check the build again, run `kencorpus verify OUT`."
)
_BUILD_AGAIN = "Then run `kencorpus build SOURCE -o OUT`, and add the other options that you used for this build."
_BUILD_FROM_RECIPE = (
    "Then, to build again with the same options, run `kencorpus build SOURCE -o OUT --recipe OUT/recipe.toml`."
)
_FILES_AT_ONCE = 256
# These columns are not loaded, to save memory on a large build. The checksums of their files still cover them.
_UNCHECKED = (
    *("before", "after", "detail", "raw_text", "source_split", "file_split", "language", "dialect", "gender"),
    *("type", "domain", "source_row", "row_group", "row_in_group", "listed_duration", "audio_repairs"),
)
_ROW = pl.struct("id", "split", "text", "audio_filepath").hash().alias("row")


def verify(out: PathLike) -> Report:
    """Read every file of a build, and check that it is unchanged and that the splits do not leak.

    To stop a script when a check fails, call `raise_on_failure()` on the result.

    Args:
        out: The folder of a build.
    """
    build = StoredBuild.read(out)
    if not build.is_complete:
        remedy = f"This build was refused, so it has no manifests. First fix the cause. {_BUILD_AGAIN}"
        return Report(f"Verify {out}", (Finding("build_status", "failed", 1, build.record["refusal"], remedy),))
    changed = _changed_files(build)
    rebuild = _rebuild_advice(build, changed)
    is_history_changed = any(name.startswith(f"{HISTORY_FOLDER}/") for name in changed)
    remedy = _RESTORE_HISTORY if is_history_changed else f"{_REMOVE_CHANGED_FILES} {rebuild}"
    intact = f"All {len(build.files):,} files match their SHA-256 checksums."
    findings = [_finding("files", changed, intact, "These files are missing or changed", remedy)]
    try:
        rows, formats = _read_manifests(build, remedy)
        ledger = build.ledger_without(_UNCHECKED)
    except KencorpusError as error:
        return Report(f"Verify {out}", (*findings, Finding("manifests", "failed", 1, str(error), remedy)))
    findings += [
        _check_rows(rows, ledger, build, remedy),
        _check_audio(build.folder, ledger, f"Delete any of these audio files that still exist. {rebuild}"),
        *_check_splits(build, ledger),
    ]
    return Report(f"Verify {out}", (*findings, *_check_history(build, ledger), *formats))


def _changed_files(build: StoredBuild) -> list[str]:
    paths = ((name, build.folder / name, expected) for name, expected in build.files.items())
    return [name for name, path, expected in paths if not path.is_file() or sha256_of(path) != expected]


def _rebuild_advice(build: StoredBuild, changed: list[str]) -> str:
    """A build with no options would lose the format and the rules of this one, so use the recipe if it is intact."""
    is_recipe_changed = any(name == RECIPE_FILE or name.startswith(f"{RECIPE_FOLDER}/") for name in changed)
    return _BUILD_FROM_RECIPE if RECIPE_FILE in build.files and not is_recipe_changed else _BUILD_AGAIN


def _check_history(build: StoredBuild, ledger: Ledger) -> list[Finding]:
    """A build from release 0.1.0 or 0.2.0 has no history, so it gets no finding."""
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
        return [Finding(CODE, "failed", 1, str(error), _RESTORE_HISTORY)]


def _finding(code: str, faults: list[str], if_none: str, if_some: str, remedy: str) -> Finding:
    if not faults:
        return Finding(code, "passed", 0, if_none)
    return Finding(
        code, "failed", len(faults), f"{if_some}: {name_some(faults)}.", remedy, pl.DataFrame({"at": faults})
    )


def _read_manifests(build: StoredBuild, remedy: str) -> tuple[pl.DataFrame, list[Finding]]:
    """A hash of each row, and the findings for the export format. Only that check needs all the columns."""
    kept = kept_names(build.settings.output.keep)
    frames = []
    for name, about in build.manifests.items():
        rows = conform(read_manifest(build.folder / name).drop(kept, strict=False), MANIFEST)
        frames.append(validate(rows, "manifest").with_columns(split=pl.lit(about.split)))
    rows = pl.concat(frames or [pl.DataFrame(schema={**MANIFEST, "split": pl.String})])
    return rows.select("id", _ROW), _check_format(build, rows, remedy)


def _check_rows(rows: pl.DataFrame, ledger: Ledger, build: StoredBuild, remedy: str) -> Finding:
    kept = ledger.outcomes.select("id", _ROW).filter(ledger.outcomes["outcome"] == "kept")
    faults = unpaired_ids(pl.concat([rows, kept]))
    counts = ledger.rows
    if counts != build.record["rows"] or counts["seen"] != counts["kept"] + counts["dropped"]:
        faults.append("the row counts")
    balance = (
        f"The manifests agree with the ledger: of {counted(counts['seen'], 'row')}, "
        f"the build kept {counts['kept']:,} and dropped {counts['dropped']:,}."
    )
    return _finding("ledger", faults, balance, "The manifests and the ledger disagree on", remedy)


def _check_audio(folder: Path, ledger: Ledger, remedy: str) -> Finding:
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
    return _finding("audio", damaged, intact, "These audio files are missing, truncated or changed", remedy)


def _check_splits(build: StoredBuild, ledger: Ledger) -> list[Finding]:
    kept = ledger.outcomes.filter(pl.col("outcome") == "kept")
    speakers = speaker_overlap(kept)
    if speakers.status == "failed" and build.settings.rules.speaker_overlap == "allow":
        message = f"{speakers.message} The build allowed this, because it was made with --speaker-overlap allow."
        speakers = replace(speakers, status="warning", message=message)
    recordings = audio_overlap(kept)
    if recordings.status == "passed" and kept["sound_id"].is_null().all() and kept["snr_db"].is_null().all():
        recordings = audio_overlap(_matched_now(build.folder, kept))
    return [speakers, recordings]


def _matched_now(folder: Path, kept: pl.DataFrame) -> pl.DataFrame:
    """A build from release 0.1.0 has no audio fingerprints, so its audio files are compared now."""
    files = kept.select(
        "id", "split", "source_file", "duration", "audio_hash", audio_file=f"{folder}/" + pl.col("audio_filepath")
    )
    return with_matches(conform(files, CLIPS), Workspace(opened_builds=(folder,)))


def _check_format(build: StoredBuild, rows: pl.DataFrame, remedy: str) -> list[Finding]:
    check = FORMATS[build.settings.output.format].check
    if check is None or rows.is_empty():
        return []
    faults = check.find_faults(build, rows)
    return [_finding(check.code, faults, check.if_none.format(rows=rows.height), check.if_some, remedy)]
