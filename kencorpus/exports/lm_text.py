"""`lm_text`: text for a language model, under a build's label policy and without its held-out sentences."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import polars as pl
from rich.console import Group

from kencorpus.base.files import PathLike, user_path
from kencorpus.base.outputs import writing_output
from kencorpus.base.progress import progress
from kencorpus.errors import InputError, counted, name_some
from kencorpus.exports.sentence_index import FEWEST_LETTERS_INSIDE, SentenceIndex
from kencorpus.languages import language_name, name_for_code
from kencorpus.ledgers.built import StoredBuild
from kencorpus.ledgers.policies import Policies, PolicySpec
from kencorpus.ledgers.schema import LANGUAGE, MANIFEST, TRAIN, conform
from kencorpus.normalizers import Policy
from kencorpus.reports.terminal import Printable, frame_table, plain
from kencorpus.sources.inference.texts import plain_texts
from kencorpus.sources.tables.tabular import read_manifest
from kencorpus.sources.without_audio import text_batches

# A training row that was dropped for one of these reasons contains held-out speech.
_HELD_OUT_REASONS = ("held_out_before", "test_frozen")
_SENTENCE = r"[^.?!\n]+"


@dataclass(frozen=True, eq=False, repr=False)
class LmText(Printable):
    """What `lm_text` wrote to `path`.

    `sources` has one row for the training labels, and one for each file. Its columns count the `lines` that were read,
    those that the policy `rejected`, those that were removed as `held_out`, and those that were `written`.
    """

    path: Path
    policy: str
    held_out_clips: int
    sources: pl.DataFrame

    @property
    def removed(self) -> int:
        """How many lines were removed because they contain a held-out sentence."""
        return int(self.sources["held_out"].sum())

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        about = {"policy": self.policy, "held_out_clips": self.held_out_clips, "removed": self.removed}
        return {"format_version": 1, "path": str(self.path), **about, "sources": self.sources.to_dicts()}

    def __rich__(self) -> Group:
        removed = (
            f"Compared the lines with the transcripts of {counted(self.held_out_clips, 'held-out clip')}, "
            f"and removed {counted(self.removed, 'line')} that matched.\n"
            f"A transcript with fewer than {FEWEST_LETTERS_INSIDE} letters matches only a whole line, "
            "because it may be a common phrase."
        )
        if not self.held_out_clips:
            removed = "This build has no validation or test clips, so no test sentences were removed from the text."
        written = counted(int(self.sources["written"].sum()), "line")
        wrote = f"Wrote {written} to {self.path}, normalized with the policy {self.policy}."
        return Group(frame_table(self.sources), "", plain(removed), plain(wrote, "bold"))


def lm_text(
    build: PathLike,
    texts: PathLike | Sequence[PathLike] = (),
    *,
    out: PathLike,
    language: str | None = None,
    column: str | None = None,
    policy: PolicySpec | None = None,
) -> LmText:
    """Write text for a language model: the training labels and your own text files, without held-out sentences.

    Args:
        build: The folder of a build, from any release.
        texts: Text files with one sentence on each line, or tables with a text column.
        out: The file to write. It gets one sentence on each line.
        language: The language to write. It is required if you give `texts` and the build has several languages.
        column: The name of the text column in the tables.
        policy: The build's own policy. It is needed only if that policy runs Python code, or its file is missing.
    """
    paths = list(map(user_path, [texts] if isinstance(texts, str | os.PathLike) else texts))
    if absent := [path for path in paths if not path.is_file()]:
        raise InputError(f"{absent[0]} is not a file. Give text files that have one sentence on each line.")
    stored = StoredBuild.read(build)
    if not stored.is_complete:
        raise InputError(f"The build in {build} was refused, so it has no splits. Its report.html explains why.")
    policies = _policies(stored, policy)
    languages = _languages(stored, language, has_texts=bool(paths))
    with writing_output(out) as file:
        held_out_clips, sentences = _held_out_sentences(stored, policies)
        sounds = {old: new for name in languages for old, new in policies.facts(name).sound_replacements.items()}
        index = SentenceIndex(sentences, sounds)
        train = _manifest_rows(stored, in_train=True).filter(LANGUAGE.is_in(languages) | (language is None))
        counts = [{"source": TRAIN, **_write([train["text"]], index, file)}]
        for path in paths:
            labels = _labels(path, column, policies.of(languages[0]))
            counts.append({"source": str(path), **_write(labels, index, file)})
    name = " + ".join(dict.fromkeys(policies.of(name).name for name in languages))
    return LmText(user_path(out), name, held_out_clips, pl.DataFrame(counts))


def _write(batches: Iterable[pl.Series], index: SentenceIndex, file: BinaryIO) -> dict[str, int]:
    """Write the labels that are neither null nor held out, and count what became of all of them."""
    lines = rejected = written = 0

    def accepted() -> Iterator[pl.Series]:
        nonlocal lines, rejected
        for labels in batches:
            lines += len(labels)
            rejected += labels.null_count()
            yield labels.drop_nulls()

    for clean in index.without_them(accepted()):
        file.write((clean.str.replace_all(r"[\n\r]", " ") + "\n").str.join("").item().encode())
        written += len(clean)
    return {"lines": lines, "rejected": rejected, "held_out": lines - rejected - written, "written": written}


def _policies(build: StoredBuild, given: PolicySpec | None) -> Policies:
    stored = build.stored_policies
    policies = build.policies_for_rebuild(pl.Series(list(stored)), given)
    if others := [own.name for name, own in stored.items() if policies.of(name).fingerprint != own.fingerprint]:
        raise InputError(
            f"This build uses the policy {others[0]}, and the text for its language model must use the same one. "
            "Give that policy, or leave out --policy."
        )
    return policies


def _languages(build: StoredBuild, asked: str | None, has_texts: bool) -> list[str]:
    present = list(build.stored_policies)
    if asked is None and has_texts and len(present) > 1:
        raise InputError(
            f"This build has several languages: {name_some(present, 10)}. "
            "Add --language to say which one your text is in."
        )
    if asked is None:
        return present
    if chosen := [name for name in present if name_for_code(name) == name_for_code(language_name(asked))]:
        return chosen
    raise InputError(f"This build has no clips in {asked}. Its languages are: {name_some(present, 10)}.")


def _manifest_rows(build: StoredBuild, in_train: bool) -> pl.DataFrame:
    """Read from the manifests, so that edits made by hand are included."""
    names = [name for name, about in build.manifests.items() if (about.split == TRAIN) == in_train]
    frames = [conform(read_manifest(build.folder / name), MANIFEST).select("text", "language") for name in names]
    return pl.concat([pl.DataFrame(schema={"text": pl.String, "language": pl.String}), *frames])


def _held_out_sentences(build: StoredBuild, policies: Policies) -> tuple[int, pl.Series]:
    """The number of held-out clips, and every form of their texts. Dropped clips and those that were cut count too."""
    clips = build.clip_columns("id", "split", "language", "text", "raw_text")
    entries = build.entries((pl.col("action") == "drop") | (pl.col("reason") == "review"))
    dropped = entries.filter(pl.col("reason").is_in(_HELD_OUT_REASONS))["id"]
    clips = clips.filter((pl.col("split") != TRAIN) | pl.col("id").is_in(dropped.implode()))
    corrected = clips.join(entries.filter(action="edit"), on="id").select("language", text="before")
    manifests = _manifest_rows(build, in_train=False).select("language", "text")
    raw = pl.concat([clips.select("language", text="raw_text"), corrected, manifests]).drop_nulls("text").unique()
    # A transcript may have several sentences, and each may be a separate line in the user's text.
    parts = raw.with_columns(pl.col("text").str.extract_all(_SENTENCE)).filter(pl.col("text").list.len() > 1)
    raw = pl.concat([raw, parts.explode("text")])
    # The user's text may have an undamaged copy of a transcript that the policy rejects.
    relabelled = policies.label(raw["text"], raw["language"])["text"].fill_null(raw["text"])
    labels = pl.concat([clips["text"], manifests["text"], relabelled])
    return clips.height, labels.drop_nulls().unique()


def _labels(path: Path, column: str | None, policy: Policy) -> Iterator[pl.Series]:
    """Each line's label, or null if the policy rejects it."""
    with progress(f"Reading {path.name}", 1) as advance:
        for texts, share in text_batches(path, column):
            yield policy(texts.replace(plain_texts(texts)))
            advance(share)
