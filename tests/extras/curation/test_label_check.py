"""The label check as a step: it follows new splits, and its findings describe the rows that remain."""

import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import kencorpus as kc
from kencorpus.errors import InputError
from tests import three_ways
from tests.extras.alignment import tones

pytestmark = pytest.mark.parametrize("release_number", ["0.2.0"])

WRONG = ["c101", "c109", "c117"]  # in test, train and train


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    rows = [
        tones.clip(100 + number, "test" if number < 4 else "train", speaker=f"s{number // 4}", language="kikuyu")
        for number in range(24)
    ]
    for row in rows:
        if row["id"] in WRONG:
            row["text"] = tones.sentence(1000 + int(row["id"][1:]))
    rows += [tones.clip(200 + number, words=25, speaker=f"s{number}", language="kikuyu") for number in (2, 3, 4)]
    return tones.write_source(tmp_path_factory.mktemp("checked") / "source", rows)


@pytest.fixture
def aligner(released):
    """The aligner of the released samples knows the language of tones, so none has to be learned."""
    return released / "aligned"


@pytest.fixture
def out(source, aligner, tmp_path):
    return kc.build(source, tmp_path / "out", check_labels=True, aligner=aligner, workers=1).out


def fates(corpus):
    return {
        clip: rest for clip, *rest in corpus.ledger.outcomes.select("id", "split", "outcome").rows() if clip in WRONG
    }


def test_a_new_draw_drops_wrong_labels_that_it_moves_to_train(out):
    opened = kc.open(out, workers=1)
    assert fates(opened) == {"c101": ["test", "kept"], "c109": ["train", "dropped"], "c117": ["train", "dropped"]}
    draws = [fates(opened.resplit({"train": 0.75, "test": 0.25}, seed=seed, redraw=True)) for seed in range(6)]
    assert {tuple(fate) for draw in draws for fate in draw.values()} == {("train", "dropped"), ("test", "kept")}
    assert ["train", "dropped"] in [draw["c101"] for draw in draws]


def test_a_rebuild_checks_labels_until_that_is_discarded(source, out, tmp_path):
    before = fates(kc.open(out))
    (tmp_path / "round.csv").write_text("id,decision\nc110,drop\n")
    rebuilt = kc.build(source, out, reviews=tmp_path / "round.csv", workers=1)
    assert "the label check" in repr(rebuilt)
    assert fates(rebuilt) == fates(kc.scan(source, workers=1).export(out)) == before
    for discard in ("check-labels", None):
        assert fates(kc.build(source, out, discard=discard, workers=1))["c109"] == ["train", "kept"]


def test_a_withdrawal_erases_an_aligner_that_learned_from_the_person(released):
    out = released / "aligned"
    trained = kc.Ledger.read(out).outcomes.filter(outcome="kept", split="train")
    assert kc.withdraw(out, clip=trained["id"].to_list()[:5]).aligners
    assert not list(out.rglob("*.safetensors"))
    assert not kc.verify(out).failed


def test_an_opened_build_has_the_check_s_evidence(out):
    corpus = kc.open(out, workers=1)
    for report in (corpus.audit(), kc.audit(out, workers=1)):
        assert report["label_fit"].count == 3
        assert sorted(corpus.listen(report["label_fit"], limit=3).ids) == WRONG


def test_findings_describe_the_rows_that_remain(out):
    corpus = kc.open(out, workers=1)
    assert corpus.drop(mine=pl.col("id") == "c101").audit()["label_fit"].count == 2
    report = corpus.drop(mine=pl.col("id").is_in(WRONG)).export(out).report
    assert (report["label_fit"].status, kc.open(out).audit()["label_fit"].status) == ("passed", "passed")


def test_another_language_s_aligner_is_not_ignored(source, aligner, tmp_path):
    options = {"language": "dholuo", "columns": {"language": ""}, "check_labels": True, "workers": 1}
    with pytest.raises(InputError, match=r"has an aligner for kikuyu.*--aligner (.*)") as refusal:
        kc.build(source, tmp_path / "out", aligner=aligner, **options)
    advised = str(refusal.value).rpartition("--aligner ")[2]
    assert kc.build(source, tmp_path / "out", aligner=advised, **options).report["label_fit"].count == 3


@settings(max_examples=5, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(data=st.data())
def test_every_way_to_build_agrees(source, aligner, tmp_path_factory, data):
    folder = tmp_path_factory.mktemp("ways")
    cache = source.parents[1] / "cache"
    earlier = kc.build(source, folder / "earlier", resplit=True, shares=three_ways.SHARES, cache=cache, workers=1).out
    listening = {"check_labels": st.just(True), "segment": st.booleans(), "aligner": st.just(aligner)}
    chosen = data.draw(three_ways.options(**listening, max_duration=st.just(8), hours=st.sampled_from([None, 0.005])))
    corpus = kc.scan(source, cache=cache, workers=1)
    three_ways.assert_all_ways_agree(source, corpus, folder, chosen, earlier, cache=cache)
