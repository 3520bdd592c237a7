"""Every step that a recipe can name, and the steps that `build`'s options stand for."""

from kencorpus.curation.label_check import CheckLabels
from kencorpus.curation.own_rules import DropRows, SetColumns
from kencorpus.curation.segments.pieces import Segment
from kencorpus.curation.splits.sampling import Sample
from kencorpus.curation.splits.splitting import KeepSplits, Resplit, SeparatePrompts
from kencorpus.curation.state import Step
from kencorpus.curation.steps import ApplyReviews, Concat, Curate, Normalize, Open, Scan
from kencorpus.options import BuildOptions

_STEP_TYPES: list[type[Step]] = [
    *(Scan, Open, Concat, ApplyReviews, Normalize, Curate, KeepSplits, Resplit),
    *(CheckLabels, Segment, SeparatePrompts, DropRows, SetColumns, Sample),
]
STEPS = {step.name: step for step in _STEP_TYPES}


def compile_options(options: BuildOptions, sources: int) -> list[Step]:
    """This is the order of a build. The same calls in a notebook give the same result."""
    steps: list[Step] = [Scan(sources=sources, language=options.language, columns=options.columns)]
    if options.review_files:
        steps.append(ApplyReviews(files=options.review_files))
    steps += [Normalize(policy=options.policy), Curate(**options.rules.stated)]
    placing = Resplit.of(options.draw) if options.resplit else KeepSplits()
    steps.append(placing.having(count_long_clips=options.segment))
    if options.check_labels:
        steps.append(CheckLabels(aligner=options.aligner, drop=True))
    if options.segment:
        # Beside a CTM, an aligner is there for the label check.
        aligner = None if options.ctm and options.check_labels else options.aligner
        steps.append(Segment(aligner=aligner, ctm=options.ctm, cap=options.max_duration))
    if options.disjoint_prompts and not options.resplit:
        steps.append(SeparatePrompts())
    if options.hours:
        steps.append(Sample(hours=options.hours, stratify=options.stratify, seed=options.seed))
    return steps


def steps_beside(options: BuildOptions) -> list[Step]:
    """For a recipe that is a list of steps: the further steps that its rules and reviews stand for."""
    reviews = [ApplyReviews(files=options.review_files)] if options.review_files else []
    return [*reviews, *([Curate(**options.rules.stated)] if options.rules.stated else [])]
