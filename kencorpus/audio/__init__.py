"""Decoding by content, measuring, and converting to 16 kHz mono. Nothing here needs Polars, so workers start fast."""

from kencorpus.audio.conversion import AUDIO_SUFFIXES, is_audio_name, load
from kencorpus.audio.sound import SAMPLE_RATE, AudioFault, Sound

__all__ = ["AUDIO_SUFFIXES", "SAMPLE_RATE", "AudioFault", "Sound", "is_audio_name", "load"]
