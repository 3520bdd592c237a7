import io
import zipfile

import pytest

import kencorpus as kc
from kencorpus.errors import InputError
from tests.helpers import audio_folder
from tests.sources.makers import column, folder_of
from tests.sources.tables.test_tabular import HEADER, workbook


def lists(root, train, test):
    def table(split, speakers):
        return "path,text,speaker\n" + "".join(f'{split}{n}.wav,moja,"{name}"\n' for n, name in enumerate(speakers))

    return folder_of(root, train_csv=table("a", train), test_csv=table("b", test))


def with_format(book, code):
    """The workbook with this number format in its cell C2."""
    styles = (
        f"<styleSheet><numFmts><numFmt numFmtId='164' formatCode='{code}'/></numFmts>"
        "<cellXfs><xf numFmtId='0'/><xf numFmtId='164'/></cellXfs></styleSheet>"
    )
    packed = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(book)) as old, zipfile.ZipFile(packed, "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b"<c><v>", b'<c r="C2" s="1"><v>'))
        new.writestr("xl/styles.xml", styles)
    return packed.getvalue()


@pytest.mark.parametrize(
    ("original", "saved"),
    [
        *(("007", "7"), ("007", "7.0"), ("7", "7,00"), ("1.10", "1.1"), ("100000", "1E+05"), ("12E3", "1.20E+04")),
        *(("254712345678", "2.54712E+11"), ("12345678901234567", "12345678901234500"), ("+254712", "254712")),
        *(("MAR1", "1-Mar"), ("03-04", "2026-04-03"), ("3-4", "3/4/2026"), ("SEP21", "Sep-21")),
    ],
)
def test_an_id_that_a_spreadsheet_changed_is_the_same_speaker(tmp_path, original, saved):
    for name, (train, test) in {"x": (original, saved), "y": (saved, original)}.items():
        speakers = column("speaker", lists(tmp_path / name, [train, "8"], [test]))
        assert speakers == {"a0": original, "a1": "8", "b0": original}


def test_ids_that_share_a_list_are_two_people(tmp_path):
    speakers = column("speaker", lists(tmp_path, ["007", "7", "1"], ["7", "01", "1"]))
    assert speakers == {"a0": "007", "a1": "7", "a2": "1", "b0": "7", "b1": "01", "b2": "1"}


def test_an_id_that_may_be_two_people_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"speaker 7 in test\.csv may be 007, 07"):
        column("speaker", lists(tmp_path, ["007", "07"], ["7"]))


@pytest.mark.parametrize(("code", "shown"), [("000", "007"), ('"S"00', "S07"), ("General", "7")])
def test_a_cell_is_read_as_its_format_shows_it(tmp_path, code, shown):
    (tmp_path / "l.xlsx").write_bytes(with_format(workbook(one=[HEADER, ["b.wav", "jua", 7]]), code))
    assert column("speaker", tmp_path) == {"b": shown}


@pytest.mark.parametrize("code", ["000", "General"])
def test_a_speaker_in_a_csv_file_and_a_spreadsheet_is_not_trained_on_and_tested(tmp_path, code):
    source = audio_folder(tmp_path / "corpus", "a.wav", "b.wav", "c.wav")
    folder_of(source, train_csv="path,text,speaker\na.wav,mvua inanyesha,007\nc.wav,upepo unavuma,008")
    (source / "test.xlsx").write_bytes(with_format(workbook(one=[HEADER, ["b.wav", "jua linawaka", 7]]), code))
    with pytest.raises(kc.CheckFailed, match="speaker"):
        kc.build(source, tmp_path / "out", language="swahili", workers=1)
