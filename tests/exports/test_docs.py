from pathlib import Path

import pytest

import kencorpus as kc
from kencorpus.testing import make_clips, write_anv
from tests.doc_examples import ROOT, run_page

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_reference_pages(cli):
    write_anv("Kalenjin", make_clips(4, seconds=0.5))
    Path("news.txt").write_text("Kongoi mising!\n")
    assert run_page("docs/reference/exports.md", cli) == 6
    assert run_page("docs/reference/lm-text.md", cli) == 1
    page = (ROOT / "docs/reference/exports.md").read_text(encoding="utf-8")
    assert [finding.code for finding in kc.verify("out") if f"| `{finding.code}` |" not in page] == []


def test_the_python_page(cli):
    assert run_page("docs/reference/python.md", cli) == 1


def test_the_language_model_guide(cli):
    assert run_page("docs/guides/make-language-model-text.md", cli) == 2
    lines = Path("lm.txt").read_text(encoding="utf-8").splitlines()
    assert lines[-2:] == ["kamet tinyei lakweng'ung' kenyisiek ata", "kongoi mising"]
