"""Runs a notebook of examples/ in a real kernel."""

import nbformat
from nbclient import NotebookClient

from tests.doc_examples import ROOT


def run_notebook(name, folder, monkeypatch, substitutions=None):
    """Return the notebook with its outputs. It must be stored without any. `substitutions` swaps text in it."""
    monkeypatch.setenv("IPYTHONDIR", str(folder / "ipython"))
    notebook = nbformat.read(ROOT / "examples" / name, as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    for cell in notebook.cells:
        for old, new in (substitutions or {}).items():
            cell.source = cell.source.replace(old, str(new))
    client = NotebookClient(notebook, timeout=300, resources={"metadata": {"path": str(folder)}})
    client.km = client.create_kernel_manager()
    client.km.ip = "127.0.0.1"
    return client.execute(cleanup_kc=True)
