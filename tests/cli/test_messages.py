"""Sentences are never broken into lines, so a path or a command in one can be copied and searched for."""

import polars as pl
import pytest

import kencorpus as kc
from kencorpus.cli.common import show
from kencorpus.errors import CheckFailed
from kencorpus.reports import Finding, Report
from kencorpus.reports.findings import format_findings
from kencorpus.reports.terminal import frame_table, to_text
from kencorpus.testing import make_corpus

LONG = f"{'/my corpora/kalenjin' * 12}/model.nemo has changed."
REPORT = Report("Checks", (Finding("files", "failed", 1, LONG, "Restore it."),))


def test_a_failed_check_is_one_line_of_its_error():
    with pytest.raises(CheckFailed) as error:
        REPORT.raise_on_failure()
    assert str(error.value) == f"failed files: {LONG} Restore it."


def test_a_finding_is_one_line_of_a_repr_and_of_a_digest():
    assert repr(REPORT).splitlines() == ["Checks", f"failed files: {LONG} Restore it."]
    assert to_text(format_findings([], REPORT.findings)).splitlines() == [
        f"failed       files: {LONG}",
        f"{'':13}Restore it.",
    ]


@pytest.mark.parametrize("is_terminal", ["0", "1"])
def test_a_sentence_is_printed_as_one_line(capsys, monkeypatch, is_terminal):
    monkeypatch.setenv("TTY_COMPATIBLE", is_terminal)
    monkeypatch.setenv("COLUMNS", "60")
    show(LONG, REPORT)
    assert capsys.readouterr().out.count(LONG) == 2


@pytest.mark.slow
def test_a_long_folder_name_is_printed_whole(cli, tmp_path):
    out = tmp_path / ("my first build " * 12).strip()
    assert str(out) in cli("build", make_corpus(tmp_path / "in", 12), "-o", out, "--workers", 1).out
    assert str(out) in repr(kc.build(tmp_path / "in", out, workers=1))


def test_a_table_still_fits_and_loses_nothing():
    lines = to_text(frame_table(pl.DataFrame({"text": ["ab " * 100], "clips": [7]}))).splitlines()
    assert max(map(len, lines)) <= 120
    assert "".join(lines).count("ab") == 100


@pytest.mark.parametrize("group", [[], ["policy"]])
def test_the_list_of_commands_has_whole_sentences(group, cli):
    commands = cli(*group, "--help").out.partition("Commands:")[2]
    assert "diff" in commands
    assert "..." not in commands
