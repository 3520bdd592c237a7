import io
import json
import shlex
import subprocess
import sys
import tarfile

import pytest

from kencorpus.errors import InputError
from kencorpus.sources.reader import read_sources
from tests.helpers import sound
from tests.sources.examples import listed, write


def tar(files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return packed.getvalue()


def unpack_as_advised(source, match):
    with pytest.raises(InputError, match=match) as refusal:
        read_sources(source)
    for command in str(refusal.value).splitlines()[1:]:
        subprocess.run([sys.executable, *shlex.split(command)[1:]], check=True)


def test_webdataset_shards_are_named_and_keep_their_splits_once_unpacked(tmp_path):
    for seed, name in enumerate(("radio-test-000.tar", "train-000.tar", "train-001.tar")):
        write(tmp_path, {name: tar({"0.json": json.dumps({"text": f"neno {seed}"}).encode(), "0.wav": sound(seed)})})
    unpack_as_advised(tmp_path, "3 WebDataset shards")
    rows = listed(tmp_path, "raw_text", "split", "audio_fault")
    assert sorted(rows) == [("neno 0", "test", None), ("neno 1", "train", None), ("neno 2", "train", None)]


def test_a_list_whose_audio_is_still_packed_is_told_so(tmp_path):
    write(tmp_path, {"test.csv": "path,text\na.wav,mvua\n", "audio/test.tar": tar({"test/a.wav": sound(0)})})
    unpack_as_advised(tmp_path, "1 archive")
    assert listed(tmp_path, "split", "audio_fault") == [("test", None)]
