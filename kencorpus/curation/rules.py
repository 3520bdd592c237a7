"""The rules that every export applies: invalid audio, copies, conflicting labels, shared speakers and the cap."""

from dataclasses import replace

import polars as pl

from kencorpus.audits.audit_data import AuditData
from kencorpus.audits.leakage import describe_copy, rows_sharing_audio
from kencorpus.curation.history.places import most_held_out
from kencorpus.curation.labels import audio_faults, sound_flags
from kencorpus.ledgers import Decisions, decide
from kencorpus.ledgers.decisions import CONFLICTING_LABELS, Rank
from kencorpus.ledgers.schema import RECORDING, SOURCE_HASH, TRAIN
from kencorpus.ledgers.settings import Rules
from kencorpus.sources.reader import preferred_first

NO_SPLIT = "no_split"

_WHOLE = pl.coalesce("parent_id", "id")
# Labels that differ only in case, spaces or punctuation do not contradict each other.
_WORDS = pl.col("text").str.to_lowercase().str.replace_all(r"[\s\p{P}]", "")


def copies(clips: pl.DataFrame, decisions: Decisions) -> pl.DataFrame:
    """Keep each recording once, in the most held-out split. The pieces of a long clip stay or go together."""
    rows = _best_first(clips, decisions)
    kept = _WHOLE.first().over("_recording")
    home, samples, words = (value.first().over("_recording") for value in (pl.col("split"), SOURCE_HASH, _WORDS))
    differs = pl.when(pl.col("parent_id").is_null(), words != _WORDS).then(pl.lit("; its label differs"))
    rows = rows.with_columns(_note=pl.concat_str(describe_copy(kept, home, samples), differs, ignore_nulls=True))
    return decide(rows.filter(kept != _WHOLE), "drop", "duplicate_audio", detail=pl.col("_note"))


def conflicts(clips: pl.DataFrame, decisions: Decisions) -> pl.DataFrame:
    """Drops a recording with two different labels from train, until a reviewer or a label check has chosen one.

    `clips` are the valid rows, with those dropped as copies. A recording that is held out is only flagged.
    """
    rows = _best_first(clips.filter(pl.col("parent_id").is_null()), decisions)
    is_copy = pl.col("id").is_in(decisions.drops().filter(step="copies")["id"].implode())
    rows = rows.with_columns(_words=_WORDS).sort(is_copy, maintain_order=True)
    best = {name: pl.col(name).first().over("_recording") for name in ("id", "split", "_words", "_trust")}
    # Two labels that reviewers both accepted conflict just as much as two that nobody reviewed.
    contradicts = (pl.col("_words") != best["_words"]) & (pl.col("_trust") >= best["_trust"])
    rival = pl.col("id").filter(pl.col("_contradicts")).first().over("_recording")
    rows = rows.with_columns(_contradicts=contradicts).with_columns(
        _rival=pl.when(rival.is_null() | (pl.col("_words") == best["_words"])).then(rival).otherwise(best["id"]),
        _action=pl.when(best["split"] == TRAIN).then(pl.lit("drop")).otherwise(pl.lit("flag")),
    )
    rivals = rows.select(_rival="id", _rival_split="split", _rival_text="text")
    rows = rows.join(rivals, on="_rival", maintain_order="left")
    note = pl.format('the same recording is {} in {}, labelled "{}"', "_rival", "_rival_split", "_rival_text")
    return decide(rows, "flag", CONFLICTING_LABELS, detail=note).with_columns(action=rows["_action"])


def _best_first(clips: pl.DataFrame, decisions: Decisions) -> pl.DataFrame:
    """The rows of recordings that have several, with `_recording` and `_trust`.

    `_trust` is 1 for a label that a reviewer kept or corrected, -1 for one that a label check doubts, and else 0.
    """
    rows = clips.with_columns(_recording=RECORDING)
    rows = rows.filter(pl.col("_recording").is_duplicated(), pl.col("_recording").is_not_null())
    rows = rows.filter(_WHOLE.n_unique().over("_recording") > 1)
    made = decisions.frame
    reviewed = pl.concat([made.filter(reason="review_kept"), made.filter(reason="review", action="edit")])
    is_reviewed, is_doubted = (
        pl.col("id").is_in(some["id"].implode()) for some in (reviewed, made.filter(reason="label_mismatch"))
    )
    rows = rows.with_columns(_trust=pl.when(is_reviewed).then(1).when(is_doubted).then(-1).otherwise(0))
    rank, split, is_misfiled = preferred_first()
    return rows.sort(rank, split, -pl.col("_trust"), is_misfiled, maintain_order=True)


def overlaps(clips: pl.DataFrame) -> pl.DataFrame:
    """Drop a row that shares part of its audio with a row of a more held-out split."""
    return decide(rows_sharing_audio(clips), "drop", "duplicate_audio", detail=pl.col("overlap"))


def _overlaps_of_dropped_rows(clips: pl.DataFrame, decisions: Decisions) -> pl.DataFrame:
    """A held-out recording stays out of train even if its own row is dropped, as a later build may bring that back."""
    valid = contenders(clips, decisions)
    dropped = uncut(clips).filter(pl.col("split") != TRAIN).join(valid, on="id", how="anti", maintain_order="left")
    training = valid.filter(split=TRAIN).head(valid.height if dropped.height else 0)
    return overlaps(pl.concat([training, dropped])).join(training, on="id", how="semi", maintain_order="left")


def _without_a_split(clips: pl.DataFrame, decisions: Decisions) -> pl.DataFrame:
    """A row whose split is blank may be a test speaker's, unless its speaker is known to be in train."""
    is_blank = pl.col("id").is_in(decisions.frame.filter(step="source", reason=NO_SPLIT)["id"].implode())
    rows = clips.filter(pl.col("parent_id").is_null(), split=TRAIN).select("id", "speaker")
    is_in_train = pl.col("speaker").is_in(rows.filter(~is_blank)["speaker"].drop_nulls().implode()).fill_null(False)
    return decide(rows.filter(is_blank, ~is_in_train), "drop", NO_SPLIT)


def shared_speakers(clips: pl.DataFrame) -> pl.DataFrame:
    """Drop each speaker from all but the most held-out of their splits."""
    homes = most_held_out(clips.select("speaker", "split").unique(), "speaker", "_home")
    rows = clips.join(homes, on="speaker", maintain_order="left")
    note = pl.format("speaker {} is also in {}", "speaker", "_home")
    return decide(rows.filter(pl.col("split") != pl.col("_home")), "drop", "speaker_overlap", detail=note)


def apply_rules(clips: pl.DataFrame, decisions: Decisions, rules: Rules) -> Decisions:
    """Decide again, given what other steps have decided. Applying the same rules twice changes nothing."""
    decisions = decisions.without("conflicts", "spans", "speakers").redo("audio", *audio_faults(clips, rules.repair))
    decisions = decisions.redo("no_split", _without_a_split(clips, decisions))
    decisions = decisions.redo("sound", *sound_flags(uncut(clips)))
    valid = contenders(clips, decisions.without("copies"))
    decisions = decisions.add("conflicts", conflicts(valid, decisions))
    # Known copies stay dropped. They are listed again here, so that a second run leaves the entries in the same order.
    known_copies = decisions.frame.filter(step="copies")
    decisions = decisions.redo("copies", known_copies, copies(contenders(clips, decisions), decisions))
    decisions = decisions.add("spans", overlaps(contenders(clips, decisions)))
    decisions = decisions.add("spans", _overlaps_of_dropped_rows(clips, decisions))
    if rules.speaker_overlap == "drop":
        decisions = decisions.add("speakers", shared_speakers(contenders(clips, decisions)))
    too_long = uncut(clips).filter(rules.is_too_long())
    return decisions.redo("cap", decide(too_long, "drop", "too_long", detail=f"the cap is {rules.max_duration:g} s"))


def uncut(clips: pl.DataFrame) -> pl.DataFrame:
    """Whole clips and pieces, without the clips that the pieces were cut from."""
    return clips.filter(~pl.col("id").is_in(clips["parent_id"].drop_nulls().implode()))


def contenders(clips: pl.DataFrame, decisions: Decisions) -> pl.DataFrame:
    """The rows that the leak rules compare: all valid rows that no rule of the user has dropped."""
    out = decisions.drops().filter((pl.col("rank") <= int(Rank.LEAK)) | (pl.col("step") == "user"))
    return uncut(clips).join(out, on="id", how="anti", maintain_order="left")


def survivors(clips: pl.DataFrame, decisions: Decisions) -> pl.DataFrame:
    return uncut(clips).join(decisions.drops(), on="id", how="anti", maintain_order="left")


def with_foreseen_losses(subject: AuditData) -> AuditData:
    rows = subject.present
    if subject.is_text_only:
        rows = rows.with_columns(duration="seconds", audio_fault=pl.lit(None, pl.String))
    rejections = decide(rows.drop_nulls("rejected"), "drop", pl.col("rejected"))
    decisions = apply_rules(rows, Decisions().add("policy", rejections), subject.rules)
    conflicts = decisions.frame.filter(reason=CONFLICTING_LABELS).drop("step")
    subject = replace(subject, entries=pl.concat([subject.entries, conflicts], how="diagonal"))
    counted = decisions.drops().sort("rank", maintain_order=True).unique("id", keep="first")
    foreseen = subject.rows.select("id").join(counted, on="id", how="left", maintain_order="left")
    return replace(subject, rows=subject.rows.with_columns(pl.coalesce("loss", foreseen["reason"])))
