"""The input of every audit: each row with its label, and whether it is kept or would be kept by a build."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile
from typing import Literal

import polars as pl

from kencorpus.audits.leakage import audio_is_elsewhere
from kencorpus.errors import InputError
from kencorpus.ledgers import Ledger
from kencorpus.ledgers.decisions import Rank, rank_of
from kencorpus.ledgers.policies import Policies, choose_policies
from kencorpus.ledgers.schema import CLIPS, TRAITS, UNKNOWN_LANGUAGE
from kencorpus.ledgers.settings import BuildSettings, Rules
from kencorpus.ledgers.traits import RANGED, in_ranges
from kencorpus.normalizers import Flag, Policy, Reject, find_loops

# A clip table gives 0 s to audio that could not be read. Only for silent audio is 0 s a measured duration.
KNOWN_DURATION = pl.when((pl.col("duration") > 0) | (pl.col("audio_fault") == "silent_audio").fill_null(True)).then(
    "duration"
)

# `raw` text is before its policy, `labelled` text is after it, and `final` text is used with no policy.
Stage = Literal["raw", "labelled", "final"]
By = str | Sequence[str]

GROUPINGS = ("dialect", "gender", "type", "domain")
# These lose nothing: another copy of the recording is kept, or the user asked for a sample.
HARMLESS_LOSSES = ("duplicate_audio", "not_sampled", "speaker_cap")

_LONGEST_CREDIBLE_SECONDS = 86_400
_MOST_UNTIMED_SHARE = 0.1


@dataclass(frozen=True, eq=False)
class AuditData:
    """`rows` are a clip table's, without the clips that were cut, and with these columns too:

    - `text`: what a model is trained on, `label`: what sentences are compared by, and `looping`;
    - `present`: whether the row is still in the corpus, and `loss`: why it is not, or why a build would drop it;
    - `unread`: whether it is a line of a list that gives no clip, and that no build has dropped yet;
    - `rejected`: why a present row's text is unusable, and `repaired`: whether its policy repairs its mojibake;
    - `seconds`: null if unknown, and `weight`: milliseconds, or 1 for each clip if most durations are unknown.
    """

    rows: pl.DataFrame
    stage: Stage
    policies: Policies
    groupings: Mapping[str, str]  # the column of `rows` for each name that hours are broken down by
    settings: BuildSettings
    entries: pl.DataFrame

    @classmethod
    def of(
        cls, ledger: Ledger, stage: Stage, policies: Policies | None, settings: BuildSettings, by: By
    ) -> "AuditData":
        """With no `policies`, each language's standard one is assumed."""
        ledger = ledger.qualified
        asked = {name: f"by {name}" for name in grouping_columns(ledger.clips, by) if name not in GROUPINGS}
        is_kept = pl.col("outcome") == "kept"
        is_no_clip = (rank_of(pl.col("audio_fault")) == int(Rank.ROW)).fill_null(False)
        rows = ledger.outcomes.filter(pl.col("outcome") != "segmented").select(
            *CLIPS,
            *(_group(name).alias(column) for name, column in asked.items()),
            present=is_kept & ~is_no_clip,
            unread=is_kept & is_no_clip,
            loss=pl.coalesce("reason", pl.when(is_no_clip).then("audio_fault")),
        )
        chosen = policies or choose_policies(rows["language"])
        rows = _with_weights(_with_labels(rows, stage, chosen, ledger.table, are_policies_given=policies is not None))
        usual = ("language", *GROUPINGS) if rows["language"].n_unique() > 1 else GROUPINGS
        return cls(rows, stage, chosen, {name: name for name in usual} | asked, settings, ledger.table)

    @cached_property
    def by_language(self) -> dict[str, "AuditData"]:
        """The rows of each language, to be audited separately."""
        if self.rows["language"].n_unique() < 2:
            return {self.language or UNKNOWN_LANGUAGE: self}
        groupings = {name: column for name, column in self.groupings.items() if name != "language"}
        parts = self.rows.sort("language", maintain_order=True).partition_by("language")
        return {
            part["language"][0] or UNKNOWN_LANGUAGE: replace(self, rows=part, groupings=groupings) for part in parts
        }

    @property
    def policy(self) -> Policy:
        """The policy of these rows, which must be in one language."""
        return self.policies.of(_language(self.rows))

    @cached_property
    def present(self) -> pl.DataFrame:
        return self.rows.filter("present")

    @cached_property
    def labelled(self) -> pl.DataFrame:
        """The present rows that have a usable label."""
        return self.present.filter(pl.col("rejected").is_null())

    @cached_property
    def decoded(self) -> pl.DataFrame:
        """The present rows whose audio was decoded."""
        return self.present.filter(pl.col("audio_fault").is_null(), pl.col("audio_hash").is_not_null())

    @cached_property
    def is_timed(self) -> bool:
        """Whether shares are of hours, and not of clips."""
        return _is_timed(self.rows)

    @cached_property
    def losses_are_timed(self) -> bool:
        """Whether losses are measured in hours. If many durations are unknown, hours would hide those losses."""
        return self.rows["seconds"].null_count() <= _MOST_UNTIMED_SHARE * self.rows.height

    @cached_property
    def outcomes(self) -> pl.DataFrame:
        """`rows`, with weights for measuring losses. If no audio is here, a build would lose them all."""
        absent = pl.lit("missing_audio" if self.is_text_only else None, pl.String)
        return self.rows.with_columns(pl.coalesce("loss", absent), _weight(self.losses_are_timed))

    @property
    def rules(self) -> Rules:
        return self.settings.rules

    @property
    def unit(self) -> str:
        return "hours" if self.is_timed else "clips"

    @property
    def is_text_only(self) -> bool:
        return _is_text_only(self.rows)

    @property
    def is_forecast(self) -> bool:
        """Whether some of the losses are yet to happen."""
        return bool(self.is_text_only or self.rows["unread"].any() or self.present["loss"].is_not_null().any())

    @property
    def language(self) -> str | None:
        """None if it is not known, or if there are several."""
        if self.rows["language"].n_unique() > 1:
            return None
        return _language(self.rows) or self.policy.language


def seconds() -> pl.Expr:
    """The sum of `seconds`, in whole microseconds so that it does not depend on the order of adding."""
    return (pl.col("seconds") * 1e6).round().cast(pl.Int64).sum() / 1e6


def known_seconds() -> pl.Expr:
    """As `seconds`, but null if no length is known."""
    return pl.when(pl.col("seconds").count() > 0).then(seconds())


def percent(share: pl.Expr) -> pl.Expr:
    return (100 * share).round(1)


def grouping_columns(clips: pl.DataFrame, by: By) -> list[str]:
    """The columns that `by` names, in any letter case."""
    asked = [name.strip() for each in ([by] if isinstance(by, str) else by) for name in each.split(",")]
    usable = {name.casefold(): name for name, dtype in clips.schema.items() if not dtype.is_nested()}
    if unknown := [name for name in asked if name.casefold() not in usable]:
        choices = [*TRAITS, *RANGED, "source_file", *(name for name in clips.columns if name not in CLIPS)]
        raise InputError(f"There is no column {unknown[0]!r} to group by. Choose from: {', '.join(choices)}.")
    return [usable[name.casefold()] for name in asked]


def _group(name: str) -> pl.Expr:
    groups = pl.when(pl.col(name).is_not_null()).then(in_ranges(name)) if name in RANGED else pl.col(name)
    return groups.cast(pl.String)


def _language(rows: pl.DataFrame) -> str | None:
    languages = rows["language"].drop_nulls().unique()
    return str(languages[0]) if len(languages) == 1 else None


def _is_text_only(rows: pl.DataFrame) -> bool:
    return bool(rows.filter("present").select(audio_is_elsewhere().all() & (pl.len() > 0)).item())


def _is_timed(rows: pl.DataFrame) -> bool:
    lengths = rows["seconds"].filter(rows["present"])
    return 2 * lengths.null_count() <= len(lengths)


def _with_labels(
    rows: pl.DataFrame, stage: Stage, policies: Policies, entries: pl.DataFrame, are_policies_given: bool
) -> pl.DataFrame:
    def has_entry(action: str, reason: str) -> pl.Expr:
        return pl.col("id").is_in(entries.filter(action=action, reason=reason)["id"].implode())

    flags_loops = all(map(_flags_loops, policies.distinct))
    is_blank = ~pl.col("text").str.contains(r"\S").fill_null(False)
    blank = pl.when("present", is_blank).then(pl.lit("empty_transcription"))
    rows = rows.with_columns(label="text", rejected=blank, repaired=has_entry("repair", "mojibake"))
    if are_policies_given and stage != "raw":
        is_in_ledger = stage == "labelled" and flags_loops
        return rows.with_columns(looping=has_entry("flag", "loop") if is_in_ledger else find_loops(rows["text"]))
    labels = policies.label(rows["raw_text" if stage == "raw" else "text"], rows["language"])
    looping = labels["flags"].list.contains("loop") if flags_loops else find_loops(labels["text"])
    rows = rows.with_columns(label=labels["text"], looping=looping)
    if stage == "final":
        return rows
    return rows.with_columns(labels["text"], labels["rejected"], repaired=labels["steps"].list.contains("mojibake"))


def _flags_loops(policy: Policy) -> bool:
    """Whether the policy looks for loops in the finished label, which lets the audit skip its slowest search."""
    last_steps = takewhile(lambda step: isinstance(step, Flag | Reject), reversed(policy.steps))
    return Flag("loop", has="loop") in last_steps


def _with_weights(rows: pl.DataFrame) -> pl.DataFrame:
    listed = pl.coalesce("listed_duration", pl.col("span_end") - pl.col("span_start"))
    assumed = pl.when(pl.col("duration") > 0).then("duration").otherwise(listed.clip(0, _LONGEST_CREDIBLE_SECONDS))
    # Where other audio is present, a missing file is a fault, and its length is unknown.
    rows = rows.with_columns(seconds=assumed if _is_text_only(rows) else KNOWN_DURATION)
    return rows.with_columns(_weight(_is_timed(rows)))


def _weight(is_timed: bool) -> pl.Expr:
    """Whole numbers, so that no sum depends on the order of adding."""
    milliseconds = (pl.col("seconds").fill_null(0) * 1000).round()
    return (milliseconds if is_timed else pl.lit(1)).cast(pl.Int64).alias("weight")
