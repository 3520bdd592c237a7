"""Label policies: the rules that turn a transcript into a label. Each is stored as data and has a fingerprint."""

from kencorpus.normalizers.conditions import Flag, Reject, find_loops, is_loop
from kencorpus.normalizers.definition import Example, Policy
from kencorpus.normalizers.differences import PolicyDiff, diff
from kencorpus.normalizers.edits import (
    Apostrophes,
    Function,
    Hyphens,
    Invisible,
    Lowercase,
    Mojibake,
    Punctuation,
    Quotes,
    UnicodeForm,
    Whitespace,
)
from kencorpus.normalizers.labelling import Label
from kencorpus.normalizers.markers import Markers, Tags, marker_pattern
from kencorpus.normalizers.mojibake import repair_mojibake
from kencorpus.normalizers.policy_files import (
    alphabet,
    find_markers,
    known_markers,
    policy,
    shipped_policies,
    standard_policy,
)
from kencorpus.normalizers.replacements import Characters, Replace, Words
from kencorpus.normalizers.spellings import Spellings, suggest
from kencorpus.normalizers.step import Step

__all__ = [
    "Apostrophes",
    "Characters",
    "Example",
    "Flag",
    "Function",
    "Hyphens",
    "Invisible",
    "Label",
    "Lowercase",
    "Markers",
    "Mojibake",
    "Policy",
    "PolicyDiff",
    "Punctuation",
    "Quotes",
    "Reject",
    "Replace",
    "Spellings",
    "Step",
    "Tags",
    "UnicodeForm",
    "Whitespace",
    "Words",
    "alphabet",
    "diff",
    "find_loops",
    "find_markers",
    "is_loop",
    "known_markers",
    "marker_pattern",
    "policy",
    "repair_mojibake",
    "shipped_policies",
    "standard_policy",
    "suggest",
]
