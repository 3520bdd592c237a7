"""Chooses the clips of each training step. The order depends only on the seed, so a resumed run repeats it."""

import heapq
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, count, islice

import numpy as np

from kencorpus.errors import InputError, name_some
from kencorpus.models.data import Clip
from kencorpus.models.records import Record
from kencorpus.models.settings import Settings

Visit = tuple[Clip, bool]  # one use of a clip; the flag is set on every second use

_SORTED_AT_ONCE = 5000


def grouped(sizes: Sequence[float], limit: float) -> list[slice]:
    """Consecutive clips in batches that, padded to their largest, stay within `limit`. A larger clip is alone."""
    starts = [0]
    largest = 0.0
    for index, size in enumerate(sizes):
        largest = max(largest, size)
        if index > starts[-1] and (index - starts[-1] + 1) * largest > limit + 1e-6:
            starts.append(index)
            largest = size
    return [slice(start, end) for start, end in zip(starts, [*starts[1:], len(sizes)], strict=True)]


def steps(clips: Sequence[Clip], settings: Settings) -> Iterator[list[Visit]]:
    """Endless steps. Where a batch is counted in seconds, each holds clips of similar length, to save padding."""
    visits = _visits(clips, settings)
    while settings.BATCH_UNIT == "clips":
        yield list(islice(visits, round(settings.step_size)))
    random = np.random.default_rng(settings.seed)
    while True:
        pool = islice(visits, min(len(clips), _SORTED_AT_ONCE))
        alike = sorted(pool, key=lambda visit: -visit[0].seconds * random.uniform(0.95, 1.05))
        groups = grouped([clip.seconds for clip, _ in alike], settings.step_size)
        yield from (alike[groups[index]] for index in random.permutation(len(groups)))


def language_shares(clips: Sequence[Clip], settings: Settings) -> dict[str, float]:
    """The share of the training audio that each language is to have."""
    seconds = _seconds(clips)
    power = 1 / (settings.language_temperature or 1)
    natural = {language: (own / max(seconds.values())) ** power for language, own in seconds.items()}
    weights = settings.language_shares or natural
    if weights.keys() != seconds.keys():
        raise InputError(
            f"The shares are for {name_some(weights, 9)}, but the training rows are in {name_some(seconds, 9)}."
        )
    return {language: weights[language] / sum(weights.values()) for language in seconds}


def drawn(clips: Sequence[Clip], settings: Settings, steps_taken: int) -> Record:
    """What a run's steps held, by language. `passes` is how often its audio was trained on, on average."""
    taken = [clip for clip, _ in chain.from_iterable(islice(steps(clips, settings), steps_taken * settings.devices))]
    rows = Counter(clip.language for clip in taken)
    trained = _seconds(taken)
    return {
        language: {
            "clips": rows[language],
            "seconds": round(trained.get(language, 0), 3),
            "share": round(trained.get(language, 0) / sum(trained.values()), 4),
            "passes": round(trained.get(language, 0) / seconds, 3),
        }
        for language, seconds in _seconds(clips).items()
    }


def _visits(clips: Sequence[Clip], settings: Settings) -> Iterator[Visit]:
    """With weights, each language cycles through its own clips, and the one furthest behind its share is next."""
    if not (settings.language_shares or settings.language_temperature):
        return _passes(clips, settings.seed)
    languages = [
        _with_due_times(_passes([clip for clip in clips if clip.language == language], settings.seed), share)
        for language, share in language_shares(clips, settings).items()
    ]
    return (visit for _, visit in heapq.merge(*languages, key=lambda paced: paced[0]))


def _passes(clips: Sequence[Clip], seed: int) -> Iterator[Visit]:
    for number in count():
        for row in np.random.default_rng([seed, number]).permutation(len(clips)):
            yield clips[row], bool((row + number) % 2)


def _with_due_times(visits: Iterator[Visit], share: float) -> Iterator[tuple[float, Visit]]:
    seconds = 0.0
    for visit in visits:
        seconds += visit[0].seconds
        yield seconds / share, visit


def _seconds(clips: Sequence[Clip]) -> dict[str, float]:
    seconds: dict[str, float] = {}
    for clip in clips:
        seconds[clip.language] = seconds.get(clip.language, 0) + clip.seconds
    return dict(sorted(seconds.items()))
