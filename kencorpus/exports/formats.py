"""Further formats, written beside the plain manifests and audio that every build has."""

from collections.abc import Callable

from kencorpus.exports.audiofolder import write_audiofolder
from kencorpus.exports.export import Export
from kencorpus.exports.lhotse_cuts import write_cuts
from kencorpus.exports.tarred import write_tarred
from kencorpus.options import Format

__all__ = ["WRITERS", "Export"]

WRITERS: dict[Format, Callable[[Export], None]] = {
    "nemo": lambda _: None,
    "nemo-tarred": write_tarred,
    "lhotse": write_cuts,
    "audiofolder": write_audiofolder,
}
