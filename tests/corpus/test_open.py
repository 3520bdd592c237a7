import shutil

import numpy as np
import polars as pl
import pytest

import kencorpus as kc
from kencorpus.audio import load
from kencorpus.errors import InputError
from tests.helpers import manifest, manifests, speakers_folder, visible_files


@pytest.fixture
def out(tmp_path):
    (tmp_path / "round.csv").write_text("id,decision,correction\nc0,drop,\nc2,correct,Oyawore uru\n")
    source = speakers_folder(tmp_path / "source", 3)
    return kc.build(source, tmp_path / "out", reviews=tmp_path / "round.csv", max_duration=0.7, workers=1).out


@pytest.mark.slow
def test_an_opened_build_is_the_corpus_that_was_exported(out, tmp_path):
    before = visible_files(out)
    corpus = kc.open(out)
    assert corpus.ledger.table.equals(kc.Ledger.read(out).table)
    assert corpus.table["id"].to_list() == ["c2", "c4"]
    assert (corpus.policy.name, corpus.rules.max_duration) == ("dholuo/standard-v3", 0.7)
    assert manifests(corpus.export(tmp_path / "again").out) == manifests(out)
    assert visible_files(out) == before


def test_its_steps_can_be_taken_back(out, tmp_path):
    (tmp_path / "later.csv").write_text("id,decision,round\nc0,keep,2\n")
    table = kc.open(out).curate(max_duration=30).apply_reviews(tmp_path / "later.csv").table
    assert table["id"].to_list() == [f"c{number}" for number in range(6)]
    assert table["text"][2] == "oyawore uru"


@pytest.mark.slow
def test_it_needs_no_source_for_the_clips_that_it_holds(out, tmp_path):
    dropped = load(tmp_path / "source/c1.wav")
    assert np.array_equal(kc.open(out).audio("c1"), dropped)
    shutil.rmtree(tmp_path / "source")
    corpus = kc.open(shutil.move(out, tmp_path / "moved"))
    assert np.array_equal(
        corpus.audio("c2"), load(tmp_path / "moved" / manifest(tmp_path / "moved")[0]["audio_filepath"])
    )
    assert corpus.measure(samples=len).table["samples"].to_list() == [8000, 8000]
    assert not kc.verify(corpus.export(tmp_path / "again", audio_format="flac").out).failed
    with pytest.raises(InputError, match="The audio of the clip c1 cannot be read"):
        corpus.audio("c1")


@pytest.mark.slow
def test_it_can_be_exported_over_itself(out):
    kc.open(out).drop(mine=pl.col("id") == "c4").export(out)
    assert [row["text"] for row in manifest(out)] == ["oyawore uru"]
    assert not kc.verify(out).failed


@pytest.mark.slow
def test_labels_made_by_python_stand_but_are_not_made_again(tmp_path):
    policy = kc.policy("luo").extend("mine/v1", str.upper)
    out = kc.build(speakers_folder(tmp_path / "source", 1), tmp_path / "out", policy=policy, workers=1).out
    corpus = kc.open(out)
    assert corpus.policy.fingerprint == policy.fingerprint
    assert manifests(corpus.export(tmp_path / "again").out) == manifests(out)
    with pytest.raises(InputError, match="Create the policy again"):
        corpus.normalize(corpus.policy)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["plain", "nemo", "nemo-tarred", "lhotse", "audiofolder"])
def test_a_build_of_the_first_release(released, name, tmp_path):
    corpus = kc.open(released / name)
    assert corpus.ledger.table.equals(kc.Ledger.read(released / name).table)
    assert len(corpus.audio(corpus.table["id"][0])) == round(16_000 * corpus.table["duration"][0])
    again = corpus.normalize(corpus.policy).export(tmp_path / "again").out
    assert kc.diff(released / name, again).rows.is_empty()


@pytest.mark.slow
def test_it_can_be_reviewed_again_after_an_export_over_itself(out, tmp_path):
    (tmp_path / "later.csv").write_text("id,decision\nc4,drop\n")
    corpus = kc.open(out)
    corpus.export(out)
    assert corpus.apply_reviews(tmp_path / "later.csv").table["text"].to_list() == ["oyawore uru"]


@pytest.mark.slow
def test_with_its_recipe_edited_its_reviews_stand_and_it_is_the_source_of_a_replay(out, tmp_path):
    (out / "recipe/reviews/round.csv").write_text("id,decision\nc0,keep\n")
    (tmp_path / "later.csv").write_text("id,decision\nc4,drop\n")
    second = kc.open(out).apply_reviews(tmp_path / "later.csv").export(tmp_path / "second").out
    assert [row["text"] for row in manifest(second)] == ["oyawore uru"]
    assert manifests(kc.build(out, tmp_path / "again", recipe=second / "recipe.toml").out) == manifests(second)


@pytest.mark.slow
def test_its_output_settings_carry_over(tmp_path):
    settings = {"prompt": "en-US", "audio_format": "flac", "format": "lhotse", "seed": 3}
    out = kc.build(speakers_folder(tmp_path / "source", 1), tmp_path / "out", workers=1, **settings).out
    before = manifests(out)
    assert settings.items() <= kc.open(out).export(out).record["settings"].items()
    assert manifests(out) == before
    assert (out / "lhotse/cuts_train.jsonl.gz").is_file()
    assert manifest(kc.open(out).export(out, prompt="sw-KE").out)[0]["lang"] == "sw-KE"
