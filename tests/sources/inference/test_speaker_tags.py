import pytest

from kencorpus.errors import InputError
from kencorpus.sources.reader import read_sources
from tests.sources.examples import listed, srt, write


def turns(folder, *cues, **columns):
    return listed(write(folder, {"talk.wav": None, "talk.srt": srt(*cues)}), "speaker", "raw_text", **columns)


@pytest.mark.parametrize(
    ("first", "second", "names"),
    [
        ("Amina Otieno: ", "Ngũgĩ wa Kamau: ", ("Amina Otieno", "Ngũgĩ wa Kamau")),
        ("[SPEAKER_00]: ", "[SPEAKER_01]: ", ("SPEAKER_00", "SPEAKER_01")),
        ("Speaker 1:\n", "(Speaker 2) ", ("Speaker 1", "Speaker 2")),
        ("(Amina Otieno)\n", "(Juma Ali)\n", ("Amina Otieno", "Juma Ali")),
        (">> AMINA: ", "- JUMA (akicheka): ", ("AMINA", "JUMA")),
        ("<b>Amina:</b> ", "Juma: ", ("Amina", "Juma")),
        ("amina otieno: ", "juma: ", ("amina otieno", "juma")),
        ("Otieno, Amina: ", "Juma's iPhone: ", ("Otieno, Amina", "Juma's iPhone")),
        ("[Amina] ", "Juma - ", ("Amina", "Juma")),
        ("**Amina:** ", "Juma:", ("Amina", "Juma")),
        ("Speaker 1\n", "SPEAKER_01 ", ("Speaker 1", "SPEAKER_01")),
    ],
)
def test_a_name_before_a_turn_is_its_speaker(tmp_path, first, second, names):
    texts = ["habari", "nzuri", "Alisema: njoo", "sawa"]
    cues = [tag + text for tag, text in zip((first, second) * 2, texts, strict=True)]
    assert turns(tmp_path, *cues) == list(zip(names * 2, texts, strict=True))


def test_a_speaker_goes_on_until_another_begins(tmp_path):
    cues = ["Amina Otieno: habari", "Kumbuka: njoo", "- sawa\nJuma Ali: asante", "sana", ">> karibu", "tena"]
    assert turns(tmp_path, *cues) == [
        ("Amina Otieno", "habari"),
        ("Amina Otieno", "Kumbuka: njoo"),
        (None, "- sawa asante"),
        ("Juma Ali", "sana"),
        (None, ">> karibu"),
        (None, "tena"),
    ]


def test_speech_with_a_colon_is_kept(tmp_path):
    cues = ["Alisema hivi: njoo", "Kumbuka: kesho", "Yohana 3:16", "habari", "Akasema: la", "ni saa 10:30", "sawa"]
    assert turns(tmp_path, *cues) == [(None, cue) for cue in cues]


def test_verses_and_times_of_day_are_no_names_even_in_every_cue(tmp_path):
    cues = ["Mathayo 5: 3 heri", "Mathayo 5: 4 heri", "Saa 10: 30 njoo", "Saa 10: 45 nenda"]
    assert turns(tmp_path, *cues) == [(None, cue) for cue in cues]


def test_a_lone_tag_in_the_first_cue_may_be_a_title(tmp_path):
    write(tmp_path, {"talk.wav": None, "talk.srt": srt("Sura Ya Kwanza: Mwanzo", "hapo", "zamani")})
    assert listed(tmp_path, "speaker", "audio_fault") == [(None, "malformed_row"), (None, None), (None, None)]


@pytest.mark.parametrize(
    "row", ["u{0}.wav,0,0.5,{1},\n", "talk.wav,{0},{0}.5,{1},amina\n"], ids=["a span each", "named speakers"]
)
def test_a_list_of_spans_keeps_speech_with_a_colon(tmp_path, row):
    texts = ["Bwana Yesu: njoo", "habari", "Bwana Yesu: nenda", "asante", "karibu"]
    rows = "".join(row.format(*each) for each in enumerate(texts))
    write(tmp_path, {"l.csv": f"audio,offset,end,text,speaker\n{rows}"} | {f"u{n}.wav": b"" for n in range(5)})
    assert listed(tmp_path, "raw_text") == [(text,) for text in texts]


def test_what_is_not_clear_is_refused_until_the_user_says(tmp_path):
    cues = ("Amina: habari", "Juma: nzuri")
    with pytest.raises(InputError, match=r"whether 'Amina' is.*speaker=prefix.*speaker=no-prefix"):
        turns(tmp_path, *cues)
    assert turns(tmp_path, *cues, speaker="prefix") == [("Amina", "habari"), ("Juma", "nzuri")]
    assert turns(tmp_path, *cues, speaker="no-prefix") == [(None, cue) for cue in cues]


def test_a_name_that_is_clear_in_one_file_is_a_name_where_it_occurs_once(tmp_path):
    first = srt("Amina: habari", "Juma: nzuri", "Amina: sawa", "Juma: haya")
    second = srt("karibu", "tena", "Amina: asante")
    write(tmp_path, {"a.wav": None, "a.srt": first, "b.wav": None, "b.srt": second})
    assert listed(tmp_path, "speaker", "raw_text")[4:] == [(None, "karibu"), (None, "tena"), ("Amina", "asante")]


def test_a_possible_name_that_is_kept_is_reported_unless_the_user_says_that_it_is_spoken(tmp_path):
    write(tmp_path, {"talk.wav": None, "talk.srt": srt("karibu", "Baraka: habari", "saa 10:30", "Mathayo 5:3")})
    [notice] = read_sources(tmp_path).notices
    assert (notice.code, notice.evidence["raw_text"].to_list()) == ("possible_names", ["Baraka: habari"])
    assert read_sources(tmp_path, columns={"speaker": "no-prefix"}).notices == ()


def test_a_numbered_speaker_belongs_to_its_recording(tmp_path):
    write(tmp_path, {"a.wav": None, "a.srt": srt("SPEAKER_00: moja"), "b.wav": None, "b.srt": srt("SPEAKER_00: mbili")})
    assert listed(tmp_path, "speaker") == [("a/SPEAKER_00",), ("b/SPEAKER_00",)]
    write(tmp_path, {"a.srt": srt("Interviewer: moja"), "b.srt": srt("Interviewer: mbili")})
    assert listed(tmp_path, "speaker") == [("Interviewer",)] * 2


@pytest.mark.parametrize(
    ("files", "rows"),
    [
        ({"u1.txt": "Amina: habari\nJuma: nzuri. Amina: karibu\nAmina: tena"}, [(None, "habari nzuri. karibu tena")]),
        ({"u1.txt": "Amina Otieno: habari\nyako"}, [("Amina Otieno", "habari yako")]),
        ({"metadata.csv": "audio,text,speaker\nu1.wav,Amina: habari,amina\n"}, [("amina", "habari")]),
        ({"wav.scp": "u1 u1.wav", "text": "u1 [SPEAKER_00]: habari"}, [("SPEAKER_00", "habari")]),
    ],
)
def test_tags_go_in_every_layout(tmp_path, files, rows):
    assert listed(write(tmp_path, {"u1.wav": None, **files}), "speaker", "raw_text") == rows


def test_a_heading_that_is_read_aloud_stays_in_a_list(tmp_path):
    texts = ["Sura Ya Kwanza: Mwanzo", "habari", "BBC: taarifa", "asante", "karibu"]
    write(tmp_path, {"l.csv": "audio,text\n" + "".join(f"u{n}.wav,{text}\n" for n, text in enumerate(texts))})
    assert listed(tmp_path, "raw_text") == [(text,) for text in texts]


def test_a_long_story_keeps_the_few_lines_that_look_like_turns(tmp_path):
    lines = (["hapo zamani", "za kale", "palikuwa na", "sungura"] * 2 + ["Akasema: njoo", "Akajibu: la"]) * 2
    assert listed(write(tmp_path, {"u1.wav": None, "u1.txt": "\n".join(lines)}), "raw_text") == [(" ".join(lines),)]
