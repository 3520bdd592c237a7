import json

import pytest

import kencorpus as kc
from kencorpus.ledgers.traits import speaker_keys
from kencorpus.sources.reader import read_sources
from kencorpus.sources.tables.tabular import manifest_rows, read_manifest
from tests.helpers import audio_folder

ROWS = [
    {"audio_filepath": "a.wav", "text": "moja ", "pred_text": "moja", "duration_ms": 3000, "Speaker": "S1"},
    {"audio_filepath": "b.wav", "text": "mbili", "pred_text": "bili", "duration_ms": 4000, "Speaker": "s1 "},
]


def write(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def test_sources_scores_and_models_read_the_same_seconds_and_speakers(tmp_path):
    path = write(tmp_path / "test.jsonl", ROWS)
    listed, rows, score = read_sources(path).rows, manifest_rows(path), kc.score(path)
    assert listed["listed_duration"].to_list() == rows["duration"].to_list() == [3, 4]
    assert listed["speaker"].to_list() == rows["speaker"].to_list() == ["S1", "S1"]
    assert (score.hours * 3600, score.speakers) == (pytest.approx(7), 1)


def test_a_speaker_is_found_under_any_usual_key_of_each_row(tmp_path):
    rows = manifest_rows(write(tmp_path / "m.jsonl", [{"speaker_name": "Asha"}, {"SPK": 7.0}, {"spk": "7"}, {"id": 1}]))
    assert speaker_keys(rows["speaker"]).to_list() == ["asha", "7", "7", None]


def test_a_manifest_is_read_as_it_stands_and_a_bad_line_is_named(tmp_path):
    assert read_manifest(write(tmp_path / "m.jsonl", ROWS))["text"].to_list() == ["moja ", "mbili"]
    for bad in ({"duration": "long"}, "words"):
        with pytest.raises(kc.KencorpusError, match=r"Line 3 of .*m\.jsonl"):
            read_manifest(write(tmp_path / "m.jsonl", [*ROWS, bad]))


def test_a_tilde_is_the_home_folder_for_every_command(tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.chdir(audio_folder(tmp_path / "corpus", "a.wav", "b.wav"))
    write(tmp_path / "corpus/list.jsonl", [ROWS[0] | {"split": "train"}, ROWS[1] | {"split": "test", "Speaker": "t"}])
    kc.build("~/corpus", "~/o", workers=1)
    assert kc.verify("~/o")["speaker_overlap"].status == "passed"
    assert kc.Ledger.read("~/o").rows["kept"] == 2
    assert kc.score("~/o", ["mbili"]).wer == 0
    assert manifest_rows("~/o/test.jsonl")["audio"][0].startswith(str(tmp_path / "o"))
    assert not (tmp_path / "corpus/~").exists()


@pytest.mark.parametrize(
    ("encoding", "line_end"),
    [("utf-8", "\r\n"), ("utf-8", "\r"), ("utf-8", "\n\n# a note\n"), ("utf-16", "\n"), ("cp1252", "\r\n")],
)
def test_a_manifest_reads_the_same_whether_or_not_it_can_be_streamed(tmp_path, encoding, line_end):
    path = tmp_path / "test.jsonl"
    path.write_bytes(line_end.join(['{"id": "a", "text": "ni"}', '{"id": "b", "text": "né"}', ""]).encode(encoding))
    assert manifest_rows(path).select("id", "text").rows() == [("a", "ni"), ("b", "né")]
