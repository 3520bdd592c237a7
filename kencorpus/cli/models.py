"""`kencorpus finetune`, `evaluate`, `transcribe`, `promote`, `results` and `serve`."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

import kencorpus as kc
from kencorpus import models
from kencorpus.base.engine import ending_as_on_ctrl_c
from kencorpus.base.outputs import check_output
from kencorpus.cli.common import JsonFlag, library_options, show, show_json, show_result
from kencorpus.cli.score import filled_remedy
from kencorpus.errors import CheckFailed, InputError, counted

if TYPE_CHECKING:
    from kencorpus.models.serving import Server

_Model = Annotated[
    str,
    Option(
        "--model",
        metavar="MODEL",
        help="A .nemo file, a Whisper folder, a Hugging Face name, or a folder that `finetune` or `promote` wrote.",
    ),
]
_Device = Annotated[str, Option(help="Where the model runs: auto, cpu, cuda or cuda:N.")]
_Prompt = Annotated[
    str | None,
    Option(help="The language tag that the model gets. Default: the tag of the model or the manifest, or else sw-KE."),
]
_DecoderName = Annotated[
    str | None,
    Option(help="Whisper's decoder: standard (default), beam, greedy, or study (only to reproduce Kipkemboi's study)."),
]
_BatchSize = Annotated[int, Option(min=1, help="How many clips are decoded at once.")]
_AllowLeak = Annotated[str | None, Option(metavar="REASON", help="Continue despite a leak. Your reason is recorded.")]

_SECONDS_BETWEEN_LINKS = 50 * 60


def finetune(
    source: Annotated[Path, Argument(metavar="OUT", help="A build, a manifest or a folder of tarred shards.")],
    model: _Model,
    output: Annotated[Path, Option("-o", "--output", metavar="RUN", help="The folder for this training run.")],
    validation: Annotated[Path | None, Option(help="The validation manifest, if OUT has none.")] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Only check the data and the model (the preflight). This needs no GPU.")
    ] = False,
    preset: Annotated[
        str, Option(help="A set of settings: default, or paper (Nemotron only). Other options override it.")
    ] = "default",
    learning_rate: Annotated[float | None, Option("--learning-rate", "--lr", help="The peak learning rate.")] = None,
    schedule: Annotated[
        str | None, Option(help="The learning rate's schedule after the warm-up: cosine or constant.")
    ] = None,
    min_learning_rate: Annotated[
        float | None, Option(help="The learning rate at the end of a cosine schedule.")
    ] = None,
    steps: Annotated[int | None, Option("--steps", "--max-steps", help="The number of optimizer steps.")] = None,
    warmup_steps: Annotated[
        int | None, Option(help="The number of steps in which the learning rate rises to its peak.")
    ] = None,
    weight_decay: Annotated[float | None, Option(help="AdamW's weight decay.")] = None,
    clip_gradients: Annotated[float | None, Option(help="The largest gradient norm. 0 turns clipping off.")] = None,
    batch_seconds: Annotated[
        float | None, Option(help="Nemotron: the seconds of audio in a batch, on each device.")
    ] = None,
    batch_size: Annotated[int | None, Option(help="Whisper: the number of clips in a batch.")] = None,
    epochs: Annotated[
        float | None, Option(help="Whisper: the number of passes over the data. --steps overrides it.")
    ] = None,
    lora_rank: Annotated[int | None, Option(help="Whisper: the rank of the LoRA adapter.")] = None,
    gradient_checkpointing: Annotated[bool | None, Option(help="Use less GPU memory, but train more slowly.")] = None,
    accumulate: Annotated[int | None, Option(help="The number of batches in one optimizer step.")] = None,
    validation_batch_seconds: Annotated[
        float | None, Option(help="Nemotron: the seconds of audio in a validation batch.")
    ] = None,
    validate_every: Annotated[int | None, Option(help="Validate and save a checkpoint after this many steps.")] = None,
    patience: Annotated[int | None, Option(help="Stop after this many validations without a lower WER.")] = None,
    keep_checkpoints: Annotated[int | None, Option(help="How many of the best checkpoints to keep.")] = None,
    context: Annotated[
        str | None, Option(help="Nemotron: the left and right attention context, such as 56,13.")
    ] = None,
    prompt: _Prompt = None,
    language_temperature: Annotated[
        float | None,
        Option(
            help="At 1, languages are sampled in proportion to their hours. Higher values make the shares more equal."
        ),
    ] = None,
    language_shares: Annotated[
        list[str] | None,
        Option(
            "--language-share",
            metavar="LANGUAGE=SHARE",
            help="A language's share of the training audio. Repeat it for each language.",
        ),
    ] = None,
    fastemit: Annotated[
        float | None, Option(help="Nemotron: the FastEmit weight, which rewards writing tokens early.")
    ] = None,
    max_duration: Annotated[
        float | None, Option(help="Refuse to train if a clip is longer than this many seconds.")
    ] = None,
    missing_characters: Annotated[
        str | None,
        Option(
            help="Nemotron: if the tokenizer lacks a character, refuse to train, drop those rows "
            "or extend the tokenizer."
        ),
    ] = None,
    tarred: Annotated[
        bool | None,
        Option("--tarred/--plain", help="Read tarred shards or plain manifests. Default: shards, if OUT has them."),
    ] = None,
    precision: Annotated[str | None, Option(help="The precision: auto, bf16-mixed, 16-mixed or 32-true.")] = None,
    device: Annotated[str | None, Option(help="Where the model runs: auto, cpu, cuda or cuda:N.")] = None,
    devices: Annotated[int | None, Option(help="The number of GPUs, or of processes on a CPU.")] = None,
    workers: Annotated[int | None, Option(help="The number of processes that load data for each device.")] = None,
    seed: Annotated[int | None, Option(help="The random seed for batch order, dropout and masking.")] = None,
    wandb: Annotated[str | None, Option(metavar="PROJECT", help="Also send metrics to Weights & Biases.")] = None,
    allow_leak: _AllowLeak = None,
    allow_markers: Annotated[bool, Option("--allow-markers", help="Train on labels that contain markers.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Fine-tune a model, and export its best checkpoint. The same command resumes an interrupted run."""
    given = library_options(locals(), "source", "model", "output", "dry_run")
    given["language_shares"] = _shares(language_shares)
    if dry_run:
        _show_preflight(models.preflight(source, model, output, **given), as_json, is_all=True)
        return
    run = models.finetune(source, model, output, on_preflight=lambda found: _show_preflight(found, as_json), **given)
    show_json(run.record) if as_json else show(_run_summary(run, output))


def evaluate(
    manifest: Annotated[
        Path, Argument(metavar="MANIFEST", help="A manifest or a build. For a build, the test split is used.")
    ],
    model: _Model,
    output: Annotated[Path, Option("-o", "--output", metavar="DIR", help="The folder for the report.")],
    context: Annotated[
        list[str] | None,
        Option(help="An attention context, such as 56,13. Repeat it for several. Default: the model's."),
    ] = None,
    batch_size: _BatchSize = 8,
    offline: Annotated[bool, Option("--offline", help="Also decode each clip without streaming, and compare.")] = False,
    prompt: _Prompt = None,
    decoder: _DecoderName = None,
    policy: Annotated[str | None, Option(help="The label policy. Default: the manifest's own.")] = None,
    by: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Also score each value of this column separately.")
    ] = None,
    device: _Device = "auto",
    allow_leak: _AllowLeak = None,
    as_json: JsonFlag = False,
) -> None:
    """Transcribe a manifest and score the result. Nemotron decodes in streaming mode, and Whisper in 30 s chunks."""
    options = library_options(locals(), "output", "context")
    result = models.evaluate(out=output, contexts=context or (), **options)
    show_json(result.report) if as_json else _show_evaluation(result, manifest, policy)


def transcribe(
    audio: Annotated[list[Path], Argument(metavar="AUDIO...", help="Audio files, folders of them, or manifests.")],
    model: _Model,
    output: Annotated[
        Path | None, Option("-o", "--output", metavar="FILE", help="Write the text to this file, as JSON lines.")
    ] = None,
    context: Annotated[str | None, Option(help="The attention context, such as 56,13. Default: the model's.")] = None,
    prompt: _Prompt = None,
    decoder: _DecoderName = None,
    batch_size: _BatchSize = 8,
    device: _Device = "auto",
    as_json: JsonFlag = False,
) -> None:
    """Transcribe audio that has no labels."""
    options = library_options(locals(), "audio")
    from kencorpus.reports.terminal import plain

    clips = models.transcribe(audio, **options)
    if as_json:
        show_json({"transcripts": [asdict(clip) for clip in clips]})
    elif output is None:
        for clip in (clip for clip in clips if not clip.error):
            print(plain(f"{clip.id}\t{clip.pred_text}").plain)
    if errors := [clip.error for clip in clips if clip.error]:
        raise CheckFailed("\n".join([f"{counted(len(errors), 'clip')} could not be transcribed.", *errors[:10]]))


def promote(
    evaluation: Annotated[Path, Argument(metavar="DIR", help="The folder that `evaluate` wrote for the new model.")],
    to: Annotated[Path, Option(metavar="CHAMPIONS", help="The folder that stores the best models (champions).")],
    name: Annotated[
        str | None, Option(help="The name of the series of champions to add the model to. Default: the language.")
    ] = None,
    against: Annotated[
        Path | None, Option(metavar="DIR", help="Compare with this newer evaluation of the current champion.")
    ] = None,
    model: Annotated[str | None, Option(help="Where the evaluated model is, if it has moved.")] = None,
    force: Annotated[
        str | None,
        Option(
            metavar="REASON", help="Promote the model even if it was not shown to be better. Your reason is recorded."
        ),
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only compare the models, and write nothing.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Compare an evaluated model with the best so far (the champion), and promote it if it is better."""
    from kencorpus.reports.terminal import frame_table

    result = models.promote(evaluation, to, name=name, against=against, model=model, force=force, dry_run=dry_run)
    if as_json:
        show_json(result.to_dict())
    else:
        show(result.report)
        if result.regressions.height:
            show("", frame_table(result.regressions.head(20), "Groups in which the challenger's WER is higher"))
        show(f"The new champion is {result.champion}." if result.champion else "Nothing was written.")
    if result.report.failed:
        raise typer.Exit(1)


def results(
    folders: Annotated[
        list[Path],
        Argument(metavar="FOLDER...", help="Folders that `evaluate` or `promote` wrote, or folders that contain them."),
    ],
    markdown: Annotated[Path | None, Option(metavar="FILE", help="Also write the table as Markdown.")] = None,
    csv: Annotated[Path | None, Option(metavar="FILE", help="Also write every column as CSV.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Show evaluations in one table, and rank those that can be compared."""
    for path in filter(None, (markdown, csv)):
        check_output(path)
    table = kc.results(folders)
    if markdown:
        table.write_markdown(markdown)
    if csv:
        table.write_csv(csv)
    show_result(table, as_json, *(f"Wrote {path}" for path in (markdown, csv) if path))


def serve(
    model: Annotated[
        str,
        Argument(
            metavar="MODEL", help="A .nemo file, a Hugging Face name, or a folder that `finetune` or `promote` wrote."
        ),
    ],
    context: Annotated[
        str | None, Option(help="The attention context, such as 56,13. Default: the champion's or the model's.")
    ] = None,
    prompt: Annotated[
        str | None, Option(help="The language tag that the model gets. Default: the champion's or the model's.")
    ] = None,
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(help="The port to listen on. 0 takes any free port.")] = 8000,
    allow_origin: Annotated[
        list[str] | None,
        Option(metavar="ORIGIN", help="Allow pages of this other site to connect. Repeat it for several."),
    ] = None,
    tls_cert: Annotated[Path | None, Option(metavar="FILE", help="A PEM certificate, to serve HTTPS.")] = None,
    tls_key: Annotated[Path | None, Option(metavar="FILE", help="The certificate's private key.")] = None,
    max_streams: Annotated[int | None, Option(help="The most streams at one time. Default: 16.")] = None,
    max_session_seconds: Annotated[
        float | None, Option(help="The longest time that a stream may last. Default: 1800.")
    ] = None,
    max_idle_seconds: Annotated[
        float | None, Option(help="Close a stream that sends no audio for this long. Default: 30.")
    ] = None,
    max_frame_bytes: Annotated[int | None, Option(help="The largest WebSocket message. Default: 262144.")] = None,
    link: Annotated[
        bool, Option(help="Print a link that contains an access token. Use --no-link if the output is logged.")
    ] = True,
    device: _Device = "auto",
    as_json: JsonFlag = False,
) -> None:
    """Serve a streaming model on a WebSocket, with a page that transcribes speech from a microphone as you speak."""
    caps = {name: value for name, value in locals().items() if name.startswith("max_") and value is not None}
    from kencorpus.models import serving

    options: dict[str, Any] = {"context": context, "prompt": prompt, "device": device, "limits": serving.Limits(**caps)}
    options |= {"host": host, "port": port, "allow_origins": allow_origin or ()}
    options |= {"tls_cert": tls_cert, "tls_key": tls_key}
    # Ctrl+C and a service manager's SIGTERM are both the ordinary way to end.
    with suppress(KeyboardInterrupt), ending_as_on_ctrl_c(), _logging(), serving.serve(model, **options) as server:
        _announce(server, link, as_json)
        while True:
            server.wait(_SECONDS_BETWEEN_LINKS)
            if link and not as_json and sys.stdout.isatty():
                print(f"Here is a new link, which is valid for an hour: {server.link()}")


def _shares(pairs: list[str] | None) -> dict[str, float] | None:
    try:
        return {name: float(share) for name, share in (pair.split("=") for pair in pairs or ())} or None
    except ValueError as error:
        raise InputError("Write each --language-share as a language and a number, such as kikuyu=0.4.") from error


def _show_preflight(report: "kc.Report", as_json: bool, is_all: bool = False) -> None:
    """With --json, a run that goes on prints its record at the end instead, which holds the same findings."""
    if not as_json:
        show(report)
    elif is_all or report.failed:
        show_json(report.to_dict())
    if report.failed:
        codes = ", ".join(finding.code for finding in report.having("failed"))
        raise CheckFailed(f"The preflight failed: {codes}. Nothing was trained.")


def _run_summary(run: "kc.Run", folder: Path) -> str:
    result = run.result
    best = f"Step {result['best_step']:,} of {result['steps']:,} was the best"
    summary = f"{best}, with a validation WER of {result['validation_wer']:.2%}"
    if result["base_wer"] is not None:
        verdict = "" if result["validation_wer"] < result["base_wer"] else ", so this run did not improve on it"
        summary += f". The base model had {result['base_wer']:.2%}{verdict}"
    if len(result["drawn"]) > 1:
        shares = (f"{name} {one['share']:.1%} ({one['passes']:g} passes)" for name, one in result["drawn"].items())
        summary += f".\nThe training audio was {', '.join(shares)}"
    return f"{summary}.\nThe model is saved as {folder / result['model']}."


def _show_evaluation(result: "kc.Evaluation", manifest: Path, policy: str | None) -> None:
    from kencorpus.models.records import HYPOTHESES_FILE
    from kencorpus.reports.terminal import frame_table

    report = result.report
    files = [manifest / report["manifest"] if manifest.is_dir() else manifest, result.folder / HYPOTHESES_FILE]
    fill = partial(filled_remedy, files=files, options={"--policy": policy and [policy]}, first=result.score)
    show(result.page.for_terminal(False, fill), "", frame_table(result.passes, "Decoding"), "", result.checks)
    show(f"This is evaluation number {report['consultations']} on these recordings. The report is in {result.folder}.")


def _announce(server: "Server", with_link: bool, as_json: bool) -> None:
    health = server.service.health()
    link = server.link() if with_link else None
    if as_json:
        show_json({"url": server.url, "stream_url": server.stream_url, "link": link, **health})
    else:
        what = health["language"] or "the model"
        left, right = health["context"]
        show(f"Serving {what} with prompt {health['prompt']} and context {left},{right}. Press Ctrl+C to stop.")
        show(f"Open this link, which is valid for an hour:\n\n  {link}\n" if link else f"The page is at {server.url}")
    sys.stdout.flush()


@contextmanager
def _logging() -> Iterator[None]:
    log, handler = logging.getLogger("kencorpus.serve"), logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
