"""Unwraps transcripts that a program saved as lists, escapes or HTML. A row that holds no words gets a fault."""

import ast
import html
import json
import re
import warnings
from contextlib import suppress

import polars as pl

from kencorpus.base.files import MAX_TEXT_CHARACTERS, without_surrogates
from kencorpus.sources.inference.columns import PATH, TEXT_FILE
from kencorpus.sources.listing import Listing

_LITERAL = r"""^(?:\[+\s*(?:["'{](?s:.*)["'}]\s*)?\]+|\{\s*["'](?s:.*):(?s:.*)\}|b'.*'|b".*")$"""
_ESCAPE = r"\\u[0-9a-fA-F]{4}"
_COLOUR = r"\x1b\[[0-9;]*m"
_ENTITY = r"&(?:#\d+|#x[0-9a-fA-F]+|amp|quot|apos|nbsp|lt|gt|[lr][sd]quo|[A-Za-z](?:tilde|acute|grave|circ|uml));"
# Only formatting tags. Others, such as <noise>, are left for the policy.
_TAG = r"""(?i)</?(?:p|b|i|u|s|br|em|strong|span|div|font)(?:\s+[\w-]+=(?:"[^"]*"|'[^']*'|[^\s>]+))*\s*/?>"""
_IS_MARKUP = r"(?i)</(?:p|b|i|u|s|em|strong|span|div|font)>|<br\s*/?>"
# What spreadsheets, pandas and databases write in a cell that has no value.
_NO_VALUE = r"^(?:#(?:NAME\?|REF!|VALUE!|N/A|DIV/0!|NULL!|NUM!|ERROR!)|(?-i:NaN|N/A|<NA>|NULL))$"
_NO_WORDS = rf"{PATH}|^\S*[/\\]{TEXT_FILE.removeprefix('(?i)^')}|{_NO_VALUE}"
_NOT_PLAIN = "|".join(f"(?:{each})" for each in (_LITERAL, _ESCAPE, _COLOUR, _ENTITY, _IS_MARKUP, _NO_WORDS))


def plain_texts(texts: pl.Series) -> dict[str, str | None]:
    """The words in each of the texts that is not plain, or None if it holds none."""
    odd = texts.filter(texts.str.contains(_NOT_PLAIN) & (texts.str.len_chars() <= MAX_TEXT_CHARACTERS)).unique()
    wordless = set(odd.filter(odd.str.contains(_NO_WORDS)))
    return {text: None if text in wordless else _words(text) for text in odd}


def with_plain_texts(listing: Listing) -> Listing:
    if not (words := plain_texts(listing.rows["raw_text"])):
        return listing
    unread = [text for text, plain in words.items() if plain is None]
    is_unread = pl.col("raw_text").is_in(pl.Series(unread, dtype=pl.String).implode()).fill_null(False)
    note = "its transcript is a path, an error code or program data, not words"
    return listing.with_columns(
        raw_text=pl.col("raw_text").replace({text: plain for text, plain in words.items() if plain is not None}),
        audio_fault=pl.when(is_unread).then(pl.lit("malformed_row")).otherwise("audio_fault"),
        audio_note=pl.when(is_unread).then(pl.lit(note)).otherwise("audio_note"),
    )


def _words(text: str) -> str | None:
    """The words in a cell, or None if it is data that does not hold exactly one text.

    >>> _words('["m\\\\u0169nd\\\\u0169"]'), _words("<p>ng&#39;ato</p>"), _words("['one', 'won']")
    ('mũndũ', "ng'ato", None)
    """
    if re.match(_LITERAL, text):
        value = _literal(text)
        while isinstance(value, list) and len(value) <= 1:
            value = value[0] if value else ""
        if not isinstance(value, str | bytes):
            return None
        text = value if isinstance(value, str) else value.decode(errors="replace")
    text = re.sub(_ESCAPE, lambda escape: chr(int(escape[0][2:], 16)), re.sub(_COLOUR, "", text))
    if re.search(_IS_MARKUP, text):
        text = re.sub(_TAG, lambda tag: " " if re.match(r"(?i)</?(p|br|div|s)\b", tag[0]) else "", text).strip()
    return without_surrogates(re.sub(_ENTITY, lambda entity: html.unescape(entity[0]), text))


def _literal(text: str) -> object:
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    not_a_literal = (ValueError, TypeError, SyntaxError, RecursionError, MemoryError)
    with suppress(*not_a_literal), warnings.catch_warnings(action="ignore"):
        return ast.literal_eval(text)
    return None
