"""Every build's own recipe makes the same manifests again."""

import math

import numpy as np
import polars as pl
import pytest

import kencorpus as kc
from kencorpus.errors import InputError
from kencorpus.normalizers import Words
from tests.helpers import manifest, manifests, speakers_folder

pytestmark = pytest.mark.slow

SHARES = {"train": 0.5, "validation": 0.25, "test": 0.25}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return speakers_folder(tmp_path_factory.mktemp("replay") / "source")


@pytest.fixture(scope="module")
def corpus(source):
    return kc.scan(source, workers=1)


@pytest.fixture
def review(tmp_path):
    (tmp_path / "round.csv").write_text("id,decision,correction\nc0,drop,\nc2,correct,Oyawore uru\n")
    return tmp_path / "round.csv"


def test_a_command_s_options_policy_and_reviews(source, review, tmp_path, replayed):
    policy = kc.policy("luo").extend("mine/v1", Words({"ber": "beer"}))
    options = {"resplit": True, "shares": SHARES, "seed": 3, "max_duration": math.inf, "audio_format": "flac"}
    out = kc.build(source, tmp_path / "out", policy=policy, reviews=review, hours=0.0008, workers=1, **options).out
    assert (out / "recipe/reviews/round.csv").read_bytes() == review.read_bytes()
    review.unlink()
    replayed(out, source)


def test_splits_that_were_kept_from_earlier_builds(tmp_path, replayed):
    source = speakers_folder(tmp_path / "source", 4)
    kc.build(source, tmp_path / "out", resplit=True, shares=SHARES, seed=5, workers=1)
    replayed(kc.build(speakers_folder(source, 8), tmp_path / "out", workers=1).out, source)


def test_a_held_out_speaker_whom_the_source_has_since_put_in_train(tmp_path, replayed):
    source = speakers_folder(tmp_path / "source", 3)
    rows = pl.read_csv(source / "metadata.csv")
    for held_out in (["s1", "s2"], ["s2"]):
        split = pl.when(pl.col("speaker").is_in(held_out)).then(pl.lit("test")).otherwise(pl.lit("train"))
        rows.with_columns(split=split).write_csv(source / "metadata.csv")
        out = kc.build(source, tmp_path / "out", workers=1).out
    assert len(manifest(replayed(out, source), "test")) == 4


def test_a_notebook_s_python_is_replayed_as_what_it_chose(source, corpus, review, tmp_path, replayed):
    def shout(text):
        return text.upper()

    curated = (
        corpus.normalize(kc.policy("luo").extend("mine/v1", shout))
        .measure(loudest=lambda samples: np.abs(samples).max())
        .with_columns(speaker=pl.col("speaker").replace("s1", "s0"), half=pl.col("source_row") % 2)
        .drop(quietest=pl.col("loudest") == pl.col("loudest").min())
        .apply_reviews(review)
        .resplit(SHARES, stratify="half", seed=np.int64(2))
        .sample(0.0005)
    )
    out = curated.export(tmp_path / "out", max_duration=30, prompt="en-US").out
    again = replayed(out, source)
    assert manifest(again, "test")[0]["text"].isupper()
    assert kc.Ledger.read(again).table.equals(kc.Ledger.read(out).table)
    replayed(again, source)


def test_a_row_that_python_never_saw_is_refused(corpus, tmp_path):
    larger = speakers_folder(tmp_path / "larger", 7)
    corpus.drop(short=pl.col("duration") < 0.6).export(tmp_path / "rule")
    with pytest.raises(InputError, match=r"step 2 .* no result for 2 rows: c12, c13"):
        kc.build(larger, tmp_path / "again", recipe=tmp_path / "rule/recipe.toml", workers=1)
    corpus.normalize(kc.policy("luo").extend("mine/v1", str.upper)).export(tmp_path / "policy")
    with pytest.raises(InputError, match="Python function upper"):
        kc.build(larger, tmp_path / "again", recipe=tmp_path / "policy/recipe.toml", workers=1)


def test_joined_corpora_take_their_sources_in_order(source, corpus, tmp_path, replayed):
    other = speakers_folder(tmp_path / "other", 2, first=6, language="kln")
    kalenjin = kc.scan(other, workers=1).normalize("kalenjin/clean-v3").drop(long=pl.col("duration") > 0.6)
    replayed(kc.concat(corpus, kalenjin).export(tmp_path / "out").out, source, other)


def test_a_build_that_was_opened_and_changed(source, review, tmp_path, replayed):
    first = kc.build(source, tmp_path / "first", resplit=True, shares=SHARES, reviews=review, workers=1).out
    second = kc.open(first).drop(one=pl.col("id") == "c5").export(tmp_path / "second").out
    third = kc.open(second).normalize("none").export(tmp_path / "third").out
    replayed(replayed(third, source), source)


def test_a_build_of_the_first_release_is_the_source_of_what_was_made_from_it(released, tmp_path, replayed):
    out = kc.open(released / "nemo").drop(one=pl.col("id") == "kept-1").export(tmp_path / "out").out
    replayed(out, released / "nemo")
    with pytest.raises(InputError, match="Name that build as SOURCE"):
        kc.build(released / "source", tmp_path / "again", recipe=out / "recipe.toml")


@pytest.mark.parametrize(
    ("steps", "options", "message"),
    [
        ('step = "export"\nout = "x"', {}, "no such step"),
        ('step = "curate"\ncap = 3', {}, "no key .cap."),
        ('step = "curate"\nmax_duration = "long"', {}, "step 2 .*max_duration"),
        ('step = "scan"', {}, "makes 2 corpora"),
        ('step = "drop_rows"\nreason = "a"\nwhere = ""\nrows = "gone.parquet"', {}, "whole folder"),
        ('step = "open"\nrecipe = "recipe.toml"', {}, "must be a file in recipe/"),
        ('step = "open"\nrecipe = "recipe/../recipe.toml"', {}, "must be a file in recipe/"),
        ('step = "curate"', {"resplit": True}, "resplit cannot be used"),
    ],
)
def test_a_recipe_that_cannot_be_followed(source, tmp_path, steps, options, message):
    (tmp_path / "recipe.toml").write_text(f'[[steps]]\nstep = "scan"\n[[steps]]\n{steps}')
    with pytest.raises(InputError, match=message):
        kc.build(source, tmp_path / "out", recipe=tmp_path / "recipe.toml", workers=1, **options)


def test_only_the_user_names_a_scheduler(source, tmp_path, monkeypatch):
    monkeypatch.setattr("kencorpus.base.engine._connect", None)
    (tmp_path / "recipe.toml").write_text('scheduler = "theirs"')
    with pytest.raises(InputError, match="name it with --scheduler"):
        kc.build(source, tmp_path / "out", recipe=tmp_path / "recipe.toml")


def test_a_review_file_that_changed_after_it_was_applied_is_not_passed_off(corpus, review, tmp_path):
    reviewed = corpus.apply_reviews(review)
    review.write_text("id,decision\nc1,drop\n")
    with pytest.raises(InputError, match="has changed since it was applied"):
        reviewed.export(tmp_path / "out")
    assert "c1" not in {row["id"] for row in manifest(reviewed.apply_reviews().export(tmp_path / "out").out)}


def test_what_is_given_beside_a_build_s_recipe_changes_only_itself(source, review, tmp_path):
    sources = [source, speakers_folder(tmp_path / "other", 1, first=6, language="kln")]
    policy = {"luo": "none", "kalenjin": "kalenjin/clean-v3"}
    recipe = kc.build(sources, tmp_path / "out", policy=policy, reviews=review, workers=1).out / "recipe.toml"
    (tmp_path / "later.csv").write_text("id,decision\nc1,drop\n")
    changes = {"policy": "kalenjin/standard-v1", "reviews": tmp_path / "later.csv"}
    second = kc.build(sources, tmp_path / "second", recipe=recipe, workers=1, **changes)
    assert second.record["policy"]["name"] == "none + kalenjin/standard-v1"
    assert second.ledger.table.filter(action="drop")["id"].to_list() == ["c0", "c1"]
    alone = kc.build(sources, tmp_path / "alone", recipe=recipe, language="kln", workers=1)
    assert alone.record["policy"]["name"] == "kalenjin/clean-v3"


def test_a_dry_run_reads_the_columns_that_a_notebook_named(tmp_path):
    source = speakers_folder(tmp_path / "source", 1)
    pl.read_csv(source / "metadata.csv").with_columns(mine=pl.lit("Oyawore")).write_csv(source / "metadata.csv")
    out = kc.scan(source, columns={"text": "mine"}, workers=1).export(tmp_path / "out").out
    assert set(kc.build(source, recipe=out / "recipe.toml", dry_run=True).sample["text"]) == {"Oyawore"}


def test_a_seed_beside_a_notebook_s_recipe_applies_to_its_steps(source, corpus, tmp_path):
    out = corpus.resplit(SHARES).sample(0.0005).export(tmp_path / "out").out
    expected = corpus.resplit(SHARES, seed=5).sample(0.0005, seed=5).export(tmp_path / "expected").out
    assert manifests(out) != manifests(expected)
    kc.build(source, out, recipe=out / "recipe.toml", seed=5, redraw=True, workers=1)
    assert manifests(out) == manifests(expected)


def test_a_recipe_that_joins_two_sources_needs_both(source, corpus, tmp_path):
    other = speakers_folder(tmp_path / "other", 1, first=6)
    out = kc.concat(corpus, kc.scan(other, workers=1)).export(tmp_path / "out").out
    with pytest.raises(InputError, match="joins 2 sources"):
        kc.build(source, tmp_path / "again", recipe=out / "recipe.toml", workers=1)


def test_one_source_that_was_scanned_by_language_is_named_once(tmp_path, replayed):
    source = speakers_folder(tmp_path / "source", 2)
    language = pl.when(pl.col("speaker") == "s0").then(pl.lit("kln")).otherwise("language")
    pl.read_csv(source / "metadata.csv").with_columns(language=language).write_csv(source / "metadata.csv")
    parts = [kc.scan(source, language=name, workers=1) for name in ("luo", "kln")]
    replayed(kc.concat(*parts).export(tmp_path / "out").out, source)


@pytest.mark.parametrize("release_number", ["0.2.0"])
def test_an_older_recipe_that_joins_two_sources_needs_both(released, tmp_path):
    with pytest.raises(InputError, match="joins 2 sources"):
        kc.build(released / "kikuyu", tmp_path / "again", recipe=released / "concat/recipe.toml", workers=1)
