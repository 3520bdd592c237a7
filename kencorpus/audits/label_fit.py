"""The findings of a label check: texts that do not fit their audio, and those that belong to a nearby row."""

import math
from collections.abc import Sequence

import numpy as np
import polars as pl

from kencorpus.alignment.choice import LEAST_SECONDS
from kencorpus.alignment.learned.train import LONGEST_SECONDS
from kencorpus.alignment.misfits import SCORE, LabelCheck
from kencorpus.audits.audit_data import AuditData
from kencorpus.errors import counted, name_some
from kencorpus.ledgers.schema import LANGUAGE, TRAIN
from kencorpus.reports import Finding
from kencorpus.reports.findings import check_result, not_checked
from kencorpus.reports.terminal import format_duration

CODE = "label_fit"
SHIFTED = "shifted_labels"

# A run goes on over a row that was not scored, or whose own text is lost.
_LONGEST_STEP_IN_A_RUN = 2
# CPU seconds to learn an aligner, and for an hour of audio with it or the pretrained one. See docs/segmenting.md.
_TO_LEARN, _LEARNED_HOUR, _PRETRAINED_HOUR = 240, 11, 750


def label_findings(checks: Sequence[LabelCheck], drops: bool) -> list[Finding]:
    """The evidence of the first has every clip checked, worst first."""
    if not any(check.clips.height for check in checks):
        why = "No clip has both audio and words to hold against it."
        return [not_checked(CODE, why), not_checked(SHIFTED, why)]
    clips = pl.concat([check.clips for check in checks])
    run = (pl.col("row").diff() > _LONGEST_STEP_IN_A_RUN).fill_null(True).cum_sum()
    shifted = clips.drop_nulls("fits_text_of").sort("row")
    shifted = shifted.select(
        "id", "split", run.alias("run"), "fits_text_of", "shift", SCORE, "its_misfit", "raw_text", "suggested_text"
    )
    checked = clips.select("id", "split", "duration", SCORE, "flagged", "certain", "clarity", "raw_text")
    return [label_fit(checked, threshold_note(checks), drops), shifted_labels(shifted)]


def threshold_note(checks: Sequence[LabelCheck]) -> str:
    """A clause that says which misfit was flagged, and why that one."""
    return "; ".join(_basis(check, len(checks) > 1) for check in checks)


def not_listened(data: AuditData) -> Finding:
    """Says how to have the labels checked, and what that would cost."""
    why = "The corpus was not listened to, so a transcript on the wrong clip would pass."
    if data.decoded.is_empty():
        return not_checked(CODE, why, "With the audio in place, --check-labels does that.")
    seconds = pl.col("duration")
    can_learn = seconds.filter(pl.col("split") == TRAIN, seconds <= LONGEST_SECONDS).sum() >= LEAST_SECONDS
    hours = seconds.sum() / 3600
    cost = pl.when(can_learn).then(_TO_LEARN + _LEARNED_HOUR * hours).otherwise(_PRETRAINED_HOUR * hours)
    total = float(data.decoded.group_by(LANGUAGE).agg(cost=cost)["cost"].sum())
    length = counted(math.ceil(total / 60), "minute") if total < 3600 else format_duration(total)
    remedy = (
        "Run `kencorpus build SOURCE -o OUT --check-labels`, or `kencorpus audit SOURCE --check-labels`. "
        f"It needs the align extra, and about {length} of CPU time."
    )
    return not_checked(CODE, why, remedy)


def label_fit(clips: pl.DataFrame, threshold: str, drops: bool) -> Finding:
    count = int(clips["flagged"].sum())
    message = f"{count:,} of {counted(clips.height, 'clip')} fit their text badly{': ' * bool(threshold)}{threshold}."
    if count:
        message += f" Of those clips, {clips['certain'].sum():,} are plainly wrong."
    if count > clips.height / 2:
        remedy = (
            "Either most texts are on the wrong clips, as when rows have slipped, or the aligner cannot hear "
            "this language. Listen to a few, or name another with --aligner."
        )
    elif drops:
        remedy = (
            "The plainly wrong are dropped from train and validation, unless a reviewer vouched for them. "
            "The others are flagged. Hear both with `kencorpus review`."
        )
    else:
        remedy = "Listen to the worst first. Nothing was dropped: `kencorpus build --check-labels` drops the wrong."
    ranked = clips.sort(SCORE, "id", descending=[True, False])
    return Finding(CODE, "warning" if count else "passed", count, message, remedy, ranked)


def _basis(check: LabelCheck, names_language: bool) -> str:
    limit = check.limits.doubtful
    scored = f"{f'in {check.language} ' * names_language}they scored over {limit}"
    if not check.limits.is_calibrated:
        return f"{scored}, and there are too few different texts to calibrate that threshold"
    wrong = check.wrong_pairs
    return f"{scored}, as did {np.mean(wrong > limit):.0%} of {len(wrong):,} pairs made wrong on purpose"


def shifted_labels(shifted: pl.DataFrame) -> Finding:
    runs = sorted(shifted.partition_by("run"), key=len, reverse=True)
    return check_result(
        SHIFTED,
        shifted,
        found=(
            f"The text of a nearby row fits {counted(shifted.height, 'clip')} whose own does not, "
            f"in {counted(len(runs), 'run')}: {name_some(map(_described, runs))}."
        ),
        remedy="Mend those rows in the source, or accept each text with one key in `kencorpus review`.",
        passed="No clip that fits its own text badly fits a nearby row's.",
    )


def _described(run: pl.DataFrame) -> str:
    if run.height == 1:
        return f"{run['id'][0]} (fits {run['fits_text_of'][0]})"
    return f"{run['id'][0]} to {run['id'][-1]} ({run.height:,} clips)"
