import pytest

from kencorpus.errors import InputError
from kencorpus.sources.reader import read_sources
from tests.sources.makers import advice, column, folder_of, shard


@pytest.mark.parametrize(
    ("form", "names"),
    [
        ("{}/train-00000-of-00001.parquet", ("swahili", "yoruba", "hausa")),
        ("data/{}/train/0.parquet", ("sw_ke", "yo_ng", "tiv")),
        ("{}/0.parquet", ("Kiswahili", "ibibio", "efik")),
        ("{}-00000-of-00001.parquet", ("swahili", "yoruba", "hausa")),
        ("{}_read/0.parquet", ("swahili", "yoruba", "hausa")),
    ],
)
def test_shards_of_other_languages_are_left_out_and_never_relabelled(tmp_path, form, names):
    for clip, name in zip("abc", names, strict=True):
        shard(tmp_path / form.format(name), clip)
    listing = read_sources(tmp_path, "swahili")
    assert listing.rows.select("id", "language", "split").rows() == [("a", "swahili", "train")]
    assert [(notice.code, notice.count) for notice in listing.notices] == [("other_languages", 2)]
    everything = column("language", tmp_path)
    assert (everything["a"], len(set(everything.values()))) == ("swahili", 3)


@pytest.mark.parametrize(
    "lists",
    [
        {"list_csv": "path,text\nswahili/a.wav,moja\nyoruba/b.wav,okan"},
        {"swahili/metadata_csv": "path,text\na.wav,moja", "yoruba/metadata_csv": "path,text\nb.wav,okan"},
        {"list_csv": "path,text,Spoken language\na.wav,moja,Kiswahili\nb.wav,okan,Yoruba"},
        {"list_csv": "a.wav,moja mbili,swahili\nb.wav,okan meji,yoruba"},
    ],
)
def test_lists_say_their_languages_by_folder_or_by_any_column(tmp_path, lists):
    source = folder_of(tmp_path, "swahili/a.wav", "yoruba/b.wav", **lists)
    assert column("language", source, "sw") == {"a": "swahili"}
    assert column("language", source, "yoruba") == {"b": "yoruba"}
    assert column("language", source) == column("language", source, ["sw", "yoruba"]) == {"a": "swahili", "b": "yoruba"}
    assert set(column("speaker", source).values()) == {None}


def test_a_source_in_another_language_is_refused_unless_it_is_said_to_be_wrong(tmp_path):
    shard(tmp_path / "x/yoruba/0.parquet", "a")
    shard(tmp_path / "z/0.parquet", "a", config="Yoruba")
    for source in (
        tmp_path / "x",
        tmp_path / "z",
        folder_of(tmp_path / "y", l_csv="path,text,language\na.wav,okan,yoruba"),
    ):
        [columns] = advice(source, "no swahili.*only yoruba", "swahili")
        assert column("language", source, "swahili", columns) == {"a": "swahili"}


def test_a_column_of_languages_under_an_odd_header_needs_a_choice(tmp_path):
    source = folder_of(tmp_path, l_csv="path,text,group\na.wav,moja,swahili\nb.wav,okan,yoruba")
    spoken, not_spoken = advice(source, "'group'.*holds languages", "swahili")
    assert list(column("language", source, "swahili", spoken)) == ["a"]
    assert list(column("language", source, "swahili", not_spoken)) == ["a", "b"]


@pytest.mark.parametrize(
    ("header", "cells", "wanted"),
    [
        ("native_language", ("Kikuyu", "Luo"), "swahili"),
        ("language", ("Nandi", "Kipsigis"), "kalenjin"),
        ("locale", ("lg", ""), "luganda"),
    ],
)
def test_a_mother_tongue_a_dialect_or_a_code_is_no_other_language(tmp_path, header, cells, wanted):
    source = folder_of(tmp_path, l_csv=f"path,text,{header}\na.wav,moja,{cells[0]}\nb.wav,mbili,{cells[1]}")
    assert column("language", source, wanted) == dict.fromkeys("ab", wanted)


def test_a_row_of_no_stated_language_among_several_is_given_none(tmp_path):
    source = folder_of(tmp_path, l_csv="path,text,language\na.wav,moja,sw\nb.wav,achiel,luo\nc.wav,imwe,")
    assert column("language", source) == {"a": "swahili", "b": "dholuo", "c": None}
    assert column("language", source, "sw") == {"a": "swahili"}
    with pytest.raises(InputError, match="does not say which row"):
        read_sources(source, ["sw", "luo"], {"language": ""})


def test_speakers_folders_are_not_languages(tmp_path):
    folders = ("ki", "jm", "so", "Zulu", "Asha", "Juma")
    audio = [f"{folder}/{clip}.wav" for folder, clip in zip(folders, "abcdef", strict=True)]
    source = folder_of(tmp_path, *audio, l_csv="path,text\n" + "".join(f"{name},moja\n" for name in audio))
    assert column("language", source) == dict.fromkeys("abcdef")
    assert column("language", source, "swahili") == dict.fromkeys("abcdef", "swahili")


def test_sources_that_are_named_for_their_languages_keep_them(tmp_path):
    sources = [folder_of(tmp_path / name, l_csv=f"path,text\n{name[0]}.wav,moja") for name in ("swahili", "yoruba")]
    assert column("language", sources, "swahili") == {"s": "swahili"}


def test_a_code_is_known_and_never_guessed_from_its_letters(tmp_path):
    lingala = folder_of(tmp_path / "one", l_csv="path,text,locale\na.wav,mbote,ln")
    advice(lingala, "holds no luganda", language="luganda")
    both = folder_of(tmp_path / "two", l_csv="path,text,locale\na.wav,mbote,ln\nb.wav,gyebale,lg")
    assert column("language", both, "luganda") == {"b": "luganda"}
