"""From a build to a review folder: the page, the clips as WAV files, and a blank sheet for a spreadsheet."""

import json
import shutil
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from rich.console import Group

from kencorpus.alignment.choice import aligner_finding, check_aligner, choose_aligners, named_or_kept
from kencorpus.alignment.misfits import SCORE, score_labels
from kencorpus.audio import load
from kencorpus.audio.conversion import encode
from kencorpus.audits.commands import runs
from kencorpus.audits.label_fit import label_findings
from kencorpus.base import files, outputs
from kencorpus.base.engine import Engine
from kencorpus.base.files import FOLDER_MARKER, PathLike, read_bytes, user_path, write_atomically, write_json
from kencorpus.base.progress import progress
from kencorpus.curation.aligners import aligner_context, training_candidates
from kencorpus.curation.reviews.anchors import before_reviews
from kencorpus.curation.reviews.file import blank_row, to_csv
from kencorpus.curation.reviews.replay import BUILD_WITH_THE_FILE
from kencorpus.curation.reviews.sample import sample_cells, transcripts_version
from kencorpus.errors import InputError, counted, name_some
from kencorpus.ledgers import Ledger, total_seconds
from kencorpus.ledgers.built import StoredBuild
from kencorpus.ledgers.policies import Policies
from kencorpus.ledgers.schema import LANGUAGE, TRAIN, Columns, in_split_order
from kencorpus.ledgers.settings import BuildSettings
from kencorpus.ledgers.suspect_words import SUSPECT_WORD
from kencorpus.normalizers.restoring import Restorer
from kencorpus.reports import Finding, Report
from kencorpus.reports.terminal import Printable, format_duration, frame_table, plain
from kencorpus.reviews.page import editable, playable, render_page
from kencorpus.reviews.selection import (
    IS_KEPT,
    IS_RESTORABLE,
    candidates,
    checked_kinds,
    choose,
    hypothesis_scores,
    named,
)
from kencorpus.scanner import Workspace
from kencorpus.scanner.clip_audio import audio_files
from kencorpus.scanner.job_runner import CallFunction, run_job
from kencorpus.scoring.inputs import Texts

_DEFAULT_CLIPS = 100
# Days of work for one reviewer, and a page of about 150 MB.
_MAX_CLIPS = 2000
_MAX_HOURS = 5

Names = str | Sequence[str] | None

_PAGE_FILE = "index.html"
_SHEET_FILE = "sheet.csv"
_RECORD_FILE = "review.json"
_FORMAT = "kencorpus-review-folder"
_FORMAT_VERSION = 1


@dataclass(frozen=True, eq=False, repr=False)
class Review(Printable):
    """A written review folder. `clips` are in the page's order, and `record` is the content of `review.json`."""

    folder: Path
    clips: pl.DataFrame
    report: Report
    record: dict[str, Any]

    @property
    def page(self) -> Path:
        return self.folder / _PAGE_FILE

    @property
    def sheet(self) -> Path:
        return self.folder / _SHEET_FILE

    def __rich__(self) -> Group:
        kinds = self.clips.group_by("chosen_as", maintain_order=True).agg(clips=pl.len(), minutes=total_seconds() / 60)
        length = format_duration(self.clips.select(total_seconds()).item())
        size = self.page.stat().st_size / 1e6
        return Group(
            frame_table(kinds),
            "",
            *(finding for finding in self.report.findings if finding.status != "passed"),
            plain(f"Wrote {counted(self.clips.height, 'clip')} ({length}) to {self.page} ({size:.1f} MB).", "bold"),
            plain("Send that one file to a reviewer. It includes the audio."),
            plain(f"When the reviewer's CSV file comes back, run {self.report.filled(BUILD_WITH_THE_FILE)}."),
        )


def review(
    out: PathLike,
    folder: PathLike,
    *,
    clips: int = _DEFAULT_CLIPS,
    pick: Names = None,
    ids: Names = None,
    split: Names = None,
    hypotheses: Texts | None = None,
    balance_by: str | None = None,
    check_labels: bool = False,
    aligner: PathLike | None = None,
    seed: int = 0,
    workers: int | None = None,
) -> Review:
    """Write a folder with an offline page on which a native speaker judges clips of the build in `out`.

    `pick` names the kinds of clip to put on the page: flagged, suspect, restorable, dropped, worst (which needs
    `hypotheses`), random, balanced (by domain, or by `balance_by`) and held. By default the page has every kind. To
    choose the clips yourself, give their `ids`.
    """
    out = Path(out).expanduser()
    build = StoredBuild.read(out)
    ledger = build.ledger
    kinds = checked_kinds(pick, hypotheses is not None)
    ids = _listed(ids)
    _check_options(clips, bool(ids), bool(kinds or split or balance_by or check_labels), check_labels, aligner)
    if check_labels:
        check_aligner(aligner, ledger.clips.select(LANGUAGE).to_series().unique())
    every_row = candidates(ledger.qualified, build.settings)
    rows = _in_splits(every_row, _listed(split))
    rows = rows.join(hypothesis_scores(build, hypotheses), "id", "left", maintain_order="left")
    rows = rows.with_columns(
        round=_next_round(build.settings), misfit=pl.coalesce(f"^{SCORE}$", pl.lit(None, pl.Float64))
    )
    # Choosing is quick, so any fault in the request shows before a folder is made or a model is loaded.
    chosen = named(rows, ids) if ids else choose(rows, kinds, clips, balance_by, seed)
    if not check_labels:
        _check_size(chosen, kinds)
    target = _claim(folder)
    findings: list[Finding] = []
    with tempfile.TemporaryDirectory(prefix="kencorpus-") as scratch:
        cache = target / FOLDER_MARKER / "cache"
        workspace = Workspace(Engine(workers), cache, opened_builds=(out.absolute(),), audio_cache=Path(scratch))
        if check_labels:
            rows, findings = _flag_misfits(rows, ledger, out, aligner, workspace)
            chosen = _check_size(choose(rows, kinds, clips, balance_by, seed), kinds)
        found, _ = audio_files(chosen, workspace)
        chosen = chosen.with_columns(found["path"])
        report = Report("Review", (*findings, _audio_finding(chosen)))
        chosen = _with_sample_cells(chosen.drop_nulls("path"), build)
        policies = _known_policies(build)
        chosen = _with_restored_texts(chosen, every_row, policies)
        about = {"policy": build.record["policy"], "seed": seed, **report.to_dict()}
        record = _write_folder(target, chosen, policies, about)
    shown = chosen.with_columns(pl.coalesce("suggested_text", "restored_text")).select(
        "id", "chosen_as", "why", "split", "duration", "raw_text", "text", "hypothesis", "suggested_text"
    )
    return Review(target, shown, report.with_commands(runs.of_build(build)), record)


def _with_sample_cells(chosen: pl.DataFrame, build: StoredBuild) -> pl.DataFrame:
    drawn = chosen.drop_nulls("place_in_draw").sort("place_in_draw")["id"].to_list()
    version = transcripts_version(before_reviews(build.ledger.clips, build.ledger.qualified.table), build.settings)
    cells = sample_cells(drawn, version, sum(file.decisions for file in build.settings.reviews))
    return chosen.with_columns(sample=pl.Series(map(cells.get, chosen["id"]), dtype=pl.String))


def _with_restored_texts(chosen: pl.DataFrame, every_row: pl.DataFrame, policies: Policies) -> pl.DataFrame:
    """Adds a `restored_text` where letters seem to be missing, with the positions of its `unsure_letters`."""
    # No held-out label may shape a training label, and the damaged ones would teach their own faults.
    training = every_row.filter(IS_KEPT, ~IS_RESTORABLE, split=TRAIN)
    damaged = chosen.filter(IS_RESTORABLE)
    restored = []
    with progress("Restoring letters", damaged.height) as advance:
        for (language,), clips in damaged.group_by(LANGUAGE):
            restorer = Restorer(training.filter(LANGUAGE.eq(language))["text"], policies.facts(language))
            for clip, text in clips.select("id", "raw_text").iter_rows():
                if found := restorer.restore(editable(text)):
                    restored.append((clip, found.text, list(found.unsure)))
                advance(1)
    columns: Columns = {"id": pl.String, "restored_text": pl.String, "unsure_letters": pl.List(pl.Int64)}
    return chosen.join(pl.DataFrame(restored, columns, orient="row"), "id", "left", maintain_order="left")


def _known_policies(build: StoredBuild) -> Policies:
    """A build whose policy ran Python, or has been lost, can still be reviewed, with fewer hints."""
    try:
        return build.policies()
    except InputError:
        return Policies()


def _listed(names: Names) -> list[str]:
    if isinstance(names, str) or not isinstance(names, Iterable | None):
        return [str(names)]
    return [] if names is None else list(map(str, names))


def _check_options(clips: int, has_ids: bool, chooses: bool, check_labels: bool, aligner: PathLike | None) -> None:
    if not 1 <= clips <= _MAX_CLIPS:
        raise InputError(f"A review page can have 1 to {_MAX_CLIPS:,} clips, but --clips is {clips:,}.")
    if has_ids and chooses:
        raise InputError(
            "--id already chooses the clips, so it cannot be used with --pick, --split, --balance-by or --check-labels."
        )
    if aligner and not check_labels:
        raise InputError("--aligner is used only to check labels. Add --check-labels, or remove --aligner.")


def _in_splits(rows: pl.DataFrame, splits: Sequence[str]) -> pl.DataFrame:
    known = in_split_order(rows["split"])
    if unknown := [name for name in splits if name not in known]:
        raise InputError(f"This build has no split {unknown[0]!r}. It has: {', '.join(known)}.")
    return rows.filter(pl.col("split").is_in(splits)) if splits else rows


def _next_round(settings: BuildSettings) -> pl.Expr:
    """A decision overrules earlier ones only for a clip whose review this build has already applied."""
    last = max((file.last_round for file in settings.reviews), default=1)
    return pl.when("is_reviewed").then(last + 1).otherwise(1)


def _check_size(chosen: pl.DataFrame, kinds: Sequence[str]) -> pl.DataFrame:
    if chosen.is_empty():
        if kinds:
            raise InputError(f"No clip is left to review with --pick {','.join(kinds)}. Try another --pick or --split.")
        raise InputError(
            "No clip is left to review. Each one has been reviewed, or was dropped for a fault that a review cannot "
            "fix. To review a clip again, add --id CLIP_ID."
        )
    hours = float(chosen["duration"].sum()) / 3600
    if hours > _MAX_HOURS or chosen.height > _MAX_CLIPS:
        raise InputError(
            f"The page would have {counted(chosen.height, 'clip')} and {hours:.1f} hours of audio, but the limits are "
            f"{_MAX_CLIPS:,} clips and {_MAX_HOURS} hours. Choose fewer clips."
        )
    return chosen


def _flag_misfits(
    rows: pl.DataFrame, ledger: Ledger, out: Path, aligner: PathLike | None, workspace: Workspace
) -> tuple[pl.DataFrame, list[Finding]]:
    """Check the labels of the kept rows that have audio, by default with the aligner that the build learned."""
    context = aligner_context(workspace)
    kept = ledger.outcomes.filter(IS_KEPT)
    _, faults = run_job(CallFunction(len), kept, workspace)
    kept = kept.filter(~pl.col("id").is_in(list(faults)))
    wanted = kept.join(rows, on="id", how="semi", maintain_order="left")
    aligner = named_or_kept(aligner, out)
    choices = choose_aligners(wanted.select(LANGUAGE).to_series(), aligner, training_candidates(kept), context)
    checks = score_labels(wanted, before_reviews(ledger.clips, ledger.table), choices, context)
    for check in checks:
        flagged = check.clips.filter("flagged").select("id", "suggested_text", misfit=SCORE)
        rows = _with_flag(rows, "label_mismatch", flagged)
        if check.words is not None:
            rows = _with_flag(rows, SUSPECT_WORD, check.words.select("id", suspect=pl.struct(pl.exclude("id"))))
    return rows, [*label_findings(checks, drops=False), *([aligner_finding(choices)] if choices else [])]


def _with_flag(rows: pl.DataFrame, flag: str, flagged: pl.DataFrame) -> pl.DataFrame:
    """The `flagged` rows get the flag, and the values of their other columns."""
    flags = pl.concat_list(pl.lit(flag), "flags").list.unique(maintain_order=True)
    is_flagged = pl.col("id").is_in(flagged["id"].implode())
    return rows.update(flagged, on="id").with_columns(flags=pl.when(is_flagged).then(flags).otherwise("flags"))


def _audio_finding(chosen: pl.DataFrame) -> Finding:
    absent = chosen.filter(pl.col("path").is_null()).select("id", "audio_file")
    if absent.is_empty():
        return Finding("review_audio", "passed", 0, "Every chosen clip is included.")
    message = (
        f"{counted(absent.height, 'clip')} could not be included, because the audio is not in the build and the "
        f"source is gone or has changed: {name_some(absent['id'], 20)}."
    )
    remedy = (
        f"Put the source's files back ({name_some(absent['audio_file'].unique().sort(), 1)}). If the source has moved "
        "or changed, run `kencorpus build SOURCE -o OUT`. Then run `kencorpus review OUT -o FOLDER`."
    )
    if absent.height == chosen.height:
        raise InputError(f"{message} {remedy}")
    return Finding("review_audio", "warning", absent.height, message, remedy, absent)


def _claim(folder: PathLike) -> Path:
    """An earlier review may be replaced, unless someone has worked in its files."""
    path = files.claim_folder(user_path(folder).absolute(), "review")
    _refuse_newer(path / _RECORD_FILE)
    _adopt_from_0_1_0(path)
    outputs.refuse_changes(path)
    return path


def _adopt_from_0_1_0(folder: Path) -> None:
    """That release kept only the digests of its blank sheets."""
    blank_sheets = folder / FOLDER_MARKER / "sheets"
    if blank_sheets.is_dir():
        sounds = [f"audio/{file.name}" for file in folder.glob("audio/[0-9][0-9][0-9][0-9].wav")]
        outputs.adopt(folder, [_PAGE_FILE, *sounds], written_last=_RECORD_FILE)
        digests = [file.name for file in blank_sheets.iterdir()]
        outputs.write_receipts(folder, outputs.read_receipts(folder) | {_SHEET_FILE: digests})
        shutil.rmtree(blank_sheets)


def _refuse_newer(path: Path) -> None:
    try:
        version = int(json.loads(read_bytes(path))["format_version"]) if path.exists() else _FORMAT_VERSION
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged ({error}). Delete it and run the command again.") from error
    files.check_format_version(path.parent, version, _FORMAT_VERSION)


def _write_folder(folder: Path, clips: pl.DataFrame, policies: Policies, about: Mapping[str, Any]) -> dict[str, Any]:
    """Write `clips`, each with its `path` and `round`. Returns the content of review.json."""
    names = [f"audio/{number:04}.wav" for number in range(1, clips.height + 1)]
    clips = clips.with_columns(audio=pl.Series(names), label="text")
    staging = outputs.new_staging_folder(folder)
    sounds = _stage_audio(clips, staging)
    rows = clips.to_dicts()
    shown = ("id", "audio", "raw_text", "label", "hypothesis", "chosen_as", "sample")
    cells = [blank_row({name: row[name] for name in shown}, row["audio_hash"], row["round"]) for row in rows]
    page = render_page(folder, clips, cells, sounds, policies)
    listed = clips.select("id", "audio", "audio_hash", "chosen_as", "sample", "why").to_dicts()
    record = {"format": _FORMAT, "format_version": _FORMAT_VERSION, **about, "clips": listed}
    write_atomically(staging / _SHEET_FILE, to_csv(cells))
    write_atomically(staging / _PAGE_FILE, page)
    write_json(staging / _RECORD_FILE, record)
    # The sheet leaves first and comes last, so that none ever points at another review's sounds.
    outputs.swap_in(staging, folder, order=lambda name: name == _SHEET_FILE)
    return record


def _stage_audio(clips: pl.DataFrame, staging: Path) -> list[str]:
    sounds = []
    with progress("Packing audio", float(clips["duration"].sum())) as advance:
        for path, name, seconds in clips.select("path", "audio", "duration").iter_rows():
            samples = load(path)
            write_atomically(staging / name, encode((samples * 32768).astype(np.int16), "wav"))
            sounds.append(playable(samples))
            advance(seconds)
    return sounds
