"""The policies that kencorpus ships. A released name means one fingerprint for ever: a change takes a new name."""

from kencorpus.languages import LANGUAGES, known_language

FINGERPRINTS = {
    **{f"{each.name}/{name}": pin for each in LANGUAGES.values() for name, pin in each.policies.items()},
    "generic/standard-v1": "d9ac73355ce9ba74",
    "none": "4f53cda18c2baa0c",
}


def released_name(name: str) -> str | None:
    """The shipped policy that a name means, if any. A language means its newest standard policy.

    >>> [released_name(name) for name in ("Kikuyu", "luo", "KLN/Clean-v3", "none", "mine/v1")]
    ['kikuyu/standard-v1', 'dholuo/standard-v1', 'kalenjin/clean-v3', 'none', None]
    """
    language, slash, rest = name.strip().lower().partition("/")
    language = known_language(language) or language
    standard = [each for each in FINGERPRINTS if each.startswith(f"{language}/standard-")]
    full_name = standard[-1] if standard and not slash else f"{language}{slash}{rest}"
    return full_name if full_name in FINGERPRINTS else None
