"""What builds store since 0.2.0: their own recipes, earlier splits, columns of the user's and edits made by hand."""

import shutil
from pathlib import Path

import polars as pl
import pytest

import kencorpus as kc
from tests.helpers import visible_files
from tests.released.samples import SOURCES, assert_holds, assert_is_the_build, manifests, stored_entries

pytestmark = pytest.mark.parametrize("release_number", ["0.2.0"])


@pytest.fixture(autouse=True)
def _in_the_samples(released, monkeypatch):
    monkeypatch.chdir(released)


def every_recipe(*quick):
    cases = [pytest.param(out, marks=() if out in quick else pytest.mark.slow) for out in SOURCES]
    return pytest.mark.parametrize("out", cases)


@pytest.mark.slow
@every_recipe("notebook", "opened-twice")
def test_a_recipe_makes_its_build_in_a_new_folder(out):
    before = visible_files(out)

    kc.build(SOURCES[out], "again", recipe=f"{out}/recipe.toml", workers=1)

    assert_is_the_build("again", manifests(out), stored_entries(out))
    assert visible_files(out) == before


@pytest.mark.slow
@every_recipe("kept-splits")
def test_a_recipe_rebuilds_its_own_folder(cli, out):
    rows, entries = manifests(out), stored_entries(out)

    rebuilt = cli("build", *SOURCES[out], "-o", out, "--recipe", f"{out}/recipe.toml", "--workers", 1)

    assert rebuilt.status == 0, rebuilt.out + rebuilt.err
    assert_is_the_build(out, rows, entries)


@pytest.mark.slow
@pytest.mark.parametrize("out", ["nemo", "notebook", "function", "concat", "opened-twice"])
def test_a_build_made_from_a_stored_one_is_replayed_from_the_first_sources(out):
    unwanted = manifests(out)[-1]["id"]
    kc.open(out, workers=1).drop(unwanted=pl.col("id") == unwanted).export("next")
    rows = [row for row in manifests(out) if row["id"] != unwanted]
    shutil.rmtree(out)

    kc.build(SOURCES[out], "again", recipe="next/recipe.toml", workers=1)

    assert_is_the_build("again", rows, stored_entries("next"))


@pytest.mark.slow
@pytest.mark.parametrize("out", ["kept-splits", "languages"])
def test_a_rebuild_with_no_recipe_keeps_the_splits_and_policies(out):
    before = manifests(out)
    kc.build(SOURCES[out], out, seed=9, workers=1)
    assert_holds(manifests(out), before)


@pytest.mark.slow
def test_a_new_build_takes_the_stored_splits():
    kc.build(SOURCES["languages"], "new", splits_from="languages", seed=9, workers=1)
    stored = {(row["speaker"], row["split"]) for row in manifests("languages")}
    assert {(row["speaker"], row["split"]) for row in manifests("new")} == stored


@pytest.mark.slow
def test_the_users_columns_are_opened_exported_and_replayed():
    columns = ("id", "speaker", "words", "peak")
    stored = pl.read_parquet("notebook/clips.parquet", columns=columns)

    kc.open("notebook", workers=1).export("exported")
    kc.build("source", "replayed", recipe="notebook/recipe.toml", workers=1)

    for out in ("exported", "replayed"):
        assert pl.read_parquet(f"{out}/clips.parquet", columns=columns).equals(stored)


@pytest.mark.slow
@pytest.mark.parametrize("out", ["plain", "notebook", "opened-twice"])
def test_a_later_round_overrules_a_stored_review(out):
    Path("later.csv").write_text("id,decision,round\nheld,keep,2\n")

    reviewed = kc.open(out, workers=1).apply_reviews("later.csv").ledger.table.filter(reason="review")

    assert sorted(reviewed.select("id", "action").rows()) == [("corrected", "edit"), ("rejected", "drop")]


@pytest.mark.slow
@pytest.mark.parametrize("out", ["plain", "notebook"])
def test_a_rebuild_carries_over_what_was_decided(out):
    def decided(ledger):
        reasons = ["review", "too_short", "unwanted", "speaker"]
        return ledger.table.filter(pl.col("reason").is_in(reasons)).select("id", "action", "after").sort(pl.all())

    before = decided(kc.Ledger.read(out))
    assert before.height >= 3
    for _ in range(2):
        assert decided(kc.build("source", out, language="kalenjin", workers=1).ledger).equals(before)


@pytest.mark.slow
@pytest.mark.parametrize("names_its_edits", [False, True])
def test_a_manifest_edited_by_hand_is_rebuilt_with_its_edits(names_its_edits):
    reviews = list(Path("edited").glob("edits-*.csv")) if names_its_edits else None
    kc.build("dholuo", "edited", reviews=reviews, workers=1)
    assert manifests("edited") == manifests("edits-applied")


@pytest.mark.slow
def test_an_audits_page_is_replaced_unless_it_was_changed(cli):
    Path("changed.html").write_bytes(b" " + Path("audit.html").read_bytes())
    assert cli("audit", "plain", "--html", "audit.html").status == 0
    assert cli("audit", "plain", "--html", "changed.html").status == 2
