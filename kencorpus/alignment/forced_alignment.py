"""Aligns a text with a model's output: gives each word its frames, and finds the stretches that cannot be trusted.

A text's regret is the score of the model's best free path minus the score of the text's forced alignment. Its misfit
is that regret divided by the regret of decoys, which are shuffled copies of the same transcript. A perfect fit is 0
and chance is about 1, for any model and language. A doubt is a reason not to keep a stretch of the clip.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise

import numpy as np

from kencorpus.alignment import timeline
from kencorpus.alignment.timeline import MARKED, UNMATCHED, Span, count_letters, is_marked, with_margins
from kencorpus.alignment.transcript import DIGIT, WILDCARD, WORST_GAIN, Alphabet, LearnedAlphabet
from kencorpus.alignment.viterbi import LOST, TOKEN, Floats, Integers, PathWeights, Route, best_route, forced_scores

_DECOYS = 8
# Chance evens out over a long text, so it needs fewer decoys, and its misfit can be trusted in poorer sound.
LONG_TEXT_LETTERS = 150
_DECOYS_OF_A_LONG_TEXT = 3
_FRAMES_AT_ONCE = 10_000
_WORDS_ENOUGH_TO_SHUFFLE = 20

# In units of what the model gains from one token that it detects, so that they suit a sure model and an unsure one.
_REWARD = 1.1
_PENALTY = 4.0
# This must be well under the cost of an undetected letter. Otherwise the path would gain from words that nobody spoke.
_MOST_REWARD = 4.0
# These are in nats, because a learned model's probabilities are well calibrated.
_LEARNED_REWARD = 1.0
_LEARNED_PENALTY = 35.0
_FAINT = 1.0
_LEAST_SHARE_CLEAR = 0.6
# A word whose sound gains less than this in all could as well be put on a noise nearby, if the clip has any.
_LEAST_GAIN_OF_A_WORD = 30.0
_DRIFT_FRAMES = 20

_PHRASE_LETTERS = 40
# Wrong words are aligned where they fit best, so their misfit is under 1. It varies widely when they are few.
_CHANCE, _CHANCE_SPREAD = 0.86, 0.25
# With a learned model, wrong words find even better places.
_LEARNED_CHANCE = 0.72
# In clear sound a phrase is wrong long before chance: if it has this many times the clip's usual misfit,
# and each of its letters has this much more regret than a right one.
_TIMES_USUAL, _MOST_EXCESS_REGRET = 3.1, 2.0
# A phrase's misfit, on a scale from the clip's usual misfit (0) to chance (1).
_WEAK, _BAD = 0.6, 1.0

_LONGEST_WORD = 200
_SECONDS_PER_WORD, _SECONDS_PER_LETTER, _SECONDS_PER_DIGIT = 1.5, 0.25, 0.75
_SECONDS_JUDGED_AT_ONCE = 30


@dataclass(frozen=True)
class Pairing:
    """A transcript and a clip's sound. `tokens` are columns of `gains`, the last of which is the wildcard's."""

    gains: Floats
    best: Floats
    tokens: Integers
    edges: Integers
    is_learned: bool

    @classmethod
    def of(cls, log_probabilities: Floats, words: Sequence[str], alphabet: Alphabet) -> "Pairing":
        spelled = [alphabet.spell(word) or [WILDCARD] for word in words]
        flat = np.array([token for word in spelled for token in word], np.intp)
        columns = np.unique(flat[flat != WILDCARD])
        gains, best = alphabet.gains(log_probabilities, columns)
        tokens = np.where(flat == WILDCARD, len(columns), np.searchsorted(columns, flat))
        edges = np.cumsum([0, *map(len, spelled)])
        return cls(gains, best, tokens, edges, isinstance(alphabet, LearnedAlphabet))

    @property
    def wildcard(self) -> int:
        return int(self.gains.shape[1] - 1)

    def regrets(self, cases: Sequence[tuple[slice, slice]], decoys: int = _DECOYS) -> Floats:
        """For each case of (frames, tokens), the regret of its text and the mean regret of its decoys."""
        shuffled, generator = self._shuffled_tokens(), np.random.default_rng(0)
        results = np.zeros((len(cases), 2), np.float32)
        for batch in _batches([frames.stop - frames.start for frames, _ in cases]):
            frames, texts = zip(*(cases[case] for case in batch), strict=True)
            rows = [self._with_decoys(text, decoys, shuffled, generator) for text in texts]
            scores = forced_scores([self.gains[span] for span in frames], rows)
            scores = np.maximum(scores, [[WORST_GAIN * len(text[0])] for text in rows])
            regrets = [[self.best[span].sum()] for span in frames] - scores
            results[batch] = np.column_stack([regrets[:, 0], regrets[:, 1:].mean(axis=1)])
        return results

    def _with_decoys(self, text: slice, count: int, shuffled: Integers, generator: np.random.Generator) -> Integers:
        own = self.tokens[text]
        decoys = shuffled.take(generator.integers(len(shuffled), size=(count, 1)) + np.arange(len(own)), mode="wrap")
        return np.vstack([own, np.where(own == self.wildcard, own, decoys)])

    def _shuffled_tokens(self) -> Integers:
        """The words in many random orders. A short text would often keep its order, so it is cut finer."""
        edges = self.edges.tolist()
        if len(edges) <= _WORDS_ENOUGH_TO_SHUFFLE:
            edges = [0, *(edge for start, stop in pairwise(edges) for edge in range(stop, start, -2)[::-1])]
        parts = np.tile(np.arange(len(edges) - 1), (1 + 1000 // len(self.tokens), 1))
        order = np.random.default_rng(0).permuted(parts, axis=1).ravel()
        lengths, stops = np.diff(edges)[order], np.array(edges[1:])[order]
        shuffled = self.tokens[np.repeat(stops - lengths.cumsum(), lengths) + np.arange(lengths.sum())]
        shuffled = shuffled[shuffled != self.wildcard]
        return shuffled if len(shuffled) else self.tokens


def align(pairing: Pairing, words: Sequence[str], frame_seconds: float) -> list[Span]:
    """A span for each word that was aligned with confidence, and spans with a `doubt` for the rest."""
    alignment = _Alignment(pairing, words, frame_seconds)
    alignment.doubt(alignment.poor_phrases())
    alignment.doubt(alignment.unproven_runs())
    if max(alignment.shares_matched()) < timeline.LEAST_SHARE_MATCHED:
        return [Span(0.0, len(pairing.best) * frame_seconds, len(words), timeline.WRONG_TEXT)]
    spans = [
        Span(place.frames.start * frame_seconds, place.frames.stop * frame_seconds, len(place.words), doubt)
        for place, doubt in zip(alignment.places, alignment.doubts, strict=True)
    ]
    return with_margins(spans, words, is_precise=pairing.is_learned)


def label_misfit(pairing: Pairing, words: Sequence[str], frame_seconds: float) -> float:
    """One misfit for a whole clip. A long one is judged phrase by phrase, and its unmatched share counts as chance."""
    frames, tokens = len(pairing.best), len(pairing.tokens)
    if tokens > frames:
        return 1.0
    if frames * frame_seconds <= _SECONDS_JUDGED_AT_ONCE:
        decoys = _DECOYS_OF_A_LONG_TEXT if tokens >= LONG_TEXT_LETTERS else _DECOYS
        return _misfit(pairing.regrets([(slice(0, frames), slice(0, tokens))], decoys))
    alignment = _Alignment(pairing, words, frame_seconds)
    matched = min(alignment.shares_matched())
    return matched * _misfit(alignment.regrets) + 1 - matched


@dataclass(frozen=True)
class _Place:
    """The frames that some words were given. A lost place has any number of words, and another has one."""

    frames: range
    words: range
    lost: bool = False


class _Alignment:
    """A clip's places, the doubt about each so far, and the regrets of its phrases, which are slices of its places."""

    def __init__(self, pairing: Pairing, words: Sequence[str], frame_seconds: float) -> None:
        self.pairing = pairing
        self.places = _place_words(pairing)
        self.doubts = [_obvious_doubt(place, words, frame_seconds) for place in self.places]
        self.letters_before = np.cumsum([0, *(count_letters(words, place.words) for place in self.places)])
        self.phrases = [phrase for run in self._runs() for phrase in self._phrases_in(run)]
        self.regrets = pairing.regrets([self._case(phrase) for phrase in self.phrases])

    def doubt(self, stretches: Sequence[slice]) -> None:
        for stretch in stretches:
            self.doubts[stretch] = [timeline.POOR_FIT] * (stretch.stop - stretch.start)

    def poor_phrases(self) -> list[slice]:
        """Phrases that fit badly, and those that fit weakly and lead up to a bad one or to an unmatched place."""
        misfits = np.array([_misfit(pair) for pair in self.regrets])
        usual = min(float(np.median(misfits)) if self.phrases else 0.0, _CHANCE - 0.1)
        nearness = (misfits - usual) / (_CHANCE - usual)
        if self.pairing.is_learned:
            relative = (misfits - usual) / max(_TIMES_USUAL * usual - usual, 1e-6)
            absolute = self._excess_regrets(usual) / _MOST_EXCESS_REGRET
            nearness = np.maximum(nearness, np.minimum(relative, absolute))
        else:
            nearness += self._crowding()
        poor = []
        for chain in _groups(nearness > _WEAK):
            start, stop = self.phrases[chain.start].start, self.phrases[chain.stop - 1].stop
            if nearness[chain].max() > _BAD or UNMATCHED in self.doubts[max(start - 1, 0) : stop + 1]:
                poor += self.phrases[chain]
        return poor

    def unproven_runs(self) -> list[slice]:
        """The runs of words with no doubt so far that fit no better than they could by chance."""
        starts, stops = np.array([(phrase.start, phrase.stop) for phrase in self.phrases]).reshape(-1, 2).T
        chance = _LEARNED_CHANCE if self.pairing.is_learned else _CHANCE
        unproven = []
        for run in self._runs():
            size = max(self.letters_before[run.stop] - self.letters_before[run.start], 1) / _PHRASE_LETTERS
            if _misfit(self.regrets[(starts < run.stop) & (stops > run.start)]) > chance - _CHANCE_SPREAD / size**0.5:
                unproven.append(run)
        return unproven

    def shares_matched(self) -> tuple[float, float]:
        """The share of the words, and of the speech that the model detected."""
        missed = [place for place, doubt in zip(self.places, self.doubts, strict=True) if doubt not in (None, MARKED)]
        best = self.pairing.best
        speech = sum(float(best[place.frames.start : place.frames.stop].sum()) for place in missed)
        words = sum(len(place.words) for place in missed)
        return 1 - words / (len(self.pairing.edges) - 1), 1 - (speech / float(best.sum()) if best.any() else 1)

    def _excess_regrets(self, usual_misfit: float) -> np.ndarray:
        """For each phrase, the regret for each letter beyond what a right text would have there.

        Noise raises a misfit, but lowers the decoys' regret. So this stays small in noise, and large for wrong words.
        """
        pairing, excess = self.pairing, []
        # Right texts also have a regret where they do not spell the speech, as in a number.
        unspelled = np.zeros_like(pairing.best)
        for place in self.places:
            if pairing.wildcard in pairing.tokens[pairing.edges[place.words.start] : pairing.edges[place.words.stop]]:
                frames = slice(place.frames.start, place.frames.stop)
                unspelled[frames] = pairing.best[frames] - pairing.gains[frames, pairing.wildcard]
        for (frames, tokens), regrets in zip(map(self._case, self.phrases), self.regrets, strict=True):
            own, decoys = regrets - unspelled[frames].sum()
            excess.append((own - usual_misfit * decoys) / max(tokens.stop - tokens.start, _PHRASE_LETTERS))
        return np.array(excess)

    def _crowding(self) -> np.ndarray:
        """How much more sound per token each phrase has than is usual here. It is high where words are missing."""
        cases = [(frames, self.pairing.tokens[tokens]) for frames, tokens in map(self._case, self.phrases)]
        rates = np.array([np.count_nonzero(self.pairing.best[frames]) / len(tokens) for frames, tokens in cases])
        is_spelled = np.array([self.pairing.wildcard not in tokens for _, tokens in cases], bool)
        usual = np.median(rates[is_spelled]) if is_spelled.any() else 0
        return np.maximum(rates / usual - 1, 0) * is_spelled if usual else np.zeros(len(rates))

    def _runs(self) -> list[slice]:
        return _groups([doubt is None for doubt in self.doubts])

    def _phrases_in(self, run: slice) -> list[slice]:
        """Overlapping phrases, each just long enough to judge."""
        before, phrases = self.letters_before, []
        start = run.start
        while (stop := int(np.searchsorted(before, before[start] + _PHRASE_LETTERS))) < run.stop:
            phrases.append(slice(start, stop))
            start += max(1, (stop - start) // 3)
        last_start = int(np.searchsorted(before, before[run.stop] - _PHRASE_LETTERS, side="right")) - 1
        return [*phrases, slice(max(last_start, run.start), run.stop)]

    def _case(self, phrase: slice) -> tuple[slice, slice]:
        first, last = self.places[phrase.start], self.places[phrase.stop - 1]
        tokens = self.pairing.edges[[first.words.start, last.words.stop]]
        return slice(first.frames.start, last.frames.stop), slice(*tokens)


def _batches(lengths: Sequence[int]) -> Iterator[Integers]:
    """Cases of similar length go together, since a batch is padded to its longest."""
    waiting = np.argsort(lengths, kind="stable")[::-1]
    while len(waiting):
        batch, waiting = np.split(waiting, [max(1, _FRAMES_AT_ONCE // lengths[waiting[0]])])
        yield batch


def _misfit(regrets: Floats) -> float:
    """The misfit of several cases taken together. Where decoys have no regret, there is no speech to judge by."""
    own, decoys = np.atleast_2d(regrets).sum(axis=0)
    return float(own / decoys) if decoys > 0 else 1.0


def _place_words(pairing: Pairing) -> list[_Place]:
    places = _places_on(best_route(pairing.gains, pairing.tokens, pairing.edges, _path_weights(pairing)), pairing)
    return _with_faint_words_widened(places, pairing.best) if pairing.is_learned else places


def _path_weights(pairing: Pairing) -> PathWeights:
    unknown = pairing.gains[:, pairing.wildcard]
    if pairing.is_learned:
        return PathWeights(unknown, _LEARNED_REWARD, _LEARNED_PENALTY)
    likeliest = np.where(pairing.best > 0, pairing.gains.argmax(axis=1), -1)
    detected = int(np.count_nonzero((likeliest >= 0) & (np.diff(likeliest, prepend=-1) != 0)))
    unit = max(float(pairing.best.sum()) / max(detected, 1), 1.0)
    return PathWeights(unknown, min(_REWARD * unit, _MOST_REWARD), _PENALTY * unit)


def _places_on(route: Route, pairing: Pairing) -> list[_Place]:
    frames = np.flatnonzero(route.kinds == TOKEN)
    owners = np.searchsorted(pairing.edges, route.positions[frames], side="right") - 1
    placed, firsts, counts = np.unique(owners, return_index=True, return_counts=True)
    found = zip(frames[firsts].tolist(), (frames[firsts + counts - 1] + 1).tolist(), placed.tolist(), strict=True)
    the_end = (len(route.kinds), len(route.kinds), len(pairing.edges) - 1)
    places, frame, word = [], 0, 0
    for start, stop, owner in [*found, the_end]:
        if owner > word or (route.kinds[frame:start] == LOST).any():
            places.append(_Place(range(frame, start), range(word, owner), lost=True))
        places.append(_Place(_without_silence(range(start, stop), pairing, owner), range(owner, owner + 1)))
        frame, word = stop, owner + 1
    return places[:-1]


def _with_faint_words_widened(places: list[_Place], speech: Floats) -> list[_Place]:
    """A faint word may be anywhere in the pauses around it, so they must not be used for a cut."""
    least_gain = _LEAST_GAIN_OF_A_WORD if _has_sound_between_words(places, speech) else 0
    for index, place in enumerate(places):
        first, stop = place.frames.start, place.frames.stop
        if not place.lost and _is_faint(speech[first:stop], least_gain):
            earliest = places[index - 1].frames.stop if index else first
            latest = places[index + 1].frames.start if index + 1 < len(places) else stop
            frames = range(max(earliest, first - _DRIFT_FRAMES), min(latest, stop + _DRIFT_FRAMES))
            places[index] = _Place(frames, place.words)
    return places


def _has_sound_between_words(places: list[_Place], speech: Floats) -> bool:
    in_words = sum(
        (speech[place.frames.start : place.frames.stop] > _FAINT).sum() for place in places if not place.lost
    )
    return bool((speech > _FAINT).sum() > in_words)


def _is_faint(speech: Floats, least_gain: float) -> bool:
    return bool(np.mean(speech > _FAINT) < _LEAST_SHARE_CLEAR or speech.sum() < least_gain)


def _without_silence(frames: range, pairing: Pairing, word: int) -> range:
    """A wildcard covers silence at no cost, so the silence at its edges is removed here."""
    speech = np.flatnonzero(pairing.best[frames.start : frames.stop])
    if len(speech) and (pairing.tokens[slice(*pairing.edges[word : word + 2])] == pairing.wildcard).all():
        return frames[speech[0] : speech[-1] + 1]
    return frames


def _obvious_doubt(place: _Place, words: Sequence[str], frame_seconds: float) -> str | None:
    if place.lost:
        return UNMATCHED
    if is_marked(words, place.words):
        return MARKED
    word = words[place.words.start]
    # A number's wildcard could otherwise swallow a minute that nobody transcribed.
    longest = _SECONDS_PER_WORD + _SECONDS_PER_LETTER * len(word) + _SECONDS_PER_DIGIT * word.count(DIGIT)
    return UNMATCHED if len(place.frames) * frame_seconds > longest or len(word) > _LONGEST_WORD else None


def _groups(flags: Sequence[bool] | np.ndarray) -> list[slice]:
    """The runs of true values."""
    runs = [list(run) for is_true, run in groupby(range(len(flags)), key=lambda index: flags[index]) if is_true]
    return [slice(run[0], run[-1] + 1) for run in runs]
