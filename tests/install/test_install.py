"""The package as users get it: built, installed in a new environment, and run outside the checkout."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def run(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=environment, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    """An environment that, like Colab's, already has a transformers which needs an older huggingface_hub."""
    folder = tmp_path_factory.mktemp("environment")
    run(sys.executable, "-m", "venv", folder, cwd=folder)
    programs = folder / ("Scripts" if os.name == "nt" else "bin")
    run(programs / "python", "-m", "pip", "install", "--no-compile", "transformers==5.15.0", cwd=folder)
    return programs


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_demo_works_once_installed(programs, tmp_path, origin):
    pip = (programs / "python", "-m", "pip")
    run(*pip, "uninstall", "-y", "kencorpus", cwd=tmp_path)
    if origin == "wheel":
        run(*pip, "wheel", "--no-deps", "-w", tmp_path, ROOT, cwd=tmp_path)
    run(*pip, "install", next(tmp_path.glob("*.whl"), f"git+{ROOT.as_uri()}"), cwd=tmp_path)

    run(*pip, "check", cwd=tmp_path)
    run(programs / "python", "-c", "import transformers, kencorpus.sources.layouts.hub_datasets", cwd=tmp_path)
    assert "synthetic" in run(programs / "kencorpus", "demo", cwd=tmp_path)
    run(programs / "kencorpus", "verify", "demo-out", cwd=tmp_path)
    recipe = ("--recipe", "paper/kalenjin-clean-v3")
    assert "82,378" in run(
        programs / "kencorpus", "build", "demo-out/synthetic-source", "-o", "a", *recipe, cwd=tmp_path
    )
    run(programs / "kencorpus", "review", "demo-out", "-o", "review", cwd=tmp_path)
    installed = run(*pip, "show", "--files", "kencorpus", cwd=tmp_path).replace("\\", "/")
    assert [name for name in run("git", "ls-files", "kencorpus", cwd=ROOT).split() if name not in installed] == []
    assert "torch" not in run(*pip, "freeze", cwd=tmp_path)
