"""Festival's prompt lists, such as `txt.done.data`: `( u1 "mvua inanyesha" )`."""

import re

from kencorpus.sources.utterances import Utterance

_PROMPT = re.compile(r'\(\s*([^\s"()]+)\s*"(.*)"\s*\)')


def festival_utterance(number: int, line: str) -> Utterance | None:
    r"""
    >>> festival_utterance(1, r'( u1 "alisema \"ndiyo\"" )').text
    'alisema "ndiyo"'
    """
    found = _PROMPT.fullmatch(line)
    return found and Utterance(number, re.sub(r'\\(["\\])', r"\1", found[2]).strip(), recording=found[1])
