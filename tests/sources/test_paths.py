import pytest

from kencorpus.sources.paths import locate
from tests.sources.makers import folder_of


@pytest.mark.parametrize(
    ("listed", "files", "found"),
    [
        (["old/u1.mp3"], ["audio/u1.wav"], ["audio/u1.wav"]),
        (["C:\\old\\U1.mp3"], ["converted/u1.flac"], ["converted/u1.flac"]),
        (["old/u1.wav"], ["wavs/u1.wav"], ["wavs/u1.wav"]),
        (["a/u1.mp3", "a/u2.wav"], ["a/u1.wav", "a/u2.wav"], ["a/u1.wav", "a/u2.wav"]),
        (["old/u1.mp3"], ["a/u1.wav", "b/u1.wav"], [None]),
        (["juma/u1.mp3", "amina/u1.mp3"], ["audio/u1.wav"], [None, None]),
        (["juma/u1.wav"], ["amina/u1.wav"], [None]),
        (["test/u1.mp3"], ["train/u1.wav"], [None]),
    ],
)
def test_audio_that_was_converted_or_moved_is_found_only_if_it_can_be_no_other(tmp_path, listed, files, found):
    assert locate(listed, folder_of(tmp_path, *files)) == [name and str(tmp_path / name) for name in found]
