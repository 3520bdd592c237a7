"""Batches as large as the device's memory allows, found by trying."""

import math
import sys
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from kencorpus.errors import KencorpusError
from kencorpus.models.data import Clip
from kencorpus.models.sampling import grouped


@dataclass
class Batcher:
    """Splits work into batches of up to `limit`, in clips or padded seconds. A full device lowers the limit."""

    name: str
    unit: str
    limit: float
    whole: float  # a lowered limit divides this evenly
    undo: Callable[[], None] = lambda: None  # takes back what the batches so far have done

    def run(self, clips: Sequence[Clip], work: Callable[[slice], Any]) -> list[Any]:
        """The result of each batch. If one does not fit, all are done again in smaller ones."""
        results = []
        for batch in self._batches(clips):
            try:
                results.append(work(batch))
            except torch.OutOfMemoryError:
                if len(clips[batch]) == 1:
                    raise
                break
        else:
            return results
        self.undo()
        torch.cuda.empty_cache()
        self.limit = self.whole / (math.floor(self.whole / self._padded(clips[batch]) + 1e-6) + 1)
        print(f"Memory is short, so {self.name} goes on in batches of up to {self.size}.", file=sys.stderr)
        return self.run(clips, work)

    @property
    def size(self) -> str:
        return f"{max(1, math.floor(self.limit))} {self.unit}"

    def find_limit(self, clips: Sequence[Clip], work: Callable[[Sequence[Clip]], Any]) -> None:
        """Try the batch with the longest clip or label, and the fullest one, until both fit."""
        ordered = sorted(clips, key=lambda clip: (self._size(clip), len(clip.text.encode())), reverse=True)
        tried = None
        while tried != self.limit:
            tried = self.limit
            batches = [ordered[batch] for batch in self._batches(ordered)]
            fullest = max(batches, key=self._padded)
            if not all(self._fits(one, work) for one in dict.fromkeys(map(tuple, (batches[0], fullest)))):
                raise KencorpusError(self._advice(ordered[0], work))

    def _fits(self, clips: Sequence[Clip], work: Callable[[Sequence[Clip]], Any]) -> bool:
        try:
            self.run(clips, lambda batch: work(clips[batch]))
        except torch.OutOfMemoryError:
            return False
        return True

    def _advice(self, clip: Clip, work: Callable[[Sequence[Clip]], Any]) -> str:
        def is_too_long(seconds: int) -> bool:
            text = clip.text[: math.ceil(len(clip.text) * seconds / clip.seconds)]
            return not self._fits([clip._replace(offset=clip.offset or 0, seconds=seconds, text=text)], work)

        fault = f"The GPU ran out of memory in {self.name}, on a single clip of {clip.seconds:.1f} s."
        if longest := bisect_left(range(1, math.ceil(clip.seconds)), True, key=is_too_long):
            return f"{fault} Its first {longest} s fit: build with --max-duration {longest} --segment."
        return f"{fault} No shorter one fits either. Stop other programs on the GPU, or use a larger one."

    def _batches(self, clips: Sequence[Clip]) -> list[slice]:
        return grouped([self._size(clip) for clip in clips], self.limit)

    def _size(self, clip: Clip) -> float:
        return 1 if self.unit == "clips" else clip.seconds

    def _padded(self, clips: Sequence[Clip]) -> float:
        return len(clips) * max(map(self._size, clips))
