"""Writes a build's own recipe: `recipe.toml`, and in `recipe/` a copy of each file that it needs."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import polars as pl
import tomli_w

from kencorpus.base.files import read_bytes, user_path
from kencorpus.corpus.recipes.lookups import lookups_of
from kencorpus.corpus.recipes.recipe import FORMAT_VERSION, LOOKUPS_SUFFIX
from kencorpus.corpus.recipes.trail import Call
from kencorpus.curation.history import UNDRAWN_FILE, KnownSplits
from kencorpus.curation.reviews.file import ReviewFile, read_reviews
from kencorpus.errors import InputError
from kencorpus.exports.writing import Draft
from kencorpus.ledgers.policies import Policies
from kencorpus.ledgers.record import RECIPE_FILE, RECIPE_FOLDER, SPLITS_FILE
from kencorpus.normalizers import Policy
from kencorpus.normalizers.definition import FINGERPRINTS
from kencorpus.options import MACHINE_OPTIONS

_HEADING = f"# To make this build again: kencorpus build SOURCE --recipe {RECIPE_FILE} -o NEW_OUT\n"
_OF_THIS_RUN = (*MACHINE_OPTIONS, "redraw", "discard", "dry_run")


def with_recipe(draft: Draft, options: Mapping[str, Any], trail: Sequence[Call] = ()) -> Draft:
    """The draft with its recipe among its files. They hold no path of this machine but that of a local CTC model."""
    bundle = _Bundle(draft)
    options = {**options, "splits_from": bundle.splits()}
    steps = [bundle.values({"step": call.step, **call.arguments}) for call in trail]
    text = tomli_w.dumps({"format_version": FORMAT_VERSION, **bundle.values(options)})
    # As sections, which are easier to edit than the one line that a short list would get.
    text += "".join(f"\n[[steps]]\n{_inline(step)}" for step in steps)
    return replace(draft, files=draft.files | {RECIPE_FILE: (_HEADING + text).encode(), **bundle.files})


def files_of(folder: Path) -> dict[str, bytes]:
    """The recipe that lies in a folder, by its files' names. Empty for a build of format 1, which has none."""
    paths = [folder / RECIPE_FILE, *sorted((folder / RECIPE_FOLDER).rglob("*"))]
    if not paths[0].is_file():
        return {}
    return {path.relative_to(folder).as_posix(): read_bytes(path) for path in paths if path.is_file()}


def _inline(step: Mapping[str, Any]) -> str:
    tables = {key: value for key, value in step.items() if isinstance(value, dict)}
    plain = tomli_w.dumps({key: value for key, value in step.items() if key not in tables})
    return plain + "".join(f"[steps.{key}]\n{tomli_w.dumps(value)}" for key, value in tables.items())


class _Place(str):
    """A file that is in the bundle already."""


@dataclass
class _Bundle:
    draft: Draft
    files: dict[str, bytes] = field(default_factory=dict)

    def values(self, given: Mapping[str, Any]) -> dict[str, Any]:
        stated = {key: value for key, value in given.items() if key not in _OF_THIS_RUN and not _is_absent(value)}
        return {key: self._value(key, value) for key, value in stated.items()}

    def splits(self) -> _Place | None:
        """Splits depend on the builds that came before, so they are kept as they turned out."""
        if self.draft.splits is not None:
            return _Place(self._add({SPLITS_FILE: _parquet(self.draft.splits)}))
        if self.draft.ledger.table.filter(action="move").is_empty():
            return None
        return _Place(self._add({UNDRAWN_FILE: _parquet(KnownSplits.of(self.draft.ledger, None).table)}))

    def _value(self, key: str, value: Any) -> Any:
        if isinstance(value, Policies):
            return self._policies(value)
        if isinstance(value, pl.DataFrame):
            return self._add({f"{key}.parquet": _parquet(value)})
        if key == "recipe":
            return self._add(value, "earlier/")
        if key == "aligner" and isinstance(value, Mapping):
            return self._add(value, "aligners/").rpartition("/")[0]
        if key in ("reviews", "files"):
            return [self._review(file) for file in read_reviews(value)]
        if key == "splits_from" and not isinstance(value, _Place):
            return self._add({SPLITS_FILE: _parquet(KnownSplits.read(value).table)})
        if key == "ctm":
            return self._timings(user_path(value))
        return _plain(value)

    def _review(self, file: ReviewFile) -> str:
        if file.sha256 not in {review["sha256"] for review in self.draft.settings.get("reviews", [])}:
            raise InputError(
                f"{file.path} has changed since it was applied, so the build would not have its new decisions. "
                "Run the build again, or in Python call apply_reviews again."
            )
        return self._add({file.path.name: read_bytes(file.path)}, "reviews/")

    def _policies(self, policies: Policies) -> str | dict[str, str]:
        names = {language: self._policy(policy) for language, policy in policies.by_language.items()}
        return names if len(names) > 1 else next(iter(names.values()))

    def _policy(self, policy: Policy) -> str:
        if policy.name in FINGERPRINTS:
            return policy.name
        files = {"policy.toml": policy.to_toml().encode()}
        if not policy.frozen:
            files[f"policy{LOOKUPS_SUFFIX}"] = _parquet(lookups_of(policy, self._texts()))
        return self._add(files)

    def _texts(self) -> pl.Series:
        """What a policy was given: texts before and after review, and the words of clips that were cut."""
        ledger = self.draft.ledger
        corrected = ledger.table.filter(action="edit", reason="review")["before"]
        words = ledger.outcomes.filter(outcome="segmented")["raw_text"].str.extract_all(r"\S+").explode()
        return pl.concat([ledger.clips["raw_text"], corrected, words]).drop_nulls()

    def _timings(self, path: Path) -> str:
        if path.is_file():
            return self._add({path.name: read_bytes(path)})
        inside = sorted(file for file in path.rglob("*") if file.is_file() and file.suffix.lower() == ".ctm")
        files = {file.relative_to(path).as_posix(): read_bytes(file) for file in inside}
        return self._add(files, f"{path.absolute().name}/").removesuffix(f"/{next(iter(files))}")

    def _add(self, files: Mapping[str, bytes], folder: str = "") -> str:
        """Keep files together under their own names, and give the first one's place. Namesakes get numbered folders."""
        place = f"{RECIPE_FOLDER}/{folder}"
        number = 1
        while any(self.files.get(place + name, content) != content for name, content in files.items()):
            number += 1
            place = f"{RECIPE_FOLDER}/{folder}{number}/"
        self.files |= {place + name: content for name, content in files.items()}
        return place + next(iter(files))


def _is_absent(value: Any) -> bool:
    return value is None or (isinstance(value, list | tuple | dict) and not value)


def _plain(value: Any) -> Any:
    """As TOML can hold it. A number from NumPy becomes Python's."""
    if isinstance(value, Mapping):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, Path | _Place):
        return str(value)
    return value.item() if hasattr(value, "item") else value


def _parquet(table: pl.DataFrame) -> bytes:
    content = io.BytesIO()
    table.rechunk().write_parquet(content)
    return content.getvalue()
