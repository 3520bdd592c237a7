import json
import shutil
from pathlib import Path

import pytest

from kencorpus.errors import CheckFailed, InputError
from kencorpus.models import evaluate, finetune, promote
from kencorpus.models.champions import is_champion, verify_champion
from kencorpus.models.records import checksum_list, locate
from tests.models.parrot import rows, write_manifest, write_model

RIGHT, WRONG = "moja mbili", "moja tatu"
FIRST = Path("champions/kalenjin/v1")


def evaluated(name, nandi, kipsigis, **options):
    """The evaluation of a model that says one thing for the 24 Nandi clips and another for the 8 Kipsigis ones."""
    model = write_model(Path("models", name), {1600: nandi, 1760: kipsigis})
    return evaluate("data", model, Path("scores", name), **options).folder


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    return tmp_path_factory.mktemp("saved")


@pytest.fixture(autouse=True)
def first_champion(workshop, saved):
    """Made once, and then copied."""
    if not any(saved.iterdir()):
        crown_first()
        shutil.copytree(workshop, saved, dirs_exist_ok=True)
    else:
        shutil.copytree(saved, workshop, dirs_exist_ok=True)


def crown_first():
    listed = [
        {"id": f"k{n}", "speaker": f"s{n}", "language": "kalenjin"}
        | ({"dialect": "Nandi"} if n < 24 else {"dialect": "Kip|<b>sigis", "samples": 1760})
        for n in range(32)
    ]
    write_manifest(Path("data/test.jsonl"), listed)
    assert promote(evaluated("first", "", RIGHT), "champions").champion == FIRST


def tamper(path, content):
    path.chmod(0o644)
    path.write_text(content)


@pytest.mark.slow
def test_a_better_model_is_promoted_and_its_regressions_are_shown(cli):
    outcome = cli("promote", evaluated("second", RIGHT, WRONG), "--to", "champions")
    assert outcome.status == 0
    assert "WER goes from 75.00% to 12.50%" in outcome.out
    assert "clearly worse for dialect Kip|<b>sigis (+50.00%)" in outcome.out
    record = json.loads(Path("champions/kalenjin/v2/champion.json").read_text())
    assert (record["previous"], record["scores"]["wer"]) == ("v1", 0.125)
    assert locate("champions/kalenjin") == Path("champions/kalenjin/v2/model").absolute()
    assert not verify_champion("champions").failed
    assert r"Kip\|\<b\>sigis" in Path("champions/kalenjin/v2/README.md").read_text()


@pytest.mark.parametrize("kipsigis", [RIGHT, WRONG])
def test_a_model_that_is_no_better_needs_a_reason(cli, kipsigis):
    folder = evaluated("second", "", kipsigis)
    outcome = cli("promote", folder, "--to", "champions", "--json")
    assert (outcome.status, outcome.json["promoted"]) == (1, False)
    champion = promote(folder, "champions", force="it is smaller").champion
    assert "Allowed: it is smaller" in (champion / "README.md").read_text()


def test_a_dry_run_writes_nothing():
    promotion = promote(evaluated("second", RIGHT, RIGHT), "champions", dry_run=True)
    assert (promotion.report.failed, promotion.champion) == (False, None)
    assert [path.name for path in FIRST.parent.iterdir()] == ["v1"]


@pytest.mark.slow
def test_a_leaky_score_does_not_win():
    write_manifest(Path("data/train.jsonl"), rows("train", speaker="s0"))
    finetune("data", "base", "run", allow_leak="a pilot")
    evaluate("data", "run", "leaky", allow_leak="a pilot")
    assert promote("leaky", "champions").report["fair_test"].status == "failed"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "words"), [({"policy": "none"}, "label policy"), ({"contexts": ["56,3"]}, "context")]
)
def test_other_conditions_are_refused_until_the_champion_meets_them(options, words):
    challenger = evaluated("second", RIGHT, RIGHT, **options)
    with pytest.raises(InputError, match=words):
        promote(challenger, "champions")
    with pytest.raises(InputError, match="not an evaluation of the champion"):
        promote(challenger, "champions", against=evaluated("straw", "", "", **options))
    again = evaluate("data", FIRST, "again", **options).folder
    assert promote(challenger, "champions", against=again).champion.name == "v2"


def test_other_audio_under_the_same_ids_is_refused():
    shutil.copy("data/train0.wav", "data/k0.wav")
    with pytest.raises(InputError, match="different audio"):
        promote(evaluated("second", RIGHT, RIGHT), "champions")


def test_only_the_evaluated_model_is_promoted():
    folder = evaluated("second", RIGHT, RIGHT)
    Path("models/second").rename("moved")
    with pytest.raises(InputError, match="--model"):
        promote(folder, "champions")
    with pytest.raises(InputError, match="SHA-256 differs"):
        promote(folder, "champions", model="base")
    assert [path.name for path in FIRST.parent.iterdir()] == ["v1"]
    assert promote(folder, "champions", model="moved").champion


@pytest.mark.parametrize("options", [{"to": "data"}, {"to": "champions", "name": "../outside"}])
def test_champions_stay_in_their_own_folder(options):
    with pytest.raises(InputError):
        promote("scores/first", **options)


def test_a_champion_is_read_only_and_may_be_copied():
    assert not any(path.stat().st_mode & 0o222 for path in FIRST.rglob("*") if path.is_file())
    shutil.copytree(FIRST, "copy")
    assert not verify_champion("copy").failed
    assert [is_champion(path) for path in ("copy", FIRST.parent, "champions", "data", "gone")] == [1, 1, 1, 0, 0]
    assert str(Path.cwd()) not in Path("copy/report.json").read_text()


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda: tamper(FIRST / "model/memory.json", "{}"), "memory.json has changed"),
        (lambda: (FIRST / "champion.json").rename("away"), "champion.json is missing"),
        (lambda: (FIRST / "SHA256SUMS").rename("away"), "SHA256SUMS is missing"),
        (lambda: (FIRST / "extra.txt").touch(), "extra.txt has no checksum"),
    ],
)
def test_damage_is_found_and_stops_a_promotion(damage, words):
    damage()
    assert words in verify_champion(FIRST)["champion_files"].message
    with pytest.raises(CheckFailed):
        promote("scores/first", "champions")


def test_fresh_checksums_do_not_hide_a_swapped_model():
    tamper(FIRST / "model/memory.json", "{}")
    (FIRST / "SHA256SUMS").rename("old")
    (FIRST / "SHA256SUMS").write_text(checksum_list(FIRST))
    assert verify_champion(FIRST)["champion_model"].status == "failed"
