"""The languages that kencorpus supports, and how to recognise the name or code of any language.

Each supported language has one TOML file in this folder, with the fields of `Language`.
"""

import re
import tomllib
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib.resources import files

_CODE = re.compile(r"[a-z]{2,3}([-_]([a-z]{2}|latn))?", re.IGNORECASE)
# Languages that often share a corpus with ours, with their ISO 639-1 and 639-3 codes.
_OTHER_CODES = {
    name: re.findall(r"\w+", codes)
    for name, codes in re.findall(
        r"(\w+):?(\S*)",
        """acholi:ach afrikaans:af,afr akan:ak,aka amharic:am,amh arabic:ar,ara ateso:teo bambara:bm,bam bemba:bem
        borana bukusu:bxk chichewa:ny,nya chinese:zh,zho dagbani:dag dawida:dav dinka:din ekegusii:guz english:en,eng
        french:fr,fra fula:ff,ful fulani fulfulde ganda german:de,deu giriama:nyf gusii hausa:ha,hau hindi:hi,hin
        igbo:ig,ibo isixhosa isizulu italian:it,ita kabyle:kab kamba:kam kanuri:kr,kau kidawida kikamba kikongo:kg,kon
        kimeru:mer kinyarwanda:rw,kin kirundi:rn,run lingala:ln,lin logooli:rag luganda:lg,lug lugbara:lgg luhya:luy
        lusoga:xog luyia malagasy:mg,mlg ndebele nyanja oromo:om,orm pokomo:pkb portuguese:pt,por runyankole:nyn
        russian:ru,rus sepedi:nso sesotho:st,sot setswana:tn,tsn shona:sn,sna sotho spanish:es,spa tigrinya:ti,tir
        tswana twi:tw wolof:wo,wol xhosa:xh,xho yoruba:yo,yor zulu:zu,zul""",
    )
}
_OTHERS_BY_CODE = {code: name for name, codes in _OTHER_CODES.items() for code in codes}


@dataclass(frozen=True)
class Language:
    name: str
    code: str | None = None  # ISO 639-3
    aliases: Sequence[str] = ()
    policies: Mapping[str, str] = field(default_factory=dict)  # shipped names and fingerprints, oldest first
    dialects: Mapping[str, Sequence[str]] = field(default_factory=dict)  # published names, and other spellings
    keys: Sequence[str] = ("ng'", "'")  # letters that are hard to type on a phone
    wide_letters: bool = False  # it has letters that Windows-1252 lacks
    tilde_vowels: bool = False  # about half of its words have ĩ or ũ
    same_sounds: Sequence[Sequence[str]] = ()  # groups of letters that its writers interchange

    def with_letters(self, letters: str) -> "Language":
        """The same language, with these extra letters from a policy's alphabet."""
        special = [letter for letter in letters if not letter.isascii() and letter not in self.keys]
        capitals = [letter.upper() for letter in special if len(letter.upper()) == 1]
        return replace(
            self,
            keys=list(dict.fromkeys([*special, *capitals, *self.keys])),
            wide_letters=self.wide_letters or any(not letter.encode("cp1252", "ignore") for letter in special),
            tilde_vowels=self.tilde_vowels or {"ĩ", "ũ"} <= set(special),
        )

    def fold_sounds(self, text: str) -> str:
        """The text with each of the letters that writers interchange written as the first of its group.

        >>> LANGUAGES["kalenjin"].fold_sounds("tugul betut")
        'tukul petut'
        """
        for other, first in self.sound_replacements.items():
            text = text.replace(other, first)
        return text

    @cached_property
    def sound_replacements(self) -> dict[str, str]:
        """What `fold_sounds` replaces, longest first."""
        pairs = [(other, first) for first, *others in self.same_sounds for other in others]
        return dict(sorted(pairs, key=lambda pair: -len(pair[0])))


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
    """What is known about a language. For an unsupported language, that is only its name."""
    name = language_name(name or "")
    return LANGUAGES.get(name, Language(name))


def language_in(name: str, may_be_code: bool = False) -> str | None:
    """The language that a name mentions, if exactly one. Codes such as `so` and `ki` count only with `may_be_code`.

    >>> [language_in(name) for name in ("Yoruba", "kiswahili_read", "english-swahili", "sw")], language_in("sw", True)
    (['yoruba', 'swahili', None, None], 'swahili')
    """
    if may_be_code and (known := known_language(name)):
        return known
    words = re.findall(r"[^\W\d_]+", name.lower())
    named = {word for word in words if word in _OTHER_CODES} | {known_language(word) for word in words if len(word) > 3}
    named.discard(None)
    return named.pop() if len(named) == 1 else None


def iso_code(name: str) -> str | None:
    """The ISO 639-3 code of a language, if it is one of ours or of their usual neighbours.

    >>> iso_code("dholuo"), iso_code("luganda"), iso_code("lg"), iso_code("quechua")
    ('luo', 'lug', 'lug', None)
    """
    codes = _OTHER_CODES.get(name_for_code(name), ())
    return language_facts(name).code or next((code for code in codes if len(code) == 3), None)


def is_code(name: str) -> bool:
    return bool(_CODE.fullmatch(name))


def name_for_code(name: str) -> str:
    """The name for the code of a language that is not one of ours.

    >>> name_for_code("lg"), name_for_code("yo_ng"), name_for_code("hausa")
    ('luganda', 'yoruba', 'hausa')
    """
    return _OTHERS_BY_CODE.get(re.split("[-_]", name)[0], name) if is_code(name) else name
