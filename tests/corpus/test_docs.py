import re

import pytest

import kencorpus as kc
from kencorpus.ledgers.decisions import REASONS
from kencorpus.normalizers import Flag, Reject, shipped_policies
from kencorpus.reports import verdict
from kencorpus.testing import make_corpus, write_anv
from tests.doc_examples import ROOT, run_page
from tests.helpers import clip

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/reference/building.md",
        "docs/reference/ledger.md",
        "docs/reference/splits.md",
        "docs/guides/compare-builds.md",
        "docs/reference/history.md",
        "docs/reference/python.md",
    ],
)
def test_the_examples_run(page, tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    kc.build(make_corpus("Kalenjin", 12), "out")
    write_anv("Kikuyu", [clip(0, speaker="wanjiru")], "Kikuyu")
    assert run_page(page, cli)


def test_every_drop_reason_is_documented():
    page = (ROOT / "docs/reference/ledger.md").read_text(encoding="utf-8")
    assert [reason for reason in REASONS if f"`{reason}`" not in page] == []


def test_every_finding_of_an_audit_is_documented():
    text = "".join(
        (ROOT / "docs" / page).read_text(encoding="utf-8") for page in ("reference/findings.md", "reference/review.md")
    )
    codes = set(verdict._SEVERITY_ORDER) - {verdict._LABELS_NOT_CHECKED, verdict._UNLISTED, "_balance"}
    assert sorted(code for code in codes if f"`{code}`" not in text) == []


def test_every_flag_and_reason_of_a_shipped_policy_is_documented():
    page = (ROOT / "docs/reference/ledger.md").read_text(encoding="utf-8")
    codes = {step.code for policy in shipped_policies() for step in policy.steps if isinstance(step, Flag | Reject)}
    assert "digits" in codes
    assert sorted(code for code in codes if f"`{code}`" not in page) == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
