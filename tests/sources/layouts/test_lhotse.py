import gzip
import json

from tests.helpers import manifest
from tests.sources.examples import listed, write

RECORDING = {"id": "r", "duration": 3.0, "sources": [{"type": "file", "channels": [0], "source": "/x/wav/talk.wav"}]}
SUPERVISION = {"id": "s", "recording_id": "r", "start": 0.5, "duration": 1, "channel": 0, "text": "mvua", "speaker": 7}


def gzipped(*objects):
    return gzip.compress("\n".join(map(json.dumps, objects)).encode())


def test_the_cuts_of_a_build_read_as_its_manifests(released):
    rows = listed(released / "lhotse/lhotse", "split", "id", "raw_text", "speaker", "span_start", "audio_fault")
    built = [(split, row) for split in {row[0] for row in rows} for row in manifest(released / "lhotse", split)]
    assert len({split for split, _ in built}) == 3
    assert set(rows) == {(split, row["id"], row["raw_text"], row["speaker"], None, None) for split, row in built}


def test_a_supervision_starts_from_its_cut_and_other_cuts_are_in_the_ledger(tmp_path):
    cut = {"id": "c", "start": 1.0, "duration": 2.0, "supervisions": [SUPERVISION], "recording": RECORDING}
    faster = {**cut, "recording": {**RECORDING, "transforms": [{"name": "Speed"}]}}
    piped = {**cut, "recording": {**RECORDING, "sources": [{"type": "command", "source": "sox a.wav -"}]}}
    write(tmp_path, {"wav/talk.wav": 3.0, "cuts_dev.jsonl.gz": gzipped(cut, faster, piped, {"tracks": []})})
    rows = listed(tmp_path, "split", "span_start", "span_end", "speaker", "audio_fault")
    assert rows[0] == ("validation", 1.5, 2.5, "7", None)
    assert [row[-1] for row in rows[1:]] == ["skipped_by_source", "missing_audio", "malformed_row"]


def test_supervisions_are_read_with_their_recordings(tmp_path):
    manifests = {"supervisions_test.jsonl": json.dumps(SUPERVISION), "recordings_test.jsonl": json.dumps(RECORDING)}
    write(tmp_path, {"wav/talk.wav": 3.0, **manifests})
    for source in (tmp_path, tmp_path / "supervisions_test.jsonl"):
        assert listed(source, "split", "span_start", "raw_text", "audio_fault") == [("test", 0.5, "mvua", None)]
