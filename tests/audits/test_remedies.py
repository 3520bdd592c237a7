"""Follows the remedy of each finding of an audit, as the user sees it, and checks what it does."""

import json
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import kencorpus as kc
from kencorpus.audits.label_fit import suspect_words
from kencorpus.ledgers.suspect_words import SUSPECT_WORDS
from kencorpus.testing import make_corpus, voice, wav_bytes, write_anv
from tests.audits.makers import write_manifest, write_tokenizer
from tests.audits.test_audio import SOUNDS
from tests.audits.test_foreign_text import REMARKS, invented
from tests.copies import RATE
from tests.helpers import audio_folder, clip, manifest, sound
from tests.remedies import follow, runnable
from tests.reviews.marked import SUSPECTS, marked_corpus

pytestmark = pytest.mark.slow

SOURCE = Path("my source")
OUT = Path("my source-build")
REVIEW = Path("my source-build-review")


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def listed(*rows):
    """Writes a source. A row needs only what sets it apart from a good training clip."""
    SOURCE.mkdir(exist_ok=True)
    table = []
    for number, row in enumerate(rows):
        row = {"path": f"c{number}.wav", "text": f"Ber {'ahinya'[: number % 5 + 2]} {number * 'a'}"[:24]} | row
        (SOURCE / row["path"]).write_bytes(row.pop("audio", None) or sound(number))
        table.append({"speaker": f"s{number}", "split": "train", "language": "luo"} | row)
    pl.DataFrame(table, infer_schema_length=None).write_csv(SOURCE / "metadata.csv")
    return SOURCE


def audited(code, source=SOURCE, **options):
    finding = kc.audit(source, workers=1, **options)[code]
    assert finding.status != "passed", finding.message
    return finding


def status_after(code, **options):
    return kc.audit(OUT, workers=1, **options)[code].status


def review_after(finding, cli):
    """Runs the build that a review needs, and then the review. Returns the ids on its page."""
    commands = runnable(finding.remedy)
    place = next(place for place, command in enumerate(commands) if "kencorpus review" in command)
    follow(" ".join(f"`{command}`" for command in commands[max(place - 1, 0) : place + 1]), cli)
    return set(pl.read_csv(REVIEW / "sheet.csv", infer_schema=False)["id"])


def wav(samples, rate=RATE):
    return wav_bytes(np.asarray(samples).astype(np.int16), rate)


TEST = {"split": "test"}
STEREO = np.stack([voice(1, 7, RATE)] * 2, axis=1)
SHARED = [{"speaker": "ann"}, {"speaker": "ann", **TEST}, *[{}] * 8]
DIALECTS = [{"dialect": "east"}] * 10 + [{"dialect": "west", **TEST}] * 10


@pytest.mark.parametrize(
    ("code", "rows", "option"),
    [
        ("speaker_overlap", SHARED, "--resplit"),
        ("speaker_overlap", SHARED, "--speaker-overlap"),
        ("audio_overlap", [{}, {}, {"audio": sound(0), "text": "Ber ah", **TEST}], ""),
        ("text_overlap", [{"text": "Ber"}, {}, {"text": "Ber", **TEST}], ""),
        ("held_out_text_overlap", [*[{}] * 8, {"text": "Ber", "split": "dev"}, {"text": "Ber", **TEST}], ""),
        ("audio_faults", [{}, {"audio": b"not audio"}], ""),
        ("unusable_text", [{}, {"text": "..."}], ""),
        ("mojibake", [{"text": "mÅ©ndÅ© nÄ©"}, {}], ""),
        ("sample_rates", [{}, {"audio": sound(1, rate=8000)}], ""),
        ("no_speech", [{}, {"audio": wav(SOUNDS["hiss"])}], "--drop"),
        ("mostly_silent", [{}, {"audio": wav(SOUNDS["pause"])}], "--drop"),
        ("dialect_balance", DIALECTS, ""),
    ],
)
def test_the_build_that_a_remedy_makes_passes_the_check(code, rows, option, cli):
    follow(audited(code, listed(*rows)), cli, having=option)
    assert status_after(code) == "passed"
    assert manifest(OUT)


def test_new_splits_are_made_over_an_earlier_build_too(cli):
    built = kc.build(listed(*SHARED), OUT, speaker_overlap="allow", workers=1)
    follow(built.report["speaker_overlap"], cli, having="--resplit")
    assert status_after("speaker_overlap") == "passed"


@pytest.mark.parametrize(
    ("code", "faulty"),
    [
        ("no_speech", [{"audio": wav(SOUNDS["hiss"])}]),
        ("mostly_silent", [{"audio": wav(SOUNDS["pause"])}]),
        ("narrow_band", [{"audio": wav(SOUNDS["phone"])}]),
        ("clipping", [{"audio": wav(np.clip(voice(1, 9, RATE) * 50.0, -32768, 32767))}]),
        ("low_level", [{"audio": wav(voice(1, 9, RATE) / 300)}]),
        ("listed_durations", [{"duration": 9.0}]),
        ("conflicting_labels", [{"audio": sound(9)}, {"audio": sound(9)}]),
        ("loops", [{"text": "ber ka " * 5, "audio": sound(9, 3)}]),
        ("speaking_rate", [{"text": "a", "audio": sound(9, 6)}]),
        ("unseen_characters", [{"text": "Zuzu", **TEST}]),
    ],
)
def test_the_review_that_a_remedy_makes_has_the_faulty_clips(code, faulty, cli):
    finding = audited(code, listed(*faulty, {}, {}))
    assert review_after(finding, cli) == {f"c{number}" for number in range(len(faulty))}


def test_one_clip_of_a_speaker_who_sounds_faulty_comes_first(cli):
    faulty = [{"speaker": "ann", "audio": wav(SOUNDS[name])} for name in ("hiss", "hum", "dead")]
    finding = audited("sound_by_speaker", listed({}, *faulty))
    assert finding.evidence["speaker"][0] == "ann"
    assert finding.evidence["id"][0] in review_after(finding, cli)


@pytest.mark.parametrize("code", ["missing_tildes", "tilde_rate", "lost_letter"])
def test_a_review_offers_the_labels_without_tildes(code, cli):
    words = [f"mũndũ nĩ {word}" for word in invented(60)]
    typed = [
        {"text": f"mũndũ nĩ {text[9:].split()[0]} {'a' * (n % 9)}", "speaker": "ann"}
        for n, text in enumerate(words[:45])
    ]
    start = "mũndũ n? mũnd?" if code == "lost_letter" else "mundu ni mundu ni"
    bare = [{"text": f"{start} {text[9:].split()[0]} ka", "speaker": "bob"} for text in words[45:]]
    finding = audited(code, listed(*(row | {"language": "kik"} for row in (*bare, *typed))))
    offered = review_after(finding, cli)
    assert offered and offered <= {f"c{number}" for number in range(len(bare))}


def test_a_review_offers_the_doubtful_words(cli):
    marked_corpus(Path()).export(OUT)
    checked = pl.DataFrame({"id": ["missing", "wrong"], "split": "train", "raw_text": ""})
    finding = suspect_words(pl.DataFrame(SUSPECTS, SUSPECT_WORDS, orient="row"), checked)
    follow(finding, cli, out=OUT, FOLDER=REVIEW)
    assert pl.read_csv(REVIEW / "sheet.csv")["id"].to_list() == finding.evidence["id"].to_list() == ["wrong", "missing"]


def test_text_in_another_language_is_reviewed_or_dropped(cli):
    rows = [{"text": text, "audio": sound(n, 2)} for n, text in enumerate([*REMARKS, *invented(110)])]
    finding = audited("foreign_text", listed(*rows))
    assert review_after(finding, cli) >= {"c0", "c1"}
    follow(finding, cli, having="--drop")
    dropped = kc.Ledger.read(OUT).table.filter(action="drop", reason="other_language")["id"]
    assert set(dropped) == set(finding.evidence["id"])


@pytest.mark.parametrize(
    ("code", "text", "step"),
    [
        ("unknown_markers", "Ber [zzz] ka", 'step = "markers"\nnames = ["zzz"]\nname = "mine"'),
        ("characters", "Ber ж", 'step = "words"\nmap = { "ж" = "a" }'),
        ("tokenizer_coverage", "Ber z", 'step = "words"\nmap = { z = "a" }'),
    ],
)
def test_a_policy_of_your_own_fixes_the_labels(code, text, step, cli, write):
    tokenizer = write_tokenizer(Path("tokenizer.model"), "ber ahinya ka")
    finding = audited(code, listed({"text": text}, {}), tokenizer=tokenizer)
    write("my-policy.toml", f'name = "mine/luo-v1"\nextends = "dholuo/standard-v3"\n[[steps]]\n{step}\n')
    follow(finding, cli)
    assert status_after(code, tokenizer=tokenizer) == "passed"


def test_a_tokenizer_can_be_named(cli):
    tokenizer = write_tokenizer(Path("tokenizer.model"), "ber")
    outcome = follow(audited("tokenizer_coverage", listed({})), cli, MODEL=tokenizer, exits=1)
    assert "The tokenizer lacks" in outcome.out


@pytest.mark.parametrize(("code", "text"), [("markers", "Ber [cs] ka"), ("mojibake", "mÅ©ndÅ© nÄ©")])
def test_the_standard_policy_replaces_the_one_of_the_run(code, text, cli):
    built = kc.build(listed({"text": text}, {}), OUT, policy="none", workers=1)
    assert built.report[code].status == "warning"
    follow(built.report[code], cli)
    assert status_after(code) == "passed"


@pytest.mark.parametrize(("code", "field"), [("speaker_overlap", "speaker"), ("dialect_balance", "dialect")])
def test_a_column_can_be_named(code, field, cli):
    source = listed(*({"speaker": None, "zone": f"z{n}", "split": split} for n, split in enumerate(["train", "test"])))
    command = next(line for line in runnable(audited(code, source).remedy) if "--column" in line)
    follow(f"`{command.replace('NAME', 'zone')}`", cli)
    assert [row[field].lower() for row in manifest(OUT)] == ["z0"]


def test_a_manifest_becomes_mono_and_loses_its_malformed_line(cli):
    from soundfile import write

    path = write_manifest(audio_folder(SOURCE, "train0.wav") / "train.jsonl", {}, {})
    write(SOURCE / "train1.wav", STEREO, RATE)
    path.write_text(path.read_text(encoding="utf-8") + '{"audio_filepath": "cut\n', encoding="utf-8")
    for code in ("channels", "unread_rows"):
        follow(audited(code, path), cli)
    report = kc.audit("train-build", workers=1)
    assert (report["channels"].status, "unread_rows" in report, len(manifest("train-build"))) == ("passed", False, 2)


def test_a_test_row_in_a_training_shard_goes_back_to_test(cli):
    from kencorpus.testing.corpora import write_shard

    write_anv(SOURCE, [clip(0), clip(1, split="dev_test")])
    write_shard(next(SOURCE.glob("train/*/audios/*")), [clip(0), clip(2, split="dev_test")])
    follow(audited("source_split_leak"), cli)
    assert {row["id"] for row in manifest(OUT, "test")} == {"c1", "c2"}


def test_long_clips_are_kept_and_dropped_clips_are_explained(cli):
    report = kc.audit(make_corpus(SOURCE, 12, ["too_long"]), workers=1)
    assert "too_long" in follow(report["curation_skew"], cli).out
    follow(report["hours_lost"], cli, having="--max-duration")
    assert "too_long-0" in {row["id"] for row in manifest(OUT)}


def test_long_clips_are_cut_with_the_timings_of_the_run(cli, write):
    words = [f"ber{letter}" for letter in "abcdefghij"]
    bursts = np.concatenate([np.concatenate([voice(0.6, seed, RATE), np.zeros(6400)]) for seed in range(10)])
    source = listed({"text": " ".join(words), "audio": wav(bursts)}, {})
    write("words.ctm", "".join(f"c0 1 {at} 0.6 {word}\n" for at, word in enumerate(words)))
    finding = audited("hours_lost", source, max_duration=4)
    [command] = [line for line in runnable(finding.remedy) if "--segment" in line]
    follow(f"`{command} --ctm words.ctm`", cli)
    assert " ".join(row["text"] for row in manifest(OUT) if row.get("parent_id")) == " ".join(words)


def test_a_dropped_clip_is_explained(cli):
    finding = audited("hours_lost", listed({}, {"text": "..."}))
    assert "empty_after_normalization" in follow(finding, cli).out


def test_a_clip_that_a_reviewer_kept_in_vain_is_explained(cli, write):
    source = listed({}, {"audio": sound(1, 3)})
    built = kc.build(source, OUT, reviews=write("r.csv", "id,decision\nc1,keep\n"), max_duration=2, workers=1)
    assert "too_long" in follow(built.report["review_left_out"], cli).out


def test_a_dominant_speaker_is_capped_and_more_speakers_are_added(cli):
    ann = [
        {"speaker": "ann", "audio": sound(number, 20, 8000), "text": "ber ka " * 2 + "a" * number}
        for number in range(10)
    ]
    report = kc.audit(listed(*ann, {}, {}), workers=1)
    follow(report["dominant_speakers"], cli)
    assert sum(row["duration"] for row in manifest(OUT) if row["speaker"] == "ann") == 60

    listed(*(row | {"speaker": f"s{n}", "audio": sound(n, 12, 8000)} for n, row in enumerate(ann * 2)))
    assert report["few_voices"].status == "warning"
    follow(report["few_voices"], cli)
    assert status_after("few_voices") == "passed"


def test_a_lopsided_corpus_is_built_again_with_more_speakers(cli):
    women = [{"gender": "female"}] * 10
    finding = audited("gender_balance", listed(*women))
    listed(*women, *[{"gender": "male"}] * 5)
    follow(finding, cli)
    assert status_after("gender_balance") == "passed"


def test_a_sample_of_an_ordered_source_has_the_mix_of_the_whole(cli):
    rows = [{"dialect": "east" if number < 20 else "west", "audio": sound(number, 2)} for number in range(40)]
    follow(audited("shard_order_skew", listed(*rows)), cli)
    dialects = [row["dialect"] for row in manifest(OUT)]
    assert (len(dialects), dialects.count("east")) == (18, 9)


def test_an_audit_with_no_audio_fails_until_the_audio_is_fetched(cli):
    listed({"text": "Ber " * 5}, {"text": "Ber ж", **TEST})
    shutil.copytree(SOURCE, "download")
    for file in SOURCE.glob("*.wav"):
        file.unlink()
    outcome = cli("audit", SOURCE, "--json")
    assert (outcome.status, outcome.json["status"]) == (1, "failed")
    assert outcome.json["verdict"].startswith("Nothing to train on")
    remedies = {finding["code"]: finding["remedy"] for finding in outcome.json["findings"]}
    assert all(command.startswith("kencorpus audit ") for remedy in remedies.values() for command in runnable(remedy))
    assert "listen" not in json.dumps(remedies).lower()

    shutil.copytree("download", SOURCE, dirs_exist_ok=True)
    for code in ("audio_faults", "audio_overlap", "hours_lost"):
        assert code not in follow(remedies[code], cli).out.partition("not checked")[2]


@pytest.mark.parametrize("rows", [[{"text": "..."}], [{"text": "..."}, TEST]])
def test_an_audit_fails_if_a_build_would_keep_nothing_to_train_on(rows, cli):
    outcome = cli("audit", listed(*rows), "--json")
    assert (outcome.status, outcome.json["status"]) == (1, "failed")
    assert outcome.json["verdict"].startswith("Nothing to train on")
    assert cli("build", SOURCE, "-o", OUT).status == 1
    listed({}, TEST)
    assert "Nothing to train on" not in follow(outcome.json["next_step"], cli).out


def test_a_test_set_alone_is_no_failure(cli):
    assert cli("audit", listed(TEST, TEST)).status == 0


def test_a_text_file_is_no_failure_and_its_remedies_need_no_audio(cli, write):
    write("lines.txt", "ber ka " * 5 + "\nber ж\nngâ€™ato\n")
    outcome = cli("audit", "lines.txt", "--language", "luo", "--json")
    remedies = {finding["code"]: finding["remedy"] for finding in outcome.json["findings"]}
    assert outcome.status == 0
    write("my-policy.toml", 'name = "mine/v1"\nextends = "dholuo/standard-v3"\n[[steps]]\nstep="words"\nmap={"ж"="a"}')
    assert "passed characters" in follow(remedies["characters"], cli, having="--policy").out
    write("lines.txt", "ber ka\n")
    for code in ("loops", "mojibake"):
        assert f"passed {code}" in follow(remedies[code], cli).out


def test_the_real_list_of_verses_has_nothing_to_train_on(real_data, cli):
    outcome = cli("audit", real_data / "kikuyu-bible")
    assert (outcome.status, "Nothing to train on" in outcome.out) == (1, True)
    assert "listen" not in outcome.out.lower() and "kencorpus review" not in outcome.out


@pytest.fixture
def one_voice_twice(real_data, voice_model):
    """Ann is in test, and in train as Anna. One of her clips is also filed under Ben."""
    folder = real_data / "english-learners"
    table = pl.read_csv(folder / "metadata.csv", infer_schema=False)
    ann, ben = (table.filter(speaker=speaker).select("path", "text").rows() for speaker in ("0036", "1033"))
    parts = [(ann[:3], "ann", "test"), (ann[3:6], "anna", "train"), ([*ben[:4], ann[6]], "ben", "train")]
    return [
        {"audio": (folder / path).read_bytes(), "text": text, "speaker": speaker, "split": split, "language": "english"}
        for clips, speaker, split in parts
        for path, text in clips
    ]


def test_the_remedies_of_the_voice_check(one_voice_twice, cli):
    report = kc.audit(listed(*one_voice_twice), check_voices=True, cache="cache", workers=1)
    overlap, mixed = report["voice_overlap"], report["mixed_voices"]
    assert (overlap.status, mixed.status) == ("failed", "failed")
    assert review_after(overlap, cli) == set(overlap.evidence.select("clip_id", "its_clip_id").row(0))
    shutil.rmtree(REVIEW)
    assert "c10" in review_after(mixed, cli)
    for finding in (overlap, mixed):
        follow(finding, cli, having="--speaker-overlap")
        assert [row["id"] for row in manifest(OUT)] == ["c6", "c7", "c8", "c9"]
    follow(overlap.remedy.replace("ID1,ID2", "ann,anna"), cli, having="--different-speakers")
    assert "anna" in {row["speaker"] for row in manifest(OUT)}


def test_clips_with_no_ids_are_compared_by_voice(one_voice_twice, cli):
    source = listed(*(row | {"speaker": None} for row in one_voice_twice))
    follow(audited("speaker_overlap", source, cache="cache"), cli, having="--check-voices")
    assert [row["id"] for row in manifest(OUT)] == ["c6", "c7", "c8", "c9"]


def test_a_speaker_with_only_short_clips_is_compared_once_a_longer_one_is_added(one_voice_twice, cli):
    ann, ben = one_voice_twice[:3], one_voice_twice[6:10]
    source = listed(*ann, {**ben[0], "audio": sound(0, 0.3), "text": "Ber"})
    finding = audited("voice_overlap", source, check_voices=True, cache="cache")
    listed(*ann, *ben)
    follow(finding, cli)
    assert (finding.status, status_after("voice_overlap")) == ("not_checked", "passed")
