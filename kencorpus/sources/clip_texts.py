"""What a file beside one recording says of it: plain text, a JSON object, or timed labels."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from kencorpus.files import without_surrogates
from kencorpus.sources.festival import festival_utterance
from kencorpus.sources.utterances import Utterance
from kencorpus.tables.columns import FIELDS, field_values, match_columns, seconds
from kencorpus.tables.delimited import AUDIO_NAME
from kencorpus.tables.tabular import read_table

_FIELDS = {name: FIELDS[name] for name in ("text", "speaker", "gender", "language", "split")}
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


def text_utterances(path: Path, lines: list[str]) -> Iterator[Utterance]:
    filled = [(number, line) for number, line in enumerate(map(str.strip, lines), 1) if line]
    # Audacity gives a label's frequencies on a line of their own.
    labels = [(number, _AUDACITY_LABEL.fullmatch(line)) for number, line in filled if line[0] != "\\"]
    if sum(bool(label) for _, label in labels) > len(labels) / 2:
        yield from (_label(number, label) for number, label in labels)
    elif filled and _TIME_MARK.fullmatch(filled[0][1]):
        yield from _between_marks(filled)
    else:
        yield _whole([line for _, line in filled], path.name.partition(".")[0])


def _label(number: int, label: re.Match[str] | None) -> Utterance:
    if not label:
        return Utterance(number).malformed("it is not a start, an end and text, as the other lines are")
    start, end = (float(time.replace(",", ".")) for time in label.group(1, 2))
    utterance = Utterance(number, label[3], start=start, end=end)
    return (
        utterance.malformed("it has more columns than a start, an end and text") if "\t" in str(label[3]) else utterance
    )


def _between_marks(filled: list[tuple[int, str]]) -> Iterator[Utterance]:
    """IARPA Babel's transcripts, in which a time such as `[1.250]` stands between each two utterances."""
    marks = [
        (place, float(found[1])) for place, (_, line) in enumerate(filled) if (found := _TIME_MARK.fullmatch(line))
    ]
    for (first, start), (last, end) in pairwise([*marks, (len(filled), None)]):
        if text := " ".join(line for _, line in filled[first + 1 : last]):
            yield Utterance(filled[first + 1][0], text, start=start, end=end)


def _whole(lines: list[str], name: str) -> Utterance:
    if len(lines) == 1:
        prompt = festival_utterance(1, lines[0])
        lines = [prompt.text or ""] if prompt else [_SAMPLE_RANGE.sub("", lines[0], count=1)]
    # A file that was cut from a list opens with its own id.
    if lines and re.search(r"\d", name) and not name.isdigit():
        lines[0] = re.sub(rf"^{re.escape(name)}(\.\w+)?[\s:|,]+", "", lines[0], flags=re.IGNORECASE)
    text = " ".join(lines)
    is_timed = len(lines) > 1 and sum(bool(_CLOCK_LINE.fullmatch(line)) for line in lines) >= max(2, len(lines) / 3)
    if is_timed or _MARKUP.match(text) or AUDIO_NAME.search(text) or any(map(_DATA.search, lines)):
        return Utterance(1).malformed("the file holds markup, times or other data, and not plain words")
    return Utterance(1, text)


def table_utterances(path: Path, lines: list[str]) -> list[Utterance]:
    """A table about one recording, which has times and text and so needs no column for audio."""
    table = read_table(path, FIELDS, ["start", "end", "text"])
    values = field_values(table.frame, table.columns, ())
    traits = [values[field] for field in _FIELDS]
    rows = zip(table.lines, seconds(values["start"]), seconds(values["end"]), *traits, strict=True)
    utterances = [Utterance(line).malformed(fault) for line, fault, _ in table.malformed]
    for line, start, end, *cells in rows:
        utterance = Utterance(line, start=start, end=end, **dict(zip(_FIELDS, cells, strict=True)))
        utterances.append(utterance.malformed("its times are not a span") if None in (start, end) else utterance)
    return utterances


def json_utterances(path: Path, lines: list[str]) -> list[Utterance]:
    """An object with keys such as `text` and `speaker`, as WebDataset keeps beside each clip."""
    with suppress(ValueError, RecursionError):
        value = json.loads("\n".join(lines), parse_int=str, strict=False)
        if isinstance(value, dict):
            cells = {key: without_surrogates(cell).strip() for key, cell in value.items() if isinstance(cell, str)}
            known = {field: cells[key] or None for field, key in match_columns(list(cells), _FIELDS).items()}
            return [Utterance(1)._replace(**known)]  # type: ignore[arg-type]
    return [Utterance(1).malformed("the file is not a JSON object")]
