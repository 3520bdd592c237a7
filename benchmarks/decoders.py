"""Whisper's decoders compared on real Swahili: error rates, loops and time.

    python -m benchmarks.decoders [--model openai/whisper-small] [--clips 40]

The clips are a seeded draw from `swahili-radio` in the real data. See docs/reference/whisper.md.
"""

import argparse
import os
import sys
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import torch

import kencorpus as kc
from benchmarks.whisper import POLICY, read_clips
from kencorpus.models.records import locate
from kencorpus.models.whisper.recognizer import DECODERS, Pretrained, WhisperDecoder


class SharedEncoder:
    """Encodes a chunk once for all decoders, and keeps that time apart."""

    def __init__(self, encoder: Any) -> None:
        self.seconds = 0.0
        self.known: dict[bytes, Any] = {}
        self._encode = encoder.forward
        encoder.forward = self.forward

    def forward(self, input_features: Any, **options: Any) -> Any:
        key = input_features.float().numpy().tobytes()
        if key not in self.known:
            started = time.process_time()
            self.known[key] = self._encode(input_features, **options)
            self.seconds += time.process_time() - started
        return type(self.known[key])(**self.known[key])  # beam search changes what it is given


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="openai/whisper-small")
    parser.add_argument("--clips", type=int, default=40)
    parser.add_argument("--decoders", nargs="+", default=list(DECODERS))
    options = parser.parse_args()
    every_clip = read_clips(Path(os.environ["KENCORPUS_REAL_DATA"], "swahili-radio"))
    clips = [every_clip[index] for index in np.random.default_rng(0).permutation(len(every_clip))[: options.clips]]
    pretrained = Pretrained(locate(options.model))
    network = pretrained.load(torch.bfloat16)  # as on a GPU, and twice as quick on a recent CPU
    encoder = SharedEncoder(network.get_encoder())
    decoders = {name: WhisperDecoder(pretrained, network, "sw", name) for name in options.decoders}

    heard, seconds = defaultdict(list), defaultdict(float)
    for number, clip in enumerate(clips):
        encoder.known.clear()
        for name, decoder in decoders.items():
            started = time.process_time() - encoder.seconds
            [transcript] = decoder.transcribe([clip.samples], 1)
            spent = time.process_time() - encoder.seconds - started
            heard[name].append(transcript.text)
            seconds[name] += spent
            print(number, name, f"{spent:.1f}", clip.text, transcript.text, sep="\t", file=sys.stderr, flush=True)

    print(f"{len(clips)} clips, {sum(clip.seconds for clip in clips):.0f} s. The encoder took {encoder.seconds:.0f} s.")
    said = [clip.text for clip in clips]
    scores = {name: kc.score(pl.DataFrame({"text": said}), texts, policy=POLICY) for name, texts in heard.items()}
    print("| Decoder | WER | CER | CER less the first's (95% interval) | Loops | CPU seconds |")
    for name, score in scores.items():
        change = kc.compare(scores[options.decoders[0]], score).difference
        gap = "{:+.1%} ({:+.1%} to {:+.1%})".format(change.cer, *change.cer_interval)
        loops = score.flags["repetition_loop"].sum()
        print(f"| {name} | {score.wer:.1%} | {score.cer:.1%} | {gap} | {loops} | {seconds[name]:.0f} |")


if __name__ == "__main__":
    main()
