"""The Corpus: an immutable table of clips with its ledger. Each method delegates, and returns a new Corpus."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl

from kencorpus.alignment.choice import Choices, aligner_finding, aligner_settings, check_aligner, files_to_keep
from kencorpus.audio.conversion import AudioFormat
from kencorpus.audio.sound import Floats
from kencorpus.audits.by_language import language_tables
from kencorpus.audits.full_audit import examine
from kencorpus.audits.subject import By, Stage, Subject
from kencorpus.base.engine import Engine
from kencorpus.base.files import PathLike, claim_folder, user_path
from kencorpus.base.tokenizers import load_tokenizer
from kencorpus.corpus.playlist import Playlist, Which, clip_samples, playlist
from kencorpus.corpus.recipes.bundle import with_recipe
from kencorpus.corpus.recipes.trail import Call, recorded, with_trail
from kencorpus.curation import joining, label_check, own_rules
from kencorpus.curation import labels as validity
from kencorpus.curation.aligners import aligners_for
from kencorpus.curation.history import KnownSplits
from kencorpus.curation.refusals import refusal
from kencorpus.curation.reviews import replay
from kencorpus.curation.rules import apply_rules, own_rule, survivors, with_foreseen_losses
from kencorpus.curation.segments import pieces, timing
from kencorpus.curation.splits import sampling, splitting
from kencorpus.curation.splits import splitting as prompts
from kencorpus.curation.splits.sampling import Stratify
from kencorpus.errors import InputError, counted
from kencorpus.exports.folder import make_whole
from kencorpus.exports.summary import Build
from kencorpus.exports.writing import Draft, write_build
from kencorpus.ledgers import Decisions, Ledger, decide, total_seconds
from kencorpus.ledgers.policies import Policies, PolicySpec, choose_policies
from kencorpus.ledgers.record import complete_build
from kencorpus.ledgers.schema import CLIPS, DEFAULT_PROMPT, LEDGER, in_split_order, validate
from kencorpus.ledgers.settings import Discard, Draw, Format, Output, Rules, SpeakerOverlap
from kencorpus.normalizers import Policy
from kencorpus.reports import Finding, Report
from kencorpus.reports.terminal import spoken_length
from kencorpus.scanner import Workspace, measure, with_matches
from kencorpus.sources.listing import Listing
from kencorpus.sources.reader import Sources, each_source, read_sources

_LISTED_SETTINGS = ("sources", "read_as", "drop", "reviews", "own_columns")


@dataclass(frozen=True, eq=False, repr=False)
class Corpus:
    """Made by `scan` or `open`. `table` has the rows still in the corpus, and `ledger` accounts for all the others."""

    clips: pl.DataFrame  # every row, dropped ones included
    seen: int
    decisions: Decisions
    workspace: Workspace = field(default_factory=Workspace)
    settings: Mapping[str, Any] = field(default_factory=dict)
    notices: tuple[Finding, ...] = ()
    strays: pl.DataFrame = field(default_factory=lambda: pl.DataFrame(schema=LEDGER))
    policies: Policies | None = None  # None until it is labelled
    rules: Rules = field(default_factory=Rules)
    review_files: tuple[PathLike, ...] = ()
    aligners: Choices = field(default_factory=dict)  # by language, once it has been listened to
    known: KnownSplits = field(default_factory=KnownSplits)  # from earlier builds
    is_manifest: bool = False  # its source is NeMo manifests, whose text is a label already
    labels: validity.Labels | None = None  # made before a build's scan, for its first `normalize`
    trail: tuple[Call, ...] = ()  # the calls that made it, for its recipe

    def __post_init__(self) -> None:
        self.ledger.check_balance(self.seen)

    @classmethod
    def of(cls, listing: Listing, clips: pl.DataFrame, workspace: Workspace) -> "Corpus":
        """@private The corpus of a listing whose clips have been measured."""
        return cls(
            validate(clips, "clips"),
            listing.rows.height,
            Decisions().add("source", listing.flags).add("audio", validity.audio_repairs(clips)),
            workspace,
            {"sources": list(listing.origins), "read_as": listing.understanding},
            listing.notices,
            listing.strays,
            is_manifest=listing.is_manifest,
        )

    @property
    def policy(self) -> Policy | None:
        """The policy that labelled it, if one labelled all its languages."""
        return self.policies.only if self.policies else None

    @property
    def stage(self) -> Stage:
        """How an audit judges the text."""
        if self.policies:
            return "labelled"
        return "final" if self.is_manifest else "raw"

    @cached_property
    def table(self) -> pl.DataFrame:
        """One row per clip. Until `normalize`, `text` is the source's and rows with an `audio_fault` are still here."""
        return survivors(self.clips, self.decisions)

    @cached_property
    def ledger(self) -> Ledger:
        return Ledger(pl.concat([self.decisions.entries(self.clips), self.strays]), self.clips)

    @recorded
    def normalize(self, policy: PolicySpec | Policies | None = None) -> "Corpus":
        """Label every row from its raw text, and drop those whose text or audio is invalid.

        Rows that an earlier policy rejected get a new hearing.

        Args:
            policy: A policy, its name or its file, or a mapping of them by language. A language for which
                none is named has its standard one.
        """
        chosen = choose_policies(self.clips["language"], policy)
        if self.review_files and chosen != self.policies and replay.depends_on_policy(self.decisions):
            return replace(self, policies=chosen).apply_reviews()
        labels = validity.Labels.of(self.clips, chosen, self.labels)
        columns, labelling = validity.label(self.clips, labels.table)
        faults = validity.audio_faults(self.clips, self.rules.repair)
        decisions = (
            self.decisions.without("conflicts", "copies", "spans", "speakers")
            .redo("audio", *faults)
            .redo("policy", *labelling)
        )
        return replace(self, clips=self.clips.with_columns(columns), decisions=decisions, policies=chosen, labels=None)

    def drop(self, **rules: pl.Expr) -> "Corpus":
        """Drop the rows for which an expression is true. Its keyword becomes their reason in the ledger."""
        chosen = {reason: own_rule(self.clips, self.table, reason, rule) for reason, rule in rules.items()}
        corpus = self
        for reason, rows in chosen.items():
            corpus = corpus._drop_rows(reason, str(rules[reason]), rows)
        return corpus

    @recorded
    def _drop_rows(self, reason: str, where: str, rows: pl.DataFrame) -> "Corpus":
        drops = decide(rows.filter("chosen").join(self.clips, on="id", how="semi"), "drop", reason, detail=where)
        stated = [*self.settings.get("drop", []), {"reason": reason, "where": where}]
        return replace(self, decisions=self.decisions.add("user", drops), settings={**self.settings, "drop": stated})

    def with_columns(self, *columns: pl.Expr | pl.Series | pl.DataFrame, **named: Any) -> "Corpus":
        """Add columns of your own, for rules, strata and slices. A build keeps them in `clips.parquet`.

        `speaker`, `dialect`, `gender`, `type` and `domain` may be set too. Each change is then in the ledger.

        Args:
            columns: Polars expressions, series as long as `table`, or tables with an `id` column.
            named: Expressions, series or lists, by the new column's name.
        """
        return self._set_columns(own_rules.evaluate(self.clips, self.table, columns, named))

    def measure(self, **functions: own_rules.Measurer) -> "Corpus":
        """Add columns computed from each clip's audio, on all cores. Pieces that are cut later get their parent's.

        Args:
            functions: By the new column's name. Each takes 16 kHz samples between -1 and 1, and returns one value.
        """
        return self._set_columns(own_rules.measure(self.clips, self.table, functions, self.workspace))

    @recorded
    def _set_columns(self, values: pl.DataFrame) -> "Corpus":
        clips, edits = own_rules.assign(self.clips, values)
        names = [*self.settings.get("own_columns", []), *(name for name in values.columns if name not in CLIPS)]
        # Who shares a speaker is decided afresh.
        decisions = self.decisions.without("speakers").add("columns", *edits)
        corpus = replace(self, clips=clips, decisions=decisions)._noting([], own_columns=list(dict.fromkeys(names)))
        return corpus.curate() if self.policies and self.rules.speaker_overlap == "drop" else corpus

    def audio(self, id: str) -> Floats:
        """A clip's 16 kHz samples, between -1 and 1, whether it is kept or dropped."""
        return clip_samples(self.ledger, id, self.workspace)

    def listen(self, which: Which = None, *, limit: int = 8) -> Playlist:
        """A few clips for a notebook to show, each with a player, its waveform, its texts and its ledger entries.

        Args:
            which: An id or several, a finding or its evidence, or a Polars expression over all rows, which have
                `outcome` and `reason` too. The default is the kept rows.
            limit: How many of them to show.
        """
        return playlist(self.ledger, lambda: self.curate().ledger, which, limit, self.workspace)

    @recorded
    def curate(
        self,
        *,
        max_duration: float | None = None,
        cap_test: bool | None = None,
        speaker_overlap: SpeakerOverlap | None = None,
        repair: bool | None = None,
    ) -> "Corpus":
        """Apply the rules that `export` applies, to see their effect first. Later steps keep to the ones given.

        Args:
            max_duration: The cap in seconds, at first 39.99. `math.inf` lifts it.
            cap_test: Cap the test splits too, which at first stay whole.
            speaker_overlap: For a speaker in two splits: "refuse" (at first), "drop" or "allow".
            repair: Rescue base64 audio and bad WAV headers, as is done at first.
        """
        rules = self.rules.updated(
            max_duration=max_duration, cap_test=cap_test, speaker_overlap=speaker_overlap, repair=repair
        )
        corpus = self if self.policies else self.normalize()
        decisions = corpus.decisions if rules.repair == self.rules.repair else corpus.decisions.without("copies")
        return replace(corpus, rules=rules, decisions=apply_rules(corpus.clips, decisions, rules))

    @recorded
    def apply_reviews(self, *files: PathLike) -> "Corpus":
        """Replay reviewers' decisions. A correction is labelled like any other text, and can bring its row back."""
        files = (*self.review_files, *(Path(file).expanduser().absolute() for file in files))
        if not files:
            return self
        clips, decisions, findings, settings = replay.replay(self.clips, self.decisions, files, self.policies)
        corpus = replace(self, clips=clips, decisions=decisions, review_files=files)._noting(findings, reviews=settings)
        return corpus.normalize(self.policies) if self.policies else corpus

    @recorded
    def resplit(
        self,
        shares: Mapping[str, float] | None = None,
        *,
        stratify: Stratify = None,
        disjoint_prompts: bool = False,
        seed: int = 0,
        splits_from: PathLike | None = None,
    ) -> "Corpus":
        """New splits that share no speaker, drawn within each language.

        Args:
            shares: Each split's share of the hours. The default is 80%, 10% and 10%.
            stratify: Columns whose mix each split should keep. The default is the dialect.
            disjoint_prompts: Share no sentence either, at a cost in rows.
            seed: Decides who is held out.
            splits_from: A build whose speakers keep their splits, so that only new ones are dealt.
        """
        draw = Draw().updated(shares=shares, stratify=stratify, disjoint_prompts=disjoint_prompts, seed=seed)
        return self.in_splits(draw, KnownSplits.read(splits_from) if splits_from else KnownSplits())

    def in_splits(self, draw: Draw | None, known: KnownSplits) -> "Corpus":
        """With what is `known` in its place, and the rest dealt by `draw` or left in the source's splits."""
        corpus = self.curate()
        settings = {}
        if draw:
            clips, decisions, findings = splitting.resplit(corpus.clips, corpus.decisions, corpus.rules, draw, known)
            settings["resplit"] = draw.model_dump(exclude={"hours"}) | {"shares": draw.targets}
        else:
            clips, decisions, findings = splitting.keep_held_out(corpus.clips, corpus.decisions, corpus.rules, known)
        return replace(corpus, clips=clips, decisions=decisions, known=known)._noting(findings, **settings)

    @recorded
    def separate_prompts(self) -> "Corpus":
        """Drop the training rows whose sentence is in a held-out split, and leave the splits as they are."""
        corpus = self.curate()
        drops, cost = prompts.drop_from_train(corpus.table)
        return replace(corpus, decisions=corpus.decisions.add("prompts", drops))._noting([cost], disjoint_prompts=True)

    @recorded
    def segment(
        self,
        aligner: PathLike | None = None,
        *,
        ctm: PathLike | None = None,
        max_duration: float | None = None,
        cap_test: bool | None = None,
        speaker_overlap: SpeakerOverlap | None = None,
        repair: bool | None = None,
    ) -> "Corpus":
        """Cut over-long training and validation clips into pieces under the cap.

        Args:
            aligner: An earlier build, for the aligner that it learned, or a CTC model's name or folder.
                The default is learned from the short clips in train, if there are enough.
            ctm: A file or folder of word timings, in place of a model.
            max_duration, cap_test, speaker_overlap, repair: As for `curate`.
        """
        timing.check_timings(aligner, ctm)
        corpus = self.curate(
            max_duration=max_duration, cap_test=cap_test, speaker_overlap=speaker_overlap, repair=repair
        )
        policies = choose_policies(corpus.clips["language"], corpus.policies)
        long_clips = pieces.long_clips(corpus.clips, corpus.decisions, corpus.rules)
        choices = {} if ctm else aligners_for(long_clips, aligner, corpus.clips, corpus.decisions, corpus.workspace)
        timings = user_path(ctm) if ctm else choices
        cuts = pl.concat(
            timing.cut_long_clips(rows, policy, corpus.rules.max_duration, timings, corpus.workspace)
            for policy, rows in policies.divide(long_clips)
        )
        clips, links = pieces.add_pieces(corpus.clips, cuts)
        cut = replace(corpus, clips=clips, decisions=corpus.decisions.add("segment", *links))._heard_by(choices)
        cut = cut._noting([timing.coverage(long_clips, cuts)], segment=timing.timing_settings(timings))
        return cut.normalize(policies).apply_reviews().curate()

    @recorded
    def check_labels(self, aligner: PathLike | None = None, *, drop: bool = False) -> "Corpus":
        """Give each clip a `label_misfit`, and flag those whose text fits their audio badly.

        Args:
            aligner: As for `segment`.
            drop: Drop the plainly wrong from train and validation, as `build --check-labels` does.
        """
        check_aligner(aligner)
        corpus = self if self.policies else self.normalize()
        clips, decisions, choices, findings = label_check.check_labels(
            corpus.clips, corpus.decisions, aligner, drop, corpus.workspace
        )
        corpus = replace(corpus, clips=clips, decisions=decisions)._heard_by(choices)
        corpus = corpus._noting(findings, check_labels={**aligner_settings(choices), "drop": drop})
        # Which copy of a recording stays is decided again, now that its labels have been heard.
        return corpus.normalize(corpus.policies).apply_reviews().curate() if drop else corpus

    def _heard_by(self, choices: Choices) -> "Corpus":
        aligners = {**self.aligners, **choices}
        return replace(self, aligners=aligners)._noting([aligner_finding(aligners)] if choices else [])

    @recorded
    def sample(self, hours: float, *, stratify: Stratify = None, seed: int = 0) -> "Corpus":
        """Keep a sample of the training rows that `export` would keep. Other splits are untouched.

        Args:
            hours: Its size. With one seed, a smaller sample lies inside a larger one.
            stratify: Columns whose mix it should keep. The default is the dialect.
            seed: Decides which rows are drawn.
        """
        draw = Draw().updated(hours=hours, stratify=stratify, seed=seed)
        how = draw.model_dump(include={"hours", "stratify", "seed"})
        corpus = self.curate()
        decisions, findings = sampling.sample(corpus.clips, corpus.decisions, **how)
        return replace(corpus, decisions=decisions)._noting(findings, sample=how)

    def audit(self, *, tokenizer: PathLike | None = None, by: By = (), max_duration: float | None = None) -> Report:
        """Check leakage, balance, text and audio, with no further reading of audio.

        Args:
            tokenizer: A SentencePiece model or `.nemo` archive that must be able to write the labels.
            by: Further columns to show the balance by.
            max_duration: The cap whose cost is shown. The default is the corpus's own.
        """
        model = None if tokenizer is None else load_tokenizer(tokenizer)
        return examine(with_foreseen_losses(self._subject(by, max_duration)), self.notices, model)

    def _subject(self, by: By = (), max_duration: float | None = None) -> Subject:
        settings = {**self.settings, **self.rules.updated(max_duration=max_duration).to_dict()}
        return Subject.of(self.ledger, self.stage, self.policies, settings, by)

    def _noting(self, findings: Sequence[Finding], **settings: Any) -> "Corpus":
        """Record how a step ran and what it found, in place of what it found the last time."""
        earlier = [notice for notice in self.notices if notice.code not in {finding.code for finding in findings}]
        return replace(self, notices=(*earlier, *findings), settings={**self.settings, **settings})

    def draft(
        self,
        *,
        max_duration: float | None = None,
        cap_test: bool | None = None,
        speaker_overlap: SpeakerOverlap | None = None,
        repair: bool | None = None,
    ) -> Draft:
        """Everything that `export` would write, still in memory. The parameters are those of `curate`."""
        corpus = self.curate(
            max_duration=max_duration, cap_test=cap_test, speaker_overlap=speaker_overlap, repair=repair
        )
        subject = corpus._subject()
        objection = refusal(corpus.ledger, corpus.decisions, corpus.rules)
        report = examine(subject, corpus.notices, tokenizer=None)
        own = KnownSplits.of(corpus.ledger, corpus._draw)
        splits = own.then(corpus.known).table if own.draw else None
        tables = language_tables(subject)
        files = files_to_keep(corpus.aligners)
        settings = dict(subject.settings)
        return Draft(
            corpus.ledger, corpus.decisions, subject.policies, report, settings, objection, tables, splits, files
        )

    @property
    def _draw(self) -> Draw | None:
        return Draw.parse(self.settings["resplit"]) if "resplit" in self.settings else None

    def _keeping(self, earlier: KnownSplits) -> "Corpus":
        """In the splits of the build that it replaces. If rows move, the steps that went by their split run again."""
        known = self.known.then(earlier)
        draw = self._draw or known.draw
        rows = self.table if draw else self.clips
        homes = known.homes(rows) if draw else known.forsaken_homes(rows)
        if not (homes != rows["split"]).any():
            return replace(self, known=known)
        corpus = replace(self, decisions=self.decisions.without("sample", "prompts")).in_splits(draw, known)
        corpus = corpus.separate_prompts() if self.settings.get("disjoint_prompts") else corpus
        return corpus.sample(**self.settings["sample"]) if "sample" in self.settings else corpus

    def export(
        self,
        out: PathLike,
        *,
        format: Format = "nemo",
        audio_format: AudioFormat = "wav",
        prompt: str = DEFAULT_PROMPT,
        seed: int = 0,
        redraw: bool = False,
        discard: Discard | Sequence[Discard] | None = None,
        max_duration: float | None = None,
        cap_test: bool | None = None,
        speaker_overlap: SpeakerOverlap | None = None,
        repair: bool | None = None,
    ) -> Build:
        """Write manifests, audio, ledger and report, under every rule that `build` applies.

        Args:
            out: A new folder, or an earlier build to replace, whose speakers then keep their splits.
            format, audio_format, prompt, seed, redraw, discard: As for `kc.build`.
            max_duration, cap_test, speaker_overlap, repair: As for `curate`.
        """
        output = Output().updated(format=format, audio_format=audio_format, prompt=prompt, seed=seed, discard=discard)
        make_whole(out)
        corpus = self
        if not self.policies:
            corpus = self.normalize(choose_policies(self.clips["language"], earlier=complete_build(out)))
        corpus = corpus.curate(
            max_duration=max_duration, cap_test=cap_test, speaker_overlap=speaker_overlap, repair=repair
        )
        earlier = KnownSplits.at(out, redraw=redraw)
        kept = corpus if redraw else corpus._keeping(earlier)
        draft = kept._noting(earlier.then(corpus.known).moves(kept.table)).draft()
        return write_build(with_recipe(draft, dict(output), corpus.trail), out, output, self.workspace)

    def __len__(self) -> int:
        return self.table.height

    def __repr__(self) -> str:
        length = spoken_length(self.table.select(total_seconds()).item())
        splits = ", ".join(in_split_order(self.table["split"]))
        labels = f"labelled by {self.policies.name}" if self.policies else "not yet labelled"
        return f"Corpus({counted(len(self), 'clip')}, {length}, in {splits or 'no split'}; {labels})"


def scan(
    source: Sources,
    *,
    language: str | Sequence[str] | None = None,
    columns: Mapping[str, str] | None = None,
    cache: PathLike | None = None,
    workers: int | None = None,
    scheduler: Any = None,
) -> Corpus:
    """Read a source, or several, and measure every clip. Nothing is written unless `cache` names a folder.

    The parameters are those of `kc.build`.
    """
    listing = read_sources(source, language, columns)
    workspace = open_workspace(cache, workers, scheduler)
    call = Call("scan", {"sources": len(each_source(source)), "language": language, "columns": columns})
    return with_trail(Corpus.of(listing, measure(listing, workspace), workspace), call)


def open_workspace(cache: PathLike | None, workers: int | None, scheduler: Any) -> Workspace:
    engine = Engine(workers, scheduler)
    return Workspace(engine, None if cache is None else claim_folder(Path(cache).expanduser().absolute(), "cache"))


def concat(*corpora: Corpus) -> Corpus:
    """One corpus from several, with their ledgers. Leak rules then apply across them, as does the strictest cap.

    Each language keeps the policy that labelled it. Two policies for one language are refused.
    """
    if not corpora:
        raise InputError("concat needs at least one corpus.")
    parts = [(corpus.clips, corpus.policies) for corpus in corpora]
    if len({corpus.policy for corpus in corpora}) > 1:
        parts = [joining.with_policy_language(*part) for part in parts]
    clips, decisions = joining.join([clips for clips, _ in parts], [corpus.decisions for corpus in corpora])
    clips = with_matches(clips, *(corpus.workspace for corpus in corpora))
    labelled = [policies for _, policies in parts if policies]
    policies = joining.join_policies(labelled)
    settings = {key: [each for corpus in corpora for each in corpus.settings.get(key, [])] for key in _LISTED_SETTINGS}
    lenders = tuple(out for corpus in corpora for out in corpus.workspace.lenders)
    joined = replace(
        corpora[0],
        clips=clips,
        workspace=replace(corpora[0].workspace, lenders=lenders),
        seen=sum(corpus.seen for corpus in corpora),
        decisions=decisions,
        policies=policies if labelled else None,
        is_manifest=all(corpus.is_manifest for corpus in corpora),
        rules=Rules.strictest([corpus.rules for corpus in corpora]),
        settings={**settings, "concatenated": [dict(corpus.settings) for corpus in corpora]},
        notices=tuple(notice for corpus in corpora for notice in corpus.notices),
        aligners={language: choice for corpus in corpora for language, choice in corpus.aligners.items()},
        review_files=tuple(file for corpus in corpora for file in corpus.review_files),
        strays=pl.concat([corpus.strays for corpus in corpora]),
    )
    if 0 < len(labelled) < len(corpora):
        joined = joined.normalize(policies)
    trails = (call for corpus in corpora for call in corpus.trail)
    return with_trail(joined, *trails, Call("concat", {"corpora": len(corpora)}))
