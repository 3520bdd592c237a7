"""Puts both sides under one policy, and records what the score then rests on."""

from dataclasses import dataclass
from typing import Any

import polars as pl

from kencorpus.digests import sha256_of
from kencorpus.errors import InputError, counted, name_some
from kencorpus.files import PathLike
from kencorpus.ledgers.record import BUILD_FILE, POLICY_FILE, is_build, read_build
from kencorpus.normalizers import Policy, standard_policy
from kencorpus.normalizers import policy as find_policy
from kencorpus.normalizers.released import released_name
from kencorpus.reports import Finding
from kencorpus.schema import MAX_TEXT_CHARACTERS, TRAITS
from kencorpus.scoring.counts import as_words, for_policy, is_blank
from kencorpus.scoring.pairs import Pairs
from kencorpus.tables.traits import unify_groups, unify_speakers

_LABELS_RETRIED = 2000
# [cs], (cs) or the bare word that some policies leave of them.
_CODE_SWITCH = r"(?i)(?:^|[\s\[(<])cs(?:$|[\s\])>])"


@dataclass(frozen=True)
class Origin:
    """What the build that wrote the references says of them. All is None for references from anywhere else."""

    split: str | None = None
    out_of_scope: dict[str, Any] | None = None
    policy_fingerprint: str | None = None
    is_edited: bool = False


@dataclass(frozen=True)
class Basis:
    """What a score rests on, beside the texts themselves."""

    references: str
    hypotheses: str
    reference_column: str
    policy: Policy
    language: str | None
    origin: Origin
    excluded: pl.DataFrame
    missing: pl.DataFrame
    findings: tuple[Finding, ...]

    @property
    def excluded_by_reason(self) -> dict[str, int]:
        return dict(self.excluded.group_by("reason").len().sort("reason").iter_rows())

    @property
    def policy_line(self) -> str:
        frozen = "" if self.policy.frozen else ", not frozen"
        return f"Policy {self.policy.name} (fingerprint {self.policy.fingerprint}{frozen})"

    @property
    def scope_line(self) -> str:
        if (scope := self.origin.out_of_scope) is None:
            return "Rows removed by scope rules: not known, as no build.json describes these references"
        reasons = ", ".join(f"{reason} {amount['rows']:,}" for reason, amount in scope["reasons"].items())
        amount = f"{scope['rows']:,}, {scope['hours']:,.2f} h ({reasons})" if scope["rows"] else "none"
        return f"Rows removed from this split by scope rules: {amount}"

    def to_dict(self) -> dict[str, Any]:
        seconds = self.excluded["duration"]
        hours = None if seconds.has_nulls() else float(seconds.sum()) / 3600
        return {
            "policy": self.policy.name,
            "policy_fingerprint": self.policy.fingerprint,
            "policy_frozen": self.policy.frozen,
            "reference_column": self.reference_column,
            "excluded": {"rows": self.excluded.height, "hours": hours, "reasons": self.excluded_by_reason},
            "missing_hypotheses": self.missing.height,
            "split": self.origin.split,
            "out_of_scope": self.origin.out_of_scope,
        }


def label_pairs(pairs: Pairs, named: PathLike | Policy | None) -> tuple[pl.DataFrame, Basis]:
    """The rows to score, each side having been through the policy exactly once."""
    origin = _origin(pairs)
    policy = default_policy(pairs, origin) if named is None else find_policy(named)
    column, given, labels = _reference_labels(pairs, policy, origin, is_default=named is None)
    # A blank reference is silence, against which a hypothesis can still be wrong.
    is_kept = labels["rejected"].is_null() | is_blank(given)
    table = pairs.table.with_columns(
        *(unify_groups(pairs.table[trait]) for trait in TRAITS if trait in pairs.table and trait != "speaker"),
        reference=as_words(labels["text"]),
        hypothesis=as_words(policy.label(_hypotheses(pairs))["text"]),
        speaker=unify_speakers(pairs.table["speaker"]) if "speaker" in pairs.table else pl.lit(None, pl.String),
        code_switching=_code_switching(pairs.table),
    )
    excluded = table.select("id", "duration", reason=labels["rejected"], text=given).filter(~is_kept)
    kept = table.filter(is_kept)
    if kept.is_empty():
        reasons = name_some(excluded["reason"].unique().sort())
        raise InputError(
            f"{policy.name} rejects every reference ({reasons}), so nothing is scored. Name another policy."
        )
    findings = (*_edited(pairs, origin), *_unsettled(kept, policy))
    missing = pairs.missing.join(kept, on="id", how="semi", maintain_order="left")
    language = policy.language or _only_language(kept)
    return kept, Basis(
        pairs.references, pairs.hypotheses, column, policy, language, origin, excluded, missing, findings
    )


def default_policy(pairs: Pairs, origin: Origin | None = None) -> Policy:
    """The policy that labelled the references, else the generic one."""
    names = pairs.label_policies
    if not names:
        return standard_policy(None)
    if len(names) > 1 or pairs.table["label_policy"].has_nulls():
        found = name_some(names if len(names) > 1 else [*names, "none recorded"])
        raise InputError(
            f"The rows of {pairs.references} are under different policies ({found}). Name one with --policy."
        )
    policy = _policy_called(names[0], pairs)
    built_with = (origin or _origin(pairs)).policy_fingerprint
    if built_with not in (None, policy.fingerprint):
        raise InputError(
            f"{pairs.references} was labelled by a policy with the fingerprint {built_with}, as {BUILD_FILE} records, "
            f"but {policy.name} now has {policy.fingerprint}. Restore {POLICY_FILE}, or name a policy with --policy."
        )
    return policy


def _policy_called(name: str, pairs: Pairs) -> Policy:
    # A shipped name can mean only the shipped policy. The name is data, and is never opened as a path.
    if shipped := released_name(name):
        return find_policy(shipped)
    beside = pairs.file and pairs.file.parent / POLICY_FILE
    if beside and beside.is_file() and (policy := find_policy(beside)).name == name:
        return policy
    raise InputError(
        f"The labels of {pairs.references} are under the policy '{name}', which is not shipped and is not in a "
        f"{POLICY_FILE} beside them. Put that file there, or name it with --policy."
    )


def _reference_labels(
    pairs: Pairs, policy: Policy, origin: Origin, is_default: bool
) -> tuple[str, pl.Series, pl.DataFrame]:
    """The column that the references come from, its texts, and their labels."""
    column, texts = pairs.reference_column, pairs.table["reference"]
    raw = None if pairs.is_column_chosen else pairs.table.get_column("raw_text", default=None)
    if raw is not None and not is_default:
        column, texts = "raw_text", raw.fill_null(texts)
    elif raw is not None and pairs.label_policies:
        # A label need not survive a second pass of its own policy, so `text` has one only if it is not a label yet.
        if origin.split and not origin.is_edited:
            return column, texts, find_policy("none").label(for_policy(texts))
        texts = raw.zip_with((policy.label(raw)["text"] == texts).fill_null(False), texts)
    texts = for_policy(texts)
    return column, texts, policy.label(texts)


def _hypotheses(pairs: Pairs) -> pl.Series:
    texts = pairs.table["hypothesis"]
    if len(ids := pairs.table["id"].filter(texts.str.len_chars() > MAX_TEXT_CHARACTERS)):
        raise InputError(
            f"{pairs.hypotheses} has over {MAX_TEXT_CHARACTERS:,} characters for {counted(len(ids), 'clip')}: "
            f"{name_some(ids)}. Cut the recordings into shorter clips, or limit the decoder's output."
        )
    return for_policy(texts)


def _origin(pairs: Pairs) -> Origin:
    if pairs.file is None or not is_build(pairs.file.parent):
        return Origin()
    record = read_build(pairs.file.parent)
    if (manifest := record["manifests"].get(pairs.file.name)) is None:
        return Origin()
    removed = manifest["out_of_scope"]
    reasons = {reason: {"rows": lost["rows"], "hours": lost["seconds"] / 3600} for reason, lost in removed.items()}
    totals = {unit: sum(lost[unit] for lost in reasons.values()) for unit in ("rows", "hours")}
    is_edited = sha256_of(pairs.file) != manifest["sha256"]
    return Origin(manifest["split"], totals | {"reasons": reasons}, record["policy"]["fingerprint"], is_edited)


def _code_switching(table: pl.DataFrame) -> pl.Expr:
    if "code_switching" in table:
        return pl.col("code_switching")
    text = pl.coalesce(name for name in ("raw_text", "reference") if name in table)
    return pl.when(text.str.contains(_CODE_SWITCH)).then(pl.lit("marked")).otherwise(pl.lit("not marked"))


def _only_language(table: pl.DataFrame) -> str | None:
    languages = table["language"].drop_nulls().unique().to_list() if "language" in table else []
    return languages[0] if len(languages) == 1 else None


def _edited(pairs: Pairs, origin: Origin) -> list[Finding]:
    message = f"{pairs.references} has changed since it was built, so rows may be gone that no ledger explains."
    return [Finding("manifest_edited", "warning", 1, message, "Build it again.")] if origin.is_edited else []


def _unsettled(table: pl.DataFrame, policy: Policy) -> list[Finding]:
    """A policy that changes its own labels charges errors to a model that has learned them exactly."""
    sample = table.select("id", "reference").gather_every(-(-table.height // _LABELS_RETRIED))
    moved = sample.filter(as_words(policy.label(sample["reference"])["text"]) != sample["reference"])
    if moved.is_empty():
        return []
    message = (
        f"{policy.name} changes {moved.height:,} of {counted(sample.height, 'label')} when applied to them again "
        f"({name_some(moved['id'], 3)}), so a hypothesis equal to one of those is charged errors."
    )
    return [
        Finding("unsettled_labels", "warning", moved.height, message, "Use a policy that keeps its own labels.", moved)
    ]
