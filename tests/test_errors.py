import shlex
import sys

import pytest

from kencorpus import errors
from kencorpus.errors import shell_quote

on_posix = pytest.mark.skipif(sys.platform == "win32", reason="shlex reads the quoting of POSIX shells")


@on_posix
def test_quoted_arguments_reach_a_command_unchanged():
    arguments = ["plain/path.wav", "my corpus", "ng'ombe", 'a "b"', "$HOME;*", "mũndũ", ""]
    assert shlex.split(shell_quote(*arguments)) == arguments


@pytest.mark.parametrize(
    ("argument", "typed"),
    [
        (r"C:\corpus\out", r"C:\corpus\out"),
        (r"C:\my corpus\out", r'"C:\my corpus\out"'),
        ("my corpus\\", '"my corpus\\\\"'),
        ("ng'ombe", '"ng\'ombe"'),
        ("R&D", '"R&D"'),
        ('a "b"', '"a ""b"""'),
        ("", '""'),
    ],
)
def test_windows_gets_double_quotes(argument, typed, monkeypatch):
    monkeypatch.setattr(errors, "_IS_WINDOWS", True)
    assert shell_quote(argument) == typed


@pytest.mark.slow
@on_posix
def test_the_next_steps_of_the_demo_can_be_pasted(tmp_path, cli):
    out = tmp_path / "Achieng's first build"
    why, verify = map(shlex.split, cli("demo", "-o", out).out.partition("Things to try next:")[2].strip().splitlines())
    assert cli(*why[1:]).status == 0
    assert verify == ["kencorpus", "verify", str(out)]
