"""A step that is added to a policy goes where it can act."""

import polars as pl
import pytest

from kencorpus.errors import InputError
from kencorpus.normalizers import Characters, Flag, Markers, Policy, Reject, Replace, Words, policy

CASES = [
    ("luo", Characters({"ng\ufffd": "ng'"}), "Ng\ufffdato bang\ufffd chiemo", "ng'ato bang' chiemo"),
    ("luo/standard-v1", Characters({"ng\ufffd": "ng'"}), "NG\ufffdATO", "ng'ato"),
    ("luo", Characters({"ng\ufffd": "ng'"}), "ng\ufffdato m\ufffd", None),
    ("luo", Replace("(?<=ng)\ufffd", "'"), "Ng\ufffdato", "ng'ato"),
    ("kik", Words({"m?nd?": "mũndũ"}), "M?nd?, mwega", "mũndũ mwega"),
    ("kik", Characters({"ü": "ũ", "î": "i"}), "Müno nî", "mũno ni"),
    ("kln", Characters({"%": " pasent", "kh": "k"}), "Khu 20%", "ku 20 pasent"),
    ("kln", Words({"Tukul": "tugul", "petut": "betut"}), "(Tukul!) Petut, Tukulen", "tugul betut tukulen"),
    ("kln", Words({"US": "amerika"}), "US, us", "amerika us"),
    ("kln", Words({"dr.": "daktari", "eng’": "en"}), "(Dr.Bett) Eng’ eng’ato", "daktari bett en eng'ato"),
    ("kln", Replace(r"(\d+) ?%", r"pasent \1"), "Ko 20 %.", "ko pasent 20"),
    ("kln", Replace(r"\b(?:mr|dr)\.", "kiptaiyat"), "Dr. Bett", "kiptaiyat bett"),
    ("kln", Replace(r"^[A-Z]+\d: ", ""), "SPK1: Ko ne", "ko ne"),
    ("kln", Replace(r"\[[^\]]*\]", ""), "ko [door slams] ne", "ko ne"),
    ("kln", Replace(r"\bko ne$", "kone"), "Ko, ne!", "kone"),
    ("kln", Markers(["door slam"]), "ko [Door slam] ne [cs]", "ko ne"),
    ("kln", Reject("out", markers=["ring"]), "ko <ring> ne", None),
    ("kln", Reject("out", contains=["%", "kh"]), "ko 5%", None),
    ("kln", Reject("out", contains=["%", "kh"]), "Kho", None),
    ("kln", Reject("out", phrases=["Eng’"]), "ko Eng’, ne", None),
    ("kln", Reject("out", pattern="[A-Z]{3}"), "ko HIV", None),
    ("kik", Reject("out", pattern="[^a-zĩũ0-9' -]"), "Nĩ wega, mũno.", "nĩ wega mũno"),
    ("kik", Reject("out", pattern="[^a-zĩũ0-9' -]"), "Nĩ café.", None),
    ("kln", Replace(r"[^\w' ]", ""), "Ko,ne me-et.", "ko ne meet"),
]


@pytest.mark.parametrize(("parent", "step", "text", "label"), CASES)
def test_an_added_step_acts(parent, step, text, label, tmp_path):
    rules = policy(parent).extend("mine", step)
    assert rules.frozen and rules(text) == rules(pl.Series([text])).item() == label
    (tmp_path / "whole.toml").write_text(rules.to_toml(), encoding="utf-8")
    added = Policy("mine", [step]).to_toml().partition("[[steps]]")[2]
    (tmp_path / "short.toml").write_text(f'name = "mine"\nextends = "{parent}"\n[[steps]]{added}', encoding="utf-8")
    assert policy(tmp_path / "whole.toml").steps == policy(tmp_path / "short.toml").steps == rules.steps


def test_a_symbol_that_is_spelled_out_is_not_flagged():
    assert policy("kln").extend("mine", Characters({"&": " ak "})).apply("ko & ne").flags == []


def test_steps_of_one_kind_need_no_names_and_keep_their_order():
    rules = policy("kln").extend(
        "mine", Replace("%", " p"), Replace("a", "b"), Replace("b", "c"), Flag("x", has="digit")
    )
    assert vars(rules.apply("A 5% ko")) == {
        "text": "c 5 p ko",
        "rejected": None,
        "flags": ["digits", "x"],
        "steps": ["lowercase", "replace", "replace_2", "replace_3"],
    }


@pytest.mark.parametrize(("line", "label"), [("format = 1", "nĩ"), ("", "ni")])
def test_a_file_of_format_1_keeps_its_order(tmp_path, line, label):
    steps = 'steps = [{ step = "characters", map = { "î" = "i" } }]'
    text = f'{line}\nname = "a"\nextends = "kikuyu/standard-v2"\n{steps}'
    (tmp_path / "a.toml").write_text(text, encoding="utf-8")
    assert policy(tmp_path / "a.toml")("nî") == label


def test_a_pattern_that_would_never_finish_is_stopped(monkeypatch):
    monkeypatch.setattr("kencorpus.normalizers.replacements._MOST_SECONDS_A_TEXT", 0.02)
    with pytest.raises(InputError, match="Simplify its pattern"):
        Replace(r"(a|aa)+$", "")("a" * 99 + "b")
