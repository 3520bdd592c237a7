"""Makes one build from options, from a notebook's calls and from the recipe of each, and compares them."""

import shutil

import polars as pl
from hypothesis import strategies as st

import kencorpus as kc
from tests.helpers import manifests

SHARES = {"train": 0.5, "validation": 0.25, "test": 0.25}


@st.composite
def options(draw, **further):
    """Options of `build`. `further` adds some, each with the strategy for its value."""
    chosen = {
        "policy": draw(st.sampled_from([None, None, "none", "generic/standard-v1"])),
        "cap_test": draw(st.sampled_from([None, None, True])),
        "speaker_overlap": draw(st.sampled_from(["drop", "allow", None])),
        "disjoint_prompts": draw(st.booleans()),
        "seed": draw(st.integers(0, 3)),
        "set": draw(st.sampled_from([None, {"letters": "length(text)"}, {"speaker": "speaker || 'x'"}])),
        "drop": draw(st.sampled_from([None, {"a": "split = 'train' AND length(text) % 3 = 0"}, {"b": "id LIKE '%3'"}])),
        "prompt": draw(st.sampled_from([None, "en-US"])),
        **{name: draw(strategy) for name, strategy in further.items()},
    }
    if draw(st.booleans()):
        chosen |= {"resplit": True, "shares": SHARES, "stratify": draw(st.sampled_from([None, "speaker"]))}
    if chosen.get("ctm"):
        chosen["segment"] = True
    return {name: value for name, value in chosen.items() if value}


def notebook(corpus, out, chosen):
    """The calls that a user would write for these options. None is made that the options do not ask for."""
    get = chosen.get
    if get("reviews"):
        corpus = corpus.apply_reviews(get("reviews"))
    if get("policy"):
        corpus = corpus.normalize(get("policy"))
    if get("set"):
        corpus = corpus.with_columns(**get("set"))
    if rules := {name: chosen[name] for name in ("max_duration", "cap_test", "speaker_overlap") if name in chosen}:
        corpus = corpus.curate(**rules)
    draw = {"stratify": get("stratify"), "seed": get("seed", 0)}
    if get("resplit"):
        corpus = corpus.resplit(get("shares"), disjoint_prompts=get("disjoint_prompts", False), **draw)
    if get("check_labels"):
        corpus = corpus.check_labels(get("aligner"), drop=True)
    if get("segment"):
        corpus = corpus.segment(get("aligner"), ctm=get("ctm"))
    if get("disjoint_prompts") and not get("resplit"):
        corpus = corpus.separate_prompts()
    if get("drop"):
        corpus = corpus.drop(**get("drop"))
    if get("hours"):
        corpus = corpus.sample(get("hours"), **draw)
    return corpus.export(out, prompt=get("prompt"), seed=get("seed"))


def assert_all_ways_agree(source, corpus, folder, chosen, earlier=None, **machine):
    """`corpus` is the scan of `source`. Each way builds over its own copy of the `earlier` build, if there is one."""

    def result(name, make, is_over_earlier=True):
        out = folder / name
        if earlier and is_over_earlier:
            shutil.copytree(earlier, out)
        try:
            make(out)
        except kc.BuildRefused as refusal:
            return str(refusal).partition("\n")[0]
        return manifests(out), pl.read_parquet(out / "ledger.parquet").rows()

    expected = result("options", lambda out: kc.build(source, out, workers=1, **chosen, **machine))
    assert result("notebook", lambda out: notebook(corpus, out, chosen)) == expected
    if isinstance(expected, str):
        return
    for way in ("options", "notebook"):

        def replay(out, way=way):
            kc.build(source, out, recipe=folder / way / "recipe.toml", workers=1, **machine)

        assert result(f"{way}-replayed", replay, is_over_earlier=False) == expected
        if earlier:
            assert result(f"{way}-replayed-over", replay) == expected
