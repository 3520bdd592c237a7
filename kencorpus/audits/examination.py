"""Runs every audit over a corpus."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl
from sentencepiece import SentencePieceProcessor

from kencorpus.audits import balance, characters, label_fit, leakage, skew, text
from kencorpus.audits.audio import audio_findings
from kencorpus.audits.by_language import in_each_language
from kencorpus.audits.foreign_text import foreign_text
from kencorpus.audits.overview import overview
from kencorpus.audits.speech import speech_findings
from kencorpus.audits.subject import Subject
from kencorpus.audits.verdicts import unchecked
from kencorpus.errors import name_some
from kencorpus.languages import language_facts
from kencorpus.ledgers.reasons import kind_of
from kencorpus.normalizers import alphabet
from kencorpus.reports import Finding, Report
from kencorpus.reports.harm import harm_rank


def examine(subject: Subject, notices: Sequence[Finding], tokenizer: SentencePieceProcessor | None) -> Report:
    """Every check's finding, and then those `notices` that no check has replaced."""
    inventories = {name: _inventory(part) for name, part in subject.by_language.items()}

    def labels(part: Subject) -> list[Finding]:
        return _label_findings(part, inventories[next(iter(part.by_language))], tokenizer)

    findings = [
        *_leaks(subject),
        *in_each_language(subject, _losses_and_balance),
        *([balance.balance(subject, "language")] if len(inventories) > 1 else []),
        *([text.unread_rows(subject)] if subject.rows["unread"].any() else []),
        text.unusable_text(subject),
        *([text.reviewed_but_out(subject)] if subject.settings.get("reviews") else []),
        *in_each_language(subject, labels),
        *audio_findings(subject),
        *speech_findings(subject.heard),
    ]
    if not any(notice.code == label_fit.CODE for notice in notices):
        findings.append(label_fit.not_listened(subject))
    codes = {finding.code for finding in findings}
    others = (notice for notice in notices if notice.code not in codes)
    worst_first = tuple(sorted([*findings, *others], key=harm_rank))
    return Report("Audit", worst_first, overview(subject, characters.joined(list(inventories.values()))))


def _losses_and_balance(subject: Subject) -> list[Finding]:
    known = [name for name, column in subject.groupings.items() if subject.present[column].is_not_null().any()]
    return [
        skew.hours_lost(subject),
        skew.curation_skew(subject),
        *(balance.balance(subject, name) for name in dict.fromkeys([*balance.SPEAKER_TRAITS, *known])),
        balance.dominant_speakers(subject),
        skew.shard_order_skew(subject),
    ]


def _letters(subject: Subject) -> str | None:
    return subject.policy.alphabet or alphabet(subject.language)


def _inventory(subject: Subject) -> pl.DataFrame:
    return characters.inventory(subject.labelled["text"], _letters(subject))


def _label_findings(
    subject: Subject, inventory: pl.DataFrame, tokenizer: SentencePieceProcessor | None
) -> list[Finding]:
    findings = [
        characters.odd_characters(subject.labelled, inventory, _letters(subject)),
        text.markers(subject),
        text.unknown_markers(subject),
        text.mojibake(subject),
        *([text.tilde_rate(subject)] if language_facts(subject.language).tilde_vowels else []),
        text.loops(subject),
        foreign_text(subject.labelled),
        text.speaking_rate(subject),
        characters.tokenizer_coverage(subject.labelled, tokenizer),
    ]
    if subject.labelled.is_empty():
        return [unchecked(finding.code, "No clip has a usable label.") for finding in findings]
    return findings


def _leaks(subject: Subject) -> list[Finding]:
    labels = subject.labelled.select("id", "split", text="label")
    sentences = [leakage.text_overlap(labels)]
    sentences += [leakage.held_out_text_overlap(labels)] if labels["split"].n_unique() > 2 else []
    return [
        _speaker_overlap(subject),
        leakage.audio_overlap(subject.present),
        _source_split_leak(subject),
        *(_unless_unlabelled(finding, subject) for finding in sentences),
    ]


def _unless_unlabelled(finding: Finding, subject: Subject) -> Finding:
    bare = sorted(set(subject.present["split"].unique()) - set(subject.labelled["split"].unique()))
    if bare and finding.status == "passed":
        return unchecked(finding.code, f"No clip of {name_some(bare)} has a usable label to compare.")
    return finding


def _speaker_overlap(subject: Subject) -> Finding:
    finding = leakage.speaker_overlap(subject.present)
    rule = subject.rules.speaker_overlap
    if finding.status == "failed" and rule == "allow":
        return replace(finding, message=f"{finding.message} The build was told to allow this.")
    if finding.status != "failed" and rule == "refuse":
        # A build is refused for rows that only a cap or a sample keeps out, so its report must show those too.
        own_rules = [rule["reason"] for rule in subject.settings.get("drop", [])]
        removed = subject.entries.filter(pl.col("reason").is_in(own_rules))["id"]
        only_out_of_scope = (kind_of(pl.col("loss")) == "scope") & ~pl.col("id").is_in(removed.implode())
        wider = leakage.speaker_overlap(subject.rows.filter(pl.col("present") | only_out_of_scope))
        return wider if wider.status == "failed" else finding
    return finding


def _source_split_leak(subject: Subject) -> Finding:
    """A row that was moved on record is where it should be. Until it is labelled, a row sits where its file says."""
    moves = subject.entries.filter(pl.col("action") == "move").unique("id", keep="last").select("id", moved_to="after")
    rows = subject.present.select("id", "split", "file_split", "source_split", "source_file")
    rows = rows.join(moves, on="id", how="left", maintain_order="left")
    # Where it varies within a list, `file_split` comes from the audio's folders, which no loader goes by.
    is_of_the_file = (pl.col("file_split").n_unique().over("source_file") == 1) & (subject.stage != "labelled")
    place = pl.coalesce(pl.when(is_of_the_file).then("file_split"), "split")
    finding = leakage.source_split_leak(
        rows.with_columns(split=place, source_split=pl.coalesce("moved_to", "source_split"))
    )
    if finding.status == "passed" and moves.height:
        return replace(finding, message="Rows were moved to other splits on record, and each is in its new one.")
    return finding
