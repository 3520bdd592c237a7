"""The aligner's two per-clip jobs: timing the words of a text, and scoring how well texts fit."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import polars as pl

from kencorpus.alignment.context import AlignerContext, device, usable_gpus
from kencorpus.alignment.forced_alignment import Pairing, align, label_misfit
from kencorpus.alignment.learned.train import WORKER_BYTES
from kencorpus.alignment.pretrained import Aligner, load_model, unload_model, working_bytes
from kencorpus.alignment.timeline import TOO_LARGE, Span, fit_to_pauses
from kencorpus.alignment.transcript import Alphabet
from kencorpus.alignment.viterbi import Floats
from kencorpus.alignment.word_fit import WorstWord, worst_word
from kencorpus.audio.clip_job import Clip, ClipJob, Resources
from kencorpus.ledgers.schema import RECORDING, SOURCE_HASH

# Raise this with any change that could move a word or a score.
VERSION = 4

Words = tuple[str, ...]

_BATCH_SECONDS_ON_CPU = 60
_BATCH_SECONDS_ON_GPU = 1200
_BATCH_SECONDS_IF_LEARNED = 600
_MOST_OUTPUT_VALUES = 2**27


class Fit(NamedTuple):
    """How badly each of a clip's texts fits, and how sure the model is of its letters, from 0 to 1.

    `word` is the worst-fitting word of the first text. Only a learned model is sure enough of its letters to name one.
    """

    misfits: list[float]
    clarity: float
    word: WorstWord | None


def timelines(
    rows: pl.DataFrame, texts: Sequence[Words], aligner: Aligner, context: AlignerContext
) -> Iterator[list[Span]]:
    """For each row of a clip table, when the words of its text are spoken."""
    results = context.run(_TimeWords(aligner, context.cache, _copies(rows)), rows, [(words,) for words in texts])
    for seconds, words, spans in zip(rows["duration"], texts, results, strict=True):
        yield [Span(*span) for span in spans] if spans else [Span(0.0, seconds, len(words), TOO_LARGE)]


def fits(
    rows: pl.DataFrame, texts: Sequence[Sequence[Words]], aligner: Aligner, context: AlignerContext
) -> list[Fit | None]:
    """For each row of a clip table, the fit of its texts, or None if this aligner cannot judge the clip."""
    results = context.run(_ScoreTexts(aligner, context.cache, _copies(rows)), rows, texts)
    return [Fit(fit[0], fit[1], fit[2] and WorstWord(*fit[2])) if fit else None for fit in results]


def _copies(rows: pl.DataFrame) -> dict[str, list[str]]:
    """The other hashes of each recording. A new copy can rename a recording that an earlier aligner learned from."""
    hashes = rows.select(recording=RECORDING, hash=SOURCE_HASH).filter(pl.col("hash") != pl.col("recording"))
    return dict(hashes.unique().group_by("recording").agg("hash").iter_rows())


class _Emissions(NamedTuple):
    """A model's output for one clip."""

    log_probabilities: Floats
    alphabet: Alphabet
    frame_seconds: float

    def paired_with(self, words: Sequence[str]) -> Pairing:
        return Pairing.of(self.log_probabilities, words, self.alphabet)


@dataclass
class _AlignerJob(ClipJob):
    """A clip's `input` is a list of texts, each as its spoken words."""

    name = "alignment"
    version = VERSION
    task: ClassVar[str]

    aligner: Aligner
    cache: Path
    copies: dict[str, list[str]]

    @property
    def variant(self) -> str:
        return f"{self.task}-{self.aligner.identity}"

    def resources(self, on_cluster: bool) -> Resources:
        if self.aligner.file:
            # A learned network costs less than the search that follows it, so every core does both.
            return Resources(WORKER_BYTES, _BATCH_SECONDS_IF_LEARNED)
        gpus = 0 if on_cluster else len(usable_gpus())
        return Resources(working_bytes(self.aligner), _BATCH_SECONDS_ON_GPU if gpus else _BATCH_SECONDS_ON_CPU, gpus)

    def compute(self, clips: Sequence[Clip]) -> list[Any]:
        outputs = self._run_learned(clips) if self.aligner.file else self._run_pretrained(clips)
        results = {clip.id: self.result(clip, emissions) for clip, emissions in outputs}
        return [results.get(clip.id) for clip in clips]

    def result(self, clip: Clip, emissions: _Emissions) -> Any:
        raise NotImplementedError

    def release_gpu(self) -> None:
        unload_model()

    def _run_learned(self, clips: Sequence[Clip]) -> Iterator[tuple[Clip, _Emissions]]:
        from kencorpus.alignment.learned.network import load_learned

        model = load_learned(self.aligner)
        for clip in clips:
            hashes = {clip.audio_hash, clip.recording, *self.copies.get(clip.recording, ())}
            output = model.log_probabilities(clip.samples, hashes)
            if output is not None:
                yield clip, _Emissions(output, model.alphabet, model.frame_seconds)

    def _run_pretrained(self, clips: Sequence[Clip]) -> Iterator[tuple[Clip, _Emissions]]:
        model = load_model(self.aligner, device(self.cache / f"{self.name}-v{self.version}"))
        clips = [clip for clip in clips if model.output_values(clip.duration) <= _MOST_OUTPUT_VALUES]
        for clip, output in zip(clips, model.log_probabilities([clip.samples for clip in clips]), strict=True):
            yield clip, _Emissions(output, model.alphabet, model.frame_seconds)


class _TimeWords(_AlignerJob):
    task = "timeline"
    description = "Aligning long clips"

    def result(self, clip: Clip, emissions: _Emissions) -> list[tuple[Any, ...]]:
        [words] = clip.input
        spans = align(emissions.paired_with(words), words, emissions.frame_seconds)
        if not self.aligner.file:
            spans = fit_to_pauses(spans, clip.samples)
        return [(round(span.start, 3), round(span.end, 3), span.words, span.doubt) for span in spans]


class _ScoreTexts(_AlignerJob):
    task = "fit"
    description = "Checking labels"

    def result(self, clip: Clip, emissions: _Emissions) -> Fit:
        misfits, word = [], None
        for number, words in enumerate(clip.input):
            pairing = emissions.paired_with(words)
            misfits.append(round(label_misfit(pairing, words, emissions.frame_seconds), 3))
            if number == 0 and pairing.is_learned:
                word = worst_word(pairing, emissions.frame_seconds)
        clarity = emissions.alphabet.clarity(emissions.log_probabilities)
        return Fit(misfits, round(clarity, 3), word)
