from collections import Counter

import pytest

import kencorpus as kc
from kencorpus.languages import LANGUAGES, known_language, language_facts


@pytest.mark.parametrize("language", LANGUAGES.values(), ids=list(LANGUAGES))
def test_each_name_of_a_language_finds_its_facts_and_its_standard_policy(language):
    for name in (language.name.title(), language.code, *language.aliases):
        assert language_facts(name) is language
        assert kc.policy(name).name.startswith(f"{language.name}/standard-")


def test_no_two_languages_share_a_name_or_a_dialect():
    names = Counter(name for each in LANGUAGES.values() for name in (each.code, *each.aliases, *each.dialects))
    assert names.most_common(1)[0][1] == 1


def test_another_language_has_only_its_name():
    assert known_language("Luganda") is None
    assert (language_facts(" Luganda").name, language_facts(" Luganda").policies) == ("luganda", {})
