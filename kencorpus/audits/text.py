"""Faults in labels: markers, mojibake, missing tildes, loops, and text that cannot fit its clip."""

import polars as pl

from kencorpus.audits.shares import percent
from kencorpus.audits.subject import HARMLESS_LOSSES, Subject
from kencorpus.audits.verdicts import commonest, judged, unchecked
from kencorpus.errors import counted, name_some
from kencorpus.normalizers import Markers, find_markers, known_markers, marker_pattern, repair_mojibake
from kencorpus.normalizers.mojibake import SIGNS
from kencorpus.reports import Finding
from kencorpus.schema import MAX_CHARACTERS_A_SECOND, cannot_be_said

_CERTAIN_WORDS, _BARE_WORDS = ("cs", "long pause"), ("cs", "long pause", "pause")
_BRACKETED = r"\[[^\[\]]{1,25}\]|<[^<>]{1,25}>|\{[^{}]{1,25}\}|\([a-z_ ]{2,20}\)"
_FEWEST_IN_ROUND_BRACKETS = 5
_TILDE_WORD = "[ĩũĨŨ\u0303][^ ]*"  # once a word, from its first tilde on
_LOW_TILDE_RATE, _FEWEST_WORDS = 0.2, 50
_SLOWEST = 2  # characters a second
_SLACK_SECONDS = 3  # for the silence around a clip


def unread_rows(subject: Subject) -> Finding:
    """Counts the lines of a list that give no clip."""
    rows = subject.rows.filter("unread").select("source_file", "source_row", reason="audio_fault", cause="audio_note")
    message = f"{counted(rows.height, 'line')} gave no clip, so no other check saw them: {commonest(rows['reason'])}."
    return Finding("unread_rows", "warning", rows.height, message, "Mend them, or let a build drop them.", rows)


def unusable_text(subject: Subject) -> Finding:
    """Counts the rows still present whose text is empty, or is one that the policy rejects."""
    rows = subject.present.drop_nulls("rejected").select("id", "split", reason="rejected", raw_text="raw_text")
    return judged(
        "unusable_text",
        rows.height,
        rows,
        found=f"{counted(rows.height, 'clip')} with no usable label: {commonest(rows['reason'])}.",
        remedy="A build drops them, on record.",
        clear="Every clip has a label.",
    )


def reviewed_but_out(subject: Subject) -> Finding:
    """Counts the clips that a reviewer kept or corrected, and that something else leaves out."""
    action, reason = pl.col("action"), pl.col("reason")
    vouched = subject.entries.filter(((action == "edit") & (reason == "review")) | (reason == "review_kept"))
    out = subject.rows.filter(~pl.col("loss").is_in(["review", *HARMLESS_LOSSES]))
    rows = out.join(vouched, on="id", how="semi", maintain_order="left").select("id", "split", "loss", "raw_text")
    return judged(
        "review_left_out",
        rows.height,
        rows.rename({"loss": "reason"}),
        found=f"{counted(rows.height, 'clip')} still out, though kept or corrected: {commonest(rows['loss'])}.",
        remedy="No decision overrules the policy, the cap or a leak rule. `kencorpus why OUT CLIP_ID` tells of each.",
        clear="No clip that a reviewer kept or corrected is left out.",
    )


def markers(subject: Subject) -> Finding:
    """Counts the labels in which a known marker survives, whole or as the bare word that was in its brackets."""
    rows = subject.labelled.select("id", "split", "text", "raw_text")
    found = pl.concat_list(find_markers(rows["text"]), *map(_bare_marker, _BARE_WORDS)).list.drop_nulls()
    marked = rows.with_columns(markers=found).filter(pl.col("markers").list.len() > 0)
    names = marked["markers"].list.unique(maintain_order=True)
    removed = rows["raw_text"].str.contains(marker_pattern(known_markers())).sum()
    note = f" {subject.policy.name} removes them from {counted(int(removed), 'transcript')}." if removed else ""
    return judged(
        "markers",
        marked.height,
        marked.select("id", "split", markers=names.list.join(" "), text="text"),
        found=f"Markers survive in {counted(marked.height, 'label')}: {commonest(names.explode())}.",
        remedy="A model would learn to write them. Build under a standard policy, from the text with its brackets.",
        clear=f"No label holds a known marker.{note}",
    )


def _bare_marker(word: str) -> pl.Expr:
    """It counts if the raw text had it in brackets or, where there is no raw text to tell, if it is never speech."""
    raw, text = pl.col("raw_text"), pl.col("text")
    was_marker = raw.str.contains(marker_pattern([word])) | ((raw == text) & (word in _CERTAIN_WORDS))
    return pl.when(text.str.contains(f"(?:^| ){word}(?: |$)") & was_marker).then(pl.lit(word))


def unknown_markers(subject: Subject) -> Finding:
    """Counts the short bracketed texts that no policy in use knows, and that so count as speech."""
    own = [name for step in subject.policy.steps if isinstance(step, Markers) for name in step.names]
    written = pl.col("text" if subject.stage == "final" else "raw_text")
    rows = subject.labelled.select("id", text=written).filter(pl.col("text").str.contains(_BRACKETED))
    rest = pl.col("text").str.replace_all(marker_pattern(sorted({*known_markers(), *own})), " ")
    found = rows.with_columns(marker=rest.str.extract_all(_BRACKETED).list.unique()).explode("marker").drop_nulls()
    groups = found.group_by(pl.col("marker").str.to_lowercase()).agg(
        pl.col("id", "text").first(), clips=pl.col("id").n_unique(), texts=pl.col("text").n_unique()
    )
    # Round brackets mostly hold speech, which seldom recurs.
    is_aside = pl.col("marker").str.starts_with("(") & (pl.col("texts") < _FEWEST_IN_ROUND_BRACKETS)
    unknown = groups.filter(~is_aside).sort("clips", "marker", descending=[True, False])
    listed = name_some((f"{marker} ({clips:,})" for marker, clips in unknown.select("marker", "clips").iter_rows()), 4)
    return judged(
        "unknown_markers",
        unknown.height,
        unknown.select("marker", "clips", "id", "text"),
        found=f"{counted(unknown.height, 'bracketed text')} that will count as speech: {listed}.",
        remedy="If any is not spoken, add it to the markers of a policy of your own.",
        clear="No transcript holds an unknown marker.",
    )


def mojibake(subject: Subject) -> Finding:
    """Counts the clips whose text was read in the wrong encoding and has not been repaired yet."""
    rows = subject.present.select("id", "source_file", "raw_text", "text", "repaired", "rejected")
    suspects = rows.filter(pl.col("rejected").is_null(), pl.col("text").str.contains(SIGNS))["text"].unique()
    garbled = pl.Series([text for text in suspects if repair_mojibake(text) != text], dtype=pl.String)
    rows = rows.with_columns(stays=pl.col("text").is_in(garbled.implode()).fill_null(False))
    is_hit = pl.col("stays") | pl.col("repaired")
    example = pl.when("stays").then("text").otherwise("raw_text").filter(is_hit).first()
    shards = rows.group_by("source_file").agg(garbled=is_hit.sum(), clips=pl.len(), example=example)
    shards = shards.filter(pl.col("garbled") > 0).sort("garbled", "source_file", descending=[True, False])
    shards = shards.insert_column(3, percent(pl.col("garbled") / pl.col("clips")).alias("% garbled"))
    hit, staying = int(shards["garbled"].sum()), int(rows["stays"].sum())
    count = hit if subject.stage == "raw" else staying
    worst = " The most are in {}: {:,} of {:,}.".format(*shards.row(0)) if shards.height else ""
    return judged(
        "mojibake",
        count,
        shards,
        found=f"{counted(count, 'transcript')} read in the wrong encoding, as when ĩ shows as Ä©.{worst}",
        remedy="Build under a standard policy, which repairs it." if staying else "A build repairs them, on record.",
        clear=f"Mojibake was repaired in {counted(hit, 'transcript')}.{worst}" if hit else "No label holds mojibake.",
    )


def tilde_rate(subject: Subject) -> Finding:
    """Counts the speakers and shards of a Kikuyu corpus in whose labels few words have ĩ or ũ."""
    text = pl.col("label")
    rows = subject.labelled.select(
        "speaker",
        shard="source_file",
        words=text.str.count_matches(" ", literal=True) + 1,
        marked=text.str.count_matches(_TILDE_WORD),
    )
    groups = rows.unpivot(["speaker", "shard"], index=["words", "marked"], variable_name="kind", value_name="name")
    groups = groups.drop_nulls("name").group_by("kind", "name").agg(pl.col("words", "marked").cast(pl.Int64).sum())
    rate = pl.col("marked") / pl.col("words")
    groups = groups.filter(pl.col("words") >= _FEWEST_WORDS).sort(rate, -pl.col("words"), "kind", "name")
    if groups.is_empty():
        return unchecked("tilde_rate", f"No speaker or shard has {_FEWEST_WORDS} words to judge by.")
    low = groups.filter(rate < _LOW_TILDE_RATE)
    who = " and ".join(counted(count, kind) for kind, count in low.group_by("kind").len().sort("kind").iter_rows())
    return judged(
        "tilde_rate",
        low.height,
        (low if low.height else groups).select("kind", "name", "words", percent(rate).alias("% with ĩ or ũ")),
        found=f"For {who}, under {_LOW_TILDE_RATE:.0%} of words have ĩ or ũ, where about half is usual.",
        remedy="No rule can restore a tilde. Have these retyped, or keep them out of the test split.",
        clear=f"{int(rows['marked'].sum()) / int(rows['words'].sum()):.0%} of words have ĩ or ũ, and no group is low.",
    )


def loops(subject: Subject) -> Finding:
    """Counts the labels that repeat a phrase over and over."""
    looping = subject.labelled.filter("looping").select("id", "split", "text")
    return judged(
        "loops",
        looping.height,
        looping,
        found=f"A phrase comes at least 4 times in a row in {counted(looping.height, 'label')}.",
        remedy="Machine-translated prompts do this, and teach a model to loop. Listen to them, or drop them.",
        clear="No label loops.",
    )


def speaking_rate(subject: Subject) -> Finding:
    """Counts the clips with far too much or too little text for their length."""
    characters, seconds = pl.col("label").str.len_chars(), pl.col("seconds")
    rows = subject.labelled.filter(seconds > 0, pl.col("audio_fault").is_null() | subject.is_text_only)
    if rows.is_empty():
        return unchecked("speaking_rate", "No clip has both a label and a duration.")
    rate = (characters / seconds).round(1)
    is_fast = cannot_be_said(characters, seconds)
    is_slow = characters < _SLOWEST * (seconds - _SLACK_SECONDS)
    odd = rows.filter(is_fast | is_slow).sort(
        pl.max_horizontal(rate / MAX_CHARACTERS_A_SECOND, _SLOWEST / rate), "id", descending=True
    )
    fast, usual = odd.filter(is_fast).height, rows.select(rate.median()).item()
    return judged(
        "speaking_rate",
        odd.height,
        odd.select("id", "split", "seconds", rate.alias("characters a second"), "text"),
        found=(
            f"{counted(odd.height, 'label')} cannot fit the clip: "
            f"{fast:,} over {MAX_CHARACTERS_A_SECOND} characters a second and "
            f"{odd.height - fast:,} under {_SLOWEST}, where the median is {usual:.1f}."
        ),
        remedy="The text may be cut short or belong to another clip. Listen, or audit with --check-labels.",
        clear=f"The median is {usual:.1f} characters a second, and no clip is implausible.",
    )
