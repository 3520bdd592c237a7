"""What a report says first: whether the corpus is safe to train on, what was not ruled out, and the next step."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from kencorpus.errors import counted
from kencorpus.reports.findings import Finding, Status
from kencorpus.reports.harm import LEAKS, UNUSABLE_ROWS, WRONG_SUPERVISION, harm_rank
from kencorpus.reports.overview import Overview

_PHRASES = LEAKS | UNUSABLE_ROWS | WRONG_SUPERVISION
# What may still be wrong when one of these checks could not run.
_DOUBTS = {
    "speaker_overlap": "speakers in two splits",
    "audio_overlap": "recordings in two splits",
    "text_overlap": "sentences in two splits",
    "audio_faults": "faults in the audio",
    "label_fit": "wrong transcripts",
}
_OUTSIDE_LEAK = "a leak into a test set that is kept elsewhere"
_BUILD = "Mend or fetch what you can. `kencorpus build SOURCE -o OUT` leaves out the rest, on record."


@dataclass(frozen=True)
class Verdict:
    """`problems` are the findings to tell in full, worst first. The remedy of `lead` is the next step."""

    headline: str
    tone: Status
    problems: tuple[Finding, ...]
    not_ruled_out: tuple[str, ...] = ()
    lead: Finding | None = None


def judge(findings: Sequence[Finding], overview: Overview) -> Verdict:
    failed = [one for one in findings if one.status == "failed"]
    warned = [one for one in findings if one.status == "warning"]
    doubts = [one for one in findings if one.status == "not_checked" and one.code in _DOUBTS]
    if overview.splits.height < 2:
        doubts = [one for one in doubts if one.code not in LEAKS]
    absence = [one for one in doubts if one.code == "audio_faults" and overview.lacks_audio]
    others = sorted((one for one in (*warned, *doubts) if one not in absence), key=harm_rank)
    problems = (*absence, *failed, *others)
    headline, tone, causes = _of_corpus(problems, overview.kept_clips, bool(absence))
    not_ruled_out = [_DOUBTS[one.code] for one in doubts]
    if overview.splits.height == 1:
        not_ruled_out.append(_OUTSIDE_LEAK)
    return Verdict(headline, tone, problems, tuple(not_ruled_out), _lead([*causes, *problems]))


def _lead(findings: list[Finding]) -> Finding | None:
    lead = next((one for one in findings if one.remedy), None)
    if lead and lead.status == "warning" and lead.code in UNUSABLE_ROWS:
        return replace(lead, remedy=_BUILD)
    return lead


def _of_corpus(problems: tuple[Finding, ...], kept_clips: int, lacks_audio: bool) -> tuple[str, Status, list[Finding]]:
    """The headline, its tone and the findings that it rests on."""
    failed = [one for one in problems if one.status == "failed"]
    warned = [one for one in problems if one.status == "warning"]
    unusable = [one for one in warned if one.code in UNUSABLE_ROWS][:1]
    unchecked = [one for one in problems if one.code in LEAKS and one.status == "not_checked"]
    unchecked += [one for one in warned if one.code in ("split_speakers", "source_split_leak")]
    leak = [_phrase(one) for one in failed] or ["a leak was not ruled out"] * bool(unchecked)
    if lacks_audio:
        return _sentence("Nothing to train on", "none of the audio is here", *leak), "failed", []
    if failed:
        return _sentence("Not safe to train on", *leak), "failed", failed
    if not kept_clips:
        return "Nothing to train on: a build keeps no clip", "failed", unusable
    if unusable:
        return _sentence("Not ready to train on", _phrase(unusable[0]), *leak), "warning", unusable
    if unchecked:
        return _sentence("Not known to be safe to train on", *leak), "warning", unchecked
    if grave := [one for one in warned if one.code in _PHRASES]:
        return _sentence("Train with care", _phrase(grave[0])), "warning", grave
    return "Safe to train on, as far as was checked", "warning" if warned else "passed", []


def _phrase(finding: Finding) -> str:
    phrase = _PHRASES.get(finding.code, f"{finding.code} failed")
    return phrase.replace("{clips}", f"it has {counted(finding.count, 'clip')}")


def _sentence(opening: str, *reasons: str) -> str:
    return f"{opening}: {', and '.join(reasons[:2])}"
