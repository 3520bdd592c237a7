"""When a curated corpus must not become manifests, and what to tell the user then."""

import polars as pl

from kencorpus.curation import leaks
from kencorpus.curation.rules import contenders
from kencorpus.errors import counted, name_some
from kencorpus.ledgers import Decisions, Ledger
from kencorpus.ledgers.reasons import meaning
from kencorpus.options import Rules


def refusal(ledger: Ledger, decisions: Decisions, rules: Rules) -> str | None:
    return shared_speaker_refusal(ledger.clips, decisions, rules) if ledger.rows["kept"] else _nothing_kept(ledger)


def shared_speaker_refusal(clips: pl.DataFrame, decisions: Decisions, rules: Rules) -> str | None:
    if rules.speaker_overlap != "refuse":
        return None
    rows = contenders(clips, decisions)
    leaking = rows.join(leaks.shared_speakers(rows), on="id", how="semi")
    if leaking.is_empty():
        return None
    speakers = leaking["speaker"].unique().sort()
    return (
        f"Refused: {counted(len(speakers), 'speaker')} in more than one split ({name_some(speakers, 6)}), "
        "so scores would be too good. The ways out:\n"
        "  --resplit                makes new splits that share no speaker\n"
        f"  --speaker-overlap drop   removes them from the less held-out split ({counted(leaking.height, 'row')})\n"
        "  --speaker-overlap allow  keeps the leak, on record"
    )


def _nothing_kept(ledger: Ledger) -> str:
    causes = _drop_causes(ledger).head(5).iter_rows()
    lines = [f"  {counted(rows, 'row')} {reason}: {cause or meaning(reason)}" for reason, rows, cause in causes]
    return "\n".join([f"No row was kept, of {ledger.rows['seen']:,}:", *lines])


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
    example = pl.when(pl.col("len") > 1, pl.col("kind") != pl.col("detail")).then("for one, " + pl.col("detail"))
    ordered = causes.sort("len", descending=True, maintain_order=True)
    return ordered.select("reason", rows="len", cause=example.otherwise("detail"))
