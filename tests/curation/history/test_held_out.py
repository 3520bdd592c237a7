"""A recording that was ever held out stays out of train, by every route."""

import shutil
from dataclasses import replace
from itertools import zip_longest

import polars as pl
import pytest
import soundfile

import kencorpus as kc
from kencorpus.curation import state
from kencorpus.curation.splits import splitting
from kencorpus.errors import InputError
from kencorpus.testing import encoded
from tests.changing_source import Recording, file_of, listen_to, numbers_in, save, save_spans, speakers
from tests.helpers import entries, manifest, manifests, visible_files
from tests.remedies import follow
from tests.reviews.sheets import typed

HALVES = {"train": 0.5, "test": 0.5}
IN_TRAIN = speakers(4, held_out=0)


def changed(recordings, **fields):
    return [replace(each, **fields) for each in recordings]


@pytest.mark.slow
def test_rows_that_a_source_holds_out_stay_so_in_a_drawn_build(build, out):
    build(IN_TRAIN, resplit=True, shares=HALVES)
    benchmark = speakers(5, held_out=5, first=4)
    build(IN_TRAIN + benchmark)
    assert numbers_in(out, "test", IN_TRAIN + benchmark) >= {each.number for each in benchmark}


@pytest.mark.slow
@pytest.mark.parametrize("start", [kc.open, kc.scan])
def test_a_joined_corpus_is_drawn_around_the_old_test_set(build, out, tmp_path, start):
    build(speakers(4, held_out=2))
    new = speakers(8, held_out=0, first=4)
    joined = kc.concat(start(out), kc.scan(save(tmp_path / "new", new))).resplit(seed=1).export(tmp_path / "next")
    assert numbers_in(joined.out, "test", IN_TRAIN + new) >= {0, 1, 2, 3}


@pytest.mark.slow
@pytest.mark.parametrize("source_of", [lambda out: out, lambda out: out / "test.jsonl"])
def test_a_build_that_is_a_source_passes_its_history_on(build, out, tmp_path, source_of):
    build(speakers(4, held_out=2))
    kc.build(source_of(out), tmp_path / "next", resplit=True, workers=1)
    assert numbers_in(tmp_path / "next", "test", IN_TRAIN) == {0, 1, 2, 3}


@pytest.mark.slow
@pytest.mark.parametrize("resplit", [False, True])
def test_shifted_speaker_ids_move_no_clip(build, out, resplit):
    build(IN_TRAIN if resplit else speakers(4), resplit=resplit, shares=HALVES if resplit else None)
    before = {each.number: each.split for each in listen_to(out, IN_TRAIN)}
    shifted = [Recording(20, "s0"), *(replace(each, speaker=f"s{each.number // 2 + 1}") for each in IN_TRAIN)]
    build(shifted)
    assert before.items() < {each.number: each.split for each in listen_to(out, shifted)}.items()


@pytest.mark.slow
def test_a_test_speaker_who_gets_a_training_speaker_s_id_stays_in_test(build, out):
    build(IN_TRAIN, resplit=True, shares=HALVES)
    test = numbers_in(out, "test", IN_TRAIN)
    held_out, trained = (manifest(out, split)[0]["speaker"] for split in ("test", "train"))
    joined = kc.open(out).with_columns(speaker=pl.col("speaker").replace(held_out, trained))
    with pytest.raises(kc.BuildRefused, match="1 speaker in more than one split"):
        joined.export(out)
    assert set(entries(joined.export(out, speaker_overlap="drop"), "drop").values()) == {"speaker_overlap"}
    assert numbers_in(out, "test", IN_TRAIN) == test


@pytest.mark.slow
def test_a_test_speaker_who_was_absent_returns_to_test(build, out):
    build(speakers(4, held_out=2))
    build(speakers(4, held_out=2)[2:], discard="audio")
    returned = [*changed(IN_TRAIN[:2], form="mp3"), Recording(20, "s0"), *speakers(4, held_out=2)[2:]]
    build(returned)
    assert numbers_in(out, "test", returned) == {0, 1, 2, 3, 20}


@pytest.mark.slow
@pytest.mark.parametrize("form", ["mp3", "webm", "flac"])
def test_a_new_release_with_no_speakers_keeps_the_old_test_clips_out_of_train(build, out, form):
    build(changed(speakers(4), speaker=None))
    shutil.rmtree(out / ".kencorpus/cache")
    again = [
        Recording(each.number, None, "test" if each.number > 5 else "train", f"c{7 - each.number}", form)
        for each in IN_TRAIN
    ]
    assert build(again).report["kept_splits"].count == 2
    assert numbers_in(out, "train", again) == {2, 3, 4, 5}
    assert numbers_in(out, "test", again) == {0, 1, 6, 7}


def short_word(folder, rows, form, speakers=()):
    """Each row is a file's name, a recording's number, its length and its split. All have the same transcript."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    lines = ["path,text,split,language,speaker"]
    for (name, number, seconds, split), speaker in zip_longest(rows, speakers, fillvalue=""):
        (folder / f"{name}.{form}").write_bytes(file_of(number, seconds, form))
        lines.append(f"{name}.{form},ee,{split},luo,{speaker}")
    (folder / "metadata.csv").write_text("\n".join(lines))
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("form", ["mp3", "webm", "m4a"])
@pytest.mark.parametrize(("split", "dropped"), [("train", {"x": "held_out_before"}), ("test", {})])
def test_a_short_clip_that_is_renamed_and_encoded_again_stays_out_of_train(source, out, form, split, dropped):
    kc.build(short_word(source, [("a", 0, 0.5, "test"), ("b", 1, 0.6, "train")], "wav"), out, workers=1)
    short_word(source, [("x", 0, 0.5, split), ("y", 1, 0.6, "train")], form)
    for _ in range(2):
        assert entries(kc.build(source, out, workers=1, discard="audio"), "drop") == dropped


@pytest.mark.slow
@pytest.mark.parametrize(("speakers", "dropped"), [("BC", {}), ((), {"x": "held_out_before"})])
def test_a_common_short_word_of_a_new_speaker_is_not_taken_for_a_test_clip(source, out, speakers, dropped):
    rows = [("a", 0, 0.5, "test"), ("b", 1, 0.6, "train"), ("x", 2, 0.5, "train")]
    kc.build(short_word(source, rows[:2], "wav", "AB"), out, workers=1)
    rebuilt = kc.build(short_word(source, rows[1:], "wav", speakers), out, workers=1, discard="audio")
    assert entries(rebuilt, "drop") == dropped


@pytest.mark.slow
def test_a_short_clip_with_its_own_transcript_stays_out_of_train_under_a_new_speaker_id(source, out):
    kc.build(short_word(source, [("a", 0, 0.5, "test")], "wav", "A"), out, workers=1)
    short_word(source, [("x", 0, 0.5, "train"), ("y", 1, 0.7, "train")], "mp3", "BB")
    assert entries(kc.build(source, out, workers=1, discard="audio"), "drop") == {"x": "held_out_before"}


@pytest.mark.slow
def test_a_short_clip_that_was_trained_on_is_not_taken_for_a_test_clip_that_is_gone(source, out):
    rows = [("a", 0, 0.5, "test"), ("b", 1, 0.5, "train"), ("c", 2, 0.7, "train")]
    kc.build(short_word(source, rows[:2], "wav"), out, workers=1)
    assert entries(kc.build(short_word(source, rows[1:], "wav"), out, workers=1, discard="audio"), "drop") == {}


@pytest.mark.slow
def test_a_copy_stays_out_of_train_when_its_test_row_is_removed(build, out):
    rows = [*speakers(3), Recording(0, "s2", name="copy", form="mp3")]
    build(rows)
    for _ in range(2):
        assert entries(build(rows[1:], discard="audio"), "drop") == {"copy": "held_out_before"}
        assert numbers_in(out, "train", rows) == {2, 3, 4, 5}


def test_a_test_row_with_no_transcript_keeps_its_audio_out_of_train(build):
    rows = [Recording(9, "s0", "test", is_transcribed=False), *speakers(3), Recording(9, "s2", name="copy")]
    assert entries(build(rows), "drop") == {"c9": "empty_transcription", "copy": "duplicate_audio"}


def test_a_reviewer_cannot_bring_a_test_recording_into_train(build, out, tmp_path):
    rows = [*speakers(3), Recording(0, "s2", name="copy", form="mp3")]
    build(rows, reviews=typed(tmp_path / "round.csv", "c0,drop,", "copy,correct,other words"))
    assert numbers_in(out, "train", rows) == {2, 3, 4, 5}


@pytest.mark.slow
def test_rows_with_a_blank_split_are_left_out_unless_their_speaker_is_in_train(build, out):
    rows = [*speakers(2), Recording(7, "s1", None), Recording(8, "s5", None), Recording(9, None, None)]
    assert entries(build(rows), "drop") == {"c8": "no_split", "c9": "no_split"}
    assert numbers_in(out, "train", rows) == {2, 3, 7}
    assert entries(build(rows, resplit=True, speaker_overlap="allow"), "drop") == {}


@pytest.mark.parametrize("line", ["redraw = true", 'discard = ["reviews"]'])
def test_a_recipe_cannot_make_a_build_forget(build, out, tmp_path, line):
    before = manifests(build(speakers(3)).out)
    (tmp_path / "recipe.toml").write_text(line)
    with pytest.raises(InputError, match=f"--{line.split()[0]}"):
        build(IN_TRAIN, recipe=tmp_path / "recipe.toml")
    assert manifests(out) == before


@pytest.mark.slow
def test_only_a_redraw_moves_a_test_clip_to_train(build, out, cli):
    build(speakers(4))
    build(IN_TRAIN, resplit=True, shares={"train": 0.9, "validation": 0.1})
    assert numbers_in(out, "test", IN_TRAIN) == {0, 1}
    moved = build(IN_TRAIN, redraw=True).report["moved_splits"]
    assert "2 from test to train" in moved.message
    assert "c0: kept in train" in follow(moved, cli, out=out).out
    build(IN_TRAIN)
    assert numbers_in(out, "train", IN_TRAIN) == set(range(8))


@pytest.mark.slow
def test_the_gate_refuses_what_the_rules_let_through_and_verify_finds_it(build, out, tmp_path, monkeypatch, cli):
    before = manifests(build(speakers(3)).out)
    assert kc.verify(out)["history"].status == "passed"
    monkeypatch.setattr(state, "drops_by_history", lambda *_: [])
    monkeypatch.setattr(splitting, "_more_held_out_before", lambda rows, _: rows["split"])
    again = changed(IN_TRAIN, form="mp3")
    with pytest.raises(kc.BuildRefused, match="2 clips would bring back audio that was held out"):
        build(again)
    assert manifests(out) == before
    other = kc.build(tmp_path / "source", tmp_path / "other", workers=1).out
    shutil.copytree(out / "history", other / "history", dirs_exist_ok=True)
    finding = kc.verify(other)["history"]
    assert finding.evidence["id"].to_list() == ["c0", "c1"]
    monkeypatch.undo()
    follow(finding, cli, tmp_path / "source", out)
    assert numbers_in(out, "test", again) == {0, 1}


@pytest.mark.slow
@pytest.mark.parametrize("resplit", [False, True])
def test_a_frozen_test_set_keeps_exactly_its_rows(build, out, resplit):
    rows = IN_TRAIN if resplit else speakers(4)
    build(rows, resplit=resplit, shares=HALVES if resplit else None, freeze_test=True)
    test = manifests(out)["test.jsonl"]
    later = Recording(30, manifest(out, "test")[0]["speaker"])
    grown = build([*rows, later, *speakers(6, held_out=0, first=4)])
    assert manifests(out)["test.jsonl"] == test
    assert entries(grown, "drop") == {"c30": "test_frozen"}
    assert "the frozen test set" in repr(grown)
    assert manifests(kc.open(out).export(out).out)["test.jsonl"] == test
    assert "c30" in {row["id"] for row in manifest(kc.open(out).export(out, discard="freeze").out, "test")}


@pytest.mark.slow
def test_a_frozen_test_set_loses_no_row(build, out):
    before = manifests(build(speakers(3), freeze_test=True).out)
    with pytest.raises(kc.BuildRefused, match="The source lacks the audio of 1 clip"):
        build(speakers(3)[1:])
    with pytest.raises(kc.BuildRefused, match=r"c0 \(mine\)"):
        build(speakers(3), drop={"mine": "id = 'c0'"})
    assert manifests(out) == before
    assert manifests(build(speakers(3)).out) == before
    with pytest.raises(kc.BuildRefused, match="no test set to freeze"):
        build(IN_TRAIN, redraw=True, freeze_test=True)


@pytest.mark.slow
def test_a_damaged_history_is_never_passed_over(build, out):
    build(speakers(3))
    (out / "history/recordings.parquet").write_bytes(b"PAR1")
    with pytest.raises(InputError, match="delete the folder"):
        build(IN_TRAIN)
    for folder in ("history", "recipe/history"):
        shutil.rmtree(out / "history", ignore_errors=True)
        shutil.rmtree(out / folder, ignore_errors=True)
        build(IN_TRAIN)
        assert numbers_in(out, "test", IN_TRAIN) == {0, 1}


def test_a_history_of_a_later_release_is_refused(build, out):
    build(speakers(3))
    index = out / "history/history.json"
    index.write_text(index.read_text().replace('"format_version": 1', '"format_version": 2'))
    with pytest.raises(InputError, match="version 2"):
        build(speakers(3))


@pytest.mark.slow
@pytest.mark.parametrize("form", ["wav", "mp3"])
def test_a_span_that_is_moved_into_a_held_out_one_stays_out_of_train(source, out, form):
    kc.build(save_spans(source, [(0, 4), (4, 8), (8, 12), (12, 16)], held_out=[1]), out, workers=1)
    moved = save_spans(source, [(0, 4.3), (8, 12), (12, 16)], form=form)
    assert list(entries(kc.build(moved, out, workers=1, discard="audio"), "drop").values()) == ["held_out_before"]


@pytest.mark.slow
def test_a_redraw_in_a_notebook_is_what_gets_written(build, out):
    build(IN_TRAIN, resplit=True, shares=HALVES)
    before = {row["id"] for row in manifest(out, "test")}
    draws = (kc.open(out).resplit(HALVES, seed=seed, redraw=True) for seed in range(1, 9))
    redrawn = next(each for each in draws if set(each.table.filter(split="test")["id"]) != before)
    assert redrawn.export(out).report["moved_splits"].status == "warning"
    assert [row["id"] for row in manifest(out, "test")] == redrawn.table.filter(split="test")["id"].to_list()


@pytest.mark.slow
def test_a_frozen_set_of_real_speech_is_recognised_as_mp3_under_other_names(real_data, tmp_path, out):
    rows = pl.read_csv(real_data / "luganda-read/metadata.csv").head(400)
    rows = rows.select("text", path=f"{real_data}/luganda-read/" + pl.col("path"))
    (tmp_path / "first").mkdir()
    rows.with_columns(split=pl.lit("test")).write_csv(tmp_path / "first/list.csv")
    kc.build(tmp_path / "first/list.csv", out, freeze_test=True, workers=1)
    before = manifest(out, "test")
    again = tmp_path / "again/test"
    again.mkdir(parents=True)
    for number, row in enumerate(before):
        samples, rate = soundfile.read(out / row["audio_filepath"], dtype="int16")
        (again / f"u{number}.mp3").write_bytes(encoded(samples, "mp3", rate))
        (again / f"u{number}.txt").write_text(row["raw_text"], encoding="utf-8")
    kc.build(again.parent, out, workers=1)
    assert sorted(row["text"] for row in manifest(out, "test")) == sorted(row["text"] for row in before)


@pytest.mark.slow
@pytest.mark.parametrize("resplit", [False, True])
def test_a_rerun_leaves_the_history_as_it_is(build, out, resplit):
    copies = [
        Recording(0, "s2", name="leak"),
        Recording(2, "s2", name="same"),
        Recording(3, "s2", name="a", form="mp3"),
    ]
    runs = [visible_files(build([*speakers(4), *copies], resplit=resplit).out / "history") for _ in range(2)]
    assert runs[0] == runs[1]
