"""Decides when a build is refused, and writes the message for the user."""

import polars as pl

from kencorpus.audits.leakage import speaker_overlap
from kencorpus.audits.remedies import (
    BUILD,
    NEW_SPLITS_COST,
    build_with,
    for_long_clips,
    for_shared_speakers,
    new_splits,
)
from kencorpus.curation.rules import contenders, survivors
from kencorpus.errors import counted, name_some
from kencorpus.ledgers import Decisions, Ledger
from kencorpus.ledgers.decisions import OWN_RULE_SUFFIX, REASONS, Rank, meaning, rank_of
from kencorpus.ledgers.schema import TRAIN
from kencorpus.ledgers.settings import Rules
from kencorpus.reports.findings import tally
from kencorpus.sources.inference.structure import short_clips_refusal

STRAY_SHARE = 0.01
_NEW_TEST_SET = f"This {NEW_SPLITS_COST}."

# What the user can do, for each reason that can drop all of train.
_WAYS_TO_TRAIN = {
    "speaker_overlap": new_splits("give each speaker one split"),
    "voice_overlap": (
        f"{new_splits('make splits that share no voice')} "
        "If two ids that sound alike are different people, name them with --different-speakers."
    ),
    "text_overlap": (
        f"To keep these rows, build without --disjoint-prompts: {BUILD}. "
        "Scores then apply only to sentences that the model was trained on."
    ),
    "held_out_before": f"To forget what earlier builds held out, run {build_with('--redraw')}. {_NEW_TEST_SET}",
    "no_split": f"Give those rows a split in the source, or make new splits with {build_with('--resplit')}.",
    "too_long": for_long_clips([TRAIN], is_segmented=False),
}


def refusal(ledger: Ledger, decisions: Decisions, rules: Rules, has_history: bool = False) -> str | None:
    ledger = ledger.qualified
    if not ledger.rows["kept"]:
        return _nothing_kept(ledger)
    return (
        shared_speaker_refusal(ledger.clips, decisions, rules, has_history)
        or _no_training_rows(ledger, ledger.outcomes)
        or _untrained_language(ledger, decisions)
        or short_clips_refusal(survivors(ledger.clips, decisions))
    )


def shared_speaker_refusal(
    clips: pl.DataFrame, decisions: Decisions, rules: Rules, has_history: bool = False
) -> str | None:
    if rules.speaker_overlap != "refuse":
        return None
    rows = contenders(clips, decisions)
    finding = speaker_overlap(rows)
    if finding.status != "failed":
        return None
    speakers = finding.evidence["speaker"].unique().sort()
    ways = for_shared_speakers(rows)
    if has_history:
        ways["--resplit --redraw"] = ways.pop("--resplit")
    ways |= {"--speaker-overlap allow": "keeps the leak and reports it. Error rates will be too low"}
    opening = (
        f"Refused: the corpus has {counted(len(speakers), 'speaker')} in more than one split "
        f"({name_some(speakers, 6)}), so error rates would be too low. Run one of these commands:"
    )
    return "\n".join([opening, *(f"  {build_with(option)} {effect}." for option, effect in ways.items())])


def _untrained_language(ledger: Ledger, decisions: Decisions) -> str | None:
    """Ignores a language with only a few stray rows, and the rows that the user chose to drop."""
    rows = ledger.outcomes.drop_nulls("language")
    is_kept = pl.col("outcome") == "kept"
    is_trained = (is_kept & (pl.col("split") == TRAIN)).any()
    counts = is_kept.any() | (pl.len() > STRAY_SHARE * rows.height)
    untrained = rows.group_by("language").agg(is_at_fault=counts & ~is_trained).filter("is_at_fault")
    for language in untrained["language"].sort():
        unwanted = decisions.drops().filter(pl.col("step").is_in(["user", "sample", "speaker_cap"]))
        own = rows.filter(language=language).join(unwanted, on="id", how="anti", maintain_order="left")
        if objection := _no_training_rows(ledger, own, language):
            return objection
    return None


def _no_training_rows(ledger: Ledger, rows: pl.DataFrame, language: str | None = None) -> str | None:
    train = rows.filter(split=TRAIN)
    if train.filter(outcome="kept").height:
        return None
    # A line that gives no clip names no split either.
    lost = train.filter(pl.col("outcome") == "dropped", rank_of(pl.col("reason")) != int(Rank.ROW))
    moved = ledger.table.filter(action="move", before=TRAIN).join(rows, on="id", how="semi")
    if lost.is_empty() and moved.is_empty():
        return None
    where = f" in {language}" if language else ""
    lines = [f"Refused: no training row{where} would be left, though the source has some."]
    lines += [
        f"  {counted(count, 'row')} dropped as {reason}: {meaning(reason)}" for reason, count in tally(lost["reason"])
    ]
    lines += [way for reason, way in _WAYS_TO_TRAIN.items() if reason in lost["reason"]]
    if rules := [reason.removesuffix(OWN_RULE_SUFFIX) for reason, _ in tally(lost["reason"]) if reason not in REASONS]:
        lines.append(f"To keep some training rows, change the condition of your rule {name_some(rules)}.")
    elif moved.height:
        lines.append(f"  {counted(moved.height, 'row')} moved to held-out splits")
        lines.append(f"To forget what earlier builds held out, run {build_with('--redraw')}. {_NEW_TEST_SET}")
    if language:
        return "\n".join([*lines, f"To build without {language}, name each of the other languages with --language."])
    return "\n".join([*lines, "To build a test set alone, name only its files as the source."])


def _nothing_kept(ledger: Ledger) -> str:
    causes = _drop_causes(ledger).head(5).iter_rows()
    lines = [
        f"  {counted(rows, 'row')} dropped as {reason}: {cause or meaning(reason)}" for reason, rows, cause in causes
    ]
    return "\n".join([f"No row was kept. The source has {counted(ledger.rows['seen'], 'row')}:", *lines])


def _drop_causes(ledger: Ledger) -> pl.DataFrame:
    """Dropped rows by `reason` and kind of cause, the commonest first, each with one example."""
    drops = ledger.table.filter(action="drop").join(
        ledger.clips.select("id", "absent_file"), "id", maintain_order="left"
    )
    kind = (
        pl.when(pl.col("absent_file").is_null())
        .then(pl.col("detail").str.replace_all(r"[\d.,]+", ""))
        .otherwise(pl.lit(""))
    )
    causes = drops.group_by("reason", kind.alias("kind"), maintain_order=True).agg(pl.len(), pl.col("detail").first())
    example = pl.when(pl.col("len") > 1, pl.col("kind") != pl.col("detail")).then("for example, " + pl.col("detail"))
    ordered = causes.sort("len", descending=True, maintain_order=True)
    return ordered.select("reason", rows="len", cause=example.otherwise("detail"))
