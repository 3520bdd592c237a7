import shutil

import pytest
from huggingface_hub import DatasetCard
from markdown_it import MarkdownIt

import kencorpus as kc
from kencorpus.curation.state import with_settings
from kencorpus.testing import write_shard
from tests.helpers import clip, manifest, visible_files

MARKUP = "<img src=x onerror=f()> [a](b) **c** `d` | www.e.org\n---\nlicense: mit"


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    clips = [clip(0), clip(1), clip(2, split="dev"), clip(3, split="no")]
    return kc.scan(write_shard(tmp_path_factory.mktemp("audiofolder") / "clips.parquet", clips))


def test_audio_is_linked_and_not_listed_in_the_record(corpus, tmp_path):
    build = corpus.export(tmp_path, format="audiofolder")
    path = manifest(tmp_path)[0]["audio_filepath"]
    assert (tmp_path / "audiofolder/train" / path.removeprefix("audio/")).samefile(tmp_path / path)
    assert not [name for name in build.record["files"] if name.endswith(".wav")]


@pytest.mark.parametrize(
    "format",
    ["audiofolder", "lhotse", *(pytest.param(name, marks=pytest.mark.slow) for name in ("kaldi", "omnilingual"))],
)
def test_equal_builds_are_equal_bytes(corpus, tmp_path, format):
    first, second = (visible_files(corpus.export(tmp_path / name, format=format).out) for name in "ab")
    assert first == second and any(name.startswith(format) for name in first)


def test_verify_accepts_copies_and_finds_damage(corpus, tmp_path):
    out = shutil.copytree(corpus.export(tmp_path / "out", format="audiofolder").out, tmp_path / "copy")
    assert not kc.verify(out).failed
    first, second = (out / "audiofolder/train").rglob("*.wav")
    first.unlink()
    second.write_bytes(b"RIFF")
    assert kc.verify(out)["audiofolder"].count == 2


def test_the_card_states_the_policy_invents_no_licence_and_keeps_text_as_text(corpus, tmp_path):
    build = with_settings(corpus, sources=[MARKUP]).export(tmp_path, format="audiofolder")
    card = DatasetCard.load(tmp_path / "audiofolder/README.md")
    assert card.data.license is None and card.data.language == ["kln"]
    assert [files["split"] for files in card.data.configs[0]["data_files"]] == ["train", "validation", "no"]
    blocks = MarkdownIt("js-default", {"html": True}).parse(card.text)
    shown = [[(part.type, part.content) for part in block.children] for block in blocks if block.children]
    assert [("text", f"The corpus was made from {' '.join(MARKUP.split())}.")] in shown
    assert (tmp_path / "datasheet.md").read_text(encoding="utf-8") in card.text
    assert "kalenjin/standard-v3" in card.text and build.record["policy"]["fingerprint"] in card.text
