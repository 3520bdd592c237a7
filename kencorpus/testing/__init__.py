"""Synthetic corpora with chosen faults, and checks for your own pytest suite."""

from kencorpus.testing.checks import (
    assert_examples_hold,
    assert_fingerprint,
    assert_labels_follow,
    assert_no_markers,
    assert_splits_disjoint,
)
from kencorpus.testing.corpora import FAULTS, Clip, make_clips, make_corpus, write_anv, write_shard
from kencorpus.testing.sounds import encoded, voice, wav_bytes

__all__ = [
    "FAULTS",
    "Clip",
    "assert_examples_hold",
    "assert_fingerprint",
    "assert_labels_follow",
    "assert_no_markers",
    "assert_splits_disjoint",
    "encoded",
    "make_clips",
    "make_corpus",
    "voice",
    "wav_bytes",
    "write_anv",
    "write_shard",
]
