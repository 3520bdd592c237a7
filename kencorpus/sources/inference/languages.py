"""Finds each row's language, from its column or its folders, and keeps the rows of the wanted languages."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path

import polars as pl

from kencorpus.errors import InputError, counted, name_some
from kencorpus.languages import LANGUAGES, known_language, language_in, language_name, name_for_code
from kencorpus.ledgers.schema import UNKNOWN_LANGUAGE
from kencorpus.ledgers.split_names import split_in
from kencorpus.ledgers.traits import NOT_GIVEN
from kencorpus.sources.listing import Listing, ReadOptions

_NOT_A_LANGUAGE = re.compile(
    r".*\d.*|data(set)?|audios?|clips|wavs?|files|extras?|more|new|old|default|(un)?scripted|(in)?validated|other"
)
_LEAST_SHARE_KNOWN = 0.2
_DIALECTS = {
    spelling.casefold(): language.name
    for language in LANGUAGES.values()
    for dialect, others in language.dialects.items()
    for spelling in (dialect, *others)
}


def checked_languages(languages: str | Sequence[str] | None) -> tuple[str, ...]:
    given = [languages] if isinstance(languages, str) else languages or []
    names = {language_name(name): name for name in given if name.strip()}
    for name, typed in names.items():
        if not language_in(name, may_be_code=True) and (close := get_close_matches(name, LANGUAGES, 1, 0.8)):
            raise InputError(f"There is no language {typed!r}. Did you mean {close[0]}?")
    return tuple(names)


def with_folder_languages(listing: Listing, root: Path | None, options: ReadOptions) -> Listing:
    """Give each row that has no language the one that the folders of its list, shard or audio name."""
    rows = listing.rows
    if "language" in options.ignored or not rows["language"].has_nulls():
        return listing
    are_shards = rows["audio_column"].is_not_null().any()
    lists = languages_of_paths(rows["source_file"].drop_nulls().unique().to_list(), options.languages, are_shards)
    file = pl.when(pl.col("audio_column").is_null()).then("audio_file").str.replace_all("\\", "/", literal=True)
    inside = f"{root.as_posix()}/" if root else "hf://"
    folder = pl.when(file.str.starts_with(inside)).then(file.str.strip_prefix(inside).str.replace(r"[^/]*$", ""))
    folders = rows.select(folder).to_series()
    audio = languages_of_paths(folders.drop_nulls().unique().to_list(), options.languages, may_be_codes=False)
    return listing.with_columns(
        language=pl.coalesce(
            "language",
            pl.col("source_file").replace_strict(lists, default=None, return_dtype=pl.String),
            folders.replace_strict(audio, default=None, return_dtype=pl.String),
        )
    )


def pick_languages(listing: Listing, wanted: Sequence[str]) -> Listing:
    """The rows in the `wanted` languages, or all. A row is never given a language other than its own."""
    spelt = listing.rows["language"]
    names = {value: _language_of(value) for value in spelt.drop_nulls().unique()}
    names = {value: name for value, name in names.items() if name not in (*NOT_GIVEN, "und", UNKNOWN_LANGUAGE)}
    names = {value: _as_wanted(name, wanted) for value, name in names.items()}
    language = pl.col("language")
    stated = language.drop_nulls().n_unique().over("source_file")
    rows = listing.rows.with_columns(spelt.replace_strict(names, default=None, return_dtype=pl.String))
    of_its_file = pl.when(stated == 1).then(language.drop_nulls().first().over("source_file"))
    rows = rows.with_columns(language.fill_null(of_its_file))
    present = rows["language"].drop_nulls().unique().sort().to_list()
    _refuse_absent(wanted, present)
    if len(only := wanted or present) == 1:
        # In a file that has several languages, a row with none could be in any of them.
        rows = rows.with_columns(language.fill_null(pl.when(stated == 0).then(pl.lit(only[0]))))
    if not wanted:
        return replace(listing, rows=rows)
    is_unread = language.is_null() & (pl.col("audio_fault") == "malformed_row")
    is_kept = (language.is_in(wanted) | is_unread).fill_null(False)
    others = rows.filter(~is_kept).group_by(language.fill_null("no stated language")).len("rows").sort("language")
    count = int(others["rows"].sum())
    skipped = f"{counted(count, 'row')} in {name_some(others['language'])}"
    message = f"You asked for {' and '.join(wanted)}, so kencorpus skipped {skipped}."
    return replace(listing, rows=rows.filter(is_kept)).noting("other_languages", count, message, evidence=others)


def languages_of_paths(paths: Collection[str], wanted: Collection[str], may_be_codes: bool) -> dict[str, str]:
    """The language of each path that has one in its folders or its file's name. A folder's path ends in `/`.

    A folder beside a language's folder counts as another language, even if we do not know its name.
    """
    children: dict[tuple[str, ...], set[str]] = defaultdict(set)
    for path in paths:
        *folders, _ = path.split("/")
        for depth, folder in enumerate(folders):
            children[tuple(folders[:depth])].add(folder)
    of_folder = {
        (*parent, name): language
        for parent, names in children.items()
        for name, language in _languages_among(names, wanted, may_be_codes).items()
    }
    of_name = {path: language_in(path.rpartition("/")[2]) for path in paths}
    are_named = len(set(of_name.values()) - {None}) > 1
    languages = {}
    for path in paths:
        parts = path.split("/")
        above = (of_folder.get(tuple(parts[:depth])) for depth in range(len(parts) - 1, 0, -1))
        if language := (are_named and of_name[path]) or next(filter(None, above), None):
            languages[path] = language
    return languages


def _languages_among(names: Collection[str], wanted: Collection[str], may_be_codes: bool) -> dict[str, str]:
    """The languages among folders that have the same parent."""
    # A code may be a speaker's initials, so codes count only if there are several of three or more letters.
    several = len({known_language(name) for name in names if len(name) > 2} - {None}) > 1
    spelt = {name: language_in(name, may_be_codes or several) for name in names}
    spelt |= {name: language_name(name) for name in names if language_name(name) in wanted}
    whole = {name: language for name, language in spelt.items() if language and language == language_name(name)}
    if not whole:
        in_words = {name: language for name, language in spelt.items() if language}
        return in_words if len(set(in_words.values())) > 1 else {}
    if len(whole) < len(names) * _LEAST_SHARE_KNOWN and set(whole.values()).isdisjoint(wanted):
        return {}  # such as one speaker called Zulu among many
    return {
        name: language or _language_of(name)
        for name, language in spelt.items()
        if language or not (split_in(name) or _NOT_A_LANGUAGE.fullmatch(name.lower()))
    }


def _language_of(spelling: str) -> str:
    return _DIALECTS.get(spelling.strip().casefold()) or language_name(spelling)


def _as_wanted(name: str, wanted: Collection[str]) -> str:
    """The user's spelling of this language, which may be its code or its name."""
    if name in wanted:
        return name
    return next((each for each in wanted if name_for_code(each) == name_for_code(name)), name)


def _refuse_absent(wanted: Sequence[str], present: Sequence[str]) -> None:
    if len(wanted) > 1 and not present:
        raise InputError(
            "The source does not say which row is in which language. "
            "Give only one --language, or add a column called language to the source."
        )
    if present and (absent := [name for name in wanted if name not in present]):
        raise InputError(
            f"The source holds no {absent[0]}, only {name_some(present, 10)}. Check --language. "
            "If the source's languages are wrong, add --column language= (with nothing after the = sign)."
        )
