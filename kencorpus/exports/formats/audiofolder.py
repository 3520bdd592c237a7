"""A Hugging Face audio folder with its dataset card. It can be loaded, moved or uploaded without the rest of OUT."""

import filecmp
import itertools
import json
from collections.abc import Iterable
from pathlib import Path

import polars as pl

from kencorpus.base.files import parquet_bytes, write_atomically
from kencorpus.base.progress import progress
from kencorpus.exports.datasheet import render_markdown
from kencorpus.exports.folder import link_or_copy
from kencorpus.exports.manifests import Export
from kencorpus.languages import LANGUAGES
from kencorpus.ledgers.built import StoredBuild
from kencorpus.ledgers.schema import OPTIONAL_IN_MANIFEST, TEST, TRAIN, VALIDATION
from kencorpus.scanner.workspace import AUDIO_FOLDER


def dataset_card(rows: pl.DataFrame, places: dict[str, dict[str, str]], export: Export) -> str:
    languages = rows["language"].unique().sort().to_list()
    header = {
        "task_categories": ["automatic-speech-recognition"],
        "language": [LANGUAGES[name].code for name in languages if name in LANGUAGES],
        "configs": [
            {
                "config_name": "default",
                "data_files": [{"split": place["name"], "path": f"{place['folder']}/**"} for place in places.values()],
            }
        ],
    }
    sources = export.record["settings"].get("sources")
    has_speakers = rows["speaker"].is_not_null().any()
    body = export.datasheet + render_markdown(
        "dataset_card.md", sources=sources, places=places, has_speakers=has_speakers
    )
    # JSON is YAML in which every string is quoted, so a split called `no` stays a name.
    lines = "".join(f"{key}: {json.dumps(value, ensure_ascii=False)}\n" for key, value in header.items() if value)
    return f"---\n{lines}---\n\n{body}"


AUDIOFOLDER = "audiofolder"  # the folder, and the key in build.json

_NEMO_ONLY = ("audio_filepath", "lang", "target_lang", "prompt_mode")
_FILE_NAME = pl.col("audio_filepath").str.strip_prefix(f"{AUDIO_FOLDER}/").alias("file_name")


def write_audiofolder(export: Export) -> None:
    root, places = export.staging / AUDIOFOLDER, _places(export.splits)
    everything = pl.concat(export.splits.values())
    unknown = [name for name in OPTIONAL_IN_MANIFEST if everything[name].is_null().all()]
    with progress("Linking audio", everything.height) as advance:
        for split, rows in export.splits.items():
            folder = root / places[split]["folder"]
            metadata = rows.select(_FILE_NAME, pl.exclude(*_NEMO_ONLY, *unknown))
            # `datasets` refuses a file outside the folder that its metadata is in.
            for name in metadata["file_name"]:
                link_or_copy(export.out / AUDIO_FOLDER / name, folder / name)
                advance(1)
            # From CSV or JSON, `datasets` would guess each column's type, and make a number of the speaker `007`.
            write_atomically(folder / "metadata.parquet", parquet_bytes(metadata))
    write_atomically(root / "README.md", dataset_card(everything, places, export))
    export.record[AUDIOFOLDER] = {"splits": places}


def _places(splits: Iterable[str]) -> dict[str, dict[str, str]]:
    """Each split's `folder`, and its `name` in `datasets`, which allows no hyphen and reserves the name `all`.

    Without the card, `datasets` guesses splits from folder names, and would add `train_extra/` to train.
    """
    places, taken, numbers = {}, {"all"}, itertools.count(1)
    for split in splits:
        name = split.replace("-", "_")
        while name in taken:
            name += "_"
        taken.add(name)
        is_standard = split in (TRAIN, VALIDATION, TEST)
        places[split] = {"name": name, "folder": split if is_standard else f"heldout{next(numbers)}"}
    return places


def audiofolder_faults(build: StoredBuild, rows: pl.DataFrame) -> list[str]:
    """The files that are neither links to the build's audio nor equal copies of it."""
    out = build.folder
    about = build.record[AUDIOFOLDER]
    faults = []
    for split, name in rows.select("split", _FILE_NAME).iter_rows():
        relative = f"{AUDIOFOLDER}/{about['splits'][split]['folder']}/{name}"
        if not _is_same(out / relative, out / AUDIO_FOLDER / name):
            faults.append(relative)
    return faults


def _is_same(link: Path, original: Path) -> bool:
    try:
        return link.samefile(original) or filecmp.cmp(link, original, shallow=False)
    except FileNotFoundError:
        return False
