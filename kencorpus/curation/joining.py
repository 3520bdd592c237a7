"""Joins several corpora into one: their clips, decisions, policies, settings and steps."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import polars as pl

from kencorpus.audits.voice_findings import MIXED, OVERLAP
from kencorpus.curation.history.recognition import Recognition
from kencorpus.curation.history.record import History
from kencorpus.curation.runner import run
from kencorpus.curation.splits.splitting import with_splits_pinned
from kencorpus.curation.state import AnyState, State, all_opinions, with_history
from kencorpus.curation.steps import Concat, Normalize, Scan, Start
from kencorpus.errors import InputError
from kencorpus.ledgers import Decisions
from kencorpus.ledgers.policies import Policies
from kencorpus.ledgers.schema import ID_IN_PART, PART, UNKNOWN_LANGUAGE
from kencorpus.ledgers.settings import BuildSettings, Output, Rules
from kencorpus.ledgers.traits import unify_traits
from kencorpus.normalizers import Policy
from kencorpus.reports import Finding
from kencorpus.scanner import with_matches
from kencorpus.sources.inference.speakers import with_restored_speakers
from kencorpus.sources.reader import with_unique_ids


def join(corpora: Sequence[AnyState]) -> AnyState:
    parts = list(map(with_splits_pinned, corpora))
    if len({part.policies.only if part.policies else None for part in parts}) > 1:
        parts = [_with_policy_language(part) for part in parts]
    clips, decisions, notices = _joined_rows(parts)
    labelled = [part.policies for part in parts if part.policies]
    earlier = tuple(out for part in parts for out in part.workspace.earlier_builds)
    voice_model = next((part.workspace.voice_model for part in parts if part.workspace.voice_model), None)
    opened = tuple(out for part in parts for out in part.workspace.opened_builds)
    joined = replace(
        parts[0],
        clips=with_matches(clips, *(part.workspace for part in parts)),
        seen=sum(part.seen for part in parts),
        decisions=decisions,
        workspace=replace(parts[0].workspace, opened_builds=opened, earlier_builds=earlier, voice_model=voice_model),
        settings=_joined_settings([part.settings for part in parts]),
        notices=notices,
        strays=pl.concat([part.strays for part in parts]),
        policies=_joined_policies(labelled) if labelled else None,
        review_files=tuple(file for part in parts for file in part.review_files),
        aligners={language: choice for part in parts for language, choice in part.aligners.items()},
        recognition=Recognition(),
        opinions=parts[0].opinions.clear(),  # so that an export applies each corpus's decisions to all of them
        erased=frozenset().union(*(part.erased for part in parts)),
        is_manifest=all(part.is_manifest for part in parts),
        steps=(*(step for part in parts for step in part.steps), _concat_step(parts)),
    )
    joined = with_history(
        joined, reduce(History.merged, [replace(part.history, opinions=all_opinions(part)) for part in parts])
    )
    return run(joined, Normalize(policy=joined.policies)) if 0 < len(labelled) < len(parts) else joined


def _concat_step(parts: Sequence[State]) -> Concat:
    paths = {step.paths if isinstance(step, Scan) else None for part in parts for step in _starts(part)}
    return Concat(corpora=len(parts), same_source=len(paths) == 1 and None not in paths)


def _starts(part: State) -> list[Start]:
    return [step for step in part.steps if isinstance(step, Start)]


def _joined_rows(parts: Sequence[State]) -> tuple[pl.DataFrame, Decisions, tuple[Finding, ...]]:
    """Ids that clash are made unique, and each corpus's decisions and findings follow its rows."""
    tables = []
    started = 0
    for number, part in enumerate(parts, 1):
        own_number = pl.col(PART) if PART in part.clips.columns else pl.lit(1, pl.Int64)
        own_id = pl.col(ID_IN_PART if ID_IN_PART in part.clips.columns else "id").alias(ID_IN_PART)
        tables.append(part.clips.with_columns((own_number + started).alias(PART), own_id, _part=number, _old_id="id"))
        started += max(len(_starts(part)), 1)
    clips = with_unique_ids(unify_traits(pl.concat(tables, how="diagonal_relaxed")))
    file = pl.col("source_file")
    is_in_several = pl.col("_part").n_unique().over(file) > 1
    clips = clips.with_columns(
        source_file=pl.when(is_in_several).then(pl.format("{}/{}", "_part", file)).otherwise(file)
    )
    clips = with_restored_speakers(clips)
    renamed, decided, notices = [], [], []
    for number, part in enumerate(parts, 1):
        rows = clips.filter(_part=number)
        new_id = pl.col("id").replace(rows["_old_id"], rows["id"])
        renamed.append(rows.with_columns(pl.col("parent_id").replace(rows["_old_id"], rows["id"])))
        decided.append(part.decisions.frame.with_columns(new_id))
        for notice in part.notices:
            # Voices that differ within one corpus have not been compared with those of the others.
            if notice.status == "passed" and notice.code in (OVERLAP, MIXED):
                continue
            has_ids = notice.evidence.schema.get("id") == pl.String
            notices.append(replace(notice, evidence=notice.evidence.with_columns(new_id)) if has_ids else notice)
    return pl.concat(renamed).drop("_part", "_old_id"), Decisions(pl.concat(decided)), tuple(notices)


def _joined_settings(several: Sequence[BuildSettings]) -> BuildSettings:
    checks = [settings.check_labels for settings in several if settings.check_labels]
    return BuildSettings(
        sources=[each for settings in several for each in settings.sources],
        read_as=[each for settings in several for each in settings.read_as],
        reviews=[each for settings in several for each in settings.reviews],
        drop=[each for settings in several for each in settings.drop],
        own_columns=[each for settings in several for each in settings.own_columns],
        check_labels=replace(checks[0], threshold="") if checks else None,
        concatenated=[settings.to_record() for settings in several],
        rules=Rules.strictest([settings.rules for settings in several]),
        output=next((settings.output for settings in several if settings.output.stated), Output()),
    )


def _with_policy_language(part: AnyState) -> AnyState:
    """Among other languages, rows that name none and are labelled by a Kikuyu policy must count as Kikuyu."""
    policies = part.policies
    if not policies or list(policies.by_language) != [UNKNOWN_LANGUAGE] or not (language := policies.of(None).language):
        return part
    clips = part.clips.with_columns(language=pl.lit(language))
    return replace(part, clips=clips, policies=Policies({language: policies.of(None)}))


def _joined_policies(several: Sequence[Policies]) -> Policies:
    """The policy of each language. A build can have only one for a language."""
    found: dict[str, Policy] = {}
    for policies in several:
        for language, policy in policies.by_language.items():
            if (first := found.setdefault(language, policy)) != policy:
                rows = "rows of no stated language" if language == UNKNOWN_LANGUAGE else language
                raise InputError(
                    f"The corpora use different policies for {rows}: {first.name} and {policy.name}. A build can have "
                    "only one policy for a language. Before you join them, call `normalize` on each with the same "
                    "policy. If they are in different languages, pass `language` to each `kc.scan`."
                )
    return Policies(dict(sorted(found.items())))
