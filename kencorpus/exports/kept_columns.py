"""`--keep`: which extra columns may go into manifests and exports, and in what form."""

from collections.abc import Sequence

import polars as pl

from kencorpus.errors import InputError, name_some
from kencorpus.ledgers.schema import CLIPS, LOCATOR, MANIFEST
from kencorpus.sources.tables.headers import FIELDS, match_columns

# Paths on the user's machine.
_LOCAL = (*LOCATOR, "absent_file")
# NeMo, Lhotse, `datasets` or one of our formats gives these names a meaning.
_OF_A_FORMAT = (
    *("shard_id", "sampling_rate", "channel_selector", "audio_bytes", "audio_size", "corpus", "length"),
    *("spk", "dur", "uniq", "num_frames", "num_samples", "custom", "alignment"),
)
# A column with one of these fields' names would change a row's audio or split when the build is read as a source.
_PLACING_FIELDS = {name: FIELDS[name] for name in ("audio", "split", "decision", "channel", "offset", "start", "end")}
# Sources give a list as text.
_VECTOR = r"^[\[(\s]*(?:[-+]?\d*\.\d*(?:[eE][-+]?\d+)?[,;\s]+){15}"


def kept_names(keep: Sequence[str]) -> list[str]:
    """The names in `keep`, except those that every manifest has already, such as `speaker`."""
    return [name for name in dict.fromkeys(keep) if not (name in MANIFEST and name in CLIPS)]


def check_kept_columns(clips: pl.DataFrame, keep: Sequence[str]) -> None:
    for name in kept_names(keep):
        if name not in clips.columns:
            own = [each for each in clips.columns if each not in CLIPS]
            choices = f"Its extra columns are: {name_some(own, 20)}." if own else "It has no extra columns."
            raise InputError(
                f"The corpus has no column {name!r} to keep. {choices} "
                "A column of the source is read only if its name has nothing but letters, digits and `_`."
            )
        if name in _LOCAL:
            raise InputError(
                f"The column {name} cannot be kept, because it shows where a file is on this machine. "
                "Keep the column source_file instead."
            )
        if _is_reserved(name):
            raise InputError(
                f"A column cannot be kept under the name {name!r}, because programs that read a build would misread "
                f"it. To keep it under another name, use --set 'my_column=\"{name}\"' --keep my_column."
            )
        if not _has_plain_values(clips[name]):
            raise InputError(
                f"The column {name} cannot be kept, because it holds lists or bytes. These could be voice embeddings, "
                "which can identify a speaker. Keep only columns that have one text or number in each row."
            )


def kept_values(clips: pl.DataFrame, keep: Sequence[str]) -> list[pl.Series]:
    """The kept columns in types that JSON has. A date becomes text, and a number that is not finite becomes null."""
    return [_for_json(clips[name]) for name in kept_names(keep)]


def _is_reserved(name: str) -> bool:
    is_taken = name in MANIFEST or name in _OF_A_FORMAT or name.endswith(("file_name", "file_names"))
    return is_taken or not name.isidentifier() or bool(match_columns([name], _PLACING_FIELDS))


def _has_plain_values(values: pl.Series) -> bool:
    if values.dtype == pl.String:
        return not values.str.contains(_VECTOR).any()
    return not (values.dtype.is_nested() or values.dtype == pl.Binary)


def _for_json(values: pl.Series) -> pl.Series:
    if values.dtype.is_float():
        return values.set(~values.is_finite().fill_null(False), None)
    if values.dtype.is_integer() or values.dtype == pl.Boolean:
        return values
    return values.dt.to_string("iso") if values.dtype.is_temporal() else values.cast(pl.String)
