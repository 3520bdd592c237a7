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
        metavar="[LANGUAGE=]POLICY",
        help="The name or file of a policy: the rules that turn transcripts into labels. "
        "[default: the policy of the earlier build in OUT, or else the language's standard policy]",
    ),
]
_Cache = Annotated[
    Path | None, typer.Option(help="A cache folder that several builds can share. [default: inside OUT]")
]

_DEMO_SOURCE = "synthetic-source"


def build(
    source: Sources,
    out: Annotated[
        Path | None,
        typer.Option("--out", "-o", help="The output folder (OUT): a new one, or an earlier build to replace."),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show how the source is read and a few of its rows, and write nothing.")
    ] = False,
    language: Language = None,
    column: Columns = None,
    policy: _PolicyName = None,
    recipe: Annotated[
        str | None, typer.Option(help="The name or TOML file of a recipe (saved options). Other options override it.")
    ] = None,
    max_duration: Annotated[
        float | None,
        typer.Option(help="Drop clips that are longer than this many seconds. Use inf for no limit. [default: 39.99]"),
    ] = None,
    cap_test: Annotated[
        bool | None, typer.Option(help="Apply --max-duration to the test split too. [default: no]")
    ] = None,
    repair: Annotated[bool | None, typer.Option(help="Repair base64 audio and bad WAV headers. [default: yes]")] = None,
    speaker_overlap: Annotated[
        Any,
        typer.Option(
            parser=str,
            metavar="refuse|drop|allow",
            help="What to do if a speaker is in two splits: refuse to build, drop the speaker's clips from all but "
            "one split (test is kept first, and train last), or allow the leak. [default: refuse]",
        ),
    ] = None,
    resplit: Annotated[bool | None, typer.Option("--resplit", help="Make new splits that share no speaker.")] = None,
    splits_from: Annotated[
        Path | None, typer.Option(metavar="OUT", help="Keep the splits, reviews and rules of this earlier build.")
    ] = None,
    redraw: Annotated[
        bool | None,
        typer.Option("--redraw", help="Ignore the splits of earlier builds. Old and new scores cannot be compared."),
    ] = None,
    share: Annotated[
        list[str] | None,
        typer.Option(
            metavar="SPLIT=SHARE",
            help="A split's share of the hours, for --resplit. [default: train=0.8, validation=0.1, test=0.1]",
        ),
    ] = None,
    disjoint_prompts: Annotated[
        bool | None,
        typer.Option("--disjoint-prompts", help="Drop clips so that no validation or test sentence is also in train."),
    ] = None,
    hours: Annotated[
        float | None, typer.Option(help="Keep only a sample of this many training hours, balanced by --stratify.")
    ] = None,
    stratify: Annotated[
        list[str] | None,
        typer.Option(
            metavar="COLUMN", help="With --resplit or --hours, keep the proportions of this column. [default: dialect]"
        ),
    ] = None,
    seed: Annotated[
        int | None, typer.Option(help="The random seed for splits, samples and tarred shards. [default: 0]")
    ] = None,
    speaker_cap: Annotated[
        float | None, typer.Option(metavar="MINUTES", help="Keep at most this many minutes of each speaker in train.")
    ] = None,
    check_voices: Annotated[
        bool | None,
        typer.Option("--check-voices", help="Compare voices, and drop clips that sound like a held-out speaker."),
    ] = None,
    different_speakers: common.DifferentSpeakers = None,
    voice_model: common.VoiceModel = None,
    check_labels: Annotated[
        bool | None,
        typer.Option(
            "--check-labels",
            help="Compare each transcript with its audio, and drop clearly wrong ones from train and validation.",
        ),
    ] = None,
    segment: Annotated[
        bool | None, typer.Option("--segment", help="Cut clips that are over --max-duration into pieces.")
    ] = None,
    aligner: AlignerName = None,
    ctm: Annotated[
        Path | None, typer.Option(help="A CTM file of word timings that --segment uses instead of an aligner.")
    ] = None,
    reviews: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="Apply the decisions in this review file.")
    ] = None,
    drop: Annotated[
        list[str] | None,
        typer.Option(metavar="REASON=SQL", help="Drop the rows for which an SQL condition is true, with this reason."),
    ] = None,
    set: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN=SQL", help="Set a column, such as speaker, to an SQL expression."),
    ] = None,
    freeze_test: Annotated[
        bool | None, typer.Option("--freeze-test", help="Keep exactly these test rows in every later build.")
    ] = None,
    discard: Annotated[
        list[str] | None,
        typer.Option(
            metavar="WHAT",
            help="A rebuild applies the decisions of earlier builds again. Name a decision to stop applying it: "
            "reviews, edits, rules, columns, the name of one rule or column, check-labels, check-voices, "
            "different-speakers or freeze. "
            "With `audio`, the build may delete clips that are no longer in the source.",
        ),
    ] = None,
    format: Annotated[
        Any,
        typer.Option(
            parser=str,
            metavar="nemo|nemo-tarred|lhotse|audiofolder|kaldi|omnilingual",
            help="Write this format as well as the NeMo manifests. [default: nemo]",
        ),
    ] = None,
    audio_format: Annotated[
        Any, typer.Option(parser=str, metavar="wav|flac", help="The format of the audio files. [default: wav]")
    ] = None,
    prompt: Annotated[
        str | None,
        typer.Option(help="The language tag that Nemotron needs in each row of a manifest. [default: sw-KE]"),
    ] = None,
    keep: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="Also write this column of the source in manifests and exports."),
    ] = None,
    cache: _Cache = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    as_json: JsonFlag = False,
) -> None:
    """Turn a corpus into NeMo manifests, with a ledger that records what happened to every row."""
    options = common.library_options(locals(), "column", "share")
    options |= common.source_options(language, column, policy) | {"shares": common.pairs("--share", share)}
    options |= {"drop": _definitions("--drop", drop), "set": _definitions("--set", set)}
    with _rare_garbage_collection():
        from kencorpus.corpus import build as builder

        result = builder.build(**options)
    _show_build(result, as_json)


def withdraw(
    out: Annotated[Path, typer.Argument(help="The folder of a build.")],
    speaker: Annotated[list[str] | None, typer.Option(metavar="ID", help="The id of a speaker who withdraws.")] = None,
    clip: Annotated[list[str] | None, typer.Option(metavar="ID", help="The id of a single clip to withdraw.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what would be erased.")] = False,
    cache: Annotated[Path | None, typer.Option(help="Also erase the clips from this shared cache.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Erase a person's audio and transcripts from a build, and keep them out of every later build."""
    show_result(kc.withdraw(**common.library_options(locals())), as_json)


def demo(
    out: Annotated[Path, typer.Option("--out", "-o", help="The output folder.")] = Path("demo-out"),
    as_json: JsonFlag = False,
) -> None:
    """Make a small synthetic corpus with typical faults, and build it. It needs no network."""
    from kencorpus.corpus import build as builder
    from kencorpus.exports.folder import writing_to
    from kencorpus.ledgers.built import StoredBuild, is_build
    from kencorpus.testing.corpora import write_demo_source

    if is_build(out) and list(StoredBuild.read(out).settings.sources) != [_DEMO_SOURCE]:
        raise InputError(f"{out} holds a build of your own, which the demo would replace. Name another folder with -o.")
    if not as_json:
        show(
            "This corpus is synthetic. It has made-up words and buzzing sounds, in the African Next Voices layout.", ""
        )
    with writing_to(out) as folder:
        result = builder.build(write_demo_source(folder / _DEMO_SOURCE), out)
    _show_build(result, as_json)
    if not as_json:
        example = result.ledger.table.filter(action="drop", reason="truncated_audio")["id"][0]
        show(
            "",
            "Things to try next:",
            f"  kencorpus why {shell_quote(out, example)}",
            f"  kencorpus verify {shell_quote(out)}",
        )


def _show_build(result: Any, as_json: bool) -> None:
    """The JSON is that of build.json, but its remedies have the real paths, which that file never holds."""
    if as_json and hasattr(result, "report"):
        common.show_json(result.record | {"findings": [finding.to_dict() for finding in result.report]})
    else:
        show_result(result, as_json)


def _definitions(option: str, values: list[str] | None) -> dict[str, str] | None:
    named: dict[str, str] = {}
    for value in values or ():
        name, _, sql = map(str.strip, value.partition("="))
        if not (sql and re.fullmatch(r"[\w-]+", name)):
            raise InputError(
                f"{option} takes a name, `=` and an SQL expression, as in 'short=duration < 1', not {value!r}."
            )
        if named.setdefault(name, sql) != sql:
            raise InputError(f"{option} names {name} twice. Give each one a different name.")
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
