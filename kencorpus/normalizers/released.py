"""The policies that kencorpus ships. A released name means one fingerprint for ever: a change takes a new name."""

from kencorpus.languages import LANGUAGES, known_language

FINGERPRINTS = {
    **{f"{each.name}/{name}": pin for each in LANGUAGES.values() for name, pin in each.policies.items()},
    "generic/standard-v1": "d9ac73355ce9ba74",
    "generic/standard-v2": "22d0b572a841f615",
    "none": "4f53cda18c2baa0c",
}


def released_name(name: str, standard: int = -1) -> str | None:
    """The shipped policy that a name means, if any. A language means one of its `standard` policies: the newest.

    >>> [released_name(name) for name in ("Kikuyu", "luo", "KLN/Clean-v3", "none", "mine/v1")]
    ['kikuyu/standard-v2', 'dholuo/standard-v2', 'kalenjin/clean-v3', 'none', None]
    """
    language, slash, rest = name.strip().lower().partition("/")
    language = known_language(language) or language
    standards = [each for each in FINGERPRINTS if each.startswith(f"{language}/standard-")]
    full_name = standards[standard] if standards and not slash else f"{language}{slash}{rest}"
    return full_name if full_name in FINGERPRINTS else None
