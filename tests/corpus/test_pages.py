"""Runs the pages about builds, the history and the ledger."""

import pytest

import kencorpus as kc
from kencorpus.testing import make_corpus
from tests.doc_examples import run_page
from tests.helpers import manifest, manifests

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_reference_pages(cli):
    make_corpus("Kalenjin", 12)
    make_corpus("Kikuyu", 12, seed=1, language="Kikuyu")
    assert run_page("docs/reference/building.md", cli) == 5
    assert run_page("docs/reference/ledger.md", cli) == 2
    assert run_page("docs/reference/history.md", cli) == 3


def test_the_guide_to_building(cli):
    assert run_page("docs/guides/build-a-corpus.md", cli) == 10


def test_the_guide_to_comparing(cli):
    assert run_page("docs/guides/compare-builds.md", cli) == 8
    assert manifests("again") == manifests("out-2") != manifests("out")


def test_the_guide_to_keeping_a_corpus(cli):
    assert run_page("docs/guides/keep-a-corpus.md", cli) == 14
    kc.build("data", "backup/corpus", workers=1)
    assert manifests("backup/corpus") == manifests("corpus")
    kc.build("data", "corpus", discard="freeze", freeze_test=True, workers=1)
    assert [row["speaker"] for row in manifest("corpus", "test")] == ["s6"] * 4
