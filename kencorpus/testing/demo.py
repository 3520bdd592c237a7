"""The corpus that `kencorpus demo` builds."""

from pathlib import Path

from kencorpus.outputs import new_staging_folder
from kencorpus.testing.anv import write_anv
from kencorpus.testing.corpora import make_clips
from kencorpus.testing.faults import FAULTS

_COMMON_FAULTS = {"base64_audio": 5, "mojibake": 6, "markers": 8, "null_text": 4, "too_long": 3}


def write_demo_source(root: Path) -> Path:
    """Every fault but the one that refuses a build. A source that is already there stays, with any changes to it."""
    if root.exists():
        return root
    faults = {name: _COMMON_FAULTS.get(name, 1) for name in FAULTS if name != "shared_speaker"}
    staging = new_staging_folder(root.parent)
    return write_anv(staging, make_clips(96, faults, seconds=4)).rename(root)
