"""Each command that a refusal offers makes a build."""

import shutil
from dataclasses import replace

import pytest

import kencorpus as kc
from kencorpus.errors import InputError
from kencorpus.testing import write_shard
from tests.changing_source import Recording, save, speakers
from tests.helpers import clip, manifest
from tests.remedies import follow

pytestmark = pytest.mark.slow

ALL_IN_TRAIN = speakers(4, held_out=0)
ALL_IN_TEST = speakers(4, held_out=4)
EACH_IN_BOTH = [replace(each, split=("train", "test")[each.number % 2]) for each in ALL_IN_TRAIN]
ONE_IN_BOTH = [*speakers(4), Recording(9, "s0")]


def refusal(source, out, **options):
    with pytest.raises(kc.BuildRefused) as refused:
        kc.build(source, out, workers=1, **options)
    return str(refused.value)


@pytest.mark.parametrize(
    ("earlier", "rows", "options", "having"),
    [
        (None, ONE_IN_BOTH, {}, "--resplit"),
        (speakers(4), [*ONE_IN_BOTH[::-1], Recording(10, "s1", "test")], {}, "--resplit --redraw"),
        (None, ONE_IN_BOTH, {}, "--speaker-overlap drop"),
        (None, ONE_IN_BOTH, {}, "--speaker-overlap allow"),
        (None, EACH_IN_BOTH, {"speaker_overlap": "drop"}, "--resplit"),
        (ALL_IN_TEST, ALL_IN_TRAIN, {}, "--redraw"),
        (None, [*ALL_IN_TEST[:2], *(replace(each, split=None) for each in ALL_IN_TRAIN[2:])], {}, "--resplit"),
        (None, speakers(4), {"max_duration": 1}, "--max-duration inf"),
    ],
)
def test_the_command_gives_a_training_set(tmp_path, cli, earlier, rows, options, having):
    source, out = tmp_path / "source", tmp_path / "out"
    if earlier:
        kc.build(save(source, earlier), out, workers=1)
    follow(refusal(save(source, rows), out, **options), cli, source, out, having=having)
    assert manifest(out)


def test_the_command_keeps_training_sentences_that_are_all_in_test(tmp_path, cli):
    clips = [clip(number, split=split, text="ak ko mi") for number, split in enumerate(["train", "test"])]
    source = write_shard(tmp_path / "clips.parquet", clips)
    follow(refusal(source, tmp_path / "out", disjoint_prompts=True), cli, source, tmp_path / "out")
    assert len(manifest(tmp_path / "out")) == 1


@pytest.mark.parametrize("was_frozen", [False, True])
def test_the_command_freezes_a_test_set(tmp_path, cli, was_frozen):
    source, out = tmp_path / "source", tmp_path / "out"
    if was_frozen:
        kc.build(save(source, speakers(4)), out, freeze_test=True, workers=1)
    options = {"drop": {"mine": "id = 'c0'"}} if was_frozen else {"freeze_test": True}
    follow(refusal(save(source, speakers(4, held_out=was_frozen)), out, **options), cli, source, out)
    frozen = manifest(out, "test")
    assert "c0" not in [row["id"] for row in frozen] or not was_frozen
    assert "the test set is frozen" in refusal(source, out, drop={"other": f"id = '{frozen[0]['id']}'"})


def test_a_rule_that_drops_all_of_train_is_not_answered_with_a_redraw(tmp_path):
    source = save(tmp_path / "source", speakers(6, held_out=0))
    message = refusal(source, tmp_path / "out", resplit=True, drop={"mine": "split = 'train' AND duration > 0"})
    assert "change the condition of your rule mine" in message
    assert "--redraw" not in message


def test_the_command_keeps_the_history_of_a_build_that_lost_its_hidden_folder(tmp_path, cli):
    source, out = tmp_path / "source", tmp_path / "out"
    kc.build(save(source, speakers(4)), out, workers=1)
    shutil.rmtree(out / ".kencorpus")
    with pytest.raises(InputError, match="has lost its hidden folder") as error:
        kc.build(save(source, ALL_IN_TRAIN), out, workers=1)
    follow(str(error.value), cli)
    assert [row["id"] for row in manifest(tmp_path / "out-new", "test")] == ["c0", "c1"]
