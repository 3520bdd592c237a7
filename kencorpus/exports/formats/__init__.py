"""Further formats, written beside the plain manifests and audio that every build has."""

from collections.abc import Callable

from kencorpus.exports.formats.audiofolder import write_audiofolder
from kencorpus.exports.formats.lhotse import write_cuts
from kencorpus.exports.formats.tarred import write_tarred
from kencorpus.exports.manifests import Export
from kencorpus.ledgers.settings import Format

__all__ = ["WRITERS", "Export"]

WRITERS: dict[Format, Callable[[Export], None]] = {
    "nemo": lambda _: None,
    "nemo-tarred": write_tarred,
    "lhotse": write_cuts,
    "audiofolder": write_audiofolder,
}
