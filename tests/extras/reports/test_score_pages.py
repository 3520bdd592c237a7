"""Score pages in a real Chromium."""

import json
import random
import re
import zlib

import pytest

import kencorpus as kc
from tests.extras.reports.test_browser import visit

SENTENCE = ["kamet", "tinyei", "lakwet", "ne", "mie", "eng", "kaa"]
CUT_OFF = "boxes => boxes.filter(box => box.scrollWidth > box.clientWidth).map(box => box.innerText.slice(0, 80))"


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    """Thirty speakers with two clips each, in two languages, heard by two systems."""
    folder = tmp_path_factory.mktemp("scores")
    chance = random.Random(0)
    said = [
        {"id": f"c{row}", "text": " ".join(SENTENCE[: chance.randint(2, 7)]), "speaker": f"{row // 2:024x}"}
        | {"language": ("kalenjin", "kikuyu")[row // 30], "domain": ("Agriculture and Food", "News")[row % 2]}
        for row in range(60)
    ]
    scores = []
    for name, wrong in (("a", 0.5), ("b", 0.3)):
        heard = [" ".join("x y" if chance.random() < wrong else word for word in row["text"].split()) for row in said]
        (folder / name / "eval").mkdir(parents=True)
        lines = (json.dumps({"id": row["id"], "pred_text": text}) for row, text in zip(said, heard, strict=True))
        (folder / name / "eval/hypotheses.jsonl").write_text("\n".join(lines))
        scores.append(kc.score(said, folder / name / "eval"))
    scores[0].write_html(folder / "score/report.html")
    kc.compare(*scores).write_html(folder / "comparison/report.html")
    return folder, scores


def test_two_evaluations_of_one_name_are_told_apart_and_each_has_its_interval(browser, pages):
    folder, scores = pages
    page = visit(browser, folder / "comparison")
    assert re.fullmatch(r"a.eval.hypotheses.jsonl \(first\) against b.eval.*", page.locator("h1").inner_text())
    for score in scores:
        low, high = score.wer_interval
        assert f"WER {score.wer:.2%} ({low * 100:.2f} to {high * 100:.2f})" in page.locator(".basis").inner_text()


@pytest.mark.parametrize("name", ["score", "comparison"])
def test_no_figure_is_cut_off_on_a_phone_or_lost_in_print(browser, pages, name):
    page = visit(browser, pages[0] / name, 390)
    assert page.locator(".scroll").evaluate_all(CUT_OFF) == []
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    page.emulate_media(media="print")
    assert page.locator(".tall").evaluate_all("boxes => boxes.map(box => box.scrollHeight - box.clientHeight)") == [0]


def filled_shapes(pdf):
    streams = re.findall(rb"FlateDecode\s*/Length \d+>> stream\n(.*?)\nendstream", pdf, re.S)
    return sum(zlib.decompress(stream).count(b"\nf\n") for stream in streams)


@pytest.mark.parametrize("margin", ["0", "1.5cm"])
@pytest.mark.parametrize("name", ["score", "comparison"])
def test_interval_plots_are_printed_without_asking_for_backgrounds(browser, pages, name, margin):
    page = visit(browser, pages[0] / name, 680)
    page.emulate_media(media="print")
    marks = page.locator(".axis .span:visible, .axis .dot:visible").count()
    paper = {"format": "A4", "margin": dict.fromkeys(("left", "right"), margin), "print_background": False}
    printed = filled_shapes(page.pdf(**paper))
    page.add_style_tag(content=".axis { visibility: hidden; }")
    assert printed - filled_shapes(page.pdf(**paper)) >= 0.9 * marks > 20


def test_the_page_and_the_json_list_the_same_clips_and_confusions(browser, pages):
    folder, [score, _] = pages
    page, listed = visit(browser, folder / "score"), score.to_dict(details=True)
    assert score.worst(100).height > len(listed["worst"])
    shown = [heading.partition(":")[0] for heading in page.locator(".clip h3").all_inner_texts()]
    assert shown == [clip["id"] for clip in listed["worst"]]
    assert page.locator("h2:text('confusions') + div tbody tr").count() == len(listed["confusions"])


def test_small_speakers_get_no_figure_that_means_nothing(browser, pages):
    folder, [score, _] = pages
    gap = score.gaps.filter(by="speaker").row(0, named=True)
    assert gap["gap_high"] - gap["gap_low"] > 10

    text = visit(browser, folder / "score").locator("main").inner_text()

    assert f"({gap['best']}) cannot be measured" in text
    intervals = re.findall(r"([-+]?[\d.]+) to ([-+]?[\d.]+)", text)
    assert all(float(high) - float(low) <= max(100, float(low)) for low, high in intervals)
    assert len(intervals) > 5
