"""A source that changes between builds, and a way to tell by ear which of its recordings a build has."""

import shutil
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl
import soundfile

from kencorpus.testing import encoded, voice, wav_bytes
from tests.helpers import manifest

RATE = 16_000
STEMS = ("ber", "koro", "dala", "kiny", "chiemo")
SHORT, LONG = 1.5, 4.0


@cache
def samples_of(number, seconds):
    return voice(seconds, number, RATE)


@cache
def file_of(number, seconds, form):
    samples = samples_of(number, seconds)
    return wav_bytes(samples, RATE) if form == "wav" else encoded(samples, form, RATE)


@dataclass
class Recording:
    number: int  # decides its sound and its words
    speaker: str | None
    split: str | None = "train"
    name: str = ""
    form: str = "wav"
    seconds: float = SHORT
    is_transcribed: bool = True

    @property
    def path(self):
        return f"{self.name or f'c{self.number}'}.{self.form}"

    @property
    def words(self):
        """No other recording has any of them, and all start with one of STEMS."""
        own = "".join("aeioumnkrw"[int(digit)] for digit in f"{self.number:03}")
        return [f"{STEMS[self.number % len(STEMS)]}{own}{last}" for last in "aeio"]


def speakers(count, held_out=1, clips=2, first=0):
    """Speaker `s0` has recordings 0 and 1, and so on. The first speakers are in test."""
    numbers = range(first * clips, (first + count) * clips)
    return [Recording(n, f"s{n // clips}", "test" if n // clips - first < held_out else "train") for n in numbers]


def save(folder, recordings):
    """Replaces the folder with these recordings. Word timings for the long ones are put beside it."""
    shutil.rmtree(folder, ignore_errors=True)
    for each in recordings:
        (folder / each.path).parent.mkdir(parents=True, exist_ok=True)
        (folder / each.path).write_bytes(file_of(each.number, each.seconds, each.form))
    rows = [(each.path, " ".join(each.words) * each.is_transcribed, each.speaker, each.split) for each in recordings]
    table = pl.DataFrame(rows, dict.fromkeys(["path", "text", "speaker", "split"], pl.String), orient="row")
    filled = [column for column in table if column.count()]
    table.select(*filled, language=pl.lit("luo")).write_csv(folder / "metadata.csv")
    timings = (
        f"{Path(each.path).stem} 1 {0.2 + place} 0.6 {word}\n"
        for each in recordings
        for place, word in enumerate(each.words)
        if each.seconds == LONG
    )
    folder.with_suffix(".ctm").write_text("".join(timings))
    return folder


def save_spans(folder, spans, held_out=(), form="wav"):
    """Replaces the folder with one recording of 16 s, and a list of these starts and ends in it."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    (folder / f"talk.{form}").write_bytes(file_of(99, 16.0, form))
    lines = ["path,start,end,text,split,language"]
    for place, (start, end) in enumerate(spans):
        words = " ".join(Recording(place, None).words)
        lines.append(f"talk.{form},{start},{end},{words},{'test' if place in held_out else 'train'},luo")
    (folder / "metadata.csv").write_text("\n".join(lines))
    return folder


@dataclass(frozen=True)
class Heard:
    """A manifest's row, with the recording that its audio is part of."""

    id: str
    split: str
    text: str
    speaker: str | None
    number: int
    start: float
    end: float


_PLACES = {}


def listen_to(out, recordings):
    """Uses none of the library's own matching. A build's audio files are named by their content."""
    heard = []
    for split in ("train", "validation", "test"):
        for row in manifest(out, split) if (out / f"{split}.jsonl").exists() else ():
            file = out / row["audio_filepath"]
            if file.name not in _PLACES:
                _PLACES[file.name] = _place(soundfile.read(file)[0], recordings)
            number, start = _PLACES[file.name]
            heard.append(
                Heard(row["id"], split, row["text"], row.get("speaker"), number, start, start + row["duration"])
            )
    return heard


def numbers_in(out, split, recordings):
    return {each.number for each in listen_to(out, recordings) if each.split == split}


def _place(samples, recordings):
    size = 2**17
    spectrum = np.fft.rfft(samples, size).conj()
    peaks = []
    for each in recordings:
        both = np.fft.rfft(samples_of(each.number, each.seconds), size) * spectrum
        likeness = np.fft.irfft(both / (abs(both) + 1e-9))
        lag = int(likeness.argmax())
        peaks.append((likeness[lag], each.number, lag / RATE if lag < LONG * RATE else 0.0))
    peak, number, start = max(peaks)
    assert peak > 0.1, "this audio is of none of the recordings"
    return number, start
