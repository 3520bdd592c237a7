"""Made `0.2.0.tar.xz`. It runs only in a checkout of release 0.2.0, with the `align` extra: see README.md."""

import json
import os
import shutil
import tarfile
from pathlib import Path
from unittest import mock

import numpy as np
import polars as pl
import soundfile
from make_0_1_0 import RATE, ROOT, make_archive, make_builds, make_models, melody, run, write_csv, write_inputs

import kencorpus as kc
from kencorpus.alignment import choice
from kencorpus.alignment.learned import training
from tests.extras.alignment import tones

SHARES = {"train": 0.6, "validation": 0.2, "test": 0.2}
SPLIT_OF_SPEAKER = ("train", "train", "train", "train", "dev", "test")
LETTERS = "kmnstlwbaeiou"


def write_language(folder, language, splits=SPLIT_OF_SPEAKER):
    """Two clips of each speaker. The first clip and the last have the same sentence."""
    Path(folder).mkdir(exist_ok=True)
    rows = []
    for number in range(2 * len(splits)):
        name, speaker = f"{language}-{number}", number // 2
        if not (file := Path(folder, f"{name}.wav")).exists():
            soundfile.write(file, melody(name, 0.5 + number / 100), RATE)
        text = tones.sentence([ord(language[0]), number % 11], words=2).capitalize() + " [cs]ok."
        rows.append((file.name, text, f"{language}-s{speaker}", language, splits[speaker]))
    write_csv(f"{folder}/metadata.csv", ("path", "text", "speaker", "language", "split"), rows)


def make_builds_from_options():
    write_language("kikuyu", "kikuyu")
    write_language("dholuo", "dholuo")
    build = "build --workers 1"
    run(f"{build} source -o sampled --language kalenjin --hours 0.0005 --seed 3 --disjoint-prompts")
    run(f"{build} kikuyu dholuo -o languages --resplit --disjoint-prompts --policy dholuo=dholuo/historical-cs")
    output = "--format lhotse --audio-format flac --prompt en-US"
    run(f"{build} source -o flac --language kalenjin --policy my-lab.toml {output}")

    write_language("moved", "somali", ("train", "train", "train", "dev", "test", "test"))
    run(f"{build} moved -o kept-splits")
    write_language("moved", "somali", ("train", "train", "train", "dev", "train", "test"))
    run(f"{build} moved -o kept-splits")

    run(f"{build} dholuo -o refused-rebuild")
    leaky = pl.read_csv("dholuo/metadata.csv").with_columns(speaker=pl.lit("one"))
    leaky.write_csv("dholuo/leaky.csv")
    run(f"{build} dholuo/leaky.csv -o refused-rebuild", status=1)
    Path("dholuo/leaky.csv").unlink()


def make_edited_builds():
    for out in ("edited", "edits-applied"):
        run(f"build dholuo -o {out} --workers 1")
        manifest = Path(out, "train.jsonl")
        first, _, *others = map(json.loads, manifest.read_bytes().splitlines())
        manifest.write_text("".join(json.dumps(row) + "\n" for row in [first | {"text": "ber ahinya"}, *others]))
        run(f"build dholuo -o {out} --workers 1", status=2)
    [edits] = Path("edits-applied").glob("edits-*.csv")
    run(f"build dholuo -o edits-applied --reviews {edits} --workers 1")


def k_as_g(text):
    return text.replace("k", "g")


def make_builds_from_a_notebook():
    scanned = kc.scan("source", language="kalenjin", workers=1)
    (
        scanned.normalize("my-lab.toml")
        .drop(too_short=pl.col("duration") < 0.505, unwanted=pl.col("id") == "valid-2")
        .with_columns(words=pl.col("text").str.split(" ").list.len(), speaker=pl.col("speaker").replace("s2", "s1"))
        .measure(peak=lambda samples: float(np.abs(samples).max()))
        .apply_reviews("decisions.csv")
        .resplit(SHARES, seed=1)
        .segment(ctm="words.ctm", max_duration=3)
        .sample(0.0015, seed=2)
        .export("notebook")
    )
    with_function = kc.policy("kalenjin").extend("my-lab/function-v1", k_as_g)
    cut = scanned.normalize(with_function).apply_reviews("decisions.csv").segment(ctm="words.ctm", max_duration=3)
    cut.export("function")

    dholuo = kc.scan("dholuo", workers=1).normalize("dholuo/standard-v1").curate(max_duration=20)
    kc.concat(scanned.normalize(), dholuo).separate_prompts().export("concat")
    kc.scan(["kikuyu", "dholuo"], workers=1).resplit(splits_from="languages", seed=5).export("splits-from")

    kc.open("nemo", workers=1).drop(first_look=pl.col("id") == "kept-3").export("opened-once")
    kc.open("opened-once", workers=1).drop(second_look=pl.col("id") == "story-002").export("opened-twice")

    with tarfile.open(Path(__file__).with_name("0.1.0.tar.xz")) as archive:
        archive.extractall("unpacked", filter="fully_trusted")
    Path("unpacked/nemo").rename("build-of-0.1.0")
    shutil.rmtree("unpacked")
    kc.open("build-of-0.1.0", workers=1).drop(first_look=pl.col("id") == "kept-3").export("opened-0.1.0")


def chords(text, seed):
    """A chord for each letter. Each repeats one period exactly, so the archive stays small."""
    chance, time, parts = np.random.default_rng(seed), np.arange(160) / RATE, []
    for letter in f" {text} ":
        at = LETTERS.find(letter)
        period = sum(3000 * np.sin(2 * np.pi * hertz * time) for hertz in (300 + 100 * at, 2000 + 400 * (5 * at % 13)))
        parts.append(np.tile(period, chance.integers(6, 13)) if at >= 0 else np.zeros(160 * chance.integers(12, 25)))
    return np.concatenate(parts).astype(np.int16)


def rounded(teach):
    """Round each large kernel to a few values after training, so that the weights compress."""

    def teach_and_round(*arguments):
        network = teach(*arguments)
        for weights in network.parameters():
            if weights.numel() > 10_000:
                step = weights.data.std() / 2
                weights.data.copy_((weights.data / step).round() * step + 0.0)
        return network

    return teach_and_round


def make_builds_with_an_aligner():
    rows = []
    for number, split in enumerate(["train"] * 31 + ["validation"] * 2 + ["test"] * 2):
        text = tones.sentence(number, words=50 if number == 30 else 6)
        label = tones.sentence({10: 11, 11: 12, 12: 13, 34: 134}[number]) if number in (10, 11, 12, 34) else text
        rows.append({"id": f"c{number}", "text": label, "split": split, "samples": chords(text, number)})
    tones.write_source(Path("tones"), rows)
    with (
        mock.patch.object(choice, "LEAST_SECONDS", 60),
        mock.patch.object(training, "taught", rounded(training.taught)),
    ):
        run("build tones -o aligned --language kikuyu --check-labels --segment --max-duration 15 --workers 1")
    # Only a run that is resumed reads the cache's copies of the weights.
    shutil.rmtree("aligned/.kencorpus/cache")
    scanned = kc.scan("tones", language="kikuyu", workers=1)
    scanned.check_labels("aligned", drop=True).segment("aligned", max_duration=15).export("aligned-notebook")


def make_single_outputs():
    run("audit plain --html audit.html")
    run("results challenger champions --csv results.csv")


if __name__ == "__main__":
    os.environ["KENCORPUS_HOME"] = str(ROOT / "home")
    make_archive(
        "0.2.0",
        write_inputs,
        make_builds,
        make_builds_from_options,
        make_edited_builds,
        make_builds_from_a_notebook,
        make_models,
        make_single_outputs,
        make_builds_with_an_aligner,
    )
