"""Which files are taken for audio when nothing lists them. A listed file is decoded whatever its name."""

# fmt: off
AUDIO_SUFFIXES = (
    "wav", "flac", "mp3", "ogg", "oga", "opus", "m4a", "mp4", "aac", "webm", "aif", "aiff", "sph", "amr",
    "3gp", "3gpp", "aifc", "au", "awb", "caf", "mka", "nist", "rf64", "w64", "weba", "wma",
)
# fmt: on

_ENDINGS = tuple(f".{suffix}" for suffix in AUDIO_SUFFIXES)


def is_audio_name(name: str) -> bool:
    """Whether a file's name or path says that it holds audio of a kind that kencorpus decodes.

    >>> is_audio_name("clips/U1.SPH"), is_audio_name("u1.wav.txt")
    (True, False)
    """
    return name.lower().endswith(_ENDINGS)
