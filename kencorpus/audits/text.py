"""Checks of the labels: markers, mojibake, missing tildes, loops, speaking rate, and unexpected characters."""

import unicodedata
from collections.abc import Iterable

import numpy as np
import polars as pl
from sentencepiece import SentencePieceProcessor

from kencorpus.audits.audit_data import HARMLESS_LOSSES, AuditData, percent
from kencorpus.audits.commands.syntax import quoted
from kencorpus.audits.remedies import BUILD, LISTEN, WHY, build_with, own_policy, review_of
from kencorpus.base.tokenizers import missing_by_text
from kencorpus.errors import counted, name_some
from kencorpus.ledgers.policies import Policies, choose_policies
from kencorpus.ledgers.schema import MAX_CHARACTERS_A_SECOND, TRAIN, cannot_be_said
from kencorpus.normalizers import Markers, Tags, find_markers, known_markers, marker_pattern, repair_mojibake
from kencorpus.normalizers.conditions import LOST_LETTER
from kencorpus.normalizers.missing_letters import FEWEST_ROWS_WITH_TILDES, find_lost_letters, find_missing_tildes
from kencorpus.normalizers.mojibake import SIGNS
from kencorpus.reports import Finding
from kencorpus.reports.findings import check_result, commonest, not_checked, tally

_TEXTS_AT_ONCE = 5_000
_CODE_POINTS = 0x110000
# The modifier apostrophe is a letter to Unicode, and an apostrophe to these languages.
_APOSTROPHE_LETTERS = "ʼʻ"

_CERTAIN_WORDS = ("cs", "long pause")  # never speech, even without brackets
_BARE_WORDS = (*_CERTAIN_WORDS, "pause")
_BRACKETED = r"\[[^\[\]]{1,25}\]|<[^<>]{1,25}>|\{[^{}]{1,25}\}|\([a-z_ ]{2,20}\)"
_FEWEST_IN_ROUND_BRACKETS = 5
_TILDE_WORD = "[ĩũĨŨ\u0303][^ ]*"  # once a word, from its first tilde on
_LOW_TILDE_RATE = 0.2
_FEWEST_WORDS = 50
_RESTORE = f"To propose corrections that a reviewer can accept or change, run {review_of('restorable')}."
_SLOWEST = 2  # characters a second
_SLACK_SECONDS = 3  # for the silence around a clip


def unread_rows(data: AuditData) -> Finding:
    """Counts the lines of a list that give no clip."""
    rows = data.rows.filter("unread").select("source_file", "source_row", reason="audio_fault", cause="audio_note")
    message = f"{counted(rows.height, 'line')} could not be read as a clip: {commonest(rows['reason'])}."
    remedy = f"The other checks skip unreadable lines. Correct them in the source, or drop them by running {BUILD}."
    return Finding("unread_rows", "warning", rows.height, message, remedy, rows)


def unusable_text(data: AuditData) -> Finding:
    """Counts the rows still present whose text is empty, or is one that the policy rejects."""
    rows = data.present.drop_nulls("rejected").select("id", "split", reason="rejected", raw_text="raw_text")
    return check_result(
        "unusable_text",
        rows,
        found=f"Found {counted(rows.height, 'clip')} with no usable label: {commonest(rows['reason'])}.",
        remedy=f"Correct the transcripts in the source if you can. To drop these clips, run {BUILD}.",
        passed="Every clip has a label.",
    )


def reviewed_but_out(data: AuditData) -> Finding:
    """Counts the clips that a reviewer kept or corrected, but that are dropped for another reason."""
    action, reason = pl.col("action"), pl.col("reason")
    approved = data.entries.filter(((action == "edit") & (reason == "review")) | (reason == "review_kept"))
    out = data.rows.filter(~pl.col("loss").is_in(["review", *HARMLESS_LOSSES]))
    rows = out.join(approved, on="id", how="semi", maintain_order="left").select("id", "split", "loss", "raw_text")
    return check_result(
        "review_left_out",
        rows.rename({"loss": "reason"}),
        found=f"Dropped {counted(rows.height, 'clip')} that a reviewer kept or corrected: {commonest(rows['loss'])}.",
        remedy=(
            "A review cannot overrule the policy, the duration cap or the rules against leaks. "
            f"To see why one of these clips is dropped, run {WHY}."
        ),
        passed="No clip that a reviewer kept or corrected is dropped.",
    )


def _with_standard_policy(data: AuditData) -> str:
    """The language is named, so that the corpus's other languages keep their policies."""
    language = data.rows["language"].first()
    standard = choose_policies(data.rows["language"].head(1)).name
    return build_with(f"--policy {quoted(f'{language!s}={standard}' if language else standard)}")


def markers(data: AuditData) -> Finding:
    """Counts the labels in which a known marker remains, whole or as the bare word that was in its brackets."""
    rows = data.labelled.select("id", "split", "text", "raw_text")
    found = pl.concat_list(find_markers(rows["text"]), *map(_bare_marker, _BARE_WORDS)).list.drop_nulls()
    marked = rows.with_columns(markers=found).filter(pl.col("markers").list.len() > 0)
    names = marked["markers"].list.unique(maintain_order=True)
    removed = rows["raw_text"].str.contains(marker_pattern(known_markers())).sum()
    note = (
        f" The policy {data.policy.name} removes markers from {counted(int(removed), 'transcript')}." if removed else ""
    )
    return check_result(
        "markers",
        marked.select("id", "split", markers=names.list.join(" "), text="text"),
        found=f"Markers remain in {counted(marked.height, 'label')}: {commonest(names.explode())}.",
        remedy=(
            "A model would learn to write the markers. A standard policy removes those that still have their brackets. "
            f"To apply that policy, run {_with_standard_policy(data)}."
        ),
        passed=f"No label contains a known marker.{note}",
    )


def unknown_markers(data: AuditData) -> Finding:
    """Counts the short bracketed texts that no policy in use knows, so that they count as speech."""
    is_final = data.stage == "final"
    own = [step for step in data.policy.steps if isinstance(step, Markers) or (isinstance(step, Tags) and not is_final)]
    # The `markers` check reports the known ones that stay in a label, but only a few once their brackets are gone.
    known = Markers(_BARE_WORDS if own and not is_final else known_markers())
    written = pl.col("text" if is_final else "raw_text")
    rows = data.labelled.select("id", text=written).filter(pl.col("text").str.contains(_BRACKETED))
    rest = pl.col("text")
    for step in (*own, known):
        rest = step(rest)
    found = rows.with_columns(marker=rest.str.extract_all(_BRACKETED).list.unique()).explode("marker").drop_nulls()
    groups = found.group_by(pl.col("marker").str.to_lowercase()).agg(
        pl.col("id", "text").first(), clips=pl.col("id").n_unique(), texts=pl.col("text").n_unique()
    )
    # Round brackets mostly hold speech, which seldom recurs.
    is_aside = pl.col("marker").str.starts_with("(") & (pl.col("texts") < _FEWEST_IN_ROUND_BRACKETS)
    unknown = groups.filter(~is_aside).sort("clips", "marker", descending=[True, False])
    listed = name_some((f"{marker} ({clips:,})" for marker, clips in unknown.select("marker", "clips").iter_rows()), 4)
    return check_result(
        "unknown_markers",
        unknown.select("marker", "clips", "id", "text"),
        found=f"Found {counted(unknown.height, 'text')} in brackets that will count as speech: {listed}.",
        remedy=f"A text in brackets may be a note that nobody said. {own_policy('remove such notes')}",
        passed="No transcript contains an unknown marker.",
    )


def mojibake(data: AuditData) -> Finding:
    """Counts the clips whose text was read in the wrong encoding and has not been repaired yet."""
    rows = data.present.select("id", "source_file", "raw_text", "text", "repaired", "rejected")
    suspects = rows.filter(pl.col("rejected").is_null(), pl.col("text").str.contains(SIGNS))["text"].unique()
    garbled = pl.Series([text for text in suspects if repair_mojibake(text) != text], dtype=pl.String)
    rows = rows.with_columns(stays=pl.col("text").is_in(garbled.implode()).fill_null(False))
    is_hit = pl.col("stays") | pl.col("repaired")
    example = pl.when("stays").then("text").otherwise("raw_text").filter(is_hit).first()
    shards = rows.group_by("source_file").agg(garbled=is_hit.sum(), clips=pl.len(), example=example)
    shards = shards.filter(pl.col("garbled") > 0).sort("garbled", "source_file", descending=[True, False])
    shards = shards.insert_column(3, percent(pl.col("garbled") / pl.col("clips")).alias("% garbled"))
    hit, staying = int(shards["garbled"].sum()), int(rows["stays"].sum())
    count = hit if data.stage == "raw" else staying
    worst = " The file with the most is {}, with {:,} of {:,}.".format(*shards.row(0)) if shards.height else ""
    return check_result(
        "mojibake",
        shards,
        count=count,
        found=f"Found {counted(count, 'transcript')} in the wrong encoding, such as Ä© for ĩ.{worst}",
        remedy=f"To repair the transcripts, run {_with_standard_policy(data) if staying else BUILD}.",
        passed=f"Repaired the encoding of {counted(hit, 'transcript')}.{worst}"
        if hit
        else "No label is in the wrong encoding.",
    )


def tilde_rate(data: AuditData) -> Finding:
    """Counts the speakers and shards of a Kikuyu corpus in whose labels few words have ĩ or ũ."""
    text = pl.col("label")
    rows = data.labelled.select(
        "id",
        "speaker",
        shard="source_file",
        words=text.str.count_matches(" ", literal=True) + 1,
        marked=text.str.count_matches(_TILDE_WORD),
    )
    groups = rows.unpivot(
        ["speaker", "shard"], index=["id", "words", "marked"], variable_name="kind", value_name="name"
    )
    groups = (
        groups.drop_nulls("name")
        .group_by("kind", "name")
        .agg(pl.col("words", "marked").cast(pl.Int64).sum(), pl.col("id").sort_by("marked", "id").first())
    )
    rate = pl.col("marked") / pl.col("words")
    groups = groups.filter(pl.col("words") >= _FEWEST_WORDS).sort(rate, -pl.col("words"), "kind", "name")
    if groups.is_empty():
        return not_checked("tilde_rate", f"This check needs a speaker or a shard with {_FEWEST_WORDS} words.")
    low = groups.filter(rate < _LOW_TILDE_RATE)
    who = " and ".join(counted(count, kind) for kind, count in low.group_by("kind").len().sort("kind").iter_rows())
    return check_result(
        "tilde_rate",
        (low if low.height else groups).select("kind", "name", "words", percent(rate).alias("% with ĩ or ũ"), "id"),
        count=low.height,
        found=f"For {who}, under {_LOW_TILDE_RATE:.0%} of the words have ĩ or ũ. Usually about half do.",
        remedy=f"These transcripts were probably typed without tildes. To check some of them, run {LISTEN}.",
        passed=f"{int(rows['marked'].sum()) / int(rows['words'].sum()):.0%} of the words have ĩ or ũ.",
    )


def missing_letters(rows: pl.DataFrame, policies: Policies) -> pl.DataFrame:
    """For each row, whether it has `missing_tildes` and a `lost_letter`, judged by the other rows of its `language`.

    `rows` also have `raw_text`, and a `label` that is null where the policy rejects it.
    """
    parts = [pl.DataFrame(schema={"row": pl.UInt32, "missing_tildes": pl.Boolean, "lost_letter": pl.Boolean})]
    for (language,), part in rows.select("language", "raw_text", "label").with_row_index("row").group_by("language"):
        lost = find_lost_letters(part["raw_text"], part["label"], policies.of(language))
        tildes = find_missing_tildes(part["label"]) if policies.facts(language).tilde_vowels else pl.lit(False)
        # A row whose ĩ and ũ became `?` was typed with them.
        parts.append(part.select("row", missing_tildes=tildes & ~lost, lost_letter=lost))
    return pl.concat(parts).sort("row").drop("row")


def missing_tildes(data: AuditData) -> Finding:
    """Counts the labels that have no ĩ or ũ, although other labels spell their words with them."""
    rows = data.labelled
    is_missing = find_missing_tildes(rows["label"])
    if is_missing.has_nulls():
        return not_checked("missing_tildes", f"This check needs {FEWEST_ROWS_WITH_TILDES} labels with ĩ or ũ.")
    found = rows.filter(is_missing)
    found = found.filter(~find_lost_letters(rows["raw_text"], rows["label"], data.policy).filter(is_missing))
    return check_result(
        "missing_tildes",
        found.select("id", "split", "speaker", "text"),
        found=(
            f"Tildes seem to be missing from {counted(found.height, 'label')}, "
            "because other labels spell the same words with ĩ or ũ."
        ),
        remedy=_RESTORE,
        passed="No label seems to have been typed without its tildes.",
    )


def lost_letters(data: AuditData) -> Finding:
    """Counts the usable labels whose transcript has `?` in place of a letter."""
    rows = data.labelled
    is_lost = find_lost_letters(rows["raw_text"], rows["label"], data.policy)
    found = rows.filter(is_lost | pl.col("raw_text").str.contains(LOST_LETTER))
    return check_result(
        "lost_letter",
        found.select("id", "split", "speaker", "raw_text"),
        found=f"A question mark seems to have replaced a letter in {counted(found.height, 'transcript')}.",
        remedy=f"Look for a copy of the transcripts that was saved as UTF-8. {_RESTORE}",
        passed="No usable transcript seems to have `?` in place of a letter.",
    )


def loops(data: AuditData) -> Finding:
    """Counts the labels that repeat a phrase over and over."""
    looping = data.labelled.filter("looping").select("id", "split", "text")
    return check_result(
        "loops",
        looping,
        found=f"A phrase is repeated at least 4 times in a row in {counted(looping.height, 'label')}.",
        remedy=(
            "This is common in machine-translated prompts, and it can teach a model to repeat itself. "
            f"To listen to some of these clips, and to correct or drop them, run {LISTEN}."
        ),
        passed="No label repeats a phrase many times.",
    )


def speaking_rate(data: AuditData) -> Finding:
    """Counts the clips with far too much or too little text for their length."""
    characters, seconds = pl.col("label").str.len_chars(), pl.col("seconds")
    rows = data.labelled.filter(seconds > 0, pl.col("audio_fault").is_null() | data.is_text_only)
    if rows.is_empty():
        return not_checked("speaking_rate", "No clip has both a label and a duration.")
    rate = (characters / seconds).round(1)
    is_fast = cannot_be_said(characters, seconds)
    is_slow = characters < _SLOWEST * (seconds - _SLACK_SECONDS)
    odd = rows.filter(is_fast | is_slow).sort(
        pl.max_horizontal(rate / MAX_CHARACTERS_A_SECOND, _SLOWEST / rate), "id", descending=True
    )
    fast = odd.filter(is_fast).height
    usual = rows.select(rate.median()).item()
    return check_result(
        "speaking_rate",
        odd.select("id", "split", "seconds", rate.alias("characters a second"), "text"),
        found=(
            f"The label is too long or too short for the audio in {counted(odd.height, 'clip')}: "
            f"{fast:,} with over {MAX_CHARACTERS_A_SECOND} characters a second, and "
            f"{odd.height - fast:,} with under {_SLOWEST}. The median is {usual:.1f}."
        ),
        remedy=f"The transcript may be incomplete or belong to another clip. To check the worst clips, run {LISTEN}.",
        passed=f"The median is {usual:.1f} characters a second, and no label is too long or short for its clip.",
    )


def odd_characters(clips: pl.DataFrame, characters: pl.DataFrame, alphabet: str | None) -> Finding:
    """Counts the characters of the inventory that are not expected."""
    odd = characters.filter(~pl.col("expected")).drop("expected")
    holders = _clips_with(clips, odd["character"]).group_by("character")
    examples = holders.agg(clips=pl.len(), id=pl.col("id").first(), text=pl.col("text").first())
    listed = name_some(map(_with_code_point, odd["character"]), 4)
    kinds = "invisible, broken or outside the alphabet" if alphabet else "invisible or broken"
    return check_result(
        "characters",
        odd.join(examples, on="character", how="left", maintain_order="left"),
        found=f"Found {counted(odd.height, 'character')} that may be {kinds}: {listed}.",
        remedy=f"Letters in names and loanwords are harmless. {own_policy('replace or reject the others')}",
        passed=f"The labels use {counted(characters.height, 'character')}, and none is {kinds}.",
    )


def tokenizer_coverage(clips: pl.DataFrame, tokenizer: SentencePieceProcessor | None) -> Finding:
    """Counts the characters of `text` that the tokenizer lacks. The evidence lists each with every clip that has it."""
    if tokenizer is None:
        remedy = "To check a tokenizer, run `kencorpus audit SOURCE --tokenizer MODEL`, where MODEL is its file."
        return not_checked("tokenizer_coverage", "No tokenizer was named.", remedy)
    evidence = _unwritable(clips.select("id", "split", "text").with_row_index("row"), tokenizer)
    counts = tally(evidence["character"])
    listed = name_some((f"{_with_code_point(one)} in {counted(count, 'clip')}" for one, count in counts), 8)
    # Interleave the characters, so that the first rows show every character.
    evidence = evidence.sort(pl.int_range(pl.len()).over("character"), "character")
    return check_result(
        "tokenizer_coverage",
        evidence.select("character", "id", "split", "text"),
        count=len(counts),
        found=f"The tokenizer lacks {listed}.",
        remedy=(
            "A model with this tokenizer can never write these characters. Fine-tuning a Nemotron model can add them "
            f"to its tokenizer. {own_policy('replace them in the labels instead')}"
        ),
        passed="The tokenizer can write every label.",
        status="failed",
    )


def unseen_characters(clips: pl.DataFrame) -> list[Finding]:
    """Counts the characters of held-out `text` that train lacks. It applies only where both kinds of split exist."""
    train = clips["text"].filter(clips["split"] == TRAIN)
    held_out = clips.select("id", "split", "text").filter(pl.col("split") != TRAIN)
    if train.is_empty() or held_out.is_empty():
        return []
    known = {" ", *_count_characters(train)}
    unseen = [character for character in _count_characters(held_out["text"]) if character not in known]
    found = pl.col("text").str.extract_many(pl.lit(unseen, pl.List(pl.String))).list.unique().list.sort()
    evidence = held_out.select(found.alias("character"), pl.all()).filter(pl.col("character").list.len() > 0)
    finding = check_result(
        "unseen_characters",
        evidence.with_columns(pl.col("character").list.join(" ")),
        count=len(unseen),
        found=(
            f"Found {counted(evidence.height, 'held-out clip')} with characters that are not in train, "
            f"and so not in vocab.json: {name_some(map(_with_code_point, unseen), 8)}."
        ),
        remedy=f"A CTC model cannot write a character that is not in train. To check these labels, run {LISTEN}.",
        passed="Every character of the held-out labels is also in train.",
    )
    return [finding]


def inventory(texts: pl.Series, alphabet: str | None) -> pl.DataFrame:
    """Each character with its `count`, and whether it is `expected`. The commonest come first."""
    schema = {"character": pl.String, "name": pl.String, "count": pl.Int64, "expected": pl.Boolean}
    rows = [(one, _name(one), count, _is_expected(one, alphabet)) for one, count in _count_characters(texts).items()]
    return pl.DataFrame(rows, schema=schema, orient="row").sort("count", descending=True, maintain_order=True)


def merge_inventories(inventories: list[pl.DataFrame]) -> pl.DataFrame:
    """Join several languages' inventories. A character is expected only if every language that uses it expects it."""
    groups = pl.concat(inventories).group_by("character", "name", maintain_order=True)
    totals = groups.agg(pl.col("count").sum(), pl.col("expected").all())
    return totals.sort("count", descending=True, maintain_order=True)


def _count_characters(texts: pl.Series) -> dict[str, int]:
    """How often each character occurs, in order of code point.

    >>> _count_characters(pl.Series(["nĩ", None, "n"]))
    {'n': 2, 'ĩ': 1}
    """
    counts = np.zeros(_CODE_POINTS, np.int64)
    for start in range(0, len(texts), _TEXTS_AT_ONCE):
        joined = texts.slice(start, _TEXTS_AT_ONCE).str.join("").item()
        found = np.bincount(np.frombuffer(joined.encode("utf-32-le"), "<u4"))
        counts[: len(found)] += found
    return {chr(point): int(counts[point]) for point in np.flatnonzero(counts)}


def _unwritable(rows: pl.DataFrame, tokenizer: SentencePieceProcessor) -> pl.DataFrame:
    """A row for each clip and `character` that the tokenizer lacks. Only texts where context matters are encoded."""
    characters = list(_count_characters(rows["text"]))
    missing_alone = dict(zip(characters, missing_by_text(tokenizer, characters), strict=True))
    in_pieces = set("".join(tokenizer.id_to_piece(list(range(len(tokenizer))))))
    # The normalizer may combine a mark with its letter, and a character may be known only inside a longer piece.
    unsure = [one for one, lost in missing_alone.items() if _can_combine(one) or not in_pieces.isdisjoint(lost)]
    is_unsure = rows["text"].str.contains(_any_of(unsure)).fill_null(False)
    hard, plain = rows.filter(is_unsure), rows.filter(~is_unsure)
    encoded = hard.with_columns(character=pl.Series(missing_by_text(tokenizer, hard["text"]), dtype=pl.List(pl.String)))
    found = [
        plain.filter(pl.col("text").str.contains(one, literal=True)).with_columns(character=pl.lit(spelling))
        for one, lost in missing_alone.items()
        for spelling in (lost if one not in unsure else ())
    ]
    every = pl.concat([encoded.explode("character").drop_nulls("character"), *found])
    return every.unique(["row", "character"]).sort("row", "character")


def _can_combine(character: str) -> bool:
    return unicodedata.category(character) in ("Mn", "Mc", "Lm", "Lo")


def _clips_with(clips: pl.DataFrame, characters: Iterable[str]) -> pl.DataFrame:
    found = clips.select("id", "text", character=pl.col("text").str.extract_all(_any_of(characters)).list.unique())
    return found.filter(pl.col("character").list.len() > 0).explode("character")


def _any_of(characters: Iterable[str]) -> str:
    return f"[{listed}]" if (listed := "".join(f"\\x{{{ord(one):x}}}" for one in characters)) else r"[^\s\S]"


def _is_expected(character: str, alphabet: str | None) -> bool:
    kind = unicodedata.category(character)[0]
    if kind in "CZ" or character == "\ufffd":
        return character == " "
    return kind not in "LM" or alphabet is None or set(character.lower()) <= {*alphabet, *_APOSTROPHE_LETTERS}


def _name(character: str) -> str:
    return f"U+{ord(character):04X} {unicodedata.name(character, '').lower()}".strip()


def _with_code_point(character: str) -> str:
    code = f"U+{ord(character):04X}"
    return code if unicodedata.category(character)[0] in "CZM" else f"{character} ({code})"


def _bare_marker(word: str) -> pl.Expr:
    """The word is a marker if the raw text has it in brackets. With no raw text, only `_CERTAIN_WORDS` are."""
    raw, text = pl.col("raw_text"), pl.col("text")
    was_marker = raw.str.contains(marker_pattern([word])) | ((raw == text) & (word in _CERTAIN_WORDS))
    return pl.when(text.str.contains(f"(?:^| ){word}(?: |$)") & was_marker).then(pl.lit(word))
