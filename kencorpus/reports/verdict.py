"""What a report says first: whether the corpus is safe to train on, what was not ruled out, and the next step."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import polars as pl

from kencorpus.errors import counted, name_some, shell_quote
from kencorpus.reports.findings import Finding, Status, not_checked
from kencorpus.reports.overview import Overview

# Each group maps a code to what a verdict says when that check finds something.
_LEAKS = {
    "speaker_overlap": "the splits share speakers",
    "voice_overlap": "some speakers sound like held-out ones",
    "audio_overlap": "some recordings are in two splits",
    "history": "some audio was held out or withdrawn in an earlier build",
    "source_split_leak": "some rows that the source holds out are in train or validation",
    "split_speakers": "the splits may share speakers",
    "moved_splits": "some rows have changed split since the last build",
    "mixed_voices": "some clips do not sound like their speaker",
    "text_overlap": "some held-out sentences are also in train",
    "held_out_text_overlap": "the held-out splits share sentences",
}
_UNUSABLE_ROWS = {
    "tokenizer_coverage": "the tokenizer lacks characters that the labels use",
    "audio_faults": "{clips} with no usable audio",
    "unusable_text": "{clips} with no usable label",
    "returned_rows": "some clips that your rules dropped earlier are now kept",
    "unread_rows": "some rows of the source could not be read as clips",
}
_ERROR_RATE = "label_error_rate"
_WRONG_LABELS = {
    _ERROR_RATE: "a random review found many transcripts wrong",
    "shifted_labels": "some transcripts belong to other clips",
    "label_fit": "some transcripts do not fit their audio",
    "aligner": "an aligner could not be learned from the transcripts",
    "no_speech": "some clips contain no speech",
    "conflicting_labels": "some recordings have two different transcripts",
    "speaking_rate": "some transcripts are too long or short for their audio",
    "loops": "some transcripts repeat themselves",
    "mojibake": "some transcripts are in the wrong encoding",
    "markers": "some labels contain annotation markers",
    "unknown_markers": "some labels may contain annotation markers",
    "tilde_rate": "some transcripts lack their tildes",
    "missing_tildes": "some transcripts lack their tildes",
    "lost_letter": "some transcripts have lost letters",
}

_LABELS_NOT_CHECKED = "label_fit, when it was not checked"
# These run only on request. Without them a corpus is not called safe, but it is not called doubtful either.
_ON_REQUEST = ("label_fit", "voice_overlap")
# Good corpora raise a few of these too, so they do not decide a verdict.
_HINTS = ("suspect_words", "characters", "unseen_characters", "foreign_text", "mostly_silent")
_MISREAD_SOURCE = (
    *("split_against_file", "rows_without_split", "speaker_conflict", "no_header"),
    *("file_encoding", "unused_times", "unjoinable_csv", "malformed_csv_line", "listed_durations"),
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

# Warnings that the source, a review or the history may not have been applied as the user meant.
_ABOUT_THE_INPUT = (
    {*_MISREAD_SOURCE, *_LOST_ROWS, *_AS_ASKED, _UNLISTED, "moved_splits", "returned_rows", "unread_rows"}
) - {"hours_lost", "prompt_cost"}

_PHRASES = _LEAKS | _UNUSABLE_ROWS | _WRONG_LABELS
# What may still be wrong when one of these checks could not run.
_NOT_RULED_OUT = {
    "speaker_overlap": "speakers in two splits",
    "voice_overlap": "one voice in two splits",
    "audio_overlap": "recordings in two splits",
    "text_overlap": "sentences in two splits",
    "audio_faults": "faults in the audio",
    "label_fit": "wrong transcripts",
}
_OUTSIDE_LEAK = "a leak into a test set that is kept elsewhere"
_BUILD = "kencorpus build SOURCE -o OUT"
_BUILD_REMEDY = f"Fix or fetch what you can. To drop the rest and record why, run `{_BUILD}`."
_LABEL_CHECK_NEEDS = "The label check needs the `align` extra."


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
    no_audio = [one for one in findings if one.code == "audio_faults" and overview.lacks_audio]
    failed = [one for one in failed if one not in no_audio]
    # A skipped check with no remedy is only named among what was not ruled out.
    listed = (one for one in skipped if one not in no_audio and (one.remedy or one.code not in _ON_REQUEST))
    others = sorted((*warned, *listed), key=severity_rank)
    # People spent hours on this figure, so it is shown even if it is low.
    measured = [one for one in findings if one.code == _ERROR_RATE and one.status != "warning" and one.evidence.height]
    problems = (*no_audio, *failed, *others, *measured)

    by_code = {one.code: one for one in findings}
    headline, tone, causes = _serious_fault(problems, overview) or _no_serious_fault(by_code, overview)
    not_ruled_out = [_NOT_RULED_OUT[one.code] for one in skipped if one.code != "label_fit"]
    if _unchecked_labels(by_code.get("label_fit"), overview) and not any(one.code == _ERROR_RATE for one in warned):
        not_ruled_out.insert(0, _NOT_RULED_OUT["label_fit"])
    if overview.splits.height == 1:
        not_ruled_out.append(_OUTSIDE_LEAK)
    return Verdict(headline, tone, problems, tuple(not_ruled_out), _lead_finding([*causes, *problems]))


def severity_rank(finding: Finding) -> int:
    """A sort key that puts the most severe finding first."""
    if finding.code in _ON_REQUEST and finding.status == "not_checked":
        return _SEVERITY_ORDER.index(_LABELS_NOT_CHECKED)
    name = "_balance" if finding.code.endswith("_balance") else finding.code
    return _SEVERITY_ORDER.index(name if name in _SEVERITY_ORDER else _UNLISTED)


def is_about_the_input(finding: Finding) -> bool:
    """Whether a finding warns that something may have been misread or left out. No summary may hide those."""
    return finding.status == "warning" and _SEVERITY_ORDER[severity_rank(finding)] in _ABOUT_THE_INPUT


def _lead_finding(findings: list[Finding]) -> Finding | None:
    lead = next((one for one in findings if one.remedy), None)
    if lead and lead.status == "warning" and lead.code in ("audio_faults", "unusable_text", "unread_rows"):
        return replace(lead, remedy=_BUILD_REMEDY)
    return lead


class _Headline(NamedTuple):
    text: str
    tone: Status
    causes: list[Finding]


def _serious_fault(problems: tuple[Finding, ...], overview: Overview) -> _Headline | None:
    no_audio = [one for one in problems if one.code == "audio_faults" and overview.lacks_audio]
    failed = [one for one in problems if one.status == "failed" and one not in no_audio]
    warned = [one for one in problems if one.status == "warning"]
    unusable = [one for one in warned if one.code in _UNUSABLE_ROWS][:1]
    skipped = [one for one in problems if one.status == "not_checked" and one.code not in _ON_REQUEST]
    possible_leaks = [one for one in skipped if one.code in _LEAKS]
    possible_leaks += [one for one in warned if one.code in ("split_speakers", "source_split_leak")]
    leak = [_phrase(one) for one in failed][:2] or ["a leak was not ruled out"] * bool(possible_leaks)
    # Whatever else comes first, the headline also mentions labels that are known to be wrong.
    kept_wrong = _kept_wrong_labels(warned, overview)
    mostly_wrong = [one for one in warned if _most_labels_are_flagged(one)]
    widespread = [*mostly_wrong, *(one for one in warned if one.code == _ERROR_RATE)]
    wrong = [*map(_phrase, widespread), *(one.message for one in kept_wrong)]

    def headline(opening: str, reasons: list[str], tone: Status, causes: list[Finding]) -> _Headline:
        return _Headline(f"{opening}: {', and '.join(dict.fromkeys([*reasons, *wrong]))}", tone, causes)

    if no_audio:
        return headline("Nothing to train on", ["none of the audio is here", *leak[:1]], "failed", no_audio)
    if not overview.kept_clips:
        return headline("Nothing to train on", ["a build would drop every clip"], "failed", [*failed, *unusable])
    if all_lost := [one for one in failed if one.code == "hours_lost"]:
        return headline("Nothing to train on", ["no training clip would be kept"], "failed", all_lost)
    if failed:
        return headline("Not safe to train on", leak, "failed", failed)
    if unusable:
        return headline("Not ready to train on", [_phrase(unusable[0]), *leak], "warning", unusable)
    if possible_leaks or mostly_wrong:
        return headline("Not known to be safe to train on", leak, "warning", [*possible_leaks, *mostly_wrong])
    if serious := [one for one in warned if one.code in _PHRASES]:
        is_said_better = kept_wrong and serious[0].code == "label_fit"
        reasons = [] if is_said_better else [_phrase(serious[0])]
        return headline("Train with care", reasons, "warning", [*kept_wrong, *serious])
    return None


def _most_labels_are_flagged(finding: Finding) -> bool:
    """The evidence of the label check has a row for every clip that was checked."""
    return finding.code == "label_fit" and finding.count > finding.evidence.height / 2 > 0


def _kept_wrong_labels(warned: list[Finding], overview: Overview) -> list[Finding]:
    """The label check drops nothing from test, so wrong labels stay there until a person has reviewed them."""
    scores = next((one.evidence for one in warned if one.code == "label_fit"), pl.DataFrame())
    if "certain" not in scores.columns or overview.kept.is_empty():
        return []
    certain = scores.filter("certain")["id"].implode()
    kept = overview.kept.filter(pl.col("id").is_in(certain), "is_flagged", ~pl.col("is_reviewed"))
    if kept.is_empty():
        return []
    splits = kept["split"].unique().sort()
    clips = f"{counted(kept.height, 'clip')} with a clearly wrong transcript"
    message = f"{clips} {'was' if kept.height == 1 else 'were'} kept in {name_some(splits)}"
    only = f" --split {shell_quote(splits[0])}" if len(splits) == 1 else ""
    remedy = (
        "Ask a speaker of the language to check the flagged clips. "
        f"To make a review page for them, run `kencorpus review OUT -o FOLDER --pick flagged{only}`."
    )
    return [Finding("label_fit", "warning", kept.height, message, remedy)]


def _no_serious_fault(findings: dict[str, Finding], overview: Overview) -> _Headline:
    """A corpus is called safe only if all its labels were compared with the audio, and its voices across splits."""
    unchecked = _unchecked_labels(findings.get("label_fit"), overview)
    labels = "the labels" if unchecked >= overview.kept_clips else f"the labels of {counted(unchecked, 'clip')}"
    check_labels = f"To check the labels, run `{_BUILD} --check-labels`. {_LABEL_CHECK_NEEDS}"
    voices = findings.get("voice_overlap")
    # The voice check always reports on mixed voices too, even if it could not compare every speaker.
    was_run = voices is not None and "mixed_voices" in findings

    def so_far(gap: str, code: str, remedy: str) -> _Headline:
        step = not_checked(code, "", remedy)
        return _Headline(f"No serious fault was found so far, but {gap}", "not_checked", [step])

    if overview.splits.height < 2:
        gap = "there is only one split, so leaks were not checked"
        if unchecked:
            return so_far(f"{labels} were not checked, and {gap}", "label_fit", check_labels)
        resplit = f"To make validation and test sets and check them, run `{_BUILD} --resplit --check-voices`."
        return so_far(gap, "voice_overlap", resplit if overview.splits["split"].to_list() == ["train"] else "")
    if voices and voices.status != "not_checked":
        if unchecked:
            return so_far(f"{labels} were not checked", "label_fit", check_labels)
        has_warnings = any(one.status == "warning" for one in findings.values())
        safe = "Safe to train on: the labels and the voices were checked, and no serious fault was found"
        return _Headline(safe, "warning" if has_warnings else "passed", [])
    if voices and was_run:
        if unchecked:
            return so_far(f"{labels} and some voices were not checked", "label_fit", check_labels)
        return so_far("some voices could not be checked", "voice_overlap", voices.remedy)
    if unchecked:
        both = f"To check both, run `{_BUILD} --check-labels --check-voices`. {_LABEL_CHECK_NEEDS}"
        return so_far(f"{labels} and the voices were not checked", "label_fit", both)
    check_voices = f"To check that no voice is in two splits, run `{_BUILD} --check-voices`."
    return so_far("the voices were not checked", "voice_overlap", check_voices)


def _unchecked_labels(check: Finding | None, overview: Overview) -> int:
    """Clips that were added after a label check, by hand or by joining corpora, are not covered by it."""
    if check is None or check.status == "not_checked":
        return max(overview.kept_clips, 1)
    if "id" not in check.evidence.columns or overview.kept.is_empty():
        return 0
    is_checked = pl.col("id").is_in(check.evidence["id"].implode()) | pl.col("is_reviewed")
    return overview.kept.filter("has_words", ~is_checked).height


def _phrase(finding: Finding) -> str:
    if _most_labels_are_flagged(finding):
        return "most transcripts do not fit their audio"
    phrase = _PHRASES.get(finding.code, f"the check {finding.code} failed")
    return phrase.replace("{clips}", f"it has {counted(finding.count, 'clip')}")
