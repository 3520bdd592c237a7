"""A Whisper model in a transformers folder: its weights, its languages and the tokens of its labels."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from transformers import AutoConfig, GenerationConfig, WhisperForConditionalGeneration, WhisperProcessor
from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

from kencorpus.alignment.model import quietly
from kencorpus.errors import InputError, name_some
from kencorpus.schema import DEFAULT_PROMPT

__all__ = ["Pretrained", "quietly"]

_FRAME_TOKENS = 6  # start, language, task, two timestamps and end
_TIMESTAMPS_A_SECOND = 50


class Pretrained:
    """All but the weights is read at once."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        with self._reading():
            config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
            self.processor = WhisperProcessor.from_pretrained(folder)
            self._generation = GenerationConfig.from_pretrained(folder)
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
            network, loading = WhisperForConditionalGeneration.from_pretrained(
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
            raise InputError(f"Whisper has no language '{prompt}'. Give --prompt a near one that it has, such as sw.")
        return code

    def text_tokens(self, texts: Sequence[str]) -> list[list[int]]:
        """Whisper writes a space before each word, the first included."""
        spaced = [f" {text.strip()}" for text in texts]
        with quietly():
            encoded = self.processor.tokenizer(spaced, add_special_tokens=False, split_special_tokens=True)
        return list(encoded["input_ids"])

    def label(self, text: str, language: str, seconds: float | None) -> list[int]:
        """The tokens to predict, between timestamps if `seconds` is given. The model adds the start token itself."""
        ids, [words] = self._generation, self.text_tokens([text])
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
