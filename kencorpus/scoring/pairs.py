"""Pairs each reference with its hypothesis. No row is dropped, doubled or guessed at."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import polars as pl

from kencorpus.errors import InputError, counted, name_some
from kencorpus.scoring.inputs import KEYS, Side, Texts, read_side, with_ids_in_lines
from kencorpus.sources.tables.headers import file_stem, seconds

Missing = Literal["error", "empty"]

# Columns that describe the clip itself. Another, such as a row number, may differ between rightly paired rows.
_CLIP_COLUMNS = ("audio_filepath", "reference")
_NO_NUMBER = ("", "na", "n/a", "nan", "null", "none", "-")


@dataclass(frozen=True)
class Pairs:
    """The references' table, with a unique `id` and a `hypothesis` for each row, both as given."""

    table: pl.DataFrame
    references: str
    hypotheses: str
    file: Path | None
    reference_column: str
    is_column_chosen: bool
    missing: pl.DataFrame
    has_wordings: bool

    @property
    def label_policies(self) -> list[str]:
        """The policies that the references say they were labelled by."""
        return sorted(self.table["label_policy"].drop_nulls().unique()) if "label_policy" in self.table else []


def read_pairs(
    references: Texts,
    hypotheses: Texts | None,
    missing: Missing,
    reference_column: str | None,
    hypothesis_column: str | None,
) -> Pairs:
    if missing not in ("error", "empty"):
        raise InputError(f"missing is {missing!r}. Allowed: error, empty.")
    own_hypotheses = hypothesis_column if hypotheses is None else None
    ref = _with_text(read_side(references, "reference", {"reference": reference_column, "hypothesis": own_hypotheses}))
    if hypotheses is None:
        hyp, texts = ref, _hypothesis_texts(ref, ref.column("hypothesis"), missing)
    else:
        hyp = _as_hypotheses(read_side(hypotheses, "hypothesis", {"hypothesis": hypothesis_column}, ref))
        ref, hyp = with_ids_in_lines(ref, hyp), with_ids_in_lines(hyp, ref)
        if ref.is_lines and hyp.is_lines:
            ref, hyp = _paired_lines(ref, hyp)
        texts = _matched(ref, hyp, missing)
    name = f"{hyp.name} [{hypothesis_column}]" if hypothesis_column else hyp.name
    return _pairs(ref, texts, name, bool(reference_column))


def read_references(references: Texts) -> Pairs:
    """The references alone, each with an empty hypothesis."""
    ref = _with_text(read_side(references, "reference", {}))
    return _pairs(ref, pl.repeat("", ref.table.height, eager=True), "", is_column_chosen=False)


def _pairs(ref: Side, texts: pl.Series, name: str, is_column_chosen: bool) -> Pairs:
    table = ref.table.with_columns(id=_ids(ref), hypothesis=texts, duration=_seconds(ref))
    column = ref.headers.get("reference", "reference")
    absent = table.select("id").filter(texts.is_null())
    return Pairs(table, ref.name, name, ref.file, column, is_column_chosen, absent, ref.has_wordings)


def _with_text(ref: Side) -> Side:
    """A clip table that no policy has labelled yet has only its raw text."""
    has_labels = "reference" in ref.table and ref.table["reference"].is_not_null().any()
    if "raw_text" in ref.table and not has_labels:
        return replace(ref, table=ref.table.with_columns(reference="raw_text"), headers={"reference": "raw_text"})
    ref.column("reference")
    return ref


def _as_hypotheses(hyp: Side) -> Side:
    """A bare `text` column holds hypotheses, but not in a manifest: that would score the labels against themselves."""
    columns = set(hyp.table.columns)
    is_manifest = bool(columns & {"label_policy", "raw_text"}) or {"audio_filepath", "duration"} <= columns
    is_named_reference = hyp.headers.get("reference", "").lower().startswith(("ref", "ground", "target"))
    if "hypothesis" not in columns and "reference" in columns and not (is_manifest or is_named_reference):
        _refuse_ambiguous_columns(hyp)
        hyp = replace(hyp, table=hyp.table.rename({"reference": "hypothesis"}))
    hyp.column("hypothesis")
    return hyp


def _refuse_ambiguous_columns(hyp: Side) -> None:
    """If another column also holds words, `text` may be a copy of the references, which would score as perfect."""
    known = {*hyp.headers, *hyp.headers.values()}
    others = (column for column in hyp.table if column.name not in known)
    if candidates := [column.name for column in others if _holds_words(column)]:
        raise InputError(
            f"The hypotheses in {hyp.name} could be in {name_some([hyp.headers['reference'], *candidates], 12)}. "
            "Name the right column with --hypothesis-column."
        )


def _holds_words(column: pl.Series) -> bool:
    """False for a column of numbers, of lists, or with one model's name on every row."""
    words = column.filter(column.str.contains(r"\pL ?\pL") & ~column.str.contains(r'^\[*\{?"'))
    return words.n_unique() >= min(2, len(column))


def _paired_lines(ref: Side, hyp: Side) -> tuple[Side, Side]:
    """Blank lines that end both files are not rows."""
    rows = max(_last_row(ref.table["reference"]), _last_row(hyp.table["hypothesis"]), 1)
    return replace(ref, table=ref.table.head(rows)), replace(hyp, table=hyp.table.head(rows))


def _last_row(lines: pl.Series) -> int:
    filled = (lines.fill_null("").str.strip_chars() != "").arg_true()
    return int(filled[-1]) + 1 if len(filled) else 0


def _hypothesis_texts(hyp: Side, texts: pl.Series, missing: Missing) -> pl.Series:
    """A blank hypothesis is silence. With an `error` in its place, as `transcribe` writes, it is missing, and null."""
    texts = texts.fill_null("")
    if "error" not in hyp.table:
        return texts
    errors = hyp.table["error"]
    has_failed = errors.str.contains(r"\pL \pL").fill_null(False) & (texts == "")
    if has_failed.any() and missing == "error":
        raise InputError(
            f"{hyp.name} has an error in place of a hypothesis for {counted(int(has_failed.sum()), 'clip')}, "
            f"first in row {has_failed.arg_true()[0] + 1}: {errors.filter(has_failed)[0]:.200}\n"
            "Transcribe them again, or score them as empty with --missing empty."
        )
    return texts.set(has_failed, None)


def _matched(ref: Side, hyp: Side, missing: Missing) -> pl.Series:
    """The hypothesis for each reference, or null where there is none."""
    texts = _hypothesis_texts(hyp, hyp.table["hypothesis"], missing)
    if not (_key_names(ref) and _key_names(hyp)):
        return _by_position(ref, hyp, texts)
    wanted, given = _keys(ref, hyp)
    _refuse_repeats(ref, wanted)
    _refuse_repeats(hyp, given)
    absent, extra = wanted.filter(~wanted.is_in(given.implode())), given.filter(~given.is_in(wanted.implode()))
    faults = []
    if len(absent) and missing == "error":
        hint = "Transcribe them, or score them as empty with --missing empty."
        faults.append(f"{hyp.name} lacks {len(absent):,} of the {len(wanted):,} clips: {name_some(absent, 10)}. {hint}")
    if len(extra):
        hint = "Remove them, or name the references that they belong to."
        faults.append(f"{hyp.name} has {counted(len(extra), 'clip')} not in {ref.name}: {name_some(extra, 10)}. {hint}")
    if faults:
        raise InputError("\n".join(faults))
    found = given.to_frame("key").with_row_index("row")
    rows = wanted.to_frame("key").join(found, on="key", how="left", maintain_order="left")["row"]
    if column := _shuffled_column(ref.table, hyp.table.select(pl.all().gather(rows)), _CLIP_COLUMNS):
        raise InputError(
            f"{ref.name} and {hyp.name} give the same ids to different clips, as {ref.headers.get(column, column)} "
            "shows. If the ids are only row numbers, remove them from one side."
        )
    return texts.gather(rows)


def _shuffled_column(ref: pl.DataFrame, hyp: pl.DataFrame, names: Iterable[str]) -> str | None:
    """A column with the same values on both sides in another order, which proves the rows wrongly paired."""
    shared = [name for name in names if name in ref and name in hyp and name != "hypothesis"]
    unequal = (name for name in shared if not ref[name].equals(hyp[name]))
    return next((name for name in unequal if ref[name].sort().equals(hyp[name].sort())), None)


def _by_position(ref: Side, hyp: Side, texts: pl.Series) -> pl.Series:
    rows = ref.table.height
    if hyp.is_lines and _last_row(texts) <= rows:
        texts = texts.head(rows)
    for side in (ref, hyp):
        if side.skipped_rows and not _key_names(side):
            raise InputError(
                f"{side.name} has blank lines between its rows and no ids, so its rows cannot be paired safely. "
                "Add an id column to both sides, or use plain text files, in which a blank line is a row."
            )
    if len(texts) != rows:
        raise InputError(
            f"There are {counted(rows, 'row')} in {ref.name} and {len(texts):,} in {hyp.name}. Without ids on both "
            "sides, rows are paired in order: give every clip a row, with a blank row for an empty text, or add ids."
        )
    if column := _shuffled_column(ref.table, hyp.table, ref.table.columns):
        raise InputError(
            f"The rows of {ref.name} and {hyp.name} are in different orders, as {ref.headers.get(column, column)} "
            "shows. Give both sides a column called id, or sort them in the same way."
        )
    return texts


def _key_names(side: Side) -> list[str]:
    return [key for key in KEYS if key in side.table and side.table[key].is_not_null().any()]


def _keys(ref: Side, hyp: Side) -> tuple[pl.Series, pl.Series]:
    shared = [key for key in _key_names(ref) if key in _key_names(hyp)]
    if "id" in shared:
        return _filled(ref, "id"), _filled(hyp, "id")
    if shared:
        return _path_keys(ref, hyp)
    # One side has ids and the other has paths, and an id is usually its file's name.
    wanted, given = (_filled(side, _key_names(side)[0]) for side in (ref, hyp))
    return pl.select(file_stem(pl.lit(wanted))).to_series(), pl.select(file_stem(pl.lit(given))).to_series()


def _path_keys(ref: Side, hyp: Side) -> tuple[pl.Series, pl.Series]:
    """Where one side's paths are relative and the other's are whole, they are compared by their common ending."""
    paths = [_filled(side, "audio_filepath").str.replace_all(r"[/\\]+", "/") for side in (ref, hyp)]
    paths = [side.str.replace(r"^(\.{0,2}/)+", "") for side in paths]
    if not paths[1].is_in(paths[0].implode()).all():
        wanted, given = (set(side) for side in paths)
        paths = [
            pl.Series([_ending(path, other) for path in own]) for own, other in zip(paths, (given, wanted), strict=True)
        ]
    if "offset" in ref.table and "offset" in hyp.table:
        paths = [path + _offsets(side) for path, side in zip(paths, (ref, hyp), strict=True)]
    return paths[0], paths[1]


def _ending(path: str, others: set[str]) -> str:
    """The longest ending of the path that is a whole path on the other side, else the path itself."""
    ending = path
    while ending and ending not in others:
        ending = ending.partition("/")[2]
    return ending or path


def _offsets(side: Side) -> pl.Series:
    offsets = seconds(side.table["offset"]).round(3).replace(0, None)
    return ("@" + offsets.cast(pl.String)).fill_null("")


def _ids(ref: Side) -> pl.Series:
    if not (keys := _key_names(ref)):
        return pl.int_range(1, ref.table.height + 1, eager=True).cast(pl.String)
    ids = _filled(ref, keys[0])
    ids = ids + _offsets(ref) if keys[0] != "id" and "offset" in ref.table else ids
    _refuse_repeats(ref, ids)
    return ids


def _filled(side: Side, key: str) -> pl.Series:
    values = side.table[key].str.strip_chars().str.normalize("NFC")
    if len(blank := (values.fill_null("") == "").arg_true()):
        rows = name_some(blank + 1)
        raise InputError(f"{side.name} has no {side.headers.get(key, key)} in row {rows}. Give every row one.")
    return values


def _refuse_repeats(side: Side, keys: pl.Series) -> None:
    if len(repeated := keys.filter(keys.is_duplicated()).unique(maintain_order=True)):
        raise InputError(
            f"{side.name} has more than one row for {counted(len(repeated), 'clip')}: {name_some(repeated, 10)}. "
            "Keep one row for each, or give them different ids."
        )


def _seconds(ref: Side) -> pl.Series:
    if "duration" not in ref.table:
        return pl.repeat(None, ref.table.height, dtype=pl.Float64, eager=True)
    typed = ref.table["duration"].fill_null("").str.strip_chars().str.to_lowercase()
    given = seconds(typed)
    if len(bad := (given.is_null() & ~typed.is_in(_NO_NUMBER)).arg_true()):
        raise InputError(
            f"Row {bad[0] + 1} of {ref.name} has the duration {typed[bad[0]]!r:.40}. Write it in seconds, such as 3.5."
        )
    return given
