import os
import sys

import pytest

from tests.helpers import audio_folder


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux allows such a name")
@pytest.mark.parametrize(
    "command",
    [
        ["build", "ODD", "-o", "out"],
        ["build", "ODD/list.csv", "-o", "out"],
        ["build", "good", "-o", "ODD/out"],
        ["build", "good", "-o", "out", "--cache", "ODD/cache"],
        ["build", "good", "-o", "out", "--reviews", "ODD/list.csv"],
        ["build", ".", "-o", "out"],
        ["audit", "ODD"],
        ["verify", "ODD"],
        ["score", "ODD/list.csv"],
    ],
    ids=" ".join,
)
def test_a_name_that_is_not_utf_8_gives_a_message(cli, tmp_path, monkeypatch, command):
    odd = os.fsdecode(b"Gik\xfby\xfb")
    for name in (odd, "good"):
        (audio_folder(tmp_path / name, "a.wav") / "list.csv").write_text("file,text,pred_text\na.wav,habari,habari\n")
    monkeypatch.chdir(tmp_path)
    outcome = cli(*(word.replace("ODD", odd) for word in command))
    assert (outcome.status, "not UTF-8" in outcome.err) == (2, True)
