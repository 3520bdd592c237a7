"""Finds which columns of a list hold the audio, the text and the times: by their headers, or else by their values."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import permutations
from pathlib import Path

import polars as pl

from kencorpus.audio.conversion import shape_of
from kencorpus.audio.sound import MAX_RECORDING_SECONDS
from kencorpus.errors import InputError, counted, name_some
from kencorpus.reports import Finding
from kencorpus.sources.inference.columns import TEXT_FILE, NoTextColumn, ValueKind, kind_of, may_be_names
from kencorpus.sources.listing import notice
from kencorpus.sources.paths import locate
from kencorpus.sources.tables.headers import (
    FIELDS,
    fields_with,
    in_seconds,
    match_columns,
    naming,
    seconds,
    text_headers,
)
from kencorpus.sources.tables.tabular import NoHeader, Table, read_lines, read_table

WORD_FILES = (".wrd", ".ltr")

_ROWS_TRIED = 1000
_COLUMNS_TRIED = 2
_LONGEST_SPEAKER_NUMBER = 4
_FRAME_SAMPLES = 80
_FEWEST_SAMPLES = 8000

_FILES_PROBED = 5
_SLACK_SECONDS = 0.5
_SHARE_IN_PLACE = 0.8
_MOST_COLUMNS_PAIRED = 8
_TWO_TIMES = r"^[\[(\"]*\d[\d.:]*\"?(?:\s*(?:-+>?|–|,|to)\s*|\s+)\"?\d[\d.:]*[\])\"]*$"
_TIME_HEADER = re.compile(r"(?i)start|begin|onset|offset|stop|(?<![a-z])end")


def read_columns(path: Path, named: Mapping[str, str], quoted: bool, cells: pl.DataFrame | None) -> Table:
    """The list, with a column for its audio, its text and each `named` field. A blank name means no column."""
    fields = fields_with(named)
    required = ["text", *(field for field, header in named.items() if header)]
    read = partial(read_table, path, quoted=quoted, cells=cells)
    try:
        table = read(fields, ["audio", *required])
    except NoHeader as error:
        with suppress(NoHeader):
            table = read(fields, ["id", *required])
            if "audio" not in named and _names_files(table.field("id"), path):
                return replace(table, columns={**table.columns, "audio": table.columns["id"]})
        with suppress(NoHeader):
            if guessed := _without_header(read(fields, headerless=True), named):
                return guessed
        raise NoHeader(f"{error} {_advice_on_columns(path, error.headers, named, read)}") from error
    if "text" not in named and {"annotation_id", "lead_time"} <= set(table.frame.columns):
        _refuse_drafts(table)
    if "audio_filepath" in table.frame.columns and table.columns.get("language") == "lang" and "language" not in named:
        # In a NeMo manifest `lang` is the prompt, which is sw-KE whatever is spoken.
        return replace(table, columns={field: header for field, header in table.columns.items() if header != "lang"})
    return table


def choose_audio_column(table: Table, named: Mapping[str, str]) -> tuple[Table, list[str | None]]:
    """Of several columns that could name the audio, take the one that leads to the most files."""
    aliases = fields_with(named)["audio"]
    matches = [match_columns(table.frame.columns, {"audio": [alias]}).get("audio") for alias in aliases]
    found: dict[str, list[str | None]] = {}
    for header in dict.fromkeys([table.columns["audio"], *filter(None, matches)]):
        found[header] = locate(table.frame[header].to_list(), table.path.parent, table.path.stem)
        if None not in found[header]:
            break
    header, files = min(found.items(), key=lambda item: item[1].count(None))
    return replace(table, columns={**table.columns, "audio": header}), files


def listed_times(
    table: Table, values: Mapping[str, pl.Series], named: Mapping[str, str]
) -> tuple[pl.DataFrame, set[str]]:
    """`span_start`, `span_end` and `is_bad`, from a start or NeMo's `offset`, with an end or a duration.

    Also gives the fields that have values.
    """
    given = {field for field in ("offset", "start", "end", "duration") if values[field].is_not_null().any()}
    is_onset = table.columns.get("start", "").lower().startswith("onset") and "end" not in given
    if is_onset and "offset" in given:
        # After an onset, the offset is where the sound stops.
        values = {**values, "end": values["offset"]}
        given = given - {"offset"} | {"end"}
    if "start" in named:
        given -= {"offset"}
    first = values["offset" if "offset" in given else "start"]
    by_length = "end" not in given or given >= {"offset", "duration"}
    last = values["duration" if by_length else "end"]
    start = seconds(first)
    end = start + seconds(last) if by_length else seconds(last)
    is_unreadable = first.is_not_null() & (start.is_null() | (last.is_not_null() & end.is_null()))
    is_bad = is_unreadable | (end < start).fill_null(False)
    return pl.DataFrame({"span_start": start, "span_end": end, "is_bad": is_bad}), given


def read_spans(
    table: Table, values: Mapping[str, pl.Series], files: Sequence[str | None], named: Mapping[str, str]
) -> tuple[pl.DataFrame, list[Finding]]:
    """As `listed_times`, but with no times if the rows are whole files."""
    spans, given = listed_times(table, values, named)
    rows = spans.with_columns(file=pl.Series(files, dtype=pl.String), text=values["text"])
    has_ends = bool(given & {"end", "duration"})
    if "offset" in given and (has_ends or not _share_recordings(rows)):
        return spans, []
    if "start" in given and has_ends and _are_spans(rows):
        # If rows share a recording, a row with a blank end would wrongly get all the rest of it.
        is_blank = spans["span_end"].is_null() & rows["file"].is_duplicated() & rows["file"].is_not_null()
        return spans.with_columns(is_bad=pl.col("is_bad") | is_blank), []
    whole = spans.clear(spans.height).with_columns(is_bad=False)
    if named.get("start") == "":
        return whole, []
    return whole, _unused_times(table, rows, were_probed="start" in given and has_ends)


def header_notices(table: Table, named: Mapping[str, str]) -> list[Finding]:
    has_header = table.frame.columns[0] != "1"
    if has_header or table.columns == named or table.columns["text"].endswith(WORD_FILES):
        return []
    in_order = sorted(table.columns.items(), key=lambda pair: pair[1])
    reading = ", ".join(f"{header} as {field}" for field, header in in_order)
    message = f"{table.path.name} has no header, so kencorpus guessed its columns. It read column {reading}."
    remedy = (
        "To confirm the columns, or to correct them by changing the numbers, "
        f"run `kencorpus build SOURCE -o OUT {naming(**dict(in_order))}`."
    )
    return [notice("no_header", 1, message, remedy)]


def _refuse_drafts(table: Table) -> None:
    """Label Studio exports the text that a task began with beside the one that was typed."""
    texts = [header for header in text_headers(table.frame.columns) if header != "label"]
    if len(texts) > 1:
        choices = " or ".join(naming(text=header) for header in texts)
        raise InputError(f"{table.path} has several columns of text, and one may be a draft. Add {choices}.")


def _names_files(values: pl.Series, path: Path) -> bool:
    """Whether these are names of audio files without their extension. A partial download has only some of them."""
    return any(locate(values.to_list(), path.parent, path.stem))


def _without_header(table: Table, named: Mapping[str, str]) -> Table | None:
    """Identify the columns of a list such as `path|text|speaker` by their values."""
    frame = table.frame
    columns = {field: header for field, header in named.items() if header}
    if table.is_json or frame.is_empty() or any(header not in frame.columns for header in columns.values()):
        return None
    kinds = {values.name: kind_of(values) for values in frame if values.name not in columns.values()}
    if "audio" not in {*columns, *kinds.values()} and "1" in kinds and _starts_with_ids(table):
        kinds["1"] = "audio"
    for field in ("audio", "split", "language", "gender", "duration"):
        if len(headers := _of_kind(kinds, field)) == 1 and field not in named:
            columns[field] = headers[0]
    if "audio" not in columns:
        return None
    if "text" not in columns:
        if fairseq := _with_fairseq_words(table, kinds):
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


def _starts_with_ids(table: Table) -> bool:
    """Whether the first column names audio files, and its first cell is one of them and not a header."""
    ids = table.frame["1"].head(_ROWS_TRIED)
    files = locate(ids.to_list(), table.path.parent)
    first_row = [cell or "" for cell in table.frame.row(0)]
    is_header = not files[0] and (match_columns(first_row, FIELDS) or not re.search(r"\d", first_row[0]))
    return ids.is_unique().all() and sum(map(bool, files)) > len(ids) / 2 and not is_header


def _of_kind(kinds: Mapping[str, ValueKind], *wanted: ValueKind) -> list[str]:
    return [header for header, kind in kinds.items() if kind in wanted]


def _with_fairseq_words(table: Table, kinds: Mapping[str, str]) -> Table | None:
    """The list with its words, in a column named for their file, or None if the list is not fairseq's.

    Such a list has the audio's folder, then lines of `file<TAB>samples`. The words are in a file beside it.
    """
    words_file = next((path for path in map(table.path.with_suffix, WORD_FILES) if path.is_file()), None)
    if not words_file or kinds != {"1": "audio", "2": "number"}:
        return None
    lines = "\n".join(read_lines(words_file)[0]).removesuffix("\n").split("\n")
    rows = table.frame.height + len(table.malformed)
    # The two files are paired by line, so one line too many or too few would shift every label after it.
    if table.malformed or len(lines) < rows or any(map(str.strip, lines[rows:])):
        raise InputError(
            f"{table.path} lists {counted(rows, 'clip')}, and {words_file.name} has {counted(len(lines), 'line')}. "
            "Each clip needs one line in each file: its path and length in the first, and its transcript in the second."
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


def _text_column(table: Table, kinds: Mapping[str, ValueKind]) -> str:
    frame = table.frame
    files = [header for header in _of_kind(kinds, "path") if frame[header].str.contains(TEXT_FILE).all()]
    sentences = _of_kind(kinds, "text")
    varied = [header for header in sentences if not _repeats(frame[header])]
    headers = varied or files or sentences or _of_kind(kinds, "word")
    # LJSpeech's second text column repeats the first, with its numbers spelled out.
    letters = [frame[header].str.to_lowercase().str.replace_all(r"\W", "") for header in headers]
    are_names = any(may_be_names(frame[name]) for name in headers)
    if headers and not are_names and all((letters[0] == other).sum() >= frame.height / 2 for other in letters[1:]):
        return headers[0]
    if not headers:
        raise NoTextColumn(
            f"{table.path} has no header and no column of transcripts. Add such a column. If it is a fairseq list, "
            f"with a file and a length in each row, put the transcripts in {table.path.stem}.wrd, one on each line."
        )
    choices = " or ".join(f"{naming(text=name)} ({frame[name].drop_nulls()[0]!r:.40})" for name in headers[:4])
    raise NoTextColumn(
        f"{table.path} has no header, and it is not clear which column has the transcripts. Add {choices}."
    )


def _repeats(values: pl.Series) -> bool:
    return values.n_unique() <= len(values) / 2


def _may_be_speakers(values: pl.Series, kind: ValueKind, texts: pl.Series) -> bool:
    """Rules out row numbers, sentence numbers, lengths in samples and second transcripts."""
    if kind == "number":
        # FLEURS's lengths are whole frames, so they repeat.
        numbers = values.cast(pl.Int64, strict=False).drop_nulls()
        if len(numbers) and ((numbers % _FRAME_SAMPLES == 0) & (numbers >= _FEWEST_SAMPLES)).all():
            return False
        is_short = (values.str.len_chars() <= _LONGEST_SPEAKER_NUMBER).all()
        says_several = pl.DataFrame([values, texts]).n_unique() > values.n_unique()
        return (_repeats(values) and says_several) or (is_short and values.name != "1")
    return kind in ("word", "code") or (kind == "text" and _repeats(values))


def _advice_on_columns(path: Path, headers: list[str], named: Mapping[str, str], read: Callable[..., Table]) -> str:
    """The options that would read the list, with the columns that look likeliest."""
    frame = pl.DataFrame()
    with suppress(InputError):
        frame = read({header: [header] for header in headers if header}).frame
    if frame.width < 2 or frame.is_empty():
        return "A list needs a column of audio files and one of text, under a header such as audio,text."
    found = match_columns(frame.columns, fields_with(named))
    if wrong := [field for field, header in named.items() if header and field not in {*found, "audio", "text"}]:
        return f"Correct or remove the option {naming(**{wrong[0]: named[wrong[0]]})}."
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
        holds = "the names of audio files in its folder" if lacking[0] == "audio" else "words"
        return f"None of them holds {holds}. Add such a column, or name one with --column {lacking[0]}=NAME."
    return f"Name the right columns, as in {naming(**likely)}, or with columns={{...}} in Python."


def _share_recordings(rows: pl.DataFrame) -> bool:
    """Whether most rows share their file with rows that have a different text."""
    found = rows.drop_nulls("file")
    return found.filter(pl.col("text").n_unique().over("file") > 1).height > found.height / 2


def _are_spans(rows: pl.DataFrame) -> bool:
    """Whether the times lie in the listed files. Clips that are already cut often keep their original times."""
    times = rows.select("file", "span_start", "span_end").drop_nulls(["file", "span_start"])
    times = times.unique(["file", "span_start"], maintain_order=True)
    probed = times.drop_nulls().head(_FILES_PROBED)
    return bool(times["file"].is_duplicated().any()) or any(_is_longer_than_span(*row) for row in probed.iter_rows())


def _is_longer_than_span(file: str, start: float, end: float) -> bool:
    length = shape_of(file).seconds
    return end - _SLACK_SECONDS < length > end - start + _SLACK_SECONDS


def _unused_times(table: Table, rows: pl.DataFrame, were_probed: bool) -> list[Finding]:
    """Refuse rows that share a recording and seem to have times. For other rows, warn that times were not used."""
    taken = [header for field, header in table.columns.items() if field not in ("offset", "start", "end", "duration")]
    free = [values for values in table.frame if values.name not in taken]
    numbers = [values.name for values in free if kind_of(values) in ("number", "duration")]
    hinted = list(filter(_TIME_HEADER.search, numbers))
    if _share_recordings(rows):
        ranges = [values.name for values in free if values.str.contains(_TWO_TIMES).sum() > len(values) / 2]
        if hinted or ranges or len(numbers) > 1:
            raise InputError(
                f"Several rows of {table.path} name the same audio file, and it is not clear where each row starts and "
                f"ends. The times may be in these columns: {name_some(dict.fromkeys(numbers + ranges))}. "
                f"{_advice_on_times(table, numbers, rows['file'])} "
                f"If each row is a whole file, add {naming(start='')} (with nothing after the = sign)."
            )
    if not hinted or were_probed:
        return []
    message = f"The times under {name_some(hinted)} in {table.path.name} were not used, so each clip is a whole file."
    remedy = (
        "To cut the audio at these times, write them in seconds, in two columns called start and end. "
        "Then run `kencorpus build SOURCE -o OUT --column start=start --column end=end`."
    )
    return [notice("unused_times", len(hinted), message, remedy)]


def _advice_on_times(table: Table, numbers: list[str], files: pl.Series) -> str:
    """Suggest two columns only if they give spans that follow one another inside their recording."""
    file = files.drop_nulls().mode().sort()[0]
    rows = table.frame.filter(files == file)
    length = shape_of(file).seconds or MAX_RECORDING_SECONDS
    for field in ("end", "duration"):
        for first, last in permutations(numbers[:_MOST_COLUMNS_PAIRED], 2):
            start, other = (seconds(in_seconds(rows[header], header)) for header in (first, last))
            spans = pl.DataFrame({"start": start, "end": other if field == "end" else start + other}).sort("start")
            limit = pl.col("start").shift(-1).fill_null(length) + _SLACK_SECONDS
            is_in_place = (pl.col("start") < pl.col("end")) & (pl.col("end") <= limit)
            if start.is_unique().all() and spans.select(is_in_place.mean() > _SHARE_IN_PLACE).item():
                return f"If these are right, add {naming(start=first, **{field: last})}."
    return "Write each row's times in seconds, in two columns called start and end."
