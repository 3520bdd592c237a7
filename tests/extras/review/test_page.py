"""The review page in a real browser, from keys pressed to the rebuilt manifest."""

import shutil

import pytest
from playwright.sync_api import expect

from kencorpus import build
from kencorpus.reviews.file import guarded
from kencorpus.reviews.preparation import review
from kencorpus.testing import write_anv
from tests.helpers import clip, entries, manifest, sound
from tests.reviews.sheets import filled, rows_of

MARKUP = '</script><img src=x onerror="document.title=1"> <b>mũndũ</b> &amp; {{ 1 }} <!--'
CLIPS = [
    clip(0, id="007", text="Mũndũ nĩ mwega.", audio=sound(0, 3)),
    clip(1, id="=1+1", text="Nĩ [?] mwega"),
    clip(2, text=MARKUP),
    clip(3, text="-inĩ ya " + "mũciĩ" * 40),
]
IDS = [each.id for each in CLIPS]
PHONE = {"viewport": {"width": 360, "height": 640}, "is_mobile": True, "has_touch": True}


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    folder = tmp_path_factory.mktemp("work")
    build(write_anv(folder / "source", CLIPS, "Kikuyu"), folder / "out")
    review(folder / "out", folder / "review", ids=IDS, hypotheses={"c2": "<i>mundu</i>"})
    return folder


@pytest.fixture
def open_page(browser, work):
    """Opens the page offline in a new profile. Any script error or request to a network fails the test."""
    contexts, faults = [], []

    def open_it(path=work / "review/index.html", script="", **options):
        contexts.append(browser.new_context(offline=True, **options))
        page = contexts[-1].new_page()
        page.add_init_script(script)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on(
            "request", lambda request: request.url.startswith(("file:", "blob:", "data:")) or faults.append(request)
        )
        page.goto(path.as_uri())
        return page

    yield open_it
    for context in contexts:
        context.close()
    assert faults == []


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def saved(page, path):
    with page.expect_download() as download:
        page.click("#save")
    download.value.save_as(path)
    return path


def decisions(path):
    return [(row["decision"], row["text"]) for row in rows_of(path)]


def wait_for_audio(page, condition):
    page.wait_for_function(f"() => {{ const audio = document.querySelector('audio'); return {condition} }}")


def test_keys_become_a_manifest(open_page, work, tmp_path):
    page = open_page()
    press(page, "Space")
    wait_for_audio(page, "audio.currentTime > 0 && Math.abs(audio.duration - 3) < 0.25")
    press(page, "k", "k")
    expect(page.locator("#position")).to_have_text("Clip 2 of 4")  # a rejected text cannot be kept
    press(page, "c", "Control+a")
    page.keyboard.type('\'Ni~ mu~ndu~, "kweli" dq')
    press(page, "Enter", "n")
    page.keyboard.type("=noisy")
    press(page, "Enter", "q", "d")
    expect(page.locator("#message")).to_contain_text("All done")
    with page.expect_download() as download:
        press(page, "s")
    download.value.save_as(tmp_path / "saved.csv")
    cells = [cell for row in rows_of(tmp_path / "saved.csv") for cell in row.values()]
    assert not [cell for cell in cells if cell.startswith(("=", "-", "+", "@", "'", "00"))]

    result = build(work / "source", tmp_path / "out", reviews=tmp_path / "saved.csv")
    rows = [(row["id"], row["raw_text"], row["text"]) for row in manifest(result.out)]
    assert rows == [
        ("007", "Mũndũ nĩ mwega.", "mũndũ nĩ mwega"),
        ("=1+1", '\'Nĩ mũndũ, "kweli" dq', "nĩ mũndũ kweli dq"),
    ]
    assert entries(result, "drop") == {"c2": "review", "c3": "review"}
    assert result.ledger.table.filter(id="c2", action="drop")["detail"].item().endswith("note: =noisy)")


def test_transcripts_stay_text(open_page):
    page = open_page()
    press(page, "ArrowRight", "ArrowRight")
    assert page.text_content("#raw-text") == MARKUP
    assert page.text_content("#hypothesis") == "<i>mundu</i>"
    assert page.locator("img, dd *").count() == 0


def test_the_page_guards_cells_as_python_does(open_page):
    texts = ["=1", " -a", "'a", '"a', "007", "1E5", "Mar-1", "3 PM", "a;=b", "Text:a", "ĩ", "clip-1", "a\nb", "$&", ""]
    assert open_page().evaluate("texts => texts.map(guarded)", texts) == list(map(guarded, texts))


def test_work_survives_a_reload_and_stays_with_its_folder(open_page, work, tmp_path):
    page = open_page()
    press(page, "d", "c", "Control+a")
    page.keyboard.type("half a wo")
    page.reload()
    expect(page.locator("#count")).to_have_text("1 of 4 done")
    expect(page.locator("#text")).to_have_value("half a wo")
    press(page, "d")  # meant for the open editor
    expect(page.locator("#count")).to_have_text("1 of 4 done")
    page.goto(review(work / "out", tmp_path / "review", ids=IDS).page.as_uri())
    expect(page.locator("#count")).to_have_text("0 of 4 done")


def test_a_held_key_or_a_double_click_decides_one_clip(open_page):
    page = open_page()
    page.keyboard.down("d")
    page.keyboard.down("d")
    page.keyboard.up("d")
    page.evaluate("() => { for (const _ of [1, 2]) document.getElementById('drop').click() }")
    press(page, "Space")
    expect(page.locator("#count")).to_have_text("2 of 4 done")
    press(page, "ArrowLeft", "x")
    expect(page.locator("#count")).to_have_text("1 of 4 done")


def test_a_saved_file_is_loaded_to_go_on(open_page, work, tmp_path):
    sheet, answers = work / "review/sheet.csv", {"007": "drop", "=1+1": 'correct: text:-inĩ; "ya", mũciĩ'}
    page = open_page()
    page.set_input_files("#file", filled(sheet, tmp_path / "lossy.csv", answers, "cp1252"))
    expect(page.locator("#message")).to_contain_text("lost letters")
    page.set_input_files("#file", filled(sheet, tmp_path / "excel.csv", answers, "utf-8-sig", ";"))
    expect(page.locator("#position")).to_have_text("Clip 3 of 4")
    press(page, "k")
    expected = [("drop", ""), ("correct", 'text:-inĩ; "ya", mũciĩ'), ("keep", ""), ("", "")]
    assert decisions(saved(page, tmp_path / "saved.csv")) == expected

    other = open_page()
    press(other, "q")
    other.once("dialog", lambda question: question.dismiss())
    other.set_input_files("#file", tmp_path / "saved.csv")
    expect(other.locator("#message")).to_have_text("Loaded 2 decision(s).")
    assert decisions(saved(other, tmp_path / "merged.csv")) == [("quarantine", ""), *expected[1:]]


def test_a_file_of_another_round_is_not_loaded(open_page, work, tmp_path):
    first = filled(work / "review/sheet.csv", tmp_path / "first.csv", {"007": "keep"})
    rebuilt = build(work / "source", tmp_path / "out", reviews=[first])
    page = open_page(review(rebuilt.out, tmp_path / "second", ids=IDS).page)
    page.set_input_files("#file", first)
    expect(page.locator("#message")).to_have_text("Loaded 0 decision(s). 1 in the file are not for this page.")


def test_a_phone_needs_only_the_one_file(open_page, work, tmp_path):
    page = open_page(shutil.copy(work / "review/index.html", tmp_path / "sent.html"), **PHONE)
    page.tap("#next")
    wait_for_audio(page, "audio.currentTime > 0")
    page.tap("#correct")
    page.fill("#text", "ki")
    for letters in ("ng'", "ĩ", "ũ"):
        page.get_by_role("button", name=letters, exact=True).tap()
    expect(page.locator("#text")).to_be_focused()
    page.tap("#accept")
    page.tap("#next")
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    for button in page.locator("#decisions button").all():
        expect(button).to_be_in_viewport(ratio=1)
        assert button.bounding_box()["height"] >= 44
    assert decisions(saved(page, tmp_path / "saved.csv"))[1] == ("correct", "king'ĩũ")


def test_without_storage_the_page_warns_and_still_saves(open_page, tmp_path):
    blocked = "Object.defineProperty(window, 'localStorage', { get() { throw new DOMException('', 'SecurityError') } })"
    page = open_page(script=blocked)
    expect(page.locator("#no-storage")).to_be_visible()
    press(page, "k")
    assert decisions(saved(page, tmp_path / "saved.csv"))[0] == ("keep", "")


def test_a_preview_says_what_to_do(open_page):
    expect(open_page(java_script_enabled=False).locator("#not-started")).to_be_visible()
