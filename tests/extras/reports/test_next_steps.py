"""Following the verdict's next steps, with the real checks."""

import json
import shutil

import pytest

import kencorpus as kc
from tests.extras.alignment import tones
from tests.extras.reports.test_browser import visit
from tests.helpers import manifest
from tests.remedies import follow

pytestmark = pytest.mark.parametrize("release_number", ["0.2.0"])


@pytest.fixture
def aligner(released):
    """The released samples have one that knows the language of tones."""
    return next((released / "aligned").rglob("*.safetensors"))


def source_of(folder, wrong=()):
    rows = [
        tones.clip(100 + number, "test" if number < 4 else "train", speaker=f"s{number // 4}") for number in range(24)
    ]
    for number in wrong:
        rows[number]["text"] = tones.sentence(1100 + number)
    return tones.write_source(folder / "source", rows)


def test_wrong_labels_that_stay_in_test_are_named_until_they_are_reviewed(aligner, browser, tmp_path, cli):
    source, out = source_of(tmp_path, wrong=(0, 1, 2)), tmp_path / "out"
    built = kc.build(source, out, check_labels=True, aligner=aligner, workers=1)
    said = "3 clips with a clearly wrong transcript were kept in test"
    for text in (repr(built), kc.audit(out, workers=1).verdict, visit(browser, out).locator("h1").inner_text()):
        assert said in text
    assert "kencorpus review" in visit(browser, out).locator(".verdict code").inner_text()

    follow(built.report.next_step, cli, source, out)
    page = (tmp_path / "out-review/index.html").read_text(encoding="utf-8")
    assert all(clip in page for clip in ("c100", "c101", "c102"))

    (tmp_path / "round.csv").write_text("id,decision\nc100,keep\nc101,drop\n")
    verdict = kc.build(source, out, reviews=tmp_path / "round.csv", workers=1).report.verdict
    assert "1 clip with a clearly wrong transcript was kept in test" in verdict


def test_shifted_labels_are_not_called_safe_before_or_after_their_check(aligner, browser, tmp_path, cli):
    rows = [tones.clip(number, "test" if number < 4 else "train", speaker=f"s{number // 4}") for number in range(24)]
    shifted = [row | {"text": tones.sentence(number + 1)} for number, row in enumerate(rows)]
    source = tones.write_source(tmp_path / "source", shifted)
    kc.audit(source, workers=1).write_html(tmp_path / "before/report.html")
    page = visit(browser, tmp_path / "before")
    assert page.locator("h1").inner_text().startswith("No serious fault was found so far, but the labels")
    assert "--check-labels" in page.locator(".next").inner_text()
    assert "safe" not in page.locator(".verdict").inner_text().lower()

    kc.audit(source, check_labels=True, aligner=aligner, workers=1).write_html(tmp_path / "after/report.html")
    verdict = visit(browser, tmp_path / "after").locator("h1").inner_text()
    assert verdict == "Not known to be safe to train on: most transcripts do not fit their audio"


def test_the_command_of_the_verdict_runs_both_checks(aligner, voice_model, tmp_path, cli):
    source, out = source_of(tmp_path), tmp_path / "out"
    before = kc.build(source, out, workers=1).report
    assert before.verdict.endswith("the labels and the voices were not checked")

    # Tones have no voices to tell apart, and there are too few of them to learn an aligner from.
    more = f" --aligner {aligner} --different-speakers s0,s1,s2,s3,s4,s5 --workers 1"
    follow(before.next_step.replace("--check-voices", "--check-voices" + more), cli, source, out)

    rebuilt = kc.build(source, out, workers=1)
    assert rebuilt.report.not_ruled_out == []
    assert rebuilt.report.verdict.startswith("Safe to train on"), repr(rebuilt)
    assert kc.audit(out, workers=1).verdict.startswith("Safe to train on")

    written = (out / "train.jsonl").read_text()
    first, second, *rest = manifest(out)
    for field in ("text", "audio_filepath"):
        swapped = [first | {field: second[field]}, second | {field: first[field]}, *rest]
        (out / "train.jsonl").write_text("".join(json.dumps(row) + "\n" for row in swapped))
        assert kc.audit(out, workers=1).verdict.endswith("the labels of 2 clips were not checked")
        if field == "text":
            rebuilt = kc.build(source, shutil.copytree(out, tmp_path / "rebuilt"), workers=1)
            exported = kc.open(out, workers=1).export(tmp_path / "exported")
            for edited in (rebuilt, exported):
                assert set(edited.report["label_fit"].evidence.filter("flagged")["id"]) == {first["id"], second["id"]}
    (out / "train.jsonl").write_text(written)
    assert "the labels were not" in kc.build(source, out, discard="check-labels", workers=1).report.verdict
