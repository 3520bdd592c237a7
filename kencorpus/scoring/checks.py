"""The ways in which a score can mislead, each as a finding."""

import polars as pl

from kencorpus.errors import counted, name_some
from kencorpus.reports import Finding
from kencorpus.scoring.basis import Basis
from kencorpus.scoring.conventions import convention_table
from kencorpus.scoring.flags import HIGH_COVERAGE, LOW_COVERAGE
from kencorpus.scoring.intervals import effective_count, resampling_unit, speaker_count

_FEW_SPEAKERS, _FEW_EFFECTIVE_SPEAKERS = 20, 10
_FLAG_TEXTS = {
    "truncation": (
        f"with under {LOW_COVERAGE:.0%} of the reference's words",
        "Check that the recognizer is given the whole of a long clip.",
    ),
    "repetition_loop": ("in which the hypothesis repeats itself", "Check the decoder's settings."),
    "over_generation": (
        "of at most four words with a hypothesis at least twice as long",
        "Listen to them: the reference may be incomplete.",
    ),
}


def check_score(counts: pl.DataFrame, flags: pl.DataFrame, basis: Basis) -> tuple[Finding, ...]:
    return (
        *_speakers(counts),
        _conventions(counts),
        _coverage(counts),
        *(_listed(flag, counts.filter(flags[flag]), *texts) for flag, texts in _FLAG_TEXTS.items()),
        *_rows(counts, basis),
        *basis.findings,
    )


def _speakers(counts: pl.DataFrame) -> list[Finding]:
    speakers = speaker_count(counts)
    if resampling_unit(counts) == "clips":
        message = (
            "There is one speaker, so intervals resample clips and say nothing of other speakers."
            if speakers
            else "There are no speaker ids, so intervals resample clips, and are too narrow if clips share speakers."
        )
        remedy = "Test on more speakers." if speakers else "Give the references a speaker column."
        return [Finding("few_speakers" if speakers else "no_speakers", "warning", speakers, message, remedy)]
    sizes = counts.group_by("speaker").agg(pl.col("words").sum()).drop_nulls("speaker")["words"]
    effective = effective_count(sizes.cast(pl.Float64).to_numpy())
    few = speakers < _FEW_SPEAKERS or effective < _FEW_EFFECTIVE_SPEAKERS
    unequal = f", so unequal in size that they count as {effective:.0f}" if effective < 0.75 * speakers else ""
    message = f"Intervals rest on {'only ' if few else ''}{counted(speakers, 'speaker')}{unequal}."
    remedy = "Read them as rough, or test on more speakers."
    return [
        Finding("few_speakers", "warning" if few else "passed", speakers, message, remedy),
        _listed(
            "unknown_speakers",
            counts.filter(pl.col("speaker").is_null()),
            "with no speaker id, each resampled as a speaker of its own",
            "Intervals are too narrow if they share speakers.",
        ),
    ]


def _conventions(counts: pl.DataFrame) -> Finding:
    found = convention_table(counts)
    if found.is_empty():
        return Finding(
            "convention_mismatch", "passed", 0, "No spelling is common on one side and absent from the other."
        )
    swaps = "; ".join(
        f"references have {_quoted(said)} where hypotheses have {_quoted(heard)} ({times:,} times)"
        for said, heard, times, _ in found.head(3).iter_rows()
    )
    return Finding(
        "convention_mismatch",
        "warning",
        found.height,
        f"The two sides seem to follow different conventions: {swaps}.",
        "If these are only spellings, score under a policy that maps one to the other.",
        found,
    )


def _coverage(counts: pl.DataFrame) -> Finding:
    words, heard = int(counts["words"].sum()), int(counts["hypothesis_words"].sum())
    message = f"The hypotheses have {counted(heard, 'word')} for the references' {words:,}."
    if heard < LOW_COVERAGE * words:
        return Finding("coverage", "warning", heard, message, "That points to truncated or empty output.")
    if heard > HIGH_COVERAGE * words:
        return Finding("coverage", "warning", heard, message, "That points to repetition loops.")
    return Finding("coverage", "passed", heard, message)


def _rows(counts: pl.DataFrame, basis: Basis) -> list[Finding]:
    return [
        _listed(
            "excluded_references",
            basis.excluded,
            f"left out because {basis.policies.name} rejects the reference",
            "Reasons: " + ", ".join(f"{reason} {rows:,}" for reason, rows in basis.excluded_by_reason.items()) + ".",
        ),
        _listed(
            "empty_references",
            counts.filter(pl.col("words") == 0),
            "with an empty reference, scored as silence",
            "Every word of their hypotheses is an insertion.",
        ),
        _listed("missing_hypotheses", basis.missing, "with no hypothesis, scored as empty", ""),
    ]


def _listed(code: str, clips: pl.DataFrame, description: str, remedy: str) -> Finding:
    if clips.is_empty():
        return Finding(code, "passed", 0, f"No clips {description}.")
    message = f"{counted(clips.height, 'clip')} {description}: {name_some(clips['id'], 3)}."
    return Finding(code, "warning", clips.height, message, remedy, clips)


def _quoted(spelling: str) -> str:
    return f'"{spelling}"' if spelling else "nothing"
