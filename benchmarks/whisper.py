"""Whether LoRA teaches whisper-tiny some Swahili, on a CPU in minutes.

    python -m benchmarks.whisper FOLDER

FOLDER holds clips of one broadcast of the ALFFA Swahili corpus, and a `metadata.csv` with the columns `filepath` and
`transcription`. It names no speakers, so the held-out clips share theirs with training. See docs/reference/whisper.md.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
import soundfile

import kencorpus as kc
from kencorpus.audio import SAMPLE_RATE, load
from kencorpus.models import evaluate, finetune
from kencorpus.models.records import json_lines

BASE, POLICY = "openai/whisper-tiny", "swahili/standard-v1"
TEST_CLIPS, VALIDATION_CLIPS, SHUFFLES, MOST_JOINED, LONG_SECONDS = 32, 8, 3, 7, 70
SETTINGS = {"learning_rate": 1e-3, "batch_size": 2, "epochs": 1, "validate_every": 30, "device": "cpu"}


@dataclass(frozen=True)
class Clip:
    samples: np.ndarray
    text: str

    @property
    def seconds(self) -> float:
        return len(self.samples) / SAMPLE_RATE


def read_clips(folder: Path) -> list[Clip]:
    """In the order of the broadcast, with each label that the policy accepts once."""
    rows = pl.read_csv(folder / "metadata.csv").sort(pl.col("filepath").str.extract(r"(\d+)\.wav$").cast(int))
    rows = rows.hstack(kc.policy(POLICY).label(rows["transcription"])).filter(pl.col("rejected").is_null())
    rows = rows.unique("text", keep="first", maintain_order=True)
    return [Clip(load(folder / path), text) for path, text in rows.select("filepath", "text").rows()]


def joined(clips: Sequence[Clip]) -> Clip:
    return Clip(np.concatenate([clip.samples for clip in clips]), " ".join(clip.text for clip in clips))


def in_groups(clips: Sequence[Clip], random: np.random.Generator) -> Iterator[Clip]:
    """Whisper pads every clip to 30 s, so joined clips cost less, and they teach it to go on after a sentence."""
    waiting = [clips[index] for index in random.permutation(len(clips))]
    while waiting:
        size = int(random.integers(1, MOST_JOINED + 1))
        while joined(waiting[:size]).seconds > 30:
            size -= 1
        yield joined(waiting[:size])
        del waiting[:size]


def write_manifest(path: Path, clips: Sequence[Clip]) -> Path:
    rows = []
    for index, clip in enumerate(clips):
        name = f"{path.stem}-{index}.wav"
        soundfile.write(path.with_name(name), clip.samples, SAMPLE_RATE)
        rows.append({"audio_filepath": name, "duration": clip.seconds, "text": clip.text, "label_policy": POLICY})
    path.write_text(json_lines(rows), "utf-8")
    print(f"{path.stem}: {len(clips)} clips, {sum(clip.seconds for clip in clips):.0f} s")
    return path


def write_manifests(folder: Path, clips: Sequence[Clip]) -> None:
    """The end of the broadcast is the test, and the stretch before it is for validation."""
    train, held_out = clips[: -TEST_CLIPS - VALIDATION_CLIPS], clips[-TEST_CLIPS - VALIDATION_CLIPS :]
    validation, test = held_out[:VALIDATION_CLIPS], held_out[VALIDATION_CLIPS:]
    print(f"To train on: {len(train)} clips, {joined(train).seconds:.0f} s")
    random = np.random.default_rng(0)
    write_manifest(folder / "train.jsonl", [group for _ in range(SHUFFLES) for group in in_groups(train, random)])
    write_manifest(folder / "validation.jsonl", validation)
    write_manifest(folder / "test.jsonl", test)
    enough = next(count for count in range(1, len(test)) if joined(test[:count]).seconds >= LONG_SECONDS)
    write_manifest(folder / "long.jsonl", [joined(test[:enough])])


def measure(folder: Path) -> None:
    run = finetune(folder, BASE, folder / "run", **SETTINGS)
    print(f"Best step {run.result['best_step']} of {run.result['steps']}, after {time.process_time():.0f} CPU seconds")
    before, after = (
        evaluate(folder, model, folder / name, batch_size=1, decoder="study", device="cpu").score
        for name, model in (("before", BASE), ("after", run.folder))
    )
    for name, score in (("Before", before), ("After", after)):
        print(f"{name}: CER {score.cer:.1%}, WER {score.wer:.1%}, coverage {score.coverage:.2f}")
    change = kc.compare(before, after).difference
    for name, value, (low, high) in (
        ("CER", change.cer, change.cer_interval),
        ("WER", change.wer, change.wer_interval),
    ):
        print(f"{name} changes by {value:+.1%} (paired 95% interval over clips, {low:+.1%} to {high:+.1%})")
    print("Speakers are shared between training and test, so this does not show the gain on new voices.")
    long = evaluate(
        folder / "long.jsonl", run.folder, folder / "long", batch_size=1, decoder="study", device="cpu"
    ).score
    print(f"The long clip, after: CER {long.cer:.1%}, coverage {long.coverage:.2f}")
    for side in ("reference", "hypothesis"):
        print(f"Its {side} ends: {' '.join(long.counts[side][0].split()[-10:])}")
    print(f"{time.process_time():.0f} CPU seconds in all")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    default = Path(os.environ.get("KENCORPUS_REAL_DATA", ".")) / "swahili-radio"
    parser.add_argument("folder", type=Path, nargs="?", default=default)
    parser.add_argument("--keep", type=Path, help="a new folder in which to keep the run and its reports")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        write_manifests(folder, read_clips(options.folder))
        measure(folder)


if __name__ == "__main__":
    main()
