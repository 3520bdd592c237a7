"""Which column of a list is which: by its header, or with none, by what it holds.

fairseq's lists: a line with the audio's folder, then `file<TAB>samples`, and the words in a file beside it.
"""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import polars as pl

from kencorpus.errors import InputError, counted
from kencorpus.sources.inference.columns import TEXT_FILE, Kind, NoTextColumn, kind_of
from kencorpus.sources.paths import locate
from kencorpus.sources.tables.headers import FIELDS, fields_with, match_columns, naming
from kencorpus.sources.tables.tabular import NoHeader, Table, read_lines, read_table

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


_ROWS_TRIED = 1000
_COLUMNS_TRIED = 2
_LONGEST_SPEAKER_NUMBER = 4
_FRAME_SAMPLES = 80
_FEWEST_SAMPLES = 8000


def read_columns(path: Path, named: Mapping[str, str], quoted: bool) -> Table:
    """The list, with a column for its audio, its text and each `named` field. A blank name is no column."""
    fields = fields_with(named)
    required = ["text", *(field for field, header in named.items() if header)]
    try:
        table = read_table(path, fields, ["audio", *required], quoted=quoted)
    except NoHeader as error:
        with suppress(NoHeader):
            table = read_table(path, fields, ["id", *required], quoted=quoted)
            if "audio" not in named and _names_files(table.field("id"), path):
                return replace(table, columns={**table.columns, "audio": table.columns["id"]})
        with suppress(NoHeader):
            if guessed := _without_header(read_table(path, fields, quoted=quoted, headerless=True), named):
                return guessed
        raise NoHeader(f"{error} {_advice(path, error.headers, named, quoted)}") from error
    if "audio_filepath" in table.frame.columns and table.columns.get("language") == "lang" and "language" not in named:
        # In a NeMo manifest `lang` is the prompt, which is sw-KE whatever is spoken.
        return replace(table, columns={field: header for field, header in table.columns.items() if header != "lang"})
    return table


def has_header(table: Table) -> bool:
    return table.frame.columns[0] != "1"


def _names_files(values: pl.Series, path: Path) -> bool:
    """Whether these are names of audio files without their extension. A partial download has only some of them."""
    return any(locate(values.to_list(), path.parent, path.stem))


def _advice(path: Path, headers: list[str], named: Mapping[str, str], quoted: bool) -> str:
    """The options that would read the list, with the columns that look likeliest."""
    frame = pl.DataFrame()
    with suppress(InputError):
        frame = read_table(path, {header: [header] for header in headers if header}, quoted=quoted).frame
    if frame.width < 2 or frame.is_empty():
        return "A list needs a column of audio files and one of text, under a header such as audio,text."
    found = match_columns(frame.columns, fields_with(named))
    if wrong := [field for field, header in named.items() if header and field not in {*found, "audio", "text"}]:
        return f"Correct or leave out {naming(**{wrong[0]: named[wrong[0]]})}."
    taken = [header for field, header in found.items() if field != "id"]
    kinds = {values.name: kind_of(values) for values in frame if values.name not in taken}
    likely = {}
    if "audio" not in found:
        ids = _of_kind(kinds, "code", "path", "number", "word")[:_COLUMNS_TRIED]
        by_id = (name for name in ids if _names_files(frame[name], path))
        likely["audio"] = next(iter(_of_kind(kinds, "audio") or by_id), "")
    if "text" not in found:
        wordy = _of_kind(kinds, "text") or _of_kind(kinds, "word", "path")
        likely["text"] = next((name for name in wordy if name != likely.get("audio")), "")
    if lacking := [field for field, header in likely.items() if not header]:
        holds = "names of audio files that are beside it" if lacking[0] == "audio" else "words"
        return f"None of them holds {holds}. Add such a column, or name one with --column {lacking[0]}=NAME."
    return f"Name the right ones, as in {naming(**likely)}, or with columns={{...}} in Python."


def _of_kind(kinds: Mapping[str, Kind], *wanted: Kind) -> list[str]:
    return [header for header, kind in kinds.items() if kind in wanted]


def _without_header(table: Table, named: Mapping[str, str]) -> Table | None:
    """Tell the columns of a list like `path|text|speaker` apart by what they hold."""
    frame = table.frame
    columns = {field: header for field, header in named.items() if header}
    if table.is_json or frame.is_empty() or any(header not in frame.columns for header in columns.values()):
        return None
    kinds = {values.name: kind_of(values) for values in frame if values.name not in columns.values()}
    if "audio" not in {*columns, *kinds.values()} and "1" in kinds and _opens_with_ids(table):
        kinds["1"] = "audio"
    for field in ("audio", "split", "language", "gender", "duration"):
        if len(headers := _of_kind(kinds, field)) == 1 and field not in named:
            columns[field] = headers[0]
    if "audio" not in columns:
        return None
    if "text" not in columns:
        if fairseq := with_fairseq_words(table, kinds):
            return fairseq
        columns["text"] = _text_column(table, kinds)
    speakers = [
        header
        for header, kind in kinds.items()
        if header not in columns.values() and _may_be_speakers(frame[header], kind, frame[columns["text"]])
    ]
    if len(speakers) == 1 and "speaker" not in named:
        columns["speaker"] = speakers[0]
    return replace(table, columns=columns)


def _opens_with_ids(table: Table) -> bool:
    """Whether the first column names audio files, and its first cell is one of them and not a header."""
    ids = table.frame["1"].head(_ROWS_TRIED)
    files = locate(ids.to_list(), table.path.parent)
    first_row = [cell or "" for cell in table.frame.row(0)]
    is_header = not files[0] and (match_columns(first_row, FIELDS) or not re.search(r"\d", first_row[0]))
    return ids.is_unique().all() and sum(map(bool, files)) > len(ids) / 2 and not is_header


def _text_column(table: Table, kinds: Mapping[str, Kind]) -> str:
    frame = table.frame
    files = [header for header in _of_kind(kinds, "path") if frame[header].str.contains(TEXT_FILE).all()]
    sentences = _of_kind(kinds, "text")
    varied = [header for header in sentences if not _repeats(frame[header])]
    headers = varied or files or sentences or _of_kind(kinds, "word")
    # LJSpeech's second text is the first again, with its numbers spelt out.
    letters = [frame[header].str.to_lowercase().str.replace_all(r"\W", "") for header in headers]
    # Single words that recur or are capitalized may as well be speakers.
    may_be_names = any(
        kinds[name] == "word" and (_repeats(frame[name]) or frame[name].str.contains(r"^\p{Lu}").all())
        for name in headers
    )
    if headers and not may_be_names and all((letters[0] == other).sum() >= frame.height / 2 for other in letters[1:]):
        return headers[0]
    if not headers:
        raise NoTextColumn(
            f"{table.path} has no header, and no column of words. Add one. If its rows are a file and its length, "
            f"as fairseq's are, put each row's words on a line of {table.path.stem}.wrd."
        )
    choices = " or ".join(f"{naming(text=name)} ({frame[name].drop_nulls()[0]!r:.40})" for name in headers[:4])
    raise NoTextColumn(f"{table.path} has no header, and which column is the text is not clear. Choose {choices}.")


def _repeats(values: pl.Series) -> bool:
    return values.n_unique() <= len(values) / 2


def _may_be_speakers(values: pl.Series, kind: Kind, texts: pl.Series) -> bool:
    """The number of a row or a sentence, a length in samples or a second transcript is no speaker."""
    if kind == "number":
        # FLEURS's lengths are whole frames, so they repeat.
        numbers = values.cast(pl.Int64, strict=False).drop_nulls()
        if len(numbers) and ((numbers % _FRAME_SAMPLES == 0) & (numbers >= _FEWEST_SAMPLES)).all():
            return False
        is_short = (values.str.len_chars() <= _LONGEST_SPEAKER_NUMBER).all()
        says_several = pl.DataFrame([values, texts]).n_unique() > values.n_unique()
        return (_repeats(values) and says_several) or (is_short and values.name != "1")
    return kind in ("word", "code") or (kind == "text" and _repeats(values))
