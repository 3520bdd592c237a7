"""The learned aligner, from choosing it to reusing it. The least that it learns from is lowered, to be quick."""

import json
import shutil
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from safetensors.numpy import save_file

import kencorpus as kc
from kencorpus import audio
from kencorpus.alignment import adaptation, choice
from kencorpus.alignment.jobs import fits
from kencorpus.alignment.learned import fitting, network, train
from kencorpus.alignment.learned.network import LearnedModel, Network
from kencorpus.alignment.learned.storage import read_archive
from kencorpus.alignment.pretrained import DEFAULT_ALIGNER
from kencorpus.curation.aligners import aligner_context, aligners_for
from kencorpus.errors import InputError
from tests.extras.alignment import tones

OPTIONS = {"language": "kikuyu", "check_labels": True, "segment": True, "max_duration": 20, "workers": 1}
FILE = "aligner-kikuyu.safetensors"


@pytest.fixture(scope="module", autouse=True)
def little_is_enough():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(choice, "LEAST_SECONDS", 100)
        yield


def source_rows():
    rows = [tones.clip(number) for number in range(44)]
    rows += [tones.clip(44, "validation"), tones.clip(45, "validation", noise=0.9), tones.clip(46, "test")]
    rows += [tones.clip(47, "test"), tones.clip(48, words=70), tones.clip(49, words=70)]
    for taker, giver in [(10, 11), (11, 12), (12, 13), (30, 130), (44, 144), (46, 146)]:
        rows[taker]["text"] = tones.sentence(giver)
    rows[49]["text"] = tones.sentence(149, 70)
    # One recording under two labels, of which the first is wrong.
    return [*rows, {**rows[30], "id": "again", "text": tones.sentence(30)}]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return tones.write_source(tmp_path_factory.mktemp("tones") / "source", source_rows())


@pytest.fixture(scope="module")
def built(source):
    return kc.build(source, source.parents[1] / "out", cache=source.parents[1] / "cache", **OPTIONS)


@pytest.fixture(scope="module")
def second_round_always():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(adaptation, "_LEAST_SHARE_DOUBTED", 0)
        patch.setattr(adaptation, "LEAST_SECONDS_FOR_A_NETWORK", 50)
        yield


@pytest.fixture(scope="module")
def longer_source(tmp_path_factory):
    """The same short clips, so that the first round is in the cache, with more long ones."""
    rows = [tones.clip(number, words=70) for number in (50, 51, 52)] + [tones.clip(53, "validation", words=70)]
    return tones.write_source(tmp_path_factory.mktemp("longer") / "source", [*source_rows(), *rows])


@pytest.fixture(scope="module")
def adapted(longer_source, source, built, second_round_always):
    cache = shutil.copytree(source.parents[1] / "cache", longer_source.parents[1] / "cache")
    return kc.build(longer_source, longer_source.parents[1] / "out", cache=cache, **OPTIONS)


@pytest.fixture
def no_learning(monkeypatch):
    monkeypatch.setattr(train, "_train_half", None)


def ids(build, **where):
    return set(build.ledger.table.filter(pl.col("parent_id").is_null(), **where)["id"])


def test_wrong_labels_are_dropped_but_not_from_test_and_not_for_noise(built):
    assert ids(built, action="drop") == {"c10", "c11", "c12", "c30", "c44", "c49"}
    assert ids(built, action="drop", reason="label_mismatch") == ids(built, action="drop")
    assert ids(built, action="flag", reason="label_mismatch") == {"c45", "c46"}


def test_the_check_decides_between_two_labels_of_one_recording(built):
    assert built.ledger.outcomes.filter(id="again")["outcome"].item() == "kept"


def test_shifted_rows_are_named_with_their_run(built):
    finding = built.report["shifted_labels"]
    assert finding.evidence.select("id", "fits_text_of", "run").rows() == [("c11", "c10", 1), ("c12", "c11", 1)]
    assert "c11 to c12 (2 clips)" in finding.message


def test_a_long_clip_comes_back_whole_in_pieces(built):
    pieces = built.ledger.outcomes.filter(parent_id="c48")
    assert (set(pieces["outcome"]), " ".join(pieces["text"])) == ({"kept"}, tones.sentence(48, 70))


def test_the_report_says_which_aligner_and_the_build_keeps_it(built):
    assert "Kikuyu was aligned by a model learned from" in built.to_html()
    assert built.record["files"][FILE].startswith(built.record["settings"]["segment"]["fingerprint"])


def test_it_learns_from_train_alone_and_no_network_judges_its_own_training_clips(built, monkeypatch):
    learned = read_archive(built.out / FILE)[0].learned
    model, asked, scores = LearnedModel(built.out / FILE), [], Network.scores
    monkeypatch.setattr(Network, "scores", lambda *call: asked.append(call[0]) or scores(*call))
    for row in built.ledger.read(built.out).clips.drop_nulls("audio_filepath").iter_rows(named=True):
        asked.clear()
        # With no hash to go by, as when the build's own audio is audited.
        model.log_probabilities(audio.load(built.out / row["audio_filepath"]), set())
        halves = [half for half in (0, 1) if row["audio_hash"] not in learned[half]]
        assert asked == [model._networks[half] for half in halves]
        assert len(halves) == (1 if row["split"] == "train" and not row["parent_id"] else 2)


def test_a_second_round_learns_each_long_training_clip_in_one_network(built, adapted):
    assert read_archive(built.out / FILE)[0].piece_seconds == 0
    learned = read_archive(adapted.out / FILE)[0].learned
    hashes = dict(adapted.ledger.clips.select("id", "audio_hash").rows())
    networks = {clip: sum(hashes[clip] in half for half in learned) for clip in ("c48", "c49", "c50", "c51", "c53")}
    assert networks == {"c48": 1, "c49": 0, "c50": 1, "c51": 1, "c53": 0}
    assert "for pieces" in adapted.report["aligner"].message
    assert set(adapted.ledger.outcomes.filter(parent_id="c53")["outcome"]) == {"kept"}


def test_a_rebuild_reuses_both_rounds_and_a_piece_is_judged_by_one_network(
    longer_source, adapted, tmp_path, no_learning, monkeypatch
):
    networks_asked, window = [], network._window
    monkeypatch.setattr(network, "_window", lambda *call: networks_asked.append(len(call[2])) or window(*call))
    options = OPTIONS | {"max_duration": 12, "cache": longer_source.parents[1] / "cache"}
    again = kc.build(longer_source, tmp_path / "out", **options)
    assert again.record["files"][FILE] == adapted.record["files"][FILE]
    pieces = again.ledger.outcomes.filter(outcome="kept").drop_nulls("parent_id")
    assert networks_asked.count(1) >= pieces.filter(split="train").height > 10
    assert networks_asked.count(2) == pieces.filter(split="validation").height


def test_a_new_copy_that_renames_a_recording_does_not_hide_what_was_learned(longer_source, adapted, monkeypatch):
    corpus = kc.scan(longer_source, language="kikuyu", workers=1).segment(adapted.out, max_duration=20)
    rows = corpus.clips.filter(parent_id="c51").with_columns(sound_id=pl.lit("0" * 32))
    networks_asked, window = [], network._window
    monkeypatch.setattr(network, "_window", lambda *call: networks_asked.append(len(call[2])) or window(*call))
    fits(rows, [[("kiwotu",)]] * rows.height, corpus.aligners["kikuyu"].aligner, aligner_context(corpus.workspace))
    assert networks_asked == [1] * rows.height != []


def test_a_kind_whose_texts_are_mostly_wrong_is_not_learned_from(monkeypatch):
    misfits = {"read": [0.05] * 40, "talk": [0.45, 0.5, 0.55, 0.6, 0.65], "slipped": [0.9, 0.95, 1.0, 1.05, 1.1]}
    kinds = [kind for kind, some in misfits.items() for _ in some]
    monkeypatch.setattr(fitting, "evaluate", lambda *_: (np.concatenate(list(misfits.values())), kinds))
    trusted = fitting._trusted_examples(None, fitting.Examples(kinds, kinds, kinds, [1] * len(kinds)))
    assert [kind for kind, _ in trusted] == ["read"] * 40 + ["talk"] * 5


def test_withdrawing_a_long_clip_erases_the_aligner_that_learned_its_pieces(adapted, tmp_path):
    out, cache = (shutil.copytree(each, tmp_path / each.name) for each in (adapted.out, adapted.out.parent / "cache"))
    assert kc.withdraw(out, clip="c51", cache=cache).aligners == [FILE]
    digest = adapted.ledger.clips.filter(id="c51")["audio_hash"].item()
    assert not any(digest.encode() in file.read_bytes() for file in tmp_path.rglob("*.safetensors"))


def with_a_wrong_word(text):
    words = text.split()
    return " ".join([*words[:3], "kiwotu", *words[4:]])


def test_a_wrong_word_is_flagged_in_a_clip_and_in_a_piece_and_drops_nothing(built, tmp_path, no_learning):
    rows = [tones.clip(48, words=70), {**tones.clip(54), "text": with_a_wrong_word(tones.sentence(54))}]
    source = tones.write_source(tmp_path / "source", rows)
    # Cutting would drop so plain a wrong word, so a reviewer's slip puts it into the piece.
    text = built.ledger.clips.filter(id="c48-002")["text"].item()
    (reviews := tmp_path / "a.csv").write_text(f"id,decision,corrected_text\nc48-002,correct,{with_a_wrong_word(text)}")
    build = kc.build(source, tmp_path / "out", aligner=built.out, reviews=reviews, **OPTIONS)
    suspects = build.report["suspect_words"].evidence.sort("id")
    assert suspects.select("id", "word", "position").rows() == [("c48-002", "kiwotu", 3), ("c54", "kiwotu", 3)]
    assert suspects.select((pl.col("start") > 1) & (pl.col("end") < 3.5)).to_series().all()
    assert build.ledger.table.filter(action="drop").is_empty()
    (reviews := tmp_path / "b.csv").write_text("id,decision\nc54,keep")
    assert kc.open(build.out).apply_reviews(reviews).audit()["suspect_words"].evidence["id"].to_list() == ["c48-002"]


def test_a_review_that_checks_the_labels_itself_offers_the_suspect_word(built, tmp_path, no_learning):
    rows = [tones.clip(53), {**tones.clip(54), "text": with_a_wrong_word(tones.sentence(54))}]
    out = kc.build(tones.write_source(tmp_path / "source", rows), tmp_path / "out", language="kikuyu", workers=1).out
    review = kc.review(out, tmp_path / "review", pick="suspect", check_labels=True, aligner=built.out, workers=1)
    assert review.clips["id"].to_list() == ["c54"]


def test_cutting_alone_says_what_it_compared_and_its_advice_then_checks_the_pieces(built, tmp_path, no_learning):
    source = tones.write_source(tmp_path / "source", [tones.clip(48, words=70)])
    cut = kc.build(source, tmp_path / "out", aligner=built.out, **OPTIONS | {"check_labels": False})
    assert cut.report["label_fit"].message.startswith("Cutting compared 1 long clip with the audio")
    checked = kc.build(source, tmp_path / "out", aligner=built.out, **OPTIONS)
    assert [checked.report[code].status for code in ("label_fit", "suspect_words")] == ["passed"] * 2
    assert checked.report["label_fit"].evidence["id"].sort().to_list() == ["c48-001", "c48-002", "c48-003"]


def test_two_workers_learn_the_same_bytes(source, built, tmp_path):
    again = kc.build(source, tmp_path / "out", **OPTIONS | {"workers": 2})
    assert again.record["files"] == built.record["files"]


def test_an_interrupted_run_keeps_the_half_that_it_finished(source, built, tmp_path, monkeypatch):
    cache = shutil.copytree(source.parents[1] / "cache", tmp_path / "cache")
    [second] = cache.glob("aligners-*/*-1.safetensors")
    finished, calls = second.read_bytes(), []
    second.write_bytes(finished[:100])
    second.with_stem(second.stem.removesuffix("-1")).unlink()
    monkeypatch.setattr(train, "_train_half", lambda half: calls.append(half.number) or half.file.write_bytes(finished))
    again = kc.build(source, tmp_path / "out", cache=cache, **OPTIONS)
    assert (calls, again.record["files"][FILE]) == ([1], built.record["files"][FILE])


@pytest.mark.parametrize("named", ["", FILE])
def test_a_builds_aligner_is_reused(source, built, tmp_path, no_learning, named):
    again = kc.build(source, tmp_path / "out", aligner=built.out / named, **OPTIONS)
    assert again.ledger.table.equals(built.ledger.table)
    assert again.record["files"][FILE] == built.record["files"][FILE]


def test_an_opened_build_keeps_and_uses_its_aligner(built, tmp_path, no_learning):
    opened = kc.open(built.out, workers=1)
    assert opened.export(tmp_path / "out").record["files"][FILE] == built.record["files"][FILE]
    assert opened.check_labels().aligners["kikuyu"].aligner.file == built.out / FILE


def test_repeating_the_check_on_an_opened_build_needs_no_torch(source, built, tmp_path):
    checked = kc.build(source, tmp_path / "out", aligner=built.out, **OPTIONS | {"segment": False})
    code = "import sys, kencorpus; kencorpus.open(sys.argv[1]).check_labels(drop=True); print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code, checked.out], text=True).strip() == "False"


def test_audio_that_is_gone_is_refused_with_no_word_of_manifests(source, built, tmp_path):
    corpus = kc.scan(shutil.copytree(source.parent, tmp_path / "source"), language="kikuyu", cache=tmp_path / "cache")
    shutil.rmtree(tmp_path / "source")
    with pytest.raises(kc.BuildRefused, match="Part of the source cannot be read:"):
        corpus.check_labels(built.out)


def test_a_recipe_has_the_aligner_that_each_step_used(source, built, tmp_path, no_learning):
    corpus = kc.scan(source, language="somali", workers=1).segment(built.out / FILE, max_duration=20)
    first = corpus.export(tmp_path / "first")
    again = kc.build(source, tmp_path / "again", recipe=first.out / "recipe.toml", workers=1)
    assert again.record["manifests"] == first.record["manifests"]
    assert 'aligner = "recipe/aligners"' in (built.out / "recipe.toml").read_text()


def test_review_offers_the_nearby_text_and_a_reviewer_outranks_the_check(source, built, tmp_path, no_learning):
    review = kc.review(built.out, tmp_path / "review", pick="dropped", clips=2)
    assert dict(review.clips.select("id", "suggested_text").rows()) == {f"c{n}": tones.sentence(n) for n in (11, 12)}
    assert f'"text": "{tones.sentence(11)}"' in (review.folder / "index.html").read_text(encoding="utf-8")
    decisions = tmp_path / "decisions.csv"
    decisions.write_text(f"id,decision,corrected_text\nc11,correct,{tones.sentence(11)}\nc44,keep,\nc0,drop,\n")
    cache = source.parents[1] / "cache"
    again = kc.build(source, tmp_path / "out", reviews=decisions, cache=cache, **OPTIONS)
    later = kc.scan(source, language="kikuyu", cache=cache, workers=1).curate(max_duration=20)
    later = later.check_labels(drop=True).apply_reviews(decisions).apply_reviews()
    assert (
        ids(again, action="drop") - {"c49"} == ids(later, action="drop") - {"c48", "c49"} == {"c0", "c10", "c12", "c30"}
    )


def test_a_check_in_python_drops_nothing_unless_asked(source, built, no_learning):
    corpus = kc.scan(source, language="kikuyu", workers=1).normalize()
    checked = corpus.check_labels(built.out)
    assert (len(checked), checked.table["label_misfit"].null_count()) == (len(corpus), 0)


def test_each_language_has_its_own_choice_and_its_reason(tmp_path):
    rows = [tones.clip(number, language="kikuyu") for number in range(30)] + [tones.clip(30, language="somali")]
    for number, row in enumerate(rows):
        row["text"] = tones.sentence(100 + number)
    corpus = kc.scan(tones.write_source(tmp_path / "source", rows), workers=1)
    choices = aligners_for(corpus.clips, None, corpus)
    assert [each.aligner.name for each in choices.values()] == [DEFAULT_ALIGNER] * 2
    assert "failed to learn" in choices["kikuyu"].why
    assert "to learn an aligner" in choices["somali"].why
    assert choice.aligner_finding(choices).status == "warning"


@pytest.mark.parametrize(
    ("about", "advice"),
    [
        ({"other": "{}"}, "not an aligner"),
        ({"kencorpus-aligner": json.dumps({"format": "", "format_version": 3})}, "Upgrade"),
    ],
)
def test_a_file_that_is_not_ours_or_is_newer_is_refused(tmp_path, about, advice):
    save_file({"weight": np.zeros(1)}, tmp_path / FILE, about)
    with pytest.raises(InputError, match=advice):
        choice.check_aligner(tmp_path / FILE)


def test_a_build_that_learned_nothing_is_refused_as_an_aligner(source, tmp_path):
    with pytest.raises(InputError, match="learned no aligner"):
        choice.check_aligner(kc.build(source, tmp_path / "out", workers=1).out)


def test_the_slipped_rows_of_real_luganda_are_found(real_data, tmp_path):
    folder = real_data / "luganda-read"
    rows = pl.read_csv(folder / "metadata.csv").tail(110)
    rows.with_columns(path=f"{folder}/" + pl.col("path")).write_csv(tmp_path / "metadata.csv")
    build = kc.build(tmp_path / "metadata.csv", tmp_path / "out", check_labels=True, workers=1)
    shifted = dict(build.report["shifted_labels"].evidence.select("id", "fits_text_of").rows())
    assert {str(clip): str(clip + 1) for clip in range(4465, 4472)}.items() <= shifted.items()
    assert all(4427 <= int(clip) <= 4436 or 4465 <= int(clip) <= 4477 for clip in ids(build, action="drop"))
