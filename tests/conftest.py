import itertools
import json
import os
import shutil
import tarfile
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal import conjecture

os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", WANDB_MODE="disabled", DO_NOT_TRACK="1")

# With no file named, the voice model would be downloaded.
os.environ["KENCORPUS_VOICE_MODEL"] = str(Path(os.environ.get("KENCORPUS_VOICE_MODEL") or "no-model.onnx").absolute())

# These run only in a checkout of their release.
collect_ignore_glob = ["released/make_*.py"]

# No test may fail because the machine is busy.
_UNTIMED = {"deadline": None, "suppress_health_check": [HealthCheck.too_slow]}
settings.register_profile("seeded", derandomize=True, database=None, max_examples=100, **_UNTIMED)
settings.load_profile("seeded")
# Hypothesis also draws the constants of every local module that is imported, so a seeded test would get other examples
# alone than in a whole run. No setting turns that off, and old versions do not do it.
if hasattr(providers := getattr(conjecture, "providers", None), "_get_local_constants"):
    providers._get_local_constants = providers.Constants


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("KENCORPUS_REAL_DATA")
    if not folder:
        pytest.skip("KENCORPUS_REAL_DATA does not name the folder of real speech and text")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def voice_model():
    file = Path(os.environ["KENCORPUS_VOICE_MODEL"])
    if not file.is_file():
        pytest.skip("KENCORPUS_VOICE_MODEL does not name the speaker model")
    return file


@pytest.fixture
def no_voice_model(monkeypatch, tmp_path):
    monkeypatch.setenv("KENCORPUS_VOICE_MODEL", str(tmp_path / "absent.onnx"))


@pytest.fixture
def release_number():
    """The release that `released` unpacks. To choose another, parametrize a test by `release_number`."""
    return "0.1.0"


@pytest.fixture
def released(release_number, tmp_path):
    """A fresh copy of all that a release stored. `released/README.md` lists it."""
    with tarfile.open(Path(__file__).parent / f"released/{release_number}.tar.xz") as archive:
        archive.extractall(tmp_path / "released", filter="fully_trusted")
    yield tmp_path / "released"
    shutil.rmtree(tmp_path / "released", ignore_errors=True)  # The copies of a whole run would fill gigabytes.


@pytest.fixture(scope="session", autouse=True)
def _homes(tmp_path_factory):
    os.environ["KENCORPUS_HOME"] = str(folder := tmp_path_factory.mktemp("homes"))
    return (folder / str(number) for number in itertools.count())


@pytest.fixture(autouse=True)
def _own_home(_homes, monkeypatch):
    """No test counts another's consultations, or adds to the user's."""
    monkeypatch.setenv("KENCORPUS_HOME", str(next(_homes)))


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(capsys):
    """Run the real command line in this process: `cli("build", source, "-o", out).status`."""
    from kencorpus.cli import main

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return Outcome(stop.value.code or 0, *capsys.readouterr())

    return run


@pytest.fixture
def write(tmp_path):
    """Write text, bytes or a list of JSON rows to a file, and return its path."""

    def write(name, content):
        if isinstance(content, list):
            content = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in content)
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write
