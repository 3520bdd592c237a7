"""The README.md of a Hugging Face audio folder. It says what the build knows, which does not include a licence."""

import json
import re
from importlib.resources import files
from typing import Any

import jinja2
import polars as pl

from kencorpus.languages import LANGUAGES
from kencorpus.ledgers import total_seconds
from kencorpus.reports.terminal import spoken_length


def dataset_card(rows: pl.DataFrame, places: dict[str, dict[str, str]], record: dict[str, Any]) -> str:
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
    environment = jinja2.Environment(
        trim_blocks=True, keep_trailing_newline=True, undefined=jinja2.StrictUndefined, finalize=literal
    )
    template = environment.from_string((files(__package__) / "templates/dataset_card.md").read_text(encoding="utf-8"))
    body = template.render(
        record=record,
        places=places,
        languages=languages,
        seconds=rows.select(total_seconds()).item(),
        has_speakers=rows["speaker"].is_not_null().any(),
        spoken_length=spoken_length,
    )
    # JSON is YAML in which every string is quoted, so a split called `no` stays a name.
    lines = "".join(f"{key}: {json.dumps(value, ensure_ascii=False)}\n" for key, value in header.items() if value)
    return f"---\n{lines}---\n\n{body}"


def literal(value: object) -> str:
    r"""Markdown that shows a value as it is, on one line.

    >>> print(literal("<b>a|b</b>\n[x](http://y)"), literal(1200))
    \<b\>a\|b\</b\> \[x\](http\://y) 1,200
    """
    text = f"{value:,}" if isinstance(value, int) else " ".join(str(value).split())
    return re.sub(r"[\\`*_\[\]<>|&#~$@{}]|:(?! )|(?<=www)\.", r"\\\g<0>", text)
