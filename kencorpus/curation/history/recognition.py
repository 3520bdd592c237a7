"""Works out which recordings of the history each row of a corpus is, by its sound, and only then by its id."""

import re
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import polars as pl

from kencorpus.curation.history.record import History, id_digests, speaker_digests
from kencorpus.ledgers.built import StoredBuild
from kencorpus.ledgers.schema import CLIPS, RECORDING, SOURCE_HASH, SPAN_SLACK_SECONDS, conform
from kencorpus.scanner import Fingerprints, Workspace
from kencorpus.scanner.copies import matches_elsewhere

# A row whose samples have this `hash` is the `same` sound as a `recording`, or else shares part of it.
# Adding `offset` to a time in the row gives the time in the recording. It is null where it is not known.
# A span `only_touches` another of its file if they barely overlap, as neighbouring turns of a conversation do.
_LINKS = {
    "hash": pl.String,
    "recording": pl.String,
    "same": pl.Boolean,
    "offset": pl.Float64,
    "only_touches": pl.Boolean,
}
_LOOKALIKES = {
    "id": pl.String,
    "split": pl.String,
    "text": pl.UInt64,
    "speaker": pl.UInt64,
    "length": pl.Float64,
    "held_out": pl.String,
}

_CODEC_PADDING_SECONDS = 0.15
_BUCKET_SECONDS = 30
_TOUCH_SECONDS = 0.5
_FOLDER_OF_BUILT_AUDIO = re.compile(r"(.*)[/\\](audio|audiofolder[/\\][^/\\]+)[/\\][0-9a-f]{2}[/\\]")
_NAME_OF_BUILT_AUDIO = r"[/\\]([0-9a-f]{32})\.(?:wav|flac)$"


@dataclass(frozen=True, eq=False)
class Recognition:
    """A history, and the source rows that are compared with it. No audio is compared until `links` is asked for."""

    history: History = field(default_factory=History)
    clips: pl.DataFrame = field(default_factory=lambda: pl.DataFrame(schema=CLIPS))
    workspace: Workspace = field(default_factory=Workspace)

    def of(self, history: History) -> "Recognition":
        """The same rows against another history. If that has the same recordings, no audio is compared again."""
        other = replace(self, history=history)
        if "links" in vars(self) and history.recordings["recording"].equals(self.history.recordings["recording"]):
            vars(other)["links"] = self.links
        return other

    @cached_property
    def links(self) -> pl.DataFrame:
        known = self.history.recordings.drop_nulls("recording")
        if known.is_empty():
            return pl.DataFrame(schema=_LINKS)
        rows = self.clips.filter(pl.col("parent_id").is_null()).drop_nulls("audio_hash")
        present = rows.join(known, left_on="audio_hash", right_on="recording", how="semi")
        absent = known.join(rows, left_on="recording", right_on="audio_hash", how="anti")
        found = _by_samples(rows, present)
        if absent.height:
            new = rows.join(present, on="audio_hash", how="anti")
            by_name = _by_name_in_a_build(new)
            unnamed = absent.join(by_name, on="recording", how="anti")
            by_sound = _with_rough_copies(self._by_sound(rows, unnamed), new, unnamed)
            by_id = _by_id(new.join(by_sound, left_on="audio_hash", right_on="hash", how="anti"), unnamed)
            spans = _in_their_earlier_files(rows, known, by_sound)
            found += [_by_place_in_a_file(rows, absent), by_name, by_sound, _by_place_in_a_file(spans, absent), by_id]
        links = pl.concat([conform(each, _LINKS).select(*_LINKS) for each in found]).with_columns(
            pl.col("only_touches").fill_null(False)
        )
        links = links.sort(~pl.col("same"), pl.col("offset").is_null(), maintain_order=True)
        return links.unique(["hash", "recording"], keep="first", maintain_order=True)

    @cached_property
    def entries(self) -> pl.DataFrame:
        """Each link, with every entry that the history has for its recording."""
        return self.links.join(self.history.recordings, on="recording")

    def positions(self, clips: pl.DataFrame) -> pl.DataFrame:
        """The `start` and `end` of each clip or piece in each `recording` that it is part of, its own included.

        It `is_whole` if it is all of that recording, and `is_exact` if it comes from the very same samples.
        """
        rows = clips.select("id", "parent_offset", "duration", hash=SOURCE_HASH).drop_nulls("hash")
        own = rows.select("hash").unique().with_columns(recording="hash", same=True, offset=0.0)
        others = self.links.filter(pl.col("hash") != pl.col("recording"))
        start = pl.col("offset") + pl.col("parent_offset").fill_null(0)
        return rows.join(pl.concat([own, others], how="diagonal"), on="hash", maintain_order="left").select(
            *("id", "recording", "same"),
            start=start,
            end=start + pl.col("duration"),
            is_whole=pl.col("same") & pl.col("parent_offset").is_null(),
            is_exact=pl.col("hash") == pl.col("recording"),
        )

    @property
    def lengths(self) -> pl.DataFrame:
        """The `_length` of each `recording` that the history knows."""
        return self.history.recordings.select("recording", _length="duration").unique("recording")

    def lookalikes(self, clips: pl.DataFrame) -> pl.DataFrame:
        """Rows that may be a `held_out` clip under another name and format, where it is too short to tell by sound.

        For each such clip that is absent, these are the rows with its transcript whose length is nearest to its own.
        If several speakers said that transcript, as with digits, only the rows of the clip's own speaker count.
        """
        held_out = self.history.recordings.drop_nulls(["held_out", "text", "duration"])
        absent = held_out.filter(pl.col("fingerprint").is_null())
        absent = absent.join(self.links.filter("same"), on="recording", how="anti")
        if absent.is_empty():
            return pl.DataFrame(schema=_LOOKALIKES)
        rows = clips.filter(pl.col("parent_id").is_null()).drop_nulls("audio_hash")
        trained = self.entries.filter("same", "was_kept", pl.col("held_out").is_null())
        rows = rows.join(trained, left_on="audio_hash", right_on="hash", how="anti")
        speakers = speaker_digests(rows["speaker"])
        rows = rows.select("id", "split", length="duration", text=id_digests(rows["raw_text"]), speaker=speakers)
        is_common = pl.col("text").is_in(_texts_of_several_speakers(self.history.recordings, rows).implode())
        deciding_speaker = pl.when(is_common).then("speaker").otherwise(0)
        rows, absent = (each.with_columns(deciding_speaker) for each in (rows, absent))
        nearest = absent.sort("duration").join_asof(
            rows.select("text", "speaker", "length").sort("length"),
            left_on="duration",
            right_on="length",
            by=["text", "speaker"],
            strategy="nearest",
            tolerance=_CODEC_PADDING_SECONDS,
            check_sortedness=False,
        )
        keys = ["text", "speaker", "length"]
        return rows.join(nearest.select(*keys, "held_out").unique(), on=keys).select(*_LOOKALIKES)

    def _by_sound(self, rows: pl.DataFrame, absent: pl.DataFrame) -> pl.DataFrame:
        wanted = absent.drop_nulls("fingerprint")
        names = set(wanted["recording"])
        kinds = set(wanted["fingerprint"])

        def fingerprints() -> Fingerprints:
            files = (file.read() for file in self.history.fingerprints if file.kind in kinds)
            return Fingerprints.of({name: each for file in files for name, each in file.named(names).items()})

        if not names:
            return pl.DataFrame(schema=_LINKS)
        return matches_elsewhere(rows, names, fingerprints, self.workspace).rename({"other": "recording"})


def is_same_cut(start: str, end: str, other_start: str, other_end: str) -> pl.Expr:
    """Each argument names a column of seconds."""
    gaps = (pl.col(start) - pl.col(other_start), pl.col(end) - pl.col(other_end))
    return pl.max_horizontal(gap.abs() for gap in gaps) <= SPAN_SLACK_SECONDS


def builds_behind(clips: pl.DataFrame) -> list[StoredBuild]:
    """The builds in whose folders these rows' audio lies."""
    files = clips["audio_file"].filter(clips["audio_file"].str.contains(_NAME_OF_BUILT_AUDIO))
    folders = (_FOLDER_OF_BUILT_AUDIO.fullmatch(folder) for folder in files.str.replace(r"[^/\\]*$", "").unique())
    found = map(StoredBuild.find, sorted({Path(match[1]) for match in folders if match}))
    return [build for build in found if build and build.has_ledger]


def origins_in_builds(rows: pl.DataFrame) -> pl.DataFrame:
    """For each row whose file lies in a build: its `id` and `hash`, and the `recording` that the file was made from."""
    made = [pl.DataFrame(schema={"name": pl.String, "recording": pl.String, "parent_offset": pl.Float64})]
    for build in builds_behind(rows):
        clips = build.clip_columns("audio_hash", "parent_hash", "parent_offset")
        made.append(clips.select(name="audio_hash", recording=SOURCE_HASH, parent_offset="parent_offset"))
    names = rows.select(
        "id", "span_start", hash="audio_hash", name=pl.col("audio_file").str.extract(_NAME_OF_BUILT_AUDIO)
    )
    return names.join(pl.concat(made).unique("name"), on="name")


def _texts_of_several_speakers(known: pl.DataFrame, rows: pl.DataFrame) -> pl.Series:
    """The transcripts that several speakers of the history said, if every clip of them has a speaker id."""
    shared = known.filter(pl.col("speaker").n_unique().over("text") > 1)
    nameless = pl.concat([each.filter(pl.col("speaker").is_null()).select("text") for each in (known, rows)])
    return shared.join(nameless, on="text", how="anti")["text"].unique()


def _by_samples(rows: pl.DataFrame, present: pl.DataFrame) -> list[pl.DataFrame]:
    """Recordings that are still in the corpus. The scan has already found their copies."""
    sounds = present.select(sound_id=RECORDING, recording="audio_hash")
    copies = rows.select("sound_id", hash="audio_hash").join(sounds, on="sound_id")
    parts = rows.select("sound_overlaps", hash="audio_hash").drop_nulls().explode("sound_overlaps")
    return [
        present.select(hash="audio_hash", recording="audio_hash").with_columns(same=True, offset=0.0),
        copies.with_columns(same=True, offset=0.0),
        parts.unnest("sound_overlaps").join(sounds, on="sound_id").with_columns(same=False, offset=None),
    ]


def _by_place_in_a_file(rows: pl.DataFrame, absent: pl.DataFrame) -> pl.DataFrame:
    """Other spans of one long recording. They are paired by half-minutes, as a file may have thousands."""
    start = pl.col("start")
    end = start + pl.col("duration")
    buckets = pl.int_ranges((start // _BUCKET_SECONDS).cast(pl.Int64), (end // _BUCKET_SECONDS).cast(pl.Int64) + 1)
    now = rows.select("duration", hash="audio_hash", file=pl.coalesce("whole_hash", "audio_hash"), start="span_start")
    then = absent.select("recording", "duration", "start", file=pl.coalesce("file", "recording"))
    now, then = (
        one.join(other, on="file", how="semi").with_columns(start.fill_null(0)).with_columns(end=end, bucket=buckets)
        for one, other in ((now, then), (then, now))
    )
    pairs = now.explode("bucket").join(then.explode("bucket"), on=["file", "bucket"])
    shared = pl.min_horizontal("end", "end_right") - pl.max_horizontal("start", "start_right")
    offset = start - pl.col("start_right")
    is_same = is_same_cut("start", "end", "start_right", "end_right")
    return pairs.filter(shared > SPAN_SLACK_SECONDS).with_columns(
        same=is_same, offset=offset, only_touches=~is_same & (shared < _TOUCH_SECONDS)
    )


def _with_rough_copies(by_sound: pl.DataFrame, new: pl.DataFrame, absent: pl.DataFrame) -> pl.DataFrame:
    """A codec can change one stretch as much as another word would. Then the text and the length must agree too."""
    pairs = by_sound.filter(~pl.col("same"), pl.col("offset").abs() <= _CODEC_PADDING_SECONDS)
    pairs = pairs.join(new.select("raw_text", "duration", hash="audio_hash"), on="hash").join(absent, on="recording")
    has_its_length = (pl.col("duration") - pl.col("duration_right")).abs() <= _CODEC_PADDING_SECONDS
    copies = pairs.filter(has_its_length, pl.col("text") == id_digests(pairs["raw_text"]))
    is_copy = pl.struct("hash", "recording").is_in(copies.select("hash", "recording").to_struct().implode())
    return by_sound.with_columns(same=pl.col("same") | is_copy)


def _in_their_earlier_files(rows: pl.DataFrame, known: pl.DataFrame, by_sound: pl.DataFrame) -> pl.DataFrame:
    """The spans of a long recording that was saved in another format, with the hash that it had before.

    Two files are one recording if most of the earlier one's spans are found at the same times in the later one.
    """
    spans = rows.drop_nulls("whole_hash")
    earlier = known.drop_nulls(["file", "fingerprint"]).join(spans, left_on="file", right_on="whole_hash", how="anti")
    earlier = earlier.select("recording", "file", "start", spans=pl.col("recording").n_unique().over("file"))
    pairs = by_sound.join(spans, left_on="hash", right_on="audio_hash").join(earlier, on="recording")
    shift = pl.col("start") + pl.col("offset") - pl.col("span_start")
    files = pairs.filter(shift.abs() <= _CODEC_PADDING_SECONDS).unique(["whole_hash", "file", "recording"])
    files = files.group_by("whole_hash", "file", "spans").len().filter(2 * pl.col("len") >= pl.col("spans"))
    return spans.join(files, on="whole_hash").with_columns(whole_hash="file")


def _by_name_in_a_build(rows: pl.DataFrame) -> pl.DataFrame:
    """A build's files have other samples than their sources, but its clip table says what each was made from."""
    starts = pl.col("parent_offset", "span_start")
    return origins_in_builds(rows).with_columns(
        same=pl.all_horizontal(starts.is_null()), offset=pl.sum_horizontal(starts)
    )


def _by_id(rows: pl.DataFrame, absent: pl.DataFrame) -> pl.DataFrame:
    """Used only where sounds cannot be compared, as for a very short clip that was saved in another format."""
    now = rows.select(id_digests(rows["id"]), "duration", "sound_id", hash="audio_hash")
    pairs = now.join(absent, on="id").filter(
        pl.col("sound_id").is_null() | pl.col("fingerprint").is_null(),
        ((pl.col("duration") - pl.col("duration_right")).abs() <= _CODEC_PADDING_SECONDS).fill_null(True),
    )
    return pairs.with_columns(same=True, offset=0.0)
