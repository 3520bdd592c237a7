from pkgutil import resolve_name

import pytest


@pytest.mark.parametrize("name", ["kencorpus.models:Recognizer", "kencorpus.models.serving:serve"])
def test_a_name_from_the_docs_of_0_1_0_is_there(name):
    assert callable(resolve_name(name))
