"""Warnings about a score: too few speakers, different spelling conventions, decoding faults and missing rows."""

from collections import Counter
from collections.abc import Iterator

import polars as pl
from rapidfuzz.distance import Levenshtein

from kencorpus.errors import counted, name_some, shell_quote
from kencorpus.normalizers import is_loop
from kencorpus.reports import Finding
from kencorpus.reports.findings import check_result
from kencorpus.scoring.basis import Basis
from kencorpus.scoring.intervals import effective_count, resampling_unit, speaker_count
from kencorpus.scoring.mistakes import Swap
from kencorpus.scoring.remedies import SCORE, then_score_again

_SAMPLE_CLIPS = 2000
_SAMPLE_CHARACTERS = 1000
_FEWEST_TIMES = 3
_LEAST_SHARE_OF_ERRORS = 0.02
_LONGEST_EDIT = 2
_NEARLY_NEVER = 0.1
_PAST_CHANCE_TIMES = 20
_HABIT_SHARE = 0.25
_CONVENTION_SCHEMA = {"reference": pl.String, "hypothesis": pl.String, "times": pl.Int64, "only_in": pl.String}

_LOW_COVERAGE, _HIGH_COVERAGE = 0.6, 1.4
FLAGS = ("truncation", "repetition_loop", "over_generation")

_SHORT_REFERENCE_WORDS = 4
# Joining or splitting words moves coverage too, so the count of letters must agree with it.
_FEW_LETTERS, _MANY_LETTERS = 0.75, 1.25
_LEAST_LOOP_CHARACTERS, _LONG_LOOP_CHARACTERS = 6, 40

_FEW_SPEAKERS, _FEW_EFFECTIVE_SPEAKERS = 20, 10
_CHECK_INPUT = then_score_again("Check that the recognizer gets the whole of each clip, and transcribe again.")
_CHECK_DECODER = then_score_again("Check the decoder's settings, and transcribe again.")
_ADD_SPEAKERS = then_score_again("For more reliable intervals, add clips of more speakers to the test set.")
_FLAG_TEXTS = {
    "truncation": (
        f"in which the hypothesis has under {_LOW_COVERAGE:.0%} as many words as the reference",
        _CHECK_INPUT,
    ),
    "repetition_loop": ("in which the hypothesis repeats itself", _CHECK_DECODER),
    "over_generation": (
        "in which the reference has at most four words and the hypothesis is at least twice as long",
        then_score_again("Listen to these clips, and correct any reference that is incomplete."),
    ),
}


def check_score(counts: pl.DataFrame, flags: pl.DataFrame, is_doubted: pl.Series, basis: Basis) -> tuple[Finding, ...]:
    """The recognizer is judged only on the references that the build does not doubt."""
    trusted = counts.filter(~is_doubted)
    return (
        *_speakers(counts),
        *([_conventions(trusted), _coverage(trusted)] if trusted.height else []),
        *(_about_clips(flag, counts.filter(flags[flag]), *texts) for flag, texts in _FLAG_TEXTS.items()),
        *_rows(counts, basis),
        *_doubted(counts, basis),
        *basis.findings,
    )


def flag_clips(counts: pl.DataFrame) -> pl.DataFrame:
    """One true-or-false column for each of `FLAGS`."""
    words, hyp_words = pl.col("words"), pl.col("hypothesis_words")
    letters = pl.col("ns_characters")
    hyp_letters = pl.col("hypothesis").str.len_chars().cast(pl.Int64) - (hyp_words - 1).clip(0)
    overlong = hyp_letters > _MANY_LETTERS * letters
    flags = counts.select(
        truncation=(hyp_words < _LOW_COVERAGE * words) & (hyp_letters < _FEW_LETTERS * letters),
        is_long=overlong | (hyp_letters - letters >= _LONG_LOOP_CHARACTERS),
        over_generation=(words <= _SHORT_REFERENCE_WORDS) & (hyp_words >= 2 * words) & overlong,
    )
    loops = [
        (is_loop(hyp) and not is_loop(ref)) or (is_long and _excess_is_repeats(ref, hyp))
        for ref, hyp, is_long in zip(counts["reference"], counts["hypothesis"], flags["is_long"], strict=True)
    ]
    return flags.with_columns(repetition_loop=pl.Series(loops, dtype=pl.Boolean)).select(FLAGS)


def _speakers(counts: pl.DataFrame) -> list[Finding]:
    speakers = speaker_count(counts)
    if resampling_unit(counts) == "clips":
        message = (
            "There is only one speaker, so the intervals come from resampling clips. "
            "They do not apply to other speakers."
            if speakers
            else "There are no speaker ids, so the intervals come from resampling clips. "
            "They are too narrow if a speaker has several clips."
        )
        remedy = _ADD_SPEAKERS if speakers else then_score_again("Add a speaker column to the references.")
        return [Finding("few_speakers" if speakers else "no_speakers", "warning", speakers, message, remedy)]
    sizes = counts.group_by("speaker").agg(pl.col("words").sum()).drop_nulls("speaker")["words"]
    effective = effective_count(sizes.cast(pl.Float64).to_numpy())
    few = speakers < _FEW_SPEAKERS or effective < _FEW_EFFECTIVE_SPEAKERS
    message = f"The intervals are based on {'only ' if few else ''}{counted(speakers, 'speaker')}"
    message += ", so they are rough." if few else "."
    if effective < 0.75 * speakers:
        message += f" Some speakers have far more words than others, so together they count as {effective:.0f}."
    return [
        Finding("few_speakers", "warning" if few else "passed", speakers, message, _ADD_SPEAKERS),
        _about_clips(
            "unknown_speakers",
            counts.filter(pl.col("speaker").is_null()),
            "with no speaker id",
            "Each counts as a separate speaker, so the intervals are too narrow if they share speakers. "
            + then_score_again("Fill in their speakers."),
        ),
    ]


def _conventions(counts: pl.DataFrame) -> Finding:
    found = _convention_table(counts)
    swaps = "; ".join(
        f"references have {_quoted(ref)} where hypotheses have {_quoted(hyp)} ({times:,} times)"
        for ref, hyp, times, _ in found.head(3).iter_rows()
    )
    return check_result(
        "convention_mismatch",
        found,
        found=f"The references and the hypotheses seem to be spelled differently: {swaps}.",
        remedy=then_score_again(
            "If both spellings are correct, write a policy file that changes one into the other.",
            "--policy my-policy.toml",
        ),
        passed="No spelling is common on one side and absent from the other.",
    )


def _coverage(counts: pl.DataFrame) -> Finding:
    words, hyp = int(counts["words"].sum()), int(counts["hypothesis_words"].sum())
    message = f"The hypotheses have {counted(hyp, 'word')}, and the references have {words:,}."
    if hyp < _LOW_COVERAGE * words:
        return Finding("coverage", "warning", hyp, f"{message} The output may be cut off or empty.", _CHECK_INPUT)
    if hyp > _HIGH_COVERAGE * words:
        return Finding("coverage", "warning", hyp, f"{message} The output may repeat itself.", _CHECK_DECODER)
    return Finding("coverage", "passed", hyp, message)


def _rows(counts: pl.DataFrame, basis: Basis) -> list[Finding]:
    reasons = ", ".join(f"{reason} ({rows:,})" for reason, rows in basis.excluded_by_reason.items())
    return [
        _about_clips(
            "excluded_references",
            basis.excluded,
            f"whose reference the policy {basis.policies.name} rejects",
            f"They are not scored. The reasons are: {reasons}. "
            f"To score every text as it is written, with no policy, run `{SCORE} --policy none`.",
        ),
        _about_clips(
            "empty_references",
            counts.filter(pl.col("words") == 0),
            "with an empty reference",
            "They are scored as silence, so every word of their hypotheses is an insertion. "
            + then_score_again("If they have speech, fill in their references."),
        ),
        _about_clips(
            "missing_hypotheses",
            basis.missing,
            "with no hypothesis",
            "They are scored as empty. " + then_score_again("Transcribe them."),
        ),
    ]


def _doubted(counts: pl.DataFrame, basis: Basis) -> list[Finding]:
    if basis.doubted_rows is None:
        return []
    texts = counts.select("id", "reference", "hypothesis", "errors")
    clips = basis.doubted_rows.join(texts, on="id").sort("errors", "id", descending=[True, False])
    reasons = f" ({name_some(clips['reason'].unique().sort(), 4)})" if clips.height else ""
    split = f" --split {shell_quote(basis.origin.split)}" if basis.origin else ""
    remedy = (
        "They count in the WER and its slices, but not in the error analysis or the worst clips. "
        f"To have a person check them, run `kencorpus review OUT -o FOLDER --pick flagged{split}`."
    )
    return [_about_clips("doubted_references", clips, f"whose reference the build flagged as wrong{reasons}", remedy)]


def _about_clips(code: str, clips: pl.DataFrame, description: str, remedy: str) -> Finding:
    if clips.is_empty():
        return Finding(code, "passed", 0, f"There are no clips {description}.")
    message = f"Found {counted(clips.height, 'clip')} {description}: {name_some(clips['id'], 3)}."
    return Finding(code, "warning", clips.height, message, remedy, clips)


def _quoted(spelling: str) -> str:
    return f'"{spelling}"' if spelling else "nothing"


def _convention_table(counts: pl.DataFrame) -> pl.DataFrame:
    """Spellings that only one side uses, such as `ch` against `c`, and how often they differ in a sample of clips."""
    sample = counts[counts["id"].arg_sort().gather_every(-(-counts.height // _SAMPLE_CLIPS))]
    ref, hyp = (sample[side].str.head(_SAMPLE_CHARACTERS).to_list() for side in ("reference", "hypothesis"))
    occurrences: dict[Swap, list[tuple[str, str]]] = {}
    for edit, neighbours in (found for pair in zip(ref, hyp, strict=True) for found in _small_edits(*pair)):
        occurrences.setdefault(edit, []).append(neighbours)
    errors = sample.select(pl.col("errors").clip(0, _SAMPLE_CHARACTERS // 5).sum()).item()
    fewest = max(_FEWEST_TIMES, _LEAST_SHARE_OF_ERRORS * errors)
    texts = "\n".join(ref), "\n".join(hyp)
    rows = []
    for edit, seen in occurrences.items():
        spellings = _spellings(edit, seen) if len(seen) >= fewest else ()
        found = ((*swap, times, _only_in(swap, times, *texts)) for swap, times in spellings if times >= fewest)
        rows += [row for row in found if row[-1]][:1]
    return pl.DataFrame(rows, _CONVENTION_SCHEMA, orient="row").sort(-pl.col("times"), "reference", "hypothesis")


def _small_edits(ref: str, hyp: str) -> Iterator[tuple[Swap, tuple[str, str]]]:
    """Each edit of a letter or two inside a word, with the reference's letters before and after it."""
    for kind, start, end, hyp_start, hyp_end in Levenshtein.opcodes(ref, hyp).as_list():
        old, new = ref[start:end], hyp[hyp_start:hyp_end]
        if kind != "equal" and max(len(old), len(new)) <= _LONGEST_EDIT and " " not in old + new:
            yield (old, new), (ref[max(start - 1, 0) : start].strip(), ref[end : end + 1].strip())


def _spellings(edit: Swap, seen: list[tuple[str, str]]) -> list[tuple[Swap, int]]:
    """Ways to describe an edit, the clearest first: an added `h` is clearer as `c` against `ch`."""
    old, new = edit
    before = Counter((letter + old, letter + new) for letter, _ in seen if letter)
    after = Counter((old + letter, new + letter) for _, letter in seen if letter)
    in_context = (before + after).most_common(2)
    has_one_context = not (old and new) and in_context and in_context[0][1] >= 0.7 * len(seen)
    return [*in_context, (edit, len(seen))] if has_one_context else [(edit, len(seen)), *in_context]


def _only_in(swap: Swap, times: int, references: str, hypotheses: str) -> str | None:
    """The only side that uses one of these spellings, if this swap explains many of its uses."""
    for side, (spelling, counterpart), own, other in (
        ("references", swap, references, hypotheses),
        ("hypotheses", swap[::-1], hypotheses, references),
    ):
        is_own = spelling and times >= own.count(spelling) / 3 and other.count(spelling) <= _NEARLY_NEVER * times
        # A few slips on a common letter can also make a spelling that the other side lacks.
        is_habit = not counterpart or times >= min(_PAST_CHANCE_TIMES, _HABIT_SHARE * other.count(counterpart))
        if is_own and is_habit:
            return side
    return None


def _excess_is_repeats(reference: str, hypothesis: str) -> bool:
    """Whether repeating itself explains at least half of what the hypothesis has in excess.

    >>> [_excess_is_repeats("nĩ wega", hyp) for hyp in ("nĩ wega wega wega wega", "nĩ wega mũno gũkuona rĩngĩ")]
    [True, False]
    """
    # In a long text, short runs of letters recur by chance.
    run = 4 if len(hypothesis) < 60 else 10
    repeated = _repeated_runs(hypothesis, run) - _repeated_runs(reference, run)
    return repeated >= max(_LEAST_LOOP_CHARACTERS, (len(hypothesis) - len(reference)) / 2)


def _repeated_runs(text: str, length: int) -> int:
    runs = [text[start : start + length] for start in range(len(text) - length + 1)]
    return len(runs) - len(set(runs))
