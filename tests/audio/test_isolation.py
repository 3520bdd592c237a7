"""Only a clip's own bytes can make it a decode_error. The decoders run in a child, which sitecustomize reaches."""

import threading

import pytest

import kencorpus as kc
from kencorpus.audio import isolation
from kencorpus.audio.decoding import decode
from kencorpus.testing import encoded, voice, write_anv
from tests.helpers import clip

WEBM = encoded(voice(1.0), "webm")

_SPOILER = """
import os, av
real = av.open
def spoiled(file, *arguments, **options):
    if {when}:
        {mishap}
    return real(file, *arguments, **options)
av.open = spoiled
"""
ALWAYS = "True"
ON_WEBM = "b'webm' in file.getvalue()"


@pytest.fixture
def spoil_pyav(tmp_path, monkeypatch):
    def spoil(when, mishap):
        (tmp_path / "sitecustomize.py").write_text(_SPOILER.format(when=when, mishap=mishap))
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.setattr(isolation, "_per_thread", threading.local())

    return spoil


@pytest.mark.parametrize(
    ("when", "mishap", "message"),
    [
        (ON_WEBM, "raise TypeError('unexpected keyword')", "TypeError: unexpected keyword"),
        (ON_WEBM, "raise ValueError('unknown option')", "ValueError: unknown option"),
        (ALWAYS, "os._exit(1)", "does not work in this Python"),
    ],
)
def test_a_fault_of_a_library_stops_the_build(tmp_path, spoil_pyav, when, mishap, message):
    source = write_anv(tmp_path / "source", [clip(0), clip(1, audio=WEBM)])
    spoil_pyav(when, mishap)
    with pytest.raises(kc.KencorpusError, match=message):
        kc.build(source, tmp_path / "out", workers=1)
    assert not (tmp_path / "out/train.jsonl").exists()


def test_tags_that_are_not_utf_8_do_not_matter():
    assert b"Lavf" in WEBM
    assert decode(WEBM.replace(b"Lavf", b"L\xe4vf")).digest() == decode(WEBM).digest()
