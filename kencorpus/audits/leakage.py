"""Checks for what splits share: speakers, recordings, sentences, and rows that the source held out.

Each check takes a plain table with `id`, `split` and the columns that it names.
"""

import math

import polars as pl

from kencorpus.audio.decoding import LFS_NOTE
from kencorpus.audits.remedies import (
    BUILD,
    build_with,
    cost_of_dropping_shared_speakers,
    for_shared_sentences,
    new_splits,
)
from kencorpus.errors import counted, name_some
from kencorpus.ledgers.schema import (
    CLIPS,
    RECORDING,
    SOURCE_HASH,
    SPAN_SLACK_SECONDS,
    TEST,
    TRAIN,
    conform,
    held_out_rank,
    in_split_order,
)
from kencorpus.ledgers.split_names import split_name
from kencorpus.reports import Finding
from kencorpus.reports.findings import check_result, not_checked, tally

# As RECORDING, but a piece of a cut clip is identified by its own audio, not by its parent.
WHOLE_RECORDING = pl.when(pl.col("parent_hash").is_null()).then(RECORDING).otherwise("audio_hash")

_SHARED_SCHEMA = {"row": pl.UInt32, "id": pl.String, "other_row": pl.UInt32, "overlap": pl.String}
_AUDIO_COLUMNS = (
    *("id", "split", "duration", "snr_db", "audio_hash", "parent_hash", "whole_hash", "sound_id", "sound_overlaps"),
    *("audio_file", "absent_file", "audio_column", "audio_channel", "span_start", "span_end"),
)

_LEAST_MOVED_TO_TEST = 0.5
_SPLIT_ORDER = (held_out_rank(pl.col("split")), "split")


def speaker_overlap(clips: pl.DataFrame) -> Finding:
    """Counts the values of `speaker` that are in more than one split. It passes only if every row has one.

    In place of a speaker, a row may have a `voice_group` that is in no other split.
    """
    clips = conform(clips, {"speaker": pl.String, "voice_group": pl.String})
    places = clips.select("speaker", "split").drop_nulls("speaker").group_by("speaker", "split").len("clips")
    shared = places.filter(pl.col("speaker").is_duplicated()).sort("speaker", *_SPLIT_ORDER)
    speakers = shared["speaker"].unique(maintain_order=True)
    nameless = clips.filter(pl.col("speaker").is_null())
    unknown = nameless.filter(pl.col("voice_group").is_null() | _in_several_splits("voice_group")).height
    if speakers.is_empty() and (unknown or clips.is_empty()):
        others = " Among the other clips, no speaker is in two splits." if places.height else ""
        why = f"There is no speaker id on {counted(unknown, 'clip')}, so the splits may share voices.{others}"
        remedy = (
            f"To compare the clips by voice, run {build_with('--check-voices')}. If a column of the source has "
            f"the speakers, run {build_with('--column speaker=NAME')}, with the name of that column in place of NAME."
        )
        return not_checked("speaker_overlap", why, remedy)
    return check_result(
        "speaker_overlap",
        shared,
        count=len(speakers),
        found=f"Found {counted(len(speakers), 'speaker')} in more than one split: {name_some(speakers, 3)}.",
        remedy=_for_shared_speakers(clips) if len(speakers) else "",
        passed=f"No speaker id{' or group of voices' if nameless.height else ''} is in two splits.",
        status="failed",
    )


def _for_shared_speakers(clips: pl.DataFrame) -> str:
    sentences = [
        "A model that is tested on its training speakers gets error rates that are too low.",
        new_splits("make new splits that share no speaker"),
    ]
    if cost := cost_of_dropping_shared_speakers(clips):
        command = build_with("--speaker-overlap drop")
        sentences.append(f"To keep the test set instead, run {command}. This drops {cost}.")
    return " ".join(sentences)


def audio_overlap(clips: pl.DataFrame) -> Finding:
    """Counts the recordings that are, whole or in part, in more than one split."""
    rows = conform(clips.select(name for name in clips.columns if name in CLIPS), CLIPS)
    shared = rows_sharing_audio(rows)
    absent = rows.select(audio_is_elsewhere().sum()).item()
    if shared.is_empty() and (absent or rows.is_empty()):
        why = f"No path is in two splits, but the audio of {counted(absent, 'clip')} was not found and not compared."
        return not_checked("audio_overlap", why, "Fetch the missing audio, and then run `kencorpus audit SOURCE`.")
    count = shared["other_row"].n_unique()
    both = pl.concat([shared.select("other_row", row="other_row").unique(), shared.drop("id")], how="diagonal")
    evidence = rows.select("id", "split", "source_file").with_row_index("row").join(both, on="row")
    evidence = evidence.with_columns(recording=pl.col("row").min().over("other_row").rank("dense"))
    return check_result(
        "audio_overlap",
        evidence.sort("recording", *_SPLIT_ORDER, "row").select("recording", "id", "split", "source_file", "overlap"),
        count=count,
        found=f"Found {counted(count, 'recording')} in more than one split.",
        remedy=(
            f"To keep each recording in only one split, run {BUILD}. "
            "The build keeps the copy in test if there is one, and otherwise the copy in validation."
        ),
        passed=f"No recording was found in two splits. {describe_audio_comparison(rows)}",
        status="failed",
    )


def text_overlap(clips: pl.DataFrame) -> Finding:
    """Counts the distinct held-out values of `text` that are also in train, or else in the least held-out split."""
    rows = clips.select("id", "split", "text").filter(pl.col("text") != "")
    if rows.is_empty():
        return not_checked("text_overlap", "No clip has a label.")
    train = in_split_order(rows["split"])[0]
    held_out = rows.filter(pl.col("split") != train)
    in_train = rows.filter(pl.col("split") == train).group_by("text").len(f"clips in {train}")
    shared = held_out.join(in_train, on="text", maintain_order="left")
    count = shared["text"].n_unique()
    return check_result(
        "text_overlap",
        shared,
        count=count,
        found=(
            f"Found {counted(count, 'held-out label')} that {train} also has. "
            f"This affects {shared.height:,} of {counted(held_out.height, 'held-out clip')}."
        ),
        remedy=f"A model can memorize the shared sentences. {for_shared_sentences(rows)}" if count else "",
        passed=f"No held-out label is in {train}.",
    )


def held_out_text_overlap(clips: pl.DataFrame) -> Finding:
    """Counts the distinct values of `text` that two held-out splits share."""
    held_out = pl.col("split").is_in(in_split_order(clips["split"])[1:])
    rows = clips.select("id", "split", "text").filter(held_out, pl.col("text") != "")
    shared = rows.filter(_in_several_splits("text")).sort("text", *_SPLIT_ORDER, maintain_order=True)
    count = shared["text"].n_unique()
    return check_result(
        "held_out_text_overlap",
        shared,
        count=count,
        found=f"Found {counted(count, 'label')} in more than one held-out split.",
        remedy=(
            "A model that is chosen on one of these splits then has an advantage on the other. "
            + new_splits("make new splits that share no sentence, which drops some clips", "--disjoint-prompts")
        ),
        passed="The held-out splits share no label.",
    )


def source_split_leak(clips: pl.DataFrame) -> Finding:
    """Counts the rows in a less held-out `split` than their `source_split`, unless new splits were made."""
    names = {name: split_name(name) for name in clips["source_split"].drop_nulls().unique()}
    if not names:
        return not_checked("source_split_leak", "No row says which split its source gave it.")
    source_split = pl.col("source_split").replace_strict(names, default=None, return_dtype=pl.String)
    rows = clips.with_columns(rise=held_out_rank(pl.col("split")) - held_out_rank(source_split)).drop_nulls(
        "source_split"
    )
    leaked = rows.filter(pl.col("rise") < 0).select("id", "source_split", sits_in="split", source_file="source_file")
    # A leak only moves rows towards train. A new split also moves rows the other way, most clearly into test.
    splits = set(rows["split"].unique())
    raised_into = set(rows.filter(pl.col("rise") > 0)["split"].unique())
    may_be_redrawn = TEST not in splits and (splits == {TRAIN} or bool(raised_into))
    if leaked.height and _test_is_redrawn(rows):
        message = "These are new splits, so scores on them cannot be compared with scores on the source's splits."
        return Finding("source_split_leak", "passed", 0, message)
    moves = tally(leaked["source_split"] + " in " + leaked["sits_in"])
    return check_result(
        "source_split_leak",
        leaked,
        found=(
            f"Found {counted(leaked.height, 'held-out row')} in the wrong split: "
            f"{name_some((f'{count:,} from {move}' for move, count in moves), 3)}."
        ),
        remedy=(
            "A loader that takes the split from the file name will use these rows in the wrong split. "
            f"To put each row in the split that its source gave it, run {BUILD}."
        ),
        passed="None of the source's held-out rows is in train, and none of its test rows is in another split.",
        status="warning" if may_be_redrawn else "failed",
    )


def rows_sharing_audio(clips: pl.DataFrame) -> pl.DataFrame:
    """The rows whose audio is also in a more held-out split: by its samples, its sound or its position in a file.

    Each has its `row` number, its `id`, the `other_row` to keep, and a description of their `overlap`.
    """
    rows = (
        _audio_columns(clips)
        .with_row_index("row")
        .with_columns(recording=RECORDING, samples=SOURCE_HASH, file=_whole_file())
    )
    may_share = [pl.col(name).is_duplicated() & pl.col(name).is_not_null() for name in ("recording", "file")]
    rows = rows.filter(pl.any_horizontal(*may_share, pl.col("sound_overlaps").is_not_null()) | _is_overlapped())
    held_out = rows.clear()
    found = [pl.DataFrame(schema=_SHARED_SCHEMA)]
    for split in reversed(in_split_order(rows["split"])):
        own = rows.filter(split=split)
        shared = pl.concat(test(own, held_out) for test in (_same_recording, _same_seconds, _same_sound))
        found.append(shared.unique("row", keep="first", maintain_order=True))
        held_out = pl.concat([held_out, own.join(shared, on="row", how="anti", maintain_order="left")])
    return pl.concat(found)


def describe_copy(other: pl.Expr, split: pl.Expr, samples: pl.Expr) -> pl.Expr:
    """Says that a row is all of the same recording as the row `other` of `split`, whose hash is `samples`."""
    by_sound = pl.format(", by its sound: all {} s of it overlap", pl.col("duration").round(2))
    by_sound = pl.when(samples != SOURCE_HASH).then(by_sound)
    return pl.concat_str(pl.format("the same recording as {} in {}", other, split), by_sound, ignore_nulls=True)


def describe_audio_comparison(clips: pl.DataFrame) -> str:
    """A sentence that says how these rows were compared, and so which copies could have been missed."""
    rows = _audio_columns(clips).filter(SOURCE_HASH.is_not_null())
    unmatched = rows.filter(pl.col("sound_id").is_null())
    if unmatched.is_empty():
        return "Clips were compared by their sound."
    # A scan that fingerprints also measures `snr_db`.
    lacks_fingerprint = unmatched.select(
        (pl.col("snr_db").is_null() & (pl.col("duration").fill_null(1) >= 1)).any()
    ).item()
    cause = "with no audio fingerprint" if lacks_fingerprint else "too short or too steady to compare by sound"
    others = "" if unmatched.height == rows.height else " The others were compared by their sound."
    return f"Only exact copies could be found for {counted(unmatched.height, 'clip')} ({cause}).{others}"


def audio_is_elsewhere() -> pl.Expr:
    """Rows whose recording may well exist, but not here."""
    elsewhere = pl.col("audio_file").is_null() | (pl.col("audio_note") == LFS_NOTE)
    is_missing = (pl.col("audio_fault") == "missing_audio") & elsewhere
    return pl.col("audio_hash").is_null() & (pl.col("audio_fault").is_null() | is_missing).fill_null(False)


def _audio_columns(clips: pl.DataFrame) -> pl.DataFrame:
    given = clips.select(name for name in _AUDIO_COLUMNS if name in clips.columns)
    return conform(given, {name: CLIPS[name] for name in _AUDIO_COLUMNS})


def _whole_file() -> pl.Expr:
    """One name for a file, its copies and its links: the hash of its samples, or its path if they were not read."""
    path = pl.when(pl.col("audio_column").is_null()).then(pl.coalesce("audio_file", "absent_file"))
    # Each channel is a recording of its own, unless some row is a mix of them all.
    has_channels = pl.col("audio_channel").is_not_null().all().over(path)
    track = pl.when(has_channels).then(pl.format("{}#{}", path, "audio_channel")).otherwise(path)
    samples = pl.coalesce("whole_hash", pl.when(pl.col("span_start").is_null()).then(SOURCE_HASH))
    return pl.when(path.is_null()).then(samples).otherwise(pl.coalesce(samples.drop_nulls().first().over(track), track))


def _is_overlapped() -> pl.Expr:
    named = pl.col("sound_overlaps").drop_nulls().explode().struct.field("sound_id")
    return pl.col("recording").is_in(named.implode()).fill_null(False)


def _first_of_each_recording(held_out: pl.DataFrame) -> pl.DataFrame:
    firsts = held_out.drop_nulls("recording").unique("recording", keep="first")
    return firsts.select("recording", other="id", other_row="row", other_split="split", other_samples="samples")


def _same_recording(own: pl.DataFrame, held_out: pl.DataFrame) -> pl.DataFrame:
    rows = own.join(_first_of_each_recording(held_out), on="recording", maintain_order="left")
    overlap = describe_copy(pl.col("other"), pl.col("other_split"), pl.col("other_samples"))
    return rows.select("row", "id", "other_row", overlap=overlap)


def _same_seconds(own: pl.DataFrame, held_out: pl.DataFrame) -> pl.DataFrame:
    start = pl.col("span_start").fill_null(0)
    end = pl.col("span_end").fill_null(math.inf)
    # Of the held-out spans that start before a row ends, the one that reaches furthest decides.
    reaches = held_out.drop_nulls("file").sort(start, maintain_order=True)
    reaches = reaches.filter(end == end.cum_max().over("file"))
    reaches = reaches.select("file", since=start, until=end, other="id", other_row="row", other_split="split")
    rows = own.drop_nulls("file").with_columns(latest=end - SPAN_SLACK_SECONDS).sort("latest", maintain_order=True)
    rows = rows.join_asof(
        reaches, left_on="latest", right_on="since", by="file", allow_exact_matches=False, check_sortedness=False
    )
    rows = rows.filter(pl.col("until") - SPAN_SLACK_SECONDS > start)
    first = pl.max_horizontal(start, "since") - start
    last = pl.min_horizontal(pl.min_horizontal(end, "until") - start, "duration")
    return rows.select("row", "id", "other_row", overlap=_describe_overlap(first, last, "by their places in one file"))


def _same_sound(own: pl.DataFrame, held_out: pl.DataFrame) -> pl.DataFrame:
    parts = (
        own.select("row", "id", "sound_overlaps")
        .drop_nulls("sound_overlaps")
        .explode("sound_overlaps")
        .unnest("sound_overlaps")
    )
    rows = parts.join(
        _first_of_each_recording(held_out), left_on="sound_id", right_on="recording", maintain_order="left"
    )
    return rows.select(
        "row", "id", "other_row", overlap=_describe_overlap(pl.col("start"), pl.col("end"), "by its sound")
    )


def _describe_overlap(start: pl.Expr, end: pl.Expr, how: str) -> pl.Expr:
    until = pl.when(end.is_finite()).then(pl.format("{} s", end.round(2))).otherwise(pl.lit("its end"))
    return pl.format(
        f"from {{}} to {{}} it overlaps {{}} in {{}}, {how}", start.round(2), until, "other", "other_split"
    )


def _in_several_splits(column: str) -> pl.Expr:
    once_a_split = pl.col(column).filter(pl.struct(column, "split").is_first_distinct())
    return pl.col(column).is_in(once_a_split.filter(once_a_split.is_duplicated()).implode())


def _test_is_redrawn(rows: pl.DataFrame) -> bool:
    """Whether test is filled from the whole corpus, as after a new split. A few stray rows do not count."""
    was_below_test = held_out_rank(pl.col("split")) - pl.col("rise") < held_out_rank(pl.lit(TEST))
    in_test, in_all = (part.select(was_below_test.mean()).item() for part in (rows.filter(split=TEST), rows))
    return bool(in_test and in_test >= _LEAST_MOVED_TO_TEST * in_all)
