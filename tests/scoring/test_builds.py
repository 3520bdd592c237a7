import json
from dataclasses import replace

import pytest

import kencorpus as kc
from kencorpus.normalizers import Characters
from kencorpus.testing import make_clips, write_anv
from tests.helpers import clip, manifest


def test_a_build_gives_its_policy_and_the_rows_that_it_left_out_of_scope(tmp_path):
    clips = make_clips(36)
    too_short = next(clip for clip in clips if clip.split == "dev_test")
    source = write_anv(
        tmp_path / "Kalenjin", [replace(clip, text="Ee.") if clip is too_short else clip for clip in clips]
    )
    mine = kc.policy("kalenjin/clean-v3").extend("mine/v1", Characters({"k": "g"}))
    kc.build(source, tmp_path / "out", policy=mine, workers=1)
    result = kc.score(
        tmp_path / "out", {clip.id: clip.text for clip in clips if clip.split == "dev_test" and clip is not too_short}
    )
    assert (result.wer, result.policy_fingerprint) == (0, mine.fingerprint)
    assert result.out_of_scope["reasons"] == {
        "too_short": {"rows": 1, "hours": pytest.approx(too_short.seconds / 3600)}
    }
    assert "manifest_edited" not in json.dumps(result.to_dict())


def test_a_build_of_two_languages_is_scored_and_reviewed_under_both_its_policies(cli, write, tmp_path):
    sources = [
        write_anv(tmp_path / name, [clip(at), clip(at + 1, split="dev_test", text="Kûku na mbuzi")], name)
        for at, name in ((0, "Kikuyu"), (2, "Kalenjin"))
    ]
    mine = kc.policy("kalenjin").extend("mine/v1", Characters({"k": "g"}))
    out = kc.build(sources, tmp_path / "out", policy={"kalenjin": mine}, workers=1).out
    heard = write("heard.jsonl", [{"id": row["id"], "pred_text": "gũgu na mbuzi"} for row in manifest(out, "test")])

    report = cli("score", out, heard, "--json").json
    other = cli("score", out, heard, "--json", "--policy", "kalenjin=kikuyu", "--policy", "kikuyu=none").json

    assert report["policy_fingerprint"] == json.loads((out / "build.json").read_bytes())["policy"]["fingerprint"]
    assert [rates["cer"] * 13 for rates in report["languages"].values()] == pytest.approx([1, 2])
    assert [rates["cer"] * 13 for rates in other["languages"].values()] == pytest.approx([2, 3])
    assert kc.review(out, tmp_path / "review", pick="worst", hypotheses=heard).clips["id"].to_list() == ["c1", "c3"]
