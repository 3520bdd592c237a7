import io
import json
import zipfile

import pytest

import kencorpus as kc
from kencorpus.errors import InputError
from kencorpus.ledgers.traits import speaker_keys
from kencorpus.sources.reader import read_sources
from kencorpus.sources.tables.tabular import manifest_rows, read_manifest
from tests.helpers import audio_folder
from tests.sources.examples import listed, write

ROWS = [
    {"audio_filepath": "a.wav", "text": "moja ", "pred_text": "moja", "duration_ms": 3000, "Speaker": "S1"},
    {"audio_filepath": "b.wav", "text": "mbili", "pred_text": "bili", "duration_ms": 4000, "Speaker": "s1 "},
]


def write_manifest(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def test_sources_scores_and_models_read_the_same_seconds_and_speakers(tmp_path):
    path = write_manifest(tmp_path / "test.jsonl", ROWS)
    listed, rows, score = read_sources(path).rows, manifest_rows(path), kc.score(path)
    assert listed["listed_duration"].to_list() == rows["duration"].to_list() == [3, 4]
    assert listed["speaker"].to_list() == rows["speaker"].to_list() == ["S1", "S1"]
    assert (score.hours * 3600, score.speakers) == (pytest.approx(7), 1)


def test_a_speaker_is_found_under_any_usual_key_of_each_row(tmp_path):
    rows = manifest_rows(
        write_manifest(tmp_path / "m.jsonl", [{"speaker_name": "Asha"}, {"SPK": 7.0}, {"spk": "7"}, {"id": 1}])
    )
    assert speaker_keys(rows["speaker"]).to_list() == ["asha", "7", "7", None]


def test_a_manifest_is_read_as_it_stands_and_a_bad_line_is_named(tmp_path):
    assert read_manifest(write_manifest(tmp_path / "m.jsonl", ROWS))["text"].to_list() == ["moja ", "mbili"]
    for bad in ({"duration": "long"}, "words"):
        with pytest.raises(kc.KencorpusError, match=r"Line 3 of .*m\.jsonl"):
            read_manifest(write_manifest(tmp_path / "m.jsonl", [*ROWS, bad]))


def test_a_tilde_is_the_home_folder_for_every_command(tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.chdir(audio_folder(tmp_path / "corpus", "a.wav", "b.wav"))
    write_manifest(
        tmp_path / "corpus/list.jsonl", [ROWS[0] | {"split": "train"}, ROWS[1] | {"split": "test", "Speaker": "t"}]
    )
    kc.build("~/corpus", "~/o", workers=1)
    assert kc.verify("~/o")["speaker_overlap"].status == "passed"
    assert kc.Ledger.read("~/o").rows["kept"] == 2
    assert kc.score("~/o", ["mbili"]).wer == 0
    assert manifest_rows("~/o/test.jsonl")["audio"][0].startswith(str(tmp_path / "o"))
    assert not (tmp_path / "corpus/~").exists()


@pytest.mark.parametrize(
    ("encoding", "line_end"),
    [("utf-8", "\r\n"), ("utf-8", "\r"), ("utf-8", "\n\n# a note\n"), ("utf-16", "\n"), ("cp1252", "\r\n")],
)
def test_a_manifest_reads_the_same_whether_or_not_it_can_be_streamed(tmp_path, encoding, line_end):
    path = tmp_path / "test.jsonl"
    path.write_bytes(line_end.join(['{"id": "a", "text": "ni"}', '{"id": "b", "text": "né"}', ""]).encode(encoding))
    assert manifest_rows(path).select("id", "text").rows() == [("a", "ni"), ("b", "né")]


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


def test_a_stray_cell_far_from_the_list_is_refused_before_the_sheet_is_loaded(tmp_path):
    book = workbook(clips=[HEADER, ["a.wav", "moja", 1]])
    write(tmp_path, {**AUDIO, "clips.xlsx": with_cell(book, '<c r="Z1048576" s="0"/>')})
    assert listed(tmp_path) == [("a", "moja")]
    write(tmp_path, {"clips.xlsx": with_cell(book, '<c r="Z1048576"><v>1</v></c>')})
    with pytest.raises(InputError, match=r"row 1,048,576 and column 26.*find the last cell and delete it"):
        read_sources(tmp_path)


def test_a_stray_cell_in_an_ods_file_is_refused(tmp_path):
    row = '<table:table-row><table:table-cell table:number-columns-repeated="25"/>{}</table:table-row>'
    gap = '<table:table-row table:number-rows-repeated="999999"><table:table-cell/></table:table-row>'
    with zipfile.ZipFile(tmp_path / "clips.ods", "w") as book:
        book.writestr(
            "content.xml", "<table:table>" + gap + row.format('<table:table-cell office:value-type="float"/>')
        )
    with pytest.raises(InputError, match="row 1,000,000 and column 26"):
        read_sources(tmp_path)


def with_cell(book, cell):
    packed = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(book)) as old, zipfile.ZipFile(packed, "w") as new:
        for name in old.namelist():
            new.writestr(
                name, old.read(name).decode().replace("</sheetData>", f'<row r="1048576">{cell}</row></sheetData>')
            )
    return packed.getvalue()
