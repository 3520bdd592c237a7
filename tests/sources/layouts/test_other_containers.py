"""Lhotse's manifests, archives and spreadsheets."""

import gzip
import io
import json
import shlex
import subprocess
import sys
import tarfile
import zipfile

import pytest

from kencorpus.errors import InputError
from kencorpus.sources.reader import read_sources
from tests.helpers import manifest, sound
from tests.sources.examples import listed, write

RECORDING = {"id": "r", "duration": 3.0, "sources": [{"type": "file", "channels": [0], "source": "/x/wav/talk.wav"}]}
SUPERVISION = {"id": "s", "recording_id": "r", "start": 0.5, "duration": 1, "channel": 0, "text": "mvua", "speaker": 7}


def gzipped(*objects):
    return gzip.compress("\n".join(map(json.dumps, objects)).encode())


def test_the_cuts_of_a_build_read_as_its_manifests(released):
    rows = listed(released / "lhotse/lhotse", "split", "id", "raw_text", "speaker", "span_start", "audio_fault")
    built = [(split, row) for split in {row[0] for row in rows} for row in manifest(released / "lhotse", split)]
    assert len({split for split, _ in built}) == 3
    assert set(rows) == {(split, row["id"], row["raw_text"], row["speaker"], None, None) for split, row in built}


def test_a_supervision_starts_from_its_cut_and_other_cuts_are_on_record(tmp_path):
    cut = {"id": "c", "start": 1.0, "duration": 2.0, "supervisions": [SUPERVISION], "recording": RECORDING}
    faster = {**cut, "recording": {**RECORDING, "transforms": [{"name": "Speed"}]}}
    piped = {**cut, "recording": {**RECORDING, "sources": [{"type": "command", "source": "sox a.wav -"}]}}
    write(tmp_path, {"wav/talk.wav": 3.0, "cuts_dev.jsonl.gz": gzipped(cut, faster, piped, {"tracks": []})})
    rows = listed(tmp_path, "split", "span_start", "span_end", "speaker", "audio_fault")
    assert rows[0] == ("validation", 1.5, 2.5, "7", None)
    assert [row[-1] for row in rows[1:]] == ["skipped_by_source", "missing_audio", "malformed_row"]


def test_supervisions_are_read_with_their_recordings(tmp_path):
    manifests = {"supervisions_test.jsonl": json.dumps(SUPERVISION), "recordings_test.jsonl": json.dumps(RECORDING)}
    write(tmp_path, {"wav/talk.wav": 3.0, **manifests})
    for source in (tmp_path, tmp_path / "supervisions_test.jsonl"):
        assert listed(source, "split", "span_start", "raw_text", "audio_fault") == [("test", 0.5, "mvua", None)]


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


def workbook(merged="", **sheets):
    def cell(value):
        return f'<c t="inlineStr"><is><t>{value}</t></is></c>' if isinstance(value, str) else f"<c><v>{value}</v></c>"

    kind = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    merges = merged and f'<mergeCells><mergeCell ref="{merged}"/></mergeCells>'
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as book:
        names = "".join(f'<sheet name="{name}" sheetId="{n}" r:id="{name}"/>' for n, name in enumerate(sheets, 1))
        book.writestr("xl/workbook.xml", f'<workbook xmlns:r="{kind}"><sheets>{names}</sheets></workbook>')
        links = "".join(f'<Relationship Id="{n}" Type="{kind}/worksheet" Target="worksheets/{n}.xml"/>' for n in sheets)
        book.writestr("xl/_rels/workbook.xml.rels", f"<Relationships>{links}</Relationships>")
        root = f'<Relationship Id="book" Type="{kind}/officeDocument" Target="xl/workbook.xml"/>'
        book.writestr("_rels/.rels", f"<Relationships>{root}</Relationships>")
        for name, rows in sheets.items():
            data = "".join(f"<row>{''.join(map(cell, row))}</row>" for row in rows)
            book.writestr(f"xl/worksheets/{name}.xml", f"<worksheet><sheetData>{data}</sheetData>{merges}</worksheet>")
    return packed.getvalue()


HEADER = ["File name", "Transcript", "Speaker"]
AUDIO = {"a.wav": None, "b.wav": None}


def test_a_spreadsheet_is_a_list(tmp_path):
    rows = [["Recordings"], HEADER, ["a.wav", 'Mũndũ, "we"\nnĩ', 7], ["b.wav", "NA", "007"]]
    write(tmp_path, {**AUDIO, "clips.XLSX": workbook(notes=[["Made in May"]], clips=rows)})
    assert listed(tmp_path, "raw_text", "speaker", "source_row") == [('Mũndũ, "we" nĩ', "7", 3), ("NA", "007", 4)]
    write(tmp_path, {"clips.csv": "path,text\na.wav,mvua\n"})
    assert listed(tmp_path) == [("a", "mvua")]


def test_a_merged_cell_counts_in_each_of_its_rows(tmp_path):
    rows = [["path", "text", "split"], ["a.wav", "moja", "test"], ["b.wav", "mbili"]]
    write(tmp_path, {**AUDIO, "clips.xlsx": workbook("C2:C3", clips=rows)})
    assert listed(tmp_path, "split") == [("test",), ("test",)]


def test_sheets_are_splits_or_are_refused(tmp_path):
    first, second = [HEADER, ["a.wav", "moja", 1]], [HEADER, ["b.wav", "mbili", 2]]
    write(tmp_path, {**AUDIO, "clips.xlsx": workbook(Train=first, Test=second)})
    assert listed(tmp_path, "id", "split") == [("a", "train"), ("b", "test")]
    write(tmp_path, {"clips.xlsx": workbook(old=first, new=second)})
    with pytest.raises(InputError, match=r"several sheets: old, new\. Save each"):
        read_sources(tmp_path)
    assert listed(write(tmp_path, {"new.csv": "File name,Transcript\nb.wav,mbili\n"}) / "new.csv") == [("b", "mbili")]
