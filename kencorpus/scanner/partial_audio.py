"""Reads the part of a truncated clip that is there. It is only for listening, and no build uses it."""

from typing import Any

from kencorpus.audio.conversion import as_floats
from kencorpus.audio.decoding import decode
from kencorpus.audio.gathering import Selection
from kencorpus.audio.sound import MAX_RECORDING_SECONDS, SAMPLE_RATE, AudioFault, Floats, Sound
from kencorpus.ledgers.schema import LOCATOR
from kencorpus.scanner.units import Request, payloads


def partial_samples(row: dict[str, Any]) -> Floats | None:
    """The samples of a row of a clip table, at 16 kHz. It is None if none of them can be decoded."""
    if not row["audio_file"] or (sound := _recording(row)) is None:
        return None
    start = round((row["span_start"] or 0) * SAMPLE_RATE)
    end = round(min(row["span_end"] or sound.seconds, sound.seconds) * SAMPLE_RATE)
    return as_floats(sound.at_16_khz[start:end]) if start < end else None


def _recording(row: dict[str, Any]) -> Sound | None:
    request = Request(key=row["id"], **{name: row[name] for name in LOCATOR})
    for payload, _ in payloads([request], unreadable={}):
        try:
            return decode(payload, MAX_RECORDING_SECONDS, Selection(row["audio_channel"]))
        except AudioFault as fault:
            return fault.partial_sound
    return None
