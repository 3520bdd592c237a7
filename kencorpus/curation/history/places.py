"""Where the history puts each row, and which rows it keeps out of train or out of a frozen test set."""

import polars as pl

from kencorpus.curation.history.recognition import Recognition
from kencorpus.curation.history.record import id_digests, speaker_digests
from kencorpus.errors import counted, name_some
from kencorpus.ledgers import decide
from kencorpus.ledgers.schema import SOURCE_HASH, TEST, TRAIN, held_out_rank
from kencorpus.reports import Finding

MOVED_SPLITS = "moved_splits"


def earlier_places(rows: pl.DataFrame, recognition: Recognition) -> pl.DataFrame:
    """For each row in order, what the history says of its split. Each column is null where it says nothing.

    - `held_out`: its sound was held out there. It is train for a row that was a training copy of such a sound.
    - `is_known`, `is_own`: the history knows its sound; it knows this very row.
    - `drawn`, `placed`: a draw put it there; a draw or the source did.
    - `overlap`: the most held-out split of any recording that it shares part of its sound with.
    - `of_speaker`: the most held-out split that its speaker id was ever in.
    """
    entries = recognition.entries
    keys = _keys(rows)
    own = _best_entries(keys, entries)
    ever = most_held_out(entries.filter("same").select("hash", split="held_out"), "hash", "ever")
    placed = pl.coalesce("held_out", pl.when("is_placed").then("split"))
    overlaps = most_held_out(entries.filter(~pl.col("same")).select("hash", split=placed), "hash", "overlap")
    history = recognition.history
    speakers = pl.concat([history.speakers, history.respelled_speakers(rows["speaker"])])
    speakers = most_held_out(speakers, "speaker", "of_speaker")
    for table, key in ((own, "row"), (ever, "hash"), (overlaps, "hash"), (speakers, "speaker")):
        keys = keys.join(table, on=key, how="left", maintain_order="left")
    keeps_its_last_split = pl.col("is_own") | (pl.col("split") != TRAIN)
    return keys.select(
        "overlap",
        "of_speaker",
        pl.col("is_own").fill_null(False),
        is_known=pl.col("is_own").is_not_null(),
        held_out=pl.when(pl.col("ever").is_not_null()).then(
            pl.when(keeps_its_last_split).then("split").otherwise("ever")
        ),
        drawn=pl.when("is_placed", "is_drawn").then("split"),
        placed=pl.when("is_placed").then("split"),
    )


def sentence_homes(rows: pl.DataFrame, recognition: Recognition) -> pl.Series:
    """The split to which an earlier build gave each row's sentence, if it left it in only one."""
    holders = recognition.entries.filter("same", "is_placed", ~pl.col("lost_sentence"))
    held = rows.select("text", "split", hash=SOURCE_HASH).join(holders, on=["hash", "split"], how="semi")
    homes = held.select("text", "split").unique().filter(pl.col("text").is_unique())
    return rows.select("text").join(homes, on="text", how="left", maintain_order="left")["split"]


def drops_by_history(kept: pl.DataFrame, recognition: Recognition) -> list[pl.DataFrame]:
    """Drops training rows whose audio was held out before, and test rows that a frozen test set does not have."""
    entries = recognition.entries
    held = most_held_out(entries.select("hash", split="held_out"), "hash", "was")
    leaks = kept.filter(split=TRAIN).join(held, left_on=SOURCE_HASH, right_on="hash", maintain_order="left")
    drops = [decide(leaks, "drop", "held_out_before", detail=pl.format("an earlier build had its audio in {}", "was"))]
    if recognition.history.is_frozen:
        is_frozen = SOURCE_HASH.is_in(entries.filter("same", "is_frozen")["hash"].implode())
        drops.append(decide(kept.filter(~is_frozen, split=TEST), "drop", "test_frozen"))
    return drops


def drops_of_lookalikes(clips: pl.DataFrame, recognition: Recognition) -> pl.DataFrame:
    """Drops training rows that may be a short held-out clip, unless a held-out row is just as much like that clip."""
    rows = recognition.lookalikes(clips).filter((pl.col("split") == TRAIN).all().over("text", "speaker", "length"))
    rows = most_held_out(rows.select("id", split="held_out"), "id", "was").sort("id")
    detail = "it may be a clip that an earlier build had in {}: it has the same transcript and about the same length"
    return decide(rows, "drop", "held_out_before", detail=pl.format(detail, "was"))


def moved_rows(kept: pl.DataFrame, recognition: Recognition) -> list[Finding]:
    """Reports the rows that are in another split than in the earlier build."""
    entries = recognition.entries.filter("was_kept")
    pairs = kept.select("id", now="split", hash=SOURCE_HASH).join(entries.select("hash", "split"), on="hash")
    kept = kept.join(pairs.filter(pl.col("now") != pl.col("split")), on="id", how="semi", maintain_order="left")
    was = _best_entries(_keys(kept), entries).select("row", was="split")
    rows = kept.select("id", now="split").with_row_index("row").join(was, on="row", maintain_order="left")
    moved = rows.filter(pl.col("was") != pl.col("now")).select("id", "was", "now")
    # Splitting a corpus that was all in train for the first time moves rows, but nothing could be scored before.
    if moved.is_empty() or (recognition.history.recordings["split"] == TRAIN).all():
        return []
    ways = moved.group_by("was", "now").len().sort(-held_out_rank(pl.col("was")), "was", "now")
    listed = name_some((f"{count:,} from {was} to {now}" for was, now, count in ways.iter_rows()), 12)
    message = (
        f"Since the earlier build, {counted(moved.height, 'row')} changed split: {listed}. Scores from the two builds "
        "cannot be compared. Do not score a model that was trained on one build on the test set of the other."
    )
    remedy = "To see the split and the ledger entries of such a clip, run `kencorpus why OUT CLIP_ID`."
    return [Finding(MOVED_SPLITS, "warning", moved.height, message, remedy, moved)]


def most_held_out(table: pl.DataFrame, key: str, name: str) -> pl.DataFrame:
    """Each value of `key`, with the most held-out of its values of `split` as the column `name`."""
    places = table.select(key, "split").drop_nulls().sort(-held_out_rank(pl.col("split")), "split")
    return places.unique(key, keep="first").rename({"split": name})


def _keys(rows: pl.DataFrame) -> pl.DataFrame:
    ids = id_digests(rows.select(pl.coalesce("parent_id", "id").alias("id")).to_series())
    return rows.select(ids, speaker_digests(rows["speaker"]), hash=SOURCE_HASH).with_row_index("row")


def _best_entries(keys: pl.DataFrame, entries: pl.DataFrame) -> pl.DataFrame:
    """Where one sound had several rows, each row gets the entry that is most like it, and else the most held-out."""
    pairs = keys.join(entries.filter("same"), on="hash")
    is_exact = pl.col("hash") == pl.col("recording")
    has_its_id = pl.col("id") == pl.col("id_right")
    has_its_speaker = (pl.col("speaker") == pl.col("speaker_right")).fill_null(False)
    # A copy is known as one only by its own samples, so that a test clip that takes its name is still held out.
    pairs = pairs.with_columns(is_own=is_exact & (has_its_id | has_its_speaker))
    order = (
        ~(is_exact & has_its_id),
        ~pl.col("is_own"),
        -held_out_rank(pl.col("split")),
        ~pl.col("is_placed"),
        "split",
    )
    return pairs.sort(*order).unique("row", keep="first").select("row", "split", "is_own", "is_placed", "is_drawn")
