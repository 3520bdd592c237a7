import pytest

import kencorpus as kc
from kencorpus.errors import InputError
from kencorpus.sources.reader import read_sources
from kencorpus.testing import encoded, voice
from tests.helpers import manifest

SCRIPTED = (
    "client_id path sentence_id sentence sentence_domain up_votes down_votes age gender accents variant locale segment"
)
SPONTANEOUS = "client_id audio_id audio_file duration_ms prompt_id prompt transcription votes age gender language split"


def write_tsv(path, header, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    lines = [header.split(), *([str(row.get(name, "")) for name in header.split()] for row in rows)]
    path.write_text("".join("\t".join(line) + "\n" for line in lines), encoding="utf-8")


def write_mp3(path, seed):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(encoded(voice(0.5, seed, 32_000), "mp3", 32_000))


def release(folder, locale="kln", fields=None, audio=False, **lists):
    """Each keyword is a list's name and the numbers of its clips. `fields` changes some, by number."""
    for name, numbers in lists.items():
        rows = [
            {"client_id": f"s{n}", "path": f"common_voice_{locale}_{n}.mp3", "sentence": f"Kongoi {'la' * n}."}
            | {"locale": locale, "age": "twenties", **(fields or {}).get(n, {})}
            for n in numbers
        ]
        write_tsv(folder / f"{name}.tsv", SCRIPTED, rows)
        for number, row in zip(numbers, rows, strict=True) if audio else ():
            write_mp3(folder / "clips" / row["path"], number)
    return folder


def spontaneous(folder, splits):
    rows = [
        {"client_id": f"s{n}", "audio_id": n, "audio_file": f"spontaneous-speech-kln-{n}.mp3", "duration_ms": 540}
        | {"prompt": "A question?", "transcription": f'"Kongoi {"la" * n}', "language": "Kalenjin", "split": split}
        for n, split in enumerate(splits, 1)
    ]
    write_tsv(folder / "ss-corpus-kln.tsv", SPONTANEOUS, rows)
    write_tsv(folder / "ss-reported-audios-kln.tsv", "client_id audio_id audio_file reason", rows[:1])
    for row in rows:
        write_mp3(folder / "audios" / row["audio_file"], row["audio_id"])
    return folder


def test_a_release_gives_its_official_splits_and_says_what_was_left(tmp_path, cli):
    traits = {1: {"gender": "female_feminine", "variant": "Kipsigis", "accents": "x", "sentence_domain": "healthcare"}}
    lists = {"train": [1, 2], "dev": [3], "test": [4], "validated": [1, 2, 3, 4, 5, 6], "other": [7], "invalidated": []}
    folder = release(tmp_path / "cv-corpus-22.0/kln", fields=traits, audio=True, **lists)
    (folder / "clip_durations.tsv").write_text("clip\tduration[ms]\ncommon_voice_kln_1.mp3\t540\n")
    (folder / "validated_sentences.tsv").write_text("sentence_id\tsentence\nx\tKongoi\n")
    build = kc.build(folder.parent, tmp_path / "out")
    assert build.rows == {"seen": 4, "kept": 4, "dropped": 0}
    assert [len(manifest(build.out, split)) for split in ("train", "validation", "test")] == [2, 1, 1]
    first = manifest(build.out)[0]
    expected = {"speaker": "s1", "gender": "female", "dialect": "Kipsigis", "domain": "healthcare", "type": "scripted"}
    assert first | expected | {"id": "common_voice_kln_1", "language": "kalenjin"} == first
    assert build.ledger.clips.filter(id="common_voice_kln_1")["listed_duration"].item() == 0.54
    assert "2 in validated.tsv, 1 in other.tsv" in build.report["outside_splits"].message
    assert "in no split" in cli("why", build.out, "common_voice_kln_5").out
    assert "twenties" not in str(first)


@pytest.mark.parametrize("name", ["", "train.tsv"])
def test_quotes_are_ordinary_characters(tmp_path, name):
    sentences = ['"Kongoi mising', '"Chamge"', 'Ko "lel" ak "oo', 'Mising."', '"Ee" ""kou"""']
    release(tmp_path, fields={n: {"sentence": text} for n, text in enumerate(sentences)}, train=range(5))
    assert read_sources(tmp_path / name).rows["raw_text"].to_list() == sentences


@pytest.mark.parametrize("empty", [{}, {"train": [], "dev": [], "test": []}])
def test_with_no_splits_the_validated_clips_are_read(tmp_path, empty):
    listing = read_sources(release(tmp_path, validated=[1, 2], invalidated=[3], **empty))
    assert listing.rows.select("id", "split").rows() == [(f"common_voice_kln_{n}", "train") for n in (1, 2)]
    assert listing.strays["id"].to_list() == ["common_voice_kln_3"]


def test_lists_that_a_user_renamed_or_added_are_read_or_accounted_for(tmp_path):
    listing = read_sources(release(tmp_path, train=[1], Validation=[2], mine=[1, 3]))
    assert sorted(listing.rows["split"]) == ["train", "validation"]
    assert listing.strays.select("id", "source_file").rows() == [("common_voice_kln_3", "mine.tsv")]


@pytest.mark.parametrize(
    "saved",
    [
        'Sentence\tClient ID\tPath\n"Kongoi"\ts\ta.mp3\n',
        '"client_id"\t"path"\t"sentence"\n"s"\t"a.mp3"\t"""Kongoi"""\n',
        'client_id;path;sentence\ns;a.mp3;"""Kongoi"""\n',
    ],
)
def test_a_list_saved_again_by_another_tool_gives_the_same_row(tmp_path, saved):
    (tmp_path / "train.tsv").write_text(saved)
    assert read_sources(tmp_path).rows.select("id", "speaker", "raw_text").rows() == [("a", "s", '"Kongoi"')]


def test_naming_validated_reads_all_of_it(tmp_path):
    listing = read_sources(release(tmp_path, train=[1], test=[2], validated=[1, 2, 3]) / "validated.tsv")
    assert listing.rows["split"].to_list() == ["train", "test", "train"]
    assert (listing.notices, listing.flags.height) == ((), 0)


def test_one_locale_of_several_is_chosen_by_language(tmp_path):
    for locale in ("kln", "luo", "rm-sursilv"):
        release(tmp_path / locale, locale, train=[1], test=[2])
    assert set(read_sources(tmp_path).rows["language"]) == {"dholuo", "kalenjin", "rm-sursilv"}
    assert set(read_sources(tmp_path, ["luo", "kln"]).rows["language"]) == {"dholuo", "kalenjin"}
    with pytest.raises(InputError, match=r"dholuo, kalenjin, rm-sursilv\. Choose one of those with --language"):
        read_sources(tmp_path, "somali")
    assert read_sources(tmp_path, "Dholuo").rows["source_file"].to_list() == ["luo/test.tsv", "luo/train.tsv"]
    assert read_sources(tmp_path, "rm-sursilv").rows.height == 2


def test_an_old_release_with_no_locale_column_gets_its_language_from_its_clips(tmp_path):
    row = {"client_id": "s", "path": "common_voice_sw_1.mp3", "sentence": "Habari", "accent": "pwani"}
    write_tsv(tmp_path / "train.tsv", "client_id path sentence up_votes down_votes age gender accent", [row])
    write_mp3(tmp_path / "clips" / row["path"], 0)
    assert read_sources(tmp_path).rows.select("language", "dialect").rows() == [("swahili", "pwani")]


def test_spontaneous_speech_gives_its_validated_recordings(tmp_path):
    folder = spontaneous(tmp_path / "sps-corpus-1.0-kln", ["train", "dev", "test", "", "unassigned"])
    build = kc.build(folder, tmp_path / "out")
    assert build.rows == {"seen": 3, "kept": 3, "dropped": 0}
    (row,) = manifest(build.out)
    assert (row["raw_text"], row["type"], row["language"]) == ('"Kongoi la', "unscripted", "kalenjin")
    assert build.ledger.clips["listed_duration"].to_list() == [0.54] * 3
    assert build.report["outside_splits"].count == 2
    assert read_sources(folder / "ss-corpus-kln.tsv").rows["split"].to_list()[3:] == ["train", "train"]


def test_spontaneous_speech_with_no_split_is_read_with_a_warning(tmp_path):
    listing = read_sources(spontaneous(tmp_path, ["", "unassigned"]))
    assert listing.rows.height == 2
    assert [finding.code for finding in listing.notices] == ["unvalidated_clips"]
