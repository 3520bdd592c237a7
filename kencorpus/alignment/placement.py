"""Gives each word its frames, and finds the stretches where speech and text part ways."""

from dataclasses import dataclass

import numpy as np

from kencorpus.alignment.fit import Pairing
from kencorpus.alignment.viterbi import LOST, TOKEN, Floats, Route, Stakes, best_route

# In units of what the model gains from one token that it hears, so that they suit a sure model and an unsure one.
_REWARD = 1.1
_PENALTY = 4.0
# Well under the cost of an unheard letter, or it would pay to squeeze in text that nobody spoke.
_MOST_REWARD = 4.0
# In nats, since a learned model is as sure as it has reason to be.
_LEARNED_REWARD = 1.0
_LEARNED_PENALTY = 35.0
_FAINT, _LEAST_SHARE_HEARD = 1.0, 0.6
_DRIFT_FRAMES = 20


@dataclass(frozen=True)
class Place:
    """The frames that some words were given. A lost place has any number of words, and another has one."""

    frames: range
    words: range
    lost: bool = False


def place_words(pairing: Pairing) -> list[Place]:
    places = _follow(best_route(pairing.gains, pairing.tokens, pairing.edges, _stakes(pairing)), pairing)
    return _with_faint_words_widened(places, pairing.best) if pairing.is_learned else places


def _stakes(pairing: Pairing) -> Stakes:
    unknown = pairing.gains[:, pairing.wildcard]
    if pairing.is_learned:
        return Stakes(unknown, _LEARNED_REWARD, _LEARNED_PENALTY)
    heard = np.where(pairing.best > 0, pairing.gains.argmax(axis=1), -1)
    tokens_heard = int(np.count_nonzero((heard >= 0) & (np.diff(heard, prepend=-1) != 0)))
    unit = max(float(pairing.best.sum()) / max(tokens_heard, 1), 1.0)
    return Stakes(unknown, min(_REWARD * unit, _MOST_REWARD), _PENALTY * unit)


def _follow(route: Route, pairing: Pairing) -> list[Place]:
    frames = np.flatnonzero(route.kinds == TOKEN)
    owners = np.searchsorted(pairing.edges, route.positions[frames], side="right") - 1
    placed, firsts, counts = np.unique(owners, return_index=True, return_counts=True)
    found = zip(frames[firsts].tolist(), (frames[firsts + counts - 1] + 1).tolist(), placed.tolist(), strict=True)
    the_end = (len(route.kinds), len(route.kinds), len(pairing.edges) - 1)
    places, frame, word = [], 0, 0
    for start, stop, owner in [*found, the_end]:
        if owner > word or (route.kinds[frame:start] == LOST).any():
            places.append(Place(range(frame, start), range(word, owner), lost=True))
        places.append(Place(_sounding(range(start, stop), pairing, owner), range(owner, owner + 1)))
        frame, word = stop, owner + 1
    return places[:-1]


def _with_faint_words_widened(places: list[Place], speech: Floats) -> list[Place]:
    """A word that was hardly heard may be anywhere in the pauses round it, so they must not invite a cut."""
    for index, place in enumerate(places):
        first, stop = place.frames.start, place.frames.stop
        if not place.lost and np.mean(speech[first:stop] > _FAINT) < _LEAST_SHARE_HEARD:
            earliest = places[index - 1].frames.stop if index else first
            latest = places[index + 1].frames.start if index + 1 < len(places) else stop
            frames = range(max(earliest, first - _DRIFT_FRAMES), min(latest, stop + _DRIFT_FRAMES))
            places[index] = Place(frames, place.words)
    return places


def _sounding(frames: range, pairing: Pairing, word: int) -> range:
    """A wildcard spreads over silence at no cost, so take that off again."""
    heard = np.flatnonzero(pairing.best[frames.start : frames.stop])
    if len(heard) and (pairing.tokens[slice(*pairing.edges[word : word + 2])] == pairing.wildcard).all():
        return frames[heard[0] : heard[-1] + 1]
    return frames
