"""The learned aligner beside the pretrained one, on read Luganda: long clips, wrong labels and words, time and memory.

    python -m benchmarks.listening FOLDER SUSPECTS

FOLDER has a `metadata.csv` of `path` and `text`, with numbered files. SUSPECTS lists the `id` of each clip whose
published text may be wrong. Every third clip is reported on, less the suspects. The aligner learns from the others,
and its thresholds were chosen on those. See docs/reference/alignment.md.
"""

import argparse
import resource
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence, Set
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl
import soundfile

import kencorpus as kc
from benchmarks.alignment import (
    TRANSCRIPTS,
    Clips,
    Recording,
    Word,
    hearing_each_window_once,
    long_recordings,
    measure_cutting,
    word_middles,
)
from kencorpus.alignment import choice
from kencorpus.alignment.forced_alignment import Pairing
from kencorpus.alignment.learned.network import LearnedModel
from kencorpus.alignment.pretrained import DEFAULT_ALIGNER
from kencorpus.alignment.transcript import Transcript
from kencorpus.alignment.word_fit import worst_word
from kencorpus.audio import SAMPLE_RATE, load
from kencorpus.ledgers.suspect_words import read_suspect_words
from kencorpus.scanner import materialize

LANGUAGE = "luganda"
_SWAPPED_SHARE = 0.05
_VOICES = 5
_CHANGED_LETTERS = 4


@dataclass(frozen=True)
class Clip:
    name: str
    pcm: np.ndarray
    text: str
    is_swapped: bool = False

    @property
    def samples(self) -> np.ndarray:
        return self.pcm / np.float32(32768)


def read_clips(folder: Path) -> list[Clip]:
    rows = pl.read_csv(folder / "metadata.csv").select("path", "text").iter_rows()
    return [Clip(Path(path).stem, _pcm(load(folder / path)), text) for path, text in rows]


def _pcm(samples: np.ndarray) -> np.ndarray:
    return (samples * (32767 / max(1, np.abs(samples).max()))).astype(np.int16)


def with_swaps(clips: Sequence[Clip], share: float, seed: int) -> list[Clip]:
    """The texts of some clips are passed round among them."""
    swapped = np.random.default_rng(seed).choice(len(clips), round(share * len(clips)), replace=False).tolist()
    result = list(clips)
    for taker, giver in zip(swapped, np.roll(swapped, 1), strict=True):
        result[taker] = replace(clips[taker], text=clips[giver].text, is_swapped=True)
    return result


def under_babble(samples: np.ndarray, db: float, others: Sequence[Clip], chance: np.random.Generator) -> np.ndarray:
    babble = np.zeros(len(samples))
    for _ in range(_VOICES):
        drawn = chance.choice(len(others), 4 + len(samples) // (2 * SAMPLE_RATE))
        voice = np.concatenate([others[index].pcm for index in drawn])
        babble += np.resize(voice[chance.integers(2 * SAMPLE_RATE) :], len(samples))
    mixed = samples + babble * np.sqrt(np.mean(samples**2) / np.mean(babble**2) / 10 ** (db / 10))
    return (_pcm(mixed) / 32768).astype(np.float32)


def write_source(folder: Path, splits: dict[str, Sequence[Clip]]) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    rows = [(f"{clip.name}.wav", clip.text, split) for split, clips in splits.items() for clip in clips]
    for clip in (clip for clips in splits.values() for clip in clips):
        soundfile.write(folder / f"{clip.name}.wav", clip.pcm, SAMPLE_RATE)
    pl.DataFrame(rows, ["path", "text", "split"], orient="row").write_csv(folder / "metadata.csv")
    return folder / "metadata.csv"


@contextmanager
def timed(what: str, seconds: float | None = None) -> Iterator[None]:
    started = time.process_time()
    yield
    spent = time.process_time() - started
    rate = f", {spent / seconds * 3600:.1f} an hour" if seconds else ""
    print(f"  {what}: {spent:.1f} CPU s{rate}", flush=True)


def report_drops(title: str, ledger: kc.Ledger, clips: Sequence[Clip]) -> None:
    entries = ledger.table.filter(reason="label_mismatch")
    dropped, flagged = (set(entries.filter(action=action)["id"]) for action in ("drop", "flag"))
    for kind, is_swapped in (("swapped", True), ("good", False)):
        if names := {clip.name for clip in clips if clip.is_swapped == is_swapped}:
            print(f"{title}: of {len(names)} {kind}, dropped {len(names & dropped)}, flagged {len(names & flagged)}")


def learn(folder: Path, train: Sequence[Clip], suspects: set[str]) -> Path:
    """A build whose train has wrong labels, both the published ones and planted ones."""
    if not choice.kept_files(folder / "out"):
        planted = with_swaps(train, _SWAPPED_SHARE, seed=0)
        source = write_source(folder / "source", {"train": planted})
        with timed("building, with learning and the check"):
            build = kc.build(source, folder / "out", language=LANGUAGE, check_labels=True, workers=1)
        print(build.report["aligner"].message)
        print(f"  peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB")
        report_drops("train", build.ledger, [clip for clip in planted if clip.name not in suspects])
    return folder / "out"


def report_label_check(folder: Path, clips: Sequence[Clip], aligner: Path | str, draws: int) -> None:
    """A tenth of the texts are swapped. Beside them are right texts under noise, which must be kept."""
    chance = np.random.default_rng(0)
    for seed in range(draws):
        planted = with_swaps(clips, 0.1, seed)
        # In every second draw, a noisy copy takes the place of every fourth clip.
        levels = {5: clips[seed::12], 0: clips[seed + 4 :: 12], -5: clips[seed + 8 :: 12]} if seed % 2 else {}
        noisy = {
            db: [replace(clip, pcm=_pcm(under_babble(clip.samples, db, clips, chance))) for clip in group]
            for db, group in levels.items()
        }
        replaced = {clip.name for group in noisy.values() for clip in group}
        planted = [clip for clip in planted if clip.name not in replaced]
        everything = [*planted, *(clip for group in noisy.values() for clip in group)]
        source = write_source(folder / str(seed), {"train": everything})
        corpus = kc.scan(source, language=LANGUAGE, workers=1, cache=folder / f"cache-{seed}").normalize()
        materialize(corpus.table, corpus.workspace)
        with timed("checking", corpus.table["duration"].sum()):
            ledger = corpus.check_labels(aligner, drop=True).ledger
        report_drops(f"draw {seed}", ledger, planted)
        for db, group in noisy.items():
            report_drops(f"draw {seed}, babble at {db} dB", ledger, group)


def with_a_changed_word(clips: Sequence[Clip], change: str, seed: int) -> list[tuple[Clip, int]]:
    """In each clip, one word of four letters or more is `replaced`, `missing` or `extra`. Also gives its position."""
    chance = np.random.default_rng(seed)
    texts = [list(Transcript.of(clip.text).spoken) for clip in clips]
    pool = [word for words in texts for word in words if len(word) >= _CHANGED_LETTERS]
    changed = []
    for clip, words in zip(clips, texts, strict=True):
        position = int(chance.choice([index for index, word in enumerate(words) if len(word) >= _CHANGED_LETTERS]))
        other = next(pool[index] for index in chance.integers(len(pool), size=99) if pool[index] != words[position])
        words[position : position + (change != "extra")] = [] if change == "missing" else [other]
        changed.append((replace(clip, text=" ".join(words)), position))
    return changed


def report_single_words(folder: Path, clips: Sequence[Clip], out: Path) -> None:
    """What a check flags, and what it would flag if its limit let through just 2% of the untouched clips."""
    model = LearnedModel(choice.kept_files(out)[0])
    outputs = [model.log_probabilities(clip.samples, set()) for clip in clips]

    def scores(texts: Sequence[Clip]) -> np.ndarray:
        words = [Transcript.of(clip.text).spoken for clip in texts]
        pairings = [Pairing.of(*pair, model.alphabet) for pair in zip(outputs, words, strict=True)]
        return np.array([worst_word(pairing, model.frame_seconds).score for pairing in pairings])

    def flags(texts: Sequence[Clip]) -> tuple[dict[str, int], set[str]]:
        source = write_source(folder / "source", {"train": texts})
        ledger = kc.scan(source, language=LANGUAGE, workers=1, cache=folder / "cache").check_labels(out).ledger
        positions = dict(read_suspect_words(ledger.table).select("id", "position").iter_rows())
        return positions, {*positions, *ledger.table.filter(reason="label_mismatch")["id"]}

    limit = np.percentile(scores(clips), 98)
    print(f"single words: flagged {len(flags(clips)[1])} of {len(clips)} untouched clips")
    for seed, change in enumerate(("replaced", "missing", "extra")):
        texts, places = zip(*with_a_changed_word(clips, change, seed), strict=True)
        positions, flagged = flags(texts)
        pairs = zip(texts, places, strict=True)
        offsets = np.array([abs(positions[clip.name] - place) for clip, place in pairs if clip.name in positions])
        print(
            f"  {change:<9} found at 2% false flags {np.mean(scores(texts) > limit):.1%}   "
            f"flagged {len(flagged)}/{len(texts)}   of {len(offsets)} suspect words, "
            f"{np.sum(offsets == 0)} at the changed word and {np.sum(offsets == 1)} beside it",
            flush=True,
        )


def timed_alone(clip: Clip, model: LearnedModel, hashes: Set[str] = frozenset()) -> Recording:
    transcript = Transcript.of(clip.text)
    output = model.log_probabilities(clip.samples, set(hashes))
    middles = word_middles(Pairing.of(output, transcript.spoken, model.alphabet))
    words = [Word(text, middle * model.frame_seconds) for text, middle in zip(transcript.spoken, middles, strict=True)]
    return Recording(clip.samples, [words])


def three_seconds_replaced(own: Clips, other: Clips) -> Clips:
    words = [word for clip in own for word in clip]
    first = len(words) // 2
    stop = next(index for index, word in enumerate(words) if word.middle > words[first].middle + 3)
    foreign = [Word(word.text, None) for clip in other for word in clip]
    return [words[:first], foreign[: stop - first], words[stop:]]


def report_cutting(folder: Path, recordings: Sequence[Recording], clips: Sequence[Clip], aligner: Path | str) -> None:
    chance = np.random.default_rng(0)
    sounds = {"clean": recordings}
    for db in (10, 5):
        sounds[f"{db} dB"] = [replace(it, samples=under_babble(it.samples, db, clips, chance)) for it in recordings]
    transcripts = {**TRANSCRIPTS, "3 s of words replaced": three_seconds_replaced}
    wrong = ["another recording's", "only the first half", "only the last half", "3 s of words replaced"]
    cases = [(sound, "its own") for sound in sounds] + [(sound, name) for sound in ("clean", "10 dB") for name in wrong]
    others = [*recordings[1:], recordings[0]]
    print(f"{len(recordings)} recordings, {sum(recording.seconds for recording in recordings):.0f} s")
    for number, (sound, name) in enumerate(cases):
        texts = [transcripts[name](own.clips, other.clips) for own, other in zip(recordings, others, strict=True)]
        options = {"language": LANGUAGE, "aligner": aligner, "max_duration": 20}
        tally = measure_cutting(folder / str(number), sounds[sound], texts, **options)
        print(f"{sound:<6} {name:<22} {describe_cutting(tally)}", flush=True)


def describe_cutting(tally: Counter) -> str:
    return (
        f"audio kept {tally['kept_seconds'] / tally['seconds']:6.1%}   "
        f"words in place {tally['words_in_place']}/{tally['words']}   "
        f"wrong pieces {tally['wrong_pieces']}/{tally['pieces']}   "
        f"segmenting {tally['cpu'] / tally['seconds'] * 3600:.1f} CPU s an hour"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("suspects", type=Path)
    parser.add_argument("--keep", type=Path, help="a folder for the learned aligner, which a later run reuses")
    parser.add_argument("--only", choices=["learned", "pretrained"])
    parser.add_argument("--minutes", type=float, help="learn from only this much, to see how much is enough")
    options = parser.parse_args()
    clips = read_clips(options.folder)
    suspects = set(pl.read_csv(options.suspects, infer_schema=False)["id"])
    reported = [clip for clip in clips if int(clip.name) % 3 == 0 and clip.name not in suspects]
    train = [clip for clip in clips if int(clip.name) % 3]
    if options.minutes:
        choice.LEAST_SECONDS = 0
        count = round(len(train) * options.minutes * 60 * SAMPLE_RATE / sum(len(clip.pcm) for clip in train))
        train = [train[index] for index in np.linspace(0, len(train) - 1, count, dtype=int)]
    with tempfile.TemporaryDirectory() as name, hearing_each_window_once():
        scratch = Path(name)
        out = learn(options.keep or scratch, train, suspects)
        model = LearnedModel(choice.kept_files(out)[0])
        recordings = long_recordings([timed_alone(clip, model) for clip in reported], seed=0)
        if options.only != "pretrained":
            print("\nThe learned aligner")
            report_single_words(scratch / "words", reported, out)
            report_label_check(scratch / "labels", reported, out, draws=4)
            report_cutting(scratch / "cuts", recordings, reported, out)
        if options.only != "learned":
            print("\nThe pretrained aligner, on a part of the same")
            report_label_check(scratch / "few-labels", reported[::6], DEFAULT_ALIGNER, draws=2)
            report_cutting(scratch / "few-cuts", recordings[:3], reported, DEFAULT_ALIGNER)


if __name__ == "__main__":
    main()
