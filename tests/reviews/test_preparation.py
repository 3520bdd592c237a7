import json
import shutil
from collections import Counter

import numpy as np
import pytest

from kencorpus import audio, build
from kencorpus.errors import InputError
from kencorpus.reviews.preparation import review
from kencorpus.testing import write_anv
from tests.helpers import clip, entries, manifest, sound
from tests.reviews.sheets import filled, rows_of, typed

CLIPS = [
    *(clip(number) for number in range(10)),
    clip(10, domain="Health"),
    clip(11, split="dev_test"),
    clip(12, id="digits", text="Kongoi mising 2018"),
    clip(13, id="unclear", text="Kongoi [?] mising"),
    clip(14, id="blank", text=None),
    clip(15, id="blank-copy", text=None, audio=sound(11)),
    clip(16, id="blank-leak", text=None, speaker="speaker-dev_test"),
    clip(17, id="blank-mute", text=None, audio=None),
    clip(18, id="blank-long", text=None, audio=sound(18, 3)),
]


def built(folder, clips=CLIPS, cap=2, **options):
    source = folder / "source"
    return build(source if source.exists() else write_anv(source, clips), folder / "out", max_duration=cap, **options)


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    return built(tmp_path_factory.mktemp("built")).out


def chosen(result):
    return dict(result.clips.select("id", "chosen_as").iter_rows())


def test_the_kinds_share_the_page_and_out_is_only_read(out, tmp_path):
    def state():
        return {path: path.stat().st_mtime_ns for path in out.rglob("*")}

    before, result = state(), review(out, tmp_path, clips=7)
    assert Counter(chosen(result).values()) == {"flagged": 1, "dropped": 2, "random": 2, "balanced": 2}
    assert "digits in place of" in result.clips.filter(id="digits")["why"].item()
    assert state() == before
    sheet = {row["id"]: row for row in rows_of(result.sheet)}
    (tmp_path / "source.wav").write_bytes(sound(14))
    assert np.array_equal(audio.load(tmp_path / sheet["blank"]["audio"]), audio.load(tmp_path / "source.wav"))


def test_only_rows_that_a_correction_can_save_are_offered(out, tmp_path):
    assert chosen(review(out, tmp_path, pick="dropped")).keys() == {"unclear", "blank"}


def test_rival_labels_are_never_parted(tmp_path):
    clips = [clip(0), clip(1), clip(2, id="one"), clip(3, id="other", audio=sound(2))]
    out = built(tmp_path, clips, workers=1).out
    for count, rivals in ((2, []), (3, ["one", "other"])):
        ids = list(chosen(review(out, tmp_path / "review", pick="random,dropped", clips=count, workers=1)))
        assert sorted(ids[1:]) == rivals


def test_a_build_says_how_many_reviews_it_applied(tmp_path):
    file = typed(tmp_path / "a.csv", "c0,keep,", "c1,correct,a b c", "c9,drop,")
    summary = repr(built(tmp_path, CLIPS[:3], reviews=file, workers=1))
    assert "Applied the reviews of 2 clips: 1 kept, 1 corrected, 0 quarantined, 0 dropped." in summary


def test_balance_reaches_the_rare_domain(out, tmp_path):
    assert "c10" in chosen(review(out, tmp_path, pick="balanced", clips=2))


def test_the_seed_decides_and_stale_clips_go(out, tmp_path):
    six, again, other = (list(chosen(review(out, tmp_path, pick="random", clips=6, seed=seed))) for seed in (0, 0, 1))
    assert six == again != other
    assert list(chosen(review(out, tmp_path, pick="random", clips=2))) == six[:2]
    assert len(list(tmp_path.glob("audio/*"))) == 2


@pytest.mark.parametrize("key", ["id", "audio_filepath"])
def test_the_worst_come_first_with_their_hypotheses(out, tmp_path, key):
    wrong = {"c1": "zzz zzz", "c2": "kongoi mising lalalo"}
    lines = [{key: row[key], "pred_text": wrong.get(row["id"], row["text"].upper())} for row in manifest(out)[:5]]
    (tmp_path / "heard.jsonl").write_text("\n".join(map(json.dumps, lines)))
    result = review(out, tmp_path / "review", pick="worst", hypotheses=tmp_path / "heard.jsonl")
    assert result.clips.select("id", "hypothesis").rows() == list(wrong.items())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--pick", "best"], "Cannot pick 'best'"),
        (["--pick", "worst"], "--hypotheses"),
        (["--pick", "held"], "No clip is left"),
        (["--split", "dev"], "It has: train, test"),
        (["--id", "blank-mute"], "no clip with audio for blank-mute"),
        (["--balance-by", "county"], "'county'"),
        (["--clips", "2001"], "1 to 2,000"),
    ],
)
def test_a_bad_request_is_refused_before_a_folder_is_made(out, tmp_path, cli, options, message):
    outcome = cli("review", out, "-o", tmp_path / "review", *options)
    assert outcome.status == 2
    assert message in outcome.err
    assert not (tmp_path / "review").exists()


def test_nobodys_work_is_overwritten(out, tmp_path):
    with pytest.raises(InputError, match="not a kencorpus review"):
        review(out, out)
    sheet = review(out, tmp_path, ids="c0").sheet
    work = filled(sheet, sheet, {"c0": "drop"}).read_bytes()
    with pytest.raises(InputError, match="changed after kencorpus wrote them"):
        review(out, tmp_path)
    assert sheet.read_bytes() == work


def test_clips_whose_source_is_gone_or_changed_are_named(tmp_path, cli):
    out = built(tmp_path, [clip(0), clip(1, text=None), clip(2, text=None)]).out
    write_anv(tmp_path / "source", [clip(0), clip(1, text=None), clip(2, text=None, audio=sound(99))])
    assert chosen(review(out, tmp_path / "review")).keys() == {"c0", "c1"}
    shutil.rmtree(tmp_path / "source")
    record = cli("review", out, "-o", tmp_path / "review", "--json").json
    assert [row["id"] for row in record["clips"]] == ["c0"]
    assert [(finding["status"], finding["count"]) for finding in record["findings"]] == [("warning", 2)]
    with pytest.raises(InputError, match=r"could not be included.*c1"):
        review(out, tmp_path / "review", ids="c1")


@pytest.mark.slow
def test_two_rounds_from_sheet_to_manifest(tmp_path):
    out = built(tmp_path, [clip(0, text=None), clip(1), clip(2), clip(3)]).out
    sheet = review(out, tmp_path / "first").sheet
    files = [
        filled(sheet, tmp_path / "a.csv", {"c0": "correct: Kongoi kot mising", "c1": "keep", "c2": "keep"}),
        filled(sheet, tmp_path / "b.csv", {"c1": "drop"}),
    ]
    result = built(tmp_path, reviews=files)
    assert entries(result, "drop") == {"c1": "review"}
    assert manifest(out)[0]["text"] == "kongoi kot mising"
    assert [file["name"] for file in result.record["settings"]["reviews"]] == ["a.csv", "b.csv"]
    assert str(tmp_path) not in (out / "build.json").read_text(encoding="utf-8")
    second = review(out, tmp_path / "second")
    assert chosen(second) == {"c1": "held", "c3": "random"}
    files.append(filled(second.sheet, tmp_path / "c.csv", {"c1": "keep"}))
    assert entries(built(tmp_path, reviews=files), "drop") == {}


@pytest.mark.slow
def test_a_doubted_piece_is_heard_and_brought_back(tmp_path):
    words = [f"kongo{letter}" for letter in "abcdefghijklmnop"]
    (tmp_path / "words.ctm").write_text("".join(f"c0 1 {at + 0.1} 0.6 {word}\n" for at, word in enumerate(words)))
    clips = [clip(0, text=" ".join([*words[:8], "[?]", *words[8:]]), audio=sound(0, 16))]
    options = {"cap": 10, "segment": True, "ctm": tmp_path / "words.ctm"}
    result = review(built(tmp_path, clips, **options).out, tmp_path / "review", pick="dropped")
    piece, seconds = result.clips.select("id", "duration").row(0)
    assert len(audio.load(tmp_path / "review/audio/0001.wav")) == pytest.approx(seconds * 16_000, abs=1)
    file = filled(result.sheet, tmp_path / "a.csv", {piece: "correct: kongob ne mie"})
    rebuilt = built(tmp_path, reviews=file, **options)
    assert {row["id"]: row["text"] for row in manifest(rebuilt.out)}[piece] == "kongob ne mie"
    assert rebuilt.report["review_unknown_id"].status == "passed"
