"""Estimates how many labels are wrong, from the clips that were drawn at random for review.

Each clip is judged by the label that its reviewer was shown, so a correction does not make it count as right.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any, NamedTuple

import polars as pl
from rapidfuzz.distance import Levenshtein

from kencorpus.curation.reviews import anchors, replay
from kencorpus.curation.reviews.consensus import settle
from kencorpus.curation.reviews.file import CORRECT, DROP, KEEP, Opinion, text_hash
from kencorpus.curation.reviews.sample import Drawn, transcripts_version
from kencorpus.curation.state import State, all_opinions
from kencorpus.errors import counted, name_some
from kencorpus.ledgers.policies import Policies, choose_policies
from kencorpus.ledgers.schema import HAND_EDIT, in_split_order
from kencorpus.reports import Finding
from kencorpus.reports.findings import not_checked
from kencorpus.scoring.intervals import Estimate, estimate_rates, estimate_share

CODE = "label_error_rate"
WRONG_LABELS = "wrong labels"

# A split's rate is high if all of its interval is above this, unless reviewers have by now judged nearly all its clips.
_HIGH_RATE = 0.05
_NEARLY_ALL = 0.9
# With more clips undecided than this, the others give only an interval. The reviewer may have marked only the wrong.
_MOST_UNDECIDED = 1 / 3

_JUDGED = {
    **dict.fromkeys(("id", "split"), pl.String),
    "stands_for": pl.Float64,  # itself, and its share of the clips of its draw that were passed over
    **dict.fromkeys(("errors", "words"), pl.Float64),  # null if undecided
}
_DRAW_A_SAMPLE = "`kencorpus review OUT -o FOLDER --pick random`"


class _Case(NamedTuple):
    """A clip of a sample, with the text that was shown and every opinion from that round on."""

    id: str
    split: str
    language: str | None
    shown: str
    drawn: Drawn
    opinions: list[Opinion]


class _Errors(NamedTuple):
    """By one opinion: the wrong words of a label, and the words that were said."""

    errors: int
    words: int


def label_error_rate(state: State) -> list[Finding]:
    """No finding for a corpus that nobody has reviewed."""
    opinions = all_opinions(state)
    if opinions.is_empty():
        return []
    is_drawn = pl.col("sample").fill_null("") != ""
    if opinions.filter(is_drawn).is_empty():
        return [_no_sample()]
    originals = anchors.before_reviews(state.clips, state.decisions.frame)
    # A row that was deleted from a manifest says nothing about its label.
    by_reviewers = opinions.remove(pl.col("file").str.ends_with(HAND_EDIT), decision=DROP)
    found = anchors.find_clips(by_reviewers, originals, state.recognition).opinions
    if found.filter("is_recognised", is_drawn).is_empty():
        return [_no_sample()]
    # A policy that ran Python may know its answers only for the texts that are in use.
    is_usable = state.policies is not None and state.policies.frozen
    policies = choose_policies(originals["language"], state.policies if is_usable else None)
    version = transcripts_version(originals, state.settings)
    found, clips = _with_departed_clips(found, originals, state.history.recordings)
    every_case = list(_cases(found.filter(is_drawn.any().over("clip")), clips))
    if not (cases := _most_current(every_case, version)):
        return [_no_sample()]
    words = _label_words(cases, policies)
    weights = _weights(opinions.filter(is_drawn, pl.col("decision") != "")["sample"])
    rows = [(case.id, case.split, weights[case.drawn], *_judged(case, words, policies)) for case in cases]
    judged = pl.DataFrame(rows, _JUDGED, orient="row")
    unreviewed = state.table.select("split", unreviewed=~pl.col("id").is_in(_reviewed(state).implode()))
    splits = [
        _split_row(split, judged.filter(split=split), unreviewed.filter(split=split)["unreviewed"])
        for split in in_split_order(judged["split"])
    ]
    sentences = [
        *_counts_in_words(judged),
        *map(_split_in_words, splits),
        *_unsampled(state.table["split"], judged["split"]),
        *_agreement(cases, words),
        *_doubt_about_old_samples(cases, by_reviewers),
    ]
    is_stale = [case.drawn.version not in (version, "") for case in cases]
    if stale := in_split_order(judged["split"].filter(is_stale)):
        sentences.append(
            f"The corpus's transcripts have changed since the clips of {name_some(stale)} were drawn, "
            "so their figures describe the corpus as it was then."
        )
    return [_finding(splits, " ".join(sentences))]


def _no_sample() -> Finding:
    why = (
        "No reviewed clip of this corpus is from a random sample, so the reviews do not say how many labels are wrong."
    )
    remedy = (
        f"To draw a random sample, run {_DRAW_A_SAMPLE}. "
        "Do not delete the column `sample` from the reviewer's file, because it records the draw."
    )
    return not_checked(CODE, why, remedy)


def _reviewed(state: State) -> pl.Series:
    return state.decisions.frame.filter(pl.col("reason").is_in([replay.REASON, replay.KEPT]))["id"]


def _with_departed_clips(
    found: pl.DataFrame, originals: pl.DataFrame, recordings: pl.DataFrame
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The opinions, and the clips that they are about, with those that have left the source or were cut otherwise.

    People delete the clips that a review found wrong, and a sample without those would look too good.
    """
    is_here = pl.col("is_recognised").fill_null(False)
    gone = pl.concat_str("recording", "start", separator=" ", ignore_nulls=True)
    found = found.with_columns(clip=pl.when(is_here).then("clip").otherwise(gone))
    splits = recordings.select("recording", "split").drop_nulls().unique("recording", keep="last")
    departed = found.filter(~is_here).drop_nulls("shown").join(splits, on="recording", maintain_order="left")
    departed = departed.select("split", id="clip", raw_text="shown").unique("id", keep="first", maintain_order=True)
    return found, pl.concat([originals.select("id", "split", "language", "raw_text"), departed], how="diagonal")


def _cases(found: pl.DataFrame, clips: pl.DataFrame) -> Iterator[_Case]:
    """A clip has one case for each version of the transcripts from which it was drawn."""
    by_clip = defaultdict(list)
    for clip, opinion in zip(found["clip"], anchors.as_opinions(found), strict=True):
        if opinion.decision:
            by_clip[clip].append(replace(opinion, audio_hash=""))  # its sound was recognised already
    for clip, split, language, source_text in clips.filter(pl.col("id").is_in(list(by_clip))).iter_rows():
        opinions = sorted(by_clip[clip], key=lambda opinion: (opinion.round, opinion.sample or ""))
        versions = set()
        for first in opinions:
            if (drawn := Drawn.parse(first.sample or "")) and drawn.version not in versions:
                versions.add(drawn.version)
                # A spreadsheet may have damaged the file's copy of the text, and the source may have been fixed.
                is_in_source = first.text_hash in ("", text_hash(source_text)) or not first.shown
                shown = source_text if is_in_source else first.shown
                since = [opinion for opinion in opinions if opinion.round >= first.round]
                yield _Case(clip, split, language, shown or "", drawn, since)


def _most_current(cases: Sequence[_Case], version: str) -> list[_Case]:
    """In each split, the samples of one version of the transcripts: today's, or else the last that was drawn from."""
    by_age = sorted(cases, key=lambda case: (case.drawn.version == version, case.drawn.earlier_decisions, case.drawn))
    latest = {case.split: case.drawn.version for case in by_age}
    return [case for case in cases if case.drawn.version == latest[case.split]]


def _label_words(cases: Sequence[_Case], policies: Policies) -> dict[tuple[str | None, str], list[str]]:
    """The words of the label that each text of these cases gives, by its language and the text."""
    keys = list({(case.language, text) for case in cases for text in (case.shown, *(o.text for o in case.opinions))})
    texts = pl.DataFrame(keys, {"language": pl.String, "text": pl.String}, orient="row")
    labels = policies.label(texts["text"], texts["language"])["text"].fill_null("")
    return {key: label.split() for key, label in zip(keys, labels, strict=True)}


_Words = Mapping[tuple[str | None, str], list[str]]


def _errors_by(opinion: Opinion, case: _Case, kept_text: str, words: _Words) -> _Errors | None:
    """None if the opinion does not say whether the label is right."""
    label = words[case.language, case.shown]
    if opinion.decision in (KEEP, CORRECT):
        said = words[case.language, opinion.text if opinion.decision == CORRECT else kept_text]
        return _Errors(Levenshtein.distance(said, label), len(said) or len(label))
    blames_the_sound = (
        opinion.answer("error_kind").lower() == "bad audio" or opinion.answer("faithful").lower() == "yes"
    )
    return _Errors(len(label), len(label)) if opinion.decision == DROP and not blames_the_sound else None


def _judged(case: _Case, words: _Words, policies: Policies) -> tuple[float | None, ...]:
    """Its `errors` and `words`. Reviewers who both find a label wrong need not agree on its correction."""
    verdict = settle(case.opinions, case.shown, None, policies.of(case.language))
    found = [_errors_by(opinion, case, verdict.text or "", words) for opinion in verdict.basis]
    counts = [each for each in found if each is not None]
    if len({each.errors > 0 for each in counts}) != 1:
        return None, None
    return tuple(sum(column) / len(counts) for column in zip(*counts, strict=True))


def _weights(cells: Iterable[str]) -> dict[Drawn, float]:
    """For each clip with a decision: the clips drawn up to the last decision of its draw, over those that got one.

    To stop early leaves a smaller random sample, but to pass over clips may not. Those are not in the history.
    """
    draws = defaultdict(set)
    for drawn in filter(None, map(Drawn.parse, cells)):
        draws[drawn._replace(place=0)].add(drawn)
    weights: dict[Drawn, float] = {}
    for answered in draws.values():
        weights |= dict.fromkeys(answered, max(drawn.place for drawn in answered) / len(answered))
    return weights


def _split_row(split: str, clips: pl.DataFrame, unreviewed: pl.Series) -> dict[str, Any]:
    decided = clips.drop_nulls("errors")
    wrong = int((decided["errors"] > 0).sum())
    undecided = 1 - decided.height / float(clips["stands_for"].sum())
    row: dict[str, Any] = {"split": split, "judged": decided.height, WRONG_LABELS: wrong}
    for name, estimate in zip(("labels", "words"), _estimates(decided, wrong), strict=True):
        # The interval allows for the undecided clips being all right, or all wrong.
        low, high = (bound * (1 - undecided) for bound in estimate.interval or (0, 1))
        value = estimate.value if undecided <= _MOST_UNDECIDED else None
        figures = {f"% of {name}": value, f"{name} low": low, f"{name} high": high + undecided}
        row |= {key: None if figure is None else round(100.0 * min(figure, 1), 1) for key, figure in figures.items()}
    is_mostly_reviewed = unreviewed.sum() <= (1 - _NEARLY_ALL) * len(unreviewed)
    is_high = row["labels low"] > 100 * _HIGH_RATE and not is_mostly_reviewed
    return row | {"unreviewed": int(unreviewed.sum()), "high": is_high}


def _estimates(decided: pl.DataFrame, wrong: int) -> tuple[Estimate, Estimate]:
    """The shares of wrong labels and of wrong words. Clips were drawn one by one, so clips are resampled."""
    if decided.is_empty():
        return Estimate(0), Estimate(0)
    labels = estimate_share(wrong, decided.height)
    [words] = estimate_rates(decided, [(pl.col("errors"), pl.col("words"))], "clips")
    if not (labels.interval and words.interval):
        return labels, words
    # Resampling cannot show errors that the sample lacks. There may be more wrong labels, and they may be worse.
    more_labels = labels.interval[1] - labels.value
    each_wrong = (words.value * decided.height + 1) / (wrong + 1)
    high = max(words.interval[1], words.value + more_labels * each_wrong)
    # And every wrong label has at least one wrong word.
    low = max(words.interval[0], labels.interval[0] * decided.height / float(decided["words"].sum()))
    return labels, replace(words, interval=(min(low, words.value), high))


def _counts_in_words(judged: pl.DataFrame) -> Iterator[str]:
    errors = judged["errors"]
    wrong = (errors > 0).sum()
    yield f"Reviewers found {wrong:,} of {counted(errors.count(), 'label')} wrong, in clips drawn at random."
    if undecided := round(judged["stands_for"].sum()) - errors.count():
        yield f"They left {undecided:,} more undecided, which widens the intervals."


def _split_in_words(row: Mapping[str, Any]) -> str:
    def share(name: str) -> str:
        interval = f"{row[f'{name} low']:.1f}% to {row[f'{name} high']:.1f}%"
        value = row[f"% of {name}"]
        return f"{interval} of {name}" if value is None else f"{value:.1f}% of {name} ({interval})"

    size = f"{counted(row['judged'], 'clip')} reviewed, {row['unreviewed']:,} not reviewed"
    return f"In {row['split']} ({size}), {share('labels')} and {share('words')} were wrong."


def _unsampled(splits: pl.Series, sampled: pl.Series) -> list[str]:
    absent = in_split_order(splits.filter(~splits.is_in(sampled.implode())))
    return [f"The sample has no clip of {name_some(absent)}."] if absent else []


def _doubt_about_old_samples(cases: Sequence[_Case], opinions: pl.DataFrame) -> list[str]:
    """Up to 0.2.0, a page drew its clips in the order from which earlier pages had already taken the flagged ones."""
    is_old = any(not case.drawn.version for case in cases)
    files = opinions.filter(pl.col("decision") != "").group_by("sha256").agg(has_sample=pl.col("sample").count() > 0)
    if not is_old or files["has_sample"].all():
        return []
    return [
        "This sample was drawn by kencorpus 0.2.0 or earlier. If the other reviews came before it, "
        "it has too few flagged clips, so the true rate may be higher. A new random sample would replace it."
    ]


def _agreement(cases: Sequence[_Case], words: _Words) -> list[str]:
    """Whether two people both call a label right or both wrong. A file that names no reviewer is one person's."""
    pairs: list[tuple[bool, bool]] = []
    clips = 0
    has_unnamed = False
    for case in cases:
        calls = {}
        for opinion in case.opinions:
            # Someone who gives a second opinion in a later round has seen the first.
            if opinion.round == case.opinions[0].round and (found := _errors_by(opinion, case, case.shown, words)):
                calls[opinion.reviewer or opinion.sha256] = found.errors > 0
        pairs += combinations((calls[person] for person in sorted(calls)), 2)
        clips += len(calls) > 1
        has_unnamed |= len(calls) > 1 and any(opinion.sha256 in calls for opinion in case.opinions)
    if not pairs:
        return []
    same = sum(first == second for first, second in pairs) / len(pairs)
    first, second = (sum(calls) / len(pairs) for calls in zip(*pairs, strict=True))
    by_chance = first * second + (1 - first) * (1 - second)
    kappa = f" (Cohen's kappa {(same - by_chance) / (1 - by_chance):z.2f})" if by_chance < 1 else ""
    sentence = f"On the {counted(clips, 'clip')} that two people judged, their agreement is {same:.1%}{kappa}."
    return [sentence, *["Each file with no reviewer's name was counted as a different person's."] * has_unnamed]


def _finding(splits: list[dict[str, Any]], message: str) -> Finding:
    evidence = pl.DataFrame(splits).with_columns(pl.col("^% of .*$").cast(pl.Float64))
    count = int(evidence[WRONG_LABELS].sum())
    if evidence["high"].any():
        remedy = (
            f"Expect a similar rate in the unreviewed clips of {name_some(evidence.filter('high')['split'])}, "
            "and report it beside any score. Have every clip of the test set reviewed if you can. "
            "To drop the labels that fit their audio worst, run `kencorpus build SOURCE -o OUT --check-labels`. "
            f"To measure the rate again with a new sample, run {_DRAW_A_SAMPLE}."
        )
        return Finding(CODE, "warning", count, message, remedy, evidence)
    if evidence["% of labels"].count() == 0:
        remedy = (
            "Too many clips are undecided to give a rate. Ask the reviewer to decide every clip in order, and to "
            f"choose Keep for the right ones. Then run {replay.BUILD_WITH_THE_FILE}."
        )
        return Finding(CODE, "not_checked", count, message, remedy, evidence)
    return Finding(CODE, "passed", count, message, evidence=evidence)
