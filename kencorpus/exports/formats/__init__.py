"""The export formats. One is written in addition to the manifests and audio that every build has."""

from collections.abc import Callable
from typing import NamedTuple

import polars as pl

from kencorpus.exports.formats import audiofolder, kaldi, lhotse, omnilingual, tarred
from kencorpus.exports.manifests import Export
from kencorpus.ledgers.built import StoredBuild
from kencorpus.ledgers.settings import Format


class FormatCheck(NamedTuple):
    """What `verify` checks beyond the checksums of a format's files. `find_faults` is given the manifests' rows."""

    code: str
    find_faults: Callable[[StoredBuild, pl.DataFrame], list[str]]
    if_none: str
    if_some: str


class ExportFormat(NamedTuple):
    write: Callable[[Export], None]
    check: FormatCheck | None = None


FORMATS: dict[Format, ExportFormat] = {
    "nemo": ExportFormat(lambda _: None),
    "nemo-tarred": ExportFormat(
        tarred.write_tarred,
        FormatCheck(
            "tarred_shards",
            tarred.tarred_faults,
            if_none="All {rows:,} clips are in the tar files, and each tar file matches its manifest.",
            if_some="The tarred shards have these faults",
        ),
    ),
    "lhotse": ExportFormat(lhotse.write_cuts),
    "kaldi": ExportFormat(kaldi.write_kaldi),
    "omnilingual": ExportFormat(omnilingual.write_omnilingual),
    "audiofolder": ExportFormat(
        audiofolder.write_audiofolder,
        FormatCheck(
            "audiofolder",
            audiofolder.audiofolder_faults,
            if_none="All {rows:,} audio files in audiofolder/ are the same as those in audio/.",
            if_some="These audio files are missing or changed",
        ),
    ),
}
