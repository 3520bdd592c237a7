"""Checks of the audio, from what the scan measured: faults, formats, levels, and clips with little speech."""

from typing import NamedTuple

import polars as pl

from kencorpus.audio import SAMPLE_RATE
from kencorpus.audits.audit_data import AuditData, percent, seconds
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


SYMPTOMS = {
    "no_speech": _Symptom(
        _HAS_NO_SPEECH,
        "snr_db",
        "no speech stands out from noise or hum",
        "Listen to them. A very low rms_db means a dead microphone. A rule on snr_db drops them.",
        "Something stands out from the noise in every clip.",
    ),
    "mostly_silent": _Symptom(
        (pl.col("speech_share") < _LEAST_SPEECH_SHARE) & (pl.col("duration") >= 1) & ~_HAS_NO_SPEECH,
        "speech_share",
        f"under {_LEAST_SPEECH_SHARE:.0%} of the audio is speech",
        "Listen to them: a recorder may have been left running, or have failed. A rule on speech_share drops them.",
        "No clip is mostly silence.",
    ),
    "narrow_band": _Symptom(
        (pl.col("bandwidth_hz") < _TELEPHONE_HZ) & (pl.col("sample_rate") > _TELEPHONE_RATE) & ~_HAS_NO_SPEECH,
        "bandwidth_hz",
        "the audio has only the telephone band, under a higher sample rate",
        "They went through a telephone or a low rate. Score them apart with --by bandwidth_hz.",
        "No clip has only the telephone band under a higher sample rate.",
    ),
}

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
        why = f"None of the audio is here, so a build keeps no clip. For one, {rows['cause'].first()!s}."
        remedy = "Fetch the audio, or mend the paths: a relative one starts at its list's folder."
        return not_checked("audio_faults", why if rows.height else "No audio could be read.", remedy)
    return check_result(
        "audio_faults",
        rows,
        found=f"{counted(rows.height, 'clip')} with no usable audio: {commonest(rows['fault'])}.",
        remedy="A build drops them, on record. If many are missing, the download is not complete.",
        passed="Every clip decodes.",
    )


def _conflicting_labels(data: AuditData) -> Finding:
    """Counts the recordings that have two labels, between which nobody has decided."""
    disputed = data.entries.filter(reason=CONFLICTING_LABELS)["id"]
    rows = data.rows.filter(pl.col("id").is_in(disputed.implode())).with_row_index("row")
    rows = rows.with_columns(recording=pl.col("row").min().over(RECORDING).rank("dense")).sort("recording", "row")
    count = rows["recording"].n_unique()
    return check_result(
        CONFLICTING_LABELS,
        rows.select("recording", "id", "split", "text"),
        count=count,
        found=f"{counted(count, 'recording')} with different labels on {counted(rows.height, 'clip')}.",
        remedy="Settle them in `kencorpus review`, or try --check-labels. Until then a build keeps them out of train.",
        passed="No recording was found under two labels.",
    )


def _sample_rates(data: AuditData) -> Finding:
    """Counts the clips recorded at under 16 kHz."""
    rows = data.decoded
    low = rows.filter(pl.col("sample_rate") < SAMPLE_RATE)
    rates = pl.format("{} Hz", "sample_rate")
    return check_result(
        "sample_rates",
        _by_format(rows, "sample_rate"),
        count=low.height,
        found=f"{counted(low.height, 'clip')} recorded at under 16 kHz: {commonest(low.select(rates).to_series())}.",
        remedy="Resampling cannot bring back the high frequencies. Expect worse scores on them, or on wideband speech.",
        passed=f"Recorded at {commonest(rows.select(rates).to_series())}.",
    )


def _channels(data: AuditData) -> Finding:
    """Counts the clips of a finished manifest that are not mono. A build mixes a source's down."""
    several = data.decoded.filter(pl.col("channels") > 1).height
    mixed = f"{counted(several, 'clip')} with several channels, which a build mixes down."
    return check_result(
        "channels",
        _by_format(data.decoded, "channels"),
        count=several if data.stage == "final" else 0,
        found=f"{counted(several, 'clip')} with several channels, where models expect one.",
        remedy="A build mixes them down.",
        passed=mixed if several else "Every clip is mono.",
    )


def _clipping(data: AuditData) -> Finding:
    share = pl.col("clipped_share")
    rows = data.decoded.filter(share > _CLIPPED_SHARE).sort(-share, "id")
    return check_result(
        "clipping",
        rows.select("id", "split", "speaker", percent(share).alias("% clipped")),
        found=f"Over {_CLIPPED_SHARE:.0%} of samples are at full scale in {counted(rows.height, 'clip')}.",
        remedy="Listen to the worst. Distorted speech is still worth keeping if it can be understood.",
        passed="No clip is badly clipped.",
    )


def _low_level(data: AuditData) -> Finding:
    rows = data.decoded.filter(pl.col("rms_db") < _QUIET_RMS_DB).sort("rms_db", "id")
    return check_result(
        "low_level",
        rows.select("id", "split", "speaker", "rms_db", "peak_db"),
        found=f"The level is under {_QUIET_RMS_DB} dB in {counted(rows.height, 'clip')}.",
        remedy="Listen to the quietest, which may hold no speech.",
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
        found=f"The listed duration is out by over {_DURATION_SLACK_SECONDS} s for {counted(wrong.height, 'clip')}.",
        remedy="A build writes the measured one. A clip far shorter than listed may have lost words.",
        passed=f"The listed duration of {counted(rows.height, 'clip')} matches the audio.",
    )


def _speech_findings(decoded: pl.DataFrame) -> list[Finding]:
    """One finding for each symptom, and one that sums the measures up by speaker."""
    rows = decoded.drop_nulls("snr_db")
    if rows.is_empty():
        why = "No clip has this measure: there is no audio, or it is under 0.25 s, or an earlier release scanned it."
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
        totals,
        count=poor.height,
        found=f"Most clips of {counted(poor.height, 'speaker')} sound faulty: {name_some(poor['speaker'], 3)}.",
        remedy="The cause is likely their microphone or line. Listen to one clip of each.",
        passed=f"Speakers' median snr_db runs from {lowest:.0f} to {highest:.0f}.",
    )


def _by_format(rows: pl.DataFrame, column: str) -> pl.DataFrame:
    return rows.group_by(column).agg(clips=pl.len(), hours=seconds() / 3600, id=pl.col("id").first()).sort(column)
