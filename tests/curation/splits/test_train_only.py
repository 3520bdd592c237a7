"""New splits that hold nothing out need no voice model, because no voice can leak."""

import pytest

import kencorpus as kc
from kencorpus.voices.model import NoVoiceModel
from tests.sources.examples import write

ONLY_TRAIN = {"resplit": True, "shares": {"train": 1}}
OPTIONS = {"language": "swahili", "workers": 1}

pytestmark = pytest.mark.usefixtures("no_voice_model")


def source(folder, speakers):
    rows = zip("abcd", ["habari yako", "asante sana", "karibu tena", "lala salama"], speakers, strict=False)
    lines = [f"{name}.wav,{text},{speaker},{'test' if name == 'a' else 'train'}\n" for name, text, speaker in rows]
    audio = dict.fromkeys(line.partition(",")[0] for line in lines)
    return write(folder, {**audio, "metadata.csv": "audio,text,speaker,split\n" + "".join(lines)})


@pytest.mark.slow
@pytest.mark.parametrize("speakers", [["", "", ""], ["amani", "baraka", ""]])
def test_a_build_its_rebuild_its_recipe_and_a_notebook_need_no_model(tmp_path, speakers):
    folder, out = source(tmp_path / "in", speakers), tmp_path / "out"
    kc.build(folder, out, **ONLY_TRAIN, **OPTIONS)
    builds = [
        kc.build(folder, out, **ONLY_TRAIN, **OPTIONS),
        kc.build(folder, tmp_path / "replayed", recipe=out / "recipe.toml", workers=1),
        kc.scan(folder, **OPTIONS).resplit({"train": 1}).export(tmp_path / "exported"),
    ]
    assert [kc.open(build.out).table["split"].to_list() for build in builds] == [["train"] * 3] * 3


@pytest.mark.slow
def test_a_new_clip_is_still_compared_with_an_earlier_test_set(tmp_path):
    kc.build(source(tmp_path / "first", ["amani", "baraka", "baraka"]), tmp_path / "out", **OPTIONS)
    grown = source(tmp_path / "grown", ["amani", "baraka", "baraka", ""])
    with pytest.raises(NoVoiceModel, match="no speaker id on 1 clip"):
        kc.build(grown, tmp_path / "out", **ONLY_TRAIN, **OPTIONS)


@pytest.mark.slow
def test_a_later_draw_with_a_test_set_compares_the_voices(tmp_path):
    folder, out = source(tmp_path / "in", ["amani", "baraka", "zawadi", ""]), tmp_path / "out"
    kc.build(folder, out, **ONLY_TRAIN, **OPTIONS)
    with pytest.raises(NoVoiceModel, match="no speaker id on 1 clip"):
        kc.open(out).resplit({"train": 0.5, "test": 0.5}).export(out)
