"""What several opinions about one clip come to. The order of files and lines makes no difference."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby
from operator import attrgetter

from kencorpus.normalizers import repair_mojibake
from kencorpus.reviews.file import CORRECT, DROP, KEEP, QUARANTINE, Opinion, one_line, text_hash


@dataclass
class Verdict:
    """`decision` is None if no opinion applies. `corrections` are those that gave `text`, if any did."""

    text: str | None
    decision: str | None = None
    basis: list[Opinion] = field(default_factory=list)
    corrections: list[Opinion] = field(default_factory=list)
    is_conflict: bool = False
    outdated: list[tuple[Opinion, str]] = field(default_factory=list)  # with what has changed
    unused_texts: list[Opinion] = field(default_factory=list)

    @property
    def removes(self) -> bool:
        return self.decision in (QUARANTINE, DROP)


def settle(opinions: Sequence[Opinion], text: str | None, audio_hash: str | None) -> Verdict:
    """Each round starts from the text that the one before left, and overrules it."""
    verdict, by_round = Verdict(text), attrgetter("round")
    for _, same_round in groupby(sorted(opinions, key=by_round), by_round):
        valid = []
        for opinion in same_round:
            if change := _change_since(opinion, verdict.text, audio_hash):
                verdict.outdated.append((opinion, change))
                continue
            if opinion.decision in (KEEP, "") and opinion.text and _words(opinion.text) != _words(verdict.text):
                verdict.unused_texts.append(opinion)
            if opinion.decision:
                valid.append(opinion)
        if valid:
            _decide(verdict, valid)
            verdict.outdated.clear()  # the clip has been heard as it is now
    return verdict


def _change_since(opinion: Opinion, text: str | None, audio_hash: str | None) -> str | None:
    if opinion.audio_hash and opinion.audio_hash != audio_hash:
        return "the audio has changed"
    # Only `keep` vouches for the text that was shown. The others hold for the sound, whatever its text is now.
    if opinion.decision == KEEP and opinion.text_hash and opinion.text_hash != text_hash(text):
        return "the text has changed"
    return None


def _decide(verdict: Verdict, opinions: list[Opinion]) -> None:
    outcomes = {_outcome(opinion, verdict.text) for opinion in opinions}
    verdict.basis, verdict.is_conflict = opinions, len(outcomes) > 1
    verdict.decision, new_text = (QUARANTINE, "") if verdict.is_conflict else outcomes.pop()
    if new_text:
        verdict.text, verdict.corrections = new_text, opinions


def _outcome(opinion: Opinion, text: str | None) -> tuple[str, str]:
    if opinion.decision != CORRECT:
        return opinion.decision, ""
    return (KEEP, "") if opinion.text == one_line(text) else (CORRECT, opinion.text)


def _words(text: str | None) -> list[str]:
    """Roughly as any policy would leave them, since a typed file may repeat each label beside its `keep`."""
    return re.findall(r"\w+", re.sub(r"\[[^\[\]]*\]", " ", one_line(repair_mojibake(text or "")).lower()))
