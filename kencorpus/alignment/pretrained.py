"""A pretrained CTC model from the hub or a folder, run over audio in windows."""

import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from kencorpus.alignment.transcript import Alphabet
from kencorpus.alignment.viterbi import Floats
from kencorpus.audio import SAMPLE_RATE
from kencorpus.base.files import PathLike, fingerprint, sha256_of
from kencorpus.errors import InputError, require_extra

DEFAULT_ALIGNER = "facebook/wav2vec2-base-960h"

# Windows start and end on a grid that every usual frame length divides.
_GRID = 5120
_WINDOW_STEPS = 72
_CONTEXT_STEPS = 4
_GPU_BATCH_SAMPLES = 200 * SAMPLE_RATE
_GPU_BATCH_WINDOWS = 32
_MOST_THREADS = 4
_BYTES_BESIDE_WEIGHTS = 1500 * 1024**2
_MODEL_FILES = {".json", ".safetensors", ".bin", ".model", ".txt"}
# Without this, transformers offers to run the Python files of a model, which a recipe can name.
_NO_CODE: dict[str, Any] = {"trust_remote_code": False}
_LOADING = threading.Lock()
_REMEDY = (
    f"Name a CTC model in the transformers format, such as {DEFAULT_ALIGNER}. It can be on the Hugging Face hub or "
    "in a folder. You can also name the folder of a build that learned an aligner."
)


@dataclass(frozen=True)
class Aligner:
    """Names a model without loading it. `identity` changes when its files do. A learned one has a `file`."""

    name: str
    identity: str
    file: Path | None = None

    @property
    def short_name(self) -> str:
        """With no path of this machine in it."""
        return Path(self.name).name if Path(self.name).is_absolute() else self.name


def find_aligner(name: PathLike | None = None) -> Aligner:
    require_extra("align", "torch", "transformers")
    from huggingface_hub import hf_hub_download

    name = str(name or DEFAULT_ALIGNER)
    if (folder := Path(name).expanduser()).is_dir():
        files = [path for path in folder.iterdir() if path.suffix in _MODEL_FILES and path.is_file()]
        return Aligner(str(folder.resolve()), fingerprint({path.name: sha256_of(path) for path in files}))
    if folder.is_absolute() or folder.exists() or name.startswith("."):
        raise InputError(f"The aligner {name} is not a folder. {_REMEDY}")
    with _as_input_errors(name):
        commit = Path(hf_hub_download(name, "config.json")).parent.name
    return Aligner(name, fingerprint([name, commit]))


def working_bytes(aligner: Aligner) -> int:
    """About how much memory one worker needs. This also refuses a model of the wrong kind before any worker starts."""
    import torch
    import transformers

    with _as_input_errors(aligner.name), quietly(), torch.device("meta"):
        config = transformers.AutoConfig.from_pretrained(aligner.name, **_NO_CODE)
        outline = transformers.AutoModelForCTC.from_config(config, **_NO_CODE)
    return _BYTES_BESIDE_WEIGHTS + 4 * int(outline.num_parameters())


@dataclass(frozen=True)
class Window:
    """The samples that the model is given, and those among them whose frames are kept."""

    given: range
    kept: range


def windows(samples: int) -> list[Window]:
    """Equal windows over a clip. They depend on its length alone, so no clip is padded to match another.

    >>> [(window.given.start, window.kept.start, len(window.given)) for window in windows(30 * SAMPLE_RATE)]
    [(0, 0, 261120), (220160, 240640, 261120)]
    """
    steps = max(2, -(-samples // _GRID))
    count = -(-steps // _WINDOW_STEPS)
    length = -(-steps // count) + _CONTEXT_STEPS * min(count - 1, 2)
    edges = [steps * index // count for index in range(count + 1)]
    starts = [min(max(edge - _CONTEXT_STEPS, 0), steps - length) for edge in edges[:-1]]
    return [
        Window(range(start * _GRID, (start + length) * _GRID), range(first * _GRID, min(last * _GRID, samples)))
        for start, first, last in zip(starts, edges, edges[1:], strict=False)
    ]


class CtcModel:
    def __init__(self, name: str, device: str) -> None:
        import transformers

        with _as_input_errors(name), quietly():
            self._network, loading = transformers.AutoModelForCTC.from_pretrained(
                name, output_loading_info=True, **_NO_CODE
            )
            self._extractor = transformers.AutoFeatureExtractor.from_pretrained(name, **_NO_CODE)
            tokenizer = transformers.AutoTokenizer.from_pretrained(name, **_NO_CODE)
        if any("head" in key for key in loading["missing_keys"]):
            raise InputError(f"The aligner {name} was never trained to recognise speech. {_REMEDY}")
        if self._extractor.sampling_rate != SAMPLE_RATE:
            raise InputError(f"The aligner {name} does not take 16 kHz audio. {_REMEDY}")
        self._network.float().eval().to(device)
        self._device = device
        self.alphabet = _alphabet(tokenizer, self._network.config.pad_token_id)
        probe = np.sin(np.arange(8 * _GRID, dtype=np.float32))
        _, frames, self._token_count = self.run([probe]).shape
        self.frame_samples = int(160 * round(len(probe) / 160 / frames))
        self.frame_seconds = self.frame_samples / SAMPLE_RATE

    def output_values(self, seconds: float) -> float:
        return float(seconds / self.frame_seconds * self._token_count)

    def log_probabilities(self, clips: Sequence[Floats]) -> list[Floats]:
        """For each clip, an array of (frames, tokens)."""
        plans = [windows(len(samples)) for samples in clips]
        batches = self._batches([(clip, window) for clip, plan in enumerate(plans) for window in plan])

        def run_batch(batch: list[tuple[int, Window]]) -> dict[tuple[int, Window], Floats]:
            inputs = [_padded(clips[clip], window.given) for clip, window in batch]
            # Always a full batch, because a GPU rounds differently at each size.
            results = self.run(inputs + inputs[:1] * (self.batch_size(len(inputs[0])) - len(inputs)))
            return {cut: self._kept(frames, cut[1]) for cut, frames in zip(batch, results, strict=False)}

        with _single_threaded_pool(_MOST_THREADS if self._device == "cpu" else 1) as pool:
            parts = {cut: frames for part in pool.map(run_batch, batches) for cut, frames in part.items()}
        return [np.concatenate([parts[clip, window] for window in plan]) for clip, plan in enumerate(plans)]

    def batch_size(self, window_samples: int) -> int:
        """A batch gains nothing on a CPU, where one window keeps a core busy."""
        return 1 if self._device == "cpu" else min(_GPU_BATCH_WINDOWS, _GPU_BATCH_SAMPLES // window_samples)

    def _batches(self, cuts: Sequence[tuple[int, Window]]) -> Iterator[list[tuple[int, Window]]]:
        by_length = defaultdict(list)
        for clip, window in cuts:
            by_length[len(window.given)].append((clip, window))
        for length, alike in by_length.items():
            size = self.batch_size(length)
            yield from (alike[first : first + size] for first in range(0, len(alike), size))

    def _kept(self, frames: Floats, window: Window) -> Floats:
        first = (window.kept.start - window.given.start) // self.frame_samples
        return frames.take(first + np.arange(max(1, len(window.kept) // self.frame_samples)), axis=0, mode="clip")

    def run(self, batch: list[Floats]) -> Floats:
        """The network's log-probabilities for windows of one length."""
        import torch

        inputs = self._extractor(batch, sampling_rate=SAMPLE_RATE, return_tensors="pt").to(self._device)
        with torch.inference_mode():
            return np.asarray(self._network(**inputs).logits.log_softmax(-1).cpu().numpy())


def load_model(aligner: Aligner, device: str) -> CtcModel:
    """The model, loaded once in each process, even by a Dask worker with many threads."""
    with _LOADING:
        return _loaded(aligner, device)


def unload_model() -> None:
    import torch

    _loaded.cache_clear()
    torch.cuda.empty_cache()


@lru_cache(maxsize=1)
def _loaded(aligner: Aligner, device: str) -> CtcModel:
    return CtcModel(aligner.name, device)


@contextmanager
def _single_threaded_pool(most: int) -> Iterator[ThreadPoolExecutor]:
    """Each thread takes a whole window. If threads shared one, its result would depend on their number."""
    import torch

    def use_one_thread() -> None:
        torch.get_num_threads()  # A thread's first use resets its count, so that must come first.
        torch.set_num_threads(1)

    cores = torch.get_num_threads()
    try:
        with ThreadPoolExecutor(min(cores, most), initializer=use_one_thread) as pool:
            yield pool
    finally:
        torch.set_num_threads(cores)


def _padded(samples: Floats, span: range) -> Floats:
    part = samples[span.start : span.stop]
    return np.pad(part, (0, len(span) - len(part)))


def _alphabet(tokenizer: Any, blank: int) -> Alphabet:
    vocabulary = tokenizer.get_vocab()
    silent = [blank, *(vocabulary[token] for token in ("|", " ", "▁") if token in vocabulary)]
    special = {*tokenizer.all_special_ids, *silent}
    tokens = {token: index for token, index in vocabulary.items() if index not in special}
    if hasattr(tokenizer, "word_delimiter_token"):
        return Alphabet(tokens, silent)
    return Alphabet(tokens, silent, lambda word: tokenizer.encode(word, add_special_tokens=False))


@contextmanager
def _as_input_errors(name: str) -> Iterator[None]:
    from safetensors import SafetensorError

    try:
        yield
    except (OSError, ValueError, TypeError, SafetensorError) as error:
        cause = str(error).strip().partition("\n")[0][:200]
        raise InputError(f"Cannot load the aligner {name}: {cause}\n{_REMEDY}") from error


@contextmanager
def quietly() -> Iterator[None]:
    """Keep each worker's loading bar and report out of our own progress."""
    from transformers.utils import logging

    verbosity, showed_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if showed_bars:
            logging.enable_progress_bar()
