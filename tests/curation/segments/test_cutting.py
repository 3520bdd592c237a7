from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kencorpus.alignment.pretrained import windows
from kencorpus.alignment.timeline import LONG_PAUSE, UNCUTTABLE, UNMATCHED, Span, fit_to_pauses, word_ranges
from kencorpus.curation.segments.cutter import cut


def speech(count, pauses=None):
    """Words of 0.45 s, half a second apart, with further pauses before some."""
    starts = np.cumsum([0.5 * (word > 0) + (pauses or {}).get(word, 0) for word in range(count)])
    return [Span(start, start + 0.45) for start in starts.tolist()]


def pieces_of(spans, cap, endings=None, **options):
    ratings = [(endings or {}).get(word, 0.0) for word in range(len(spans))]
    return cut(spans, ratings, spans[-1].end, cap, **options)


def test_the_cut_falls_in_the_middle_of_the_pause():
    first, second = pieces_of(speech(100, {37: 0.4}), 40)
    assert (first.words, second.words, first.end) == (37, 63, pytest.approx(18.675))


def test_a_sentence_end_beats_a_like_pause():
    spans = speech(100, {37: 0.3, 60: 0.2})
    assert [piece.words for piece in pieces_of(spans, 40, {59: 1.0})] == [60, 40]


def test_no_scrap_is_left_for_the_sake_of_a_pause():
    assert min(piece.words for piece in pieces_of(speech(81, {79: 0.5}), 40)) >= 6


def test_a_doubted_word_costs_little_more_than_itself():
    spans = speech(120)
    spans[50] = Span(25, 25.45, doubt=UNMATCHED)
    assert [(piece.words, piece.doubt) for piece in pieces_of(spans, 40)] == [(50, None), (1, UNMATCHED), (69, None)]


def test_a_long_silence_is_dropped_alone_and_leaves_room_round_the_words():
    first, silence, last = pieces_of(speech(40, {20: 50}), 40)
    assert (first.words, silence.words, silence.doubt, last.words) == (20, 0, LONG_PAUSE, 20)
    assert (silence.start, silence.end) == pytest.approx((10.45, 59.5))


def test_a_word_longer_than_the_cap_is_dropped():
    assert [piece.doubt for piece in cut([Span(0, 9)], [0], 9, 5)] == [UNCUTTABLE]


@given(
    st.lists(
        st.tuples(st.sampled_from([-0.2, 0, 0.1, 0.5, 4]), st.sampled_from([0, 0.1, 0.4, 3]), st.integers(0, 9)),
        min_size=1,
        max_size=40,
    ),
    st.sampled_from([0.3, 2, 5, 20]),
    st.sets(st.integers(1, 40), max_size=8),
    st.sampled_from([-0.3, 0, 5]),
)
def test_pieces_tile_the_clip_and_keep_every_promise(words, cap, unsafe, tail):
    spans, clock = [], 0.5
    for gap, seconds, luck in words:
        spans.append(Span(clock + gap, clock := clock + gap + seconds, 1, None if luck else UNMATCHED))
    duration, unsafe = max(clock + tail, 0.5), {word for word in unsafe if word < len(words)}

    pieces = cut(spans, [0] * len(spans), duration, cap, unsafe)

    assert (pieces[0].start, pieces[-1].end, sum(piece.words for piece in pieces)) == (0, duration, len(spans))
    assert all(left.end == right.start for left, right in pairwise(pieces))
    for piece, held in zip(pieces, word_ranges(pieces), strict=True):
        assert piece.end > piece.start
        assert held.start not in unsafe
        assert piece.doubt or (piece.end - piece.start <= cap and not any(spans[word].doubt for word in held))


def test_word_edges_move_out_to_the_real_pause():
    samples = np.sin(np.arange(32_000, dtype=np.float32))
    samples[16_000:19_200] = 0
    first, second = fit_to_pauses([Span(0.1, 0.8), Span(1.3, 1.9)], samples)
    assert (first.end, second.start) == pytest.approx((1.0, 1.2), abs=0.03)


@given(st.integers(1, 16_000 * 400))
def test_windows_are_equal_and_keep_each_sample_once(samples):
    parts = windows(samples)
    assert (parts[0].kept.start, parts[-1].kept.stop) == (0, samples)
    assert all(left.kept.stop == right.kept.start for left, right in pairwise(parts))
    assert all(part.given.start <= part.kept.start < part.kept.stop <= part.given.stop for part in parts)
    assert len({len(part.given) for part in parts}) == 1
