"""The values by which clips are grouped: one spelling for each speaker, dialect and so on, and ranges of measures."""

import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise

import polars as pl

from kencorpus.languages import LANGUAGES
from kencorpus.normalizers import repair_mojibake

_DIALECTS = {name: others for language in LANGUAGES.values() for name, others in language.dialects.items()}
NOT_GIVEN = (
    *("", "-", "--", "?", "-1", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "none"),
    *("unknown", "unk", "<unk>", "unspecified", "undefined", "anonymous", "not known", "not specified"),
    *("unknown speaker", "unknown_speaker", "speaker unknown", "speaker_unknown"),
)
_GENDERS = {"female": ("f", "woman", "female_feminine"), "male": ("m", "man", "male_masculine")}

UNKNOWN = "unknown"

_EDGES: dict[str, tuple[Sequence[float], str]] = {
    "snr_db": ((10, 20, 30, 40), " dB"),
    "speech_share": ((0.2, 0.5, 0.8), ""),
    "bandwidth_hz": ((5000, 7000), " Hz"),
}
RANGED = tuple(_EDGES)


def unify_traits(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.with_columns(
        unify_speakers(rows["speaker"]),
        unify_dialects(rows["dialect"]),
        unify_genders(rows["gender"]),
        _unify(rows["type"], _letters).str.to_lowercase(),
        _unify(rows["domain"], _letters),
    )


def unify_speakers(values: pl.Series) -> pl.Series:
    """One spelling for each speaker. A speaker who is spelled in two ways would otherwise pass the leak check."""
    return _unify(values, _speaker_key)


def unify_groups(values: pl.Series) -> pl.Series:
    """`Nandi`, `nandi` and `Nandi ` are one group, under its commonest spelling."""
    return _unify(values, str.casefold)


def unify_dialects(values: pl.Series) -> pl.Series:
    return _unify(values, _letters, _DIALECTS)


def unify_genders(values: pl.Series) -> pl.Series:
    return _unify(values, _letters, _GENDERS).str.to_lowercase()


def speaker_keys(speakers: pl.Series) -> pl.Series:
    """A key that is the same for all spellings of a speaker, in any file. It is null for an unknown speaker."""
    names = unify_speakers(speakers)
    keys = {name: _speaker_key(name) for name in names.drop_nulls().unique()}
    return names.replace_strict(keys, default=None, return_dtype=pl.String)


def in_ranges(measure: str) -> pl.Expr:
    """The range of each value of a RANGED column. It is an enum, so that ranges sort by size.

    >>> pl.DataFrame({"snr_db": [-3, 20, 55, None]}).select(in_ranges("snr_db")).to_series().to_list()
    ['under 10 dB', '20-30 dB', '40+ dB', 'unknown']
    """
    edges, unit = _EDGES[measure]
    names = [f"under {edges[0]}", *(f"{low}-{high}" for low, high in pairwise(edges)), f"{edges[-1]}+"]
    names = [name + unit for name in names]
    values = pl.col(measure).cast(pl.Float64, strict=False)
    passed = pl.sum_horizontal(*(values >= edge for edge in edges), ignore_nulls=False)
    ranges = pl.Enum([*names, UNKNOWN])
    return passed.replace_strict(dict(enumerate(names)), default=UNKNOWN, return_dtype=ranges).alias(measure)


def _unify(values: pl.Series, key: Callable[[str], str], known: Mapping[str, Sequence[str]] | None = None) -> pl.Series:
    """Give spellings with the same `key` their `known` name, or else their most frequent form. `N/A` becomes null."""
    chosen = {key(spelling): name for name, others in (known or {}).items() for spelling in (name, *others)}
    counts = values.drop_nulls().alias("value").value_counts().sort("count", "value", descending=[True, False])
    unified = {}
    for value in counts["value"]:
        clean = _clean(value)
        is_given = key(clean) and clean.casefold() not in NOT_GIVEN
        unified[value] = chosen.setdefault(key(clean), clean) if is_given else None
    return values.replace_strict(unified, default=None, return_dtype=pl.String)


def _clean(value: str) -> str:
    return " ".join((value if value.isascii() else unicodedata.normalize("NFC", repair_mojibake(value))).split())


def _speaker_key(name: str) -> str:
    # pandas writes 7 as 7.0 once a cell of its column is blank.
    return re.sub(r"^(\d+)\.0$", r"\1", unicodedata.normalize("NFC", name).casefold())


def _letters(value: str) -> str:
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFD", value)).casefold()
