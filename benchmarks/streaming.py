"""Batched true streaming in kencorpus, against NeMo's CacheAwareStreamingAudioBuffer, on the same clips and weights.

The tests' tiny model shows the overhead of each. A slice of the real model's shape, with random weights and a decoder
that stays silent, shows the cost where the encoder dominates. Needs the nemo extra and espeak-ng.
"""

import argparse
import statistics
import tempfile
import time
from collections import Counter
from pathlib import Path

import torch

from kencorpus.models import Recognizer
from kencorpus.models.nemotron.archive import Archive, asr_models
from tests.extras.models.nemotron import speech

NEMO, NEMO_SORTED, OURS = "NeMo's buffer", "NeMo's buffer, clips sorted by length", "kencorpus"


def widened(tiny, path, layers):
    """The real model's widths, with only some of its 24 layers."""
    model = Archive(tiny).restore((56, 13))
    config = model.cfg.copy()
    config.preprocessor.features = config.encoder.feat_in = 128
    config.model_defaults.enc_hidden = config.encoder.d_model = 1024
    config.encoder.update(n_layers=layers, n_heads=8, ff_expansion_factor=4, subsampling_conv_channels=256)
    (path.parent / "tokenizer.model").write_bytes(Archive(tiny).tokenizer.serialized_model_proto())
    (path.parent / "vocab.txt").touch()
    config.tokenizer = {"dir": str(path.parent), "type": "bpe"}
    wide = type(model)(config)
    wide.joint.joint_net[-1].bias.data[-1] = 100
    wide.save_to(str(path))
    return path


def with_nemo(model, buffer, clips, batch_size):
    """As in NeMo's speech_to_text_cache_aware_streaming_infer.py."""
    texts = []
    for start in range(0, len(clips), batch_size):
        batch = clips[start : start + batch_size]
        buffer.reset_buffer()
        for clip in batch:
            buffer.append_audio(clip)
        caches, hypotheses = model.encoder.get_initial_cache_state(len(batch)), None
        for step, (chunk, lengths) in enumerate(buffer):
            _, _, *caches, hypotheses = model.conformer_stream_step(
                chunk,
                lengths,
                *caches,
                keep_all_outputs=buffer.is_buffer_empty(),
                previous_hypotheses=hypotheses,
                drop_extra_pre_encoded=model.encoder.streaming_cfg.drop_extra_pre_encoded if step else 0,
            )
        texts += [hypothesis.text for hypothesis in hypotheses]
    return texts


@torch.inference_mode()
def measure(name, path, clips, context, batch_size, rounds):
    from nemo.collections.asr.parts.utils.streaming_utils import CacheAwareStreamingAudioBuffer

    recognizer, model = Recognizer(path, context=context, device="cpu"), Archive(path).restore(context).eval()
    model.set_inference_prompt(recognizer.prompt)
    buffer = CacheAwareStreamingAudioBuffer(model)
    runs = {
        NEMO: lambda: with_nemo(model, buffer, clips, batch_size),
        NEMO_SORTED: lambda: with_nemo(model, buffer, sorted(clips, key=len), batch_size),
        OURS: lambda: [transcript.text for transcript in recognizer.transcribe(clips, batch_size)],
    }
    seconds, texts = {tool: [] for tool in runs}, {}
    for _ in range(rounds):
        for tool, run in runs.items():
            started = time.process_time()
            texts[tool] = run()
            seconds[tool].append(time.process_time() - started)
    offline = Counter(transcript.text for transcript in recognizer.transcribe_offline(clips, 1))
    print(f"{name}, context {context}, batch {batch_size}")
    for tool, times in seconds.items():
        ratio = statistics.median(seconds[NEMO]) / statistics.median(times)
        same = f"{(offline & Counter(texts[tool])).total()} of {len(clips)} texts as offline"
        print(f"  {tool:<40}{statistics.median(times):7.2f} CPU s {ratio:6.2f}x   {same}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tiny", type=Path, help="the tests' tiny model, if it is already built")
    parser.add_argument("--clips", type=int, default=48)
    parser.add_argument("--layers", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    asr_models()
    from tests.extras.models.nemotron import tiny_model

    torch.set_num_threads(1)  # threads that wait for work would count as CPU time
    torch.manual_seed(0)
    clips = [clip.samples for clip in speech.clips(options.clips, speech.TEST_VOICES, (2, 30))]
    print(f"{len(clips)} clips, {sum(map(len, clips)) / speech.RATE:.0f} s of audio")
    with tempfile.TemporaryDirectory() as folder:
        tiny = options.tiny or tiny_model.build(Path(folder) / "tiny.nemo")
        for context, batch_size in (((56, 13), 1), ((56, 13), 8), ((56, 3), 8)):
            measure("Tiny model", tiny, clips, context, batch_size, options.rounds)
        wide = widened(tiny, Path(folder) / "wide.nemo", options.layers)
        measure(f"Real width, {options.layers} layers", wide, clips, (56, 13), 8, options.rounds)


if __name__ == "__main__":
    main()
