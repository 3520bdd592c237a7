"""Splits a clip's word errors into separate mistakes, and names the kind of each."""

from collections import Counter
from collections.abc import Iterator
from functools import lru_cache

import polars as pl
import regex
from rapidfuzz.distance import Levenshtein

from kencorpus.normalizers.characters import normalize

# What the reference had, and what the hypothesis had in its place. Either may be empty or several words.
Swap = tuple[str, str]

KINDS = (
    "word_boundary",
    "apostrophe_or_diacritic",
    "case_or_punctuation",
    "learned_marker",
    "digit",
    "near_spelling",
    "other_substitution",
    "deletion",
    "insertion",
)

_MARKER = regex.compile(
    r"\W*(?:cs|pause|unk|⁇)\W*|[\[(<]\W*(?:sigh|laugh\w*|breath|noise|silence|music|cough|inaudible|\?)\W*", regex.I
)
_APOSTROPHE_OR_MARK = regex.compile(r"['’ʼ‘´ʻ′`\p{M}]")
_PUNCTUATION = regex.compile(r"[\p{P}\p{S}]")
# The search for stray words takes cubic time, and a stretch this long with no shared space has no near spelling in it.
_LONGEST_SEARCH = 2000
_ROWS_AT_ONCE = 20_000
_DIGIT = regex.compile(r"\d")


def without_marks(text: str) -> str:
    """
    >>> without_marks("ng'ombe mũndũ")
    'ngombe mundu'
    """
    return str(_APOSTROPHE_OR_MARK.sub("", normalize(text, "NFD")))


_without_marks = lru_cache(maxsize=2**16)(without_marks)


def joined(text: str) -> str:
    return text.replace(" ", "")


def stretches(reference: str, hypothesis: str) -> Iterator[Swap]:
    """Both texts, cut into runs of matching words and runs of errors."""
    ref, hyp = reference.split(), hypothesis.split()
    ref_start = hyp_start = 0
    for match in Levenshtein.editops(ref, hyp).as_matching_blocks():
        if match.a > ref_start or match.b > hyp_start:
            yield " ".join(ref[ref_start : match.a]), " ".join(hyp[hyp_start : match.b])
        ref_start, hyp_start = match.a + match.size, match.b + match.size
        if same := " ".join(ref[match.a : ref_start]):
            yield same, same


def errors_in(swap: Swap) -> int:
    return 0 if swap[0] == swap[1] else max(len(side.split()) for side in swap)


def separate(run: Swap) -> list[Swap]:
    """A run of errors as the smallest swaps that its letters allow.

    >>> separate(("kamet inya aksei", "cs kamate inyaaksei"))
    [('', 'cs'), ('kamet', 'kamate'), ('inya aksei', 'inyaaksei')]
    """
    if run[0] == run[1] or (" " not in run[0] and " " not in run[1]):
        return [run]
    return [swap for piece in _cut_at_shared_spaces(*run) for swap in _split_off_extra_words(*piece)]


def kind_of(swap: Swap) -> str:
    """
    >>> [kind_of(swap) for swap in [("ko u", "kou"), ("eng'", "eng"), ("tugul", "tukul"), ("", "cs")]]
    ['word_boundary', 'apostrophe_or_diacritic', 'near_spelling', 'learned_marker']
    """
    ref, hyp = map(joined, swap)
    if ref == hyp:
        return "word_boundary"
    if _without_marks(ref) == _without_marks(hyp):
        return "apostrophe_or_diacritic"
    if _has_marker(swap[0]) != _has_marker(swap[1]):
        return "learned_marker"
    if _DIGIT.search(ref + hyp):
        return "digit"
    ref, hyp = _plain(ref), _plain(hyp)
    if ref == hyp:
        return "case_or_punctuation"
    if not ref or not hyp:
        return "deletion" if ref else "insertion"
    longest = max(len(ref), len(hyp))
    is_near = longest > 1 and Levenshtein.distance(ref, hyp) <= max(1, longest // 3)
    return "near_spelling" if is_near else "other_substitution"


def confusion_table(clips: pl.DataFrame) -> pl.DataFrame:
    """Every distinct mistake, the most frequent first. Its `errors` add up to the score's word errors."""
    wrong = clips.select("reference", "hypothesis").filter(clips["errors"] > 0)
    swaps = pl.concat(map(_swap_table, [wrong.clear(), *wrong.iter_slices(_ROWS_AT_ONCE)]))
    swaps = swaps.group_by("reference", "hypothesis").sum()
    kinds = [kind_of(swap) for swap in swaps.select("reference", "hypothesis").iter_rows()]
    swaps.insert_column(2, pl.Series("kind", kinds, pl.String))
    return swaps.sort("times", "reference", "hypothesis", descending=[True, False, False])


def kind_table(confusions: pl.DataFrame) -> pl.DataFrame:
    """Each kind's word errors and share of all word errors."""
    totals = dict(confusions.group_by("kind").agg(pl.col("errors").sum()).iter_rows())
    table = pl.DataFrame({"kind": list(KINDS), "errors": [totals.get(kind, 0) for kind in KINDS]})
    return table.with_columns(share=pl.col("errors") / pl.col("errors").sum().clip(1))


def _swap_table(pairs: pl.DataFrame) -> pl.DataFrame:
    runs = Counter(run for pair in pairs.iter_rows() for run in stretches(*pair) if run[0] != run[1])
    times: Counter[Swap] = Counter()
    errors: Counter[Swap] = Counter()
    for run, count in runs.items():
        for swap, cost in _share_errors(run):
            times[swap] += count
            errors[swap] += count * cost
    rows = [(*swap, count, errors[swap]) for swap, count in times.items() if swap[0] != swap[1]]
    schema = {"reference": pl.String, "hypothesis": pl.String, "times": pl.Int64, "errors": pl.Int64}
    return pl.DataFrame(rows, schema, orient="row")


def _share_errors(run: Swap) -> Iterator[tuple[Swap, int]]:
    """Divide a run's errors among its swaps. If their own costs add up to more, the highest are reduced."""
    swaps = separate(run)
    costs = [errors_in(swap) for swap in swaps]
    highest_first = sorted(range(len(costs)), key=lambda index: -costs[index])
    excess = sum(costs) - errors_in(run)
    while excess > 0:
        for index in [index for index in highest_first if costs[index]][:excess]:
            costs[index] -= 1
            excess -= 1
    return zip(swaps, costs, strict=True)


def _cut_at_shared_spaces(ref: str, hyp: str) -> Iterator[Swap]:
    ref_start = hyp_start = 0
    for match in Levenshtein.editops(ref, hyp).as_matching_blocks():
        while (space := ref.find(" ", max(match.a, ref_start), match.a + match.size)) >= 0:
            other_space = space - match.a + match.b
            yield ref[ref_start:space], hyp[hyp_start:other_space]
            ref_start, hyp_start = space + 1, other_space + 1
    yield ref[ref_start:], hyp[hyp_start:]


def _split_off_extra_words(ref: str, hyp: str) -> list[Swap]:
    """Separate the outer words of the longer side that match nothing on the other side."""
    if ref.count(" ") == hyp.count(" ") and ref and hyp:
        return [(ref, hyp)]
    if len(hyp.split()) > len(ref.split()):
        return [(short, long) for long, short in _split_off_extra_words(hyp, ref)]
    words, target = ref.split(), joined(hyp)
    start, end = _best_window(words, target, len(hyp.split())) if hyp else (0, 0)
    kept = [(" ".join(words[start:end]), hyp)] if hyp else []
    return [*((word, "") for word in words[:start]), *kept, *((word, "") for word in words[end:])]


def _best_window(words: list[str], target: str, fewest: int) -> tuple[int, int]:
    start, end = 0, len(words)
    if sum(map(len, words)) + len(target) > _LONGEST_SEARCH:
        return start, end
    distance = Levenshtein.distance("".join(words), target)
    while end - start > fewest:
        nearest, *window = min(
            (Levenshtein.distance("".join(words[first:last]), target), first, last)
            for first, last in ((start + 1, end), (start, end - 1))
        )
        if nearest >= distance:
            break
        distance, (start, end) = nearest, window
    return start, end


@lru_cache(maxsize=2**16)
def _plain(text: str) -> str:
    return str(_PUNCTUATION.sub("", _without_marks(text))).casefold()


@lru_cache(maxsize=2**16)
def _has_marker(text: str) -> bool:
    return any(map(_MARKER.fullmatch, text.split()))
