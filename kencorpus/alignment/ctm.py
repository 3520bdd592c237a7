"""Word timings from another tool, in the CTM format: `clip channel start duration word`, and any further fields."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from rapidfuzz.distance import Indel

from kencorpus.alignment import timeline
from kencorpus.alignment.timeline import Span, is_marked, with_margins
from kencorpus.alignment.transcript import DIGIT, UNINTELLIGIBLE, plain_letters, spoken_form
from kencorpus.base.files import PathLike, read_text, user_path
from kencorpus.errors import InputError

_SECONDS = r"(\d{1,9}(?:[.,]\d*)?(?:[eE]-?\d{1,2})?|\.\d+)"
_LINE = re.compile(rf"(\S+)\s+(\S+)\s+{_SECONDS}\s+{_SECONDS}\s+(\S+)")
_SILENCES = {"<eps>", "<b>", "<blank>", "<s>", "</s>", "<space>", "!sil"}
_SIMILAR = 0.7
_LONGEST_RESPELLING = 200
_SLACK_SECONDS = 0.5


@dataclass(frozen=True, order=True)
class TimedWord:
    start: float
    end: float
    spoken: str
    channel: str = field(default="", compare=False)


def ctm_files(path: PathLike) -> list[Path]:
    """The file, or the CTM files in the folder."""
    path = user_path(path)
    files = sorted(path.glob("[!.]*.[cC][tT][mM]")) if path.is_dir() else [path] * path.exists()
    if not files:
        raise InputError(f"There is no CTM file at {path}. Give the path of a CTM file, or of a folder of CTM files.")
    return files


def read_ctm(path: PathLike, names: Collection[str]) -> dict[str, list[TimedWord]]:
    """The words of the recordings with these names, in order of time."""
    words = defaultdict(set)
    for file in ctm_files(path):
        for name, channel, start, seconds, word in ctm_rows(file):
            if name in names and word.lower() not in _SILENCES and (spoken := spoken_form(word)):
                words[name].add(TimedWord(start, start + seconds, spoken, channel))
    return {name: sorted(timed) for name, timed in words.items()}


def ctm_rows(file: Path) -> Iterator[tuple[str, str, float, float, str]]:
    """Each line's recording, channel, start, duration and word."""
    for number, line in enumerate(re.split(r"\r*\n|\r", read_text(file)), 1):
        if not (line := line.strip(" \t")) or line.startswith(";;"):
            continue
        if not (found := _LINE.match(line.replace("\xa0", "").replace("\x85", ""))):
            raise InputError(
                f"{file}, line {number}: {line[:80]!r} is not in the CTM format. Each line needs five fields with "
                "spaces between them: a clip's id, a channel, the start and the duration in seconds, and a word."
            )
        yield found[1], found[2], float(found[3].replace(",", ".")), float(found[4].replace(",", ".")), found[5]


def excerpt(timed: Sequence[TimedWord], start: float, seconds: float) -> list[TimedWord]:
    """The words of a clip that is a stretch of a longer recording, timed from its own start."""
    inside = (word for word in timed if start <= (word.start + word.end) / 2 < start + seconds)
    return [TimedWord(word.start - start, word.end - start, word.spoken) for word in inside]


def word_spans(words: Sequence[str], timed: Sequence[TimedWord], duration: float) -> list[Span]:
    """Give a transcript's words the times of the CTM's. Words that differ by more than spelling get a doubt."""
    if timed and timed[-1].start > duration + _SLACK_SECONDS:
        return [Span(0.0, duration, len(words), timeline.PAST_THE_END)]
    ours, theirs = [plain_letters(word) for word in words], [plain_letters(word.spoken) for word in timed]
    spans: list[Span] = []
    matched = 0
    for mine, other in _blocks(ours, theirs):
        before = timed[other.start - 1].end if other.start else 0.0
        after = timed[other.stop].start if other.stop < len(timed) else duration
        found = _spans(words[mine], timed[other], before, max(before, after))
        spans += found
        matched += sum(span.words for span in found if not span.doubt)
    if matched < timeline.LEAST_SHARE_MATCHED * max(min(len(words), len(timed)), 1):
        return [Span(0.0, duration, len(words), timeline.WRONG_TEXT)]
    return with_margins(spans, words)


def _blocks(ours: Sequence[str], theirs: Sequence[str]) -> Iterator[tuple[slice, slice]]:
    """Each pair of equal words, and the stretches between those that differ."""
    mine = other = 0
    for block in Indel.opcodes(ours, theirs).as_matching_blocks():
        if (mine, other) != (block.a, block.b):
            yield slice(mine, block.a), slice(other, block.b)
        for step in range(block.size):
            yield slice(block.a + step, block.a + step + 1), slice(block.b + step, block.b + step + 1)
        mine, other = block.a + block.size, block.b + block.size


def _spans(words: Sequence[str], timed: Sequence[TimedWord], before: float, after: float) -> list[Span]:
    if is_marked(words, range(len(words))):
        return [Span(before, after, len(words), timeline.MARKED)]
    ours, theirs = plain_letters("".join(words)), plain_letters("".join(word.spoken for word in timed))
    start, end = (timed[0].start, timed[-1].end) if timed else (before, after)
    # Tools spell numbers out or skip them, and split or spell words their own way.
    is_number = set(ours) == {DIGIT} and end - start <= 1.5 + len(ours)
    # An aligner writes its unknown-word marker for a word that its lexicon lacks.
    is_unknown = len(words) == len(timed) and set(theirs) == {UNINTELLIGIBLE}
    is_respelled = len(ours) <= _LONGEST_RESPELLING and Indel.normalized_similarity(ours, theirs) >= _SIMILAR
    if is_number or is_unknown or is_respelled:
        return [Span(start, end, len(words))]
    return [Span(before, after, len(words), timeline.UNMATCHED)]
