import csv

from kencorpus import build
from kencorpus.testing import Clip, write_anv


def test_swapped_transcripts_come_first(real_data, tmp_path, cli):
    folder = real_data / "swahili-radio"
    rows = csv.DictReader((folder / "metadata.csv").read_text(encoding="utf-8").splitlines())
    rows = [row for row in rows if 2.5 < float(row["duration"]) < 4 and "<" not in row["transcription"]][:14]
    texts = [row["transcription"] for row in rows]
    texts[3], texts[9] = texts[9], texts[3]
    clips = [Clip(f"c{at}", texts[at], (folder / row["filepath"]).read_bytes()) for at, row in enumerate(rows)]
    out = build(write_anv(tmp_path / "source", clips, "Swahili"), tmp_path / "out").out
    options = ["--check-labels", "--pick", "flagged", "--clips", 2, "--workers", 1, "--json"]
    chosen = cli("review", out, "-o", tmp_path / "review", *options).json["clips"]
    assert {clip["id"] for clip in chosen} == {"c3", "c9"}
    assert all("may not fit the audio" in clip["why"] for clip in chosen)
