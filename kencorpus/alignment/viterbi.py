"""The best CTC path through a text, for a path that may lose the text between two words and find it again.

Scores are gains: a token's log-probability minus that of the blank in the same frame, so a blank frame adds nothing.
A lost path earns a given gain per frame and skips words for free. That one state stands for speech that the text
lacks, text that nobody spoke, and words that differ, which a plain forced alignment would smear over their neighbours.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Integers = NDArray[np.intp]

BLANK, TOKEN, LOST = range(3)

# A long clip is searched a block at a time, so that memory is fixed and time is linear.
BLOCK_FRAMES = 5200
BLOCK_TOKENS = 3000
_UNSETTLED_SHARE = 0.25


@dataclass(frozen=True)
class Route:
    """For each frame, its kind, and the token that it holds or else the next one."""

    kinds: Integers
    positions: Integers


@dataclass(frozen=True)
class PathWeights:
    """What each lost frame earns, what each token that is placed earns, and what getting lost costs."""

    lost_gains: Floats
    reward: float
    penalty: float


def best_route(gains: Floats, tokens: Integers, edges: Integers, weights: PathWeights) -> Route:
    """Align `tokens` (columns of `gains`). `edges` holds each word's first position, and lastly `len(tokens)`.

    Unlike strict CTC, a doubled letter needs no blank inside it: it is one long sound.
    """
    route = Route(np.zeros(len(gains), np.intp), np.zeros(len(gains), np.intp))
    start, kind, position = 0, BLANK, 0
    while start < len(gains):
        frames, stop = slice(start, start + BLOCK_FRAMES), position + BLOCK_TOKENS
        near = edges[(edges >= position) & (edges <= stop)] - position
        trellis = _Trellis(gains[frames], tokens[position:stop], near, kind, weights)
        trellis.fill(weights.lost_gains[frames])
        is_last = frames.stop >= len(gains)
        end = trellis.text_end(stop >= len(tokens)) if is_last else trellis.best_end()
        kinds, positions = trellis.trace_back(*end)
        route.kinds[frames], route.positions[frames] = kinds, positions + position
        start += BLOCK_FRAMES if is_last else round(BLOCK_FRAMES * (1 - _UNSETTLED_SHARE))
        if not is_last:
            kind, position = int(route.kinds[start - 1]), int(route.positions[start - 1])
    return route


def forced_scores(stretches: Sequence[Floats], texts: Sequence[Integers]) -> Floats:
    """Plain forced alignment of many small cases at once: each stretch of gains against each row of its `texts`.

    Every stretch has the same number of rows. A text with more tokens than its stretch has frames scores -inf.
    """
    lengths = np.array([rows.shape[1] for rows in texts])
    # The rows lie end to end, which numpy is fastest at. Each ends in a token that no frame can hold.
    gains = np.full((max(map(len, stretches)), len(stretches), stretches[0].shape[1] + 1), -np.inf, np.float32)
    cells = np.full((len(texts), len(texts[0]), lengths.max() + 1), stretches[0].shape[1], np.intp)
    for case, (stretch, rows) in enumerate(zip(stretches, texts, strict=True)):
        gains[: len(stretch), case, :-1] = stretch
        cells[case, :, : rows.shape[1]] = rows + case * gains.shape[2]
    blanks = np.full(cells.shape, -np.inf, np.float32)
    blanks[..., 0] = 0
    tokens, before, after = cells.ravel()[:-1], blanks.ravel()[:-1], blanks.ravel()[1:]
    held = np.full(len(tokens), -np.inf, np.float32)
    for frame in gains:
        np.maximum(held, before, out=held)
        held += frame.take(tokens)
        np.maximum(after, held, out=after)
    return np.asarray(blanks[np.arange(len(texts)), :, lengths])


class _Trellis:
    """The best score of every state after every frame. Row 0 is the state before the first frame."""

    def __init__(self, gains: Floats, tokens: Integers, edges: Integers, first_kind: int, weights: PathWeights) -> None:
        rows = len(gains) + 1
        self.edges = edges
        self.reward, self.penalty = np.float32(weights.reward), np.float32(weights.penalty)
        self.word_at = {position: word for word, position in enumerate(edges.tolist())}
        self.blanks = np.empty((rows, len(tokens) + 1), np.float32)
        self.lost = np.empty((rows, len(edges)), np.float32)
        self.held = np.vstack([gains[:1], gains]).take(tokens, axis=1)
        self.blanks[0] = self.held[0] = self.lost[0] = -np.inf
        {BLANK: self.blanks, TOKEN: self.held, LOST: self.lost}[first_kind][0, 0] = 0

    def fill(self, lost_gains: Floats) -> None:
        blanks, held, lost, edges = self.blanks, self.held, self.lost, self.edges
        for row, lost_gain in enumerate(lost_gains, 1):
            now, was_held, was_lost = blanks[row], held[row - 1], lost[row - 1]
            now[0] = blanks[row - 1, 0]
            np.maximum(blanks[row - 1, 1:], was_held, out=now[1:])
            between_words = now[edges]
            now[edges] = np.maximum(between_words, was_lost)
            lost[row] = np.maximum.accumulate(np.maximum(between_words - self.penalty, was_lost)) + lost_gain
            held[row] += np.maximum(was_held, now[:-1] + self.reward)

    def best_end(self) -> tuple[int, int]:
        states = [(BLANK, self.blanks[-1]), (TOKEN, self.held[-1]), (LOST, self.lost[-1])]
        kind, scores = max(states, key=lambda state: state[1].max(initial=-np.inf))
        return kind, int(self.edges[scores.argmax()] if kind == LOST else scores.argmax())

    def text_end(self, in_sight: bool) -> tuple[int, int]:
        """The best state that has used up the text. With too few frames to speak it, that is a lost one."""
        length = self.held.shape[1]
        ends = [(self.lost[-1, -1], LOST, int(self.edges[-1]))] if len(self.edges) else []
        if in_sight:
            ends += [(self.blanks[-1, -1], BLANK, length), *((last, TOKEN, length - 1) for last in self.held[-1, -1:])]
        score, kind, position = max(ends, default=(-np.inf, BLANK, 0))
        return (kind, position) if score > -np.inf else self.best_end()

    def trace_back(self, kind: int, position: int) -> tuple[Integers, Integers]:
        states = []
        for row in range(len(self.blanks) - 1, 0, -1):
            states.append((kind, position))
            kind, position = self._state_before(row, kind, position)
        kinds, positions = np.array(states[::-1], np.intp).T
        return kinds, positions

    def _state_before(self, row: int, kind: int, position: int) -> tuple[int, int]:
        if kind == TOKEN and self.held[row - 1, position] >= self.blanks[row, position] + self.reward:
            return TOKEN, position
        if kind == LOST:
            word = self.word_at[position]
            entries = self.blanks[row, self.edges[: word + 1]] - self.penalty
            if self.lost[row - 1, word] >= entries.max():
                return LOST, position
            position = int(self.edges[entries.argmax()])
        score = self.blanks[row, position]
        if score == self.blanks[row - 1, position]:
            return BLANK, position
        if position and score == self.held[row - 1, position - 1]:
            return TOKEN, position - 1
        return LOST, position
