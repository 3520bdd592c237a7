"""The policies that kencorpus ships. A released name means one fingerprint for ever: a change takes a new name."""

from kencorpus.languages import known_language

FINGERPRINTS = {
    "kikuyu/standard-v1": "69b8604cf0bae5ce",
    "dholuo/standard-v1": "9c9ede3c22476ee9",
    "kalenjin/standard-v1": "9c9ede3c22476ee9",
    "maasai/standard-v1": "861bb705afcf86d9",
    "somali/standard-v1": "f0e5f0d1e20ffb64",
    "swahili/standard-v1": "e182e1b2d02f6298",
    "generic/standard-v1": "d9ac73355ce9ba74",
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
