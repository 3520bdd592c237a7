"""Writes a build's own recipe: `recipe.toml`, and in `recipe/` a copy of each file that it needs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import polars as pl
import tomli_w

from kencorpus import normalizers
from kencorpus.base.files import parquet_bytes, read_bytes, user_path
from kencorpus.corpus.recipes.lookups import lookups_of
from kencorpus.corpus.recipes.recipe import FORMAT_VERSION, LOOKUPS_SUFFIX
from kencorpus.curation.history.record import HISTORY_FOLDER
from kencorpus.curation.reviews.file import ReviewFile, read_reviews
from kencorpus.curation.segments.timing import timings_of
from kencorpus.curation.state import Step
from kencorpus.errors import InputError
from kencorpus.exports.writing import Draft
from kencorpus.ledgers.built import RECIPE_FILE, RECIPE_FOLDER
from kencorpus.ledgers.policies import Policies, PolicySpec
from kencorpus.ledgers.schema import ID_IN_PART, SOURCE_HASH
from kencorpus.normalizers import Policy
from kencorpus.normalizers.definition import FINGERPRINTS
from kencorpus.options import MACHINE_OPTIONS

_HEADING = f"# To make this build again: kencorpus build SOURCE --recipe {RECIPE_FILE} -o NEW_OUT\n"
_OF_THIS_RUN = (*MACHINE_OPTIONS, "redraw", "discard", "freeze_test", "different_speakers")


def with_recipe(draft: Draft, made_by: Sequence[Step] | Mapping[str, Any]) -> Draft:
    """The draft with a recipe of these steps, or of these options. It names no local path but a CTC model's."""
    bundle = _Bundle(draft)
    options = made_by if isinstance(made_by, Mapping) else dict(draft.settings.output)
    options = {**options, "splits_from": bundle.history()}
    listed = [] if isinstance(made_by, Mapping) else [step for step in made_by if not step.is_inherited]
    steps = [bundle.values({"step": step.name, **step.recipe_keys()}) for step in listed]
    text = tomli_w.dumps({"format_version": FORMAT_VERSION, **bundle.values(options)})
    # As sections, which are easier to edit than the one line that a short list would get.
    text += "".join(f"\n[[steps]]\n{_inline(step)}" for step in steps)
    return replace(draft, files=draft.files | {RECIPE_FILE: (_HEADING + text).encode(), **bundle.files})


def _inline(step: Mapping[str, Any]) -> str:
    tables = {key: value for key, value in step.items() if isinstance(value, dict)}
    plain = tomli_w.dumps({key: value for key, value in step.items() if key not in tables})
    return plain + "".join(f"[steps.{key}]\n{tomli_w.dumps(value)}" for key, value in tables.items())


class _Place(str):
    """A file that is in the bundle already."""


@dataclass
class _Bundle:
    draft: Draft
    files: dict[str, bytes | Path] = field(default_factory=dict)

    def values(self, given: Mapping[str, Any]) -> dict[str, Any]:
        stated = {key: value for key, value in given.items() if key not in _OF_THIS_RUN and not _is_absent(value)}
        stored = {key: self._value(key, value) for key, value in stated.items()}
        return {key: value for key, value in stored.items() if not _is_absent(value)}

    def history(self) -> _Place:
        """Splits and decisions depend on the builds that came before, so the recipe has the history too."""
        self._add(self.draft.history.for_a_recipe().files(), f"{HISTORY_FOLDER}/")
        return _Place(f"{RECIPE_FOLDER}/{HISTORY_FOLDER}")

    def _value(self, key: str, value: Any) -> Any:
        if key == "policy":
            return self._policies(value)
        if isinstance(value, pl.DataFrame):
            return self._add({f"{key}.parquet": parquet_bytes(self._of_present_rows(value))})
        if key == "aligner" and isinstance(value, Mapping):
            return self._add(value, "aligners/").rpartition("/")[0]
        if key in ("reviews", "files"):
            # A file may have lines about people who withdrew. The history has all the others.
            return [] if self._has_withdrawals else [self._review(file) for file in read_reviews(value)]
        if key == "ctm":
            return self._timings(user_path(value))
        return _plain(value)

    def _review(self, file: ReviewFile) -> str:
        if file.sha256 not in {review.sha256 for review in self.draft.settings.reviews}:
            raise InputError(
                f"{file.path} has changed since it was applied, so the build would not have its new decisions. "
                "Run the build again, or in Python call apply_reviews again."
            )
        return self._add({file.path.name: read_bytes(file.path)}, "reviews/")

    def _policies(self, spec: Policies | PolicySpec) -> str | dict[str, str]:
        by_language = spec.by_language if isinstance(spec, Policies) else spec
        if not isinstance(by_language, Mapping):
            return self._policy(normalizers.policy(by_language))
        names = {language: self._policy(normalizers.policy(policy)) for language, policy in by_language.items()}
        return names if len(names) > 1 else next(iter(names.values()))

    def _policy(self, policy: Policy) -> str:
        if policy.name in FINGERPRINTS:
            return policy.name
        files = {"policy.toml": policy.to_toml().encode()}
        if not policy.frozen:
            files[f"policy{LOOKUPS_SUFFIX}"] = parquet_bytes(lookups_of(policy, self._texts()))
        return self._add(files)

    def _texts(self) -> pl.Series:
        """What a policy was given: texts before and after review, and the words of clips that were cut."""
        ledger = self.draft.ledger.qualified
        corrected = ledger.table.filter(action="edit", reason="review")["before"]
        words = ledger.outcomes.filter(outcome="segmented")["raw_text"].str.extract_all(r"\S+").explode()
        return pl.concat([ledger.clips["raw_text"], corrected, words]).drop_nulls()

    def _timings(self, path: Path) -> str:
        if path.is_file():
            return self._add({path.name: self._ctm(path)})
        inside = sorted(file for file in path.rglob("*") if file.is_file() and file.suffix.lower() == ".ctm")
        files = {file.relative_to(path).as_posix(): self._ctm(file) for file in inside}
        return self._add(files, f"{path.absolute().name}/").removesuffix(f"/{next(iter(files))}")

    def _ctm(self, file: Path) -> bytes:
        return timings_of(self.draft.ledger.clips, file) if self._has_withdrawals else read_bytes(file)

    @property
    def _has_withdrawals(self) -> bool:
        return self.draft.history.has_withdrawals

    def _of_present_rows(self, table: pl.DataFrame) -> pl.DataFrame:
        """A step's results, without those for rows that were withdrawn."""
        if not self._has_withdrawals:
            return table
        clips = self.draft.ledger.clips
        ids = clips.select(id=pl.concat_list("id", pl.selectors.by_name(ID_IN_PART, require_all=False)))["id"].explode()
        audio = pl.col("_recording") if "_recording" in table.columns else pl.lit(None, pl.String)
        is_here = audio.is_in(clips.select(SOURCE_HASH).to_series().implode())
        return table.filter(pl.when(audio.is_null()).then(pl.col("id").is_in(ids.implode())).otherwise(is_here))

    def _add(self, files: Mapping[str, bytes | Path], folder: str = "") -> str:
        """Add files under their own names, and return the first one's path. A repeated name gets a numbered folder."""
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
