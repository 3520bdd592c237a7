"""Combines several opinions about one clip into one decision. The order of files and lines makes no difference."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby
from operator import attrgetter

from kencorpus.curation.reviews.file import CORRECT, DROP, KEEP, QUARANTINE, Opinion, one_line, text_hash
from kencorpus.normalizers import Policy, repair_mojibake


@dataclass
class Verdict:
    """`decision` is None if no opinion applies. `corrections` are those that gave `text`, if any did."""

    text: str | None
    decision: str | None = None
    basis: list[Opinion] = field(default_factory=list)
    corrections: list[Opinion] = field(default_factory=list)
    proposals: list[Opinion] = field(default_factory=list)  # corrections whose text is not the one used
    is_conflict: bool = False
    outdated: list[tuple[Opinion, str]] = field(default_factory=list)  # with what has changed
    unused_texts: list[Opinion] = field(default_factory=list)
    notes: list[Opinion] = field(default_factory=list)  # lines with a note or other remarks, and no decision

    @property
    def removes(self) -> bool:
        return self.decision in (QUARANTINE, DROP)


def settle(opinions: Sequence[Opinion], text: str | None, audio_hash: str | None, policy: Policy) -> Verdict:
    """Each round starts from the text that the one before left, and overrules it."""
    verdict = Verdict(text, notes=[opinion for opinion in opinions if not opinion.decision and opinion.has_remarks])
    opinions = [opinion for opinion in opinions if opinion.decision or opinion.text]
    earlier = Verdict(text)
    by_round = attrgetter("round")
    for _, group in groupby(sorted(opinions, key=by_round), by_round):
        same_round = list(group)
        if verdict.proposals and _any_keeps(same_round, earlier.text):
            # Their page came from a build that saw a conflict in what is now an agreement.
            verdict.text = earlier.text
            verdict.corrections = earlier.corrections
        earlier = Verdict(verdict.text, corrections=verdict.corrections)
        if valid := _applicable(verdict, same_round, audio_hash):
            _decide(verdict, valid, policy)
            verdict.outdated.clear()  # the clip has been reviewed as it is now
    if audio_hash:
        _hold_if_objected_to(verdict)
    return verdict


def _hold_if_objected_to(verdict: Verdict) -> None:
    """A rejected clip whose audio was only saved again is still wrong, so it is dropped until its next review."""
    outdated = [opinion for opinion, _ in verdict.outdated if opinion.decision]
    objections = [opinion for opinion in outdated if _objects_to(opinion, verdict.text)]
    if not objections or verdict.removes:
        return
    since = [opinion for opinion in outdated if opinion.round > objections[-1].round]
    if not _any_keeps(since, verdict.text):
        verdict.decision = QUARANTINE
        verdict.basis = objections


def _objects_to(opinion: Opinion, text: str | None) -> bool:
    if opinion.decision == CORRECT:
        return opinion.text != one_line(text) and opinion.text_hash in ("", text_hash(text))
    return opinion.decision in (DROP, QUARANTINE)


def _any_keeps(opinions: list[Opinion], text: str | None) -> bool:
    return any(opinion.decision == KEEP and opinion.text_hash == text_hash(text) for opinion in opinions)


def _applicable(verdict: Verdict, opinions: list[Opinion], audio_hash: str | None) -> list[Opinion]:
    """The opinions that count. The verdict records why the others do not."""
    valid = []
    for opinion in opinions:
        if change := _change_since(opinion, verdict.text, audio_hash):
            verdict.outdated.append((opinion, change))
            continue
        if opinion.decision in (KEEP, "") and opinion.text and _words(opinion.text) != _words(verdict.text):
            verdict.unused_texts.append(opinion)
        if opinion.decision:
            valid.append(opinion)
    return valid


def _change_since(opinion: Opinion, text: str | None, audio_hash: str | None) -> str | None:
    if opinion.audio_hash and opinion.audio_hash != audio_hash:
        return "the audio has changed"
    # Only `keep` is about the text that was shown. The others are about the sound, whatever its text is now.
    if opinion.decision == KEEP and opinion.text_hash and opinion.text_hash != text_hash(text):
        return "the text has changed"
    return None


def _decide(verdict: Verdict, opinions: list[Opinion], policy: Policy) -> None:
    shown = one_line(verdict.text)
    removals = {opinion.decision for opinion in opinions} & {QUARANTINE, DROP}
    rewrites = [opinion for opinion in opinions if opinion.decision == CORRECT and opinion.text != shown]
    texts = {each.text if each.decision == CORRECT else shown for each in opinions if each.decision not in removals}
    verdict.basis = opinions
    verdict.is_conflict = len(removals) + _count_labels(texts, policy) > 1
    if verdict.is_conflict:
        verdict.decision = QUARANTINE
    elif removals:
        verdict.decision = removals.pop()
    elif shown in texts:
        verdict.decision = KEEP
    else:
        verdict.decision = CORRECT
        # The longest has the most punctuation, which another policy may want.
        verdict.text = min(texts, key=lambda text: (-len(text), text))
        verdict.corrections = [opinion for opinion in rewrites if opinion.text == verdict.text]
    unsettled = verdict.proposals if verdict.decision == QUARANTINE else []
    verdict.proposals = [opinion for opinion in (*unsettled, *rewrites) if opinion.text != verdict.text]


def _count_labels(texts: set[str], policy: Policy) -> int:
    # A bundled recipe knows a Python step's answers only for the texts that were used.
    if len(texts) < 2 or not policy.frozen:
        return len(texts)
    return len({(label.text, label.rejected) for label in map(policy.apply, texts)})


def _words(text: str | None) -> list[str]:
    """Roughly as any policy would leave them, since a typed file may repeat each label beside its `keep`."""
    return re.findall(r"\w+", re.sub(r"\[[^\[\]]*\]", " ", one_line(repair_mojibake(text or "")).lower()))
