import json
from collections import Counter
from itertools import chain, islice
from pathlib import Path

import pytest

import kencorpus
from kencorpus.errors import InputError
from kencorpus.models import evaluate, finetune, preflight, promote
from kencorpus.models.batches import drawn, grouped, steps
from kencorpus.models.data import Clip
from kencorpus.models.settings import Settings
from tests.models.parrot import rows, write_manifest, write_model

# Kikuyu has 16 times the audio of Dholuo, in longer clips.
CLIPS = [
    *(Clip(f"k{index}", "", None, 2 + index % 5, "", "kikuyu") for index in range(80)),
    *(Clip(f"d{index}", "", None, 1, "", "dholuo") for index in range(20)),
]


class BySeconds(Settings):
    BATCH_UNIT = "s"


def settings(kind=Settings, **changes):
    return kind(learning_rate=1.0, steps=6, warmup_steps=2, **changes)


def visits(chosen, count):
    return list(chain.from_iterable(islice(steps(CLIPS, chosen), count)))


def test_a_batch_is_limited_with_its_padding():
    sizes = [9, 3, 3, 3, 1, 4, 1]
    assert [sizes[batch] for batch in grouped(sizes, 8)] == [[9], [3, 3], [3, 1], [4, 1]]


@pytest.mark.parametrize("kind", [Settings, BySeconds])
def test_two_passes_meet_each_clip_once_with_each_flag_in_an_order_that_the_seed_fixes(kind):
    met = visits(settings(kind, accumulate=20), 60)[:200]
    assert sorted(met) == sorted((clip, flag) for clip in CLIPS for flag in (False, True))
    assert [clip for clip, _ in met[:100]] != [clip for clip, _ in met[100:]]
    assert met == visits(settings(kind, accumulate=20), 60)[:200] != visits(settings(kind, accumulate=20, seed=1), 60)


def test_a_step_in_seconds_holds_clips_of_like_length():
    some = [[clip.seconds for clip, _ in step] for step in islice(steps(CLIPS, settings(BySeconds, accumulate=20)), 50)]
    padded = [len(step) * max(step) for step in some]
    assert max(padded) <= 20
    assert sum(map(sum, some)) > 0.9 * sum(padded)


@pytest.mark.parametrize("kind", [Settings, BySeconds])
@pytest.mark.parametrize(
    ("weights", "share"),
    [
        ({}, 1 / 17),
        ({"language_temperature": 1}, 1 / 17),
        ({"language_temperature": 2}, 1 / 5),
        ({"language_temperature": 1e9}, 1 / 2),
        ({"language_shares": {"luo": 3, "Gikuyu": 1}}, 3 / 4),
    ],
)
def test_each_language_gets_its_share_of_the_audio(kind, weights, share):
    chosen = settings(kind, accumulate=20, **weights)
    met = [clip for clip, _ in visits(chosen, 500)]
    dholuo = [clip for clip in met if clip.language == "dholuo"]
    assert len(dholuo) / sum(clip.seconds for clip in met) == pytest.approx(share, abs=0.01)
    times = Counter(dholuo).values()
    assert len(times) == 20 and max(times) - min(times) <= 5
    record = drawn(CLIPS, chosen, 500)["dholuo"]
    assert (record["clips"], record["passes"]) == (len(dholuo), len(dholuo) / 20)


def test_the_rate_rises_and_falls_and_no_step_is_wasted():
    assert [round(settings().rate_at(step), 2) for step in range(1, 7)] == [0.5, 1, 1, 0.85, 0.5, 0.15]


@pytest.fixture
def two_languages(workshop):
    for split, count in (("train", 6), ("validation", 2), ("test", 2)):
        kikuyu = rows(f"{split}-k", count, language="kikuyu", text=f"Mũndũ {split}", samples=3200)
        write_manifest(Path(f"data/{split}.jsonl"), kikuyu + rows(f"{split}-d", 2, language="dholuo", text="Ng'ato"))


@pytest.mark.usefixtures("two_languages")
def test_a_run_records_what_it_drew(cli):
    shares = ["--language-share", "kik=1", "--language-share", "dholuo=1"]
    outcome = cli("finetune", "data", "--model", "base", "-o", "run", "--steps", 30, *shares)
    assert "The training audio was dholuo 50.0% (10 passes), kikuyu 50.0% (1.667 passes)." in outcome.out
    record = json.loads(Path("run/run.json").read_bytes())
    assert record["settings"]["language_shares"] == {"dholuo": 1, "kikuyu": 1}
    assert record["result"]["drawn"]["dholuo"] == {"clips": 20, "seconds": 2, "share": 0.5, "passes": 10}
    assert cli("finetune", "data", "--model", "base", "-o", "other", "--language-share", "kikuyu").status == 2


@pytest.mark.slow
@pytest.mark.usefixtures("two_languages")
def test_a_build_of_two_languages_is_trained_scored_and_promoted():
    kencorpus.build("data", "out", workers=1)
    assert preflight("out", "base")["label_policy"].status == "passed"
    run = finetune("out", "base", "run", language_temperature=5)
    assert (run.record["data"]["train"]["build"], list(run.result["drawn"])) == ("out", ["dholuo", "kikuyu"])

    report = evaluate("out", write_model(Path("model"), {3200: "Mũndũ", 1600: "Ng'ato!"}), "scores").report
    assert {name: rates["wer"] for name, rates in report["languages"].items()} == {"dholuo": 0, "kikuyu": 0.5}
    assert (report["macro_wer"], report["wer"], len(report["policies"])) == (0.25, pytest.approx(1 / 3), 2)
    champion = promote("scores", "champions").champion
    assert champion.parent.name == "multilingual"
    card = (champion / "README.md").read_text("utf-8")
    assert "| Mean WER of the languages | 25.00%" in card and "| language | kikuyu | 2 | 50.00%" in card


@pytest.mark.slow
@pytest.mark.usefixtures("two_languages")
def test_weights_that_cannot_be_followed_are_refused():
    finding = preflight("data", "base", language_shares={"kikuyu": 1})["language_shares"]
    assert (finding.status, "dholuo" in finding.message) == ("failed", True)
    for weights in ({"language_shares": {"kikuyu": 0}}, {"language_temperature": 0}, {"language_temperature": 1e-9}):
        with pytest.raises(InputError, match="must be"):
            preflight("data", "base", **weights)
    with pytest.raises(InputError, match="not both"):
        preflight("data", "base", language_shares={"kikuyu": 1, "dholuo": 1}, language_temperature=2)


def test_a_temperature_for_rows_with_no_language_draws_a_warning(workshop):
    assert preflight("data", "base", language_temperature=2)["language_shares"].status == "warning"
