"""`build` and `demo`."""

import atexit
import gc
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from kencorpus.cli.output import JsonFlag, show, show_json
from kencorpus.errors import InputError

if TYPE_CHECKING:
    from kencorpus.exports.summary import Build
    from kencorpus.sources.reader import Preview

Sources = Annotated[
    list[str], typer.Argument(metavar="SOURCE...", help="A corpus folder, list, manifest or earlier OUT.")
]
Language = Annotated[
    list[str] | None, typer.Option(help="A name or ISO code. Repeat it to take several. [default: all]")
]
Columns = Annotated[list[str] | None, typer.Option("--column", metavar="FIELD=NAME", help="Name an unusual column.")]
PolicyName = Annotated[
    list[str] | None,
    typer.Option(
        metavar="[LANGUAGE=]POLICY", help="A label policy's name or file. [default: OUT's last, or the language's]"
    ),
]
Cache = Annotated[Path | None, typer.Option(help="A cache that builds can share. [default: inside OUT]")]
Workers = Annotated[int | None, typer.Option(help="Worker processes. [default: all cores that memory allows]")]
AlignerName = Annotated[
    str | None,
    typer.Option(metavar="OUT|MODEL", help="An earlier build's aligner, or a CTC model. [default: learned from train]"),
]
Scheduler = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster.")]

_DEMO_SOURCE = "synthetic-source"


def languages(names: list[str] | None) -> str | list[str] | None:
    return names[0] if names and len(names) == 1 else names or None


def policy_spec(values: list[str] | None) -> str | dict[str, str] | None:
    """One policy, or one for each of several languages."""
    if values and len(values) == 1 and ("=" not in values[0] or Path(values[0]).is_file()):
        return values[0]
    return pairs("A repeated --policy", values, "LANGUAGE=POLICY")


def pairs(option: str, values: list[str] | None, form: str = "NAME=VALUE") -> dict[str, Any] | None:
    if not values:
        return None
    if bad := [value for value in values if "=" not in value]:
        raise InputError(f"{option} takes {form}, not {bad[0]!r}.")
    return {name.strip().lower(): value for name, _, value in (value.partition("=") for value in values)}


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
    policy: PolicyName = None,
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
        Path | None, typer.Option(metavar="OUT", help="Keep each speaker in the split that this build gave them.")
    ] = None,
    redraw: Annotated[
        bool | None, typer.Option("--redraw", help="Forget OUT's splits, so that earlier scores cannot be compared.")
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
    check_labels: Annotated[
        bool | None, typer.Option("--check-labels", help="Listen to every clip, and drop plainly wrong labels.")
    ] = None,
    segment: Annotated[bool | None, typer.Option("--segment", help="Cut over-long clips into pieces.")] = None,
    aligner: AlignerName = None,
    ctm: Annotated[Path | None, typer.Option(help="Word timings for --segment, in place of a model.")] = None,
    reviews: Annotated[list[Path] | None, typer.Option(metavar="FILE", help="Replay reviewers' decisions.")] = None,
    discard: Annotated[
        list[str] | None,
        typer.Option(metavar="reviews|audio", help="Let OUT lose review decisions, or clips whose source is gone."),
    ] = None,
    format: Annotated[
        Any, typer.Option(parser=str, metavar="nemo|nemo-tarred|lhotse|audiofolder", help="[default: nemo]")
    ] = None,
    audio_format: Annotated[Any, typer.Option(parser=str, metavar="wav|flac", help="[default: wav]")] = None,
    prompt: Annotated[
        str | None, typer.Option(help="The language prompt written in each row. [default: sw-KE]")
    ] = None,
    cache: Cache = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    as_json: JsonFlag = False,
) -> None:
    """Turn a raw corpus into NeMo manifests, with a ledger that accounts for every row."""
    with _rare_garbage_collection():
        from kencorpus.corpus import build as builder

        result = builder.build(
            source,
            out,
            dry_run=dry_run,
            recipe=recipe,
            language=languages(language),
            columns=pairs("--column", column),
            policy=policy_spec(policy),
            reviews=reviews or None,
            repair=repair,
            max_duration=max_duration,
            cap_test=cap_test,
            speaker_overlap=speaker_overlap,
            resplit=resplit,
            splits_from=splits_from,
            redraw=redraw,
            discard=discard or None,
            shares=pairs("--share", share),
            disjoint_prompts=disjoint_prompts,
            hours=hours,
            stratify=stratify or None,
            seed=seed,
            check_labels=check_labels,
            segment=segment,
            aligner=aligner,
            ctm=ctm,
            format=format,
            audio_format=audio_format,
            prompt=prompt,
            cache=cache,
            workers=workers,
            scheduler=scheduler,
        )
    _show_build(result, as_json)


@contextmanager
def _rare_garbage_collection() -> Iterator[None]:
    """Imported modules and listed rows are no garbage, and searching them again and again is a quarter of start-up."""
    usual = gc.get_threshold()
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    try:
        yield
    finally:
        gc.set_threshold(*usual)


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
    _show_build(result, as_json)
    if not as_json:
        example = result.ledger.table.filter(action="drop", reason="truncated_audio")["id"][0]
        show(
            "",
            "Next:",
            f"  kencorpus why {out} {example}",
            f"  kencorpus verify {out}",
            f"  open {out / 'report.html'}",
        )


def _show_build(result: "Build | Preview", as_json: bool) -> None:
    if as_json:
        show_json(result.record)
    else:
        show(result)
