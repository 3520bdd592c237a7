"""How well long clips are cut and wrong labels are found, on joined clips of Swahili broadcast speech.

    python -m benchmarks.alignment FOLDER

FOLDER holds clips of the ALFFA Swahili corpus and a `metadata.csv` with the columns `filepath` and `transcription`.
Where each word truly is comes from aligning its own short clip alone. See docs/reference/alignment.md.
"""

import argparse
import os
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import polars as pl
import soundfile
import xxhash

import kencorpus as kc
from kencorpus.alignment.context import device
from kencorpus.alignment.forced_alignment import Pairing
from kencorpus.alignment.pretrained import CtcModel, find_aligner, load_model
from kencorpus.alignment.viterbi import TOKEN, PathWeights, best_route
from kencorpus.audio import SAMPLE_RATE, load
from kencorpus.scanner import materialize


@dataclass(frozen=True)
class Word:
    text: str
    middle: float | None  # None for a word that is not spoken in this recording


@dataclass(frozen=True)
class Recording:
    """Sound, and the words of each short clip that it is made of."""

    samples: np.ndarray
    clips: list[list[Word]]

    @property
    def seconds(self) -> float:
        return len(self.samples) / SAMPLE_RATE


Clips = list[list[Word]]


def _foreign(clips: Clips) -> Clips:
    return [[Word(word.text, None) for word in clip] for clip in clips]


def _written_as(clips: Clips, text: str) -> Clips:
    """One word in the middle clip is replaced, as a transcriber might."""
    middle = len(clips) // 2
    first, second, *rest = clips[middle]
    return [*clips[:middle], [first, Word(text, second.middle), *rest], *clips[middle + 1 :]]


# Each makes a transcript from a recording's own clips and those of another.
TRANSCRIPTS: dict[str, Callable[[Clips, Clips], Clips]] = {
    "its own": lambda own, other: own,
    "one word written as digits": lambda own, other: _written_as(own, "29"),
    "one word written as [?]": lambda own, other: _written_as(own, "[?]"),
    "another recording's": lambda own, other: _foreign(other),
    "only the first half": lambda own, other: own[: len(own) // 2],
    "only the last half": lambda own, other: own[len(own) // 2 :],
    "one clip's words missing": lambda own, other: own[:8] + own[9:],
    "one clip's words added": lambda own, other: own[:8] + _foreign(other[:1]) + own[8:],
    "three clips' words replaced": lambda own, other: own[:8] + _foreign(other[:3]) + own[11:],
    "one clip's words replaced": lambda own, other: own[:8] + _foreign(other[:1]) + own[9:],
}


def read_clips(folder: Path) -> list[tuple[np.ndarray, str]]:
    """The clips that have no marker of music or unknown speech."""
    rows = pl.read_csv(folder / "metadata.csv").filter(~pl.col("transcription").str.contains("<"))
    return [(load(folder / path), text) for path, text in rows.select("filepath", "transcription").iter_rows()]


def timed_alone(samples: np.ndarray, text: str, model: CtcModel) -> Recording:
    """A short clip with its words' times."""
    pairing = Pairing.of(model.log_probabilities([samples])[0], text.split(), model.alphabet)
    middles = [middle * model.frame_seconds for middle in word_middles(pairing)]
    return Recording(samples, [[Word(*word) for word in zip(text.split(), middles, strict=True)]])


def word_middles(pairing: Pairing) -> list[float]:
    """In frames, by plain forced alignment."""
    route = best_route(pairing.gains, pairing.tokens, pairing.edges, PathWeights(0 * pairing.best, 0, np.inf))
    frames = np.flatnonzero(route.kinds == TOKEN)
    owners = np.searchsorted(pairing.edges, route.positions[frames], side="right") - 1
    return [frames[owners == word][[0, -1]].mean() + 0.5 for word in np.unique(owners)]


def join(parts: Sequence[Recording]) -> Recording:
    starts = np.cumsum([0, *(part.seconds for part in parts)])
    clips = [
        [Word(word.text, start + word.middle) for word in part.clips[0]]
        for part, start in zip(parts, starts, strict=False)
    ]
    return Recording(np.concatenate([part.samples for part in parts]), clips)


def long_recordings(parts: Sequence[Recording], seed: int) -> list[Recording]:
    """The clips in a random order, joined with no gap into recordings of 60 to 90 s."""
    chance, recordings, waiting = np.random.default_rng(seed), [], []
    wanted = chance.uniform(60, 84)
    for index in chance.permutation(len(parts)):
        waiting.append(parts[index])
        if sum(part.seconds for part in waiting) >= wanted:
            recordings.append(join(waiting))
            waiting, wanted = [], chance.uniform(60, 84)
    return recordings


def write_source(folder: Path, sounds: Sequence[np.ndarray], texts: Sequence[str]) -> Path:
    folder.mkdir(parents=True)
    names = [f"{number}.wav" for number in range(len(sounds))]
    for name, samples in zip(names, sounds, strict=True):
        soundfile.write(folder / name, (samples * 32768).astype(np.int16), SAMPLE_RATE)
    pl.DataFrame({"path": names, "text": texts}).write_csv(folder / "metadata.csv")
    return folder / "metadata.csv"


def measure_cutting(
    folder: Path,
    recordings: Sequence[Recording],
    transcripts: Sequence[Clips],
    language: str = "swahili",
    **options: Any,
) -> Counter:
    """Cut the recordings, and hold each kept piece against the words that are really spoken in it."""
    texts = [[word for clip in transcript for word in clip] for transcript in transcripts]
    raw_texts = [" ".join(word.text for word in words) for words in texts]
    sounds = [recording.samples for recording in recordings]
    source = write_source(folder / "source", sounds, raw_texts)
    corpus = kc.scan(source, language=language, cache=folder / "cache", workers=1).normalize()
    materialize(corpus.table, corpus.workspace)
    started = time.process_time()
    ledger = corpus.segment(**options).ledger
    tally = Counter(seconds=sum(recording.seconds for recording in recordings), cpu=time.process_time() - started)
    tally["mismatched_seconds"] = ledger.table.filter(action="drop", reason="label_mismatch")["seconds"].sum()
    for number, (recording, words) in enumerate(zip(recordings, texts, strict=True)):
        spoken, unused = [word.middle for clip in recording.clips for word in clip], iter(words)
        for piece in ledger.outcomes.filter(parent_id=str(number)).iter_rows(named=True):
            held = [next(unused).middle for _ in piece["raw_text"].split()]
            if piece["outcome"] == "kept":
                heard = [middle for middle in spoken if 0 <= middle - piece["parent_offset"] < piece["duration"]]
                tally.update(pieces=1, wrong_pieces=int(held != heard), kept_seconds=piece["duration"])
                tally.update(words=len(held), words_in_place=len(set(held) & set(heard)))
    return tally


def measure_label_check(folder: Path, clips: Sequence[tuple[np.ndarray, str]], seed: int) -> Counter:
    """Pass the transcripts of a tenth of the clips round among them."""
    sounds, texts = zip(*clips, strict=True)
    swapped = np.random.default_rng(seed).choice(len(clips), round(len(clips) / 10), replace=False).tolist()
    givers = dict(zip(swapped, np.roll(swapped, 1), strict=True))
    source = write_source(folder, sounds, [texts[givers.get(clip, clip)] for clip in range(len(clips))])
    ledger = kc.scan(source, language="swahili", workers=1).check_labels().ledger
    flagged = {int(name) for name in ledger.table.filter(action="flag", reason="label_mismatch")["id"]}
    found, false_alarms = len(flagged.intersection(swapped)), len(flagged.difference(swapped))
    return Counter(swapped=len(swapped), found=found, right=len(clips) - len(swapped), false_alarms=false_alarms)


@contextmanager
def hearing_each_window_once() -> Iterator[Counter]:
    """Spare the model the same audio under each new transcript, and count the CPU seconds spent inside it."""
    run, heard, spent = CtcModel.run, {}, Counter()

    def remembered(model: CtcModel, batch: list[np.ndarray]) -> np.ndarray:
        if (key := xxhash.xxh3_128_digest(np.stack(batch))) not in heard:
            started = time.thread_time()
            heard[key] = run(model, batch)
            spent.update(model=time.thread_time() - started)
        return heard[key]

    with patch.object(CtcModel, "run", remembered):
        yield spent


def report_cutting(folder: Path, sets: Sequence[Sequence[Recording]], spent: Counter) -> None:
    recordings = [recording for recordings in sets for recording in recordings]
    # Within one set no two recordings share a clip.
    others = [other for recordings in sets for other in (*recordings[1:], recordings[0])]
    print(f"{len(recordings)} recordings, {sum(recording.seconds for recording in recordings):.0f} s")
    for number, (name, make) in enumerate(TRANSCRIPTS.items()):
        spent.clear()
        started = time.process_time()
        transcripts = [make(own.clips, other.clips) for own, other in zip(recordings, others, strict=True)]
        tally = measure_cutting(folder / str(number), recordings, transcripts)
        print(
            f"{name:<28} audio kept {tally['kept_seconds'] / tally['seconds']:6.1%}   "
            f"words in place {tally['words_in_place']}/{tally['words']}   "
            f"wrong pieces {tally['wrong_pieces']}/{tally['pieces']}",
            flush=True,
        )
        if spent:
            outside = 1 - spent["model"] / (time.process_time() - started)
            print(f"  model: {spent['model'] / tally['seconds']:.2f} CPU s per second; all else: {outside:.1%}")


def report_label_check(folder: Path, clips: Sequence[tuple[np.ndarray, str]], seeds: Sequence[int]) -> None:
    for seed in seeds:
        tally = measure_label_check(folder / f"swapped-{seed}", clips, seed)
        print(
            f"label check, seed {seed}: found {tally['found']}/{tally['swapped']} swapped, "
            f"flagged {tally['false_alarms']}/{tally['right']} others",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    default = Path(os.environ.get("KENCORPUS_REAL_DATA", ".")) / "swahili-radio"
    parser.add_argument("folder", type=Path, nargs="?", default=default)
    parser.add_argument("--joins", type=int, nargs="+", default=[0, 1], help="seeds for the order of joining")
    parser.add_argument("--swaps", type=int, nargs="+", default=range(5), help="seeds for the swapped transcripts")
    options = parser.parse_args()
    clips = read_clips(options.folder)
    with tempfile.TemporaryDirectory() as scratch, hearing_each_window_once() as spent:
        model = load_model(find_aligner(), device(Path(scratch)))
        parts = [timed_alone(samples, text, model) for samples, text in clips]
        report_label_check(Path(scratch), clips, options.swaps)
        report_cutting(Path(scratch), [long_recordings(parts, seed) for seed in options.joins], spent)


if __name__ == "__main__":
    main()
