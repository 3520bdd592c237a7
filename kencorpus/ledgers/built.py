"""The one reader of a build's folder. Builds of earlier format versions are migrated here, as they are read."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import polars as pl

from kencorpus import normalizers
from kencorpus.base.files import PathLike, check_format_version, read_bytes, user_path
from kencorpus.errors import InputError
from kencorpus.languages import language_name
from kencorpus.ledgers.decisions import OWN_RULE_SUFFIX, REASONS, Decisions, decide
from kencorpus.ledgers.ledger import Ledger
from kencorpus.ledgers.policies import POLICY_FILE, Policies, PolicySpec, choose_policies, named_policies
from kencorpus.ledgers.schema import CLIPS, TRAIN, UNKNOWN_LANGUAGE, conform
from kencorpus.ledgers.settings import BuildSettings
from kencorpus.normalizers import Policy
from kencorpus.normalizers.definition import FINGERPRINTS
from kencorpus.reports import Finding

BUILD_FILE = "build.json"
LEDGER_FILE = "ledger.parquet"
CLIPS_FILE = "clips.parquet"
DECISIONS_FILE = "decisions.parquet"
SPLITS_FILE = "splits.parquet"  # only in version 2
REPORT_FILE = "report.html"
RECIPE_FILE = "recipe.toml"
RECIPE_FOLDER = "recipe"
EVIDENCE_FOLDER = "evidence"
REFUSED_FOLDER = "refused"

FORMAT = "kencorpus-build"
# Covers build.json, the manifests and the parquet files.
# Version 2 has a policy for each language, and the decisions. Version 3 has the history and the evidence.
FORMAT_VERSION = 3

REMOVED_EARLIER = "removed_earlier"


class DamagedBuild(InputError):
    """build.json cannot be parsed."""


class StoredManifest(NamedTuple):
    split: str
    sha256: str
    out_of_scope: dict[str, dict[str, float]]  # rows and seconds, by reason


class StoredPolicy(NamedTuple):
    name: str
    fingerprint: str
    frozen: bool  # False if it ran a Python function, which no file can hold
    file: str = POLICY_FILE


def is_build(folder: PathLike) -> bool:
    path = user_path(folder) / BUILD_FILE
    return path.is_file() and FORMAT.encode() in read_bytes(path)[:200]


@dataclass(frozen=True, eq=False)
class StoredBuild:
    """A build on disk. `record` is its build.json, and every other file is read only when it is asked for."""

    folder: Path
    record: dict[str, Any]

    @classmethod
    def read(cls, out: PathLike) -> Self:
        path = user_path(out) / BUILD_FILE
        if not is_build(out):
            raise InputError(
                f"{out} is not a kencorpus build: it has no {BUILD_FILE} from kencorpus. Name the folder of a build."
            )
        try:
            record = json.loads(read_bytes(path))
            version = int(record["format_version"])
        except (ValueError, KeyError, TypeError) as error:
            raise DamagedBuild(f"{path} is damaged ({error}). Delete it and run the build again.") from error
        check_format_version(out, version, FORMAT_VERSION)
        return cls(user_path(out), record)

    @classmethod
    def find(cls, out: PathLike) -> Self | None:
        """The build in `out`, if there is a readable one. A build of a newer format is still refused."""
        try:
            return cls.read(out) if is_build(out) else None
        except DamagedBuild:
            return None

    @classmethod
    def find_complete(cls, out: PathLike) -> Self | None:
        """As `find`, but not a build that was refused."""
        build = cls.find(out)
        return build if build and build.is_complete else None

    @property
    def is_complete(self) -> bool:
        return bool(self.record["status"] == "complete")

    @property
    def files(self) -> dict[str, str]:
        """The SHA-256 of each file that the build wrote, other than audio."""
        return dict(self.record.get("files", {}))

    @property
    def manifests(self) -> dict[str, StoredManifest]:
        """By file name."""
        return {
            name: StoredManifest(about["split"], about["sha256"], about["out_of_scope"])
            for name, about in self.record["manifests"].items()
        }

    @cached_property
    def settings(self) -> BuildSettings:
        settings = BuildSettings.from_record(self.record["settings"], str(self.folder / BUILD_FILE))
        return _with_threshold_note(settings, self.record) if self._version < 3 else settings

    @property
    def has_ledger(self) -> bool:
        """A training machine may be given only the manifests and build.json."""
        return all((self.folder / name).is_file() for name in (LEDGER_FILE, CLIPS_FILE))

    def scan_clips(self) -> pl.LazyFrame:
        """The clip table, for a job that needs only some of its rows or columns."""
        return pl.scan_parquet(self.folder / CLIPS_FILE, glob=False)

    def clip_columns(self, *names: str) -> pl.DataFrame:
        with self._reading(CLIPS_FILE):
            return self.scan_clips().select(names).collect()

    @cached_property
    def ledger(self) -> Ledger:
        return self.ledger_without(())

    def ledger_without(self, columns: Sequence[str]) -> Ledger:
        """The ledger without some columns of its two tables, so that a large one takes less memory."""
        with self._reading(LEDGER_FILE):
            table = pl.scan_parquet(self.folder / LEDGER_FILE, glob=False).drop(columns, strict=False).collect()
        with self._reading(CLIPS_FILE):
            clips = self.scan_clips().drop(columns, strict=False).collect()
        # An older build lacks the later measures.
        return Ledger(table, conform(clips, CLIPS).drop(columns, strict=False), tuple(self.settings.drop))

    @cached_property
    def decisions(self) -> Decisions:
        """What each step decided, so that a step can be undone after the build is opened."""
        if self._version == 1:
            return _decisions_of_version_1(self.ledger, self.settings)
        with self._reading(DECISIONS_FILE):
            frame = pl.read_parquet(self.folder / DECISIONS_FILE, glob=False)
        return Decisions(_with_own_rules_marked(frame) if self._version == 2 else frame)

    def entries(self, condition: pl.Expr) -> pl.DataFrame:
        """Some entries of the ledger, for a job that cannot hold them all."""
        with self._reading(LEDGER_FILE):
            return pl.scan_parquet(self.folder / LEDGER_FILE, glob=False).filter(condition).collect()

    def removals(self, split: str) -> pl.DataFrame:
        """The ledger entry of each row that was dropped from a split or moved out of it, with its first reason."""
        entries = pl.scan_parquet(self.folder / LEDGER_FILE, glob=False)
        is_here = pl.col("split") == split
        is_dropped = (pl.col("action") == "drop") & is_here
        is_moved = (pl.col("action") == "move") & (pl.col("before") == split) & ~is_here
        # The pieces of a clip that was cut and then lost have entries of their own.
        is_cut = pl.col("id").is_in(self.clip_columns("parent_id")["parent_id"].drop_nulls().implode())
        earlier = entries.filter(is_here, reason=REMOVED_EARLIER).with_columns(reason="before")
        removed = pl.concat([entries.filter((is_dropped & ~is_cut) | is_moved), earlier])
        with self._reading(LEDGER_FILE):
            return removed.select("id", "seconds", "source_file", "source_row", "reason").collect()

    def notices(self) -> list[Finding]:
        """The findings of its source and its steps, with their evidence. An audit cannot work these out again."""
        findings = [Finding(**finding) for finding in self.record["findings"]]
        if self._version < 3:
            return _notices_before_version_3(self, findings)
        return [self._with_evidence(finding) for finding in findings if finding.code in self.record["notices"]]

    def _with_evidence(self, finding: Finding) -> Finding:
        name = evidence_file(finding.code)
        if not (self.folder / name).is_file():
            return finding
        with self._reading(name):
            return replace(finding, evidence=pl.read_parquet(self.folder / name, glob=False))

    @property
    def policy(self) -> StoredPolicy:
        """All its policies under one name and fingerprint."""
        return StoredPolicy(**self.record["policy"])

    @cached_property
    def stored_policies(self) -> dict[str, StoredPolicy]:
        """By language."""
        if self._version > 1:
            return {language: StoredPolicy(**about) for language, about in self.record["policies"].items()}
        # Version 1 has one policy, and only its rows tell their language.
        languages = [language_name(self.record["settings"].get("language") or UNKNOWN_LANGUAGE)]
        with suppress(InputError):
            languages = self.clip_columns("language")["language"].fill_null(UNKNOWN_LANGUAGE).unique().sort().to_list()
        return dict.fromkeys(languages, self.policy)

    def policies(self, read_unfrozen: Callable[[Path], Policy] | None = None) -> Policies:
        """The policies that labelled it. One that ran Python is refused, unless there is a function to read it."""
        return Policies({name: self._load(stored, read_unfrozen) for name, stored in self.stored_policies.items()})

    def policies_for_rebuild(self, languages: pl.Series, spec: PolicySpec | Policies | None) -> Policies:
        """For each language: the policy in `spec`, or else the one that this build had, or else the standard one."""
        present = languages.fill_null(UNKNOWN_LANGUAGE).unique().to_list()
        named = named_policies(languages, spec)
        stored = self.stored_policies
        if present == [UNKNOWN_LANGUAGE] and len(stored) == 1:
            stored = dict.fromkeys(present, *stored.values())
        kept = {name: self._load(stored[name]) for name in present if name in stored and name not in named}
        # A file that extends a language keeps the standard policy that it extended in this build.
        for name in (name for name in stored if name in named and named[name].earlier_readings):
            with suppress(InputError):
                kept[name] = named[name].reading_nearest_to(self._load(stored[name]))
        return choose_policies(languages, Policies(named | kept))

    def _load(self, stored: StoredPolicy, read_unfrozen: Callable[[Path], Policy] | None = None) -> Policy:
        name = stored.name
        if FINGERPRINTS.get(name) == stored.fingerprint:
            return normalizers.policy(name)
        file = self.folder / Path(stored.file).name
        if read_unfrozen and not stored.frozen:
            return read_unfrozen(file)
        if not stored.frozen:
            raise InputError(
                f"{self.folder} was labelled by {name}, which ran Python code and so could not be stored. "
                "Pass that policy again, or name another."
            )
        if not file.is_file() or (policy := normalizers.policy(file)).fingerprint != stored.fingerprint:
            raise InputError(
                f"{file} is missing or has changed, so it is no longer the policy {name} of that build. "
                "Restore the file, or build again with --policy."
            )
        return policy

    @property
    def _version(self) -> int:
        return int(self.record["format_version"])

    @contextmanager
    def _reading(self, name: str) -> Iterator[None]:
        try:
            yield
        except (pl.exceptions.PolarsError, FileNotFoundError) as error:
            raise InputError(
                f"{self.folder / name} is missing or damaged. Delete it and run the build again."
            ) from error


def evidence_file(code: str) -> str:
    return f"{EVIDENCE_FOLDER}/{Path(code).name}.parquet"


# The step behind each reason in version 1, other than a policy's.
_STEPS_OF_VERSION_1 = {
    "copies": ("duplicate_audio",),
    "speakers": ("speaker_overlap",),
    "prompts": ("text_overlap",),
    "cap": ("too_long",),
    "sample": ("not_sampled",),
    "resplit": ("resplit",),
    "segment": ("cut", "piece", "label_mismatch"),
    "reviews": ("review", "review_kept", "review_quarantine", "review_conflict", "review_outdated"),
}
# Before version 3, a build did not say which findings were an audit's. An audit replaces most of its own, but it makes
# these only where they apply.
_OCCASIONAL_AUDITS = ("_balance", "_overlap", "tilde_rate", "review_left_out", "unread_rows")


def _decisions_of_version_1(ledger: Ledger, settings: BuildSettings) -> Decisions:
    """Version 1 stored only the ledger, in which a row's further faults are flags."""
    action = pl.col("action")
    reason = pl.col("reason")
    parents = ledger.clips["parent_id"].drop_nulls().implode()
    entries = ledger.qualified.table.join(ledger.clips.select("id", "audio_fault"), on="id", maintain_order="left")
    # The drop of a clip that was cut only sums up those of its pieces.
    entries = entries.filter(~((action == "drop") & pl.col("id").is_in(parents)))
    is_own_rule = reason.is_in([rule.qualified_reason for rule in settings.drop])
    is_of_audio = reason.eq_missing(pl.col("audio_fault")) | (reason == "decode_error")
    is_of_audio |= (action == "repair") & (reason != "mojibake")
    is_a_doubt = (action == "flag") & (reason == "label_mismatch")
    steps = {name: step for step, names in _STEPS_OF_VERSION_1.items() for name in names}
    step = (
        pl.when(is_own_rule)
        .then(pl.lit("user"))
        .when(is_of_audio)
        .then(pl.lit("audio"))
        .when(is_a_doubt)
        .then(pl.lit("label_fit"))
        .otherwise(reason.replace_strict(steps, default="policy"))
    )
    is_a_fault = (action == "flag") & (is_own_rule | (reason.is_in(list(REASONS)) & ~is_a_doubt))
    frame = entries.with_columns(step=step, action=pl.when(is_a_fault).then(pl.lit("drop")).otherwise(action))
    decisions = Decisions(frame.select(Decisions().frame.columns))
    if not settings.sample:
        return decisions
    # The ledger does not say that a row which was dropped already was not sampled either.
    unsampled = ledger.outcomes.filter(reason != "not_sampled", outcome="dropped", split=TRAIN)
    return decisions.add("sample", decide(unsampled, "drop", "not_sampled"))


def _with_own_rules_marked(decisions: pl.DataFrame) -> pl.DataFrame:
    """Version 2 did not tell a user's rule from a built-in reason of the same name."""
    reason = pl.col("reason")
    has_our_name = (pl.col("step") == "user") & reason.is_in(list(REASONS))
    return decisions.with_columns(pl.when(has_our_name).then(reason + OWN_RULE_SUFFIX).otherwise(reason))


def _with_threshold_note(settings: BuildSettings, record: dict[str, Any]) -> BuildSettings:
    """Before version 3, how the label check set its threshold was only in its finding's message."""
    if not settings.check_labels:
        return settings
    message = next((finding["message"] for finding in record["findings"] if finding["code"] == "label_fit"), "")
    note = message.partition("fit their text badly: ")[2].partition(". Of those clips")[0].removesuffix(".")
    return replace(settings, check_labels=replace(settings.check_labels, threshold=note))


def _notices_before_version_3(build: StoredBuild, findings: list[Finding]) -> list[Finding]:
    """Those versions stored no evidence. The label check's can be worked out from the clips and the decisions."""
    notices = [
        finding
        for finding in findings
        if finding.status != "not_checked" and not finding.code.endswith(_OCCASIONAL_AUDITS)
    ]
    if not (build.settings.check_labels and "label_misfit" in build.ledger.clips.columns):
        return notices
    rows = build.ledger.clips.filter(pl.col("parent_id").is_null()).select("id").with_row_index("row")
    checked = build.ledger.clips.drop_nulls("label_misfit").join(rows, on="id", how="left", maintain_order="left")
    made = build.decisions.frame.filter(pl.col("step").str.starts_with("label_fit"))
    shifted = made.filter(reason="shifted_labels").select(
        "id",
        fits_text_of=pl.col("detail").str.extract(r"^it fits the text of (.*), with a misfit of"),
        its_misfit=pl.col("detail").str.extract(r"(\S+)$").cast(pl.Float64, strict=False),
        suggested_text="after",
    )
    shifted = checked.join(shifted, on="id").join(rows, left_on="fits_text_of", right_on="id", how="left").sort("row")
    was_dropped = (pl.col("action") == "drop") | (pl.col("step") != "label_fit")
    certain = pl.concat([made.filter(was_dropped)["id"], shifted["id"]])
    evidence = {
        "label_fit": checked.sort("label_misfit", "id", descending=[True, False]).select(
            *("id", "split", "duration", "label_misfit"),
            flagged=pl.col("id").is_in(made["id"].implode()),
            certain=pl.col("id").is_in(certain.implode()),
            clarity=pl.lit(None, pl.Float64),
            raw_text="raw_text",
        ),
        "shifted_labels": shifted.select(
            *("id", "split", (pl.col("row").diff() > 2).fill_null(True).cum_sum().alias("run"), "fits_text_of"),
            (pl.col("row_right").cast(pl.Int64) - pl.col("row")).alias("shift"),
            *("label_misfit", "its_misfit", "raw_text", "suggested_text"),
        ),
    }
    return [replace(notice, evidence=evidence.get(notice.code, notice.evidence)) for notice in notices]
