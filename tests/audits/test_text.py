import tarfile

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kencorpus as kc
from kencorpus.audits.text import tokenizer_coverage
from kencorpus.base.tokenizers import load_tokenizer, missing_by_text
from kencorpus.corpus.audit import audit
from kencorpus.errors import InputError
from kencorpus.testing import write_anv
from tests.audits.makers import audit_of, outcome, write_manifest, write_tokenizer
from tests.helpers import clip, corpus_of
from tests.normalizers.texts import NO_TILDES, kikuyu_sentences


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    return write_tokenizer(tmp_path_factory.mktemp("tokenizer") / "t.model", "mũndũ ni mwega e")


@pytest.mark.parametrize("policy", [None, "dholuo", "none"])
def test_a_two_word_phrase_eight_times_is_a_loop(policy):
    corpus = corpus_of(raw_text=["ber ahinya " * 8, "ee ee ber ahinya"], duration=[8.0, 2.0])
    finding = (corpus.normalize(policy) if policy else corpus).audit()["loops"]
    assert (finding.status, finding.evidence["id"].to_list()) == ("warning", ["c0"])


def test_a_character_that_the_tokenizer_lacks_is_listed_with_its_clips(tmp_path, tokenizer, cli):
    with tarfile.open(tmp_path / "model.nemo", "w:gz") as archive:
        archive.add(tokenizer, "./ab12_tokenizer.model")
    source = write_anv(tmp_path / "in", [clip(0, text="Mũndũ nĩ mwega."), clip(1, text="Mũndũ, mwega!")], "Kikuyu")
    finding = audit(source, tokenizer=tokenizer)["tokenizer_coverage"]
    assert (finding.count, finding.evidence.select("character", "id").rows()) == (1, [("ĩ", "c0")])
    result = cli("audit", source, "--tokenizer", tmp_path / "model.nemo")
    assert (result.status, "ĩ (U+0129) in 1 clip" in result.out) == (1, True)
    assert audit(source)["tokenizer_coverage"].status == "not_checked"


@settings(max_examples=40)
@given(st.lists(st.text("mũnu ĩiE\u0303\u0301ﬁ\u00a0\u200b字", max_size=6), max_size=4))
def test_coverage_equals_encoding_every_text(tokenizer, texts):
    model = load_tokenizer(tokenizer)
    rows = pl.DataFrame({"text": texts}, schema={"text": pl.String}).with_row_index("id").with_columns(split=0)
    expected = {(row, one) for row, missing in enumerate(missing_by_text(model, texts)) for one in missing}
    assert set(tokenizer_coverage(rows, model).evidence.select("id", "character").rows()) == expected


def test_manifests_are_judged_as_they_stand(tmp_path, tokenizer):
    rows = [{"text": "mwega [cs]ni[cs]", "raw_text": "mwega"}, {"text": "mwega cs ni cs"}, {"text": "Mwega"}]
    manifest = write_manifest(tmp_path / "train.jsonl", *rows)
    report = audit(manifest, tokenizer=tokenizer)
    assert report["markers"].evidence["markers"].to_list() == ["[cs]", "cs"]
    assert set(report["tokenizer_coverage"].evidence["character"]) == set("[]csM")
    relabelled = audit(write_manifest(manifest, rows[0], rows[2]), tokenizer=tokenizer, policy="kikuyu")
    assert relabelled["markers"].status == relabelled["tokenizer_coverage"].status == "passed"


def test_markers_survive_only_a_policy_that_leaves_them():
    corpus = corpus_of(raw_text=["ber [cs]bank[cs] (pause) ahinya", "a pause here"], duration=[3.0, 2.0])
    assert outcome(corpus.audit(), "markers") == ("passed", 0)
    assert corpus.normalize("dholuo/historical-cs").audit()["markers"].evidence["id"].to_list() == ["c0"]


def test_unknown_markers_are_told_from_known_ones_and_from_speech():
    texts = ["a [Yawn] b", "c [yawn] [CS]d[cs", "e (HIV) f (kata gi)", *(f"w{n} (beep) x" for n in range(5))]
    assert audit_of(raw_text=texts)["unknown_markers"].evidence.select("marker", "clips").rows() == [
        ("(beep)", 5),
        ("[yawn]", 2),
    ]


def test_mojibake_by_shard(tmp_path):
    texts = ["mũndũ nĩ", "JOSÉ’S ũyũ", "mÅ©ndÅ© Å©yÅ©", "nÄ© we"]
    corpus = kc.scan(write_anv(tmp_path, [clip(n, text=text) for n, text in enumerate(texts)], "Kikuyu", 2))
    raw = corpus.audit()["mojibake"]
    assert (raw.status, raw.count) == ("warning", 2)
    assert raw.evidence.rows() == [("train/scripted/audios/train_scripted_001.parquet", 2, 2, 100, texts[2])]
    assert "Repaired the encoding of 2 transcripts" in corpus.normalize().audit()["mojibake"].message
    assert outcome(corpus.normalize("none").audit(), "mojibake") == ("warning", 2)


def test_a_speaker_whose_text_has_no_tildes():
    texts = ["mũndũ ũcio arĩ na ngombe"] * 30 + ["mundu ucio ari na ngombe"] * 11
    speakers = ["typed"] * 30 + ["bare"] * 10 + ["too little to tell"]
    finding = audit_of(raw_text=texts, speaker=speakers, language="kikuyu")["tilde_rate"]
    assert (finding.status, finding.evidence.rows()) == ("warning", [("speaker", "bare", 50, 0, "c30")])
    assert "tilde_rate" not in audit_of(raw_text=texts, language="dholuo")


def test_rows_without_tildes_are_found_though_no_speaker_lacks_them():
    texts = [text.translate(NO_TILDES) if row % 5 == 0 else text for row, text in enumerate(kikuyu_sentences(100))]
    report = audit_of(raw_text=[*texts, "nĩ mũnd? mwega"], speaker=list("abc" * 34)[:101], language="kikuyu")
    assert report["tilde_rate"].status == "passed"
    assert report["missing_tildes"].evidence["id"].to_list() == [f"c{row}" for row in range(0, 100, 5)]
    assert report["lost_letter"].evidence["id"].to_list() == ["c100"]
    assert audit_of(raw_text=texts[::5], language="kikuyu")["missing_tildes"].status == "not_checked"


@pytest.mark.parametrize(
    ("name", "header", "line", "options", "first_id"),
    [
        ("lines.txt", "", "{}", {}, "lines-32"),
        ("list.txt", "ID\tSentence", "s{n}\t{}", {}, "s30"),
        ("list.txt", "id;text", "s{n};{}", {}, "s30"),
        ("text", "", "s{n} {}", {}, "s30"),
        ("list.csv", "Speaker;Text", "a;{}", {}, "list-32"),
        ("list.csv", "english,kik", 'a,"{}"', {"columns": {"text": "kik"}}, "list-32"),
        ("list.jsonl", "", '{{"text": "{}"}}', {}, "list-32"),
    ],
)
def test_a_file_with_no_audio_gets_the_text_checks(tmp_path, name, header, line, options, first_id):
    texts = [*kikuyu_sentences(30), "Mundu uyu, ni mwega", "nÄ© we", "[inaudible]"]
    lines = [header, *(line.format(text, n=n) for n, text in enumerate(texts))]
    (tmp_path / name).write_text("\r\n".join(lines), encoding="utf-8-sig")
    report = audit(tmp_path / name, language="kik", **options)
    assert {one.code: one.count for one in report.having("warning")} == dict.fromkeys(
        ["unusable_text", "mojibake", "missing_tildes"], 1
    )
    assert report["missing_tildes"].evidence["id"].to_list() == [first_id]
    assert "audio_faults" not in report and first_id in report.to_html()


def test_text_files_that_are_splits_are_compared(tmp_path, cli):
    for split in ("train", "test"):
        (tmp_path / f"{split}.txt").write_text(f"Ber ahinya.\nwan e {split}")
    findings = cli("audit", *tmp_path.glob("*.txt"), "--json").json["findings"]
    assert [one["count"] for one in findings if one["code"] == "text_overlap"] == [1]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("sound,text\na.wav,ber\nb.wav,ka", "--column audio="),
        ("luo,swh\nber,sawa", "--column text="),
        ("text\n", "no text"),
    ],
)
def test_a_list_that_was_misread_is_not_taken_for_text(tmp_path, content, message):
    (tmp_path / "list.csv").write_text(content)
    with pytest.raises(InputError, match=message):
        audit(tmp_path / "list.csv")


def test_real_kikuyu_has_enough_tildes_for_every_speaker(real_data):
    lines = (real_data / "text/kik-flores.txt").read_text(encoding="utf-8").splitlines()
    speakers = [str(number // 10) for number in range(len(lines))]
    assert audit_of(raw_text=lines, speaker=speakers, language="kikuyu")["tilde_rate"].status == "passed"


def test_characters_outside_the_alphabet_or_invisible(tmp_path):
    manifest = write_manifest(tmp_path / "a.jsonl", {"text": "Ũyũ, nĩ ngʼombe 5"}, {"text": "mŏno\u200b ŏ"})
    odd = audit(manifest, language="kik")["characters"].evidence
    assert odd.select("character", "count", "clips").rows() == [("ŏ", 2, 1), ("\u200b", 1, 1)]
    assert audit(manifest)["characters"].count == 1


def test_implausible_speaking_rates():
    report = audit_of(raw_text=["ber ahinya to " * 20, "ee", "ee", "ber ahinya to ber"], duration=[2.0, 30.0, 2.5, 0.5])
    assert report["speaking_rate"].evidence["id"].to_list() == ["c1", "c0"]
