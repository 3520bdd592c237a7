"""A withdrawal leaves nothing of the person in OUT, and keeps them out of every later build."""

import gzip
import io
import shutil
from dataclasses import replace
from pathlib import Path

import polars as pl
import pytest

import kencorpus as kc
from kencorpus.errors import InputError
from kencorpus.testing import write_shard
from tests.changing_source import LONG, Recording, listen_to, samples_of, save, speakers
from tests.corpus.test_disturbances import Power
from tests.helpers import clip, entries, manifest, manifests, visible_files
from tests.reviews.sheets import typed

OTHERS = speakers(3)
HERS = [
    Recording(11, "Akinyi", name="akinyi-one"),
    Recording(12, "Akinyi", name="akinyi-long", seconds=LONG),
    Recording(13, "Akinyi", name="akinyi-dropped"),
]
ALL = [*OTHERS, *HERS]


@pytest.fixture
def source(tmp_path):
    return save(tmp_path / "source", ALL)


@pytest.fixture
def out(source, tmp_path):
    return kc.build(source, tmp_path / "out", workers=1).out


def content_of(path):
    content = path.read_bytes()
    if path.suffix == ".parquet":
        return str(pl.read_parquet(io.BytesIO(content)).rows()).encode()
    return gzip.decompress(content) if path.suffix == ".gz" else content


def traces(*folders):
    """The files that have her name, her words or her samples."""
    marks = [b"kinyi-", b"Akinyi", b"her own words"]
    for each in HERS:
        marks += [word.encode() for word in each.words]
        marks.append(samples_of(each.number, each.seconds)[8000:8050].tobytes())
    files = (path for folder in folders for path in folder.rglob("*") if path.is_file())
    return sorted(str(path) for path in files if any(mark in content_of(path) for mark in marks))


def numbers(out):
    return {each.number for each in listen_to(out, [*ALL, Recording(14, None)])}


@pytest.mark.slow
@pytest.mark.parametrize(
    "format",
    [
        "nemo",
        *(pytest.param(name, marks=pytest.mark.slow) for name in ("nemo-tarred", "lhotse", "audiofolder", "kaldi")),
    ],
)
def test_nothing_of_the_person_is_left(source, tmp_path, format):
    reviews = typed(tmp_path / "round.csv", "akinyi-one,correct,her own words", "akinyi-dropped,drop,", "c2,drop,")
    corpus = (
        kc.scan(source, cache=tmp_path / "cache").apply_reviews(reviews).with_columns(first=pl.col("text").str.head(9))
    )
    corpus = corpus.segment(ctm=source.with_suffix(".ctm"), max_duration=2.2).drop(mine=pl.col("id") == "c3")
    out = corpus.export(tmp_path / "out", format=format).out
    others = [row for row in manifest(out) if row["speaker"] != "Akinyi"]
    assert len(traces(out)) > 8
    shutil.rmtree(source)

    result = kc.withdraw(out, speaker="akinyi", cache=tmp_path / "cache")

    assert result.clips["id"].to_list() == [each.name for each in HERS]
    assert traces(out, tmp_path / "cache") == []
    assert manifest(out) == others
    assert not kc.verify(out).failed
    assert kc.Ledger.read(out).outcomes.filter(reason="withdrawn").height == 3
    replayed = kc.build(save(source, ALL), tmp_path / "again", recipe=out / "recipe.toml", workers=1).out
    assert (manifests(replayed), traces(replayed)) == (manifests(out), [])


@pytest.mark.slow
def test_every_later_build_leaves_them_out(source, out, tmp_path):
    kc.withdraw(out, speaker="Akinyi")
    returned = [replace(each, name=f"new{each.number}", speaker="s7", form="mp3") for each in HERS]
    for rows in (ALL, [*OTHERS, Recording(14, "Akinyi")], [*OTHERS, *returned, Recording(14, "s7")]):
        built = kc.build(save(source, rows), out, workers=1, redraw=True, discard=["reviews", "rules"])
        assert set(entries(built, "drop").values()) == {"withdrawn"}
        assert (numbers(out), traces(out)) == (set(range(6)), [])
    joined = kc.concat(kc.scan(save(tmp_path / "new", HERS)), kc.open(out)).export(tmp_path / "next").out
    assert (numbers(joined), traces(joined)) == (set(range(6)), [])


@pytest.mark.slow
def test_a_piece_stands_for_its_clip_and_a_copy_goes_too(source, tmp_path):
    rows = [*ALL, Recording(12, "s2", name="copy", form="mp3", seconds=LONG)]
    options = {"segment": True, "ctm": source.with_suffix(".ctm"), "max_duration": 2.2, "workers": 1}
    out = kc.build(save(source, rows), tmp_path / "out", **options).out
    piece = next(each.id for each in listen_to(out, ALL) if each.number == 12)
    assert set(kc.withdraw(out, clip=piece).clips["id"]) == {"akinyi-long", "copy"}
    assert numbers(out) == numbers(kc.build(source, out, **options).out) == {*range(6), 11, 13}


@pytest.mark.slow
def test_a_dry_run_changes_nothing_and_says_what_cannot_be_reached(out, cli):
    before = visible_files(out)
    told = " ".join(cli("withdraw", out, "--speaker", "Akinyi", "--dry-run").out.split())
    assert "Would erase 3 clips" in told
    assert all(place in told for place in ("the source", "other builds", "review pages", "models that were trained"))
    assert visible_files(out) == before
    assert len(cli("withdraw", out, "--speaker", "Akinyi", "--json").json["clips"]) == 3
    assert "now has none of the clips" in cli("withdraw", out, "--speaker", "Akinyi").out


def test_a_mistyped_name_is_refused(out, tmp_path):
    for names, message in [({"speaker": "Akiny"}, "never had"), ({"clip": "c99"}, "c99"), ({}, "Name the person")]:
        with pytest.raises(InputError, match=message):
            kc.withdraw(out, **names)
    with pytest.raises(InputError, match="not a kencorpus build"):
        kc.withdraw(tmp_path / "typo", speaker="Akinyi")
    assert not (tmp_path / "typo").exists()


@pytest.mark.slow
def test_a_speaker_who_is_absent_today_can_withdraw(source, out):
    kc.build(save(source, OTHERS), out, workers=1, discard="audio")
    kc.withdraw(out, speaker="Akinyi")
    assert traces(out) == []
    kc.build(save(source, [*OTHERS, *(replace(each, speaker="s7") for each in HERS)]), out, workers=1)
    assert numbers(out) == set(range(6))


@pytest.mark.slow
def test_a_test_speaker_can_leave_a_frozen_test_set(source, tmp_path):
    out = kc.build(save(source, speakers(4, held_out=2)), tmp_path / "out", freeze_test=True, workers=1).out
    assert "cannot be compared" in repr(kc.withdraw(out, speaker="s0"))
    assert [row["id"] for row in manifest(kc.build(source, out, workers=1).out, "test")] == ["c2", "c3"]


@pytest.mark.slow
def test_the_ledger_of_a_refused_rebuild_is_erased_too(source, out):
    with pytest.raises(kc.BuildRefused):
        kc.build(source, out, max_duration=0.1, workers=1)
    kc.withdraw(out, speaker="Akinyi")
    assert traces(out) == []


@pytest.mark.slow
@pytest.mark.parametrize("moment", [1, 3, 5, 9, 14, 20, 27])
def test_the_same_command_finishes_after_a_kill(out, tmp_path, monkeypatch, moment):
    undisturbed = shutil.copytree(out, tmp_path / "undisturbed")
    kc.withdraw(undisturbed, speaker="Akinyi")
    Power(monkeypatch, SystemExit(), (shutil, "move"), (Path, "unlink")).left = moment
    with pytest.raises(SystemExit):
        kc.withdraw(out, speaker="Akinyi")
    kc.withdraw(out, speaker="Akinyi")
    assert (manifests(out), traces(out)) == (manifests(undisturbed), [])
    assert not kc.verify(out).failed


@pytest.mark.slow
@pytest.mark.parametrize(
    ("release_number", "build"), [("0.1.0", "lhotse"), ("0.2.0", "nemo-tarred"), ("0.2.0", "opened-twice")]
)
def test_a_person_can_withdraw_from_a_released_build(released, build):
    out = released / build
    row = next(row for row in manifest(out) if row["raw_text"].count(" ") > 1)
    kc.withdraw(out, speaker=row["speaker"])
    assert not kc.verify(out).failed
    assert [path for path in out.rglob("*") if path.is_file() and row["raw_text"].encode() in content_of(path)] == []
    again = kc.build(released / "source", out, language="kalenjin", workers=1)
    assert row["speaker"] not in again.ledger.outcomes["speaker"]


@pytest.mark.slow
@pytest.mark.parametrize("when", ["before", "after"])
def test_one_of_her_clips_under_another_s_id_costs_him_only_that_clip(source, out, when):
    stray = Recording(11, "s2", name="stray")
    if when == "before":
        kc.build(save(source, [*ALL, stray]), out, workers=1)
    kc.withdraw(out, speaker="Akinyi")
    for rows in ([*OTHERS, stray], [*OTHERS, replace(stray, speaker="new"), Recording(14, "new")]):
        kc.build(save(source, rows), out, workers=1)
        assert numbers(out) == {each.number for each in rows} - {11}


@pytest.mark.slow
def test_a_clip_that_turns_out_to_be_hers_goes_too(source, out):
    kc.withdraw(out, speaker="Akinyi")
    rows = [*OTHERS[:5], replace(OTHERS[5], speaker="Akinyi"), Recording(14, "Akinyi")]
    kc.build(save(source, rows), out, workers=1)
    assert numbers(out) == set(range(5))


@pytest.mark.slow
def test_her_other_clips_leave_a_build_that_is_joined_to_hers(out, tmp_path):
    other = kc.build(save(tmp_path / "more", [Recording(14, "Akinyi")]), tmp_path / "other", workers=1).out
    kc.withdraw(out, speaker="Akinyi")
    assert numbers(kc.concat(kc.open(other), kc.open(out)).export(tmp_path / "next").out) == set(range(6))


@pytest.mark.slow
def test_a_build_that_was_made_from_hers_loses_her_when_it_is_made_again(out, tmp_path):
    derived = kc.build(out, tmp_path / "derived", workers=1).out
    kc.withdraw(out, speaker="Akinyi")
    assert traces(kc.build(out, derived, workers=1).out) == []


@pytest.mark.slow
def test_a_review_line_about_her_never_passes_to_another_clip(source, tmp_path):
    rows = [Recording(11, "Akinyi", name="a/take"), Recording(3, "s1", name="b/take"), *HERS[1:]]
    reviews = typed(tmp_path / "round.csv", "take,correct,her own words", "akinyi-dropped,drop,")
    out = kc.build(save(source, rows), tmp_path / "out", reviews=reviews, workers=1).out
    kc.withdraw(out, speaker="Akinyi")
    kc.build(save(source, rows[1:2]), out, reviews=reviews, workers=1)
    assert (numbers(out), traces(out)) == ({3}, [])


@pytest.mark.slow
@pytest.mark.parametrize("lacks", ["its audio", "its row"])
def test_a_clip_can_be_withdrawn_while_the_source_lacks_it(source, out, lacks):
    if lacks == "its audio":
        shutil.rmtree(out)
        (source / "c3.wav").unlink()
    else:
        save(source, [each for each in ALL if each.number != 3])
    kc.build(source, out, workers=1, discard="audio")
    kc.withdraw(out, clip="c3")
    assert numbers(kc.build(save(source, ALL), out, workers=1).out) == {0, 1, 2, 4, 5, 11, 12, 13}


@pytest.mark.slow
def test_older_pieces_leave_a_shared_cache(source, tmp_path):
    options = {"segment": True, "ctm": source.with_suffix(".ctm"), "cache": tmp_path / "cache", "workers": 1}
    for cap in (1.8, 3.2):
        out = kc.build(source, tmp_path / "out", max_duration=cap, **options).out
    kc.withdraw(out, speaker="Akinyi", cache=tmp_path / "cache")
    assert len(list(tmp_path.glob("cache/audio/*/*"))) == len(OTHERS)


@pytest.mark.slow
def test_a_speaker_whose_sentences_others_read_too_can_withdraw(tmp_path):
    clips = [clip(number, speaker=f"s{number}", text="Kongoi mising.") for number in range(2)]
    out = kc.build(write_shard(tmp_path / "clips.parquet", clips), tmp_path / "out", workers=1).out
    kc.withdraw(out, speaker="s0")
    assert [row["id"] for row in manifest(out)] == ["c1"]
