"""Watches the files of a run."""

import os
import re
from pathlib import Path


def before_each_change(monkeypatch, function):
    """Call `function` before any file is renamed, emptied or deleted."""
    inside = []

    def watched(change):
        def call(*arguments, **options):
            if not inside:
                inside.append(True)
                function()
                inside.clear()
            return change(*arguments, **options)

        return call

    for name in ("replace", "truncate", "unlink"):
        monkeypatch.setattr(os, name, watched(getattr(os, name)))


def bytes_in(*folders):
    return sum(path.stat().st_size for folder in folders for path in Path(folder).rglob("*") if path.is_file())


def estimated_bytes(run):
    [message] = [one["message"] for one in run.record["preflight"] if one["code"] == "disk_space"]
    return float(re.search(r"needs up to ([\d.]+) MB", message)[1]) * 1e6
