"""The clips of a build that can be listened to, with what is known for and against each."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import polars as pl

from kencorpus.audits.label_fit import SHIFTED
from kencorpus.audits.recordings import WHOLE_RECORDING
from kencorpus.curation.pieces import NAMESAKE_NUMBER
from kencorpus.ledgers import Ledger
from kencorpus.ledgers.reasons import CONFLICTING_LABELS, REASONS, Rank, rank_of
from kencorpus.policies import build_policies
from kencorpus.reviews import replay
from kencorpus.schema import RECORDING, UNKNOWN_LANGUAGE
from kencorpus.scoring import score
from kencorpus.scoring.inputs import Texts
from kencorpus.scoring.pairs import read_pairs

IS_KEPT = pl.col("outcome") == "kept"

_BEYOND_A_CORRECTION = (Rank.ROW, Rank.AUDIO, Rank.COPY, Rank.LEAK, Rank.NOT_SAMPLED)
# Added to each label's length, so that one wrong word in a tiny clip does not outrank a wholly wrong sentence.
_DAMPING_CHARACTERS = 10
_MOST_RIVALS = 4


def candidates(ledger: Ledger, settings: Mapping[str, Any]) -> pl.DataFrame:
    """Clips with sound, with `flags`, `is_reviewed`, `is_held`, `needs_text`, `is_recoverable` and `review_note`.

    `conflict` tells of another label that the clip's recording has. `suggested_text` is a nearby row's, which fits it.
    `proposals` are reviewers' corrections that were not used, and `rivals` the other clips of a `conflict`.
    """
    reason, action = pl.col("reason"), pl.col("action")
    is_review = reason.is_in([replay.REASON, replay.KEPT, replay.PROPOSAL])
    # Of the others, only the policy's rejections carry a text: the label that it made.
    offers_text = reason.is_in([SHIFTED, replay.PROPOSAL])
    facts = ledger.table.group_by("id").agg(
        flags=reason.filter(action == "flag", ~is_review).unique(maintain_order=True),
        is_reviewed=is_review.any(),
        is_held=reason.is_in([replay.QUARANTINED, replay.CONFLICT]).any(),
        review_note=pl.col("detail").filter(reason == replay.REASON, action != "edit").first(),
        conflict=pl.col("detail").filter(reason == CONFLICTING_LABELS).first(),
        needs_text=(action.is_in(["drop", "flag"]) & pl.col("after").is_not_null() & ~offers_text).any(),
        proposals=pl.struct(source="detail", text="after").filter(reason == replay.PROPOSAL),
        suggested_text=pl.col("after").filter(reason == SHIFTED).first(),
        _is_blocked=(reason.is_in(_obstacles(settings)) | ((reason == replay.REASON) & (action != "edit"))).any(),
    )
    rows = ledger.outcomes.filter(pl.col("audio_fault").is_null()).join(facts, "id", "left", maintain_order="left")
    rows = rows.with_columns(pl.col("flags").fill_null([]), pl.selectors.boolean().fill_null(False))
    rows = rows.join(_rivals(rows), "id", "left", maintain_order="left")
    is_doubted_piece = (pl.col("outcome") == "dropped") & pl.col("parent_id").is_not_null()
    is_doubted_label = reason.is_in([CONFLICTING_LABELS, "label_mismatch"]).fill_null(False)
    can_be_settled = pl.col("needs_text") | is_doubted_piece | is_doubted_label
    is_recoverable = can_be_settled & ~pl.col("_is_blocked") & ~_would_leak(settings)
    return rows.with_columns(
        shares_its_name=pl.col("audio_hash").n_unique().over(pl.col("id").str.replace(NAMESAKE_NUMBER, "")) > 1,
        is_recoverable=is_recoverable & (pl.col("outcome") == "dropped"),
        needs_text=pl.col("needs_text") | (is_doubted_piece & (rank_of(reason) == int(Rank.TEXT))),
    ).drop("_is_blocked")


def _rivals(rows: pl.DataFrame) -> pl.DataFrame:
    labelled = rows.drop_nulls("conflict").select("id", "text", "raw_text", recording=RECORDING)
    labels = labelled.unique(["recording", "text"], keep="first", maintain_order=True)
    labels = labels.group_by("recording", maintain_order=True).head(_MOST_RIVALS + 1)
    pairs = labelled.join(labels, "recording", maintain_order="left_right").filter(
        pl.col("text") != pl.col("text_right")
    )
    return pairs.group_by("id").agg(rivals=pl.struct(source="id_right", text="raw_text_right").head(_MOST_RIVALS))


def _obstacles(settings: Mapping[str, Any]) -> list[str]:
    """Faults that would keep a row out whatever its text."""
    faults = [name for name, (rank, _) in REASONS.items() if rank in _BEYOND_A_CORRECTION]
    return [*faults, "over_limit", "too_long", *(rule["reason"] for rule in settings.get("drop", []))]


def _would_leak(settings: Mapping[str, Any]) -> pl.Expr:
    """Leak rules weigh only valid rows, so the ledger does not say this of a row that is out for its text."""
    is_copy = IS_KEPT.any().over(WHOLE_RECORDING)
    if settings.get("resplit") or settings.get("speaker_overlap") == "allow":
        return is_copy
    kept_elsewhere = IS_KEPT.sum().over("speaker") > IS_KEPT.sum().over("speaker", "split")
    return is_copy | (pl.col("speaker").is_not_null() & kept_elsewhere)


def hypothesis_scores(ledger: Ledger, hypotheses: Texts | None, out: Path) -> pl.DataFrame:
    """Each transcribed clip's `hypothesis`, and for those in a manifest its `errors`, `words` and `badness`."""
    columns = {"id": pl.String, "hypothesis": pl.String, "errors": pl.Int64, "words": pl.Int64, "badness": pl.Float64}
    if hypotheses is None:
        return pl.DataFrame(schema=columns)
    clips = ledger.outcomes.select(
        "id", "outcome", "language", reference="raw_text", path=pl.coalesce("audio_filepath", "id")
    )
    matched = read_pairs(clips.select("id", "path", reference=pl.lit("")), hypotheses, "empty", None, None)
    heard = clips.with_columns(matched.table["hypothesis"]).drop_nulls("hypothesis")
    scorable = heard.filter(IS_KEPT).select("id", "language", "reference", "hypothesis")
    if scorable.is_empty():
        return pl.concat([pl.DataFrame(schema=columns), heard.select("id", "hypothesis")], how="diagonal")
    badness = pl.col("character_errors") / (pl.col("characters") + _DAMPING_CHARACTERS)
    built = build_policies(out)
    policies = {language: built.of(language) for language in scorable["language"].fill_null(UNKNOWN_LANGUAGE).unique()}
    counts = score(scorable, policy=policies).counts.select("id", "errors", "words", badness=badness)
    return heard.select("id", "hypothesis").join(counts, "id", "left")
