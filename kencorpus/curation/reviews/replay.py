"""Replays reviewers' decisions into the clip table and the ledger."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import polars as pl

from kencorpus.audits.leakage import WHOLE_RECORDING
from kencorpus.base.files import PathLike
from kencorpus.curation.history.recognition import Recognition
from kencorpus.curation.history.record import line_digests
from kencorpus.curation.history.withdrawal import without_withdrawn
from kencorpus.curation.reviews import anchors
from kencorpus.curation.reviews.anchors import as_opinions
from kencorpus.curation.reviews.consensus import Verdict, settle
from kencorpus.curation.reviews.file import (
    CORRECT,
    DECISIONS,
    DROP,
    KEEP,
    QUARANTINE,
    Opinion,
    ReviewFile,
    has_wide_letters,
    read_reviews,
    refuse_lost_letters,
)
from kencorpus.errors import counted, name_some
from kencorpus.ledgers import Decisions, Ledger, decide
from kencorpus.ledgers.policies import Policies, choose_policies
from kencorpus.ledgers.settings import AppliedReview
from kencorpus.reports import Finding

REASON = "review"
KEPT, QUARANTINED, CONFLICT, OUTDATED = "review_kept", "review_quarantine", "review_conflict", "review_outdated"
PROPOSAL = "review_proposal"
NOTE = "review_note"
# When a reviewer overrules the aligner, its drop becomes a flag, and its step name gets this ending.
OVERRULED = "_overruled"
STRETCHES = "review_stretches"  # the step of drops that do not stop a clip from being cut

_STEP = "reviews"
_ALIGNERS_STEPS = ("segment", "label_fit")
_REVIEW_AGAIN = "`kencorpus review OUT -o FOLDER --id CLIP_ID`"
BUILD_WITH_THE_FILE = "`kencorpus build SOURCE -o OUT --reviews FILE`, where FILE is the review file"
_ENTRY = dict.fromkeys(("id", "action", "reason", "before", "after", "detail"), pl.String)

Verdicts = dict[str, Verdict]
Entry = tuple[str, str, str, str | None, str | None, str]


class Replayed(NamedTuple):
    clips: pl.DataFrame
    decisions: Decisions
    findings: list[Finding]
    files: list[AppliedReview]
    opinions: pl.DataFrame  # all that are in force, each with its audio


def replay(
    clips: pl.DataFrame,
    decisions: Decisions,
    files: Iterable[PathLike],
    recognition: Recognition,
    policies: Policies | None,
    reviewed: Ledger | None,
) -> Replayed:
    """Applies these files and the history's decisions, in place of any earlier replay.

    Reviewers agree if `policies`, by default the standard ones, make one label of their texts.
    `reviewed` is the ledger of the build that is being replaced, whose ids and pieces are what reviewers saw.
    """
    reviews = read_reviews(files)
    originals, decisions = _undo(clips, decisions)
    carried = recognition.history.opinions
    named = anchors.opinions_of(reviews)
    named = named.filter(~line_digests(named).is_in(recognition.history.erased_lines["line"].implode()))
    named = anchors.with_earlier_anchors(named, carried)
    if reviewed and named.height:
        named = anchors.anchored_as_seen(named, reviewed, recognition)
    named = anchors.with_rounds_of_edits(anchors.anchored_to(named, originals, decisions.frame), carried)
    opinions = pl.concat([anchors.not_superseded(carried, named), named]).sort("file", "sha256", "line")
    found, stretches = anchors.find_clips(opinions, originals, recognition)
    _refuse_lost_letters(reviews, found, originals)
    verdicts = _verdicts(originals, found, choose_policies(clips["language"], policies))
    verdicts |= _corrections_of_copies(originals, verdicts)
    after_cut = _hold_corrected_after_cut(clips, verdicts)
    texts = {clip: verdict.text for clip, verdict in verdicts.items() if verdict.corrections}
    before = dict(originals.filter(pl.col("id").is_in(list(texts))).select("id", "raw_text").iter_rows())
    entries = [entry for clip, verdict in verdicts.items() for entry in _entries(clip, verdict, before.get(clip))]
    made = pl.DataFrame(entries, _ENTRY, orient="row")
    decisions = _overrule_aligner(decisions, verdicts).add(_STEP, made, *_drops_of_relatives(clips, verdicts))
    drops = _drops_of_stretches(clips, stretches, verdicts)
    decisions = decisions.redo(STRETCHES, drops)
    is_named = pl.col("sha256").is_in([file.sha256 for file in reviews])
    unmatched = found.filter(is_named, pl.col("clip").is_null(), ~pl.col("is_here"))
    unknown = as_opinions(without_withdrawn(unmatched, recognition.history, "recording"))
    findings = _findings(verdicts, unknown, after_cut, drops) if reviews or opinions.height else []
    corrected = _with_texts(clips, _texts_replaced(originals, texts))
    return Replayed(corrected, decisions, findings, _records(reviews, opinions), opinions)


def depends_on_policy(decisions: Decisions) -> bool:
    """Whether some clip has several texts, which may be one label under one policy and two under another."""
    return not decisions.frame.filter(step=_STEP, reason=PROPOSAL).is_empty()


def _undo(clips: pl.DataFrame, decisions: Decisions) -> tuple[pl.DataFrame, Decisions]:
    edits = decisions.frame.filter(step=_STEP, action="edit")
    originals = clips.with_columns(_texts_replaced(clips, dict(edits.select("id", "before").iter_rows())))
    step = pl.col("step")
    is_overruled = step.str.ends_with(OVERRULED)
    return originals, _restated(decisions.without(_STEP), is_overruled, "drop", step.str.strip_suffix(OVERRULED))


def _texts_replaced(clips: pl.DataFrame, texts: dict[str, str | None]) -> pl.Series:
    pairs = zip(clips["id"], clips["raw_text"], strict=True)
    return pl.Series("raw_text", [texts.get(clip, text) for clip, text in pairs], pl.String)


def _with_texts(clips: pl.DataFrame, raw_texts: pl.Series) -> pl.DataFrame:
    """What was worked out from a row's old text does not hold for its new one."""
    same = clips["raw_text"].eq_missing(raw_texts)
    misfit = [pl.when(same).then("label_misfit")] if "label_misfit" in clips.columns else []
    return clips.with_columns(raw_texts, *misfit, text=pl.when(same).then("text").otherwise(raw_texts))


def _restated(decisions: Decisions, which: pl.Expr, action: str, step: pl.Expr) -> Decisions:
    values = {"action": pl.lit(action), "step": step}
    changes = {name: pl.when(which).then(value).otherwise(name) for name, value in values.items()}
    return Decisions(decisions.frame.with_columns(**changes))


def _refuse_lost_letters(reviews: Sequence[ReviewFile], found: pl.DataFrame, clips: pl.DataFrame) -> None:
    corpus_is_wide = bool(reviews) and has_wide_letters(clips)
    rows = found.join(clips.select("raw_text", clip="id"), on="clip")
    for file in reviews:
        texts = dict(rows.filter(sha256=file.sha256).select("id", "raw_text").iter_rows())
        refuse_lost_letters(file, texts, corpus_is_wide)


def _verdicts(clips: pl.DataFrame, found: pl.DataFrame, policies: Policies) -> Verdicts:
    rows = clips.join(found, left_on="id", right_on="clip", how="semi", maintain_order="left")
    facts = rows.select("id", "raw_text", "audio_hash", "language")
    # An opinion whose sound was recognised is about the clip as it is now, even if that was saved in another form.
    hashes = pl.when(pl.col("audio_hash") != "").then("audio_hash").otherwise(pl.col("recording").fill_null(""))
    found = found.drop_nulls("clip").with_columns(
        audio_hash=pl.when("is_recognised").then(pl.lit("")).otherwise(hashes)
    )
    opinions = defaultdict(list)
    for clip, opinion in zip(found["clip"], as_opinions(found), strict=True):
        opinions[clip].append(opinion)
    return {
        clip: settle(opinions[clip], text, audio_hash, policies.of(language))
        for clip, text, audio_hash, language in facts.iter_rows()
    }


def _drops_of_stretches(clips: pl.DataFrame, stretches: pl.DataFrame, verdicts: Verdicts) -> pl.DataFrame:
    """Audio that a reviewer rejected or corrected under another cut stays out until it is reviewed as now cut."""
    judged = [clip for clip, verdict in verdicts.items() if verdict.decision]
    stretches = stretches.filter(pl.col("decision") != "")
    is_latest = pl.col("round") == pl.col("round").max().over("sound", "start", "end")
    was_wrong = (pl.col("decision") == CORRECT) | (is_latest & pl.col("decision").is_in([DROP, QUARANTINE]))
    rows = stretches.filter(was_wrong, ~pl.col("clip").is_in([*judged, *clips["parent_id"].drop_nulls().unique()]))
    rows = rows.unique("clip", keep="first", maintain_order=True)
    notes = [f"it has audio of {each.id}, which was cut differently: {each}" for each in as_opinions(rows)]
    return decide(rows.select(id="clip"), "drop", REASON, detail=pl.lit(pl.Series(notes, dtype=pl.String)))


def _corrections_of_copies(clips: pl.DataFrame, verdicts: Verdicts) -> Verdicts:
    """A correction is of the recording, so whichever copy of it is kept must not keep the old text."""
    corrected = [clip for clip, verdict in verdicts.items() if verdict.corrections and not verdict.removes]
    sound = clips.filter(pl.col("audio_fault").is_null())
    originals = sound.filter(pl.col("id").is_in(corrected)).select("audio_hash", original="id")
    copies = sound.join(originals.unique("audio_hash", keep="first"), on="audio_hash", maintain_order="left")
    inherited = {}
    for clip, text, original in copies.select("id", "raw_text", "original").iter_rows():
        own, other = verdicts.get(clip, Verdict(text)), verdicts[original]
        if not own.decision and text != other.text:
            inherited[clip] = replace(own, text=other.text, basis=other.basis, corrections=other.corrections)
    return inherited


def _hold_corrected_after_cut(clips: pl.DataFrame, verdicts: Verdicts) -> list[tuple[str, str]]:
    """A clip that cannot be cut again is quarantined if it is corrected, since its pieces have the wrong text."""
    parents = clips.filter(pl.col("id").is_in(clips["parent_id"].drop_nulls().implode()))
    after_cut = []
    for clip, text_when_cut in parents.select("id", "raw_text").iter_rows():
        verdict = verdicts.get(clip)
        if verdict and verdict.corrections and verdict.text != text_when_cut:
            after_cut.append((clip, _listed(verdict.corrections)))
            verdict.decision, verdict.corrections = QUARANTINE, []
    return after_cut


def _listed(opinions: Iterable[Opinion]) -> str:
    return " and ".join(map(str, opinions))


def _entries(clip: str, verdict: Verdict, original: str | None) -> Iterator[Entry]:
    basis = _listed(verdict.basis)
    if verdict.corrections:
        yield clip, "edit", REASON, original, verdict.text, _listed(verdict.corrections)
    if verdict.removes:
        yield clip, "drop", REASON, None, None, f"reviewers disagree: {basis}" if verdict.is_conflict else basis
    if verdict.decision in (KEEP, QUARANTINE):
        flag = CONFLICT if verdict.is_conflict else KEPT if verdict.decision == KEEP else QUARANTINED
        yield clip, "flag", flag, None, None, basis if flag == KEPT else "left out until a later review settles it"
    for opinion in verdict.proposals:
        yield clip, "flag", PROPOSAL, None, opinion.text, str(opinion)
    for opinion in verdict.notes:
        yield clip, "flag", NOTE, None, None, str(opinion)
    for opinion, change in verdict.outdated:
        yield clip, "flag", OUTDATED, None, None, f"not applied, because {change}: {opinion}"


def _drops_of_relatives(clips: pl.DataFrame, verdicts: Verdicts) -> list[pl.DataFrame]:
    """A removed recording must not stay in as pieces, nor come back as a copy that nobody has reviewed."""
    removed = clips.filter(pl.col("id").is_in([clip for clip, verdict in verdicts.items() if verdict.removes]))
    judged = [clip for clip, verdict in verdicts.items() if verdict.decision]
    unreviewed = clips.filter(~pl.col("id").is_in(judged), pl.col("audio_fault").is_null())
    recordings = removed.select(_recording=WHOLE_RECORDING, _removed="id", _samples="audio_hash", _text="raw_text")
    copies = unreviewed.join(recordings, left_on=WHOLE_RECORDING, right_on="_recording", maintain_order="left")
    # To drop one of two labels of a recording is to decide for the other.
    dropped = [clip for clip, verdict in verdicts.items() if verdict.decision == DROP]
    is_rival = (pl.col("_samples") != pl.col("audio_hash")) & (pl.col("_text") != pl.col("raw_text"))
    copies = copies.filter(~(is_rival & pl.col("_removed").is_in(dropped)).fill_null(False))
    copies = copies.unique("id", keep="first", maintain_order=True)
    pieces = clips.filter(pl.col("parent_id").is_in(pl.concat([removed["id"], copies["id"]]).implode()))
    return [
        decide(copies, "drop", REASON, detail=pl.format("the same recording as {}, which was removed", "_removed")),
        decide(pieces, "drop", REASON, detail=pl.format("a piece of {}, which was removed", "parent_id")),
    ]


def _overrule_aligner(decisions: Decisions, verdicts: Verdicts) -> Decisions:
    """A reviewer overrules the aligner, and a correction removes the faults of a piece's old text."""
    accepted = {clip: verdict for clip, verdict in verdicts.items() if verdict.decision in (KEEP, CORRECT)}
    corrected = [clip for clip, verdict in accepted.items() if verdict.corrections]
    fits = pl.col("id").is_in(list(accepted)) & (pl.col("reason") == "label_mismatch")
    has_new_text = pl.col("id").is_in(corrected) & ~pl.col("reason").is_in(["too_long", "over_limit"])
    by_aligner = pl.col("step").is_in(_ALIGNERS_STEPS) & (pl.col("action") == "drop")
    return _restated(decisions, by_aligner & (fits | has_new_text), "flag", pl.col("step") + OVERRULED)


def _findings(
    verdicts: Verdicts, unknown: Sequence[Opinion], after_cut: list[tuple[str, str]], stretches: pl.DataFrame
) -> list[Finding]:
    each = verdicts.items()
    return [
        _tally(verdicts),
        _warning(
            CONFLICT,
            [(clip, _listed(verdict.basis)) for clip, verdict in each if verdict.is_conflict],
            found="The review decisions conflict for {clips}, which the build quarantined",
            passed="No review decisions conflict.",
            remedy="To get a second opinion, run `kencorpus review OUT -o FOLDER --pick held`.",
        ),
        _warning(
            OUTDATED,
            [(clip, f"{change} since {opinion}") for clip, verdict in each for opinion, change in verdict.outdated],
            found="The audio or text of {clips} changed after the review, so the decision was not applied",
            passed="No clip has changed since its review.",
            remedy=(
                "A clip that was dropped, quarantined or corrected is dropped until it is reviewed again. "
                f"To review it, run {_REVIEW_AGAIN}."
            ),
        ),
        _warning(
            "review_other_cut",
            stretches.select("id", "detail").rows(),
            found="The build dropped {clips} with audio that a reviewer rejected or corrected in a different piece",
            passed="No clip has audio that a reviewer rejected or corrected in a different piece.",
            remedy=f"To review a clip as it is cut now, run {_REVIEW_AGAIN}.",
        ),
        _warning(
            "review_unknown_id",
            [(opinion.id, str(opinion)) for opinion in unknown],
            found="The review files name {clips} that this corpus does not have",
            passed="Every id in the review files is in this corpus.",
            remedy=(
                "Check that the file is about this source, and fix its ids. The id of a piece exists only in a build "
                f"that cuts long clips. Then run {BUILD_WITH_THE_FILE}."
            ),
        ),
        _warning(
            "review_unused_text",
            [(clip, str(opinion)) for clip, verdict in each for opinion in verdict.unused_texts],
            found="The new text for {clips} was not used, because the decision is not `correct`",
            passed="No review file has a new text without the decision `correct`.",
            remedy=(
                "In the review file, change the decision to `correct` or delete the text. "
                f"Then run {BUILD_WITH_THE_FILE}."
            ),
        ),
        _warning(
            "review_after_cut",
            after_cut,
            found="A reviewer corrected {clips} that had already been cut, so the pieces were dropped",
            passed="No clip was corrected after it was cut.",
            remedy=(
                "To cut the clips with their corrected transcripts, run "
                "`kencorpus build SOURCE -o OUT --segment --reviews FILE`, where FILE is the review file."
            ),
        ),
    ]


def _tally(verdicts: Verdicts) -> Finding:
    counts = Counter(verdict.decision for verdict in verdicts.values() if verdict.decision)
    if not counts:
        remedy = f"Check that the column `decision` of the review file is filled in. Then run {BUILD_WITH_THE_FILE}."
        return Finding("review_applied", "warning", 0, "No review decision was applied.", remedy)
    outcomes = zip(DECISIONS, ("kept", "corrected", "quarantined", "dropped"), strict=True)
    parts = ", ".join(f"{counts[decision]:,} {outcome}" for decision, outcome in outcomes)
    message = f"Applied the reviews of {counted(counts.total(), 'clip')}: {parts}."
    return Finding("review_applied", "passed", counts.total(), message)


def _warning(code: str, cases: list[tuple[str, str]], *, found: str, passed: str, remedy: str) -> Finding:
    evidence = pl.DataFrame(cases, {"id": pl.String, "detail": pl.String}, orient="row")
    clips = evidence["id"].unique(maintain_order=True)
    if clips.is_empty():
        return Finding(code, "passed", 0, passed, evidence=evidence)
    opening = found.format(clips=counted(len(clips), "clip"))
    message = f"{opening}: {name_some(clips)}. The first case is: {cases[0][1]:.200}."
    return Finding(code, "warning", len(clips), message, remedy, evidence)


def _records(reviews: Sequence[ReviewFile], opinions: pl.DataFrame) -> list[AppliedReview]:
    decided = opinions.filter(pl.col("decision") != "").group_by("file", "sha256").agg(pl.len(), pl.col("round").max())
    records = {(file.path.name, file.sha256): (0, 0) for file in reviews}
    records |= {(name, digest): (count, last) for name, digest, count, last in decided.iter_rows()}
    return [AppliedReview(*file, *counts) for file, counts in sorted(records.items())]
