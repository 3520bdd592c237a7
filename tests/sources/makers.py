"""Sources whose audio is never decoded, and a user who does what a refusal says."""

import re
import shlex

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from kencorpus.errors import InputError
from kencorpus.sources.reader import read_sources


def folder_of(root, *audio, **texts):
    """Empty audio files, and text files in whose names `_` stands for the last dot."""
    files = dict.fromkeys(audio, "") | {".".join(name.rsplit("_", 1)): text for name, text in texts.items()}
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text, encoding="utf-8")
    return root


def shard(path, *ids, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    audio = [{"bytes": name.encode(), "path": f"{name}.mp3"} for name in ids]
    constants = {name: value if isinstance(value, list) else [value] * len(ids) for name, value in columns.items()}
    pq.write_table(pa.table({"audio": audio, "sentence": ["habari yako"] * len(ids), **constants}), path)


def column(name, source, *arguments, **options):
    return dict(read_sources(source, *arguments, **options).rows.select("id", name).rows())


def advice(source, cause, language=None):
    """The `columns` of each run of --column options in the refusal, as a shell would pass them."""
    with pytest.raises(InputError, match=cause) as refusal:
        read_sources(source, language)
    runs = re.findall(r"(?:--column \w+=(?:'[^']*'|\w*) ?)+", str(refusal.value))
    return [dict(word.split("=", 1) for word in shlex.split(run)[1::2]) for run in runs]
