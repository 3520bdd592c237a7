"""Which policy labels each language of a corpus, and how a build stores that."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote

import polars as pl

from kencorpus import normalizers
from kencorpus.base.files import PathLike, fingerprint, user_path
from kencorpus.errors import InputError, name_some
from kencorpus.languages import language_name
from kencorpus.ledgers import Ledger
from kencorpus.ledgers.record import POLICY_FILE, read_build
from kencorpus.ledgers.schema import UNKNOWN_LANGUAGE
from kencorpus.normalizers import Policy, standard_policy
from kencorpus.normalizers.definition import FINGERPRINTS

PolicySpec = Policy | PathLike | Mapping[str, Policy | PathLike]


@dataclass(frozen=True)
class Policies:
    """A policy for each language. Rows of no language are under the key `unknown`, as in a manifest."""

    by_language: Mapping[str, Policy] = field(default_factory=dict)

    def of(self, language: str | None) -> Policy:
        return self.by_language.get(language or UNKNOWN_LANGUAGE) or self.only or standard_policy(language)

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


def choose_policies(
    languages: pl.Series, spec: PolicySpec | Policies | None = None, earlier: PathLike | None = None
) -> Policies:
    """Each language's policy: the one named, or else the one that the `earlier` build had, or else its standard one.

    A single policy that was written for one of several languages is named for that language alone.
    """
    present = _present(languages)
    named = _named(spec, present)
    stored = _stored(earlier) if earlier else {}
    if present == [UNKNOWN_LANGUAGE] and len(stored) == 1:
        stored = dict.fromkeys(present, *stored.values())
    for language in present:
        if earlier and language in stored and language not in named:
            named[language] = _load(earlier, stored[language])
    return Policies({language: named.get(language) or standard_policy(language) for language in present})


def laid_over(languages: pl.Series, spec: PolicySpec | None, recipes: PolicySpec) -> Policies:
    """The policies in `spec`, and for the other languages that are here those of a recipe."""
    present = _present(languages)
    named = _named(spec, present)
    if isinstance(recipes, Mapping):
        recipes = {language: each for language, each in recipes.items() if language_name(language) in present}
    return Policies(named if named.keys() >= set(present) else _named(recipes, present) | named)


def build_policies(out: PathLike, unfrozen: Callable[[Path], Policy] | None = None) -> Policies:
    """The policies that labelled a build, whichever version wrote it. `unfrozen` reads one that ran Python."""
    return Policies({language: _load(out, about, unfrozen) for language, about in _stored(out).items()})


def _present(languages: pl.Series) -> list[str]:
    return languages.fill_null(UNKNOWN_LANGUAGE).unique().sort().to_list() or [UNKNOWN_LANGUAGE]


def _named(spec: PolicySpec | Policies | None, present: list[str]) -> dict[str, Policy]:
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


def _stored(out: PathLike) -> dict[str, dict[str, Any]]:
    record = read_build(out)
    if "policies" in record:
        return dict(record["policies"])
    # Format 1 has one policy, and only its rows tell their language.
    languages = [language_name(record["settings"].get("language") or UNKNOWN_LANGUAGE)]
    with suppress(InputError):
        languages = Ledger.read(out).clips["language"].fill_null(UNKNOWN_LANGUAGE).unique().sort().to_list()
    return dict.fromkeys(languages, record["policy"] | {"file": POLICY_FILE})


def _load(out: PathLike, about: Mapping[str, Any], unfrozen: Callable[[Path], Policy] | None = None) -> Policy:
    name = about["name"]
    if FINGERPRINTS.get(name) == about["fingerprint"]:
        return normalizers.policy(name)
    file = user_path(out) / Path(about["file"]).name
    if unfrozen and not about["frozen"]:
        return unfrozen(file)
    if not about["frozen"]:
        raise InputError(f"{out} was labelled by {name}, which ran Python. Pass that policy again, or name another.")
    if not file.is_file() or (policy := normalizers.policy(file)).fingerprint != about["fingerprint"]:
        raise InputError(f"{file} is no longer the policy {name} of that build. Restore it, or name one with --policy.")
    return policy
