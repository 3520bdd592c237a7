"""Infers what a column holds from its values, and refuses a table whose values leave that in doubt."""

import re
from collections.abc import Callable, Mapping
from typing import Literal

import polars as pl

from kencorpus.audio import is_audio_name
from kencorpus.errors import InputError, name_some
from kencorpus.languages import is_code, language_in
from kencorpus.ledgers.schema import TEST, TRAIN
from kencorpus.ledgers.split_names import split_in, split_name, split_of_name, standard_split
from kencorpus.sources.tables.headers import header_key, naming

ValueKind = Literal[
    "audio", "path", "split", "language", "gender", "duration", "number", "code", "text", "word", "blank"
]

TEXT_FILE = r"(?i)^[^\n]*\w\.(?:txt|lab|wrd|trans|trn)$"
PATH = r"(?i)^(?:\w+://\S+|\S*\w\.(?:txt|lab|wrd|json|xml|csv|textgrid|eaf|npy|pt|png|jpg|wav|flac|mp3|ogg|m4a))$"

_SAMPLE = 1000
_MOST_SPLITS = 5
_MOST_GROUPS = 200
_PATTERNS: dict[ValueKind, str] = {
    "gender": r"(?i)^(?:fe)?male$|^[mf]$",
    "duration": r"^(?:\d+[.,]\d+|\d+(?::\d\d)+(?:[.,]\d+)?)$",
    "number": r"^[-+]?\d[\d.,:\s]*$",
    "path": rf"{PATH}|^[\w.:~-]*(?:/|\\[^ux])\S*[\d/\\]\S*$|[/\\].*\.(?:txt|lab)$",
    "code": r"^\S*[\d_]\S*$",
    "text": r"\s",
}
_CAPITALIZED = r"^\p{Lu}[\w'’-]*$|^\p{Lu}\p{Ll}[\w'’-]*(?: (?:wa )?\p{Lu}[\w'’-]*){1,2}$"
_FLAGS = {
    **dict.fromkeys(("true", "t", "1", "1.0", "yes", "y", "x"), True),
    **dict.fromkeys(("false", "f", "0", "0.0", "no", "n"), False),
}
_NESTED_SPLIT = r'(?is)^\{.*"(?:\w*split|subset|set|partition)":\s*"([^"]*)"'
# A column with such a header names a language other than the one spoken in the clip.
_NOT_THE_SPOKEN_LANGUAGE = re.compile(r"nativ|mother|first|l1|ethnic|tribe|communit|target|tgt|transl|prompt")


class NoTextColumn(InputError):
    """A list names audio files, and has no column that clearly holds their transcripts."""


def kind_of(values: pl.Series) -> ValueKind:
    """What most of a column's values are."""
    filled = values.drop_nulls()
    sample = filled.gather_every(len(filled) // _SAMPLE + 1)
    if sample.is_empty():
        return "blank"
    if _holds_for_most(sample, is_audio_name):
        return "audio"
    if _are_splits(sample):
        return "split"
    if _are_languages(sample):
        return "language"
    matches = (kind for kind, pattern in _PATTERNS.items() if sample.str.contains(pattern).sum() > len(sample) / 2)
    return next(matches, "word")


def may_be_names(values: pl.Series) -> bool:
    """Whether values that have no header could be speakers' names: single words, or a few with capital letters."""
    values = values.drop_nulls()
    are_capitalized = values.str.contains(_CAPITALIZED).sum() > len(values) / 2
    return are_capitalized or (kind_of(values) == "word" and (len(values) > 2 or values.is_duplicated().any()))


def with_found_columns(
    frame: pl.DataFrame, columns: Mapping[str, str], named: Mapping[str, str], where: object
) -> tuple[pl.DataFrame, dict[str, str]]:
    """Adds to `columns` those that hold splits or languages under any header, and checks that the text is words."""
    _refuse_wordless_text(frame, columns["text"], "text" in named or "label_policy" in frame, where)
    found = dict(columns)
    if "split" not in named:
        frame = frame.with_columns(*map(flag_as_split, frame), *_nested_splits(frame))
        header = _split_column(frame, columns, named, where)
        found = {field: other for field, other in found.items() if field != "split" and other != header}
        found |= {"split": header} if header else {}
    if "split" in found:
        if "split" not in named:
            _refuse_merged_cells(frame[found["split"]], where)
        frame = frame.with_columns(_with_a_training_split(frame[found["split"]]))
    if "language" not in found and "language" not in named:
        found |= _language_column(frame, found, where)
    return frame, found


def _holds_for_most(sample: pl.Series, holds: Callable[[str], object]) -> bool:
    counts = sample.alias("value").value_counts()
    return bool(sum(count for value, count in counts.iter_rows() if holds(value)) > len(sample) / 2)


def _are_splits(sample: pl.Series) -> bool:
    if sample.n_unique() > _MOST_GROUPS or sample.str.starts_with("{").any():
        return False
    sample = sample.str.replace(r"(?i)^trn$", TRAIN)
    named = set(map(split_of_name, sample.unique()))
    are_few = sample.n_unique() <= _MOST_SPLITS
    if are_few and TEST in {standard_split(name) for name in named if name} and sample.is_duplicated().any():
        return True
    worded = set(map(split_in, sample.unique()))
    if are_few and None not in worded and len(worded) > 1 and " " not in "".join(sample):
        return True
    # With no other split in the column, `valid` means validated.
    return _holds_for_most(sample, split_of_name) and bool(named - {None, "valid"})


def _are_languages(sample: pl.Series) -> bool:
    names = sample.unique().to_list()
    if len(names) > _MOST_GROUPS or not all(re.fullmatch(r"[^\W\d]+([- ]\w+)?", name) for name in names):
        return False
    if all(map(is_code, names)):
        return any(language_in(name, may_be_code=True) or name == "en" for name in names)
    return _holds_for_most(sample, lambda name: " " not in name and language_in(name, may_be_code=True))


def _refuse_wordless_text(frame: pl.DataFrame, header: str, is_confirmed: bool, where: object) -> None:
    kind = kind_of(frame[header])
    is_vague = header_key(header) in ("utterance", "label")
    holds = {"audio": "paths", "path": "paths", "number": "numbers", "duration": "numbers"}.get(kind)
    holds = holds or ("ids" if kind == "code" and is_vague else None)
    if not holds or (is_confirmed and holds != "paths"):
        return
    wordy = [values.name for values in frame if kind_of(values) in ("text", "word")]
    advice = (
        f"Name the column of transcripts, as in {naming(text=wordy[0])}." if wordy else "Add a column of transcripts."
    )
    if holds != "paths":
        advice += f" If the {holds} are what was said, confirm it with {naming(text=header)}."
    example = frame[header].drop_nulls()[0]
    raise NoTextColumn(f"The column {header!r} of {where} holds {holds}, such as {example!r:.60}, not words. {advice}")


def flag_as_split(values: pl.Series) -> pl.Series:
    """Convert a yes-or-no column such as `is_test` to split names."""
    word = split_of_name(re.sub(r"(?i)^(is|in|for)[-_ ]?", "", values.name))
    if not word or word == "valid" or not values.drop_nulls().str.to_lowercase().is_in(list(_FLAGS)).all():
        return values
    otherwise = "heldout" if standard_split(word) == TRAIN else TRAIN
    meanings = {flag: word if is_set else otherwise for flag, is_set in _FLAGS.items()}
    splits = values.str.to_lowercase().replace(meanings)
    # If only the chosen rows are ticked, a blank means no.
    return splits.fill_null(otherwise) if set(splits.drop_nulls()) == {word} else splits


def _nested_splits(frame: pl.DataFrame) -> list[pl.Series]:
    """A column for each cell such as `{"split": "test"}`."""
    objects = [values for values in frame if values.dtype == pl.String and values.str.starts_with("{").any()]
    splits = (values.str.extract(_NESTED_SPLIT).alias(f"{values.name}.split") for values in objects)
    return [values for values in splits if values.count()]


def _split_column(
    frame: pl.DataFrame, columns: Mapping[str, str], named: Mapping[str, str], where: object
) -> str | None:
    # A build's `source_split` is not its split, because the build may have split the rows again.
    others = {columns.get(field) for field in ("audio", "text", "id", "speaker", "source_split", *named)}
    usual = columns.get("split")
    headers = [values.name for values in frame if values.name not in others and kind_of(values) == "split"]
    # A `subset` column may hold `read` or `clean`, which must not override the split in the file's name.
    if usual and (header_key(usual) == "split" or any(map(split_in, frame[usual].drop_nulls().unique()))):
        headers = list(dict.fromkeys([usual, *headers]))
    headers = [header for header in headers if frame[header].is_not_null().any()]
    splits = [
        frame[header].replace({name: split_name(name) for name in frame[header].drop_nulls().unique()})
        for header in headers
    ]
    if any((splits[0].ne_missing(other) & other.is_not_null()).any() for other in splits[1:]):
        raise InputError(
            f"The columns {name_some(headers)} of {where} put rows in different splits. "
            f"Name the one to use, as in {naming(split=headers[0])}."
        )
    return headers[0] if headers else None


def _refuse_merged_cells(splits: pl.Series, where: object) -> None:
    """A merged cell's value is saved only on its first row, so the other rows of a test set would go to train."""
    filled = splits.replace("", None).drop_nulls()
    if 1 < len(filled) < len(splits) / 2 and filled.is_unique().all() and splits[0]:
        raise InputError(
            f"The column {splits.name!r} of {where} names each split once and is blank in the other rows, as when "
            f"cells are merged. Write the split in every row. If the blank rows really have no split, "
            f"add {naming(split=splits.name)}."
        )


def _with_a_training_split(values: pl.Series) -> pl.Series:
    """If no value is simply `train`, treat `sw_train` as train. Otherwise it would be held out like any other name."""
    names = values.drop_nulls().unique().head(_MOST_GROUPS)
    if TRAIN in map(split_name, names):
        return values
    return values.replace([name for name in names if standard_split(split_in(name) or "") == TRAIN], TRAIN)


def _language_column(frame: pl.DataFrame, columns: Mapping[str, str], where: object) -> dict[str, str]:
    for values in frame:
        key = header_key(values.name)
        if values.name in columns.values() or _NOT_THE_SPOKEN_LANGUAGE.search(key):
            continue
        languages = values.drop_nulls().unique().sort()
        has_language_header = bool(re.search("lang|lugha|locale|^iso", key))
        holds_codes = has_language_header and len(languages) and all(map(is_code, languages))
        if not (kind_of(values) == "language" or holds_codes):
            continue
        # NeMo's `lang` is a prompt, and may be sw-KE for any language. `source_lang` may belong to a translation.
        is_doubtful = key == "lang" or key.startswith(("source", "src"))
        is_one_name = len(languages) == 1 and not is_code(languages[0])
        if not is_doubtful and (has_language_header or is_one_name):
            return {"language": values.name}
        if len(languages) > 1:
            raise InputError(
                f"The column {values.name!r} of {where} holds languages: {name_some(languages)}. If it gives the "
                f"language that is spoken in each clip, add {naming(language=values.name)}. "
                f"If it does not, add {naming(language='')} (with nothing after the = sign)."
            )
    return {}
