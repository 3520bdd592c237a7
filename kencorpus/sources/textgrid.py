"""Praat's TextGrid files, long or short. Only interval tiers hold utterances."""

import re
from collections.abc import Iterator
from pathlib import Path

from kencorpus.errors import InputError
from kencorpus.sources.utterances import Utterance

_DECLARED_SIZE = re.compile(r'"IntervalTier"\n(?:.*\n){3}\D*(\d+)')
_EXPONENT = re.compile(r"^((?:xm(?:in|ax) ?= ?)?)(\d[\d.]*e-\d+)$", re.MULTILINE)


def textgrid_utterances(path: Path, lines: list[str]) -> Iterator[Utterance]:
    from praatio.utilities.errors import PraatioException
    from praatio.utilities.textgrid_io import parseTextgridStr

    # praatio counts on one blank line, after the second, and on plain decimals.
    lines = [line.strip() for line in lines if line.strip()]
    text = "\n".join([*lines[:2], "", *lines[2:], ""])
    text = _EXPONENT.sub(lambda found: f"{found[1]}{float(found[2]):f}", text)
    damaged = InputError(f"{path} is cut short or is no TextGrid. Save it from Praat as a text file, or move it away.")
    try:
        tiers = [tier for tier in parseTextgridStr(text, True)["tiers"] if tier["class"] == "IntervalTier"]
        intervals = [
            Utterance(number, label, start=float(start), end=float(end), tier=tier["name"])
            for tier in tiers
            for number, (start, end, label) in enumerate(tier["entries"], 1)
        ]
    except (PraatioException, ValueError, LookupError, AttributeError) as error:
        raise damaged from error
    # praatio stops in silence where a file does.
    if len(intervals) < sum(map(int, _DECLARED_SIZE.findall(text))):
        raise damaged
    return (interval for interval in intervals if interval.text)
