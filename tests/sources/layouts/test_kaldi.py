import polars as pl
import pytest

import kencorpus as kc
from kencorpus.sources.reader import read_sources
from tests.helpers import audio_folder, entries, manifest, sound


def write(folder, encoding="utf-8", newline="\n", **files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, lines in files.items():
        text = "".join(line + newline for line in lines)
        (folder / name.replace("_", ".")).write_bytes(text.encode(encoding))
    return folder


def one_row(folder, name):
    return write(folder, text=[f"{name} habari ya {name}"], wav_scp=[f"{name} {name}.wav"], utt2spk=[f"{name} s{name}"])


def column(source, name, key="id"):
    return dict(read_sources(source).rows.select(key, name).rows())


def test_real_swahili_folders_have_their_rows_and_share_no_speaker(real_data):
    corpus = kc.scan(real_data / "swahili-kaldi")
    assert dict(corpus.table["split"].value_counts().rows()) == {"train": 1147, "test": 150, "truetest": 440}
    assert corpus.table["speaker"].n_unique() == 8
    assert corpus.table["raw_text"][0] == "msemaji wa baraza hilo bi elizabeth brellal"
    assert corpus.audit()["speaker_overlap"].status == "passed"


def test_a_recipe_builds_with_paths_from_its_own_folder(tmp_path):
    audio_folder(tmp_path / "recipe", "wav/a.wav", "wav/b c.wav")
    data = tmp_path / "recipe/data"
    write(data / "train", text=["a  Habari\tyako "], wav_scp=["a wav/a.wav "], utt2spk=["a 007"], spk2gender=["007 f"])
    write(data / "dev", text=["b\tNA"], wav_scp=["b wav/b c.wav"], spk2utt=["7 b"], utt2lang=["b sw"])
    kc.build(data, tmp_path / "out")
    (train,), (validation,) = manifest(tmp_path / "out"), manifest(tmp_path / "out", "validation")
    assert (train["text"], train["speaker"], train["gender"]) == ("habari yako", "007", "female")
    assert (validation["raw_text"], validation["speaker"], validation["language"]) == ("NA", "7", "swahili")


def test_a_pipeline_is_never_run_and_is_reported(tmp_path):
    witness = tmp_path / "ran"
    unread = {"b": f"touch {witness} |", "c": f"touch {witness}|", "d": f"| touch {witness}", "e": "x.ark:12"}
    folder = audio_folder(tmp_path / "data", "a.wav")
    scp = ["a a.wav", *(f"{name} {entry}" for name, entry in unread.items())]
    build = kc.build(write(folder, text=[f"{name} moja" for name in "abcde"], wav_scp=scp), tmp_path / "out")
    assert not witness.exists()
    assert entries(build, "drop") == dict.fromkeys(unread, "missing_audio")
    assert "never run" in build.ledger.table.filter(action="drop", id="b")["detail"].item()
    assert build.report["kaldi_pipeline"].evidence["id"].to_list() == list(unread)


def test_segments_take_spans_and_every_utterance_is_accounted_for(tmp_path):
    segments = {
        "first": "r 0 1.5",
        "to_end": "r 2.25 -1",
        "past_end": "r 3 9",
        "backwards": "r 2 1",
        "no_times": "r",
        "one_channel": "r 0 1 B",
        "no_recording": "q 0 1",
        "untranscribed": "r 1.5 2",
        "two_texts": "r 1 2",
    }
    spoken = [name for name in segments if name != "untranscribed"]
    folder = write(
        tmp_path / "data",
        text=[*(f"{name} neno" for name in spoken), "no_segment neno", "two_texts jingine"],
        segments=[f"{name} {span}" for name, span in segments.items()],
        wav_scp=["r r.wav"],
    )
    (folder / "r.wav").write_bytes(sound(0, seconds=4))
    build = kc.build(folder, tmp_path / "out")
    assert {row["id"]: row["duration"] for row in manifest(build.out)} == {"first": 1.5, "to_end": 1.75}
    assert entries(build, "drop") == {
        "past_end": "truncated_audio",
        "untranscribed": "empty_transcription",
        **dict.fromkeys(["no_recording", "no_segment"], "missing_audio"),
        **dict.fromkeys(["backwards", "no_times", "one_channel", "two_texts", "two_texts~2"], "malformed_row"),
    }


@pytest.mark.parametrize(
    "splits",
    [
        {"train_clean_100": "train", "dev_other": "validation", "test": "test", "eval92": "eval92"},
        {"kln/train": "train", "kln/truetest": "truetest"},
        {"train/part1": "train", "train/part2": "train", "test": "test"},
        {"everything": "train"},
    ],
)
def test_folder_names_give_splits(tmp_path, splits):
    for number, folder in enumerate(splits):
        one_row(tmp_path / "data" / folder, f"u{number}")
    assert column(tmp_path / "data", "split") == {f"u{number}": split for number, split in enumerate(splits.values())}


def test_a_held_out_folder_named_by_itself_does_not_become_train(tmp_path):
    folders = [one_row(tmp_path / "train_sp", "a"), one_row(tmp_path / "truetest", "b")]
    assert column(folders, "split") == {"a": "train", "b": "truetest"}
    assert column(folders[0] / "wav.scp", "source_split") == {"a": "train_sp"}


def test_the_copies_that_kaldi_leaves_are_not_read(tmp_path):
    for folder in ("train", "train/split4/1", "train/.backup", "local/train"):
        one_row(tmp_path / folder, "a")
    assert column(tmp_path, "source_file") == {"a": "train/text"}


def test_utterances_that_are_their_own_speakers_do_not_pass_the_overlap_check(tmp_path):
    for split in ("train", "test"):
        write(one_row(tmp_path / split, split), utt2spk=[f"{split} {split}"])
    assert kc.scan(tmp_path).audit()["speaker_overlap"].status == "not_checked"


def test_another_machines_paths_are_found_but_never_in_another_split(tmp_path):
    audio_folder(tmp_path, "wav/a.wav", "test/b.wav")
    write(tmp_path / "train", text=["a moja", "b mbili"], wav_scp=["a /home/x/wav/a.wav", "b b.wav"])
    one_row(tmp_path / "test", "b")
    rows = read_sources(tmp_path).rows.filter(pl.col("split") == "train")
    assert rows["audio_file"].to_list() == [str(tmp_path / "wav/a.wav"), None]


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8-sig", "\r\n"), ("utf-16", "\n\n"), ("cp1252", "\r\n"), ("mac-roman", "\r")]
)
def test_files_as_editors_save_them(tmp_path, encoding, newline):
    write(tmp_path, encoding, newline, text=["a ng’ato é", "b"], wav_scp=["a a.wav", "b b.wav"], utt2spk=["a s", "b s"])
    assert column(tmp_path, "raw_text") == {"a": "ng’ato é", "b": None}
    assert column(tmp_path, "speaker") == {"a": "s", "b": "s"}


def test_a_list_beside_kaldi_folders_is_named_as_unread(tmp_path):
    one_row(tmp_path / "train", "a")
    (tmp_path / "metadata.csv").write_text("path,text\na.wav,moja\n")
    assert "did not read metadata.csv" in read_sources(tmp_path).notices[0].message


def test_a_segment_that_ends_up_to_half_a_second_late_is_shortened_as_in_kaldi(tmp_path):
    write(tmp_path, text=["a neno", "b neno"], segments=["a r 0 1.4", "b r 0 1.6"], wav_scp=["r r.wav"])
    (tmp_path / "r.wav").write_bytes(sound(0, seconds=1))
    assert column(tmp_path, "span_end") == {"a": 1.0, "b": 1.6}
