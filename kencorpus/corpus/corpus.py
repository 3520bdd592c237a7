"""The Corpus: an immutable table of clips with its ledger. Each method delegates, and returns a new Corpus."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl

from kencorpus.alignment.choice import files_to_keep
from kencorpus.audio.conversion import AudioFormat
from kencorpus.audio.sound import Floats
from kencorpus.audits.audit_data import AuditData, By, Stage
from kencorpus.audits.balance import language_tables
from kencorpus.audits.commands import runs
from kencorpus.audits.full_audit import run_audit
from kencorpus.base.engine import Engine
from kencorpus.base.files import PathLike, claim_folder, user_path
from kencorpus.base.tokenizers import load_tokenizer
from kencorpus.corpus.playlist import Playlist, Which, playlist
from kencorpus.corpus.recipes.bundle import with_recipe
from kencorpus.curation.carrying import (
    carried_over,
    check_discards,
    next_history,
    what_is_kept,
    with_all_carried,
    with_carried_voice_check,
    with_voice_check,
    without_discarded,
)
from kencorpus.curation.history.gate import frozen_test_refusal, leak_gate
from kencorpus.curation.history.places import moved_rows
from kencorpus.curation.history.record import History
from kencorpus.curation.joining import join
from kencorpus.curation.label_check import CheckLabels
from kencorpus.curation.labels import audio_repairs
from kencorpus.curation.notices import current_notices
from kencorpus.curation.own_rules import DropRows, Measurer, SetColumns
from kencorpus.curation.refusals import refusal
from kencorpus.curation.returned_rows import RETURNED_ROWS, returned_rows
from kencorpus.curation.rules import with_foreseen_losses
from kencorpus.curation.runner import run
from kencorpus.curation.segments.pieces import Segment
from kencorpus.curation.splits.sampling import CapSpeakers, Sample, Stratify
from kencorpus.curation.splits.splitting import (
    Resplit,
    SeparatePrompts,
    current_split_step,
    refuse_cut_test_clips,
    with_splits_pinned,
)
from kencorpus.curation.state import State, with_findings, with_history, with_rules, with_settings
from kencorpus.curation.steps import ApplyReviews, Curate, Normalize, Scan
from kencorpus.curation.stored_history import history_at, history_of_sources, read_history
from kencorpus.curation.voice_check import CheckVoices
from kencorpus.errors import InputError, counted
from kencorpus.exports.folder import finish_interrupted_swap
from kencorpus.exports.summary import Build
from kencorpus.exports.writing import Draft, write_build
from kencorpus.ledgers import Decisions, total_seconds
from kencorpus.ledgers.built import StoredBuild, is_build
from kencorpus.ledgers.policies import Policies, PolicySpec
from kencorpus.ledgers.schema import in_split_order, validate
from kencorpus.ledgers.settings import BuildSettings, Draw, Format, Output, Rules, SpeakerOverlap
from kencorpus.normalizers import Policy
from kencorpus.options import BuildOptions, DifferentSpeakers
from kencorpus.reports import Report
from kencorpus.reports.terminal import format_duration
from kencorpus.scanner import Workspace, measure
from kencorpus.scanner.one_clip import ClipReader
from kencorpus.sources.listing import Listing
from kencorpus.sources.reader import Sources, each_source, read_sources


class Corpus(State):
    """A table of clips, made by `scan` or `open`. It never changes: each method returns a new Corpus.

    `table` has the rows that are still in the corpus. `ledger` records what happened to every row.
    If a later call changes rows' splits or texts, the earlier calls that depended on them are repeated.
    """

    @classmethod
    def of(cls, listing: Listing, clips: pl.DataFrame, workspace: Workspace, step: Scan) -> "Corpus":
        """@private The corpus of a listing whose clips have been measured."""
        return cls(
            validate(clips, "clips"),
            listing.rows.height,
            Decisions().add("source", listing.flags).add("audio", audio_repairs(clips)),
            workspace,
            BuildSettings(list(listing.origins), listing.understanding, step.language, step.columns or {}),
            listing.notices,
            listing.strays,
            is_manifest=listing.is_manifest,
            steps=(step,),
        )

    @property
    def policy(self) -> Policy | None:
        """The policy that made the labels. It is None before `normalize`, or if the languages have different ones."""
        return self.policies.only if self.policies else None

    @property
    def stage(self) -> Stage:
        """What `text` holds: "raw" transcripts, the "final" labels of a manifest, or text "labelled" by a policy."""
        if self.policies:
            return "labelled"
        return "final" if self.is_manifest else "raw"

    def normalize(self, policy: PolicySpec | Policies | None = None) -> "Corpus":
        """Make each row's label from its transcript, and drop the rows whose text or audio is invalid.

        Rows that an earlier policy rejected are checked again.

        Args:
            policy: A policy, its name or its file, or a mapping of them by language. A language with no policy
                here gets its standard policy. If `export` replaces a build, it gets that build's policy instead.
        """
        return run(self, Normalize(policy=policy))

    def drop(self, **rules: pl.Expr | str) -> "Corpus":
        """Drop the rows for which an expression is true. Its keyword becomes their reason in the ledger.

        A string is SQL, as in `too_fast="length(text) / duration > 30"`, and also applies to the rows of later builds.
        """
        return run(self, *[DropRows.of(self, reason, rule) for reason, rule in rules.items()])

    def with_columns(self, *columns: pl.Expr | pl.Series | pl.DataFrame | str, **named: Any) -> "Corpus":
        """Add your own columns, for rules, stratifying and scores. A build keeps them in `clips.parquet`.

        `speaker`, `dialect`, `gender`, `type` and `domain` may be set too. Each change is then in the ledger.

        Args:
            columns: Polars expressions, series as long as `table`, or tables with an `id` column.
            named: Expressions, series or lists, by the new column's name. A string is SQL, as for `drop`.
        """
        return run(self, *SetColumns.of(self, columns, named))

    def measure(self, **functions: Measurer) -> "Corpus":
        """Add columns computed from each clip's audio, on all cores. A later piece gets its clip's value.

        Args:
            functions: By the new column's name. Each takes 16 kHz samples between -1 and 1, and returns one value.
        """
        return run(self, SetColumns.measuring(self, functions))

    def audio(self, id: str) -> Floats:
        """A clip's 16 kHz samples, between -1 and 1, whether it is kept or dropped. It works in a DataLoader too."""
        return self._clip_reader.samples(id)

    @cached_property
    def _clip_reader(self) -> ClipReader:
        return ClipReader(self.clips, self.workspace)

    def listen(self, which: Which = None, *, limit: int = 8) -> Playlist:
        """Show a few clips in a notebook, each with a player, its waveform, its texts and its ledger entries.

        Args:
            which: An id or several, a finding or its evidence, or a Polars expression over all rows, which have
                `outcome` and `reason` too. The default is the kept rows.
            limit: How many of them to show.
        """
        return playlist(self.ledger, lambda: self.curate().ledger, which, limit, self.workspace)

    def curate(
        self,
        *,
        max_duration: float | None = None,
        cap_test: bool | None = None,
        speaker_overlap: SpeakerOverlap | None = None,
        repair: bool | None = None,
    ) -> "Corpus":
        """Apply the rules that `export` applies, to see their effect first. Later steps use the values given here.

        Args:
            max_duration: The duration cap in seconds. The default is 39.99. Use `math.inf` for no cap.
            cap_test: Apply the cap to the test splits too. By default, they keep their long clips.
            speaker_overlap: What to do if a speaker is in two splits: "refuse" (the default), "drop" or "allow".
            repair: Repair base64 audio and bad WAV headers. This is on by default.
        """
        rules = {"max_duration": max_duration, "cap_test": cap_test, "speaker_overlap": speaker_overlap}
        return run(self, Curate().updated(**rules, repair=repair))

    def apply_reviews(self, *files: PathLike) -> "Corpus":
        """Apply reviewers' decisions. A correction goes through the policy, and can bring a dropped row back."""
        return run(self, ApplyReviews(files=[user_path(file).absolute() for file in files]))

    def resplit(
        self,
        shares: Mapping[str, float] | None = None,
        *,
        stratify: Stratify = None,
        disjoint_prompts: bool = False,
        seed: int = 0,
        splits_from: PathLike | None = None,
        redraw: bool = False,
        speaker_overlap: SpeakerOverlap | None = None,
        voice_model: PathLike | None = None,
    ) -> "Corpus":
        """Make new splits that share no speaker, within each language. Rows of an earlier build keep their splits.

        In a language with no speaker ids, the clips are grouped by voice, and the column `voice` names each group.

        Args:
            shares: Each split's share of the hours. The default is 80%, 10% and 10%.
            stratify: Columns whose mix each split should keep. The default is the dialect.
            disjoint_prompts: Also drop rows so that the splits share no sentence.
            seed: The random seed that decides who is held out.
            splits_from: A build whose speakers keep their splits, so that only new ones are assigned.
            redraw: Forget the splits of earlier builds, including a build that `export` then replaces.
            speaker_overlap: As for `curate`. With "allow", clips that have no speaker ids are assigned one by one.
            voice_model: As for `kc.build`.
        """
        draw = Draw().updated(shares=shares, stratify=stratify, disjoint_prompts=disjoint_prompts, seed=seed)
        corpus = self._with_voice_model(voice_model)._with_rules(None, None, speaker_overlap, None)
        if splits_from and is_build(splits_from):
            earlier = (*self.workspace.earlier_builds, user_path(splits_from).absolute())
            corpus = replace(corpus, workspace=replace(corpus.workspace, earlier_builds=earlier))
        steps = tuple(step.before_a_new_draw(corpus) for step in corpus.steps)
        corpus = with_splits_pinned(replace(corpus, steps=steps))
        history = self.history.without_splits() if redraw else self.history
        corpus = with_history(corpus, history.merged(read_history(splits_from)) if splits_from else history)
        corpus = with_carried_voice_check(run(corpus, Resplit.of(draw, is_a_redraw=redraw)))
        refuse_cut_test_clips(self, corpus)
        return corpus

    def separate_prompts(self) -> "Corpus":
        """Drop the training rows whose sentence is in a held-out split, and leave the splits as they are."""
        return run(self, SeparatePrompts())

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
        """Cut the training and validation clips that are over the duration cap into shorter pieces.

        Args:
            aligner: An earlier build that learned an aligner, or a CTC model's name or folder.
                By default, an aligner is learned from the short clips in train, if there are enough.
            ctm: A file or folder of word timings, in place of a model.
            max_duration, cap_test, speaker_overlap, repair: As for `curate`.
        """
        step = Segment.parse({"aligner": aligner, "ctm": ctm and user_path(ctm).absolute()})
        return run(self._with_rules(max_duration, cap_test, speaker_overlap, repair), step)

    def check_labels(self, aligner: PathLike | None = None, *, drop: bool = False) -> "Corpus":
        """Give each clip a `label_misfit`, and flag those whose text fits their audio badly.

        Args:
            aligner: As for `segment`.
            drop: Drop clearly wrong labels from train and validation, as `build --check-labels` does.
        """
        return run(self, CheckLabels.parse({"aligner": aligner, "drop": drop}))

    def check_voices(
        self, *, drop: bool = True, different_speakers: DifferentSpeakers = None, voice_model: PathLike | None = None
    ) -> "Corpus":
        """Find speakers in different splits who sound alike, and ids that hold more than one voice.

        The findings are `voice_overlap` and `mixed_voices`, and `listen` plays their pairs. `resplit`, called before
        or after this, keeps speakers who sound alike in one split.

        Args:
            drop: Of two speakers who sound alike, drop the one nearer to train, as `build --check-voices` does.
                If false, only flag them.
            different_speakers, voice_model: As for `kc.build`.
        """
        groups = BuildOptions().updated(different_speakers=different_speakers).different_speakers
        history = self.history.with_different_speakers(groups, self.clips["speaker"])
        corpus = with_history(self._with_voice_model(voice_model), history)
        return with_voice_check(corpus, CheckVoices.parse({"drop": drop}))

    def cap_speakers(self, minutes: float, *, seed: int = 0) -> "Corpus":
        """Keep at most this many minutes of each speaker in train, chosen at random. Other splits are untouched."""
        return run(self, CapSpeakers.parse({"minutes": minutes, "seed": seed}))

    def sample(self, hours: float, *, stratify: Stratify = None, seed: int = 0) -> "Corpus":
        """Keep a sample of the training rows that `export` would keep. Other splits are untouched.

        Args:
            hours: The size of the sample. With one seed, a smaller sample lies inside a larger one.
            stratify: Columns whose mix the sample should keep. The default is the dialect.
            seed: The random seed that decides which rows are kept.
        """
        draw = Draw().updated(hours=hours, stratify=stratify, seed=seed)
        return run(self, Sample.parse(draw.model_dump(include={"hours", "stratify", "seed"})))

    def audit(self, *, tokenizer: PathLike | None = None, by: By = (), max_duration: float | None = None) -> Report:
        """Check leakage, balance, text and audio, with no further reading of audio.

        Args:
            tokenizer: A SentencePiece model or `.nemo` archive that must be able to write the labels.
            by: Further columns to show the balance by.
            max_duration: Report what this duration cap would drop. The default is the corpus's own cap.
        """
        model = None if tokenizer is None else load_tokenizer(tokenizer)
        report = run_audit(with_foreseen_losses(self._subject(by, max_duration)), current_notices(self), model)
        scans = [step.paths or () for step in self.steps if isinstance(step, Scan)]
        return report.with_commands(runs.of_corpus(scans[0] if len(scans) == 1 else (), self.settings))

    def _subject(self, by: By = (), max_duration: float | None = None) -> AuditData:
        settings = replace(self.settings, rules=self.rules.updated(max_duration=max_duration))
        return AuditData.of(self.ledger, self.stage, self.policies, settings, by)

    def _with_voice_model(self, file: PathLike | None) -> "Corpus":
        model = user_path(file).absolute() if file else self.workspace.voice_model
        return replace(self, workspace=replace(self.workspace, voice_model=model))

    def _with_rules(self, *rules: Any) -> "Corpus":
        """As `curate`, with its parameters in order. If none is given, no step is recorded."""
        given = {name: value for name, value in zip(Rules.model_fields, rules, strict=True) if value is not None}
        return self.curate(**given) if given else self

    def draft(
        self,
        *,
        max_duration: float | None = None,
        cap_test: bool | None = None,
        speaker_overlap: SpeakerOverlap | None = None,
        repair: bool | None = None,
    ) -> Draft:
        """Prepare in memory everything that `export` would write. The parameters are those of `curate`."""
        corpus = self._with_rules(max_duration, cap_test, speaker_overlap, repair)
        return with_rules(corpus if corpus.policies else corpus.normalize())._draft()

    def _draft(self, freeze_test: bool = False) -> Draft:
        data = self._subject()
        notices = current_notices(self)
        outcomes = self.ledger.outcomes
        gate = leak_gate(outcomes.filter(outcome="kept"), self.recognition)
        if gate.status == "failed":
            notices.append(gate)
        failed = [each for each in notices if each.status == "failed" and each.code in (gate.code, RETURNED_ROWS)]
        objection = (
            refusal(self.ledger, self.decisions, self.rules, self.history.has_splits)
            or "\n".join(f"Refused: {finding.message} {finding.remedy}" for finding in failed)
            or frozen_test_refusal(outcomes, self.recognition)
        )
        history = next_history(self, freeze_test)
        if freeze_test and not (objection or history.is_frozen):
            objection = (
                "Refused: there is no test set to freeze. "
                "To make one and freeze it, run `kencorpus build SOURCE -o OUT --resplit --freeze-test`."
            )
        return Draft(
            ledger=self.ledger,
            decisions=self.decisions,
            policies=data.policies,
            report=run_audit(data, notices, tokenizer=None),
            notices=notices,
            settings=self.settings,
            refusal=objection,
            history=history,
            recognition=self.recognition,
            erased=self.erased,
            tables=language_tables(data),
            files=dict(files_to_keep(self.aligners)),
        )

    def export(
        self,
        out: PathLike,
        *,
        format: Format | None = None,
        audio_format: AudioFormat | None = None,
        prompt: str | None = None,
        keep: str | Sequence[str] | None = None,
        seed: int | None = None,
        redraw: bool = False,
        discard: str | Sequence[str] | None = None,
        freeze_test: bool = False,
        max_duration: float | None = None,
        cap_test: bool | None = None,
        speaker_overlap: SpeakerOverlap | None = None,
        repair: bool | None = None,
    ) -> Build:
        """Write manifests, audio, ledger and report, under every rule that `build` applies.

        Args:
            out: A new folder, or an earlier build to replace, whose history then applies.
            format, audio_format, prompt, keep, seed: As for `kc.build`. An opened build keeps its own values.
            redraw, discard, freeze_test: As for `kc.build`.
            max_duration, cap_test, speaker_overlap, repair: As for `curate`.
        """
        output = self.settings.output.updated(
            format=format, audio_format=audio_format, prompt=prompt, keep=keep, seed=seed, discard=discard
        )
        finish_interrupted_swap(out)
        placing = current_split_step(self)
        was_redrawn = isinstance(placing, Resplit) and placing.is_a_redraw
        earlier = history_at(out, redraw=redraw or was_redrawn)
        history = self.history.merged_into(earlier.without_splits() if was_redrawn else earlier)
        check_discards(output.discard, history, self.steps)
        kept = what_is_kept(history.without_splits() if redraw else history, self.steps, output.discard)
        corpus = without_discarded(with_history(self, kept), output.discard)
        corpus = replace(corpus, replaces=StoredBuild.find_complete(out))
        corpus = with_all_carried(corpus._with_rules(max_duration, cap_test, speaker_overlap, repair))
        refuse_cut_test_clips(self, corpus)
        draft = corpus.draft_over(earlier, output, freeze_test)
        return write_build(with_recipe(draft, corpus.steps), out, self.workspace)

    def draft_over(self, earlier: History, output: Output, freeze_test: bool = False) -> Draft:
        """@private The draft of a build that replaces one with this history. If it is refused, that history stays."""
        corpus = with_settings(with_rules(self), output=output)
        findings = [
            *moved_rows(corpus.table, corpus.recognition),
            *carried_over(corpus, earlier),
            *returned_rows(corpus),
        ]
        draft = with_findings(corpus, findings)._draft(freeze_test)
        return replace(draft, earlier_history=earlier)

    def __len__(self) -> int:
        return self.table.height

    def __repr__(self) -> str:
        length = format_duration(self.table.select(total_seconds()).item())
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
    sources = each_source(source)
    listing = read_sources(sources, language, columns)
    workspace = open_workspace(cache, workers, scheduler)
    step = Scan.parse({"language": language, "columns": columns}).of_sources(sources)
    corpus = Corpus.of(listing, measure(listing, workspace), workspace, step)
    return with_history(corpus, history_of_sources(corpus.clips))


def open_workspace(cache: PathLike | None, workers: int | None, scheduler: Any) -> Workspace:
    engine = Engine(workers, scheduler)
    return Workspace(engine, None if cache is None else claim_folder(Path(cache).expanduser().absolute(), "cache"))


def concat(*corpora: Corpus) -> Corpus:
    """Join several corpora and their ledgers. The leak rules and the lowest duration cap then apply to all rows.

    Each language keeps the policy that labelled it. Two policies for one language are refused.
    """
    if not corpora:
        raise InputError("concat needs at least one corpus.")
    return join(corpora)
