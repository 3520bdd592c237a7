"""The runner of per-clip work, with a job that needs no model."""

import shutil
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import pytest

import kencorpus as kc
from kencorpus.audio.clip_job import ClipJob, Resources
from kencorpus.base.engine import Engine
from kencorpus.errors import BuildRefused
from kencorpus.scanner import Workspace, clip_audio, materialize
from kencorpus.scanner.job_runner import run_job
from kencorpus.testing import write_anv
from tests.helpers import clip, sound, speakers_folder


@dataclass
class Count(ClipJob):
    """Gives each clip's number of samples and its input, and notes its batches."""

    name = "count"
    description = "Counting"
    batches: ClassVar[list] = []

    needs: Resources | None = None
    fails_after: int | None = None
    model: str = "first"

    @property
    def variant(self):
        return self.model

    def resources(self, on_cluster):
        return self.needs

    def compute(self, clips):
        if len(self.batches) == self.fails_after:
            raise KeyboardInterrupt
        self.batches.append([each.id for each in clips])
        return [[len(each.samples), each.input] for each in clips]


class Total(ClipJob):
    description = "Adding"

    def compute(self, clips):
        return [float(np.abs(each.samples).sum()) for each in clips]


MODEL = Resources(bytes_per_worker=0, batch_seconds=2)
COUNTS = [[8000, None], [16_000, None]] * 3
light_and_model = pytest.mark.parametrize("needs", [None, MODEL], ids=["light", "model"])


@pytest.fixture(autouse=True)
def _no_batches_yet():
    Count.batches.clear()


@pytest.fixture
def source(tmp_path):
    return speakers_folder(tmp_path / "source", 3)


@pytest.fixture
def corpus(source, tmp_path):
    return kc.scan(source, cache=tmp_path / "cache", workers=1)


def values(job, corpus, inputs=None, workspace=None):
    return list(run_job(job, corpus.clips, workspace or corpus.workspace, inputs).values)


def computed():
    """The ids that were computed since the last call."""
    ids = sorted(name for batch in Count.batches for name in batch)
    Count.batches.clear()
    return ids


def files_in(folder):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*") if path.is_file()}


@light_and_model
def test_a_cached_value_needs_no_audio_and_no_model(corpus, monkeypatch, needs):
    assert values(Count(needs), corpus) == COUNTS
    monkeypatch.delattr(clip_audio, "payloads")
    monkeypatch.setattr(Count, "resources", None)
    assert values(Count(needs), corpus) == COUNTS


def test_only_clips_with_no_cached_value_are_fetched(corpus, tmp_path):
    run_job(Count(), corpus.clips.head(5), corpus.workspace)
    assert not list(tmp_path.glob("cache/audio/*/*"))
    assert values(Count(MODEL), corpus) == COUNTS
    assert [path.stem for path in tmp_path.glob("cache/audio/*/*")] == [corpus.clips["audio_hash"][5]]


def test_a_new_input_model_or_version_is_computed_again(corpus, monkeypatch):
    values(Count(), corpus, list("abcdef"))
    every_clip = computed()
    assert values(Count(), corpus, list("abcdeX"))[4:] == [[8000, "e"], [16_000, "X"]]
    assert computed() == ["c5"]
    values(Count(model="second"), corpus, list("abcdef"))
    assert computed() == every_clip
    monkeypatch.setattr(Count, "version", 2)
    values(Count(), corpus, list("abcdef"))
    assert computed() == every_clip


def test_copies_of_a_clip_are_computed_once(source, tmp_path):
    shutil.copy(source / "c0.wav", source / "c2.wav")
    assert values(Count(), kc.scan(source, cache=tmp_path / "cache", workers=1)) == COUNTS
    assert computed() == ["c0", "c1", "c3", "c4", "c5"]


def test_a_model_gets_the_longest_clips_first_and_a_killed_run_resumes(corpus):
    with pytest.raises(KeyboardInterrupt):
        values(Count(MODEL, fails_after=1), corpus)
    assert values(Count(MODEL), corpus) == COUNTS
    assert list(map(sorted, Count.batches)) == [["c1", "c3"], ["c0", "c2", "c5"], ["c4"]]


def test_a_job_gets_one_worker_for_each_gpu_and_then_releases_it(corpus, monkeypatch):
    calls = []
    materialize(corpus.clips, corpus.workspace)
    real = Engine.map
    monkeypatch.setattr(Engine, "map", lambda engine, *a, **k: calls.append(engine.workers) or real(engine, *a, **k))
    monkeypatch.setattr(Count, "release_gpu", lambda job: calls.append("released"))
    values(Count(MODEL._replace(gpus=1)), corpus, workspace=replace(corpus.workspace, engine=Engine(8)))
    assert (calls[0], calls[-1]) == (1, "released")


def test_an_opened_builds_cache_is_read_and_left_unchanged(source, tmp_path):
    out = kc.build(source, tmp_path / "out", workers=1).out
    opened = kc.open(out, workers=1)
    run_job(Count(), opened.clips.head(4), Workspace(out=out))
    (out / ".kencorpus/cache/count-v1/first/damaged.jsonl").write_text('{"key": "cut sho')
    shutil.rmtree(source)
    before = files_in(out)
    computed()

    assert values(Count(MODEL), opened, workspace=replace(opened.workspace, shared_cache=tmp_path / "cache")) == COUNTS

    assert computed() == ["c4", "c5"]
    assert files_in(out) == before
    assert not (tmp_path / "cache/audio").exists()


def test_a_damaged_file_of_an_opened_build_gives_way_to_the_source(corpus, tmp_path):
    opened = kc.open(corpus.export(tmp_path / "out").out, workers=1)
    expected = values(Total(), corpus)
    first, second, *_ = (tmp_path / "out/audio").glob("*/*")
    first.unlink()
    second.unlink()
    second.write_bytes(sound(99))
    assert values(Total(), opened, workspace=replace(opened.workspace, shared_cache=tmp_path / "empty")) == expected


@light_and_model
def test_unreadable_audio_is_reported_and_not_cached(corpus, source, needs):
    good = (source / "c1.wav").read_bytes()
    (source / "c0.wav").unlink()
    (source / "c1.wav").write_bytes(sound(99))
    found, faults = run_job(Count(needs), corpus.clips, corpus.workspace)
    assert list(found) == [None, None, *COUNTS[2:]]
    assert faults.keys() == {"c0", "c1"}
    assert "Cannot read" in faults["c0"].note and "has changed since it was scanned" in faults["c1"].note
    (source / "c1.wav").write_bytes(good)
    assert values(Count(needs), corpus) == [None, *COUNTS[1:]]


def test_a_shard_that_is_gone_is_named_for_each_of_its_clips(tmp_path):
    source = write_anv(tmp_path / "source", [clip(number) for number in range(4)], rows_per_shard=2)
    corpus = kc.scan(source, cache=tmp_path / "cache", workers=1)
    next(source.rglob("*001.parquet")).unlink()
    faults = run_job(Total(), corpus.clips, corpus.workspace).faults
    assert {name: "001.parquet" in fault.note for name, fault in faults.items()} == {"c2": True, "c3": True}


def test_a_refusal_speaks_of_manifests_only_when_some_were_to_be_written(corpus, source, tmp_path):
    (source / "c0.wav").unlink()
    with pytest.raises(BuildRefused, match="cannot be read:\n"):
        materialize(corpus.clips, corpus.workspace)
    with pytest.raises(BuildRefused, match="so no manifests were written"):
        corpus.export(tmp_path / "out")


def test_a_piece_has_the_same_samples_from_the_source_its_parents_file_and_its_own(source, tmp_path):
    (source / "c1.wav").write_bytes(sound(1, 6, 22_050))
    words = [(0.2, "ber"), (2.2, "aa"), (4.2, "ahinya")]
    (tmp_path / "words.ctm").write_text("".join(f"c1 1 {start} 1.4 {word}\n" for start, word in words))
    corpus = kc.scan(source, cache=tmp_path / "cache", workers=1).segment(ctm=tmp_path / "words.ctm", max_duration=2.5)
    pieces = corpus.clips.filter(parent_id="c1")
    from_source = list(run_job(Total(), pieces, corpus.workspace).values)
    assert len(set(from_source)) == 3

    parent_file = materialize(corpus.clips.filter(id="c1"), corpus.workspace)["name"].item()
    shutil.rmtree(source)
    assert list(run_job(Total(), pieces, corpus.workspace).values) == from_source

    assert sum(count for count, _ in run_job(Count(MODEL), pieces, corpus.workspace).values) == 6 * 16_000
    (tmp_path / "cache/audio" / parent_file).unlink()
    assert list(run_job(Total(), pieces, corpus.workspace).values) == from_source


def test_a_users_function_is_never_cached(corpus):
    state = {"gain": 1}

    def scaled(samples):
        return state["gain"] * len(samples)

    corpus.measure(value=scaled)
    state["gain"] = 2
    assert corpus.measure(value=scaled).table["value"][0] == 16_000
