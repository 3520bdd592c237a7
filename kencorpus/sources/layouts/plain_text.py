"""Parsers for transcripts in simple formats.

A file about one recording may be plain text, a JSON object, Audacity labels, a Babel script or a table of times. A list
may have lines of `u1 text`, `u1:text`, Sphinx's `text (u1)` or Festival's `( u1 "text" )`, or be NCHLT's XML.
"""

import json
import math
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import pairwise
from xml.etree import ElementTree

import polars as pl

from kencorpus.audio.conversion import shape_of
from kencorpus.base.files import without_surrogates
from kencorpus.errors import InputError, name_some
from kencorpus.ledgers.schema import TEST, TRAIN
from kencorpus.sources.inference.channels import are_channels
from kencorpus.sources.inference.columns import kind_of
from kencorpus.sources.inference.structure import COLUMNS, structure_in
from kencorpus.sources.layouts.list_columns import listed_times
from kencorpus.sources.listing import LINE_BREAK, TextFile, Utterance
from kencorpus.sources.paths import Recordings, id_of
from kencorpus.sources.tables.headers import field_values, fields_with, match_columns
from kencorpus.sources.tables.parsing import AUDIO_NAME, is_json
from kencorpus.sources.tables.tabular import NoHeader, Table, has_header, read_table

_FESTIVAL_PROMPT = re.compile(r'\(\s*([^\s"()]+)\s*"(.*)"\s*\)')

_FIELDS = ("text", "speaker", "gender", "language", "split")
_NAME_THE_COLUMNS = "Name the columns with --column start=NAME --column end=NAME --column text=NAME."
_AUDACITY_LABEL = re.compile(r"(\d+[.,]\d+)\s+(\d+[.,]\d+)(?:\s+(.*))?")
_TIME_MARK = re.compile(r"\[(\d+\.\d+)\]")
_SAMPLE_RANGE = re.compile(r"0 \d{4,} (?=\D)")  # as in TIMIT
_MARKUP = re.compile(
    r'<\?xml|<!doctype|<html|<(\w{3,})[^<>]*>.*</\1>$|\{\\rtf|%PDF|[\[{]+\s*"|File type = ', re.I | re.S
)
_NUMBER = r'"?\d[\d.,]*(?:[eE][-+]\d+)?"?'
_DATA = re.compile(
    rf"^{_NUMBER}(?:[\t|]|[\s,;]+{_NUMBER}[\s,;])|\d\.\d+[\s,;]+\d+\.\d|-->"  # columns and times
    r"|^[\w.]+ ?= ?\S|[0-9a-f]{32}|[\x00-\x08]"  # settings, checksums and bytes
)
_CLOCK_LINE = re.compile(r"\W*\d+:\d\d(:\d\d)?\W.*")

_LineReader = Callable[[int, str], Utterance | None]

_FESTIVAL = "Festival prompts"
ID_FIRST = ("lines of id:text", "lines of an id and text")

_ID_LAST = re.compile(r"(?P<text>.*)\((?P<id>[^()\s]+)\)")
_MORE_COLUMNS = re.compile(r"[\t|]|^[,;]|^[\d.]+\s+[\d.]+(\s|$)|^\S+\s+\d+\.\d+\s+\d+\.\d+")
_TITLE_LINES = 5
_LINES_SAMPLED = 2000

_NCHLT_NOISE = re.compile(r"\s*\[[sn]\]")
_NCHLT_SPLITS = {".trn.xml": TRAIN, ".tst.xml": TEST}


def text_utterances(file: TextFile) -> Iterator[Utterance]:
    filled = [(number, line) for number, line in enumerate(map(str.strip, file.lines), 1) if line]
    # Audacity gives a label's frequencies on a line of their own.
    labels = [(number, _AUDACITY_LABEL.fullmatch(line)) for number, line in filled if line[0] != "\\"]
    if sum(bool(label) for _, label in labels) > len(labels) / 2:
        yield from (_audacity_label(number, label) for number, label in labels)
    elif filled and _TIME_MARK.fullmatch(filled[0][1]):
        yield from _babel_utterances(filled)
    elif len(filled) > 1 and _is_a_table([line for _, line in filled], file.columns):
        yield from table_utterances(file)
    else:
        yield _whole_file([line for _, line in filled], file.path.name.partition(".")[0])


def table_utterances(file: TextFile) -> list[Utterance]:
    """A table about one recording. It has times and text, and needs no column for audio."""
    named = [field for field, header in file.columns.items() if header]
    try:
        table = read_table(file.path, fields_with(file.columns), dict.fromkeys(["start", "text", *named]))
    except NoHeader as error:
        raise InputError(f"{error} {_NAME_THE_COLUMNS}") from error
    values = field_values(table.frame, table.columns, named)
    spans, given = listed_times(table, values, file.columns)
    if "start" in given and not given & {"end", "duration"}:
        raise InputError(f"{file.path} has no column for end or duration. {_NAME_THE_COLUMNS}")
    times = spans.select("span_start", "span_end")
    if _is_in_milliseconds(table, times["span_end"], file.audio):
        times /= 1000
    channels = values["channel"]
    if "channel" not in named and not are_channels(channels.clear(len(channels)).fill_null(""), channels):
        channels = channels.clear(len(channels))
    fields = {"line": table.lines, "start": times["span_start"], "end": times["span_end"], "channel": channels}
    rows = pl.DataFrame(fields | {field: values[field] for field in _FIELDS}).iter_rows(named=True)
    utterances = [Utterance(line).malformed(fault) for line, fault, _ in table.malformed]
    for utterance in (Utterance(**row, column=table.columns["text"]) for row in rows):
        is_span = None not in (utterance.start, utterance.end)
        utterances.append(
            utterance if is_span else utterance.malformed("its start or its end is missing, or is not a time")
        )
    return utterances


def json_utterances(file: TextFile) -> list[Utterance]:
    """An object with keys such as `text` and `speaker`, as WebDataset keeps beside each clip."""
    value = None
    with suppress(ValueError, RecursionError):
        value = json.loads("\n".join(file.lines), parse_int=str, strict=False)
    if isinstance(value, list) and is_json(file.lines):
        return table_utterances(file)
    if not isinstance(value, dict):
        return [Utterance(1).malformed("the file is not a JSON object")]
    cells = {key: without_surrogates(cell).strip() for key, cell in value.items() if isinstance(cell, str)}
    keys = {
        field: key for field, key in match_columns(list(cells), fields_with(file.columns)).items() if field in _FIELDS
    }
    if missing := [header for field, header in file.columns.items() if header and field not in keys]:
        return [Utterance(1).malformed(f"the file has no key {missing[0]!r}, only: {name_some(cells)}")]
    known = {field: cells[key] or None for field, key in keys.items()}
    return [Utterance(1, column=keys.get("text"))._replace(**known)]  # type: ignore[arg-type]


def line_format_of(lines: list[str], recordings: Recordings) -> str | None:
    """The format in which a file's lines give ids and transcripts, if there is one."""
    lines = [line for line in map(str.strip, lines) if line and not line.startswith("#")]
    lines = lines[:: len(lines) // _LINES_SAMPLED + 1]
    for line_format, read in _LINE_FORMATS.items():
        utterances = list(filter(None, (read(0, line) for line in lines)))
        if line_format == _FESTIVAL and len(utterances) > len(lines) / 2:
            return line_format
        named = [each for each in utterances if str(each.recording) in recordings]
        ids = {each.recording for each in utterances}
        # In ordinary prose, a line may start with a word that is also a clip's name.
        is_prose = max(len(named), sum(bool(re.search(r"\d", str(each))) for each in ids)) < len(lines) / 2
        is_worded = sum(map(_is_transcript, named)) > len(named) / 2 and _are_words(named)
        if is_worded and len(ids) > len(utterances) / 2 and not is_prose:
            return line_format
    return None


def listed_utterances(line_format: str, file: TextFile) -> Iterator[Utterance]:
    read = _LINE_FORMATS[line_format]
    numbered = [(number, line) for number, line in enumerate(map(str.strip, file.lines), 1) if line and line[0] != "#"]
    utterances = [read(number, line) or Utterance(number) for number, line in numbered]
    for utterance in _without_titles(utterances, file.recordings):
        if utterance.recording is None:
            yield utterance.malformed(
                f"it is not in the format of the other lines ({line_format.removeprefix('lines of ')})"
            )
        else:
            yield utterance._replace(id=id_of(utterance.recording))


def is_nchlt(lines: list[str]) -> bool:
    text = " ".join(lines[:100])
    return "<corpus" in text and "<recording" in text and "<orth" in text


def nchlt_utterances(file: TextFile) -> list[Utterance]:
    try:
        corpus = ElementTree.fromstring("\n".join(file.lines).strip())
    except ElementTree.ParseError as error:
        raise InputError(
            f"{file.path} is cut short or damaged ({error}). Download it again, or move it out of the source."
        ) from error
    recordings = [(speaker, each) for speaker in corpus.iter("speaker") for each in speaker.iter("recording")]
    return [
        Utterance(
            number,
            _NCHLT_NOISE.sub("", recording.findtext("orth", "")).strip(),
            recording=recording.get("audio"),
            speaker=speaker.get("id"),
            gender=speaker.get("gender"),
            split=_NCHLT_SPLITS.get("".join(file.path.suffixes[-2:]).lower()),
        )
        for number, (speaker, recording) in enumerate(recordings, 1)
    ]


def _is_a_table(lines: list[str], columns: Mapping[str, str]) -> bool:
    opening = lines[: _TITLE_LINES + 1]
    return structure_in(lines[-1]) == COLUMNS or has_header(opening, fields_with(columns), ["start", "text"])


def _is_in_milliseconds(table: Table, ends: pl.Series, audio: str | None) -> bool:
    """Whisper's TSV has whole milliseconds under `start` and `end`. As seconds, they would lie far past the end."""
    if not audio or table.frame.columns != ["start", "end", "text"] or not ends.count() or (ends % 1 > 0).any():
        return False
    return bool((ends > 10 * (shape_of(audio).seconds or math.inf)).any())


def _audacity_label(number: int, label: re.Match[str] | None) -> Utterance:
    if not label:
        return Utterance(number).malformed("it does not have a start, an end and text, as the other lines do")
    start, end = (float(time.replace(",", ".")) for time in label.group(1, 2))
    utterance = Utterance(number, label[3], start=start, end=end)
    if "\t" in str(label[3]):
        return utterance.malformed("it has more columns than a start, an end and text")
    return utterance


def _babel_utterances(filled: list[tuple[int, str]]) -> Iterator[Utterance]:
    """IARPA Babel's transcripts, in which a time such as `[1.250]` separates the utterances."""
    marks = [
        (place, float(found[1])) for place, (_, line) in enumerate(filled) if (found := _TIME_MARK.fullmatch(line))
    ]
    for (first, start), (last, end) in pairwise([*marks, (len(filled), None)]):
        if text := LINE_BREAK.join(line for _, line in filled[first + 1 : last]):
            yield Utterance(filled[first + 1][0], text, start=start, end=end)


def _whole_file(lines: list[str], name: str) -> Utterance:
    if len(lines) == 1:
        prompt = _festival_utterance(1, lines[0])
        lines = [prompt.text or ""] if prompt else [_SAMPLE_RANGE.sub("", lines[0], count=1)]
    # A file that was cut out of a list may start with its own id.
    if lines and re.search(r"\d", name) and not name.isdigit():
        lines[0] = re.sub(rf"^{re.escape(name)}(\.\w+)?[\s:|,]+", "", lines[0], flags=re.IGNORECASE)
    text = LINE_BREAK.join(lines)
    is_timed = len(lines) > 1 and sum(bool(_CLOCK_LINE.fullmatch(line)) for line in lines) >= max(2, len(lines) / 3)
    if is_timed or _MARKUP.match(text) or AUDIO_NAME.search(text) or any(map(_DATA.search, lines)):
        return Utterance(1).malformed("the file holds markup, times or other data in place of plain words")
    if structure := structure_in(text):
        return Utterance(1).malformed(f"the file holds {structure} as well as words")
    return Utterance(1, text)


def _festival_utterance(number: int, line: str) -> Utterance | None:
    r"""
    >>> _festival_utterance(1, r'( u1 "alisema \"ndiyo\"" )').text
    'alisema "ndiyo"'
    """
    found = _FESTIVAL_PROMPT.fullmatch(line)
    return found and Utterance(number, re.sub(r'\\(["\\])', r"\1", found[2]).strip(), recording=found[1])


def _id_first(pattern: re.Pattern[str], number: int, line: str) -> Utterance | None:
    found = pattern.fullmatch(line)
    return found and Utterance(number, (found[2] or "").strip(), recording=found[1].strip().strip('"'))


def _id_last(number: int, line: str) -> Utterance | None:
    found = _ID_LAST.fullmatch(line)
    return found and Utterance(number, found["text"].strip(), recording=found["id"])


_LINE_FORMATS: dict[str, _LineReader] = {
    _FESTIVAL: _festival_utterance,
    ID_FIRST[0]: partial(_id_first, re.compile(r"([^:\t]+):(.*)")),
    ID_FIRST[1]: partial(_id_first, re.compile(r"(\S+)(\s.*)?")),
    "lines of text and (id)": _id_last,
}


def _is_transcript(utterance: Utterance) -> bool:
    return utterance.has_words and not _MORE_COLUMNS.search(str(utterance.text))


def _are_words(utterances: list[Utterance]) -> bool:
    """Whether the texts are words, and not splits, genders, paths or speaker codes."""
    return kind_of(pl.Series([each.text or None for each in utterances], dtype=pl.String)) in ("text", "word")


def _without_titles(utterances: list[Utterance], recordings: Recordings) -> list[Utterance]:
    """Drop title and header lines. Their first word names no audio file and, unlike an id, has no digit."""
    for place, utterance in enumerate(utterances[:_TITLE_LINES]):
        if utterance.recording and (utterance.recording in recordings or re.search(r"\d", utterance.recording)):
            return utterances[place:]
    return utterances
