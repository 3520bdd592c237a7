import numpy as np
import polars as pl
import pytest

from kencorpus.scoring import compare, score
from kencorpus.scoring.intervals import estimate_difference, estimate_rates
from kencorpus.scoring.slices import SECOND_WER, WER, gap_table, slice_table

TRUE_WER = 0.3


def simulate(rng, clips_each):
    """Speakers whose own WERs average TRUE_WER and vary widely."""
    speaker = np.repeat(np.arange(len(clips_each)), clips_each)
    chance = rng.beta(3, 7, len(clips_each))[speaker]
    words = rng.integers(3, 20, len(speaker))
    second_chance = (chance + rng.normal(0, 0.03, len(clips_each))[speaker]).clip(0, 1)
    return pl.DataFrame(
        {
            "id": list(map(str, range(len(speaker)))),
            "speaker": list(map(str, speaker.tolist())),
            "words": words,
            "errors": rng.binomial(words, chance),
            "second_words": words,
            "second_errors": rng.binomial(words, second_chance),
        }
    )


def unequal(rng, speakers):
    return np.ceil(rng.lognormal(2.5, 1, speakers)).astype(int)


def as_texts(clips, errors="errors"):
    rows = clips.select("words", errors).rows()
    said, heard = ["a " * words for words, _ in rows], ["b " * wrong + "a " * (words - wrong) for words, wrong in rows]
    return clips.select("id", "speaker", text=pl.Series(said), pred_text=pl.Series(heard))


def covers(clips, unit):
    [wer] = estimate_rates(clips, [WER], unit)
    return wer.low <= TRUE_WER <= wer.high


@pytest.mark.parametrize("speakers", [40, 6])
def test_intervals_cover_the_truth_with_unequal_speakers(speakers):
    rng = np.random.default_rng(speakers)
    covered = np.mean([covers(simulate(rng, unequal(rng, speakers)), "speakers") for _ in range(400)])
    assert 0.92 <= covered <= 0.99


def test_resampling_clips_would_miss_the_truth():
    rng = np.random.default_rng(0)
    trials = [simulate(rng, [50] * 20) for _ in range(60)]
    assert np.mean([covers(clips, "speakers") for clips in trials]) >= 0.9
    assert np.mean([covers(clips, "clips") for clips in trials]) < 0.6


def test_a_score_resamples_speakers_when_it_has_them_and_says_so_when_not():
    clips = simulate(np.random.default_rng(0), [50] * 20)
    by_speaker, by_clip = score(as_texts(clips), policy="none"), score(as_texts(clips).drop("speaker"), policy="none")
    assert by_speaker.wer_interval == estimate_rates(clips, [WER], "speakers")[0].interval
    assert (by_speaker.resampled, by_clip.resampled) == ("speakers", "clips")
    assert np.ptp(by_speaker.wer_interval) > 3 * np.ptp(by_clip.wer_interval)
    assert "no_speakers" in repr(by_clip)
    assert "speakers" not in str([finding.code for finding in by_speaker.warnings])


def test_blocks_of_many_clips_give_the_textbook_interval():
    rng = np.random.default_rng(0)
    clips = simulate(rng, [1] * 20_000)
    [wer] = estimate_rates(clips, [WER], "clips")
    residuals = (clips["errors"] - wer.value * clips["words"]).to_numpy()
    assert wer.high - wer.low == pytest.approx(
        2 * 1.96 * np.sqrt((residuals**2).sum()) / clips["words"].sum(), rel=0.08
    )


def test_equal_systems_are_seldom_called_different():
    rng = np.random.default_rng(1)
    changes = [estimate_difference(simulate(rng, unequal(rng, 25)), WER, SECOND_WER, "speakers") for _ in range(300)]
    assert 0.01 <= np.mean([change.p_value < 0.05 for change in changes]) <= 0.08


def test_the_gap_between_many_equal_groups_is_seldom_called_real():
    rng = np.random.default_rng(2)
    unused = dict.fromkeys(["characters", "character_errors", "ns_characters", "ns_errors", "hypothesis_words"], 1)
    found = 0
    for _ in range(40):
        clips = simulate(rng, [5] * 160).with_columns(dialect=pl.col("speaker").cast(int) % 8, **unused)
        found += gap_table(clips, slice_table(clips, ["dialect"]))["gap_low"].item() > 0
    assert found <= 4


@pytest.mark.parametrize(
    ("clips_each", "message"),
    [([5] * 6, "only 6 speakers, so they are rough."), ([400] + [2] * 29, "count as 1"), ([9], "one speaker")],
)
def test_few_speakers_draw_a_warning(clips_each, message):
    result = score(as_texts(simulate(np.random.default_rng(0), clips_each)), policy="none")
    assert message in {finding.code: finding.message for finding in result.warnings}["few_speakers"]


def test_clips_with_no_speaker_are_counted():
    result = score(pl.DataFrame({"text": list("abcd"), "speaker": ["x", "y", None, ""]}), list("abcx"))
    assert {finding.code: finding.count for finding in result.warnings}["unknown_speakers"] == 2


def test_one_clip_has_no_interval():
    one = score(["a b"], ["a c"])
    assert one.wer_interval is None
    assert compare(one, score(["a b"], ["a b"])).difference.p_value is None


@pytest.mark.parametrize("dropped", [[], ["speaker"]])
def test_the_order_of_rows_changes_nothing(dropped):
    rows = as_texts(simulate(np.random.default_rng(0), [4] * 10)).drop(dropped)
    first, second = score(rows, policy="none"), score(rows.reverse(), policy="none")
    assert (first.wer_interval, first.rows_fingerprint) == (second.wer_interval, second.rows_fingerprint)


def test_pairing_finds_a_change_that_the_separate_intervals_hide():
    clips = simulate(np.random.default_rng(0), [20] * 25)
    clips = clips.with_columns(fewer=(pl.col("errors") - (pl.int_range(pl.len()) % 5 == 0)).clip(0))
    old, new = score(as_texts(clips), policy="none"), score(as_texts(clips, "fewer").reverse(), policy="none")
    change = compare(old, new).difference
    assert old.wer_interval[0] < new.wer
    assert change.wer == new.wer - old.wer
    assert change.wer_interval[0] < change.wer < change.wer_interval[1] < 0
    assert (change.p_value < 0.001, change.verdict) == (True, "better")
    assert compare(new, old).difference.wer_interval == pytest.approx([-end for end in change.wer_interval[::-1]])
    same = compare(old, old).difference
    assert (same.wer, same.wer_interval, same.p_value, same.verdict) == (0, (0, 0), 1, "unclear")


@pytest.mark.parametrize(("clips", "p_value", "verdict"), [(2, 0.5, "unclear"), (8, 2**-7, "better")])
def test_clips_that_all_change_alike_are_not_certainty(clips, p_value, verdict):
    said = ["a b c"] * clips
    change = compare(score(said, ["a b x"] * clips), score(said, said)).difference
    assert (change.p_value, change.verdict) == (p_value, verdict)


@pytest.mark.parametrize(("speakers", "mended", "p_value"), [(40, 4, 0.125), (2, 2, 0.5), (200, 5, 0.0625)])
def test_a_few_mended_words_are_no_proof(speakers, mended, p_value):
    clips = simulate(np.random.default_rng(0), [30] * speakers).with_columns(pl.col("errors").clip(1))
    is_mended = pl.col("speaker").is_first_distinct() & (pl.col("speaker").cast(int) < mended)
    clips = clips.with_columns(second_errors=pl.col("errors") - is_mended)
    assert estimate_difference(clips, WER, SECOND_WER, "speakers").p_value == p_value


def test_many_small_changes_get_about_the_sign_tests_p_value():
    changes = [1] * 13 + [-1] * 5 + [0] * 200
    clips = simulate(np.random.default_rng(0), [1] * len(changes)).with_columns(errors=2)
    clips = clips.with_columns(second_errors=2 + pl.Series(changes))
    assert estimate_difference(clips, WER, SECOND_WER, "speakers").p_value == pytest.approx(0.096, abs=0.015)


def test_a_gap_to_a_lone_speaker_still_allows_for_the_other_groups_speakers():
    rows = as_texts(simulate(np.random.default_rng(0), [100] * 11))
    result = score(rows.with_columns(dialect=pl.col("speaker") == "0"), policy="none", by="dialect")
    many, gap = result.slices.row(0, named=True), result.gaps.row(0, named=True)
    assert gap["gap_high"] - gap["gap_low"] > 0.8 * (many["wer_high"] - many["wer_low"])
