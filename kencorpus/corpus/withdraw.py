"""`withdraw`: erases a person, or some clips, from a build, and keeps them out of every later one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import polars as pl
from rich.console import Group

from kencorpus.alignment.choice import kept_files
from kencorpus.audits.voice_findings import OVERLAP
from kencorpus.base.files import PathLike, user_path, write_atomically
from kencorpus.corpus.corpus import Corpus, open_workspace
from kencorpus.corpus.open import open as open_build
from kencorpus.corpus.recipes.bundle import with_recipe
from kencorpus.curation.aligners import AlignerStep
from kencorpus.curation.history.record import id_digests, known_speakers, speaker_digests
from kencorpus.curation.history.withdrawal import NAME_IT_SOUNDS_LIKE, with_withdrawal
from kencorpus.curation.runner import run
from kencorpus.curation.state import Step, unapplied_opinions, with_history
from kencorpus.curation.steps import ApplyReviews
from kencorpus.errors import InputError, counted, name_some
from kencorpus.exports.folder import writing_to
from kencorpus.exports.writing import write_build
from kencorpus.ledgers import total_seconds
from kencorpus.ledgers.built import StoredBuild
from kencorpus.ledgers.schema import SPEAKER_OR_VOICE, TRAIN
from kencorpus.reports.terminal import Printable, format_duration, plain
from kencorpus.scanner.erasure import learned_from

Names = str | Sequence[str] | None

_OUT_OF_REACH = (
    "the source, which may still have their audio and transcripts",
    "other builds, and copies or uploads of this one",
    "review pages and review files, and hypotheses and scores",
    "models that were trained on these clips, and files that lm-text wrote",
    "your own files in this folder, the names of sources, and names that you typed into a rule or a policy",
)
_IN_A_NAMED_CACHE = "pieces that release 0.2.0 cut for earlier or other builds, in the shared cache"


@dataclass(frozen=True, eq=False, repr=False)
class Withdrawal(Printable):
    """What `withdraw` erased, or with `dry_run` would erase. `clips` has each one's `id`, `split` and `duration`."""

    out: Path
    clips: pl.DataFrame
    aligners: list[str]  # aligner files that were learned from the clips, and were erased too
    out_of_reach: list[str]  # where their data may still be
    dry_run: bool

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        about = {"dry_run": self.dry_run, "aligners": self.aligners, "out_of_reach": self.out_of_reach}
        return {"format_version": 1, "clips": self.clips.to_dicts(), **about}

    def __rich__(self) -> Group:
        erased = "Would erase" if self.dry_run else "Erased"
        size = f"{counted(self.clips.height, 'clip')} ({format_duration(self.clips.select(total_seconds()).item())})"
        lines = [f"{erased} {size} from {self.out}: {name_some(self.clips['id'], 10)}."]
        if self.clips.is_empty():
            lines = [f"{self.out} now has none of the clips that you named."]
        if self.aligners:
            lines.append(f"{erased} {name_some(self.aligners)}, an aligner that was learned from these clips.")
        if held_out := self.clips.filter(pl.col("split") != TRAIN)["split"].unique().sort().to_list():
            lines.append(
                f"Scores on {' and '.join(held_out)} from before and after this withdrawal cannot be compared."
            )
        if not self.dry_run:
            lines.append(
                "Later builds drop these clips. To recognize them, the history keeps only hashes and fingerprints."
            )
        lines += [
            "This command cannot erase their data from these places:",
            *(f"  - {place}" for place in self.out_of_reach),
        ]
        return Group(*map(plain, lines))


def withdraw(
    out: PathLike, *, speaker: Names = None, clip: Names = None, dry_run: bool = False, cache: PathLike | None = None
) -> Withdrawal:
    """Erase a person's audio, transcripts and derived data from a build, its exports, its recipe and its cache.

    Copies of their audio under other ids are erased too. The source is not needed, and is not changed.
    If the call is interrupted, make the same call again.

    Args:
        out: The folder of a build, from any release.
        speaker: The id of a speaker who withdraws, or several. Where there are no ids, a value of `voice`.
        clip: The id of a clip to withdraw, or several. For a piece, the whole clip that it was cut from is erased.
        dry_run: Only show what would be erased.
        cache: A shared cache to erase them from as well.
    """
    speakers, clips = (
        pl.Series([names] if isinstance(names, str) else names, dtype=pl.String) for names in (speaker, clip)
    )
    if speakers.is_empty() and clips.is_empty():
        raise InputError("Name the person to withdraw with --speaker ID, or single clips with --clip ID.")
    if dry_run:
        return _withdrawn(out, speakers, clips, dry_run, cache)[0]
    workspace = open_workspace(cache, None, None)
    if not user_path(out).is_dir():
        StoredBuild.read(out)  # refuses it, before a lock would make the folder
    with writing_to(out) as folder:
        result, corpus = _withdrawn(out, speakers, clips, dry_run, cache)
        _erase_from_old_edit_files(folder, corpus)
        draft = corpus.draft_over(corpus.history, corpus.settings.output)
        # Whatever is left is written. A person may withdraw even if that leaves nothing to train on.
        was_refused = not StoredBuild.read(folder).is_complete
        draft = replace(draft, refusal=draft.refusal or "Its build was refused." if was_refused else None)
        workspace = replace(workspace, opened_builds=(folder,))
        write_build(with_recipe(replace(draft, is_a_withdrawal=True), corpus.steps), folder, workspace)
    return result


def _withdrawn(
    out: PathLike, speakers: pl.Series, clips: pl.Series, dry_run: bool, cache: PathLike | None
) -> tuple[Withdrawal, Corpus]:
    opened = open_build(out)
    if unapplied_opinions(opened).height:
        opened = run(opened, ApplyReviews())  # edits made by hand
    # Where there are no ids, the name of a voice means all of its clips.
    grouped = opened.clips.filter(pl.col("speaker").is_null(), pl.col("voice_group").is_in(speakers.implode()))
    speakers = speakers.filter(~speakers.is_in(grouped["voice_group"].implode()))
    clips = pl.concat([clips, grouped["id"]])
    rows = _named_rows(opened, speakers, clips)
    people = speaker_digests(pl.concat([speakers, _former_ids(opened, rows)])).drop_nulls().unique()
    absent_ids = id_digests(clips.filter(~clips.is_in(rows["id"].implode())))
    absent = pl.col("speaker").is_in(people.implode()) | pl.col("id").is_in(absent_ids.implode())
    history = with_withdrawal(opened.recognition, rows, people, absent)
    corpus = with_history(opened, history)
    gone = opened.clips.filter(pl.col("parent_id").is_null()).join(
        corpus.clips, on="id", how="anti", maintain_order="left"
    )
    corpus = replace(
        corpus, erased=corpus.erased | set(history.recordings.filter("is_withdrawn")["recording"].drop_nulls())
    )
    aligners = [file for file in kept_files(user_path(out)) if learned_from(file, corpus.erased)]
    kept = {
        name: choice
        for name, choice in corpus.aligners.items()
        if not (choice.aligner.file and learned_from(choice.aligner.file, corpus.erased))
    }
    corpus = replace(corpus, aligners=kept, steps=tuple(_without_their_data(step, corpus) for step in corpus.steps))
    out_of_reach = [*_OUT_OF_REACH, _IN_A_NAMED_CACHE if cache else "a shared cache, unless you name it with --cache"]
    out_of_reach = [*_what_sounds_like(gone, opened), *out_of_reach]
    listed = gone.select("id", "split", "duration")
    result = Withdrawal(user_path(out), listed, [file.name for file in aligners], out_of_reach, dry_run)
    return result, corpus


def _named_rows(corpus: Corpus, speakers: pl.Series, clips: pl.Series) -> pl.DataFrame:
    """A name that only the history knows is accepted: its clips may be absent today, or withdrawn already."""
    history = corpus.history
    rows = corpus.clips.with_columns(_speaker=speaker_digests(corpus.clips["speaker"]))
    known = pl.concat([rows["_speaker"], history.recordings["speaker"], history.speakers["speaker"]]).drop_nulls()
    wanted = speaker_digests(speakers)
    if len(unknown := speakers.filter(~wanted.is_in(known.implode()).fill_null(False))):
        raise InputError(f"This corpus has never had the speaker {unknown[0]!r}. {known_speakers(rows['speaker'])}")
    was_here = id_digests(clips).is_in(history.recordings["id"].implode())
    is_here = clips.is_in(rows["id"].implode())
    ids = [
        *clips.filter(is_here),
        *(corpus.ledger.why(name).clips["id"][0] for name in clips.filter(~is_here & ~was_here)),
    ]
    parents = rows.filter(pl.col("id").is_in(ids)).select(pl.coalesce("parent_id", "id")).to_series()
    rows = rows.with_columns(_is_named=pl.col("_speaker").is_in(wanted.implode()).fill_null(False))
    return rows.filter(pl.col("parent_id").is_null(), pl.col("_is_named") | pl.col("id").is_in(parents.implode()))


def _former_ids(corpus: Corpus, rows: pl.DataFrame) -> pl.Series:
    """The ids that the named speakers have in the source, if the user set others, and nobody else has them."""
    edits = corpus.decisions.frame.filter(step="columns", reason="speaker")
    others = corpus.clips.join(rows, on="id", how="anti").filter(pl.col("parent_id").is_null())
    of_others = pl.concat([others["speaker"], edits.join(others, on="id")["before"]])
    former = edits.join(rows.filter("_is_named"), on="id")["before"]
    return former.filter(~former.is_in(of_others.implode()))


def _what_sounds_like(gone: pl.DataFrame, opened: Corpus) -> list[str]:
    """The other speakers and clips that the last voice check matched with them. A later check cannot find them."""
    others = opened.clips.filter(pl.col("parent_id").is_null()).join(gone, "id", "anti")
    other_names = set(others.select(SPEAKER_OR_VOICE).to_series())
    names = set(gone.select(SPEAKER_OR_VOICE).to_series()) - other_names - {None}
    found = [notice.evidence for notice in opened.notices if notice.code == OVERLAP and notice.evidence.height]
    pairs = [set(pair) for each in found for pair in each.drop_nulls().select("speaker", "sounds_like").iter_rows()]
    speakers = sorted({name for pair in pairs if pair & names for name in pair & other_names})
    matched = opened.decisions.frame.filter(NAME_IT_SOUNDS_LIKE.is_in(list(names)))
    clips = others.remove(SPEAKER_OR_VOICE.is_in(speakers)).join(matched, "id", "semi")["id"].sort().to_list()
    return [
        f"the {noun} {name_some(alike, 20)}, which sound like them. If one of these is the same person, withdraw it too"
        for noun, alike in (("speakers", speakers), ("clips", clips))
        if alike
    ]


def _without_their_data(step: Step, corpus: Corpus) -> Step:
    if isinstance(step, AlignerStep) and step.aligner:
        files = kept_files(user_path(step.aligner))
        return step.having(aligner=None) if any(learned_from(file, corpus.erased) for file in files) else step
    return step


def _erase_from_old_edit_files(out: Path, corpus: Corpus) -> None:
    """Earlier releases saved hand edits as review files in OUT, with one line and one audio hash for each clip."""
    for file in out.glob("edits-*.csv"):
        lines = file.read_bytes().splitlines(keepends=True)
        kept = [line for line in lines if not any(digest.encode() in line for digest in corpus.erased)]
        write_atomically(file, b"".join(kept))
