import random

import polars as pl
import pytest

from kencorpus.errors import InputError
from kencorpus.scoring import compare, score


def warning(result, code):
    return next((finding for finding in result.warnings if finding.code == code), None)


@pytest.mark.parametrize(
    ("said", "heard", "kinds"),
    [
        ("inya aksei", "inyaaksei", {"word_boundary": 2}),
        ("karitab maat", "karit abmaat", {"word_boundary": 2}),
        ("eng' mũndũ", "eng mundu", {"apostrophe_or_diacritic": 2}),
        ("Ber ahinya.", "ber ahinya", {"case_or_punctuation": 2}),
        ("tugul ab", "tukul ap", {"near_spelling": 2}),
        ("kamet", "cs kamate", {"learned_marker": 1, "near_spelling": 1}),
        ("a [pause] b", "a b", {"learned_marker": 1}),
        ("higa 2008", "higa aboro", {"digit": 1}),
        ("3.5", "35", {"digit": 1}),
        ("ko u no lakwet", "kou no teta", {"word_boundary": 2, "other_substitution": 1}),
        ("ber ahinya to", "ber", {"deletion": 2}),
        ("kamet", "ee kamate", {"insertion": 1, "near_spelling": 1}),
    ],
)
def test_kinds_of_error(said, heard, kinds):
    table = score([said], [heard], policy="none").error_kinds.filter(pl.col("errors") > 0)
    assert dict(table.select("kind", "errors").rows()) == kinds
    assert table["share"].sum() == pytest.approx(1)


def test_confusions_and_worst_clips_come_in_order():
    result = score(["tugul a", "b tugul", "ko u tugul", "c"], ["tukul a", "b tukul", "kou tukul", "c"])
    assert result.confusions.rows() == [
        ("tugul", "tukul", "near_spelling", 3, 3),
        ("ko u", "kou", "word_boundary", 1, 2),
    ]
    assert result.worst()["id"].to_list() == ["3", "1", "2"]


LONG = "kamet tinyei lakwengung kenyisiek ata komangen ale tos rikchi chi"


@pytest.mark.parametrize(
    ("said", "heard", "flags"),
    [
        (LONG, "kamet tinyei lakwengung", ["truncation"]),
        (LONG, "", ["truncation"]),
        (LONG, LONG.replace(" ", ""), []),
        (LONG, LONG + " rikchi chi" * 5, ["repetition_loop"]),
        (LONG, f"{LONG} {LONG}", ["repetition_loop"]),
        (LONG, LONG + "i" * 50, ["repetition_loop"]),
        (LONG, "kamet tinyei" + " ata ne" * 7, ["repetition_loop"]),
        (LONG, LONG + " sait age tugul kemi twai kou tumdap chamyet eng", []),
        ("ee ne " * 6, "ee ne " * 6, []),
        ("ber ahinya", "ber ahinya to kaka", ["over_generation"]),
        ("inyaaksei", "inya aksei", []),
    ],
)
def test_flags(said, heard, flags):
    result = score([said], [heard])
    assert result.clips["flags"].to_list() == [flags]
    assert all(warning(result, flag).count == 1 for flag in flags)


def test_coverage_over_the_corpus_draws_a_warning():
    assert "cut off" in warning(score([LONG], ["kamet"]), "coverage").message
    assert "repeat itself" in warning(score([LONG], [f"{LONG} {LONG}"]), "coverage").message
    assert warning(score([LONG], [LONG]), "coverage") is None


def invented_sentences(rng, count):
    syllables = [onset + vowel for onset in ("ch", "k", "t", "m", "n", "s", "b", "ng'") for vowel in "aeiouĩ"]
    return [" ".join("".join(rng.choices(syllables, k=3)) for _ in range(6)) for _ in range(count)]


def misheard(rng, texts):
    return ["".join(rng.choice("aeioukt") if rng.random() < 0.1 else letter for letter in text) for text in texts]


@pytest.mark.parametrize(
    ("old", "new", "swap"), [("ch", "c", ("c", "ch")), ("ĩ", "i", ("i", "ĩ")), ("'", "", ("g", "g'"))]
)
def test_a_spelling_on_one_side_only_draws_a_warning(old, new, swap):
    rng = random.Random(0)
    texts = invented_sentences(rng, 30)
    rewritten, heard = [text.replace(old, new) for text in texts], misheard(rng, texts)
    found = warning(score(rewritten, heard, policy="none"), "convention_mismatch")
    assert "spelled differently" in found.message
    assert found.evidence.select("reference", "hypothesis", "only_in").row(0) == (*swap, "hypotheses")
    assert warning(score(heard, rewritten, policy="none"), "convention_mismatch").evidence["only_in"][0] == "references"


@pytest.mark.parametrize("count", [3, 30, 300])
def test_plain_errors_draw_no_warning_about_conventions(count):
    rng = random.Random(count)
    texts = invented_sentences(rng, count)
    assert warning(score(texts, misheard(rng, texts), policy="none"), "convention_mismatch") is None


def test_the_lenient_score_is_labelled_and_leaves_the_wer_alone():
    pairs = ["tugul betut eng' ko u no lakwet"], ["tukul petut eng kou no teta"]
    result = score(*pairs, policy="kalenjin", lenient=True)
    assert (result.wer, result.lenient.wer) == (6 / 7, 1 / 7)
    assert result.to_dict()["lenient"]["lenient_wer"] == 1 / 7
    assert "Lenient WER" in repr(result)
    assert "lenient" not in score(*pairs).to_dict()
    assert score(*pairs, policy="dholuo").lenient.wer == 3 / 7
    assert score(*pairs, policy="none", lenient="kln").lenient.wer == 1 / 7


@pytest.fixture(scope="module")
def clips():
    """Of twelve speakers, the six Kipsigis ones get two or three words in ten wrong, and the Nandi ones none or one."""
    rows = []
    for speaker in range(12):
        for clip in range(4):
            wrong = speaker % 2 + (2 if speaker < 6 else 0)
            rows.append(
                {
                    "speaker": f"s{speaker}",
                    "dialect": "Kipsigis" if speaker < 6 else "Nandi",
                    "gender": "female",
                    "type": "scripted" if speaker == 0 else None,
                    "duration": [1.0, 12.0, 7.0, 45.0][clip],
                    "text": "a b c d e f g h i j" + (" [cs]" if clip == 0 else ""),
                    "pred_text": " ".join("x" * wrong + "abcdefghij"[wrong:]),
                }
            )
    return pl.DataFrame(rows)


@pytest.mark.parametrize(
    ("dialect", "said", "note"),
    [
        ("rare", "a b c d", "It leaves out groups of fewer than 10 clips."),
        (None, "x", "It leaves out the group unknown."),
        ("rare", "a b x x", None),
    ],
)
def test_a_gap_says_why_it_ignores_a_better_or_worse_group(dialect, said, note):
    groups = [("good", "a b c x")] * 10 + [("bad", "a x x x")] * 10 + [(dialect, said)] * 2
    text = repr(score([{"text": "a b c d", "dialect": name, "pred_text": hyp} for name, hyp in groups], by="dialect"))
    assert "the worst group (bad) and the best (good)" in text
    assert note in text if note else "leaves out" not in text


def test_slices_and_their_gap(clips):
    result = score(clips, by="Dialect")
    assert result.slices.select("group", "rows", "speakers", "wer").rows() == [
        ("Kipsigis", 24, 6, 0.25),
        ("Nandi", 24, 6, 0.05),
    ]
    assert result.slices.select(pl.col("wer").is_between("wer_low", "wer_high", "none").all()).item()
    [gap] = result.to_dict()["gaps"]
    assert (gap["worst"], gap["best"], gap["gap"], gap["resampled"]) == ("Kipsigis", "Nandi", 0.2, "speakers")
    assert 0.1 < gap["gap_low"] < 0.2 < gap["gap_high"] < 0.3


def test_every_standard_slice_that_parts_the_clips_is_shown_and_loses_none(clips):
    slices = score(clips).slices
    groups = dict(slices.group_by("by", maintain_order=True).agg("group").rows())
    assert list(groups) == ["dialect", "type", "duration", "code_switching", "speaker"]
    assert groups["duration"] == ["0-2 s", "5-10 s", "10-20 s", "30+ s"]
    assert groups["type"] == ["scripted", "unknown"]
    assert slices.filter(group="marked")["rows"].item() == 12
    assert set(slices.group_by("by").agg(pl.col("rows").sum())["rows"]) == {48}
    assert slices.filter(group="scripted")["resampled"].item() == "clips"


def test_any_column_can_slice_and_an_absent_one_is_refused(clips):
    result = score(clips.with_columns(pl.lit("Nakuru").alias("^county$")), by=["^county$", "reference_length,gender"])
    assert result.slices["group"].to_list() == ["Nakuru", "10-19 words", "female"]
    with pytest.raises(InputError, match=r"Cannot slice by 'domain'.*dialect, gender"):
        score(clips, by="domain")


def test_a_regression_in_one_slice_shows_through_an_overall_gain(clips):
    changed = clips.with_columns(
        pred_text=pl.when(dialect="Kipsigis").then("text").otherwise(pl.lit("x x c d e f g h i j"))
    )
    result = compare(score(clips, by="dialect"), score(changed))
    assert result.difference.wer < 0
    assert result.slices.select("group", "verdict").rows() == [("Kipsigis", "better"), ("Nandi", "worse")]
    assert result.regressions["difference"].to_list() == [pytest.approx(0.15)]


def test_a_very_long_run_of_errors_is_analysed_whole():
    result = score(["kamet " * 5000], ["ber" * 5000], policy="none")
    assert result.error_kinds.filter(kind="other_substitution")["errors"].item() == 5000


def test_a_column_of_measurements_is_cut_into_quarters(clips):
    result = score(clips.with_columns(snr=pl.int_range(48) / 4), by="snr")
    assert result.slices["group"].to_list() == ["0 to 2.75", "2.75 to 5.75", "5.75 to 8.75", "8.75 to 11.75"]
    assert result.slices["rows"].sum() == 48
