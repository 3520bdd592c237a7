"""NeMo's Lhotse loaders, fed from manifests that kencorpus writes for them.

NeMo acts on keys that a manifest may happen to hold, and on loader settings saved in a checkpoint. It sees neither.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from kencorpus.audio import SAMPLE_RATE
from kencorpus.models.manifests import SHARD_NAME
from kencorpus.models.nemotron.archive import asr_models

COLUMNS = ("id", "audio", "audio_filepath", "shard", "offset", "duration", "text")

_MOST_BUCKETS = 30
_BATCHES_IN_A_BUCKET = 10
_ROWS_BUFFERED = {"plain": 20_000, "tarred": 3_000}  # a tarred row is buffered with its audio


@dataclass(frozen=True)
class Loaders:
    """Makes the loaders of one process. Every row gets `prompt`."""

    model: Any
    prompt: str
    scratch: Path
    workers: int = 0
    rank: int = 0
    world_size: int = 1

    def training(self, rows: pl.DataFrame, seconds: float, seed: int, *, one_pass: bool = False) -> "Batches":
        """Shuffled batches of clips of like length. Sources are often in order of dialect, so all rows are shuffled."""
        is_tarred = not rows["shard"].has_nulls()
        batches = float(rows["duration"].sum()) / seconds
        buckets = min(_MOST_BUCKETS, rows.height // 10, int(batches / _BATCHES_IN_A_BUCKET))
        buffered = min(rows.height, _ROWS_BUFFERED["tarred" if is_tarred else "plain"])
        config = {
            "batch_duration": seconds,
            "shuffle": True,
            "use_bucketing": buckets > 1,
            "num_buckets": max(buckets, 1),
            "num_cuts_for_bins_estimate": min(buffered, 3_000),
            "bucket_buffer_size": buffered,
            "shuffle_buffer_size": None if buckets > 1 else buffered,
            "force_finite": one_pass,
            "seed": seed,
            # Every reader of tarred shards sees them all, so under one seed they would all yield the same batches.
            "shard_seed": seed if not is_tarred else "randomized" if self.workers else seed + self.rank * 1_000_003,
        }
        loader = self._loader(rows.sample(fraction=1, shuffle=True, seed=seed), config, self.rank, self.world_size)
        return Batches(loader, seconds, endless=not one_pass)

    def in_order(self, rows: pl.DataFrame, seconds: float) -> "Batches":
        """This process's share of the rows, each exactly once. Lhotse would repeat some to even out the shares."""
        share = rows.sort("duration", descending=True).gather_every(self.world_size, self.rank)
        config = {"batch_duration": seconds, "force_finite": True, "seed": 0, "shard_seed": 0}
        # Each worker of a tarred loader would yield every row.
        workers = {} if share["shard"].has_nulls() else {"num_workers": 0}
        return Batches(self._loader(share, config | workers, 0, 1), seconds, endless=False)

    def _loader(self, rows: pl.DataFrame, config: dict[str, Any], rank: int, world_size: int) -> Any:
        asr_models()
        from nemo.collections.asr.data.audio_to_text_lhotse_prompt_index import (
            LhotseSpeechToTextBpeDatasetWithPromptIndex,
        )
        from nemo.collections.common.data.lhotse import get_lhotse_dataloader_from_config

        fixed = {
            "manifest_filepath": str(self._write_manifest(rows)),
            # As a list, since NeMo reads any bracket in a string of paths as a range.
            "tarred_audio_filepaths": rows["shard"].drop_nulls().unique().sort().to_list() or None,
            "skip_missing_manifest_entries": True,  # a shard may hold clips that were left out
            "sample_rate": SAMPLE_RATE,
            "num_workers": self.workers,
            "concurrent_bucketing": False,
            "pretokenize": False,
        }
        prompts = {"prompt_dictionary": dict(self.model.cfg.model_defaults.prompt_dictionary)}
        dataset = LhotseSpeechToTextBpeDatasetWithPromptIndex(self.model.tokenizer, prompts)
        return get_lhotse_dataloader_from_config(fixed | config, rank, world_size, dataset)

    def _write_manifest(self, rows: pl.DataFrame) -> Path:
        is_tarred = not rows["shard"].has_nulls()
        listed = rows.select(
            "duration",
            "text",
            row_id="id",
            audio_filepath="audio_filepath" if is_tarred else "audio",
            offset=pl.col("offset").fill_null(0.0) if is_tarred else "offset",
            shard_id=pl.col("shard").str.extract(rf"[/\\]{SHARD_NAME.pattern}$").cast(pl.Int64),
            lang=pl.lit(self.prompt),
            prompt_mode=pl.lit("langID"),
        )
        names = (self.scratch / f"rows-{self.rank}-{number}.jsonl" for number in itertools.count())
        path = next(name for name in names if not name.exists())
        listed.write_ndjson(path)
        return path


class Batches:
    """A loader's batches, none with over `seconds` of padded audio unless it is a single clip.

    `endless` gives one pass after another, each in a new order, so that Lightning counts only steps.
    """

    def __init__(self, loader: Any, seconds: float, *, endless: bool) -> None:
        self.loader, self.seconds, self.endless = loader, seconds, endless

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        for epoch in itertools.count() if self.endless else [0]:
            if hasattr(self.loader.sampler, "set_epoch"):
                self.loader.sampler.set_epoch(epoch)
            for batch in self.loader:
                yield from self._parts(batch)

    def _parts(self, batch: tuple[Any, ...]) -> Iterator[tuple[Any, ...]]:
        # Lhotse judges a batch before its last clip, so a long one there can multiply the memory that it needs.
        clips, longest = batch[0].shape
        count = math.ceil(clips / max(1, self.seconds * SAMPLE_RATE // longest))
        parts = zip(*(column.tensor_split(count) for column in batch), strict=True)
        for audio, samples, tokens, lengths, prompts in parts:
            yield (
                audio[:, : samples.max()].contiguous(),
                samples,
                tokens[:, : lengths.max()].contiguous(),
                lengths,
                prompts,
            )

    def survey(self) -> tuple[list[str], set[int]]:
        """The ids that one pass yields, and the prompts in its first batch. Only that batch's audio is loaded."""
        parts = self.loader.dataset if hasattr(self.loader.dataset, "sampler") else self.loader
        ids: list[str] = []
        prompts: set[int] = set()
        for cuts in parts.sampler:
            prompts = prompts or set(parts.dataset[cuts][4].tolist())
            ids += [cut.custom["row_id"] for cut in cuts]
        return ids, prompts
