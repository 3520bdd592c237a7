"""Builds that compare voices, on a few of the English learners."""

import base64
import shutil

import numpy as np
import polars as pl
import pytest

import kencorpus as kc
from kencorpus.base.journal import Journal
from kencorpus.errors import InputError
from tests.doc_examples import run_page
from tests.helpers import audio_folder, clip, corpus_of, entries, manifest, manifests, visible_files
from tests.remedies import follow

PEOPLE = dict(zip("abcde", ["0036", "1033", "9649", "1260", "9613"], strict=True))
HALVES = {"train": 0.5, "test": 0.5}


@pytest.fixture(scope="module")
def machine(voice_model, tmp_path_factory):
    """The tests share a cache, so that each clip is embedded once."""
    return {"cache": tmp_path_factory.mktemp("cache") / "cache", "workers": 1}


@pytest.fixture
def source(real_data, tmp_path):
    """Writes a corpus. A part such as ("a", 0, 4, "ann", "train") is person a's clips 0 to 3, an id and a split.

    The clips are named a0, a1 and so on.
    """
    folder = real_data / "english-learners"
    listed = pl.read_csv(folder / "metadata.csv", infer_schema=False)

    def write(*parts, name="source"):
        (tmp_path / name).mkdir(exist_ok=True)
        rows = []
        for person, start, end, speaker, split in parts:
            for number in range(start, end):
                path, text = listed.filter(speaker=PEOPLE[person]).select("path", "text").row(number)
                shutil.copy(folder / path, tmp_path / name / f"{person}{number}.opus")
                rows.append({"path": f"{person}{number}.opus", "text": text, "speaker": speaker, "split": split})
        table = pl.DataFrame(rows)
        table.select(column for column in table if column.count()).write_csv(tmp_path / name / "metadata.csv")
        return tmp_path / name / "metadata.csv"

    return write


ANN = ("a", 0, 4, "ann", "test")
BEN = ("b", 0, 4, "ben", "train")
ANN_AGAIN = ("a", 4, 8, "anna", "train")
ANN_AGAIN_DROPPED = dict.fromkeys(["a4", "a5", "a6", "a7"], "voice_overlap")


def nameless(people, start=0, end=4):
    return [(person, start, end, None, None) for person in people]


def splits_of_people(out):
    rows = [(row["id"][0], path.stem) for path in out.glob("*.jsonl") for row in manifest(out, path.stem)]
    return {person: {split for other, split in rows if other == person} for person, _ in rows}


@pytest.mark.slow
def test_a_second_id_and_a_misfiled_clip_are_found_and_dropped(source, machine, tmp_path):
    listed = source(ANN, BEN, ANN_AGAIN, ("c", 0, 4, "cy", "train"), ("a", 8, 9, "cy", "train"))
    report = kc.audit(listed, check_voices=True, **machine)
    assert report.failed
    assert "anna in train sounds like ann in test" in report["voice_overlap"].message

    built = kc.build(listed, tmp_path / "out", check_voices=True, **machine)
    assert entries(built, "drop") == ANN_AGAIN_DROPPED | {"a8": "mixed_voices"}
    assert built.report["mixed_voices"].evidence.select("speaker", "id", "sounds_like").rows() == [("cy", "a8", "ann")]
    first, second = kc.open(built.out).listen(built.report["voice_overlap"]).ids
    assert (first in ANN_AGAIN_DROPPED, second in ("a0", "a1", "a2", "a3")) == (True, True)

    notebook = kc.scan(listed, **machine).check_voices().export(tmp_path / "notebook")
    replayed = kc.build(listed, tmp_path / "replayed", recipe=notebook.out / "recipe.toml", **machine)
    assert manifests(built.out) == manifests(notebook.out) == manifests(replayed.out)


@pytest.mark.slow
def test_two_ids_stay_different_people_until_that_is_discarded(source, machine, tmp_path, cli):
    listed, out = source(ANN, BEN, ANN_AGAIN), tmp_path / "out"
    command = ["build", listed, "-o", out, "--cache", machine["cache"], "--check-voices", "--different-speakers"]
    assert "'nobody', which is not a speaker here" in cli(*command, "ann,nobody").err
    assert cli(*command, "Ann, anna").status == 0
    assert entries(kc.build(listed, out, **machine), "drop") == {}
    assert entries(kc.build(listed, out, discard="different-speakers", **machine), "drop") == ANN_AGAIN_DROPPED


@pytest.mark.slow
def test_with_no_ids_a_draw_goes_by_voice_and_later_clips_follow_their_voice(source, machine, tmp_path):
    out = tmp_path / "out"
    built = kc.build(source(*nameless("abc")), out, resplit=True, **machine)
    before = splits_of_people(out)
    assert sorted(map(list, before.values())) == [["test"], ["train"], ["validation"]]
    assert built.report["speaker_overlap"].status == kc.verify(out)["speaker_overlap"].status == "passed"
    voices = dict(built.ledger.clips.select(pl.col("id").str.head(1), "voice").unique().rows())

    later = kc.build(source(*nameless("abc", 0, 5)), out, **machine)
    assert (splits_of_people(out), later.rows["kept"]) == (before, 15)
    assert set(later.ledger.clips.select(pl.col("id").str.head(1), "voice").rows()) == set(voices.items())

    rows = pl.concat(pl.read_ndjson(path) for path in out.glob("*.jsonl"))
    score = kc.score(rows, rows.select("id", pred_text="text"), by="voice")
    assert (score.speakers, score.resampled) == (3, "speakers")

    assert kc.withdraw(out, speaker=voices["b"]).clips.height == 5
    assert kc.build(source(*nameless("abc", 0, 5)), out, **machine).rows["kept"] == 10


@pytest.mark.slow
def test_clips_with_no_id_beside_ids_are_compared_without_being_asked(source, machine, tmp_path):
    named = [(person, 0, 4, person, None) for person in "abc"]
    drawn = kc.scan(source(*named, name="named"), **machine).resplit()
    joined = kc.concat(drawn, kc.scan(source(*nameless("abc", 4, 5), name="nameless"), **machine))
    listed = source(*named, *nameless("abc", 4, 5))
    for built in (kc.build(listed, tmp_path / "out", resplit=True, **machine), joined.export(tmp_path / "joined")):
        assert sorted(map(list, splits_of_people(built.out).values())) == [["test"], ["train"], ["validation"]]
    with pytest.raises(InputError, match=r"(?s)no speaker id on 3 clips.*--voice-model.*--speaker-overlap allow"):
        kc.build(listed, tmp_path / "refused", resplit=True, voice_model=tmp_path / "absent.onnx")


@pytest.mark.parametrize("language", ["kikuyu", None])
def test_even_one_clip_with_no_id_needs_the_voice_model(language, no_voice_model):
    columns = {"speaker": [*"abcde" * 40, None], "language": ["kikuyu"] * 200 + [language], "duration": 2.0}
    with pytest.raises(InputError, match="no speaker id on 1 clip,"):
        corpus_of(**columns).resplit()
    assert len(corpus_of(**columns).resplit(speaker_overlap="allow")) == 201
    assert len(corpus_of(**columns, audio_fault=[None] * 200 + ["missing_audio"]).resplit()) == 200


@pytest.mark.slow
def test_one_percent_of_clips_with_no_id_cannot_bring_a_held_out_voice_into_train(source, machine, tmp_path):
    listed = source(*((person, 0, 4, person, None) for person in "abc"), *nameless("abc", 4, 5))
    # Rows whose audio is missing make the three clips a small share of the source, and cost no time.
    listed.write_text(listed.read_text() + "".join(f"gone{number}.opus,word,a\n" for number in range(300)))
    built = kc.build(listed, tmp_path / "out", resplit=True, **machine)
    assert sorted(map(list, splits_of_people(built.out).values())) == [["test"], ["train"], ["validation"]]
    assert built.rows["kept"] == 13


@pytest.mark.slow
def test_new_ids_follow_voices_that_have_left_the_source(source, machine, tmp_path):
    first = kc.build(source(*nameless("abc")), tmp_path / "first", resplit=True, **machine)
    batch = source(*((person, 4, 5, person, None) for person in "abc"), name="batch")
    later = kc.build(batch, tmp_path / "later", splits_from=first.out, resplit=True, seed=1, **machine)
    assert splits_of_people(later.out) == splits_of_people(first.out)


def test_too_few_voices_are_refused_with_ways_that_work(source, machine, cli):
    corpus = kc.scan(source(*nameless("ab")), **machine)
    with pytest.raises(kc.BuildRefused, match=r"(?s)2 clearly different voices.*--share.*overlap allow") as refused:
        corpus.resplit()
    assert corpus.resplit(HALVES).table.select(pl.col("id").str.head(1), "split").n_unique() == 2
    by_clip = follow(str(refused.value), cli, corpus=corpus, having="corpus.")
    assert by_clip.audit()["split_speakers"].status == "warning"


@pytest.mark.slow
@pytest.mark.parametrize(("having", "splits"), [("--share", 2), ("--different-speakers", 3), ("--discard", 3)])
def test_each_command_for_ids_with_too_few_voices_makes_the_splits(having, splits, source, machine, tmp_path, cli):
    listed, out = source(ANN, BEN, ANN_AGAIN), tmp_path / "out"
    with pytest.raises(kc.BuildRefused, match="3 speaker ids sound like 2") as refused:
        kc.build(listed, out, resplit=True, check_voices=True, **machine)

    follow(str(refused.value).replace("A,B", "ann,anna"), cli, having=having)
    assert (len(kc.open(out)), kc.open(out).table["split"].n_unique()) == (12, splits)


@pytest.mark.slow
@pytest.mark.parametrize("has_grown", [False, True])
def test_splits_that_were_made_clip_by_clip_can_be_made_again_by_voice(has_grown, source, machine, tmp_path, cli):
    listed, out = source(*nameless("abc")), tmp_path / "out"
    remedy = kc.build(listed, out, resplit=True, speaker_overlap="allow", **machine).report["split_speakers"]
    assert max(map(len, splits_of_people(out).values())) > 1
    if has_grown:
        with pytest.raises(kc.BuildRefused, match="new clips cannot be assigned") as refused:
            kc.build(source(*nameless("abc", 0, 5)), out, **machine)
        remedy = str(refused.value)

    follow(remedy, cli, having="--redraw")
    assert sorted(map(list, splits_of_people(out).values())) == [["test"], ["train"], ["validation"]]


@pytest.mark.slow
def test_with_no_model_a_draw_is_refused_before_the_scan_unless_overlap_is_allowed(tmp_path, no_voice_model, cli):
    names = [f"c{number}.wav" for number in range(7)]
    folder = audio_folder(tmp_path / "source", *names)
    rows = pl.DataFrame({"path": names, "text": [clip(number).text for number in range(7)]})
    rows.head(6).write_csv(folder / "metadata.csv")
    command = ["build", folder / "metadata.csv", "-o", tmp_path / "out", "--workers", 1]

    refused = cli(*command, "--resplit")
    assert all(way in refused.err for way in ("--voice-model", "--speaker-overlap allow"))
    assert not (tmp_path / "out").exists()
    assert "a leak was not ruled out" in follow(refused.err, cli, having="--speaker-overlap allow").out

    # Such splits can be made again, as release 0.2.0's can. They take no new clips unless that is allowed too.
    before = manifests(tmp_path / "out")
    assert "a leak was not ruled out" in cli(*command).out
    assert kc.open(tmp_path / "out").audit()["split_speakers"].status == "warning"
    assert manifests(tmp_path / "out") == before
    rows.write_csv(folder / "metadata.csv")
    assert "--resplit --redraw" in cli(*command).err


@pytest.mark.slow
def test_a_draw_keeps_the_sessions_of_one_person_together(source, machine, tmp_path):
    sessions = [(person, start, start + 2, f"{person}-{start}", None) for person in "abc" for start in (0, 2)]
    corpus = kc.scan(source(*sessions), **machine)
    for drawn in (corpus.resplit(seed=1).check_voices(), corpus.check_voices().resplit(seed=1)):
        assert (len(drawn), drawn.table.select(pl.col("id").str.head(1), "split").n_unique()) == (12, 3)

    out = drawn.export(tmp_path / "out").out
    before = splits_of_people(out)
    later = kc.build(source(*sessions, *((person, 4, 5, f"{person}-new", None) for person in "abc")), out, **machine)
    assert (splits_of_people(out), later.rows["kept"]) == (before, 15)


@pytest.mark.slow
def test_a_test_voice_stays_out_of_train_after_its_source_and_the_cache_are_gone(source, voice_model, tmp_path):
    out = kc.build(source(ANN, ("b", 0, 1, "ben", "train")), tmp_path / "out", check_voices=True, workers=1).out
    shutil.rmtree(tmp_path / "source")
    shutil.rmtree(out / ".kencorpus/cache")
    batch = source(ANN_AGAIN, ("b", 1, 2, "ben", "train"), name="batch")

    later = kc.build(batch, tmp_path / "later", splits_from=out, workers=1)
    assert entries(later, "drop") == ANN_AGAIN_DROPPED

    shutil.rmtree(out)
    shutil.rmtree(later.out / ".kencorpus/cache")
    last = kc.build(batch, later.out, workers=1)
    assert entries(last, "drop") == ANN_AGAIN_DROPPED
    finding = last.report["voice_overlap"]
    assert finding.status == "not_checked"
    assert "4 clips that an earlier build held out, whose audio is gone" in finding.message


@pytest.mark.slow
def test_embeddings_are_only_in_the_cache_and_a_withdrawal_erases_them(source, voice_model, tmp_path):
    others = [("b", 0, 1, "ben", "train"), ("a", 4, 6, "second", "train"), ("a", 6, 7, None, "train")]
    listed = source(("a", 0, 2, "wanjiru", "test"), *others)
    out = kc.build(listed, tmp_path / "out", check_voices=True, format="audiofolder", workers=1).out

    def stored():
        [folder] = out.glob(".kencorpus/cache/voices-v*/*")
        return Journal(folder).read({"result": pl.String})["result"]

    assert len(stored()) == 6
    everything = b"".join(visible_files(out).values())
    for text in stored().str.strip_chars('"'):
        halves = base64.b64decode(text)[:16]
        forms = (text[:24].encode(), halves, np.frombuffer(halves, "<f2").astype("<f4").tobytes())
        assert not any(form in everything for form in forms)

    speakers, clips, *_ = kc.withdraw(out, speaker="wanjiru").out_of_reach
    assert "speakers second, which sound" in speakers
    assert "clips a6, which sound" in clips
    assert len(stored()) == 4
    assert not any(b"wanjiru" in content for content in visible_files(out).values())
    assert not any("wanjiru" in pl.read_parquet(file).write_json() for file in out.glob("**/*.parquet"))

    kc.build(listed, out, workers=1)
    assert ([row["id"] for row in manifest(out, "train")], len(stored())) == (["b0"], 4)


@pytest.mark.slow
def test_the_guide_runs(source, machine, tmp_path, monkeypatch, cli):
    source(ANN, BEN, ANN_AGAIN, name="corpus")
    source(*nameless("abc"), name="no-ids")
    monkeypatch.chdir(tmp_path)
    options = f"--cache {machine['cache']} --workers 1"
    swaps = {" -o ": f" {options} -o ", "kencorpus audit ": f"kencorpus audit {options} "}
    assert run_page("docs/guides/check-voices.md", cli, swaps) == 7


def test_a_users_own_column_called_voice_is_not_taken_for_groups(tmp_path):
    folder = audio_folder(tmp_path / "source", "a.wav", "b.wav")
    (folder / "metadata.csv").write_text("path,text,split,voice\na.wav,ak ko mi,train,soft\nb.wav,we ko mi,test,loud")
    corpus = kc.scan(folder / "metadata.csv", workers=1)
    assert corpus.table["voice"].to_list() == ["soft", "loud"]

    (folder / "metadata.csv").write_text("path,text,split\na.wav,ak ko mi,train\nb.wav,we ko mi,test")
    built = kc.scan(folder / "metadata.csv", workers=1).with_columns(voice=[0.5, 2.0]).export(tmp_path / "out")
    assert kc.open(built.out).table["voice"].to_list() == [0.5, 2.0]
    assert built.report["speaker_overlap"].status == "not_checked"
    assert "voice" not in manifest(built.out)[0]
    rows = corpus.table.select("id", "text", "voice", pred_text="text")
    assert kc.score(rows).speakers == 0
