"""What the build that wrote some references knows of them: what left their split, and what is also in train."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from kencorpus.base.files import sha256_of
from kencorpus.ledgers.built import StoredBuild, is_build
from kencorpus.ledgers.schema import TRAIN

SEEN_IN_TRAIN = "seen_in_train"
EDITED = "manifest_edited"

_IS_KEPT = pl.col("audio_filepath").is_not_null()


@dataclass(frozen=True)
class Origin:
    build: StoredBuild
    split: str
    out_of_scope: dict[str, Any]
    policy_fingerprints: tuple[str, ...]
    is_edited: bool

    def removed(self, present: pl.Series) -> pl.DataFrame:
        """The `id`, `reason` and `duration` of each row that was dropped, moved away, or deleted by hand."""
        duration = pl.col("seconds").replace(0, None)  # audio that could not be read has no known length
        is_absent = ~pl.col("id").is_in(present.implode())
        parts = [self.build.removals(self.split).lazy().filter(is_absent).select("id", "reason", duration=duration)]
        if self.is_edited:
            deleted = self.build.scan_clips().filter(_IS_KEPT, is_absent, split=self.split)
            parts.append(deleted.select("id", reason=pl.lit(EDITED), duration="duration"))
        return pl.concat(parts).unique("id", keep="first", maintain_order=True).collect()

    def with_columns(self, table: pl.DataFrame, wanted: Iterable[str]) -> pl.DataFrame:
        """The table with `seen_in_train`, and the `wanted` columns that the build has and its manifests leave out."""
        clips = self.build.scan_clips()
        absent = {name.lower() for name in wanted} - {name.lower() for name in table.columns}
        if names := [name for name in clips.collect_schema() if name.lower() in absent]:
            found = table.lazy().select("id").join(clips, on="id", how="left", maintain_order="left")
            table = table.with_columns(found.select(pl.selectors.by_name(names)).collect())
        if self.split == TRAIN or SEEN_IN_TRAIN in table:
            return table
        label = pl.col("text").hash()
        in_train = clips.filter(pl.col("split") == TRAIN, _IS_KEPT).select(label).collect(engine="streaming")["text"]
        own = clips.filter(pl.col("split") == self.split, label.is_in(in_train.implode()))
        seen = own.select("id").collect(engine="streaming")["id"]
        answer = pl.when(pl.col("id").is_in(seen.implode())).then(pl.lit("yes")).otherwise(pl.lit("no"))
        return table.with_columns(answer.alias(SEEN_IN_TRAIN))


def origin_of(manifest: Path | None) -> Origin | None:
    """None for references that are not a manifest of a build."""
    if manifest is None or not is_build(manifest.parent):
        return None
    build = StoredBuild.read(manifest.parent)
    if (about := build.manifests.get(manifest.name)) is None:
        return None
    lost = about.out_of_scope.items()
    reasons = {reason: {"rows": amount["rows"], "hours": amount["seconds"] / 3600} for reason, amount in lost}
    is_edited = sha256_of(manifest) != about.sha256
    fingerprints = tuple(dict.fromkeys(policy.fingerprint for policy in build.stored_policies.values()))
    return Origin(build, about.split, with_totals(reasons), fingerprints, is_edited)


def with_totals(reasons: dict[str, dict[str, float]]) -> dict[str, Any]:
    totals = {unit: sum(amount[unit] for amount in reasons.values()) for unit in ("rows", "hours")}
    return totals | {"reasons": reasons}
