"""The report in a real Chromium."""

import io
import re
from dataclasses import replace

import polars as pl
import pytest
from PIL import Image

import kencorpus as kc
from kencorpus.reports import Finding
from kencorpus.testing import FAULTS, make_corpus
from tests.audits.makers import audit_of

HOSTILE = '</td><script>document.title="run"</script><img src="x.png">' + "W" * 300
A4_WIDTH = 718  # pixels, within margins of 1 cm
TEXTS = {
    "raw_text": "Ennaku zino mpulira njagala nnyo okulya ebinyeebwa ebisiike.",
    "suggested_text": "Enjala mpulira ennuma nnyo era tugende tufune ekyokulya.",
}
SHIFTED = pl.DataFrame(
    {"id": ["4465", "4466"], "split": "train", "run": 1, "fits_text_of": "4467", "shift": 1}
    | {"label_misfit": 0.886, "its_misfit": 0.102, **TEXTS}
)
UNSEEN = """cells => cells
  .filter(cell => !cell.checkVisibility() || cell.getBoundingClientRect().right > innerWidth + 1)
  .map(cell => cell.textContent)"""
CLIPPED = """boxes => boxes
  .filter(box => getComputedStyle(box).overflow !== "visible" && !box.closest(".bar, label"))
  .map(box => box.className)"""
# Text whose contrast with its background is under the 4.5 that WCAG asks for.
FAINT = """elements => {
  const light = (colour) => colour.match(/[\\d.]+/g).slice(0, 3)
    .map((value) => value / 255)
    .map((value) => (value <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4))
    .reduce((sum, value, index) => sum + value * [0.2126, 0.7152, 0.0722][index], 0.05);
  const paper = (element) => {
    const colour = getComputedStyle(element).backgroundColor;
    return colour.startsWith("rgba") ? paper(element.parentElement) : colour;
  };
  return elements.filter((element) => {
    const ratio = light(getComputedStyle(element).color) / light(paper(element));
    return Math.max(ratio, 1 / ratio) < 4.5;
  }).map((element) => element.textContent);
}"""


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    with pytest.raises(kc.BuildRefused):
        kc.build(make_corpus(folder / "in", 24, list(FAULTS)), folder / "refused")
    kc.build(folder / "in", folder / "built", speaker_overlap="drop")
    columns = dict.fromkeys(("raw_text", "speaker", "dialect"), HOSTILE)
    audit_of(2, **columns, split=["train", "test"]).write_html(folder / "hostile/report.html")
    speakers = [f"speaker {number}" for number in range(20)] * 2
    texts = [
        f"ber ahinya [x{number}] {'kendo ' * 3}{number} " + "nyathi ma ber ahinya e piny ka" for number in range(40)
    ]
    leaky = audit_of(speaker=speakers, raw_text=texts, split=["train"] * 20 + ["test"] * 20)
    leaky.write_html(folder / "leaky/report.html")
    shifted = Finding("shifted_labels", "warning", 2, "Two rows fit other texts.", evidence=SHIFTED)
    replace(leaky, findings=(shifted,), commands=None).write_html(folder / "shifted/report.html")
    audit_of(split=["train", "test"]).write_html(folder / "nameless/report.html")
    return folder


def visit(browser, path, width=1100):
    page, requests = browser.new_page(viewport={"width": width, "height": 800}), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto((path / "report.html").as_uri())
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    assert requests == [page.url]
    return page


@pytest.mark.parametrize("width", [1100, 360])
@pytest.mark.parametrize("name", ["built", "refused", "hostile", "nameless"])
def test_the_verdict_is_on_the_first_screen_and_nothing_spills_sideways(browser, pages, name, width):
    page = visit(browser, pages / name, width)
    assert page.locator("h1").bounding_box()["y"] < 100
    assert page.locator(".verdict").bounding_box()["height"] < 640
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
    whole, part = (page.locator(selector).bounding_box()["width"] for selector in (".whole .bar", ".whole .scope"))
    assert part / whole == pytest.approx(share, abs=0.01)


def test_a_problem_leads_to_its_evidence(browser, pages):
    page = visit(browser, pages / "refused")
    assert page.locator("h1").inner_text().startswith("Refused")
    page.get_by_role("link", name="speaker_overlap").click()
    assert page.locator(":target td").all_inner_texts()[1::3] == ["train", "test"]


def test_the_first_screen_says_that_a_leak_was_not_ruled_out(browser, pages):
    verdict = visit(browser, pages / "nameless", 360).locator(".verdict").inner_text()
    for words in ("a leak was not ruled out", "speakers in two splits", "speaker"):
        assert words in verdict


def test_a_phone_shows_that_a_table_goes_on(browser, pages):
    page = visit(browser, pages / "leaky", 360)
    speakers = page.locator("details", has_text="speaker_overlap")
    assert speakers.locator("tbody tr:visible").count() == 12
    speakers.get_by_text("Show 28 more of its 40 rows").click()
    assert speakers.locator("tbody tr:visible").count() == 40

    page = visit(browser, pages / "built", 360)
    box = page.locator("details:has(summary b:text-is('hours_lost')) .scroll")
    assert box.evaluate("box => box.scrollWidth > box.clientWidth + 30")
    box.locator("table").evaluate("table => table.style.visibility = 'hidden'")
    left, right = edges(box)
    assert left > 250 > 200 > right
    box.evaluate("box => box.scrollLeft = box.scrollWidth")
    left, right = edges(box)
    assert right > 250 > 200 > left


@pytest.mark.parametrize(("width", "media"), [(1280, "screen"), (360, "screen"), (A4_WIDTH, "print")])
def test_the_texts_of_the_evidence_come_first_and_can_be_read(browser, pages, width, media):
    page = visit(browser, pages / "shifted", width)
    page.emulate_media(media=media)
    cells = page.locator("details tbody tr").first.locator("td")
    assert cells.all_inner_texts()[:3] == [*TEXTS.values(), "4465"]
    assert cells.evaluate_all(UNSEEN) == []
    for text in cells.all()[:2]:
        assert text.bounding_box()["height"] < 45  # two lines


def test_the_report_of_a_build_names_its_corpus(browser, pages):
    page = visit(browser, pages / "built")
    assert page.title() == page.locator(".eyebrow").inner_text() == "Build of in (Kalenjin)"


def test_one_click_selects_a_whole_command(browser, pages):
    page = visit(browser, pages / "built", 360)
    command = page.locator("code", has_text="--check-labels").first
    command.locator("span").first.click()
    assert page.evaluate("getSelection().toString()") == command.text_content()
    assert command.text_content().startswith("kencorpus ")
    assert "SOURCE is the path" in page.locator(".commands").inner_text()


def edges(box):
    """How bright the two sides of an element are."""
    picture = Image.open(io.BytesIO(box.screenshot())).convert("L")
    return [picture.getpixel((x, picture.height // 2)) for x in (1, picture.width - 2)]


@pytest.mark.parametrize("name", ["built", "refused", "hostile", "leaky"])
def test_print_holds_all_that_the_page_holds(browser, pages, name):
    page = browser.new_page(viewport={"width": A4_WIDTH, "height": 1000})
    page.goto((pages / name / "report.html").as_uri())
    page.emulate_media(media="print")
    assert page.locator("td, details p, .inventory span").evaluate_all(UNSEEN) == []
    assert page.locator("main *").evaluate_all(CLIPPED) == []


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_text_can_be_read_in_either_theme(browser, pages, scheme):
    page = visit(browser, pages / "refused")
    page.emulate_media(color_scheme=scheme)
    assert (max(edges(page.locator("body"))) < 40) == (scheme == "dark")
    assert page.locator("h1, p, td, th, a, b, label, .badge").evaluate_all(FAINT) == []


@pytest.mark.parametrize("name", ["built", "refused"])
def test_commands_are_code_and_no_option_is_broken(browser, pages, name):
    page = visit(browser, pages / name)
    prose = " ".join(page.locator(".verdict, .problems, details > p").all_inner_texts())
    options = page.locator("code span", has_text="--")
    assert "`" not in prose
    assert len(re.findall("--[a-z]", prose)) == options.count() > 3
    for width in range(300, 420, 9):
        page.set_viewport_size({"width": width, "height": 640})
        assert max(options.evaluate_all("words => words.map(word => word.getBoundingClientRect().height)")) < 24
