"""Writes a command as a line of Python, for a table or a Corpus that has no path to put in a command."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kencorpus.audits.commands.syntax import path_text

_RULES = ("max_duration", "cap_test", "speaker_overlap", "repair")


class Code(str):
    """Python that is written as it is, such as the name of a variable."""


def call(function: str, /, *arguments: object, **keywords: object) -> Code:
    """
    >>> print(call("kc.build", Code("table"), "out", resplit=True, hours=None))
    kc.build(table, "out", resplit=True)
    """
    named = (f"{name}={literal(value)}" for name, value in keywords.items() if value is not None)
    return Code(f"{function}({', '.join([*map(literal, arguments), *named])})")


def literal(value: object) -> str:
    if isinstance(value, Code):
        return value
    if isinstance(value, str | Path):
        text = path_text(value) if isinstance(value, Path) else value
        return json.dumps(text, ensure_ascii=False).replace("`", "\\x60")
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{literal(key)}: {literal(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(literal, value))}]"
    return 'float("inf")' if value == math.inf else str(value)


def corpus_line(corpus: str, command: str, options: Mapping[str, Any]) -> str:
    """What `build` or `audit` does with these options, as calls on a Corpus. They come in the order of a build.

    >>> print(corpus_line("corpus", "build", {"out": "new", "resplit": True, "hours": 2}))
    corpus.resplit().sample(2).export("new")
    """
    rest = dict(options)
    is_build = command == "build"
    shared = {name: rest.pop(name, None) for name in ("aligner", "ctm", "stratify", "seed", "voice_model")}
    strata = {"stratify": shared["stratify"], "seed": shared["seed"]}
    calls = [corpus]

    def take(*names: str) -> dict[str, Any]:
        return {name: rest.pop(name) for name in names if name in rest}

    if reviews := rest.pop("reviews", None):
        calls.append(call("apply_reviews", *([reviews] if isinstance(reviews, str) else reviews)))
    if policy := rest.pop("policy", None):
        calls.append(call("normalize", policy))
    if columns := rest.pop("set", None):
        calls.append(call("with_columns", **columns))
    if is_build and (rules := take(*_RULES)):
        calls.append(call("curate", **rules))
    if rest.pop("resplit", None):
        calls.append(call("resplit", **take("shares", "disjoint_prompts", "splits_from", "redraw"), **strata))
    if voices := take("check_voices", "different_speakers"):
        groups = voices.get("different_speakers")
        drop = None if is_build else False
        calls.append(call("check_voices", drop=drop, different_speakers=groups, voice_model=shared["voice_model"]))
    if rest.pop("check_labels", None):
        calls.append(call("check_labels", aligner=shared["aligner"], drop=is_build or None))
    if rest.pop("segment", None):
        calls.append(call("segment", aligner=shared["aligner"], ctm=shared["ctm"]))
    if rest.pop("disjoint_prompts", None):
        calls.append(call("separate_prompts"))
    if rules := rest.pop("drop", None):
        calls.append(call("drop", **rules))
    if minutes := rest.pop("speaker_cap", None):
        calls.append(call("cap_speakers", minutes, seed=shared["seed"]))
    if hours := rest.pop("hours", None):
        calls.append(call("sample", hours, **strata))
    calls.append(call("export", rest.pop("out"), **rest) if is_build else call("audit", **rest))
    return ".".join(calls)
