"""Makes labels, and drops the rows whose text or audio cannot be used for training."""

from dataclasses import dataclass

import polars as pl

from kencorpus.audio.sound import FLAGS
from kencorpus.audits.audio import SYMPTOMS
from kencorpus.audits.foreign_text import FOREIGN_THRESHOLD, foreignness
from kencorpus.audits.text import missing_letters
from kencorpus.ledgers import decide
from kencorpus.ledgers.policies import Policies
from kencorpus.ledgers.schema import WITHDRAWN


@dataclass(frozen=True, eq=False)
class Labels:
    """What the policies made of some raw texts, kept so that the same work is not done twice."""

    policies: Policies
    raw_texts: pl.Series
    table: pl.DataFrame

    @classmethod
    def of(cls, rows: pl.DataFrame, policies: Policies, known: "Labels | None" = None) -> "Labels":
        if known and known.policies == policies and known.raw_texts.equals(rows["raw_text"]):
            return known
        table = policies.label(rows["raw_text"], rows["language"])
        return cls(policies, rows["raw_text"], _with_missing_letters(rows, table, policies))


def _with_missing_letters(rows: pl.DataFrame, labels: pl.DataFrame, policies: Policies) -> pl.DataFrame:
    """Adds the flags that depend on the other rows of a language."""
    usable = labels.select(rows["language"], rows["raw_text"], label=pl.when(pl.col("rejected").is_null()).then("text"))
    flags = pl.col("flags")
    for found in missing_letters(usable, policies):
        is_new = found & ~flags.list.contains(found.name)
        labels = labels.with_columns(flags=pl.when(is_new).then(flags.list.concat(pl.lit(found.name))).otherwise(flags))
    return labels


def label(clips: pl.DataFrame, labels: pl.DataFrame) -> tuple[list[pl.Series], list[pl.DataFrame]]:
    """Each row's `text` and `foreign_text`, and the repairs, edits, flags and rejections that came with it."""
    rows = labels.with_columns(clips["id"], clips["raw_text"])
    rows = rows.filter(~clips["audio_fault"].is_in(["malformed_row", WITHDRAWN]).fill_null(False))
    texts = {"before": pl.col("raw_text"), "after": pl.col("text")}
    accepted = pl.col("rejected").is_null()
    edited = rows.filter(accepted, pl.col("text") != pl.col("raw_text"))
    flagged = rows.select("id", "flags").filter(pl.col("flags").list.len() > 0).explode("flags")
    usable = labels.select(clips["language"], clips["raw_text"], text=pl.when(accepted).then("text"))
    foreign = foreignness(usable)
    return [labels["text"], foreign], [
        decide(clips.filter(foreign > FOREIGN_THRESHOLD), "flag", "foreign_text"),
        decide(rows.filter(pl.col("steps").list.contains("mojibake")), "repair", "mojibake", **texts),
        decide(edited, "edit", "label_policy", **texts, detail=pl.col("steps").list.join(", ")),
        decide(rows.filter(~accepted), "drop", pl.col("rejected"), **texts),
        decide(flagged, "flag", pl.col("flags")),
    ]


def audio_repairs(clips: pl.DataFrame) -> pl.DataFrame:
    """What was repaired in each clip's audio, and flags where its end is in doubt."""
    noted = clips.select("id", reason="audio_repairs").filter(pl.col("reason").list.len() > 0).explode("reason")
    doubt = pl.col("reason").replace_strict(FLAGS, default=None, return_dtype=pl.String)
    repairs = decide(noted.filter(doubt.is_null()), "repair", pl.col("reason"))
    return pl.concat([repairs, decide(noted.filter(doubt.is_not_null()), "flag", pl.col("reason"), detail=doubt)])


def sound_flags(clips: pl.DataFrame) -> list[pl.DataFrame]:
    flags = []
    for code, symptom in SYMPTOMS.items():
        detail = pl.format(f"{symptom.meaning}: {symptom.measure} is {{}}", symptom.measure)
        flags.append(decide(clips.filter(symptom.holds), "flag", code, detail=detail))
    return flags


def audio_faults(clips: pl.DataFrame, repair: bool) -> list[pl.DataFrame]:
    """Rows with no usable audio. Without `repair`, audio that needs a repair counts as undecodable."""
    faulty = clips.filter(pl.col("audio_fault").is_not_null())
    drops = decide(faulty, "drop", pl.col("audio_fault"), detail=pl.col("audio_note"))
    noted = audio_repairs(clips)
    if repair:
        return [noted, drops]
    repaired = noted.filter(action="repair").unique("id", keep="first", maintain_order=True)
    needs = pl.format("it needs the repair {}, and repairs are switched off", "reason")
    return [noted.filter(action="flag"), drops, decide(repaired, "drop", "decode_error", detail=needs)]
