"""Compares a challenger with the champion, and makes it the new champion if it is better.

A champion's folder is written once, with a model card and checksums that `kencorpus verify` checks.
"""

import re
import shutil
import stat
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl
from jinja2 import Environment, PackageLoader, StrictUndefined

from kencorpus.base import files
from kencorpus.base.files import FOLDER_MARKER, PARTIAL_SUFFIX, SYSTEM_FILES, PathLike, user_path
from kencorpus.errors import InputError, counted, name_some, shell_quote
from kencorpus.models import records
from kencorpus.models.data_checks import allowed
from kencorpus.models.evaluation import count_consultations
from kencorpus.models.records import CHAMPION_FILE, CHAMPIONS, HYPOTHESES_FILE, REPORT_FILE, SCORED_FILE, Record
from kencorpus.models.rerun import Command
from kencorpus.models.results import escape_markdown
from kencorpus.reports import Finding, Report, Status
from kencorpus.scoring import Comparison, Score, compare, score
from kencorpus.scoring.comparison import differing_conditions
from kencorpus.scoring.display import with_interval

_CHECKSUMS_FILE = "SHA256SUMS"
_CARD_FILE = "README.md"

_CHECKSUM_LINE = re.compile(r"^([0-9a-f]{64})  (.+?)\r?$", re.MULTILINE)

_SCORES = ("wer", "wer_interval", "macro_wer", "cer", "ns_cer", "coverage", "rows", "hours", "split", "consultations")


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
        """The slices in which the challenger's WER is higher. `verdict` says whether the difference is clear."""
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
        """The comparison and findings, as a champion's record stores them."""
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
    """Make the evaluated model (the challenger) the new champion in the folder `to`, if it beats the current one.

    Args:
        name: The series of champions to add it to. The default is the language.
        against: A newer evaluation of the current champion, for when the test set or the policy has changed.
        model: Where the evaluated model is now, if it has moved.
        force: Your reason for promoting a model that did not win fairly. It is saved with the champion.
        dry_run: Compare the models, and write nothing.
    """
    options = {"name": name, "against": against, "model": model}
    folder = user_path(evaluation)
    report = _read_report(folder)
    report["consultations"] = count_consultations(report)
    unnamed = "multilingual" if len(report.get("languages", ())) > 1 else "unknown"
    name = name or report["language"] or unnamed
    if not re.fullmatch(r"\w[\w .-]{0,99}", name):
        raise InputError(f"'{name[:100]}' cannot be a folder's name. Choose a --name of letters and digits.")
    line = user_path(to) / name
    forced = Command("promote", evaluation, {"to": to, **options}).text(force="REASON")
    anyway = f"To promote it anyway, run {forced} with your reason, which is recorded."
    if dry_run:
        return _challenge(folder, report, line, against, force, anyway)
    source = records.locate(model) if model else folder / str(report["model_path"])
    if not source.exists():
        raise InputError(f"The evaluated model is no longer at {source}. Say where it is with --model.")
    with files.locked(files.claim_folder(to, CHAMPIONS)):
        promotion = _challenge(folder, report, line, against, force, anyway)
        if promotion.report.failed:
            return promotion
        champion = line / f"v{int(promotion.previous.name[1:]) + 1 if promotion.previous else 1}"
        line.mkdir(exist_ok=True)
        _write_champion(champion, _record(champion, source, report, promotion), report, source, folder)
    return replace(promotion, champion=champion)


def is_champion(path: PathLike) -> bool:
    """Whether `path` is a champion, a line of them, or the folder that `promote` keeps its lines in."""
    return bool(_champions(user_path(path)))


def verify_champion(path: PathLike) -> Report:
    """Check that no file of a champion was changed, removed or added. For a folder of champions, check each."""
    if not (champions := _champions(user_path(path))):
        raise InputError(f"{path} is not a champion. Name a folder that `kencorpus promote` wrote.")
    faults = [fault for champion in champions for fault in _file_faults(champion)]
    passed = f"Every file of {counted(len(champions), 'champion')} matches its checksum."
    checksums = _finding("champion_files", faults, passed, path)
    if faults:
        model = Finding("champion_model", "not_checked", 0, "This check runs only if every file matches its checksum.")
    else:
        mismatches = [fault for champion in champions for fault in _model_faults(champion)]
        model = _finding("champion_model", mismatches, "The model is the one that was evaluated.", path)
    return Report(f"Champion {path}", (checksums, model))


def _read_report(folder: Path) -> Record:
    if not (folder / REPORT_FILE).is_file():
        raise InputError(f"{folder} has no {REPORT_FILE}. Name a folder that `kencorpus evaluate` wrote.")
    return records.read_record(folder / REPORT_FILE, "evaluation")


def _challenge(
    folder: Path, report: Record, line: Path, against: PathLike | None, force: str | None, anyway: str
) -> Promotion:
    previous = next(reversed(records.champions_in(line)), None)
    findings = [_fairness(report, anyway)]
    comparison = None
    if previous is None:
        findings.append(
            Finding("improvement", "not_checked", 0, f"{line} has no champion yet, so nothing was compared.")
        )
    else:
        verify_champion(previous).raise_on_failure()
        baseline = _champion_evaluation(previous, against, report)
        comparison = compare(_score(baseline), _score(folder))
        findings += [_improvement(comparison, anyway), _regressions(comparison)]
    return Promotion(Report("Promotion", tuple(allowed(findings, force))), previous, comparison)


def _champion_evaluation(champion: Path, against: PathLike | None, challenger: Record) -> Path:
    """The folder that holds the champion's evaluation under the challenger's conditions."""
    folder = user_path(against or champion)
    report = _read_report(folder)
    if report["model_sha256"] != _read_report(champion)["model_sha256"]:
        raise InputError(
            f"{folder} is not an evaluation of the champion. Evaluate with --model {shell_quote(champion)}."
        )
    if differences := differing_conditions(report, challenger):
        raise InputError(
            f"The champion and the challenger were evaluated with different {'; '.join(differences)}.\n"
            f"Evaluate {champion} in the same way as the challenger, and pass that folder to --against. "
            "Or start a separate series of champions with --name."
        )
    return folder


def _score(folder: Path) -> Score:
    if not (folder / SCORED_FILE).is_file():
        raise InputError(f"{folder} has no {SCORED_FILE}. Evaluate the model again.")
    return score(folder / SCORED_FILE, policy="none")  # both texts are already under the evaluation's policy


def _fairness(report: Record, anyway: str) -> Finding:
    if report["allowed_leak"]:
        message = (
            f"The challenger was trained on speaker ids or recordings of this test set ({report['allowed_leak']})."
        )
        return Finding("fair_test", "failed", 1, message, anyway)
    checks = [check for check in report["checks"] if check["status"] != "passed" or "lineage" in check["code"]]
    statuses = [check["status"] for check in checks if check["status"] != "passed"]
    looks = f"These recordings have been used for evaluation {counted(report['consultations'], 'time')}."
    status: Status = "warning" if "warning" in statuses else "not_checked" if statuses else "passed"
    return Finding("fair_test", status, len(statuses), " ".join([*(check["message"] for check in checks), looks]))


def _improvement(comparison: Comparison, anyway: str) -> Finding:
    change = comparison.difference
    interval = "95% interval {:+.2%} to {:+.2%}".format(*change.wer_interval) if change.wer_interval else "no interval"
    message = (
        f"WER goes from {comparison.first.wer:.2%} to {comparison.second.wer:.2%} ({change.wer:+.2%}, {interval})."
    )
    if not change.wer < 0:
        return Finding("improvement", "failed", 1, f"{message} The challenger is not better.", anyway)
    if change.verdict != "better":
        doubt = "The gain may be due to chance. A test set with more speakers would give a clearer answer."
        return Finding("improvement", "warning", 1, f"{message} {doubt}")
    return Finding("improvement", "passed", 0, message)


def _regressions(comparison: Comparison) -> Finding:
    worse = comparison.regressions
    if worse.is_empty():
        return Finding("regressions", "passed", 0, "The challenger is not clearly worse for any group of rows.")
    names = [f"{by} {group} ({change:+.2%})" for by, group, change in worse.select("by", "group", "difference").rows()]
    message = f"The challenger is clearly worse for {name_some(names, 8)}."
    return Finding("regressions", "warning", worse.height, message, evidence=worse)


def _record(champion: Path, model: Path, report: Record, promotion: Promotion) -> Record:
    return records.new_record(
        "champion",
        name=champion.parent.name,
        version=champion.name,
        created=records.now(),
        family=report["family"],
        model="model" + ("" if model.is_dir() else model.suffix),
        model_sha256=report["model_sha256"],
        **{key: report[key] for key in ("language", "label_policy", "prompt", "context", "decoder", "streamed")},
        scores={key: report.get(key) for key in _SCORES},
        lineage=report["lineage"],
        previous=promotion.previous and promotion.previous.name,
        promotion=promotion.outcome(),
    )


def _write_champion(folder: Path, record: Record, report: Record, model: Path, evaluation: Path) -> None:
    """Make `folder`, whole or not at all, with read-only files."""
    with tempfile.TemporaryDirectory(PARTIAL_SUFFIX, ".", folder.parent) as scratch:
        partial = Path(scratch) / folder.name
        partial.mkdir()
        copy = partial / record["model"]
        if model.is_dir():
            shutil.copytree(model, copy, copy_function=shutil.copyfile)
        else:
            shutil.copyfile(model, copy)
        if records.model_sha256(copy) != record["model_sha256"]:
            raise InputError(f"{model} is not the model that was evaluated: its SHA-256 differs. Evaluate it again.")
        for name in (HYPOTHESES_FILE, SCORED_FILE):
            shutil.copyfile(evaluation / name, partial / name)
        # A champion may be published, and the command in a remedy has paths from this machine.
        checks = [check | {"remedy": ""} if "`kencorpus " in check["remedy"] else check for check in report["checks"]]
        files.write_json(partial / REPORT_FILE, report | {"model_path": record["model"], "checks": checks})
        files.write_json(partial / CHAMPION_FILE, record)
        files.write_atomically(partial / _CARD_FILE, _model_card(record, report))
        files.write_atomically(partial / _CHECKSUMS_FILE, records.checksum_list(partial))
        for name in records.file_names(partial):
            (partial / name).chmod(stat.S_IRUSR | stat.S_IRGRP | stat.S_IROTH)
        partial.rename(folder)


def _model_card(champion: Record, report: Record) -> str:
    pages = Environment(loader=PackageLoader("kencorpus.models"), undefined=StrictUndefined, trim_blocks=True)
    pages.finalize = escape_markdown
    pages.filters["count"] = "{:,}".format
    return pages.get_template("model_card.md.jinja").render(champion=champion, report=report, rate=with_interval) + "\n"


def _champions(path: Path) -> list[Path]:
    if records.newest_champion(path) == path:
        return [path]
    lines = sorted(path.iterdir()) if (path / FOLDER_MARKER / CHAMPIONS).exists() else [path]
    return [champion for line in lines for champion in records.champions_in(line)]


def _file_faults(champion: Path) -> list[str]:
    if not (champion / _CHECKSUMS_FILE).is_file():
        return [f"{champion / _CHECKSUMS_FILE} is missing"]
    listed = {name: digest for digest, name in _CHECKSUM_LINE.findall(files.read_text(champion / _CHECKSUMS_FILE))}
    present = {name for name in records.file_names(champion) if not name.endswith(SYSTEM_FILES)} - {_CHECKSUMS_FILE}
    wanted = listed.keys() | {CHAMPION_FILE, REPORT_FILE, _CARD_FILE, HYPOTHESES_FILE, SCORED_FILE}
    faults = {
        "is missing": wanted - present,
        "has no checksum": present - listed.keys(),
        "has changed": {name for name in present & listed.keys() if files.sha256_of(champion / name) != listed[name]},
    }
    return [f"{champion / name} {fault}" for fault, names in faults.items() for name in sorted(names)]


def _model_faults(champion: Path) -> list[str]:
    record = records.read_record(champion / CHAMPION_FILE, "champion")
    report = records.read_record(champion / REPORT_FILE, "evaluation")
    model = champion / Path(record["model"]).name
    is_same = model.exists() and records.model_sha256(model) == record["model_sha256"] == report["model_sha256"]
    return [] if is_same else [f"{model} is not the model that was evaluated"]


def _finding(code: str, faults: list[str], passed: str, path: PathLike) -> Finding:
    if faults:
        remedy = f"Replace the champion's folder with a backup copy, and then run {Command('verify', path).text()}."
        return Finding(code, "failed", len(faults), f"{name_some(faults)}.", remedy)
    return Finding(code, "passed", 0, passed)
