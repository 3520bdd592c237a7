"""What a report says first, and that its figures are true and agree."""

import html
import re

import pytest

import kencorpus as kc
from kencorpus.corpus.audit import audit
from kencorpus.reports.pages import prose
from kencorpus.testing import FAULTS, make_corpus
from tests.audits.makers import audit_of, write_manifest
from tests.helpers import audio_folder

TWO_SPLITS = {"split": ["train", "test"]}
TWO_SPEAKERS = {**TWO_SPLITS, "speaker": ["a", "b"]}


def words_of(page):
    """With the terminal's backticks gone, the two can be compared."""
    text = re.sub(r"</?(?:code|span|wbr|b|a)\b[^>]*>", "", page.partition("<main")[2])
    return " ".join(html.unescape(re.sub("<[^>]+>", " ", text)).split())


def first_part(page):
    return words_of(page.partition("<h2")[0])


@pytest.mark.parametrize(
    ("columns", "verdict", "step"),
    [
        (TWO_SPEAKERS, "Safe to train on, as far as was checked", "--check-labels"),
        (TWO_SPLITS, "Not known to be safe to train on: a leak was not ruled out", "speaker column"),
        (TWO_SPLITS | {"speaker": ["a", None]}, "Not known to be safe to train on: a leak was not", "speaker column"),
        (TWO_SPLITS | {"speaker": "a"}, "Not safe to train on: the splits share speakers", "--resplit"),
        (TWO_SPEAKERS | {"raw_text": "ber ahinya"}, "Train with care: some held-out sentences", "beside any score"),
        (TWO_SPEAKERS | {"rms_db": -70.0}, "Safe to train on, as far as was checked", "--check-labels"),
        (
            {"split": ["train", "train", "test"], "raw_text": ["ber ahinya", "", "erokamano"]},
            "Not ready to train on: it has 1 clip with no usable label, and a leak was not ruled out",
            "kencorpus build",
        ),
        ({"raw_text": ["", " "]}, "Nothing to train on: a build keeps no clip", "Mend"),
    ],
)
def test_the_verdict_and_the_next_step(columns, verdict, step):
    report = audit_of(**columns)
    assert report.verdict.startswith(verdict)
    assert step in report.next_step
    for text in (repr(report), first_part(report.to_html())):
        assert report.verdict in text
        assert "wrong transcripts" in text


def test_listening_comes_before_a_mere_hint():
    report = audit_of(**TWO_SPEAKERS, snr_db=30.0, bandwidth_hz=8000.0, speech_share=0.1)
    assert report["mostly_silent"].status == "warning"
    assert report.verdict.startswith("Safe to train on")
    assert "--check-labels" in report.next_step


def test_one_split_cannot_leak_but_says_nothing_of_a_test_set_elsewhere():
    assert audit_of(2).not_ruled_out == ["wrong transcripts", "a leak into a test set that is kept elsewhere"]


@pytest.mark.parametrize("listed", [2.0, None])
def test_the_absence_of_audio_comes_first_and_nothing_is_kept(tmp_path, listed):
    report = audit(write_manifest(tmp_path / "train.jsonl", *[{"duration": listed}] * 3))
    assert report.verdict == "Nothing to train on: none of the audio is here"
    assert report.next_step.startswith("Fetch the audio")
    assert [(row["reason"], row["clips"]) for row in report.to_dict()["lost"]] == [("missing_audio", 3)]
    assert "kept in" not in report.to_html()


@pytest.mark.parametrize(("absent", "share"), [(1, "25.0%"), (9, "75.0%")])
def test_an_unknown_length_is_unknown_and_the_chart_goes_by_clips(tmp_path, absent, share):
    folder = audio_folder(tmp_path / "in", "train0.wav", "train1.wav", "train2.wav")
    source = write_manifest(folder / "train.jsonl", *[{}] * (3 + absent))
    built = kc.build(source, tmp_path / "out", workers=1)
    for report in (audit(source, workers=1), built.report):
        assert report.to_dict()["lost"][0]["seconds"] is None
        page = words_of(report.to_html())
        assert "Where the clips" in page
        assert f"there is no audio {absent} unknown {share}" in page
    assert re.search(rf"missing_audio +{absent} +unknown", repr(built))
    assert built.report.to_dict()["splits"][0]["seconds"] == 3


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("faulty")
    faults = [name for name in FAULTS if name not in ("shared_speaker", "webm_audio", "m4a_audio")]
    return kc.build(make_corpus(folder / "in", 12, faults), folder / "out", workers=1)


def test_findings_come_in_one_order_of_harm():
    report = audit_of(
        split=["train", "train", "test"],
        speaker=["a", "a", "b"],
        raw_text=["ber ahinya", "ber ahinya to " * 20, "ber ahinya"],
        sample_rate=8000,
    )
    order = ["text_overlap", "speaking_rate", "label_fit", "sample_rates"]
    for text in (repr(report), first_part(report.to_html()), str(report.to_dict()["findings"])):
        assert sorted(order, key=text.index) == order


def test_the_top_of_a_page_says_all_that_the_terminal_does(built):
    page = first_part(built.to_html())
    told = [one for one in built.report if one.message in repr(built)]
    assert len(told) > 2
    for said in (*(one.message for one in told), *(one.remedy for one in told), *built.notes, built.headline):
        assert said.replace("`", "") in page


def test_totals_agree(built):
    seen, dropped = built.rows["seen"], built.rows["dropped"]
    assert re.search(rf"lost \d+ of {seen} clips.* that makes {dropped}\.", built.report["hours_lost"].message)
    assert f" all {seen} " in words_of(built.to_html())


def test_a_way_to_keep_long_clips_comes_with_its_cost(tmp_path):
    built = kc.build(make_corpus(tmp_path / "in", 12, ["too_long"]), tmp_path / "out", workers=1)
    [advice] = [line for line in repr(built).splitlines() if "--max-duration" in line]
    assert "GPU memory" in advice
    assert "align extra" in advice


def test_a_backtick_that_is_an_apostrophe_stays():
    assert prose("ng`ato and ng`eny, not a--b") == "ng`ato and ng`eny, not a--b"
