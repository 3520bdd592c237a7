import io
import json
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import soundfile
import soxr
from omegaconf import OmegaConf

import kencorpus
from kencorpus.errors import CheckFailed, InputError
from kencorpus.ledgers.built import StoredBuild
from kencorpus.models import evaluate, finetune, preflight
from kencorpus.models.nemotron.archive import Archive
from kencorpus.models.nemotron.learner import NemotronLearner
from tests.extras.models.nemotron import speech
from tests.helpers import manifest
from tests.models.parrot import read_split


@pytest.fixture(scope="module")
def out(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("build") / "out"
    kencorpus.build(source, folder, language="swahili", format="nemo-tarred")
    return folder


@pytest.fixture(scope="module")
def model(tiny_nemo):
    return Archive(tiny_nemo).restore((56, 13))


def clips_in(batches, model):
    """Each clip's text, number of samples and prompt index, as the model would get them."""
    return [
        (model.tokenizer.ids_to_text(tokens[:count].tolist()), int(samples), int(prompt))
        for batch in batches
        for _, samples, tokens, count, prompt in zip(*batch, strict=True)
    ]


def listed_in(path):
    rows = [json.loads(line) for line in path.read_text().splitlines()]
    return Counter((row["text"], round(row["duration"] * 16_000), 48) for row in rows)


@pytest.mark.parametrize("is_tarred", [False, True])
@pytest.mark.parametrize("split", ["train", "validation", "test"])
def test_nemos_own_loader_yields_every_row_of_a_build(out, model, split, is_tarred):
    paths = {"manifest_filepath": str(out / f"{split}.jsonl")}
    if is_tarred:
        shards = StoredBuild.read(out).record["tarred"]["splits"][split]
        paths = {key: str(out / shards[key]) for key in ("manifest_filepath", "tarred_audio_filepaths")}
    prompts = model.cfg.model_defaults.prompt_dictionary
    config = {"use_lhotse": True, "batch_size": 16, "force_finite": True, "prompt_dictionary": prompts}
    model.setup_training_data(OmegaConf.create(config | paths))
    assert Counter(clips_in(model.train_dataloader(), model)) == listed_in(out / f"{split}.jsonl")


@pytest.fixture
def learned(monkeypatch):
    """The samples and text of each clip that reaches the loss, the trial's included."""
    seen, loss = [], NemotronLearner.loss

    def watched(learner, examples):
        seen.extend((samples, learner.model.tokenizer.ids_to_text(tokens)) for samples, tokens in examples)
        return loss(learner, examples)

    monkeypatch.setattr(NemotronLearner, "loss", watched)
    return seen


def test_shards_give_the_clips_of_the_plain_manifest(out):
    plain, tarred = (sorted(read_split(out / name, "train").clips) for name in ("train.jsonl", "tarred/train"))
    assert len(plain) == len(manifest(out)) > 150
    for one, other in zip(plain, tarred, strict=True):
        assert (one.id, one.text) == (other.id, other.text)
        assert np.array_equal(one.samples(), other.samples())


def test_rows_that_mislead_nemos_loader_train_as_they_are(small, tiny_nemo, learned):
    clip = speech.clips(1, ["m1"], (3, 3))[0]
    soundfile.write(small / "clip.wav", clip.samples, 16_000)
    other = soxr.resample(clip.samples[15_999::-1], 16_000, 44_100)
    soundfile.write(small / "stereo.flac", np.stack([other, other], axis=1), 44_100)
    soundfile.write(small / "long.wav", np.resize(clip.samples, 25 * 16_000), 16_000)
    rows = [
        {"audio_filepath": "long.wav", "duration": 25, "text": "moja"},  # over the checkpoint's saved cap
        {"audio_filepath": "stereo.flac", "duration": 3, "sample_rate": 8000, "text": "tatu"},
        {"audio_filepath": "clip.wav", "offset": 0.6, "duration": 0.5, "sampling_rate": 16_000, "text": "nne"},
    ]
    pl.DataFrame(rows).write_ndjson(small / "train.jsonl")
    finetune(small, tiny_nemo, "run", steps=1)
    heard = {text: samples for samples, text in learned}
    assert {text: len(samples) for text, samples in heard.items()} == {"moja": 400_000, "tatu": 16_000, "nne": 8_000}
    assert np.allclose(heard["nne"], clip.samples[9_600:17_600], atol=1e-4)


def test_labels_reach_the_model_whole_under_a_windows_locale(small, tiny_nemo, learned, monkeypatch):
    def in_cp1252(file, mode="r", buffering=-1, encoding=None, *rest, **options):
        is_unstated = "b" not in mode and encoding in (None, "locale")
        return plain_open(file, mode, buffering, "cp1252" if is_unstated else encoding, *rest, **options)

    speech.write_manifest(small / "train.jsonl", speech.clips(2, speech.TRAIN_VOICES, (1, 1)), text="mũndũ")
    plain_open = io.open
    with monkeypatch.context() as patch:
        patch.setattr("builtins.open", in_cp1252)
        patch.setattr("io.open", in_cp1252)
        finetune(small, tiny_nemo, "run", steps=1, missing_characters="extend")
        assert "ũ" in Archive(Path("run/model.nemo")).config.labels
    assert {text for _, text in learned} == {"mũndũ"}


def test_the_record_of_what_was_drawn_is_what_the_model_met(small, tiny_nemo, on_step):
    rows = pl.read_ndjson(small / "train.jsonl")
    rows.with_columns(language=pl.Series(["dholuo"] * 2 + ["kikuyu"] * 10)).write_ndjson(small / "train.jsonl")
    met = Counter()
    on_step(lambda trainer: met.update(clip.language for clip in trainer.clips))
    drawn = finetune(small, tiny_nemo, "run", steps=4, batch_seconds=4, language_temperature=100).result["drawn"]
    assert {language: facts["clips"] for language, facts in drawn.items()} == met
    assert drawn["dholuo"]["share"] == pytest.approx(0.5, abs=0.1)


def test_shards_alone_train_from_a_folder_with_brackets_in_its_name(out, tiny_nemo, tmp_path):
    copy = tmp_path / "Kalenjin (1) [copy]"
    shutil.copytree(out / "tarred", copy / "tarred")
    run = finetune(copy, tiny_nemo, copy / "run", steps=2, batch_seconds=2)
    for split, facts in run.record["data"].items():
        assert (facts["tarred"], facts["rows"]) == (True, len(manifest(out, split)))
    with pytest.raises(CheckFailed, match="lineage_recordings"):
        evaluate(out / "train.jsonl", run.folder, tmp_path / "scores")


def test_damaged_or_stale_shards_are_refused(out, tiny_nemo, tmp_path):
    copy = shutil.copytree(out, tmp_path / "out")
    shard = Path(copy, "tarred/train/audio_1.tar")
    shard.write_bytes(shard.read_bytes()[:100_000])
    assert "audio_1.tar" in preflight(copy, tiny_nemo)["audio"].message
    (copy / "train.jsonl").write_text("".join((out / "train.jsonl").read_text().splitlines(keepends=True)[1:]))
    with pytest.raises(InputError, match="--plain or --tarred"):
        preflight(copy, tiny_nemo)
    assert not preflight(copy, tiny_nemo, tarred=False).failed
