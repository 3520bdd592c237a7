"""The policies that kencorpus ships. A released name means one fingerprint for ever: a change takes a new name."""

from kencorpus.languages import known_language

FINGERPRINTS = {
    "kikuyu/standard-v1": "fc182eb3843a5dcc",
    "dholuo/standard-v1": "e221397fa827d8d5",
    "kalenjin/standard-v1": "e221397fa827d8d5",
    "maasai/standard-v1": "c9fafe18fedcb9f5",
    "somali/standard-v1": "39c921dc88af07f4",
    "swahili/standard-v1": "6cb7cb7e66332e92",
    "generic/standard-v1": "7ef56eede2a8d44b",
    "kikuyu/filtered-v4": "8c8abeeac7178f18",
    "dholuo/historical-cs": "0c5b9ba038079b39",
    "kalenjin/clean-v1": "0c5b9ba038079b39",
    "kalenjin/clean-v2": "18bc7500385e1611",
    "kalenjin/clean-v3": "b57e991620e93589",
    "kalenjin/whisper-lora": "35e94a934970c616",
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
