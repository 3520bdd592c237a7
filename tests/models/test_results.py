"""`results`, on evaluations that 0.1.0 wrote and on altered copies of them."""

import csv
import json
import shutil

import pytest
from markdown_it import MarkdownIt

import kencorpus as kc
from kencorpus.errors import InputError


def altered(released, name, **changes):
    folder = shutil.copytree(released / "evaluation", released / name)
    report = json.loads((folder / "report.json").read_bytes())
    (folder / "report.json").write_text(json.dumps(report | changes))
    return folder


def test_only_what_can_be_compared_is_ranked(released):
    folders = [
        released / "evaluation",
        altered(released, "a/eval", wer=0.1, policy="other", policy_fingerprint="0"),
        released / "challenger",
        altered(released, "b/eval", wer=0.2, audio_fingerprint="0", context=[56, 3]),
        altered(released, "leaky", wer=0.0, allowed_leak="a demo"),
    ]

    results = kc.results(*folders)

    assert results.table.select("group", "rank", "evaluation").rows() == [
        (1, 1, "challenger"),
        (1, 2, "evaluation"),
        (1, None, "leaky"),
        (2, None, "a/eval"),
        (3, None, "b/eval"),
    ]
    assert "differ in label policy (kalenjin/standard-v1 against other)." in results.notes[1]
    assert "Groups 1 and 3 cannot be compared: they differ in audio, context" in results.notes[2]
    assert "leaky is not ranked" in results.notes[3]


def test_the_command_shows_data_lineage_and_intervals(cli, released):
    folders = released / "challenger", released / "champions"
    best, champion = cli("results", *folders, "--json").json["results"]
    stored = json.loads((released / "challenger/report.json").read_bytes())

    assert [best[key] for key in ("wer", "macro_wer", "wer_low", "wer_high")] == [0.375, 0.375, *stored["wer_interval"]]
    assert (champion["evaluation"], champion["lineage"]) == ("kalenjin/v1", "base → run")
    assert (champion["data_policy"], champion["train_hours"] * 3600) == ("kalenjin/standard-v1", pytest.approx(8.6))
    assert "37.50% (0.00 to 67.22)" in cli("results", *folders).out
    assert cli("results", *folders, "--csv", released / "decisions.csv").status == 2
    with pytest.raises(InputError, match=r"holds no report\.json"):
        kc.results([released / "plain"])


def test_users_text_stays_text(cli, released):
    text = "=1+1 | <b>*x*</b> [a](http://b) `c` _d_ \\ &amp; ĩ"
    folder = altered(released, "odd", model=text, lineage=[])

    assert cli("results", folder, "--markdown", released / "t.md", "--csv", released / "t.csv").status == 0

    tokens = MarkdownIt().enable("table").parse((released / "t.md").read_text(encoding="utf-8"))
    assert [("text", text)] in [[(part.type, part.content) for part in token.children or ()] for token in tokens]
    [row] = csv.DictReader((released / "t.csv").read_text(encoding="utf-8-sig").splitlines())
    assert (row["model"], row["wer"]) == (f"text:{text}", "1.0")
    assert "<b>" not in kc.results(folder)._repr_html_()
