import base64
import io
import re

import numpy as np
import polars as pl
import pytest
import soundfile

import kencorpus as kc
from kencorpus.errors import InputError
from kencorpus.testing import FAULTS, make_corpus
from tests.helpers import sound, speakers_folder


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    source = speakers_folder(tmp_path_factory.mktemp("heard") / "source", 2)
    with (source / "metadata.csv").open("a") as rows:
        rows.write("\ngone.wav,s1,luo,<script>alert(1)</script>")
    return kc.scan(source, workers=1).curate(max_duration=0.7)


def test_a_clip_has_its_sound_waveform_texts_and_entries(corpus):
    page = corpus.listen("c1")._repr_html_()
    [mp3] = re.findall(r"base64,([^\"]+)", page)
    assert soundfile.info(io.BytesIO(base64.b64decode(mp3))).duration == pytest.approx(1, abs=0.1)
    for shown in ("<svg", "ber aa ahinya", "Ber aa [cs]ahinya.", "dropped as too_long", "the cap is 0.7 s"):
        assert shown in page


def test_a_clip_with_no_audio_says_so_and_its_text_stays_text(corpus):
    page = corpus.listen(["gone"])._repr_html_()
    assert "No audio" in page and "<audio" not in page and "<script>" not in page
    assert "length unknown" in page and "0.0 s" not in page
    with pytest.raises(InputError, match="The audio of the clip gone cannot be read"):
        corpus.audio("gone")


def test_the_ways_to_choose(corpus):
    assert corpus.listen().ids == ["c0", "c2"]
    assert corpus.listen(["c3", "c0.wav"]).ids == ["c3", "c0"]
    assert corpus.listen(pl.col("reason") == "too_long").ids == ["c1", "c3"]
    assert corpus.listen(corpus.table["id"], limit=1).ids == ["c0"]
    assert corpus.listen(pl.DataFrame({"speaker": ["s1", "s0"], "hours": [2, 1]}), limit=3).ids == ["c2", "c0", "c3"]
    with pytest.raises(InputError, match="No clip has the id"):
        corpus.listen("c99")


@pytest.mark.slow
def test_any_finding_s_evidence_can_be_heard(tmp_path):
    faulty = kc.scan(make_corpus(tmp_path / "source", faults=list(FAULTS)), workers=1)
    findings = [finding for finding in faulty.audit() if finding.evidence.height]
    assert len(findings) > 10
    assert [finding.code for finding in findings if not faulty.listen(finding.evidence, limit=1).ids] == []


def test_the_pieces_of_a_clip_make_up_its_samples(tmp_path):
    source = speakers_folder(tmp_path / "source", 1)
    (source / "c1.wav").write_bytes(sound(1, 6))
    words = [(0.2, "ber"), (2.2, "aa"), (4.2, "ahinya")]
    (tmp_path / "words.ctm").write_text("".join(f"c1 1 {start} 1.4 {word}\n" for start, word in words))
    corpus = kc.scan(source, workers=1).segment(ctm=tmp_path / "words.ctm", max_duration=2.5)
    pieces = [corpus.audio(piece) for piece in corpus.clips.filter(parent_id="c1")["id"]]
    assert len(pieces) > 1 and np.array_equal(np.concatenate(pieces), corpus.audio("c1"))


def test_audio_that_has_changed_since_the_scan_is_not_played(tmp_path):
    corpus = kc.scan(speakers_folder(tmp_path / "source", 1), workers=1)
    assert corpus.audio("c0").dtype == np.float32
    (tmp_path / "source/c0.wav").write_bytes(sound(99, 0.5))
    with pytest.raises(InputError, match="has changed since it was scanned"):
        corpus.audio("c0")


def test_a_finding_about_some_clips_of_a_file_plays_only_those(tmp_path):
    source = speakers_folder(tmp_path / "source", 2)
    for seed, name in enumerate(("4428", "phone"), 50):
        (source / f"{name}.wav").write_bytes(sound(seed, rate=8000))
    with (source / "metadata.csv").open("a", encoding="utf-8") as rows:
        rows.write("\n4428.wav,s1,luo,ngâ€™ato ber\nphone.wav,s1,luo,ber ahinya\n")
        rows.write("c0.wav,s1,luo,NaN\nc1.wav,s1,luo,a,b,c")
    scanned = kc.scan(source, workers=1)
    for corpus in (scanned, scanned.normalize()):
        report = corpus.audit()
        assert corpus.listen(report["mojibake"]).ids == corpus.listen(report["mojibake"].evidence).ids == ["4428"]
        assert corpus.listen(report["sample_rates"]).ids == ["4428", "phone"]
    unread = scanned.audit()["unread_rows"]
    assert scanned.listen(unread.evidence.head(1)).matching == 1 < unread.count
    for number in (4428, np.int64(4428), [4428], source / "4428.wav"):
        assert scanned.listen(number).ids == ["4428"]
    assert scanned.ledger.why(4428).clips["id"].to_list() == ["4428"]


@pytest.mark.parametrize("format", ["WAV", "OGG", "MP3"])
def test_a_truncated_clip_plays_the_part_that_is_there(tmp_path, format):
    source = speakers_folder(tmp_path / "source", 1)
    whole = io.BytesIO()
    soundfile.write(whole, *soundfile.read(io.BytesIO(sound(1, 12))), format=format)
    (source / "c1.wav").write_bytes(whole.getvalue()[: whole.tell() * 6 // 10])
    scanned = kc.scan(source, workers=1)
    clip = scanned.clips.filter(id="c1").row(0, named=True)
    assert clip["audio_fault"] == "truncated_audio"
    page = scanned.listen("c1")._repr_html_()
    [mp3] = re.findall(r"base64,([^\"]+)", page)
    assert soundfile.info(io.BytesIO(base64.b64decode(mp3))).duration == pytest.approx(clip["duration"], abs=0.2)
    assert "only a part of the clip" in page and "No audio" not in page


def test_a_span_that_runs_past_its_recording_plays_up_to_the_end(tmp_path):
    (tmp_path / "long.wav").write_bytes(sound(1, 3))
    (tmp_path / "list.csv").write_text("id,path,start,end,text\na,long.wav,2,5,ber ahinya\nb,long.wav,6,7,ber\n")
    scanned = kc.scan(tmp_path / "list.csv", workers=1)
    [mp3] = re.findall(r"base64,([^\"]+)", scanned.listen(["a", "b"])._repr_html_())
    assert soundfile.info(io.BytesIO(base64.b64decode(mp3))).duration == pytest.approx(1, abs=0.2)
