"""Recipes: TOML files of build options, or of a notebook's steps. The paper's also hold its published counts."""

import os
import re
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import polars as pl

from kencorpus.base.files import PathLike, check_format_version, read_text, user_path
from kencorpus.corpus.recipes.compile import STEPS, compile_options, with_options
from kencorpus.corpus.recipes.lookups import looked_up_policy
from kencorpus.curation.own_rules import DropRows, OwnStep
from kencorpus.curation.segments.pieces import Segment
from kencorpus.curation.splits.sampling import Sample
from kencorpus.curation.splits.splitting import KeepSplits, Resplit, SplitStep
from kencorpus.curation.state import Step
from kencorpus.curation.steps import Concat, Curate, Open
from kencorpus.errors import InputError
from kencorpus.ledgers import Ledger, total_seconds
from kencorpus.ledgers.built import RECIPE_FOLDER, StoredBuild
from kencorpus.ledgers.settings import Checked, Rules
from kencorpus.options import BuildOptions
from kencorpus.reports.terminal import format_cell

# Version 1 has no steps. In version 2, an opened build's recipe is nested, and no step was ever repeated.
FORMAT_VERSION = 3
LOOKUPS_SUFFIX = ".parquet"  # beside a policy file, what its Python functions made of each text

_SHIPPED = Path(__file__).parent
_OWN_KEYS = ("format_version", "description", "published", "steps")
_PATH_OPTIONS = (
    "policy",
    "reviews",
    "splits_from",
    "aligner",
    "ctm",
    "cache",
    "voice_model",
    "files",
    "rows",
    "values",
)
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
    steps: tuple[Step, ...] = ()  # none if its options stand for them

    def all_steps(self, sources: int) -> list[Step]:
        return with_options(self.steps, self.options) if self.steps else compile_options(self.options, sources)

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
    rows = ledger.qualified.outcomes.filter(pl.col("split").is_in(splits), pl.col("outcome") != "segmented")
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
    version = values.get("format_version", 2)
    if not isinstance(version, int) or version < 1:
        raise InputError(f"{path}: format_version must be a whole number from 1 to {FORMAT_VERSION}.")
    check_format_version(path, version, FORMAT_VERSION)
    given = {key: _beside(path, key, value) for key, value in values.items() if key not in _OWN_KEYS}
    if commands := [key for key in ("redraw", "discard") if given.get(key)]:
        raise InputError(
            f"{path} sets {commands[0]}, which a recipe may not do, because it deletes part of a build's history. "
            f"Delete that line. If you want this, add --{commands[0]} to the command."
        )
    options = BuildOptions.parse(given, str(path))
    rows = values.get("published", [])
    published = tuple(
        Published.parse(row, f"{path}: published") for row in (rows if isinstance(rows, list) else [rows])
    )
    name = str(spec).lower() if path in shipped.values() else path.name
    tables = values.get("steps", [])
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise InputError(f"{path}: steps must be a list of tables. Start each with [[steps]].")
    steps: list[Step] = []
    for number, table in enumerate(tables, 1):
        try:
            steps += _steps_of_version_2(path, table, steps) if version < 3 else [_step(path, table)]
        except InputError as error:
            raise InputError(f"{name}, step {number} ({table.get('step')}): {error}") from error
    return Recipe(name, options, published, tuple(_never_repeated(steps) if version < 3 else steps))


def _step(recipe: Path, table: dict[str, Any]) -> Step:
    if (step := STEPS.get(str(table.get("step")))) is None:
        raise InputError(f"There is no such step. Use: {', '.join(STEPS)}.")
    keys = {key: _beside(recipe, key, value) for key, value in table.items() if key != "step"}
    if unknown := [key for key in keys if key not in step.file_keys()]:
        raise InputError(f"There is no key {unknown[0]!r}. Use: {', '.join(step.file_keys())}.")
    return step.parse(keys | {key: _read_results(keys[key]) for key in ("rows", "values") if key in keys})


def _read_results(file: Path) -> pl.DataFrame:
    """What a step's Python code made of each row."""
    try:
        table = pl.read_parquet(file, glob=False)
        table.get_column("id")
    except (pl.exceptions.PolarsError, FileNotFoundError, TypeError) as error:
        raise InputError(f"{file} is missing or damaged. Copy the recipe with its whole folder.") from error
    return table


def _steps_of_version_2(recipe: Path, table: dict[str, Any], before: list[Step]) -> list[Step]:
    if table.get("step") == Open.name and "recipe" in table:
        return _nested_steps(recipe, table)
    if table.get("step") == Segment.name:
        rules = {key: value for key, value in table.items() if key in Rules.model_fields}
        return [Curate.parse(rules), _step(recipe, {key: value for key, value in table.items() if key not in rules})]
    if table.get("step") == Resplit.name and "splits_from" in table:
        step = _step(recipe, {key: value for key, value in table.items() if key != "splits_from"})
        return [step.having(rows=_splits_in(_beside(recipe, "splits_from", table["splits_from"])))]
    step = _step(recipe, table)
    if isinstance(step, Concat):
        # That version did not record this. The build beside the recipe has the names of its sources.
        build = StoredBuild.find(recipe.parent)
        return [step.having(same_source=build is not None and len(set(build.settings.sources)) == 1)]
    if isinstance(step, DropRows) and step.rows is not None and any(isinstance(earlier, Segment) for earlier in before):
        # It also listed the clips that were cut, which the rule never saw.
        was_cut = (pl.col("id") + "-001").is_in(step.rows["id"].implode())
        return [step.having(rows=step.rows.filter(~was_cut))]
    return [step]


def _nested_steps(recipe: Path, table: dict[str, Any]) -> list[Step]:
    """The steps of an opened build's own recipe, with the splits that it ran under."""
    place = table["recipe"]
    parts = Path(str(place)).parts
    # A recipe that named itself would never end.
    if not isinstance(place, str) or parts[:1] != (RECIPE_FOLDER,) or ".." in parts:
        raise InputError(f"The recipe of an opened build must be a file in {RECIPE_FOLDER}/.")
    earlier = load_recipe(recipe.parent / place)
    steps = earlier.all_steps(table.get("sources", 1))
    splits = earlier.options.splits_from
    if not splits:
        return steps
    if not any(isinstance(step, SplitStep) for step in steps):
        steps.append(KeepSplits())
    return [
        step.having(rows=_splits_in(splits)) if isinstance(step, SplitStep) and step.rows is None else step
        for step in steps
    ]


def _splits_in(source: Path) -> pl.DataFrame:
    table = StoredBuild.read(source).clip_columns("id", "split") if source.is_dir() else _read_results(source)
    return table.select("id", "split").unique("id", keep="first", maintain_order=True)


def _never_repeated(steps: list[Step]) -> list[Step]:
    """In version 2, a new draw left the results of earlier steps as they were. So they stay in a replay.

    Nor did a build record which of its joined corpora a row came from, so a step for one of them cannot be repeated.
    And no draw grouped clips by voice.
    """
    marked = []
    for place, step in enumerate(steps):
        later = {each.name for each in steps[place + 1 :]}
        is_for_some_rows = Concat.name in later and isinstance(step, Sample | OwnStep)
        is_fixed = step.is_repeatable and (Resplit.name in later or is_for_some_rows)
        if isinstance(step, Resplit):
            step = step.having(by_clip=True)
        marked.append(step.having(fixed=True) if is_fixed else step)
    return marked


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
