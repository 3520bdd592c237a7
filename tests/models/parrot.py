"""A second family of models that needs no torch: a folder that remembers the label of each length of clip.

It lets the tests of runs, lineage, reports and champions run under the core install.
"""

import json
import re
import zlib
from dataclasses import dataclass

import numpy as np
import soundfile

from kencorpus.models.data import read_splits
from kencorpus.models.interfaces import Conditions, Transcript
from kencorpus.models.settings import Settings

NAME, MODEL_NAME, LIBRARIES = "parrot", "model", ("numpy",)
PRESETS = {"default": Settings(learning_rate=1e-4, steps=100, warmup_steps=10, device="cpu")}


def write_model(folder, memory=None):
    folder.mkdir(parents=True)
    (folder / "memory.json").write_text(json.dumps(memory or {}))
    return folder


def write_manifest(path, rows):
    """Each row gets a noise of its own, as long as its `samples`, unless it names an `audio_filepath`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lines = []
    for row in map(dict, rows):
        samples = row.pop("samples", 1600)
        name = row.setdefault("audio_filepath", f"{row.get('id')}.wav")
        if name == f"{row.get('id')}.wav" and not (path.parent / name).exists():
            noise = np.random.default_rng(zlib.crc32(name.encode())).uniform(-0.3, 0.3, samples)
            soundfile.write(path.parent / name, noise, 16_000, subtype="PCM_16")
        lines.append(json.dumps({"duration": samples / 16_000, "text": "moja mbili", **row}) + "\n")
    path.write_text("".join(lines))
    return path


def as_dry_run(remedy):
    """A remedy whose `finetune` commands stop after the preflight, for a real model that is slow to train."""
    return re.sub(r"(`kencorpus finetune [^`]*)`", r"\1 --dry-run`", remedy)


def read_split(source, name):
    return read_splits({name: source}, source.parent)[0]


def rows(prefix, count=4, **fields):
    return [{"id": f"{prefix}{index}", "speaker": f"{prefix}-{index % 2}", **fields} for index in range(count)]


@dataclass
class Parrot:
    memory: dict
    conditions: Conditions

    def transcribe(self, clips, batch_size):
        return (Transcript(self.memory.get(str(len(clip)), "")) for clip in clips)


@dataclass
class Training:
    data: object
    settings: Settings

    def check(self, are_rows_valid, folder, command):
        return []

    def try_step(self):
        pass

    def train(self, run, destination):
        run.log(1, loss=1.0)
        learned = self.data.train.rows.select("duration", "text").rows()
        write_model(destination, {round(seconds * 16_000): text for seconds, text in learned})
        return {"steps": self.settings.steps, "best_step": 1, "validation_wer": 0.5, "base_wer": 1.0}


def training(base, data, settings):
    return Training(data, settings)


def decoders(model, asked):
    memory = json.loads((model / "memory.json").read_text())
    contexts = [tuple(map(int, context.split(","))) for context in asked.contexts] or [None]
    return [Parrot(memory, Conditions("sw-KE", context, "lookup", streamed=bool(context))) for context in contexts]
