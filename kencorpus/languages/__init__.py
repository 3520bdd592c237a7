"""All that kencorpus knows of a language: one TOML file each, in this folder, with the fields of `Language`."""

import tomllib
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.resources import files


@dataclass(frozen=True)
class Language:
    name: str
    code: str | None = None  # ISO 639-3
    aliases: Sequence[str] = ()
    policies: Mapping[str, str] = field(default_factory=dict)  # shipped names and fingerprints, oldest first
    dialects: Mapping[str, Sequence[str]] = field(default_factory=dict)  # published names, and other spellings
    keys: Sequence[str] = ("ng'", "'")  # what a phone's keyboard lacks, or hides
    wide_letters: bool = False  # it has letters that Windows-1252 lacks
    tilde_vowels: bool = False  # about half of its words have ĩ or ũ
    same_sounds: Sequence[Sequence[str]] = ()  # pairs of letters that its writers use alike


LANGUAGES = {
    name: Language(name, **tomllib.loads(file.read_text(encoding="utf-8")))
    for file in sorted(files(__package__).iterdir(), key=lambda file: file.name)
    if (name := file.name.removesuffix(".toml")) != file.name
}
_BY_ALIAS = {alias: name for name, each in LANGUAGES.items() for alias in (name, each.code, *each.aliases)}


def known_language(name: str) -> str | None:
    """Our name for a language given by name, ISO code or locale, or None if it is not one of ours.

    >>> [known_language(name) for name in ("Gĩkũyũ", "kln", "sw-KE", "luo_Latn", "French")]
    ['kikuyu', 'kalenjin', 'swahili', 'dholuo', None]
    """
    plain = unicodedata.normalize("NFD", name).encode("ascii", "ignore").decode().strip().lower()
    code, _, region = plain.replace("_", "-").partition("-")
    is_locale = len(code) <= 3 and (len(region) == 2 or region == "latn")
    return _BY_ALIAS.get(code if is_locale else plain)


def language_name(name: str) -> str:
    """One spelling for any language: ours if we know it, else the given one in lower case."""
    return known_language(name) or name.strip().lower()


def language_facts(name: str | None) -> Language:
    """What is known of a language, which for one that is not ours is only its name."""
    name = language_name(name or "")
    return LANGUAGES.get(name, Language(name))
