"""Loading, batching, caching and workers, with tiny untrained models: nothing here depends on what they hear."""

import json
import string

import numpy as np
import pytest
import soundfile
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

import kencorpus as kc
from kencorpus.alignment import context
from kencorpus.alignment import jobs as running
from kencorpus.alignment.context import claim_gpu
from kencorpus.alignment.jobs import timelines
from kencorpus.alignment.pretrained import CtcModel, find_aligner, load_model
from kencorpus.alignment.timeline import TOO_LARGE
from kencorpus.base.engine import Engine
from kencorpus.curation.aligners import aligner_context
from kencorpus.errors import InputError
from kencorpus.scanner import Workspace
from kencorpus.testing import make_corpus, voice
from tests.helpers import visible_files

WORDS = ("mũndũ", "nĩ", "mwega", "##", "ngato", "ber")


def save_letter_model(folder, seed=0, kind=transformers.Wav2Vec2ForCTC):
    folder.mkdir(exist_ok=True)
    tokens = ["<pad>", "<s>", "</s>", "<unk>", "|", *string.ascii_lowercase, "ũ"]
    (folder / "vocab.json").write_text(json.dumps({token: at for at, token in enumerate(tokens)}), encoding="utf-8")
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    torch.manual_seed(seed)
    kind(transformers.Wav2Vec2Config(vocab_size=len(tokens), conv_dim=(8,) * 7, **sizes)).save_pretrained(folder)
    transformers.Wav2Vec2CTCTokenizer(str(folder / "vocab.json")).save_pretrained(folder)
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def aligner(tmp_path_factory):
    return find_aligner(save_letter_model(tmp_path_factory.mktemp("model")))


@pytest.fixture
def rows(tmp_path):
    (source := tmp_path / "clips").mkdir()
    for seed, seconds in enumerate([61, 25, 25, 3, 0.01]):
        soundfile.write(source / f"{seed}.wav", voice(seconds, seed, 16_000), 16_000)
        (source / f"{seed}.txt").write_text("ber")
    return kc.scan(source, workers=1).clips


def fits(rows, aligner, cache, engine, words=WORDS):
    return running.fits(rows, [(words,)] * len(rows), aligner, aligner_context(Workspace(engine, cache)))


@pytest.fixture
def model_calls(monkeypatch):
    """The number of clips in each call of the model."""
    calls, original = [], CtcModel.log_probabilities
    monkeypatch.setattr(CtcModel, "log_probabilities", lambda *call: calls.append(len(call[1])) or original(*call))
    return calls


def test_workers_give_the_same_scores_as_one_process(rows, aligner, tmp_path):
    assert fits(rows, aligner, tmp_path / "a", Engine(1)) == fits(rows, aligner, tmp_path / "b", Engine(2))


def test_a_dask_cluster_aligns_and_cuts_as_one_process_does(rows, aligner, cluster, tmp_path):
    on_cluster = Engine(scheduler=cluster.scheduler_address)
    assert fits(rows, aligner, tmp_path / "a", Engine(1)) == fits(rows, aligner, tmp_path / "b", on_cluster)
    source, options = make_corpus(tmp_path / "source", 12, {"too_long": 2}), {"segment": True, "aligner": aligner.name}
    serial = kc.build(source, tmp_path / "serial", workers=1, **options)
    assert serial.ledger.table.filter(reason="cut").height == 2
    spread = kc.build(source, tmp_path / "dask", scheduler=cluster.scheduler_address, **options)
    assert visible_files(spread.out) == visible_files(serial.out)


def test_the_number_of_threads_changes_no_bit_and_is_put_back():
    model, before = load_model(find_aligner(), "cpu"), torch.get_num_threads()
    outputs = []
    for threads in (1, 3, before):
        torch.set_num_threads(threads)
        outputs.append(model.log_probabilities([voice(2, 0, 16_000) / np.float32(32768)])[0])
        assert torch.get_num_threads() == threads
    assert np.array_equal(outputs[0], outputs[1])


def test_a_clip_is_heard_the_same_whatever_shares_its_batch(aligner, monkeypatch):
    model = load_model(aligner, "cpu")
    clips = [voice(seconds, seed, 16_000) / np.float32(32768) for seed, seconds in enumerate([3, 3.1, 50, 1])]
    unbatched = model.log_probabilities(clips)
    monkeypatch.setattr(model, "batch_size", lambda samples: 4)
    for clip, together, plain in zip(clips, model.log_probabilities(clips), unbatched, strict=True):
        assert len(together) == len(clip) // 320
        assert np.array_equal(together, model.log_probabilities([clip])[0])
        assert np.allclose(together, plain, atol=1e-4)


def test_an_interrupted_run_resumes_and_a_finished_one_is_free(rows, aligner, tmp_path, model_calls, monkeypatch):
    def stop_at_the_second_batch(job, clips, compute=running._AlignerJob.compute):
        if model_calls:
            raise KeyboardInterrupt
        return compute(job, clips)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(running._AlignerJob, "compute", stop_at_the_second_batch)
        fits(rows, aligner, tmp_path, Engine(1))
    resumed = fits(rows, aligner, tmp_path, Engine(1))
    assert (fits(rows, aligner, tmp_path, Engine(1)), model_calls) == (resumed, [1, 4])


def test_a_new_text_or_new_weights_are_not_served_from_the_cache(rows, tmp_path, model_calls):
    folder = tmp_path / "model"
    for seed, words in [(0, WORDS), (0, WORDS), (0, WORDS[:3]), (1, WORDS)]:
        aligner = find_aligner(save_letter_model(folder, seed))
        fits(rows[3], aligner, tmp_path, Engine(1), words)
    assert len(model_calls) == 3


def test_every_word_is_accounted_for_and_too_large_a_clip_is_refused(rows, aligner, tmp_path, monkeypatch):
    monkeypatch.setattr(running, "_MOST_OUTPUT_VALUES", 32 * 50 * 60)
    found = list(timelines(rows, [WORDS] * len(rows), aligner, aligner_context(Workspace(Engine(1), tmp_path))))
    assert [sum(span.words for span in spans) for spans in found] == [len(WORDS)] * len(rows)
    assert [spans[0].doubt == TOO_LARGE for spans in found] == [True, False, False, False, False]


def test_a_subword_model_with_longer_frames_is_understood(rows, tmp_path):
    pieces = Tokenizer(models.BPE(unk_token="<unk>"))
    pieces.pre_tokenizer = pre_tokenizers.Metaspace()
    pieces.train_from_iterator(["mundu ni mwega ngato ber"], trainers.BpeTrainer(special_tokens=["<unk>"]))
    tokenizer = transformers.ParakeetTokenizer(tokenizer_object=pieces, unk_token="<unk>", pad_token="<pad>")
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    config = transformers.ParakeetCTCConfig(
        vocab_size=len(tokenizer),
        pad_token_id=tokenizer.pad_token_id,
        encoder_config={**sizes, "subsampling_conv_channels": 8},
    )
    for part in (transformers.ParakeetForCTC(config), tokenizer, transformers.ParakeetFeatureExtractor()):
        part.save_pretrained(tmp_path / "model")
    aligner = find_aligner(tmp_path / "model")

    model = load_model(aligner, "cpu")

    assert (model.frame_seconds, model.alphabet.spell("mũndũ")) == (0.08, [pieces.token_to_id("▁mundu")])
    assert all(np.isfinite(fit.misfits).all() for fit in fits(rows, aligner, tmp_path, Engine(1)))


@pytest.mark.parametrize("fault", ["no such folder", "empty", "not for speech", "no head", "cut short"])
def test_a_model_that_cannot_align_is_explained(rows, tmp_path, fault):
    folder = tmp_path / "model"
    if fault == "empty":
        folder.mkdir()
    elif fault == "not for speech":
        transformers.BertConfig().save_pretrained(folder)
    elif fault == "no head":
        save_letter_model(folder, kind=transformers.Wav2Vec2Model)
    elif fault == "cut short":
        (save_letter_model(folder) / "model.safetensors").write_bytes(b"\xff" * 64)
    with pytest.raises(InputError, match="Name a CTC model"):
        fits(rows, find_aligner(folder), tmp_path, Engine(1))


def test_each_worker_claims_a_gpu_of_its_own(tmp_path):
    claims = [claim_gpu.__wrapped__(tmp_path, 3) for _ in range(4)]
    assert [index for index, _ in claims[:3]] == [0, 1, 2]
    assert claims[3][0] in range(3)


def test_a_gpu_that_is_listed_but_does_not_work_leaves_the_work_to_the_cpu(rows, aligner, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(context, "why_unusable", lambda name: "no kernel image")
    assert context.device(tmp_path) == context.learning_device(tmp_path) == "cpu"
    assert fits(rows.slice(3, 1), aligner, tmp_path, Engine(1))[0].misfits


def test_only_the_gpus_that_work_are_used(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(context, "why_unusable", {"cuda:0": "no kernel image"}.get)
    assert context.learning_device(tmp_path) == "cuda:1"


def test_apple_silicon_aligns_on_its_gpu_but_learns_on_the_cpu(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(context, "why_unusable", lambda name: None)
    assert (context.device(tmp_path), context.learning_device(tmp_path)) == ("mps", "cpu")


def test_a_label_check_drops_nothing_and_leaves_a_column_for_a_rule(aligner, tmp_path):
    corpus = kc.scan(make_corpus(tmp_path / "Kalenjin", faults=["null_audio"]), workers=1)
    checked = corpus.check_labels(aligner.name).check_labels(aligner.name)
    assert (len(checked), checked.table["label_misfit"].null_count()) == (24, 0)
    flags = checked.ledger.table.filter(action="flag", reason="label_mismatch")
    assert flags.height == checked.audit()["label_fit"].count > 0
