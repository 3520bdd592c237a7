"""Reads a build's history, and adds later edits to its manifests. An older build's history comes from its ledger."""

import re
from dataclasses import replace
from pathlib import Path

import polars as pl

from kencorpus.alignment.choice import kept_files
from kencorpus.base.files import PathLike, sha256_of, user_path
from kencorpus.curation.history.recognition import Recognition, builds_behind
from kencorpus.curation.history.record import (
    HISTORY_FOLDER,
    OPINIONS,
    RECORDINGS,
    History,
    StoredRule,
    id_digests,
    speaker_digests,
)
from kencorpus.curation.history.results import results_of_column, results_of_rule
from kencorpus.curation.history.update import with_build
from kencorpus.curation.reviews.anchors import anchored_to, opinions_of
from kencorpus.curation.reviews.file import CORRECT, DROP, KEEP, QUARANTINE, one_line, read_reviews
from kencorpus.errors import InputError
from kencorpus.ledgers.built import RECIPE_FOLDER, SPLITS_FILE, StoredBuild
from kencorpus.ledgers.schema import HAND_EDIT, MANIFEST, TRAIN, TRAITS, conform
from kencorpus.ledgers.settings import Draw
from kencorpus.scanner import Workspace, with_matches
from kencorpus.sources.inference.texts import plain_texts
from kencorpus.sources.tables.tabular import read_manifest

_UNDRAWN_SPLITS_FILE = "source_splits.parquet"  # in a recipe of version 2: splits that were kept, and never drawn
_DECISION_IN_A_LEDGER = re.compile(r"\w+ \((?P<file>.*?), line (?P<line>\d+)(?P<remarks>.*)\)", re.DOTALL)


def history_at(out: PathLike, *, redraw: bool = False) -> History:
    """The history of the build in `out`. It is empty if there is no build."""
    folder = user_path(out)
    build = StoredBuild.find(folder)
    try:
        return _history_of(folder, build)
    except InputError as error:
        if _stored_folder(folder) or (folder / SPLITS_FILE).is_file():
            raise
        # The source can give its own splits again, but not those that an earlier build made.
        if redraw or not (build and build.settings.resplit):
            return History()
        raise InputError(
            f"The splits of {out} cannot be kept, because its ledger is missing or damaged. Restore the ledger from a "
            "backup, or build with --redraw. After --redraw, new scores cannot be compared with earlier ones."
        ) from error


def read_history(source: PathLike) -> History:
    """From what `splits_from` names: a build, a history's folder, or a file of splits that release 0.2.0 wrote."""
    path = user_path(source)
    if path.is_file():
        build = StoredBuild.find(path.parent)
        return _from_splits_file(path, build.settings.resplit if build else None)
    if path.name == HISTORY_FOLDER and not StoredBuild.find(path):
        return History.read(path)
    if not (StoredBuild.find_complete(path) or _stored_folder(path)):
        raise InputError(f"{source} has no splits to keep. Name the folder of a finished build.")
    return _history_of(path, StoredBuild.find(path))


def history_of_sources(clips: pl.DataFrame) -> History:
    """A build that is read as a source passes its history on."""
    history = History()
    for build in builds_behind(clips):
        history = history.merged(_history_of(build.folder, build))
    return history


def hand_edits(build: StoredBuild, name: str) -> pl.DataFrame:
    """A manifest's edits as review decisions: a changed text is a correction, and a deleted row is a drop."""
    path = build.folder / name
    if not path.is_file() or (digest := sha256_of(path)) == build.manifests[name].sha256:
        return pl.DataFrame(schema=OPINIONS)
    try:
        rows = conform(read_manifest(path), MANIFEST)
    except (InputError, pl.exceptions.PolarsError):
        return pl.DataFrame(schema=OPINIONS)
    clips = build.ledger.outcomes.filter(outcome="kept", split=build.manifests[name].split).with_row_index("line", 1)
    # A manifest with none of its rows left was emptied or overwritten, and not edited.
    if clips.join(rows, on="id", how="semi").is_empty():
        return pl.DataFrame(schema=OPINIONS)
    now = rows.unique("id", keep="last").select("id", new_label="text", new_raw_text="raw_text")
    label = pl.when(pl.col("new_label").ne_missing(pl.col("text"))).then(pl.col("new_label").fill_null(""))
    new_text = label.when(pl.col("new_raw_text") != pl.col("raw_text")).then("new_raw_text")
    edited = clips.join(now, "id", "left", maintain_order="left").with_columns(new_text=new_text).drop_nulls("new_text")
    cleaned = plain_texts(edited["new_text"])
    texts = pl.Series("text", (one_line(cleaned.get(text, text)) for text in edited["new_text"]), pl.String)
    opinions = edited.select(
        *("id", "line", "audio_hash", texts),
        decision=pl.when(texts != "").then(pl.lit(CORRECT)).otherwise(pl.lit(DROP)),
        round=1 + max((review.last_round for review in build.settings.reviews), default=0),
        file=pl.lit(name + HAND_EDIT),
        sha256=pl.lit(digest),
    )
    return _anchored(opinions, build)


def clips_with_matches(build: StoredBuild, workspace: Workspace) -> pl.DataFrame:
    """Release 0.1.0 did not compare clips by their sound, so that is done now."""
    clips = build.ledger.clips
    is_compared = clips["sound_id"].count() or clips["snr_db"].count()
    return clips if is_compared else with_matches(clips, workspace)


def _stored_folder(out: Path) -> Path | None:
    """The recipe has a copy of most of the history, which is used if the build's own was deleted."""
    return next((path for path in (out / HISTORY_FOLDER, out / RECIPE_FOLDER / HISTORY_FOLDER) if path.is_dir()), None)


def _history_of(out: Path, build: StoredBuild | None) -> History:
    if folder := _stored_folder(out):
        history = History.read(folder)
    elif build and build.is_complete:
        history = _from_ledger(build)
    else:
        history = _from_splits_file(out / SPLITS_FILE, None) if (out / SPLITS_FILE).is_file() else History()
    if build and build.has_ledger:
        edits = [hand_edits(build, name) for name in build.manifests]
        history = replace(history, opinions=pl.concat([history.opinions, *edits]))
    if history.checks_labels and not history.aligner and kept_files(out):
        history = replace(history, aligner=out.absolute())
    return history


def _from_ledger(build: StoredBuild) -> History:
    settings = build.settings
    file = build.folder / SPLITS_FILE
    earlier = _from_splits_file(file, settings.resplit) if file.is_file() else History()
    earlier = replace(earlier, opinions=_opinions_of_build(build))
    workspace = Workspace(opened_builds=(build.folder.absolute(),))
    ledger = replace(build.ledger, clips=clips_with_matches(build, workspace))
    history = with_build(Recognition(earlier, ledger.clips, workspace), ledger, settings.resplit)
    check = settings.check_labels
    # A model that was named by a local path was stored only by its last part, which would not be found.
    aligner = check.aligner if check and check.aligner and "/" in check.aligner and " + " not in check.aligner else None
    return replace(history, rules=_rules_of_build(build), checks_labels=bool(check and check.drop), aligner=aligner)


def _from_splits_file(file: Path, draw: Draw | None) -> History:
    try:
        table = pl.read_parquet(file, columns=["id", "speaker", "recording", "split", "reason"], glob=False)
    except pl.exceptions.PolarsError as error:
        raise InputError(
            f"{file} is not the {SPLITS_FILE} of a build, or is damaged. "
            "Delete it and run the command again. The ledger still has the splits of the last build."
        ) from error
    is_drawn = file.name != _UNDRAWN_SPLITS_FILE
    entries = table.select(
        *("recording", id_digests(table["id"]), speaker_digests(table["speaker"]), "split"),
        held_out=pl.col("split").replace(TRAIN, None),
        is_placed=True,
        is_drawn=is_drawn,
        was_kept=pl.col("reason").is_null() | (pl.col("reason") == "not_sampled"),
        lost_sentence=pl.col("reason").eq_missing("text_overlap"),
    )
    recordings = conform(entries, RECORDINGS).with_columns(pl.selectors.boolean().fill_null(False))
    speakers = recordings.select("speaker", "split", "is_withdrawn").drop_nulls().unique()
    return History(recordings, speakers, draw=(draw or Draw()) if is_drawn else None)


def _rules_of_build(build: StoredBuild) -> tuple[StoredRule, ...]:
    """Earlier releases had only Python rules, whose results are in the build's decisions and clips."""
    clips = build.ledger.clips
    made = build.decisions.frame
    changed = made.filter(step="columns")["reason"].unique()
    columns = [*(name for name in TRAITS if name in changed), *build.settings.own_columns]
    rules = [results_of_column(clips, name) for name in dict.fromkeys(columns) if name in clips.columns]
    return (*rules, *(results_of_rule(clips, made, rule) for rule in dict.fromkeys(build.settings.drop)))


def _opinions_of_build(build: StoredBuild) -> pl.DataFrame:
    """From its copies of the review files. If one is missing, as in all builds of 0.1.0, from its ledger."""
    applied = {review.sha256 for review in build.settings.reviews}
    copies = [build.folder / name for name, digest in build.files.items() if digest in applied]
    copies = [path for path in copies if path.is_file() and sha256_of(path) in applied]
    if set(map(sha256_of, copies)) == applied:
        return _anchored(opinions_of(read_reviews(copies)), build)
    decisions = {"review_kept": KEEP, "review_quarantine": QUARANTINE, "review_conflict": QUARANTINE}
    files = {review.name: review for review in build.settings.reviews}
    entries = build.ledger.qualified.table.filter(pl.col("reason").is_in(["review", *decisions]))
    opinions = []
    for clip, own in entries.rows_by_key("id", named=True).items():
        flag = next((entry["reason"] for entry in own if entry["reason"] in decisions), "")
        for number, entry in enumerate(entry for entry in own if entry["reason"] in ("review", "review_kept")):
            # A drop that names no line is of a copy or a piece of the clip that was reviewed.
            if found := _DECISION_IN_A_LEDGER.search(entry["detail"] or ""):
                review = files.get(found["file"], build.settings.reviews[0])
                is_edit = entry["action"] == "edit"
                opinion = {
                    "id": clip,
                    "decision": CORRECT if is_edit else decisions.get(flag, DROP),
                    **found.groupdict(),
                }
                opinions.append(
                    opinion | {"text": entry["after"], "round": review.last_round + number, "sha256": review.sha256}
                )
    return _anchored(pl.DataFrame(opinions), build)


def _anchored(opinions: pl.DataFrame, build: StoredBuild) -> pl.DataFrame:
    texts = pl.col("text", "audio_hash", "text_hash", "remarks").fill_null("")
    clips = build.ledger.clips
    return anchored_to(conform(opinions, OPINIONS).with_columns(texts), clips, build.ledger.qualified.table)
