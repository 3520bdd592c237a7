"""Finds a policy by name, language or path, and reads policy files. No code that a file names is imported or run.

Also gives audits the markers and alphabets of the standard policies.
"""

import os
import tomllib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import MISSING, fields, replace
from functools import cache
from importlib.resources import files
from itertools import product
from pathlib import Path
from typing import Any

import polars as pl

from kencorpus.base.files import PathLike, check_format_version, read_text
from kencorpus.errors import InputError
from kencorpus.languages import Language, language_facts
from kencorpus.normalizers import definition, edits
from kencorpus.normalizers.conditions import Flag, Reject
from kencorpus.normalizers.definition import FINGERPRINTS, FORMAT, Example, Policy, released_name
from kencorpus.normalizers.edits import Function
from kencorpus.normalizers.markers import BRACKET, Markers, Tags
from kencorpus.normalizers.placement import insert_steps, numbered, steps_without
from kencorpus.normalizers.replacements import Characters, Replace, Words
from kencorpus.normalizers.step import Step, checked

_FunctionFactory = Callable[[str, str, str], Function]

_GENERIC = "generic"

_NOTES = ("alphabet", *definition.NOTES)
_KEYS = ("format", "name", "fingerprint", "extends", "without", *_NOTES, "steps", "examples")
_PLACES = ("before", "after", "replaces")
_MAX_PARENTS = 20
_STEP_TYPES: tuple[type[Step], ...] = (
    *(edits.Mojibake, edits.Invisible, edits.Whitespace, edits.UnicodeForm, edits.Apostrophes, edits.Lowercase),
    *(Characters, Words, Replace, Markers, Tags, edits.Punctuation, edits.Quotes, edits.Hyphens, Reject, Flag),
)


def policy(spec: PathLike | Policy) -> Policy:
    """The policy for a full name, a language's name or code, a policy file, or a build's folder.

    >>> policy("luo").apply("Ng’ato [cs]bank[cs]").text
    "ng'ato bank"
    """
    if isinstance(spec, Policy):
        return spec
    if not isinstance(spec, str | os.PathLike):
        raise InputError(f"{spec!r:.60} is not a policy. Give a policy's name, a language, a file or a Policy object.")
    return _find(spec, Path(), parents=0)


def standard_policy(language: str | None) -> Policy:
    """A language's newest standard policy, or the generic one if the language has none or is unknown."""
    name = released_name(language or _GENERIC)
    return policy(name if name and "/standard-" in name else _GENERIC)


def shipped_policies() -> list[Policy]:
    """Every policy that comes with kencorpus."""
    return [_shipped(name) for name in FINGERPRINTS]


def policy_with_functions(file: Path, make_function: _FunctionFactory) -> Policy:
    """Read a policy file that has Python steps. `make_function` gets each step's name, function name and hash."""
    with _errors_prefixed(str(file)):
        return _parse(read_text(file), lambda parent: _find(parent, file.parent, 1), make_function)


def alphabet(language: str | None) -> str | None:
    """A language's lower-case letters and accents, including those of loan words. None if kencorpus has no list.

    >>> alphabet("kik")
    'abcdefghijklmnopqrstuvwxyzĩũ'
    """
    return standard_policy(language).alphabet


def declared_language(rules: Policy, language: str | None = None) -> Language:
    """What kencorpus knows of a language, by default the policy's, with what the policy declares about it.

    >>> kamba = policy("generic").extend("kamba/v1", language="kamba", alphabet="aeiĩouũ kmv")
    >>> declared_language(kamba).keys
    ['ĩ', 'ũ', 'Ĩ', 'Ũ', "ng'", "'"]
    """
    facts = language_facts(language or rules.language)
    usual = alphabet(facts.name) or ""
    if further := "".join(letter for letter in rules.alphabet or "" if letter not in usual):
        facts = facts.with_letters(further)
    return replace(facts, same_sounds=rules.same_sounds) if rules.same_sounds else facts


def known_markers() -> tuple[str, ...]:
    """The names of the markers that the standard policies remove. `marker_pattern` makes a pattern of them."""
    return tuple(_marker_step().names)


def find_markers(texts: pl.Series) -> pl.Series:
    """For each text, the list of known markers in it, exactly as typed. Mistyped markers are included.

    >>> find_markers(pl.Series(["ak [CS]bank[cs ko (HIV)", None])).to_list()
    [['[CS]', '[cs'], []]
    """
    texts = texts.cast(pl.String)
    rows = texts.str.contains(BRACKET).arg_true()
    found = pl.Series([[], *map(_marker_step().pattern.findall, texts.gather(rows))], dtype=pl.List(pl.String))
    positions = pl.zeros(len(texts), pl.UInt32, eager=True).scatter(rows, pl.int_range(1, len(found), eager=True))
    return found.gather(positions).alias("markers")


def _find(spec: PathLike, folder: Path, parents: int) -> Policy:
    if isinstance(spec, str) and (name := released_name(spec)):
        return _shipped(name)
    path = folder / os.path.expanduser(spec)  # noqa: PTH111 (unlike Path's methods, these never raise)
    path = path / "policy.toml" if os.path.isdir(path) else path  # noqa: PTH112
    if not os.path.isfile(path):  # noqa: PTH113
        raise InputError(
            f"'{spec}' is neither a shipped policy nor a policy file. "
            f"Allowed: a TOML file, a language that has a standard policy, or one of {', '.join(FINGERPRINTS)}."
        )
    if parents > _MAX_PARENTS:
        raise InputError("These policy files extend each other in a circle. Change 'extends' in one of them.")
    text = read_text(path)
    with _errors_prefixed(str(path), when=parents < 2):
        return _parse(text, lambda parent: _find(parent, path.parent, parents + 1))


@cache
def _shipped(name: str) -> Policy:
    file = files(__package__).joinpath("policies", *f"{name}.toml".split("/"))
    return _parse(file.read_text(encoding="utf-8"), policy)


def _parse(text: str, find: Callable[[str], Policy], make_function: _FunctionFactory | None = None) -> Policy:
    record = _read_record(text)
    readings: dict[str, Policy] = {}
    errors = []
    for parent, version in _meanings(record, find):
        try:
            reading = _policy_of(record, parent, version, make_function)
        except InputError as error:
            errors.append(error)
        else:
            readings.setdefault(reading.fingerprint, reading)
    if not readings:
        raise errors[0]
    newest, *earlier = readings.values()
    vars(newest)["earlier_readings"] = tuple(earlier)
    return newest


def _meanings(record: dict[str, Any], find: Callable[[str], Policy]) -> list[tuple[Policy | None, int]]:
    """The parents and formats that a file may have been written for, newest first. A fingerprint rules some out.

    A language means the standard policy that is the newest at the time. In format 1, it meant the first.
    """
    if "extends" not in record:
        return [(None, FORMAT)]
    extends = checked("extends", record["extends"], str)
    parent = find(extends)
    parents = [parent, *parent.earlier_readings]
    if released_name(extends, standard=0) != released_name(extends):
        family = parent.name.rpartition("-")[0]
        standards = [_shipped(name) for name in FINGERPRINTS if name.startswith(family)]
        parents = standards[:1] if record.get("format") == 1 else standards[::-1]
    return list(product(parents, [record["format"]] if "format" in record else [FORMAT, 1]))


def _policy_of(
    record: dict[str, Any], parent: Policy | None, version: int, make_function: _FunctionFactory | None
) -> Policy:
    steps = steps_without(parent.steps if parent else (), record.get("without", ()))
    for number, entry in _entries(record, "steps"):
        with _errors_prefixed(f"step {number}"):
            where = {key: checked(key, entry.pop(key), str) for key in _PLACES if key in entry}
            step = _parse_step(entry, make_function)
            is_placed = parent or where
            steps = insert_steps(steps, [step], **where, as_in_format_1=version == 1) if is_placed else [*steps, step]
            steps = numbered(steps)
    inherited = {"language": parent.language, "same_sounds": parent.same_sounds} if parent else {}
    notes: dict[str, Any] = inherited | {key: record[key] for key in _NOTES if key in record}
    loaded = Policy(record["name"], steps, examples=_parse_examples(record), **notes)
    if record.get("fingerprint", loaded.fingerprint) != loaded.fingerprint:
        raise InputError(
            f"'fingerprint' is {record['fingerprint']!r}, but the steps give '{loaded.fingerprint}'. If you changed "
            "the steps on purpose, give the policy a new name, and update or remove the 'fingerprint' line."
        )
    return loaded


def _read_record(text: str) -> dict[str, Any]:
    try:
        record = tomllib.loads(text.replace("\r\n", "\n").replace("\r", "\n"))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"This is not valid TOML: {error}. Fix that line.") from error
    check_format_version("The policy", checked("format", record.get("format", FORMAT), int), FORMAT)
    _check_keys(record, _KEYS, required=["name"])
    if "steps" not in record and "extends" not in record and "fingerprint" not in record:
        raise InputError("A policy needs 'steps', 'extends' or both.")
    return record


def _check_keys(entry: dict[str, Any], allowed: tuple[str, ...], required: list[str]) -> None:
    if unknown := [key for key in entry if key not in allowed]:
        raise InputError(f"'{unknown[0]}' is not a key here. Allowed: {', '.join(allowed)}.")
    if missing := [key for key in required if key not in entry]:
        raise InputError(f"'{missing[0]}' is missing.")


def _entries(record: dict[str, Any], key: str) -> Iterable[tuple[int, dict[str, Any]]]:
    entries = record.get(key, [])
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise InputError(f"'{key}' must be a list of tables: start each with [[{key}]].")
    return enumerate(map(dict, entries), 1)


@contextmanager
def _errors_prefixed(where: str, when: bool = True) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{where}: {error}" if when else str(error)) from error


def _parse_step(entry: dict[str, Any], make_function: _FunctionFactory | None) -> Step:
    kind = entry.pop("step", None)
    if kind == Function.kind and make_function:
        function = str(entry.get("function"))
        return make_function(str(entry.get("name", function)), function, str(entry.get("code")))
    if kind == Function.kind:
        raise InputError(
            f"This step is the Python function {entry.get('function')!r}, and kencorpus never runs code that a file "
            "names. Create the policy again in Python and pass the Policy object, or use another policy."
        )
    step_type = next((each for each in _STEP_TYPES if each.kind == kind), None)
    if step_type is None:
        found = "missing" if kind is None else repr(kind)
        raise InputError(f"'step' is {found}. Allowed: {', '.join(each.kind for each in _STEP_TYPES)}.")
    if (version := entry.pop("version", step_type.version)) != step_type.version:
        raise InputError(
            f"'version' is {version!r}. Allowed: {step_type.version}. For a higher version, upgrade kencorpus."
        )
    _check_fields(entry, step_type, also=("step", "version", *_PLACES))
    return step_type(**entry)


def _check_fields(entry: dict[str, Any], record_type: Any, also: tuple[str, ...] = ()) -> None:
    required = [field.name for field in fields(record_type) if field.default is MISSING]
    _check_keys(entry, (*(field.name for field in fields(record_type)), *also), required)


def _parse_examples(record: dict[str, Any]) -> Iterator[Example]:
    for number, entry in _entries(record, "examples"):
        with _errors_prefixed(f"example {number}"):
            _check_fields(entry, Example)
            example = Example(**entry)
        yield example


def _marker_step() -> Markers:
    return next(step for step in policy(_GENERIC).steps if isinstance(step, Markers))
