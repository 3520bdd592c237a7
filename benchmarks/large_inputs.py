"""Peak memory where little of a large input is needed: long recordings with few subtitles, and a stray cell.

    python -m benchmarks.large_inputs [--hours 2]

Each is set against the same command on a small input. It needs 1.3 GB of disk for two hours.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import av
import numpy as np

from benchmarks.building.meter import MB, Reading, measure
from kencorpus.audio import wav
from kencorpus.testing.sounds import voice
from tests.sources.tables.test_tabular import HEADER, with_cell, workbook

RATE = 44_100
SECONDS = 12
SUBTITLES = "1\n00:00:01,000 --> 00:00:03,000\nmvua kubwa\n\n2\n00:00:05,000 --> 00:00:07,000\njua kali\n"


def write_recording(path: Path, repeats: int) -> None:
    """A stereo file in which the same few seconds are repeated, so that they are encoded only once."""
    frames = np.stack([voice(SECONDS, seed, RATE) for seed in (1, 2)], axis=1)
    if path.suffix == ".wav":
        opening, part = wav.header(frames.nbytes * repeats, RATE, channels=2), frames.tobytes()
    else:
        encoder = av.CodecContext.create("libmp3lame", "w")
        encoder.sample_rate, encoder.layout, encoder.format, encoder.bit_rate = RATE, "stereo", "s16p", 128_000
        frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(frames.T), "s16p", "stereo")
        frame.sample_rate = RATE
        opening, part = b"", b"".join(map(bytes, [*encoder.encode(frame), *encoder.encode(None)]))
    with path.open("wb") as file:
        file.writelines([opening, *[part] * repeats])


def build(source: Path) -> Reading:
    options = ("-o", source / "out", "--language", "swahili", "--workers", 1)
    return measure(sys.executable, "-m", "kencorpus", "build", source, *options)


def of_recording(name: str, repeats: int) -> Reading:
    with tempfile.TemporaryDirectory() as folder:
        write_recording(Path(folder, name), repeats)
        Path(folder, "talk.srt").write_text(SUBTITLES)
        return build(Path(folder))


def of_spreadsheet(cell: str) -> Reading:
    with tempfile.TemporaryDirectory() as folder:
        write_recording(Path(folder, "a.wav"), 1)
        Path(folder, "clips.xlsx").write_bytes(with_cell(workbook(clips=[HEADER, ["a.wav", "mvua kubwa", 1]]), cell))
        return build(Path(folder))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--hours", type=float, default=2)
    repeats = round(parser.parse_args().hours * 3600 / SECONDS)
    pairs = {name: (of_recording(name, 1), of_recording(name, repeats)) for name in ("talk.mp3", "talk.wav")}
    pairs["a cell at Z1048576"] = of_spreadsheet(""), of_spreadsheet('<c r="Z1048576"><v>1</v></c>')
    print("| Input | Peak MB, all processes | Against the small input | CPU s | Exit status |")
    for name, (small, large) in pairs.items():
        ratio = large.total_memory / small.total_memory
        print(f"| {name} | {large.total_memory / MB:.0f} | {ratio:.2f} | {large.cpu:.1f} | {large.status} |")


if __name__ == "__main__":
    main()
