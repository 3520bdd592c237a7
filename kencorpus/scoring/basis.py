"""Labels both sides under their policy, and records the conditions of the score and what the build knows."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import polars as pl

from kencorpus import normalizers
from kencorpus.base.files import MAX_TEXT_CHARACTERS, sha256_of
from kencorpus.errors import InputError, counted, name_some
from kencorpus.languages import language_name
from kencorpus.ledgers.built import BUILD_FILE, LEDGER_FILE, StoredBuild, is_build
from kencorpus.ledgers.decisions import CONFLICTING_LABELS
from kencorpus.ledgers.ledger import total_seconds
from kencorpus.ledgers.policies import POLICY_FILE, Policies, PolicySpec
from kencorpus.ledgers.schema import IS_A_REVIEW, TRAIN, TRAITS, UNKNOWN_LANGUAGE, VOICE_DIGITS, VOICE_PREFIX
from kencorpus.ledgers.traits import unify_groups, unify_speakers
from kencorpus.normalizers import Policy, standard_policy
from kencorpus.normalizers.definition import released_name
from kencorpus.reports import Finding
from kencorpus.reports.terminal import format_duration
from kencorpus.scoring.counts import as_words, for_policy, is_blank
from kencorpus.scoring.pairs import Pairs
from kencorpus.scoring.remedies import then_score_again
from kencorpus.scoring.sclite import nearest_wordings

SEEN_IN_TRAIN = "seen_in_train"
_EDITED = "manifest_edited"

# The flags by which a build knows a label to be wrong. A `suspect_word` is too often a false alarm to count.
_DOUBTS = ("label_mismatch", CONFLICTING_LABELS, "missing_tildes", "lost_letter")

_IS_KEPT = pl.col("audio_filepath").is_not_null()

_LABELS_RETRIED = 2000
_ROWS_AT_ONCE = 50_000
# [cs], (cs) or the bare word that some policies leave of them.
_CODE_SWITCH = r"(?i)(?:^|[\s\[(<])cs(?:$|[\s\])>])"


@dataclass(frozen=True)
class Origin:
    """The build that wrote the references. It knows which rows it removed, and which sentences are also in train."""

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
            parts.append(deleted.select("id", reason=pl.lit(_EDITED), duration="duration"))
        return pl.concat(parts).unique("id", keep="first", maintain_order=True).collect()

    def doubted(self, references: pl.DataFrame) -> pl.DataFrame:
        """The `id` and `reason` of each reference that the build flagged as wrong, and that no person has reviewed."""
        reason = pl.col("reason")
        entries = pl.scan_parquet(self.build.folder / LEDGER_FILE, glob=False).filter(split=self.split)
        flags = entries.filter(reason.is_in(_DOUBTS), action="flag").select("id", "reason")
        settled = entries.filter(IS_A_REVIEW).select("id")
        # A text that was edited by hand, or that comes from another column, is not the one that was flagged.
        built = self.build.scan_clips().filter(split=self.split).select("id", "text", "raw_text")
        rows = references.lazy().select("id", "reference").join(built, on="id", maintain_order="left")
        rows = rows.filter((pl.col("reference") == pl.col("text")) | (pl.col("reference") == pl.col("raw_text")))
        rows = rows.join(flags, on="id", maintain_order="left_right").join(settled, "id", "anti", maintain_order="left")
        return rows.select("id", "reason").unique("id", keep="first", maintain_order=True).collect()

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


@dataclass(frozen=True)
class Basis:
    """The conditions of a score: its inputs, policies and missing rows.

    `removed_rows` and `doubted_rows` are None without a ledger.
    """

    references: str
    hypotheses: str
    reference_column: str
    has_wordings: bool
    policies: Policies
    language: str | None
    origin: Origin | None
    excluded: pl.DataFrame
    removed_rows: pl.DataFrame | None
    doubted_rows: pl.DataFrame | None
    missing: pl.DataFrame
    findings: tuple[Finding, ...]

    @property
    def excluded_by_reason(self) -> dict[str, int]:
        return dict(self.excluded.group_by("reason").len().sort("reason").iter_rows())

    @property
    def removed(self) -> dict[str, Any] | None:
        if self.removed_rows is None:
            return None
        totals = self.removed_rows.group_by("reason").agg(rows=pl.len(), hours=total_seconds() / 3600)
        commonest = totals.sort("rows", "reason", descending=[True, False]).to_dicts()
        return _with_totals({row.pop("reason"): row for row in commonest})

    @property
    def policy_line(self) -> str:
        noun = "Policy" if self.policies.only else "Policies"
        frozen = "" if self.policies.frozen else ", which does not cover its Python code"
        return f"{noun} {self.policies.name} (fingerprint {self.policies.fingerprint}{frozen})"

    @property
    def removed_line(self) -> str:
        if self.removed_rows is not None and (removed := self.removed):
            at_least = "at least " * self.removed_rows["duration"].has_nulls()
            return f"Rows removed from this split: {_amounts(removed, at_least)}"
        if self.origin:
            scope = _amounts(self.origin.out_of_scope)
            return f"Rows removed from this split: not known without its ledger. Valid rows that rules removed: {scope}"
        return "Rows removed from this split: not known, because the references are not from a build"

    def to_dict(self) -> dict[str, Any]:
        seconds = self.excluded["duration"]
        hours = None if seconds.has_nulls() else float(seconds.sum()) / 3600
        return {
            "policy": self.policies.name,
            "policy_fingerprint": self.policies.fingerprint,
            "policy_frozen": self.policies.frozen,
            "policies": {policy.name: policy.fingerprint for policy in self.policies.distinct},
            "reference_column": self.reference_column,
            "excluded": {"rows": self.excluded.height, "hours": hours, "reasons": self.excluded_by_reason},
            "missing_hypotheses": self.missing.height,
            "split": self.origin and self.origin.split,
            "removed": self.removed,
            "out_of_scope": self.origin and self.origin.out_of_scope,
        }


def label_pairs(pairs: Pairs, named: PolicySpec | None, by: Sequence[str] = ()) -> tuple[pl.DataFrame, Basis]:
    """The rows to score, each side having been through its policy exactly once."""
    origin = _origin_of(pairs.file)
    table = _with_groups(pairs.table)
    policies = _row_policies(replace(pairs, table=table), named, origin)
    _refuse_long_hypotheses(pairs)
    table = table.with_columns(hypothesis=_labelled(table["hypothesis"], table["language"], policies)["text"])
    if pairs.has_wordings:
        nearest = nearest_wordings(table["reference"], table["hypothesis"], policies.of(None))
        table = table.with_columns(wordings="reference", reference=nearest)
    column, given, labels = _reference_labels(replace(pairs, table=table), policies, origin, is_default=named is None)
    is_kept = labels["rejected"].is_null()
    excluded = table.select("id", "duration", reason=labels["rejected"], text=given).filter(~is_kept)
    if not is_kept.any():
        reasons = name_some(excluded["reason"].unique().sort())
        raise InputError(f"{policies.name} rejects every reference ({reasons}). Name another policy.")
    kept = table.with_columns(reference=labels["text"]).filter(is_kept)
    removed = doubted = None
    if origin and origin.build.has_ledger:
        try:
            kept = origin.with_columns(kept, by)
            doubted = origin.doubted(table.filter(is_kept))
            removed = pl.concat([origin.removed(table["id"]), excluded.select("id", "reason", "duration")])
        except pl.exceptions.PolarsError as error:
            raise InputError(
                f"The ledger in {origin.build.folder} is damaged ({error}). Run the build again."
            ) from error
    return kept, Basis(
        references=pairs.references,
        hypotheses=pairs.hypotheses,
        reference_column=column,
        has_wordings=pairs.has_wordings,
        policies=policies,
        language=_only_language(kept, policies),
        origin=origin,
        excluded=excluded,
        removed_rows=removed,
        doubted_rows=doubted,
        missing=pairs.missing.join(kept.select("id"), on="id", how="semi", maintain_order="left"),
        findings=(*_edited(pairs, origin), *_unsettled(kept, policies)),
    )


def _origin_of(manifest: Path | None) -> Origin | None:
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
    return Origin(build, about.split, _with_totals(reasons), fingerprints, is_edited)


def _with_groups(table: pl.DataFrame) -> pl.DataFrame:
    """One spelling for each speaker, language and other trait, and whether each row marks a switch of language."""
    groups = [unify_groups(table[trait]) for trait in TRAITS if trait in table and trait != "speaker"]
    nulls = pl.repeat(None, table.height, dtype=pl.String, eager=True)
    languages = unify_groups(table.get_column("language", default=nulls))
    languages = languages.replace({name: language_name(name) for name in languages.drop_nulls().unique()})
    if "code_switching" not in table:
        is_marked = pl.coalesce(name for name in ("raw_text", "reference") if name in table).str.contains(_CODE_SWITCH)
        marks = pl.when(is_marked).then(pl.lit("marked")).otherwise(pl.lit("not marked"))
        table = table.with_columns(code_switching=marks)
    # A build with no speaker ids has grouped its clips by voice. Any other column of that name is not about speakers.
    voices = table.get_column("voice", default=nulls).str.extract(f"^{VOICE_PREFIX}[0-9a-f]{{{VOICE_DIGITS}}}$", 0)
    speakers = unify_speakers(table.get_column("speaker", default=nulls).fill_null(voices))
    return table.with_columns(*groups, speaker=speakers, language=languages)


def _row_policies(pairs: Pairs, spec: PolicySpec | None, origin: Origin | None) -> Policies:
    """For each language: the policy that is named, or else that which labelled its rows, or else the generic one."""
    present = pairs.table["language"].fill_null(UNKNOWN_LANGUAGE).unique().sort().to_list()
    named: Mapping[str, Policy] = {}
    if isinstance(spec, Mapping):
        named = {language_name(language): normalizers.policy(policy) for language, policy in spec.items()}
        if absent := [language for language in named if language not in present]:
            raise InputError(f"A policy is named for {absent[0]}, but the languages here are: {name_some(present)}.")
    elif spec is not None:
        policy = normalizers.policy(spec)
        # As in a build, a policy that was written for one of its languages leaves the others their own.
        is_for_one = policy.language in present and len(pairs.label_policies) > 1
        named = dict.fromkeys([str(policy.language)] if is_for_one else present, policy)
    return Policies({name: named.get(name) or _own_policy(pairs, name, origin) for name in present})


def _own_policy(pairs: Pairs, language: str, origin: Origin | None) -> Policy:
    if not pairs.label_policies:
        return standard_policy(None)
    is_own = pairs.table["language"].fill_null(UNKNOWN_LANGUAGE) == language
    names = pairs.table["label_policy"].filter(is_own).unique().sort()
    if len(names) > 1 or names.has_nulls():
        raise InputError(
            f"The rows of {pairs.references} have different policies ({name_some(names.fill_null('none recorded'))}), "
            "and no language column says which policy is for which rows. Name one policy with --policy."
        )
    policy = _policy_called(names.item(), language, pairs)
    if origin and policy.fingerprint not in origin.policy_fingerprints:
        raise InputError(
            f"{pairs.references} was labelled by a policy with the fingerprint "
            f"{' or '.join(origin.policy_fingerprints)}, as {BUILD_FILE} records, but {policy.name} now has "
            f"{policy.fingerprint}. Restore its file, or name a policy with --policy."
        )
    return policy


def _policy_called(name: str, language: str, pairs: Pairs) -> Policy:
    # A shipped name can mean only the shipped policy. The name is data, and is never opened as a path.
    if shipped := released_name(name):
        return normalizers.policy(shipped)
    one_of_several = Policies().file_of(language)
    for file_name in (one_of_several, POLICY_FILE):
        file = pairs.file and pairs.file.parent / file_name
        if file and file.is_file() and (policy := normalizers.policy(file)).name == name:
            return policy
    raise InputError(
        f"The labels of {pairs.references} follow the policy '{name}', which is not built in and is not in a "
        f"{POLICY_FILE} beside them. Put that file there, or name it with --policy."
    )


def _with_totals(reasons: dict[str, dict[str, float]]) -> dict[str, Any]:
    totals = {unit: sum(amount[unit] for amount in reasons.values()) for unit in ("rows", "hours")}
    return totals | {"reasons": reasons}


def _reference_labels(
    pairs: Pairs, policies: Policies, origin: Origin | None, is_default: bool
) -> tuple[str, pl.Series, pl.DataFrame]:
    """The column that the references come from, its texts, and their labels."""
    column = pairs.reference_column
    texts = pairs.table["reference"]
    languages = pairs.table["language"]
    raw = None if pairs.is_column_chosen else pairs.table.get_column("raw_text", default=None)
    if raw is not None and not is_default:
        column = "raw_text"
        texts = raw.fill_null(texts)
    elif raw is not None and pairs.label_policies:
        # A policy may change its own output, so it is applied to `text` only if `text` is not a label yet.
        if origin and not origin.is_edited:
            return column, texts, _labelled(texts, languages, Policies({UNKNOWN_LANGUAGE: normalizers.policy("none")}))
        texts = raw.zip_with((policies.label(raw, languages)["text"] == texts).fill_null(False), texts)
    return column, texts, _labelled(texts, languages, policies)


def _labelled(texts: pl.Series, languages: pl.Series, policies: Policies) -> pl.DataFrame:
    """Each `text` as it is scored, and why it is `rejected`. Every step copies the texts, so they go in batches."""
    batches = []
    for start in range(0, len(texts), _ROWS_AT_ONCE):
        given = for_policy(texts.slice(start, _ROWS_AT_ONCE))
        labels = policies.label(given, languages.slice(start, _ROWS_AT_ONCE))
        # A blank reference is silence, against which a hypothesis can still be wrong.
        rejected = pl.when(~is_blank(given)).then("rejected")
        batches.append(labels.select(rejected, text=as_words(labels["text"])))
    return pl.concat(batches)


def _refuse_long_hypotheses(pairs: Pairs) -> None:
    texts = pairs.table["hypothesis"]
    if len(ids := pairs.table["id"].filter(texts.str.len_chars() > MAX_TEXT_CHARACTERS)):
        raise InputError(
            f"{pairs.hypotheses} has over {MAX_TEXT_CHARACTERS:,} characters for {counted(len(ids), 'clip')}: "
            f"{name_some(ids)}. Cut the recordings into shorter clips, or limit the decoder's output."
        )


def _only_language(table: pl.DataFrame, policies: Policies) -> str | None:
    languages = {policy.language for policy in policies.distinct}
    if languages == {None}:
        languages = set(table["language"].drop_nulls().unique())
    return languages.pop() if len(languages) == 1 else None


def _amounts(removed: dict[str, Any], at_least: str = "") -> str:
    if not removed["rows"]:
        return "none"
    reasons = ", ".join(f"{reason} ({amount['rows']:,})" for reason, amount in removed["reasons"].items())
    return f"{removed['rows']:,} ({at_least}{format_duration(removed['hours'] * 3600)}). Reasons: {reasons}"


def _edited(pairs: Pairs, origin: Origin | None) -> list[Finding]:
    if not (origin and origin.is_edited):
        return []
    message = f"{pairs.references} has changed since it was built, so the ledger does not record every change to it."
    remedy = "To record corrected labels and deleted rows in the ledger, run `kencorpus build SOURCE -o OUT`."
    return [Finding(_EDITED, "warning", 1, message, remedy)]


def _unsettled(table: pl.DataFrame, policies: Policies) -> list[Finding]:
    """Warn if the policy changes its own labels, because a model that writes them exactly would get errors."""
    sample = table.select("id", "reference", "language").gather_every(-(-table.height // _LABELS_RETRIED))
    again = _labelled(sample["reference"], sample["language"], policies)["text"]
    moved = sample.select("id", "reference").filter(again != sample["reference"])
    if moved.is_empty():
        return []
    message = (
        f"{policies.name} changes {moved.height:,} of {counted(sample.height, 'label')} when it is applied again "
        f"({name_some(moved['id'], 3)}), so even a perfect hypothesis gets errors on those clips."
    )
    remedy = then_score_again("Write a policy file that does not change its own labels.", "--policy my-policy.toml")
    return [Finding("unsettled_labels", "warning", moved.height, message, remedy, moved)]
