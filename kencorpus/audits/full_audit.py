"""Runs every audit over a corpus.

The figures that a report charts.
"""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl
from sentencepiece import SentencePieceProcessor

from kencorpus.audits import balance, label_fit, leakage, skew, text
from kencorpus.audits import text as characters
from kencorpus.audits.audio import audio_findings, speech_findings
from kencorpus.audits.balance import breakdown
from kencorpus.audits.by_language import in_each_language
from kencorpus.audits.foreign_text import foreign_text
from kencorpus.audits.subject import Subject, known_seconds, seconds
from kencorpus.errors import counted, name_some
from kencorpus.languages import language_facts
from kencorpus.ledgers.decisions import kind_of, meaning
from kencorpus.ledgers.schema import UNKNOWN_LANGUAGE, held_out_rank
from kencorpus.normalizers import alphabet
from kencorpus.reports import Finding, Report
from kencorpus.reports.findings import unchecked
from kencorpus.reports.overview import Overview
from kencorpus.reports.terminal import spoken_length
from kencorpus.reports.verdict import harm_rank

_BIN_SECONDS = (0.05, 0.1, 0.25, 0.5, 1, 2, 2.5, 5, 10, 20, 60, 300, 3600)
_MOST_BINS = 40


def overview(subject: Subject, characters: pl.DataFrame) -> Overview:
    known = {name: column for name, column in subject.groupings.items() if subject.rows[column].is_not_null().any()}
    return Overview(
        description=_describe(subject),
        is_timed=subject.is_timed,
        losses_are_timed=subject.losses_are_timed,
        lacks_audio=subject.is_text_only,
        is_forecast=subject.is_forecast or subject.stage == "raw",
        splits=_splits(subject.present),
        fates=_fates(subject.fates),
        kept_by={
            name: _kept_by(subject.fates, known[name]) for name in ("language", "type", "dialect") if name in known
        },
        balance={name: breakdown(subject.present, column) for name, column in known.items()},
        durations=_durations(subject.fates),
        cap=subject.rules.to_dict()["max_duration"],
        characters=characters,
    )


def _describe(subject: Subject) -> str:
    rows = subject.present
    speakers = rows["speaker"].drop_nulls().n_unique()
    languages = [name.capitalize() for name in subject.by_language if name != UNKNOWN_LANGUAGE]
    parts = [
        counted(rows.height, "clip"),
        _length(subject),
        f"of {name_some(languages, 10)}" if languages else "",
        f"from {counted(speakers, 'speaker')}" if speakers else "",
    ]
    labels = {
        "raw": f"Text is judged as {subject.policies.name} would label it.",
        "labelled": f"Text is labelled by {subject.policies.name}.",
        "final": "Text is judged as it stands.",
    }[subject.stage]
    alone = " All are in one split." if rows["split"].n_unique() == 1 else ""
    return f"{' '.join(filter(None, parts))}.{alone} {labels}"


def _length(subject: Subject) -> str:
    rows = subject.present
    if not (timed := rows["seconds"].count()):
        return ""
    length = spoken_length(rows.select(seconds()).item()) + (", as listed" if subject.is_text_only else "")
    return f"({length})" if timed == rows.height else f"({length} in the {timed:,} of known length)"


def _splits(rows: pl.DataFrame) -> pl.DataFrame:
    totals = rows.group_by("split").agg(*_sizes(), speakers=pl.col("speaker").drop_nulls().n_unique())
    return totals.sort(held_out_rank(pl.col("split")), "split")


def _sizes() -> list[pl.Expr]:
    return [known_seconds(), pl.len().alias("clips"), pl.col("seconds").null_count().alias("untimed")]


def _fates(rows: pl.DataFrame) -> pl.DataFrame:
    """What is kept, by split, and then what is lost, by reason."""
    is_kept = pl.col("loss").is_null()
    kind = pl.when(is_kept).then(pl.lit("kept")).otherwise(kind_of(pl.col("loss")))
    fates = rows.group_by(kind=kind, name=pl.coalesce("loss", "split"))
    totals = fates.agg(pl.col("weight").sum(), *_sizes())
    is_lost = pl.col("kind") != "kept"
    order = pl.when(is_lost).then(-pl.col("weight")).otherwise(held_out_rank(pl.col("name")))
    totals = totals.sort(is_lost, order, "name")
    meanings = pl.Series([meaning(name) for name in totals["name"]], dtype=pl.String)
    return totals.with_columns(meaning=pl.when(is_lost).then(meanings))


def _kept_by(rows: pl.DataFrame, column: str) -> pl.DataFrame:
    kept = pl.col("weight").filter(pl.col("loss").is_null()).sum()
    totals = rows.group_by(value=column).agg(pl.col("weight").sum(), clips=pl.len(), kept=kept)
    return totals.sort(-pl.col("weight"), "value", nulls_last=True)


def _durations(rows: pl.DataFrame) -> pl.DataFrame:
    """The `kept` and `lost` seconds, and the `clips`, in each range of durations. The last range is open."""
    rows = rows.select("seconds", "loss").filter(pl.col("seconds") > 0)
    # One clip of an hour must not squeeze all others into the first bar.
    longest = rows.select(pl.col("seconds").quantile(0.999, "higher")).item() or 0
    width = next(width for width in _BIN_SECONDS if longest < width * _MOST_BINS)
    count = int(longest // width) + 1 if rows.height else 0
    number = (pl.col("seconds") // width).cast(pl.Int64).clip(0, max(count - 1, 0))
    part = pl.when(pl.col("loss").is_null()).then(pl.lit("kept")).otherwise(pl.lit("lost"))
    totals = rows.group_by(number=number, part=part).agg(seconds(), clips=pl.len())
    sides = {side: pl.col("seconds").filter(pl.col("part") == side).sum() for side in ("kept", "lost")}
    totals = totals.group_by("number").agg(pl.col("clips").sum(), **sides)
    bins = pl.select(number=pl.int_range(count)).join(totals, on="number", how="left").fill_null(0).sort("number")
    return bins.select("clips", "kept", "lost", start=pl.col("number") * width, end=(pl.col("number") + 1) * width)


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
        *([text.reviewed_but_out(subject)] if subject.settings.reviews else []),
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
        own_rules = [rule.qualified_reason for rule in subject.settings.drop]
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
