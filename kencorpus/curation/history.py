"""Where earlier builds put each speaker and recording, so that a test set stays a test set."""

from dataclasses import dataclass, field

import polars as pl

from kencorpus.base.files import PathLike, user_path
from kencorpus.errors import InputError, counted, name_some
from kencorpus.ledgers import Ledger
from kencorpus.ledgers.built import SPLITS_FILE, StoredBuild
from kencorpus.ledgers.schema import RECORDING, SOURCE_HASH, TRAIN, held_out_rank
from kencorpus.ledgers.settings import Draw
from kencorpus.ledgers.traits import speaker_keys
from kencorpus.reports import Finding

RESPLIT = "resplit"
MOVED_SPLITS = "moved_splits"
UNDRAWN_FILE = "source_splits.parquet"  # in a recipe, splits that were kept and never drawn


# Of source rows. `speaker` is a key, and `reason` says why it was dropped, if it was.
_COLUMNS = dict.fromkeys(("id", "speaker", "recording", "split", "reason"), pl.String)
_IS_USABLE = pl.col("reason").is_null() | (pl.col("reason") == "not_sampled")


@dataclass(frozen=True, eq=False)
class KnownSplits:
    table: pl.DataFrame = field(default_factory=lambda: pl.DataFrame(schema=_COLUMNS))
    draw: Draw | None = None  # None if the splits were the source's own

    @classmethod
    def of(cls, ledger: Ledger, draw: Draw | None) -> "KnownSplits":
        # A row with no audio or no transcript was never dealt, and is new once it has them.
        is_whole = pl.col("audio_hash").is_not_null() & pl.col("reason").ne_missing("empty_transcription")
        rows = ledger.qualified.outcomes.filter(pl.col("parent_id").is_null(), is_whole)
        table = rows.select("id", speaker_keys(rows["speaker"]), "split", "reason", recording="audio_hash")
        # Corpora that were drawn apart and then joined have only their moves to show for it.
        if draw is None and ledger.table.filter(action="move", reason=RESPLIT).height:
            draw = Draw()
        # A source's rows may be out just because they were in the wrong split.
        in_place = _IS_USABLE | (draw is not None)
        return cls(table.filter(in_place).select(*_COLUMNS), draw)

    @classmethod
    def read(cls, source: PathLike) -> "KnownSplits":
        """From a build of any version, or from the file in which one stores its drawn splits."""
        path = user_path(source)
        file = path / SPLITS_FILE if path.is_dir() else path
        build = StoredBuild.find(file.parent)
        draw = build.settings.resplit if build else None
        if file.is_file():
            try:
                table = pl.read_parquet(file, columns=list(_COLUMNS), glob=False)
            except pl.exceptions.PolarsError as error:
                raise InputError(f"{file} is not the {SPLITS_FILE} of a build, or is damaged.") from error
            return cls(table, None if file.name == UNDRAWN_FILE else draw or Draw())
        if not (build and build.is_complete and path.is_dir()):
            raise InputError(f"{source} has no splits to keep. Name the OUT of a finished build, or its {SPLITS_FILE}.")
        return cls.of(build.ledger, draw)

    @classmethod
    def at(cls, out: PathLike, *, redraw: bool = False) -> "KnownSplits":
        """Of the build that a new one would replace. Only a source's own splits can be had again if these are lost."""
        has_file = (user_path(out) / SPLITS_FILE).is_file()
        build = StoredBuild.find(out)
        try:
            return cls.read(out) if has_file or (build and build.is_complete) else cls()
        except InputError as error:
            if has_file:
                raise InputError(f"{error} Delete it: the ledger still has the splits of the last build.") from error
            if redraw or not (build and build.settings.resplit):
                return cls()
            raise InputError(
                f"The splits of {out} cannot be kept, as its ledger is missing or damaged. Restore it, or pass "
                "--redraw, after which earlier scores cannot be compared."
            ) from error

    def then(self, older: "KnownSplits") -> "KnownSplits":
        """With what `older` knows of other speakers and recordings. One that held nothing out has nothing to keep."""
        if (older.table["split"] == TRAIN).all():
            return self
        unknown = older.table.filter(~self._has("speaker"), ~self._has("recording"))
        return KnownSplits(pl.concat([self.table, unknown]), self.draw or older.draw)

    def homes(self, rows: pl.DataFrame) -> pl.Series:
        """The split that each row had, by its speaker, or else its recording or a copy of that. Null for a new one.

        A new one that shares part of its sound with a training clip is in train, as earlier models have heard it.
        """
        keys = _keys(rows)
        # With no speaker to go by, an id stands for a recording that has since been saved in another form.
        gone = self.table.filter(pl.col("speaker").is_null()).join(keys, on="recording", how="anti")
        by_id = pl.when(pl.col("speaker").is_null()).then(_home("id", gone))
        by_speaker = _home("speaker", self._settled_speakers)
        by_recording = _home("recording", self.table)
        sounds = keys.select("sound", split=by_recording).drop_nulls()
        by_copy = _home("sound", sounds)
        by_overlap = pl.when(_overlaps_any(rows, sounds.filter(split=TRAIN)["sound"])).then(pl.lit(TRAIN))
        # A copy that was dropped from train stays there, and cannot take the held-out one's place.
        by_row = _home("id", self.table.join(keys, on=["id", "recording"], how="semi"))
        return keys.select(pl.coalesce(by_speaker, by_row, by_recording, by_copy, by_id, by_overlap)).to_series()

    def earlier_held_out_split(self, rows: pl.DataFrame) -> pl.Series:
        """For a source's own splits: the more held-out split of a speaker or recording that is no longer there."""
        keys = _keys(rows)
        speakers = self._settled_speakers.join(keys, on=["speaker", "split"], how="anti")
        recordings = self.table.join(keys, on=["recording", "split"], how="anti")
        home = pl.coalesce(_home("speaker", speakers), _home("recording", recordings))
        is_higher = held_out_rank(home.fill_null(TRAIN)) > held_out_rank(pl.col("split"))
        return keys.select(pl.when(is_higher).then(home)).to_series()

    def sentence_homes(self, rows: pl.DataFrame) -> pl.Series:
        """The split to which an earlier build gave each row's sentence, if it left it in only one."""
        holders = self.table.filter(pl.col("reason").ne_missing("text_overlap"))
        held = rows.select("text", "split", recording=SOURCE_HASH).join(holders, on=["recording", "split"], how="semi")
        return rows.select(_home("text", held.filter(pl.col("split").n_unique().over("text") == 1))).to_series()

    def moves(self, kept: pl.DataFrame) -> list[Finding]:
        """Tells of the rows that were in one split and are now in another."""
        rows = _keys(kept).with_columns(id=kept["id"])
        were_kept = KnownSplits(self.table.filter(_IS_USABLE))
        was = pl.coalesce(_home("recording", were_kept.table), _home("speaker", were_kept._settled_speakers))
        moved = rows.select("id", was=was, now="split").filter(pl.col("was") != pl.col("now"))
        if moved.is_empty():
            return []
        ways = moved.group_by("was", "now").len().sort(-held_out_rank(pl.col("was")), "was", "now")
        told = name_some((f"{count:,} from {was} to {now}" for was, now, count in ways.iter_rows()), 12)
        message = f"Since the earlier build, {counted(moved.height, 'row')} changed split: {told}."
        remedy = "Scores on the two cannot be compared. Never score a model trained on one with the other's test set."
        return [Finding(MOVED_SPLITS, "warning", moved.height, message, remedy, moved)]

    @property
    def _settled_speakers(self) -> pl.DataFrame:
        places = self.table.select("speaker", "split").drop_nulls().unique()
        return places.filter(pl.col("speaker").is_unique())

    def _has(self, key: str) -> pl.Expr:
        return pl.col(key).is_in(self.table[key].drop_nulls().implode()).fill_null(False)


def _keys(rows: pl.DataFrame) -> pl.DataFrame:
    whole = pl.coalesce("parent_id", "id")
    return rows.select(speaker_keys(rows["speaker"]), "split", id=whole, recording=SOURCE_HASH, sound=RECORDING)


def _overlaps_any(rows: pl.DataFrame, sounds: pl.Series) -> pl.Series:
    parts = rows.select("sound_overlaps").with_row_index("row").drop_nulls().explode("sound_overlaps")
    found = parts.filter(pl.col("sound_overlaps").struct.field("sound_id").is_in(sounds.implode()))
    return pl.int_range(rows.height, dtype=pl.UInt32, eager=True).is_in(found["row"].implode())


def _home(key: str, places: pl.DataFrame) -> pl.Expr:
    """The most held-out split that `places` has for each value of a column."""
    best = places.drop_nulls(key).sort(-held_out_rank(pl.col("split")), "split").unique(key, keep="first")
    return pl.col(key).replace_strict(best[key], best["split"], default=None, return_dtype=pl.String)
