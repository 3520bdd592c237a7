"""A policy's Python functions, stored as their result for each text, so that a recipe never runs code."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import polars as pl

from kencorpus.errors import InputError
from kencorpus.normalizers import Function, Policy
from kencorpus.normalizers.policy_files import policy_with_functions

_COLUMNS = dict.fromkeys(("function", "before", "after"), pl.String)


def lookups_of(policy: Policy, texts: pl.Series) -> pl.DataFrame:
    """What each function was given and gave, as the policy labelled these texts."""
    seen: set[tuple[str, str, str]] = set()

    def watched(step: Function) -> Function:
        def edit(text: str) -> str:
            if isinstance(step, _StoredFunction) and text not in step.answers:
                return text  # a later policy labelled it
            edited = step.edit(text)
            seen.add((step.name, text, edited))
            return edited

        return replace(step, function=edit)

    steps = [watched(step) if isinstance(step, Function) else step for step in policy.steps]
    Policy("watched", steps).label(texts.unique())
    return pl.DataFrame(sorted(seen), _COLUMNS, orient="row")


def looked_up_policy(file: Path, lookups: Path | None = None) -> Policy:
    """The stored policy, with its name and fingerprint. Its functions know only the texts in `lookups`."""
    try:
        table = (
            pl.read_parquet(lookups, columns=list(_COLUMNS), glob=False) if lookups else pl.DataFrame(schema=_COLUMNS)
        )
    except pl.exceptions.PolarsError as error:
        raise InputError(f"{lookups} is damaged. Copy the recipe again, with its whole folder.") from error

    def stored_function(name: str, function: str, code: str) -> Function:
        answers = dict(table.filter(function=name).select("before", "after").iter_rows())
        return _StoredFunction(_Answers(function, answers), name=name, code=code, answers=answers)

    return policy_with_functions(file, stored_function)


@dataclass(frozen=True)
class _StoredFunction(Function):
    code: str = field(default="", kw_only=True)
    answers: dict[str, str] = field(default_factory=dict, kw_only=True, compare=False, repr=False)

    @property
    def _code_digest(self) -> str:
        return self.code


class _Answers:
    def __init__(self, name: str, answers: dict[str, str]) -> None:
        self.__name__ = name
        self.answers = answers

    def __call__(self, text: str) -> str:
        if text not in self.answers:
            raise InputError(
                f"The policy ran the Python function {self.__name__}, and its result for {text!r:.60} was not "
                "stored. Create the policy again in Python, and pass it to `normalize` or `build`."
            )
        return self.answers[text]
