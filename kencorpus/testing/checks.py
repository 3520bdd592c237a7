"""Assertions with which users verify their own policy and manifests, under pytest or anywhere else.

Each raises AssertionError with the rows at fault. A check that has nothing to look at fails: it never passes.
"""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import polars as pl

from kencorpus import normalizers
from kencorpus.errors import counted, name_some
from kencorpus.files import PathLike
from kencorpus.ledgers.record import is_build, read_build
from kencorpus.normalizers import Example, Policy
from kencorpus.tables.manifests import audio_paths, read_manifest

__tracebackhide__ = True  # pytest shows the user's line, not ours

Manifests = PathLike | Sequence[PathLike]


def assert_examples_hold(policy: PathLike | Policy, examples: Iterable[Example] = ()) -> None:
    """The policy's own examples, and any given here, come out as they say."""
    rules = normalizers.policy(policy)
    cases = [*rules.examples, *examples]
    _require(bool(cases), f"{rules.name} has no examples. Add some to it, or pass them here.")
    failures = [failure for case in cases if (failure := case.failure(rules.apply(case.text)))]
    _require(not failures, "\n".join([f"{counted(len(failures), 'example')} of {rules.name} failed:", *failures]))


def assert_fingerprint(policy: PathLike | Policy, expected: str) -> None:
    """The policy's steps are still the ones that had this fingerprint."""
    rules = normalizers.policy(policy)
    _require(rules.frozen, f"{rules.name} has a Python function among its steps, so no fingerprint fixes its labels.")
    _require(
        rules.fingerprint == expected,
        f"The fingerprint of {rules.name} is {rules.fingerprint}, not {expected}. Scores under the two are not "
        "comparable: if the change is meant, give the policy a new name and pin the new fingerprint.",
    )


def assert_labels_follow(manifests: Manifests, policy: PathLike | Policy) -> None:
    """Each row's `text` is what the policy makes of its `raw_text` (or of `text` itself), and none is rejected."""
    rules, rows = normalizers.policy(policy), _read(manifests)
    labels = rules.label(rows.select(pl.coalesce("raw_text", "text")).to_series())
    wrong = rows.filter(labels["rejected"].is_not_null() | labels["text"].ne_missing(rows["text"]))
    _require(wrong.is_empty(), f"{rules.name} would change or reject {_describe(wrong)}")


def assert_no_markers(manifests: Manifests, forbidden: Sequence[str] = ()) -> None:
    """No label holds a known marker, the bare word that one leaves when it loses its brackets, or a `forbidden` phrase.

    A bare `cs` may be speech, so it counts only if `raw_text` shows that it was a marker, or if it is `forbidden`.
    """
    rows = _read(manifests)
    phrases = [f" {phrase} " for phrase in ([forbidden] if isinstance(forbidden, str) else forbidden)]
    padded = " " + rows["text"] + " "
    has_phrase = padded.str.contains_any(phrases, ascii_case_insensitive=True) if phrases else False
    has_marker = normalizers.find_markers(rows["text"]).list.len() > 0
    marked = rows.filter(has_marker | has_phrase | _keeps_a_marker_word(rows))
    _require(marked.is_empty(), f"A marker is left in {_describe(marked)}")


def assert_splits_disjoint(manifests: Manifests, *, speakers: bool = True, texts: bool = False) -> None:
    """No audio file, parent clip or speaker is in two manifests. With `texts`, no label is either.

    Rows with no speaker fail, since they could hide an overlap. Pass `speakers=False` for a corpus that names none.
    """
    rows = _read(manifests)
    _require(rows["manifest"].n_unique() > 1, "Only one manifest has rows, so there are no splits to compare.")
    for column in ["audio_filepath", *["speaker"] * speakers]:
        unknown = rows.filter(pl.col(column).str.strip_chars().fill_null("") == "")
        _require(unknown.is_empty(), f"Overlap cannot be checked: there is no '{column}' in {_describe(unknown)}")
    for column in ["audio_filepath", "parent_id", *["speaker"] * speakers, *["text"] * texts]:
        places = rows.drop_nulls(column).group_by(column).agg(pl.col("manifest").unique().sort())
        shared = places.filter(pl.col("manifest").list.len() > 1).sort(column)
        named = name_some(f"{value!r} ({' and '.join(names)})" for value, names in shared.iter_rows())
        _require(shared.is_empty(), f"Splits share {counted(shared.height, 'value')} of '{column}': {named}")


def _keeps_a_marker_word(rows: pl.DataFrame) -> pl.Series:
    """Whether a label has a marker's name more often than its raw text has it outside markers."""
    was_marked = normalizers.find_markers(rows["raw_text"]).list.len() > 0
    spoken = normalizers.standard_policy(None).label(rows["raw_text"].set(~was_marked, None))["text"]
    names = rf"(?i)\b(?:{'|'.join(name for name in normalizers.known_markers() if name.isalpha())})\b"
    return was_marked & (rows["text"].str.count_matches(names) > spoken.str.count_matches(names))


def _read(manifests: Manifests) -> pl.DataFrame:
    given = [Path(manifests)] if isinstance(manifests, str | os.PathLike) else list(map(Path, manifests))
    paths = [path for each in given for path in _manifests_of(each)]
    _require(bool(paths), f"There is no manifest in {name_some(given) or 'the list'}.")
    return pl.concat([_read_one(path) for path in paths])


def _manifests_of(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    return [path / name for name in read_build(path)["manifests"]] if is_build(path) else sorted(path.glob("*.jsonl"))


def _read_one(path: Path) -> pl.DataFrame:
    rows = read_manifest(path)
    _require("text" in rows.columns and not rows["text"].has_nulls(), f"{path} is empty, or has a row with no 'text'.")
    if "audio_filepath" in rows.columns:
        files = pl.Series([os.path.realpath(file) for file in audio_paths(path, rows)])
        rows = rows.with_columns(audio_filepath=pl.when(pl.col("audio_filepath") != "").then(files))
    keys = ("text", "raw_text", "audio_filepath", "parent_id", "speaker")
    columns = [pl.col(key) if key in rows.columns else pl.lit(None, pl.String).alias(key) for key in keys]
    return rows.select(*columns, manifest=pl.lit(str(path))).with_row_index("row", 1)


def _describe(rows: pl.DataFrame) -> str:
    some = rows.head(5).select("manifest", "row", "text").iter_rows()
    return "\n".join(
        [f"{counted(rows.height, 'row')}:", *(f"{file} row {row}: {text!r:.120}" for file, row, text in some)]
    )


def _require(holds: bool, message: str) -> None:
    if not holds:
        raise AssertionError(message)
