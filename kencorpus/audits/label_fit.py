"""The findings of a label check: transcripts that do not fit their audio, shifted transcripts, and single words."""

import math
from collections.abc import Sequence

import numpy as np
import polars as pl

from kencorpus.alignment.choice import LEAST_SECONDS
from kencorpus.alignment.kinds import LONGEST_SHORT_SECONDS, PIECES
from kencorpus.alignment.misfits import SCORE, LabelCheck
from kencorpus.audits.audit_data import AuditData
from kencorpus.audits.remedies import LISTEN, build_with, review_of
from kencorpus.errors import counted, name_some
from kencorpus.ledgers.schema import LANGUAGE, TRAIN
from kencorpus.reports import Finding
from kencorpus.reports.findings import check_result, not_checked
from kencorpus.reports.terminal import format_duration

CODE = "label_fit"
SHIFTED = "shifted_labels"
WORDS = "suspect_words"
FINDING_CODES = (CODE, SHIFTED, WORDS)

_TEXTS = ("raw_text", "suggested_text")

# A run of shifted rows continues over one row that was not scored, or whose own text is nowhere in the source.
_LONGEST_STEP_IN_A_RUN = 2
# CPU seconds for the two rounds of learning, and for an hour of audio with each aligner.
# See docs/reference/alignment.md.
_TO_LEARN, _TO_ADAPT = 240, 150
_LEARNED_HOUR, _PRETRAINED_HOUR = 13, 750


def label_findings(checks: Sequence[LabelCheck], drops: bool) -> list[Finding]:
    """The evidence of the first has every clip checked, worst first."""
    if not any(check.clips.height for check in checks):
        return [
            not_checked(code, "No clip that is kept has both audio and words to compare.") for code in FINDING_CODES
        ]
    clips = pl.concat([check.clips.with_columns(kind=pl.lit(check.kind)) for check in checks])
    run = (pl.col("row").diff() > _LONGEST_STEP_IN_A_RUN).fill_null(True).cum_sum()
    shifted = clips.drop_nulls("fits_text_of").sort("row")
    shifted = shifted.select("id", "split", run.alias("run"), "fits_text_of", "shift", SCORE, "its_misfit", *_TEXTS)
    checked = clips.select("id", "split", "duration", "kind", SCORE, "flagged", "certain", "clarity", "raw_text")
    if words := [check.words for check in checks if check.words is not None]:
        single_words = suspect_words(pl.concat(words), checked)
    else:
        single_words = not_checked(WORDS, "Only an aligner that was learned from the corpus can judge single words.")
    return [label_fit(checked, threshold_note(checks), drops), shifted_labels(shifted), single_words]


def threshold_note(checks: Sequence[LabelCheck], earlier: str = "") -> str:
    """For each kind of speech, a clause that gives its usual misfit, the misfit that was flagged, and why that one.

    The clauses about whole clips in an `earlier` note come first.
    """
    kept = [clause for clause in earlier.split("; ") if clause and not clause.startswith(PIECES)]
    names_language = len({check.language for check in checks}) > 1
    return "; ".join([*kept, *(_basis(check, names_language) for check in checks if check.clips.height)])


def not_checked_yet(data: AuditData) -> Finding:
    """Says how to have the labels checked, and what that would cost."""
    why = _what_would_pass(data)
    if data.decoded.is_empty():
        return not_checked(CODE, why)
    seconds = pl.col("duration")
    is_short = (pl.col("split") == TRAIN) & pl.col("parent_id").is_null() & (seconds <= LONGEST_SHORT_SECONDS)
    can_learn = seconds.filter(is_short).sum() >= LEAST_SECONDS
    to_learn = _TO_LEARN + _TO_ADAPT * (seconds > LONGEST_SHORT_SECONDS).any()
    hours = seconds.sum() / 3600
    cost = pl.when(can_learn).then(to_learn + _LEARNED_HOUR * hours).otherwise(_PRETRAINED_HOUR * hours)
    total = float(data.decoded.group_by(LANGUAGE).agg(cost=cost)["cost"].sum())
    length = counted(math.ceil(total / 60), "minute") if total < 3600 else format_duration(total)
    remedy = (
        f"To check the labels, run {build_with('--check-labels')}. "
        f"This needs the `align` extra and about {length} of CPU time."
    )
    return not_checked(CODE, why, remedy)


def _what_would_pass(data: AuditData) -> str:
    parents = data.present["parent_id"]
    if not (data.settings.segment and data.settings.segment.aligner and parents.count()):
        return "The labels were not compared with the audio, so a transcript on the wrong clip would not be noticed."
    cut = f"Cutting compared {counted(parents.drop_nulls().n_unique(), 'long clip')} with the audio, phrase by phrase."
    if not parents.null_count():
        return f"{cut} A single wrong word would not be noticed."
    whole = counted(parents.null_count(), "other clip")
    return f"{cut} A single wrong word would not be noticed, and nor would a wrong transcript on the {whole}."


def label_fit(clips: pl.DataFrame, threshold: str, drops: bool) -> Finding:
    count = int(clips["flagged"].sum())
    message = f"The transcript fits the audio badly in {count:,} of {counted(clips.height, 'clip')}."
    if count:
        message += f" It is clearly wrong in {clips['certain'].sum():,} of them."
    if threshold:
        message += f" The misfit is a score that is higher when the fit is worse: {threshold}."
    if count > clips.height / 2:
        remedy = (
            "Either most transcripts are on the wrong clips, because the rows of the source have shifted, "
            f"or the aligner does not work for this language. To find out which, listen to a few clips: run {LISTEN}."
        )
    elif drops:
        remedy = (
            "Clips with a clearly wrong transcript are dropped from train and validation, unless a reviewer kept them. "
            f"The others are kept and flagged. To review both kinds, run {review_of('flagged,dropped')}."
        )
    else:
        remedy = (
            "Nothing was dropped. To drop the clearly wrong transcripts from train and validation and to review "
            f"the flagged clips, run {build_with('--check-labels')} and then {review_of('flagged,dropped')}."
        )
    ranked = clips.sort(SCORE, "id", descending=[True, False])
    return Finding(CODE, "warning" if count else "passed", count, message, remedy, ranked)


def _basis(check: LabelCheck, names_language: bool) -> str:
    limit = check.limits.doubtful
    kind = check.kind + f" in {check.language}" * names_language
    scored = f"{kind} had a median misfit of {np.median(check.clips[SCORE]):.2f} and were flagged above {limit}"
    if not check.limits.is_calibrated:
        return f"{scored} (there are too few different texts to calibrate this threshold)"
    wrong = check.wrong_pairs
    return f"{scored} (this threshold caught {np.mean(wrong > limit):.0%} of {len(wrong):,} deliberately wrong texts)"


def suspect_words(words: pl.DataFrame, checked: pl.DataFrame) -> Finding:
    """The suspect `words` of the clips in `checked`, worst first."""
    ranked = (
        checked.select("id", "split", "raw_text").join(words, on="id").sort("score", "id", descending=[True, False])
    )
    return check_result(
        WORDS,
        ranked.select(pl.exclude("raw_text"), "raw_text"),
        found=(
            f"One word may be wrong, missing or extra in {counted(ranked.height, 'clip')}. "
            f"The likeliest mistakes are listed first: {name_some(ranked['id'])}. Some may be false alarms."
        ),
        remedy=f"No clip is dropped for a suspect word. To listen to these words, run {review_of('suspect')}.",
        passed="No single word fits its sound much worse than the others.",
    )


def shifted_labels(shifted: pl.DataFrame) -> Finding:
    runs = sorted(shifted.partition_by("run"), key=len, reverse=True)
    return check_result(
        SHIFTED,
        shifted.select("id", *_TEXTS, pl.exclude("id", *_TEXTS)),
        found=(
            f"For {counted(shifted.height, 'clip')}, the transcript of a nearby row fits the audio, but the clip's "
            "own transcript does not. "
            f"The rows may have shifted in {counted(len(runs), 'place')}: {name_some(map(_described, runs))}."
        ),
        remedy=(
            "Correct the shifted rows in the source, or accept the suggested transcripts on a review page. "
            f"To make that page, run {review_of('flagged,dropped')}."
        ),
        passed="No transcript seems to belong to a nearby clip.",
    )


def _described(run: pl.DataFrame) -> str:
    if run.height == 1:
        return f"{run['id'][0]} (its audio fits the transcript of {run['fits_text_of'][0]})"
    return f"{run['id'][0]} to {run['id'][-1]} ({run.height:,} clips)"
