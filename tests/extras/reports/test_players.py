"""What `Corpus.listen` shows, in a real Chromium."""

import pytest

import kencorpus as kc
from tests.helpers import sound, speakers_folder


def test_a_truncated_clip_plays_what_there_is_and_a_missing_one_has_no_length(browser, tmp_path):
    source = speakers_folder(tmp_path / "source", 1)
    whole = sound(1, 4)
    (source / "c1.wav").write_bytes(whole[: len(whole) // 2])
    (source / "c0.wav").unlink()
    page = browser.new_page()
    page.set_content(kc.scan(source, workers=1).listen(["c1", "c0"])._repr_html_())
    truncated, missing = page.locator(".clip").all()

    page.wait_for_function("document.querySelector('audio').readyState > 0")
    assert truncated.locator("audio").evaluate("audio => audio.duration") == pytest.approx(2, abs=0.2)
    assert "only a part of the clip" in truncated.inner_text()
    assert "length unknown" in missing.inner_text()
    assert missing.locator("audio").count() == 0
