import pytest

from kencorpus.alignment.timeline import UNMATCHED, Span, with_margins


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
