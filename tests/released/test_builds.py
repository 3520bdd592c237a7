"""What every release stores of builds, reviews and scores. Fields may be added, so each test compares only the old."""

import csv
import shutil
from pathlib import Path

import polars as pl
import pytest

import kencorpus as kc
from kencorpus import errors
from kencorpus.alignment.learned.storage import read_archive
from kencorpus.scanner import Fingerprints, copies
from kencorpus.scanner.matching import matching_pairs
from kencorpus.testing import checks
from tests.changing_source import Recording, save, speakers
from tests.helpers import entries, manifest, visible_files
from tests.released.samples import (
    ALIGNED,
    BUILDS_OF_EVERY_RELEASE,
    FORMATS,
    RELEASES,
    SOURCES,
    assert_holds,
    assert_is_the_build,
    manifests,
    read_json,
    stored_entries,
)

BUILDS = [*(("0.1.0", out) for out in BUILDS_OF_EVERY_RELEASE), *(("0.2.0", out) for out in (*SOURCES, *ALIGNED))]


@pytest.fixture(autouse=True)
def _in_the_samples(released, monkeypatch):
    monkeypatch.chdir(released)


def every_build(*quick):
    """All are slow but the `quick` builds of 0.2.0."""
    cases = [
        pytest.param(release, out, marks=() if release == "0.2.0" and out in quick else pytest.mark.slow)
        for release, out in BUILDS
    ]
    return pytest.mark.parametrize(("release_number", "out"), cases)


def every_release(test):
    return pytest.mark.slow(pytest.mark.parametrize("release_number", RELEASES)(test))


@every_build()
def test_a_build_verifies_and_is_left_unchanged(cli, out):
    before = visible_files(out)

    verified = cli("verify", out)

    assert verified.status == 0, verified.out
    checks.assert_splits_disjoint(out, speakers=out not in ALIGNED)
    if Path(out, "policy.toml").exists() and out != "function":
        checks.assert_labels_follow(out, f"{out}/policy.toml")
    if out != "languages":  # Its Dholuo policy keeps markers as words.
        checks.assert_no_markers(out)
    assert visible_files(out) == before


@pytest.mark.slow
@every_build("notebook", "aligned")
def test_a_build_opens_and_is_exported_again(out):
    before, rows, entries = visible_files(out), manifests(out), stored_entries(out)
    settings = read_json(f"{out}/build.json")["settings"]

    corpus = kc.open(out, workers=1)
    corpus.export("again", **{name: settings[name] for name in ("format", "audio_format", "prompt", "seed")})

    kept = [(row["id"], row["split"], row["text"]) for row in rows]
    assert sorted(corpus.table.select("id", "split", "text").rows()) == sorted(kept)
    assert_holds(corpus.ledger.table.to_dicts(), entries.to_dicts())
    assert_is_the_build("again", rows, entries)
    assert kc.diff(out, "again").rows.is_empty()
    assert visible_files(out) == before


@every_release
def test_verify_still_finds_damage(cli, released):
    (released / "nemo" / manifest("nemo")[0]["audio_filepath"]).write_bytes(b"RIFF")
    assert cli("verify", "nemo").status == 1


@every_release
@pytest.mark.parametrize("out", ["plain", "nemo", "refused"])
def test_a_ledger_opens_whole(out):
    stored = stored_entries(out)
    ledger = kc.Ledger.read(out)
    assert ledger.table.select(stored.columns).equals(stored)
    assert ledger.summary(by="speaker").height


@every_release
def test_why_tells_of_reviews_pieces_and_moves(cli):
    told = {"corrected": "Betut ab ra", "story": "story-003", "test-3": "resplit", "copy": "duplicate_audio"}
    for clip, expected in told.items():
        assert expected in cli("why", "nemo", clip).out


@every_release
@pytest.mark.parametrize("out", FORMATS)
def test_the_recipe_rebuilds_into_its_build(cli, out):
    before = manifests(out)
    container = read_json(f"{out}/build.json")["settings"]["audio_format"]
    options = ("--recipe", "recipe.toml", "--format", out, "--audio-format", container, "--workers", 1)

    rebuilt = cli("build", "source", "-o", out, *options)

    assert rebuilt.status == 0, rebuilt.out + rebuilt.err
    assert_holds(manifests(out), before)
    assert not kc.verify(out).failed


@every_release
def test_a_rebuild_keeps_the_policy_and_replays_the_review_file():
    before = manifests("plain")
    built = kc.build("source", "plain", language="kalenjin", reviews=["decisions.csv"], workers=1)
    assert_holds(manifests("plain"), before)
    assert built.ledger.table.filter(reason="review").select("id", "action").sort("id").rows() == [
        ("corrected", "edit"),
        ("held", "drop"),
        ("rejected", "drop"),
    ]


@every_release
def test_a_refused_build_can_be_built_over():
    assert kc.build("source", "refused", language="kalenjin", workers=1).rows["seen"] == 17


@every_release
@pytest.mark.parametrize("source", ["nemo", "audiofolder/audiofolder"])
def test_a_build_is_a_source(source):
    table = kc.scan(source, workers=1).table
    assert set(table.select("id", "split").rows()) == {(row["id"], row["split"]) for row in manifests("nemo")}


@every_release
def test_a_users_policy_keeps_its_fingerprint():
    recorded = read_json("nemo/build.json")["policy"]["fingerprint"]
    assert kc.policy("my-lab.toml").fingerprint == kc.policy("nemo/policy.toml").fingerprint == recorded


@every_release
def test_a_build_is_scored_under_its_users_policy():
    heard = {row["id"]: row["raw_text"] for row in manifest("nemo", "test")}
    result = kc.score("nemo", heard)
    assert (result.policy, result.wer) == ("my-lab/kalenjin-v1", 0)


@every_release
def test_a_score_keeps_its_keys_and_figures(cli):
    stored = read_json("score.json")
    again = cli("score", "plain", "challenger", "--json").json

    assert {finding["code"] for finding in stored.pop("findings")} <= {found["code"] for found in again["findings"]}
    for key in ("slices", "gaps"):
        named = {row["by"] for row in stored[key]}
        assert_holds([row for row in again[key] if row["by"] in named], stored.pop(key))
    for key in ("error_kinds", "confusions", "worst"):
        assert_holds(again[key], stored.pop(key))
    assert_holds([again], [stored])


@every_release
def test_a_review_folder_is_written_again_for_the_next_round(cli, released):
    reviewed = cli("review", "plain", "-o", "review", "--id", "kept-1", "--id", "test-2")

    assert reviewed.status == 0, reviewed.err
    assert [clip["id"] for clip in read_json("review/review.json")["clips"]] == ["kept-1", "test-2"]
    with Path("review/sheet.csv").open(encoding="utf-8-sig", newline="") as sheet:
        assert {row["id"]: row["round"] for row in csv.DictReader(sheet)}["kept-1"] == "2"
    assert (released / "review/index.html").is_file()


@pytest.mark.slow
def test_a_copy_that_the_first_release_missed_is_found_when_its_build_is_opened(tmp_path):
    """That release compared only samples, so its clip table is made here by emptying the later columns."""
    rows = [*speakers(2), Recording(0, "s1", name="copy", form="mp3")]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(copies, "matching_pairs", lambda prints: matching_pairs(Fingerprints.of({})))
        out = kc.build(save(tmp_path / "source", rows), tmp_path / "out", workers=1).out
    shutil.rmtree(out / ".kencorpus/cache")
    for folder in ("history", "recipe"):
        shutil.rmtree(out / folder)
    clips = pl.read_parquet(out / "clips.parquet").drop("sound_id", "sound_overlaps", "snr_db")
    clips.write_parquet(out / "clips.parquet")
    assert "copy" in {row["id"] for row in manifest(out)}

    opened = kc.open(out, workers=1)

    assert opened.audit()["audio_overlap"].status == "failed"
    assert entries(opened.export(tmp_path / "again"), "drop") == {"copy": "duplicate_audio"}
    assert not kc.verify(tmp_path / "again").failed


@every_release
def test_a_released_build_gets_its_history_when_it_is_first_used(released, tmp_path):
    held_out = {row["raw_text"] for split in ("validation", "test") for row in manifest("nemo", split)}
    renamed = pl.read_parquet("nemo/clips.parquet").filter(pl.col("parent_id").is_null())
    new = tmp_path / "new"
    new.mkdir()
    for number, file in enumerate(renamed["audio_file"]):
        shutil.copy(released / "source" / file.rpartition("/source/")[2], new / f"x{number}.wav")
    paths = pl.format("x{}.wav", pl.int_range(pl.len()))
    renamed.select(path=paths, text="raw_text", split=pl.lit("train")).write_csv(new / "list.csv")

    kc.build(new, "nemo", language="kalenjin", workers=1)

    assert Path("nemo/history/history.json").is_file()
    assert {row["raw_text"] for split in ("validation", "test") for row in manifest("nemo", split)} == held_out


@pytest.mark.parametrize("release_number", ["0.2.0"])
def test_a_stored_aligner_without_the_extra_says_how_to_install_it(released, monkeypatch):
    monkeypatch.setattr(errors, "find_spec", lambda module: None)
    with pytest.raises(errors.MissingExtra, match="align"):
        read_archive(released / "aligned/aligner-kikuyu.safetensors")
