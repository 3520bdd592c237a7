"""What a report says first, and that its figures are true and agree."""

import html
import re
from dataclasses import replace

import polars as pl
import pytest

import kencorpus as kc
from kencorpus.corpus.audit import audit
from kencorpus.reports import Finding
from kencorpus.reports.pages import prose
from kencorpus.reports.verdict import make_verdict
from kencorpus.testing import FAULTS, make_corpus
from tests.audits.makers import audit_of, write_manifest
from tests.helpers import audio_folder, corpus_of, speakers_folder
from tests.remedies import follow

TWO_SPLITS = {"split": ["train", "test"]}
TWO_SPEAKERS = {**TWO_SPLITS, "speaker": ["a", "b"]}
SO_FAR = "No serious fault was found so far, but "
NOTHING_CHECKED = SO_FAR + "the labels and the voices were not checked"
SCORES = pl.DataFrame({"id": ["c0", "c1"], "split": "train", "label_misfit": 0.1, "flagged": False, "certain": False})
LABELS = Finding("label_fit", "passed", 0, "All fit.", evidence=SCORES)
VOICES = [Finding(code, "passed", 0, "All differ.") for code in ("voice_overlap", "mixed_voices")]


def words_of(page):
    """With the terminal's backticks gone, the two can be compared."""
    text = re.sub(r"</?(?:code|span|wbr|b|a)\b[^>]*>", "", page.partition("<main")[2])
    return " ".join(html.unescape(re.sub("<[^>]+>", " ", text)).split())


def first_part(page):
    return words_of(page.partition("<h2")[0])


@pytest.mark.parametrize(
    ("columns", "verdict", "step"),
    [
        (TWO_SPEAKERS, NOTHING_CHECKED, "check_voices().check_labels("),
        (TWO_SPLITS, "Not known to be safe to train on: a leak was not ruled out", "check_voices()"),
        (TWO_SPLITS | {"speaker": ["a", None]}, "Not known to be safe to train on: a leak was not", "check_voices()"),
        (TWO_SPLITS | {"speaker": "a"}, "Not safe to train on: the splits share speakers", "resplit("),
        (TWO_SPEAKERS | {"raw_text": "ber ahinya"}, "Train with care: some held-out sentences", "with every score"),
        (TWO_SPEAKERS | {"rms_db": -70.0}, NOTHING_CHECKED, "check_labels("),
        (
            {"split": ["train", "train", "test"], "raw_text": ["ber ahinya", "", "erokamano"]},
            "Not ready to train on: it has 1 clip with no usable label, and a leak was not ruled out",
            "corpus.export(",
        ),
        ({"raw_text": ["", " "]}, "Nothing to train on: a build would drop every clip", "corpus.audit("),
    ],
)
def test_the_verdict_and_the_next_step(columns, verdict, step):
    report = audit_of(**columns)
    assert report.verdict.startswith(verdict)
    assert step in report.next_step
    for text in (repr(report), first_part(report.to_html())):
        assert report.verdict in text
        assert "wrong transcripts" in text


def checked(*notices, **columns):
    """A corpus whose checks have left these findings."""
    corpus = corpus_of(**TWO_SPEAKERS | columns, duration=[2.0, 2.0])
    return replace(corpus, clips=corpus.clips.with_columns(label_misfit=0.1), notices=notices)


@pytest.mark.parametrize(
    ("notices", "gap", "step"),
    [
        ([LABELS], "the voices were not checked", "corpus.check_voices().export("),
        (VOICES, "the labels were not checked", "corpus.check_labels(drop=True).export("),
        (
            [Finding("label_fit", "not_checked", 0, "No words."), *VOICES],
            "the labels were not checked",
            "corpus.check_labels(drop=True).export(",
        ),
        (
            [replace(LABELS, evidence=LABELS.evidence[:1]), *VOICES],
            "the labels of 1 clip were not checked",
            "corpus.check_labels(drop=True).export(",
        ),
        (
            [LABELS, Finding("voice_overlap", "not_checked", 0, "One is too short.", "Record more."), VOICES[1]],
            "some voices could not be checked",
            "Record more.",
        ),
    ],
)
def test_a_partial_check_says_what_is_left_and_how_to_check_it(notices, gap, step):
    report = checked(*notices).audit()
    assert report.verdict == SO_FAR + gap
    assert step in report.next_step
    assert ("wrong transcripts" in report.not_ruled_out) == ("labels" in gap)


def test_safe_needs_both_checks_and_no_serious_fault():
    report = checked(LABELS, *VOICES).audit()
    assert (report.verdict.partition(":")[0], report.not_ruled_out) == ("Safe to train on", [])
    assert checked(LABELS, *VOICES, raw_text=["ber ahinya"] * 2).audit().verdict.startswith("Train with care")
    assert "only one split" in checked(LABELS, *VOICES, split=["train"] * 2).audit().verdict
    assert "resplit" not in (checked(LABELS, split=["test"] * 2).audit().next_step or "")


@pytest.mark.parametrize(
    ("flagged", "verdict"),
    [(1, "Train with care: some transcripts"), (2, "Not known to be safe to train on: most transcripts")],
)
def test_the_verdict_says_when_most_labels_do_not_fit(flagged, verdict):
    scores = SCORES.with_columns(flagged=pl.int_range(2) < flagged)
    report = checked(replace(LABELS, status="warning", count=flagged, evidence=scores), *VOICES).audit()
    assert (report.verdict, report.judgement.lead.code) == (f"{verdict} do not fit their audio", "label_fit")


def test_the_checks_of_one_corpus_do_not_cover_another_that_is_joined_to_it():
    other = checked(id=["d0", "d1"], audio_hash=["x", "y"], speaker=["c", "d"], raw_text=["ber", "ahinya"])
    report = kc.concat(checked(LABELS, *VOICES), other).audit()
    assert report.verdict == SO_FAR + "the labels of 2 clips and the voices were not checked"


@pytest.mark.slow
def test_the_next_step_for_one_split_makes_held_out_splits_and_checks_them(tmp_path, cli, voice_model):
    source, out = speakers_folder(tmp_path / "in", 12), tmp_path / "out"
    kc.build(source, out, workers=1)
    report = checked(LABELS, split=["train"] * 2).audit()
    step = make_verdict(report.findings, report.overview).lead.remedy
    # Synthetic sounds have no voices to tell apart.
    speakers = ",".join(f"s{number}" for number in range(12))
    follow(step.replace("--check-voices", f"--check-voices --different-speakers {speakers}"), cli, source, out)
    after = kc.audit(out, workers=1)
    assert (after.splits.height, "mixed_voices" in after) == (3, True)


def test_the_label_check_comes_before_a_mere_hint():
    report = audit_of(**TWO_SPEAKERS, snr_db=30.0, bandwidth_hz=8000.0, speech_share=0.1)
    assert report["mostly_silent"].status == "warning"
    assert report.verdict.startswith(SO_FAR)
    assert "check_labels(" in report.next_step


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
    assert f"dropped missing_audio {absent} unknown" in words_of(built.to_html())
    assert re.search(rf"dropped: {absent} clips?. Reasons: missing_audio", repr(built))
    assert (built.report["hours_lost"].message in repr(built)) == (absent > 3)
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


@pytest.mark.slow
def test_the_top_of_a_page_says_all_that_the_terminal_does(built):
    page = first_part(built.to_html())
    told = [one for one in built.report if one.message in repr(built)]
    assert told
    for said in (*(one.message for one in told), *(one.remedy for one in told), *built.notes, built.headline):
        assert said.replace("`", "") in page


def test_the_summary_is_short_however_many_faults_there_are(built):
    lines = repr(built).splitlines()
    assert len(built.report.having("warning")) > 2
    assert len(lines) <= 14
    assert lines[-3].startswith(built.report.verdict)
    assert lines[-2] == f"Next step: {built.report.next_step}"
    assert lines[-1].endswith(str(built.out / "report.html"))


@pytest.mark.slow
def test_a_rebuild_adds_only_one_line_on_what_it_carried_over(tmp_path):
    source, out = speakers_folder(tmp_path / "in"), tmp_path / "out"
    first = repr(kc.build(source, out, drop={"unwanted": "id = 'c0'"}, workers=1)).splitlines()
    again = kc.build(source, out, workers=1)
    assert [line for line in repr(again).splitlines() if line not in first][:1] == [
        again.report["carried_over"].message
    ]
    assert "the rule unwanted" in again.report["carried_over"].message
    assert len(repr(again).splitlines()) == len(first) + 1


def test_the_summary_shows_each_sign_that_the_source_was_misread(tmp_path):
    source = speakers_folder(tmp_path / "in")
    (source / "unlisted.wav").write_bytes((source / "c0.wav").read_bytes())
    listed = source / "metadata.csv"
    listed.write_bytes(listed.read_bytes().replace(b"Ber", b"B\xe9r"))
    built = kc.build(source, tmp_path / "out", workers=1)
    for code in ("unlisted_audio", "file_encoding"):
        assert built.report[code].message in repr(built)


def test_totals_agree(built):
    seen, dropped = built.rows["seen"], built.rows["dropped"]
    assert re.search(rf" \d+ of {seen} clips.* the total is {dropped}\.", built.report["hours_lost"].message)
    assert f" all {seen} " in words_of(built.to_html())


def test_a_way_to_keep_long_clips_comes_with_its_cost(tmp_path):
    built = kc.build(make_corpus(tmp_path / "in", 12, ["too_long"]), tmp_path / "out", workers=1)
    advice = first_part(built.to_html())
    assert "--max-duration" in advice
    assert "too_long (1)" in repr(built)
    assert "GPU memory" in advice
    assert "align extra" in advice


def test_a_backtick_that_is_an_apostrophe_stays():
    assert prose("ng`ato and ng`eny, not a--b") == "ng`ato and ng`eny, not a--b"
