"""The names in a release's user docs that need an extra. The others are in `released/test_names.py`."""

from pkgutil import resolve_name
from typing import get_args, get_type_hints

import pytest

NAMES = [
    "kencorpus.models:Recognizer",
    "kencorpus.models:Recognizer.stream",
    "kencorpus.models:Recognizer.transcribe",
    "kencorpus.models.serving:serve",
]


def returned_by(name):
    """The class is found through its function, as the docs give it no path."""
    return get_type_hints(resolve_name(name))["return"]


@pytest.mark.parametrize("name", NAMES)
def test_a_documented_name_is_there(name):
    assert callable(resolve_name(name))


def test_a_stream_has_its_methods():
    stream = returned_by("kencorpus.models:Recognizer.stream")
    assert callable(stream.feed) and callable(stream.finish)


def test_a_server_has_its_stream_url():
    [server, *_] = get_args(returned_by("kencorpus.models.serving:serve"))
    assert hasattr(server, "stream_url")


def test_a_transcript_has_its_text():
    [transcript] = get_args(returned_by("kencorpus.models:Recognizer.transcribe"))
    assert "text" in get_type_hints(transcript)
