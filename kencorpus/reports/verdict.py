"""What a report says first: whether the corpus is safe to train on, what was not ruled out, and the next step."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from kencorpus.errors import counted
from kencorpus.reports.findings import Finding, Status
from kencorpus.reports.overview import Overview

# Each group maps a code to what a verdict says when that check finds something.
_LEAKS = {
    "speaker_overlap": "the splits share speakers",
    "voice_overlap": "some speakers sound like held-out ones",
    "audio_overlap": "some recordings are in two splits",
    "history": "some audio was held out or withdrawn before",
    "source_split_leak": "some rows are less held out than their source says",
    "split_speakers": "a leak of speakers was not ruled out",
    "moved_splits": "rows have changed split since the last build",
    "mixed_voices": "some clips sound unlike their speaker",
    "text_overlap": "some held-out sentences are also in train",
    "held_out_text_overlap": "the held-out splits share sentences",
}
_UNUSABLE_ROWS = {
    "tokenizer_coverage": "the tokenizer cannot write the labels",
    "audio_faults": "{clips} with no usable audio",
    "unusable_text": "{clips} with no usable label",
    "returned_rows": "some clips that your rules dropped are back",
    "unread_rows": "some lines give no clip",
}
_ERROR_RATE = "label_error_rate"
_WRONG_LABELS = {
    _ERROR_RATE: "a random review found many transcripts wrong",
    "shifted_labels": "some transcripts belong to other clips",
    "label_fit": "some transcripts do not fit their audio",
    "no_speech": "some clips hold no speech",
    "conflicting_labels": "some recordings have two transcripts",
    "speaking_rate": "some transcripts are too long or short for their audio",
    "loops": "some transcripts repeat themselves",
    "mojibake": "some transcripts are in the wrong encoding",
    "markers": "some labels hold markers",
    "unknown_markers": "some labels may hold markers",
    "tilde_rate": "some transcripts lack their tildes",
    "missing_tildes": "some transcripts lack their tildes",
    "lost_letter": "some transcripts have lost letters",
}

_LABELS_NOT_CHECKED = "label_fit, when it was not checked"
# These run only on request, so their absence does not make a corpus doubtful.
_ON_REQUEST = ("label_fit", "voice_overlap")
# Good corpora raise a few of these too, so they do not decide a verdict.
_HINTS = ("suspect_words", "characters", "unseen_characters", "foreign_text", "mostly_silent")
_MISREAD_SOURCE = (
    *("split_against_file", "rows_without_split", "speaker_conflict", "no_header"),
    *("file_encoding", "unused_times", "unjoinable_csv", "malformed_csv_line", "listed_durations", "aligner"),
)
_LOST_ROWS = (
    *("missing_shards", "hours_lost", "review_applied", "review_left_out", "segment_coverage", "kaldi_pipeline"),
    *("prompt_cost", "outside_splits", "unlisted_audio", "csv_row_without_clip"),
)
_UNLISTED = "any other code"
_POOR_SOUND = ("sound_by_speaker", "narrow_band", "sample_rates", "channels", "low_level", "clipping")
_SKEW = (
    "curation_skew",
    "dominant_speakers",
    "few_voices",
    "speaker_cap",
    "split_targets",
    "_balance",
    "shard_order_skew",
)
_AS_ASKED = ("kept_splits", "sample_size", "shards_sampled", "other_languages", "other_lists", "unvalidated_clips")

# Pages, terminals and JSON all list findings in this order.
_SEVERITY_ORDER = (
    *(*_LEAKS, *_UNUSABLE_ROWS, *_WRONG_LABELS, _LABELS_NOT_CHECKED, *_HINTS),
    *(*_MISREAD_SOURCE, *_LOST_ROWS, _UNLISTED, *_POOR_SOUND, *_SKEW, *_AS_ASKED),
)

_PHRASES = _LEAKS | _UNUSABLE_ROWS | _WRONG_LABELS
# What may still be wrong when one of these checks could not run.
_NOT_RULED_OUT = {
    "speaker_overlap": "speakers in two splits",
    "voice_overlap": "one voice in two splits (see --check-voices)",
    "audio_overlap": "recordings in two splits",
    "text_overlap": "sentences in two splits",
    "audio_faults": "faults in the audio",
    "label_fit": "wrong transcripts",
}
_OUTSIDE_LEAK = "a leak into a test set that is kept elsewhere"
_BUILD_REMEDY = "Mend or fetch what you can. `kencorpus build SOURCE -o OUT` leaves out the rest, on record."


@dataclass(frozen=True)
class Verdict:
    """`problems` are the findings to show in full, worst first. The remedy of `lead` is the next step."""

    headline: str
    tone: Status
    problems: tuple[Finding, ...]
    not_ruled_out: tuple[str, ...] = ()
    lead: Finding | None = None


def make_verdict(findings: Sequence[Finding], overview: Overview) -> Verdict:
    failed = [one for one in findings if one.status == "failed"]
    warned = [one for one in findings if one.status == "warning"]
    skipped = [one for one in findings if one.status == "not_checked" and one.code in _NOT_RULED_OUT]
    if overview.splits.height < 2:
        skipped = [one for one in skipped if one.code not in _LEAKS]
    no_audio = [one for one in skipped if one.code == "audio_faults" and overview.lacks_audio]
    # A skipped check with no remedy is only named among what was not ruled out.
    listed = (one for one in skipped if one not in no_audio and (one.remedy or one.code not in _ON_REQUEST))
    others = sorted((*warned, *listed), key=severity_rank)
    # People spent hours on this figure, so it is shown even if it is low.
    measured = [one for one in findings if one.code == _ERROR_RATE and one.status != "warning" and one.evidence.height]
    problems = (*no_audio, *failed, *others, *measured)
    headline, tone, causes = _headline(problems, overview.kept_clips, bool(no_audio))
    if any(one.code == _ERROR_RATE for one in warned):
        skipped = [one for one in skipped if one.code != "label_fit"]
    not_ruled_out = [_NOT_RULED_OUT[one.code] for one in skipped]
    if overview.splits.height == 1:
        not_ruled_out.append(_OUTSIDE_LEAK)
    return Verdict(headline, tone, problems, tuple(not_ruled_out), _lead_finding([*causes, *problems]))


def severity_rank(finding: Finding) -> int:
    """A sort key that puts the most severe finding first."""
    if finding.code in _ON_REQUEST and finding.status == "not_checked":
        return _SEVERITY_ORDER.index(_LABELS_NOT_CHECKED)
    name = "_balance" if finding.code.endswith("_balance") else finding.code
    return _SEVERITY_ORDER.index(name if name in _SEVERITY_ORDER else _UNLISTED)


def _lead_finding(findings: list[Finding]) -> Finding | None:
    lead = next((one for one in findings if one.remedy), None)
    if lead and lead.status == "warning" and lead.code in _UNUSABLE_ROWS:
        return replace(lead, remedy=_BUILD_REMEDY)
    return lead


def _headline(problems: tuple[Finding, ...], kept_clips: int, lacks_audio: bool) -> tuple[str, Status, list[Finding]]:
    """The headline, its tone and the findings that caused it."""
    failed = [one for one in problems if one.status == "failed"]
    warned = [one for one in problems if one.status == "warning"]
    unusable = [one for one in warned if one.code in _UNUSABLE_ROWS][:1]
    skipped = [one for one in problems if one.status == "not_checked" and one.code not in _ON_REQUEST]
    possible_leaks = [one for one in skipped if one.code in _LEAKS]
    possible_leaks += [one for one in warned if one.code in ("split_speakers", "source_split_leak")]
    leak = [_phrase(one) for one in failed] or ["a leak was not ruled out"] * bool(possible_leaks)
    # Whatever else comes first, the headline also tells of labels that people heard to be wrong.
    high_rate = [_phrase(one) for one in warned if one.code == _ERROR_RATE]
    if lacks_audio:
        return _sentence("Nothing to train on", "none of the audio is here", *leak), "failed", []
    if failed:
        return _sentence("Not safe to train on", *leak, *high_rate), "failed", failed
    if not kept_clips:
        return "Nothing to train on: a build keeps no clip", "failed", unusable
    if unusable:
        return _sentence("Not ready to train on", _phrase(unusable[0]), *leak, *high_rate), "warning", unusable
    if possible_leaks:
        return _sentence("Not known to be safe to train on", *leak, *high_rate), "warning", possible_leaks
    if serious := [one for one in warned if one.code in _PHRASES]:
        return _sentence("Train with care", _phrase(serious[0]), *high_rate), "warning", serious
    return "Safe to train on, as far as was checked", "warning" if warned else "passed", []


def _phrase(finding: Finding) -> str:
    phrase = _PHRASES.get(finding.code, f"{finding.code} failed")
    return phrase.replace("{clips}", f"it has {counted(finding.count, 'clip')}")


def _sentence(opening: str, *reasons: str) -> str:
    return f"{opening}: {', and '.join(list(dict.fromkeys(reasons))[:2])}"
