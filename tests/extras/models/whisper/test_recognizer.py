import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from transformers import GenerationMixin

from kencorpus.audio import SAMPLE_RATE, load
from kencorpus.errors import CheckFailed, InputError
from kencorpus.models import evaluate, finetune, transcribe
from kencorpus.models.interfaces import Decoding
from kencorpus.models.records import locate, model_sha256
from kencorpus.models.whisper import family, recognizer
from tests.doc_examples import run_page
from tests.models import parrot
from tests.remedies import follow

STORY = (
    "Good morning and welcome to the news",
    "Heavy rain closed the road to the market",
    "Farmers say that the harvest will be good",
    "A new school opened near the river today",
    "The doctor asked everyone to drink clean water",
    "Our team won the football game last night",
    "The price of sugar went down this week",
    "Children planted many trees on the mountain",
    "The train will leave the station at noon",
    "Thank you for listening and have a nice evening",
)


def spoken(sentence, seconds):
    subprocess.run(["espeak-ng", "-v", "en-us", "-s", "130", "-w", "sentence.wav", sentence], check=True)
    samples = load("sentence.wav")
    return np.pad(samples, (seconds * SAMPLE_RATE - len(samples), 0))


def noises(count):
    return list(np.random.default_rng(0).uniform(-0.3, 0.3, (count, SAMPLE_RATE)).astype(np.float32))


def test_whisper_tiny_is_tuned_by_name_and_hears_70_seconds_to_the_end(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for split, sentence in {"train": "This is the first clip", "validation": "Here comes another one"}.items():
        soundfile.write(f"{split}-clip.wav", spoken(sentence, 4), SAMPLE_RATE)
        row = {"audio_filepath": f"{split}-clip.wav", "text": sentence, "samples": 4 * SAMPLE_RATE}
        parrot.write_manifest(Path(f"{split}.jsonl"), [row])
    options = ["--steps", 2, "--batch-size", 1, "--prompt", "en", "--json"]
    run = cli("finetune", ".", "--model", "openai/whisper-tiny", "-o", "run", *options).json
    assert (run["family"], run["base"]["name"]) == ("whisper", "openai/whisper-tiny")
    assert run["result"]["validation_wer"] <= 0.5

    soundfile.write("story.wav", np.concatenate([spoken(sentence, 7) for sentence in STORY]), SAMPLE_RATE)
    row = {"audio_filepath": "story.wav", "text": " ".join(STORY), "samples": 70 * SAMPLE_RATE, "lang": "sw-KE"}
    result = evaluate(parrot.write_manifest(Path("long.jsonl"), [row]), "run", "scores")
    assert result.report["prompt"] == "en"
    assert result.score.counts["hypothesis"][0].endswith("have a nice evening")
    assert 0.9 < result.report["coverage"] < 1.1 and result.report["wer"] < 0.25


def test_the_studys_settings_reach_the_search_and_the_report(cli, data, miniature, monkeypatch):
    asked, generate = [], GenerationMixin.generate

    def watching(self, *arguments, generation_config, **options):
        asked.append(generation_config.to_dict() | options)
        return generate(self, *arguments, generation_config=generation_config, **options)

    monkeypatch.setattr(GenerationMixin, "generate", watching)
    outcome = cli("evaluate", data, "--model", miniature, "-o", "scores", "--decoder", "study")
    study = {"num_beams": 5, "no_repeat_ngram_size": 3, "repetition_penalty": 1.15, "compression_ratio_threshold": 1.35}
    assert (study | {"return_timestamps": True, "language": "sw", "do_sample": False}).items() <= asked[0].items()
    report = json.loads(Path("scores/report.json").read_text("utf-8"))
    assert (study | {"chunk_length_s": 30, "stride_length_s": 5}).items() <= report["decoding"].items()
    assert (report["streamed"], report["decoder"], report["first_token_delay"]) == (False, "study", None)
    for shown in (outcome.out, Path("scores/report.html").read_text("utf-8")):
        assert "not streaming" in shown and "Coverage" in shown


def test_the_fallback_is_seeded_and_leaves_nothing_changed(miniature, monkeypatch):
    monkeypatch.setitem(recognizer.DECODERS["study"], "compression_ratio_threshold", 0.0)
    monkeypatch.setitem(recognizer.DECODERS["study"], "temperature", (0.0, 1.0))
    searches, generate = [], GenerationMixin.generate

    def pausing_once(self, *arguments, generation_config, **options):
        searches.append(generation_config.num_beams)
        tokens = generate(self, *arguments, generation_config=generation_config, **options)
        if len(searches) == 2:  # two timestamps in a row make Whisper listen again from there
            tokens[:, 5:7] = generation_config.no_timestamps_token_id + 100
        return tokens

    def heard(seed):
        searches.clear()
        torch.manual_seed(seed)
        texts = [transcript.text for transcript in decoder.transcribe(noises(2), 2)]
        assert torch.initial_seed() == seed
        return texts

    [decoder] = family.decoders(miniature, Decoding(decoder="study"))
    monkeypatch.setattr(GenerationMixin, "generate", pausing_once)
    assert heard(1) == heard(2)
    assert searches[:4] == [5, 1, 5, 1]


def test_a_fallback_for_one_clip_leaves_its_neighbours_alone(miniature, monkeypatch):
    [decoder] = family.decoders(miniature, Decoding(decoder="beam"))
    ratios = iter([1.0, 1.0, 1.0, 1.0, 9.0])
    monkeypatch.setattr(decoder._network, "_retrieve_compression_ratio", lambda *_: next(ratios, 1.0))
    monkeypatch.setattr(decoder._network.generation_config, "force_unique_generate_call", True, raising=False)
    clips = [*noises(2), np.zeros(0, np.float32)]
    searched, mixed = (list(decoder.transcribe(clips, 3)) for _ in range(2))
    assert [first == second for first, second in zip(searched, mixed, strict=True)] == [True, False, True]


def test_labels_that_the_decoder_forbids_are_named(cli, data, miniature):
    rows = [{"id": "twice", "text": "mũndũ na mũndũ"}, {"id": "once", "text": "mũndũ"}]
    manifest = parrot.write_manifest(data / "kikuyu.jsonl", rows)
    study = evaluate(manifest, miniature, "a", decoder="study")
    [warning] = [one for one in study.checks.findings if one.status == "warning"]
    assert (warning.code, warning.evidence["id"].to_list()) == ("banned_repeats", ["twice"])
    follow(warning, cli)
    assert "banned_repeats" not in Path("a-2/report.json").read_text("utf-8")


@pytest.mark.parametrize("label", ["mũndũ na mũndũ", 'a: "b" (c)', "ĩĩ ĩĩ ĩĩ"])
def test_the_default_decoder_writes_any_label_that_the_model_is_sure_of(miniature, label):
    def written(name):
        def sure(_, inputs, scores):
            scores[:, -1, wanted[min(len(steps), len(wanted) - 1)]] += 50
            steps.append(1)

        [decoder] = family.decoders(miniature, Decoding(decoder=name))
        wanted, steps = decoder._pretrained.label(label, "sw", 1.0)[2:], []
        decoder._network.get_output_embeddings().register_forward_hook(sure)
        return next(decoder.transcribe(noises(1), 1)).text

    assert written(None) == label != written("study")


def test_the_default_decoder_cuts_a_loop_short_and_samples_again():
    def stuck_at_first(_, inputs, scores):
        searching = len(scores) > 1
        scores[:, -1, (start if not steps[searching] else word if searching else end)] += 100
        steps[searching] += 1

    [decoder] = family.decoders(locate("openai/whisper-tiny"), Decoding())
    start, word, *_, end = decoder._pretrained.label("kwa", "sw", 1.0)[2:]
    steps = {True: 0, False: 0}
    decoder._network.get_output_embeddings().register_forward_hook(stuck_at_first)
    assert "kwa kwa" not in next(decoder.transcribe(noises(1), 1)).text
    assert 30 < steps[True] < 100 and steps[False]


def test_leaving_the_audio_in_place_changes_no_beam(miniature):
    [decoder] = family.decoders(miniature, Decoding())
    quick = list(decoder.transcribe(noises(3), 3))
    del decoder._network._reorder_cache
    assert quick == list(decoder.transcribe(noises(3), 3))


def test_a_run_keeps_its_lineage_as_a_champion_and_as_a_base(cli, data, miniature):
    finetune(data, miniature, "first", steps=1, batch_size=1)
    evaluate(data, "first", "scores", decoder="greedy")
    assert cli("promote", "scores", "--to", "champions", "--name", "swahili").status == 0
    assert cli("verify", "champions").status == 0
    assert "greedy, not streamed" in Path("champions/swahili/v1/README.md").read_text("utf-8")
    heard = transcribe(data / "test.jsonl", "champions/swahili", decoder="greedy")
    hypotheses = Path("scores/hypotheses.jsonl").read_text("utf-8").split("\n")[:-1]
    assert [clip.pred_text for clip in heard] == [json.loads(line)["pred_text"] for line in hypotheses]
    second = finetune(data, "champions/swahili", "second", steps=1, batch_size=1)
    assert [stage["name"] for stage in second.record["lineage"]] == ["first"]
    with pytest.raises(CheckFailed, match=r"Earlier training \(first, second\)"):
        evaluate(data / "train.jsonl", "second", "leaky")


def test_a_download_and_a_clone_are_the_same_model(tmp_path):
    downloaded = locate("openai/whisper-tiny")
    clone = shutil.copytree(downloaded, tmp_path / "clone")
    (clone / ".cache").mkdir()
    for litter in ("README.md", "flax_model.msgpack", ".cache/download.json"):
        (clone / litter).write_text("litter")
    assert model_sha256(clone) == model_sha256(downloaded)
    (clone / "generation_config.json").write_text("{}")
    assert model_sha256(clone) != model_sha256(downloaded)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("model.safetensors", "version https://git-lfs.github.com/spec/v1", "Cannot load the Whisper model"),
        ("model.safetensors", None, "needs safetensors weights"),
        ("tokenizer.json", None, "tokenizer"),
        ("generation_config.json", "{}", "Name a multilingual Whisper model"),
        ("config.json", '{"model_type": "bert"}', "holds no model that kencorpus knows"),
    ],
)
def test_a_damaged_model_is_explained(cli, data, miniature, name, content, message):
    damaged = shutil.copytree(miniature, Path("damaged"))
    (damaged / name).write_text(content) if content else (damaged / name).unlink()
    outcome = cli("transcribe", data / "test0.wav", "--model", damaged)
    assert outcome.status == 2 and message in outcome.err


@pytest.mark.parametrize("option", [{"contexts": ["56,13"]}, {"offline": True}, {"decoder": "x"}, {"prompt": "kln"}])
def test_options_that_whisper_lacks_are_refused(data, miniature, option):
    with pytest.raises(InputError, match=r"^Whisper (does not stream|has no)"):
        evaluate(data, miniature, "scores", **option)


def test_the_guide_and_the_reference_run(cli, data, miniature):
    rows = ["file_name,text,speaker,split"]
    rows += [f"{path.name},moja {index},{path.stem},{path.stem[:-1]}" for index, path in enumerate(data.glob("*.wav"))]
    source = shutil.copytree(data, Path("Kalenjin"), ignore=shutil.ignore_patterns("*.jsonl"))
    (source / "metadata.csv").write_text("\n".join(rows))
    shutil.copy(data / "test0.wav", "interview.wav")
    small = {"openai/whisper-large-v3-turbo": miniature, " --segment": ""}
    assert run_page("docs/guides/fine-tune-whisper.md", cli, small) == 5
    assert run_page("docs/reference/whisper.md", cli, {"scores/nemotron": "scores/study"}) == 2
