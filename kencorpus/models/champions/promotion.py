"""Holds a challenger against the champion, and crowns it if it is better."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl
from filelock import FileLock

from kencorpus.errors import InputError, counted, name_some
from kencorpus.files import FOLDER_MARKER, PathLike, claim_folder, user_path
from kencorpus.models.champions.folder import verify_champion, write_champion
from kencorpus.models.consultations import consultations_now
from kencorpus.models.data_checks import allowed
from kencorpus.models.location import CHAMPIONS, champions_in, locate
from kencorpus.models.records import REPORT_FILE, SCORED_FILE, Record, new_record, now, read_record
from kencorpus.reports import Finding, Report, Status
from kencorpus.scoring import Comparison, Score, compare, score
from kencorpus.scoring.comparability import obstacles

_SCORES = ("wer", "wer_interval", "macro_wer", "cer", "ns_cer", "coverage", "rows", "hours", "split", "consultations")
_FORCE = "To promote it anyway, on record, give --force REASON."


@dataclass(frozen=True)
class Promotion:
    """`champion` is the new folder, or None if the challenger lost or this was a dry run."""

    report: Report
    previous: Path | None
    comparison: Comparison | None
    champion: Path | None = None

    @property
    def slices(self) -> pl.DataFrame:
        """Each group's WER under the champion and the challenger, the worst change first."""
        if self.comparison is None:
            return pl.DataFrame()
        names = {"first_wer": "champion_wer", "second_wer": "challenger_wer"}
        return self.comparison.slices.rename(names).sort("difference", descending=True, nulls_last=True)

    @property
    def regressions(self) -> pl.DataFrame:
        """The slices in which the challenger's WER is higher. `verdict` says whether that is clear."""
        shown = ("by", "group", "rows", "champion_wer", "challenger_wer", "difference", "low", "high", "verdict")
        return self.slices.filter(pl.col("difference") > 0).select(shown) if self.comparison else pl.DataFrame()

    def to_dict(self) -> Record:
        """What `promote --json` prints."""
        return {
            "promoted": self.champion is not None,
            "champion": self.champion and str(self.champion),
            "previous": self.previous and str(self.previous),
            **self.outcome(),
        }

    def outcome(self) -> Record:
        """The comparison and findings, as a champion keeps them."""
        difference = self.comparison and self.comparison.difference.to_dict()
        return {"difference": difference, "slices": self.slices.to_dicts(), **self.report.to_dict()}


def promote(
    evaluation: PathLike,
    to: PathLike,
    *,
    name: str | None = None,
    against: PathLike | None = None,
    model: PathLike | None = None,
    force: str | None = None,
    dry_run: bool = False,
) -> Promotion:
    """Make the evaluated model the next champion of the line `name`, by default its language, if it is better.

    `against` is a newer evaluation of the champion, for when the test set or policy has changed. `model` is where the
    model is now, if it has moved. `force` is a reason, kept on record, to promote a model that did not win fairly.
    """
    folder = user_path(evaluation)
    report = _read_report(folder)
    report["consultations"] = consultations_now(report)
    unnamed = "multilingual" if len(report.get("languages", ())) > 1 else "unknown"
    line = user_path(to) / _line_name(name or report["language"] or unnamed)
    if dry_run:
        return _judge(folder, report, line, against, force)
    source = locate(model) if model else folder / str(report["model_path"])
    if not source.exists():
        raise InputError(f"The evaluated model is no longer at {source}. Say where it is with --model.")
    with FileLock(claim_folder(to, CHAMPIONS) / FOLDER_MARKER / "lock"):
        promotion = _judge(folder, report, line, against, force)
        if promotion.report.failed:
            return promotion
        champion = line / f"v{int(promotion.previous.name[1:]) + 1 if promotion.previous else 1}"
        line.mkdir(exist_ok=True)
        write_champion(champion, _record(champion, source, report, promotion), report, source, folder)
    return replace(promotion, champion=champion)


def _read_report(folder: Path) -> Record:
    if not (folder / REPORT_FILE).is_file():
        raise InputError(f"{folder} has no {REPORT_FILE}. Name a folder that `kencorpus evaluate` wrote.")
    return read_record(folder / REPORT_FILE, "evaluation")


def _line_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w .-]{0,99}", name):
        raise InputError(f"'{name[:100]}' cannot name a folder of champions. Give --name with letters and digits.")
    return name


def _judge(folder: Path, report: Record, line: Path, against: PathLike | None, force: str | None) -> Promotion:
    previous = next(reversed(champions_in(line)), None)
    findings, comparison = [_fairness(report)], None
    if previous is None:
        findings.append(Finding("improvement", "not_checked", 0, f"{line} has no champion yet, so this is its first."))
    else:
        verify_champion(previous).raise_on_failure()
        rival = _rival(previous, against, report)
        comparison = compare(_score(rival), _score(folder))
        findings += [_improvement(comparison), _regressions(comparison)]
    return Promotion(Report("Promotion", tuple(allowed(findings, force))), previous, comparison)


def _rival(champion: Path, against: PathLike | None, challenger: Record) -> Path:
    """The folder that holds the champion's evaluation under the challenger's conditions."""
    folder = user_path(against or champion)
    report = _read_report(folder)
    if report["model_sha256"] != _read_report(champion)["model_sha256"]:
        raise InputError(f"{folder} is not an evaluation of the champion. Evaluate with --model {champion}.")
    if differences := obstacles(report, challenger):
        raise InputError(
            f"The champion and the challenger were evaluated with different {'; '.join(differences)}.\n"
            f"Evaluate {champion} as you did the challenger and name that folder with --against, "
            "or start another line of champions with --name."
        )
    return folder


def _score(folder: Path) -> Score:
    if not (folder / SCORED_FILE).is_file():
        raise InputError(f"{folder} has lost its {SCORED_FILE}. Evaluate the model again.")
    return score(folder / SCORED_FILE, policy="none")  # both texts are already under the evaluation's policy


def _fairness(report: Record) -> Finding:
    if report["allowed_leak"]:
        message = f"The challenger was trained on speaker ids or recordings of this test ({report['allowed_leak']})."
        return Finding("fair_test", "failed", 1, message, _FORCE)
    checks = [check for check in report["checks"] if check["status"] != "passed" or "lineage" in check["code"]]
    statuses = [check["status"] for check in checks if check["status"] != "passed"]
    looks = f"These recordings have been consulted {counted(report['consultations'], 'time')}."
    status: Status = "warning" if "warning" in statuses else "not_checked" if statuses else "passed"
    return Finding("fair_test", status, len(statuses), " ".join([*(check["message"] for check in checks), looks]))


def _improvement(comparison: Comparison) -> Finding:
    change = comparison.difference
    interval = "95% interval {:+.2%} to {:+.2%}".format(*change.wer_interval) if change.wer_interval else "no interval"
    message = (
        f"WER goes from {comparison.first.wer:.2%} to {comparison.second.wer:.2%} ({change.wer:+.2%}, {interval})."
    )
    if not change.wer < 0:
        return Finding("improvement", "failed", 1, f"{message} The champion stays.", _FORCE)
    if change.verdict != "better":
        return Finding("improvement", "warning", 1, message, "The gain may be chance. More test speakers would tell.")
    return Finding("improvement", "passed", 0, message)


def _regressions(comparison: Comparison) -> Finding:
    worse = comparison.regressions
    if worse.is_empty():
        return Finding("regressions", "passed", 0, "No slice is clearly worse.")
    names = [f"{by} {group} ({change:+.2%})" for by, group, change in worse.select("by", "group", "difference").rows()]
    message = f"The challenger is clearly worse for {name_some(names, 8)}."
    return Finding("regressions", "warning", worse.height, message, evidence=worse)


def _record(champion: Path, model: Path, report: Record, promotion: Promotion) -> Record:
    return new_record(
        "champion",
        name=champion.parent.name,
        version=champion.name,
        created=now(),
        family=report["family"],
        model="model" + ("" if model.is_dir() else model.suffix),
        model_sha256=report["model_sha256"],
        **{key: report[key] for key in ("language", "label_policy", "prompt", "context", "decoder", "streamed")},
        scores={key: report.get(key) for key in _SCORES},
        lineage=report["lineage"],
        previous=promotion.previous and promotion.previous.name,
        promotion=promotion.outcome(),
    )
