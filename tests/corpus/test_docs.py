import re

import pytest

from kencorpus.ledgers.decisions import REASONS
from kencorpus.normalizers import Flag, Reject, shipped_policies
from kencorpus.reports import verdict
from kencorpus.testing import make_corpus
from tests.doc_examples import BLOCK, ROOT, run_page

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md")), ROOT / "CHANGELOG.md"]


@pytest.mark.slow
def test_the_examples_of_the_readme_run(tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    make_corpus("Kalenjin", 12)
    assert run_page("README.md", cli)


def test_every_page_with_examples_is_run_by_a_test():
    tests = "".join(file.read_text(encoding="utf-8") for file in (ROOT / "tests").rglob("test_*.py"))
    for page in PAGES:
        blocks = BLOCK.finditer(page.read_text(encoding="utf-8"))
        if any(block["kind"] in ("sh", "python") and not block["skip"] for block in blocks):
            assert page.relative_to(ROOT).as_posix() in tests


def test_the_readme_links_to_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"({page.relative_to(ROOT).as_posix()}" not in readme] == []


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
