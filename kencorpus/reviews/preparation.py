"""From a build to a review folder.

What `review` returns.
"""

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl
from rich.console import Group

from kencorpus.alignment.choice import aligner_finding, check_aligner, choose_aligners, or_kept
from kencorpus.alignment.context import Means
from kencorpus.alignment.misfits import SCORE, hear_labels
from kencorpus.audits.label_fit import label_findings
from kencorpus.base.engine import Engine
from kencorpus.base.files import FOLDER_MARKER, PathLike
from kencorpus.curation.aligners import as_listed, teachers
from kencorpus.errors import InputError, counted, name_some
from kencorpus.ledgers import Ledger, total_seconds
from kencorpus.ledgers.built import StoredBuild
from kencorpus.ledgers.schema import LANGUAGE, in_split_order
from kencorpus.ledgers.settings import BuildSettings
from kencorpus.normalizers import Policy
from kencorpus.reports import Finding, Report
from kencorpus.reports.terminal import format_duration, frame_table, plain, to_text
from kencorpus.reviews.folder import PAGE_FILE, SHEET_FILE, claim, write_folder
from kencorpus.reviews.selection import IS_KEPT, candidates, checked_kinds, choose, hypothesis_scores, named
from kencorpus.scanner import Workspace
from kencorpus.scanner.clip_audio import with_audio
from kencorpus.scoring.inputs import Texts


@dataclass(frozen=True, eq=False, repr=False)
class Review:
    """A written review folder. `clips` are in the page's order, and `record` is the content of `review.json`."""

    folder: Path
    clips: pl.DataFrame
    report: Report
    record: dict[str, Any]

    @property
    def page(self) -> Path:
        return self.folder / PAGE_FILE

    @property
    def sheet(self) -> Path:
        return self.folder / SHEET_FILE

    def __rich__(self) -> Group:
        kinds = self.clips.group_by("chosen_as", maintain_order=True).agg(clips=pl.len(), minutes=total_seconds() / 60)
        length, size = format_duration(self.clips.select(total_seconds()).item()), self.page.stat().st_size / 1e6
        return Group(
            frame_table(kinds),
            "",
            *(finding for finding in self.report.findings if finding.status != "passed"),
            plain(f"Wrote {counted(self.clips.height, 'clip')} ({length}) to {self.page} ({size:.1f} MB).", "bold"),
            plain(
                "That one file holds the audio too. Send it to a reviewer, "
                "then run your last build command again with one more --reviews THEIR.csv"
            ),
        )

    def __repr__(self) -> str:
        return to_text(self)


DEFAULT_CLIPS = 100
# Days of work for one reviewer, and a page of about 150 MB.
MAX_CLIPS, MAX_HOURS = 2000, 5

Names = str | Sequence[str] | None


def review(
    out: PathLike,
    folder: PathLike,
    *,
    clips: int = DEFAULT_CLIPS,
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

    `pick` names the kinds of clip that share the page: flagged, dropped, worst (from `hypotheses`), random, balanced
    (by domain, or `balance_by`) and held. The default is all that the build has. `ids` names the clips instead.
    """
    out = Path(out).expanduser()
    build = StoredBuild.read(out)
    ledger = build.ledger
    kinds = checked_kinds(pick, hypotheses is not None)
    _check_options(clips, bool(ids), bool(kinds or split or balance_by or check_labels), check_labels, aligner)
    if check_labels:
        check_aligner(aligner, ledger.clips.select(LANGUAGE).to_series().unique())
    rows = _in_splits(candidates(ledger.qualified, build.settings), _listed(split))
    rows = rows.join(hypothesis_scores(build, hypotheses), "id", "left", maintain_order="left")
    rows = rows.with_columns(
        round=_next_round(build.settings), misfit=pl.coalesce(f"^{SCORE}$", pl.lit(None, pl.Float64))
    )
    # Choosing is quick, so any fault in the request shows before a folder is made or a model is loaded.
    chosen = named(rows, _listed(ids)) if ids else choose(rows, kinds, clips, balance_by, seed)
    if not check_labels:
        _check_size(chosen, kinds)
    target = claim(folder)
    findings: list[Finding] = []
    with tempfile.TemporaryDirectory(prefix="kencorpus-") as scratch:
        workspace = Workspace(Engine(workers), Path(scratch))
        if check_labels:
            rows, findings = _flag_misfits(rows, ledger, out, aligner, target / FOLDER_MARKER / "cache", workspace)
            chosen = _check_size(choose(rows, kinds, clips, balance_by, seed), kinds)
        chosen = with_audio(chosen, out, workspace)
        report = Report("Review", (*findings, _audio_finding(chosen)))
        chosen = chosen.drop_nulls("path")
        about = {"policy": build.record["policy"], "seed": seed, **report.to_dict()}
        record = write_folder(target, chosen, _known_policies(build), about)
    shown = chosen.select(
        "id", "chosen_as", "why", "split", "duration", "raw_text", "text", "hypothesis", "suggested_text"
    )
    return Review(target, shown, report, record)


def _known_policies(build: StoredBuild) -> Mapping[str, Policy]:
    """A build whose policy ran Python, or has been lost, can still be reviewed, with fewer hints."""
    try:
        return build.policies().by_language
    except InputError:
        return {}


def _listed(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names or [])


def _check_options(clips: int, has_ids: bool, chooses: bool, check_labels: bool, aligner: PathLike | None) -> None:
    if not 1 <= clips <= MAX_CLIPS:
        raise InputError(f"A review holds 1 to {MAX_CLIPS:,} clips, not {clips:,}.")
    if has_ids and chooses:
        raise InputError(
            "--id names the clips, so it does not go with --pick, --split, --balance-by or --check-labels."
        )
    if aligner and not check_labels:
        raise InputError("--aligner does nothing without --check-labels.")


def _in_splits(rows: pl.DataFrame, splits: Sequence[str]) -> pl.DataFrame:
    known = in_split_order(rows["split"])
    if unknown := [name for name in splits if name not in known]:
        raise InputError(f"This build has no split {unknown[0]!r}. It has: {', '.join(known)}.")
    return rows.filter(pl.col("split").is_in(splits)) if splits else rows


def _next_round(settings: BuildSettings) -> pl.Expr:
    """A decision outranks earlier ones only about a clip whose review this build had already taken in."""
    last = max((file.last_round for file in settings.reviews), default=1)
    return pl.when("is_reviewed").then(last + 1).otherwise(1)


def _check_size(chosen: pl.DataFrame, kinds: Sequence[str]) -> pl.DataFrame:
    if chosen.is_empty():
        if kinds:
            raise InputError(f"No clip is left to review as {' or '.join(kinds)}. Try another --pick or --split.")
        raise InputError("No clip is left to review: each is settled, or is out for a fault that no review can mend.")
    hours = float(chosen["duration"].sum()) / 3600
    if hours > MAX_HOURS or chosen.height > MAX_CLIPS:
        raise InputError(
            f"That is {counted(chosen.height, 'clip')} and {hours:.1f} hours, and one page holds at most "
            f"{MAX_CLIPS:,} clips and {MAX_HOURS} hours. Ask for fewer."
        )
    return chosen


def _flag_misfits(
    rows: pl.DataFrame, ledger: Ledger, out: Path, aligner: PathLike | None, cache: Path, workspace: Workspace
) -> tuple[pl.DataFrame, list[Finding]]:
    """Hear the kept rows, by default with the aligner that the build learned."""
    means = Means(lambda some: some["path"], cache, workspace.engine)
    kept = with_audio(ledger.outcomes.filter(IS_KEPT), out, workspace).drop_nulls("path")
    wanted = kept.join(rows, on="id", how="semi", maintain_order="left")
    named = or_kept(aligner, out)
    choices = choose_aligners(wanted.select(LANGUAGE).to_series(), named, teachers(kept), means)
    hearings = hear_labels(wanted, as_listed(ledger.clips, ledger.table), choices, means)
    flags = pl.concat_list(pl.lit("label_mismatch"), "flags").list.unique(maintain_order=True)
    for hearing in hearings:
        flagged = hearing.clips.filter("flagged").select("id", "suggested_text", misfit=SCORE)
        rows = rows.update(flagged, on="id")
        rows = rows.with_columns(
            flags=pl.when(pl.col("id").is_in(flagged["id"].implode())).then(flags).otherwise("flags")
        )
    return rows, [*label_findings(hearings, drops=False), *([aligner_finding(choices)] if choices else [])]


def _audio_finding(chosen: pl.DataFrame) -> Finding:
    absent = chosen.filter(pl.col("path").is_null()).select("id", "audio_file")
    if absent.is_empty():
        return Finding("review_audio", "passed", 0, "Every chosen clip is included.")
    message = (
        f"{counted(absent.height, 'clip')} could not be included, because the audio is not in the build and the "
        f"source is gone or has changed: {name_some(absent['id'], 20)}."
    )
    remedy = f"Put the source back ({name_some(absent['audio_file'].unique().sort(), 1)}), or build again from it."
    if absent.height == chosen.height:
        raise InputError(f"{message} {remedy}")
    return Finding("review_audio", "warning", absent.height, message, remedy, absent)
