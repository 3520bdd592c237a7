"""The calls that made a corpus, kept so that its recipe can make it again."""

import copy
import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar

from kencorpus.alignment.choice import files_to_keep, for_a_recipe

Arguments = ParamSpec("Arguments")
Subject = TypeVar("Subject")


class Call(NamedTuple):
    """`scan` and `open` start a corpus, `concat` joins the last few, and any other step changes the last one."""

    step: str
    arguments: dict[str, Any]


def recorded(
    method: Callable[Concatenate[Subject, Arguments], Subject],
) -> Callable[Concatenate[Subject, Arguments], Subject]:
    """Add a call of this Corpus method to the trail, in place of the calls that it makes itself."""
    signature = inspect.signature(method)
    step = method.__name__.lstrip("_")

    @wraps(method)
    def recording(self: Any, /, *values: Arguments.args, **named: Arguments.kwargs) -> Subject:
        result: Any = method(self, *values, **named)
        given = signature.bind(self, *values, **named).arguments
        if "aligner" in signature.parameters and not given.get("ctm"):
            given["aligner"] = for_a_recipe(given.get("aligner"), files_to_keep(result.aligners))
        calls = [Call(step, {name: copy.copy(value) for name, value in given.items() if name != "self"})]
        # A default policy is written out, since a later release may have another.
        labelling = Call("normalize", {"policy": result.policies})
        if step == "normalize":
            calls = [labelling]
        elif result.policies and not self.policies:
            calls.insert(0, labelling)
        return with_trail(result, *self.trail, *calls)  # type: ignore[no-any-return]

    return recording


def with_trail(corpus: Subject, *calls: Call) -> Subject:
    """As `dataclasses.replace`, without making the ledger again."""
    twin = copy.copy(corpus)
    vars(twin)["trail"] = calls
    return twin
