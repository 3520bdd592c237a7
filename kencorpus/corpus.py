"""The Corpus: an immutable table of clips with its ledger. Each method delegates, and returns a new Corpus."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl

from kencorpus import normalizers
from kencorpus.audio.conversion import AudioFormat
from kencorpus.audits.examination import audit
from kencorpus.curation import joining, pieces, sampling, segments, splitting, validity
from kencorpus.curation.misfits import flag_misfits
from kencorpus.curation.refusals import refusal
from kencorpus.curation.rules import Rules, apply_rules, own_rule, survivors
from kencorpus.curation.strata import Stratify
from kencorpus.engine import Engine
from kencorpus.errors import InputError, counted
from kencorpus.exports.formats import Format
from kencorpus.exports.summary import Build
from kencorpus.exports.writing import Draft, Output, write_build
from kencorpus.files import PathLike, claim_folder
from kencorpus.ledgers import Decisions, Ledger, total_seconds
from kencorpus.normalizers import Policy
from kencorpus.reports import Finding, Report
from kencorpus.reports.terminal import spoken_length
from kencorpus.reviews import replay
from kencorpus.scanner import Workspace, measure
from kencorpus.schema import DEFAULT_PROMPT, LEDGER, in_split_order, validate
from kencorpus.sources.listing import Listing
from kencorpus.sources.reader import Sources, read_sources

PolicySpec = Policy | PathLike


@dataclass(frozen=True, eq=False, repr=False)
class Corpus:
    """Made by `scan`. `table` has the rows still in the corpus, and `ledger` accounts for all the others."""

    clips: pl.DataFrame  # every row, dropped ones included
    seen: int
    decisions: Decisions
    workspace: Workspace = field(default_factory=Workspace)
    settings: Mapping[str, Any] = field(default_factory=dict)
    notices: tuple[Finding, ...] = ()
    strays: pl.DataFrame = field(default_factory=lambda: pl.DataFrame(schema=LEDGER))
    policy: Policy | None = None
    rules: Rules = field(default_factory=Rules)
    review_files: tuple[PathLike, ...] = ()
    labels: validity.Labels | None = None  # made before a build's scan, for its first `normalize`

    def __post_init__(self) -> None:
        self.ledger.check_balance(self.seen)

    @classmethod
    def of(
        cls, listing: Listing, clips: pl.DataFrame, workspace: Workspace, sources: Sources | None = None
    ) -> "Corpus":
        decisions = Decisions().add("audio", validity.audio_repairs(clips))
        settings = {"sources": list(listing.origins)}
        validate(clips, "clips")
        return cls(clips, listing.rows.height, decisions, workspace, settings, listing.notices, listing.strays)

    @cached_property
    def table(self) -> pl.DataFrame:
        """One row per clip. Until `normalize`, `text` is the raw text and rows with an `audio_fault` are still here."""
        return survivors(self.clips, self.decisions)

    @cached_property
    def ledger(self) -> Ledger:
        return Ledger(pl.concat([self.decisions.entries(self.clips), self.strays]), self.clips)

    def normalize(self, policy: PolicySpec | None = None) -> "Corpus":
        """Label every row from its raw text, and drop those whose text or audio is invalid.

        The default is the language's standard policy. Rows that an earlier policy rejected get a new hearing.
        """
        chosen = validity.default_policy(self.clips) if policy is None else normalizers.policy(policy)
        labels = validity.Labels.of(self.clips, chosen, self.labels)
        text, labelling = validity.label(self.clips, labels.table)
        faults = validity.audio_faults(self.clips, self.rules.repair)
        decisions = (
            self.decisions.without("copies", "spans", "speakers").redo("audio", *faults).redo("policy", *labelling)
        )
        return replace(self, clips=self.clips.with_columns(text), decisions=decisions, policy=chosen, labels=None)

    def drop(self, **rules: pl.Expr) -> "Corpus":
        """Drop the rows for which an expression is true. Its keyword becomes their reason in the ledger."""
        drops = [own_rule(self.clips, self.table, reason, condition) for reason, condition in rules.items()]
        stated = [
            *self.settings.get("drop", []),
            *({"reason": name, "where": str(rule)} for name, rule in rules.items()),
        ]
        return replace(self, decisions=self.decisions.add("user", *drops), settings={**self.settings, "drop": stated})

    def curate(self, **rules: Any) -> "Corpus":
        """Apply the rules that `export` applies, to see their effect first. Later steps keep to the ones given.

        They are `max_duration` (39.99), `cap_test` (False), `speaker_overlap` ("refuse") and `repair` (True).
        """
        if unknown := sorted(rules.keys() - asdict(self.rules).keys()):
            raise InputError(f"There is no rule {unknown[0]!r}. The rules are: {', '.join(asdict(self.rules))}.")
        corpus, chosen = self if self.policy else self.normalize(), replace(self.rules, **rules)
        decisions = corpus.decisions if chosen.repair == self.rules.repair else corpus.decisions.without("copies")
        return replace(corpus, rules=chosen, decisions=apply_rules(corpus.clips, decisions, chosen))

    def apply_reviews(self, *files: PathLike) -> "Corpus":
        """Replay reviewers' decisions. A correction is labelled like any other text, and can bring its row back."""
        files = (*self.review_files, *(Path(file).expanduser().absolute() for file in files))
        if not files:
            return self
        clips, decisions, findings, settings = replay.replay(self.clips, self.decisions, files)
        corpus = replace(self, clips=clips, decisions=decisions, review_files=files)._noting(findings, reviews=settings)
        return corpus.normalize(self.policy) if self.policy else corpus

    def resplit(
        self,
        shares: Mapping[str, float] | None = None,
        *,
        stratify: Stratify = None,
        disjoint_prompts: bool = False,
        seed: int = 0,
    ) -> "Corpus":
        """New splits that share no speaker: 80%, 10% and 10% of the hours, each with the corpus's dialects."""
        corpus = self.curate()
        how: dict[str, Any] = {"stratify": stratify, "disjoint_prompts": disjoint_prompts, "seed": seed}
        how["shares"] = splitting.checked_shares(shares)
        clips, decisions, findings = splitting.resplit(corpus.clips, corpus.decisions, corpus.rules, **how)
        return replace(corpus, clips=clips, decisions=decisions)._noting(findings, resplit=how).curate()

    def segment(self, aligner: PathLike | None = None, *, ctm: PathLike | None = None, **rules: Any) -> "Corpus":
        """Cut over-long training and validation clips into pieces under the cap, by alignment or CTM timings."""
        timings, corpus = segments.timing_source(aligner, ctm), self.curate(**rules)
        policy = corpus.policy or validity.default_policy(corpus.clips)
        long_clips = pieces.long_clips(corpus.clips, corpus.decisions, corpus.rules)
        cuts = segments.cut_long_clips(long_clips, policy, corpus.rules.max_duration, timings, corpus.workspace)
        clips, links = pieces.add_pieces(corpus.clips, cuts)
        cut = replace(corpus, clips=clips, decisions=corpus.decisions.add("segment", *links))
        cut = cut._noting([segments.coverage(long_clips, cuts)], segment=segments.timing_settings(timings))
        return cut.normalize(policy).apply_reviews().curate()

    def check_labels(self, aligner: PathLike | None = None) -> "Corpus":
        """Flag clips whose text fits their audio badly. Nothing is dropped: state a rule on `label_misfit` for that."""
        corpus = self if self.policy else self.normalize()
        clips, flags, finding = flag_misfits(corpus.clips, corpus.table, aligner, corpus.workspace)
        return replace(corpus, clips=clips, decisions=corpus.decisions.redo("label_fit", flags))._noting([finding])

    def sample(self, hours: float, *, stratify: Stratify = None, seed: int = 0) -> "Corpus":
        """Keep `hours` of the training rows that `export` would keep, in proportion by dialect. Touches only train."""
        corpus = self.curate()
        decisions, findings = sampling.sample(corpus.clips, corpus.decisions, hours, stratify, seed)
        how = {"hours": hours, "stratify": stratify, "seed": seed}
        return replace(corpus, decisions=decisions)._noting(findings, sample=how)

    def audit(self, **options: Any) -> Report:
        """Check leakage, balance, text and audio. `tokenizer=` names a SentencePiece model or a `.nemo` archive."""
        return audit(self.ledger, self.notices, policy=self.policy, settings=self._all_settings, **options)

    def _noting(self, findings: Sequence[Finding], **settings: Any) -> "Corpus":
        """Record how a step ran and what it found, in place of what it found the last time."""
        earlier = [notice for notice in self.notices if notice.code not in {finding.code for finding in findings}]
        return replace(self, notices=(*earlier, *findings), settings={**self.settings, **settings})

    @property
    def _all_settings(self) -> dict[str, Any]:
        cap = self.rules.max_duration
        return {**self.settings, **asdict(self.rules), "max_duration": cap if math.isfinite(cap) else None}

    def draft(self, **rules: Any) -> Draft:
        """Everything that `export` would write, still in memory."""
        corpus = self.curate(**rules)
        policy = corpus.policy or validity.default_policy(corpus.clips)
        objection = refusal(corpus.ledger, corpus.decisions, corpus.rules)
        return Draft(corpus.ledger, policy, corpus.audit(), corpus._all_settings, objection)

    def export(
        self,
        out: PathLike,
        *,
        format: Format = "nemo",
        audio_format: AudioFormat = "wav",
        prompt: str = DEFAULT_PROMPT,
        seed: int = 0,
        **rules: Any,
    ) -> Build:
        """Write manifests, audio, ledger and report, under every rule that `build` applies. See `curate`."""
        return write_build(self.draft(**rules), out, Output(format, audio_format, prompt, seed), self.workspace)

    def __len__(self) -> int:
        return self.table.height

    def __repr__(self) -> str:
        length = spoken_length(self.table.select(total_seconds()).item())
        splits = ", ".join(in_split_order(self.table["split"]))
        labels = f"labelled by {self.policy.name}" if self.policy else "not yet labelled"
        return f"Corpus({counted(len(self), 'clip')}, {length}, in {splits or 'no split'}; {labels})"


def scan(
    source: Sources,
    *,
    language: str | None = None,
    columns: Mapping[str, str] | None = None,
    cache: PathLike | None = None,
    workers: int | None = None,
    scheduler: Any = None,
) -> Corpus:
    """Read a source, or several, and measure every clip. Nothing is written unless `cache` names a folder."""
    listing = read_sources(source, language, columns)
    workspace = open_workspace(cache, workers, scheduler)
    return Corpus.of(listing, measure(listing, workspace), workspace)


def open_workspace(cache: PathLike | None, workers: int | None, scheduler: Any) -> Workspace:
    engine = Engine(workers, scheduler)
    return Workspace(engine, None if cache is None else claim_folder(Path(cache).expanduser().absolute(), "cache"))


def concat(*corpora: Corpus) -> Corpus:
    """One corpus from several, with their ledgers. Leak rules then apply across them.

    Corpora labelled under different policies lose their labels, since one build has one policy.
    """
    if not corpora:
        raise InputError("concat needs at least one corpus.")
    first = corpora[0]
    joined, decided = joining.join([corpus.clips for corpus in corpora], [corpus.decisions for corpus in corpora])
    one_policy = len({corpus.policy and (corpus.policy.name, corpus.policy.fingerprint) for corpus in corpora}) == 1
    sources = [source for corpus in corpora for source in corpus.settings.get("sources", [])]
    return replace(
        first,
        clips=joined if one_policy else joined.with_columns(text="raw_text"),
        seen=sum(corpus.seen for corpus in corpora),
        decisions=decided if one_policy else decided.without("policy"),
        policy=first.policy if one_policy else None,
        settings={"sources": sources, "concatenated": [dict(corpus.settings) for corpus in corpora]},
        notices=tuple(notice for corpus in corpora for notice in corpus.notices),
        review_files=tuple(file for corpus in corpora for file in corpus.review_files),
        strays=pl.concat([corpus.strays for corpus in corpora]),
    )
