import pytest

from kencorpus.errors import InputError
from kencorpus.sources.reader import read_sources
from tests.sources.examples import listed, srt, write

SPANS = ("span_start", "span_end", "raw_text")


@pytest.mark.parametrize(
    "cues",
    [
        [
            (0, 1, " \nmvua kubwa"),
            (1, 1.01, "mvua kubwa\n "),
            (1.01, 2, "mvua kubwa\nleo jioni"),
            (2, 2.01, "leo jioni"),
        ],
        [(0, 1, "mvua kubwa"), (1.01, 2, "mvua kubwa\nleo jioni")],
        [
            (0, 0.5, "<u>mvua</u> kubwa"),
            (0.5, 1, "mvua <u>kubwa</u>"),
            (1.01, 1.5, "<u>leo</u> jioni"),
            (1.5, 2, "leo jioni"),
        ],
        [(0, 0.5, "mvua"), (0.5, 1, "mvua kubwa"), (1.01, 1.5, "leo"), (1.5, 2, "leo jioni")],
    ],
    ids=["converted by ffmpeg", "live", "highlighted", "growing"],
)
def test_captions_that_repeat_their_words_give_each_once(tmp_path, cues):
    write(tmp_path, {"talk.wav": None, "talk.srt": srt(*cues)})
    assert listed(tmp_path, *SPANS) == [(0, 1, "mvua kubwa"), (1.01, 2, "leo jioni")]


def test_words_that_are_said_again_are_kept(tmp_path):
    cues = ["ndiyo", "ndiyo", "ndiyo", "ndiyo kabisa"]
    assert listed(write(tmp_path, {"talk.wav": None, "talk.srt": srt(*cues)}), "raw_text") == [(cue,) for cue in cues]


@pytest.mark.parametrize(
    "english",
    [
        {"b.en.srt": srt("it rains")},
        {"b.en-US.srt": srt("it rains"), "a.en-US.srt": srt("it rains")},
        {"b.English.txt": "it rains"},
        {"b.vtt": "WEBVTT\nKind: captions\nLanguage: en\n\n00:00.000 --> 00:01.000\nit rains"},
    ],
)
def test_subtitles_in_another_language_are_left_out(tmp_path, english):
    write(tmp_path, {"a.wav": None, "a.sw.srt": srt("mvua"), "b.wav": None, **english})
    listing = read_sources(tmp_path, "swahili")
    assert listing.rows.select("raw_text", "language").rows() == [("mvua", "swahili")]
    assert {"other_languages", "unlisted_audio"} & {notice.code for notice in listing.notices}


def test_subtitles_with_no_language_in_their_name_have_the_wanted_one(tmp_path):
    write(tmp_path, {"a.wav": None, "a.final.srt": srt("mvua"), "b.wav": None, "b.en.srt": srt("it rains")})
    assert read_sources(tmp_path, "swahili").rows["raw_text"].to_list() == ["mvua"]
    with pytest.raises(InputError, match="holds no swahili, only english"):
        read_sources(tmp_path / "b.en.srt", "swahili")


def test_a_stream_is_read_only_if_its_map_moves_no_times(tmp_path):
    def segment(clock, local="00:00:00.000"):
        cue = "00:00.250 --> 00:01.000\n<v Amina>mvua</v><v Juma>kubwa</v>"
        return f"WEBVTT\nX-TIMESTAMP-MAP=MPEGTS:{clock},LOCAL:{local}\n\n{cue}\n\n"

    write(tmp_path, {"talk.wav": None, "talk.vtt": segment(900000) * 2})
    assert listed(tmp_path, *SPANS) == [(0.25, 1.0, "mvua kubwa")] * 2
    for text in (segment(0) + segment(900000), segment(0, "00:00:10.000")):
        with pytest.raises(InputError, match="X-TIMESTAMP-MAP"):
            listed(write(tmp_path, {"talk.vtt": text}))
