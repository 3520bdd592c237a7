"""Text beside each clip, and lists of ids."""

import re

import pytest

import kencorpus as kc
from kencorpus.errors import InputError
from kencorpus.sources.reader import read_sources
from tests.helpers import entries, manifest
from tests.sources.examples import CLIPS, FIRST, SAVES, SECOND, advised, listed, write

AUDIO = {"u1.wav": None, "u2.wav": None}
BOTH = [("u1", FIRST), ("u2", SECOND)]


@pytest.mark.parametrize("layout", CLIPS)
def test_each_layout_reads_the_same_however_it_was_saved(tmp_path, layout):
    for name, save in SAVES.items():
        rename = str.upper if name == "windows" else str
        files = {rename(file): save(text) for file, text in CLIPS[layout].items()}
        folder = write(tmp_path / name, {**AUDIO, **files, "README.txt": "Two clips.\nRecorded in Mombasa.\n"})
        assert listed(folder, "id", "raw_text", "audio_fault") == [(*row, None) for row in BOTH], name


def test_a_file_that_is_not_utf_8_is_reported(tmp_path):
    write(tmp_path, {**AUDIO, "u1.txt": FIRST.encode("cp1252"), "u2.txt": SECOND})
    assert [notice.code for notice in read_sources(tmp_path).notices] == ["file_encoding", "possible_names"]


def test_every_clip_and_text_is_built_or_in_the_ledger(tmp_path):
    files = {"train/u1.wav": None, "train/u1.txt": FIRST, "test/u2.wav": None, "test/u2.txt": SECOND}
    faulty = {"train/u3.wav": None, "train/u4.txt": "haina sauti", "train/u5.wav": None, "train/u5.txt": bytes(99)}
    build = kc.build(write(tmp_path / "in", files | faulty), tmp_path / "out", language="swahili", workers=1)
    assert [row["text"] for row in manifest(tmp_path / "out", "test")] == ["alisema ndiyo"]
    assert entries(build, "drop") == {"u3": "empty_transcription", "u4": "missing_audio", "u5": "malformed_row"}


@pytest.mark.parametrize(
    ("mboshi", "french", "choice"),
    [("{}.mb", "{}.fr", ".mb"), ("{}.mb.cleaned", "{}.fr", ".mb.cleaned"), ("mb/{}.txt", "fr/{}.txt", "mb/.txt")],
)
def test_several_kinds_are_named_and_one_is_chosen(tmp_path, mboshi, french, choice):
    texts = {mboshi.format(name): text for name, text in BOTH} | {french.format(name): "il pleut" for name, _ in BOTH}
    write(tmp_path, AUDIO | texts)
    assert listed(tmp_path, **advised(tmp_path, "several kinds.*il pleut.*Mvua")) == [(n, "il pleut") for n, _ in BOTH]
    assert listed(tmp_path, text=choice) == BOTH
    assert len(listed(tmp_path, **advised(tmp_path, "no transcripts of the kind", text=".sw"))) == 2


def test_rival_lists_are_named_by_a_pattern_that_takes_every_split(tmp_path):
    lists = {"train.en": "u1 it rains", "test.en": "u2 yes", "train.sw": f"u1 {FIRST}", "test.sw": f"u2 {SECOND}"}
    write(tmp_path, AUDIO | lists)
    assert advised(tmp_path, "several kinds") == {"text": "*.en"}
    assert sorted(listed(tmp_path, "split", "raw_text", text="*.sw")) == [("test", SECOND), ("train", FIRST)]


def test_unlike_lists_in_one_folder_are_not_joined_unasked(tmp_path):
    write(tmp_path, AUDIO | {"good.txt": f"u1 {FIRST}", "rejected.txt": f"u2 {SECOND}"})
    assert listed(tmp_path, **advised(tmp_path, "separate their names with commas")) == BOTH[:1]
    assert listed(tmp_path, text="good.txt,rejected.txt") == BOTH


@pytest.mark.parametrize(
    "data",
    [
        "32000",
        "0 2500000 sil\n2500000 3100000 m\n",
        "#\n0.25 125 pau\n0.31 125 m\n",
        '<?xml version="1.0"?><Trans>mvua</Trans>',
        r"{\rtf1\ansi mvua}",
        '{"speaker": "amina"}',
        "1\n00:00:00,250 --> 00:00:01,000\nmvua\n",
        '"0.25"\t"1E+00"\t"mvua"',
        "rate=16000",
        "wav/u1.wav",
        b"\x93NUMPY\0\0",
    ],
)
def test_numbers_markup_and_paths_are_never_labels(tmp_path, data):
    write(tmp_path, AUDIO | {"u1.lab": data, "u2.lab": data})
    with pytest.raises(InputError, match=r"no transcripts.*\.txt file with the same name"):
        read_sources(tmp_path)
    assert listed(write(tmp_path, CLIPS["beside"])) == BOTH


@pytest.mark.parametrize("rest", ["1.5", "1 0.2 0.4 mvua", "0.2 1.5 mvua", "txt/u1.txt", "| amina | mvua"])
def test_a_list_of_other_things_than_words_is_refused_until_a_table_is_added(tmp_path, rest):
    write(tmp_path, AUDIO | {"list.lst": f"u1 {rest}\nu2 {rest}\n"})
    with pytest.raises(InputError, match=r"metadata\.csv with the columns audio and text"):
        read_sources(tmp_path)
    assert listed(write(tmp_path, {"metadata.csv": "audio,text\nu1.wav,mvua\n"})) == [("u1", "mvua")]


def test_librispeech_keeps_its_splits_and_speakers(tmp_path):
    for split, speaker in (("train-clean-100", 19), ("dev-other", 84), ("test-clean", 61)):
        start = f"{split}/{speaker}/198/{speaker}-198"
        write(tmp_path, {f"{start}-0000.flac": None, f"{start}.trans.txt": f"{speaker}-198-0000 HABARI, YAKO\n"})
    assert listed(tmp_path, "split", "speaker") == [("validation", "84"), ("test", "61"), ("train", "19")]


@pytest.mark.parametrize(
    "files",
    [
        {"train.txt": f"u1\t{FIRST}\n", "test.txt": f"u2 {SECOND}\n"},
        {**CLIPS["beside"], "splits/train.lst": "u1\n", "splits/test.lst": "u2.wav\n"},
        {**CLIPS["beside"], "train.csv": "file\nu1.wav\nu2.wav\n", "test.csv": "file\nu2.wav\n"},
        {**CLIPS["festival"], "clips.csv": "id,usage\nu1,train\nu2,test\n"},
        {**CLIPS["beside"], "u1.json": '{"split": "train"}', "u2.json": '{"split": "test"}'},
    ],
)
def test_a_split_is_kept_wherever_it_is_told(tmp_path, files):
    assert sorted(listed(write(tmp_path, AUDIO | files), "id", "split")) == [("u1", "train"), ("u2", "test")]


def test_a_folder_that_qualifies_a_split_is_held_out_beside_others(tmp_path):
    files = {"train/01/u1.wav": None, "train/text": f"u1 {FIRST}"}
    write(tmp_path, {**files, "dev_unverified/03/u2.wav": None, "dev_unverified/text": f"u2 {SECOND}"})
    assert listed(tmp_path, "id", "split") == [("u2", "validation"), ("u1", "train")]


def test_a_faulty_table_beside_the_usual_list_does_not_stop_the_folder(tmp_path):
    write(tmp_path, {**AUDIO, "metadata.csv": "path,text\nu1.wav,moja\n", "old.csv": "path,text\nu1.wav,txt/u1.txt\n"})
    assert listed(tmp_path) == [("u1", "moja")]


def test_clips_names_give_splits_only_where_they_differ(tmp_path):
    write(tmp_path, {"test1.wav": None, "test1.txt": FIRST, "test2.wav": None, "test2.txt": SECOND})
    assert listed(tmp_path, "split") == [("train",), ("train",)]
    write(tmp_path, {"train1.wav": None, "train1.txt": FIRST})
    assert listed(tmp_path, "split") == [("test",), ("test",), ("train",)]


@pytest.mark.parametrize(
    "texts",
    [
        {"train/1.txt": "moja", "train/2.txt": "mbili", "test/1.txt": "tatu", "test/2.txt": "nne"},
        {"train.txt": "1 moja\n2 mbili\n", "test.txt": "1 tatu\n2 nne\n"},
        {"lists/train/text": "1 moja\n2 mbili\n", "lists/test/text": "1 tatu\n2 nne\n"},
    ],
)
def test_a_text_never_takes_the_namesake_of_its_absent_clip(tmp_path, texts):
    write(tmp_path, {"train/1.wav": None, "train/2.wav": None, "test/1.wav": None, **texts})
    clips = {"moja": "train/1.wav", "mbili": "train/2.wav", "tatu": "test/1.wav"}
    expected = {text: str(tmp_path / name) for text, name in clips.items()}
    assert dict(listed(tmp_path, "raw_text", "audio_file")) == {**expected, "nne": None}


def test_a_named_list_finds_the_audio_next_door(tmp_path):
    write(tmp_path, {"wav/u1.wav": None, "wav/u2.wav": None, **CLIPS["festival"]})
    assert listed(tmp_path / "etc/txt.done.data", "audio_fault") == [(None,), (None,)]


def test_speakers_come_from_folders_when_asked(tmp_path):
    write(tmp_path, {"all/train/amina/day/u1.wav": None, "all/test/wav/juma/u2.wav": None, **CLIPS["id:text"]})
    assert listed(tmp_path, "speaker") == [(None,), (None,)]
    assert listed(tmp_path, "speaker", **advised(tmp_path, "not in a table", speaker="2")) == [("amina",), ("juma",)]


def test_kaldis_text_without_wav_scp_names_its_audio(tmp_path):
    write(tmp_path, {"wav/u1.wav": None, "text": f"u1 {FIRST}\n", "utt2spk": "u1 amina\n"})
    assert listed(tmp_path, "raw_text", "speaker", "audio_fault") == [(FIRST, "amina", None)]


def test_a_table_counts_before_text_beside_the_clips_unless_that_is_chosen(tmp_path):
    write(tmp_path, {**AUDIO, **CLIPS["beside"], "metadata.csv": "path,text,split\nu1.wav,moja,test\n"})
    assert listed(tmp_path) == [("u1", "moja")]
    assert listed(tmp_path, "raw_text", "split", text=".txt") == [(FIRST, "test"), (SECOND, "train")]


def test_the_lengths_in_a_fleurs_list_are_no_speakers(tmp_path):
    lines = [f"{n}\tu{n}.wav\tNeno la {n}.\tneno la {n}\t{96000 + n % 2 * 960}\tMALE" for n in range(1, 5)]
    write(tmp_path, {**AUDIO, "dev.tsv": "\n".join(lines)})
    assert listed(tmp_path, "speaker", "raw_text")[0] == (None, "Neno la 1.")


def test_nchlt(tmp_path):
    for part, speaker in (("trn", "001"), ("tst", "500")):
        audio = f"nchlt_zul/audio/{speaker}/u{speaker}.wav"
        recording = f'<recording audio="{audio}"><orth>sawubona [s] mama</orth></recording>'
        xml = f'<corpus><speaker id="{speaker}" gender="male">{recording}</speaker></corpus>'
        write(tmp_path, {audio: None, f"nchlt_zul/transcriptions/nchlt_zul.{part}.xml": xml})
    for source in (tmp_path, tmp_path / "nchlt_zul"):
        rows = listed(source, "split", "speaker", "raw_text", "audio_fault")
        assert rows == [("train", "001", "sawubona mama", None), ("test", "500", "sawubona mama", None)]


@pytest.mark.parametrize(
    "names", [("Amina", "Juma", "Otieno"), ("amina", "juma", "otieno"), ("Amina Ali", "Juma Ali", "Ali")]
)
@pytest.mark.parametrize(
    ("file", "line"), [("list.txt", "u{} {}\n"), ("list.txt", "u{}:{}\n"), ("list.csv", "u{}.wav,{}\n")]
)
def test_a_list_of_names_is_refused_until_they_are_confirmed_as_words(tmp_path, names, file, line):
    write(tmp_path, {**AUDIO, "u3.wav": None, file: "".join(line.format(*each) for each in enumerate(names, 1))})
    with pytest.raises(InputError, match=r"has no header.*--column text=") as refusal:
        listed(tmp_path)
    choice = re.search(r"--column text=([\w.]*\w)", str(refusal.value))[1]
    assert listed(tmp_path, "raw_text", text=choice) == [(name,) for name in names]


def test_a_json_file_beside_each_clip_takes_named_keys(tmp_path):
    write(tmp_path, {"u1.wav": None, "u1.json": '{"text": "it rains", "maneno": "mvua", "nani": "amina"}'})
    assert listed(tmp_path, "raw_text", "speaker", text="maneno", speaker="nani") == [("mvua", "amina")]
    with pytest.raises(InputError, match="no key 'neno'"):
        listed(tmp_path, text="neno")


def test_two_letters_that_are_no_language_name_none(tmp_path):
    write(tmp_path, {"u1.wav": None, "u1.gt.txt": "mvua kubwa", "u2.wav": None, "u2.fr.txt": "il pleut"})
    assert read_sources(tmp_path, "swahili", {"text": ".gt.txt,.fr.txt"}).rows["id"].to_list() == ["u1"]


def test_spoken_numbers_are_read_once_the_user_confirms_them(tmp_path):
    write(tmp_path, {"u1.wav": None, "u1.txt": "7", "u2.wav": None, "u2.txt": "20"})
    assert listed(tmp_path, **advised(tmp_path, "spoken numbers")) == [("u1", "7"), ("u2", "20")]
