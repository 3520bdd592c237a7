"""Recipes: TOML files of build options, or of a notebook's steps. The paper's also hold its published counts."""

import os
import re
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import polars as pl

from kencorpus.base.files import PathLike, read_text, user_path
from kencorpus.corpus.recipes.lookups import looked_up_policy
from kencorpus.corpus.recipes.trail import Call
from kencorpus.errors import InputError
from kencorpus.ledgers import Ledger, total_seconds
from kencorpus.ledgers.record import RECIPE_FOLDER
from kencorpus.ledgers.settings import Checked
from kencorpus.options import BuildOptions
from kencorpus.reports.terminal import format_cell

FORMAT_VERSION = 2  # version 1 has no steps
LOOKUPS_SUFFIX = ".parquet"  # beside a policy file, what its Python functions made of each text

_SHIPPED = Path(__file__).parent
_OWN_KEYS = ("format_version", "description", "published", "steps")
_PATH_OPTIONS = ("policy", "reviews", "splits_from", "aligner", "ctm", "cache", "files", "rows", "values", "recipe")
_PAPER_REASONS = (
    "empty_transcription",
    "empty_after_normalization",
    "replacement_character",
    "decode_error",
    "too_long",
)


class Published(Checked):
    """One row of a published ledger. `splits` are ours that together hold the rows it counted."""

    splits: list[str]
    seen: int | None = None
    kept: int | None = None
    hours: float | None = None
    recorders: int | None = None
    dropped: dict[str, int] = {}  # noqa: RUF012 - pydantic copies it


@dataclass(frozen=True)
class Recipe:
    name: str | None = None
    options: BuildOptions = field(default_factory=BuildOptions)
    published: tuple[Published, ...] = ()
    steps: tuple[Call, ...] = ()

    def comparison(self, ledger: Ledger) -> dict[str, pl.DataFrame]:
        """The counts of the paper's ledgers, the user's beside the published ones."""
        if not self.published:
            return {}
        further = {reason for published in self.published for reason in published.dropped}
        reasons = [*_PAPER_REASONS, *sorted(further.difference(_PAPER_REASONS))]
        names = ["seen", "kept", "hours", *reasons, "other", "recorders"]
        table = {"count": names}
        for published in self.published:
            splits = " + ".join(published.splits)
            sides = {
                splits: _count(ledger, published.splits, reasons),
                f"published {splits}": {**published.model_dump(), **published.dropped},
            }
            table |= {heading: [format_cell(counts.get(name)) for name in names] for heading, counts in sides.items()}
        return {f"Beside the published ledger of {self.name}": pl.DataFrame(table)}


def _count(ledger: Ledger, splits: list[str], reasons: list[str]) -> dict[str, Any]:
    rows = ledger.outcomes.filter(pl.col("split").is_in(splits), pl.col("outcome") != "segmented")
    kept = rows.filter(pl.col("outcome") == "kept")
    # The paper counts absent audio among its decode failures.
    found = rows["reason"].drop_nulls().replace("missing_audio", "decode_error")
    return {
        "seen": rows.height,
        "kept": kept.height,
        "hours": kept.select(total_seconds()).item() / 3600,
        **{reason: (found == reason).sum() for reason in reasons},
        "other": (~found.is_in(reasons)).sum(),
        "recorders": kept["speaker"].drop_nulls().n_unique(),
    }


def shipped_recipes() -> dict[str, Path]:
    paths = sorted(_SHIPPED.rglob("*.toml"))
    return {path.relative_to(_SHIPPED).with_suffix("").as_posix(): path for path in paths}


def load_recipe(spec: PathLike) -> Recipe:
    shipped = shipped_recipes()
    path = shipped.get(str(spec).lower(), user_path(spec))
    if not path.is_file():
        raise InputError(f"There is no recipe {spec}. Name a TOML file, or one of: {', '.join(shipped)}.")
    try:
        values = tomllib.loads(re.sub(r"\r+\n?", "\n", read_text(path)))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from error
    values = {key.replace("-", "_").lower(): value for key, value in values.items()}
    if values.get("format_version", FORMAT_VERSION) not in range(1, FORMAT_VERSION + 1):
        raise InputError(f"{path}: format_version must be 1 or {FORMAT_VERSION}. A higher one needs a newer kencorpus.")
    given = {key: _beside(path, key, value) for key, value in values.items() if key not in _OWN_KEYS}
    options = BuildOptions.parse(given, str(path))
    rows = values.get("published", [])
    published = tuple(
        Published.parse(row, f"{path}: published") for row in (rows if isinstance(rows, list) else [rows])
    )
    name = str(spec).lower() if path in shipped.values() else path.name
    return Recipe(name, options, published, tuple(_steps(path, values.get("steps", []))))


def _steps(recipe: Path, tables: Any) -> Iterator[Call]:
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise InputError(f"{recipe}: steps must be a list of tables: start each with [[steps]].")
    for table in tables:
        step = str(table.pop("step", None))
        if "recipe" in table and not _is_bundled(table["recipe"]):
            raise InputError(f"{recipe}: the recipe of an opened build must be a file in {RECIPE_FOLDER}/.")
        yield Call(step, {key: _beside(recipe, key, value) for key, value in table.items()})


def _is_bundled(place: Any) -> bool:
    """Its folder is copied into the new build, and a recipe that named itself would never end."""
    parts = Path(str(place)).parts
    return isinstance(place, str) and parts[:1] == (RECIPE_FOLDER,) and ".." not in parts


def _beside(recipe: Path, key: str, value: Any) -> Any:
    """A relative path in a recipe starts at the recipe's folder. A policy or aligner may be a name instead."""
    if key not in _PATH_OPTIONS or not isinstance(value, str | list | dict):
        return value
    if isinstance(value, dict):
        return {language: _beside(recipe, key, each) for language, each in value.items()}
    if isinstance(value, list):
        return [_beside(recipe, key, each) for each in value]
    path = recipe.parent / os.path.expanduser(value)  # noqa: PTH111 - Path.expanduser raises on an unknown user
    if key == "policy" and path.is_file() and (lookups := path.with_suffix(LOOKUPS_SUFFIX)).is_file():
        return looked_up_policy(path, lookups)
    is_name = (key == "policy" and not path.is_file()) or (key == "aligner" and not path.exists())
    return value if is_name else path
