"""Policy files: written, read back, extended and malformed."""

import pytest

import kencorpus as kc
from kencorpus.errors import InputError
from kencorpus.normalizers import Example, Policy, Words, policy, shipped_policies
from tests.helpers import audio_folder, manifest

EXTENSION = """
name = "lab/v1"
extends = "Kikuyu"
without = ["loop"]

[[steps]]
step = "hyphens"
mode = "split"
replaces = "hyphens"

[[steps]]
step = "words"
map = { "ĩĩ" = "ĩ" }
"""


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8"):
        (tmp_path / "policy.toml").write_bytes(text.encode(encoding))
        return policy(tmp_path / "policy.toml")

    return load


@pytest.mark.parametrize("shipped", shipped_policies(), ids=lambda each: each.name)
def test_a_shipped_policy_is_written_whole_and_read_back(shipped, load):
    assert "extends" not in shipped.to_dict()
    assert load(shipped.to_toml()) == shipped


def test_awkward_text_survives_the_file(load):
    rules = Policy("mine", [Words({'a"\\.=[]': "\x7f\r\n'''"})], examples=[Example("\t", rejected="x", flags=[])])
    assert load(rules.to_toml()) == rules


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_an_extension_as_people_save_it(load, encoding, newline):
    rules = load(EXTENSION.replace("\n", newline), encoding)
    assert rules.apply("Îî, mûciî-inî").text == "ĩ mũciĩ inĩ"
    assert rules.language == "kikuyu" and "loop" not in [step.name for step in rules.steps]
    assert load(rules.to_toml()) == rules


def test_a_parent_is_found_beside_its_child_and_a_folder_means_its_policy(tmp_path, load):
    (tmp_path / "base.toml").write_text(EXTENSION, encoding="utf-8")
    assert load('name = "lab/v2"\nextends = "base.toml"').apply("ĩĩ").text == "ĩ"
    assert policy(str(tmp_path)).name == "lab/v2"


@pytest.mark.slow
@pytest.mark.parametrize("extends", ["dholuo", "base.toml"])
def test_a_rebuild_keeps_what_a_language_meant_in_an_older_release(tmp_path, extends):
    """Format 1 stands in for that release, which read a file with no format in that way."""
    source = audio_folder(tmp_path / "in", "a.wav")
    (source / "metadata.csv").write_text("path,text\na.wav,Ber [disfluency] ka")

    def label(out, first_line="", word="ka", name="mine"):
        (tmp_path / "base.toml").write_text(f'{first_line}\nname = "base"\nextends = "dholuo"')
        steps = f'steps = [{{ step = "words", map = {{ ka = "{word}" }} }}]'
        (tmp_path / "mine.toml").write_text(f'{first_line}\nname = "{name}"\nextends = "{extends}"\n{steps}')
        kc.build(source, tmp_path / out, language="luo", policy=tmp_path / "mine.toml", workers=1)
        return manifest(tmp_path / out)[0]["text"]

    assert label("out", "format = 1") == label("out") == "ber disfluency ka"
    assert label("out", word="kae") == "ber disfluency kae"
    assert label("out", name="mine-2") == "ber ka"


def test_steps_without_a_parent_keep_their_order(load):
    rules = load('name = "a"\nsteps = [{ step = "flag", code = "loud", contains = ["A"] }, { step = "lowercase" }]')
    assert rules.apply("A").flags == ["loud"]


def test_a_function_is_recorded_and_never_loaded(load):
    written = policy("luo").extend("mine", str.swapcase).to_toml()
    with pytest.raises(InputError, match="Python function 'swapcase', and kencorpus never runs code"):
        load(written)


def test_an_edited_copy_cannot_keep_its_name_or_fingerprint(load):
    edited = policy("luo").to_toml().replace('mode = "keep"', 'mode = "join"')
    with pytest.raises(InputError, match="belongs to the shipped policy"):
        load(edited)
    with pytest.raises(InputError, match="but the steps give"):
        load(edited.replace('name = "dholuo/standard-v3"', 'name = "mine"'))


@pytest.mark.parametrize("name", ["none", "kikuyu", "KIK", "Kikuyu/Standard-V1", "kln/clean-v3", "generic"])
def test_no_spelling_of_a_shipped_name_can_be_borrowed(load, name):
    with pytest.raises(InputError, match="belongs to the shipped policy"):
        load(f'name = "{name}"\nsteps = [{{ step = "lowercase" }}]')


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("steps = [", "not valid TOML"),
        ("", "needs 'steps', 'extends' or both"),
        ("format = 3\nnovelty = 1", "format version 3.*Upgrade"),
        ('format = "1"', "'format' is '1', and must be a whole number"),
        ("step = []", "'step' is not a key here. Allowed: format, name"),
        ("steps = 3", r"start each with \[\[steps\]\]"),
        ('extends = "kikuyo"', "'kikuyo' is neither.*kikuyu/standard-v1"),
        ('extends = "policy.toml"', "extend each other in a circle"),
        ('extends = "luo"\nwithout = "loop"', "'without' is 'loop', and must be a list"),
        ('extends = "luo"\nwithout = ["lop"]', "'lop', which is not a step. Allowed: mojibake"),
        ('extends = "luo"\nsteps = [{ step = "hyphens" }]', "Two steps are called 'hyphens'"),
        ('steps = [{ step = "replace", pattern = "(a", replacement = "" }]', "not a regular expression"),
        ('steps = [{ step = "replace", pattern = "\\ba", replacement = "" }]', "holds a backspace"),
        ('steps = [{ step = "replace", pattern = "(a)", replacement = "$1" }]', "Write a group as"),
        ("steps = [{ step = 'replace', pattern = '(a)', replacement = '\\2' }]", "does not fit the pattern"),
        ('steps = []\nalphabet = "1 2"', "must list the letters"),
        ('steps = []\nsame_sounds = ["l", "r"]', "must be a list of groups"),
        ('steps = []\nsame_sounds = [["l", "r"], ["r", "d"]]', "'r' twice"),
        ("steps = [{}]", "step 1: 'step' is missing. Allowed: mojibake"),
        ('steps = [{ step = "lower" }]', "'step' is 'lower'. Allowed: .*lowercase"),
        ('steps = [{ step = "lowercase", version = 2 }]', "'version' is 2. Allowed: 1"),
        ('steps = [{ step = "hyphens", mode = "drop" }]', "'mode' is 'drop'. Allowed: 'keep', 'split', 'join'"),
        ('steps = [{ step = "hyphens", mod = "join" }]', "'mod' is not a key here. Allowed: name, mode"),
        ('steps = [{ step = "hyphens", before = "a", after = "b" }]', "only one of"),
        ('steps = [{ step = "punctuation", keep_numbers = "no" }]', "must be true or false"),
        ('steps = [{ step = "words" }]', "'map' is missing"),
        ('steps = [{ step = "words", map = { a = 1 } }]', "'map' is .*a table of texts"),
        ('steps = [{ step = "characters", map = { "" = "a" } }]', "no empty key"),
        ('steps = [{ step = "markers", names = ["[cs]"] }]', "without its brackets"),
        ('steps = [{ step = "flag", code = "a", markers = ["[cs]"] }]', "without its brackets"),
        ('steps = [{ step = "flag", code = "a" }]', "exactly one of: contains, phrases"),
        ('steps = [{ step = "flag", code = "A b", has = "digit" }]', "'code' is 'A b'"),
        ('steps = [{ step = "flag", code = "a", has = "digits" }]', "Allowed: 'digit', 'loop'"),
        ('steps = [{ step = "flag", code = "a", pattern = "(?<=a)b" }]', "'pattern' must be"),
        ('steps = []\nexamples = [{ text = "a" }]', "example 1: .*needs 'expect'"),
        ("steps = []\nlanguage = 3", "'language' is 3"),
    ],
)
def test_a_malformed_file_is_named_with_its_key_and_the_allowed_values(load, text, message):
    with pytest.raises(InputError, match=rf"policy\.toml: .*{message}"):
        load(f'name = "mine"\n{text}')


@pytest.mark.parametrize("spec", ["", "kikuyu/standard-v9", "x" * 5000, "a\0b", "~nobody-at-all/x"])
def test_an_unknown_policy_lists_the_known_ones(spec, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="kalenjin/clean-v3"):
        policy(spec)
