import numpy as np
import pytest
from lhotse import CutSet, validate
from lhotse.kaldi import load_kaldi_data_dir

from kencorpus.audio import load
from kencorpus.sources.tables.tabular import read_manifest


@pytest.mark.parametrize("audio_format", ["wav", "flac"])
def test_lhotse_loads_every_cut_with_its_audio(moved_export, audio_format):
    out, record = moved_export(format="lhotse", audio_format=audio_format)
    assert len(record["lhotse"]["splits"]) == 5
    for split, about in record["lhotse"]["splits"].items():
        cuts = CutSet.from_file(out / about["cuts"]).with_recording_path_prefix(out).to_eager()
        validate(cuts, read_data=True)
        for cut, row in zip(cuts, read_manifest(out / f"{split}.jsonl").to_dicts(), strict=True):
            (said,) = cut.supervisions
            assert (cut.id, said.text, said.speaker, said.language) == (
                row["id"],
                row["text"],
                row["speaker"],
                "kikuyu",
            )
            assert (said.raw_text, said.label_policy) == (row["raw_text"], "kikuyu/standard-v3")
            assert np.array_equal(cut.load_audio()[0], load(out / row["audio_filepath"]))


@pytest.mark.parametrize("audio_format", ["wav", "flac"])
def test_lhotse_imports_the_kaldi_folders(moved_export, audio_format, monkeypatch):
    out, record = moved_export(format="kaldi", audio_format=audio_format)
    monkeypatch.chdir(out)
    for split, about in record["kaldi"]["splits"].items():
        recordings, supervisions, _ = load_kaldi_data_dir(about["folder"], 16_000)
        cuts = CutSet.from_manifests(recordings, supervisions)
        validate(cuts, read_data=True)
        for cut, row in zip(cuts, read_manifest(f"{split}.jsonl").to_dicts(), strict=True):
            (said,) = cut.supervisions
            assert (said.id, said.text, said.language) == (f"{said.speaker}-{row['id']}", row["text"], "kikuyu")
            assert np.array_equal(cut.load_audio()[0], load(row["audio_filepath"]))
