import numpy as np
import polars as pl
import pytest

import kencorpus as kc
from kencorpus.corpus.audit import audit
from kencorpus.reviews.preparation import review
from kencorpus.testing import voice, wav_bytes, write_anv
from tests.audits.makers import outcome, write_manifest
from tests.copies import RATE, resampled
from tests.helpers import clip, entries

TIME = np.arange(4 * RATE) / RATE


def noise(level, seconds=4):
    return np.random.default_rng(0).normal(0, level, round(seconds * RATE))


def speech(seed, seconds=4):
    return voice(seconds, seed, RATE)


SOUNDS = {
    "hiss": noise(2000),
    "hum": 4000 * np.sin(2 * np.pi * 50 * TIME) + 900 * np.sin(2 * np.pi * 150 * TIME) + noise(5),
    "dead": 300 + noise(1.5),
    "pause": np.concatenate([speech(1, 0.6), noise(25, 6)]),
    "phone": resampled(speech(2), 8000, RATE),
    "clean": speech(3),
    "noisy": speech(4) + noise(800),
}
FLAGS = {"hiss": "no_speech", "hum": "no_speech", "dead": "no_speech", "pause": "mostly_silent", "phone": "narrow_band"}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("speech")
    clips = [
        clip(at, id=name, audio=wav_bytes(sound.astype(np.int16), RATE), speaker="faulty" if at < 3 else name)
        for at, (name, sound) in enumerate(SOUNDS.items())
    ]
    honest = clip(10, id="low-rate", audio=wav_bytes(resampled(speech(5), 8000), 8000))
    return kc.build(
        write_anv(folder / "source", [*clips, honest, clip(11, audio=wav_bytes(voice(0.1)))]), folder / "out"
    )


def test_each_fault_is_flagged_and_warned_of_and_nothing_is_dropped(built):
    assert entries(built, "flag") == FLAGS
    assert entries(built, "drop") == {}
    for code in set(FLAGS.values()):
        assert built.report[code].status == "warning"
        assert set(built.report[code].evidence["id"]) == {name for name in FLAGS if FLAGS[name] == code}


def test_the_measures_are_summed_up_by_speaker(built):
    finding = built.report["sound_by_speaker"]
    assert finding.message == "Most clips of 1 speaker sound faulty: faulty."
    assert finding.evidence.filter(speaker="phone").select("clips", "flagged", "bandwidth_hz").row(0) == (1, 1, 4000)


def test_flagged_clips_are_offered_for_review(built, tmp_path):
    offered = dict(review(built.out, tmp_path, pick="flagged").clips.select("id", "why").rows())
    assert offered.keys() == FLAGS.keys()
    assert offered["hum"] == "Please check this clip: no speech stands out from noise or hum."


def test_the_measures_serve_rules_and_groupings(built):
    corpus = kc.scan(built.out.with_name("source"))
    assert len(corpus) - len(corpus.drop(no_speech=pl.col("speech_share") == 0)) == 3
    groups = corpus.audit(by="bandwidth_hz").overview.balance["bandwidth_hz"]
    assert {"under 5000 Hz", "7000+ Hz"} <= set(groups["value"])


def test_snr_follows_the_noise_that_is_added(tmp_path):
    spoken = np.concatenate([speech(1, 3), np.zeros(RATE)])
    clips = [
        clip(at, audio=wav_bytes((spoken + noise(level)).astype(np.int16), RATE)) for at, level in enumerate((100, 316))
    ]
    quiet, loud = kc.scan(write_anv(tmp_path, clips)).table.select("snr_db", "speech_share").rows()
    assert quiet[0] - loud[0] == pytest.approx(10, abs=1)
    assert quiet[1] == pytest.approx(0.75, abs=0.05)


@pytest.mark.slow
def test_audio_faults_are_found_and_outlast_conversion(tmp_path):
    loud = (voice(1, 0, 16_000).astype(np.int32) * 30).clip(-32768, 32767).astype(np.int16)
    sounds = {
        "clipping": wav_bytes(loud, 16_000),
        "low_level": wav_bytes(voice(1, 1) // 200),
        "sample_rates": wav_bytes(voice(1, 2, 8000), 8000),
        "listed_durations": wav_bytes(voice(3, 3)),
        "audio_faults": b"",
        "channels": wav_bytes(np.stack([voice(1, 4)] * 2, axis=1)),
    }
    source = write_anv(tmp_path / "in", [clip(n, id=code, audio=sounds[code]) for n, code in enumerate(sounds)])
    raw, built = audit(source), audit(kc.build(source, tmp_path / "out").out)
    assert {finding.code for finding in raw.having("warning")} == sounds.keys() - {"channels"} | {"hours_lost"}
    assert all(raw[code].count == 1 and code in raw[code].evidence["id"] for code in sounds.keys() - {"channels"})
    assert {finding.code for finding in built.having("warning")} == {
        "clipping",
        "low_level",
        "sample_rates",
        "hours_lost",
    }
    (tmp_path / "stereo.wav").write_bytes(sounds["channels"])
    manifest = write_manifest(tmp_path / "a.jsonl", {"audio_filepath": "stereo.wav"})
    assert outcome(audit(manifest), "channels") == ("warning", 1)
