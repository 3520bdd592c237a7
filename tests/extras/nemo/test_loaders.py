import json
import shutil
from collections import Counter
from itertools import islice
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import soundfile
import soxr
from omegaconf import OmegaConf

import kencorpus
from kencorpus.errors import CheckFailed, InputError
from kencorpus.ledgers.record import read_build
from kencorpus.models import evaluate, finetune, preflight
from kencorpus.models.nemotron.archive import Archive
from kencorpus.models.nemotron.loaders import Loaders
from tests.extras.nemo import speech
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


def listed_in(manifest):
    rows = [json.loads(line) for line in manifest.read_text().splitlines()]
    return Counter((row["text"], round(row["duration"] * 16_000), 48) for row in rows)


@pytest.mark.parametrize("is_tarred", [False, True])
@pytest.mark.parametrize("split", ["train", "validation", "test"])
def test_nemos_own_loader_yields_every_row_of_a_build(out, model, split, is_tarred):
    paths = {"manifest_filepath": str(out / f"{split}.jsonl")}
    if is_tarred:
        shards = read_build(out)["tarred"]["splits"][split]
        paths = {key: str(out / shards[key]) for key in ("manifest_filepath", "tarred_audio_filepaths")}
    prompts = model.cfg.model_defaults.prompt_dictionary
    config = {"use_lhotse": True, "batch_size": 16, "force_finite": True, "prompt_dictionary": prompts}
    model.setup_training_data(OmegaConf.create(config | paths))
    assert Counter(clips_in(model.train_dataloader(), model)) == listed_in(out / f"{split}.jsonl")


@pytest.mark.parametrize("train", ["train.jsonl", "tarred/train"])
def test_one_pass_of_our_loaders_is_every_row_once(out, model, tmp_path, train):
    rows = read_split(out / train, "train").rows
    loaders = [Loaders(model, "sw-KE", tmp_path, rank=rank, world_size=2) for rank in (0, 1)]
    shuffled = Loaders(model, "sw-KE", tmp_path).training(rows, 3, seed=0, one_pass=True)
    shares = [batch for loader in loaders for batch in loader.in_order(rows, 10)]
    for batches, seconds in ((list(shuffled), 3), (shares, 10)):
        assert Counter(clips_in(batches, model)) == listed_in(out / "train.jsonl")
        assert max(batch[0].numel() for batch in batches) <= seconds * 16_000


@pytest.mark.parametrize(("train", "workers"), [("train.jsonl", 0), ("tarred/train", 0), ("tarred/train", 2)])
def test_devices_and_workers_get_different_batches_in_an_order_that_the_seed_fixes(
    out, model, tmp_path, train, workers
):
    rows = read_split(out / train, "train").rows

    def start(rank, seed):
        loader = Loaders(model, "sw-KE", tmp_path, workers, rank, world_size=2).training(rows, 4, seed)
        return [tuple(batch[1].tolist()) for batch in islice(loader, 4)]

    first = start(0, seed=0)
    assert start(0, seed=0) == first
    assert len({*first, *start(1, seed=0), *start(0, seed=1)}) == 12


def test_each_pass_has_a_new_order(out, model, tmp_path):
    rows = read_split(out / "validation.jsonl", "train").rows
    clips = clips_in(islice(Loaders(model, "sw-KE", tmp_path).training(rows, 4, 0), 25), model)
    first, second = clips[: len(rows)], clips[len(rows) : 2 * len(rows)]
    assert first != second
    assert sorted(first) == sorted(second)


@pytest.mark.filterwarnings("ignore:We have exceeded the max_duration")
def test_keys_that_mislead_nemo_do_not_reach_it(model, tmp_path):
    clip = speech.clips(1, ["m1"], (3, 3))[0]
    soundfile.write(tmp_path / "clip.wav", clip.samples, 16_000)
    soundfile.write(tmp_path / "other.flac", soxr.resample(clip.samples[:16_000], 16_000, 44_100), 44_100)
    soundfile.write(tmp_path / "long.wav", np.resize(clip.samples, 25 * 16_000), 16_000)
    rows = [
        {"audio_filepath": "long.wav", "duration": 25, "text": "moja"},  # over the checkpoint's saved cap
        {"audio_filepath": "other.flac", "duration": 3, "sample_rate": 8000, "text": "tatu"},
        {"audio_filepath": "clip.wav", "offset": 0.6, "duration": 0.5, "sampling_rate": 16_000, "text": "nne"},
    ]
    pl.DataFrame(rows).write_ndjson(tmp_path / "rows.jsonl")
    loader = Loaders(model, "sw-KE", tmp_path).in_order(read_split(tmp_path / "rows.jsonl", "train").rows, 10)
    batches = list(loader)
    assert clips_in(batches, model) == [("moja", 400_000, 48), ("tatu", 16_000, 48), ("nne", 8_000, 48)]
    assert np.allclose(batches[-1][0][-1, :8_000], clip.samples[9_600:17_600], atol=1e-4)


def test_rows_that_the_loader_loses_fail_the_preflight(out, tiny_nemo, monkeypatch):
    make = Loaders._loader
    monkeypatch.setattr(
        Loaders, "_loader", lambda self, rows, config, *rest: make(self, rows, config | {"max_duration": 1}, *rest)
    )
    finding = preflight(out, tiny_nemo, tarred=False)["loader_rows"]
    assert finding.status == "failed"
    assert finding.count == sum(samples > 16_000 for _, samples, _ in listed_in(out / "train.jsonl").elements())


def test_shards_alone_train_from_a_folder_with_brackets_in_its_name(out, tiny_nemo, tmp_path):
    copy = tmp_path / "Kalenjin (1) [copy]"
    shutil.copytree(out / "tarred", copy / "tarred")
    run = finetune(copy, tiny_nemo, copy / "run", steps=2, batch_seconds=2)
    assert [(facts["tarred"], facts["rows"]) for facts in run.record["data"].values()] == [(True, 160), (True, 21)]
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
