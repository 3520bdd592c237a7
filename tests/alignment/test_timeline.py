import pytest

from kencorpus.alignment.timeline import POOR_FIT, UNMATCHED, Span, with_margins


@pytest.mark.parametrize(
    ("seconds", "unspoken", "is_precise", "doubted"),
    [(0.5, 0, True, 2), (9.0, 0, True, 8), (0.5, 1, True, 9), (0.5, 0, False, 8)],
    ids=["a little speech", "much speech", "an unspoken word", "rough timing"],
)
def test_only_a_little_speech_that_the_text_lacks_gets_a_small_margin(seconds, unspoken, is_precise, doubted):
    before = [Span(second, second + 1) for second in range(6)]
    after = [Span(20 + second, 21 + second) for second in range(6)]
    spans = [*before, Span(6, 6 + seconds, unspoken, UNMATCHED), *after]
    result = with_margins(spans, ["mwega"] * (12 + unspoken), is_precise)
    assert [span.words for span in result if span.doubt] == [doubted]


@pytest.mark.parametrize(("is_precise", "doubted"), [(True, 3), (False, 5)])
def test_a_poor_phrase_takes_one_word_on_each_side_if_the_timing_is_precise(is_precise, doubted):
    spans = [Span(second, second + 1, 1, POOR_FIT if second == 6 else None) for second in range(13)]
    assert [span.words for span in with_margins(spans, ["mwega"] * 13, is_precise) if span.doubt] == [doubted]
