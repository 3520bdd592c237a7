"""A `.nemo` file: what it says about itself, and restoring it with nothing left to NeMo's defaults."""

import copy
import logging
import pickle
import re
import sys
import tarfile
import tempfile
import warnings
from collections.abc import Sequence
from contextlib import redirect_stdout
from functools import cache
from pathlib import Path
from typing import Any

import torch
import yaml  # type: ignore[import-untyped, unused-ignore]
from omegaconf import OmegaConf
from sentencepiece import sentencepiece_model_pb2

from kencorpus.base.tokenizers import parse_tokenizer, read_archive, unzipped
from kencorpus.errors import InputError, name_some
from kencorpus.ledgers.schema import DEFAULT_PROMPT

Context = tuple[int, int]
ContextLike = str | Sequence[int]

DEFAULT_CONTEXT = (56, 13)
WEIGHTS_FILE = "model_weights.ckpt"
_MAX_SYMBOLS_PER_FRAME = 10
_MODEL_CLASS = "EncDecRNNTBPEModelWithPrompt"
_CONFIG = "model_config.yaml"
_ROW_FOR_EACH_PIECE = re.compile(r"decoder\.prediction\.embed\.|joint\.joint_net\.")
_LANGUAGE_TAG = re.compile(r"<[a-z]{2,3}-[A-Za-z]{2,4}>")

# A stream equals the offline pass only under these settings. Each maps to NeMo's default and the allowed values.
_STREAMABLE: dict[str, tuple[Any, tuple[Any, ...]]] = {
    "preprocessor.normalize": ("per_feature", ("NA", None)),
    "preprocessor.sample_rate": (16000, (16000,)),
    "preprocessor.exact_pad": (False, (False,)),
    "encoder.att_context_style": ("regular", ("chunked_limited",)),
    "encoder.subsampling": ("striding", ("dw_striding",)),
    "encoder.causal_downsampling": (False, (True,)),
    "encoder.conv_context_size": (None, ("causal",)),
    "model_defaults.initialize_prompt_feature": (False, (True,)),
}


def parse_context(context: ContextLike) -> Context:
    """Left and right attention context, in 80 ms frames, from `"56,13"`, `"[56, 13]"` or a pair."""
    parts = context.strip("[]() ").split(",") if isinstance(context, str) else context
    try:
        left, right = (int(part) for part in parts)
    except (TypeError, ValueError) as error:
        raise InputError(f"A context is two whole numbers, such as 56,13, not {context}.") from error
    if not (0 <= right < left <= 1000) or left % (right + 1):
        raise InputError(
            f"The context {left},{right} cannot stream: the first number must be a multiple of (the second + 1), "
            "and at most 1000. For Nemotron 3.5, use 56,0 or 56,1 or 56,3 or 56,6 or 56,13."
        )
    return left, right


class Archive:
    """The configuration and tokenizer of a `.nemo` file, read quickly and without NeMo."""

    def __init__(self, path: Path) -> None:
        self.path = path
        files = read_archive(unzipped(path), _CONFIG, ".model")
        if _CONFIG not in files:
            raise InputError(f"{path} has no {_CONFIG}, so it is not a .nemo archive.")
        try:
            config = OmegaConf.create(files.pop(_CONFIG).decode())
        except (yaml.YAMLError, UnicodeDecodeError) as error:
            raise InputError(f"The {_CONFIG} in {path} is damaged. Download or copy it again.") from error
        self.config: Any = config.get("model", config)
        self._require_streamable()
        self.tokenizer = parse_tokenizer(files, path)
        self._added: list[str] = []
        self.prompts: dict[str, int] = dict(self.config.model_defaults.get("prompt_dictionary") or {})

    @property
    def contexts(self) -> list[Context]:
        """The contexts that the model was last trained at."""
        sizes = OmegaConf.to_container(self.config.encoder.att_context_size, resolve=True)
        return [(left, right) for left, right in (sizes if isinstance(sizes[0], list) else [sizes])]

    def context(self, asked: ContextLike | None = None) -> Context:
        """The context asked for, else the model's longest look-ahead. NeMo would take the first in its list."""
        return parse_context(max(self.contexts, key=lambda context: context[1]) if asked is None else asked)

    def prompt(self, asked: str | None, default: str | None = None) -> str:
        """`asked`, else the prompt that kencorpus fine-tuned this model with, else `default`."""
        prompt = asked or self.config.get("fine_tuned_prompt") or default or DEFAULT_PROMPT
        if prompt not in self.prompts:
            names = sorted(self.prompts, key=lambda name: (name != DEFAULT_PROMPT, name))
            raise InputError(f"The model has no prompt '{prompt}'. Set --prompt to one of {name_some(names, 8)}.")
        return prompt

    def text(self, tokens: list[int]) -> str:
        return " ".join(_LANGUAGE_TAG.sub(" ", self.tokenizer.decode(tokens)).split())

    def extend(self, characters: Sequence[str]) -> None:
        """Add a piece for each character. The restored model still writes what the original wrote."""
        proto = sentencepiece_model_pb2.ModelProto.FromString(self.tokenizer.serialized_model_proto())
        rarest = min(piece.score for piece in proto.pieces)
        for character in characters:
            proto.pieces.add(piece=character, score=rarest)
        self.tokenizer.load_from_serialized_proto(proto.SerializeToString())
        self._added += characters

    def restore(self, context: Context, overrides: dict[str, Any] | None = None) -> Any:
        """The model on the CPU, fixed to one context and to greedy decoding, with no saved loader or optimizer."""
        config = copy.deepcopy(self.config)
        fixed = {
            **dict.fromkeys(("train_ds", "validation_ds", "test_ds", "optim")),
            "log_prediction": False,
            "encoder.att_context_size": list(context),
            "encoder.att_context_probs": None,
            "encoder.sync_max_audio_length": False,  # it makes devices wait for each other in validation
            "decoding": {
                "strategy": "greedy_batch",
                "greedy": {"max_symbols": _MAX_SYMBOLS_PER_FRAME},
                "strip_lang_tags": True,
            },
        }
        for key, value in (fixed | (overrides or {})).items():
            OmegaConf.update(config, key, value, merge=False)
        restore = asr_models().ASRModel.restore_from
        try:
            with tarfile.open(unzipped(self.path)) as tar:
                return restore(str(self.path), config, "cpu", save_restore_connector=self._connector(tar))
        except (RuntimeError, EOFError, KeyError, FileNotFoundError, pickle.UnpicklingError) as error:
            raise InputError(f"NeMo cannot restore {self.path}: {str(error)[:300]}\nDownload it again.") from error

    def _connector(self, tar: tarfile.TarFile) -> Any:
        """Unpacks only the small files, which saving needs again. The weights are read from where they are."""
        from nemo.core.connectors.save_restore_connector import SaveRestoreConnector

        members = {Path(member.name).name: member for member in tar}
        weights = tar.extractfile(members.pop(WEIGHTS_FILE))
        connector = SaveRestoreConnector()
        connector.folder = tempfile.TemporaryDirectory(prefix="kencorpus-")  # it lasts as long as the model
        connector.model_extracted_dir = folder = connector.folder.name
        connector._safe_extract(tar, folder, members.values())
        connector._load_state_dict_from_disk = lambda _, map_location: self._grown(torch.load(weights, map_location))
        for path in Path(folder).glob("*.model"):
            path.write_bytes(self.tokenizer.serialized_model_proto())
        for path in Path(folder).glob("*vocab*"):  # lists of the pieces, which NeMo keeps but does not read
            path.write_bytes(path.read_bytes() + "".join(f"{piece}\n" for piece in self._added).encode())
        return connector

    def _grown(self, weights: dict[str, Any]) -> dict[str, Any]:
        """New rows go before blank, which is always last. As the mean of the old rows, they never outscore them all."""
        for name in filter(_ROW_FOR_EACH_PIECE.match, weights):
            pieces, blank = weights[name][:-1], weights[name][-1:]
            weights[name] = torch.cat([pieces, *[pieces.mean(0, keepdim=True)] * len(self._added), blank])
        return weights

    def _require_streamable(self) -> None:
        target = str(self.config.get("target", "model of unknown class")).rpartition(".")[2]
        if target != _MODEL_CLASS:
            raise InputError(f"{self.path} holds a {target}. Use a model of Nemotron 3.5's class, {_MODEL_CLASS}.")
        for key, (default, allowed) in _STREAMABLE.items():
            if (value := OmegaConf.select(self.config, key, default=default)) not in allowed:
                raise InputError(
                    f"{self.path} cannot stream exactly: its {key} is {value}, not {allowed[0]}. "
                    "Use a cache-aware model such as Nemotron 3.5."
                )


@cache
def asr_models() -> Any:
    """NeMo's model classes, imported so that it logs only errors, and to standard error: by default it logs to ours."""
    with redirect_stdout(sys.stderr), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        logging.getLogger("nv_one_logger").setLevel(logging.ERROR)
        from nemo.utils import logging as nemo_logging

        nemo_logging.set_verbosity(logging.ERROR)
        from nemo.collections.asr import models

    return models
