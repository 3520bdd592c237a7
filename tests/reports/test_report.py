import html
from dataclasses import replace

import polars as pl
import pytest

import kencorpus as kc
from kencorpus.corpus.audit import audit
from kencorpus.reports import Finding, Report
from kencorpus.testing import make_corpus
from tests.audits.makers import audit_of
from tests.helpers import audio_folder, corpus_of

HOSTILE = '<script>alert(1)</script>"><img src=x>[bold]\x1b[2J'


def test_users_text_stays_text():
    columns = dict.fromkeys(("raw_text", "speaker", "dialect", "domain"), HOSTILE)
    report = audit_of(2, **columns, id=[HOSTILE, "b"], split=["train", "test"])
    for page in (report.to_html(), report._repr_html_()):
        assert not any(raw in page for raw in ("<script", "<img", "\x1b"))
        assert "<script>alert(1)</script>" in html.unescape(page)
    assert "[bold]\\x1b[2J" in repr(report)


def test_further_columns_appear_only_when_asked_for(tmp_path):
    source = audio_folder(tmp_path / "in", "a.wav", "b.wav")
    (source / "metadata.csv").write_text("path,text,village\na.wav,ber ahinya to,Secretville\nb.wav,,Secretville\n")
    built, report = kc.build(source, tmp_path / "out"), audit(source)
    written = [(built.out / name).read_text(encoding="utf-8") for name in ("report.html", "build.json")]
    for text in (*written, report.to_html(), repr(report), str(report.to_dict())):
        assert "Secretville" not in text
    for shared in (*written, report.to_html()):
        assert tmp_path.name not in shared
    assert "Secretville" in audit(source, by="village").to_html()


def test_the_page_does_not_depend_on_how_the_table_is_chunked_or_summed():
    count = 3000
    corpus = corpus_of(
        duration=[0.1 + number * 7919 % 6007 / 97 for number in range(count)],
        speaker=[f"s{number % 50}" for number in range(count)],
        dialect=[f"d{number % 9}" for number in range(count)],
        split=["train", "train", "test"] * (count // 3),
    )
    chunked = replace(corpus, clips=pl.concat(corpus.clips.iter_slices(37), rechunk=False))
    assert len({each.audit().to_html() for each in (corpus, corpus, chunked)}) == 1


def test_the_page_stays_small_however_much_is_wrong():
    names = [f"{number:0400}" for number in range(1500)] * 2
    texts = [f"{chr(0x4E00 + number)} [x{number}] " + "la " * 100 for number in range(1500)] * 2
    report = audit_of(raw_text=texts, speaker=names, dialect=names, split=["train"] * 1500 + ["test"] * 1500)
    assert report["speaker_overlap"].evidence.height == 3000
    assert len(report.to_html().encode()) < 300_000


def test_a_builds_summary_is_short_and_its_page_starts_with_the_verdict(tmp_path):
    built = kc.build(make_corpus(tmp_path / "in", 12, ["too_long"]), tmp_path / "out")
    assert len(repr(built).splitlines()) < 12
    assert "speaker_overlap" not in repr(built)
    page = (built.out / "report.html").read_text(encoding="utf-8")
    assert "<title>Build of in (Kalenjin)</title>" in page
    order = [built.report.verdict, "Kept 12 of 13 rows", "Where the hours went", ">Balance", ">Durations", ">Evidence"]
    assert sorted(order, key=page.index) == order


def test_a_build_that_keeps_nothing_still_has_a_page():
    draft = corpus_of(raw_text=["", "[pause]"], duration=[1.0, 0.0]).draft()
    assert "empty_transcription" in draft.report.to_html()
    assert {draft.report[code].status for code in ("speaker_overlap", "text_overlap", "loops")} == {"not_checked"}


@pytest.mark.parametrize(
    ("statuses", "verdict"),
    [
        (["passed"], "Every check passed"),
        (["passed", "not_checked"], "No fault found by the checks that could run"),
        (["warning", "not_checked"], "Nothing failed; 1 warning to read"),
        (["warning", "failed"], "Failed: a check"),
    ],
)
def test_any_report_has_a_verdict_and_a_page(statuses, verdict):
    report = Report("Checks", tuple(Finding("a_check", status, 0, "Said.") for status in statuses))
    assert f"<h1>{verdict}</h1>" in report.to_html()
