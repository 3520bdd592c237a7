"""The preflight's checks of the data alone, which apply to any family of models."""

import math
from collections.abc import Callable
from dataclasses import replace

import polars as pl

from kencorpus.audits import leakage
from kencorpus.errors import InputError, counted, name_some
from kencorpus.ledgers.schema import TRAIN
from kencorpus.ledgers.traits import speaker_keys
from kencorpus.models.batches import language_shares
from kencorpus.models.data import TrainingData
from kencorpus.models.lineage import Lineage, allowing_leak
from kencorpus.models.rerun import Command
from kencorpus.models.settings import Settings
from kencorpus.normalizers import find_markers
from kencorpus.reports import Finding, Status
from kencorpus.reports.terminal import format_duration

_DURATION_SLACK_SECONDS = 0.1
# For each leak between splits: what fixes it, and the options of the build that does so.
_LEAK_FIXES: dict[str, tuple[str, dict[str, bool]]] = {
    "speaker_overlap": ("make new splits that share no speaker (this changes the test set)", {"resplit": True}),
    "audio_overlap": ("keep each recording in only one split", {}),
    "text_overlap": ("drop the training rows that have a held-out label", {"disjoint_prompts": True}),
}
_MISSING_FOR_A_CHECK = {
    "speaker_overlap": "Add a speaker key to every row of the manifests",
    "audio_overlap": "Copy the missing audio to this machine",
}


def check_rows(data: TrainingData, settings: Settings, allow_markers: bool, command: Command) -> list[Finding]:
    rows = data.rows("text", "duration", "listed_duration", "audio_fault", "audio_note", "language", "label_policy")
    blank = rows.filter(pl.col("text").fill_null("").str.strip_chars() == "")
    sizes = (
        f"{split.name} has {counted(split.rows.height, 'row')} ({format_duration(split.seconds)})"
        for split in data.used
    )
    drop_them = _fix("drop those rows", command, settings)
    return [
        Finding("manifests", "passed", 0, f"{' and '.join(sizes).capitalize()}."),
        check_audio(rows, drop_them),
        about_rows("labels", blank, "The label is empty", drop_them, "Every row has a label."),
        _markers(rows, allow_markers, command, settings),
        _cap(rows, command, settings),
        _listed_durations(rows),
        _policies(rows, command, settings),
        _schedule(settings, command),
    ]


def check_leaks(data: TrainingData, lineage: Lineage, settings: Settings, command: Command) -> list[Finding]:
    """Leaks between the splits, and from what earlier stages trained on into the rows held out now."""
    rows = pl.concat(split.rows for split in (*data.used, *data.held_out))
    held_out = rows.filter(pl.col("split") != TRAIN)
    earlier = lineage.leaks(held_out, data.train.workspace, command) if lineage.stages else []
    return [*(replace(one, remedy=_leak_remedy(one, command, settings)) for one in _between_splits(rows)), *earlier]


def check_languages(data: TrainingData, settings: Settings, command: Command) -> list[Finding]:
    """How the training audio will be shared out, if there is more than one language or a weight was given."""
    try:
        shares = language_shares(data.train.clips, settings)
    except InputError as error:
        equal = dict.fromkeys(sorted({clip.language for clip in data.train.clips}), 1)
        remedy = f"To give each language an equal share, run {command.text(language_shares=equal)}."
        return [Finding("language_shares", "failed", 1, str(error), remedy)]
    if len(shares) == 1 and settings.language_temperature:
        message = f"Every training row's language is {next(iter(shares))}, so --language-temperature changes nothing."
        remedy = f"If the rows are in several languages, add a language key to each, and then run {command.text()}."
        return [Finding("language_shares", "warning", 1, message, remedy)]
    listed = ", ".join(f"{share:.1%} {language}" for language, share in shares.items())
    return [Finding("language_shares", "passed", 0, f"The training audio will be {listed}.")] if len(shares) > 1 else []


def choose_prompt(
    data: TrainingData, asked: str | None, known_as: Callable[[str | None], str], command: Command
) -> tuple[str, Finding]:
    """The one prompt of a run. `known_as` gives the model's name for a prompt, or its default for None."""
    named = [asked] if asked else data.rows("prompt")["prompt"].drop_nulls().unique().to_list()
    try:
        prompts = sorted(set(map(known_as, named or [None])))
    except InputError as error:
        remedy = f"Put your choice in place of PROMPT, and run {command.text(prompt='PROMPT')}."
        return "", Finding("prompt", "failed", 1, str(error), remedy)
    if len(prompts) > 1:
        message = f"The rows name {len(prompts)} prompts ({name_some(prompts)}), but a run can use only one."
        remedy = f"To use {prompts[0]} for every row, run {command.text(prompt=prompts[0])}."
        return "", Finding("prompt", "failed", len(prompts), message, remedy)
    return prompts[0], Finding("prompt", "passed", 0, f"Every row gets the language prompt {prompts[0]}.")


def allowed(findings: list[Finding], reason: str | None) -> list[Finding]:
    """With a reason, each failure becomes a warning that states it."""
    if not (reason and reason.strip()):
        return findings
    note = f"Allowed: {reason.strip()}"
    return [replace(one, status="warning", remedy=note) if one.status == "failed" else one for one in findings]


def about_rows(
    code: str, rows: pl.DataFrame, fault: str, remedy: str, passed: str, status: Status = "failed"
) -> Finding:
    """A finding that starts with `fault`, and names the `rows` by `id`, each with its `detail` if it has one."""
    if rows.is_empty():
        return Finding(code, "passed", 0, passed)
    names = rows["id"] + (" (" + rows["detail"] + ")" if "detail" in rows else "")
    message = f"{fault} in {counted(rows.height, 'row')}: {name_some(names, 3)}."
    return Finding(code, status, rows.height, message, remedy, rows)


def check_audio(rows: pl.DataFrame, remedy: str) -> Finding:
    faulty = rows.filter(pl.col("audio_fault") != "silent_audio").with_columns(detail="audio_note")
    remedy = f"Check the paths first: a relative path is read from the manifest's folder. {remedy}"
    passed = "Every clip is present and can be decoded."
    return about_rows("audio", faulty, "The audio is missing or unusable", remedy, passed)


def _fix(effect: str, command: Command, settings: Settings, **options: bool) -> str:
    """A remedy that makes a new build, or one that the user does by hand where no build can be made."""
    if commands := command.rebuild(settings.max_duration, **options):
        return f"To {effect}, run {commands}."
    return f"Edit the manifests to {effect}, and then run {command.text()}."


def _markers(rows: pl.DataFrame, allow: bool, command: Command, settings: Settings) -> Finding:
    marked = rows.with_columns(detail=find_markers(rows["text"]).list.unique(maintain_order=True).list.join(" "))
    remove = _fix("remove the markers", command, settings, keep_policy=False)
    remedy = f"{remove} To train with them, run {command.text(allow_markers=True)}."
    fault = "The model would learn to write markers. They are"
    finding = about_rows("markers", marked.filter(pl.col("detail") != ""), fault, remedy, "No label has a marker.")
    return allowed([finding], "--allow-markers was given." if allow else None)[0]


def _cap(rows: pl.DataFrame, command: Command, settings: Settings) -> Finding:
    cap = settings.max_duration
    long = rows.filter(pl.col("duration") > cap).with_columns(detail=pl.format("{} s", pl.col("duration").round(2)))
    remedies = [_fix("drop those rows", command, settings)]
    if commands := command.rebuild(cap, segment=True):
        remedies.append(f"To cut them into pieces, which needs the align extra, run {commands}.")
    if (longest := math.ceil(max(long["duration"], default=0))) <= settings.LONGEST_CLIP:
        remedies.append(f"To keep them whole, which needs more GPU memory, run {command.text(max_duration=longest)}.")
    fault = f"The clip is longer than {cap:g} s"
    return about_rows("duration_cap", long, fault, " ".join(remedies), f"No clip is longer than {cap:g} s.")


def _listed_durations(rows: pl.DataFrame) -> Finding:
    is_right = ((pl.col("duration") - pl.col("listed_duration")).abs() <= _DURATION_SLACK_SECONDS).fill_null(False)
    wrong = rows.filter(pl.col("audio_note").is_null(), ~is_right)
    fault = "Training will use the measured duration, because the listed one is wrong or missing"
    return about_rows("listed_duration", wrong, fault, "", "The listed durations match the audio.", "warning")


def _policies(rows: pl.DataFrame, command: Command, settings: Settings) -> Finding:
    named = rows.select("language", "label_policy").drop_nulls("label_policy").unique().sort("label_policy")
    if len(mixed := named.filter(pl.col("language").is_duplicated())["label_policy"]):
        message = f"The labels of one language were made by several policies: {name_some(mixed)}."
        remedy = _fix("label every row with one policy", command, settings, keep_policy=False)
        return Finding("label_policy", "warning", len(mixed), message, remedy)
    if rows["label_policy"].has_nulls():
        message = "Some rows do not say which policy made their label. The labels are used as they are."
        return Finding("label_policy", "not_checked", 0, message)
    names = " or ".join(named["label_policy"].unique(maintain_order=True))
    return Finding("label_policy", "passed", 0, f"Every label was made by the policy {names}.")


def _schedule(settings: Settings, command: Command) -> Finding:
    peak, floor = settings.learning_rate, settings.min_learning_rate
    warmup, steps = counted(settings.warmup_steps, "step"), counted(settings.steps, "step")
    if floor > peak:
        message = f"The lowest learning rate, {floor:g}, is above the peak rate, {peak:g}."
        remedy = f"To let the rate fall to zero, run {command.text(min_learning_rate=None)}."
        return Finding("schedule", "failed", 1, message, remedy)
    if settings.warmup_steps >= settings.steps:
        message = f"The warm-up takes {warmup}, but the whole run has only {steps}."
        remedy = f"To use the default warm-up, run {command.text(warmup_steps=None)}."
        return Finding("schedule", "failed", 1, message, remedy)
    message = f"The run has {steps}. The learning rate reaches {peak:g} after {warmup} ({settings.schedule} schedule)."
    return Finding("schedule", "passed", 0, message)


def _between_splits(rows: pl.DataFrame) -> list[Finding]:
    clips = rows.with_columns(key=speaker_keys(rows["speaker"])).with_columns(pl.col("speaker").first().over("key"))
    checks = [leakage.speaker_overlap, leakage.audio_overlap, leakage.text_overlap]
    checks += [leakage.source_split_leak] if clips["source_split"].is_not_null().any() else []
    return [check(clips.with_columns(source_file=pl.col("split"))) for check in checks]


def _leak_remedy(finding: Finding, command: Command, settings: Settings) -> str:
    """The audit's own remedies are for a build, so they do not fit here."""
    if finding.status == "passed":
        return ""
    if finding.status == "not_checked":
        step = _MISSING_FOR_A_CHECK.get(finding.code)
        return f"{step}, and then run {command.text()}." if step else ""
    if finding.code == "source_split_leak":
        remedy = f"Move each of those rows to the manifest that its source_split names, and then run {command.text()}."
    else:
        effect, options = _LEAK_FIXES[finding.code]
        remedy = _fix(effect, command, settings, **options)
    return f"{remedy} {allowing_leak(command)}" if finding.status == "failed" else remedy
