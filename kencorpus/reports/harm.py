"""The order of an audit's findings by the harm that they do, which pages, terminals and JSON all follow."""

from kencorpus.reports.findings import Finding

# Each group maps a code to what a verdict says when that check finds something.
LEAKS = {
    "speaker_overlap": "the splits share speakers",
    "audio_overlap": "some recordings are in two splits",
    "source_split_leak": "some rows are less held out than their source says",
    "official_test_clips": "the official test clips may be in train",
    "split_speakers": "a leak of speakers was not ruled out",
    "moved_splits": "rows have changed split since the last build",
    "text_overlap": "some held-out sentences are also in train",
    "held_out_text_overlap": "the held-out splits share sentences",
}
UNUSABLE_ROWS = {
    "tokenizer_coverage": "the tokenizer cannot write the labels",
    "audio_faults": "{clips} with no usable audio",
    "unusable_text": "{clips} with no usable label",
    "unread_rows": "some lines give no clip",
}
WRONG_SUPERVISION = {
    "shifted_labels": "some transcripts belong to other clips",
    "label_fit": "some transcripts do not fit their audio",
    "no_speech": "some clips hold no speech",
    "conflicting_labels": "some recordings have two transcripts",
    "speaking_rate": "some transcripts are too long or short for their audio",
    "loops": "some transcripts repeat themselves",
    "mojibake": "some transcripts are in the wrong encoding",
    "markers": "some labels hold markers",
    "unknown_markers": "some labels may hold markers",
    "tilde_rate": "some transcripts lack their tildes",
}

_UNHEARD = "label_fit, when nobody has listened"
# Sound corpora raise a few of these too, so they do not decide a verdict.
_HINTS = ("characters", "foreign_text", "mostly_silent")
_MISREAD_SOURCE = (
    *("split_against_file", "rows_without_split", "speaker_conflict", "no_header"),
    *("file_encoding", "unused_times", "unjoinable_csv", "malformed_csv_line", "listed_durations", "aligner"),
)
_LOST_ROWS = (
    *("missing_shards", "hours_lost", "review_applied", "review_left_out", "segment_coverage", "kaldi_pipeline"),
    *("prompt_cost", "outside_splits", "unlisted_audio", "csv_row_without_clip"),
)
_UNLISTED = "any other code"
_POOR_SOUND = ("sound_by_speaker", "narrow_band", "sample_rates", "channels", "low_level", "clipping")
_SKEW = ("curation_skew", "dominant_speakers", "split_targets", "_balance", "shard_order_skew")
_AS_ASKED = ("kept_splits", "sample_size", "shards_sampled", "other_languages", "other_lists", "unvalidated_clips")

_ORDER = (
    *(*LEAKS, *UNUSABLE_ROWS, *WRONG_SUPERVISION, _UNHEARD, *_HINTS),
    *(*_MISREAD_SOURCE, *_LOST_ROWS, _UNLISTED, *_POOR_SOUND, *_SKEW, *_AS_ASKED),
)


def harm_rank(finding: Finding) -> int:
    """The lower, the more harm."""
    if finding.code == "label_fit" and finding.status == "not_checked":
        return _ORDER.index(_UNHEARD)
    name = "_balance" if finding.code.endswith("_balance") else finding.code
    return _ORDER.index(name if name in _ORDER else _UNLISTED)
