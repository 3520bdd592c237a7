import re
import subprocess
import sys

import kencorpus as kc
from tests.doc_examples import ROOT


def test_the_reference_shows_classes_where_they_are_exported(tmp_path):
    subprocess.run([sys.executable, "docs/api.py", tmp_path], cwd=ROOT, check=True)
    page = (tmp_path / "kencorpus.html").read_text(encoding="utf-8")
    shown = set(re.findall(r'id="([\w.]+)"', page))

    assert shown >= {*dir(kc), "Corpus.table", "Corpus.ledger", "Corpus.rules", "Score.write_html"}
    assert shown.isdisjoint({"Corpus.clips", "Corpus.decisions", "Corpus.steps"})
    assert "kencorpus.curation" not in page
