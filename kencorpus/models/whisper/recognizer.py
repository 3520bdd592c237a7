"""Loads a Whisper model from a transformers folder, and decodes clips of any length in overlapping 30 s chunks."""

import copy
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import polars as pl
import torch
import transformers
from safetensors import SafetensorError
from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

from kencorpus.alignment.pretrained import quietly
from kencorpus.audio.sound import Floats
from kencorpus.errors import InputError, name_some
from kencorpus.ledgers.schema import DEFAULT_PROMPT
from kencorpus.models.data_checks import about_rows
from kencorpus.models.interfaces import Conditions, Transcript
from kencorpus.models.rerun import Command
from kencorpus.reports import Finding

WINDOW_SECONDS = 30.0

_FRAME_TOKENS = 6  # start, language, task, two timestamps and end
_TIMESTAMPS_A_SECOND = 50

_CHUNKS = {"chunk_length_s": WINDOW_SECONDS, "stride_length_s": 5.0, "return_timestamps": True}
_GREEDY = {"num_beams": 1, "no_repeat_ngram_size": 0, "repetition_penalty": 1.0, "temperature": 0.0}
# A chunk whose tokens compress by more than the threshold is treated as a loop, and sampled at the next temperature.
_BEAM = _GREEDY | {"num_beams": 5, "temperature": (0.0, 0.2, 0.4, 0.6, 0.8, 1.0), "compression_ratio_threshold": 2.4}
_STUDY = _BEAM | {"compression_ratio_threshold": 1.35, "no_repeat_ngram_size": 3, "repetition_penalty": 1.15}
# Whisper's own configuration bans quotes, colons and brackets, which a label may hold.
_STANDARD = _BEAM | {"suppress_tokens": []}
_LOOP_RATIO = 6  # where `standard` gives up on a loop; real sentences stay under 2
_SEED = 0

DECODERS: dict[str, dict[str, Any]] = {"standard": _STANDARD, "study": _STUDY, "beam": _BEAM, "greedy": _GREEDY}


class Pretrained:
    """A model's languages and tokenizer. Its weights are read only by `load`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        with self._reading():
            config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
            self.processor = transformers.WhisperProcessor.from_pretrained(folder)
            self._generation = transformers.GenerationConfig.from_pretrained(folder)
        if not getattr(self._generation, "lang_to_id", None):
            raise InputError(
                f"{folder} lists no languages in its generation_config.json. Name a multilingual Whisper model."
            )
        if len(self.processor.tokenizer) <= self._generation.no_timestamps_token_id:
            raise InputError(f"{folder} has no tokenizer. Copy tokenizer.json into it from its base model.")
        self.max_length: int = config.max_target_positions
        self.max_text_tokens = self.max_length - _FRAME_TOKENS

    def load(self, dtype: Any = torch.float32) -> Any:
        """Only safetensors are read, which hold no code."""
        with self._reading():
            network, loading = transformers.WhisperForConditionalGeneration.from_pretrained(
                self.folder, dtype=dtype, use_safetensors=True, output_loading_info=True
            )
        if missing := sorted(loading["missing_keys"]):
            raise InputError(f"{self.folder} lacks the weights {name_some(missing, 3)}. Name a whole, merged model.")
        return network

    def language(self, asked: str | None, default: str | None = None) -> str:
        """Whisper's code for `asked`, else the model's own, else `default`. `sw-KE` and `Swahili` are `sw`."""
        prompt = asked or getattr(self._generation, "language", None) or default or DEFAULT_PROMPT
        name = prompt.strip("<|>").lower().replace("_", "-").partition("-")[0]
        code: str = TO_LANGUAGE_CODE.get(name, name)
        if f"<|{code}|>" not in self._generation.lang_to_id:
            raise InputError(f"Whisper has no language '{prompt}'. Set --prompt to a related language, such as sw.")
        return code

    def text_tokens(self, texts: Sequence[str]) -> list[list[int]]:
        """Whisper writes a space before each word, the first included."""
        spaced = [f" {text.strip()}" for text in texts]
        with quietly():
            encoded = self.processor.tokenizer(spaced, add_special_tokens=False, split_special_tokens=True)
        return list(encoded["input_ids"])

    def label(self, text: str, language: str, seconds: float | None) -> list[int]:
        """The tokens to predict, between timestamps if `seconds` is given. The model adds the start token itself."""
        ids = self._generation
        [words] = self.text_tokens([text])
        zero = ids.no_timestamps_token_id + 1
        if seconds is None:
            body = [ids.no_timestamps_token_id, *words]
        else:
            body = [zero, *words, zero + max(1, round(seconds * _TIMESTAMPS_A_SECOND))]
        prompt = [ids.lang_to_id[f"<|{language}|>"], ids.task_to_id["transcribe"]]
        return [*prompt, *body, self.processor.tokenizer.eos_token_id]

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            with quietly():
                yield
        except (OSError, ValueError, SafetensorError) as error:
            cause = str(error).strip().partition("\n")[0][:200]
            raise InputError(
                f"Cannot load the Whisper model in {self.folder}: {cause}\n"
                "It needs safetensors weights, a tokenizer, and its preprocessor and generation configs."
            ) from error


class WhisperDecoder:
    def __init__(self, pretrained: Pretrained, network: Any, language: str, name: str) -> None:
        self._pretrained, self._network, self._language, self._name = pretrained, network, language, name
        if "generate_with_fallback" not in vars(network):
            network.generate_with_fallback = _isolated(network.generate_with_fallback, network.device)
            network._reorder_cache = _reorder_beams
        processor = pretrained.processor
        with quietly():
            self._pipeline = transformers.AutomaticSpeechRecognitionPipeline(
                network, processor.feature_extractor, processor.tokenizer, device=network.device
            )

    @property
    def conditions(self) -> Conditions:
        details = {
            "decoding": _CHUNKS | DECODERS[self._name] | {"seed": _SEED},
            "device": str(self._network.device),
            "dtype": str(self._network.dtype).removeprefix("torch."),
        }
        return Conditions(self._language, None, self._name, streamed=False, details=details)

    def transcribe(self, clips: Iterable[Floats], batch_size: int) -> Iterator[Transcript]:
        fixed = {"language": self._language, "task": "transcribe", "max_length": self._pretrained.max_length}
        if self._name == "standard":
            fixed["stopping_criteria"] = transformers.StoppingCriteriaList([_is_looping])
        options = {"batch_size": batch_size, "generate_kwargs": DECODERS[self._name] | fixed, **_CHUNKS}
        # The pipeline is lazy only with a true generator, and silently skips a clip that has no samples.
        sounds = (clip if len(clip) else torch.zeros(1).numpy() for clip in clips)
        with quietly():
            for result in self._pipeline(sounds, **options):
                yield Transcript(" ".join(result["text"].split()))

    def check(self, rows: pl.DataFrame, command: Command) -> list[Finding]:
        """Whisper spells a word such as `mũndũ` in six tokens, so a ban on repeats forbids ordinary sentences."""
        if not (size := DECODERS[self._name]["no_repeat_ngram_size"]):
            return []
        short = rows.filter(pl.col("duration") <= WINDOW_SECONDS, pl.col("text").is_not_null()).select("id", "text")
        labels = self._pretrained.text_tokens(short["text"].to_list()) if short.height else []
        banned = short.filter(pl.Series([_repeats(tokens, size) for tokens in labels], dtype=pl.Boolean))
        fault = f"This decoder cannot write the same {size} tokens twice, but the reference has such a repeat"
        passed = f"No reference of a clip of up to {WINDOW_SECONDS:g} s has the same {size} tokens twice."
        standard = command.text(decoder=None, output=command.new_folder())
        remedy = f"To use the standard decoder, which allows repeats, run {standard}."
        return [about_rows("banned_repeats", banned, fault, remedy, passed, "warning")]


def _repeats(tokens: list[int], size: int) -> bool:
    runs = [tuple(tokens[start : start + size]) for start in range(len(tokens) - size + 1)]
    return len(set(runs)) < len(runs)


def _is_looping(tokens: Any, scores: Any, **_: Any) -> Any:
    """Left to run for all 448 tokens at each temperature, one loop would cost as much as thirty clips."""
    rows = [row.tobytes() for row in tokens.cpu().numpy().astype("<u2")]
    return torch.tensor([len(row) > _LOOP_RATIO * len(zlib.compress(row)) for row in rows], device=tokens.device)


def _reorder_beams(cache: Any, beams: Any) -> Any:
    """The beams of a chunk attend to the same audio, which transformers would copy again at every token."""
    cache.self_attention_cache.reorder_cache(beams)
    return cache


def _isolated(generate: Callable[..., Any], device: Any) -> Callable[..., Any]:
    """One pass over a batch of chunks, which leaves nothing changed for the next.

    A fallback draws random numbers, and transformers leaves `num_beams` at 1 after it for the rest of the batch.
    """

    def one_pass(*, generation_config: Any, **arguments: Any) -> Any:
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            torch.manual_seed(_SEED)
            return generate(generation_config=copy.copy(generation_config), **arguments)

    return one_pass
