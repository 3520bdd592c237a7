"""Chooses the aligner for each language, and says why."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from operator import itemgetter
from pathlib import Path
from urllib.parse import quote, unquote

import polars as pl

from kencorpus.alignment.adaptation import adapt_aligner
from kencorpus.alignment.context import AlignerContext
from kencorpus.alignment.kinds import LONGEST_SHORT_SECONDS
from kencorpus.alignment.learned.storage import SUFFIX, TrainingRecord, read_archive
from kencorpus.alignment.learned.train import TrainingSet, train_aligner
from kencorpus.alignment.pretrained import DEFAULT_ALIGNER, Aligner, find_aligner
from kencorpus.base.files import PathLike, sha256_of, user_path
from kencorpus.errors import InputError, KencorpusError, name_some, require_extra, shell_quote
from kencorpus.ledgers.built import is_build
from kencorpus.ledgers.schema import LANGUAGE, UNKNOWN_LANGUAGE
from kencorpus.reports import Finding
from kencorpus.reports.terminal import format_duration

_CODE = "aligner"

# docs/reference/alignment.md has the measurements behind these two.
LEAST_SECONDS = 15 * 60
_WORST_MISFIT = 0.5


@dataclass(frozen=True)
class Choice:
    """`why` completes a sentence that begins with the language."""

    aligner: Aligner
    why: str
    has_failed: bool = False


Choices = Mapping[str, Choice]


def check_aligner(named: PathLike | None, languages: Iterable[str] = ()) -> None:
    """Refuse an aligner that cannot work, before anything slow begins."""
    require_extra("align", "torch", "safetensors")
    if not named:
        return
    if not (kept := _learned_files(named)):
        find_aligner(named)
    elif is_build(named) and (wanted := set(languages)) and not any(_file_for(name, kept, named) for name in wanted):
        raise InputError(
            f"The build in {named} has an aligner for {name_some(kept)}, and this corpus is in "
            f"{name_some(sorted(wanted))}. To learn a new aligner, leave out --aligner. To use that build's aligner "
            f"anyway, name its file: --aligner {shell_quote(next(iter(kept.values())))}"
        )


def choose_aligners(
    languages: Iterable[str], named: PathLike | None, candidates: pl.DataFrame, context: AlignerContext
) -> Choices:
    """The named aligner, or one learned from `candidates`, or else the pretrained one."""
    kept = _learned_files(named) if named else {}
    choices = {}
    for language in sorted(set(languages)):
        if named and not kept:
            aligner = find_aligner(named)
            choices[language] = Choice(aligner, f"was aligned by {aligner.short_name}, which you named")
        elif named and (file := _file_for(language, kept, named)):
            choices[language] = _reused(file)
        else:
            choices[language] = _learned_or_pretrained(language, candidates.filter(language == LANGUAGE), context)
    return choices


def aligner_finding(choices: Choices) -> Finding:
    subjects = {language: language.capitalize() for language in choices} | {UNKNOWN_LANGUAGE: "The speech"}
    sentences = [f"{subjects[language]} {choice.why}." for language, choice in choices.items()]
    failed = sum(choice.has_failed for choice in choices.values())
    remedy = (
        "The transcripts in train may be on the wrong rows, or the audio may be very noisy. "
        "To listen to a random sample, run `kencorpus review OUT -o FOLDER --pick random --split train`."
    )
    return Finding(_CODE, "warning" if failed else "passed", failed, " ".join(sentences), remedy * bool(failed))


def aligner_settings(choices: Choices) -> tuple[str | None, str | None]:
    """What a build records of its aligners: their names and their fingerprints."""
    used = dict.fromkeys(choice.aligner for choice in choices.values())
    names = " + ".join(dict.fromkeys(aligner.short_name for aligner in used))
    return names or None, " + ".join(aligner.identity for aligner in used) or None


def files_to_keep(choices: Choices) -> dict[str, bytes]:
    """The learned aligners, by the names that they have in a build."""
    files = {language: choice.aligner.file for language, choice in choices.items()}
    return {
        f"aligner-{quote(language, safe='')}{SUFFIX}": file.read_bytes() for language, file in files.items() if file
    }


def kept_files(out: Path) -> list[Path]:
    return sorted(out.glob(f"aligner-*{SUFFIX}"))


def kept_choices(out: Path) -> Choices:
    """The aligners that a build holds. Their weights are not read, so this needs no extra."""
    why = "was aligned by the model that an earlier build learned"
    return {_language_in_build(file): Choice(_learned(file), why) for file in kept_files(out)}


def for_a_recipe(named: PathLike | None, learned: Mapping[str, bytes]) -> PathLike | Mapping[str, bytes] | None:
    """A pretrained model is only named. Learned ones are stored, since another processor would learn other weights."""
    return named if named and not _files_at(user_path(named)) else learned


def named_or_kept(named: PathLike | None, out: Path | None) -> PathLike | None:
    """The aligner that is named, or else the build in `out` if it learned one."""
    return named or (out if out and kept_files(out) else None)


def _learned_files(named: PathLike) -> dict[str, Path]:
    """By language, if a learned aligner's file or a build is named."""
    path = user_path(named)
    files = _files_at(path)
    if not files and is_build(path):
        raise InputError(
            f"The build in {named} learned no aligner. Leave out --aligner, and kencorpus will learn one "
            "or use the pretrained one."
        )
    for file in files:
        read_archive(file)  # refuses a damaged one
    return {_language_in_build(file): file.absolute() for file in files}


def _files_at(path: Path) -> list[Path]:
    return [path] if path.suffix == SUFFIX and not path.is_dir() else kept_files(path)


def _language_in_build(file: Path) -> str:
    """The language that it was used for in its build, which need not be the one that it learned from."""
    return unquote(file.stem.removeprefix("aligner-"))


def _file_for(language: str, kept: Mapping[str, Path], named: PathLike) -> Path | None:
    """A build's aligner is used only for its own language. A file that is named directly is used for any."""
    if len(kept) == 1 and (user_path(named).is_file() or UNKNOWN_LANGUAGE in (language, *kept)):
        return next(iter(kept.values()))
    return kept.get(language)


def _reused(file: Path) -> Choice:
    record, _ = read_archive(file)
    source = f"{format_duration(record.seconds)} of speech"
    if record.language != UNKNOWN_LANGUAGE:
        source += f" in {record.language}"
    return Choice(_learned(file), f"was aligned by a model that an earlier build learned from {source}")


def _learned_or_pretrained(language: str, candidates: pl.DataFrame, context: AlignerContext) -> Choice:
    training_set = TrainingSet.choose(candidates)
    length = format_duration(training_set.seconds)
    if training_set.seconds < LEAST_SECONDS:
        return _pretrained(
            f"train has too little speech to learn an aligner. That needs {format_duration(LEAST_SECONDS)} of clips "
            f"that last up to {LONGEST_SHORT_SECONDS} s and have no digits or [?], and train has {length}"
        )
    file = train_aligner(training_set, language, context)
    record, _ = read_archive(file)
    if max(record.misfits) > _WORST_MISFIT:
        return _pretrained(f"an aligner failed to learn from {length} of train. {_fit(record)}", has_failed=True)
    file = adapt_aligner(_learned(file), training_set, candidates, language, context)
    record, _ = read_archive(file)
    source = f"{length} of short clips"
    if record.piece_seconds:
        source += f" and {format_duration(record.piece_seconds)} of pieces of long clips"
    return Choice(_learned(file), f"was aligned by a model learned from {source} in train. {_fit(record)}")


def _fit(record: TrainingRecord) -> str:
    """The worse network's median misfit, for each kind of speech."""
    worst = dict(sorted(pair for misfits in record.misfits_by_kind for pair in misfits.items()))
    usual = ", ".join(f"{misfit:.2f} for {kind}" for kind, misfit in sorted(worst.items(), key=itemgetter(1)))
    scale = "0 is a perfect fit, and 1 is no better than random word order"
    return f"On speech that it had not learned from, its median misfit was {usual} ({scale})"


def _pretrained(cause: str, has_failed: bool = False) -> Choice:
    try:
        aligner = find_aligner()
    except KencorpusError as error:
        raise type(error)(f"The pretrained aligner is needed, because {cause}.\n{error}") from error
    return Choice(aligner, f"was aligned by the pretrained {DEFAULT_ALIGNER}, because {cause}", has_failed)


def _learned(file: Path) -> Aligner:
    return Aligner("learned", sha256_of(file)[:16], file)
