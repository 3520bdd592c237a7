import pytest

from tests.doc_examples import run_page


@pytest.mark.slow
def test_the_pages_on_splits_run(tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    in_this_process = {'scan("Kalenjin/"': 'scan("Kalenjin/", workers=1', " Kalenjin/ ": " Kalenjin/ --workers 1 "}
    assert run_page("docs/guides/make-splits.md", cli, in_this_process) == 5
    assert run_page("docs/reference/splits.md", cli, in_this_process) == 1
