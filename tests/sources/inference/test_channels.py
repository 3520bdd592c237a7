import json

import numpy as np
import pytest

import kencorpus as kc
from kencorpus.testing.sounds import voice, wav_bytes
from tests.helpers import manifest
from tests.sources.examples import listed, write

SIDES = [voice(3.0, seed, 16_000) for seed in (1, 2)]
CALL = {"call.wav": wav_bytes(np.stack(SIDES, axis=1), 16_000)}
KALDI = {"wav.scp": "call call.wav", "text": "u1 mvua"}


def cut(channel, *sources):
    files = [{"type": "file", "channels": channels, "source": "call.wav"} for channels in sources]
    supervision = {"id": "s", "recording_id": "r", "start": 0, "duration": 1, "channel": channel, "text": "mvua"}
    whole = {"id": "c", "start": 1, "duration": 1, "channel": channel, "supervisions": [supervision]}
    return {"cuts.jsonl": json.dumps({**whole, "recording": {"id": "r", "duration": 3, "sources": files}})}


@pytest.mark.parametrize(
    ("files", "channel"),
    [
        ({"call.stm": "call B juma 1 2 mvua"}, 1),
        ({"call.stm": "call 1 juma 1 2 mvua"}, 0),
        ({"call.stm": "call 2 juma 1 2 mvua"}, 1),
        ({"call.stm": "call mix juma 1 2 mvua"}, None),
        ({**KALDI, "segments": "u1 call 1 2 1"}, 1),
        ({**KALDI, "segments": "u1 call 1 2", "reco2file_and_channel": "call call B"}, 1),
        (cut(1, [0, 1]), 1),
        (cut(2, [0, 1], [2, 3]), 0),
        (cut([0, 1], [0, 1]), None),
        ({"call.csv": "start,end,channel,text\n1,2,right,mvua"}, 1),
        ({"l.csv": "audio,start,end,channel,text\ncall.wav,1,2,B,mvua"}, 1),
        ({"l.csv": "audio,start,end,channel,text\ncall.wav,1,2,2,mvua"}, None),
        ({"l.csv": "audio,start,end,channel,text\ncall.wav,1,2,Ramogi,mvua"}, None),
    ],
)
def test_each_format_names_its_channel(tmp_path, files, channel):
    rows = listed(write(tmp_path, CALL | files), "audio_channel", "span_start", "span_end", "audio_fault")
    assert rows == [(channel, 1, 2, None)]


def test_a_mono_file_is_the_one_side_that_is_named(tmp_path):
    write(tmp_path, {"call.wav": 3.0, "call.stm": "call B juma 1 2 mvua"})
    assert listed(tmp_path, "audio_channel", "audio_fault") == [(None, None)]


@pytest.mark.slow
def test_the_sides_of_a_call_are_different_recordings_in_every_build(tmp_path):
    source = write(tmp_path / "in", {**CALL, "train.stm": "call A amina 1 3 moja", "test.stm": "call B juma 1 3 mbili"})
    out = tmp_path / "out"
    kc.build(source, out, language="swahili", workers=1)
    for split, side in zip(("train", "test"), SIDES, strict=True):
        (row,) = manifest(out, split)
        assert (out / row["audio_filepath"]).read_bytes() == wav_bytes(side[16_000:], 16_000)
    (source / "test.stm").unlink()
    write(source, {"train.stm": "call A amina 0.5 3 moja\ncall B otieno 0.5 2.5 tatu"})
    kc.build(source, out, language="swahili", workers=1)
    assert [row["text"] for row in manifest(out)] == ["moja"]


@pytest.mark.slow
def test_a_mix_overlaps_each_of_its_channels_and_an_absent_channel_is_in_the_ledger(tmp_path):
    train = {"train/segments": "a call 0 2 0\nb call 0 2 2\nc call 2 3 0", "train/text": "a moja\nb mbili\nc tatu"}
    test = {"test/segments": "d call 1.5 2", "test/text": "d nne"}
    write(tmp_path, CALL | train | test | dict.fromkeys(("train/wav.scp", "test/wav.scp"), "call call.wav"))
    build = kc.build(tmp_path, tmp_path / "out", language="swahili", workers=1)
    drops = build.ledger.table.filter(action="drop").select("id", "reason")
    assert sorted(drops.rows()) == [("a", "duplicate_audio"), ("b", "missing_audio")]
