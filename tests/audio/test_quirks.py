"""Audio is whole and is only what was transcribed, and a recorder's harmless quirk costs no clip."""

import io
import math
import struct

import av
import numpy as np
import pytest
import soundfile

from kencorpus.audio import AudioFault, wav
from kencorpus.audio.decoding import decode
from kencorpus.audio.measures import take_measures
from kencorpus.testing import encoded, voice, wav_bytes

RATE = 16_000
FIRST = voice(2.0, 1, RATE)
SECOND = voice(3.0, 2, RATE)
ID3_V1 = b"TAG" + b"A title".ljust(125)


def written(samples, container="WAV", subtype=None):
    output = io.BytesIO()
    soundfile.write(output, samples, RATE, subtype, format=container)
    return output.getvalue()


def by_ffmpeg(samples, container, codec, rate=RATE, **options):
    output = io.BytesIO()
    with av.open(output, "w", format=container, options=options) as file:
        stream = file.add_stream(codec, rate=rate, layout="mono")
        frame = av.AudioFrame.from_ndarray(samples[None], format="s16", layout="mono")
        frame.sample_rate = RATE
        frame.pts = 0
        file.mux([*stream.encode(frame), *stream.encode(None)])
    return output.getvalue()


def bare_mp3(samples):
    return by_ffmpeg(samples, "mp3", "libmp3lame", write_xing="0", id3v2_version="0")


ENCODERS = {
    "wav": written,
    "wav of 24 bits": lambda samples: written(samples, subtype="PCM_24"),
    "aiff": lambda samples: written(samples, "AIFF"),
    "nist": lambda samples: written(samples, "NIST"),
    "rf64": lambda samples: written(samples, "RF64"),
    "flac": lambda samples: written(samples, "FLAC"),
    "vorbis": lambda samples: written(samples, "OGG"),
    "opus": lambda samples: by_ffmpeg(samples, "ogg", "libopus"),
    "mp3": lambda samples: encoded(samples, "mp3", RATE),
    "mp3 with no ID3": lambda samples: written(samples, "MP3"),
    "mp3 with ID3v1": lambda samples: written(samples, "MP3") + ID3_V1,
    "mp3 with no length": lambda samples: by_ffmpeg(samples, "mp3", "libmp3lame", write_xing="0"),
    "bare mp3": bare_mp3,
    "bare mp3 with ID3v1": lambda samples: bare_mp3(samples) + ID3_V1,
    "aac": lambda samples: by_ffmpeg(samples, "adts", "aac"),
    "webm": lambda samples: encoded(samples, "webm", RATE),
    "m4a": lambda samples: encoded(samples, "m4a", RATE),
}
MP3S = [kind for kind in ENCODERS if "mp3" in kind]


def reason(payload):
    with pytest.raises(AudioFault) as raised:
        decode(payload)
    return raised.value.reason


@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24"])
def test_an_earlier_take_after_the_stated_end_is_left_out(subtype):
    payload = written(FIRST, subtype=subtype) + written(SECOND, subtype=subtype)[44:]
    sound = decode(payload)
    assert np.array_equal(sound.samples, FIRST) and sound.repairs == ("wav_tail",)
    whole = sound.span(0, math.inf)
    assert (whole.seconds, whole.repairs) == (5.0, ("wav_header",))


@pytest.mark.parametrize(("counted", "chunk"), [(0, b""), (44, b""), (48, b"LIST\4\0\0\0INFO")])
def test_an_earlier_take_is_known_however_the_riff_size_is_counted(counted, chunk):
    riff = b"RIFF" + struct.pack("<I", FIRST.nbytes + counted)
    sound = decode(riff + written(FIRST)[8:] + chunk + SECOND.tobytes())
    assert (sound.seconds, sound.repairs) == (2.0, ("wav_tail",))


@pytest.mark.parametrize("kind", ["wav", "wav of 24 bits", "aiff", "nist", "rf64"])
def test_a_file_that_lacks_one_recorder_buffer_is_kept_and_one_that_lacks_more_is_not(kind):
    whole = ENCODERS[kind](FIRST)
    width = len(whole) // len(FIRST)
    for missing in (320, 1120):
        sound = decode(whole[: -missing * width])
        assert np.array_equal(sound.samples, FIRST[:-missing]) and sound.repairs == ("short_ending",)
    assert reason(whole[: -3200 * width]) == "truncated_audio"


@pytest.mark.parametrize("kind", ENCODERS)
def test_files_joined_end_to_end_are_read_whole(kind):
    first, second = ENCODERS[kind](FIRST), ENCODERS[kind](SECOND)
    assert decode(first).repairs == ()
    expected = 2 * decode(first).seconds + decode(second).seconds
    assert decode(first + second + first).seconds == pytest.approx(expected, abs=0.001)


@pytest.mark.parametrize("first", MP3S)
@pytest.mark.parametrize("second", ["mp3", "mp3 with no ID3", "bare mp3"])
def test_mp3s_from_different_encoders_are_read_whole(first, second):
    assert 5 <= decode(ENCODERS[first](FIRST) + ENCODERS[second](SECOND)).seconds < 5.3


def test_joined_files_may_differ_in_rate():
    sound = decode(wav_bytes(FIRST, 8000) + wav_bytes(SECOND, 48_000))
    assert (sound.seconds, sound.repairs) == (5.0, ("joined_files",))


@pytest.mark.parametrize("kind", ["wav", "opus", "mp3"])
def test_a_cut_second_file_is_truncated(kind):
    second = ENCODERS[kind](SECOND)
    assert reason(ENCODERS[kind](FIRST) + second[: len(second) // 2]) == "truncated_audio"


def without_end_flag(ogg):
    start = ogg.rindex(b"OggS\0")
    page = bytearray(ogg[start:])
    page[5] = 0
    page[22:26] = bytes(4)
    checksum = 0
    for byte in page:
        checksum ^= byte << 24
        for _ in range(8):
            checksum = (checksum << 1 ^ 0x104C11DB7) if checksum >> 31 else checksum << 1
    page[22:26] = struct.pack("<I", checksum)
    return ogg[:start] + page


@pytest.mark.parametrize("kind", ["opus", "vorbis"])
def test_a_last_page_that_is_trimmed_but_not_marked_is_read(kind):
    sound = decode(without_end_flag(ENCODERS[kind](SECOND[:-2500])))
    assert sound.seconds == pytest.approx(2.85, abs=0.03) and sound.repairs == ("open_ending",)


def test_an_ogg_file_with_a_damaged_page_is_not_kept():
    opus = bytearray(ENCODERS["opus"](SECOND))
    opus[len(opus) // 2] ^= 0xFF
    assert reason(bytes(opus)) in ("truncated_audio", "decode_error")


def test_mp3_inside_wav_is_read():
    whole = by_ffmpeg(SECOND, "wav", "libmp3lame")
    assert wav.read_layout(memoryview(whole)).encoding == 0x55
    assert 3 <= decode(whole).seconds < 3.2
    assert reason(whole[: len(whole) // 2]) == "truncated_audio"


@pytest.mark.parametrize("kind", [*MP3S, "aac", "opus", "flac"])
@pytest.mark.parametrize("zeros", [100, 50_000])
def test_zeros_after_the_audio_change_nothing(kind, zeros):
    whole = ENCODERS[kind](FIRST)
    padded = decode(whole + bytes(zeros))
    assert (padded.seconds, padded.repairs) == (decode(whole).seconds, ())


@pytest.mark.parametrize("kind", ["aac", "bare mp3"])
def test_a_cut_last_frame_is_kept_and_damage_before_it_is_not(kind):
    whole = ENCODERS[kind](SECOND)
    assert decode(whole[:-5]).seconds > 2.9
    middle = len(whole) // 2
    noise = np.random.default_rng(0).bytes(3000)
    assert reason(whole[:middle] + noise + whole[middle + 3000 :]) == "decode_error"
    assert reason(whole[:middle] + noise) == "decode_error"


@pytest.mark.parametrize(
    ("header", "speech", "comfort_noise"),
    [
        (b"#!AMR\n", b"\x3c" + bytes(range(31)), b"\x44" + bytes(5)),
        (b"#!AMR-WB\n", b"\x14" + bytes(32), b"\x4c" + bytes(5)),
    ],
)
def test_amr_keeps_its_pauses(header, speech, comfort_noise):
    pause = (comfort_noise + b"\x7c" * 6) * 5
    sound = decode(header + pause + speech * 50 + pause)
    assert sound.seconds == 0.7 + 1 + 0.7
    assert np.array_equal(np.trim_zeros(sound.samples), np.trim_zeros(decode(header + speech * 50).samples))


@pytest.mark.parametrize("decibels", [1, 12, 25, 90])
@pytest.mark.parametrize("container", ["WAV", "CAF"])
def test_floats_beyond_full_scale_are_scaled_down(decibels, container):
    shape = FIRST / np.abs(FIRST).max()
    sound = decode(written(shape * 10 ** (decibels / 20), container, "FLOAT"))
    assert sound.repairs == ("scaled_down",) and take_measures(sound)["clipped_share"] == 0
    assert np.abs(sound.samples - shape * 0.99 * 32768).max() <= 1
