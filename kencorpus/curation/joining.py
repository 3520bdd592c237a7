"""Puts the clip tables, decisions and policies of several corpora together."""

from collections.abc import Sequence

import polars as pl

from kencorpus.errors import InputError
from kencorpus.ledgers import Decisions
from kencorpus.ledgers.policies import Policies
from kencorpus.ledgers.schema import UNKNOWN_LANGUAGE
from kencorpus.ledgers.traits import unify_traits
from kencorpus.normalizers import Policy
from kencorpus.sources.reader import with_unique_ids


def join(tables: Sequence[pl.DataFrame], decisions: Sequence[Decisions]) -> tuple[pl.DataFrame, Decisions]:
    """Ids that clash are made unique, and each corpus's decisions follow its rows."""
    parts = [clips.with_columns(_part=number, _old_id="id") for number, clips in enumerate(tables, 1)]
    clips = with_unique_ids(unify_traits(pl.concat(parts, how="diagonal_relaxed")))
    file = pl.col("source_file")
    is_in_several = pl.col("_part").n_unique().over(file) > 1
    clips = clips.with_columns(
        source_file=pl.when(is_in_several).then(pl.format("{}/{}", "_part", file)).otherwise(file)
    )
    renamed, decided = [], []
    for number, made in enumerate(decisions, 1):
        part = clips.filter(_part=number)
        renamed.append(part.with_columns(pl.col("parent_id").replace(part["_old_id"], part["id"])))
        decided.append(made.frame.with_columns(pl.col("id").replace(part["_old_id"], part["id"])))
    return pl.concat(renamed).drop("_part", "_old_id"), Decisions(pl.concat(decided))


def with_policy_language(clips: pl.DataFrame, policies: Policies | None) -> tuple[pl.DataFrame, Policies | None]:
    """Among other languages, rows that name none and are labelled by a Kikuyu policy must count as Kikuyu."""
    if not policies or list(policies.by_language) != [UNKNOWN_LANGUAGE] or not (language := policies.of(None).language):
        return clips, policies
    return clips.with_columns(language=pl.lit(language)), Policies({language: policies.of(None)})


def join_policies(several: Sequence[Policies]) -> Policies:
    """Each language's policy, of which a build can have only one."""
    found: dict[str, Policy] = {}
    for policies in several:
        for language, policy in policies.by_language.items():
            if (first := found.setdefault(language, policy)) != policy:
                rows = "rows of no stated language" if language == UNKNOWN_LANGUAGE else language
                raise InputError(
                    f"The corpora label {rows} by different policies, {first.name} and {policy.name}, and a language "
                    "has one policy in a build. Before joining them, call normalize on each with the one you want, "
                    "or scan each with its own language."
                )
    return Policies(dict(sorted(found.items())))
