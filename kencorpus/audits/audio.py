"""Faults in sound, from what the scan measured."""

import polars as pl

from kencorpus.audio import SAMPLE_RATE
from kencorpus.audits.shares import percent, seconds
from kencorpus.audits.subject import Subject
from kencorpus.audits.verdicts import commonest, judged, unchecked
from kencorpus.errors import counted
from kencorpus.ledgers.reasons import CONFLICTING_LABELS
from kencorpus.reports import Finding
from kencorpus.schema import RECORDING

_CLIPPED_SHARE = 0.01
_QUIET_RMS_DB = -55
_DURATION_SLACK_SECONDS = 0.5


def audio_findings(subject: Subject) -> list[Finding]:
    checks = (conflicting_labels, sample_rates, channels, clipping, low_level, listed_durations)
    if subject.heard.is_empty():
        why = "No audio could be read."
        return [audio_faults(subject), *(unchecked(check.__name__, why) for check in checks)]
    return [audio_faults(subject), *(check(subject) for check in checks)]


def audio_faults(subject: Subject) -> Finding:
    """Counts the rows still present whose audio is missing, undecodable, cut short or silent."""
    rows = subject.present.drop_nulls("audio_fault").select("id", "split", fault="audio_fault", cause="audio_note")
    if subject.is_text_only:
        why = f"None of the audio is here, so a build keeps no clip. For one, {rows['cause'].first()!s}."
        remedy = "Fetch the audio, or mend the paths: a relative one starts at its list's folder."
        return unchecked("audio_faults", why if rows.height else "No audio could be read.", remedy)
    return judged(
        "audio_faults",
        rows.height,
        rows,
        found=f"{counted(rows.height, 'clip')} with no usable audio: {commonest(rows['fault'])}.",
        remedy="A build drops them, on record. If many are missing, the download is not complete.",
        clear="Every clip decodes.",
    )


def conflicting_labels(subject: Subject) -> Finding:
    """Counts the recordings that have two labels, between which nobody has decided."""
    disputed = subject.entries.filter(reason=CONFLICTING_LABELS)["id"]
    rows = subject.rows.filter(pl.col("id").is_in(disputed.implode())).with_row_index("row")
    rows = rows.with_columns(recording=pl.col("row").min().over(RECORDING).rank("dense")).sort("recording", "row")
    count = rows["recording"].n_unique()
    return judged(
        CONFLICTING_LABELS,
        count,
        rows.select("recording", "id", "split", "text"),
        found=f"{counted(count, 'recording')} with different labels on {counted(rows.height, 'clip')}.",
        remedy="Settle them in `kencorpus review`, or try --check-labels. Until then a build keeps them out of train.",
        clear="No recording was found under two labels.",
    )


def sample_rates(subject: Subject) -> Finding:
    """Counts the clips recorded at under 16 kHz."""
    rows = subject.heard
    low = rows.filter(pl.col("sample_rate") < SAMPLE_RATE)
    rates = pl.format("{} Hz", "sample_rate")
    return judged(
        "sample_rates",
        low.height,
        _by_format(rows, "sample_rate"),
        found=f"{counted(low.height, 'clip')} recorded at under 16 kHz: {commonest(low.select(rates).to_series())}.",
        remedy="Resampling cannot bring back the high frequencies. Expect worse scores on them, or on wideband speech.",
        clear=f"Recorded at {commonest(rows.select(rates).to_series())}.",
    )


def channels(subject: Subject) -> Finding:
    """Counts the clips of a finished manifest that are not mono. A build mixes a source's down."""
    several = subject.heard.filter(pl.col("channels") > 1).height
    mixed = f"{counted(several, 'clip')} with several channels, which a build mixes down."
    return judged(
        "channels",
        several if subject.stage == "final" else 0,
        _by_format(subject.heard, "channels"),
        found=f"{counted(several, 'clip')} with several channels, where models expect one.",
        remedy="A build mixes them down.",
        clear=mixed if several else "Every clip is mono.",
    )


def _by_format(rows: pl.DataFrame, column: str) -> pl.DataFrame:
    return rows.group_by(column).agg(clips=pl.len(), hours=seconds() / 3600, id=pl.col("id").first()).sort(column)


def clipping(subject: Subject) -> Finding:
    share = pl.col("clipped_share")
    rows = subject.heard.filter(share > _CLIPPED_SHARE).sort(-share, "id")
    return judged(
        "clipping",
        rows.height,
        rows.select("id", "split", "speaker", percent(share).alias("% clipped")),
        found=f"Over {_CLIPPED_SHARE:.0%} of samples are at full scale in {counted(rows.height, 'clip')}.",
        remedy="Listen to the worst. Distorted speech is still worth keeping if it can be understood.",
        clear="No clip is badly clipped.",
    )


def low_level(subject: Subject) -> Finding:
    rows = subject.heard.filter(pl.col("rms_db") < _QUIET_RMS_DB).sort("rms_db", "id")
    return judged(
        "low_level",
        rows.height,
        rows.select("id", "split", "speaker", "rms_db", "peak_db"),
        found=f"The level is under {_QUIET_RMS_DB} dB in {counted(rows.height, 'clip')}.",
        remedy="Listen to the quietest, which may hold no speech.",
        clear="No clip is very quiet.",
    )


def listed_durations(subject: Subject) -> Finding:
    """Counts the clips whose length is not what their list says."""
    rows = subject.heard.drop_nulls("listed_duration")
    if rows.is_empty():
        return unchecked("listed_durations", "The source lists no durations.")
    error = (pl.col("listed_duration") - pl.col("duration")).abs()
    wrong = rows.filter(error > _DURATION_SLACK_SECONDS).sort(-error, "id")
    return judged(
        "listed_durations",
        wrong.height,
        wrong.select("id", "split", listed="listed_duration", measured="duration", source_file="source_file"),
        found=f"The listed duration is out by over {_DURATION_SLACK_SECONDS} s for {counted(wrong.height, 'clip')}.",
        remedy="A build writes the measured one. A clip far shorter than listed may have lost words.",
        clear=f"The listed duration of {counted(rows.height, 'clip')} matches the audio.",
    )
