"""The preflight's checks of the data alone, which hold for any family of models."""

from collections.abc import Callable
from dataclasses import replace

import polars as pl

from kencorpus.audits import leakage
from kencorpus.errors import InputError, counted, name_some
from kencorpus.ledgers.schema import TRAIN
from kencorpus.ledgers.traits import speaker_keys
from kencorpus.models.batches import language_shares
from kencorpus.models.data import TrainingData
from kencorpus.models.lineage import Lineage
from kencorpus.models.settings import Settings
from kencorpus.normalizers import find_markers
from kencorpus.reports import Finding, Status

_REBUILD = "`kencorpus build` on the manifest mends such rows or drops them, on record."
_DURATION_SLACK_SECONDS = 0.1
_ALLOW_LEAK = "To go on all the same, on record, give --allow-leak REASON."


def check_rows(data: TrainingData, settings: Settings, allow_markers: bool) -> list[Finding]:
    rows = data.rows("text", "duration", "listed_duration", "audio_fault", "audio_note", "language", "label_policy")
    blank = rows.filter(pl.col("text").fill_null("").str.strip_chars() == "")
    sizes = (f"{split.name}: {counted(split.rows.height, 'row')}, {_hours(split.rows)}" for split in data.used)
    return [
        Finding("manifests", "passed", 0, "; ".join(sizes) + "."),
        check_audio(rows),
        about_rows("labels", blank, "with no text", _REBUILD, "Every row has a label."),
        _markers(rows, allow_markers),
        _cap(rows, settings.max_duration, settings.LONGEST_CLIP),
        _listed_durations(rows),
        _policies(rows),
        _schedule(settings),
    ]


def check_leaks(data: TrainingData, lineage: Lineage) -> list[Finding]:
    """Leaks between the splits, and from what earlier stages trained on into the rows held out now."""
    rows = pl.concat(split.rows for split in (*data.used, *data.held_out))
    earlier = lineage.leaks(rows.filter(pl.col("split") != TRAIN), data.train.workspace) if lineage.stages else []
    return [*_between_splits(rows), *earlier]


def check_languages(data: TrainingData, settings: Settings) -> list[Finding]:
    """How the training audio will be shared out, if there is more than one language or a weight was given."""
    try:
        shares = language_shares(data.train.clips, settings)
    except InputError as error:
        return [Finding("language_shares", "failed", 1, str(error))]
    if len(shares) == 1 and settings.language_temperature:
        message = f"Every training row's language is {next(iter(shares))}, so the temperature changes nothing."
        return [Finding("language_shares", "warning", 1, message, "A row's language is its `language` key.")]
    listed = ", ".join(f"{language} {share:.1%}" for language, share in shares.items())
    return [Finding("language_shares", "passed", 0, f"The audio will be drawn as {listed}.")] if len(shares) > 1 else []


def choose_prompt(data: TrainingData, asked: str | None, known_as: Callable[[str | None], str]) -> tuple[str, Finding]:
    """The one prompt of a run. `known_as` gives the model's name for a prompt, or its default for None."""
    named = [asked] if asked else data.rows("prompt")["prompt"].drop_nulls().unique().to_list()
    try:
        prompts = sorted(set(map(known_as, named or [None])))
    except InputError as error:
        return "", Finding("prompt", "failed", 1, str(error))
    if len(prompts) > 1:
        message = f"The rows name {len(prompts)} prompts, {name_some(prompts)}, and a run uses one."
        return "", Finding("prompt", "failed", len(prompts), message, "Choose it with --prompt.")
    return prompts[0], Finding("prompt", "passed", 0, f"Every row gets the prompt {prompts[0]}.")


def allowed(findings: list[Finding], reason: str | None) -> list[Finding]:
    """With a reason, each failure becomes a warning that states it."""
    if not (reason and reason.strip()):
        return findings
    note = f"Allowed: {reason.strip()}"
    return [replace(one, status="warning", remedy=note) if one.status == "failed" else one for one in findings]


def about_rows(
    code: str, rows: pl.DataFrame, fault: str, remedy: str, passed: str, status: Status = "failed"
) -> Finding:
    """A finding that names the faulty `rows` by `id`, each with its `detail` if it has one."""
    if rows.is_empty():
        return Finding(code, "passed", 0, passed)
    names = rows["id"] + (" (" + rows["detail"] + ")" if "detail" in rows else "")
    message = f"{counted(rows.height, 'row')} {fault}: {name_some(names, 3)}."
    return Finding(code, status, rows.height, message, remedy, rows)


def check_audio(rows: pl.DataFrame) -> Finding:
    faulty = rows.filter(pl.col("audio_fault") != "silent_audio").with_columns(detail="audio_note")
    remedy = f"A relative path starts at the manifest's folder. {_REBUILD}"
    return about_rows("audio", faulty, "without usable audio", remedy, "Every clip is present and decodes.")


def _markers(rows: pl.DataFrame, allow: bool) -> Finding:
    marked = rows.with_columns(detail=find_markers(rows["text"]).list.unique(maintain_order=True).list.join(" "))
    remedy = "Build under a policy that removes them, or give --allow-markers."
    fault = "with markers, which the model would learn to write"
    finding = about_rows("markers", marked.filter(pl.col("detail") != ""), fault, remedy, "No label holds a marker.")
    return allowed([finding], "--allow-markers was given." if allow else None)[0]


def _cap(rows: pl.DataFrame, cap: float, highest: float) -> Finding:
    long = rows.filter(pl.col("duration") > cap).with_columns(detail=pl.format("{} s", pl.col("duration").round(2)))
    other_way = ", or raise --max-duration here" if cap < highest else ""
    remedy = f"Build with --max-duration {cap:g} --segment to cut them{other_way}."
    return about_rows("duration_cap", long, f"over {cap:g} s", remedy, f"No clip is over {cap:g} s.")


def _listed_durations(rows: pl.DataFrame) -> Finding:
    is_right = ((pl.col("duration") - pl.col("listed_duration")).abs() <= _DURATION_SLACK_SECONDS).fill_null(False)
    wrong = rows.filter(pl.col("audio_note").is_null(), ~is_right)
    remedy = "The measured duration is used."
    passed = "The listed durations match the audio."
    return about_rows("listed_duration", wrong, "with a wrong or no duration", remedy, passed, "warning")


def _policies(rows: pl.DataFrame) -> Finding:
    named = rows.select("language", "label_policy").drop_nulls("label_policy").unique().sort("label_policy")
    if len(mixed := named.filter(pl.col("language").is_duplicated())["label_policy"]):
        message = f"The labels of one language follow several policies: {name_some(mixed)}."
        return Finding("label_policy", "warning", len(mixed), message, "Make sure that their conventions agree.")
    if rows["label_policy"].has_nulls():
        return Finding("label_policy", "not_checked", 0, "Some rows name no label policy. Labels are used as they are.")
    names = " or ".join(named["label_policy"].unique(maintain_order=True))
    return Finding("label_policy", "passed", 0, f"Every label is under {names}.")


def _schedule(settings: Settings) -> Finding:
    peak, floor = settings.learning_rate, settings.min_learning_rate
    if floor > peak:
        message = f"The lowest learning rate, {floor:g}, is above the peak, {peak:g}."
        return Finding("schedule", "failed", 1, message, "Lower --min-learning-rate.")
    if settings.warmup_steps >= settings.steps:
        message = f"The {settings.warmup_steps:,} warm-up steps leave nothing of the {settings.steps:,} steps."
        return Finding("schedule", "failed", 1, message, "Lower --warmup-steps.")
    message = f"{settings.steps:,} steps at {peak:g}, {settings.schedule}, with {settings.warmup_steps:,} to warm up."
    return Finding("schedule", "passed", 0, message)


def _between_splits(rows: pl.DataFrame) -> list[Finding]:
    clips = rows.with_columns(key=speaker_keys(rows["speaker"])).with_columns(pl.col("speaker").first().over("key"))
    checks = [leakage.speaker_overlap, leakage.audio_overlap, leakage.text_overlap]
    checks += [leakage.source_split_leak] if clips["source_split"].is_not_null().any() else []
    findings = [check(clips.with_columns(source_file=pl.col("split"))) for check in checks]
    return [replace(one, remedy=f"{one.remedy} {_ALLOW_LEAK}") if one.status == "failed" else one for one in findings]


def _hours(rows: pl.DataFrame) -> str:
    return f"{float(rows['duration'].sum()) / 3600:,.2f} h"
