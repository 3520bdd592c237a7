import numpy as np
import pytest
import soundfile
import soxr

from kencorpus import audio
from kencorpus.audio.measures import take_measures
from kencorpus.audio.sound import LARGEST_BLOCK
from kencorpus.errors import InputError
from kencorpus.testing import voice, wav_bytes


@pytest.mark.parametrize("rate", [8_000, 22_050, 44_100, 48_000])
@pytest.mark.parametrize("seconds", [4, 70])
def test_conversion_matches_soxr_at_high_quality(rate, seconds):
    samples = voice(seconds, rate=rate)
    reference = soxr.resample(samples.astype(np.float32), rate, 16_000, "HQ")
    converted = audio.Sound(samples, rate).at_16_khz
    assert len(converted) == seconds * 16_000
    assert np.abs(converted - reference).max() <= 0.51


@pytest.mark.parametrize("rate", [44_100, 48_000])
@pytest.mark.parametrize("hertz", [8_200, 9_000, 12_345, 20_000])
def test_aliasing_is_below_minus_90_db(rate, hertz):
    tone = np.rint(32_000 * np.sin(2 * np.pi * hertz * np.arange(2 * rate) / rate)).astype(np.int16)
    middle = audio.Sound(tone, rate).at_16_khz[8_000:24_000].astype(float)
    assert np.sqrt(np.mean(middle**2)) < 32_000 / np.sqrt(2) * 10 ** (-90 / 20)


@pytest.mark.parametrize("length", [1_000, LARGEST_BLOCK, LARGEST_BLOCK + 1])
def test_levels_are_right_on_either_side_of_a_block(length):
    loud = np.random.default_rng(0).normal(0, 15_000, length).clip(-32768, 32767)
    sound = audio.Sound(loud.astype(np.int16), 44_100)
    assert take_measures(sound)["rms_db"] == pytest.approx(10 * np.log10(np.mean((loud / 32768) ** 2)), abs=0.006)
    assert take_measures(sound)["clipped_share"] == round(np.mean(np.abs(loud) >= 32735), 6)


def test_overshoot_is_clipped_and_does_not_wrap():
    square = np.tile(np.repeat(np.array([32767, -32768], np.int16), 441), 20)
    converted = audio.Sound(square, 44_100).at_16_khz
    assert converted[10:150].min() > 25_000


def test_load_gives_a_span_of_floats(tmp_path):
    (tmp_path / "a.wav").write_bytes(wav_bytes(voice(2.0, rate=16_000), 16_000))
    expected = soundfile.read(tmp_path / "a.wav", dtype="float32")[0]
    assert np.array_equal(audio.load(tmp_path / "a.wav", 0.5, 1.0), expected[8_000:24_000])
    with pytest.raises(InputError, match=r"b\.wav"):
        audio.load(tmp_path / "b.wav")
