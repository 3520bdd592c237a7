import polars as pl
import pytest

import kencorpus as kc
from tests.helpers import sound

ROWS = {
    "a": ("train", "s1", "Ber ahinya.", 1.0),
    "b": ("train", "s1", "Amosi [disfluency] nade.", 1.0),
    "c": ("train", "s2", "Oyawore uru.", 2.0),
    "d": ("train", "s3", "Erokamano maduong'.", 1.0),
    "e": ("test", "s4", "Oriti ahinya.", 1.0),
}


def build(folder, rows, sounds=None, **options):
    (folder / "source").mkdir(parents=True)
    lines = ["path,split,speaker,text"]
    for name, (split, speaker, text, seconds) in rows.items():
        (folder / f"source/{name}.wav").write_bytes(sound(ord((sounds or {}).get(name, name)), seconds))
        lines.append(f"{name}.wav,{split},{speaker},{text}")
    (folder / "source/metadata.csv").write_text("\n".join(lines))
    return kc.build(folder / "source", folder / "out", language="luo", workers=1, **options).out


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    return build(tmp_path_factory.mktemp("old"), ROWS)


def changes(difference):
    return difference.rows.select("id", "change", "split", "reason").rows()


@pytest.mark.slow
def test_each_kind_of_change_is_told_with_its_reason(old, tmp_path, cli):
    rows = ROWS | {"a": ("train", "s1", "Ber kabisa.", 1.0), "d": ("test", *ROWS["d"][1:])}
    new = build(tmp_path, rows | {"f": ("train", "s1", "Wan kanyo.", 1.0)}, max_duration=1.5, policy="luo/standard-v1")
    assert changes(kc.diff(old, new)) == [
        ("f", "added", "train", "source"),
        ("c", "removed", "train", "too_long"),
        ("a", "relabelled", "train", "source"),
        ("b", "relabelled", "train", "label_policy"),
        ("d", "moved", "test", "source, from train"),
    ]
    told = cli("diff", old, new, "--json").json
    assert [told[key] for key in ("added", "removed", "relabelled", "moved")] == [1, 1, 2, 1]
    assert told["hours"]["removed"] == pytest.approx(2 / 3600)
    assert told["settings"].keys() == {"policy", "max_duration"}
    assert told["settings"]["max_duration"] == {"old": 39.99, "new": 1.5}
    assert not told["comparable"]
    assert "cannot be compared: label policy" in cli("diff", old, new).out
    assert kc.diff(new, old).rows.filter(change="added")["reason"].to_list() == ["too_long"]


def test_a_change_to_train_leaves_scores_comparable(old, tmp_path):
    difference = kc.diff(old, build(tmp_path, ROWS, max_duration=1.5))
    assert difference.comparable and "can be compared" in repr(difference)
    assert difference.summary().drop("hours").rows() == [("removed", "train", "too_long", 1)]


def test_a_clip_is_known_by_its_sound_and_not_by_its_name(old, tmp_path):
    renamed = {"z" if name == "a" else name: row for name, row in ROWS.items()}
    difference = kc.diff(old, build(tmp_path, renamed, sounds={"z": "a", "e": "y"}))
    assert changes(difference) == [("e", "added", "test", "other_audio"), ("e", "removed", "test", "other_audio")]
    assert difference.obstacles == ["audio"]


def test_builds_of_the_first_release(released, cli):
    assert kc.diff(released / "nemo", released / "lhotse").rows.is_empty()
    rows = kc.diff(released / "plain", released / "nemo").rows
    assert rows.filter(pl.col("reason") == "segment", change="added").height > 1
    assert "was refused" in cli("diff", released / "plain", released / "refused").err
