"""Several languages in one build."""

import numpy as np
import polars as pl
import pytest

import kencorpus as kc
from kencorpus.ledgers.built import StoredBuild
from kencorpus.normalizers import Lowercase, Policy
from kencorpus.testing import checks, write_anv
from tests.audits.makers import audit_of
from tests.helpers import clip, corpus_of, manifest, sound

TEXT = "Mûndû ak ko mi"


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """A folder for each language, with a training clip and a test clip."""
    root = tmp_path_factory.mktemp("languages")
    for start, language in enumerate(("Kalenjin", "Kikuyu", "Somali")):
        clips = [
            clip(n, text=TEXT, audio=sound(n, 0.3), split=split, speaker=f"s{n}")
            for n, split in enumerate(("train", "dev_test"), 2 * start)
        ]
        write_anv(root / language, clips, language)
    return root


def labels(out):
    return {row["language"]: (row["label_policy"], row["text"]) for row in manifest(out)}


@pytest.mark.slow
def test_each_row_has_its_own_languages_policy(sources, tmp_path, cli):
    mine = tmp_path / "mine.toml"
    mine.write_text(Policy("mine/v1", [Lowercase()]).to_toml(), encoding="utf-8")
    out = tmp_path / "out"
    languages = ("--language", "kik", "--language", "kalenjin", "--workers", 1)
    built = cli("build", *sources.iterdir(), "-o", out, *languages, "--policy", f"kln={mine}")

    expected = {"kalenjin": ("mine/v1", "mûndû ak ko mi"), "kikuyu": (kc.policy("kikuyu").name, "mũndũ ak ko mi")}
    assert (built.status, labels(out)) == (0, expected)
    assert "Kept, by language" in built.out
    assert StoredBuild.read(out).policies().of("kalenjin") == kc.policy(mine)
    checks.assert_labels_follow(out, {"kalenjin": mine})
    for command in (["verify"], ["why", "c2"], ["audit", "--workers", 1]):
        assert cli(command[0], out, *command[1:]).status == 0

    mine.unlink()
    kc.build(sorted(sources.iterdir()), out, workers=1)
    assert labels(out) == expected | {"somali": (kc.policy("somali").name, kc.policy("somali").apply(TEXT).text)}
    heard = {row["id"]: row["raw_text"] for row in manifest(out, "test")}
    review = kc.review(out, tmp_path / "review", ids=list(heard), hypotheses=heard, workers=1)
    assert len(review.clips) == 3


@pytest.mark.slow
def test_a_rebuild_keeps_its_policy_until_another_is_named(sources, tmp_path):
    def policy_of(**options):
        return kc.build(sources / "Kalenjin", tmp_path, workers=1, **options).record["policy"]["name"]

    assert policy_of(policy="kalenjin/clean-v2") == policy_of() == "kalenjin/clean-v2"
    assert policy_of(policy=Policy("code/v1", [str.lower])) == "code/v1"
    with pytest.raises(kc.KencorpusError, match="ran Python"):
        policy_of()
    assert policy_of(policy="kalenjin") == kc.policy("kalenjin").name


@pytest.mark.parametrize(
    ("policies", "message"), [(["none", "kikuyu=none"], "takes LANGUAGE=POLICY"), (["somali=none"], "named for somali")]
)
def test_a_policy_that_would_label_nothing_is_refused(sources, tmp_path, cli, policies, message):
    outcome = cli("build", sources / "Kikuyu", "-o", tmp_path, *(f"--policy={each}" for each in policies))
    assert (outcome.status, message in outcome.err) == (2, True)


def test_a_policy_named_alone_labels_its_own_language():
    corpus = corpus_of(language=["kalenjin", "kikuyu"], duration=1.0)
    assert corpus.normalize("kalenjin/clean-v2").policies.of("kikuyu") == kc.policy("kikuyu")
    assert corpus.normalize("none").policy.name == "none"


@pytest.mark.parametrize("languages", [("kalenjin", "kikuyu"), (None, None)])
def test_concat_keeps_each_policy(languages):
    first, second = (
        corpus_of(language=[language], audio_hash=[str(n)], raw_text=["Mûndû [cs]ak[cs] ko"], duration=1.0)
        for n, language in enumerate(languages)
    )
    draft = kc.concat(first.normalize("kalenjin/clean-v1"), second.normalize("kikuyu")).draft()
    assert draft.ledger.clips["text"].str.contains(" cs ").to_list() == [True, False]
    assert draft.policies.name == f"kalenjin/clean-v1 + {kc.policy('kikuyu').name}"
    with pytest.raises(ValueError, match="different policies for kalenjin: kalenjin/clean-v1 and kalenjin/clean-v2"):
        kc.concat(first.normalize("kalenjin/clean-v1"), first.normalize("kalenjin/clean-v2"))


def test_leak_rules_hold_across_languages():
    corpus = corpus_of(
        language=["kikuyu", "somali"] * 2,
        split=["train", "test"] * 2,
        speaker=list("aabc"),
        audio_hash=list("xyzz"),
        duration=1.0,
    )
    assert "1 speaker in more than one split" in corpus.draft().refusal
    assert corpus.curate(speaker_overlap="drop").table["id"].to_list() == ["c1", "c3"]


def test_a_small_language_has_its_own_shares_and_its_part_of_a_sample():
    speakers = np.r_[np.arange(1000) % 200, np.arange(190, 210)].astype(str)
    corpus = corpus_of(language=["kikuyu"] * 1000 + ["somali"] * 20, speaker=speakers, duration=3.6).resplit()
    assert corpus.table.select(pl.col("split").n_unique().over("speaker").max()).item() == 1
    counts = corpus.table.filter(split="test")["language"].value_counts()
    assert dict(counts.rows()) == {"kikuyu": 100, "somali": 2}
    assert corpus.sample(0.408).table.filter(split="train", language="somali").height == 8


def test_a_fault_of_one_language_is_not_hidden_by_another():
    report = audit_of(
        language=["kikuyu"] * 30 + ["somali"] * 30,
        gender=["male"] * 30 + ["female"] * 30,
        raw_text=["mũndũ ũcio"] * 60,
    )
    assert report["gender_balance"].message == (
        "Kikuyu: The mix by gender is uneven: 100% of the hours in train are male. "
        "Somali: The mix by gender is uneven: 100% of the hours in train are female."
    )
    assert report["characters"].evidence.select("language", "character").rows() == [("somali", "ũ")]
    assert report["tilde_rate"].status == "passed"
    assert "of Kikuyu, Somali" in report.to_html()
