"""Each finding about a source: build, do what its remedy says in the same OUT, and check the result."""

import json

import pytest

import kencorpus as kc
from kencorpus.sources.reader import read_sources
from kencorpus.testing import write_anv, write_shard
from tests.helpers import clip
from tests.remedies import follow, runnable
from tests.sources.examples import write
from tests.sources.layouts.test_common_voice import release, spontaneous
from tests.sources.mock_hub import DATASET

pytestmark = pytest.mark.slow

ROWS = ["a.wav,habari yako,amina", "b.wav,asante sana,juma", "c.wav,karibu tena,zawadi"]
TRANSCRIPTS = "train/scripted/files/transcripts.csv"


def table(rows=ROWS, more="", *cells):
    lines = [f"{row},{cell}" for row, cell in zip(rows, cells, strict=True)] if cells else rows
    return "\n".join([f"audio,text,speaker,language{more}", *(_with_language(line) for line in lines)]) + "\n"


def _with_language(line):
    cells = line.split(",")
    return ",".join([*cells[:3], "swahili", *cells[3:]])


@pytest.fixture
def source(tmp_path):
    return write(tmp_path / "my corpus", {"a.wav": None, "b.wav": None, "c.wav": None})


@pytest.fixture
def remedied(tmp_path, cli):
    """Build, fix the source by hand, and follow the remedy. Returns these columns of the new build."""

    def run(source, code, *columns, by_hand=lambda: None, choice=0):
        out = tmp_path / "out"
        finding = kc.build(source, out, workers=1).report[code]
        by_hand()
        follow(f"`{runnable(finding.remedy)[choice]}`", cli, source, out)
        notices = json.loads((out / "build.json").read_text(encoding="utf-8"))["notices"]
        assert code not in notices
        return kc.open(out).table.sort("id").select(columns).rows()

    return run


def saving(folder, files):
    return lambda: write(folder, files)


def test_a_list_that_was_not_read(source, remedied):
    write(source, {"metadata.csv": table(), "first two.csv": table(ROWS[:2])})
    assert remedied(source, "other_lists", "id") == [("a",), ("b",)]


def test_a_misspelled_line_in_a_list_of_test_clips(source, remedied):
    write(source, {"metadata.csv": table(), "test.txt": "b.wav\ncc.wav"})
    splits = remedied(source, "other_lists", "split", by_hand=saving(source, {"test.txt": "b.wav\nc.wav"}))
    assert splits == [("train",), ("test",), ("test",)]


def test_a_file_that_is_not_utf_8(source, remedied):
    content = table([*ROWS[:2], "c.wav,karibu café,zawadi"])
    write(source, {"metadata.csv": content.encode("cp1252")})
    texts = remedied(source, "file_encoding", "raw_text", by_hand=saving(source, {"metadata.csv": content}))
    assert texts[2] == ("karibu café",)


def test_audio_with_no_row(source, remedied):
    write(source, {"metadata.csv": table(ROWS[:2])})
    assert len(remedied(source, "unlisted_audio", "id", by_hand=saving(source, {"metadata.csv": table()}))) == 3


def test_a_name_that_was_kept_as_speech(source, remedied):
    write(source, {"metadata.csv": table([*ROWS[:2], "c.wav,Baraka: karibu tena,zawadi"])})
    texts = remedied(source, "possible_names", "text", by_hand=saving(source, {"metadata.csv": table()}))
    assert "baraka" not in texts[2][0].lower()


def test_a_list_with_no_header(source, remedied):
    write(source, {"list.txt": "".join(f"{row},swahili\n".replace(",", "|") for row in ROWS)})
    assert remedied(source, "no_header", "raw_text", "speaker")[0] == ("habari yako", "amina")


def test_times_that_were_not_used(source, remedied):
    write(source, {"a.wav": 3.0, "metadata.csv": table(ROWS[:1], ",Start (samples),End (samples)", "16000,32000")})
    in_seconds = saving(source, {"metadata.csv": table(ROWS[:1], ",start,end", "1,2")})
    assert remedied(source, "unused_times", "duration", by_hand=in_seconds) == [(1.0,)]


def test_a_blank_split_is_filled_in(source, remedied):
    write(source, {"metadata.csv": table(ROWS, ",split", "train", "", "test")})
    filled = saving(source, {"metadata.csv": table(ROWS, ",split", "train", "dev", "test")})
    splits = remedied(source, "rows_without_split", "split", by_hand=filled)
    assert splits == [("train",), ("validation",), ("test",)]


def test_a_blank_split_is_assigned_by_new_splits(source, remedied):
    write(source, {"metadata.csv": table(ROWS, ",split", "train", "", "test")})
    assert len(remedied(source, "rows_without_split", "id", choice=1)) == 3


def test_a_row_in_two_splits(source, remedied, cli, tmp_path):
    rows = ["train/a.wav,habari yako,amina", "test/b.wav,asante sana,juma", "test/c.wav,karibu tena,zawadi"]
    for name in "abc":
        (source / f"{name}.wav").unlink()
    write(source, {row.partition(",")[0]: None for row in rows})
    write(source, {"metadata.csv": table(rows, ",split", "train", "train", "test")})
    follow(read_sources(source).notices[0], cli, source, tmp_path / "new")
    assert kc.open(tmp_path / "new").table.sort("id")["split"].to_list() == ["train", "train", "test"]
    # The first build in this folder holds b out, and its history keeps it there.
    assert remedied(source, "split_against_file", "split") == [("train",), ("test",), ("test",)]


def test_a_command_in_wav_scp(source, remedied):
    files = {"text": "a habari yako\nb asante sana", "utt2lang": "a swahili\nb swahili"}
    write(source, files | {"wav.scp": "a a.wav\nb sox b.wav -t wav - |"})
    assert len(remedied(source, "kaldi_pipeline", "id", by_hand=saving(source, {"wav.scp": "a a.wav\nb b.wav"}))) == 2


@pytest.mark.parametrize(
    ("code", "name", "damage"),
    [
        ("unjoinable_csv", TRANSCRIPTS, lambda text: "topic,age\nfood,20\n"),
        ("malformed_csv_line", TRANSCRIPTS, lambda text: text.replace("c1.wav,", "c1.wav,surplus,")),
        ("speaker_conflict", "train/scripted/files/meta.csv", lambda text: text + text.replace("FEMALE", "MALE")),
    ],
)
def test_a_damaged_csv_file_of_african_next_voices(tmp_path, remedied, code, name, damage):
    tree = write_anv(tmp_path / "Kalenjin", [clip(n, gender="FEMALE", seconds=1.0) for n in range(2)])
    whole = (tree / name).read_text(encoding="utf-8")
    write(tree, {name: damage(whole)})
    rows = remedied(tree, code, "gender", "listed_duration", by_hand=saving(tree, {name: whole}))
    assert rows == [("female", 1.0)] * 2


@pytest.mark.parametrize("code", ["csv_row_without_clip", "missing_shards"])
def test_a_shard_that_was_not_downloaded(tmp_path, remedied, code):
    tree = write_anv(tmp_path / "Kalenjin", [clip(0), clip(1)])
    [whole] = tree.rglob("*.parquet")
    whole.unlink()

    def download(number):
        write_shard(whole.with_name(f"train-0000{number}-of-00002.parquet"), [clip(number)])

    download(0)
    assert remedied(tree, code, "id", by_hand=lambda: download(1)) == [("c0",), ("c1",)]


def test_common_voices_validated_clips(tmp_path, remedied):
    release(
        tmp_path / "cv/kln", fields={3: {"client_id": "s2"}}, audio=True, train=[1], test=[2], validated=[1, 2, 3, 4]
    )
    assert remedied(tmp_path / "cv", "outside_splits", "split") == [("train",), ("test",), ("test",), ("train",)]


def test_common_voices_other_clips(tmp_path, remedied):
    folder = release(tmp_path / "kln", audio=True, train=[1], other=[2])
    assert remedied(folder, "outside_splits", "id") == [("common_voice_kln_2",)]


def test_spontaneous_speech_with_no_split(tmp_path, remedied):
    folder = spontaneous(tmp_path / "kln", ["train", "test", "", "dev"])
    assert len(remedied(folder, "outside_splits", "id")) == 4


@pytest.mark.parametrize("is_on_hub", [False, True])
def test_a_parquet_copy_of_common_voice(tmp_path, remedied, hub, is_on_hub):
    folder = tmp_path / "cv/kalenjin"
    clips = [clip(n, speaker=f"s{n}", split=None) for n in range(3)]
    for name, some in {"train": clips[:1], "test": clips[1:2], "validated": clips}.items():
        write_shard(folder / f"{name}-00000-of-00001.parquet", some)
    hub.publish(folder.parent)
    source = f"hf://datasets/{DATASET}/kalenjin" if is_on_hub else folder
    assert remedied(source, "outside_splits", "split") == [("train",), ("test",), ("train",)]
