"""A check that runs after every reader, to catch formats and faults that the readers do not know.

A transcript that holds part of a file's structure never becomes a label. A few such rows are simply dropped.
If there are many, or if many clips are far too short for their text, the source is refused as misread.
"""

import re

import polars as pl

from kencorpus.errors import InputError, counted
from kencorpus.ledgers.schema import MAX_CHARACTERS_A_SECOND, cannot_be_said
from kencorpus.sources.listing import LINE_BREAK, Listing

HOW_TO_ADD_TEXT = (
    "You can put each transcript in a .txt file with the same name as its audio file. You can also list the clips in "
    "a metadata.csv with the columns audio and text. For parts of long recordings, add the columns start and end."
)

COLUMNS = "a table's columns"

_MOST_MISREAD = 1 / 3
_FEWEST_ROWS_OF_A_FILE = 10

_LINE_START = rf"(?:^|[\n{LINE_BREAK}])[ \t]*"
_LINE_NUMBERS = "line numbers"
_ITEM_NUMBER = r"\d{1,6}[.)][ \t]+[^\d\s]"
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
    "a heading": rf"^#{{1,6}} [^\n{LINE_BREAK}]*[\n{LINE_BREAK}]|[\n{LINE_BREAK}]#{{1,6}} ",
    _LINE_NUMBERS: rf"{_LINE_START}{_ITEM_NUMBER}(?s:.*)[\n{LINE_BREAK}][ \t]*{_ITEM_NUMBER}",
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
    # One sentence may begin with a number that is spoken. If many do, the numbers only count the lines.
    numbered = texts.filter(texts.str.contains(f"^{_ITEM_NUMBER}"))
    if _are_many(len(numbered), texts.count()):
        kinds |= dict.fromkeys(numbered, _LINE_NUMBERS)
    notes = {text: f"its transcript holds {kind} as well as words" for text, kind in kinds.items() if kind}
    if not notes:
        return listing
    advice = f"Delete everything that is not spoken, and write a spoken number in words. {HOW_TO_ADD_TEXT}"
    return dropping_misread(listing, texts.replace_strict(notes, default=None, return_dtype=pl.String), advice)


def dropping_misread(listing: Listing, notes: pl.Series, advice: str) -> Listing:
    """Make each row that has a note a malformed one, or refuse the source if many have."""
    rows = listing.rows.with_columns(_note=notes)
    misread = rows.drop_nulls("_note")
    count = rows["raw_text"].count()
    if _are_many(misread.height, count):
        first = misread.row(0, named=True)
        raise InputError(
            f"{misread.height:,} of {counted(count, 'transcript')} cannot be read as speech. For example, in "
            f"{first['source_file']}, {first['_note']}: {' '.join(first['raw_text'].split())[:80]!r}. {advice}"
        )
    fault = pl.when(notes.is_not_null()).then(pl.lit("malformed_row")).otherwise("audio_fault")
    return listing.with_columns(audio_fault=fault, audio_note=pl.coalesce(notes, "audio_note"))


def short_clips_refusal(kept: pl.DataFrame) -> str | None:
    """Why a build that keeps these rows must stop, if many clips, overall or in one file, are far too short."""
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
                f"over {2 * MAX_CHARACTERS_A_SECOND} characters a second. For example, {first['id']} in {first[file]} "
                f"has {first['characters']:,} characters in {first['duration']:.2f} s. The times may not be in "
                "seconds, or the transcript may have more words than the clip. Correct the source, or drop such clips "
                f"by adding --drop 'too_fast=length(text) > {2 * MAX_CHARACTERS_A_SECOND} * duration'."
            )
    return None


def _are_many(misread: int, count: int) -> bool:
    """A single bad row counts as many only if it is the only row."""
    return misread > _MOST_MISREAD * count and misread >= min(2, count)
