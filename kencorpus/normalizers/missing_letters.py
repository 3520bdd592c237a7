"""Finds the rows of one language that were typed without tildes, or lost a letter, by comparing them with the rest.

A policy sees one text at a time, so it cannot know that `mundu` or `mũnd?` is a damaged `mũndũ`.
"""

from math import log
from string import ascii_lowercase

import polars as pl

from kencorpus.normalizers.definition import Policy
from kencorpus.normalizers.edits import Function

FEWEST_ROWS_WITH_TILDES = 20
HAS_TILDE = "[ĩũĨŨ\u0303]"

_HAS_LOOK_ALIKE = "[îûīūÎÛĪŪ]"
_WORD = r"[\p{L}\p{M}]+(?:'[\p{L}\p{M}]+)*'?"
_MOST_COMPARED_ROWS = 200_000
_ROWS_AT_ONCE = 50_000
_LONGEST_WORD = 40

# Evidence is the logarithm of how much likelier a row is if its writer left out tildes than if not.
_ALWAYS_ENOUGH_EVIDENCE = log(20)
_ODDS_TO_FLAG = 2
_MOST_EVIDENCE_OF_A_WORD = log(30)
_EVIDENCE_OF_A_LOAN_WORD = -0.7
_RARE_LETTER_SHARE = 0.01

_PLACEHOLDER = "ʔ"  # a letter that takes the place of `?`, which a policy would remove
_TOKEN_WITH_QUESTION_MARK = r"\S*\?\S*"


def find_missing_tildes(labels: pl.Series) -> pl.Series:
    """Whether each label has no ĩ or ũ, although other labels spell its words with them. All null if too few do."""
    has_tilde = labels.str.contains(HAS_TILDE)
    if has_tilde.sum() < FEWEST_ROWS_WITH_TILDES:
        return pl.Series([None] * len(labels), dtype=pl.Boolean)
    suspects = labels.filter(~has_tilde & ~labels.str.contains(_HAS_LOOK_ALIKE)).unique()
    spellings = _word_counts(labels.filter(has_tilde))
    loan_word = _loan_word_pattern(spellings["word"])
    spellings = spellings.with_columns(plain=pl.col("word").str.replace_many(["ĩ", "ũ"], ["i", "u"]))
    as_plain = pl.col("count").filter(pl.col("word") == pl.col("plain")).sum()
    known = spellings.group_by("plain").agg(uses=pl.col("count").sum(), plain_uses=as_plain).rename({"plain": "word"})
    batches = (suspects.slice(start, _ROWS_AT_ONCE) for start in range(0, len(suspects) + 1, _ROWS_AT_ONCE))
    evidence = pl.concat([_evidence(batch, known, loan_word) for batch in batches])
    # The more rows clearly lack tildes, the likelier it is that a doubtful one does too.
    clear = evidence.filter(pl.col("evidence") > _ALWAYS_ENOUGH_EVIDENCE).height
    odds = max(clear, 1) / (labels.drop_nulls().n_unique() - clear)
    enough = min(max(log(_ODDS_TO_FLAG / odds), 0), _ALWAYS_ENOUGH_EVIDENCE)
    return labels.is_in(evidence.filter(pl.col("evidence") > enough)["label"].implode()).fill_null(False)


def find_lost_letters(raw_texts: pl.Series, labels: pl.Series, policy: Policy) -> pl.Series:
    """Whether each text has a `?` that makes a known word when read as a letter, and no known word otherwise.

    `labels` are the policy's for these texts, and null where it rejects one.
    """
    rows = raw_texts.str.contains("?", literal=True).arg_true()
    tokens = pl.DataFrame({"row": rows, "token": raw_texts.gather(rows).str.extract_all(_TOKEN_WITH_QUESTION_MARK)})
    tokens = tokens.explode("token").drop_nulls()
    is_lost = pl.repeat(False, len(raw_texts), eager=True)
    if tokens.is_empty():
        return is_lost
    distinct = tokens["token"].unique()
    # A recipe stores a Python step's results only for the real texts, so these altered texts must skip such steps.
    without_python = Policy("without_python", [step for step in policy.steps if not isinstance(step, Function)])
    words = _words(without_python.label(distinct.str.replace_all("?", _PLACEHOLDER, literal=True))["text"])
    vocabulary = _Vocabulary(labels, labels.gather(rows))
    damaged = distinct.filter(pl.Series([any(map(vocabulary.lacks_a_letter, each)) for each in words.to_list()]))
    found = tokens.filter(pl.col("token").is_in(damaged.implode()))["row"].unique()
    return is_lost.scatter(found, True) if len(found) else is_lost


class _Vocabulary:
    """The words of a corpus, and the letters with which they end."""

    def __init__(self, labels: pl.Series, with_question_marks: pl.Series) -> None:
        # Leave out the rows with a `?`. Otherwise their damaged words would count as known words.
        others = labels.filter(~labels.is_in(with_question_marks.implode()))
        words = _word_counts(others)["word"]
        self._words = set(words)
        self._letters = set(words.str.join("").item())
        self._endings = set(words.str.tail(2))

    def lacks_a_letter(self, word: str) -> bool:
        parts = [part for part in word.split(_PLACEHOLDER) if part]
        if _PLACEHOLDER not in word or len(word) > _LONGEST_WORD or self._words.issuperset(parts):
            return False
        # An encoding loses no plain letter, so a rare word before a question mark is not enough to suspect one.
        may_be_plain = any(part[-2:] not in self._endings for part in parts)
        letters = (letter for letter in self._letters if may_be_plain or not "a" <= letter <= "z")
        return any(self._is_known_with(word, letter) for letter in letters)

    def _is_known_with(self, word: str, letter: str) -> bool:
        """Each mark may be a letter. A run of them may be one letter's bytes, or end with a real question mark."""
        readings = (word.replace(_PLACEHOLDER, letter), word.replace(_PLACEHOLDER * 2, letter).rstrip(_PLACEHOLDER))
        return not self._words.isdisjoint(readings)


def _words(labels: pl.Series) -> pl.Series:
    return labels.str.to_lowercase().str.extract_all(_WORD).alias("word")


def _word_counts(labels: pl.Series) -> pl.DataFrame:
    """A repeated prompt counts once. In a large corpus, an even sample of the labels is enough."""
    distinct = labels.drop_nulls().unique(maintain_order=True)
    sample = distinct.gather_every(len(distinct) // _MOST_COMPARED_ROWS + 1)
    return _words(sample).explode().drop_nulls().value_counts()


def _loan_word_pattern(words: pl.Series) -> str:
    """Finds a word that ends in a consonant, or has a letter that words with tildes hardly have."""
    native = words.filter(words.str.contains(HAS_TILDE))
    letters = [
        letter
        for letter in ascii_lowercase
        if native.str.count_matches(letter).sum() < _RARE_LETTER_SHARE * len(native)
    ]
    return "|".join(["[^aeiou]$", *letters])


def _evidence(suspects: pl.Series, known: pl.DataFrame, loan_word: str) -> pl.DataFrame:
    """The `evidence` for each `label` that has a word which other labels mostly spell with a tilde."""
    words = pl.DataFrame({"label": suspects, "word": _words(suspects).list.unique()}).explode("word")
    words = words.join(known, on="word", how="left").with_columns(pl.col("uses", "plain_uses").fill_null(0))
    is_loan = pl.col("word").str.contains(loan_word)
    # For a word that no other row has, go by its letters: about half of all i and u carry a tilde.
    vowels = pl.col("word").str.count_matches("[iu]").cast(pl.Float64)
    usual_share = pl.when(is_loan).then(1.0).otherwise(0.5**vowels)
    plain_share = (pl.col("plain_uses") + usual_share) / (pl.col("uses") + 1)
    evidence = (-plain_share.log()).clip(0, _MOST_EVIDENCE_OF_A_WORD) + is_loan * _EVIDENCE_OF_A_LOAN_WORD
    totals = words.group_by("label").agg(
        evidence=evidence.round(6).sum(),
        has_a_known_word=(2 * pl.col("plain_uses") < pl.col("uses")).any(),
        # Swahili shares short words such as `ni`, and has many words that cannot be Kikuyu.
        is_foreign=(is_loan & (pl.col("uses") == 0)).sum() > (pl.col("uses") > 0).sum(),
    )
    return totals.filter("has_a_known_word", ~pl.col("is_foreign"))
