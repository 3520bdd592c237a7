"""The learned aligner on spontaneous speech: Quechua radio, beside short clips that seem to be read.

    python -m benchmarks.spontaneous FOLDER

FOLDER has a `metadata.csv` of `path`, `text`, `speaker` and `type`, which is `read` or `radio`. The thresholds were
chosen on the commonest radio speaker, so the other speakers are reported apart. See docs/reference/alignment.md.
"""

import argparse
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl

import kencorpus as kc
from benchmarks.alignment import TRANSCRIPTS, Recording, join, measure_cutting
from benchmarks.listening import (
    Clip,
    describe_cutting,
    read_clips,
    report_drops,
    three_seconds_replaced,
    timed,
    timed_alone,
    with_swaps,
    write_source,
)
from kencorpus.alignment.choice import kept_files
from kencorpus.alignment.learned.network import LearnedModel
from kencorpus.alignment.learned.storage import samples_digest
from kencorpus.scanner import materialize

LANGUAGE = "quechua"
_SWAPPED_SHARE = 0.2

Groups = dict[str, list[Clip]]


def read_corpus(folder: Path) -> tuple[list[Clip], Groups]:
    """The short clips, and the radio clips of each group of speakers."""
    rows = pl.read_csv(folder / "metadata.csv")
    commonest = rows.filter(type="radio")["speaker"].mode()[0]
    groups: Groups = {"read": [], "other speakers": [], "tuning speaker": []}
    for clip, (kind, speaker) in zip(read_clips(folder), rows.select("type", "speaker").iter_rows(), strict=True):
        name = "read" if kind == "read" else "tuning speaker" if speaker == commonest else "other speakers"
        groups[name].append(clip)
    return groups.pop("read"), groups


def in_pairs(clips: Sequence[Clip]) -> list[tuple[Clip, Clip]]:
    return list(zip(clips[::2], clips[1::2], strict=False))


def joined(first: Clip, second: Clip) -> Clip:
    return Clip(f"{first.name}+{second.name}", np.concatenate([first.pcm, second.pcm]), f"{first.text} {second.text}")


def learn(folder: Path, name: str, train: Sequence[Clip], **options: bool) -> kc.Build:
    """A later run with the same `folder` reuses what was learned."""
    source = write_source(folder / name / "source", {"train": train})
    with timed(f"building {name}, with learning"):
        build = kc.build(source, folder / name / "out", language=LANGUAGE, cache=folder / "cache", workers=1, **options)
    print(build.report["aligner"].message, flush=True)
    return build


def timed_pair(first: Clip, second: Clip, model: LearnedModel) -> Recording:
    """Each clip is aligned alone, by the network that did not learn from the pair."""
    hashes = {samples_digest(joined(first, second).samples)}
    return join([timed_alone(clip, model, hashes) for clip in (first, second)])


def report_cutting(scratch: Path, out: Path, groups: Groups) -> None:
    model = LearnedModel(kept_files(out)[0])
    transcripts = {name: TRANSCRIPTS[name] for name in ("its own", "another recording's")}
    transcripts |= {name: TRANSCRIPTS[name] for name in ("only the first half", "only the last half")}
    transcripts["3 s of words replaced"] = three_seconds_replaced
    for group, clips in groups.items():
        recordings = [timed_pair(*pair, model) for pair in in_pairs(clips)]
        others = [*recordings[1:], recordings[0]]
        print(f"{group}: {len(recordings)} pairs, {sum(recording.seconds for recording in recordings):.0f} s")
        for name, make in transcripts.items():
            texts = [make(a.clips, b.clips) for a, b in zip(recordings, others, strict=True)]
            tally = measure_cutting(scratch / group / name, recordings, texts, LANGUAGE, aligner=out)
            print(f"  {name:<22} {describe_cutting(tally)}", flush=True)


def report_label_check(folder: Path, short: Sequence[Clip], groups: Groups, draws: int) -> None:
    """A fifth of the radio's texts are swapped. The aligner learns from the first draw, wrong texts and all."""
    for seed in range(draws):
        planted = {group: with_swaps(clips, _SWAPPED_SHARE, seed) for group, clips in groups.items()}
        radio = [clip for clips in planted.values() for clip in clips]
        if seed == 0:
            build = learn(folder, "clips", [*short, *radio], check_labels=True)
            print(build.report["label_fit"].message, build.report["suspect_words"].message)
            ledger = build.ledger
            report_drops("draw 0, short clips", ledger, short)
        else:
            source = write_source(folder / "draw", {"train": radio})
            with tempfile.TemporaryDirectory() as cache:
                corpus = kc.scan(source, language=LANGUAGE, workers=1, cache=cache).normalize()
                materialize(corpus.table, corpus.workspace)
                with timed("checking the radio alone", corpus.table["duration"].sum()):
                    ledger = corpus.check_labels(build.out, drop=True).ledger
        for group, clips in planted.items():
            report_drops(f"draw {seed}, {group}", ledger, clips)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--keep", type=Path, help="a folder for the learned aligners, which a later run reuses")
    options = parser.parse_args()
    short, groups = read_corpus(options.folder)
    pairs = [joined(*pair) for clips in groups.values() for pair in in_pairs(clips)]
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        build = learn(options.keep or scratch, "pairs", [*short, *pairs], segment=True)
        report_cutting(scratch / "cuts", build.out, groups)
        report_label_check(options.keep or scratch, short, groups, draws=3)


if __name__ == "__main__":
    main()
