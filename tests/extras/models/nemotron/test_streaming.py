import threading
from concurrent.futures import ThreadPoolExecutor

import jiwer
import numpy as np
import pytest
import soxr
import torch

from kencorpus.errors import InputError
from kencorpus.models.nemotron.archive import Archive, asr_models
from kencorpus.models.nemotron.stepping import Stepper

TOLERANCE = 1e-4


@pytest.fixture(scope="module")
def plain_nemo(tiny_nemo):
    """The model as NeMo itself restores it: the oracle."""
    return asr_models().ASRModel.restore_from(str(tiny_nemo)).eval()


def offline(model, samples, context):
    model.encoder.set_default_att_context_size(list(context))
    with torch.no_grad():
        encoded, rows = model(
            input_signal=torch.from_numpy(samples)[None],
            input_signal_length=torch.tensor([len(samples)]),
            prompt_indices=torch.tensor([48]),
        )
    return encoded[0, :, : rows[0]].T, model.decoding.rnnt_decoder_predictions_tensor(encoded, rows)[0].text


@pytest.fixture
def encoder_rows(monkeypatch):
    """The encoder output of each stream, as the recognizer computes it, in the order in which they began."""
    seen, step = {}, Stepper.step

    def recording(self, states):
        encoded, rows = step(self, states)
        for state, output, count in zip(states, encoded, rows, strict=True):
            seen.setdefault(id(state), (state, []))[1].append(output[:count])
        return encoded, rows

    monkeypatch.setattr(Stepper, "step", recording)
    return lambda: [torch.cat(parts) for _, parts in seen.values()]


def stream(recognizer, samples, piece):
    live = recognizer.stream()
    for start in range(0, len(samples), piece):
        live.feed(samples[start : start + piece])
    return live.finish()


def gap(streamed, whole):
    assert streamed.shape == whole.shape
    return (streamed - whole).abs().max().item()


def test_the_tiny_model_understands_new_voices(recognizer, held_out):
    heard = [transcript.text for transcript in recognizer.transcribe(clip.samples for clip in held_out)]
    assert jiwer.wer([clip.text for clip in held_out], heard) < 0.3


@pytest.mark.parametrize("context", [(56, 13), (56, 6), (56, 3), (56, 1), (56, 0)])
@pytest.mark.parametrize("piece", [7, 777, 10**6])
def test_streaming_equals_offline(recognizer, plain_nemo, held_out, encoder_rows, context, piece):
    samples = held_out[-1].samples
    assert len(samples) > 5.5 * 16_000
    text = stream(recognizer.at(context), samples, piece)
    whole, offline_text = offline(plain_nemo, samples, context)
    assert gap(encoder_rows()[0], whole) < TOLERANCE
    assert text == offline_text


@pytest.mark.parametrize("context", [(56, 13), (56, 3)])
def test_audio_may_end_anywhere_in_a_chunk(recognizer, plain_nemo, held_out, encoder_rows, context):
    boundary = context[1] * 8 * 160  # where the first chunk's last frame is centred
    lengths = [160, 319, 320, *(boundary + extra for extra in (0, 159, 160, 200, 201, 320, 1280, 1440, 1481, 1600))]
    clips = [held_out[-1].samples[:length] for length in lengths]
    list(recognizer.at(context).transcribe(clips, batch_size=5))
    for streamed, clip in zip(encoder_rows(), clips, strict=True):
        assert gap(streamed, offline(plain_nemo, clip, context)[0]) < TOLERANCE


def test_streaming_equals_offline_with_the_real_models_features(tiny_nemo, held_out, encoder_rows):
    features = {"mag_power": 2.0, "log_zero_guard_value": 2**-24, "pad_to": 16}
    model = Archive(tiny_nemo).restore((56, 13), {f"preprocessor.{key}": features[key] for key in features}).eval()
    stepper, samples = Stepper(model, threading.Lock(), (56, 13), 48), held_out[-1].samples
    state = stepper.new_state()
    state.samples, state.ended = np.concatenate([state.samples, samples]), True
    while stepper.is_ready(state):
        stepper.step([state])
    assert gap(encoder_rows()[0], offline(model, samples, (56, 13))[0]) < TOLERANCE


def test_resetting_the_caches_is_caught(recognizer, plain_nemo, held_out, encoder_rows, monkeypatch):
    step = Stepper.step

    def forgetful(self, states):
        for state in states:
            state.caches = None
        return step(self, states)

    monkeypatch.setattr(Stepper, "step", forgetful)
    stream(recognizer, held_out[-1].samples, 1600)
    assert gap(encoder_rows()[0], offline(plain_nemo, held_out[-1].samples, (56, 13))[0]) > 1000 * TOLERANCE


@pytest.mark.parametrize("context", [(56, 13), (56, 3)])
@pytest.mark.parametrize("batch_size", [1, 3, 16])
def test_batch_size_changes_nothing(recognizer, plain_nemo, held_out, encoder_rows, context, batch_size):
    clips = [clip.samples for clip in held_out[::-1]]
    transcripts = list(recognizer.at(context).transcribe(clips, batch_size))
    expected = [offline(plain_nemo, clip, context) for clip in clips]
    assert [transcript.text for transcript in transcripts] == [text for _, text in expected]
    assert max(gap(streamed, whole) for streamed, (whole, _) in zip(encoder_rows(), expected, strict=True)) < TOLERANCE
    assert [t.text for t in recognizer.at(context).transcribe_offline(clips, batch_size)] == [t for _, t in expected]


def test_the_decoder_that_a_gpu_uses_hears_the_same_in_batches_that_shrink(recognizer, held_out, monkeypatch):
    clips = [clip.samples for clip in held_out[-5:]]
    expected = [transcript.text for transcript in recognizer.transcribe(clips, 3)]
    greedy = recognizer._stepper.model.decoding.decoding.decoding_computer
    # NeMo's own way to run its CUDA graph's steps, on the same buffers, without capturing them.
    monkeypatch.setattr(greedy, "cuda_graphs_mode", greedy.CudaGraphsMode.NO_GRAPHS)
    monkeypatch.setattr(greedy, "torch_impl", greedy.cuda_graphs_impl)
    for method in (recognizer.transcribe, recognizer.transcribe_offline):
        assert [transcript.text for transcript in method(clips, 3)] == expected
    assert stream(recognizer, clips[-1], 1600) == expected[-1]
    assert greedy.state.batch_size == 3


def test_threads_at_different_contexts_share_one_model(recognizer, held_out):
    jobs = [(recognizer.at((56, (13, 3)[index % 2])), clip.samples) for index, clip in enumerate(held_out)]
    alone = [stream(one, samples, 1600) for one, samples in jobs]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda job: stream(*job, 1600), jobs)) == alone
    assert len(set(alone)) > 10


def test_partial_text_grows_and_old_audio_is_let_go(recognizer, held_out):
    live, partials = recognizer.stream(), []
    for piece in np.array_split(held_out[-1].samples, 50):
        partials.append(live.feed(piece))
        assert len(live._state.samples) < 1.4 * 16_000
    final = live.finish()
    assert len(set(partials)) >= 5
    assert all(final.startswith(partial) for partial in partials)
    assert live.finish() == final
    with pytest.raises(InputError, match="finished"):
        live.feed(np.zeros(10, np.float32))


def test_bytes_integers_and_other_rates_are_heard_alike(recognizer, held_out):
    samples = held_out[0].samples
    integers = (samples * 32768).astype("<i2")
    expected = stream(recognizer, samples, 1600)
    assert expected
    assert stream(recognizer, integers, 1600) == expected
    assert stream(recognizer, integers.tobytes(), 333) == expected
    live = recognizer.stream(sample_rate=48_000)
    live.feed(soxr.resample(samples, 16_000, 48_000))
    assert live.finish() == expected
    assert live.seconds == pytest.approx(len(samples) / 16_000, abs=0.001)


@pytest.mark.parametrize(
    ("audio", "message"),
    [
        (np.array([12000.0, -9000.0]), "Divide 16-bit values"),
        (np.array([np.nan]), "finite"),
        (np.array([1, 2]), "int16"),
        (np.zeros((100, 2)), "mono"),
        ("clip.wav", "not a path"),
    ],
)
def test_audio_that_would_be_misheard_is_refused(recognizer, audio, message):
    with pytest.raises(InputError, match=message):
        recognizer.stream().feed(audio)


def test_no_audio_is_no_text(recognizer, held_out):
    assert recognizer.stream().finish() == ""
    clips = [np.zeros(0, np.float32), held_out[0].samples, np.zeros(100, np.float32)]
    for method in (recognizer.transcribe, recognizer.transcribe_offline):
        assert [bool(transcript.text) for transcript in method(clips)] == [False, True, False]


def test_the_default_context_is_the_longest_not_the_first_listed(recognizer, plain_nemo):
    assert list(plain_nemo.cfg.encoder.att_context_size[0]) == [56, 3]
    assert recognizer.context == (56, 13)


@pytest.mark.parametrize("context", ["56", "56,4", "a,b", "56,-1", (0, 0)])
def test_a_context_that_cannot_stream_is_refused(recognizer, context):
    with pytest.raises(InputError, match="56,13"):
        recognizer.at(context)


def test_language_tags_are_not_text(recognizer):
    tokenizer = recognizer._archive.tokenizer
    tokens = [*tokenizer.encode("moja"), tokenizer.piece_to_id("<en-US>"), *tokenizer.encode("tatu")]
    assert "<en-US>" in tokenizer.decode(tokens)
    assert recognizer._archive.text(tokens) == "moja tatu"


def test_a_shorter_look_ahead_speaks_sooner(recognizer, held_out):
    slow, quick = (next(recognizer.at(context).transcribe([held_out[-1].samples])) for context in ("56,13", "56,1"))
    assert slow.first_token_delay > 1.04
    assert 0.08 < quick.first_token_delay < slow.first_token_delay
    assert slow.finalization_delay > 0
