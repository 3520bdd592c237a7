import numpy as np
import pytest
from lhotse import CutSet, validate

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
