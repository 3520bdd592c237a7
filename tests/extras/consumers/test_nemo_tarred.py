import numpy as np
from nemo.collections.common.data.lhotse.nemo_adapters import LazyNeMoTarredIterator

from kencorpus.audio import load
from kencorpus.sources.tables.tabular import read_manifest


def test_nemo_reads_every_row_by_the_patterns_in_the_record(moved_export):
    out, record = moved_export(format="nemo-tarred")
    assert [about["shards"] for about in record["tarred"]["splits"].values()] == [2, 1, 1, 1, 1]
    for split, about in record["tarred"]["splits"].items():
        rows = {row["id"]: row for row in read_manifest(out / f"{split}.jsonl").to_dicts()}
        for cut in LazyNeMoTarredIterator(out / about["manifest_filepath"], out / about["tarred_audio_filepaths"]):
            row, (said,) = rows.pop(cut.custom["id"]), cut.supervisions
            assert (said.text, said.language, cut.prompt_mode) == (row["text"], "sw-KE", "langID")
            assert np.array_equal(cut.load_audio()[0], load(out / row["audio_filepath"]))
        assert not rows
