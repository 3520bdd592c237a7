"""Clips that hold little speech, or little of its spectrum. They are flagged, and none is dropped."""

from typing import NamedTuple

import polars as pl

from kencorpus.audits.verdicts import judged, unchecked
from kencorpus.errors import counted, name_some
from kencorpus.reports import Finding

_MEASURES = ("snr_db", "speech_share", "bandwidth_hz")
_LEAST_SNR_DB = 3
_LEAST_SPEECH_SHARE = 0.2
_TELEPHONE_HZ = 5000  # 4 kHz, and what a resampler lets through above it
_TELEPHONE_RATE = 8000
_FEWEST_CLIPS_OF_A_SPEAKER = 3

# A word that is cut out tightly has no pause in which to hear the noise.
_HAS_NO_SPEECH = (pl.col("snr_db") < _LEAST_SNR_DB) & (pl.col("duration") >= 1)


class Symptom(NamedTuple):
    holds: pl.Expr
    measure: str  # lowest in the worst clips
    meaning: str
    remedy: str
    clear: str


SYMPTOMS = {
    "no_speech": Symptom(
        _HAS_NO_SPEECH,
        "snr_db",
        "no speech stands out from noise or hum",
        "Listen to them. A very low rms_db means a dead microphone. A rule on snr_db drops them.",
        "Something stands out from the noise in every clip.",
    ),
    "mostly_silent": Symptom(
        (pl.col("speech_share") < _LEAST_SPEECH_SHARE) & (pl.col("duration") >= 1) & ~_HAS_NO_SPEECH,
        "speech_share",
        f"under {_LEAST_SPEECH_SHARE:.0%} of the audio is speech",
        "Listen to them: a recorder may have been left running, or have failed. A rule on speech_share drops them.",
        "No clip is mostly silence.",
    ),
    "narrow_band": Symptom(
        (pl.col("bandwidth_hz") < _TELEPHONE_HZ) & (pl.col("sample_rate") > _TELEPHONE_RATE) & ~_HAS_NO_SPEECH,
        "bandwidth_hz",
        "the audio has only the telephone band, under a higher sample rate",
        "They went through a telephone or a low rate. Score them apart with --by bandwidth_hz.",
        "No clip has only the telephone band under a higher sample rate.",
    ),
}


def speech_findings(heard: pl.DataFrame) -> list[Finding]:
    """One finding for each symptom, and one that sums the measures up by speaker."""
    rows = heard.drop_nulls("snr_db")
    if rows.is_empty():
        why = "No clip has this measure: there is no audio, or it is under 0.25 s, or an earlier release scanned it."
        return [unchecked(code, why) for code in (*SYMPTOMS, "sound_by_speaker")]
    return [*(_finding(rows, code, symptom) for code, symptom in SYMPTOMS.items()), _by_speaker(rows)]


def _finding(rows: pl.DataFrame, code: str, symptom: Symptom) -> Finding:
    found = rows.filter(symptom.holds).sort(symptom.measure, "id")
    return judged(
        code,
        found.height,
        found.select("id", "split", "speaker", *_MEASURES, "rms_db"),
        found=f"In {counted(found.height, 'clip')}, {symptom.meaning}.",
        remedy=symptom.remedy,
        clear=symptom.clear,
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
        return unchecked("sound_by_speaker", "No clip has a speaker id.")
    poor = totals.filter(pl.col("clips") >= _FEWEST_CLIPS_OF_A_SPEAKER, 2 * pl.col("flagged") > pl.col("clips"))
    lowest, highest = totals.select(low=pl.col("snr_db").min(), high=pl.col("snr_db").max()).row(0)
    return judged(
        "sound_by_speaker",
        poor.height,
        totals,
        found=f"Most clips of {counted(poor.height, 'speaker')} sound faulty: {name_some(poor['speaker'], 3)}.",
        remedy="The cause is likely their microphone or line. Listen to one clip of each.",
        clear=f"Speakers' median snr_db runs from {lowest:.0f} to {highest:.0f}.",
    )
