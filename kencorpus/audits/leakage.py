"""What splits share: speakers, recordings, sentences, and rows that the source held out.

Each check takes a plain table with `id`, `split` and the columns that it names.
"""

import polars as pl

from kencorpus.audio.decoding import LFS_NOTE
from kencorpus.audits.recordings import held_out_elsewhere, what_was_compared
from kencorpus.audits.remedies import NEW_SPLITS_COST, for_shared_sentences, for_shared_speakers
from kencorpus.audits.verdicts import judged, tally, unchecked
from kencorpus.errors import counted, name_some
from kencorpus.reports import Finding
from kencorpus.schema import CLIPS, TEST, TRAIN, conform, held_out_rank, in_split_order
from kencorpus.tables.splits import split_name

_LEAST_LIFT_OF_A_DRAW = 0.5
_SPLIT_ORDER = (held_out_rank(pl.col("split")), "split")


def speaker_overlap(clips: pl.DataFrame) -> Finding:
    """Counts the values of `speaker` that are in more than one split. It passes only if every row has one."""
    clips = conform(clips, {"speaker": pl.String})
    places = clips.select("speaker", "split").drop_nulls("speaker").group_by("speaker", "split").len("clips")
    shared = places.filter(pl.col("speaker").is_duplicated()).sort("speaker", *_SPLIT_ORDER)
    speakers, unknown = shared["speaker"].unique(maintain_order=True), clips["speaker"].null_count()
    if speakers.is_empty() and (unknown or clips.is_empty()):
        others = " The ids that are given are each in one split." if places.height else ""
        why = f"No speaker id on {counted(unknown, 'clip')}, so the splits may share voices.{others}"
        return unchecked("speaker_overlap", why, "Add a speaker column, or name yours with --column speaker=NAME.")
    ways = for_shared_speakers(clips) if len(speakers) else {}
    return judged(
        "speaker_overlap",
        len(speakers),
        shared,
        found=f"{counted(len(speakers), 'speaker')} in more than one split: {name_some(speakers, 3)}.",
        remedy=" ".join(["Scores would be too good.", *(f"{way} {cost}." for way, cost in ways.items())]),
        clear="No speaker id is in two splits. Voices were not compared.",
        status="failed",
    )


def audio_overlap(clips: pl.DataFrame) -> Finding:
    """Counts the recordings that are, whole or in part, in more than one split."""
    rows = conform(clips.select(name for name in clips.columns if name in CLIPS), CLIPS)
    shared = held_out_elsewhere(rows)
    unheard = rows.select(is_unheard().sum()).item()
    if shared.is_empty() and (unheard or rows.is_empty()):
        why = f"No path is in two splits, but {counted(unheard, 'clip')} had no audio here to compare."
        return unchecked("audio_overlap", why, "Audit it where the audio is.")
    count = shared["other_row"].n_unique()
    both = pl.concat([shared.select("other_row", row="other_row").unique(), shared.drop("id")], how="diagonal")
    evidence = rows.select("id", "split", "source_file").with_row_index("row").join(both, on="row")
    evidence = evidence.with_columns(recording=pl.col("row").min().over("other_row").rank("dense"))
    return judged(
        "audio_overlap",
        count,
        evidence.sort("recording", *_SPLIT_ORDER, "row").select("recording", "id", "split", "source_file", "overlap"),
        found=f"{counted(count, 'recording')} in more than one split.",
        remedy="A build keeps it only in the most held-out split.",
        clear=f"No recording was found in two splits. {what_was_compared(rows)}",
        status="failed",
    )


def is_unheard() -> pl.Expr:
    """Rows whose recording may well exist, but not here."""
    elsewhere = pl.col("audio_file").is_null() | (pl.col("audio_note") == LFS_NOTE)
    is_missing = (pl.col("audio_fault") == "missing_audio") & elsewhere
    return pl.col("audio_hash").is_null() & (pl.col("audio_fault").is_null() | is_missing).fill_null(False)


def _in_several_splits(column: str) -> pl.Expr:
    once_a_split = pl.col(column).filter(pl.struct(column, "split").is_first_distinct())
    return pl.col(column).is_in(once_a_split.filter(once_a_split.is_duplicated()).implode())


def text_overlap(clips: pl.DataFrame) -> Finding:
    """Counts the distinct held-out values of `text` that are also in train, or else in the least held-out split."""
    rows = clips.select("id", "split", "text").filter(pl.col("text") != "")
    if rows.is_empty():
        return unchecked("text_overlap", "No clip has a label.")
    train = in_split_order(rows["split"])[0]
    held_out = rows.filter(pl.col("split") != train)
    in_train = rows.filter(pl.col("split") == train).group_by("text").len(f"clips in {train}")
    shared = held_out.join(in_train, on="text", maintain_order="left")
    count = shared["text"].n_unique()
    return judged(
        "text_overlap",
        count,
        shared,
        found=(
            f"{counted(count, 'held-out label')} also in {train}, "
            f"on {shared.height:,} of {counted(held_out.height, 'held-out clip')}."
        ),
        remedy=f"A model can learn these by heart. {for_shared_sentences(rows)}" if count else "",
        clear=f"No held-out label is in {train}.",
    )


def held_out_text_overlap(clips: pl.DataFrame) -> Finding:
    """Counts the distinct values of `text` that two held-out splits share."""
    held_out = pl.col("split").is_in(in_split_order(clips["split"])[1:])
    rows = clips.select("id", "split", "text").filter(held_out, pl.col("text") != "")
    shared = rows.filter(_in_several_splits("text")).sort("text", *_SPLIT_ORDER, maintain_order=True)
    count = shared["text"].n_unique()
    return judged(
        "held_out_text_overlap",
        count,
        shared,
        found=f"{counted(count, 'label')} in more than one held-out split.",
        remedy=(
            "Choosing a model on one then favours it on the other. "
            f"--resplit --disjoint-prompts drops such readings, and {NEW_SPLITS_COST}."
        ),
        clear="The held-out splits share no label.",
    )


def source_split_leak(clips: pl.DataFrame) -> Finding:
    """Counts the rows in a less held-out `split` than their `source_split`, unless the splits were drawn afresh."""
    names = {name: split_name(name) for name in clips["source_split"].drop_nulls().unique()}
    if not names:
        return unchecked("source_split_leak", "No row says which split its source gave it.")
    home = pl.col("source_split").replace_strict(names, default=None, return_dtype=pl.String)
    rows = clips.with_columns(rise=held_out_rank(pl.col("split")) - held_out_rank(home)).drop_nulls("source_split")
    leaked = rows.filter(pl.col("rise") < 0).select("id", "source_split", sits_in="split", source_file="source_file")
    # A leak only lets rows down. A new draw also lifts others, which only the test split shows for certain.
    splits, lifted_into = set(rows["split"].unique()), set(rows.filter(pl.col("rise") > 0)["split"].unique())
    may_be_redrawn = TEST not in splits and (splits == {TRAIN} or bool(lifted_into))
    if leaked.height and _test_is_redrawn(rows):
        message = "The splits were drawn afresh, so scores are not comparable with those on the source's own."
        return Finding("source_split_leak", "passed", 0, message)
    moves = tally(leaked["source_split"] + " in " + leaked["sits_in"])
    return judged(
        "source_split_leak",
        leaked.height,
        leaked,
        found=(
            f"{counted(leaked.height, 'row')} that the source holds out further: "
            f"{name_some((f'{count:,} of {move}' for move, count in moves), 3)}."
        ),
        remedy="Loaders that go by file name will use them there. A build of the source puts each in its own split.",
        clear="No row sits in a less held-out split than its source gave it.",
        status="warning" if may_be_redrawn else "failed",
    )


def _test_is_redrawn(rows: pl.DataFrame) -> bool:
    """A new draw fills the test split from the whole corpus. A few stray rows in it are no sign of one."""
    was_below_test = held_out_rank(pl.col("split")) - pl.col("rise") < held_out_rank(pl.lit(TEST))
    in_test, in_all = (part.select(was_below_test.mean()).item() for part in (rows.filter(split=TEST), rows))
    return bool(in_test and in_test >= _LEAST_LIFT_OF_A_DRAW * in_all)
