"""Runs every check over a corpus, and computes the figures that the report's charts show."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

import polars as pl
from sentencepiece import SentencePieceProcessor

from kencorpus.audits import balance, label_fit, leakage, text
from kencorpus.audits.audio import audio_findings
from kencorpus.audits.audit_data import AuditData, known_seconds, seconds
from kencorpus.audits.foreign_text import foreign_text
from kencorpus.audits.kept_clips import kept_clips
from kencorpus.audits.voice_findings import with_voice_check
from kencorpus.errors import counted, name_some
from kencorpus.ledgers.decisions import Rank, kind_of, meaning, rank_of
from kencorpus.ledgers.schema import TRAIN, UNKNOWN_LANGUAGE, held_out_rank
from kencorpus.normalizers import alphabet
from kencorpus.reports import Finding, Report
from kencorpus.reports.findings import STYLES, merge_by_language, not_checked
from kencorpus.reports.overview import Overview
from kencorpus.reports.terminal import format_duration
from kencorpus.reports.verdict import severity_rank

_BIN_SECONDS = (0.05, 0.1, 0.25, 0.5, 1, 2, 2.5, 5, 10, 20, 60, 300, 3600)
_MOST_BINS = 40
_NEEDS_AUDIO = re.compile(r"`kencorpus (?:build|review|why) ")
_FIX_THE_SOURCE = "Fix the cause of these drops in the source, and then run `kencorpus audit SOURCE`."
_FIXED_BY_A_POLICY = ("markers", "unknown_markers", "characters", "tokenizer_coverage")


def run_audit(data: AuditData, notices: Sequence[Finding], tokenizer: SentencePieceProcessor | None) -> Report:
    """Every check's finding, and then those `notices` that no check has replaced."""
    inventories = _inventories(data)
    findings = [
        *_leaks(data),
        *_in_each_language(data, _losses_and_balance),
        *([balance.balance(data, "language")] if len(inventories) > 1 else []),
        *([text.unread_rows(data)] if data.rows["unread"].any() else []),
        text.unusable_text(data),
        *([text.reviewed_but_out(data)] if data.settings.reviews else []),
        *_in_each_language(data, lambda part: _label_findings(part, inventories, tokenizer)),
        *text.unseen_characters(data.labelled.filter(pl.col("loss").is_null())),
        *audio_findings(data),
    ]
    if not any(notice.code == label_fit.CODE for notice in notices):
        findings.append(label_fit.not_checked_yet(data))
    findings = with_voice_check(findings, notices)
    codes = {finding.code for finding in findings}
    others = (notice for notice in notices if notice.code not in codes)
    findings = [_failing_if_nothing_is_kept(finding, data) for finding in (*findings, *others)]
    if data.decoded.is_empty() and data.present.height:
        findings = [_without_audio(finding) for finding in findings]
    worst_first = tuple(sorted(findings, key=severity_rank))
    return Report("Audit", worst_first, _overview(data, text.merge_inventories(list(inventories.values()))))


def text_findings(
    data: AuditData, notices: Sequence[Finding], tokenizer: SentencePieceProcessor | None
) -> tuple[Finding, ...]:
    """The checks that need only text, for a source that names no audio."""
    inventories = _inventories(data)
    labels = data.labelled.select("id", "split", text="label")
    findings = [
        *([leakage.text_overlap(labels)] if labels["split"].n_unique() > 1 else []),
        *([text.unread_rows(data)] if data.rows["unread"].any() else []),
        text.unusable_text(data),
        *_in_each_language(data, lambda part: _label_findings(part, inventories, tokenizer)),
    ]
    findings = [_without_audio(one) for one in (*findings, *notices) if one.code != "speaking_rate"]
    return tuple(sorted(findings, key=lambda one: (list(STYLES).index(one.status), severity_rank(one))))


def _failing_if_nothing_is_kept(finding: Finding, data: AuditData) -> Finding:
    """A build that would keep no clip, or no training clip, is refused. Absent audio has its own failure."""
    if finding.code != "hours_lost" or data.is_text_only:
        return finding
    # A line that gives no clip has no split of its own.
    is_a_clip = rank_of(pl.col("loss")).ne_missing(int(Rank.ROW))
    train = data.rows.filter(is_a_clip, split=TRAIN)
    rows, kind = (train, "training clip") if train.height else (data.rows, "clip")
    if rows.is_empty() or rows["loss"].has_nulls():
        return finding
    # A build that only drops the faulty rows would be refused, so the source must change, unless the cap is the cause.
    remedy = finding.remedy if (rows["loss"] == "too_long").any() else _FIX_THE_SOURCE
    return replace(finding, status="failed", message=f"{finding.message} No {kind} is left.", remedy=remedy)


def _without_audio(finding: Finding) -> Finding:
    """With no audio, a build keeps nothing and there is nothing to listen to. So the remedy can only be a new audit."""
    if not _NEEDS_AUDIO.search(finding.remedy):
        return finding
    if finding.code in _FIXED_BY_A_POLICY:
        remedy = (
            "Correct the texts in the source, and then run `kencorpus audit SOURCE` again. Or write a policy in the "
            "file my-policy.toml that corrects them, and run `kencorpus audit SOURCE --policy my-policy.toml`."
        )
    elif finding.code == "mojibake":
        remedy = "The standard policies repair such texts. If you correct the source too, run `kencorpus audit SOURCE`."
    elif finding.status == "not_checked" or finding.code in ("hours_lost", "audio_faults"):
        remedy = "Fetch or repair the audio, and then run `kencorpus audit SOURCE` again."
    else:
        remedy = "If this is a fault, correct it in the source. Then run `kencorpus audit SOURCE` again."
    return replace(finding, remedy=remedy)


def _inventories(data: AuditData) -> dict[str, pl.DataFrame]:
    return {name: text.inventory(part.labelled["text"], _alphabet(part)) for name, part in data.by_language.items()}


def _in_each_language(data: AuditData, check: Callable[[AuditData], Sequence[Finding]]) -> list[Finding]:
    """Run checks that make sense only within one language, and report each as one finding."""
    if len(data.by_language) < 2:
        return list(check(data))
    by_code: dict[str, dict[str, Finding]] = defaultdict(dict)
    for language, part in data.by_language.items():
        for finding in check(part):
            by_code[finding.code][language] = finding
    return [merge_by_language(findings) for findings in by_code.values()]


def _leaks(data: AuditData) -> list[Finding]:
    labels = data.labelled.select("id", "split", text="label")
    sentences = [leakage.text_overlap(labels)]
    sentences += [leakage.held_out_text_overlap(labels)] if labels["split"].n_unique() > 2 else []
    return [
        _speaker_overlap(data),
        leakage.audio_overlap(data.present),
        _source_split_leak(data),
        *(_unless_unlabelled(finding, data) for finding in sentences),
    ]


def _speaker_overlap(data: AuditData) -> Finding:
    finding = leakage.speaker_overlap(data.present)
    rule = data.rules.speaker_overlap
    if finding.status == "failed" and rule == "allow":
        return replace(finding, message=f"{finding.message} The build allowed this, as you asked.")
    if finding.status != "failed" and rule == "refuse":
        # A build is refused for rows that only a cap or a sample keeps out, so its report must show those too.
        own_rules = [rule.qualified_reason for rule in data.settings.drop]
        removed = data.entries.filter(pl.col("reason").is_in(own_rules))["id"]
        only_out_of_scope = (kind_of(pl.col("loss")) == "scope") & ~pl.col("id").is_in(removed.implode())
        wider = leakage.speaker_overlap(data.rows.filter(pl.col("present") | only_out_of_scope))
        return wider if wider.status == "failed" else finding
    return finding


def _source_split_leak(data: AuditData) -> Finding:
    """A move in the ledger is not a leak. Before labelling, a row's split is the one that its file names."""
    moves = data.entries.filter(pl.col("action") == "move").unique("id", keep="last").select("id", moved_to="after")
    rows = data.present.select("id", "split", "file_split", "source_split", "source_file")
    rows = rows.join(moves, on="id", how="left", maintain_order="left")
    # Where it varies within a list, `file_split` comes from the audio's folders, which no loader reads.
    is_of_the_file = (pl.col("file_split").n_unique().over("source_file") == 1) & (data.stage != "labelled")
    place = pl.coalesce(pl.when(is_of_the_file).then("file_split"), "split")
    finding = leakage.source_split_leak(
        rows.with_columns(split=place, source_split=pl.coalesce("moved_to", "source_split"))
    )
    if finding.status == "passed" and moves.height:
        return replace(finding, message="Some rows were moved to another split. The ledger records each move.")
    return finding


def _unless_unlabelled(finding: Finding, data: AuditData) -> Finding:
    unlabelled = sorted(set(data.present["split"].unique()) - set(data.labelled["split"].unique()))
    if unlabelled and finding.status == "passed":
        return not_checked(finding.code, f"No clip of {name_some(unlabelled)} has a usable label to compare.")
    return finding


def _losses_and_balance(data: AuditData) -> list[Finding]:
    known = [name for name, column in data.groupings.items() if data.present[column].is_not_null().any()]
    return [
        balance.hours_lost(data),
        balance.curation_skew(data),
        *(balance.balance(data, name) for name in dict.fromkeys([*balance.SPEAKER_TRAITS, *known])),
        balance.dominant_speakers(data),
        balance.few_voices(data),
        balance.shard_order_skew(data),
    ]


def _label_findings(
    data: AuditData, inventories: dict[str, pl.DataFrame], tokenizer: SentencePieceProcessor | None
) -> list[Finding]:
    [language] = data.by_language
    findings = [
        text.odd_characters(data.labelled, inventories[language], _alphabet(data)),
        text.markers(data),
        text.unknown_markers(data),
        text.mojibake(data),
        *([text.missing_tildes(data), text.tilde_rate(data)] if data.policies.facts(language).tilde_vowels else []),
        text.lost_letters(data),
        text.loops(data),
        foreign_text(data.labelled),
        text.speaking_rate(data),
        text.tokenizer_coverage(data.labelled, tokenizer),
    ]
    if data.labelled.is_empty():
        return [not_checked(finding.code, "No clip has a usable label.") for finding in findings]
    return findings


def _alphabet(data: AuditData) -> str | None:
    return data.policy.alphabet or alphabet(data.language)


def _overview(data: AuditData, characters: pl.DataFrame) -> Overview:
    known = {name: column for name, column in data.groupings.items() if data.rows[column].is_not_null().any()}
    splits = data.present.group_by("split").agg(*_sizes(), speakers=pl.col("speaker").drop_nulls().n_unique())
    return Overview(
        description=_describe(data),
        is_timed=data.is_timed,
        losses_are_timed=data.losses_are_timed,
        lacks_audio=data.is_text_only,
        is_forecast=data.is_forecast or data.stage == "raw",
        splits=splits.sort(held_out_rank(pl.col("split")), "split"),
        outcomes=_outcomes(data.outcomes),
        kept_by={
            name: _kept_by(data.outcomes, known[name]) for name in ("language", "type", "dialect") if name in known
        },
        balance={name: balance.breakdown(data.present, column) for name, column in known.items()},
        durations=_durations(data.outcomes),
        cap=data.rules.to_dict()["max_duration"],
        characters=characters,
        kept=kept_clips(data),
    )


def _describe(data: AuditData) -> str:
    rows = data.present
    speakers = rows["speaker"].drop_nulls().n_unique()
    languages = [name.capitalize() for name in data.by_language if name != UNKNOWN_LANGUAGE]
    parts = [
        counted(rows.height, "clip"),
        _length(data),
        f"of {name_some(languages, 10)}" if languages else "",
        f"from {counted(speakers, 'speaker')}" if speakers else "",
    ]
    labels = {
        "raw": f"The text checks use the labels that the policy {data.policies.name} would make.",
        "labelled": f"The labels follow the policy {data.policies.name}.",
        "final": "The text checks use the text as it is, with no policy.",
    }[data.stage]
    alone = " All are in one split." if rows["split"].n_unique() == 1 else ""
    return f"{' '.join(filter(None, parts))}.{alone} {labels}"


def _length(data: AuditData) -> str:
    rows = data.present
    if not (timed := rows["seconds"].count()):
        return ""
    length = format_duration(rows.select(seconds()).item()) + (" according to the list" if data.is_text_only else "")
    return f"({length})" if timed == rows.height else f"({length} in the {timed:,} clips of known length)"


def _sizes() -> list[pl.Expr]:
    return [known_seconds(), pl.len().alias("clips"), pl.col("seconds").null_count().alias("untimed")]


def _outcomes(rows: pl.DataFrame) -> pl.DataFrame:
    """What is kept, by split, and then what is lost, by reason."""
    is_kept = pl.col("loss").is_null()
    kind = pl.when(is_kept).then(pl.lit("kept")).otherwise(kind_of(pl.col("loss")))
    outcomes = rows.group_by(kind=kind, name=pl.coalesce("loss", "split"))
    totals = outcomes.agg(pl.col("weight").sum(), *_sizes())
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
    # Ignore outliers, or one very long clip would put all the others in the first bar.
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
