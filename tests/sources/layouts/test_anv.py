import base64
import shutil

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import kencorpus as kc
from kencorpus.audio.decoding import decode
from kencorpus.ledgers.traits import unify_dialects
from kencorpus.sources.reader import read_sources
from kencorpus.testing import voice, write_anv, write_shard
from tests.helpers import clip, entries, manifest, sound

CSV = "train/scripted/files/transcripts.csv"
META = "train/scripted/files/meta.csv"


@pytest.fixture
def tree(tmp_path):
    clips = [clip(n, speaker=f"s{n % 2}", dialect="GĨ-KABETE_(KIAMBU)", gender="FEMALE", seconds=4.7) for n in range(4)]
    return write_anv(tmp_path / "Kikuyu", clips, "Kikuyu")


def notices(listing):
    return {notice.code: notice for notice in listing.notices}


def edit(path, change):
    path.write_bytes(change(path.read_bytes()))


def test_the_csvs_add_dialect_and_gender_but_no_other_personal_data(tree):
    listing = read_sources(tree)
    row = listing.rows.row(0, named=True)
    assert (row["dialect"], row["gender"], row["language"], row["listed_duration"]) == (
        "Gĩ-Kabete",
        "female",
        "kikuyu",
        4.7,
    )
    assert "COUNTY" not in row.values()
    assert not listing.notices


def test_splits_and_types_are_matched_as_whole_path_parts(tmp_path):
    kinds = [(split, kind) for split in ("train", "dev", "dev_test") for kind in ("scripted", "unscripted")]
    root = write_anv(tmp_path / "x", [clip(n, split=split, type=kind) for n, (split, kind) in enumerate(kinds)])
    for shard in root.rglob("*.parquet"):
        pq.write_table(pq.read_table(shard).drop_columns(["split", "type"]), shard)
    rows = read_sources(root).rows.sort("id")
    assert rows.select("source_split", "type").rows() == kinds
    assert rows["split"].to_list() == ["train", "train", "validation", "validation", "test", "test"]


def test_only_dev_downloaded_with_the_root_renamed_and_no_csvs(tmp_path):
    root = write_anv(tmp_path / "my download [1]", [clip(0, split="dev"), clip(1, split="dev")], "Dholuo")
    shutil.rmtree(root / "dev/scripted/files")
    built = kc.build(root, tmp_path / "out [1]")
    assert list(built.manifests) == ["validation"]
    assert {row["label_policy"] for row in manifest(built.out, "validation")} == {"dholuo/standard-v3"}
    assert not kc.verify(built.out).failed


@pytest.mark.parametrize("part", ["train", "train/scripted/audios", "train/scripted/audios/train_scripted_000.parquet"])
def test_a_part_of_the_tree_still_finds_its_csvs(tree, part):
    assert read_sources(tree / part).rows["gender"].to_list() == ["female"] * 4


def test_the_label_comes_from_the_shard_and_never_from_the_csv(tmp_path):
    root = write_anv(
        tmp_path / "x", [clip(0, type="unscripted", text="From the shard"), clip(1, type="unscripted", text=None)]
    )
    (root / "train/unscripted/files/transcripts.csv").write_text(
        "mediaPathId,transcript,actualSentence\nP/c0.wav,Said,Asked\nP/c1.wav,Said,Asked\n"
    )
    assert read_sources(root).rows["raw_text"].to_list() == ["From the shard", None]


def test_a_csv_with_no_key_column_is_reported_as_unjoinable(tree, tmp_path):
    (tree / CSV).write_text("transcript,topic\nsomething,food\n")
    built = kc.build(tree, tmp_path / "out")
    assert [row["duration"] for row in manifest(built.out)] == [1.0] * 4
    assert "cannot be used" in built.report["unjoinable_csv"].message
    assert CSV in str(built)


def test_a_csv_line_with_an_extra_field_is_reported_and_its_clip_kept(tree):
    clean = read_sources(tree).rows
    edit(tree / CSV, lambda data: data.replace(b"c1.wav,s1,", b"c1.wav,s1,surplus,"))
    listing = read_sources(tree)
    assert listing.rows.filter(pl.col("id") != "c1").equals(clean.filter(pl.col("id") != "c1"))
    assert listing.rows["raw_text"].equals(clean["raw_text"])
    assert "line 3" in notices(listing)["malformed_csv_line"].message


def test_one_stray_byte_changes_no_dialect_and_is_reported(tree):
    (tree / META).unlink()
    clean = read_sources(tree).rows
    edit(tree / CSV, lambda data: b"\xef\xbb\xbf" + data.replace(b"Kongoi", b"Kong\x92oi", 1))
    listing = read_sources(tree)
    assert listing.rows.equals(clean)
    assert clean["dialect"].to_list() == ["Gĩ-Kabete"] * 4
    assert "not valid UTF-8" in notices(listing)["file_encoding"].message


def test_a_speaker_listed_twice_or_not_at_all_neither_doubles_nor_loses_a_clip(tree):
    (tree / META).write_text("recorder_uuid,dialect,gender\ns0,KI-MATHIRA,MALE\ns0,ki-mathira,\n")
    rows = read_sources(tree).rows
    assert rows.select("id", "dialect", "gender").rows() == [
        ("c0", "Ki-Mathira", "male"),
        ("c1", "Gĩ-Kabete", None),
        ("c2", "Ki-Mathira", "male"),
        ("c3", "Gĩ-Kabete", None),
    ]


def test_a_speaker_with_two_dialects_takes_neither(tree):
    (tree / META).write_text("recorder_uuid,dialect\ns0,KI-MATHIRA\ns0,KI-MURANGA\n")
    listing = read_sources(tree)
    assert listing.rows["dialect"].to_list() == ["Gĩ-Kabete"] * 4
    assert notices(listing)["speaker_conflict"].count == 1


def test_a_csv_row_with_no_clip_is_reported_and_explained(tree, tmp_path):
    edit(tree / CSV, lambda data: data + b"VOICE_COLLECTION/ghost.wav,s0,x,Text,3.0,,scripted\n")
    built = kc.build(tree, tmp_path / "out")
    assert built.rows == {"seen": 4, "kept": 4, "dropped": 0}
    assert "ghost" in built.report["csv_row_without_clip"].message
    assert "no shard holds this clip" in str(built.ledger.why("ghost"))


def test_dialect_spellings_are_unified_and_a_blank_stays_unknown():
    kabete = [
        "GĨ-KABETE_(KIAMBU)",
        "GĨKABETE_(KIAMBU)",
        "GĨ-KABETE(KIAMBU)",
        "GĨ-_KABETE_(KIAMBU)",
        "GI\u0303-KABETE_(KIAMBU)",
    ]
    others = [
        "KIRINYAGA_(KI-NDIA_&_GI-GICHUGU)",
        "KIRINYAGA_(KI-NDIA_&GI-GICHUGU)",
        "NYADUAT",
        "NYANDUAT",
        "AZ",
        " ",
        None,
    ]
    assert unify_dialects(pl.Series([*kabete, "GÄ¨-KABETE_(KIAMBU)", *others])).to_list() == [
        *["Gĩ-Kabete"] * 6,
        *["Kirinyaga", "Kirinyaga", "Nyandwat", "Nyandwat", "AZ", None, None],
    ]


def test_a_folder_of_several_languages_gives_all_or_those_named(tmp_path):
    write_anv(tmp_path / "kik", [clip(0)], "Kikuyu")
    write_anv(tmp_path / "luo", [clip(1)], "Dholuo")
    for named in (None, ["luo", "Kikuyu"]):
        assert read_sources(tmp_path, named).rows["language"].to_list() == ["kikuyu", "dholuo"]
    (tmp_path / "luo/broken.parquet").write_bytes(b"half")
    listing = read_sources(tmp_path, "ki")
    assert (listing.rows["id"].to_list(), listing.unreadable) == (["c0"], ())
    with pytest.raises(kc.KencorpusError, match="no somali"):
        read_sources(tmp_path, "somali")
    with pytest.raises(kc.KencorpusError, match="Did you mean kikuyu"):
        read_sources(tmp_path, "kikuyo")


def test_languages_mixed_in_one_table_are_picked_and_the_rest_counted(tmp_path):
    shard = write_shard(tmp_path / "train-00000-of-00001.parquet", [clip(n) for n in range(3)])
    table = pq.read_table(shard)
    pq.write_table(
        table.drop_columns("language").append_column("language", pa.array(["somali", "kikuyu", "somali"])), shard
    )
    listing = read_sources(tmp_path, "som")
    assert (listing.rows["id"].to_list(), notices(listing)["other_languages"].count) == (["c0", "c2"], 1)


def test_a_validation_file_that_holds_the_test_rows_does_not_leak_them(tmp_path):
    dev, test = [clip(1, split="dev")], [clip(2, split="dev_test"), clip(3, split="dev_test")]
    for name, clips in {"train": [clip(0)], "validation": dev + test, "test": test}.items():
        write_shard(tmp_path / f"copy/data/{name}-00000-of-00001.parquet", clips)
    built = kc.build(tmp_path / "copy", tmp_path / "out")
    assert [row["id"] for row in manifest(built.out, "validation")] == ["c1"]
    assert [row["id"] for row in manifest(built.out, "test")] == ["c2", "c3"]
    assert entries(built, "drop") == {"c2~2": "duplicate_audio", "c3~2": "duplicate_audio"}
    assert built.ledger.table.filter(action="drop")["source_file"].str.contains("validation").all()


@pytest.mark.parametrize(
    "audio",
    [
        pa.array(
            [{"path": "a.wav", "bytes": sound(0)}], pa.struct([("path", pa.string()), ("bytes", pa.large_binary())])
        ),
        pa.array([sound(0)]),
        pa.array([{"array": voice(1.0, 0, 16_000) / 32768, "sampling_rate": 16_000}]),
        pa.array([{"array": voice(1.0, 0, 16_000), "sampling_rate": 16_000.0}]),
        pa.array([{"array": [voice(1.0, 0, 16_000) / 32768] * 2, "sampling_rate": 16_000}]),
        pa.array([base64.b64encode(sound(0)).decode()]),
    ],
    ids=["path-first", "binary", "floats", "integers", "stereo", "base64"],
)
def test_flat_copies_may_hold_audio_in_any_usual_way(tmp_path, audio):
    labels = '{"info": {"features": {"gender": {"names": ["male", "female"], "_type": "ClassLabel"}}}}'
    table = pa.table({"audio_id": ["u1"], "audio": audio, "Sentence": ["Ber"], "speaker_id": [7], "gender": [1]})
    pq.write_table(table.replace_schema_metadata({"huggingface": labels}), tmp_path / "other-00000-of-00001.parquet")
    table = kc.scan(tmp_path).table
    assert table.select("id", "split", "speaker", "gender", "duration").rows() == [("u1", "other", "7", "female", 1.0)]
    assert table["audio_hash"].item() == decode(sound(0)).digest()


def test_text_that_is_not_utf_8_costs_only_its_row(tmp_path):
    texts = pa.array([b"ber ahinya", b"ng\x92ato"]).view(pa.string())
    pq.write_table(pa.table({"audio": [sound(0), sound(1)], "text": texts}), tmp_path / "a.parquet")
    assert entries(kc.scan(tmp_path).normalize(), "drop") == {"a-1": "replacement_character"}


def test_a_shard_with_no_text_column_is_named(tmp_path):
    pq.write_table(pa.table({"audio": [sound(0)], "maneno": ["habari"]}), tmp_path / "a.parquet")
    with pytest.raises(kc.KencorpusError, match=r"a\.parquet has no column for text.*maneno.*--column"):
        kc.scan(tmp_path)
    assert kc.scan(tmp_path, columns={"text": "maneno"}).table["text"].to_list() == ["habari"]


def test_tables_and_lists_beside_shards_are_named_and_so_are_absent_shards(tmp_path):
    write_shard(tmp_path / "kalenjin-00000-of-00003.parquet", [clip(0)])
    pq.write_table(pa.table({"speaker": ["a"]}), tmp_path / "speakers.parquet")
    (tmp_path / "metadata.csv").write_text("path,text\n")
    listing = read_sources(tmp_path)
    assert listing.rows["file_split"].to_list() == [None]
    assert {code: notice.count for code, notice in notices(listing).items()} == {"missing_shards": 2, "other_lists": 2}
