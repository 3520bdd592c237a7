"""The steps that every build has: starting a corpus, reviews, labels and the rules of an export."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import polars as pl
import pydantic

from kencorpus.base.files import PathLike, user_path
from kencorpus.curation.reviews.file import read_reviews
from kencorpus.curation.state import State, Step, in_memory_only, with_labels, with_reviews, with_rules
from kencorpus.ledgers.policies import choose_policies
from kencorpus.ledgers.settings import Rules
from kencorpus.sources.in_memory import TableSource


class Start(Step):
    """Starts a corpus from the next `sources` that the user names. Later steps change the newest corpus."""

    sources: int = pydantic.Field(default=1, ge=1)


class Scan(Start):
    name = "scan"

    language: str | list[str] | None = None
    columns: dict[str, str] | None = None
    paths: tuple[Any, ...] | None = in_memory_only()  # a table among them keeps its audio readable

    def of_sources(self, sources: Sequence[PathLike]) -> Self:
        paths = (source if isinstance(source, TableSource) else user_path(source).absolute() for source in sources)
        return self.having(sources=len(sources), paths=tuple(paths))


class Open(Start):
    """Opens a build that has no recipe of its own."""

    name = "open"


class Concat(Step):
    """Joins the newest corpora, by default all."""

    name = "concat"

    corpora: int | None = pydantic.Field(default=None, ge=1)
    same_source: bool = False  # all were scanned from one source, as for each of its languages


class ApplyReviews(Step):
    name = "apply_reviews"
    changes = "text"

    files: list[Path] = pydantic.Field(default_factory=list)

    def check(self, rows: pl.DataFrame) -> None:
        read_reviews(self.files)

    def expanded(self, state: State) -> list[Step]:
        has_work = self.files or state.review_files or state.history.opinions.height or state.opinions.height
        return [self] if has_work else []

    def apply(self, state: State) -> State:
        return with_reviews(replace(state, review_files=(*state.review_files, *self.files)))


class Normalize(Step):
    name = "normalize"
    changes = "text"

    policy: Any = None
    # A corpus's first labelling takes the policies of the build that it replaces, for the languages not `named`.
    is_first: bool = in_memory_only(False)
    named: Any = in_memory_only()

    def expanded(self, state: State) -> list[Step]:
        return [self] if self.in_place_of else [self.having(is_first=not state.policies, named=self.policy)]

    def resolved(self, state: State) -> Self:
        languages = state.clips["language"]
        if self.is_first and state.replaces:
            return self.having(policy=state.replaces.policies_for_rebuild(languages, self.named))
        return self.having(policy=choose_policies(languages, self.policy))

    def apply(self, state: State) -> State:
        return with_labels(state, self.policy)


class Curate(Step, Rules):
    """Applies the rules of an export. Those that it states replace the corpus's own."""

    name = "curate"

    def apply(self, state: State) -> State:
        return with_rules(state, state.rules.updated(**self._stated_rules))

    def recipe_keys(self) -> dict[str, Any]:
        return self._stated_rules

    @property
    def _stated_rules(self) -> dict[str, Any]:
        return {name: value for name, value in self.stated.items() if name in Rules.model_fields}
