"""Assertions for testing your own policy and manifests, with pytest or without it.

Each raises AssertionError and shows the rows that failed. A check that has no data to check fails.
"""

from collections.abc import Iterable, Sequence
from pathlib import Path

import polars as pl

from kencorpus import normalizers
from kencorpus.audits.leakage import audio_overlap
from kencorpus.base.files import PathLike, user_path
from kencorpus.corpus.audit import audit
from kencorpus.errors import counted, name_some
from kencorpus.ledgers.built import StoredBuild, is_build
from kencorpus.ledgers.policies import PolicySpec, choose_policies
from kencorpus.ledgers.schema import conform
from kencorpus.normalizers import Example, Policy
from kencorpus.sources.reader import each_source
from kencorpus.sources.tables.tabular import manifest_rows

__tracebackhide__ = True  # pytest shows the user's line, not ours

Manifests = PathLike | Sequence[PathLike]


def assert_examples_hold(policy: PathLike | Policy, examples: Iterable[Example] = ()) -> None:
    """Check that the policy gives the expected result for its own examples, and for any that you give here.

    Args:
        policy: A policy, its name or its file.
        examples: More texts, each with its expected label or rejection.
    """
    rules = normalizers.policy(policy)
    cases = [*rules.examples, *examples]
    _require(bool(cases), f"{rules.name} has no examples. Add some to it, or pass them here.")
    failures = [failure for case in cases if (failure := case.failure(rules.apply(case.text)))]
    _require(not failures, "\n".join([f"{counted(len(failures), 'example')} of {rules.name} failed:", *failures]))


def assert_fingerprint(policy: PathLike | Policy, expected: str) -> None:
    """Check that the policy has this fingerprint, which means that its steps have not changed.

    Args:
        policy: A policy, its name or its file.
        expected: The fingerprint, as `kencorpus policy show` prints it.
    """
    rules = normalizers.policy(policy)
    _require(
        rules.frozen,
        f"A step of {rules.name} is a Python function, so its fingerprint cannot guarantee the same labels.",
    )
    _require(
        rules.fingerprint == expected,
        f"The fingerprint of {rules.name} is {rules.fingerprint}, not {expected}. Its steps have changed, so new "
        "scores cannot be compared with earlier ones. If you changed the steps on purpose, give the policy a new name "
        "and put the new fingerprint in this test.",
    )


def assert_labels_follow(manifests: Manifests, policy: PolicySpec) -> None:
    """Check that the policy turns each row's `raw_text` into its `text`, and rejects no row.

    For a row with no `raw_text`, the policy must leave `text` unchanged.

    Args:
        manifests: A build, a folder of `.jsonl` files, or a list of files.
        policy: A policy, its name or its file, or a mapping of them by language.
    """
    rows = _read_manifests(manifests)
    policies = choose_policies(rows["language"], policy)
    labels = policies.label(rows.select(pl.coalesce("raw_text", "text")).to_series(), rows["language"])
    wrong = rows.filter(labels["rejected"].is_not_null() | labels["text"].ne_missing(rows["text"]))
    _require(wrong.is_empty(), f"{policies.name} would change or reject {_describe(wrong)}")


def assert_no_markers(manifests: Manifests, forbidden: Sequence[str] = ()) -> None:
    """Check that no label contains a known marker, such as `[cs]`, or a `forbidden` phrase.

    A marker without its brackets, such as `cs`, may be a spoken word. It fails the check only if `raw_text` shows that
    it was a marker, or if it is `forbidden`.

    Args:
        manifests: A build, a folder of `.jsonl` files, or a list of files.
        forbidden: Whole words or phrases, in any letter case.
    """
    rows = _read_manifests(manifests)
    phrases = [f" {phrase} " for phrase in ([forbidden] if isinstance(forbidden, str) else forbidden)]
    padded = " " + rows["text"] + " "
    has_phrase = padded.str.contains_any(phrases, ascii_case_insensitive=True) if phrases else False
    has_marker = normalizers.find_markers(rows["text"]).list.len() > 0
    marked = rows.filter(has_marker | has_phrase | _keeps_a_marker_word(rows))
    _require(marked.is_empty(), f"A marker is left in {_describe(marked)}")


def assert_splits_disjoint(manifests: Manifests, *, speakers: bool = True, texts: bool = False) -> None:
    """Check that no recording is in two splits, as `audit` does. If audio files are missing, compare their paths.

    Args:
        manifests: A build, a folder of `.jsonl` files, or a list of files.
        speakers: Also check that no speaker is in two splits. A row with no speaker id fails this check.
        texts: Also check that no label is in two splits.
    """
    rows = _read_manifests(manifests)
    report = audit(rows["manifest"].unique(maintain_order=True).to_list())
    _require(len(report.to_dict()["splits"]) > 1, "Only one split has rows, so there is nothing to compare.")
    nameless = rows.filter(pl.col("audio_filepath").fill_null("") == "")
    _require(nameless.is_empty(), f"Overlap cannot be checked: there is no audio file in {_describe(nameless)}")
    pieces = rows.select(id="text", split="manifest", parent_hash="parent_id")
    faults = [finding for finding in (report["audio_overlap"], audio_overlap(pieces)) if finding.status == "failed"]
    asked = ["speaker_overlap"] * speakers + ["text_overlap", "held_out_text_overlap"] * texts
    faults += [finding for finding in report if finding.code in asked and finding.status != "passed"]
    _require(not faults, "\n".join(f"{fault.code}: {fault.message}\n{fault.evidence}" for fault in faults))


def _require(holds: bool, message: str) -> None:
    if not holds:
        raise AssertionError(message)


def _read_manifests(manifests: Manifests) -> pl.DataFrame:
    given = [user_path(each) for each in each_source(manifests)]
    paths = [path for each in given for path in _manifests_of(each)]
    _require(bool(paths), f"There is no manifest in {name_some(given) or 'the list'}.")
    return pl.concat([_read_manifest(path) for path in paths])


def _manifests_of(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    if is_build(path):
        return [path / name for name in StoredBuild.read(path).manifests]
    return sorted(path.glob("*.jsonl"))


def _read_manifest(path: Path) -> pl.DataFrame:
    rows = conform(manifest_rows(path), {"parent_id": pl.String, "language": pl.String})
    _require(rows.height > 0 and not rows["text"].has_nulls(), f"{path} is empty, or has a row with no 'text'.")
    rows = rows.select("text", "raw_text", "audio_filepath", "parent_id", "language", manifest=pl.lit(str(path)))
    return rows.with_row_index("row", 1)


def _describe(rows: pl.DataFrame) -> str:
    some = rows.head(5).select("manifest", "row", "text").iter_rows()
    lines = [f"{file} row {row}: {text!r:.120}" for file, row, text in some]
    return "\n".join([f"{counted(rows.height, 'row')}:", *lines])


def _keeps_a_marker_word(rows: pl.DataFrame) -> pl.Series:
    """Whether a label has a marker's name more often than its raw text has it outside markers."""
    was_marked = normalizers.find_markers(rows["raw_text"]).list.len() > 0
    spoken = normalizers.standard_policy(None).label(rows["raw_text"].set(~was_marked, None))["text"]
    names = rf"(?i)\b(?:{'|'.join(name for name in normalizers.known_markers() if name.isalpha())})\b"
    return was_marked & (rows["text"].str.count_matches(names) > spoken.str.count_matches(names))
