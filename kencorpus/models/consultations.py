"""How often a test set has been looked at. Each look that guides a choice makes its score a little more optimistic."""

import os
import secrets
from collections import Counter
from contextlib import suppress
from pathlib import Path

import polars as pl
from filelock import FileLock

from kencorpus.files import read_bytes, user_path
from kencorpus.models.data import Split
from kencorpus.models.records import Record, json_lines, new_record, now, parse_record

CONSULTATIONS_FILE = "consultations.jsonl"

_SAMPLE = 64


def consult(split: Split, details: Record) -> Record:
    """Record one more look at these recordings. Returns a report's keys for them and for the count.

    The log beside the manifest is the team's, and the user's own joins all builds. Each gets the looks that it lacks.
    """
    hashes = split.rows.select(pl.coalesce("source_hash", "audio_hash").str.head(12)).to_series()
    sample = hashes.drop_nulls().unique().sort().head(_SAMPLE).to_list()
    look = {"id": secrets.token_hex(8), "manifest": split.source.name, "time": now(), **details}
    look = new_record("consultation", **look, audio=split.audio_fingerprint, sample=sample)
    logs = (split.source.parent / CONSULTATIONS_FILE, _own_log())
    every = _looks(logs[0], look) | _looks(logs[1], look) | Counter([json_lines([look])])
    for log in logs:
        with suppress(OSError):  # either folder may be read-only
            log.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(log.with_name(f".{log.name}.lock")), log.open("a", encoding="utf-8") as file:
                file.writelines((every - _looks(log, look)).elements())
    return {"audio_fingerprint": look["audio"], "audio_sample": sample, "consultations": every.total()}


def consultations_now(report: Record) -> int:
    """An evaluation's count, with the looks at its recordings since."""
    look = {"audio": report["audio_fingerprint"], "sample": report.get("audio_sample")}
    return max(int(report["consultations"]), _looks(_own_log(), look).total())


def _looks(log: Path, like: Record) -> Counter[str]:
    lines = read_bytes(log).splitlines() if log.is_file() else []
    looks = (parse_record(line, "consultation", log) for line in lines if line.strip())
    return Counter(json_lines([look]) for look in looks if _is_same_set(look, like))


def _is_same_set(one: Record, other: Record) -> bool:
    """Whether half of the smaller set is in the other, judged by their lowest hashes. Builds drop different rows."""
    samples = [look.get("sample") or [] for look in (one, other)]
    highest = min((sample[-1] for sample in samples if len(sample) == _SAMPLE), default="~")
    first, second = ({name for name in sample if name <= highest} for sample in samples)
    return bool(one["audio"] == other["audio"]) or 2 * len(first & second) >= max(1, min(len(first), len(second)))


def _own_log() -> Path:
    return user_path(os.environ.get("KENCORPUS_HOME") or "~/.kencorpus") / CONSULTATIONS_FILE
