"""A folder of audio with a CSV, TSV or JSON-lines list. NeMo manifests are such lists.

The stretch of its file that a list's row means, where that is not the whole file.

What the build beside a manifest knows: which labels were edited since, and which rows had left the split.
"""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import permutations
from pathlib import Path

import polars as pl

from kencorpus.audio import is_audio_name
from kencorpus.audio.decoding import decode
from kencorpus.audio.payloads import file_payload
from kencorpus.audio.sound import MAX_RECORDING_SECONDS, AudioFault
from kencorpus.errors import InputError, counted, name_some
from kencorpus.ledgers.built import REMOVED_EARLIER, StoredBuild
from kencorpus.ledgers.schema import TRAIN
from kencorpus.ledgers.split_names import split_of_path
from kencorpus.reports import Finding
from kencorpus.sources.inference.columns import TEXT_FILE, kind_of, with_found_columns
from kencorpus.sources.layouts.list_columns import WORD_FILES, has_header, read_columns
from kencorpus.sources.listing import (
    Listing,
    Reading,
    ReadOptions,
    as_rows,
    encoding_notices,
    first_fault,
    notice,
    rejection,
)
from kencorpus.sources.paths import absent_files, locate
from kencorpus.sources.tables.headers import (
    field_values,
    fields_with,
    file_stem,
    header_key,
    in_seconds,
    match_columns,
    naming,
    plain_fields,
    seconds,
)
from kencorpus.sources.tables.tabular import Table, read_lines


def with_edited_labels(rows: pl.DataFrame, manifest: Path) -> pl.DataFrame:
    """Where a row's `text` is not what the build beside the manifest wrote, it becomes the row's `raw_text`."""
    build = StoredBuild.find(manifest.parent)
    if not (build and build.has_ledger):
        return rows
    clips = build.clip_columns("id", "text")
    written = rows.select("id").join(clips, on="id", how="left", maintain_order="left")
    is_edited = pl.col("text") != written["text"]
    return rows.with_columns(raw_text=pl.when(is_edited).then("text").otherwise("raw_text"))


def with_earlier_removals(listing: Listing, manifest: Path) -> Listing:
    """Scores on a build that is made from this manifest must still tell what its split had lost."""
    build = StoredBuild.find(manifest.parent)
    about = build.manifests.get(manifest.name) if build and build.has_ledger else None
    if not build or not about or about.split == TRAIN:
        return listing
    rows = build.removals(about.split).with_columns(split=pl.lit(about.split), before="reason")
    return listing.with_strays(rows, REMOVED_EARLIER, "the build that this one was made from had left it out")


_FILES_PROBED = 5
_SLACK_SECONDS = 0.5
_SHARE_IN_PLACE = 0.8
_MOST_COLUMNS_PAIRED = 8
_TWO_TIMES = r"^[\[(\"]*\d[\d.:]*\"?(?:\s*(?:-+>?|–|,|to)\s*|\s+)\"?\d[\d.:]*[\])\"]*$"
_HINTS_AT_TIMES = re.compile(r"(?i)start|begin|onset|offset|stop|(?<![a-z])end")


def read_spans(
    table: Table, values: Mapping[str, pl.Series], files: Sequence[str | None], named: Mapping[str, str]
) -> tuple[pl.DataFrame, list[Finding]]:
    """`span_start`, `span_end` and `is_bad`, from a start or NeMo's `offset`, with an end or a duration."""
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
    spans = pl.DataFrame({"span_start": start, "span_end": end, "is_bad": is_bad})
    rows = spans.with_columns(file=pl.Series(files, dtype=pl.String), text=values["text"])
    has_ends = bool(given & {"end", "duration"})
    if "offset" in given and (has_ends or not _is_cut_up(rows)):
        return spans, []
    if "start" in given and has_ends and _are_spans(rows):
        # Among spans of one recording, a row with a blank time would be given all the rest of it.
        is_blank = end.is_null() & rows["file"].is_duplicated() & rows["file"].is_not_null()
        return spans.with_columns(is_bad=is_bad | is_blank), []
    whole = spans.clear(spans.height).with_columns(is_bad=False)
    if named.get("start") == "":
        return whole, []
    return whole, _unused_times(table, rows, were_probed="start" in given and has_ends)


def _is_cut_up(rows: pl.DataFrame) -> bool:
    """Whether most rows share their file with rows of other words."""
    found = rows.drop_nulls("file")
    return found.filter(pl.col("text").n_unique().over("file") > 1).height > found.height / 2


def _unused_times(table: Table, rows: pl.DataFrame, were_probed: bool) -> list[Finding]:
    """Refuses rows that share a recording and may say which part of it each is."""
    taken = [header for field, header in table.columns.items() if field not in ("offset", "start", "end", "duration")]
    free = [values for values in table.frame if values.name not in taken]
    numbers = [values.name for values in free if kind_of(values) in ("number", "duration")]
    hinted = list(filter(_HINTS_AT_TIMES.search, numbers))
    if _is_cut_up(rows):
        ranges = [values.name for values in free if values.str.contains(_TWO_TIMES).sum() > len(values) / 2]
        if hinted or ranges or len(numbers) > 1:
            raise InputError(
                f"Rows of {table.path} share recordings, and it is not clear where each starts and ends. Times may be "
                f"in: {name_some(dict.fromkeys(numbers + ranges))}. {_advice(table, numbers, rows['file'])} "
                f"If each row is a whole file, add {naming(start='')}."
            )
    if not hinted or were_probed:
        return []
    message = f"The times under {name_some(hinted)} in {table.path.name} were not used: each row is a whole file."
    remedy = "To cut by them, write them in seconds and add --column start=NAME --column end=NAME."
    return [notice("unused_times", len(hinted), message, remedy)]


def _advice(table: Table, numbers: list[str], files: pl.Series) -> str:
    """Names two columns only if they give spans that follow one another inside their recording."""
    file = files.drop_nulls().mode().sort()[0]
    rows = table.frame.filter(files == file)
    length = _length(file) or MAX_RECORDING_SECONDS
    for field in ("end", "duration"):
        for first, last in permutations(numbers[:_MOST_COLUMNS_PAIRED], 2):
            start, other = (seconds(in_seconds(rows[header], header)) for header in (first, last))
            spans = pl.DataFrame({"start": start, "end": other if field == "end" else start + other}).sort("start")
            limit = pl.col("start").shift(-1).fill_null(length) + _SLACK_SECONDS
            is_in_place = (pl.col("start") < pl.col("end")) & (pl.col("end") <= limit)
            if start.is_unique().all() and spans.select(is_in_place.mean() > _SHARE_IN_PLACE).item():
                return f"If these are right, add {naming(start=first, **{field: last})}."
    return "Write each row's times in seconds, in two columns called start and end."


def _are_spans(rows: pl.DataFrame) -> bool:
    """Lists of clips that are already cut often keep each one's times in the recording it came from."""
    times = rows.select("file", "span_start", "span_end").drop_nulls(["file", "span_start"])
    times = times.unique(["file", "span_start"], maintain_order=True)
    probed = times.drop_nulls().head(_FILES_PROBED)
    return bool(times["file"].is_duplicated().any()) or any(_holds_more(*row) for row in probed.iter_rows())


def _holds_more(file: str, start: float, end: float) -> bool:
    length = _length(file)
    return end - _SLACK_SECONDS < length > end - start + _SLACK_SECONDS


def _length(file: str) -> float:
    """From the file's header, where it has one that says."""
    import soundfile

    with suppress(soundfile.SoundFileError):
        return float(soundfile.info(file).duration)
    with suppress(AudioFault):
        return decode(file_payload(file), MAX_RECORDING_SECONDS).seconds
    return 0.0


_MANIFEST_ONLY = ("lang", "target_lang", "prompt_mode", "label_policy", "audio_filepath")


def read_list(path: Path, root: Path, options: ReadOptions, *, quoted: bool = True) -> Listing:
    named = options.named
    listed, files = _choose_audio_column(read_columns(path, named, quoted), named)
    table = _with_texts_of_files(listed)
    frame, columns = with_found_columns(table.frame, table.columns, named, path)
    table = replace(table, frame=frame, columns=columns)
    values = field_values(frame, columns, named)
    spans, span_notices = read_spans(table, values, files, named)
    rows = pl.DataFrame([*plain_fields(values), table.lines.alias("source_row"), values["audio"], *spans])
    is_manifest = table.is_json and "audiofilepath" in map(header_key, frame.columns)
    label = values["text"] if "text" in named else frame.get_column("text", default=values["text"])
    rows = rows.with_columns(
        id=pl.coalesce("id", file_stem(pl.col("audio"))),
        text=label.fill_null("") if is_manifest else None,
        listed_path="audio",
        audio_file=pl.Series(files, dtype=pl.String),
        absent_file=absent_files(values["audio"].to_list(), files, path.parent),
    )
    if is_manifest and "text" not in named:
        rows = with_edited_labels(rows, path)
    faults = first_fault(
        (_marked_to_skip(table), "skipped_by_source", None),
        rejection(values["decision"]),
        (pl.col("is_bad"), "malformed_row", "its times are not a span in seconds"),
        (pl.col("audio").is_null(), "missing_audio", "the row names no file"),
        (pl.col("audio_file").is_null(), "missing_audio", "the file " + pl.col("audio").str.head(300) + " is absent"),
    )
    rows = as_rows(rows.with_columns(faults), frame.select(frame[header] for header in _unused(table)))
    name = path.relative_to(root).as_posix()
    rows = pl.concat([rows, _malformed_rows(table)], how="diagonal").sort("source_row")
    rows = rows.with_columns(source_file=pl.lit(name), file_split=pl.lit(split_of_path(name.split("/")), pl.String))
    reading = _reading(table, is_manifest, has_text_files=_names_text_files(listed))
    notices = (*_header_notices(table, named), *span_notices, *encoding_notices(table.encoding, name))
    listing = Listing(rows, notices, is_manifest=is_manifest, readings=(reading,))
    return with_earlier_removals(listing, path) if is_manifest else listing


def _reading(table: Table, is_manifest: bool, has_text_files: bool) -> Reading:
    text = table.columns["text"]
    if text.endswith(WORD_FILES):
        return Reading("fairseq lists", f"the {Path(text).suffix} files")
    reading = Reading.of_columns("a NeMo manifest" if is_manifest else "a list of clips", table.columns)
    return replace(reading, text=f"the files named in {reading.text}") if has_text_files else reading


def _header_notices(table: Table, named: Mapping[str, str]) -> list[Finding]:
    if has_header(table) or table.columns == named or table.columns["text"].endswith(WORD_FILES):
        return []
    in_order = sorted(table.columns.items(), key=lambda pair: pair[1])
    reading = ", ".join(f"{header} as {field}" for field, header in in_order)
    message = f"{table.path.name} has no header, so its columns were read: {reading}."
    return [notice("no_header", 1, message, "If that is wrong, name them by number, as in --column text=2.")]


def _names_text_files(table: Table) -> bool:
    texts = table.field("text")
    return texts.str.contains(TEXT_FILE).sum() > texts.count() / 2


def _with_texts_of_files(table: Table) -> Table:
    """Where the text column names text files, their words. A row whose file is absent keeps its path, to be dropped."""
    if not _names_text_files(table):
        return table
    names = table.field("text")
    files = locate(names.to_list(), table.path.parent, is_wanted=re.compile(TEXT_FILE).search)
    if sum(map(bool, files)) <= names.count() / 2:
        absent = next(name for name, file in zip(names, files, strict=True) if name and not file)
        raise InputError(
            f"{table.path} names text files that are not here, such as {absent:.200}. "
            "Put them where it says, from its own folder, or write each clip's words in their place."
        )
    texts = [_words_in(Path(file)) if file else name for name, file in zip(names, files, strict=True)]
    return replace(table, frame=table.frame.with_columns(pl.Series(table.columns["text"], texts, pl.String)))


def _words_in(file: Path) -> str | None:
    return " ".join(" ".join(read_lines(file)[0]).split()) or None


def _choose_audio_column(table: Table, named: Mapping[str, str]) -> tuple[Table, list[str | None]]:
    """Of several columns that could name the audio, take the one that leads to the most files."""
    aliases = fields_with(named)["audio"]
    matches = [match_columns(table.frame.columns, {"audio": [alias]}).get("audio") for alias in aliases]
    best: tuple[str, list[str | None]] | None = None
    for header in dict.fromkeys([table.columns["audio"], *filter(None, matches)]):
        files = locate(table.frame[header].to_list(), table.path.parent, table.path.stem)
        if best is None or files.count(None) < best[1].count(None):
            best = header, files
        if None not in files:
            break
    header, files = best or (table.columns["audio"], [])
    return replace(table, columns={**table.columns, "audio": header}), files


def _marked_to_skip(table: Table) -> pl.Series:
    """The rows of a NeMo manifest that NeMo itself would never load."""
    skip = ~pl.col("_skipme").str.to_lowercase().is_in(["false", "0"]) if "_skipme" in table.frame else pl.lit(False)
    is_manifest = "audio_filepath" in table.frame and "validation_status" in table.frame
    invalid = pl.col("validation_status") != "pass" if is_manifest else pl.lit(False)
    return table.frame.with_columns(_skip=(skip | invalid).fill_null(False))["_skip"]


def _unused(table: Table) -> list[str]:
    headers = [header for field, header in table.columns.items() if field != "decision"]
    used = set(map(header_key, [*headers, *_MANIFEST_ONLY]))
    return [header for header in table.frame.columns if header_key(header) not in used]


def _malformed_rows(table: Table) -> pl.DataFrame:
    """The line's text is left out, since it may hold personal columns that never leave the source."""
    faults = [(line, fault) for line, fault, _ in table.malformed]
    rows = pl.DataFrame(faults, schema={"source_row": pl.Int64, "audio_note": pl.String}, orient="row")
    names = [next(filter(is_audio_name, re.split(r'[\t,;|"]', text)), None) for _, _, text in table.malformed]
    rows = rows.with_columns(listed_path=pl.Series(names, dtype=pl.String), audio_fault=pl.lit("malformed_row"))
    return as_rows(rows.with_columns(id=file_stem(pl.col("listed_path"))))


def unlisted_notices(rows: pl.DataFrame, root: Path, files: list[str]) -> list[Finding]:
    listed = set(rows["audio_file"].drop_nulls())
    unlisted = [name for name in files if is_audio_name(name) and str(root / name) not in listed]
    message = f"No list names {counted(len(unlisted), 'audio file')} in the folder: {name_some(unlisted, 3)}."
    evidence = pl.DataFrame({"file": unlisted}, schema={"file": pl.String})
    remedy = "List them to include them."
    return [notice("unlisted_audio", len(unlisted), message, remedy, evidence)] if unlisted else []
