"""Which policy labels each language of a corpus, and how a build stores that."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

import polars as pl

from kencorpus import normalizers
from kencorpus.base.files import PathLike, fingerprint
from kencorpus.errors import InputError, name_some
from kencorpus.languages import Language, language_name
from kencorpus.ledgers.schema import UNKNOWN_LANGUAGE
from kencorpus.normalizers import Policy, standard_policy
from kencorpus.normalizers.policy_files import declared_language

POLICY_FILE = "policy.toml"

PolicySpec = Policy | PathLike | Mapping[str, Policy | PathLike]


@dataclass(frozen=True)
class Policies:
    """A policy for each language. Rows of no language are under the key `unknown`, as in a manifest."""

    by_language: Mapping[str, Policy] = field(default_factory=dict)

    def of(self, language: str | None) -> Policy:
        return self.by_language.get(language or UNKNOWN_LANGUAGE) or self.only or standard_policy(language)

    def facts(self, language: str | None) -> Language:
        """What is known about a language, with the alphabet and the interchanged letters that its policy declares."""
        return declared_language(self.of(language), None if language == UNKNOWN_LANGUAGE else language)

    @property
    def distinct(self) -> list[Policy]:
        return list({(each.name, each.fingerprint): each for each in self.by_language.values()}.values())

    @property
    def only(self) -> Policy | None:
        """The policy that all the languages share, if they do."""
        return self.distinct[0] if len(self.distinct) == 1 else None

    @property
    def name(self) -> str:
        return " + ".join(policy.name for policy in self.distinct)

    @property
    def fingerprint(self) -> str:
        if self.only:
            return self.only.fingerprint
        return fingerprint({language: policy.fingerprint for language, policy in self.by_language.items()})

    @property
    def frozen(self) -> bool:
        return all(policy.frozen for policy in self.distinct)

    def label(self, texts: pl.Series, languages: pl.Series) -> pl.DataFrame:
        """As `Policy.label`, with each text under its own language's policy."""
        if self.only or texts.is_empty():
            return self.of(None).label(texts)
        rows = pl.DataFrame({"text": texts, "language": languages}).with_row_index("row")
        parts = [
            self.of(language).label(part["text"]).with_columns(part["row"])
            for (language,), part in rows.group_by("language")
        ]
        return pl.concat(parts).sort("row").drop("row")

    def names(self, languages: pl.Series) -> pl.Series:
        """The name of each row's policy."""
        keys = languages.fill_null(UNKNOWN_LANGUAGE)
        return keys.replace_strict({key: self.of(key).name for key in keys.unique()}, return_dtype=pl.String)

    def divide(self, rows: pl.DataFrame) -> list[tuple[Policy, pl.DataFrame]]:
        """Each policy, with the rows that it labels."""
        languages = rows["language"].fill_null(UNKNOWN_LANGUAGE)
        return [
            (policy, rows.filter(languages.is_in([key for key, each in self.by_language.items() if each == policy])))
            for policy in dict.fromkeys(self.by_language.values())
        ]

    def file_of(self, language: str) -> str:
        """Where in a build this language's policy lies. A source may spell a language in any way."""
        return POLICY_FILE if self.only else f"policy-{quote(language, safe='')}.toml"

    def to_dict(self) -> dict[str, Any]:
        """Their part of build.json."""
        each = {key: _about(policy) | {"file": self.file_of(key)} for key, policy in self.by_language.items()}
        return {"policy": _about(self), "policies": each}


def choose_policies(languages: pl.Series, spec: PolicySpec | Policies | None = None) -> Policies:
    """Each language's policy: the one that `spec` names, or else its standard one."""
    named = named_policies(languages, spec)
    return Policies({language: named.get(language) or standard_policy(language) for language in _present(languages)})


def overridden_policies(languages: pl.Series, spec: PolicySpec | None, recipes: PolicySpec) -> Policies:
    """The policies in `spec`, and for the other languages that are here those of a recipe."""
    present = _present(languages)
    named = named_policies(languages, spec)
    if isinstance(recipes, Mapping):
        recipes = {language: each for language, each in recipes.items() if language_name(language) in present}
    return Policies(named if named.keys() >= set(present) else named_policies(languages, recipes) | named)


def _present(languages: pl.Series) -> list[str]:
    return languages.fill_null(UNKNOWN_LANGUAGE).unique().sort().to_list() or [UNKNOWN_LANGUAGE]


def named_policies(languages: pl.Series, spec: PolicySpec | Policies | None) -> dict[str, Policy]:
    """By language. A single policy that was written for one of several languages applies to that language alone."""
    present = _present(languages)
    if spec is None or isinstance(spec, Policies):
        return dict(spec.by_language) if spec else {}
    if not isinstance(spec, Mapping):
        policy = normalizers.policy(spec)
        return dict.fromkeys([policy.language] if policy.language in present else present, policy)
    named = {language_name(language): normalizers.policy(policy) for language, policy in spec.items()}
    if absent := [language for language in named if language not in present]:
        raise InputError(f"A policy is named for {absent[0]}, but the languages here are: {name_some(present, 10)}.")
    return named


def _about(policy: Policy | Policies) -> dict[str, Any]:
    return {"name": policy.name, "fingerprint": policy.fingerprint, "frozen": policy.frozen}
