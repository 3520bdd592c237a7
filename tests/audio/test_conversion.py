import numpy as np
import pytest
import soundfile
import soxr

from kencorpus import audio
from kencorpus.audio.conversion import to_16_khz
from kencorpus.audio.levels import LevelMeter
from kencorpus.audio.sound import LARGEST_BLOCK
from kencorpus.errors import InputError
from kencorpus.testing import voice, wav_bytes


@pytest.mark.parametrize("rate", [8_000, 22_050, 44_100, 48_000])
@pytest.mark.parametrize("seconds", [4, 70])
def test_conversion_matches_soxr_at_high_quality(rate, seconds):
    samples = voice(seconds, rate=rate)
    reference = soxr.resample(samples.astype(np.float32), rate, 16_000, "HQ")
    converted = to_16_khz(audio.Sound(samples, rate))
    assert len(converted) == seconds * 16_000
    assert np.abs(converted - reference).max() <= 0.51


@pytest.mark.parametrize("rate", [44_100, 48_000])
@pytest.mark.parametrize("hertz", [8_200, 9_000, 12_345, 20_000])
def test_aliasing_is_below_minus_90_db(rate, hertz):
    tone = np.rint(32_000 * np.sin(2 * np.pi * hertz * np.arange(2 * rate) / rate)).astype(np.int16)
    middle = to_16_khz(audio.Sound(tone, rate))[8_000:24_000].astype(float)
    assert np.sqrt(np.mean(middle**2)) < 32_000 / np.sqrt(2) * 10 ** (-90 / 20)


@pytest.mark.parametrize("rate", [16_000, 44_100])
@pytest.mark.parametrize("length", [1_000, LARGEST_BLOCK, LARGEST_BLOCK + 1])
def test_measuring_while_converting_changes_neither(rate, length):
    loud = np.random.default_rng(0).normal(0, 15_000, length).clip(-32768, 32767)
    sound = audio.Sound(loud.astype(np.int16), rate)
    meter = LevelMeter(sound)
    assert np.array_equal(to_16_khz(sound, meter.blocks()), to_16_khz(sound))
    assert meter.levels() == LevelMeter(sound).levels()
    assert meter.levels()["rms_db"] == pytest.approx(10 * np.log10(np.mean((loud / 32768) ** 2)), abs=0.006)
    assert meter.levels()["clipped_share"] == round(np.mean(np.abs(loud) >= 32735), 6)


def test_overshoot_is_clipped_and_does_not_wrap():
    square = np.tile(np.repeat(np.array([32767, -32768], np.int16), 441), 20)
    converted = to_16_khz(audio.Sound(square, 44_100))
    assert converted[10:150].min() > 25_000


def test_load_gives_a_span_of_floats(tmp_path):
    (tmp_path / "a.wav").write_bytes(wav_bytes(voice(2.0, rate=16_000), 16_000))
    expected = soundfile.read(tmp_path / "a.wav", dtype="float32")[0]
    assert np.array_equal(audio.load(tmp_path / "a.wav", 0.5, 1.0), expected[8_000:24_000])
    with pytest.raises(InputError, match=r"b\.wav"):
        audio.load(tmp_path / "b.wav")
