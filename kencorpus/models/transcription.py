"""Text for audio that has no labels."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import polars as pl

from kencorpus import audio
from kencorpus.audio import is_audio_name
from kencorpus.audio.sound import Floats
from kencorpus.base.files import PathLike, user_path
from kencorpus.base.outputs import check_output, write_output
from kencorpus.base.progress import progress
from kencorpus.errors import InputError
from kencorpus.models.devices import freeing_memory
from kencorpus.models.families import family_of
from kencorpus.models.interfaces import Decoding
from kencorpus.models.records import json_lines, locate
from kencorpus.sources.paths import files_under
from kencorpus.sources.reader import each_source
from kencorpus.sources.tables.tabular import manifest_rows


@dataclass
class Transcription:
    """One clip's text, or the `error` that kept its audio from being read."""

    id: str
    audio_filepath: str
    offset: float | None = None
    duration: float | None = None
    pred_text: str | None = None
    error: str | None = None


@freeing_memory
def transcribe(
    sources: PathLike | Sequence[PathLike],
    model: PathLike,
    output: PathLike | None = None,
    *,
    context: str | Sequence[int] | None = None,
    prompt: str | None = None,
    decoder: str | None = None,
    batch_size: int = 8,
    device: str = "auto",
) -> list[Transcription]:
    """Transcribe audio files, folders of them and manifests, in order. One bad file does not stop the others.

    Args:
        output: A file of JSON lines to write. An existing file is replaced only if it is an unedited earlier output.
        model, context, prompt, decoder, batch_size, device: As in `evaluate`.
    """
    if output is not None:
        check_output(output)
    clips = [clip for source in each_source(sources) for clip in _clips_in(user_path(source))]
    located = locate(model)
    asked = Decoding([context] if context else [], prompt, device=device, decoder=decoder)
    loaded = family_of(located).decoders(located, asked)[0]
    readable: list[Transcription] = []
    with progress("Transcribing", len(clips)) as advance:
        for index, transcript in enumerate(loaded.transcribe(_load(clips, readable), batch_size)):
            readable[index].pred_text = transcript.text
            advance(1)
    if output is not None:
        rows = ({key: value for key, value in asdict(clip).items() if value is not None} for clip in clips)
        write_output(output, json_lines(rows))
    return clips


def _clips_in(source: Path) -> list[Transcription]:
    if not source.exists():
        raise InputError(f"There is no {source}. Name audio files, folders of them or manifests.")
    if source.suffix.lower() in (".jsonl", ".json") and source.is_file():
        return _listed_in(source)
    files = [source] if source.is_file() else [source / name for name in files_under(source) if is_audio_name(name)]
    if not files:
        raise InputError(f"{source} has no file with an audio extension, such as .wav. Name each audio file.")
    return [Transcription(str(path), str(path.absolute())) for path in files]


def _listed_in(manifest: Path) -> list[Transcription]:
    rows = manifest_rows(manifest)
    if rows["audio"].is_null().all():
        raise InputError(f"{manifest} has no row with an audio_filepath, so it is not a manifest.")
    name = pl.coalesce("id", "audio_filepath", pl.lit(""))
    rows = rows.select(name, pl.col("audio").fill_null(""), "offset", "duration")
    return [Transcription(*row) for row in rows.iter_rows()]


def _load(clips: list[Transcription], readable: list[Transcription]) -> Iterator[Floats]:
    for clip in clips:
        span = () if clip.offset is None else (clip.offset, clip.duration)
        try:
            samples = audio.load(clip.audio_filepath, *span)
        except InputError as error:
            clip.error = str(error)
            continue
        clip.duration = len(samples) / audio.SAMPLE_RATE
        readable.append(clip)
        yield samples
