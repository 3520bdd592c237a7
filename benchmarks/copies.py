"""How many copies of real speech are found by their sound, how many false ones, and how matching grows with the hours.

It also counts the copies that are taken for the same recording, and the clips that stay apart when one word differs.

    python -m benchmarks.copies [--clips 150] [--prompts 20] [--hours 100 1000]

It reads the folder that KENCORPUS_REAL_DATA names. See docs/reference/findings.md.
"""

import argparse
import io
import os
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import av
import numpy as np
import polars as pl
import soxr

from benchmarks.building.tools import print_table
from kencorpus.audio import is_audio_name
from kencorpus.audio.comparison import differ
from kencorpus.audio.decoding import decode
from kencorpus.audio.sound import FRAMES_A_SECOND, SAMPLE_RATE, Samples, Sound, quantize
from kencorpus.ledgers.schema import CLIPS, conform
from kencorpus.scanner import Workspace, with_matches
from kencorpus.scanner.fingerprints import Fingerprint, Fingerprints, find_landmarks
from kencorpus.scanner.matching import is_matchable, matching_pairs

SPEECH = ("luganda-read", "swahili-radio")
UNSEEN_SPEECH = ("english-learners", "quechua-radio")  # no threshold was set on these
WORDS_A_PROMPT = 10
SHORTEST = 2 * SAMPLE_RATE
CLIP_FRAMES = 6 * FRAMES_A_SECOND
CLIPS_AN_HOUR = 600
PLANTED_AN_HOUR = 6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clips", type=int, default=150, help="of each corpus, to copy in every way")
    parser.add_argument("--prompts", type=int, default=20, help="of each corpus, to join with different words")
    parser.add_argument("--hours", type=int, nargs="*", default=[100, 1000])
    options = parser.parse_args()
    # Started now, since a process inherits the peak memory of its parent.
    matcher = ProcessPoolExecutor(1, mp_context=get_context("spawn"))
    matcher.submit(int).result()
    data = Path(os.environ["KENCORPUS_REAL_DATA"])
    corpora = {name: read_clips(data / name) for name in (*SPEECH, *UNSEEN_SPEECH, "english-digits")}
    random = np.random.default_rng(1)
    corpora["english-digits, padded to 2 s"] = [padded(clip, random) for clip in corpora["english-digits"]]
    prints = {name: list(map(fingerprint, clips)) for name, clips in corpora.items()}
    print_table(
        ["Corpus", "Clips", "Compared by sound", "Pairs matched"], [unaltered(*each) for each in prints.items()]
    )
    speech = (*SPEECH, *UNSEEN_SPEECH)
    if options.clips:
        results = [
            found_among(
                [path.name for path in audio_files(data / name)], corpora[name], prints[name], options.clips, random
            )
            for name in speech
        ]
        rows = [[kind, *(result[kind] for result in results)] for kind in results[0]]
        print_table(["Copies found / same", *speech], rows)
    if options.prompts:
        results = [kept_apart(corpora[name], corpora["english-digits"], options.prompts) for name in speech]
        rows = [[place, *(result[place] for result in results)] for place in results[0]]
        print_table(["Clips kept apart, with another word", *speech], rows)
    if options.hours:
        bands = np.concatenate([Sound(clip, SAMPLE_RATE).bands for name in SPEECH for clip in corpora[name]])
        headings = ["Hours", "Planted copies found", "False matches", "CPU s", "Peak MB", "CPU s of a rerun"]
        print_table(headings, list(growth(bands, sorted(options.hours), matcher)))


def audio_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if is_audio_name(path.name) and not path.name.startswith("."))


def read_clips(folder: Path) -> list[Samples]:
    return [decode(path.read_bytes()).at_16_khz for path in audio_files(folder)]


def fingerprint(samples: Samples) -> Fingerprint:
    bands = Sound(samples, SAMPLE_RATE).bands
    return Fingerprint(len(bands), find_landmarks(bands))


def padded(word: Samples, random: np.random.Generator) -> Samples:
    room = random.normal(0, 3, SHORTEST + len(word))
    start = random.integers(SHORTEST // 4, SHORTEST // 2)
    room[start : start + len(word)] += word
    return quantize(room)


def unaltered(name: str, prints: list[Fingerprint]) -> list[object]:
    together = Fingerprints.of({str(number): each for number, each in enumerate(prints)})
    return [name, len(prints), is_matchable(together).sum(), matching_pairs(together).height // 2]


def recoded(samples: Samples, container: str, codec: str, bit_rate: int) -> Samples:
    output = io.BytesIO()
    with av.open(output, "w", format=container) as file:
        stream = file.add_stream(codec, rate=SAMPLE_RATE, layout="mono")
        stream.bit_rate = bit_rate
        frame = av.AudioFrame.from_ndarray(samples[None, :], format="s16", layout="mono")
        frame.sample_rate = SAMPLE_RATE
        frame.pts = 0
        file.mux([*stream.encode(frame), *stream.encode(None)])
    return decode(output.getvalue()).at_16_khz


def through(rate: int, samples: Samples) -> Samples:
    resampled = quantize(soxr.resample(samples.astype(np.float32), SAMPLE_RATE, rate))
    return Sound(resampled, rate).at_16_khz


def without_silence(samples: Samples, decibels: float = 40) -> Samples:
    """From the first to the last 10 ms that are within some decibels of the loudest."""
    step = SAMPLE_RATE // 100
    power = np.square(samples[: len(samples) // step * step], dtype=np.float64).reshape(-1, step).mean(axis=1)
    loud = np.flatnonzero(power >= power.max() * 10 ** (-decibels / 10))
    return samples[loud[0] * step : (loud[-1] + 1) * step]


def ways_to_copy(random: np.random.Generator) -> dict[str, Callable[[Samples], Samples]]:
    def cut(samples: Samples, length: int) -> Samples:
        start = random.integers(len(samples) - length + 1)
        return samples[start : start + length]

    def trimmed(samples: Samples) -> Samples:
        return cut(samples, max(SHORTEST, int(len(samples) * random.uniform(0.6, 1))))

    def inside(samples: Samples) -> Samples:
        # Backwards, so that what surrounds the copy is speech-like and no copy itself.
        return np.concatenate([samples[::-1], samples, samples[::-1]])

    return {
        "MP3, 32 kbit/s": lambda samples: recoded(samples, "mp3", "libmp3lame", 32_000),
        "AAC, 24 kbit/s": lambda samples: recoded(samples, "ipod", "aac", 24_000),
        "Opus, 12 kbit/s": lambda samples: recoded(samples, "ogg", "libopus", 12_000),
        "Through 44.1 kHz": lambda samples: through(44_100, samples),
        "Through 8 kHz": lambda samples: through(8000, samples),
        "20 dB quieter": lambda samples: quantize(samples * np.float32(0.1)),
        "6 dB louder, clipping": lambda samples: quantize(samples * np.float32(2)),
        "Trimmed by up to 40%": trimmed,
        "Cut to 2 s": lambda samples: cut(samples, SHORTEST),
        "Inside a longer one": inside,
        "Trimmed, 8 kHz and MP3": lambda samples: recoded(through(8000, trimmed(samples)), "mp3", "libmp3lame", 32_000),
        "Silence trimmed": without_silence,
        "Silence added": lambda samples: np.pad(samples, random.integers(SAMPLE_RATE, size=2)),
    }


def same_pairs(pairs: pl.DataFrame, clips: dict[str, Samples]) -> set[tuple[str, str]]:
    """The pairs whose fingerprints and samples both agree, as in a build."""
    starts = {
        (name, other): start for name, other, start in pairs.filter("same").select("name", "other", "start").rows()
    }
    return {
        (name, other)
        for (name, other), start in starts.items()
        if name < other and not differ(clips[name], clips[other], start - starts[other, name])
    }


def found_among(
    names: list[str], clips: list[Samples], prints: list[Fingerprint], count: int, random: np.random.Generator
) -> dict[str, str]:
    """Each kind of copy is planted in the whole corpus. Matches with any clip but its original are listed."""
    chosen = random.permutation([number for number, clip in enumerate(clips) if len(clip) >= SHORTEST])[:count]
    originals = {str(number): each for number, each in enumerate(prints)}
    results = {}
    others = set()
    for kind, copy in ways_to_copy(random).items():
        copies = {f"{number} copied": copy(clips[number]) for number in chosen}
        pairs = matching_pairs(Fingerprints.of(originals | {name: fingerprint(each) for name, each in copies.items()}))
        same = same_pairs(pairs, {str(number): clip for number, clip in enumerate(clips)} | copies)
        pairs = pairs.filter(pl.col("name") < pl.col("other"))
        numbers = pairs.select(pl.col("name", "other").str.strip_suffix(" copied")).rows()
        others |= {" and ".join(names[int(number)] for number in pair) for pair in numbers if pair[0] != pair[1]}
        is_right = np.array([one == other for one, other in numbers], bool)
        same_as_original = sum((str(number), f"{number} copied") in same for number in chosen)
        results[kind] = f"{is_right.sum() / len(chosen):.1%} / {same_as_original / len(chosen):.1%}"
    return {**results, "Matches with another clip": "; ".join(sorted(others)) or "none"}


def kept_apart(clips: list[Samples], words: list[Samples], count: int) -> dict[str, str]:
    """Each prompt, 3 s of a clip, is joined with several words. A clip is lost if it is the same as an earlier one."""
    random = np.random.default_rng(2)
    length = 3 * SAMPLE_RATE
    spoken = [without_silence(clips[number], 30) for number in random.permutation(len(clips))]
    prompts = [clip[:length] for clip in spoken if len(clip) >= length][:count]
    ways = ways_to_copy(random)
    copies_same: dict[str, list[bool]] = {"MP3, 32 kbit/s": [], "Opus, 12 kbit/s": [], "Silence added": []}
    results = {}
    for place, at in {"At the start": 0, "In the middle": length // 2, "At the end": length}.items():
        lost = 0
        for prompt in prompts:
            chosen = [words[number] for number in random.choice(len(words), WORDS_A_PROMPT, replace=False)]
            joined = {str(number): np.insert(prompt, at, word) for number, word in enumerate(chosen)}
            prints = {name: fingerprint(clip) for name, clip in joined.items()}
            lost += len({later for _, later in same_pairs(matching_pairs(Fingerprints.of(prints)), joined)})
            for kind, outcomes in copies_same.items():
                copy = ways[kind](joined["0"])
                pairs = matching_pairs(Fingerprints.of(prints | {"copy": fingerprint(copy)}))
                outcomes.append(("0", "copy") in same_pairs(pairs, joined | {"copy": copy}))
        results[place] = f"{1 - lost / (len(prompts) * WORDS_A_PROMPT):.1%}"
    for kind, outcomes in copies_same.items():
        results[f"A copy among them is the same: {kind}"] = f"{np.mean(outcomes):.1%}"
    return results


def growth(bands: np.ndarray, sizes: list[int], matcher: ProcessPoolExecutor) -> Iterator[list[object]]:
    """Each size is matched in a process that holds nothing else, from a cache, as a build does it."""
    with tempfile.TemporaryDirectory() as folder:
        workspace = Workspace(shared_cache=Path(folder))
        for made, hours in zip([0, *sizes], sizes, strict=False):
            for hour in range(made, hours):
                workspace.fingerprints.add(invented_hour(bands, hour))
            yield matcher.submit(match, workspace, hours).result()


def invented_hour(bands: np.ndarray, hour: int) -> Fingerprints:
    """New speech, spliced from tenths of a second of real band power. Its first clips have a noisy, trimmed copy."""
    random = np.random.default_rng(hour)
    step = 15
    starts = random.integers(len(bands) - step, size=CLIPS_AN_HOUR * CLIP_FRAMES // step)
    power = bands.take((starts[:, None] + np.arange(step)).ravel(), axis=0)
    landmarks = find_landmarks(power)
    bounds = np.searchsorted(landmarks["frame"], np.arange(CLIPS_AN_HOUR + 1) * CLIP_FRAMES)
    landmarks["frame"] %= CLIP_FRAMES
    prints = {
        clip_name(hour, clip): Fingerprint(CLIP_FRAMES, landmarks[bounds[clip] : bounds[clip + 1]])
        for clip in range(CLIPS_AN_HOUR)
    }
    for clip in range(PLANTED_AN_HOUR):
        copy = power[clip * CLIP_FRAMES + 3 : (clip + 1) * CLIP_FRAMES]
        copy = copy * random.uniform(0.8, 1.2, copy.shape).astype(np.float32)
        prints[clip_name(hour, CLIPS_AN_HOUR - 1 - clip)] = Fingerprint(len(copy), find_landmarks(copy))
    return Fingerprints.of(prints)


def clip_name(hour: int, clip: int) -> str:
    return f"{hour:016}{clip:016}"


def match(workspace: Workspace, hours: int) -> list[object]:
    names = [clip_name(hour, clip) for hour in range(hours) for clip in range(CLIPS_AN_HOUR)]
    # These clips have no audio, so only their fingerprints are compared.
    clips = conform(pl.DataFrame({"audio_hash": names, "duration": CLIP_FRAMES / FRAMES_A_SECOND}), CLIPS)
    seconds = []
    for _ in range(2):
        started = time.process_time()
        matched = with_matches(clips, workspace)
        seconds.append(f"{time.process_time() - started:.1f}")
    partners = matched.select(
        "audio_hash",
        other=pl.concat_list(
            "sound_id", pl.col("sound_overlaps").list.eval(pl.element().struct["sound_id"]).fill_null([])
        ),
    ).explode("other")
    pairs = partners.filter(pl.col("other") < pl.col("audio_hash")).rows()
    planted = {
        (clip_name(hour, CLIPS_AN_HOUR - 1 - clip), clip_name(hour, clip))
        for hour in range(hours)
        for clip in range(PLANTED_AN_HOUR)
    }
    found = len(planted.intersection(pairs))
    return [
        f"{hours:,}",
        f"{found:,} of {len(planted):,}",
        len(pairs) - found,
        seconds[0],
        peak_megabytes(),
        seconds[1],
    ]


def peak_megabytes() -> str:
    largest = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return f"{largest / (1e6 if sys.platform == 'darwin' else 1e3):,.0f}"


if __name__ == "__main__":
    main()
