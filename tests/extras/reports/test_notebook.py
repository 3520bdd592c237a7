import kencorpus as kc
from tests.notebooks import run_notebook


def test_the_notebook(tmp_path, monkeypatch):
    notebook = run_notebook("scan_audit_export.ipynb", tmp_path, monkeypatch)
    shown = [
        output.get("data", {}).get("text/html", "") for cell in notebook.cells for output in cell.get("outputs", ())
    ]
    assert any("Not safe to train on: the splits share speakers" in page for page in shown)
    assert any("Where the hours went" in page for page in shown)
    assert not kc.verify(tmp_path / "synthetic-out").failed
