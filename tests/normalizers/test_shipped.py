"""The shipped policies: their cases, their pins, and properties that hold for any text."""

import json
import pickle
import unicodedata
from pathlib import Path

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kencorpus.base.files import MAX_TEXT_CHARACTERS, fingerprint
from kencorpus.normalizers import Label, alphabet, policy, shipped_policies, standard_policy
from kencorpus.normalizers.definition import FINGERPRINTS
from tests.normalizers.texts import hostile_texts

FIXTURES = Path(__file__).parents[1] / "fixtures"
CASES = [json.loads(line) for line in (FIXTURES / "labels.jsonl").read_text(encoding="utf-8").split("\n") if line]
PINS = json.loads((FIXTURES / "policy_pins.json").read_text(encoding="utf-8"))
STANDARD = [name for name in FINGERPRINTS if "/standard-" in name]
HOSTILE = list(hostile_texts(1000))


def digest_of_outputs(name):
    """Over the cases, the hostile texts, and every character that Latin-script text is likely to hold."""
    codes = [*range(0x400), *range(0x1E00, 0x2200), *range(0x400, 0xD800, 97), *range(0xE000, 0x110000, 997)]
    texts = [*(case["text"] for case in CASES), *HOSTILE, *(f"Ng{chr(code)}a {chr(code)}" for code in codes)]
    return fingerprint(policy(name).label(texts).rows())


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["policy"])
def test_case(case):
    label = policy(case["policy"]).apply(case["text"])
    assert label.rejected == case.get("rejected")
    assert label.text == case.get("expect", label.text)


@pytest.mark.parametrize("name", FINGERPRINTS)
def test_a_released_policy_never_changes(name):
    """If this fails, undo the change, or release it under a new name. Never edit a pin."""
    assert {"fingerprint": policy(name).fingerprint, "outputs": digest_of_outputs(name)} == PINS[name]


def test_every_file_is_released_and_documents_itself():
    folder = Path(__file__).parents[2] / "kencorpus/normalizers/policies"
    files = {path.relative_to(folder).with_suffix("").as_posix() for path in folder.rglob("*.toml")}
    assert files == set(PINS) == {each.name for each in shipped_policies()}
    for each in shipped_policies():
        assert each.frozen and each.description and each.source and each.assumptions and each.examples
        assert each.failed_examples() == []


@pytest.mark.parametrize("name", FINGERPRINTS)
def test_a_column_and_a_string_get_the_same_label(name):
    texts = [None, *HOSTILE[:400], *(case["text"] for case in CASES)]
    assert policy(name).label(pl.Series(texts)).to_dicts() == [vars(policy(name).apply(text)) for text in texts]


@pytest.mark.parametrize("name", STANDARD)
def test_labels_are_stable_on_hostile_text(name):
    labels = policy(name).label(HOSTILE).select("text", "rejected")
    assert policy(name).label(labels["text"])["text"].equals(labels["text"])
    for form in ("NFC", "NFD"):
        again = policy(name).label(unicodedata.normalize(form, text) for text in HOSTILE)
        assert again.select("text", "rejected").rows() == labels.rows()


@pytest.mark.slow
@settings(max_examples=150)
@given(st.text(st.characters(exclude_categories=["Cn"])))
def test_labels_are_stable_on_any_text(text):
    for rules in map(policy, STANDARD):
        label = rules.apply(text).text
        assert rules.apply(label).text == label == rules.apply(unicodedata.normalize("NFD", text)).text


@pytest.mark.parametrize("name", FINGERPRINTS)
def test_blank_and_over_long_texts_are_rejected(name):
    long = "A, " * MAX_TEXT_CHARACTERS
    texts = [None, "", " \xa0\n", long]
    expected = [Label("", "empty_transcription", [], [])] * 3 + [Label(long, "over_limit", [], [])]
    assert [policy(name).apply(text) for text in texts] == expected
    assert policy(name).label(texts).to_dicts() == [vars(label) for label in expected]
    assert policy(name).apply("ab cd e" + "e" * (MAX_TEXT_CHARACTERS - 7)).rejected is None


@pytest.mark.parametrize(
    ("name", "text", "rejected", "flags"),
    [
        ("kikuyu", "\ufffd", "empty_after_normalization", ["replacement_character"]),
        ("kikuyu", "[?] m?no \ufffd", "replacement_character", ["suspicious_character", "unintelligible_marker"]),
        ("kikuyu", "[?] atüaü na nĩ", "suspicious_character", ["unintelligible_marker", "outside_alphabet"]),
        ("swahili", "<UNK>", "unintelligible_marker", []),
        ("dholuo", "a \ud800 b c", "replacement_character", []),
        ("kalenjin/clean-v3", "long pause", "long_pause_marker", ["too_short"]),
        ("kalenjin/clean-v3", "...", "empty_after_normalization", []),
    ],
)
def test_the_first_fault_is_the_reason_and_the_rest_are_flags(name, text, rejected, flags):
    label = policy(name).apply(text)
    assert (label.rejected, [flag for flag in label.flags if flag != "short_label"]) == (rejected, flags)


@pytest.mark.parametrize(
    ("name", "text", "flags"),
    [
        ("dholuo", "Ng'ato ni gi chiemo.", []),
        ("dholuo", "ne gin 20", ["digits"]),
        ("dholuo", "ber [pause] ahinya", ["short_label"]),
        ("dholuo", "Ber ahinya, " * 8, ["loop"]),
        ("dholuo", "ne en long pause", ["long_pause"]),
        ("dholuo", "ne en along pause", []),
        ("dholuo", "ne en ban'g", ["misplaced_apostrophe"]),
        ("dholuo", "ne en onge'", ["misplaced_apostrophe"]),
        ("dholuo", "machieg'ni gi ot", ["misplaced_apostrophe"]),
        ("dholuo", "chiemo & pi moko", ["spoken_symbol"]),
        ("kalenjin", 'mi eng" emet', ["misplaced_apostrophe"]),
        ("kikuyu", "nĩ mũno ŏna", ["outside_alphabet"]),
        ("kikuyu", "ngí na ngú", []),
        ("maasai", "ɔ́ltʉ́ŋání ngá ɛ̂", []),
        ("generic", "привет всем вам", []),
    ],
)
def test_flags(name, text, flags):
    label = policy(name).apply(text)
    assert (label.rejected, label.flags) == (None, flags)


def test_steps_name_what_changed_the_text():
    assert policy("kik").apply("mÅ©ndÅ©").steps == ["mojibake"]
    assert policy("kik").apply("Mûndû, ûyû").steps == ["lowercase", "tilde_vowels", "punctuation"]
    assert policy("kik").apply("mu\u0303ndu\u0303").steps == ["unicode"]
    assert policy("none").apply(" Mũndu\u0303 [cs] ") == Label(" Mũndu\u0303 [cs] ", None, [], [])


def test_rows_keep_their_order_across_batches(monkeypatch):
    whole = policy("luo").label(HOSTILE[:50])
    monkeypatch.setattr("kencorpus.normalizers.labelling._ROWS_AT_ONCE", 17)
    assert policy("luo").label(HOSTILE[:50]).equals(whole)
    assert policy("luo").label([]).schema == whole.schema


def test_the_callers_column_is_left_alone():
    texts = pl.Series(["Ber, [cs]Ahinya"])
    policy("luo").label(texts)
    assert texts.to_list() == ["Ber, [cs]Ahinya"]


def test_names_and_codes_mean_the_newest_standard_policy():
    assert {policy(name).name for name in ("Kikuyu", "kik", "ki", "Gĩkũyũ")} == {"kikuyu/standard-v3"}
    assert {standard_policy(name).name for name in (None, "french", "none")} == {"generic/standard-v3"}
    assert alphabet("french") is None


@pytest.mark.parametrize("name", [name for name in STANDARD if name.endswith("v2")])
def test_the_second_standard_policies_differ_from_the_first_only_in_their_markers(name):
    first = policy(name.replace("v2", "v1"))
    assert [step for step in policy(name).steps if step not in first.steps] == [
        step for step in policy("generic/standard-v2").steps if step.kind == "markers"
    ]
    text = "[disfluency] ber [pauses] [codeswitch]bank[codeswitch] <no-speech> (Code switching) [luongo]"
    assert policy(name).apply(text).text == "ber bank luongo"
    assert "disfluency" in first.apply(text).text


@pytest.mark.parametrize(
    ("line", "parent"),
    [
        ("", "kikuyu"),
        ("format = 2", "kikuyu"),
        ("format = 1", "kikuyu/standard-v1"),
        *((f'fingerprint = "{FINGERPRINTS[name]}"', name) for name in STANDARD if name.startswith("kikuyu")),
    ],
)
def test_a_language_means_its_newest_policy_unless_the_file_shows_that_it_is_older(tmp_path, line, parent):
    (tmp_path / "mine.toml").write_text(f'name = "mine/v1"\nextends = "kikuyu"\n{line}\n')
    assert policy(tmp_path / "mine.toml").steps == policy(parent).steps


@pytest.mark.parametrize(
    ("text", "label"),
    [
        ("mu~ndu~ mwega ni~", "mũndũ mwega nĩ"),
        ("U~YU~ m~und~u ni^ maai~, ~ ni", "ũyũ mũndũ nĩ maaĩ ni"),
        ("[cs]naïve[cs]", "naïve"),
        ("nï naïve", "nĩ naïve"),
        ("Nî [CS]Raúl[/CS] na <cs>Düsseldorf</cs> mûno", "nĩ raúl na düsseldorf mũno"),
        ("[cs]bank[cs] mûndû [cs]loan[cs] ûyû [cs]", "bank mũndũ loan ũyũ"),
        ("[cs]bank[cs] atüa", None),
    ],
)
def test_kikuyu_vowels(text, label):
    assert policy("kikuyu")(text) == policy("kikuyu")(pl.Series([text])).item() == label


@pytest.mark.parametrize("word", ["maître", "naïve", "María", "Haïti"])
def test_a_hypothesis_needs_no_markers_to_match_its_reference(word):
    label = policy("kikuyu")(f"nĩ [cs]{word}[cs]")
    assert policy("kikuyu")([f"nĩ {word}", label]) == [label, label]


@pytest.mark.parametrize("name", [name for name in STANDARD if name.endswith("v3")])
def test_tags_go_and_unintelligible_speech_rejects_the_row(name):
    lacking = ["<UNIN/>", "<unin>ka</unin>", "[inaudible 00:01:02]", "(Inaudible: 3 secs)", "[00:12 unclear]", "(())"]
    labels = policy(name).label([f"ber {marker} ahinya" for marker in lacking])
    assert set(labels["rejected"]) == {"unintelligible_marker"}
    tagged = [
        *("ber <UNSURE>ka</UNSURE>", "<FIL/>ber<NON /> ka", '<lang id="sw">ber</lang> ka', "ber [en]ka[/en]"),
        *("[00:01:02] ber ka", "ber (laughter 00:01:02) ka", "ber [pause 2.5s] ka", "ber [door 1:02:03] ka"),
        *("<lang:English>ber ka", "ber ((ka))", "<<ber>> ka", "ber [ka]", "(ber ka ?)"),
    ]
    assert policy(name)(tagged) == policy(name)(pl.Series(tagged)).to_list() == ["ber ka"] * len(tagged)
    assert policy(name)("(Mathayo 5:3) [10 ka] a < b > c (10:30)") == "mathayo 5:3 10 ka a b c 10:30"


def test_a_policy_can_be_sent_to_a_worker():
    policy("kik").apply("Mûndû")
    copy = pickle.loads(pickle.dumps(policy("kik")))
    assert copy == policy("kik") and hash(copy) == hash(policy("kik"))
    assert copy.apply("Mûndû").text == "mũndũ"


@pytest.mark.parametrize(
    ("name", "text", "expect"),
    [
        ("dholuo", "Okang ' mamalo, opong ’.", "okang' mamalo opong'"),
        ("kalenjin", "pek eng ' oloto", "pek eng' oloto"),
        ("dholuo", "wacho 'mad shopping ' kendo", "wacho mad shopping kendo"),
        ("dholuo", "bang 'ber'", "bang ber"),
        ("generic", "saying ' yes '", "saying yes"),
        ("kalenjin/clean-v1", "pek eng ' oloto", "pek eng oloto"),
    ],
)
def test_an_apostrophe_that_drifted_from_its_ng(name, text, expect):
    assert policy(name).apply(text).text == policy(name).label([text])["text"].item() == expect
