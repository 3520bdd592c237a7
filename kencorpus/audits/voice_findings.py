"""The findings of a voice check. The model can say that two voices sound alike, but not that they are one person."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from kencorpus.audits.remedies import LISTEN, build_with
from kencorpus.errors import counted, name_some
from kencorpus.reports import Finding
from kencorpus.reports.findings import check_result, not_checked
from kencorpus.voices.comparison import RELIABLE_SECONDS

OVERLAP = "voice_overlap"
MIXED = "mixed_voices"

_NOT_COMPARED = not_checked(
    OVERLAP, "Voices were not compared, so one person with two speaker ids would not be noticed."
)
_DROP = f"To drop the leaking clips, run {build_with('--check-voices --speaker-overlap drop')}."


@dataclass(frozen=True)
class Coverage:
    """How many clips were compared, and how many were not for each reason."""

    compared: int
    unsampled: int
    unusable: int
    gone: int  # held out by an earlier build
    missed_speakers: int  # none of whose clips was compared
    splits: int  # that have compared clips
    sample_size: int
    threshold: float | None
    is_learned: bool

    def describe(self) -> str:
        reasons = {
            f"outside the sample of {self.sample_size:,} for each training speaker": self.unsampled,
            f"shorter than {RELIABLE_SECONDS:g} s or with no audio here": self.unusable,
            "that an earlier build held out, whose audio is gone": self.gone,
        }
        left = [f"{counted(count, 'clip')} {reason}" for reason, count in reasons.items() if count]
        text = f"Compared {counted(self.compared, 'clip')}"
        if self.threshold is not None:
            origin = "learned from the corpus" if self.is_learned else "a fixed value, because there are few speakers"
            text += f", with a similarity threshold of {self.threshold:.2f} ({origin})"
        text += f". These were not compared: {'; '.join(left)}." if left else "."
        if self.missed_speakers:
            text += f" For {counted(self.missed_speakers, 'speaker')}, no clip was compared."
        return text


def voice_overlap(pairs: pl.DataFrame, coverage: Coverage, are_dropped: bool) -> Finding:
    """Counts the speakers who sound like one in a more held-out split. `pairs` has the most similar first."""
    if pairs.is_empty():
        if coverage.splits < 2 or coverage.missed_speakers:
            found = "No overlap was found" if coverage.splits > 1 else "There are no two splits with voices to compare"
            step = f"Add a clip of {RELIABLE_SECONDS:g} s or more for each speaker to the source."
            step = "Put the clips that the earlier build held out back in the source." if coverage.gone else step
            remedy = f"{step} Then run {build_with('--check-voices')}."
            return not_checked(OVERLAP, f"{found}. {coverage.describe()}", remedy if coverage.missed_speakers else "")
        return Finding(
            OVERLAP, "passed", 0, f"No speaker sounds like a speaker in another split. {coverage.describe()}"
        )
    best = pairs.unique(["speaker", "split"], keep="first", maintain_order=True)
    cases = (
        f"{row['speaker']} in {row['split']} sounds like {row['sounds_like']} in {row['its_split']} "
        f"({row['similarity']:.2f})"
        for row in best.iter_rows(named=True)
    )
    outcome = "Dropped" if are_dropped else "Found"
    message = (
        f"{outcome} {counted(best.height, 'speaker')} whose voice is like that of a held-out speaker: "
        f"{name_some(cases, 2)}. {coverage.describe()}"
    )
    different = build_with("--check-voices --different-speakers ID1,ID2")
    remedy = (
        f"To listen to the first pairs, run {LISTEN}. "
        f"If two speakers are different people, run {different}, with their ids in place of ID1 and ID2."
    )
    remedy += "" if are_dropped else f" {_DROP}"
    return Finding(OVERLAP, "warning" if are_dropped else "failed", best.height, message, remedy, pairs)


def with_voice_check(findings: Sequence[Finding], notices: Sequence[Finding]) -> list[Finding]:
    """An audit's findings, given whether voices were compared. If they were, clips need no ids to rule out a leak."""
    checks = [notice for notice in notices if notice.code == OVERLAP]
    if not checks:
        return [*findings, _NOT_COMPARED]
    if any(check.status not in ("passed", "warning") for check in checks):
        return list(findings)
    by_voice = Finding(
        "speaker_overlap", "passed", 0, "No speaker id is in two splits. Clips with no id were compared by voice."
    )
    return [by_voice if (one.code, one.status) == (by_voice.code, "not_checked") else one for one in findings]


def mixed_voices(clips: pl.DataFrame, coverage: Coverage, are_dropped: bool) -> Finding:
    """Counts the speakers who have clips in another voice. A clip with `sounds_like` has a more held-out voice."""
    if not coverage.compared:
        return not_checked(MIXED, coverage.describe())
    speakers = clips["speaker"].unique(maintain_order=True)
    leaks = clips["sounds_like"].count()
    found = (
        f"Found {counted(clips.height, 'clip')} with a voice unlike the other clips of the same speaker id. "
        f"The speakers are: {name_some(speakers, 3)}."
    )
    if leaks:
        outcome = "Dropped" if are_dropped else "Found"
        found += f" {outcome} {counted(leaks, 'clip')} with a voice like that of a held-out speaker."
    sampled = (
        f" Only {coverage.sample_size:,} clips of each training speaker were compared." if coverage.unsampled else ""
    )
    return check_result(
        MIXED,
        clips,
        count=len(speakers),
        found=found + sampled,
        remedy=(
            f"Several people may share one id, or a clip may have the wrong id. To listen to the clips, run {LISTEN}."
            + (f" {_DROP}" if leaks and not are_dropped else "")
        ),
        passed=f"Each speaker's clips sound like one voice.{sampled}",
        status="failed" if leaks and not are_dropped else "warning",
    )
