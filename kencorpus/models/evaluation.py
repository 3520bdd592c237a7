"""Evaluates any family of models: refuses leaks, decodes, scores, and writes the report.

It also counts consultations, the evaluations on a test set. Each one that guides a choice makes its score optimistic.
"""

import os
import secrets
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from filelock import FileLock

from kencorpus.base import files
from kencorpus.base.files import FOLDER_MARKER, PathLike, user_path, write_atomically
from kencorpus.base.outputs import adopt, new_staging_folder, refuse_changes, swap_in
from kencorpus.base.progress import progress
from kencorpus.errors import InputError
from kencorpus.ledgers.schema import TEST
from kencorpus.models import records
from kencorpus.models.data import Clip, Split, read_splits
from kencorpus.models.data_checks import allowed, check_audio
from kencorpus.models.devices import freeing_memory
from kencorpus.models.families import family_of
from kencorpus.models.interfaces import Conditions, Decoder, Decoding, Transcript
from kencorpus.models.lineage import Lineage
from kencorpus.models.records import HYPOTHESES_FILE, REPORT_FILE, SCORED_FILE, Record
from kencorpus.models.rerun import Command
from kencorpus.normalizers import Policy
from kencorpus.reports import Report
from kencorpus.scoring import Score, score
from kencorpus.scoring.display import Displayable, View

_CONSULTATIONS_FILE = "consultations.jsonl"
_PAGE_FILE = "report.html"
_SAMPLED_HASHES = 64
_KIND = "evaluation"
_SUMMARY = ("context", "trained_at_context", "streamed", "wer", "cer", "ns_cer", "real_time_factor")


@dataclass(frozen=True)
class Evaluation:
    """`report` is what `report.json` holds. `others` are the passes at further contexts, and the offline ones."""

    folder: Path
    report: Record
    score: Score
    checks: Report
    others: tuple["Evaluation", ...] = ()

    @property
    def passes(self) -> pl.DataFrame:
        """One row for each pass, with its rates and median delays."""
        passes = pl.DataFrame(self.report["passes"]).drop("folder")
        context = pl.col("context").cast(pl.List(pl.String)).list.join(",")
        return passes.with_columns(context)

    @property
    def page(self) -> Displayable:
        """The score, and how the audio was decoded."""
        return _Page(self)


@freeing_memory
def evaluate(
    manifest: PathLike,
    model: PathLike,
    out: PathLike,
    *,
    contexts: Sequence[str | Sequence[int]] = (),
    batch_size: int = 8,
    offline: bool = False,
    prompt: str | None = None,
    decoder: str | None = None,
    policy: PathLike | Policy | None = None,
    by: str | Sequence[str] | None = None,
    device: str = "auto",
    allow_leak: str | None = None,
) -> Evaluation:
    """Decode and score a manifest, or a build's test split, and write the report into the folder `out`.

    Args:
        model: A `.nemo` file, a Whisper folder, a run, a champion or a hub name.
        contexts: Nemotron's attention contexts, such as `"56,13"`. The manifest is decoded once at each.
        batch_size, device: How many clips are decoded at once, and where.
        offline: Also decode each clip whole, at each context.
        prompt, decoder: The language prompt and Whisper's decoder, if not the default ones.
        policy, by: As in `kencorpus.score`.
        allow_leak: Your reason for scoring rows that the model was trained on. It is saved in the report.
    """
    given: Record = {
        "contexts": contexts,
        "offline": offline,
        "prompt": prompt,
        "decoder": decoder,
        "by": by,
        "device": device,
    }
    given |= {"policy": policy.name if isinstance(policy, Policy) else policy, "allow_leak": allow_leak}
    command = Command("evaluate", manifest, {"model": model, "output": out, **given})
    path = user_path(manifest).absolute()
    if not (path := path / f"{TEST}.jsonl" if path.is_dir() else path).is_file():
        raise InputError(f"There is no {path}. Name a manifest, or a build that has a test split.")
    located = records.locate(model)
    family = family_of(located)
    lineage = Lineage.of(located)
    [split] = read_splits({path.stem: path}, path.parent)
    leaks = allowed(lineage.leaks(split.rows, split.workspace, command), allow_leak)
    audio = check_audio(split.rows, f"Restore the files or remove those rows, and then run {command.text()}.")
    checks = [audio, *leaks, *lineage.chosen_on(split.rows, split.workspace, command)]
    Report("Checks", tuple(checks)).raise_on_failure()
    score(path, [""] * split.rows.height, policy=policy, by=by)  # so that a fault in the labels shows before the work
    folder = _claim(out)
    decoders = family.decoders(located, Decoding(contexts, prompt, split.only("prompt"), offline, device, decoder))
    checks += decoders[0].check(split.rows, command) if hasattr(decoders[0], "check") else []
    passes = [_decode(one, split, batch_size) for one in decoders]
    shared = {
        "language": split.only("language"),
        "manifest": path.name,
        "manifest_sha256": split.sha256,
        "family": family.NAME,
        "model": records.public_name(model),
        "model_path": str(located),
        "model_sha256": records.model_sha256(located),
        "batch_size": batch_size,
        "allowed_leak": allow_leak if any(finding.status == "warning" for finding in leaks) else None,
        "checks": [finding.to_dict() for finding in checks],
        "lineage": lineage.summary(),
        "versions": records.versions(family.LIBRARIES),
        "created": records.now(),
    }
    scores = [score(path, one.texts, policy=policy, by=by) for one in passes]
    entry = {"model": shared["model"], "model_sha256": shared["model_sha256"], "passes": [one.name for one in passes]}
    shared |= _record_consultation(split, entry)
    return _write(folder, split, passes, scores, shared, Report("Checks", tuple(checks)))


def count_consultations(report: Record) -> int:
    """How often an evaluation's recordings have been consulted, including after that evaluation."""
    entry = {"audio": report["audio_fingerprint"], "sample": report.get("audio_sample")}
    return max(int(report["consultations"]), _read_log(_user_log(), entry).total())


def _record_consultation(split: Split, details: Record) -> Record:
    """Record one more use of these recordings. Returns the report's keys for them and for the count.

    The team's log is beside the manifest, and the user's own covers all builds. Each gets the entries that it lacks.
    """
    hashes = split.rows.select(pl.coalesce("source_hash", "audio_hash").str.head(12)).to_series()
    sample = hashes.drop_nulls().unique().sort().head(_SAMPLED_HASHES).to_list()
    entry = {"id": secrets.token_hex(8), "manifest": split.source.name, "time": records.now(), **details}
    audio = files.fingerprint(split.rows["audio_hash"].sort().to_list())  # whatever their order, ids and labels
    entry = records.new_record("consultation", **entry, audio=audio, sample=sample)
    logs = (split.source.parent / _CONSULTATIONS_FILE, _user_log())
    every = _read_log(logs[0], entry) | _read_log(logs[1], entry) | Counter([records.json_lines([entry])])
    for log in logs:
        with suppress(OSError):  # either folder may be read-only
            log.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(log.with_name(f".{log.name}.lock")), log.open("a", encoding="utf-8") as file:
                file.writelines((every - _read_log(log, entry)).elements())
    return {"audio_fingerprint": audio, "audio_sample": sample, "consultations": every.total()}


def _read_log(log: Path, like: Record) -> Counter[str]:
    lines = files.read_bytes(log).splitlines() if log.is_file() else []
    entries = (records.parse_record(line, "consultation", log) for line in lines if line.strip())
    return Counter(records.json_lines([entry]) for entry in entries if _is_same_set(entry, like))


def _is_same_set(one: Record, other: Record) -> bool:
    """Whether half of the smaller set is in the other, judged by their lowest hashes. Builds drop different rows."""
    samples = [entry.get("sample") or [] for entry in (one, other)]
    highest = min((sample[-1] for sample in samples if len(sample) == _SAMPLED_HASHES), default="~")
    first, second = ({name for name in sample if name <= highest} for sample in samples)
    return bool(one["audio"] == other["audio"]) or 2 * len(first & second) >= max(1, min(len(first), len(second)))


def _user_log() -> Path:
    return user_path(os.environ.get("KENCORPUS_HOME") or "~/.kencorpus") / _CONSULTATIONS_FILE


@dataclass(frozen=True, eq=False, repr=False)
class _Page(Displayable):
    evaluation: Evaluation

    def view(self, details: bool) -> View:
        view = self.evaluation.score.view(details)
        report = self.evaluation.report
        way = "streaming" if report["streamed"] else "on whole clips. This is not streaming"
        return replace(view, lines=[*view.lines, f"Decoder: {report['decoder']}, {way}."])

    def to_dict(self, details: bool = False) -> Record:
        return self.evaluation.report


@dataclass(frozen=True)
class _Pass:
    conditions: Conditions
    transcripts: list[Transcript]
    seconds: float

    @property
    def texts(self) -> list[str]:
        return [transcript.text for transcript in self.transcripts]

    @property
    def name(self) -> str:
        if self.conditions.context is None:
            return self.conditions.decoder
        context = "-".join(map(str, self.conditions.context))
        return f"context-{context}{'' if self.conditions.streamed else '-offline'}"


def _claim(out: PathLike) -> Path:
    folder = files.claim_folder(out, _KIND)
    names = (HYPOTHESES_FILE, SCORED_FILE, _PAGE_FILE, REPORT_FILE, f"{FOLDER_MARKER}/{_KIND}")
    further = [path.relative_to(folder).as_posix() for name in names for path in folder.glob(f"context-*/{name}")]
    adopt(folder, [HYPOTHESES_FILE, SCORED_FILE, _PAGE_FILE, *further], written_last=REPORT_FILE)
    refuse_changes(folder)
    return folder


def _decode(decoder: Decoder, split: Split, batch_size: int) -> _Pass:
    started = time.perf_counter()
    clips = split.clips
    transcripts = []
    with progress("Transcribing", sum(clip.seconds for clip in clips)) as advance:
        for transcript, clip in zip(decoder.transcribe(map(Clip.samples, clips), batch_size), clips, strict=True):
            transcripts.append(transcript)
            advance(clip.seconds)
    return _Pass(decoder.conditions, transcripts, time.perf_counter() - started)


def _write(
    folder: Path, split: Split, passes: list[_Pass], scores: list[Score], shared: Record, checks: Report
) -> Evaluation:
    """The first pass goes in `folder`, and each other one in a folder inside it. The first's report comes last."""
    reports = [_report(split, one, scored, shared) for one, scored in zip(passes, scores, strict=True)]
    summaries = [_summary(one, report, passes) for one, report in zip(passes, reports, strict=True)]
    named = ["id", "audio_filepath", *(["offset"] if split.rows["offset"].is_not_null().any() else [])]
    staging = new_staging_folder(folder)
    written = []
    for one, scored, report, summary in zip(passes, scores, reports, summaries, strict=True):
        written.append(Evaluation(folder / summary["folder"], report | {"passes": summaries}, scored, checks))
        own = staging / summary["folder"]
        hypotheses = split.rows.select(*named, pred_text=pl.Series(one.texts, dtype=pl.String))
        write_atomically(own / HYPOTHESES_FILE, records.json_lines(hypotheses.to_dicts()))
        write_atomically(own / SCORED_FILE, files.parquet_bytes(scored.scored))
        written[-1].page.write_html(own / _PAGE_FILE)
        files.write_json(own / REPORT_FILE, written[-1].report)
    swap_in(staging, folder, order=lambda name: name == REPORT_FILE)
    return replace(written[0], others=tuple(written[1:]))


def _report(split: Split, one: _Pass, scored: Score, shared: Record) -> Record:
    conditions = one.conditions
    scores = scored.to_dict(details=True)
    return scores | records.new_record(
        _KIND,
        **shared | {"language": shared["language"] or scored.basis.language},
        split=scores["split"] or split.name,
        label_policy=scored.policy,
        prompt=conditions.prompt,
        context=conditions.context and list(conditions.context),
        decoder=conditions.decoder,
        streamed=conditions.streamed,
        **conditions.details,
        elapsed_seconds=one.seconds,
        real_time_factor=one.seconds / split.seconds,
        first_token_delay=_delay_summary([transcript.first_token_delay for transcript in one.transcripts]),
        finalization_delay=_delay_summary([transcript.finalization_delay for transcript in one.transcripts]),
    )


def _summary(one: _Pass, report: Record, passes: list[_Pass]) -> Record:
    summary = {
        "folder": "." if one is passes[0] else one.name,
        **{key: report[key] for key in _SUMMARY if key in report},
    }
    summary |= {key: report[key] and report[key]["median"] for key in ("first_token_delay", "finalization_delay")}
    for other in passes:
        if one.name == f"{other.name}-offline":
            summary["rows_unlike_streaming"] = sum(a != b for a, b in zip(one.texts, other.texts, strict=True))
    return summary


def _delay_summary(delays: list[float | None]) -> dict[str, Any] | None:
    if not (known := [delay for delay in delays if delay is not None]):
        return None
    return {"median": float(np.median(known)), "p95": float(np.percentile(known, 95)), "rows": len(known)}
