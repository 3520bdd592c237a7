"""Finds labels that are unlike the rest of their language, such as an English remark or a Swahili prompt.

Each word is scored by a character n-gram model that is trained on the other words of the corpus.
"""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from kencorpus.audits.remedies import LISTEN, build_with
from kencorpus.errors import counted
from kencorpus.normalizers import marker_pattern
from kencorpus.reports import Finding
from kencorpus.reports.findings import check_result, not_checked, tally

_ORDER = 4
# A context that occurs this many times has the same weight as the next shorter context.
_PRIOR = 4.0

FOREIGN_THRESHOLD = 2.9  # standard deviations above the language's usual label

_FEWEST_LABELS = 100
_FEWEST_WORDS = 2
_MOST_WORDS = 20  # enough to know a language by, and a bound on memory
_FULL_LETTERS = 40  # a shorter label must be more unusual to be flagged
_SUSPECT = 2.0  # labels above this are kept out of the next round's model
_ROUNDS = 3
_LEAST_SPREAD = 0.75  # about the least in real text; labels made from one template barely differ
# In multiples of the usual word's bits per letter. With the cap, one loan word cannot flag a sentence.
_ODD_WORD = 1.15
_ODDEST_WORD = 2.0

_WORD = r"\p{L}[\p{L}\p{M}']*"
_SWITCH_MARKER = marker_pattern(["cs", "code switch"])
_NAME_OR_CODE_SWITCH = rf"{_SWITCH_MARKER}[^\[\]]*{_SWITCH_MARKER}|[^.!?] (?:\p{{Lu}}\p{{Ll}}[\p{{L}}\p{{M}}']* ?)+"


def foreign_text(rows: pl.DataFrame) -> Finding:
    """Counts the labels that seem to be in another language. It computes the scores if the rows have none."""
    score = pl.col("foreign_text")
    if rows["foreign_text"].is_null().all():
        rows = rows.with_columns(foreignness(rows))
    if rows["foreign_text"].is_null().all():
        return not_checked("foreign_text", f"This check needs {_FEWEST_LABELS} different labels in one language.")
    odd = rows.filter(score > FOREIGN_THRESHOLD).sort(-score, "id")
    drop = build_with(f'--drop "other_language=foreign_text > {FOREIGN_THRESHOLD}"')
    most = "".join(f" Speaker {name} has {count:,} of them." for name, count in tally(odd["speaker"])[:1] if count > 1)
    return check_result(
        "foreign_text",
        odd.select("id", "split", "speaker", score.round(1), "text"),
        found=f"Found {counted(odd.height, 'transcript')} that may be in another language.{most}",
        remedy=f"To check the most unusual clips, run {LISTEN}. To drop all such clips from every split, run {drop}.",
        passed="No transcript looks like another language.",
    )


def foreignness(rows: pl.DataFrame) -> pl.Series:
    """How far each row's `text` is from the others of its `language`, in standard deviations. Null if unknown.

    Words that `raw_text` marks as code-switched, or capitalizes as names, are left out.
    """
    keys = ["language", "text"]
    distinct = rows.select(*keys, "raw_text").drop_nulls("text").unique(keys, keep="first", maintain_order=True)
    scored = [labels.with_columns(foreign_text=_scores(labels)) for _, labels in distinct.group_by("language")]
    if not scored:
        return pl.Series("foreign_text", [None] * rows.height, pl.Float64)
    joined = rows.select(keys).join(pl.concat(scored), on=keys, how="left", nulls_equal=True, maintain_order="left")
    return joined["foreign_text"]


def _word_bits(words: pl.Series, counts: NDArray[np.float64]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Each word's cost in bits under a model trained on it `counts` times, and again with one occurrence left out."""
    lengths = words.str.len_chars().to_numpy().astype(np.int64) + 1
    spelled = (words + " ").str.join("").item().encode("utf-32-le")
    alphabet, letters = np.unique(np.frombuffer(spelled, np.uint32), return_inverse=True)
    starts = np.cumsum(lengths) - lengths
    place = np.arange(len(letters)) - np.repeat(starts, lengths)
    weights = np.repeat(counts, lengths)
    own = np.minimum(weights, 1)
    chances = np.full((2, len(letters)), 1 / len(alphabet))
    contexts = np.zeros(len(letters), np.int64)
    for _ in range(_ORDER):
        runs = np.unique(contexts * len(alphabet) + letters, return_inverse=True)[1]
        seen = np.bincount(runs, weights)[runs]
        possible = np.bincount(contexts, weights)[contexts]
        for chance, left_out in zip(chances, (np.zeros_like(own), own), strict=True):
            chance[:] = (seen - left_out + _PRIOR * chance) / (possible - left_out + _PRIOR)
        # The run that ends at one letter is the next letter's context, and a word starts afresh.
        contexts = np.where(place > 0, np.roll(runs, 1) + 1, 0)
    with_all, without_own = np.add.reduceat(-np.log2(chances), starts, axis=1)
    return with_all, without_own


def _scores(labels: pl.DataFrame) -> pl.Series:
    words = _words(labels)
    unknown = pl.Series([None] * labels.height, dtype=pl.Float64)
    if words["label"].n_unique() < _FEWEST_LABELS:
        return unknown
    vocabulary = words["word"].unique().sort()
    word = words["word"].cast(pl.Enum(vocabulary)).to_physical().to_numpy()
    label = words["label"].rank("dense").to_numpy() - 1
    letters = (vocabulary.str.len_chars().to_numpy() + 1)[word]
    is_in_model = np.ones(len(word), bool)
    for _ in range(_ROUNDS):
        with_all, without_own = _word_bits(vocabulary, np.bincount(word, is_in_model).astype(np.float64))
        rates = np.where(is_in_model, without_own[word], with_all[word]) / letters
        scores = _deviations(label, letters, rates / np.median(rates))
        is_in_model = (scores < _SUSPECT)[label]
    return unknown.scatter(words["label"].unique().sort(), scores.round(2))


def _words(labels: pl.DataFrame) -> pl.DataFrame:
    """A row for each different `word` of each `label` that has enough to judge."""
    ignored = pl.col("raw_text").fill_null("").str.extract_all(_NAME_OR_CODE_SWITCH).list.join(" ").str.to_lowercase()
    words = pl.col("text").str.slice(0, 15 * _MOST_WORDS).str.to_lowercase().str.extract_all(_WORD)
    own = words.list.head(_MOST_WORDS).list.set_difference(ignored.str.extract_all(_WORD))
    table = labels.select(word=own.list.sort()).with_row_index("label")
    return table.filter(pl.col("word").list.len() >= _FEWEST_WORDS).explode("word")


def _deviations(
    label: NDArray[np.uint32], letters: NDArray[np.uint32], odd: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Each label's score, from how `odd` each of its words is."""
    length = np.bincount(label, letters)
    mean = np.bincount(label, np.minimum(odd, _ODDEST_WORD) * letters) / length
    excess = (mean - np.median(mean)) * np.sqrt(np.minimum(length, _FULL_LETTERS))
    low, high = np.quantile(excess, [0.25, 0.75])
    scores = excess / max((high - low) / 1.349, _LEAST_SPREAD)
    is_mostly_odd = np.bincount(label, (odd > _ODD_WORD) * letters) > length / 2
    return np.where(is_mostly_odd, scores, np.minimum(scores, _SUSPECT))
