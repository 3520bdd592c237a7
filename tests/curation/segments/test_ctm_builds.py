"""Whole builds, with word times from a CTM file so that no model is needed."""

import json

import numpy as np
import polars as pl
import pytest
import soundfile

import kencorpus as kc
from kencorpus import errors
from kencorpus.alignment.ctm import TimedWord, read_ctm
from tests.remedies import follow

WORDS = [f"{a}a{b}o{c}i" for a in "kmn" for b in "stlw" for c in "brpdg"]
SECONDS, CAP = 30, 12


def ctm_lines(name, words=WORDS, offset=0):
    return [f"{name} 1 {offset + 0.5 * at + 0.05:.2f} 0.40 {word}" for at, word in enumerate(words)]


def edited(changes):
    return " ".join(changes.get(at, word) for at, word in enumerate(WORDS))


@pytest.fixture
def source(tmp_path):
    """Write 30 s clips with these texts, and a CTM. Returns the list and the CTM."""

    def write(texts, lines=None, splits=None):
        rows = []
        for seed, (name, text) in enumerate(texts.items()):
            noise = np.random.default_rng(seed).integers(-9000, 9000, SECONDS * 16_000, dtype=np.int16)
            soundfile.write(tmp_path / f"{name}.wav", noise, 16_000)
            split = (splits or {}).get(name, "train")
            rows.append({"path": f"{name}.wav", "text": text, "speaker": name, "dialect": "Nandi", "split": split})
        pl.DataFrame(rows).write_csv(tmp_path / "metadata.csv")
        lines = lines or [line for name in texts for line in ctm_lines(name)]
        (tmp_path / "words.ctm").write_text("\n".join(lines), encoding="utf-8")
        return tmp_path / "metadata.csv", tmp_path / "words.ctm"

    return write


@pytest.fixture
def pieces(source):
    """The pieces of one clip, dropped ones too."""

    def cut(text, lines=None, policy="kalenjin"):
        listed, ctm = source({"long": text}, lines)
        corpus = kc.scan(listed, workers=1).normalize(policy).segment(ctm=ctm, max_duration=CAP)
        found = corpus.ledger.outcomes.filter(parent_id="long")
        assert " ".join(found["text"]).split() == corpus.policy.apply(text).text.split()
        assert found["duration"].sum() == pytest.approx(SECONDS)
        return found

    return cut


def dropped(found):
    return found.filter(outcome="dropped").select("reason", "parent_offset", "duration").rows()


@pytest.mark.slow
def test_a_build_cuts_training_and_validation_clips_and_leaves_test_whole(source, cli, tmp_path):
    text = edited({19: WORDS[19] + ".", 41: WORDS[41] + " [long pause]"})
    listed, ctm = source(dict.fromkeys("abc", text), splits={"b": "dev", "c": "test"})
    out = tmp_path / "out"

    outcome = cli("build", listed, "-o", out, "--segment", "--ctm", ctm, "--max-duration", CAP, "--workers", 1)

    assert outcome.status == 0, outcome.err
    train, validation, test = (pl.read_ndjson(out / f"{name}.jsonl") for name in ("train", "validation", "test"))
    assert train.select("id", "parent_id", "parent_offset", "duration", "speaker").rows() == [
        ("a-001", "a", 0, 10, "a"),
        ("a-002", "a", 10, 11, "a"),
        ("a-003", "a", 21, 9, "a"),
    ]
    assert train["text"].to_list() == [" ".join(WORDS[:20]), " ".join(WORDS[20:42]), " ".join(WORDS[42:])]
    assert (validation["parent_id"].to_list(), test.select("id", "duration").rows()) == (["b"] * 3, [("c", 30)])
    assert set(train["dialect"]) == set(test["dialect"])
    sound = np.concatenate([soundfile.read(out / path, dtype="int16")[0] for path in train["audio_filepath"]])
    assert np.array_equal(sound, soundfile.read(tmp_path / "a.wav", dtype="int16")[0])
    record = json.loads((out / "build.json").read_text(encoding="utf-8"))
    assert (record["rows"], record["settings"]["segment"]["ctm"]) == ({"seen": 3, "kept": 3, "dropped": 0}, "words.ctm")
    assert cli("verify", out).status == 0
    assert "a-002" in cli("why", out, "a").out


@pytest.mark.parametrize(
    ("word", "policy", "reason", "most_seconds"),
    [
        ("[?]", "kalenjin", "unintelligible_marker", 2.6),
        ("[?]", "kalenjin/clean-v2", "unintelligible_marker", 2.6),
        (WORDS[30][:-1] + "\ufffd", "kalenjin", "replacement_character", 0.5),
        ("29", "kalenjin/clean-v3", "digit_or_alphanumeric_artifact", 0.5),
        (WORDS[30] + " [long pause]", "kalenjin/clean-v3", "long_pause_marker", 0.5),
    ],
)
def test_a_rejected_word_costs_one_small_piece(pieces, word, policy, reason, most_seconds):
    [(found_reason, start, seconds)] = dropped(pieces(edited({30: word}), policy=policy))
    assert (found_reason, start <= 15, start + seconds >= 15.5, seconds <= most_seconds) == (reason, True, True, True)


def test_a_rejected_phrase_is_dropped_whole(pieces):
    text = edited({30: "long", 31: "pause"})
    found = pieces(text, ctm_lines("long", text.split()), "kalenjin/clean-v3")
    assert dropped(found) == [("long_pause_marker", 15, 1)]


def test_labels_keep_their_spelling_and_survive_garbled_text(pieces):
    words = ["MÅ©ndÅ©,nÄ©", "[cs]bank[cs]", "voilÃ\xa0", "ng’ato."] * 12
    timed = ["MUNDU", "NI", "BANK", "VOILA", "NG'ATO"] * 12
    found = pieces(" ".join(words), ctm_lines("long", timed), "generic")
    assert (dropped(found), found["text"][0][:29]) == ([], "mũndũ nĩ bank voilà ng'ato mũ")


def test_no_cut_is_made_where_it_would_change_the_label(pieces):
    glued = edited({}).replace(f"{WORDS[19]} ", f"{WORDS[19]}.").replace(f"{WORDS[39]} ", f"{WORDS[39]}.")
    assert pieces(glued, policy="kalenjin")["duration"].to_list() == [10, 10, 10]
    # This policy deletes the stop, which makes one word of two.
    assert not {10, 20} & set(pieces(glued, policy="kalenjin/clean-v1")["parent_offset"])


def test_a_policy_of_the_users_own_may_join_words(pieces):
    joining = kc.policy("generic").extend("mine/v1", lambda text: text.replace(f"{WORDS[19]} {WORDS[20]}", "one"))
    assert 10.0 not in pieces(edited({19: WORDS[19] + "."}), policy=joining)["parent_offset"]


def test_the_other_tool_may_spell_and_split_its_own_way(pieces):
    timed = [*WORDS[:10], "kato", "bi", *WORDS[12:30], "ishirini", "na", "tisa", *WORDS[33:50], "<unk>", *WORDS[51:]]
    text = " ".join([*WORDS[:10], "Katobi", *WORDS[12:30], "29", *WORDS[33:]])
    assert dropped(pieces(text, ctm_lines("long", timed))) == []


@pytest.mark.parametrize(
    ("words", "timed", "unsure"),
    [
        pytest.param(WORDS[:30], WORDS, (15, 30), id="half a transcript"),
        pytest.param(WORDS[:30], WORDS[:30], (15.5, 30), id="half a transcript and half a CTM"),
        pytest.param(WORDS, WORDS[:30], (15, 30), id="half a CTM"),
        pytest.param(WORDS[:30] + WORDS[32:], WORDS, (15, 16), id="two words missing"),
        pytest.param([word[::-1] for word in WORDS], WORDS, (0, 30), id="another's transcript"),
        pytest.param(WORDS, WORDS * 2, (0, 30), id="times past the end"),
    ],
)
def test_no_piece_is_kept_where_ctm_and_transcript_differ(pieces, words, timed, unsure):
    [(_, start, seconds)] = dropped(pieces(" ".join(words), ctm_lines("long", timed)))
    # The margin is four of these words, and a cut may reach a second further.
    assert unsure[0] - 3 <= start <= unsure[0]
    assert unsure[1] <= start + seconds <= unsure[1] + 3


def test_a_clip_that_the_ctm_lacks_stays_whole_and_is_reported(source):
    listed, ctm = source({"a": edited({}), "b": edited({})}, ctm_lines("a.wav"))
    corpus = kc.scan(listed, workers=1).segment(ctm=ctm, max_duration=CAP)
    assert corpus.ledger.outcomes.filter(outcome="dropped").select("id", "reason").rows() == [("b", "too_long")]
    assert (corpus.audit()["segment_coverage"].status, corpus.audit()["segment_coverage"].count) == ("warning", 1)


@pytest.mark.slow
def test_a_clip_is_cut_once_its_words_are_added_to_the_ctm(source, cli, tmp_path):
    texts, out = {"a": edited({}), "b": edited({})}, tmp_path / "out"
    listed, ctm = source(texts, ctm_lines("a"))
    for name in texts:  # over the default cap, which the remedy's command uses
        samples = soundfile.read(tmp_path / f"{name}.wav")[0]
        soundfile.write(tmp_path / f"{name}.wav", np.concatenate([samples, samples[::-2]]), 16_000)
    finding = kc.build(listed, out, segment=True, ctm=ctm, workers=1).report["segment_coverage"]
    assert finding.evidence["id"].to_list() == ["b"]

    ctm.write_text("\n".join(ctm_lines("a") + ctm_lines("b")))
    follow(finding, cli, listed, out, FILE=ctm)
    assert set(pl.read_ndjson(out / "train.jsonl")["parent_id"]) == {"a", "b"}


@pytest.mark.parametrize(
    "content",
    [
        b"a-b 1 0.5 0.25 n\xc4\xa9\n",
        b"\xef\xbb\xbf;; made by hand\r\n\r\na-b\tA\t0,5\t0,25\tN\xc4\xa8\t0.9\tlex\r\n",
        "a-b 1 0.75 1 <eps>\na-b 1 5e-1 .25 nĩ\nother 1 0 1 ko".encode("utf-16"),
    ],
)
def test_ctm_files_are_read_as_tools_write_them(tmp_path, content):
    (tmp_path / "words.CTM").write_bytes(content)
    assert read_ctm(tmp_path, {"a-b"}) == {"a-b": [TimedWord(0.5, 0.75, "nĩ")]}


@pytest.mark.parametrize(
    ("lines", "options", "message"),
    [
        (["long 1 0.5 0.4 ak", "long 1 soon 0.4 ko"], [], "line 2"),
        (ctm_lines("elsewhere"), [], "such as long"),
        (None, ["--aligner", "any/model"], "not both"),
    ],
)
def test_a_ctm_that_cannot_be_used_is_explained(source, cli, tmp_path, lines, options, message):
    listed, ctm = source({"long": edited({})}, lines)
    arguments = ["--segment", "--ctm", ctm, "--max-duration", CAP, "--workers", 1, *options]
    outcome = cli("build", listed, "-o", tmp_path / "out", *arguments)
    assert (outcome.status, message in outcome.err) == (2, True), outcome.err


def test_without_the_extra_the_error_says_how_to_install_it(source, cli, tmp_path, monkeypatch):
    monkeypatch.setattr(errors, "find_spec", lambda module: None)
    listed, _ = source({"long": edited({})})
    outcome = cli("build", listed, "-o", tmp_path / "out", "--segment")
    assert (outcome.status, 'pip install ".[align]"' in outcome.err) == (2, True)
    corpus = kc.scan(listed, workers=1)
    for step in (corpus.segment, corpus.check_labels):
        with pytest.raises(errors.MissingExtra, match="align"):
            step()


def test_a_clip_does_not_take_the_timings_of_another_file_of_its_name(source, tmp_path):
    _, ctm = source({"a": edited({}), "b": edited({})}, ctm_lines("a"))
    (tmp_path / "other").mkdir()
    (tmp_path / "b.wav").rename(tmp_path / "other/a.wav")
    pl.DataFrame({"path": ["a.wav", "other/a.wav"], "text": edited({})}).write_csv(tmp_path / "metadata.csv")
    corpus = kc.scan(tmp_path / "metadata.csv", workers=1).segment(ctm=ctm, max_duration=CAP)
    assert set(corpus.table["parent_id"]) == {"a"}
    assert corpus.audit()["segment_coverage"].evidence["id"].to_list() == ["a~2"]


@pytest.mark.parametrize(
    "lines", [ctm_lines("r"), ctm_lines("r", WORDS[30:]) + ctm_lines("r~2", WORDS[:30])], ids=["by file", "by id"]
)
def test_stretches_of_one_file_get_their_own_words(source, tmp_path, lines):
    _, ctm = source({"r": edited({})}, lines)
    texts = [" ".join(WORDS[30:]), " ".join(WORDS[:30])]
    listed = pl.DataFrame({"audio_filepath": "r.wav", "offset": [15, 0], "duration": 15, "text": texts})
    listed.write_ndjson(tmp_path / "train.jsonl")
    kept = kc.scan(tmp_path / "train.jsonl", workers=1).segment(ctm=ctm, max_duration=CAP).table
    assert [" ".join(kept.filter(parent_id=parent)["text"]) for parent in ("r", "r~2")] == texts


@pytest.mark.slow
def test_an_audit_finds_pieces_of_one_clip_in_two_manifests(source, tmp_path):
    listed, ctm = source({"a": edited({})})
    built = kc.build(listed, tmp_path / "out", segment=True, ctm=ctm, max_duration=CAP, workers=1)
    rows = pl.read_ndjson(built.manifests["train"]).with_columns(audio_filepath="out/" + pl.col("audio_filepath"))
    rows.head(1).write_ndjson(tmp_path / "test.jsonl")
    rows.slice(1).write_ndjson(tmp_path / "train.jsonl")
    overlap = kc.audit([tmp_path / "train.jsonl", tmp_path / "test.jsonl"], workers=1)["audio_overlap"]
    assert (overlap.status, overlap.count) == ("failed", 1)


def test_a_summary_ties_its_source_rows_to_its_clips(source, tmp_path):
    listed, ctm = source({"a": edited({}), "b": edited({})}, splits={"b": "test"})
    built = kc.build(listed, tmp_path / "out", segment=True, ctm=ctm, max_duration=CAP, workers=1)
    pieces = pl.read_ndjson(built.manifests["train"]).height
    clips = built.report.overview.outcomes["clips"].sum()
    assert pieces > 1
    for text in (repr(built), built.to_html()):
        assert " of 2 rows " in text
        assert f"The build cut 1 row into {pieces} pieces, so there are {clips} clips" in text


def test_one_side_of_a_call_is_cut_by_that_sides_words(tmp_path):
    noise = np.random.default_rng(0).integers(-9000, 9000, (SECONDS * 16_000, 2), dtype=np.int16)
    soundfile.write(tmp_path / "call.wav", noise, 16_000)
    (tmp_path / "call.stm").write_text(f"call B amina 0 {SECONDS} {' '.join(WORDS)}")
    own = [line.replace(" 1 ", " B ") for line in ctm_lines("call")]
    other = [line.replace(" 1 ", " A ") for line in ctm_lines("call", WORDS[::-1], offset=0.1)]
    corpus = kc.scan(tmp_path, workers=1).normalize("kalenjin")
    cuts = []
    for name, lines in {"own.ctm": own, "both.ctm": own + other}.items():
        (tmp_path / name).write_text("\n".join(lines))
        cuts.append(corpus.segment(ctm=tmp_path / name, max_duration=CAP).table.select("text", "duration").rows())
    assert len(cuts[0]) == 3
    assert cuts[1] == cuts[0]
