"""`kencorpus build` and `demo`."""

import atexit
import gc
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

import kencorpus as kc
from kencorpus.cli import common
from kencorpus.cli.common import (
    AlignerName,
    Columns,
    JsonFlag,
    Language,
    Scheduler,
    Sources,
    Workers,
    show,
    show_result,
)
from kencorpus.errors import InputError, shell_quote

_PolicyName = Annotated[
    list[str] | None,
    typer.Option(
        metavar="[LANGUAGE=]POLICY", help="A label policy's name or file. [default: OUT's last, or the language's]"
    ),
]
_Cache = Annotated[Path | None, typer.Option(help="A cache that builds can share. [default: inside OUT]")]

_DEMO_SOURCE = "synthetic-source"


def build(
    source: Sources,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", help="A new folder, or an earlier build to replace.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only show how the source is read, and a few rows.")
    ] = False,
    language: Language = None,
    column: Columns = None,
    policy: _PolicyName = None,
    recipe: Annotated[str | None, typer.Option(help="A recipe's name or TOML file. Other options override it.")] = None,
    max_duration: Annotated[
        float | None, typer.Option(help="The cap in seconds; inf for none. [default: 39.99]")
    ] = None,
    cap_test: Annotated[bool | None, typer.Option(help="Cap the test split too. [default: no]")] = None,
    repair: Annotated[bool | None, typer.Option(help="Rescue base64 audio and bad WAV headers. [default: yes]")] = None,
    speaker_overlap: Annotated[
        Any,
        typer.Option(parser=str, metavar="refuse|drop|allow", help="For a speaker in two splits. [default: refuse]"),
    ] = None,
    resplit: Annotated[bool | None, typer.Option("--resplit", help="Make new splits that share no speaker.")] = None,
    splits_from: Annotated[
        Path | None, typer.Option(metavar="OUT", help="Keep this build's splits and decisions.")
    ] = None,
    redraw: Annotated[
        bool | None, typer.Option("--redraw", help="Forget what was held out. Earlier scores cannot be compared.")
    ] = None,
    share: Annotated[
        list[str] | None, typer.Option(metavar="SPLIT=SHARE", help="Targets for --resplit. [default: 0.8, 0.1, 0.1]")
    ] = None,
    disjoint_prompts: Annotated[
        bool | None, typer.Option("--disjoint-prompts", help="Drop rows so that no held-out sentence is in train.")
    ] = None,
    hours: Annotated[float | None, typer.Option(help="Keep a stratified sample of this many training hours.")] = None,
    stratify: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="For --resplit and --hours. [default: dialect]")
    ] = None,
    seed: Annotated[int | None, typer.Option(help="For splits, samples and tarred shards. [default: 0]")] = None,
    speaker_cap: Annotated[
        float | None, typer.Option(metavar="MINUTES", help="Keep at most this much of each speaker in train.")
    ] = None,
    check_voices: Annotated[
        bool | None,
        typer.Option("--check-voices", help="Compare voices, and drop what sounds like a held-out speaker."),
    ] = None,
    different_speakers: common.DifferentSpeakers = None,
    voice_model: common.VoiceModel = None,
    check_labels: Annotated[
        bool | None, typer.Option("--check-labels", help="Listen to every clip, and drop plainly wrong labels.")
    ] = None,
    segment: Annotated[bool | None, typer.Option("--segment", help="Cut over-long clips into pieces.")] = None,
    aligner: AlignerName = None,
    ctm: Annotated[Path | None, typer.Option(help="Word timings for --segment, in place of a model.")] = None,
    reviews: Annotated[list[Path] | None, typer.Option(metavar="FILE", help="Replay reviewers' decisions.")] = None,
    drop: Annotated[
        list[str] | None, typer.Option(metavar="REASON=SQL", help="Drop the rows for which a condition is true.")
    ] = None,
    set: Annotated[list[str] | None, typer.Option(metavar="COLUMN=SQL", help="Set a column, such as speaker.")] = None,
    freeze_test: Annotated[
        bool | None, typer.Option("--freeze-test", help="Keep exactly these test rows in every later build.")
    ] = None,
    discard: Annotated[
        list[str] | None,
        typer.Option(
            metavar="WHAT",
            help="Stop carrying over reviews, edits, rules, columns, one rule or column, check-labels, check-voices, "
            "different-speakers or freeze. With audio, delete clips whose source is gone.",
        ),
    ] = None,
    format: Annotated[
        Any,
        typer.Option(
            parser=str, metavar="nemo|nemo-tarred|lhotse|audiofolder|kaldi|omnilingual", help="[default: nemo]"
        ),
    ] = None,
    audio_format: Annotated[Any, typer.Option(parser=str, metavar="wav|flac", help="[default: wav]")] = None,
    prompt: Annotated[
        str | None, typer.Option(help="The language prompt written in each row. [default: sw-KE]")
    ] = None,
    keep: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="Write this column too in manifests and exports.")
    ] = None,
    cache: _Cache = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    as_json: JsonFlag = False,
) -> None:
    """Turn a raw corpus into NeMo manifests, with a ledger that accounts for every row."""
    options = common.library_options(locals(), "column", "share")
    options |= common.source_options(language, column, policy) | {"shares": common.pairs("--share", share)}
    options |= {"drop": _definitions("--drop", drop), "set": _definitions("--set", set)}
    with _rare_garbage_collection():
        from kencorpus.corpus import build as builder

        result = builder.build(**options)
    show_result(result, as_json)


def withdraw(
    out: Annotated[Path, typer.Argument(help="A build.")],
    speaker: Annotated[list[str] | None, typer.Option(metavar="ID", help="A speaker who withdraws.")] = None,
    clip: Annotated[list[str] | None, typer.Option(metavar="ID", help="A single clip to withdraw.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what would be erased.")] = False,
    cache: Annotated[Path | None, typer.Option(help="A shared cache to erase them from as well.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Erase a person's audio and transcripts from a build, and keep them out of every later one."""
    show_result(kc.withdraw(**common.library_options(locals())), as_json)


def demo(
    out: Annotated[Path, typer.Option("--out", "-o", help="Where to build.")] = Path("demo-out"),
    as_json: JsonFlag = False,
) -> None:
    """Make a small synthetic corpus with typical faults, and build it. Needs no network."""
    from kencorpus.corpus import build as builder
    from kencorpus.exports.folder import writing_to
    from kencorpus.ledgers.built import StoredBuild, is_build
    from kencorpus.testing.corpora import write_demo_source

    if is_build(out) and list(StoredBuild.read(out).settings.sources) != [_DEMO_SOURCE]:
        raise InputError(f"{out} holds a build of your own, which the demo would replace. Name another folder.")
    if not as_json:
        show("This corpus is synthetic: made-up words and buzzing sounds, in the layout of African Next Voices.", "")
    with writing_to(out) as folder:
        result = builder.build(write_demo_source(folder / _DEMO_SOURCE), out)
    show_result(result, as_json)
    if not as_json:
        example = result.ledger.table.filter(action="drop", reason="truncated_audio")["id"][0]
        show(
            "",
            "Next:",
            f"  kencorpus why {shell_quote(out, example)}",
            f"  kencorpus verify {shell_quote(out)}",
            f"  open {shell_quote(out / 'report.html')}",
        )


def _definitions(option: str, values: list[str] | None) -> dict[str, str] | None:
    named: dict[str, str] = {}
    for value in values or ():
        name, _, sql = map(str.strip, value.partition("="))
        if not (sql and re.fullmatch(r"[\w-]+", name)):
            raise InputError(
                f"{option} takes a name, `=` and an SQL expression, as in 'short=duration < 1', not {value!r}."
            )
        if named.setdefault(name, sql) != sql:
            raise InputError(f"{option} names {name} twice. Give each its own name.")
    return named or None


@contextmanager
def _rare_garbage_collection() -> Iterator[None]:
    """Collect garbage less often. Searching the imported modules and listed rows takes a quarter of start-up time."""
    usual = gc.get_threshold()
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    try:
        yield
    finally:
        gc.set_threshold(*usual)
