"""The default aligner on real speech. benchmarks/alignment.py measures the same on all of it."""

import pytest

from benchmarks import alignment as bench
from kencorpus.alignment.context import device
from kencorpus.alignment.pretrained import find_aligner, load_model


@pytest.fixture(scope="module")
def clips(real_data):
    return bench.read_clips(real_data / "swahili-radio")[::4]


@pytest.fixture(scope="module")
def timed(clips, tmp_path_factory):
    with bench.hearing_each_window_once():
        model = load_model(find_aligner(), device(tmp_path_factory.mktemp("locks")))
        yield [bench.timed_alone(samples, text, model) for samples, text in clips[:40]]


@pytest.fixture(scope="module")
def recording(timed):
    return bench.join(timed[:20])


def cut(folder, name, recording, timed):
    transcript = bench.TRANSCRIPTS[name](recording.clips, bench.join(timed[20:]).clips)
    return bench.measure_cutting(folder, [recording], [transcript])


@pytest.mark.parametrize(
    ("name", "least_kept"),
    [
        ("its own", 0.95),
        ("one word written as digits", 0.95),
        ("one word written as [?]", 0.9),
        ("only the first half", 0.35),
        ("only the last half", 0.35),
        ("one clip's words missing", 0.75),
        ("one clip's words added", 0.75),
        ("three clips' words replaced", 0.65),
    ],
)
def test_good_speech_comes_back_and_no_piece_is_wrong(tmp_path, recording, timed, name, least_kept):
    tally = cut(tmp_path, name, recording, timed)
    assert 60 <= tally["seconds"] <= 90
    assert tally["kept_seconds"] >= least_kept * tally["seconds"]
    assert (tally["wrong_pieces"], tally["words_in_place"]) == (0, tally["words"])


def test_anothers_transcript_yields_no_piece(tmp_path, recording, timed):
    tally = cut(tmp_path, "another recording's", recording, timed)
    assert (tally["pieces"], tally["mismatched_seconds"]) == (0, pytest.approx(recording.seconds))


def test_swapped_transcripts_are_flagged(tmp_path, clips, timed):
    tally = bench.measure_label_check(tmp_path / "source", clips[:40], seed=0)
    assert (tally["found"], tally["swapped"]) == (4, 4)
    assert tally["false_alarms"] <= 1
