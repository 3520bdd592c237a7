"""The score of one set of hypotheses. Everything beyond the counts is computed when it is first used."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import polars as pl

from kencorpus.errors import counted
from kencorpus.languages import Language, language_name
from kencorpus.ledgers.policies import PolicySpec
from kencorpus.ledgers.schema import TRAITS
from kencorpus.reports import Finding
from kencorpus.scoring import display, mistakes
from kencorpus.scoring import slices as slicing
from kencorpus.scoring.basis import SEEN_IN_TRAIN, Basis, label_pairs
from kencorpus.scoring.counts import EDITS, RATES, RATIOS, count_edits, rate, rows_fingerprint
from kencorpus.scoring.diagnostics import FLAGS, check_score, flag_clips
from kencorpus.scoring.display import FORMAT_VERSION, Displayable, View, json_ready
from kencorpus.scoring.inputs import Texts
from kencorpus.scoring.intervals import Estimate, Interval, Unit, estimate_rates, resampling_unit, speaker_count
from kencorpus.scoring.mistakes import errors_in, joined, separate, stretches, without_marks
from kencorpus.scoring.pairs import Missing, Pairs, read_pairs


@dataclass(frozen=True)
class LenientScore:
    """A WER that ignores word boundaries and spelling variants. It cannot be compared with an ordinary WER."""

    wer: float
    wer_interval: Interval | None
    ignores: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        """The rate, its interval and what it ignores, ready for JSON."""
        return json_ready({"lenient_wer": self.wer, "lenient_wer_interval": self.wer_interval, "ignores": self.ignores})

    def __str__(self) -> str:
        wer = display.with_interval(self.wer, self.wer_interval)
        return f"Lenient WER: {wer}. It ignores {', '.join(self.ignores)}, so do not compare it with an ordinary WER."


@dataclass(frozen=True, eq=False, repr=False)
class Score(Displayable):
    """Rates are fractions of counts pooled over the clips. They are NaN when no reference has a word."""

    counts: pl.DataFrame
    basis: Basis
    by: tuple[str, ...] = ()
    lenient_as: bool | str = False

    @property
    def wer(self) -> float:
        return self.estimates["wer"].value

    @property
    def cer(self) -> float:
        return self.estimates["cer"].value

    @property
    def ns_cer(self) -> float:
        """CER with the spaces taken out of both sides."""
        return self.estimates["ns_cer"].value

    @property
    def coverage(self) -> float:
        """The number of hypothesis words, divided by the number of reference words."""
        return self.estimates["coverage"].value

    @property
    def wer_interval(self) -> Interval | None:
        return self.estimates["wer"].interval

    @property
    def cer_interval(self) -> Interval | None:
        return self.estimates["cer"].interval

    @property
    def ns_cer_interval(self) -> Interval | None:
        return self.estimates["ns_cer"].interval

    @property
    def coverage_interval(self) -> Interval | None:
        return self.estimates["coverage"].interval

    @property
    def macro_wer(self) -> float:
        """The mean of the languages' WERs. With fewer than two languages, it is the WER."""
        return self.estimates.get("macro_wer", self.estimates["wer"]).value

    @property
    def macro_wer_interval(self) -> Interval | None:
        return self.estimates.get("macro_wer", self.estimates["wer"]).interval

    @property
    def substitutions(self) -> int:
        return self.total("substitutions")

    @property
    def deletions(self) -> int:
        return self.total("deletions")

    @property
    def insertions(self) -> int:
        return self.total("insertions")

    @property
    def words(self) -> int:
        return self.total("words")

    @property
    def rows(self) -> int:
        return self.counts.height

    @property
    def speakers(self) -> int:
        return speaker_count(self.counts)

    @property
    def hours(self) -> float | None:
        """None unless every clip has a duration."""
        seconds = self.counts["duration"]
        return None if seconds.has_nulls() else float(seconds.sum()) / 3600

    @property
    def policy(self) -> str:
        return self.basis.policies.name

    @property
    def policy_fingerprint(self) -> str:
        return self.basis.policies.fingerprint

    @property
    def excluded(self) -> pl.DataFrame:
        """The references that the policy rejected: `id`, `reason`, `duration` and `text`."""
        return self.basis.excluded

    @property
    def out_of_scope(self) -> dict[str, Any] | None:
        """The rows and hours that the build's scope rules removed from this split, or None if that is not known."""
        return self.basis.origin.out_of_scope if self.basis.origin else None

    @property
    def removed(self) -> dict[str, Any] | None:
        """The `rows` and `hours` that were removed from this split, with the `reasons`. None without a ledger."""
        return self.basis.removed

    @cached_property
    def doubted(self) -> dict[str, Any] | None:
        """How many `rows` have a reference that the build flagged as wrong, and the `wer_without` them.

        It is None without a ledger.
        """
        if self.basis.doubted_rows is None:
            return None
        errors, words = self._trusted.select(pl.col("errors", "words").sum()).row(0)
        return {"rows": int(self.is_doubted.sum()), "wer_without": errors / words if words else None}

    @cached_property
    def is_doubted(self) -> pl.Series:
        """For each clip, whether the build flagged its reference as wrong."""
        rows = self.counts.clear() if self.basis.doubted_rows is None else self.basis.doubted_rows
        return self.counts["id"].is_in(rows["id"].implode())

    @property
    def _trusted(self) -> pl.DataFrame:
        return self.counts.filter(~self.is_doubted)

    @cached_property
    def resampled(self) -> Unit:
        return resampling_unit(self.counts)

    @cached_property
    def estimates(self) -> dict[str, Estimate]:
        estimates = dict(zip(RATES, estimate_rates(self.counts, list(RATIOS.values()), self.resampled), strict=True))
        if macro := slicing.macro_estimate(self.counts, (1, slicing.WER)):
            estimates["macro_wer"] = macro
        return estimates

    @cached_property
    def languages(self) -> pl.DataFrame:
        """Each language's rates and their intervals."""
        return slicing.language_table(self.counts)

    @cached_property
    def rows_fingerprint(self) -> str:
        """A hash of the ids and references that were scored. It does not depend on their order."""
        return rows_fingerprint(self.counts["id"], self.counts["wordings" if self.basis.has_wordings else "reference"])

    @property
    def scored(self) -> pl.DataFrame:
        """Both texts as scored, and the columns to slice by. Under the policy `none` it gives this score again."""
        kept = ("id", "reference", "hypothesis", "duration", *TRAITS, "language", "code_switching", SEEN_IN_TRAIN)
        return self.counts.select(pl.selectors.by_name(*dict.fromkeys((*kept, *self.by)), require_all=False))

    @cached_property
    def flags(self) -> pl.DataFrame:
        """For each clip, whether it looks truncated, loops or over-generates. A doubted reference gets no flag."""
        return flag_clips(self.counts).select(pl.all() & ~self.is_doubted)

    @cached_property
    def clips(self) -> pl.DataFrame:
        """One row for each clip, with its texts as scored, counts, rates and flags."""
        raised = pl.concat_list(pl.when(flag).then(pl.lit(flag)) for flag in FLAGS).list.drop_nulls()
        return self.counts.with_columns(*map(rate, RATES), flags=self.flags.select(raised).to_series())

    @cached_property
    def findings(self) -> tuple[Finding, ...]:
        return check_score(self.counts, self.flags, self.is_doubted, self.basis)

    @property
    def warnings(self) -> tuple[Finding, ...]:
        return tuple(finding for finding in self.findings if finding.status == "warning")

    @cached_property
    def sliced_by(self) -> tuple[str, ...]:
        return self.by or slicing.standard_slices(self.counts)

    @cached_property
    def slices(self) -> pl.DataFrame:
        """Rates for each group of the `by` columns, or of every standard slice when none was named."""
        return slicing.slice_table(self.counts, self.sliced_by)

    @cached_property
    def gaps(self) -> pl.DataFrame:
        """For each slicing, the worst group's WER minus the best group's."""
        return slicing.gap_table(self.counts, self.slices)

    @cached_property
    def confusions(self) -> pl.DataFrame:
        return mistakes.confusion_table(self._trusted)

    @cached_property
    def error_kinds(self) -> pl.DataFrame:
        return mistakes.kind_table(self.confusions)

    @cached_property
    def lenient(self) -> LenientScore:
        named = self.lenient_as if isinstance(self.lenient_as, str) else None
        language = language_name(named) if named else self.basis.language
        return _lenient_score(self.counts, self.basis.policies.facts(language))

    def total(self, column: str) -> int:
        """The sum of one column of `counts` over all clips."""
        return int(self.counts[column].sum())

    def worst(self, count: int = display.LISTED) -> pl.DataFrame:
        """The clips that add most to the WER, other than those with a doubted reference."""
        order = ["errors", "character_errors", "id"]
        wrong = self.counts.select(order).with_row_index("row").filter(pl.col("errors") > 0, ~self.is_doubted)
        return self.clips[wrong.sort(order, descending=[True, True, False])["row"][:count]]

    def to_dict(self, details: bool = False) -> dict[str, Any]:
        """The score and its conditions, ready for JSON. `details` adds every slice and the error analysis."""
        result: dict[str, Any] = {
            "format_version": FORMAT_VERSION,
            **{name: estimate.value for name, estimate in self.estimates.items()},
            **{f"{name}_interval": estimate.interval for name, estimate in self.estimates.items()},
            "macro_wer": self.macro_wer,
            "macro_wer_interval": self.macro_wer_interval,
            "languages": {row.pop("language"): row for row in self.languages.to_dicts()},
            **{name: self.total(name) for name in (*EDITS, "words", "characters")},
            **{name: getattr(self, name) for name in ("rows", "hours", "speakers", "resampled", "rows_fingerprint")},
            **self.basis.to_dict(),
            "doubted": self.doubted,
            "findings": [finding.to_dict() for finding in self.findings],
        }
        if self.lenient_as:
            result["lenient"] = self.lenient.to_dict()
        if self.by or details:
            result |= {"slices": self.slices, "gaps": self.gaps}
        if details:
            worst = self.worst().select("id", "reference", "hypothesis", "words", "errors", "wer", "flags")
            confusions = self.confusions.head(display.LISTED)
            result |= {"error_kinds": self.error_kinds, "confusions": confusions, "worst": worst}
        return json_ready(result)

    def view(self, details: bool) -> View:
        rates = [
            (display.RATE_NAMES[name], display.percent(rate.value), display.span(rate.low, rate.high))
            for name, rate in self.estimates.items()
        ]
        edits = (
            f"{counted(self.substitutions, 'substitution')}, {counted(self.deletions, 'deletion')} and "
            f"{counted(self.insertions, 'insertion')} in {counted(self.words, 'reference word')}"
        )
        tables = list(display.language_tables(self.languages))
        tables += display.slice_tables(self.slices, self.gaps, self.resampled) if details or self.by else []
        tables += display.error_tables(self.error_kinds, self.confusions) if details else []
        return View(
            f"Score of {self.name}",
            display.rates_table(["rate"], rates, details),
            [*self.doubted_lines(), edits, *self.lenient_lines(), *self.basis_lines()],
            self.warnings,
            tables,
            list(display.worst_clips(self.worst())) if details else [],
        )

    @property
    def name(self) -> str:
        return display.distinct_names([self.basis.hypotheses])[0]

    @property
    def rows_line(self) -> str:
        hours = "" if self.hours is None else f", {self.hours:,.2f} h"
        speakers = f", {counted(self.speakers, 'speaker')}" if self.speakers else ""
        size = f"{counted(self.rows, 'clip')}{hours}{speakers}"
        scored = f"Scored {size} (reference fingerprint {self.rows_fingerprint})."
        return f"{scored} The intervals come from resampling {self.resampled}."

    def basis_lines(self) -> list[str]:
        """@private The lines that say what was scored."""
        lines = [self.rows_line, self.basis.policy_line, self.basis.removed_line]
        if SEEN_IN_TRAIN in self.counts and (seen := (self.counts[SEEN_IN_TRAIN] == "yes").sum()):
            lines.append(
                f"Clips whose sentence is also in train: {seen:,} of {self.rows:,} (the slice {SEEN_IN_TRAIN})"
            )
        return lines

    def doubted_lines(self, prefix: str = "") -> list[str]:
        """@private The rates without the doubted references, if there are any."""
        if not (self.doubted and self.doubted["rows"]):
            return []
        wer = cer = display.with_interval(None, None)
        if (trusted := self._trusted).height:
            estimates = estimate_rates(trusted, [RATIOS["wer"], RATIOS["cer"]], resampling_unit(trusted))
            wer, cer = (display.with_interval(each.value, each.interval) for each in estimates)
        flagged = f"{counted(self.doubted['rows'], 'reference')} that the build flagged as wrong"
        return [f"{prefix}Without the {flagged}: WER {wer}, CER {cer}"]

    def lenient_lines(self, prefix: str = "") -> list[str]:
        """@private The lenient rate's line, if it was asked for."""
        return [f"{prefix}{self.lenient}"] if self.lenient_as else []


def score(
    references: Texts,
    hypotheses: Texts | None = None,
    *,
    policy: PolicySpec | None = None,
    by: str | Sequence[str] | None = None,
    missing: Missing = "error",
    lenient: bool | str = False,
    reference_column: str | None = None,
    hypothesis_column: str | None = None,
) -> Score:
    """Score hypotheses against references, each a file, a build, a frame, a list or a dict from id to text.

    Args:
        references: The correct texts.
        hypotheses: What the recognizer wrote. Leave it out if the references' own table holds it.
        policy: The label policy for both sides, or a dict from language to policy. The default is the policy that
            labelled each row, or else `generic`.
        by: Columns of the references or of their build. The score is split by these, and not by the standard ones.
        missing: `empty` scores a clip with no hypothesis as if its hypothesis were empty.
        lenient: Adds a WER that ignores spacing and spelling variants. Name a language to use its variants.
        reference_column: The column of references, if it has an unusual name.
        hypothesis_column: The same for the hypotheses.

    >>> score(["a", "b c d e f g h i j"], ["x y z", "b c d e f g h i j"], policy="none").wer
    0.3
    """
    return score_pairs(
        read_pairs(references, hypotheses, missing, reference_column, hypothesis_column), policy, by, lenient
    )


def score_pairs(
    pairs: Pairs, policy: PolicySpec | None, by: str | Sequence[str] | None, lenient: bool | str = False
) -> Score:
    asked = slicing.asked_slices(by, pairs.table.columns)
    labelled, basis = label_pairs(pairs, policy, asked)
    counts = labelled.with_columns(count_edits(labelled["reference"], labelled["hypothesis"]))
    return Score(counts, basis, slicing.chosen_slices(asked, counts), lenient)


def _lenient_score(clips: pl.DataFrame, language: Language) -> LenientScore:
    sides = clips["reference"], clips["hypothesis"]
    folded = [[without_marks(language.fold_sounds(text)) for text in side] for side in sides]
    counted = clips.with_columns(lenient=pl.Series(list(map(_lenient_errors, *folded))))
    [wer] = estimate_rates(counted, [(pl.col("lenient"), pl.col("words"))], resampling_unit(clips))
    ignores = ("word boundaries", "apostrophes", "diacritics", *map("/".join, language.same_sounds))
    return LenientScore(wer.value, wer.interval, ignores)


def _lenient_errors(reference: str, hypothesis: str) -> int:
    """
    >>> _lenient_errors("ko u no ata", "kou no ita"), _lenient_errors("a ab", "aa b"), _lenient_errors("ab a", "a ba")
    (1, 0, 0)
    """
    # The word alignment can pair up a stray short word across a moved boundary, so the whole clip is tried as well.
    by_letters = _errors_beyond_spacing((" ".join(reference.split()), " ".join(hypothesis.split())))
    by_words = sum(min(errors_in(run), _errors_beyond_spacing(run)) for run in stretches(reference, hypothesis))
    return min(by_letters, by_words)


def _errors_beyond_spacing(run: tuple[str, str]) -> int:
    if joined(run[0]) == joined(run[1]):
        return 0
    return sum(errors_in(swap) for swap in separate(run) if joined(swap[0]) != joined(swap[1]))
