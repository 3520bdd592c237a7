"""Tells the name of a language, ours or another, from any other word in a cell, a folder or a file's name."""

import re

from kencorpus.languages import known_language

# Those that share corpora with ours. Any other is told by lying beside one of these.
_OTHERS = frozenset(
    re.findall(
        r"\w+",
        """acholi afrikaans akan amharic arabic ateso bambara bemba borana bukusu chichewa chinese dagbani dawida
        dinka ekegusii english french fula fulani fulfulde ganda german giriama gusii hausa hindi igbo
        isixhosa isizulu italian kabyle kamba kanuri kidawida kikamba kikongo kimeru kinyarwanda kirundi lingala
        logooli luganda lugbara luhya lusoga luyia malagasy ndebele nyanja oromo pokomo portuguese runyankole
        russian sepedi sesotho setswana shona sotho spanish tigrinya tswana twi wolof xhosa
        yoruba zulu""",
    )
)
_CODE = re.compile(r"[a-z]{2,3}([-_]([a-z]{2}|latn))?", re.IGNORECASE)


def is_code(name: str) -> bool:
    return bool(_CODE.fullmatch(name))


def language_in(name: str, may_be_code: bool = False) -> str | None:
    """The one language that a name spells out. Unless it `may_be_code`, `so` and `ki` are only letters.

    >>> [language_in(name) for name in ("Yoruba", "kiswahili_read", "english-swahili", "sw")], language_in("sw", True)
    (['yoruba', 'swahili', None, None], 'swahili')
    """
    if may_be_code and (known := known_language(name)):
        return known
    words = re.findall(r"[^\W\d_]+", name.lower())
    named = {word for word in words if word in _OTHERS} | {known_language(word) for word in words if len(word) > 3}
    named.discard(None)
    return named.pop() if len(named) == 1 else None
