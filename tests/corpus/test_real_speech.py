from collections import Counter

import pytest

import kencorpus as kc
from tests.helpers import entries

pytestmark = pytest.mark.slow


def test_swahili_radio(real_data, tmp_path):
    built = kc.build(real_data / "swahili-radio/metadata.csv", tmp_path / "out", language="swahili")
    assert built.rows == {"seen": 205, "kept": 196, "dropped": 9}
    assert Counter(entries(built, "drop").values()) == {"unintelligible_marker": 4, "empty_after_normalization": 5}
    full = kc.build(real_data / "swahili-radio/metadata_full.csv", tmp_path / "out", language="swahili")
    assert full.rows == {"seen": 10_180, "kept": 196, "dropped": 9_984}


def test_english_digits_are_refused_for_their_speakers_until_resplit(real_data, tmp_path):
    source = real_data / "english-digits/manifest.tsv"
    with pytest.raises(kc.BuildRefused, match="6 speakers"):
        kc.build(source, tmp_path / "out")
    assert {"ledger.parquet", "report.html"} <= {path.name for path in (tmp_path / "out").iterdir()}
    assert not list((tmp_path / "out").glob("*.jsonl"))
    built = kc.build(source, tmp_path / "out", resplit=True)
    assert (built.rows["kept"], kc.verify(built.out)["speaker_overlap"].status) == (1500, "passed")


def test_the_kikuyu_bible_list_explains_its_absent_audio(real_data, tmp_path, cli):
    outcome = cli("build", real_data / "kikuyu-bible/metadata.txt", "-o", tmp_path / "out")
    assert outcome.status == 1
    assert all(
        part in outcome.err
        for part in ("has 499 rows", "496 rows dropped as missing_audio", "was not found", "Git LFS")
    )
