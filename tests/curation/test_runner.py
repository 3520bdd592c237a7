"""Options, a notebook's calls and recipes give one result, and a step is repeated when what it read has changed."""

import contextlib
import os
import tomllib

import polars as pl
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import kencorpus as kc
from kencorpus.errors import InputError
from tests import three_ways
from tests.changing_source import LONG, SHORT, Recording, save
from tests.helpers import entries, manifest, manifests
from tests.three_ways import SHARES

CAP = 1.7
IS_SHORT_IN_TRAIN = (pl.col("split") == "train") & (pl.col("duration") < 0.6)


@pytest.mark.slow
@settings(max_examples=int(os.environ.get("KENCORPUS_EXAMPLES", 8)), phases=[Phase.generate])
@given(data=st.data())
def test_every_way_to_build_agrees(lab, tmp_path_factory, data):
    folder = tmp_path_factory.mktemp("ways")
    common = {
        "max_duration": st.sampled_from([CAP, CAP, None]),
        "ctm": st.sampled_from([lab.ctm, None]),
        "hours": st.sampled_from([None, 0.001]),
    }
    earlier = None
    if data.draw(st.booleans(), label="over an earlier build"):
        with contextlib.suppress(kc.BuildRefused):
            before = data.draw(three_ways.options(**common))
            earlier = kc.build(lab.earlier_source, folder / "earlier", workers=1, **before).out
    chosen = data.draw(three_ways.options(**common, reviews=st.sampled_from([None, lab.reviews])))
    three_ways.assert_all_ways_agree(lab.source, lab.corpus, folder, chosen, earlier)


@pytest.fixture
def drawn(lab, tmp_path):
    """A build whose test speakers are in train in the source."""
    options = {"resplit": True, "shares": SHARES, "seed": 1, "segment": True, "ctm": lab.ctm, "max_duration": CAP}
    out = kc.build(lab.source, tmp_path / "out", workers=1, **options).out
    assert "train" in {row["source_split"] for row in manifest(out, "test")}
    return out


def assert_only_train_and_validation_are_cut(corpus):
    rows = corpus.curate().table
    assert rows.filter(split="test")["parent_id"].is_null().all()
    assert rows.filter(split="test")["duration"].max() == 3
    assert set(rows.filter(split="train")["speaker"]) == set(
        rows.filter(split="train").drop_nulls("parent_id")["speaker"]
    )


@pytest.mark.slow
def test_an_export_does_not_cut_the_test_clips_of_the_build_that_it_replaces(lab, drawn):
    before = manifests(drawn)
    lab.corpus.segment(ctm=lab.ctm, max_duration=CAP).export(drawn)
    assert manifests(drawn) == before


@pytest.mark.slow
def test_an_export_keeps_splits_when_no_clip_was_long_enough_to_cut(lab, drawn):
    test = manifest(drawn, "test")
    assert manifest(lab.corpus.segment(ctm=lab.ctm).export(drawn).out, "test") == test


@pytest.mark.slow
def test_a_new_draw_cuts_again(lab, drawn):
    assert_only_train_and_validation_are_cut(kc.open(drawn).resplit(SHARES, seed=2, redraw=True))
    assert_only_train_and_validation_are_cut(lab.corpus.segment(ctm=lab.ctm, max_duration=CAP).resplit(SHARES, seed=1))


@pytest.mark.slow
def test_a_rule_sees_the_final_splits(lab, drawn, tmp_path):
    test = manifest(drawn, "test")
    built = lab.corpus.drop(mine=IS_SHORT_IN_TRAIN).export(drawn)
    assert manifest(drawn, "test") == test
    assert set(built.ledger.outcomes.filter(reason="mine")["split"]) == {"train"}
    assert min(row["duration"] for row in manifest(drawn)) > 0.6
    again = kc.build(lab.source, tmp_path / "again", recipe=drawn / "recipe.toml", workers=1)
    assert manifests(again.out) == manifests(drawn)


@pytest.mark.slow
def test_a_rule_sees_the_final_splits_through_a_column(lab, drawn):
    marked = lab.corpus.with_columns(is_short=IS_SHORT_IN_TRAIN).drop(mine=pl.col("is_short"))
    assert set(marked.export(drawn).ledger.outcomes.filter(reason="mine")["split"]) == {"train"}


def test_a_stored_rule_follows_a_new_draw(lab, tmp_path):
    out = lab.corpus.drop(mine=IS_SHORT_IN_TRAIN).export(tmp_path / "out").out
    rows = kc.open(out).resplit(SHARES, seed=1, redraw=True).ledger.outcomes.filter(pl.col("duration") < 0.6)
    assert set(rows.filter(reason="mine")["split"]) == {"train"}
    assert set(rows.filter(outcome="kept")["split"]) == {"validation", "test"}


def test_a_stored_rule_that_compared_rows_cannot_follow_a_new_draw(lab, tmp_path):
    is_first = pl.col("source_row") == pl.col("source_row").min().over("split")
    out = lab.corpus.drop(mine=is_first).export(tmp_path / "out").out
    with pytest.raises(InputError, match="The rule mine ran Python code"):
        kc.open(out).resplit(SHARES, seed=1, redraw=True)


@pytest.mark.slow
def test_a_source_s_test_set_can_be_left_out_before_a_new_draw(lab, tmp_path):
    out = lab.corpus.drop(official=pl.col("split") == "test").resplit(SHARES, seed=1).export(tmp_path / "out").out
    assert kc.Ledger.read(out).outcomes.filter(reason="official")["id"].to_list() == ["c0", "c1", "c2"]
    assert manifest(out, "test")
    assert manifests(kc.build(lab.source, tmp_path / "again", recipe=out / "recipe.toml").out) == manifests(out)


def test_a_sample_is_drawn_again_from_the_new_train(lab):
    sampled_first = lab.corpus.sample(0.001).resplit(SHARES)
    assert sampled_first.table.equals(lab.corpus.resplit(SHARES).sample(0.001).table)
    assert [step.name for step in sampled_first.steps] == ["scan", "normalize", "resplit", "sample"]


def test_a_rule_on_labels_sees_a_later_correction(lab):
    corpus = lab.corpus.normalize().drop(greeting=pl.col("text").str.contains("oyawore")).apply_reviews(lab.reviews)
    assert entries(corpus, "drop") == {"c9": "review", "c12": "greeting"}


def test_a_new_text_moves_nobody_to_another_split(lab):
    drawn = lab.corpus.resplit(SHARES, disjoint_prompts=True).curate(max_duration=0.6, cap_test=True)
    joined = drawn.with_columns(speaker=pl.col("speaker") + "x" + (pl.col("source_row") % 2).cast(str))
    assert joined.apply_reviews(lab.reviews).clips["split"].equals(drawn.clips["split"])


def test_a_rule_from_before_labelling_keeps_to_the_source_s_text(lab):
    corpus = lab.corpus.drop(mine=(pl.col("text") == "Ber ahinya.") & (pl.col("split") != "unused"))
    assert set(corpus.resplit(SHARES).ledger.outcomes.filter(reason="mine")["id"]) == {"c1", "c10", "c19"}


def test_a_clip_that_is_corrected_after_it_was_cut_is_cut_again(lab, tmp_path):
    old = lab.corpus.table.filter(id="c8")["raw_text"].item()
    (tmp_path / "fix.csv").write_text(f"id,decision,correction\nc8,correct,{old.upper()}\n")
    cut_first = lab.corpus.segment(ctm=lab.ctm, max_duration=CAP).apply_reviews(tmp_path / "fix.csv")
    corrected_first = lab.corpus.apply_reviews(tmp_path / "fix.csv").segment(ctm=lab.ctm, max_duration=CAP)
    assert cut_first.table.equals(corrected_first.table)
    assert cut_first.table.filter(parent_id="c8")["raw_text"].str.join(" ").item() == old.upper()


@pytest.mark.slow
def test_a_step_is_repeated_only_for_the_corpus_that_it_was_for(lab, tmp_path):
    other = tmp_path / "other.csv"
    rows = pl.read_csv(lab.source).tail(6)
    rows.with_columns(path=f"{lab.source.parent}/" + pl.col("path")).write_csv(other)
    cut = kc.scan(lab.earlier_source).drop(mine=IS_SHORT_IN_TRAIN).segment(ctm=lab.ctm, max_duration=CAP)
    out = kc.concat(kc.scan(other), cut).export(tmp_path / "out").out
    redrawn = kc.open(out).resplit(SHARES, seed=1, redraw=True).export(tmp_path / "redrawn")
    outcomes = redrawn.ledger.outcomes
    assert set(outcomes.filter(reason="mine").select("corpus_number", "split").rows()) == {(2, "train")}
    assert set(outcomes.filter(outcome="segmented").select("corpus_number", "split").rows()) == {
        (2, "train"),
        (2, "validation"),
    }
    again = kc.build([other, lab.earlier_source], tmp_path / "again", recipe=redrawn.out / "recipe.toml")
    assert manifests(again.out) == manifests(redrawn.out)


@pytest.mark.slow
def test_an_export_keeps_the_policy_of_the_build_that_it_replaces(lab, tmp_path):
    out = kc.build(lab.source, tmp_path / "out", policy="none", workers=1).out
    assert lab.corpus.sample(0.001).export(out).record["policy"]["name"] == "none"
    assert lab.corpus.normalize("luo").export(out).record["policy"]["name"] == "dholuo/standard-v3"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "clip"),
    [("too_long", "c8"), *((name, "c7") for name in ("too_short", "duplicate_audio", "not_sampled", "review"))],
)
def test_a_user_s_rule_stays_the_user_s_whatever_its_name(lab, tmp_path, name, clip):
    corpus = lab.corpus.drop(**{name: pl.col("id").is_in(["c2", clip])}).segment(ctm=lab.ctm, max_duration=CAP)
    built = corpus.export(tmp_path / "out")
    for ledger in (built.ledger, kc.Ledger.read(built.out), kc.open(built.out).ledger):
        assert ledger.outcomes.filter(id=clip).select("outcome", "reason").row(0) == ("dropped", name)
        assert f"as {name}: a rule of your own" in repr(ledger.why(clip))
        assert ledger.out_of_scope("test") == {name: {"rows": 1, "seconds": 3.0}}
    assert "a rule of your own" in repr(kc.open(built.out).listen(clip))
    assert not any("longer than" in note for note in built.notes)


@pytest.mark.slow
def test_a_warning_goes_with_the_clips_that_it_was_about(lab, tmp_path):
    ctm = tmp_path / "some.ctm"
    lines = lab.ctm.read_text().splitlines(keepends=True)
    ctm.write_text("".join(line for line in lines if not line.startswith(("c8 ", "c11 "))))
    corpus = kc.open(lab.corpus.segment(ctm=ctm, max_duration=CAP).export(tmp_path / "out").out)
    assert corpus.listen(corpus.audit()["segment_coverage"]).ids == ["c8", "c11"]
    assert corpus.drop(mine=pl.col("id") == "c8").audit()["segment_coverage"].count == 1
    assert "segment_coverage" not in {finding.code for finding in corpus.drop(mine=pl.col("duration") > 2).audit()}


@pytest.mark.slow
def test_opening_and_exporting_again_and_again_changes_nothing(lab, drawn):
    def state():
        files = sorted(path.relative_to(drawn) for path in (drawn / "recipe").rglob("*"))
        return files, (drawn / "recipe.toml").read_text(), manifests(drawn), (drawn / "ledger.parquet").read_bytes()

    kc.open(drawn).drop(mine=pl.col("id") == "c3").export(drawn)
    first = state()
    for _ in range(4):
        kc.open(drawn).export(drawn)
        assert state() == first
    steps = [step["step"] for step in tomllib.loads(first[1])["steps"]]
    assert steps == ["scan", "normalize", "curate", "resplit", "segment", "drop_rows"]


@pytest.mark.slow
def test_joined_corpora_whose_ids_clash_are_replayed(lab, tmp_path):
    other = save(
        tmp_path / "other", [Recording(n, f"other{n % 3}", seconds=LONG if n == 8 else SHORT) for n in range(9)]
    )
    first = kc.scan(other).resplit(SHARES).drop(mine=pl.col("id") == "c4")
    second = lab.corpus.resplit(SHARES, seed=1).segment(ctm=lab.ctm, max_duration=CAP).drop(mine=pl.col("id") == "c3")
    earlier = second.export(tmp_path / "earlier").out
    out = kc.concat(first, kc.open(earlier)).export(tmp_path / "out").out
    again = kc.build([other, lab.source], tmp_path / "again", recipe=out / "recipe.toml", workers=1)
    assert manifests(again.out) == manifests(out)


@pytest.mark.slow
def test_two_draws_are_replayed(lab, drawn, tmp_path):
    out = (
        kc.open(drawn).drop(mine=pl.col("split") == "test").resplit(SHARES, seed=2, redraw=True).export(tmp_path / "b")
    )
    again = kc.build(lab.source, tmp_path / "again", recipe=out.out / "recipe.toml", workers=1)
    assert manifests(again.out) == manifests(out.out)
    dropped = out.ledger.outcomes.filter(reason="mine").select(pl.coalesce("parent_id", "id")).to_series()
    assert set(dropped) == {row["id"] for row in manifest(drawn, "test")}


def test_a_repeated_rule_does_not_see_a_later_column(lab):
    marked = lab.corpus.with_columns(limit=pl.lit(0.6))
    rule = (pl.col("split") == "train") & (pl.col("duration") < pl.col("limit"))
    corpus = marked.drop(mine=rule).with_columns(limit=pl.lit(9.0)).resplit(SHARES, seed=1)
    assert corpus.ledger.outcomes.filter(reason="mine")["duration"].max() == 0.5


def test_a_rule_that_a_new_draw_turns_on_a_whole_split_is_refused(lab):
    official = lab.corpus.drop(mine=(pl.col("split") == "test") & (pl.col("duration") > 0))
    with pytest.raises(InputError, match="would now drop all of test"):
        official.resplit(SHARES, seed=1)
