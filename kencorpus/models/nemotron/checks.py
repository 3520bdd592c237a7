"""The preflight's checks of the data against the model."""

from dataclasses import replace

import polars as pl

from kencorpus.audits.characters import tokenizer_coverage
from kencorpus.errors import counted, name_some
from kencorpus.models.data import TrainingData
from kencorpus.models.data_checks import about_rows
from kencorpus.models.nemotron.archive import Archive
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


def check_enough_rows(data: TrainingData, devices: int) -> list[Finding]:
    remedy = "Add rows, or use fewer devices."
    return [
        Finding("enough_rows", "failed", 1, f"{counted(rows, name + ' row')} for {counted(devices, 'device')}.", remedy)
        for name, rows in ((split.name, split.rows.height) for split in data.used)
        if rows < devices
    ]
