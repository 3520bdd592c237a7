import io
import tracemalloc

import numpy as np
import pytest
import soundfile

from kencorpus.audio.decoding import decode
from kencorpus.audio.gathering import Selection

RATE = 16_000
SPANS = [(0.5, 1.0), (0.75, 4.5), (4.6, 4.7), (8.5, None)]
NOISE = np.random.default_rng(0).uniform(-0.5, 0.5, (9 * RATE, 2)).astype(np.float32)


def saved(frames, format="WAV", subtype="PCM_16"):
    file = io.BytesIO()
    soundfile.write(file, frames, RATE, subtype, format=format)
    return file.getvalue()


@pytest.mark.parametrize(
    ("frames", "format", "subtype"),
    [
        (NOISE[:, :1], "WAV", "PCM_16"),
        (NOISE[:, :1] * [1, -1], "WAV", "PCM_24"),
        (NOISE * 4, "WAV", "FLOAT"),
        (NOISE, "FLAC", "PCM_16"),
    ],
    ids=["mono", "opposite phase", "too loud", "flac"],
)
def test_spans_and_the_hash_are_those_of_the_whole_recording(frames, format, subtype):
    data = saved(frames, format, subtype)
    whole = decode(data)
    excerpts = decode(data, selection=Selection(spans=SPANS))
    assert np.abs(whole.samples).max() > 10_000
    assert (excerpts.digest(), excerpts.seconds, excerpts.repairs) == (whole.digest(), 9, whole.repairs)
    assert [excerpts.span(*span).digest() for span in SPANS] == [whole.span(*span).digest() for span in SPANS]


@pytest.mark.parametrize("subtype", ["PCM_24", "FLOAT"])
def test_a_field_recorders_wav_has_the_samples_that_libsndfile_reads(subtype):
    assert decode(saved(NOISE, "WAV", subtype)).digest() == decode(saved(NOISE, "W64", subtype)).digest()


@pytest.mark.parametrize("format", ["WAV", "FLAC"])
def test_a_channel_is_the_same_recording_as_a_file_of_it_alone(format):
    assert decode(saved(NOISE, format), selection=Selection(1)).digest() == decode(saved(NOISE[:, 1], format)).digest()


def test_only_the_wanted_samples_are_held():
    data = saved(np.tile(NOISE, (40, 1)))
    tracemalloc.start()
    decode(data, selection=Selection(spans=[(1, 3)]))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(data) / 8
