import polars as pl
import pytest
from markdown_it import MarkdownIt

import kencorpus as kc
from kencorpus.errors import InputError
from kencorpus.exports.datasheet import datasheet
from tests.helpers import corpus_of

MARKUP = "<img src=x onerror=f()> [a](b) **c** `d` | www.e.org"


def table_rows(text):
    rows = []
    for block in MarkdownIt("js-default", {"html": True}).parse(text):
        if block.type == "tr_open":
            rows.append([])
        elif block.children and block.level > 2:
            assert [part.type for part in block.children] == ["text"]
            rows[-1].append(block.children[0].content)
    return rows


def test_it_counts_what_was_kept_and_removed_and_names_nobody(odd_build):
    text = (odd_build.out / "datasheet.md").read_text(encoding="utf-8")
    rows = table_rows(text)
    assert ["train", "4", "0.002", "4", "12"] in rows and ["(all)", "6", "0.003", "6", "23"] in rows
    assert ["Nandi", "train", "4", "0.002", "4", "12"] in rows
    assert ["(small groups)", "validation", "1", "0.000", "1", "5"] in rows
    assert ["empty_transcription", "there is no transcript", "train", "1", "0.000", "1"] in rows
    assert ["Nandi", "1", "20.0%", "0.000"] in rows
    assert "kalenjin/standard-v3" in text and "speaker overlap" in text
    assert "Akinyi" not in text and "Wafula" not in text


def test_users_text_stays_text_and_a_rule_about_one_person_is_not_named(odd_build):
    corpus = corpus_of(speaker=list("abcdefg"), duration=[3600.0] * 7, dialect=[MARKUP] * 7)
    corpus = corpus.drop(akinyi="speaker = 'a'", **{MARKUP: "speaker > 'd'"})
    text = datasheet(corpus.ledger, odd_build.record)
    rows = table_rows(text)
    assert [MARKUP, "train", "3", "3.000", "3", "9"] in rows and [MARKUP, "4", "57.1%", "4.000"] in rows
    assert [MARKUP, "a rule of your own", "train", "3", "3.000", "3"] in rows and "akinyi" not in text


def test_a_report_gives_its_figures_as_frames(odd_build):
    report = odd_build.report
    assert report.splits.select("split", "clips").rows() == [("train", 4), ("validation", 1), ("true_test", 1)]
    assert report.lost.select("reason", "clips").rows() == [("empty_transcription", 1)]
    genders = report.balance.filter(column="gender", split="train").sort("value")
    assert genders.select("value", "speakers", pl.col("share").round(1)).rows() == [
        ("female", 2, 0.5),
        ("male", 2, 0.5),
    ]
    assert corpus_of(duration=[1.0]).audit().balance.schema == report.balance.schema
    with pytest.raises(InputError, match="only findings"):
        kc.Report("Verify", ()).splits  # noqa: B018


def test_a_finding_names_the_held_out_characters_that_the_vocabulary_lacks(odd_build):
    finding = odd_build.report["unseen_characters"]
    assert (finding.status, finding.count) == ("warning", 1) and "q (U+0071)" in finding.message
    assert finding.evidence.select("character", "id").rows() == [("q", "t")]
