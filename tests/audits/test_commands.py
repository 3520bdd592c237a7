"""The real paths and options that reports put into the commands of their remedies."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import polars as pl
import pytest

import kencorpus as kc
from kencorpus.audits.commands import runs
from kencorpus.audits.commands.run import Run
from tests.helpers import manifest, speakers_folder, visible_files
from tests.remedies import follow, runnable

BUILD = "`kencorpus build SOURCE -o OUT{}`"


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def filled(own="", out="out", **options):
    run = runs.once_built(runs.of_options(["in"], out, options))
    return run.fill(BUILD.format(own)).strip("`").removeprefix("kencorpus build in -o out").strip()


@pytest.mark.parametrize(
    ("options", "own", "expected"),
    [
        ({"language": ["kik", "luo"], "segment": True}, "", "--language kik --language luo --segment"),
        ({"repair": False, "max_duration": float("inf"), "segment": False}, "", "--no-repair --max-duration inf"),
        ({"resplit": True, "redraw": True, "discard": ["audio"], "scheduler": "tls://me:secret@127.0.0.1"}, "", ""),
        ({"drop": {"x": "speaker = 'ann'"}, "check_labels": True, "aligner": "some/model"}, "", ""),
        ({"max_duration": 20.0, "seed": 0}, " --max-duration 41", "--seed 0 --max-duration 41"),
        ({"columns": {"text": "a", "speaker": "b"}}, " --column text=c", "--column speaker=b --column text=c"),
        ({"resplit": True, "shares": {"train": 0.5, "test": 0.5}, "stratify": "gender"}, "", ""),
        ({"resplit": True, "stratify": "gender"}, " --resplit", "--stratify gender --resplit"),
        ({"segment": True, "workers": 1}, " --recipe OUT/recipe.toml", "--workers 1 --recipe out/recipe.toml"),
        ({"policy": kc.policy("kalenjin/clean-v3")}, "", "--policy kalenjin/clean-v3"),
    ],
)
def test_a_command_keeps_the_options_that_a_rerun_needs(options, own, expected):
    assert filled(own, **options) == expected


def test_a_remedy_can_leave_an_option_out():
    run = Run(["in"], "out", {"hours": 2, "stratify": "gender", "segment": True})
    assert runnable(run.fill(f"To build without --hours, run {BUILD.format('')}.")) == [
        "kencorpus build in -o out --segment"
    ]


@pytest.mark.skipif(os.name == "nt" or not shutil.which("bash"), reason="needs bash")
@pytest.mark.parametrize("name", ["a b", "ng'ato", "ng`ato` x", "$(touch hit)", "a\nb", "OUT", "-o", "ĩ;ũ", "a\\b"])
def test_any_name_reaches_the_command_as_it_is(name):
    run = runs.of_options([name], name, {"columns": {"text": name}})
    text = run.fill(f"{BUILD.format('')} `kencorpus why OUT CLIP_ID`", [name])
    assert run.fill(text) == text
    script = "\n".join(["kencorpus() { printf '%s\\0' \"$@\"; }", *runnable(text)])
    words = subprocess.run(["bash", "-c", script], capture_output=True, text=True, check=True).stdout.split("\0")
    path, dashes = (f"./{name}", ["--"]) if name.startswith("-") else (name, [])
    assert words == ["build", path, "-o", path, "--column", f"text={name}", "why", path, *dashes, name, ""]


def test_after_an_audit_the_folder_is_new_and_outside_the_source(monkeypatch):
    Path("in").mkdir()
    Path("in-build").mkdir()
    assert runs.of_options(["in"], None, {}).out == Path("in-build-2")
    monkeypatch.chdir("in")
    assert runs.of_options(["."], None, {}).out == Path("../in-build-2")


@pytest.fixture
def source(tmp_path):
    """Its text is in a column that must be named, and each speaker's second clip is over a cap of 0.7 s."""
    folder = speakers_folder(tmp_path / "Achieng's clips")
    table = pl.read_csv(folder / "metadata.csv").with_columns(said="text", text=pl.lit("Wrong"))
    table.write_csv(folder / "metadata.csv")
    return folder


OPTIONS = {"columns": {"text": "said"}, "max_duration": 0.7, "workers": 1}


def assert_rebuilt(out):
    assert len(rows := manifest(out)) == 12 and all(row["text"].startswith("ber") for row in rows)


@pytest.mark.slow
@pytest.mark.parametrize("shown_by", ["build", "audit"])
def test_the_json_of_a_build_and_of_its_later_audit_has_the_whole_command(shown_by, source, cli, monkeypatch):
    outcome = cli("build", source.name, "-o", "out", "--column", "text=said", "--max-duration", 0.7, "--json")
    if shown_by == "audit":
        monkeypatch.chdir(source)
        outcome = cli("audit", "../out", "--json")
    [finding] = (finding for finding in outcome.json["findings"] if finding["code"] == "hours_lost")
    follow(finding, cli, having="--max-duration 1")
    assert_rebuilt(source.with_name("out"))


@pytest.mark.slow
def test_stored_files_have_the_options_and_no_path(source, cli, tmp_path):
    kc.build(source, "out", **OPTIONS)
    kc.build(source.name, tmp_path / "deeper/other", **OPTIONS | {"cache": "cache"})
    files = visible_files("out")
    assert files == visible_files("deeper/other")
    page = files["report.html"].decode()
    assert "text=said" in page and "SOURCE is the path of your source" in page
    assert tmp_path.name not in page + files["build.json"].decode()


def test_the_page_of_an_audit_has_relative_paths_only(source, monkeypatch, tmp_path):
    assert "s clips-build" in json.dumps(kc.audit(source, **OPTIONS).to_dict())
    assert "clips-build" in kc.audit(source, **OPTIONS).to_html()
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    page = kc.audit(source, **OPTIONS).to_html()
    assert tmp_path.name not in page and "replace SOURCE with the path of your source" in page


@pytest.mark.slow
def test_a_build_whose_source_is_gone_says_what_to_replace(source, cli):
    kc.build(source, "out", **OPTIONS)
    moved = source.rename("moved")
    report = kc.audit("out", workers=1)
    assert "replace SOURCE" in repr(report)
    follow(report["hours_lost"], cli, moved, having="--max-duration 1")
    assert_rebuilt("out")


@pytest.mark.slow
def test_a_copy_of_a_build_does_not_name_the_source_of_the_original(source):
    kc.build(source, "out", **OPTIONS)
    shutil.copytree("out", "copy")
    assert "replace SOURCE" in repr(kc.audit("copy", workers=1))
    assert "replace SOURCE" not in repr(kc.audit("out", workers=1))


def test_a_refused_build_keeps_the_options_that_no_history_has_yet(source):
    run = runs.of_options([source], "out", {"resplit": True, "redraw": True, "drop": {"x": "id = 'c0'"}})
    assert run.fill(BUILD.format("")).endswith("""-o out --resplit --drop 'x=id = '"'"'c0'"'"''`""")


@pytest.mark.slow
def test_no_trace_of_a_withdrawn_speaker_stays_in_a_command(source):
    built = kc.build(source, "out", drop={"none": "id = 'c1' AND speaker != 's0'"}, **OPTIONS)
    assert built.report["hours_lost"].first_ids == ["c1"]
    kc.withdraw("out", speaker="s0")
    assert kc.audit("out", workers=1)["hours_lost"].first_ids == ["c3"]
    assert ">c1<" not in Path("out/report.html").read_text(encoding="utf-8")
    assert "'s0'" not in Path("out/.kencorpus/last-run.json").read_text()


@pytest.mark.slow
def test_a_table_gets_lines_of_python(source, cli):
    table = pl.read_csv(source / "metadata.csv").with_columns(path=f"{source}/" + pl.col("path"))
    report = kc.audit(table, **OPTIONS)
    assert "`table` is the data" in repr(report)
    assert_rebuilt(follow(report["hours_lost"], cli, table=table, having="max_duration=1").out)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "holds"),
    [
        ("--resplit --redraw --stratify speaker --share train=0.5 --share test=0.5", lambda rows: len(rows) == 6),
        ("--max-duration 0.7 --speaker-overlap drop --format lhotse", lambda rows: len(rows) == 6),
        ("--drop \"first=speaker = 's0'\" --set \"domain='x'\"", lambda rows: len(rows) == 10 and rows[0]["domain"]),
        ("--policy none --disjoint-prompts", lambda rows: rows[0]["text"].startswith("Ber")),
        ("--speaker-cap 0.01 --hours 1", lambda rows: len(rows) == 6),
        ("--column text=speaker", lambda rows: rows[0]["raw_text"] == "s0"),
    ],
)
def test_a_corpus_gets_the_same_options_as_calls(options, holds, source, cli):
    corpus = kc.scan(source, columns={"text": "said"}, workers=1)
    line = corpus.audit().filled(BUILD.format(f" {options}"))
    assert "kencorpus" not in line
    assert holds(manifest(follow(line, cli, corpus=corpus).out))


@pytest.mark.slow
def test_a_corpus_can_be_reviewed_explained_and_audited_again(source, cli):
    corpus = kc.scan(source, columns={"text": "said"}, workers=1)
    commands = corpus.audit().commands
    review = commands.fill("`kencorpus review OUT -o FOLDER --id CLIP_ID`", ["c1", "c2"])
    assert set(follow(review, cli, corpus=corpus).clips["id"]) == {"c1", "c2"}
    assert "c1" in repr(follow(commands.fill("`kencorpus why OUT CLIP_ID`", ["c1"]), cli, corpus=corpus))
    audit = commands.fill("`kencorpus audit SOURCE --max-duration 0.7`")
    assert follow(audit, cli, corpus=corpus)["hours_lost"].count == 6


@pytest.mark.slow
def test_a_recipe_of_steps_gets_python_for_an_option_that_it_cannot_take(source, cli):
    kc.scan(source, columns={"text": "said"}, workers=1).export("first")
    report = kc.build(source, "out", recipe="first/recipe.toml", workers=1).report
    assert "--recipe first/recipe.toml" in report.filled(BUILD.format(" --max-duration 5"))
    follow(report.filled(BUILD.format(" --resplit --redraw")), cli)
    assert manifest("out", "test")
