"""The preflight's checks of the data against the model, and against what NeMo does with it unasked."""

from collections import Counter
from dataclasses import replace

import polars as pl
import soundfile

from kencorpus.audits.characters import tokenizer_coverage
from kencorpus.errors import counted, name_some
from kencorpus.models.data import TrainingData
from kencorpus.models.data_checks import REBUILD, about_rows
from kencorpus.models.nemotron.archive import Archive
from kencorpus.models.nemotron.loaders import Loaders
from kencorpus.models.nemotron.settings import NemotronSettings
from kencorpus.models.runs import LEFT_OUT_FILE
from kencorpus.reports import Finding
from kencorpus.schema import DEFAULT_PROMPT

_WAYS_ON = {
    "refuse": "Give --missing-characters drop to leave those rows out, on record, or --missing-characters extend "
    "to add the characters to the tokenizer and keep the old weights.",
    "drop": f"Those rows are left out, and listed in the run's {LEFT_OUT_FILE}.",
    "extend": "The tokenizer is extended, and the old weights are kept.",
}


def choose_prompt(data: TrainingData, archive: Archive, asked: str | None) -> tuple[str, Finding]:
    named = [asked] if asked else data.rows("prompt")["prompt"].drop_nulls().unique().sort().to_list()
    prompt = named[0] if named else archive.trained_prompt or DEFAULT_PROMPT
    if len(named) > 1:
        message = f"The rows name {len(named)} prompts, {name_some(named)}, and a run uses one."
        return prompt, Finding("prompt", "failed", len(named), message, "Choose it with --prompt.")
    if prompt not in archive.prompts:
        return prompt, Finding("prompt", "failed", 1, f"The model has no prompt '{prompt}'.", archive.prompt_remedy)
    return prompt, Finding(
        "prompt", "passed", 0, f"Every row gets {prompt}, the model's prompt {archive.prompts[prompt]}."
    )


def check_coverage(data: TrainingData, archive: Archive, way_on: str) -> Finding:
    """Its evidence has each missing `character` with every row that holds it."""
    finding = tokenizer_coverage(data.rows("text"), archive.tokenizer)
    if finding.status != "failed":
        return finding
    return replace(finding, status="failed" if way_on == "refuse" else "warning", remedy=_WAYS_ON[way_on])


def check_skip_marks(data: TrainingData) -> Finding:
    marks = {"_skipme": ("", "false", "0", "0.0"), "validation_status": ("pass",)}
    marked = [
        split.rows.filter(~pl.col(key).is_in(harmless)).select("id", detail=pl.lit(key))
        for split in data.used
        for key, harmless in marks.items()
        if key in split.rows
    ]
    remedy = "Remove the rows, or the key if they should be used."
    rows = pl.concat(marked) if marked else pl.DataFrame()
    return about_rows("skip_marks", rows, "marked for NeMo to skip", remedy, "No row is marked for NeMo to skip.")


def check_readable(data: TrainingData) -> Finding:
    """NeMo reads with libsndfile and trusts headers, so it cannot read all that kencorpus can."""
    rows = data.rows("audio", "shard", "offset", "duration", "channels").drop_nulls("channels")
    faults = [_reading_fault(*row) for row in rows.drop("id", "split").iter_rows()]
    faulty = rows.with_columns(detail=pl.Series(faults, dtype=pl.String)).drop_nulls("detail")
    return about_rows("audio_format", faulty, "that NeMo would misread", REBUILD, "NeMo can read every clip.")


def check_loader(data: TrainingData, loaders: Loaders, settings: NemotronSettings, prompt_index: int) -> Finding:
    """Run NeMo's own loaders for one pass, and compare what they yield with the manifests."""
    for split in data.used:
        if split is data.train:
            loader = loaders.training(split.rows, settings.batch_seconds, settings.seed, one_pass=True)
        else:
            loader = loaders.in_order(split.rows, settings.validation_batch_seconds)
        ids, prompts = loader.survey()
        wrong = sorted(set(split.rows["id"]) ^ {name for name, times in Counter(ids).items() if times == 1})
        if wrong or prompts != {prompt_index}:
            message = (
                f"Of {counted(split.rows.height, split.name + ' row')}, NeMo's loader yields {len(ids):,}, with the "
                f"prompts {sorted(prompts)}. Lost or repeated: {name_some(wrong) or 'none'}."
            )
            return Finding("loader_rows", "failed", len(wrong), message, REBUILD)
    total = sum(split.rows.height for split in data.used)
    return Finding("loader_rows", "passed", 0, f"NeMo's loader yields each of the {counted(total, 'row')} once.")


def check_enough_rows(data: TrainingData, devices: int) -> list[Finding]:
    remedy = "Add rows, or use fewer devices."
    return [
        Finding("enough_rows", "failed", 1, f"{counted(rows, name + ' row')} for {counted(devices, 'device')}.", remedy)
        for name, rows in ((split.name, split.rows.height) for split in data.used)
        if rows < devices
    ]


def _reading_fault(audio: str, shard: str | None, offset: float | None, seconds: float, channels: int) -> str | None:
    if channels > 1:
        return f"{channels} channels"
    if shard:
        return None  # the loader's own pass shows what it loses from a shard
    try:
        declared = soundfile.info(audio).duration
    except soundfile.SoundFileError:
        return "libsndfile does not know its format"
    return "its header is wrong" if declared < (offset or 0) + seconds - 0.1 else None
