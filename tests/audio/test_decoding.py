import base64
import io
import struct

import av
import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from kencorpus.audio import AudioFault, wav
from kencorpus.audio.decoding import decode
from kencorpus.audio.measures import take_measures
from kencorpus.testing import encoded, voice, wav_bytes

SAMPLES = voice(1.0)
WAV = wav_bytes(SAMPLES)
LIST_CHUNK = b"LIST" + struct.pack("<I", 4) + b"INFO"


def measure_levels(sound):
    return take_measures(sound)


def fault(payload):
    with pytest.raises(AudioFault) as raised:
        measure_levels(decode(payload))
    return raised.value


def with_size(data, size):
    at = data.index(b"data") + 4
    return data[:at] + struct.pack("<I", size) + data[at + 4 :]


def written(samples, **how):
    output = io.BytesIO()
    soundfile.write(output, samples, 44_100, **how)
    return output.getvalue()


@pytest.mark.parametrize(
    "spell",
    [
        base64.b64encode,
        base64.encodebytes,
        base64.urlsafe_b64encode,
        lambda data: base64.b64encode(data).rstrip(b"="),
        lambda data: b"data:audio/wav;base64," + base64.b64encode(data),
        lambda data: repr(base64.b64encode(data)).encode(),
    ],
)
def test_base64_in_any_spelling_is_the_same_recording(spell):
    sound = decode(spell(WAV))
    assert (sound.seconds, sound.repairs, sound.digest()) == (1.0, ("base64_audio",), decode(WAV).digest())


@pytest.mark.parametrize(
    "payload",
    [
        encoded(SAMPLES, "flac"),
        encoded(SAMPLES, "aiff"),
        written(SAMPLES, format="NIST"),
        written(SAMPLES, format="WAV", subtype="PCM_24"),
        written(SAMPLES, format="WAVEX", subtype="PCM_16"),
        written(SAMPLES / 32768, format="WAV", subtype="FLOAT"),
        wav_bytes(np.stack([SAMPLES, SAMPLES], axis=1)),
        wav_bytes(np.stack([SAMPLES, -SAMPLES], axis=1)),
        WAV + LIST_CHUNK,
        WAV + b"\0" * 4096,
        WAV[:36] + b"odd " + struct.pack("<I", 3) + b"abc\0" + WAV[36:],
    ],
    ids=range(11),
)
def test_lossless_forms_give_the_same_samples_with_no_repair(payload):
    sound = decode(payload)
    assert np.array_equal(sound.samples, SAMPLES)
    assert (sound.repairs, sound.digest()) == ((), decode(WAV).digest())


@pytest.mark.parametrize("container", ["webm", "m4a", "mp3", "ogg"])
def test_lossy_containers_are_decoded_by_content(container):
    sound = decode(encoded(SAMPLES, container))
    assert sound.seconds == pytest.approx(1.0, abs=0.05)
    assert measure_levels(sound)["rms_db"] == pytest.approx(measure_levels(decode(WAV))["rms_db"], abs=1)


@pytest.mark.parametrize(("container", "samples"), [("m4a", 44 * 1024), ("webm", 48_000)])
def test_every_pyav_gives_as_many_samples_as_release_0_1_0(container, samples):
    assert len(decode(encoded(SAMPLES, container)).samples) == samples


@pytest.mark.parametrize("first", [0, 1])
def test_an_mp3_with_no_length_tag_is_read_to_its_end(first):
    noise = np.random.default_rng(0).integers(-9000, 9000, 3 * 44_100, dtype=np.int16)
    samples = np.concatenate([noise * first, noise * (1 - first)]).astype(np.int16)
    output = io.BytesIO()
    with av.open(output, "w", format="mp3", options={"write_xing": "0"}) as file:
        stream = file.add_stream("libmp3lame", rate=44_100, layout="mono", options={"abr": "1", "b": "96k"})
        frame = av.AudioFrame.from_ndarray(samples[None], format="s16", layout="mono")
        frame.sample_rate = 44_100
        file.mux([*stream.encode(frame), *stream.encode(None)])
    assert decode(output.getvalue()).seconds == pytest.approx(6, abs=0.1)


@pytest.mark.parametrize("size", [0, 0xFFFFFFFF, 0x7FFFFFFF, 0x7FFFF000, 2000, len(WAV)])
def test_a_wrong_data_size_is_repaired_and_the_audio_kept_whole(size):
    sound = decode(with_size(WAV, size))
    assert np.array_equal(sound.samples, SAMPLES)
    assert sound.repairs == ("wav_header",)


def test_a_wrong_data_size_is_repaired_at_other_depths_too():
    sound = decode(with_size(written(SAMPLES, format="WAV", subtype="PCM_24"), 0))
    assert (sound.seconds, sound.repairs) == (1.0, ("wav_header",))


@pytest.mark.parametrize(
    "container", ["wav", "base64", "wav24", "flac", "aiff", "nist", "rf64", "w64", "mp3", "ogg", "webm"]
)
def test_a_file_cut_to_a_third_is_truncated(container):
    samples = voice(6.0)
    whole = {
        "wav": lambda: wav_bytes(samples),
        "base64": lambda: base64.b64encode(wav_bytes(samples)),
        "wav24": lambda: written(samples, format="WAV", subtype="PCM_24"),
        "nist": lambda: written(samples, format="NIST"),
    }.get(container, lambda: encoded(samples, container))()
    assert fault(whole[: len(whole) // 3]).reason == "truncated_audio"


@pytest.mark.parametrize(
    ("payload", "reason"),
    [
        (None, "missing_audio"),
        (b"", "missing_audio"),
        (WAV[:40] + b"\0\0\0\0", "missing_audio"),
        (WAV[:40] + b"\0\0\0\0" + LIST_CHUNK, "missing_audio"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "missing_audio"),
        (WAV[:30], "truncated_audio"),
        (b"x" * 1000, "decode_error"),
        (b"<html>Too many requests</html>", "decode_error"),
        (b"ffconcat version 1.0\nfile clip.wav\n", "decode_error"),
        (wav.header(200, 0) + b"\1" * 200, "decode_error"),
        (written(np.full(4410, np.nan), format="WAV", subtype="FLOAT"), "decode_error"),
        (written(np.append(SAMPLES / 32768, 1e6), format="WAV", subtype="FLOAT"), "decode_error"),
        (wav_bytes(np.zeros(44_100, np.int16)), "silent_audio"),
        (wav_bytes(np.full(44_100, 300, np.int16)), "silent_audio"),
        (wav.header(2 * 7_201_000, 1000) + bytes(2 * 7_201_000), "over_limit"),
    ],
    ids=range(15),
)
def test_unusable_payloads_say_why(payload, reason):
    assert fault(payload).reason == reason


def test_levels_are_measured_from_the_samples():
    tone = np.sin(np.arange(160_000) * 2 * np.pi / 160)
    half = measure_levels(decode(wav_bytes((tone * 16384).astype(np.int16), 16_000)))
    assert (half["peak_db"], half["rms_db"], half["clipped_share"]) == (-6.02, -9.03, 0)
    overdriven = measure_levels(decode(wav_bytes((np.clip(2 * tone, -1, 1) * 32767).astype(np.int16), 16_000)))
    assert overdriven["clipped_share"] == pytest.approx(2 / 3, abs=0.01)


@given(
    st.lists(st.tuples(st.integers(12, 63), st.integers(0, 255)), max_size=6),
    st.integers(12, 400),
    st.binary(max_size=40),
)
def test_a_mangled_header_never_points_outside_the_payload(changes, length, tail):
    data = bytearray(WAV[:40] + struct.pack("<I", 356) + WAV[44:400])
    for place, byte in changes:
        data[place] = byte
    data = memoryview(bytes(data[:length]) + tail)
    try:
        layout = wav.read_layout(data)
    except AudioFault as refused:
        assert refused.reason in ("decode_error", "truncated_audio")
    else:
        assert 0 <= layout.size <= len(data) - layout.start
        assert layout.bytes_per_second > 0 or layout.encoding in wav.MPEG
