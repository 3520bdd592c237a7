import re

import pytest

import kencorpus as kc
from kencorpus.scoring.mistakes import KINDS, kind_of
from kencorpus.testing import make_corpus
from tests.doc_examples import ROOT, run_page
from tests.helpers import manifest

REFERENCE = "docs/reference/scoring.md"


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.slow
def test_the_guide(cli):
    assert run_page("docs/guides/score-a-recognizer.md", cli) == 8


@pytest.mark.slow
def test_the_reference(cli, write, released):
    out = kc.build(make_corpus("Kalenjin"), "out", workers=1).out
    for name, added in (("old.jsonl", " cs"), ("new.jsonl", "")):
        write(name, [{"id": row["id"], "pred_text": row["text"] + added} for row in manifest(out, "test")])
    assert run_page(REFERENCE, cli, {"scores/ champions/": "released/challenger released/champions"}) == 9


def test_the_reference_has_every_kind_of_error_with_a_true_example():
    page = (ROOT / REFERENCE).read_text(encoding="utf-8")
    assert [kind for kind in KINDS if f"`{kind}`" not in page] == []
    examples = re.findall(r"^\| `(\w+)` \|[^|]+\| `([^`]+)`, `([^`]+)` \|$", page, re.M)
    assert [kind_of((reference, hypothesis)) for _, reference, hypothesis in examples] == list(KINDS[:-2])
