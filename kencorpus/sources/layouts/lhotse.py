"""Reads Lhotse's cuts, or its supervisions with their recordings. Each supervision is a row."""

import gzip
import json
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from kencorpus.base.files import MAX_TEXT_FILE_BYTES, read_text, without_surrogates
from kencorpus.errors import InputError
from kencorpus.sources.layouts.transcript_files import with_audio
from kencorpus.sources.layouts.transcripts import as_listing
from kencorpus.sources.listing import Listing, Reading, ReadOptions, Utterance
from kencorpus.sources.paths import Recordings, files_under
from kencorpus.sources.tables.tabular import read_lines

_SUFFIXES = (".jsonl", ".json", ".jsonl.gz", ".json.gz")
_OPENING_BYTES = 16_384
_CUT = re.compile(r'"supervisions":\s*\[')
_SUPERVISION = re.compile(r'"recording_id":.*"channel":', re.DOTALL)
_WHOLE_WITHIN_SECONDS = 0.001


def lhotse_manifests(root: Path, files: list[str]) -> list[str]:
    """The files of cuts or, if there are none, the files of supervisions."""
    likely = [name for name in files if name.lower().endswith(_SUFFIXES)]
    if len(likely) > 200:
        likely = [name for name in likely if re.search("cuts|supervisions", name)]
    openings = {name: _text(root / name, _OPENING_BYTES) for name in likely}
    cuts = [name for name in likely if _CUT.search(openings[name])]
    return cuts or [name for name in likely if "supervisions" in name and _SUPERVISION.search(openings[name])]


def read_lhotse(root: Path, names: list[str], options: ReadOptions) -> Listing:
    if options.columns:
        raise InputError(f"{root} holds Lhotse's manifests, which have no columns to name. Remove the option --column.")
    recordings = Recordings(root, files_under(root))
    files = [with_audio(name, list(_utterances(root / name)), None, recordings) for name in names]
    listing = as_listing(files, has_channel_positions=True)
    return replace(listing, readings=(Reading("Lhotse manifests", "the supervisions", "the supervisions"),))


def _text(path: Path, first_bytes: int | None = None) -> str:
    if path.suffix.lower() != ".gz":
        return read_text(path, first_bytes) if first_bytes else "\n".join(read_lines(path)[0])
    try:
        with gzip.open(path) as file:
            content = file.read(first_bytes or MAX_TEXT_FILE_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(
            f"{path} is cut short or damaged ({error}). Download it again, or move it out of the source."
        ) from error
    if len(content) > MAX_TEXT_FILE_BYTES:
        raise InputError(f"{path} is over 2 GB when unpacked, which is too large. Split it into several files.")
    return content.decode(errors="replace")


def _utterances(path: Path) -> Iterator[Utterance]:
    beside = path.with_name(path.name.replace("supervisions", "recordings"))
    recordings = {}
    if beside != path and beside.is_file():
        recordings = {value.get("id"): value for _, value in _objects(beside) if isinstance(value, dict)}
    for number, value in _objects(path):
        try:
            if "recording_id" in value:
                found = [_utterance(number, value, recordings.get(value["recording_id"], {}), {})]
            else:
                recording = value.get("recording", {})
                found = [_utterance(number, each, recording, value) for each in value["supervisions"]]
            yield from found or [Utterance(number, id=str(value["id"]))]
        except (LookupError, TypeError, ValueError, AttributeError):
            yield Utterance(number).malformed("it is neither a supervision nor a cut of one recording")


def _objects(path: Path) -> Iterator[tuple[int, Any]]:
    """Each line's number and JSON value, which is None if it is not JSON. An old manifest is one array."""
    text = _text(path)
    with suppress(ValueError):
        if text.lstrip().startswith("["):
            yield from enumerate(json.loads(text), 1)
            return
    for number, line in enumerate(text.split("\n"), 1):
        try:
            if line.strip():
                yield number, json.loads(line)
        except (ValueError, RecursionError):
            yield number, None


def _utterance(number: int, supervision: dict[str, Any], recording: dict[str, Any], cut: dict[str, Any]) -> Utterance:
    known = {**supervision, **supervision.get("custom", {})}
    known = {key: without_surrogates(str(value)) for key, value in known.items() if value is not None}
    sources = recording.get("sources") or [{"type": "file", "source": supervision["recording_id"]}]
    # A cut of one channel is loaded from that channel, whatever its supervisions say.
    channels = cut["channel"] if isinstance(cut.get("channel"), int) else supervision.get("channel", cut.get("channel"))
    source, channel = _source_and_channel(sources, channels if isinstance(channels, list) else [channels])
    start = float(cut["start"] if cut else 0) + float(supervision["start"])
    end = start + float(supervision["duration"])
    is_whole = start == 0 and abs(end - float(recording.get("duration", -1))) < _WHOLE_WITHIN_SECONDS
    utterance = Utterance(
        number,
        known.get("raw_text", known.get("text")),
        recording=without_surrogates(source["source"]) if source["type"] == "file" else None,
        channel=None if channel is None else str(channel),
        start=None if is_whole else start,
        end=None if is_whole else end,
        id=known["id"],
        speaker=known.get("speaker"),
        gender=known.get("gender"),
        language=known.get("language"),
    )
    if source["type"] != "file":
        note = f"its audio is a {source['type']} source, and only files are read; save it with Lhotse's save_audios"
        return utterance._replace(fault="missing_audio", note=note)
    if any(each["name"] != "Resample" for each in recording.get("transforms") or ()):
        return utterance._replace(fault="skipped_by_source", note="it is an augmented copy of a recording")
    return utterance


def _source_and_channel(sources: list[dict[str, Any]], channels: list[Any]) -> tuple[dict[str, Any], int | None]:
    """The file with the first of these channels, and its position there. None if all of the file's are wanted."""
    for source in sources:
        if wanted := [place for place, channel in enumerate(source.get("channels", ())) if channel in channels]:
            return source, None if len(wanted) == len(source["channels"]) else wanted[0]
    if "channels" in sources[0] and channels != [None]:
        raise ValueError("the recording has no such channel")
    # Without its recording, nothing says whether channel 0 is one of several.
    return sources[0], channels[0] or None
