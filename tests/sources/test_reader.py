import pytest

import kencorpus as kc
from tests.helpers import audio_folder, entries
from tests.sources.makers import folder_of, shard

LIST = 'path,sentence,spk,usage\ntrain/a.wav,"Alisema \\"ndiyo\\", kisha",x,train\ntest/b.wav,jua linawaka,y,train\n'
LINE = (
    "Read as a list of clips: text from the column 'sentence'; speakers from the column 'spk'; "
    "splits from the column 'usage' and the audio's folders."
)


def test_a_dry_run_shows_the_reading_and_rows_and_decodes_and_writes_nothing(tmp_path, cli):
    source = folder_of(tmp_path / "corpus", "train/a.wav", "test/b.wav", l_csv=LIST)
    before = set(tmp_path.rglob("*"))
    shown = cli("build", source, "-o", tmp_path / "out", "--dry-run")
    assert (shown.status, shown.out.splitlines()[0]) == (0, LINE)
    assert 'Alisema "ndiyo", kisha' in shown.out
    # The audio files are empty, which decoding would have found.
    sample = cli("build", source, "--dry-run", "--json").json["sample"]
    assert [(row["id"], row["split"], row["fault"]) for row in sample] == [("a", "train", None), ("b", "test", None)]
    assert kc.build(source, dry_run=True).understanding == LINE
    assert set(tmp_path.rglob("*")) == before
    assert "--out" in cli("build", source).err


def test_a_dry_run_opens_few_of_many_shards_and_says_so(tmp_path):
    for split in ("train", "test"):
        for number in range(13):
            shard(tmp_path / f"{split}-{number:05}-of-00013.parquet", f"{split}{number}")
    preview = kc.build(tmp_path, dry_run=True)
    assert preview.sample["id"].to_list() == ["train0", "test0"]
    assert [notice.code for notice in preview.notices] == ["shards_sampled"]
    (tmp_path / "test-00000-of-00013.parquet").write_bytes(b"half")
    with pytest.raises(kc.CheckFailed, match="test-00000"):
        kc.build(tmp_path, dry_run=True)


def test_a_builds_summary_opens_with_the_reading_and_its_ledger_has_the_conflict(tmp_path):
    source = folder_of(audio_folder(tmp_path / "corpus", "train/a.wav", "test/b.wav"), l_csv=LIST)
    built = kc.build(source, tmp_path / "out", workers=1)
    assert str(built).splitlines()[0] == LINE
    assert entries(built, "flag")["b"].startswith("split_conflict")
    assert "its audio's folder says test" in str(built.ledger.why("b"))
    assert kc.score(source / "l.csv", ["alisema ndiyo kisha", "jua linawaka"]).wer == 0
