from kencorpus.testing import make_corpus
from tests.extras.alignment.test_jobs import save_letter_model


def test_an_audit_can_hold_labels_against_the_audio(tmp_path, cli):
    source, aligner = make_corpus(tmp_path / "in", 12, ["null_audio"]), save_letter_model(tmp_path / "model")
    before = sorted(source.rglob("*"))
    result = cli("audit", source, "--check-labels", "--aligner", aligner, "--workers", 1, "--json")
    found = {finding["code"]: finding for finding in result.json["findings"]}
    assert "of 12 clips." in found["label_fit"]["message"]
    assert (found["audio_faults"]["count"], sorted(source.rglob("*"))) == (1, before)
