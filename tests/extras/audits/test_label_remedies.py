"""Follows the remedies of the label check, with a real aligner."""

from pathlib import Path

import polars as pl
import pytest

import kencorpus as kc
from tests.extras.alignment import tones
from tests.remedies import follow

pytestmark = pytest.mark.parametrize("release_number", ["0.2.0"])


@pytest.fixture
def options(released, tmp_path, monkeypatch):
    """The released samples have an aligner that knows the language of tones."""
    monkeypatch.chdir(tmp_path)
    return {"aligner": next((released / "aligned").rglob("*.safetensors")), "check_labels": True, "workers": 1}


def source_with(texts):
    rows = [tones.clip(number) for number in range(100, 124)]
    for place, text in texts.items():
        rows[place]["text"] = text
    return tones.write_source(Path("source"), rows).parent


def offered(review):
    return set(pl.read_csv(Path(review, "sheet.csv"), infer_schema=False)["id"])


def test_an_audit_says_how_to_check_the_labels(options, cli):
    finding = kc.audit(source_with({3: tones.sentence(1103)}), workers=1)["label_fit"]
    follow(finding.remedy.replace("--check-labels", "--check-labels --aligner FILE"), cli, FILE=options["aligner"])
    assert kc.Ledger.read("source-build").table.filter(action="drop")["id"].to_list() == ["c103"]


@pytest.mark.parametrize("code", ["label_fit", "shifted_labels"])
def test_shifted_transcripts_are_dropped_and_reviewed(code, options, cli):
    source = source_with({3: tones.sentence(104), 4: tones.sentence(103)})
    finding = kc.audit(source, **options)[code]
    follow(finding, cli)
    assert offered("source-build-review") == {"c103", "c104"}


def test_the_evidence_of_shifted_transcripts_has_the_texts_first(options):
    source = source_with({3: tones.sentence(104), 4: tones.sentence(103)})
    evidence = kc.audit(source, **options)["shifted_labels"].evidence
    assert evidence.row(0)[:3] == ("c103", tones.sentence(104), tones.sentence(103))


def test_the_transcripts_that_a_build_dropped_are_reviewed(options, cli):
    built = kc.build(source_with({3: tones.sentence(1103)}), "out", **options)
    follow(built.report["label_fit"], cli)
    assert offered("out-review") == {"c103"}


def test_some_clips_are_reviewed_if_most_transcripts_are_wrong(options, cli):
    wrong = {place: tones.sentence(1100 + place) for place in range(16)}
    follow(kc.audit(source_with(wrong), **options)["label_fit"], cli)
    assert offered("source-build-review") and offered("source-build-review") <= {f"c{100 + place}" for place in wrong}
