"""From a curated corpus to the files of a build."""

import os
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import polars as pl

from kencorpus.base.files import PathLike, parquet_bytes, sha256_of, write_atomically, write_json
from kencorpus.base.outputs import new_staging_folder
from kencorpus.base.version import __version__
from kencorpus.errors import BuildRefused, InputError
from kencorpus.exports import folder, guards
from kencorpus.exports.formats import FORMATS
from kencorpus.exports.manifests import Export, manifest_fingerprint, manifest_rows, write_json_lines
from kencorpus.exports.summary import Build
from kencorpus.ledgers import Decisions, Ledger, built
from kencorpus.ledgers.built import StoredBuild
from kencorpus.ledgers.policies import Policies
from kencorpus.ledgers.schema import CLIPS, PART, in_split_order, validate
from kencorpus.ledgers.settings import BuildSettings
from kencorpus.reports import Finding, Report
from kencorpus.scanner import Workspace, materialize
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
    tables: dict[str, pl.DataFrame] = field(default_factory=dict)  # further ones for the summary, by title
    splits: pl.DataFrame | None = None  # where drawn splits put each row, for later builds to keep
    files: dict[str, bytes] = field(default_factory=dict)  # further ones to keep in OUT, by name


def write_build(draft: Draft, out: PathLike, workspace: Workspace) -> Build:
    validate(draft.ledger.table, "ledger")
    folder.refuse_to_replace(draft.ledger.clips, out)
    with folder.writing_to(out) as path:
        staging = new_staging_folder(path)
        if draft.refusal:
            refused = _write_refusal(draft, staging, path)
            raise BuildRefused(f"{draft.refusal}\nNo manifests were written. The ledger and report are in {refused}.")
        workspace = replace(workspace, out=path, audio_format=draft.settings.output.audio_format)
        return _write_complete(draft, staging, workspace, path)


def _check_earlier_build(draft: Draft, out: Path) -> list[str]:
    """Refuse to lose anything of the build in `out`. Returns its changed files whose edits the new build has."""
    try:
        earlier = StoredBuild.read(out)
        earlier.ledger  # noqa: B018 - a damaged ledger has nothing to keep
    except InputError:
        return []
    guards.refuse_losses(earlier, draft.ledger, draft.settings.output.discard)
    return guards.edited_manifests(earlier, draft.ledger)


def _write_complete(draft: Draft, staging: Path, workspace: Workspace, out: Path) -> Build:
    given_up = _check_earlier_build(draft, out)
    kept = draft.ledger.outcomes.filter(pl.col("outcome") == "kept")
    files = materialize(kept, workspace)
    files = files.select("name").join(folder.place_audio(files, out, workspace), on="name", maintain_order="left")
    kept = kept.with_columns(audio_filepath=f"{AUDIO_FOLDER}/" + files["name"], audio_checksum=files["checksum"])
    output = draft.settings.output
    about = _describe(draft)
    splits = {}
    for split in in_split_order(kept["split"]):
        clips = kept.filter(split=split)
        rows = splits[split] = manifest_rows(clips, draft.policies.names(clips["language"]), output.prompt)
        manifest = staging / f"{split}.jsonl"
        write_json_lines(rows, manifest)
        scope = {"out_of_scope": draft.ledger.out_of_scope(split)}
        about["manifests"][manifest.name] = {"split": split, **manifest_fingerprint(rows, manifest), **scope}
    if draft.splits is not None:
        write_atomically(staging / built.SPLITS_FILE, parquet_bytes(draft.splits))
    FORMATS[output.format].write(Export(splits, out, staging, output, about))
    for name, content in draft.files.items():
        write_atomically(staging / name, content)
    build = Build(out, about, draft.ledger, draft.report, draft.tables)
    _write_accounts(build, draft, kept.select("id", "audio_filepath", "audio_checksum"), staging)
    folder.swap_in(staging, out, given_up)
    folder.tidy_audio(files["name"], out, workspace)
    return build


def _write_refusal(draft: Draft, staging: Path, out: Path) -> Path:
    """Leave an earlier build's manifests and files as they are, and put the refusal's apart from them."""
    has_good_build = folder.has_manifests(out)
    target = out / built.REFUSED_FOLDER if has_good_build else out
    build = Build(target, _describe(draft), draft.ledger, draft.report, draft.tables)
    no_files = pl.DataFrame(schema=dict.fromkeys(("id", "audio_filepath", "audio_checksum"), pl.String))
    _write_accounts(build, draft, no_files, staging)
    (folder.set_aside if has_good_build else folder.swap_in)(staging, out)
    return target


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


def _write_accounts(build: Build, draft: Draft, audio_files: pl.DataFrame, staging: Path) -> None:
    # Other columns of the source may be personal data, and stay there.
    further = dict.fromkeys(["label_misfit", PART, *draft.settings.own_columns])
    clips = build.ledger.clips.select(*CLIPS, pl.selectors.by_name(*further, require_all=False))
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
    write_atomically(staging / built.REPORT_FILE, build.to_html())
    # Audio has its checksums in clips.parquet, wherever it is linked.
    files = sorted(path for path in staging.rglob("*") if path.suffix not in (".wav", ".flac") and path.is_file())
    build.record["files"] = {path.relative_to(staging).as_posix(): sha256_of(path) for path in files}
    write_json(staging / built.BUILD_FILE, build.record)
    for path in files:
        if path.parent == staging:
            with path.open("rb+") as file:
                os.fsync(file.fileno())
