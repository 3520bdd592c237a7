"""Where a file's end is in doubt, the ledger says so, and the label decides."""

import soundfile

import kencorpus as kc
from kencorpus.audits.audio import SYMPTOMS
from kencorpus.testing import voice, wav_bytes
from tests.audio.test_quirks import ENCODERS, RATE, without_end_flag, written
from tests.helpers import manifest

SHORT = "Kongoi mising [a marker takes no time at all to say, however long it is]."
LONG = "Kongoi mising amun kiiyai kit ne kararan eng betusiek tugul che kokobata"


def with_an_earlier_take(seed):
    return wav_bytes(voice(2.0, seed, RATE), RATE) + voice(3.0, seed + 50, RATE).tobytes()


def build(folder, rows, **options):
    (folder / "source").mkdir(exist_ok=True)
    for name, (audio, _) in rows.items():
        (folder / "source" / name).write_bytes(audio)
    lines = "".join(f"{name}\t{text}\n" for name, (_, text) in rows.items())
    (folder / "source/list.tsv").write_text(f"file\ttext\n{lines}")
    return kc.build(folder / "source", folder / "out", policy="none", **options)


def notes(built):
    entries = built.ledger.table.select("id", "action", "reason").rows()
    return {clip: (action, reason) for clip, action, reason in entries if reason not in SYMPTOMS}


def test_a_tail_counts_only_if_the_label_needs_it_and_then_fits(tmp_path):
    labels = {"stale.wav": SHORT, "needed.wav": LONG, "wrong.wav": LONG * 4}
    rows = {name: (with_an_earlier_take(seed), text) for seed, (name, text) in enumerate(labels.items())}
    built = build(tmp_path, rows)
    seconds = {row["id"]: soundfile.info(built.out / row["audio_filepath"]).duration for row in manifest(built.out)}
    assert seconds == {row["id"]: row["duration"] for row in manifest(built.out)}
    assert seconds == {"stale": 2.0, "needed": 5.0, "wrong": 2.0}
    tail = ("flag", "wav_tail")
    assert notes(built) == {"stale": tail, "needed": ("repair", "wav_header"), "wrong": tail}


def test_quirks_are_in_the_ledger_and_repairs_can_be_turned_off(tmp_path):
    def sound(seed):
        return voice(2.0, seed, RATE)

    rows = {
        "buffer.wav": (written(sound(1))[:-1600], SHORT),
        "joined.opus": (ENCODERS["opus"](sound(2)) + ENCODERS["opus"](sound(3)), LONG),
        "loud.wav": (written(sound(4) / 1000, subtype="FLOAT"), SHORT),
        "open.opus": (without_end_flag(ENCODERS["opus"](sound(5))), SHORT),
        "cut.aac": (ENCODERS["aac"](sound(6))[:-9], LONG),
    }
    expected = {
        "buffer": ("flag", "short_ending"),
        "joined": ("repair", "joined_files"),
        "loud": ("repair", "scaled_down"),
        "open": ("flag", "open_ending"),
        "cut": ("drop", "truncated_audio"),
    }
    assert notes(build(tmp_path, rows)) == expected
    unrepaired = dict.fromkeys(["joined", "loud"], ("drop", "decode_error"))
    assert notes(build(tmp_path, rows, repair=False)) == expected | unrepaired
