"""fairseq's lists: a line with the audio's folder, then `file<TAB>samples`, and the words in a file beside it."""

from collections.abc import Mapping
from dataclasses import replace

import polars as pl

from kencorpus.errors import InputError, counted
from kencorpus.tables.tabular import Table, read_lines

WORD_FILES = (".wrd", ".ltr")


def with_fairseq_words(table: Table, kinds: Mapping[str, str]) -> Table | None:
    """The list with its words, in a column named for their file, or None if it is not fairseq's."""
    words_file = next((path for path in map(table.path.with_suffix, WORD_FILES) if path.is_file()), None)
    if not words_file or kinds != {"1": "audio", "2": "number"}:
        return None
    lines = "\n".join(read_lines(words_file)[0]).removesuffix("\n").split("\n")
    rows = table.frame.height + len(table.malformed)
    # Only their order pairs the two files, so one line too many or too few would shift every label after it.
    if table.malformed or len(lines) < rows or any(map(str.strip, lines[rows:])):
        raise InputError(
            f"{table.path} lists {counted(rows, 'clip')}, and {words_file.name} has {counted(len(lines), 'line')}. "
            "Give each clip one line in both: its file and length in the first, and its words in the second."
        )
    words = pl.Series(words_file.name, lines[:rows])
    if words_file.suffix == ".ltr":
        words = words.str.replace_all(r"\s", "").str.replace_all("|", " ", literal=True)
    above = [line.strip() for line in read_lines(table.path)[0][: table.lines[0] - 1] if line.strip()]
    files = table.frame["1"]
    if above:
        files = above[-1] + "/" + files
    frame = pl.DataFrame([files.alias("1"), words.str.strip_chars().replace("", None)])
    return replace(table, frame=frame, columns={"audio": "1", "text": words.name})
