import json

import pytest

import kencorpus as kc
from tests.helpers import manifest


@pytest.mark.parametrize("key", ["text", "raw_text"])
@pytest.mark.parametrize("source", ["plain", "plain/train.jsonl"])
def test_an_edit_to_a_builds_manifest_counts_in_a_build_made_from_it(released, source, key):
    rows = manifest(released / "plain")
    rows[0][key] = "kongoi ng'alek"
    (released / "plain/train.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    first, *others = manifest(kc.build(released / source, released / "again").out)
    assert first["text"] == "kongoi ng'alek"
    assert [row["raw_text"] for row in others] == [row["raw_text"] for row in rows[1:]]
