import base64

import pytest

import kencorpus as kc
from kencorpus.corpus.recipes.recipe import load_recipe, shipped_recipes
from kencorpus.testing import write_anv
from tests.helpers import clip, entries, manifest, sound


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    clips = [
        clip(0),
        clip(1, audio=base64.b64encode(sound(1))),
        clip(2, text="Tarik 20 ak"),
        clip(3, text=None),
        clip(4, audio=None),
        clip(5, split="dev"),
        clip(6, split="dev_test"),
        clip(7, split="dev_test", audio=sound(7, 41)),
    ]
    return write_anv(tmp_path_factory.mktemp("recipes") / "Kalenjin", clips)


@pytest.mark.parametrize("name", shipped_recipes())
def test_each_shipped_recipe_caps_all_splits_and_its_published_rows_add_up(name):
    recipe = load_recipe(name)
    assert kc.policy(recipe.options.policy).name == name.removeprefix("paper/").replace("-", "/", 1)
    assert (recipe.options.cap_test, recipe.options.repair) == (True, False)
    assert ["validation", "test"] in [row.splits for row in recipe.published]
    for row in recipe.published:
        assert not row.dropped or row.seen == row.kept + sum(row.dropped.values())


def test_a_paper_recipe_repairs_nothing_and_shows_the_published_counts(source, tmp_path):
    built = kc.build(source, tmp_path / "out", recipe="paper/kalenjin-clean-v3")
    assert (entries(built, "repair"), entries(built, "drop")["c7"]) == ({}, "too_long")
    assert [row["id"] for row in manifest(built.out, "validation")] == ["c5"]
    (table,) = built.tables.values()
    counts = {name: values for name, *values in table.rows()}
    assert table.columns[1:5] == ["train", "published train", "validation + test", "published validation + test"]
    assert counts["seen"] == ["5", "82,378", "3", "13,845", "2", "3,315"]
    assert counts["kept"] == ["1", "64,007", "2", "11,364", "1", "2,411"]
    assert counts["decode_error"] == ["2", "392", "0", "4", "0", "2"]
    assert counts["too_long"] == ["0", "12,621", "1", "1,572", "1", "629"]
    assert counts["digit_or_alphanumeric_artifact"] == ["1", "2,539", "0", "358", "0", "99"]
    assert "82,378" in str(built)
    assert "82,378" in (built.out / "report.html").read_text(encoding="utf-8")


@pytest.mark.slow
def test_options_override_a_recipe_and_its_paths_start_at_its_folder(source, tmp_path, cli):
    (tmp_path / "mine.toml").write_text(kc.policy("kalenjin/clean-v2").to_toml(), encoding="utf-8")
    (tmp_path / "recipe.toml").write_text('policy = "mine.toml"\nmax-duration = 20\nrepair = false\n')
    record = cli(
        "build", source, "-o", tmp_path / "out", "--recipe", tmp_path / "recipe.toml", "--repair", "--json"
    ).json
    assert (record["policy"]["name"], record["settings"]["max_duration"]) == ("kalenjin/clean-v2", 20)
    assert record["settings"]["repair"] is True


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("max_length = 3", r"no key 'max_length'.*max_duration"),
        ('speaker_overlap = "ignore"', r"speaker_overlap.*'refuse', 'drop' or 'allow'"),
        ('hours = "many"', r"hours.*number"),
        ("max_duration = true", "max_duration.*number"),
        ("format_version = 4", "newer kencorpus"),
        ("policy = ", "not valid TOML"),
        ("[[published]]\nkept = 3", r"published.*splits"),
    ],
)
def test_a_malformed_recipe_names_the_key_and_what_it_allows(tmp_path, content, message):
    (tmp_path / "bad.toml").write_text(content)
    with pytest.raises(kc.KencorpusError, match=rf"bad\.toml.*{message}"):
        load_recipe(tmp_path / "bad.toml")


def test_an_unknown_recipe_lists_the_shipped_ones():
    with pytest.raises(kc.KencorpusError, match="paper/kalenjin-clean-v3"):
        load_recipe("paper/kalenjin")
