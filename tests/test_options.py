"""The command, `build` and the Corpus take the same options, and say the same of a bad one."""

import inspect

import pytest

import kencorpus as kc
from kencorpus.options import BuildOptions
from tests.helpers import corpus_of


def test_build_spells_out_and_describes_every_option():
    parameters = set(inspect.signature(kc.build).parameters)
    assert parameters == {"source", "out", "recipe", "dry_run", *BuildOptions.model_fields}
    assert [name for name in parameters if f" {name}: " not in kc.build.__doc__] == []


@pytest.mark.parametrize(
    ("method", "option"),
    [
        ("curate", {"max_duration": True}),
        ("curate", {"cap_test": "perhaps"}),
        ("draft", {"speaker_overlap": "ignore"}),
        ("audit", {"max_duration": 0}),
        ("resplit", {"seed": -1}),
        ("resplit", {"shares": {"test": 1}}),
        ("check_voices", {"different_speakers": "only-one"}),
        ("sample", {"hours": True}),
    ],
)
def test_a_corpus_refuses_what_build_refuses(tmp_path, method, option):
    with pytest.raises(kc.KencorpusError) as by_build:
        kc.build(tmp_path, tmp_path / "out", **option)
    with pytest.raises(kc.KencorpusError, match=next(iter(option))) as by_corpus:
        getattr(corpus_of(duration=[1.0]), method)(**option)
    assert str(by_corpus.value) == str(by_build.value)


def test_a_corpus_reads_words_as_build_does():
    corpus = corpus_of(duration=[35.0, 35.0], split=["train", "test"])
    assert corpus.curate(max_duration="30", cap_test="no").table["split"].to_list() == ["test"]
