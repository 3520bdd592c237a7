"""Every step that a recipe can name, and the steps for each of `build`'s options."""

from collections.abc import Sequence

from kencorpus.curation.label_check import CheckLabels
from kencorpus.curation.own_rules import DropRows, OwnStep, SetColumns, rule_names
from kencorpus.curation.segments.pieces import Segment
from kencorpus.curation.splits.sampling import CapSpeakers, Sample
from kencorpus.curation.splits.splitting import KeepSplits, Resplit, SeparatePrompts
from kencorpus.curation.state import Step
from kencorpus.curation.steps import ApplyReviews, Concat, Curate, Normalize, Open, Scan
from kencorpus.curation.voice_check import CheckVoices
from kencorpus.options import BuildOptions

_STEP_TYPES: list[type[Step]] = [
    *(Scan, Open, Concat, ApplyReviews, Normalize, Curate, KeepSplits, Resplit),
    *(CheckVoices, CheckLabels, Segment, SeparatePrompts, DropRows, SetColumns, CapSpeakers, Sample),
]
STEPS = {step.name: step for step in _STEP_TYPES}


def compile_options(options: BuildOptions, sources: int) -> list[Step]:
    """This is the order of a build. The same calls in a notebook give the same result."""
    steps: list[Step] = [Scan(sources=sources, language=options.language, columns=options.columns)]
    steps += [ApplyReviews(files=options.review_files), Normalize(policy=options.policy)]
    steps += [*_columns(options), Curate(**options.rules.stated)]
    placing = Resplit.of(options.draw) if options.resplit else KeepSplits()
    steps.append(placing.having(count_long_clips=options.segment, joins_voices=options.check_voices))
    if options.check_voices:
        steps.append(CheckVoices())
    if options.check_labels:
        steps.append(CheckLabels(aligner=options.aligner, drop=True))
    if options.segment:
        # Beside a CTM, an aligner is there for the label check.
        aligner = None if options.ctm and options.check_labels else options.aligner
        steps.append(Segment(aligner=aligner, ctm=options.ctm, cap=options.max_duration))
    if options.disjoint_prompts and not options.resplit:
        steps.append(SeparatePrompts())
    steps += _rules(options)
    if options.speaker_cap:
        steps.append(CapSpeakers(minutes=options.speaker_cap, seed=options.seed))
    if options.hours:
        steps.append(Sample(hours=options.hours, stratify=options.stratify, seed=options.seed))
    return steps


def with_options(steps: Sequence[Step], options: BuildOptions) -> list[Step]:
    """A recipe's own steps, with its reviews, columns and rules. A rule or column replaces the steps of its name."""
    stated = {name: step for step in (*_columns(options), *_rules(options)) for name in rule_names(step)}
    kept: list[Step] = []
    for step in steps:
        names = rule_names(step)
        kept += [] if names and all(name in stated for name in names) else [step]
    reviews = [ApplyReviews(files=options.review_files)] if options.review_files else []
    rules = [Curate(**options.rules.stated)] if options.rules.stated else []
    last = len(kept)
    while last and isinstance(kept[last - 1], CapSpeakers | Sample):
        last -= 1
    return [*kept[:last], *reviews, *stated.values(), *kept[last:], *rules]


def _columns(options: BuildOptions) -> list[OwnStep]:
    return [SetColumns(column=name, sql=sql) for name, sql in options.set.items()]


def _rules(options: BuildOptions) -> list[OwnStep]:
    return [DropRows(reason=name, sql=sql) for name, sql in options.drop.items()]
