"""The two steps that touch audio in bulk: measuring every row, and making sure that kept rows have 16 kHz files."""

from kencorpus.scanner.materialization import materialize
from kencorpus.scanner.measurement import measure
from kencorpus.scanner.workspace import Workspace

__all__ = ["Workspace", "materialize", "measure"]
