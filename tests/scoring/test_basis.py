import json

import pytest

from kencorpus.base.files import sha256_of
from kencorpus.errors import InputError
from kencorpus.ledgers.built import FORMAT
from kencorpus.normalizers import Characters, Policy, policy
from kencorpus.scoring import compare, policy_effect, score

# Applied twice, this turns `chh` into `c`.
MINE = Policy("mine/v1", [Characters({"ch": "c"})])


def labelled(by, *raw_texts):
    by = policy(by)
    return [
        {"id": f"c{row}", "raw_text": raw, "text": by.apply(raw).text, "label_policy": by.name}
        for row, raw in enumerate(raw_texts)
    ]


@pytest.fixture
def manifest(write):
    path = write("out/test.jsonl", labelled(MINE, "chito Ne", "chhamet"))
    write("out/policy.toml", MINE.to_toml())
    described = {"split": "test", "sha256": sha256_of(path), "out_of_scope": {"too_long": {"rows": 3, "seconds": 1800}}}
    record = {
        "format": FORMAT,
        "format_version": 1,
        "policy": {"name": MINE.name, "fingerprint": MINE.fingerprint, "frozen": True},
        "settings": {},
        "manifests": {"test.jsonl": described},
    }
    write("out/build.json", json.dumps(record))
    return path


def test_the_default_is_generic():
    result = score(["Ng’ato, ber!"], ["ng'ato BER"])
    assert (result.wer, result.policy, result.policy_fingerprint) == (
        0,
        "generic/standard-v3",
        policy("generic").fingerprint,
    )
    assert result.out_of_scope is None


def test_a_manifest_names_its_own_shipped_policy():
    result = score(labelled("kikuyu", "Mûndû [cs]bank[cs]"), ["mūndū bank"])
    assert (result.wer, result.policy) == (0, "kikuyu/standard-v3")


def test_text_that_is_not_yet_a_label_goes_through_the_manifests_policy():
    row = {"text": "Mûndû!", "label_policy": "kikuyu/standard-v1"}
    assert score([row, row | {"raw_text": "other"}], ["mũndũ", "mũndũ"]).wer == 0


def test_a_users_policy_is_found_beside_the_manifest_with_what_scope_rules_removed(manifest):
    result = score(manifest.parent, ["chito Ne", "chhamet"])
    assert (result.wer, result.policy_fingerprint) == (0, MINE.fingerprint)
    assert result.to_dict()["out_of_scope"] == {
        "rows": 3,
        "hours": 0.5,
        "reasons": {"too_long": {"rows": 3, "hours": 0.5}},
    }
    assert "without its ledger. Valid rows that rules removed: 3 (30.0 min). Reasons: too_long (3)" in repr(result)


def test_a_label_goes_through_its_policy_once_however_it_is_reached(manifest, write):
    copy = write("out/copy.jsonl", manifest.read_bytes())
    for result in (score(manifest, ["", ""]), score(manifest, ["", ""], policy=MINE), score(copy, ["", ""])):
        assert result.clips["reference"].to_list() == ["cito Ne", "chamet"]
        assert "unsettled_labels" in [finding.code for finding in result.warnings]


def test_another_policy_starts_from_the_raw_text(manifest):
    result = score(manifest, ["chito ne", "chhamet"], policy="kalenjin")
    assert (result.wer, result.to_dict()["reference_column"]) == (0, "raw_text")


def test_a_swapped_or_absent_policy_file_is_refused(manifest, write):
    beside = write("out/policy.toml", Policy("mine/v1", [Characters({"k": "g"})]).to_toml())
    with pytest.raises(InputError, match=f"fingerprint {MINE.fingerprint}"):
        score(manifest, ["a", "b"])
    beside.unlink()
    with pytest.raises(InputError, match="'mine/v1', which is not built in"):
        score(manifest, ["a", "b"])


def test_an_edited_manifest_draws_a_warning(manifest, write):
    write("out/test.jsonl", labelled(MINE, "chito Ne"))
    assert "manifest_edited" in [finding.code for finding in score(manifest, ["a"]).warnings]


def test_rows_under_different_policies_need_one_named():
    mixed = [*labelled("kikuyu", "a"), labelled("dholuo", "a", "b")[1]]
    with pytest.raises(InputError, match="different policies"):
        score(mixed, ["a", "b"])
    assert score(mixed, ["a", "b"], policy="generic").wer == 0


@pytest.mark.parametrize(
    ("references", "options", "message"),
    [
        ({"x": "a", "y": "b"}, {"policy": "none"}, "different policies"),
        ({"x": "a", "z": "b"}, {}, r"1 row only in the first \(y\); 1 row only in the second \(z\)"),
        ({"x": "a", "y": "c"}, {}, r"1 row with another reference \(y\)"),
        ([{"id": "x", "text": "a", "speaker": "s"}, {"id": "y", "text": "b"}], {}, "different speakers"),
    ],
)
def test_compare_refuses_unlike_scores(references, options, message):
    with pytest.raises(InputError, match=message):
        compare(score({"x": "a", "y": "b"}, ["a", "b"]), score(references, ["a", "b"], **options))


def test_a_label_effect_is_told_apart_from_a_row_effect():
    references = labelled("kalenjin/clean-v1", "a b [cs] c", "d e f g", "h 2")
    effect = policy_effect(references, ["a b c", "d e f x", "x y"], second="kalenjin/clean-v3")
    assert (effect.first.wer, effect.second.wer) == (4 / 10, 1 / 7)
    assert effect.difference.wer == pytest.approx(1 / 7 - 2 / 8)
    assert effect.row_effect == pytest.approx(2 / 8 - 4 / 10)
    assert [effect.to_dict()[key] for key in ("shared_rows", "relabelled_rows")] == [2, 1]
    assert effect.first.to_dict()["reference_column"] == "raw_text"


def test_a_policy_effect_needs_the_raw_text():
    with pytest.raises(InputError, match="no raw_text"):
        policy_effect([{"text": "a", "label_policy": "none"}], ["a"], second="generic")
