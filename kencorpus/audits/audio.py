"""Checks of the audio, from what the scan measured: faults, formats, levels, and clips with little speech."""

from typing import NamedTuple

import polars as pl

from kencorpus.audio import SAMPLE_RATE
from kencorpus.audits.audit_data import AuditData, percent, seconds
from kencorpus.audits.remedies import BUILD, LISTEN, build_with
from kencorpus.errors import counted, name_some
from kencorpus.ledgers.decisions import CONFLICTING_LABELS
from kencorpus.ledgers.schema import RECORDING
from kencorpus.reports import Finding
from kencorpus.reports.findings import check_result, commonest, not_checked

_MEASURES = ("snr_db", "speech_share", "bandwidth_hz")
_LEAST_SNR_DB = 3
_LEAST_SPEECH_SHARE = 0.2
_TELEPHONE_HZ = 5000  # 4 kHz, and what a resampler lets through above it
_TELEPHONE_RATE = 8000
_FEWEST_CLIPS_OF_A_SPEAKER = 3

# A word that is cut out tightly has no pause in which to measure the noise.
_HAS_NO_SPEECH = (pl.col("snr_db") < _LEAST_SNR_DB) & (pl.col("duration") >= 1)


class _Symptom(NamedTuple):
    holds: pl.Expr
    measure: str  # lowest in the worst clips
    meaning: str
    remedy: str
    passed: str


_LISTEN_TO_THE_WORST = f"To listen to the worst clips, run {LISTEN}."


def _listen_or_drop(rule: str) -> str:
    command = build_with(f'--drop "{rule} AND duration >= 1"')
    return f"{_LISTEN_TO_THE_WORST} To drop all such clips from every split, run {command}."


SYMPTOMS = {
    "no_speech": _Symptom(
        _HAS_NO_SPEECH,
        "snr_db",
        "no speech stands out from noise or hum",
        f"The microphone may have failed. {_listen_or_drop(f'no_speech=snr_db < {_LEAST_SNR_DB}')}",
        "No clip was found to contain only noise or hum.",
    ),
    "mostly_silent": _Symptom(
        (pl.col("speech_share") < _LEAST_SPEECH_SHARE) & (pl.col("duration") >= 1) & ~_HAS_NO_SPEECH,
        "speech_share",
        f"under {_LEAST_SPEECH_SHARE:.0%} of the audio is speech",
        "The recorder may have been left running. "
        + _listen_or_drop(f"mostly_silent=speech_share < {_LEAST_SPEECH_SHARE}"),
        "No clip is mostly silence.",
    ),
    "narrow_band": _Symptom(
        (pl.col("bandwidth_hz") < _TELEPHONE_HZ) & (pl.col("sample_rate") > _TELEPHONE_RATE) & ~_HAS_NO_SPEECH,
        "bandwidth_hz",
        "the audio has only the frequencies of a telephone call, although its sample rate is higher",
        "These clips probably went through a telephone line or a low sample rate, and a model may do worse on them. "
        + _LISTEN_TO_THE_WORST,
        "No clip with a sample rate over 8 kHz is limited to the frequencies of a telephone call.",
    ),
}

_DROP_LOW_RATES = f'--drop "low_sample_rate=sample_rate < {SAMPLE_RATE}"'
_CLIPPED_SHARE = 0.01
_QUIET_RMS_DB = -55
_DURATION_SLACK_SECONDS = 0.5


def audio_findings(data: AuditData) -> list[Finding]:
    checks = (_conflicting_labels, _sample_rates, _channels, _clipping, _low_level, _listed_durations)
    if data.decoded.is_empty():
        findings = [not_checked(check.__name__.lstrip("_"), "No audio could be read.") for check in checks]
    else:
        findings = [check(data) for check in checks]
    return [_audio_faults(data), *findings, *_speech_findings(data.decoded)]


def _audio_faults(data: AuditData) -> Finding:
    """Counts the rows still present whose audio is missing, undecodable, cut short or silent."""
    rows = data.present.drop_nulls("audio_fault").select("id", "split", fault="audio_fault", cause="audio_note")
    if data.is_text_only:
        example = f" For example, {rows['cause'].first()!s}." if rows.height else ""
        remedy = (
            "Fetch the audio, or correct the paths in the list. A relative path starts at the folder of its list. "
            "Then run `kencorpus audit SOURCE` again."
        )
        message = f"None of the audio was found, so a build would drop every clip.{example}"
        return Finding("audio_faults", "failed", data.present.height, message, remedy, rows)
    return check_result(
        "audio_faults",
        rows,
        found=f"Found {counted(rows.height, 'clip')} with no usable audio: {commonest(rows['fault'])}.",
        remedy=f"If many files are missing, finish the download first. To drop the faulty clips, run {BUILD}.",
        passed="Every clip can be decoded.",
    )


def _conflicting_labels(data: AuditData) -> Finding:
    """Counts the recordings that have two different labels, where nobody has chosen the right one."""
    disputed = data.entries.filter(reason=CONFLICTING_LABELS)["id"]
    rows = data.rows.filter(pl.col("id").is_in(disputed.implode())).with_row_index("row")
    rows = rows.with_columns(recording=pl.col("row").min().over(RECORDING).rank("dense")).sort("recording", "row")
    count = rows["recording"].n_unique()
    return check_result(
        CONFLICTING_LABELS,
        rows.select("recording", "id", "split", "text"),
        count=count,
        found=f"Found {counted(count, 'recording')} with different labels, in {counted(rows.height, 'clip')}.",
        remedy=(
            "If a recording has two labels, a build drops it from train until someone chooses the right label. "
            f"To choose, run {LISTEN}."
        ),
        passed="No recording was found with two different labels.",
    )


def _sample_rates(data: AuditData) -> Finding:
    """Counts the clips recorded at under 16 kHz."""
    rows = data.decoded
    low = rows.filter(pl.col("sample_rate") < SAMPLE_RATE)
    rates = pl.format("{} Hz", "sample_rate")
    low_rates = commonest(low.select(rates).to_series())
    return check_result(
        "sample_rates",
        _by_format(rows, "sample_rate"),
        count=low.height,
        found=f"Found {counted(low.height, 'clip')} recorded at under 16 kHz: {low_rates}.",
        remedy=(
            "These clips lack the high frequencies, which resampling cannot add. Keep the clips if the model must "
            f"work on such audio. To drop them from every split, run {build_with(_DROP_LOW_RATES)}."
        ),
        passed=f"The clips were recorded at {commonest(rows.select(rates).to_series())}.",
    )


def _channels(data: AuditData) -> Finding:
    """Counts the clips of a finished manifest that are not mono. A build mixes a source's down."""
    several = data.decoded.filter(pl.col("channels") > 1).height
    mixed = f"Found {counted(several, 'clip')} with several channels. A build converts such clips to mono."
    return check_result(
        "channels",
        _by_format(data.decoded, "channels"),
        count=several if data.stage == "final" else 0,
        found=f"Found {counted(several, 'clip')} with several channels, but models expect mono audio.",
        remedy=f"To convert the clips to mono, run {BUILD}.",
        passed=mixed if several else "Every clip is mono.",
    )


def _clipping(data: AuditData) -> Finding:
    share = pl.col("clipped_share")
    rows = data.decoded.filter(share > _CLIPPED_SHARE).sort(-share, "id")
    return check_result(
        "clipping",
        rows.select("id", "split", "speaker", percent(share).alias("% clipped")),
        found=f"In {counted(rows.height, 'clip')}, over {_CLIPPED_SHARE:.0%} of the samples are clipped.",
        remedy=f"Distorted speech is worth keeping if it can be understood. {_LISTEN_TO_THE_WORST}",
        passed=f"No clip has clipping in over {_CLIPPED_SHARE:.0%} of its samples.",
    )


def _low_level(data: AuditData) -> Finding:
    rows = data.decoded.filter(pl.col("rms_db") < _QUIET_RMS_DB).sort("rms_db", "id")
    return check_result(
        "low_level",
        rows.select("id", "split", "speaker", "rms_db", "peak_db"),
        found=f"Found {counted(rows.height, 'very quiet clip')}, with a level under {_QUIET_RMS_DB} dB.",
        remedy=f"A very quiet clip may have no speech. {_LISTEN_TO_THE_WORST}",
        passed="No clip is very quiet.",
    )


def _listed_durations(data: AuditData) -> Finding:
    """Counts the clips whose length is not what their list says."""
    rows = data.decoded.drop_nulls("listed_duration")
    if rows.is_empty():
        return not_checked("listed_durations", "The source lists no durations.")
    error = (pl.col("listed_duration") - pl.col("duration")).abs()
    wrong = rows.filter(error > _DURATION_SLACK_SECONDS).sort(-error, "id")
    return check_result(
        "listed_durations",
        wrong.select("id", "split", listed="listed_duration", measured="duration", source_file="source_file"),
        found=f"The listed duration is wrong by over {_DURATION_SLACK_SECONDS} s for {counted(wrong.height, 'clip')}.",
        remedy=(
            "A build writes the measured duration. But a clip that is much shorter than listed may lack some words. "
            f"{_LISTEN_TO_THE_WORST}"
        ),
        passed=f"The listed duration of {counted(rows.height, 'clip')} matches the audio.",
    )


def _speech_findings(decoded: pl.DataFrame) -> list[Finding]:
    """One finding for each symptom, and one that sums the measures up by speaker."""
    rows = decoded.drop_nulls("snr_db")
    if rows.is_empty():
        why = (
            "This was not measured. The audio is absent, is shorter than 0.25 s, or was scanned by an earlier release."
        )
        return [not_checked(code, why) for code in (*SYMPTOMS, "sound_by_speaker")]
    return [*(_symptom_finding(rows, code, symptom) for code, symptom in SYMPTOMS.items()), _by_speaker(rows)]


def _symptom_finding(rows: pl.DataFrame, code: str, symptom: _Symptom) -> Finding:
    found = rows.filter(symptom.holds).sort(symptom.measure, "id")
    return check_result(
        code,
        found.select("id", "split", "speaker", *_MEASURES, "rms_db"),
        found=f"In {counted(found.height, 'clip')}, {symptom.meaning}.",
        remedy=symptom.remedy,
        passed=symptom.passed,
    )


def _by_speaker(rows: pl.DataFrame) -> Finding:
    """Counts the speakers with a symptom in most of their clips. The evidence has every speaker's medians."""
    is_flagged = pl.any_horizontal(symptom.holds for symptom in SYMPTOMS.values())
    speakers = rows.drop_nulls("speaker").group_by("speaker")
    totals = speakers.agg(
        pl.len().alias("clips"),
        is_flagged.sum().alias("flagged"),
        pl.col(_MEASURES).median().round(2),
        pl.col("id").sort_by(~is_flagged, "snr_db", "id").first(),
    ).sort(-pl.col("flagged").cast(pl.Int64) / pl.col("clips"), "snr_db", "speaker")
    if totals.is_empty():
        return not_checked("sound_by_speaker", "No clip has a speaker id.")
    poor = totals.filter(pl.col("clips") >= _FEWEST_CLIPS_OF_A_SPEAKER, 2 * pl.col("flagged") > pl.col("clips"))
    lowest, highest = totals.select(low=pl.col("snr_db").min(), high=pl.col("snr_db").max()).row(0)
    return check_result(
        "sound_by_speaker",
        pl.concat([poor, totals.join(poor, on="speaker", how="anti", maintain_order="left")]),
        count=poor.height,
        found=f"Most clips of {counted(poor.height, 'speaker')} sound faulty: {name_some(poor['speaker'], 3)}.",
        remedy=f"The cause is probably a microphone or a telephone line. To listen to examples, run {LISTEN}.",
        passed=f"The speakers' median signal-to-noise ratios (snr_db) are from {lowest:.0f} to {highest:.0f} dB.",
    )


def _by_format(rows: pl.DataFrame, column: str) -> pl.DataFrame:
    return rows.group_by(column).agg(clips=pl.len(), hours=seconds() / 3600, id=pl.col("id").first()).sort(column)
