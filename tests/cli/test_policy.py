"""`kencorpus policy`, its docs pages and its notebook."""

import numpy as np
import pytest
import soundfile

import kencorpus as kc
from kencorpus.ledgers.built import StoredBuild
from kencorpus.normalizers import diff, policy
from tests.doc_examples import run_page
from tests.notebooks import run_notebook

TEXTS = ["ak [cs]bank[cs] ko", "tai,ak ko mi", "ak ko mi", "kongoi", "ak ko [?] mi", "..."]
V1, V3 = "kalenjin/clean-v1", "kalenjin/clean-v3"


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_corpus(folder, listed_seconds):
    """Two clips of 1.8 s: one that clean-v3 relabels, and one that it rejects."""
    for number in (0, 1):
        soundfile.write(folder / f"{number}.wav", np.random.default_rng(number).uniform(-0.3, 0.3, 28800), 16000)
    rows = f"0.wav,{TEXTS[0]},{listed_seconds}\n1.wav,kongoi,{listed_seconds}\n"
    (folder / "clips.csv").write_text(f"path,text,duration\n{rows}")


def test_list(cli):
    assert policy(V3).fingerprint in cli("policy", "list").out
    assert len(cli("policy", "list", "--json").json["policies"]) == 28


def test_what_show_prints_is_a_policy_file(cli, tmp_path):
    (tmp_path / "copy.toml").write_text(cli("policy", "show", "kik").out, encoding="utf-8")
    assert policy("copy.toml") == policy("kik")
    assert cli("policy", "show", "copy.toml", "--json").json["fingerprint"] == policy("kik").fingerprint


def test_show_fails_when_an_example_does(cli, tmp_path):
    (tmp_path / "mine.toml").write_text('name = "mine"\nextends = "luo"\nexamples = [{ text = "A", expect = "A" }]')
    outcome = cli("policy", "show", "mine.toml")
    assert outcome.status == 1 and "gives 'a', but should give 'A'" in outcome.err


def test_explain(cli):
    result = cli("policy", "explain", "luo", "Ng’ato [cs]bank", "--json").json
    fired = [(step["name"], step["text"]) for step in result["trace"] if step["fired"]]
    assert fired[:3] == [
        ("apostrophes", "Ng'ato [cs]bank"),
        ("lowercase", "ng'ato [cs]bank"),
        ("markers", "ng'ato bank"),
    ]
    assert (result["text"], result["flags"]) == ("ng'ato bank", ["short_label"])
    shown = cli("policy", "explain", "luo", "[bold]a\xad\x1b[2J [?]").out
    assert "[bold]a<U+00AD><U+001B>[2J" in shown and "rejected: unintelligible_marker" in shown
    assert "rejected: empty_transcription" in cli("policy", "explain", "luo", "").out


def test_diff_accounts_for_every_row_and_hour():
    result = diff(V3, "kalenjin", TEXTS, [3600 * hours for hours in (1, 2, 4, 8, 16, 32)])
    assert result.summary().select("rows", "hours").rows() == [(2, 5), (1, 2), (1, 16), (1, 8), (1, 32)]
    assert result.rejections().rows() == [("first", "too_short", 1, 8), ("second", "unintelligible_marker", 1, 16)]
    assert result.word_changes().rows() == [("taiak", "tai ak", 1)]


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("lines.txt", "\r\n\r\n".join(TEXTS), []),
        ("table.tsv", "\n".join(["n\tSentence", *(f"1\t{text}" for text in TEXTS)]), []),
        ("table.csv", "\n".join(["n;kln", *(f"1;{text}" for text in TEXTS)]), ["--text-column", "kln"]),
    ],
)
def test_diff_of_a_file_without_audio(cli, tmp_path, name, content, options):
    (tmp_path / name).write_bytes(content.encode("utf-16"))
    result = cli("policy", "diff", V1, V3, name, *options, "--json").json
    assert (result["rows"], result["hours_from"], result["outcomes"][0]["hours"]) == (6, None, None)
    assert result["word_changes"] == [{"first": "cs", "second": "", "count": 2}]
    assert "too_short" in cli("policy", "diff", V1, V3, name, *options).out


@pytest.mark.parametrize(
    ("listed", "options", "hours_from", "hours"),
    [
        (36, [], "listed", 0.01),
        (36, ["--decode"], "audio", 0.0005),
        ("", [], "audio", 0.0005),
        ("", ["--no-decode"], None, None),
    ],
)
def test_diff_of_a_corpus_decodes_only_when_it_must(cli, tmp_path, listed, options, hours_from, hours):
    write_corpus(tmp_path, listed)
    result = cli("policy", "diff", V1, V3, "clips.csv", *options, "--json").json
    assert result["hours_from"] == hours_from
    assert result["rejections"] == [
        {"rejected_by": "second", "reason": "too_short", "rows": 1, "hours": pytest.approx(hours)}
    ]


def test_absent_audio_is_unknown_hours_and_not_zero(cli, tmp_path):
    (tmp_path / "clips.csv").write_text("path,text\ngone.wav,kongoi\n")
    result = cli("policy", "diff", V1, V3, "clips.csv", "--json").json
    assert (result["hours_from"], result["rows_without_duration"], result["rejections"][0]["hours"]) == (None, 1, None)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["show", "klingon"], "neither a shipped policy"),
        (["diff", V1, V3, "absent.txt"], "does not exist"),
        (["diff", V1, V3, "odd.csv"], "--text-column"),
    ],
)
def test_errors(cli, tmp_path, arguments, message):
    (tmp_path / "odd.csv").write_text("kln,swh\nak ko,na ni\n")
    outcome = cli("policy", *arguments)
    assert outcome.status == 2 and message in outcome.err


def test_a_policy_file_adds_a_language(cli, tmp_path):
    declared = 'alphabet = "A B E I Ĩ K L M N O S T U Ũ V W Y"\nsame_sounds = [["sy", "sh"], ["ĩ", "e"]]'
    (tmp_path / "kamba.toml").write_text(
        f'name = "lab/v1"\nlanguage = "kamba"\nextends = "generic"\n{declared}', "utf-8"
    )
    (tmp_path / "lines.txt").write_text("syana nĩ\n" * 4 + "shana ne\n" * 3, "utf-8")
    groups = cli("policy", "suggest", "lines.txt", "--policy", "kamba.toml", "--json").json["groups"]
    assert [group["spellings"][1]["differs_by"] for group in groups] == ["ĩ/e", "sy/sh"]
    draft = policy(tmp_path / "spelling-draft.toml")
    assert draft("Shana") == "syana" and "outside_alphabet" in draft.apply("xa").flags
    scored = kc.score(["syana nĩ"], ["shana ne"], policy="kamba.toml", lenient=True)
    assert (scored.wer, scored.lenient.wer) == (1, 0)
    write_corpus(tmp_path, 1.8)
    kc.build("clips.csv", "out", language="kamba", policy="kamba.toml", workers=1)
    (tmp_path / "kamba.toml").unlink()
    kamba = StoredBuild.read(tmp_path / "out").policies().facts("kamba")
    assert (kamba.keys[:4], kamba.tilde_vowels, len(kamba.same_sounds)) == (["ĩ", "ũ", "Ĩ", "Ũ"], True, 2)


def test_the_docs_page(cli, tmp_path):
    (tmp_path / "Kalenjin").mkdir()
    write_corpus(tmp_path / "Kalenjin", 1.8)
    (tmp_path / "out").mkdir()
    for split in ("train", "test"):
        row = f'{{"audio_filepath": "{split}.wav", "text": "bik tugul", "speaker": "{split}"}}\n'
        (tmp_path / f"out/{split}.jsonl").write_text(row)
    assert run_page("docs/reference/policies.md", cli) == 7
    checks = {}
    exec((tmp_path / "test_labels.py").read_text(encoding="utf-8"), checks)
    checks["test_policy"]()
    checks["test_manifests"]()


@pytest.mark.slow
def test_the_guide(cli, tmp_path):
    (tmp_path / "Kalenjin").mkdir()
    write_corpus(tmp_path / "Kalenjin", 1.8)
    assert run_page("docs/guides/write-a-policy.md", cli) == 5
    assert kc.build("Kalenjin", "out", workers=1).record["policy"]["name"] == "my-lab/kalenjin-v1"
    assert kc.score("out/train.jsonl", ["ak bank ko", "kongoi"]).to_dict()["policy"] == "my-lab/kalenjin-v1"


@pytest.mark.slow
def test_the_notebook(tmp_path, monkeypatch):
    notebook = run_notebook("custom_policy.ipynb", tmp_path, monkeypatch)
    assert "3 passed" in str(notebook.cells[-1].outputs)
    assert policy(tmp_path / "kamba.toml")("A: Shana nî") == "syana nĩ"
