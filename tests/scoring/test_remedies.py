"""Each remedy of a score is run as the terminal prints it, after its manual first step."""

import pytest

import kencorpus as kc
from kencorpus.normalizers import Characters, Policy
from tests.helpers import manifest, speakers_folder
from tests.remedies import follow

TEXT = "kamet tinyei lakwet ne mie chito"


def rows(count=24, **first):
    """Perfect hypotheses from many speakers, in a column that must be named. `first` changes the first row."""
    usual = [{"id": f"c{n}", "speaker": f"s{n}", "text": TEXT, "said": TEXT} for n in range(count)]
    return [usual[0] | first, *usual[1:]]


def every(**changes):
    return [row | changes for row in rows()]


def warning(outcome, code):
    return next((line for line in outcome.out.splitlines() if line.startswith(f"warning {code}:")), None)


@pytest.mark.parametrize(
    ("code", "faulty"),
    [
        ("no_speakers", every(speaker=None)),
        ("unknown_speakers", rows(speaker=None)),
        ("few_speakers", rows(3)),
        ("few_speakers", every(speaker="s")),
        ("truncation", rows(said="kamet")),
        ("repetition_loop", rows(said="kamet ne " * 30)),
        ("over_generation", rows(text="kamet")),
        ("coverage", every(said="")),
        ("coverage", every(said=f"{TEXT} {TEXT}")),
        ("empty_references", rows(text="")),
        ("missing_hypotheses", rows(said="", error="The file is gone.")),
    ],
)
def test_a_warning_ends_once_the_input_is_fixed_and_scored_again(cli, write, code, faulty):
    file = write("my pairs.jsonl", faulty)
    remedy = warning(cli("score", file, "--hypothesis-column", "said", "--missing", "empty", "--brief"), code)
    write(file.name, rows())
    assert warning(follow(remedy, cli), code) is None


@pytest.mark.parametrize(
    ("code", "faulty", "first_policy"),
    [
        ("convention_mismatch", every(said=TEXT.replace("ch", "c")), Policy("mine/v1", [])),
        ("unsettled_labels", every(text="chhito", said="chito"), Policy("mine/v1", [Characters({"ch": "c"})])),
    ],
)
def test_a_policy_of_one_s_own_ends_the_warning(cli, write, tmp_path, monkeypatch, code, faulty, first_policy):
    monkeypatch.chdir(tmp_path)
    options = ("--hypothesis-column", "said", "--policy", write("first.toml", first_policy.to_toml()))
    remedy = warning(cli("score", write("pairs.jsonl", faulty), *options), code)
    write("my-policy.toml", Policy("mine/v2", [Characters({"h": ""})]).to_toml())
    outcome = follow(remedy, cli)
    assert (warning(outcome, code), "mine/v2" in outcome.out) == (None, True)


def test_rejected_references_are_scored_with_no_policy(cli, write):
    file = write("pairs.jsonl", rows(text="kamet \ufffd"))
    before = cli("score", file, "--hypothesis-column", "said", "--policy", "kalenjin")
    assert "Scored 23 clips" in before.out
    assert "Scored 24 clips" in follow(warning(before, "excluded_references"), cli).out


@pytest.mark.slow
def test_a_rebuild_records_the_edits_of_a_manifest(cli, write, tmp_path):
    out = kc.build(speakers_folder(tmp_path / "in"), tmp_path / "out", workers=1).out
    edited = manifest(out)[1:]
    edited[0]["text"] = "ber ahinya kabisa"
    write("out/train.jsonl", edited)
    files = out / "train.jsonl", write("hyp.jsonl", [{"id": row["id"], "pred_text": row["text"]} for row in edited])
    follow(warning(cli("score", *files), "manifest_edited"), cli)
    assert (warning(cli("score", *files), "manifest_edited"), kc.score(*files).wer) == (None, 0)


def test_a_remedy_repeats_the_comparison_that_was_asked_for(cli, write):
    options = ("--hypothesis-column", "said", "--second-policy", "none", "--by", "speaker", "--brief")
    before = cli("score", write("pairs.jsonl", rows(3)), *options)
    after = follow(warning(before, "few_speakers"), cli)
    assert "WER by speaker" in before.out
    assert set(before.out.splitlines()) <= set(after.out.splitlines())


def test_a_page_explains_the_words_that_it_cannot_fill_in():
    page = kc.score(["a b"], ["a"]).to_html()
    assert ("REF is the references" in page, "the other options" in page, "OUT is" in page) == (True, True, False)
    assert "REF is" not in kc.score(rows(), hypothesis_column="said").to_html()
