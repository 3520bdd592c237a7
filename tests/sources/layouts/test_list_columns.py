import pytest

from kencorpus.errors import InputError
from kencorpus.sources.reader import read_sources
from tests.helpers import sound
from tests.sources.makers import advice, column, folder_of, shard

AUDIO = ("wav/u0.wav", "wav/u1.wav")
WORDS = {"u0": "mvua inanyesha", "u1": "jua linawaka"}


@pytest.mark.parametrize(
    "files",
    [
        {"l_csv": "id,transcription,language\nu0,mvua inanyesha,sw\nu1,jua linawaka,sw"},
        {"l_csv": "u0|mvua inanyesha|Mvua inanyesha.\nu1|jua linawaka|Jua linawaka."},
        {"l_csv": "0,u0.wav,32000,mvua inanyesha\n1,u1.wav,48000,jua linawaka"},
        {
            "l_tsv": "".join(
                f"7{u[1]}\t{u}.wav\t{w}\t{w}\t{' '.join(w)} |\t3200{u[1]}\tMALE\n" for u, w in WORDS.items()
            )
        },
        {"l_csv": "wav/u0.wav,txt/u0.txt\nwav/u1.wav,txt/u1.txt"},
        {"l_csv": "path,transcript\nu0.wav,/old/txt/u0.txt\nu1.wav,/old/txt/u1.txt"},
        {"train_tsv": "/old/wav\nu0.wav\t32000\nu1.wav\t48000\n", "train_wrd": "mvua inanyesha\njua linawaka\n"},
        {
            "train_tsv": "wav\nu0.wav\t1\nu1.wav\t1",
            "train_ltr": "m v u a | i n a n y e s h a |\nj u a | l i n a w a k a |",
        },
    ],
)
def test_the_words_are_found_and_nothing_else_is_taken_for_a_speaker(tmp_path, files):
    texts = {f"txt/{name}_txt": words + "\n" for name, words in WORDS.items()}
    rows = read_sources(folder_of(tmp_path, *AUDIO, **texts, **files) / next(iter(files)).replace("_", ".")).rows
    assert rows.select("id", "raw_text", "speaker", "audio_fault").rows() == [
        (*pair, None, None) for pair in WORDS.items()
    ]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"l_tsv": "/old/wav\nu0.wav\t32000\nu1.wav\t48000"}, "no column of transcripts"),
        ({"l_tsv": "wav\nu0.wav\t32000\nu1.wav\t48000", "l_wrd": "mvua inanyesha\n"}, "2 clips, and l.wrd has 1 line"),
        ({"l_csv": "u0.wav,spk_1\nu1.wav,spk_2"}, "no column of transcripts"),
        ({"l_csv": "u0.wav,male\nu1.wav,female"}, "no column of transcripts"),
        ({"l_csv": "u0.wav,Asha\nu1.wav,Juma"}, "not clear"),
        ({"l_csv": "id,usage\nu0,train\nu1,test"}, "no column for .*text"),
        ({"l_csv": "u0.wav,txt/u0.txt\nu1.wav,txt/u1.txt"}, "text files that were not found, such as txt/u0.txt"),
        ({"l_csv": "path,text\nu0.wav,a/u0.TextGrid\nu1.wav,a/u1.TextGrid"}, "holds paths"),
        ({"l_csv": "path,utterance\nu0.wav,utt_0\nu1.wav,utt_1"}, "holds ids"),
    ],
)
def test_numbers_paths_and_ids_are_never_labels(tmp_path, files, cause):
    with pytest.raises(InputError, match=cause):
        read_sources(folder_of(tmp_path, *AUDIO, **files) / next(iter(files)).replace("_", "."))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("Sauti,What was said\nu0.wav,mvua inanyesha\nu1.wav,jua linawaka", "no column for audio"),
        ("jina,maneno\nu0,mvua inanyesha\nu1,jua linawaka", "no column for audio"),
        ("id\taudio\tn_frames\ttgt_text\nu0\tu0.wav\t9\tmvua inanyesha\nu1\tu1.wav\t9\tjua linawaka", "for text"),
        ("path,label,words\nu0.wav,3,mvua inanyesha\nu1.wav,4,jua linawaka", "holds numbers"),
        ("u0.wav|mvua inanyesha|it rains\nu1.wav|jua linawaka|the sun shines", "not clear"),
    ],
)
def test_the_advice_of_a_refusal_gives_the_words(tmp_path, content, cause):
    source = folder_of(tmp_path, *AUDIO, l_csv=content) / "l.csv"
    listing = read_sources(source, columns=advice(source, cause)[0])
    assert listing.rows.select("id", "raw_text", "audio_fault").rows() == [(*pair, None) for pair in WORDS.items()]


def test_spoken_numbers_can_be_confirmed_and_a_shards_advice_works(tmp_path):
    source = folder_of(tmp_path / "x", l_csv="path,text\nu0.wav,7\nu1.wav,8")
    assert column("raw_text", source, columns=advice(source, "holds numbers")[0]) == {"u0": "7", "u1": "8"}
    shard(tmp_path / "y/0.parquet", "a", sentence=3, said="jua linawaka")
    assert column("raw_text", tmp_path / "y", columns=advice(tmp_path / "y", "holds numbers")[0]) == {
        "a": "jua linawaka"
    }


@pytest.mark.parametrize(
    ("header", "first", "second"),
    [
        ("start,duration", "0,1.5", "2,1"),
        ("BEGIN,DURATION", "0,1.5", "2,1"),
        ("begin_time,end_time", "0,1.5", "2,3"),
        ("Onset,Offset", "0,1.5", "2,3"),
        ("offset,end", "0,1.5", "2,3"),
        ("start_time_ms,dur_ms", "0,1500", "2000,1000"),
        ("from,to", "00:00:00.0,00:00:01.5", "00:00:02,00:00:03"),
    ],
)
def test_times_under_usual_headers_are_spans(tmp_path, header, first, second):
    content = f"path,text,{header}\nlong.wav,moja,{first}\nlong.wav,mbili,{second}"
    rows = read_sources(folder_of(tmp_path, "long.wav", l_csv=content)).rows
    assert rows.select("span_start", "span_end").rows() == [(0, 1.5), (2, 3)]


@pytest.mark.parametrize("header", ["path,text,mwanzo,mwisho\n", "path,text,start,mwisho\n", ""])
def test_times_under_other_headers_are_refused_until_they_are_named(tmp_path, header):
    source = folder_of(tmp_path, "long.wav", l_csv=f"{header}long.wav,moja tu,0.0,1.5\nlong.wav,mbili tu,2.0,3.0")
    spans, whole = advice(source, "name the same audio file")
    assert read_sources(source, columns=spans).rows.select("span_start", "span_end").rows() == [(0, 1.5), (2, 3)]
    assert read_sources(source, columns=whole).rows["span_start"].null_count() == 2


@pytest.mark.parametrize(
    ("header", "first", "second", "is_named"),
    [
        ("start,length", "0,1.5", "2,1", True),
        ("t0,t1,age", "0,1.5,30", "2,3,30", True),
        ("start_sample,end_sample", "0,24000", "32000,48000", False),
        ("time", "0-1.5", "2-3", False),
        ("offset", "0", "2", False),
    ],
)
def test_columns_are_advised_only_if_they_give_the_spans(tmp_path, header, first, second, is_named):
    source = folder_of(tmp_path, "long.wav", l_csv=f"path,text,{header}\nlong.wav,a,{first}\nlong.wav,b,{second}")
    *spans, whole = advice(source, "name the same audio file")
    rows = [read_sources(source, columns=each).rows.select("span_start", "span_end").rows() for each in spans]
    assert rows == [[(0, 1.5), (2, 3)]] * is_named
    assert read_sources(source, columns=whole).rows["span_start"].null_count() == 2


def test_a_shards_list_of_one_transcript_is_that_transcript(tmp_path):
    shard(tmp_path / "0.parquet", "a", "b", "c", sentence=[["mũndũ"], ["moja", "mbili"], ["ũyũ"]])
    rows = read_sources(tmp_path).rows
    assert (rows["raw_text"][0], rows["audio_fault"].to_list()) == ("mũndũ", [None, "malformed_row", None])


def test_a_span_with_a_blank_time_is_not_given_the_whole_recording(tmp_path):
    content = "id,path,text,start,end\na,long.wav,moja,0,1\nb,long.wav,mbili,2,\nc,long.wav,tatu,,"
    faults = column("audio_fault", folder_of(tmp_path, "long.wav", l_csv=content))
    assert faults == {"a": None, "b": "malformed_row", "c": "malformed_row"}


def test_times_in_samples_are_not_seconds_and_times_of_cut_clips_cut_nothing(tmp_path):
    (tmp_path / "a.wav").write_bytes(sound(0))
    listing = read_sources(folder_of(tmp_path, l_csv="path,text,Start (samples),End (samples)\na.wav,moja,0,8000"))
    assert (listing.rows["span_end"].item(), listing.notices[0].code) == (None, "unused_times")
    listing = read_sources(folder_of(tmp_path, l_csv="path,text,start,duration\na.wav,moja,30,1"))
    assert listing.rows["span_start"].item() is None


@pytest.mark.parametrize(
    ("cell", "words"),
    [
        (r'"Alisema \"ndiyo\", kisha"', 'Alisema "ndiyo", kisha'),
        (r'"Alisema, \"ndiyo\""', 'Alisema, "ndiyo"'),
        ('"a, b" ', "a, b"),
        (r'"[""m\u0169nd\u0169""]"', "mũndũ"),
        (r"['mũndũ']", "mũndũ"),
        (r"b'm\xc5\xa9nd\xc5\xa9'", "mũndũ"),
        (r"m\u0169nd\u0169", "mũndũ"),
        ("<p>ng&#39;ato <b>ber</b></p>", "ng'ato ber"),
        ("<s> ber <noise> </s>", "ber <noise>"),
        ("[noise] ber [cs]", "[noise] ber [cs]"),
        ("na/au", "na/au"),
        ("2008", "2008"),
        ('"[""moja"", ""mbili""]"', None),
        ('"{""text"": ""moja""}"', None),
        ("txt/u1.txt", None),
        ("#NAME?", None),
        ("NaN", None),
        ("Nan da nan", "Nan da nan"),
    ],
)
def test_a_cell_gives_its_words_or_its_row_is_dropped(tmp_path, cell, words):
    content = f"path,speaker,text\nu0.wav,a,mvua\nu0.wav,a,jua\nu1.wav,b,{cell}\n"
    row = read_sources(folder_of(tmp_path, *AUDIO, l_csv=content)).rows.row(-1, named=True)
    assert row["audio_fault"] == (None if words else "malformed_row")
    assert words in (None, row["raw_text"])


@pytest.mark.parametrize("blank", ["N/A", "unknown", "Unknown Speaker", "-", "None", "?"])
def test_a_speaker_who_is_not_given_is_unknown(tmp_path, blank):
    source = folder_of(tmp_path, l_csv=f"path,text,speaker\nu0.wav,moja,{blank}\nu1.wav,mbili,Asha")
    assert column("speaker", source) == {"u0": None, "u1": "Asha"}


def test_rows_that_the_source_rejected_are_left_out_unless_that_column_is_ignored(tmp_path):
    shard(tmp_path / "x/0.parquet", "u0", "u1", decision=["accepted", "Rejected"])
    listed = folder_of(tmp_path / "y", *AUDIO, l_csv="path,text,status\nu0.wav,moja,approved\nu1.wav,mbili,rejected")
    shard(tmp_path / "z/audios/0.parquet", "u0", "u1")
    folder_of(tmp_path / "z/files", transcripts_csv="mediaPathId,decision\nP/u0.wav,approved\nP/u1.wav,rejected")
    for source in (tmp_path / "x", listed, tmp_path / "z"):
        assert column("audio_fault", source) == {"u0": None, "u1": "skipped_by_source"}
        assert column("audio_fault", source, columns={"decision": ""}) == {"u0": None, "u1": None}
    assert column("decision", tmp_path / "z") == {"u0": "approved", "u1": "rejected"}


def test_notes_and_tables_of_numbers_beside_a_list_do_not_stop_it(tmp_path):
    beside = {"notes_txt": "so, So, on\nand, or, on", "classes_csv": "path,label\nu0.wav,1\nu1.wav,2"}
    source = folder_of(tmp_path, *AUDIO, l_csv="path,text\nu0.wav,mvua inanyesha\nu1.wav,jua linawaka", **beside)
    assert column("raw_text", source) == WORDS


@pytest.mark.parametrize("header", ["tmin,tmax", "xmin,xmax", "t_min,t_max"])
def test_praats_times_are_seconds(tmp_path, header):
    source = folder_of(tmp_path, "a.wav", l_csv=f"path,text,{header}\na.wav,moja,0.1,0.3\na.wav,mbili,0.3,0.5")
    assert list(column("span_start", source).values()) == [0.1, 0.3]


def test_a_list_of_names_does_not_hide_the_text_beside_each_clip(tmp_path):
    source = folder_of(
        tmp_path, "a.wav", "b.wav", a_txt="mvua kubwa", b_txt="jua kali", who_csv="a.wav,amina\nb.wav,juma"
    )
    advice(source, r"one word in each row.* --column text=\.txt ")
    assert column("raw_text", source, columns={"text": ".txt"}) == {"a": "mvua kubwa", "b": "jua kali"}
