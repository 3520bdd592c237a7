"""All work that reads audio in bulk: scanning rows, finding copies, fetching clips, and running per-clip jobs."""

from kencorpus.scanner.clip_audio import materialize
from kencorpus.scanner.copies import fingerprints_of, matched_in, with_matches
from kencorpus.scanner.fingerprints import Fingerprints
from kencorpus.scanner.scan import measure
from kencorpus.scanner.workspace import Workspace

__all__ = ["Fingerprints", "Workspace", "fingerprints_of", "matched_in", "materialize", "measure", "with_matches"]
