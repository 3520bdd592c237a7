import gzip
import json
import random
import re
import textwrap
from itertools import groupby

import polars as pl
import pytest

import kencorpus as kc
from kencorpus.errors import InputError
from kencorpus.exports import sentence_index
from kencorpus.exports.sentence_index import SentenceIndex
from kencorpus.sources import without_audio
from tests.changing_source import LONG, Recording, save, speakers
from tests.helpers import manifest, sound

TRAIN = ["kongoi mising", "chamgei ak lagok", "ne kararan"]
LEAKS = [
    "Kamet tinyei lakweng'ung' kenyisiek ata?",
    "Kamet tinyei lagwengung kenyisieg ata",
    "Kimwa kole: kamet tinyei lakwe-ngung kenyiisiek ata, ak kowo.",
    "komangen ale tos rikci ci",  # one sentence of a transcript
    "QWERTY!",
]
OUTSIDE = "\n".join([*LEAKS, "Qwerty ak Tugul ŋo.", "", "ber [inaudible] ahinya", "Kamet <b>tinyei</b> lagok"])
CLEAN = ["qwerty ak tugul ŋo", "kamet tinyei lagok"]


def lines(path):
    return path.read_text(encoding="utf-8").splitlines()


def test_held_out_sentences_leave_train_and_the_outside_text(odd_build, write, tmp_path, cli):
    text = write("text.txt", OUTSIDE)
    for _ in range(2):
        result = cli("lm-text", odd_build.out, text, "-o", tmp_path / "lm.txt", "--json").json
    assert lines(tmp_path / "lm.txt") == TRAIN + CLEAN
    assert [list(row.values())[1:] for row in result["sources"]] == [[4, 0, 1, 3], [8, 1, 5, 2]]
    assert "removed 6 lines" in repr(kc.lm_text(odd_build.out, text, out=tmp_path / "lm.txt"))
    assert "will not be overwritten" in cli("lm-text", odd_build.out, text, "-o", text).err


def test_a_table_and_a_large_file_give_the_same_text(odd_build, write, tmp_path, monkeypatch):
    def written(path, **options):
        return lines(kc.lm_text(odd_build.out, path, out=tmp_path / "lm.txt", **options).path)

    table = write("text.csv", pl.DataFrame({"Kalenjin": OUTSIDE.split("\n"), "Kiswahili": "habari"}).write_csv())
    assert written(table, column="kalenjin") == written(write("wide.txt", OUTSIDE.encode("utf-16"))) == TRAIN + CLEAN
    monkeypatch.setattr(without_audio, "_MOST_BYTES_HELD", 0)
    monkeypatch.setattr(without_audio, "_BYTES_IN_A_BATCH", 50)
    assert written(write("text.txt", OUTSIDE.replace("\n", "\r\n").encode("utf-8-sig"))) == TRAIN + CLEAN
    faults = {
        table: "--column NAME",
        write("text.gz", gzip.compress(OUTSIDE.encode())): "unpack it",
        write("old.txt", "café".encode("cp1252")): "not valid UTF-8",
        tmp_path: "not a file",
    }
    for path, message in faults.items():
        with pytest.raises(InputError, match=message):
            written(path)
    assert lines(tmp_path / "lm.txt") == TRAIN + CLEAN


@pytest.mark.parametrize("most_bytes_held", [0, 1000])
def test_ids_and_wrapped_sentences_leave_a_file_of_any_size(odd_build, write, tmp_path, monkeypatch, most_bytes_held):
    monkeypatch.setattr(without_audio, "_MOST_BYTES_HELD", most_bytes_held)
    monkeypatch.setattr(without_audio, "_BYTES_IN_A_BATCH", 40)
    text = write(
        "text.txt", "u1\tQwerty\nu2\tBer ahinya\nu3\tKimwa kole kamet tinyei lakwe-\nu4\tngung kenyisiek ata.\nu5\tAk"
    )
    assert lines(kc.lm_text(odd_build.out, text, out=tmp_path / "lm.txt").path) == [*TRAIN, "ber ahinya", "ak"]


@pytest.mark.slow
def test_a_held_out_transcript_that_the_policy_rejects_counts_too(write, tmp_path):
    texts = ["Ber", "Kamet tinyei lakwengung kenyisiek ata, komangen ale tos rikchi [inaudible]"]
    rows = [{"audio": sound(number), "text": text} for number, text in enumerate(texts)]
    out = kc.build({"train": rows[:1], "test": rows[1:]}, tmp_path / "out", language="kln", workers=1).out
    text = write("text.txt", texts[1].replace("[inaudible]", "chi."))
    assert lines(kc.lm_text(out, text, out=tmp_path / "lm.txt").path) == ["ber"]


@pytest.mark.slow
def test_dropped_and_cut_clips_count_in_every_language(odd_corpus, write, tmp_path):
    long = Recording(12, "Otieno", name="long", seconds=LONG, split="dev")
    source = save(tmp_path / "source", [*speakers(2, first=10), long])
    dholuo = kc.scan(source, language="luo", workers=1).segment(ctm=source.with_suffix(".ctm"), max_duration=2.2)
    out = kc.concat(dholuo, odd_corpus.drop(mine="id = 't'")).export(tmp_path / "out", max_duration=2.2).out
    pieces = [row["text"] for row in manifest(out, "validation") if "parent_id" in row]
    text = write("text.txt", "\n".join([" ".join(long.words), *pieces, *LEAKS, "Ber ahinya"]))
    with pytest.raises(InputError, match="--language"):
        kc.lm_text(out, text, out=tmp_path / "lm.txt")
    result = kc.lm_text(out, text, out=tmp_path / "lm.txt", language="kln")
    assert len(pieces) > 1 and lines(result.path) == [*TRAIN, "ber ahinya"] and result.policy == "kalenjin/standard-v3"
    assert len(lines(kc.lm_text(out, out=tmp_path / "lm.txt").path)) == len(manifest(out)) - 1


@pytest.mark.parametrize("release_number", ["0.1.0", "0.2.0"])
@pytest.mark.slow
def test_it_reads_the_builds_of_earlier_releases(released, write, tmp_path):
    builds = [path.parent for path in released.rglob("test.jsonl") if (path.parent / "build.json").exists()]
    out = min(builds)
    text = write("text.txt", manifest(out, "test")[0]["raw_text"])
    result = kc.lm_text(out, text, out=tmp_path / "lm.txt", language=manifest(out, "test")[0]["language"])
    assert result.sources["held_out"][1] == 1 and lines(result.path)


def left_of(texts, sentences):
    return pl.concat(SentenceIndex(pl.Series(sentences, dtype=pl.String), {}).without_them(map(pl.Series, texts)))


def test_the_index_agrees_with_a_plain_search(monkeypatch):
    def letters(lines):
        """With the line that each letter is in."""
        placed = [(letter, number) for number, line in enumerate(lines) for letter in re.sub("[ h]", "", line)]
        runs = [next(run) for _, run in groupby(placed, key=lambda each: each[0])]
        return "".join(letter for letter, _ in runs), [number for _, number in runs]

    def text(most):
        return "".join(rng.choices("abcdeh ", k=rng.randrange(most)))

    monkeypatch.setattr(sentence_index, "_CHARACTERS_AT_ONCE", 500)
    rng = random.Random(0)
    sentences = [text(120) for _ in range(40)]
    texts = [text(3) + rng.choice(sentences)[rng.choice([0, 0, 1, 30]) :] + text(3) for _ in range(300)]
    texts = [line for each in texts for line in textwrap.wrap(each, rng.choice([7, 30, 200])) or [""]]
    everything, line_of = letters(texts)
    reduced = {letters([sentence])[0] for sentence in sentences} - {""}
    found = {number for number, line in enumerate(texts) if letters([line])[0] in reduced}
    for sentence in reduced:
        size = min(len(sentence), 40)
        for start in range(len(sentence) - size + 1 if size >= 16 else 0):
            for match in re.finditer(f"(?={sentence[start : start + size]})", everything):
                found.update(range(line_of[match.start() + 1], line_of[match.start() + size - 1] + 1))
    expected = [line for number, line in enumerate(texts) if number not in found]
    assert left_of([texts[:50], texts[50:]], sentences).to_list() == expected
    assert 0.2 < len(expected) / len(texts) < 0.8
    assert left_of([texts], []).to_list() == texts


def test_it_finds_the_kalenjin_references_that_exact_matching_misses(real_data):
    pairs = json.loads((real_data / "kalenjin-pairs/qualitative_results.json").read_bytes())["predictions"]
    policy = kc.policy("kalenjin")
    references = policy(pl.Series([pair["reference"] for pair in pairs]))
    text = policy(pl.Series(lines(real_data / "text/kln-lacuna.txt"))).drop_nulls()
    loose = pl.element().str.replace_all(r"[ '-]", "").str.replace_many({"ch": "c", "kh": "k"})
    plain_references, plain_text = (each.implode().list.eval(loose).explode() for each in (references, text))
    assert (references.is_in(text.implode()).sum(), plain_references.is_in(plain_text.implode()).sum()) == (6, 30)
    left = left_of([text], references).implode().list.eval(loose).explode()
    assert not plain_references.is_in(left.implode()).any() and len(left) > 0.99 * len(text)
