"""Made `0.1.0.tar.xz`. It runs only in a checkout of release 0.1.0: see README.md."""

import contextlib
import csv
import os
import shlex
import shutil
import sys
import tarfile
from pathlib import Path

import numpy as np
import soundfile

import kencorpus as kc
from kencorpus.cli import main
from kencorpus.models import evaluation, finetuning
from tests.models import parrot

ROOT = Path("/tmp/samples")
RATE = 16_000
STORY = "ato keny komi chito ake ne kitinye tuga che chang eng kaa"
# Each clip's id, split, speaker, seconds and text. No two that a model sees have the same length.
CLIPS = [
    ("kept-1", "train", "s1", 0.50, "Kongoi mising."),
    ("kept-2", "train", "s2", 0.51, "Chamgei tukul!"),
    ("kept-3", "train", "s3", 0.52, "Inya [cs]bank[cs] ra"),
    ("kept-4", "train", "s4", 0.53, "MÅ©ndÅ© ne mie"),
    ("story", "train", "s4", 6.00, STORY),
    ("corrected", "train", "s1", 0.54, "Betut ap ra"),
    ("held", "train", "s2", 0.55, "Kamet ak lakwet"),
    ("no-text", "train", "s3", 0.56, ""),
    ("silent", "train", "s3", 0.57, "Sait age"),
    ("copy", "train", "s1", 0.62, "Kongoi mising."),
    ("valid-1", "dev", "s5", 0.58, "Ng'alek che kororon"),
    ("valid-2", "dev", "s6", 0.59, "Oret ne koi"),
    ("test-1", "test", "s7", 0.62, "Kongoi mising."),
    ("test-2", "test", "s7", 0.63, "Tinyei lakwet beek"),
    ("test-3", "test", "s8", 0.64, "Asista eng' kipsengwet"),
    ("rejected", "test", "s8", 0.65, "Tuga somok"),
    ("unclear", "test", "s8", 0.66, "Kiwe [?] gaa"),
]
DECISIONS = {
    "kept-1": {"decision": "keep"},
    "corrected": {"decision": "correct", "text": "Betut ab ra", "note": "b, not p"},
    "held": {"decision": "quarantine"},
    "rejected": {"decision": "drop"},
}
POLICY = """\
name = "my-lab/kalenjin-v1"
extends = "kalenjin/standard-v1"

[[steps]]
step = "words"
map = { tukul = "tugul" }

[[examples]]
text = "Chamgei tukul!"
expect = "chamgei tugul"
"""
RECIPE = """\
format_version = 1
language = "kalenjin"
policy = "my-lab.toml"
reviews = ["decisions.csv"]
max_duration = 3
segment = true
ctm = "words.ctm"
resplit = true
shares = { train = 0.6, validation = 0.2, test = 0.2 }
"""


def run(command, status=0):
    try:
        main(shlex.split(command))
    except SystemExit as stop:
        assert (stop.code or 0) == status, command


def melody(name, seconds):
    """A tune of the name's own. Each note repeats one period exactly, so the archive stays small."""
    periods = np.random.default_rng(list(name.encode())).integers(8, 60, 200)
    notes = [np.resize(8000 * np.sin(2 * np.pi * np.arange(period) / period), 800) for period in periods]
    return np.concatenate(notes)[: round(seconds * RATE)].astype(np.int16)


def write_csv(path, header, rows):
    with Path(path).open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, *rows])


def write_inputs():
    Path("source").mkdir()
    rows = []
    for name, split, speaker, seconds, text in CLIPS:
        samples = melody("test-1" if name == "copy" else name, seconds)
        soundfile.write(f"source/{name}.wav", samples * (name != "silent"), RATE)
        dialect = ("Nandi", "Kipsigis")[int(speaker[1]) % 2]
        rows.append((f"{name}.wav", text, speaker, dialect, split))
    write_csv("source/metadata.csv", ("path", "text", "speaker", "dialect", "split"), rows)
    timed = (f"story 1 {0.5 * at + 0.05:.2f} 0.4 {word}\n" for at, word in enumerate(STORY.split()))
    Path("words.ctm").write_text("".join(timed))
    Path("my-lab.toml").write_text(POLICY)
    Path("recipe.toml").write_text(RECIPE)


def make_builds():
    plain = "build source -o plain --language kalenjin --workers 1"
    run(plain)
    run("review plain -o review " + " ".join(f"--id {name}" for name in DECISIONS))
    with Path("review/sheet.csv").open(encoding="utf-8-sig", newline="") as file:
        sheet = list(csv.DictReader(file))
    write_csv("decisions.csv", sheet[0], [(row | DECISIONS[row["id"]]).values() for row in sheet])
    run(f"{plain} --reviews decisions.csv")
    for name in ("nemo", "nemo-tarred", "lhotse", "audiofolder"):
        container = "flac" if name == "audiofolder" else "wav"
        run(f"build source -o {name} --recipe recipe.toml --format {name} --audio-format {container} --workers 1")
    write_csv(
        "source/leaky.csv",
        ("path", "text", "speaker", "split"),
        [("kept-1.wav", "Kongoi mising.", "s1", "train"), ("test-2.wav", "Tinyei lakwet beek", "s1", "test")],
    )
    run("build source/leaky.csv -o refused --workers 1", status=1)
    Path("source/leaky.csv").unlink()


def make_models():
    finetuning.family_of = evaluation.family_of = lambda _: parrot
    parrot.write_model(Path("base"), {9920: "kongoi mising", 10080: "tinye lakwet", 10240: "asista eng kipsengwet"})
    run("finetune plain --model base -o run")
    run("evaluate plain --model run -o evaluation")
    run("promote evaluation --to champions")
    run("evaluate plain --model base -o challenger")
    with Path("score.json").open("w", encoding="utf-8") as file, contextlib.redirect_stdout(file):
        run("score plain challenger --json")


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def make_archive(version, *steps):
    """Run the steps in ROOT, and pack what they leave into the file that the command line names."""
    assert kc.__version__ == version
    archive = Path(sys.argv[1]).absolute()
    ROOT.mkdir()
    os.chdir(ROOT)
    for step in steps:
        step()
    with tarfile.open(archive, "w:xz") as file:
        for path in sorted(ROOT.iterdir()):
            file.add(path, path.name, filter=anonymous)
    shutil.rmtree(ROOT)


if __name__ == "__main__":
    make_archive("0.1.0", write_inputs, make_builds, make_models)
