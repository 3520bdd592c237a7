"""Times the words of over-long clips, with an aligner or from a CTM file, and cuts them."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import compress
from pathlib import Path

import polars as pl

from kencorpus.alignment import ctm as ctms
from kencorpus.alignment import jobs
from kencorpus.alignment.choice import Choices, aligner_settings
from kencorpus.alignment.timeline import Span
from kencorpus.alignment.transcript import Transcript
from kencorpus.base.files import PathLike, fingerprint, sha256_of
from kencorpus.curation.aligners import aligner_context
from kencorpus.curation.segments.cutter import Cutter
from kencorpus.errors import InputError, counted, name_some
from kencorpus.ledgers.schema import DUPLICATE_ID_SUFFIX, ID_IN_PART, LANGUAGE
from kencorpus.ledgers.settings import SegmentSettings
from kencorpus.normalizers import Policy
from kencorpus.reports import Finding
from kencorpus.scanner import Workspace
from kencorpus.sources.inference.channels import channel_positions

# The cuts of a parent are in order, and cover it from 0 to its duration. `reason` is set on a piece to drop.
CUT = {
    "parent_id": pl.String,
    "start": pl.Float64,
    "end": pl.Float64,
    "raw_text": pl.String,
    "reason": pl.String,
    "detail": pl.String,
}


def cut_long_clips(
    clips: pl.DataFrame, policy: Policy, cap: float, timings: Choices | Path, workspace: Workspace
) -> pl.DataFrame:
    """The cuts of these clips, timed by aligners or a CTM file. A clip with no words or no timings gets none."""
    transcripts = [Transcript.of(text) for text in clips["raw_text"]]
    clips = clips.filter(pl.Series([bool(transcript.parts) for transcript in transcripts], dtype=pl.Boolean))
    transcripts = [transcript for transcript in transcripts if transcript.parts]
    if isinstance(timings, Path):
        timelines: Iterable[list[Span] | None] = _from_ctm(clips, transcripts, timings)
    else:
        timelines = _aligned(clips, transcripts, timings, workspace)
    cutter = Cutter(policy, cap)
    parents = clips.select("id", "duration").iter_rows()
    rows = []
    for (parent, duration), transcript, spans in zip(parents, transcripts, timelines, strict=True):
        rows += [(parent, *piece) for piece in cutter.pieces(transcript, spans, duration)] if spans else []
    return pl.DataFrame(rows, schema=CUT, orient="row")


def timing_settings(timings: Choices | Path) -> SegmentSettings:
    """What a build records, so that its pieces can be made again."""
    if not isinstance(timings, Path):
        names, fingerprints = aligner_settings(timings)
        return SegmentSettings(aligner=names, fingerprint=fingerprints, version=jobs.VERSION)
    digests = [sha256_of(file) for file in ctms.ctm_files(timings)]
    return SegmentSettings(ctm=timings.name, fingerprint=fingerprint(digests), version=jobs.VERSION)


def timings_of(clips: pl.DataFrame, file: Path) -> bytes:
    """Only the lines of a CTM file that are about the clips in this table that were cut."""
    cut = _with_ctm_names(clips.filter(pl.col("id").is_in(clips["parent_id"].drop_nulls().implode())))
    spans = defaultdict(list)
    for name, file_names, start, duration in cut.select("name", "file_names", "span_start", "duration").iter_rows():
        for each in file_names:
            spans[each].append((start or 0, (start or 0) + duration))
        if start is None or name not in file_names:
            spans[name].append((0, math.inf))
    rows = ctms.ctm_rows(file)
    kept = (row for row in rows if any(first <= row[2] + row[3] / 2 <= last for first, last in spans.get(row[0], ())))
    return "".join(" ".join(map(str, row)) + "\n" for row in kept).encode()


def coverage(clips: pl.DataFrame, cuts: pl.DataFrame, is_from_ctm: bool) -> Finding:
    """Whether every over-long clip was cut."""
    whole = clips.join(cuts, left_on="id", right_on="parent_id", how="anti").select("id", "split", "duration")
    if whole.is_empty():
        message = f"The build cut {counted(clips.height, 'long clip')} into pieces."
        return Finding("segment_coverage", "passed", 0, message)
    message = (
        f"{counted(whole.height, 'long clip')} could not be cut, because no word times were found: "
        f"{name_some(whole['id'])}. A clip that stays over the duration cap is dropped."
    )
    if is_from_ctm:
        remedy = (
            "Add the words of those clips to the CTM file. Then run "
            "`kencorpus build SOURCE -o OUT --segment --ctm FILE`, where FILE is that file."
        )
    else:
        remedy = "Add the transcripts of those clips to the source. Then run `kencorpus build SOURCE -o OUT --segment`."
    return Finding("segment_coverage", "warning", whole.height, message, remedy, whole)


def _aligned(
    clips: pl.DataFrame, transcripts: Sequence[Transcript], choices: Choices, workspace: Workspace
) -> Iterator[list[Span]]:
    languages = clips.select(LANGUAGE).to_series()
    timelines = {}
    for language in languages.unique():
        is_own = languages == language
        texts = [transcript.spoken for transcript in compress(transcripts, is_own)]
        aligner = choices[language].aligner
        timelines[language] = jobs.timelines(clips.filter(is_own), texts, aligner, aligner_context(workspace))
    return (next(timelines[language]) for language in languages)


def _from_ctm(clips: pl.DataFrame, transcripts: Sequence[Transcript], path: PathLike) -> Iterator[list[Span] | None]:
    rows = _with_ctm_names(clips).select("name", "file_names", "duration", "span_start", "audio_channel").rows()
    recordings = ctms.read_ctm(path, {each for name, file_names, *_ in rows for each in (name, *file_names)})
    if rows and not recordings:
        raise InputError(
            f"{path} has no words for any clip that is over the duration cap. Each line must start with a clip's id, "
            f"such as {name_some(clips['id'], 2)}."
        )
    # Stretches of r.wav with no ids of their own are r, r~2 and so on. A CTM with r alone means the file.
    numbered = {re.sub(DUPLICATE_ID_SUFFIX, "", name) for name in recordings if re.search(DUPLICATE_ID_SUFFIX, name)}
    for (name, file_names, duration, start, channel), transcript in zip(rows, transcripts, strict=True):
        if name in recordings and (name not in file_names or name in numbered):
            timed = recordings[name]
        else:
            timed = next((recordings[each] for each in file_names if each in recordings and each not in numbered), [])
            timed = _on_channel(timed, channel)
            timed = timed if start is None else ctms.excerpt(timed, start, duration)
        yield ctms.word_spans(transcript.spoken, timed, duration) if timed else None


def _on_channel(timed: list[ctms.TimedWord], channel: int | None) -> list[ctms.TimedWord]:
    """Where a CTM has several sides of a recording, a clip of one side takes only that side's words."""
    if channel is None or len(positions := channel_positions({word.channel for word in timed})) < 2:
        return timed
    return [word for word in timed if positions.get(word.channel) == channel]


def _with_ctm_names(clips: pl.DataFrame) -> pl.DataFrame:
    """What a CTM may call a clip: its id as `name`, or its `file_names` if they could mean no other recording."""
    file = pl.when(pl.col("audio_column").is_null()).then("audio_file").otherwise(pl.col("id") + ".wav")
    # A CTM field cannot hold a space, and NeMo's aligner writes a dash for one.
    own_id = pl.coalesce(pl.selectors.by_name(ID_IN_PART, require_all=False), "id")
    name, base = (each.str.replace_all(" ", "-") for each in (own_id, file.str.replace(r"^.*[/\\]", "")))
    clips = clips.with_columns(name=name, _file=file, _base=base, _stem=base.str.replace(r"\.[^.]*$", ""))
    name, stem = pl.col("name"), pl.col("_stem")
    shares_its_file_name = (
        pl.col("span_start").is_null() & (name != stem) & (name.str.replace(DUPLICATE_ID_SUFFIX, "") == stem)
    )
    is_clear = (pl.col("_file").n_unique().over("_stem") == 1) & ~shares_its_file_name
    return clips.with_columns(file_names=pl.when(is_clear).then(pl.concat_list("_stem", "_base")).otherwise([]))
