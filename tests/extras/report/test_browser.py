"""The report in a real Chromium."""

import pytest

import kencorpus as kc
from kencorpus.testing import FAULTS, make_corpus
from tests.audits.makers import audit_of

HOSTILE = '</td><script>document.title="run"</script><img src="x.png">' + "W" * 300


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    with pytest.raises(kc.BuildRefused):
        kc.build(make_corpus(folder / "in", 24, list(FAULTS)), folder / "refused")
    kc.build(folder / "in", folder / "built", speaker_overlap="drop")
    columns = dict.fromkeys(("raw_text", "speaker", "dialect"), HOSTILE)
    audit_of(2, **columns, split=["train", "test"]).write_html(folder / "hostile/report.html")
    return folder


def visit(browser, path, width=1100):
    page, requests = browser.new_page(viewport={"width": width, "height": 800}), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto((path / "report.html").as_uri())
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    assert requests == [page.url]
    return page


@pytest.mark.parametrize("width", [1100, 360])
@pytest.mark.parametrize("name", ["built", "refused", "hostile"])
def test_the_verdict_is_on_the_first_screen_and_nothing_spills_sideways(browser, pages, name, width):
    page = visit(browser, pages / name, width)
    assert page.locator("h1").bounding_box()["y"] < 100
    assert page.evaluate("document.documentElement.scrollWidth") == width


def test_transcripts_stay_text(browser, pages):
    page = visit(browser, pages / "hostile")
    assert (page.title(), page.locator("script, img").count()) == ("Audit", 0)
    assert page.get_by_role("cell", name="<script>document.title").first.is_visible()


def test_bars_are_as_wide_as_their_shares(browser, pages):
    page = visit(browser, pages / "built")
    ledger = kc.Ledger.read(pages / "built").summary()
    share = (
        ledger.filter(reason="too_long")["hours"].sum() / ledger.filter(ledger["outcome"] != "repaired")["hours"].sum()
    )
    whole, part = (page.locator(selector).bounding_box()["width"] for selector in (".wide .bar", ".wide .scope"))
    assert part / whole == pytest.approx(share, abs=0.01)


def test_a_problem_leads_to_its_evidence(browser, pages):
    page = visit(browser, pages / "refused")
    assert page.locator("h1").inner_text().startswith("Refused")
    page.get_by_role("link", name="speaker_overlap").click()
    assert page.locator(":target td").all_inner_texts()[1::3] == ["train", "test"]
