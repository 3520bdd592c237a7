import polars as pl
import pytest

import kencorpus as kc
from kencorpus.errors import BuildRefused, InputError
from kencorpus.sources.inference.structure import short_clips_refusal
from tests.sources.examples import listed, srt, write

STRUCTURE = [
    "*CHI: mvua inanyesha",
    "[00:12.00]mvua inanyesha",
    "Amina Otieno  0:03 mvua",
    "Dialogue: 0,0:00:01.00,0:00:02.00,Default,,mvua",
    "<|0.00|> mvua<|2.00|>",
    "0.25 1.00 mvua",
    r"\tx mvua \ft rain",
    '<p begin="1s">mvua</p> <Sync time="2"/>',
    'mvua", "start": 2',
    "Date: Monday",
    "amina,0,mvua,2",
    r"mu\~^ndu",
    "Amina Otieno  12:03 mvua",
    "0.0 - 3.0: mvua",
    "{0}{75}mvua",
]
SPEECH = [
    "Saa 10:30 alisema: njoo",
    "Yohana 3:16 (angalia 3:17)",
    "mvua [inaudible 00:01:02] kubwa",
    '<lang code="en">rain</lang> <UNSURE>kubwa</UNSURE>',
    'Alisema "ndiyo": bei ni 2.5, si 3.5',
    "Kuanzia 00:30 usiku, Mathayo (5:12) inasema",
    "Jumla = 50, kwa 2:01:39.5",
    "Mama Njeri,59,na mumewe",
    "x = mbili, au 1,000,000",
]


def corpus(folder, texts):
    return write(folder, {"l.tsv": "audio\ttext\n" + "".join(f"u{n}.wav\t{text}\n" for n, text in enumerate(texts))})


@pytest.mark.parametrize("text", STRUCTURE)
def test_structure_costs_its_row_and_much_of_it_stops_the_build(tmp_path, text):
    faults = listed(corpus(tmp_path, [text, *SPEECH]), "audio_fault")
    assert faults == [("malformed_row",)] + [("missing_audio",)] * len(SPEECH)
    with pytest.raises(InputError, match=r"2 of 3 transcripts.*in l\.tsv, its transcript holds"):
        listed(corpus(tmp_path, [text, text, "mvua kubwa"]))


@pytest.mark.parametrize(
    "content",
    [
        "\\ref talk\n\\tx mvua inanyesha\n\\ft it rains\n",
        "[Script Info]\n"
        + "Key: value\n" * 8
        + "Format: Layer, Start, End, Text\nDialogue: 0,0:00:01.00,0:00:02.00,mvua",
    ],
    ids=["Toolbox", "SubStation"],
)
def test_an_unknown_format_beside_the_audio_is_refused_with_its_cause(tmp_path, content):
    with pytest.raises(InputError, match=r"In talk\.xyz, the file holds"):
        listed(write(tmp_path, {"talk.wav": None, "talk.xyz": content}))


@pytest.mark.parametrize(
    "text", ["1. habari\n2. nzuri", "1) habari\nyako\n2) nzuri", "# Hadithi\nhapo", "hapo\n## Mwisho"]
)
def test_a_file_with_numbered_lines_or_a_heading_is_dropped(tmp_path, text):
    files = {"u1.txt": text, "u2.txt": "Ilikuwa mwaka\n2019. Kisha # akaja", "u1.wav": None, "u2.wav": None}
    assert listed(write(tmp_path, files), "audio_fault") == [("malformed_row",), (None,)]


def test_a_number_before_many_transcripts_is_refused_and_before_one_is_kept(tmp_path):
    with pytest.raises(InputError, match=r"2 of 3 transcripts.*line numbers"):
        listed(corpus(tmp_path, ["1. habari", "2. nzuri", "sawa"]))
    texts = ["1. habari", "2.5 kilo", "sawa"]
    assert listed(corpus(tmp_path, texts), "raw_text", "audio_fault") == [(text, "missing_audio") for text in texts]


@pytest.mark.slow
def test_clips_far_too_short_for_their_text_stop_the_build_until_the_advice_is_followed(tmp_path):
    long = "mvua kubwa inanyesha leo jioni"
    write(tmp_path / "in", {"talk.wav": 3.0, "talk.srt": srt((0, 0.1, long), (0.5, 0.6, f"{long} tena"), (1, 3, long))})
    with pytest.raises(BuildRefused, match="2 of 3 clips are far too short") as refusal:
        kc.build(tmp_path / "in", tmp_path / "out", language="swahili", workers=1)
    name, rule = str(refusal.value).partition("--drop '")[2].partition("'")[0].split("=")
    assert (
        kc.build(tmp_path / "in", tmp_path / "out", language="swahili", workers=1, drop={name: rule}).ledger.rows[
            "kept"
        ]
        == 1
    )


def test_one_misread_file_among_many_is_enough_and_a_few_rows_are_not():
    rows = pl.DataFrame({"id": range(100)}).with_columns(
        text=pl.lit("mvua kubwa inanyesha"), duration=pl.when(pl.col("id") < 5).then(0.01).otherwise(2.0)
    )
    assert short_clips_refusal(rows.with_columns(source_file=pl.lit("all.csv"))) is None
    assert "5 of 10 clips" in short_clips_refusal(rows.with_columns(source_file=pl.col("id") // 10))
