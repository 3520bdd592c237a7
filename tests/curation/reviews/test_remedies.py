"""Each remedy of a finding about reviews is run, and has the effect that it promises."""

import pytest

import kencorpus as kc
from kencorpus.testing import write_anv
from tests.helpers import clip, manifest, sound
from tests.remedies import follow
from tests.reviews.sheets import filled, rows_of, typed

pytestmark = pytest.mark.slow

CLIPS = [clip(number) for number in range(8)]


class Project:
    """A source, its build, and the folder of the latest review page."""

    def __init__(self, folder, cli):
        self.folder, self.cli = folder, cli
        self.source, self.out, self.page = (folder / name for name in ("source", "out", "page"))

    def build(self, **options):
        return kc.build(self.source, self.out, workers=1, **options).report

    def follow(self, finding, **names):
        return follow(finding, self.cli, self.source, self.out, FOLDER=self.page, **names)

    def review(self, finding, options=(), **names):
        """Follows a remedy that makes a page, keeps every clip on it, and builds with the result."""
        self.follow(finding, having="kencorpus review", **names)
        [sheet] = self.folder.glob("*/sheet.csv")
        answers = {row["id"]: "keep" for row in rows_of(sheet)}
        return self.build(reviews=filled(sheet, self.folder / "second.csv", answers), **dict(options))

    @property
    def kept(self):
        return {row["id"]: row["text"] for row in manifest(self.out)}


@pytest.fixture
def project(tmp_path, cli):
    write_anv(tmp_path / "source", CLIPS)
    return Project(tmp_path, cli)


def test_a_second_opinion_settles_a_conflict(project, tmp_path):
    report = project.build(reviews=typed(tmp_path / "a.csv", "c0,keep,", "c0,drop,"))
    assert "c0" not in project.kept
    assert project.review(report["review_conflict"])["review_conflict"].status == "passed"
    assert "c0" in project.kept


def test_a_clip_whose_audio_changed_is_reviewed_again(project, tmp_path):
    report = project.build(reviews=typed(tmp_path / "a.csv", "c0,drop,old", header="id,decision,audio_hash"))
    assert "c0" not in project.kept
    assert project.review(report["review_outdated"], CLIP_ID="c0")["review_outdated"].status == "passed"
    assert "c0" in project.kept


@pytest.mark.parametrize(
    ("code", "line"),
    [("review_unknown_id", "c99,correct,a b c"), ("review_unused_text", "c0,,a b c"), ("review_applied", "c0,,")],
)
def test_a_file_is_fixed_and_given_again(project, tmp_path, code, line):
    finding = project.build(reviews=typed(tmp_path / "a.csv", line))[code]
    assert finding.status == "warning"
    project.follow(finding, FILE=typed(tmp_path / "a.csv", "c0,correct,a b c"))
    assert project.kept["c0"] == "a b c"
    assert kc.audit(project.out, workers=1)[code].status == "passed"


def test_a_random_sample_gives_a_rate_and_a_high_rate_can_be_measured_again(project, tmp_path):
    report = project.build(reviews=typed(tmp_path / "a.csv", "c0,keep,"))
    assert report["label_error_rate"].status == "not_checked"
    project.follow(report["label_error_rate"])
    [sheet] = tmp_path.glob("*/sheet.csv")
    ids = [row["id"] for row in rows_of(sheet)]
    file = filled(sheet, tmp_path / "b.csv", {ids[4]: "drop"})
    undecided = project.build(reviews=file)["label_error_rate"]
    assert "Too many clips are undecided" in undecided.remedy
    project.follow(undecided, FILE=filled(sheet, file, dict.fromkeys(ids[:5], "correct: a b c")))
    high = kc.audit(project.out, workers=1)["label_error_rate"]
    assert (high.status, high.count) == ("warning", 5)
    sheet.unlink()
    assert "found 5 of 7 labels wrong" in project.review(high)["label_error_rate"].message


@pytest.fixture
def cutting(project, tmp_path):
    """Adds a long clip to the source, and returns the options that cut it."""
    words = [f"kongo{letter}" for letter in "abcdefghijklmnop"]
    (tmp_path / "words.ctm").write_text("".join(f"c0 1 {at + 0.1} 0.6 {word}\n" for at, word in enumerate(words)))
    write_anv(project.source, [clip(0, text=" ".join(words), audio=sound(0, 16)), *CLIPS[1:]])
    return {"segment": True, "ctm": tmp_path / "words.ctm"}


def test_a_piece_that_was_cut_differently_is_reviewed_as_it_is_now(project, cutting, tmp_path):
    project.build(max_duration=10, **cutting)
    project.build(max_duration=10, reviews=typed(tmp_path / "a.csv", "c0-001,drop,"), **cutting)
    options = {"max_duration": 6, **cutting}
    finding = project.build(**options)["review_other_cut"]
    piece = finding.evidence["id"][0]
    assert piece not in project.kept
    project.review(finding, CLIP_ID=piece, options=options)
    assert piece in project.kept


def test_a_moved_source_is_built_again_for_its_dropped_clips(project, tmp_path):
    write_anv(project.source, [clip(0, text=None), *CLIPS[1:]])
    project.build()
    project.source = project.source.rename(tmp_path / "moved")
    finding = kc.review(project.out, project.page, workers=1).report["review_audio"]
    assert finding.status == "warning"
    project.follow(finding)
    assert "c0" in [row["id"] for row in rows_of(tmp_path / "out-review/sheet.csv")]


def test_the_summary_of_a_page_has_the_build_command_with_its_options(project, tmp_path, cli):
    project.build(audio_format="flac")
    summary = cli("review", project.out, "-o", project.page, "--workers", 1).out
    follow(summary, cli, FILE=typed(tmp_path / "a.csv", "c0,drop,"))
    assert "c0" not in project.kept
    assert manifest(project.out)[0]["audio_filepath"].endswith(".flac")
