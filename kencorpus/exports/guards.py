"""Refuses a rebuild that would destroy a user's change to a file, or the only copy of some audio."""

import json

import polars as pl

from kencorpus.audio.payloads import file_version
from kencorpus.base import outputs
from kencorpus.base.files import sha256_of
from kencorpus.curation.history.recognition import Recognition
from kencorpus.curation.history.record import History
from kencorpus.curation.stored_history import hand_edits
from kencorpus.errors import InputError, counted, name_some
from kencorpus.exports.kept_columns import kept_names
from kencorpus.exports.manifests import manifest_rows
from kencorpus.ledgers import Ledger
from kencorpus.ledgers.built import StoredBuild
from kencorpus.ledgers.schema import MANIFEST, SOURCE_HASH, conform
from kencorpus.reports import Finding
from kencorpus.sources.tables.tabular import read_manifest

_OTHER_KEYS = [key for key in MANIFEST if key not in ("text", "raw_text", "label_policy")]
_ONLY_LABELS = "Only changed labels and deleted rows can be carried over from a manifest that you edited."
_USE_SET = f"{_ONLY_LABELS} To change another value, such as a speaker, use the --set option of `kencorpus build`. "
_UNREAD_EDITS_REMEDY = (
    f"{_ONLY_LABELS} Move the changed manifest to another folder. Then make the change with an SQL expression, "
    "which every later build keeps. For example, to rename the speaker 'old' to 'new', run "
    "`kencorpus build SOURCE -o OUT --set \"speaker=CASE WHEN speaker = 'old' THEN 'new' ELSE speaker END\"`."
)


def edited_manifests(build: StoredBuild, history: History) -> list[str]:
    """The changed files that may be replaced, because `history` has all their edits. Any other change is refused."""
    changed = outputs.changed_files(build.folder)
    read = set(history.opinions["sha256"])
    others = [name for name in changed if not (_has_only_edits(build, name) and sha256_of(build.folder / name) in read)]
    outputs.refuse_changes(build.folder, others, _USE_SET * any(name in build.manifests for name in others))
    return changed


def unread_edits(build: StoredBuild) -> list[Finding]:
    """Warns that the manifests of an opened build have changes that the opened corpus does not include."""
    present = {name: about for name, about in build.manifests.items() if (build.folder / name).is_file()}
    changed = [name for name, about in present.items() if sha256_of(build.folder / name) != about.sha256]
    if not (names := [name for name in changed if not _has_only_edits(build, name)]):
        return []
    message = f"Some changes that were made by hand to {name_some(names)} were not read, so this corpus lacks them."
    return [Finding("unread_edits", "warning", len(names), message, _UNREAD_EDITS_REMEDY)]


def refuse_last_copies(build: StoredBuild, new: Ledger, recognition: Recognition, erased: frozenset[str]) -> None:
    orphans = last_copies(build, new, recognition).filter(~SOURCE_HASH.is_in(list(erased)))
    if orphans.height:
        raise InputError(
            f"{build.folder} may hold the only audio of {counted(orphans.height, 'clip')}: {name_some(orphans['id'])}. "
            "That audio is missing or damaged in the source, and this build would delete it from the folder. "
            f"The first clip came from {orphans['audio_file'][0]}.\n"
            "Restore the source, or build into another folder. If you want to delete that audio, add --discard audio."
        )


def last_copies(build: StoredBuild, new: Ledger, recognition: Recognition) -> pl.DataFrame:
    """The old build's clips whose source file is missing or damaged, and was not just moved or recorded again."""
    kept = new.outcomes.filter(outcome="kept")
    left_out = build.ledger.clips.drop_nulls("audio_filepath").join(
        kept, on="audio_hash", how="anti", maintain_order="left"
    )
    if left_out.is_empty():
        return left_out
    links = recognition.links.filter(~pl.col("only_touches"))
    whole_id = pl.coalesce("parent_id", "id")
    related = links.join(left_out, left_on="recording", right_on=SOURCE_HASH, how="semi")["hash"]
    readable = new.clips.filter(pl.col("audio_fault").is_null(), pl.col("parent_id").is_null())
    readable = readable.filter(
        pl.col("audio_hash").is_in(related.implode())
        | pl.col("id").is_in(left_out.select(whole_id).to_series().implode())
    )
    files = pl.concat([readable["audio_file"], left_out["audio_file"]]).drop_nulls().unique()
    is_gone = pl.col("audio_file").is_in([file for file in files if not file_version(file)])
    readable = readable.filter(~is_gone)
    in_source = links.join(readable, left_on="hash", right_on="audio_hash", how="semi")["recording"]
    # If another known recording now has this id, the clip was not recorded again.
    recorded_again = readable.join(links.filter("same"), left_on="audio_hash", right_on="hash", how="anti")["id"]
    left_out = left_out.filter(~SOURCE_HASH.is_in(in_source.implode()), ~whole_id.is_in(recorded_again.implode()))
    damaged = new.clips.drop_nulls("audio_fault")["id"]
    orphans = left_out.filter(is_gone | whole_id.is_in(damaged.implode()))
    is_there = [(build.folder / name).exists() for name in orphans["audio_filepath"]]
    return orphans.filter(pl.Series(is_there, dtype=pl.Boolean))


def _has_only_edits(build: StoredBuild, name: str) -> bool:
    if name not in build.manifests or hand_edits(build, name).is_empty():
        return False
    kept = kept_names(build.settings.output.keep)
    columns = MANIFEST | dict.fromkeys(kept, pl.String)
    rows = conform(read_manifest(build.folder / name), columns)
    clips = build.ledger.outcomes.filter(outcome="kept", split=build.manifests[name].split)
    written = manifest_rows(clips, pl.Series([build.policy.name] * clips.height), build.settings.output)
    written = written.with_columns(_as_read(written[column]) for column in kept)
    untouched = rows.join(written, on=[*_OTHER_KEYS, *kept], how="semi", nulls_equal=True)
    return rows.width == len(columns) and untouched["id"].n_unique() == rows.height


def _as_read(values: pl.Series) -> pl.Series:
    """`read_manifest` gives a kept number as the text that was written."""
    texts = (value if isinstance(value, str | None) else json.dumps(value) for value in values)
    return pl.Series(values.name, texts, pl.String)
