"""Audio that may not end where its file says. It is kept, with a flag, unless its label shows that part is missing."""

from dataclasses import replace

from kencorpus.audio.sound import WAV_TAIL, Sound, cut_short

SHORT_ENDING = "short_ending"
OPEN_ENDING = "open_ending"

# These travel with a sound's repairs. The ledger has them as flags, since nothing was changed.
FLAGS = {
    WAV_TAIL: "the file goes on after the end that its header states, and that part was left out",
    SHORT_ENDING: "the file ends up to 0.13 s before its header says, as when a recorder loses its last buffer",
    OPEN_ENDING: "the file's last frame is cut, or is not marked as the last",
}

LOSSY_SLACK_SECONDS = 0.25  # encoder delay and padding
_RECORDER_BUFFER_SECONDS = 0.13  # 2,048 samples at 16 kHz


def noting(sound: Sound, reason: str) -> Sound:
    return sound if reason in sound.repairs else replace(sound, repairs=(*sound.repairs, reason))


def check_ending(sound: Sound, declared_seconds: float) -> Sound:
    """The sound, flagged if it lacks a recorder's last buffer. If it lacks more, it is truncated."""
    missing = declared_seconds - sound.seconds
    if missing <= 0:
        return sound
    if missing > min(_RECORDER_BUFFER_SECONDS, sound.seconds):
        raise cut_short(sound.seconds, declared_seconds)
    return noting(sound, SHORT_ENDING)
