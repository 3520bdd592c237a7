"""The guard behind all readers, for formats and faults that none of them knows.

A transcript that holds part of a file's structure never becomes a label. A few such rows are dropped on record.
If there are many, or if many clips are far too short for their text, the source is refused as misread.
"""

import re

import polars as pl

from kencorpus.errors import InputError, counted
from kencorpus.ledgers.schema import MAX_CHARACTERS_A_SECOND, cannot_be_said
from kencorpus.sources.listing import LINE_BREAK, Listing

HOW_TO_ADD_TEXT = (
    "Put each clip's words in a .txt file of its name, or list them in a metadata.csv with the columns audio and "
    "text, and start and end for a long recording."
)

COLUMNS = "a table's columns"

_MOST_MISREAD = 1 / 3
_FEWEST_ROWS_OF_A_FILE = 10

_LINE_START = rf"(?:^|[\n{LINE_BREAK}])[ \t]*"
_FIELD_NAMES = (
    "title|date|duration|language|location|participants|speakers|gender|file ?name|transcriber|transcribed by"
    "|transcript|transcription|text|sentence|translation|age|dialect"
)
# A time of day or a verse inside a sentence, as in `kuanzia 00:30 usiku` or `Mathayo (5:12) inasema`, is speech.
_TIMES = (
    r"-->|<\|\d|\x15|\d:\d\d:\d\d[.,]\d\d|(?:^|\s)0?0:\d\d:\d\d",
    r"[\[<]\d+:\d\d[\d:.,]*[\]>]|[\[(#]0?0:\d\d|\(\d+:\d\d(?:[:.,][\d:.,]+\)|\):)",
    rf"{_LINE_START}(?:0?0:\d\d|\(\d+:\d\d\))|(?:\s\s|\t)\d+:\d\d(?:[\s:]|$)",  # before or after a speaker's name
    rf"\s0?0:\d\d(?:[\n{LINE_BREAK}]|\s.*\s0?0:\d\d)",
    r"\d\.\d+\s+\d+\.\d|\[\d+\.\d+s?(?:\]| ?(?:-|->|,) ?\d)",  # seconds
    rf"{_LINE_START}(?:\(?\d+\.\d+s? ?(?:-|–|->) ?\d+\.\d|[\[{{]\d+[\]}}][\[{{]\d+[\]}}])",  # a range
    r"^\d+\s+\d{4,}\s+\d*\D+\d{4,}\s+\d{4,}",  # counts of samples
)
# Each pattern must mean the same to Python and to Polars. A word boundary would make Polars far slower.
_STRUCTURES = {
    "times": "|".join(_TIMES),
    "a header or a field's name": (
        rf"@(?:Begin|End|UTF8)(?:\s|$)|{_LINE_START}(?:[*%@][A-Za-z]\w{{1,15}}:\s|\\[a-z_]{{2,12}}\s"
        rf"|(?:[A-Za-z_][\w.]+=|[a-z_][a-z_.]+ ?= ?)[\d\"]|(?i:{_FIELD_NAMES}) ?:\s|WEBVTT|\[Script Info\])"
    ),
    COLUMNS: (
        rf"\t\d[\d.,:]*(?:[\t\n{LINE_BREAK}]|$)|[,;|]\d+[.:][\d.:]*\d[,;|]\S"
        rf"|[^\d\s][,;|]\d+[,;|]\d|{_LINE_START}\S*[^\d\s][,;|]\d+[,;|]\S|^\d+[,;|]\d+[,;|][^\d\s]"
    ),
    "XML or JSON": (
        r"(?i:<\?xml|<!doctype|<\w[^<>]*\s(?:\w*time|begin|start)=)|[{,]\s*[\"']\w+[\"']\s*:\s*[\"'\[{\d]|\{\\rtf"
    ),
    "Praat's backslash codes": r"\\[~'`^:-]\^",
}
_ANY_STRUCTURE = "|".join(_STRUCTURES.values())
# A note such as `[inaudible 00:01:02]` is left for the label policy.
_NOTE = r"[\[(][A-Za-z][A-Za-z ,@-]*[\d:.]+[\])]"


def structure_in(text: str) -> str | None:
    """What kind of structure the text holds, if any.

    >>> structure_in("*CHI: habari"), structure_in("Saa 10:30 alisema: njoo [inaudible 00:01:02]")
    ("a header or a field's name", None)
    """
    text = re.sub(_NOTE, "", text)
    return next((kind for kind, pattern in _STRUCTURES.items() if re.search(pattern, text)), None)


def with_structure_faults(listing: Listing) -> Listing:
    texts = listing.rows["raw_text"]
    kinds = {text: structure_in(text) for text in texts.filter(texts.str.contains(_ANY_STRUCTURE)).unique()}
    notes = {text: f"its transcript holds {kind}, and not only words" for text, kind in kinds.items() if kind}
    if not notes:
        return listing
    advice = f"Delete all but the speech, or save the transcripts in a format that is read. {HOW_TO_ADD_TEXT}"
    return dropping_misread(listing, texts.replace_strict(notes, default=None, return_dtype=pl.String), advice)


def dropping_misread(listing: Listing, notes: pl.Series, advice: str) -> Listing:
    """Make each row that has a note a malformed one, or refuse the source if many have."""
    rows = listing.rows.with_columns(_note=notes)
    misread = rows.drop_nulls("_note")
    count = rows["raw_text"].count()
    if _are_many(misread.height, count):
        first = misread.row(0, named=True)
        raise InputError(
            f"{misread.height:,} of {counted(count, 'transcript')} cannot be read as speech. For one, in "
            f"{first['source_file']}, {first['_note']}: {' '.join(first['raw_text'].split())[:80]!r}. {advice}"
        )
    fault = pl.when(notes.is_not_null()).then(pl.lit("malformed_row")).otherwise("audio_fault")
    return listing.with_columns(audio_fault=fault, audio_note=pl.coalesce(notes, "audio_note"))


def short_clips_refusal(kept: pl.DataFrame) -> str | None:
    """Why a build that keeps these rows must stop, if many of them, or of one file's, cannot hold their text."""
    rows = kept.select("id", "source_file", "duration", characters=pl.col("text").str.len_chars())
    rows = rows.with_columns(is_short=cannot_be_said(pl.col("characters"), 2 * pl.col("duration")))
    file = "source_file"
    suspects = rows.filter(pl.col("is_short").any().over(file), pl.len().over(file) >= _FEWEST_ROWS_OF_A_FILE)
    for group in (rows, *suspects.partition_by(file)):
        short = group.filter("is_short")
        if _are_many(short.height, group.height):
            first = short.row(0, named=True)
            return (
                f"Refused: {short.height:,} of {counted(group.height, 'clip')} are far too short for their text, at "
                f"over {2 * MAX_CHARACTERS_A_SECOND} characters a second. For one, {first['id']} in {first[file]} has "
                f"{first['characters']:,} characters in {first['duration']:.2f} s. The times may be in another unit, "
                "or the text may hold more than this clip's speech. Correct the source, or leave such clips out with "
                f"--drop 'too_fast=length(text) > {2 * MAX_CHARACTERS_A_SECOND} * duration'."
            )
    return None


def _are_many(misread: int, count: int) -> bool:
    """One bad row among others is never enough."""
    return misread > _MOST_MISREAD * count and misread >= min(2, count)
