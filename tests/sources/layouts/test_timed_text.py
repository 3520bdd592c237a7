"""STM, TextGrid, ELAN, subtitles, label tracks and tables of times."""

import json
import re

import pytest

import kencorpus as kc
from kencorpus.errors import InputError
from kencorpus.sources.reader import read_sources
from tests.helpers import manifest
from tests.sources.examples import FIRST, SAVES, SECOND, TIMED, TURNS, advised, elan, listed, textgrid, write

SPANS = ("span_start", "span_end", "raw_text")
TALK = {"talk.wav": 3.0}
FRENCH = [(start, end, "il pleut") for start, end, _ in TURNS]


@pytest.mark.parametrize("file", TIMED)
def test_each_format_reads_the_same_however_it_was_saved(tmp_path, file):
    for name, save in SAVES.items():
        saved = file.upper() if name == "windows" else file
        folder = write(tmp_path / name, {**TALK, saved: save(TIMED[file])})
        assert listed(folder, *SPANS, "audio_fault") == [(*turn, None) for turn in TURNS], name
    assert listed(folder / file, *SPANS) == TURNS


def test_spans_are_cut_and_keep_their_speakers_and_splits(tmp_path):
    files = {"train/talk.wav": 3.0, "train/talk.vtt": TIMED["talk.sw.vtt"], "sph/news.wav": 3.0}
    write(tmp_path / "in", {**files, "stm/test.stm": "news A wanjiru 1 2 <o,f0,female> (eh) habari(2) za leo\n"})
    kc.build(tmp_path / "in", tmp_path / "out", language="swahili", workers=1)
    rows = manifest(tmp_path / "out") + manifest(tmp_path / "out", "test")
    assert [(row["id"], row["duration"], row["speaker"]) for row in rows] == [
        ("talk-0000250-0001000", 0.75, "Amina"),
        ("talk-0001500-0002750", 1.25, "Juma"),
        ("news-0001000-0002000", 1.0, "wanjiru"),
    ]
    assert (rows[2]["text"], rows[2]["gender"]) == ("eh habari za leo", "female")


@pytest.mark.parametrize(("name", "make"), [("talk.TextGrid", textgrid), ("talk.eaf", elan)])
def test_several_tiers_are_named_and_one_is_chosen(tmp_path, name, make):
    write(tmp_path, {**TALK, name: make({"free translation": FRENCH, "orth": TURNS, "number": [(1, 2, "17")]})})
    choice = advised(tmp_path, rf'several tiers: free translation \("il pleut"\), orth \("{FIRST}"\)\. Choose')
    assert listed(tmp_path, *SPANS, **choice) == FRENCH
    assert listed(tmp_path, *SPANS, text="orth") == TURNS
    assert listed(tmp_path, *SPANS, **advised(tmp_path, "no tier 'words'", text="words")) == FRENCH


@pytest.mark.parametrize(
    ("name", "content", "columns"),
    [
        ("talk.TextGrid", textgrid({"Amina": TURNS[:1], "Juma": TURNS[1:], "fr": FRENCH}), {"text": "Amina,Juma"}),
        ("talk.TextGrid", textgrid({"Amina - words": TURNS[:1], "Juma - words": TURNS[1:]}), {}),
        ("talk.eaf", elan({"A/Amina": TURNS[:1], "B/Juma": TURNS[1:]}), {}),
        ("talk.eaf", elan({"tx@Amina": TURNS[:1], "tx@Juma": TURNS[1:], "ft@Juma": FRENCH}), {"text": "tx"}),
    ],
    ids=range(4),
)
def test_tiers_give_speakers(tmp_path, name, content, columns):
    write(tmp_path, {**TALK, name: content})
    assert listed(tmp_path, "speaker", "raw_text", **columns) == [("Amina", FIRST), ("Juma", SECOND)]


def test_a_kind_and_then_its_tier_are_chosen_by_following_the_advice(tmp_path):
    tiers = {"orth": TURNS, "fr": FRENCH}
    write(tmp_path, {**TALK, "talk.eaf": elan(tiers), "talk.TextGrid": textgrid(tiers)})
    tier = advised(tmp_path, "several tiers", **advised(tmp_path, "several kinds"))
    assert listed(tmp_path, *SPANS, **tier) == TURNS


def test_a_file_without_the_chosen_tier_is_a_row_with_no_text(tmp_path):
    write(tmp_path, {"a.wav": 3.0, "a.TextGrid": textgrid({"fr": FRENCH})})
    write(tmp_path, {**TALK, "talk.TextGrid": textgrid({"orth": TURNS[:1], "fr": FRENCH})})
    assert listed(tmp_path, text="orth") == [("a", None), ("talk-0000250-0001000", FIRST)]


def test_lone_tiers_of_different_names_are_read_only_when_asked(tmp_path):
    write(tmp_path, {"a.wav": 3.0, "a.TextGrid": textgrid({"fr": FRENCH}), **TALK})
    write(tmp_path, {"talk.TextGrid": TIMED["talk.TextGrid"]})
    assert advised(tmp_path, "several tiers") == {"text": "fr"}
    assert listed(tmp_path, *SPANS, text="*") == FRENCH + TURNS


def test_the_reading_names_the_tier_and_what_gave_speakers_and_splits(tmp_path):
    write(tmp_path, {**TALK, "talk.eaf": elan({"orth/Amina": TURNS}), "test.lst": "talk\n"})
    assert read_sources(tmp_path).understanding == [
        "Read as ELAN annotations: text from the tier 'orth'; speakers from the same files; splits from test.lst."
    ]


def test_a_dependent_tier_takes_its_parents_times_and_the_medias_origin(tmp_path):
    words = "".join(
        f'<ANNOTATION><REF_ANNOTATION ANNOTATION_ID="{word}" ANNOTATION_REF="ref0">'
        f"<ANNOTATION_VALUE>{word}</ANNOTATION_VALUE></REF_ANNOTATION></ANNOTATION>"
        for word in ("mvua", "inanyesha")
    )
    media = r'MEDIA_URL="file:///C:/my%20talk.wav" TIME_ORIGIN="500"'
    document = elan({"ref": [(0, 1, "001")]}, f'<TIER TIER_ID="tx">{words}</TIER>', media)
    write(tmp_path, {"my talk.wav": 3.0, "a.eaf": document})
    assert listed(tmp_path, *SPANS, "audio_fault") == [(0.5, 1.5, "mvua inanyesha", None)]


@pytest.mark.parametrize("name", ["talk.TextGrid", "grids/talk.TextGrid", "session 4.eaf"])
def test_a_file_that_is_cut_short_is_refused_until_it_is_moved(tmp_path, name):
    start = TIMED[name][: TIMED[name].index("café") + 7]
    write(tmp_path, {**TALK, name: start, "a.wav": 3.0, "a.srt": TIMED["talk.srt"]})
    with pytest.raises(InputError, match=r"cut short.*move it out of the source"):
        read_sources(tmp_path)
    (tmp_path / name).unlink()
    assert listed(tmp_path, *SPANS) == TURNS


def test_each_unusable_stm_line_is_in_the_ledger(tmp_path):
    lines = {
        "talk 1 a 0 1 <unk> moja": None,
        "talk 1 inter_segment_gap 1 2 <o,f0,>": "skipped_by_source",
        "talk 1 a 2 3 IGNORE_TIME_SEGMENT_IN_SCORING": "skipped_by_source",
        "talk 1 a 3 4 { mbili / tatu }": "malformed_row",
        "talk 1 a 5 4 nne": "malformed_row",
        "talk a tano": "malformed_row",
        "lost 1 a 0 1 sita": "missing_audio",
        "talk 1 a 10 14 saba": "overlapping_speech",
        "talk 1 b 11 12 nane": "overlapping_speech",
        "talk 1 b 13.8 15 tisa": None,
    }
    rows = listed(write(tmp_path, {**TALK, "all.stm": "\n".join(lines)}), "source_row", "audio_fault", "raw_text")
    assert [fault for _, fault, _ in sorted(rows)] == list(lines.values())
    assert rows[0][2] == "<unk> moja"


def test_the_sides_of_a_call_are_never_mixed_under_one_label(tmp_path):
    write(tmp_path, {"call.wav": 3.0, "call.stm": "call A amina 0 2 moja\ncall B juma 1 3 mbili\n"})
    names = [note.split()[-1] for (note,) in listed(tmp_path, "audio_note")]
    write(tmp_path, dict.fromkeys(names, 3.0))
    assert listed(tmp_path, "audio_file", "audio_fault") == [(str(tmp_path / name), None) for name in names]


def test_a_bad_cue_costs_only_itself_and_markers_and_numbers_stay(tmp_path):
    cues = "1\n00:00:00,000 --> 00:00:01,000\nmwaka <unk>\n1990\n\n2\n00:00:01 -> 00:00:02,000\nmbili\n\n"
    write(tmp_path, {**TALK, "talk.srt": cues + "3\n00:00:02,000 --> 00:00:03,000\nmwaka\n2020\n"})
    rows = listed(tmp_path, "raw_text", "audio_fault")
    assert rows == [("mwaka <unk> 1990", None), (None, "malformed_row"), ("mwaka 2020", None)]


def test_rolling_captions_give_each_line_once(tmp_path):
    cues = [
        "00:00.000 --> 00:01.000\n \nmvua<00:00.500><c> kubwa</c>",
        "00:01.000 --> 00:01.010\nmvua kubwa\n ",
        "00:01.010 --> 00:02.000\nmvua kubwa\nleo<00:01.500><c> jioni</c>",
    ]
    write(tmp_path, {**TALK, "talk.vtt": "\n\n".join(["WEBVTT\nKind: captions", *cues])})
    assert listed(tmp_path, *SPANS) == [(0, 1, "mvua kubwa"), (1.01, 2, "leo jioni")]


def test_two_versions_of_some_transcripts_are_never_mixed(tmp_path):
    for name in "abc":
        write(tmp_path, {f"audio/{name}.wav": None, f"text/raw/stm/{name}.stm": f"{name} 1 amina 0 1 mfua"})
    write(tmp_path, {"text/checked/stm/a.stm": "a 1 amina 0 1 mvua"})
    assert listed(tmp_path, "raw_text", **advised(tmp_path, r"checked/\.stm.*raw/\.stm")) == [("mvua",)]


def test_tiers_of_several_kinds_are_all_read_and_a_mistyped_one_is_refused(tmp_path):
    first = elan({"tx@P1": TURNS[:1], "tx@P2": TURNS[1:], "ft@P1": FRENCH}, media='MEDIA_URL="a.wav"')
    write(tmp_path, {"a.wav": 3.0, "a.eaf": first, **TALK, "talk.eaf": elan({"words": TURNS[:1], "gloss": FRENCH})})
    assert listed(tmp_path, "speaker", "raw_text", text="tx,words") == [("P1", FIRST), ("P2", SECOND), (None, FIRST)]
    for choice, cause in (("tx,wrods", "no tier 'wrods'"), (".eaf,.sr", "kind '.sr'")):
        with pytest.raises(InputError, match=cause):
            listed(tmp_path, text=choice)


@pytest.mark.parametrize("columns", [{"text": ".srt:words"}, {"start": "From"}, {"speaker": "folder"}])
def test_a_name_that_matches_nothing_is_refused(tmp_path, columns):
    with pytest.raises(InputError, match="--column"):
        listed(write(tmp_path, {**TALK, "talk.srt": TIMED["talk.srt"]}), **columns)


def moved(grid, seconds):
    return re.sub(r"(?<=xm(?:in|ax) = )\S+", lambda time: str(float(time[0]) + seconds), grid)


@pytest.mark.parametrize("seconds", [3, -1.25])
def test_a_textgrid_that_starts_elsewhere_is_shifted_only_if_the_lengths_agree(tmp_path, seconds):
    write(tmp_path, {**TALK, "talk.TextGrid": moved(TIMED["talk.TextGrid"], seconds)})
    assert listed(tmp_path, *SPANS) == TURNS
    with pytest.raises(InputError, match=r"its audio lasts 8\.00 s"):
        listed(write(tmp_path, {"talk.wav": 8.0}))


def test_a_textgrid_of_the_end_of_a_recording_keeps_its_times(tmp_path):
    write(tmp_path, {"talk.wav": 5.0, "talk.TextGrid": moved(TIMED["talk.TextGrid"], 2)})
    assert listed(tmp_path, "span_start") == [(2.25,), (3.5,)]


def test_a_span_before_the_recording_is_in_the_ledger(tmp_path):
    write(tmp_path, {**TALK, "talk.TextGrid": textgrid({"speech": [(-0.5, 1, FIRST), TURNS[1]]})})
    assert listed(tmp_path, "audio_note") == [("it starts before its recording does",), (None,)]


def test_praats_backslash_codes_become_letters_or_a_fault(tmp_path):
    turns = [(0.5, 1, r"mu\~^ndu\~^"), (1, 2, r"\ng\ctk caf\e'"), (2, 3, r"ma\zhi")]
    write(tmp_path, {**TALK, "talk.TextGrid": textgrid({"speech": turns})})
    rows = listed(tmp_path, "raw_text", "audio_fault")
    assert rows == [("mũndũ", None), ("ŋɔk café", None), (r"ma\zhi", "malformed_row")]


def test_elan_takes_the_origin_of_the_recording_that_is_here(tmp_path):
    video = '/><MEDIA_DESCRIPTOR MIME_TYPE="video/mp4" MEDIA_URL="talk.mp4"'
    write(
        tmp_path,
        {"talk.mp4": 3.0, "talk.eaf": elan({"tx": TURNS}, media=f'MEDIA_URL="z.wav" TIME_ORIGIN="900"{video}')},
    )
    assert listed(tmp_path, *SPANS) == TURNS


@pytest.mark.parametrize("name", ["talk.tsv", "talk.txt", "talk.csv"])
def test_a_table_beside_its_recording_takes_named_columns(tmp_path, name):
    table = f"Who\tFrom\tWords\tUntil\nAmina\t0.25\t{FIRST}\t1\nJuma\t1.5\t{SECOND}\t2.75\n"
    write(tmp_path, {**TALK, name: table})
    columns = {"speaker": "Who", "start": "From", "text": "Words", "end": "Until"}
    for source in (tmp_path, tmp_path / name):
        assert listed(source, *SPANS, "speaker", **columns) == [(*TURNS[0], "Amina"), (*TURNS[1], "Juma")]
        for wrong in ({}, {**columns, "speaker": "Whom"}, {**columns, "text": "Word"}):
            with pytest.raises(InputError, match=r"Its columns are: Who, From, Words, Until.*--column start=NAME"):
                listed(source, **wrong)


@pytest.mark.parametrize(
    ("name", "content", "columns"),
    [
        ("talk.tsv", f"start\tend\ttext\n250\t1000\t{FIRST}\n1500\t2750\t{SECOND}\n", {}),
        ("talk.tsv", f"start\tduration\ttext\n0.25\t0.75\t{FIRST}\n1.5\t1.25\t{SECOND}\n", {}),
        ("talk.json", json.dumps([dict(zip(("start", "end", "text"), turn, strict=True)) for turn in TURNS]), {}),
        (
            "talk.txt",
            f"Begin Time - ss.msec\tEnd Time - hh:mm:ss.ms\ttx\n0.25\t00:00:01\t{FIRST}\n1.5\t00:00:02.75\t{SECOND}\n",
            {"start": "Begin Time - ss.msec", "end": "End Time - hh:mm:ss.ms", "text": "tx"},
        ),
    ],
    ids=["whisper", "durations", "json", "elan"],
)
def test_the_tables_that_other_programs_write_keep_their_units(tmp_path, name, content, columns):
    assert listed(write(tmp_path, {**TALK, name: content}), *SPANS, **columns) == TURNS


@pytest.mark.parametrize(
    ("name", "content", "format"),
    [
        ("talk.cha", "@UTF8\n@Begin\n*MOT:\tmvua inanyesha . \x15250_1000\x15\n@End\n", "CHAT"),
        ("talk.trs", '<?xml version="1.0"?><Trans><Sync time="0"/>mvua</Trans>', "Transcriber"),
    ],
)
def test_a_format_that_is_not_read_is_refused_until_it_is_converted(tmp_path, name, content, format):
    write(tmp_path, {**TALK, name: content})
    for source, others in ((tmp_path, {}), (tmp_path / name, {}), (tmp_path, {"a.wav": None, "a.txt": FIRST})):
        write(tmp_path, others)
        with pytest.raises(InputError, match=f"{format}.*not supported"):
            listed(source)
    write(tmp_path, {"talk.eaf": elan({"tx": TURNS})})
    assert sorted(listed(tmp_path, "raw_text")) == [(SECOND,), (FIRST,), (FIRST,)]
