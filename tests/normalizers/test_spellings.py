import polars as pl
import pytest

import kencorpus as kc
from kencorpus.normalizers import Words, suggest

LINES = [
    *[("Bik tugul eng' kot.", "s1", "Kipsigis")] * 4,
    *[("Pik tukul eng kaa.", "s2", "Nandi")] * 3,
    ("Tukul [cs]", "s1", "Kipsigis"),
    ("Tugul ak tugul", "s3", "Nandi"),
]


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = pl.DataFrame(LINES, schema=["text", "speaker", "dialect"], orient="row").with_row_index("n")
    rows.with_columns(path=pl.format("{}.wav", "n"), language=pl.lit("kln")).drop("n").write_csv("list.csv")
    return "list.csv"


def test_variants_come_with_their_counts_speakers_dialects_and_an_example(cli, source):
    found = cli("policy", "suggest", source, "--json").json
    assert [group["commonest"] for group in found["groups"]] == ["tugul", "bik", "eng'"]
    assert found["groups"][0]["spellings"][1] == {
        "spelling": "tukul",
        "count": 4,
        "differs_by": "k/g",
        "speakers": 2,
        "speakers_of_both": 1,
        "dialects": [{"dialect": "Kipsigis", "count": 1}, {"dialect": "Nandi", "count": 3}],
        "example": "pik tukul eng kaa",
    }
    assert found["minority_share"] == 10 / 32


def test_the_draft_is_a_policy_and_an_edited_one_is_never_overwritten(cli, source, tmp_path):
    shown = cli("policy", "suggest", source)
    assert "Kipsigis 1, Nandi 3" in shown.out and "Your corpus was not changed" in shown.out
    draft = tmp_path / "spelling-draft.toml"
    assert kc.policy(draft).apply("Pik tukul eng kaa").text == "bik tugul eng' kaa"
    draft.write_text(edited := draft.read_text().replace('"pik" =', '# "pik" ='))
    assert cli("policy", "suggest", source).status == 2
    assert draft.read_text() == edited
    assert kc.policy(draft).apply("Pik tukul").text == "pik tugul"


@pytest.mark.parametrize("texts", [[], ["ber ahinya"], ["ng'ato \" x"] * 3 + ["ngato\x7f"] * 4])
@pytest.mark.parametrize("base", ["none", "luo", "own"])
def test_a_draft_loads_whatever_the_texts_and_the_policy(texts, base, tmp_path):
    policy = kc.policy("luo").extend("mine/v1", Words({"x": "y"})) if base == "own" else kc.policy(base)
    found = suggest(pl.DataFrame({"raw_text": texts}, {"raw_text": pl.String}), policy)
    (tmp_path / "draft.toml").write_text(found.draft(), encoding="utf-8")
    assert len(kc.policy(tmp_path / "draft.toml").steps) == len(policy.steps) + bool(found.table.height)
    assert found.summary().height == found.table.height


def test_what_may_be_two_words_is_listed_but_not_rewritten(tmp_path):
    rows = pl.DataFrame({"raw_text": ["iria nĩ", "ĩrĩa niĩ", "iria nĩ"] * 4, "speaker": ["a", "b"] * 6})
    found = suggest(rows, kc.policy("kikuyu"))
    (tmp_path / "draft.toml").write_text(found.draft(), encoding="utf-8")
    assert found.minority["spelling"].to_list() == ["ĩrĩa", "niĩ"]
    assert kc.policy(tmp_path / "draft.toml").apply("ĩrĩa niĩ").text == "ĩrĩa niĩ"


@pytest.mark.slow
def test_real_kalenjin(cli, real_data, tmp_path):
    text, draft = real_data / "text/kln-lacuna.txt", tmp_path / "draft.toml"
    first = cli("policy", "suggest", text, "--language", "kalenjin", "-o", draft, "--json").json["groups"][0]
    assert [(each["spelling"], each["count"]) for each in first["spellings"]] == [("eng", 5794), ("eng'", 2713)]
    assert kc.policy(draft).apply("Tukul").text == "tugul"
