import io
import shutil
import tarfile
import tempfile

import pytest
import sentencepiece

from kencorpus.base.files import locked
from kencorpus.base.tokenizers import delete_unzipped, load_tokenizer, missing_by_text, unzipped
from kencorpus.errors import FolderBusy, InputError


@pytest.fixture(scope="module")
def model_bytes():
    written = io.BytesIO()
    sentences = iter(["mũndũ wa ng'ombe", "ndege na mbwa"])
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=sentences, model_writer=written, model_type="char", minloglevel=2
    )
    return written.getvalue()


def archive(path, mode, content, name="./0f3a_tokenizer.model"):
    member = tarfile.TarInfo(name)
    member.size = len(content)
    with tarfile.open(path, mode) as tar:
        tar.addfile(member, io.BytesIO(content))
    return path


@pytest.mark.parametrize("mode", ["w", "w:gz", None])
def test_missing_characters_are_listed(tmp_path, model_bytes, mode):
    path = tmp_path / "model"
    archive(path, mode, model_bytes) if mode else path.write_bytes(model_bytes)
    tokenizer, texts = load_tokenizer(path), ["mu\u0303ndu\u0303", "ng’ombe", "", "mi\u0303x ĩ"]
    assert missing_by_text(tokenizer, texts) == [[], ["’"], [], ["x", "ĩ"]]
    assert missing_by_text(tokenizer, []) == []


def test_the_unzipped_copy_of_a_killed_process_is_deleted_and_one_in_use_is_not(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    zipped = archive(tmp_path / "base.nemo", "w:gz", b"weights")
    first = unzipped(zipped).parent
    shutil.copytree(first, f"{first}-killed")
    in_use = shutil.copytree(first, f"{first}-in-use")
    delete_unzipped()
    with locked(tmp_path / in_use):
        second = unzipped(zipped).parent
    assert set(tmp_path.iterdir()) == {zipped, second, tmp_path / in_use}
    with pytest.raises(FolderBusy), locked(second, busy="in use"):
        pass
    delete_unzipped()
    assert not second.exists()


def test_other_files_are_refused(tmp_path, model_bytes):
    (tmp_path / "text").write_text("hello")
    (tmp_path / "empty").touch()
    archive(tmp_path / "bare", "w", b"", "model_config.yaml")
    for mode in ("w", "w:gz"):
        whole = archive(tmp_path / "whole", mode, model_bytes).read_bytes()
        (tmp_path / f"cut{len(mode)}").write_bytes(whole[: len(whole) // 2])
    for name in ("text", "empty", "bare", "cut1", "cut4", "absent"):
        with pytest.raises(InputError, match=name):
            load_tokenizer(tmp_path / name)
