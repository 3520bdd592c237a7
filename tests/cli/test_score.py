import json

import pytest

from kencorpus.scoring import compare, score

CORRECTED = """
name = "one-spelling/v1"
[[steps]]
step = "characters"
map = { ch = "c", kh = "k" }
"""


@pytest.fixture
def files(write):
    said = [
        {"id": f"c{row}", "text": "a b c d", "speaker": f"s{row % 4}", "dialect": "xy"[row % 2]} for row in range(8)
    ]
    old = [{"id": f"c{row}", "pred_text": "a b x y" if row % 4 else "a b c"} for row in range(8)]
    new = [{"id": f"c{row}", "pred_text": "a b c d"} for row in range(8)]
    return write("ref.jsonl", said), write("old/hypotheses.jsonl", old), write("new/hypotheses.jsonl", new)


def test_json_for_one_system(cli, files):
    result = cli("score", *files[:2], "--json").json
    expected = {"wer": 14 / 32, "coverage": 30 / 32, "substitutions": 12, "deletions": 2, "insertions": 0, "rows": 8}
    assert {key: result[key] for key in expected} == expected
    assert result["wer_interval"][0] < result["wer"] < result["wer_interval"][1]
    assert result == score(*files[:2]).to_dict(details=True)
    assert cli("score", *files[:2], "--json", "--brief").json == score(*files[:2]).to_dict()


def test_json_for_two_systems(cli, files):
    result = cli("score", files[0], files[1].parent, files[2], "--json", "--by", "dialect").json
    assert (result["first"]["wer"], result["second"]["wer"], result["difference"]["wer"]) == (14 / 32, 0, -14 / 32)
    assert result["difference"]["wer_interval"][1] < 0 < result["difference"]["p_value"] < 0.05
    assert [row["group"] for row in result["slices"]] == ["x", "y"]


def test_the_terminal_shows_slices_and_analysis_by_default(cli, files):
    shown = cli("score", *files[:2]).out
    for part in (
        "43.75%",
        "generic/standard-v3",
        "few_speakers",
        "By dialect",
        "worst group (y) and the best (x)",
        "confusions",
        "Worst",
    ):
        assert part in shown
    assert "By dialect" not in cli("score", *files[:2], "--brief").out
    assert "The second is better" in cli("score", *files).out
    assert "Label effect" in cli("score", *files[:2], "--second-policy", "none").out


def test_mistakes_exit_2_with_a_message(cli, files, write):
    for arguments, message in [
        ((files[0],), "no hypothesis column"),
        ((write("ref.txt", "a\n"),), "has only references"),
        ((files[0], "absent.jsonl"), "no file absent.jsonl"),
        ((*files, "--second-policy", "none"), "only one thing"),
        ((*files, "--html", files[1]), "will not be overwritten"),
    ]:
        outcome = cli("score", *arguments, "--json")
        assert (outcome.status, outcome.out) == (2, "")
        assert message in outcome.err


def test_the_page_aligns_differences(cli, write, tmp_path):
    both = write("both.csv", "text,pred_text\nko u tugul,kou tukul\n")
    assert cli("score", both, "--html", tmp_path / "score.html").status == 0
    page = (tmp_path / "score.html").read_text(encoding="utf-8")
    assert '<span class="said">tu<mark>g</mark>ul</span><span class="heard">tu<mark>k</mark>ul</span>' in page
    assert 'title="word boundary"' in page


def test_users_text_stays_text():
    text = "<script>x</script> [bold]y \x1b[31m"
    rows = [{"id": f"{text}{row}", "text": text, "dialect": f"{text}{row}", "pred_text": "<img>"} for row in range(2)]
    first = score(rows, policy="none", by="dialect")
    for result in (first, compare(first, score(rows, [text, text], policy="none"))):
        for page in (result.to_html(), result._repr_html_()):
            assert "&lt;script&gt;" in page
            assert "<script" not in page
            assert "<img" not in page
        assert "[bold]y \\x1b" in repr(result)


@pytest.mark.parametrize(
    ("system", "edits", "corrected"), [("greedy", [197, 20, 26], 0.6818), ("beam", [158, 16, 24], 0.5667)]
)
def test_published_kalenjin_scores(cli, real_data, write, system, edits, corrected):
    path = real_data / "kalenjin-pairs" / "qualitative_results.json"
    published = json.loads(path.read_text(encoding="utf-8"))
    command = ("score", path, "--hypothesis-column", f"{system}_pred", "--json", "--policy")
    plain, mended = cli(*command, "none").json, cli(*command, write("mine.toml", CORRECTED)).json
    assert (plain["wer"], plain["cer"]) == (published[f"{system}_wer"], published[f"{system}_cer"])
    assert [plain[edit] for edit in ("substitutions", "deletions", "insertions")] == edits
    assert round(mended["wer"], 4) == corrected
    before, after = ({each["code"]: each for each in run["findings"]}["convention_mismatch"] for run in (plain, mended))
    assert (before["status"], after["status"]) == ("warning", "passed")
    assert 'references have "c" where hypotheses have "ch"' in before["message"]


def test_the_page_needs_a_file_name(cli, write, tmp_path):
    result = cli("score", write("both.csv", "text,pred_text\na,a\n"), "--html", tmp_path)
    assert (result.status, "is a folder" in result.err) == (2, True)
