"""The review page in a real browser, from keys pressed to the rebuilt manifest."""

import shutil
import time

import polars as pl
import pytest
from playwright.sync_api import expect

from kencorpus import build, policy
from kencorpus.base.files import fingerprint
from kencorpus.curation.reviews.file import guarded, read_reviews
from kencorpus.errors import InputError
from kencorpus.normalizers import Reject, Replace, shipped_policies
from kencorpus.reviews.page import hint_steps
from kencorpus.reviews.preparation import review
from kencorpus.testing import voice, wav_bytes, write_anv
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
    """Opens the page offline in a new profile, and gives a name unless that is None.

    Any script error or request to a network fails the test.
    """
    contexts = []
    faults = []

    def open_it(path=work / "review/index.html", script="", name="", **options):
        contexts.append(browser.new_context(offline=True, **options))
        page = contexts[-1].new_page()
        page.add_init_script(script)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on(
            "request", lambda request: request.url.startswith(("file:", "blob:", "data:")) or faults.append(request)
        )
        page.goto(path.as_uri())
        if name is not None:
            start(page, name)
        return page

    yield open_it
    for context in contexts:
        context.close()
    assert faults == []


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def start(page, name=""):
    page.fill("#reviewer", name)
    if not name and page.is_visible("#unnamed"):
        page.check("#unnamed-is-mine")
    page.press("#reviewer", "Enter")


def change_name(page, name):
    click(page, "#change-name")
    start(page, name)


def click(page, selector):
    """A deliberate click, which comes too late to be the second half of a double click."""
    page.wait_for_function("() => performance.now() > lastClick.time + DOUBLE_TAP_MS && !areDecisionsPaused()")
    page.click(selector)


def click_repeatedly(page, selector, times=2, gap=0.18):
    """Clicks one spot. The timestamps give the gap, however busy the machine is."""
    page.wait_for_function("() => performance.now() > lastClick.time + DOUBLE_TAP_MS")
    page.locator(selector).scroll_into_view_if_needed()
    box = page.locator(selector).bounding_box()
    spot = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2, "button": "left", "clickCount": 1}
    session = page.context.new_cdp_session(page)
    first = time.time()
    for number in range(times):
        time.sleep(gap * bool(number))
        for kind in ("mousePressed", "mouseReleased"):
            session.send("Input.dispatchMouseEvent", {"type": kind, "timestamp": first + number * gap, **spot})


def type_keys(page, text, gap=0.15):
    """The timestamps give the gap, however busy the machine is."""
    session = page.context.new_cdp_session(page)
    first = time.time()
    for place, key in enumerate(text):
        event = {"type": "keyDown", "key": key, "text": key, "timestamp": first + place * gap}
        session.send("Input.dispatchKeyEvent", event)


def saved(page, path):
    with page.expect_download() as download:
        click(page, "#save")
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
    click(page, f"#{decision}")


def correct(page, text):
    hear(page)
    click(page, "#correct")
    page.fill("#text", text)
    click(page, "#accept")


def write_note(page, note):
    page.evaluate("document.getElementById('more').open = true")
    page.fill("#note", note)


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
    start(page)
    expect(page.locator("#count")).to_have_text("1 of 4 done")
    expect(page.locator("#text")).to_have_value("half a wo")
    press(page, "d")  # meant for the open editor
    expect(page.locator("#count")).to_have_text("1 of 4 done")
    page.goto(review(work / "out", tmp_path / "review", ids=IDS, workers=1).page.as_uri())
    start(page)
    expect(page.locator("#count")).to_have_text("0 of 4 done")


def test_stray_keys_and_taps_decide_nothing(open_page):
    page = open_page()
    count = page.locator("#count")
    click(page, "#drop")
    expect(page.locator("#message")).to_contain_text("listen first")
    for sentence in ("kuna mũndũ daktari q d k", "du ndo", "mũndũ k d"):
        hear(page)
        type_keys(page, sentence)
        assert (count.text_content(), page.text_content("#position")) == ("0 of 4 done", "Clip 1 of 4")
        assert (page.input_value("#note"), page.is_visible("#text")) == ("", False)
        page.click("#raw-text")
    hear(page)
    type_keys(page, "kuna", gap=0.5)
    assert (count.text_content(), page.input_value("#note")) == ("0 of 4 done", "")
    page.click("#raw-text")
    hear(page)
    type_keys(page, "dd")
    expect(count).to_have_text("1 of 4 done")
    hear(page)
    page.evaluate("() => { for (const _ of [1, 2]) document.getElementById('drop').click() }")
    expect(count).to_have_text("2 of 4 done")


def test_a_correction_is_never_lost(open_page, tmp_path):
    page = open_page()
    expect(page.locator("#label")).to_have_text("mũndũ nĩ mwega")
    correct(page, "Nĩ wega mũno.")
    click(page, "#previous")
    expect(page.locator("#label")).to_be_hidden()  # it is the old text's
    decide(page, "keep")
    click(page, "#undo")
    expect(page.locator("#correction")).to_have_text("Nĩ wega mũno.")
    decide(page, "quarantine")
    click(page, "#previous")
    press(page, "c", "Control+a")
    page.keyboard.type("half a wo")
    press(page, "Escape")
    page.reload()
    start(page)
    expect(page.locator("#offers dd")).to_have_text(["half a wo", "Nĩ wega mũno."])
    hear(page)
    click(page, "#correct")
    click(page, "#accept")  # a very slow double click does not accept the unfinished text
    expect(page.locator("#message")).to_contain_text("You have not changed the text")
    click(page, "#cancel")
    hear(page)
    press(page, "2")
    assert decisions(saved(page, tmp_path / "saved.csv"))[0] == ("correct", "Nĩ wega mũno.")


def test_a_text_that_the_build_would_reject_gets_a_hint_at_once(open_page):
    page = open_page()
    hear(page)
    press(page, "c")
    for text, hint in (("nĩ <UNK> wega", "“<unk>”"), ("???", "no words"), ("nĩ wega", ""), ("mùndù", "“ù”")):
        page.fill("#text", text)
        assert (hint in page.text_content("#hint"), page.is_visible("#hint")) == (True, bool(hint))
    page.evaluate("() => { acceptCorrection(); acceptCorrection() }")  # Enter bounces
    expect(page.locator("#count")).to_have_text("0 of 4 done")
    click(page, "#accept")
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
        # The editor starts from a text whose encoding has been repaired.
        tried = [*texts, *(one.text for one in each.examples if "mojibake" not in each.apply(one.text).steps)]
        rejected = [text for text in tried if each.apply(text).rejected]
        assert page.evaluate(hinted, [hint_steps(each), tried]) == rejected, each.name
    repairing = policy("kik").extend("mine", Replace(" 2$", " igĩrĩ"), Reject("has_digits", has="digit"))
    assert page.evaluate(hinted, [hint_steps(repairing), ["andũ 2", "andũ [?]"]]) == ["andũ [?]"]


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
    first = open_page(name="Ann")
    decide(first, "drop")
    write_note(first, "faint")
    first.select_option("#intelligible", "partly")
    sent = saved(first, tmp_path / "sent.csv")
    assert signed(sent) == [("Ann", "drop", ""), ("Ann", "", "faint")]

    second = open_page(name="Ann")
    assert load(second, sent) == "Loaded your work on 2 clips."
    assert saved(second, tmp_path / "again.csv").read_bytes() == sent.read_bytes()
    click(second, "#next")
    write_note(second, "a cough")
    press(second, "Enter", "ArrowLeft", "ArrowLeft", "x")
    back = saved(second, tmp_path / "back.csv")

    assert "Your answers for 1 clip stay as they were" in load(first, back, False)
    assert signed(saved(first, tmp_path / "both.csv")) == [*signed(sent), ("Ann", "", "a cough")]
    click(first, "#undo")
    assert saved(first, tmp_path / "undone.csv").read_bytes() == sent.read_bytes()
    load(first, back, True)
    assert saved(first, tmp_path / "last.csv").read_bytes() == back.read_bytes()


def test_two_people_share_a_phone(open_page, tmp_path):
    page = open_page(name="Ann")
    load(page, typed(tmp_path / "a.csv", "007,keep,", "=1+1,correct,nĩ wega", "c2,drop,"), True)
    decide(page, "drop")
    expect(page.locator("#message")).to_contain_text("All done")
    anns = saved(page, tmp_path / "ann.csv")

    change_name(page, "Ben")
    expect(page.locator("#count")).to_have_text("0 of 4 done")
    expect(page.locator("#undo")).to_be_hidden()
    press(page, "Control+z", "x")
    decide(page, "quarantine")
    expect(page.locator("#message")).to_have_text("Clip 1: not sure.")
    assert not {"Ann", "wega", "corrected"} & set(page.inner_text("#app").split())
    assert signed(saved(page, tmp_path / "ben.csv")) == [("Ben", "quarantine", "")]

    page.reload()
    expect(page.locator("#known-names")).to_have_text("Ann, Ben")
    click(page, "#start")  # nobody's name is filled in, and a name is now needed
    expect(page.locator("#app")).to_be_hidden()
    page.locator("#reviewer").blur()
    press(page, "Control+z", "x", "k")  # no shortcut works before a name is given
    start(page, "Ann")
    assert saved(page, tmp_path / "again.csv").read_bytes() == anns.read_bytes()


def test_a_name_typed_in_another_tab_does_not_take_this_tabs_work(open_page, tmp_path):
    page = open_page(name="Ann")
    other = page.context.new_page()
    other.goto(page.url)
    start(other, "Ben")
    page.bring_to_front()
    decide(page, "drop")
    assert signed(saved(page, tmp_path / "saved.csv")) == [("Ann", "drop", "")]


def test_work_with_no_name_becomes_one_reviewers_only_if_they_say_so(open_page, work, tmp_path):
    page = open_page()
    decide(page, "drop")
    unnamed = saved(page, tmp_path / "unnamed.csv")
    change_name(page, "Ben")
    expect(page.locator("#count")).to_have_text("0 of 4 done")
    click(page, "#change-name")
    page.fill("#reviewer", " ")
    click(page, "#start")  # a second person with no name does not get the first one's work
    expect(page.locator("#app")).to_be_hidden()
    page.fill("#reviewer", "Ann")
    page.check("#unnamed-is-mine")
    click(page, "#start")
    assert signed(saved(page, tmp_path / "ann.csv")) == [("Ann", "drop", "")]

    fresh = open_page(name="amina")
    assert load(fresh, unnamed, False) == "Nothing was loaded."
    load(fresh, unnamed, True)
    change_name(fresh, "Amina")
    click(fresh, "#previous")
    decide(fresh, "keep")
    file = saved(fresh, tmp_path / "amina.csv")
    assert (signed(file), len(rows_of(file))) == ([("Amina", "keep", "")], 4)
    assert entries(build(work / "source", tmp_path / "out", reviews=file, workers=1), "drop").keys() == {"=1+1"}


def test_a_file_of_several_people_opens_whole_and_replaces_nobody_elses_answer(open_page, tmp_path):
    lines = ["007,keep,,Ann", "007,drop,,Ben", "c2,keep,,ann", "c2,correct,nĩ wega,ANN", "c3,drop,,Ben"]
    both = typed(tmp_path / "both.csv", *lines, header="id,decision,text,reviewer")
    page = open_page(name="Ben")
    decide(page, "quarantine")
    change_name(page, "Ann")
    assert "work by Ben" in load(page, both)
    assert decisions(saved(page, tmp_path / "ann.csv")) == [("keep", ""), ("", ""), ("quarantine", ""), ("", "")]
    click(page, "#next")
    expect(page.locator("#offers dd")).to_have_text("nĩ wega")
    change_name(page, "Ben")
    assert signed(saved(page, tmp_path / "ben.csv")) == [("Ben", "quarantine", ""), ("Ben", "drop", "")]


@pytest.mark.parametrize("screen", [{}, PHONE], ids=["desktop", "phone"])
def test_a_double_click_does_only_what_one_click_does(open_page, screen):
    page = open_page(**screen)
    hear(page)
    count = page.locator("#count")
    click_repeatedly(page, "#correct")
    expect(page.locator("#text")).to_be_focused()
    click(page, "#accept")
    expect(page.locator("#message")).to_contain_text("You have not changed the text")
    click_repeatedly(page, "#cancel", times=3, gap=0.5)
    assert (count.text_content(), page.is_visible("#text")) == ("0 of 4 done", False)
    click_repeatedly(page, "#next")
    expect(page.locator("#position")).to_have_text("Clip 3 of 4")


def test_a_double_click_on_the_last_clip_does_not_turn_a_correction_into_a_keep(open_page, tmp_path):
    page = open_page()
    load(page, typed(tmp_path / "a.csv", "=1+1,drop,", "c2,drop,", "c3,drop,"))
    hear(page)
    press(page, "c")
    page.fill("#text", "nĩ wega")
    page.add_style_tag(content="#accept { width: 50% }")  # the click is then where Keep will appear
    click_repeatedly(page, "#accept", gap=0.5)
    assert decisions(saved(page, tmp_path / "saved.csv"))[0] == ("correct", "nĩ wega")


def test_a_held_key_acts_once(open_page):
    page = open_page()
    click(page, "#keep")  # too early, as nothing has been played
    wait_for_audio(page, "audio.ended")
    press(page, "Space")  # plays, and does not press the button that was clicked
    wait_for_audio(page, "!audio.ended")
    page.reload()
    start(page)
    page.focus("#keep")
    page.keyboard.down("Enter")
    hear(page)
    page.keyboard.down("Enter")
    page.keyboard.up("Enter")
    for _ in range(3):
        page.keyboard.down("c")
    assert (page.text_content("#count"), page.input_value("#text")) == ("0 of 4 done", CLIPS[0].text)


def test_keep_needs_listening_even_after_another_decision_or_person(open_page, tmp_path):
    page = open_page(name="Ann")
    hear(page)
    change_name(page, "Ben")
    load(page, typed(tmp_path / "a.csv", "007,drop,", "=1+1,drop,", "c2,drop,", "c3,drop,"), True)
    click(page, "#keep")
    expect(page.locator("#message")).to_contain_text("listen first")
    expect(page.locator("#outcome")).to_have_text("dropped · Ben")


@pytest.mark.parametrize(
    ("key", "effect"),
    [("s", "!work.recall('unsaved')"), ("r", "!audio.paused"), ("c", "document.activeElement === editor")],
)
def test_a_shortcut_half_a_second_after_keep_acts_and_leaves_the_keep(open_page, key, effect):
    page = open_page()
    hear(page)
    type_keys(page, f"k{key}", gap=0.5)
    page.wait_for_function(f"() => {effect}")
    assert page.text_content("#count") == "1 of 4 done"


@pytest.mark.parametrize("word", ["know", "kunywa", "kucheza"])
def test_a_word_that_is_typed_very_slowly_keeps_nothing(open_page, word):
    page = open_page()
    hear(page)
    type_keys(page, word, gap=1.2)
    assert (page.text_content("#count"), page.input_value("#note")) == ("0 of 4 done", "")


def test_two_people_with_no_name_save_files_of_different_names(open_page):
    first, second = open_page(), open_page()
    name = first.evaluate("csvFile().name")
    first.reload()
    start(first)
    assert first.evaluate("csvFile().name") == name != second.evaluate("csvFile().name")


def test_a_removed_decision_reaches_the_next_build(open_page, work, tmp_path):
    page = open_page(name="Ann")
    decide(page, "drop")
    first = build(work / "source", tmp_path / "out", reviews=saved(page, tmp_path / "saved.csv"), workers=1)
    assert entries(first, "drop")["007"] == "review"
    press(page, "ArrowLeft", "x")
    second = build(work / "source", tmp_path / "out", reviews=saved(page, tmp_path / "saved.csv"), workers=1)
    assert "007" not in entries(second, "drop")


def test_a_note_on_an_undecided_clip_reaches_why(open_page, work, tmp_path):
    page = open_page(name="Ann")
    write_note(page, "two people speak")
    result = build(work / "source", tmp_path / "out", reviews=saved(page, tmp_path / "saved.csv"), workers=1)
    assert "note: two people speak" in " ".join(repr(result.ledger.why("007")).split())
    assert manifest(result.out)[0]["id"] == "007"


def test_a_file_that_was_cut_off_is_refused_by_the_page_and_the_build(open_page, work, tmp_path):
    page = open_page()
    correct(page, "Nĩ wega mũno")
    whole = saved(page, tmp_path / "whole.csv").read_bytes()
    sheet = filled(work / "review/sheet.csv", tmp_path / "sheet.csv", {"007": "correct: Nĩ wega mũno"}).read_bytes()
    by_hand = 'id,decision,text\n007,correct,"Nĩ wega mũno"'.encode()
    fresh = open_page()
    for content in (whole, sheet, by_hand):
        for extra in (0, len("wega m") + 1):  # the second cut is inside a letter
            (tmp_path / "cut.csv").write_bytes(content[: content.index(b"wega m") + extra])
            assert "The end of the file is missing" in load(fresh, tmp_path / "cut.csv")
            with pytest.raises(InputError, match="line 2: the file ends in the middle"):
                read_reviews([tmp_path / "cut.csv"])
    assert fresh.text_content("#count") == "0 of 4 done"


def test_the_page_says_what_the_build_does_with_two_texts_of_one_recording(open_page, tmp_path):
    rivals = [clip(number, text=text, audio=sound(0)) for number, text in enumerate(["Nĩ mwega.", "Nĩ wega mũno."])]
    source = write_anv(tmp_path / "source", [*rivals, clip(2)], "Kikuyu")
    out = build(source, tmp_path / "out", workers=1).out
    page = open_page(review(out, tmp_path / "review", ids=["c0", "c1"], workers=1).page)
    warning = page.locator("#rival-warning")

    def kept():
        file = saved(page, tmp_path / "saved.csv")
        return [row["id"] for row in manifest(build(source, out, reviews=file, workers=1).out)]

    expect(warning).to_be_hidden()
    decide(page, "drop")
    expect(warning).to_contain_text("Clip 2 is the same recording as clip 1. It will be dropped too")
    assert kept() == ["c2"]
    expect(page.locator("#message")).to_contain_text("It will be dropped too")
    decide(page, "keep")
    expect(warning).to_be_hidden()
    assert kept() == ["c1", "c2"]
    click(page, "#previous")
    decide(page, "keep")
    expect(warning).to_contain_text("The recording will not be used")
    assert kept() == ["c2"]
    correct(page, "nĩ wega, mũno")
    expect(warning).to_be_hidden()
    assert len(kept()) == 2


@pytest.mark.parametrize(
    ("split", "quieter", "choices", "warning", "kept"),
    [
        ("dev_test", 1, ["keep", "keep"], "The wrong text may be used", 1),
        ("train", 2, ["drop"], "its text may be used unchecked", 1),
        ("train", 2, ["quarantine"], "It will be dropped too", 0),
    ],
)
def test_the_warning_is_true_of_held_out_and_re_encoded_copies(
    open_page, tmp_path, split, quieter, choices, warning, kept
):
    first = clip(0, text="Nĩ mwega.", audio=wav_bytes(voice(1.5, 0)), split=split)
    second = clip(1, text="Nĩ wega mũno.", audio=wav_bytes(voice(1.5, 0) // quieter), split=split)
    source = write_anv(tmp_path / "source", [first, second, clip(2)], "Kikuyu")
    out = build(source, tmp_path / "out", workers=1).out
    page = open_page(review(out, tmp_path / "review", ids=["c0", "c1"], workers=1).page)
    for choice in choices:
        decide(page, choice)
    expect(page.locator("#rival-warning")).to_contain_text(warning)
    rebuilt = build(source, out, reviews=saved(page, tmp_path / "saved.csv"), workers=1)
    assert rebuilt.ledger.outcomes.filter(pl.col("id") != "c2", outcome="kept").height == kept


def test_a_file_with_no_quotes_that_ends_inside_a_letter_is_refused_by_both(open_page, tmp_path):
    (tmp_path / "cut.csv").write_bytes("id,decision,text\n007,correct,Nĩ wega mũ".encode()[:-1])
    assert "The end of the file is missing" in load(open_page(), tmp_path / "cut.csv")
    with pytest.raises(InputError, match="line 2: the file ends in the middle"):
        read_reviews([tmp_path / "cut.csv"])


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
        "too many columns": typed(tmp_path / "slid.csv", "c2,correct,nĩ wega, mũno"),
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
    assert load(page, files[0]).startswith("Nothing was loaded. Skipped 1 row")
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


def replace_page(page, released, tmp_path):
    """Writes today's page over a released one, and reloads it."""
    ids = [row["id"] for row in rows_of(released / "review/sheet.csv")]
    # The storage is named after the folder, which has since moved.
    old_key = page.evaluate("data.storageKey")
    out = build(released / "source", tmp_path / "out", language="kalenjin", workers=1).out
    new = review(out, released / "review", ids=ids, workers=1)
    new_key = f"kencorpus-review-1:{fingerprint(str(new.folder.resolve()))}"
    move = "([a, b]) => Object.entries(localStorage).map(([key, value]) => (localStorage[key.replace(a, b)] = value))"
    page.evaluate(move, [old_key, new_key])
    page.reload()


def saved_by_an_old_page(page, path):
    with page.expect_download() as download:
        page.click("#save")
    download.value.save_as(path)
    return path


def test_work_that_a_page_of_0_1_0_left_in_the_browser_is_whole(open_page, released, tmp_path):
    page = open_page(released / "review/index.html", name="Ann")
    press(page, "d", "c", "Control+a")
    page.keyboard.type("kongoi mising")
    press(page, "Enter", "n")
    page.keyboard.type("faint")
    press(page, "Enter", "c", "Control+a")
    page.keyboard.type("half a wo")
    old_file = saved_by_an_old_page(page, tmp_path / "old.csv")
    replace_page(page, released, tmp_path)
    start(page, "Ann")
    expect(page.locator("#text")).to_have_value("half a wo")
    new_file = saved(page, tmp_path / "new.csv")
    assert signed(new_file) == [("Ann", "drop", ""), ("Ann", "correct", ""), ("Ann", "", "faint")]
    assert decisions(new_file) == decisions(old_file)
    assert load(open_page(released / "review/index.html", name="Ann"), old_file, True) == "Loaded your work on 3 clips."


@pytest.mark.parametrize("release_number", ["0.2.0"])
def test_work_that_a_page_of_0_2_0_left_in_the_browser_is_whole(open_page, released, tmp_path):
    page = open_page(released / "review/index.html", name=None)
    page.evaluate("decide = (decision, text = '') => work.update(current(), { decision, text })")  # without listening
    page.evaluate("decide('drop')")
    page.on("dialog", lambda question: question.dismiss())  # the work with no name is not Ann's
    for name, actions in {
        "ann": "decide('keep'); goTo(1); decide('correct', 'kongoi mising')",
        "Ben": "decide('quarantine')",
        "Ann": "work.update(current(), { note: 'faint' }); goTo(2); edit('half a wo')",
    }.items():
        start(page, name)
        page.evaluate(actions)
    old_file = saved_by_an_old_page(page, tmp_path / "old.csv")
    replace_page(page, released, tmp_path)
    start(page, "Ann")
    expect(page.locator("#text")).to_have_value("half a wo")
    other_device = open_page(released / "review/index.html", name="Ann")
    load(other_device, old_file, False)
    for each in (page, other_device):
        file = saved(each, tmp_path / "ann.csv")
        assert signed(file) == [("Ann", "keep", ""), ("Ann", "correct", "faint")]
        assert decisions(file)[1] == ("correct", "kongoi mising")
        change_name(each, "ben")
        assert signed(saved(each, tmp_path / "ben.csv")) == [("ben", "quarantine", "")]
    change_name(page, "")
    assert decisions(saved(page, tmp_path / "unnamed.csv"))[0] == ("drop", "")


def test_the_list_goes_to_any_clip(open_page, tmp_path):
    page = open_page(**PHONE)
    load(page, typed(tmp_path / "typed.csv", "007,keep,", "c3,drop,"))
    page.tap("#open-list")
    expect(page.locator("#entries b")).to_have_text(["1", "2", "3", "4"])
    page.select_option("#filter", "drop")
    click(page, "#entries button")
    expect(page.locator("#position")).to_have_text("Clip 4 of 4")


@pytest.mark.parametrize(("width", "height"), [(390, 720), (320, 640), (640, 300), (1280, 720)])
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
    hear(page)
    for _ in range(9):
        if not page.evaluate("isReadToTheEnd"):
            click(page, "#keep")
    assert page.evaluate("isReadToTheEnd") and page.text_content("#count") == "1 of 4 done"
    end, view = (page.locator(name).bounding_box() for name in ("#hypothesis", "#scroller"))
    assert end["y"] + end["height"] <= view["y"] + view["height"] + 2


@pytest.mark.parametrize("screen", [{}, PHONE], ids=["desktop", "phone"])
def test_the_clips_number_fits_its_button(open_page, screen):
    page = open_page(name="Wanjirũ wa Kamau Njoroge", **screen)
    page.evaluate("element('place').textContent = '1888 of 2000'")
    for width in (320, 360, 420, 544):
        page.set_viewport_size({"width": width, "height": 400})
        text, button = (page.locator(name).bounding_box() for name in ("#open-list b", "#open-list"))
        assert button["x"] <= text["x"] and text["x"] + text["width"] <= button["x"] + button["width"], width
        assert page.evaluate("document.documentElement.scrollWidth") == width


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
    expect(open_page(name=None, java_script_enabled=False).locator("#not-started")).to_be_visible()


def test_one_key_plays_the_suspect_word_and_one_accepts_the_restored_text(open_page, tmp_path):
    out = marked_corpus(tmp_path).export(tmp_path / "out").out
    page = open_page(review(out, tmp_path / "review", ids=list(TEXTS), workers=1).page, **PHONE)
    assert (page.text_content("#raw-text"), page.text_content("#raw-text mark")) == (TEXTS["wrong"], "Mûndû")
    wait_for_audio(page, "audio.readyState > 1")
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
