import pytest
import soundfile

from kencorpus.models import Recognizer
from kencorpus.models.training_loop import Trainer
from tests.extras.models.nemotron import speech


@pytest.fixture(scope="session")
def recognizer(tiny_nemo):
    return Recognizer(tiny_nemo)


@pytest.fixture(scope="session")
def held_out():
    """Clips in voices that the model never heard. The last three outlast its 4.48 s attention cache."""
    return speech.clips(13, speech.TEST_VOICES, (1, 4), seed=5) + speech.clips(3, speech.TEST_VOICES, (12, 16), seed=6)


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    """A corpus as a user would hold it, in which half of the words are new to the base model."""
    folder, words = tmp_path_factory.mktemp("source"), speech.WORDS + speech.NEW_WORDS * 4
    splits = {
        "train": speech.clips(160, speech.TRAIN_VOICES, (1, 2), words=words, seed=11),
        "dev": speech.clips(21, speech.VALIDATION_VOICES, (1, 3), words=words, seed=12),
        "test": speech.clips(96, speech.MORE_TEST_VOICES, (1, 3), words=words, seed=13),
    }
    lines = ["file_name,text,speaker,split"]
    for split, clips in splits.items():
        for index, clip in enumerate(clips):
            soundfile.write(folder / f"{split}{index}.wav", clip.samples, speech.RATE)
            lines.append(f"{split}{index}.wav,{clip.text.capitalize()}.,{clip.speaker},{split}")
    (folder / "metadata.csv").write_text("\n".join(lines) + "\n")
    return folder


@pytest.fixture
def on_step(monkeypatch):
    """Calls a function with the `Trainer` before each training step."""
    step = Trainer.step

    def watch(function):
        def watched(trainer, clips, examples, rate):
            trainer.clips, trainer.rate = clips, rate
            function(trainer)
            return step(trainer, clips, examples, rate)

        monkeypatch.setattr(Trainer, "step", watched)

    return watch


@pytest.fixture
def small(tmp_path, monkeypatch):
    """A current folder with a few one-word clips in `data/`, as another tool would list them."""
    monkeypatch.chdir(tmp_path)
    speech.write_manifest(tmp_path / "data/train.jsonl", speech.clips(12, speech.TRAIN_VOICES, (1, 1), seed=21))
    speech.write_manifest(
        tmp_path / "data/validation.jsonl", speech.clips(9, speech.VALIDATION_VOICES, (1, 3), seed=22)
    )
    return tmp_path / "data"
