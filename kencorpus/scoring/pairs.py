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
_WITNESSES = ("audio_filepath", "reference")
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
    said = _with_text(read_side(references, "reference", {"reference": reference_column, "hypothesis": own_hypotheses}))
    if hypotheses is None:
        heard, texts = said, _heard_texts(said, said.column("hypothesis"), missing)
    else:
        heard = _as_hypotheses(read_side(hypotheses, "hypothesis", {"hypothesis": hypothesis_column}, said))
        said, heard = with_ids_in_lines(said, heard), with_ids_in_lines(heard, said)
        said, heard = _paired_lines(said, heard) if said.is_lines and heard.is_lines else (said, heard)
        texts = _matched(said, heard, missing)
    name = f"{heard.name} [{hypothesis_column}]" if hypothesis_column else heard.name
    return _pairs(said, texts, name, bool(reference_column))


def read_references(references: Texts) -> Pairs:
    """The references alone, each with an empty hypothesis."""
    said = _with_text(read_side(references, "reference", {}))
    return _pairs(said, pl.repeat("", said.table.height, eager=True), "", is_column_chosen=False)


def _pairs(said: Side, texts: pl.Series, name: str, is_column_chosen: bool) -> Pairs:
    table = said.table.with_columns(id=_ids(said), hypothesis=texts, duration=_seconds(said))
    column = said.headers.get("reference", "reference")
    absent = table.select("id").filter(texts.is_null())
    return Pairs(table, said.name, name, said.file, column, is_column_chosen, absent, said.has_wordings)


def _with_text(said: Side) -> Side:
    """A clip table that no policy has labelled yet has only its raw text."""
    has_labels = "reference" in said.table and said.table["reference"].is_not_null().any()
    if "raw_text" in said.table and not has_labels:
        return replace(said, table=said.table.with_columns(reference="raw_text"), headers={"reference": "raw_text"})
    said.column("reference")
    return said


def _as_hypotheses(heard: Side) -> Side:
    """A bare `text` column holds hypotheses, but not in a manifest: that would score the labels against themselves."""
    columns = set(heard.table.columns)
    is_manifest = bool(columns & {"label_policy", "raw_text"}) or {"audio_filepath", "duration"} <= columns
    is_named_reference = heard.headers.get("reference", "").lower().startswith(("ref", "ground", "target"))
    if "hypothesis" not in columns and "reference" in columns and not (is_manifest or is_named_reference):
        _refuse_rival_columns(heard)
        heard = replace(heard, table=heard.table.rename({"reference": "hypothesis"}))
    heard.column("hypothesis")
    return heard


def _refuse_rival_columns(heard: Side) -> None:
    """Beside another column of words, `text` may well be a copy of the references, which would score as perfect."""
    known = {*heard.headers, *heard.headers.values()}
    others = (column for column in heard.table if column.name not in known)
    if rivals := [column.name for column in others if _holds_words(column)]:
        raise InputError(
            f"The hypotheses in {heard.name} could be in {name_some([heard.headers['reference'], *rivals], 12)}. "
            "Name the right column with --hypothesis-column."
        )


def _holds_words(column: pl.Series) -> bool:
    """Unlike a number, a list, or a model's name on every row."""
    words = column.filter(column.str.contains(r"\pL ?\pL") & ~column.str.contains(r'^\[*\{?"'))
    return words.n_unique() >= min(2, len(column))


def _paired_lines(said: Side, heard: Side) -> tuple[Side, Side]:
    """Blank lines that end both files are not rows."""
    rows = max(_last_row(said.table["reference"]), _last_row(heard.table["hypothesis"]), 1)
    return replace(said, table=said.table.head(rows)), replace(heard, table=heard.table.head(rows))


def _last_row(lines: pl.Series) -> int:
    filled = (lines.fill_null("").str.strip_chars() != "").arg_true()
    return int(filled[-1]) + 1 if len(filled) else 0


def _heard_texts(heard: Side, texts: pl.Series, missing: Missing) -> pl.Series:
    """A blank hypothesis is silence. With an `error` in its place, as `transcribe` writes, it is missing, and null."""
    texts = texts.fill_null("")
    if "error" not in heard.table:
        return texts
    errors = heard.table["error"]
    has_failed = errors.str.contains(r"\pL \pL").fill_null(False) & (texts == "")
    if has_failed.any() and missing == "error":
        raise InputError(
            f"{heard.name} has an error in place of a hypothesis for {counted(int(has_failed.sum()), 'clip')}, "
            f"first in row {has_failed.arg_true()[0] + 1}: {errors.filter(has_failed)[0]:.200}\n"
            "Transcribe them again, or score them as empty with --missing empty."
        )
    return texts.set(has_failed, None)


def _matched(said: Side, heard: Side, missing: Missing) -> pl.Series:
    """The hypothesis for each reference, or null where there is none."""
    texts = _heard_texts(heard, heard.table["hypothesis"], missing)
    if not (_key_names(said) and _key_names(heard)):
        return _by_position(said, heard, texts)
    wanted, given = _keys(said, heard)
    _refuse_repeats(said, wanted)
    _refuse_repeats(heard, given)
    absent, extra = wanted.filter(~wanted.is_in(given.implode())), given.filter(~given.is_in(wanted.implode()))
    faults = []
    if len(absent) and missing == "error":
        hint = "Transcribe them, or score them as empty with --missing empty."
        faults.append(
            f"{heard.name} lacks {len(absent):,} of the {len(wanted):,} clips: {name_some(absent, 10)}. {hint}"
        )
    if len(extra):
        hint = "Remove them, or name the references that they belong to."
        faults.append(
            f"{heard.name} has {counted(len(extra), 'clip')} not in {said.name}: {name_some(extra, 10)}. {hint}"
        )
    if faults:
        raise InputError("\n".join(faults))
    found = given.to_frame("key").with_row_index("row")
    rows = wanted.to_frame("key").join(found, on="key", how="left", maintain_order="left")["row"]
    if column := _shuffled_column(said.table, heard.table.select(pl.all().gather(rows)), _WITNESSES):
        raise InputError(
            f"{said.name} and {heard.name} give the same ids to different clips, as {said.headers.get(column, column)} "
            "shows. If the ids are only row numbers, remove them from one side."
        )
    return texts.gather(rows)


def _shuffled_column(said: pl.DataFrame, heard: pl.DataFrame, names: Iterable[str]) -> str | None:
    """A column with the same values on both sides in another order, which proves the rows wrongly paired."""
    shared = [name for name in names if name in said and name in heard and name != "hypothesis"]
    unequal = (name for name in shared if not said[name].equals(heard[name]))
    return next((name for name in unequal if said[name].sort().equals(heard[name].sort())), None)


def _by_position(said: Side, heard: Side, texts: pl.Series) -> pl.Series:
    rows = said.table.height
    if heard.is_lines and _last_row(texts) <= rows:
        texts = texts.head(rows)
    for side in (said, heard):
        if side.skipped_rows and not _key_names(side):
            raise InputError(
                f"{side.name} has blank lines between its rows and no ids, so its rows cannot be paired safely. "
                "Add an id column to both sides, or use plain text files, in which a blank line is a row."
            )
    if len(texts) != rows:
        raise InputError(
            f"There are {counted(rows, 'row')} in {said.name} and {len(texts):,} in {heard.name}. Without ids on both "
            "sides, rows are paired in order: give every clip a row, a blank one if nothing was heard, or add ids."
        )
    if column := _shuffled_column(said.table, heard.table, said.table.columns):
        raise InputError(
            f"The rows of {said.name} and {heard.name} are in different orders, as {said.headers.get(column, column)} "
            "shows. Give both sides a column called id, or sort them alike."
        )
    return texts


def _key_names(side: Side) -> list[str]:
    return [key for key in KEYS if key in side.table and side.table[key].is_not_null().any()]


def _keys(said: Side, heard: Side) -> tuple[pl.Series, pl.Series]:
    shared = [key for key in _key_names(said) if key in _key_names(heard)]
    if "id" in shared:
        return _filled(said, "id"), _filled(heard, "id")
    if shared:
        return _path_keys(said, heard)
    # One side has ids and the other has paths, and an id is usually its file's name.
    wanted, given = (_filled(side, _key_names(side)[0]) for side in (said, heard))
    return pl.select(file_stem(pl.lit(wanted))).to_series(), pl.select(file_stem(pl.lit(given))).to_series()


def _path_keys(said: Side, heard: Side) -> tuple[pl.Series, pl.Series]:
    """Where one side's paths are relative and the other's are whole, they are compared by their common ending."""
    paths = [_filled(side, "audio_filepath").str.replace_all(r"[/\\]+", "/") for side in (said, heard)]
    paths = [side.str.replace(r"^(\.{0,2}/)+", "") for side in paths]
    if not paths[1].is_in(paths[0].implode()).all():
        wanted, given = (set(side) for side in paths)
        paths = [
            pl.Series([_ending(path, other) for path in own]) for own, other in zip(paths, (given, wanted), strict=True)
        ]
    if "offset" in said.table and "offset" in heard.table:
        paths = [path + _offsets(side) for path, side in zip(paths, (said, heard), strict=True)]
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


def _ids(said: Side) -> pl.Series:
    if not (keys := _key_names(said)):
        return pl.int_range(1, said.table.height + 1, eager=True).cast(pl.String)
    ids = _filled(said, keys[0])
    ids = ids + _offsets(said) if keys[0] != "id" and "offset" in said.table else ids
    _refuse_repeats(said, ids)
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


def _seconds(said: Side) -> pl.Series:
    if "duration" not in said.table:
        return pl.repeat(None, said.table.height, dtype=pl.Float64, eager=True)
    typed = said.table["duration"].fill_null("").str.strip_chars().str.to_lowercase()
    given = seconds(typed)
    if len(bad := (given.is_null() & ~typed.is_in(_NO_NUMBER)).arg_true()):
        raise InputError(
            f"Row {bad[0] + 1} of {said.name} has the duration {typed[bad[0]]!r:.40}. Write it in seconds, such as 3.5."
        )
    return given
