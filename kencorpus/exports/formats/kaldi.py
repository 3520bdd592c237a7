"""Kaldi data folders, for ESPnet and k2: `kaldi/<split>/`, whose `wav.scp` has paths relative to OUT."""

from pathlib import Path

import polars as pl
import xxhash

from kencorpus.audio import SAMPLE_RATE
from kencorpus.base.files import write_atomically
from kencorpus.exports.kept_columns import kept_names
from kencorpus.exports.manifests import Export, sample_count

KALDI = "kaldi"  # the folder, and the key in build.json

# Kaldi needs the same order by utterance as by speaker. An utterance is `SPEAKER-ID`, so that holds if every character
# of a speaker sorts after the hyphen. Ids also become file names and shell words in recipes.
_NOT_IN_A_SPEAKER = r"[^\w.]"
_NOT_IN_AN_ID = r"[^\w.-]"
_SPACES = r"[\s\p{Cc}]{2,}|[[\s\p{Cc}]--[ ]]"  # all but single spaces, which need no change
_GENDERS = {"female": "f", "male": "m"}


def write_kaldi(export: Export) -> None:
    for split, rows in export.splits.items():
        samples = [sample_count(f"{export.out}/{name}") for name in rows["audio_filepath"]]
        rows = rows.with_columns(duration=pl.Series([count / SAMPLE_RATE for count in samples]))
        rows = rows.with_columns(_kaldi_ids(rows)).sort("_utterance")
        _write_folder(rows, kept_names(export.output.keep), export.staging / KALDI / split)
    export.record[KALDI] = {"splits": {split: {"folder": f"{KALDI}/{split}"} for split in export.splits}}


def _kaldi_ids(rows: pl.DataFrame) -> list[pl.Series]:
    """As is usual in Kaldi, a clip with no speaker is a speaker of its own."""
    ids = _safe_names(rows["id"], _NOT_IN_AN_ID)
    if rows["speaker"].is_null().all():
        return [ids.alias("_utterance"), ids.alias("_speaker")]
    speakers = _safe_names(rows["speaker"].fill_null("unknown_" + rows["id"]), _NOT_IN_A_SPEAKER)
    return [(speakers + "-" + ids).alias("_utterance"), speakers.alias("_speaker")]


def _safe_names(names: pl.Series, forbidden: str) -> pl.Series:
    """Forbidden characters become `_`. A changed name that then equals another gets a hash of its old name.

    >>> _safe_names(pl.Series(["a b", "a_b", "c|d"]), _NOT_IN_AN_ID).to_list()
    ['a_b_8044f8a6', 'a_b', 'c_d']
    """
    distinct = names.unique()
    safe = distinct.str.replace_all(forbidden, "_")
    clashing = distinct.filter(safe.is_duplicated() & (safe != distinct))
    marked = {name: f"{name}_{xxhash.xxh3_64_hexdigest(name.encode())[:8]}" for name in clashing}
    return names.replace(marked).str.replace_all(forbidden, "_")


def _write_folder(rows: pl.DataFrame, kept: list[str], folder: Path) -> None:
    columns = {
        # These paths are made of hashes, so none can hold a space or end in `|`, which Kaldi would run as a command.
        "wav.scp": "audio_filepath",
        "text": "text",
        "utt2spk": "_speaker",
        "utt2dur": "duration",
        "reco2dur": "duration",
        "utt2lang": "language",
        "utt2id": "id",
    }
    rows = rows.with_columns(pl.col("language").str.replace_all(_NOT_IN_AN_ID, "_"))
    for name, column in (columns | {f"utt2{name}": name for name in kept}).items():
        _write_table(rows["_utterance"], rows[column], folder / name)
    gender = pl.col("gender").replace_strict(_GENDERS, default=None, return_dtype=pl.String)
    speakers = rows.group_by("_speaker", maintain_order=True).agg(
        pl.col("_utterance").str.join(" "), gender=pl.when(gender.n_unique() == 1).then(gender.first())
    )
    _write_table(speakers["_speaker"], speakers["_utterance"], folder / "spk2utt")
    # Kaldi refuses this file unless it has `f` or `m` for every speaker.
    if not speakers["gender"].has_nulls():
        _write_table(speakers["_speaker"], speakers["gender"], folder / "spk2gender")


def _write_table(keys: pl.Series, values: pl.Series, path: Path) -> None:
    """One line for each key that has a value."""
    values = values.cast(pl.String).str.replace_all(_SPACES, " ").str.strip_chars().replace("", None)
    write_atomically(path, (keys + " " + values + "\n").str.join("").item())
