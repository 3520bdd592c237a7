"""Several corpora as one, by `concat` and by several sources to `build`."""

import polars as pl
import pytest

import kencorpus as kc
from kencorpus.testing import write_shard
from tests.changing_source import Recording, save
from tests.helpers import clip, corpus_of, entries, manifest, sound


@pytest.fixture(params=["concat", "sources"])
def join(request, tmp_path):
    def build(*corpora, **rules):
        sources = [write_shard(tmp_path / f"{n}/data/clips.parquet", clips).parent for n, clips in enumerate(corpora)]
        if request.param == "sources":
            return kc.build(sources, tmp_path / "out", **rules)
        return kc.concat(*map(kc.scan, sources)).export(tmp_path / "out", **rules)

    return build


def test_ids_recordings_and_traits_are_settled_across_corpora(join):
    first = [clip(0, domain="Health care"), clip(1, text=None), clip(5)]
    second = [clip(2, id="c0", domain="HEALTHCARE"), clip(3, id="c1"), clip(4, id="c0~2")]
    build = join(first, [*second, clip(6, split="test", audio=sound(5))])
    rows = {row["id"]: row for row in manifest(build.out)}
    texts = {"c0": clip(0).text, "c0~3": clip(2).text, "c1~2": clip(3).text, "c0~2": clip(4).text}
    assert {name: row["raw_text"] for name, row in rows.items()} == texts
    assert entries(build, "drop") == {"c1": "empty_transcription", "c5": "duplicate_audio"}
    assert rows["c0"]["domain"] == rows["c0~3"]["domain"]
    assert build.ledger.clips["source_file"].n_unique() == 2


def test_a_speaker_in_one_corpus_train_and_the_others_test_refuses_the_build(join):
    with pytest.raises(kc.BuildRefused, match="speaker"):
        join([clip(0, speaker="Wanjiru"), clip(1)], [clip(2, split="test", speaker="wanjiru")])


def test_a_speaker_whose_zeros_one_corpus_has_lost_refuses_the_build(tmp_path):
    first = kc.scan(save(tmp_path / "a", [Recording(0, "007", "test"), Recording(1, "008")]), workers=1)
    second = kc.scan(save(tmp_path / "b", [Recording(2, "7"), Recording(3, "9")]), workers=1)
    with pytest.raises(kc.BuildRefused, match=r"1 speaker in more than one split \(007\)"):
        kc.concat(first, second).export(tmp_path / "out")


def test_steps_already_taken_follow_their_rows(tmp_path):
    first = kc.scan(write_shard(tmp_path / "a.parquet", [clip(0), clip(1)])).normalize("none")
    second = kc.scan(write_shard(tmp_path / "b.parquet", [clip(2, id="c0"), clip(3, id="c1")])).normalize()
    with pytest.raises(ValueError, match="call `normalize` on each"):
        kc.concat(first, second)
    build = kc.concat(first.normalize(), second.drop(mine=second.table["id"] == "c0")).export(tmp_path / "out")
    assert entries(build, "drop") == {"c0~2": "mine"}
    assert {row["text"][:6] for row in manifest(build.out)} == {"kongoi"}


@pytest.mark.parametrize("step", [1, -1])
def test_a_cap_holds_in_either_order(step):
    plain = corpus_of(id=["a"], audio_hash=["a"], duration=[5.0])
    capped = corpus_of(duration=[5.0, 20.0]).curate(max_duration=10)
    draft = kc.concat(*[plain, capped][::step]).draft()
    assert (entries(draft, "drop"), draft.settings.rules.max_duration) == ({"c1": "too_long"}, 10)


@pytest.mark.parametrize("step", [1, -1])
def test_a_users_rule_mends_a_leak_in_either_order(step):
    test = corpus_of(id=["a"], audio_hash=["a"], speaker=["x"], split=["test"], duration=1.0)
    train = corpus_of(speaker=["x", "y"], duration=1.0)
    draft = kc.concat(*[test, train.drop(mine=pl.col("speaker") == "x")][::step]).draft()
    assert (draft.refusal, draft.report["speaker_overlap"].status) == (None, "passed")
    assert kc.concat(*[test.curate(speaker_overlap="allow"), train][::step]).draft().refusal
