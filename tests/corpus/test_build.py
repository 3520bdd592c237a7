import base64
import json
import os
import shutil
import subprocess
import sys

import polars as pl
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

import kencorpus as kc
from kencorpus.testing import FAULTS, make_corpus, write_anv, write_shard
from tests.helpers import clip, entries, manifest, sound, visible_files

HARMLESS = [name for name in FAULTS if name != "shared_speaker"]


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    source = make_corpus(tmp_path_factory.mktemp("faulty") / "Kalenjin", faults=HARMLESS)
    return source, kc.build(source, source.with_name("out"))


@pytest.mark.parametrize("name", HARMLESS)
def test_each_fault_has_its_outcome(faulty, name):
    _, built = faulty
    assert entries(built, "drop").get(f"{name}-0") == FAULTS[name].dropped_as
    assert entries(built, "repair").get(f"{name}-0") == FAULTS[name].repaired_as


def test_manifest_rows_have_the_promised_fields_and_audio(faulty):
    _, built = faulty
    rows = [row for split in built.manifests for row in manifest(built.out, split)]
    assert len(rows) == built.rows["kept"]
    for row in rows:
        assert set(row) == {
            *("id", "audio_filepath", "duration", "text", "lang", "target_lang", "prompt_mode", "language"),
            *("label_policy", "raw_text", "source_split", "speaker", "dialect", "gender", "type", "domain"),
        }
        assert (row["lang"], row["target_lang"], row["prompt_mode"]) == ("sw-KE", "sw-KE", "langID")
        info = soundfile.info(built.out / row["audio_filepath"])
        assert (info.samplerate, info.channels, info.subtype) == (16_000, 1, "PCM_16")
        assert info.duration == pytest.approx(row["duration"], abs=1 / 16_000)
    assert "Ngâ€™ato" in (built.out / "train.jsonl").read_text(encoding="utf-8")
    assert {f"audio/{path.parent.name}/{path.name}" for path in built.out.glob("audio/*/*")} == {
        row["audio_filepath"] for row in rows
    }


def test_build_json_describes_the_build(faulty):
    _, built = faulty
    record = json.loads((built.out / "build.json").read_text(encoding="utf-8"))
    test_rows = manifest(built.out, "test")
    assert (record["format_version"], record["rows"]) == (3, built.rows)
    assert record["policy"]["fingerprint"] == kc.policy(built.out / "policy.toml").fingerprint
    assert record["manifests"]["test.jsonl"]["tokens"] == sum(len(row["text"].split()) for row in test_rows)
    assert record["manifests"]["train.jsonl"]["out_of_scope"] == {"too_long": {"rows": 1, "seconds": 41.0}}


@pytest.mark.slow
def test_workers_and_the_step_by_step_way_give_the_same_bytes(faulty, tmp_path):
    source, built = faulty
    assert visible_files(kc.build(source, tmp_path / "two", workers=2).out) == visible_files(built.out)
    stepwise, expected = visible_files(kc.scan(source).export(tmp_path / "steps").out), visible_files(built.out)
    # Those two tell how it was made.
    different = {name for name in expected | stepwise if stepwise.get(name) != expected.get(name)}
    assert different <= {"build.json", "recipe.toml"}


@pytest.mark.slow
@settings(max_examples=12)
@given(st.dictionaries(st.sampled_from(sorted(FAULTS)), st.integers(1, 2), max_size=7), st.integers(0, 99))
def test_rows_in_equal_rows_out_for_any_mix_of_faults(tmp_path_factory, faults, seed):
    source = make_corpus(tmp_path_factory.mktemp("mix") / "source", 12, faults, seed)
    out = kc.build(source, source.with_name("out"), speaker_overlap="drop").out
    written = pl.read_parquet(list(source.rglob("*.parquet")))["filename"].str.strip_suffix(".wav")
    kept = [row["id"] for path in out.glob("*.jsonl") for row in manifest(out, path.stem)]
    dropped = pl.read_parquet(out / "ledger.parquet").filter(action="drop")["id"].to_list()
    assert sorted(kept + dropped) == sorted(written)
    counts = json.loads((out / "build.json").read_text(encoding="utf-8"))["rows"]
    assert counts == {"seen": len(written), "kept": len(kept), "dropped": len(dropped)}


def test_the_ledger_names_the_shard_row_and_cause_of_a_bad_clip(tmp_path, cli):
    clips = [
        clip(0, audio=base64.b64encode(sound(0))),
        clip(1, audio=b"\1junk"),
        clip(2),
        clip(3, audio=None, seconds=4.7),
    ]
    built = kc.build(write_anv(tmp_path / "source", clips), tmp_path / "out")
    assert [row["duration"] for row in manifest(built.out)] == [1.0, 1.0]
    assert built.ledger.summary()["hours"].sum() * 3600 == pytest.approx(3)  # two kept, of which one repaired
    told = cli("why", built.out, "c1.wav").out
    assert all(part in told for part in ("decode_error", "train_scripted_000.parquet, row 1", "audio format"))
    assert "kept in train" in cli("why", built.out, "c2").out
    unknown = cli("why", built.out, "c22")
    assert (unknown.status, "closest are: c2" in unknown.err) == (2, True)


def test_a_null_transcript_never_becomes_a_word(faulty):
    entry = faulty[1].ledger.why("null_text-0").entries.row(0, named=True)
    assert (entry["reason"], entry["before"], entry["after"]) == ("empty_transcription", None, "")


@pytest.mark.slow
def test_a_payload_that_crashes_the_decoder_costs_only_its_row(tmp_path):
    # No payload is known to crash today's libsndfile, so the real decoder is made to abort on a marked one.
    (tmp_path / "sitecustomize.py").write_text(
        "import io, os, soundfile\n"
        "real = soundfile.SoundFile.__init__\n"
        "def fragile(self, file, *a, **k):\n"
        "    if isinstance(file, io.BytesIO) and file.getvalue().startswith(b'CRASH'): os.abort()\n"
        "    real(self, file, *a, **k)\n"
        "soundfile.SoundFile.__init__ = fragile\n"
    )
    flac = FAULTS["flac_audio"].plant(clip(2), None)
    source = write_anv(tmp_path / "source", [clip(0), clip(1, audio=b"CRASH\0"), flac])
    # A plain script with no __main__ guard, as users write them.
    (tmp_path / "job.py").write_text(f"import kencorpus as kc\nkc.build({str(source)!r}, 'out', workers=2)\n")
    environment = {**os.environ, "PYTHONPATH": str(tmp_path)}
    subprocess.run([sys.executable, "job.py"], cwd=tmp_path, env=environment, check=True)
    assert [row["id"] for row in manifest(tmp_path / "out")] == ["c0", "c2"]
    assert "decode_error: the audio crashes" in str(kc.Ledger.read(tmp_path / "out").why("c1"))


def test_out_still_loads_after_a_move_and_serves_as_a_source(faulty, tmp_path, monkeypatch):
    moved = shutil.copytree(faulty[1].out, tmp_path / "elsewhere")
    monkeypatch.chdir(tmp_path)
    assert not kc.verify("elsewhere").failed
    again = kc.build("elsewhere", "again")
    for split in ("train", "validation", "test"):
        assert [{**row, "audio_filepath": 0, "duration": 0} for row in manifest(again.out, split)] == [
            {**row, "audio_filepath": 0, "duration": 0} for row in manifest(moved, split)
        ]
    with pytest.raises(kc.KencorpusError, match="never modified"):
        kc.build("elsewhere", "elsewhere")


def test_flac_and_another_prompt_on_request(tmp_path):
    source = write_anv(tmp_path / "source", [clip(0)])
    as_wav = soundfile.read(tmp_path / "a" / manifest(kc.build(source, tmp_path / "a").out)[0]["audio_filepath"])[0]
    (row,) = manifest(kc.build(source, tmp_path / "a", audio_format="flac", prompt="so-SO").out)
    assert (soundfile.info(tmp_path / "a" / row["audio_filepath"]).format, row["lang"]) == ("FLAC", "so-SO")
    assert (soundfile.read(tmp_path / "a" / row["audio_filepath"])[0] == as_wav).all()


def test_a_line_separator_in_a_transcript_does_not_split_its_row(tmp_path):
    shard = write_shard(tmp_path / "a.parquet", [clip(0, text="one\u2028two\x85three")])
    assert manifest(kc.build(shard, tmp_path / "out").out)[0]["raw_text"] == "one\u2028two\x85three"


def test_a_folder_that_kencorpus_did_not_write_is_never_overwritten(faulty, tmp_path, cli):
    (tmp_path / "train.jsonl").write_text("mine")
    outcome = cli("build", faulty[0], "-o", tmp_path)
    assert (outcome.status, "will not be overwritten" in outcome.err) == (2, True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--speaker-overlap", "maybe"], "'refuse', 'drop' or 'allow'"),
        (["--max-duration", "0"], "max_duration"),
        (["--workers", "0"], "workers"),
        (["--policy", "klingon/v9"], "klingon/v9"),
        (["--stratify", "dialect"], "does nothing without"),
        (["--hours", "1", "--stratify", "height"], "height"),
        (["--resplit", "--share", "train=0.5"], "add up to 1"),
        (["--column", "text"], "NAME=VALUE"),
        (["--reviews", "absent.csv"], "absent.csv"),
        (["--language", "somali"], "only kalenjin"),
    ],
)
def test_a_bad_option_is_refused_before_anything_is_written(faulty, tmp_path, cli, arguments, message):
    outcome = cli("build", faulty[0], "-o", tmp_path / "out", *arguments)
    assert (outcome.status, outcome.out) == (2, "")
    assert message in outcome.err
    assert not (tmp_path / "out").exists()


def test_json_is_all_that_is_printed_when_asked(faulty, cli):
    source, built = faulty
    assert cli("build", source, "-o", built.out, "--json").json["rows"] == built.rows
    assert {finding["status"] for finding in cli("verify", built.out, "--json").json["findings"]} == {"passed"}
    assert cli("why", built.out, "too_long-0", "--json").json["clips"][0]["reason"] == "too_long"


@pytest.mark.slow
def test_the_demo_says_that_it_is_synthetic_and_spares_a_real_build(faulty, tmp_path, cli):
    outcome = cli("demo", "-o", tmp_path / "demo")
    assert outcome.status == 0
    assert all(word in outcome.out for word in ("synthetic", "too_long", "Next step"))
    page = (tmp_path / "demo/report.html").read_text(encoding="utf-8")
    assert all(word in page for word in ("base64_audio", "truncated_audio", "--segment"))
    assert not kc.verify(tmp_path / "demo").failed
    edited = next(tmp_path.glob("demo/synthetic-source/**/meta.csv"))
    edited.write_bytes(mine := edited.read_bytes() + b"\n")
    assert (cli("demo", "-o", tmp_path / "demo").status, edited.read_bytes()) == (0, mine)
    assert cli("demo", "-o", faulty[1].out).status == 2


@pytest.mark.slow
def test_the_core_never_loads_torch():
    code = "from kencorpus import *; import kencorpus.cli, sys; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.slow
def test_reviews_do_not_change_who_a_resplit_holds_out(tmp_path):
    source = write_anv(tmp_path / "source", [clip(n, speaker=f"s{n // 2}") for n in range(20)])
    plain = kc.build(source, tmp_path / "out", resplit=True).ledger.clips
    held_out = plain.filter(split="test")["id"]
    (tmp_path / "reviews.csv").write_text("id,decision\n" + "".join(f"{name},drop\n" for name in held_out))
    reviewed = kc.build(source, tmp_path / "out", resplit=True, reviews=tmp_path / "reviews.csv")
    assert reviewed.ledger.clips["split"].equals(plain["split"])
    assert entries(reviewed, "drop") == dict.fromkeys(held_out, "review")
