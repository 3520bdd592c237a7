import shutil

import pytest

import kencorpus as kc
from tests.helpers import manifests


@pytest.fixture
def replayed(tmp_path):
    """Builds again from copies of a build's recipe and its sources, as on another machine, and compares."""

    def replay(out, *sources, **options):
        there = tmp_path / f"there-{len(list(tmp_path.glob('there-*')))}"
        there.mkdir()
        shutil.copy(out / "recipe.toml", there)
        if (out / "recipe").is_dir():
            shutil.copytree(out / "recipe", there / "recipe")
        copies = [shutil.copytree(source, there / f"{place}/{source.name}") for place, source in enumerate(sources)]
        again = kc.build(copies, there / "out", recipe=there / "recipe.toml", workers=1, **options).out
        assert str(tmp_path) not in (out / "recipe.toml").read_text()
        assert manifests(again) == manifests(out) != {}
        return again

    return replay
