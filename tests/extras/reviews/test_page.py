"""The review page in a real browser, from keys pressed to the rebuilt manifest."""

import shutil
import time

import polars as pl
import pytest
from playwright.sync_api import expect

from kencorpus import build, policy
from kencorpus.base.files import fingerprint
from kencorpus.curation.reviews.file import guarded, read_reviews
from kencorpus.normalizers import Reject, Replace, shipped_policies
from kencorpus.reviews.page import hint_steps
from kencorpus.reviews.preparation import review
from kencorpus.testing import write_anv
from tests.helpers import clip, entries, manifest, sound
from tests.reviews.marked import TEXTS, marked_corpus
from tests.reviews.sheets import filled, rows_of, typed

MARKUP = '</script><img src=x onerror="document.title=1"> mũndũ {{ 1 }} <!--'
CLIPS = [
    clip(0, id="007", text="Mũndũ nĩ mwega.", audio=sound(0, 1.5)),
    clip(1, id="=1+1", text="Nĩ [?] mwega"),
    clip(2, text=MARKUP),
    clip(3, text="-inĩ ya " + "mũciĩ" * 40),
]
IDS = [each.id for each in CLIPS]
HYPOTHESES = {"c2": "<i>mundu</i> &amp;", "c3": "ini ya " + "mucii " * 90}
PHONE = {"viewport": {"width": 360, "height": 640}, "is_mobile": True, "has_touch": True}


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    folder = tmp_path_factory.mktemp("work")
    build(write_anv(folder / "source", CLIPS, "Kikuyu"), folder / "out", workers=1)
    review(folder / "out", folder / "review", ids=IDS, hypotheses=HYPOTHESES, workers=1)
    return folder


@pytest.fixture
def open_page(browser, work):
    """Opens the page offline in a new profile. Any script error or request to a network fails the test."""
    contexts = []
    faults = []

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


def type_quickly(page, text):
    """Keys 150 ms apart by their own timestamps, however busy the machine is."""
    session = page.context.new_cdp_session(page)
    start = time.time()
    for place, key in enumerate(text):
        event = {"type": "keyDown", "key": key, "text": key, "timestamp": start + place * 0.15}
        session.send("Input.dispatchKeyEvent", event)


def saved(page, path):
    with page.expect_download() as download:
        page.click("#save")
    download.value.save_as(path)
    return path


def decisions(path):
    return [(row["decision"], row["text"]) for row in rows_of(path)]


def wait_for_audio(page, condition):
    page.wait_for_function(f"() => {{ const audio = document.querySelector('audio'); return {condition} }}")


def hear(page):
    """Also lasts longer than the pause that tells one deliberate key or tap from the next."""
    page.evaluate("() => { const audio = document.querySelector('audio'); audio.currentTime = 0; return audio.play() }")
    wait_for_audio(page, "audio.currentTime > 0.8")


def decide(page, decision):
    hear(page)
    page.click(f"#{decision}")


def correct(page, text):
    hear(page)
    page.click("#correct")
    page.fill("#text", text)
    page.click("#accept")


def write_note(page, note):
    page.evaluate("document.getElementById('more').open = true")
    page.fill("#note", note)


def sign(page, name):
    page.fill("#reviewer", name)
    press(page, "Enter")


def load(page, path, *answers):
    """Loads a file, gives these answers to the page's questions, and returns its message."""
    left = list(answers)

    def answer(question):
        (question.accept if left.pop(0) else question.dismiss)()

    page.on("dialog", answer)
    page.evaluate("document.getElementById('message').textContent = ''")
    page.set_input_files("#file", path)
    expect(page.locator("#message")).not_to_be_empty()
    page.remove_listener("dialog", answer)
    assert not left
    return page.text_content("#message")


def signed(path):
    return [(row["reviewer"], row["decision"], row["note"]) for row in rows_of(path) if row["reviewer"] or row["note"]]


def test_keys_become_a_manifest(open_page, work, tmp_path):
    page = open_page()
    press(page, "Space")
    wait_for_audio(page, "audio.currentTime > 0.8 && Math.abs(audio.duration - 1.5) < 0.25")
    press(page, "k")
    hear(page)
    press(page, "k")
    expect(page.locator("#position")).to_have_text("Clip 2 of 4")  # a rejected text cannot be kept
    hear(page)
    press(page, "c", "Control+a")
    page.keyboard.type('\'Ni~ mu~ndu~, "kweli" dq')
    press(page, "Enter", "n")
    page.keyboard.type("=noisy")
    press(page, "Enter")
    for key in "qd":
        hear(page)
        press(page, key)
    expect(page.locator("#message")).to_contain_text("All done")
    hear(page)
    with page.expect_download() as download:
        press(page, "s")
    download.value.save_as(tmp_path / "saved.csv")
    cells = [cell for row in rows_of(tmp_path / "saved.csv") for cell in row.values()]
    assert not [cell for cell in cells if cell.startswith(("=", "-", "+", "@", "'", "00"))]

    result = build(work / "source", tmp_path / "out", reviews=tmp_path / "saved.csv", workers=1)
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
    assert page.text_content("#hypothesis") == HYPOTHESES["c2"]
    assert page.locator("img, dd *").count() == 0


def test_the_page_guards_cells_as_python_does(open_page):
    texts = ["=1", " -a", "'a", '"a', "007", "1E5", "Mar-1", "3 PM", "a;=b", "Text:a", "ĩ", "clip-1", "a\nb", "$&", ""]
    assert open_page().evaluate("texts => texts.map(guarded)", texts) == list(map(guarded, texts))


def test_work_survives_a_reload_and_stays_with_its_folder(open_page, work, tmp_path):
    page = open_page()
    decide(page, "drop")
    press(page, "c", "Control+a")
    page.keyboard.type("half a wo")
    page.reload()
    expect(page.locator("#count")).to_have_text("1 of 4 done")
    expect(page.locator("#text")).to_have_value("half a wo")
    press(page, "d")  # meant for the open editor
    expect(page.locator("#count")).to_have_text("1 of 4 done")
    page.goto(review(work / "out", tmp_path / "review", ids=IDS, workers=1).page.as_uri())
    expect(page.locator("#count")).to_have_text("0 of 4 done")


def test_stray_keys_and_taps_decide_nothing(open_page):
    page = open_page()
    count = page.locator("#count")
    press(page, "d")
    expect(page.locator("#message")).to_contain_text("listen first")
    for sentence in ("kuna mũndũ daktari q d k", "du ndo", "mũndũ k d"):
        hear(page)
        type_quickly(page, sentence)
        assert (count.text_content(), page.text_content("#position")) == ("0 of 4 done", "Clip 1 of 4")
        assert (page.input_value("#note"), page.is_visible("#text")) == ("", False)
        page.click("#raw-text")
    hear(page)
    type_quickly(page, "dd")
    expect(count).to_have_text("1 of 4 done")
    hear(page)
    page.evaluate("() => { for (const _ of [1, 2]) document.getElementById('drop').click() }")
    expect(count).to_have_text("2 of 4 done")


def test_a_correction_is_never_lost(open_page, tmp_path):
    page = open_page()
    expect(page.locator("#label")).to_have_text("mũndũ nĩ mwega")
    correct(page, "Nĩ wega mũno.")
    page.click("#previous")
    expect(page.locator("#label")).to_be_hidden()  # it is the old text's
    decide(page, "keep")
    page.click("#undo")
    expect(page.locator("#correction")).to_have_text("Nĩ wega mũno.")
    decide(page, "quarantine")
    page.click("#previous")
    press(page, "c", "Control+a")
    page.keyboard.type("half a wo")
    press(page, "Escape")
    page.reload()
    expect(page.locator("#offers dd")).to_have_text(["half a wo", "Nĩ wega mũno."])
    press(page, "2")
    assert decisions(saved(page, tmp_path / "saved.csv"))[0] == ("correct", "Nĩ wega mũno.")


def test_a_text_that_the_build_would_reject_gets_a_hint_at_once(open_page):
    page = open_page()
    hear(page)
    press(page, "c")
    for text, hint in (("nĩ <UNK> wega", "“<unk>”"), ("???", "no words"), ("nĩ wega", ""), ("mùndù", "“ù”")):
        page.fill("#text", text)
        assert (hint in page.text_content("#hint"), page.is_visible("#hint")) == (True, bool(hint))
    press(page, "Enter")
    expect(page.locator("#count")).to_have_text("0 of 4 done")
    press(page, "Enter")
    expect(page.locator("#count")).to_have_text("1 of 4 done")


def test_the_hints_agree_with_each_shipped_policy(open_page):
    page = open_page()
    texts = ["a b (inaudible) c", "[music] [pause]", "a [long pause] b c", "Mûndû wa Müller 2", "a b", "m?ndũ ũyũ nĩ"]
    hinted = """([steps, texts]) => {
      data.languages.tried = { hintSteps: steps };
      return texts.filter((text) => rejection({ language: "tried" }, text));
    }"""
    texts += ["<FIL/> [laughter 00:01:02]", "a b [00:01:02] c"]
    for each in map(policy, shipped_policies()):
        # The editor starts from a text whose encoding has been mended.
        tried = [*texts, *(one.text for one in each.examples if "mojibake" not in each.apply(one.text).steps)]
        rejected = [text for text in tried if each.apply(text).rejected]
        assert page.evaluate(hinted, [hint_steps(each), tried]) == rejected, each.name
    mending = policy("kik").extend("mine", Replace(" 2$", " igĩrĩ"), Reject("has_digits", has="digit"))
    assert page.evaluate(hinted, [hint_steps(mending), ["andũ 2", "andũ [?]"]]) == ["andũ [?]"]


def test_a_keyboard_that_composes_words_types_tildes(open_page):
    page = open_page()
    press(page, "c")
    page.fill("#text", "")
    keyboard = page.context.new_cdp_session(page)
    for word in ("mu~ndu", " ni~"):
        for end in range(1, len(word) + 1):
            keyboard.send("Input.imeSetComposition", {"text": word[:end], "selectionStart": end, "selectionEnd": end})
        keyboard.send("Input.insertText", {"text": word})
    keyboard.send("Input.imeSetComposition", {"text": " k", "selectionStart": 2, "selectionEnd": 2})
    page.get_by_role("button", name="ũ", exact=True).click()
    expect(page.locator("#text")).to_have_value("mũndu nĩ kũ")


def test_work_goes_to_another_device_and_back(open_page, tmp_path):
    first = open_page()
    decide(first, "drop")
    write_note(first, "faint")
    first.select_option("#intelligible", "partly")
    first.once("dialog", lambda question: question.accept())  # the work so far is hers
    sign(first, "Ann")
    sent = saved(first, tmp_path / "sent.csv")
    assert signed(sent) == [("Ann", "drop", ""), ("Ann", "", "faint")]

    second = open_page()
    assert load(second, sent) == "Loaded work on 2 clips. You are reviewing as Ann."
    assert saved(second, tmp_path / "again.csv").read_bytes() == sent.read_bytes()
    second.click("#next")
    write_note(second, "a cough")
    press(second, "Enter", "ArrowLeft", "ArrowLeft", "x")
    back = saved(second, tmp_path / "back.csv")

    assert "Kept this page's on 1" in load(first, back, False)
    assert signed(saved(first, tmp_path / "both.csv")) == [*signed(sent), ("Ann", "", "a cough")]
    first.click("#undo")
    assert saved(first, tmp_path / "undone.csv").read_bytes() == sent.read_bytes()
    load(first, back, True)
    assert saved(first, tmp_path / "last.csv").read_bytes() == back.read_bytes()


def test_two_people_share_a_phone(open_page, tmp_path):
    page = open_page()
    sign(page, "Ann")
    decide(page, "keep")
    decide(page, "drop")
    sign(page, "Ben")
    page.click("#afresh")
    expect(page.locator("#count")).to_have_text("0 of 4 done")
    decide(page, "quarantine")
    assert signed(saved(page, tmp_path / "ben.csv")) == [("Ben", "quarantine", "")]
    page.click("#afresh")
    both = saved(page, tmp_path / "both.csv")
    assert signed(both) == [("Ann", "keep", ""), ("Ben", "quarantine", ""), ("Ann", "drop", "")]
    other = open_page()
    load(other, both)
    assert saved(other, tmp_path / "again.csv").read_bytes() == both.read_bytes()
    page.get_by_role("button", name="That was me").click()
    assert [name for name, _, _ in signed(saved(page, tmp_path / "claimed.csv"))] == ["Ann", "Ben", "Ben"]


def test_load_reads_what_the_build_reads(open_page, work, tmp_path):
    sheet = work / "review/sheet.csv"
    answers = {"007": "k", "=1+1": 'Corrected: text:-inĩ; "ya", mũciĩ', "c3": "D"}
    by_hand = ["clips/007.wav|Kept|", "||", '=1+1| c | "text:-inĩ; ""ya"", mũciĩ"', "c3|drop", "c9|keep"]
    files = [
        filled(sheet, tmp_path / "unicode.txt", answers, "utf-16", "\t"),
        filled(sheet, tmp_path / "excel.csv", answers, "utf-8-sig", ";"),
        filled(sheet, tmp_path / "windows.csv", {"007": "keep", "c3": "q"}, "cp1252"),
        typed(tmp_path / "typed.csv", *by_hand, header="My review\nClip ID|Decision (k, c, q, d)|Correction"),
    ]
    page = open_page()
    for file in files:
        page.evaluate("localStorage.clear()")
        load(page, file)
        original, again = (read_reviews([path])[0].opinions for path in (file, saved(page, tmp_path / "saved.csv")))
        expected = [(each.decision, each.text) for each in original if each.id != "c9"]
        assert [(each.decision, each.text) for each in again] == expected, file.name
    refused = {
        "lost letters": filled(sheet, tmp_path / "lossy.csv", answers, "cp1252"),
        "more fields": typed(tmp_path / "slid.csv", "c2,correct,nĩ wega, mũno"),
        "line 3, the decision": typed(tmp_path / "odd.csv", "c2,keep", "c3,maybe"),
    }
    for cause, file in refused.items():
        assert cause in load(page, file)


def test_a_held_clip_offers_each_correction_and_no_earlier_round(open_page, work, tmp_path):
    files = [
        filled(work / "review/sheet.csv", tmp_path / f"{word}.csv", {"007": f"correct: Nĩ {word} mũno"})
        for word in ("wega", "ũru")
    ]
    rebuilt = build(work / "source", tmp_path / "out", reviews=files, workers=1)
    page = open_page(review(rebuilt.out, tmp_path / "second", pick="held", workers=1).page)
    assert load(page, files[0]).startswith("Nothing was loaded. Left out 1 row")
    expect(page.locator("#offers dd")).to_have_text(["Nĩ wega mũno", "Nĩ ũru mũno"])
    hear(page)
    page.locator("#offers .edit").last.click()
    page.keyboard.type(" kweli")
    press(page, "Enter")
    settled = build(work / "source", rebuilt.out, reviews=[*files, saved(page, tmp_path / "saved.csv")], workers=1)
    assert manifest(settled.out)[0]["text"] == "nĩ ũru mũno kweli"


def test_rival_labels_and_a_nearby_rows_text_are_taken_with_one_key(open_page, tmp_path):
    texts = ["Mũndũ nĩ mwega.", "Nĩ wega mũno."]
    rivals = [clip(number, text=text, audio=sound(0)) for number, text in enumerate(texts)]
    sources = [write_anv(tmp_path / "a", [*rivals, clip(3)], "Kikuyu"), write_anv(tmp_path / "b", [clip(2)], "Maasai")]
    out = build(sources, tmp_path / "out", workers=1).out
    ledger = pl.read_parquet(out / "ledger.parquet")
    shifted = ledger.filter(id="c2").head(1).with_columns(action=pl.lit("flag"), reason=pl.lit("shifted_labels"))
    pl.concat([ledger, shifted.with_columns(after=pl.lit("Sidai oleng."))]).write_parquet(out / "ledger.parquet")
    heard = {"c2": "kongoi"}
    page = open_page(review(out, tmp_path / "review", pick="flagged,dropped", hypotheses=heard, workers=1).page)
    expect(page.locator("#offers dd")).to_have_text("Sidai oleng.")
    assert "ɔ" in page.text_content("#letters")
    hear(page)
    press(page, "1")
    shown = []
    for _ in texts:
        shown.append([page.text_content("#raw-text"), page.text_content("#offers dd")])
        press(page, "ArrowRight")
    assert sorted(shown) == [texts, texts[::-1]]
    assert "ɔ" not in page.text_content("#letters")
    row = rows_of(saved(page, tmp_path / "saved.csv"))[0]
    assert (row["decision"], row["text"], row["error_kind"]) == ("correct", "Sidai oleng.", "another clip's text")


def test_work_that_a_page_of_0_1_0_left_in_the_browser_is_whole(open_page, released, tmp_path):
    page = open_page(released / "review/index.html")
    ids = [row["id"] for row in rows_of(released / "review/sheet.csv")]
    # Its storage is named after the folder, which has since moved.
    old_key = page.evaluate("data.storageKey")
    sign(page, "Ann")
    press(page, "d", "c", "Control+a")
    page.keyboard.type("kongoi mising")
    press(page, "Enter", "n")
    page.keyboard.type("faint")
    press(page, "Enter", "c", "Control+a")
    page.keyboard.type("half a wo")
    old_file = saved(page, tmp_path / "old.csv")
    out = build(released / "source", tmp_path / "out", language="kalenjin", workers=1).out
    new = review(out, released / "review", ids=ids, workers=1)
    new_key = f"kencorpus-review-1:{fingerprint(str(new.folder.resolve()))}"
    move = "([a, b]) => Object.entries(localStorage).map(([key, value]) => (localStorage[key.replace(a, b)] = value))"
    page.evaluate(move, [old_key, new_key])
    page.reload()
    expect(page.locator("#text")).to_have_value("half a wo")
    sign(page, "Ben")
    new_file = saved(page, tmp_path / "new.csv")
    assert signed(new_file) == [("Ann", "drop", ""), ("Ann", "correct", ""), ("Ann", "", "faint")]
    assert decisions(new_file) == decisions(old_file)
    assert load(open_page(new.page), old_file).startswith("Loaded work on 3 clips.")


def test_the_list_goes_to_any_clip(open_page, tmp_path):
    page = open_page(**PHONE)
    load(page, typed(tmp_path / "typed.csv", "007,keep,", "c3,drop,"))
    page.tap("#open-list")
    expect(page.locator("#entries b")).to_have_text(["1", "2", "3", "4"])
    page.select_option("#filter", "drop")
    page.tap("#entries button")
    expect(page.locator("#position")).to_have_text("Clip 4 of 4")


@pytest.mark.parametrize(("width", "height"), [(390, 720), (360, 640), (640, 300), (1280, 720)])
def test_the_decisions_stay_put_and_what_is_judged_is_in_view(open_page, width, height):
    page = open_page(**PHONE | {"viewport": {"width": width, "height": height}})

    def places():
        return [button.bounding_box() for button in page.locator("#decisions button:visible").all()]

    first = places()
    assert all(box["height"] >= 44 and box["y"] + box["height"] <= height for box in first)
    decide(page, "keep")
    assert places() == first
    page.tap("#next")
    assert places() == first
    expect(page.locator("#keep")).to_be_visible()
    for text in ("#raw-text", "#hypothesis"):
        expect(page.locator(text)).to_be_in_viewport(ratio=1)
    page.tap("#next")
    assert places() == first
    assert page.evaluate("document.documentElement.scrollWidth") == width
    for _ in range(9):
        if page.is_visible("#read-on"):
            page.tap("#read-on")
    expect(page.locator("#keep")).to_be_visible()
    end, view = (page.locator(name).bounding_box() for name in ("#hypothesis", "#scroller"))
    assert end["y"] + end["height"] <= view["y"] + view["height"] + 2


def test_a_phone_needs_only_the_one_file(open_page, work, tmp_path):
    page = open_page(shutil.copy(work / "review/index.html", tmp_path / "sent.html"), color_scheme="dark", **PHONE)
    page.tap("#next")
    wait_for_audio(page, "audio.currentTime > 0.6")
    page.tap("#correct")
    page.fill("#text", "ki")
    for letters in ("ng'", "ĩ", "ũ"):
        page.get_by_role("button", name=letters, exact=True).tap()
    expect(page.locator("#text")).to_be_focused()
    fills = page.evaluate("[...document.querySelectorAll('body *')].map((each) => getComputedStyle(each).background)")
    assert not [fill for fill in fills if "rgb(255, 255, 255)" in fill]
    page.tap("#accept")
    assert decisions(saved(page, tmp_path / "saved.csv"))[1] == ("correct", "king'ĩũ")


def test_without_storage_the_page_warns_and_still_saves(open_page, tmp_path):
    blocked = "Object.defineProperty(window, 'localStorage', { get() { throw new DOMException('', 'SecurityError') } })"
    page = open_page(script=blocked)
    expect(page.locator("#no-storage")).to_be_visible()
    decide(page, "keep")
    assert decisions(saved(page, tmp_path / "saved.csv"))[0] == ("keep", "")


def test_a_preview_says_what_to_do(open_page):
    expect(open_page(java_script_enabled=False).locator("#not-started")).to_be_visible()


def test_one_key_plays_the_suspect_word_and_one_accepts_the_restored_text(open_page, tmp_path):
    out = marked_corpus(tmp_path).export(tmp_path / "out").out
    page = open_page(review(out, tmp_path / "review", ids=list(TEXTS), workers=1).page, **PHONE)
    assert (page.text_content("#raw-text"), page.text_content("#raw-text mark")) == (TEXTS["wrong"], "Mûndû")
    press(page, "w")
    wait_for_audio(page, "audio.paused && audio.played.length")
    start, end = page.evaluate("[audio.played.start(0), audio.played.end(0)]")
    assert start == pytest.approx(1, abs=0.05) and 2.2 <= end < 2.9
    page.click("#play-word")
    page.evaluate("playAgain()")
    wait_for_audio(page, "audio.ended")  # the word's end no longer stops it
    press(page, "ArrowRight")
    assert page.inner_html("#raw-text") == "Mũndũ ũyũ, <mark></mark>mũnene."
    press(page, "ArrowRight")
    expect(page.locator("#suspect-row")).to_be_hidden()
    assert page.text_content("#offers mark") in ("ĩ", "ũ")
    offered = page.text_content("#offers dd")
    wait_for_audio(page, "audio.currentTime > 1.6")
    press(page, "1")
    rebuilt = build(tmp_path / "source", out, reviews=saved(page, tmp_path / "saved.csv"), workers=1)
    assert offered in [row["raw_text"] for row in manifest(rebuilt.out)]
