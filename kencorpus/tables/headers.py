"""Matches a file's headers to the fields that they mean."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

# Our name for each column, with the headers that mean it, the best first.
Fields = Mapping[str, Sequence[str]]

MAX_COLUMNS = 1000


def header_key(header: str) -> str:
    """A header with case, spacing and punctuation set aside.

    >>> header_key(" Speaker ID"), header_key("Duration (s)")
    ('speakerid', 'durations')
    """
    return re.sub(r"[\W_]", "", header).casefold()


def match_columns(headers: Sequence[str], fields: Fields) -> dict[str, str]:
    """A header with a note in brackets counts only where no plain one does, and no other has the same start.

    >>> match_columns(["Text (English)", "Text (Swahili)", "Speaker (id)"], {"text": ["text"], "who": ["speaker"]})
    {'who': 'Speaker (id)'}
    """
    plain = {header_key(header): header for header in reversed(headers)}
    starts = [header_key(re.sub(r"\([^()]*\)|\[[^][]*\]", "", header)) for header in headers]
    counts = Counter(starts)
    noted = {start: header for start, header in zip(starts, headers, strict=True) if counts[start] == 1}
    matches = {
        name: [by_key[key] for by_key in (plain, noted) for key in map(header_key, names) if key in by_key]
        for name, names in fields.items()
    }
    return {name: found[0] for name, found in matches.items() if found}
