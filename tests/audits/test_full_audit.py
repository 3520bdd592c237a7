import json
import re
import shutil
from pathlib import Path

import pytest

import kencorpus as kc
from kencorpus.corpus.audit import audit
from kencorpus.testing import make_corpus
from tests.audits.makers import outcome, write_manifest
from tests.doc_examples import ROOT, run_page
from tests.helpers import audio_folder, manifest

AUDIO_CHECKS = (
    "audio_overlap",
    "audio_faults",
    "sample_rates",
    "channels",
    "clipping",
    "low_level",
    "listed_durations",
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("audited")
    kc.build(make_corpus(root / "Kalenjin", 12, ["too_long", "null_text", "mojibake"]), root / "out")
    return root


def every_file(root):
    return {path: path.stat().st_mtime_ns for path in root.rglob("*")}


def test_several_files_are_several_splits_and_are_compared_without_their_audio(tmp_path):
    first = write_manifest(tmp_path / "first.jsonl", {"speaker": "a", "duration": 30}, {"speaker": "b", "text": "x y"})
    second = write_manifest(tmp_path / "second.jsonl", {"speaker": "a", "text": "X, y."})
    report = audit([first, second])
    assert (outcome(report, "speaker_overlap"), outcome(report, "text_overlap")) == (("failed", 1), ("warning", 1))
    assert [(row["split"], row["seconds"]) for row in report.to_dict()["splits"]] == [("first", 32), ("second", 2)]
    assert {report[code].status for code in AUDIO_CHECKS if code != "audio_faults"} == {"not_checked"}
    assert outcome(report, "audio_faults") == ("failed", 3)
    assert outcome(report, "hours_lost") == ("warning", 3)


def test_lines_that_give_no_clip_are_reported_and_hide_nothing_else(tmp_path):
    path = write_manifest(tmp_path / "train.jsonl", {"duration": 7}, {"_skipme": True})
    path.write_text(path.read_text(encoding="utf-8") + '{"audio_filepath": "cut.wav", "te\n', encoding="utf-8")
    report = audit(path)
    assert report["unread_rows"].evidence["reason"].to_list() == ["skipped_by_source", "malformed_row"]
    assert report.to_dict()["splits"] == [{"split": "train", "seconds": 7, "clips": 1, "speakers": 0}]


def test_a_partial_download_is_a_loss_though_it_has_no_hours(tmp_path):
    report = audit(write_manifest(audio_folder(tmp_path, "train0.wav") / "train.jsonl", {}, {}, {}))
    assert outcome(report, "hours_lost") == outcome(report, "audio_faults") == ("warning", 2)
    assert (report.to_dict()["splits"][0]["seconds"], report["audio_overlap"].status) == (1, "not_checked")


def test_without_durations_shares_are_of_clips(tmp_path):
    lines = [f"{number}.wav;ber ahinya {number};{'NANDI' if number else 'KIPSIGIS'}" for number in range(10)]
    (tmp_path / "list.csv").write_text("\n".join(["Path;Text;Dialect", *lines]), encoding="utf-16")
    report = audit(tmp_path / "list.csv")
    assert report["dialect_balance"].message == "The mix by dialect is uneven: 90% of the clips in train are Nandi."
    assert report.to_dict()["splits"][0]["seconds"] is None
    assert "Clips by dialect" in report.to_html()


@pytest.mark.slow
def test_an_audit_writes_nothing_and_agrees_with_the_build(folder):
    before = every_file(folder)
    source, built = audit(folder / "Kalenjin"), audit(folder / "out")
    assert every_file(folder) == before
    recorded = json.loads((folder / "out/build.json").read_text(encoding="utf-8"))["findings"]
    assert [(one["code"], one["status"], one["count"]) for one in recorded] == [
        (f.code, f.status, f.count) for f in built
    ]
    assert outcome(source, "hours_lost") == outcome(built, "hours_lost") == ("warning", 2)


@pytest.mark.slow
def test_a_recording_with_two_labels_counts_once_after_its_audio_was_converted(tmp_path):
    built = kc.build(make_corpus(tmp_path / "in", 12, ["test_copy_of_train"]), tmp_path / "out", workers=1)
    for report in (built.report, audit(tmp_path / "out", workers=1)):
        assert report["conflicting_labels"].evidence["recording"].to_list() == [1, 1]


def test_a_build_is_judged_as_it_now_is_on_disk(folder, tmp_path):
    out = shutil.copytree(folder / "out", tmp_path / "out")
    first, _, *rest = manifest(out)
    write_manifest(out / "train.jsonl", first | {"text": "kongoi [noise] mising"}, *rest, *manifest(out, "test")[:1])
    report = audit(out)
    for code in ("speaker_overlap", "audio_overlap", "source_split_leak"):
        assert outcome(report, code) == ("failed", 1)
    assert outcome(report, "markers") == ("warning", 1)
    assert "removed_from_manifest" in report["hours_lost"].evidence["reason"]
    shutil.rmtree(out / "audio")
    assert (audit(out)["audio_overlap"].status, audit(out)["clipping"].status) == ("failed", "not_checked")


def test_a_cache_saves_the_build_its_scan(folder, tmp_path, cli):
    assert cli("audit", folder / "Kalenjin", "--cache", tmp_path / "cache", "--workers", 1).status == 0
    assert any((tmp_path / "cache").glob("measurements*/*"))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--by", "colour"], "no column 'colour'"),
        (["--max-duration", "0"], "greater than 0"),
        (["--tokenizer", "out/train.jsonl"], "neither a .nemo archive"),
        (["--aligner", "x"], "does nothing without"),
        (["--policy", "kalenjin/v9"], "kalenjin/v9"),
        (["--html", "out/train.jsonl"], "will not be overwritten"),
    ],
)
def test_bad_options_are_named(folder, cli, monkeypatch, options, words):
    monkeypatch.chdir(folder)
    result = cli("audit", "Kalenjin", *options)
    assert (result.status, result.out) == (2, "")
    assert words in result.err


def test_the_reference_page(folder, cli, monkeypatch):
    monkeypatch.chdir(folder)
    assert run_page("docs/reference/findings.md", cli) == 2


@pytest.mark.slow
def test_the_guide(tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = "docs/guides/audit-a-corpus.md"
    shown = re.search(r"```text\n(Next step.*?)\n```", (ROOT / page).read_text(encoding="utf-8"), re.S)[1]
    assert run_page(page, cli) == 6
    assert Path("audit.html").exists()
    # The page shows the next step apart from its command, where `run_page` does not compare it.
    shutil.rmtree("Kalenjin-build")
    assert shown.replace("\n", " ") in cli("audit", "Kalenjin").out


def test_a_scanned_manifest_is_audited_as_the_command_audits_it(tmp_path):
    path = write_manifest(tmp_path / "train.jsonl", {"text": "ber [cs]bank[cs]", "raw_text": "Ber bank"}, {})
    scanned = kc.scan(path)
    assert outcome(scanned.audit(), "markers") == outcome(audit(path), "markers") == ("warning", 1)
    assert outcome(audit(path, policy="luo"), "markers") == ("passed", 0)
