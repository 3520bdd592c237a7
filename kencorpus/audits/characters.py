"""The characters that labels are made of, against an alphabet and against a model's tokenizer."""

import unicodedata
from collections.abc import Iterable

import numpy as np
import polars as pl
from sentencepiece import SentencePieceProcessor

from kencorpus.audits.verdicts import judged, tally, unchecked
from kencorpus.errors import counted, name_some
from kencorpus.reports import Finding
from kencorpus.storage.tokenizer_files import missing_by_text

_TEXTS_AT_ONCE = 5_000
_CODE_POINTS = 0x110000
# The modifier apostrophe is a letter to Unicode, and an apostrophe to these languages.
_APOSTROPHE_LETTERS = "ʼʻ"


def count_characters(texts: pl.Series) -> dict[str, int]:
    """How often each character occurs, in order of code point.

    >>> count_characters(pl.Series(["nĩ", None, "n"]))
    {'n': 2, 'ĩ': 1}
    """
    counts = np.zeros(_CODE_POINTS, np.int64)
    for start in range(0, len(texts), _TEXTS_AT_ONCE):
        joined = texts.slice(start, _TEXTS_AT_ONCE).str.join("").item()
        found = np.bincount(np.frombuffer(joined.encode("utf-32-le"), "<u4"))
        counts[: len(found)] += found
    return {chr(point): int(counts[point]) for point in np.flatnonzero(counts)}


def inventory(texts: pl.Series, alphabet: str | None) -> pl.DataFrame:
    """Each character with its `count`, and whether it is `expected`. The commonest come first."""
    schema = {"character": pl.String, "name": pl.String, "count": pl.Int64, "expected": pl.Boolean}
    rows = [(one, _name(one), count, _is_expected(one, alphabet)) for one, count in count_characters(texts).items()]
    return pl.DataFrame(rows, schema=schema, orient="row").sort("count", descending=True, maintain_order=True)


def joined(inventories: list[pl.DataFrame]) -> pl.DataFrame:
    """Of several languages. A character is expected if it is in each language that has it."""
    groups = pl.concat(inventories).group_by("character", "name", maintain_order=True)
    totals = groups.agg(pl.col("count").sum(), pl.col("expected").all())
    return totals.sort("count", descending=True, maintain_order=True)


def odd_characters(clips: pl.DataFrame, characters: pl.DataFrame, alphabet: str | None) -> Finding:
    """Counts the characters of the inventory that are not expected."""
    odd = characters.filter(~pl.col("expected")).drop("expected")
    holders = _holders(clips, odd["character"]).group_by("character")
    examples = holders.agg(clips=pl.len(), id=pl.col("id").first(), text=pl.col("text").first())
    kinds = "invisible, broken or outside the alphabet" if alphabet else "invisible or broken"
    return judged(
        "characters",
        odd.height,
        odd.join(examples, on="character", how="left", maintain_order="left"),
        found=f"{counted(odd.height, 'character')} {kinds}: {name_some(map(_spelt, odd['character']), 4)}.",
        remedy="Names and loans are harmless. Map or reject the others in a policy of your own.",
        clear=f"The labels use {counted(characters.height, 'character')}, none of them {kinds}.",
    )


def tokenizer_coverage(clips: pl.DataFrame, tokenizer: SentencePieceProcessor | None) -> Finding:
    """Counts the characters of `text` that the tokenizer lacks. The evidence lists each with every clip that has it."""
    if tokenizer is None:
        return unchecked("tokenizer_coverage", "No tokenizer was named.", "Run `kencorpus audit --tokenizer MODEL`.")
    evidence = _unwritable(clips.select("id", "split", "text").with_row_index("row"), tokenizer)
    counts = tally(evidence["character"])
    listed = name_some((f"{_spelt(one)} in {counted(count, 'clip')}" for one, count in counts), 8)
    # Taking turns, so that the first rows show every character.
    evidence = evidence.sort(pl.int_range(pl.len()).over("character"), "character")
    return judged(
        "tokenizer_coverage",
        len(counts),
        evidence.select("character", "id", "split", "text"),
        found=f"The tokenizer lacks {listed}.",
        remedy="The model could never write them. Map them in a policy, or finetune with --missing-characters extend.",
        clear="The tokenizer can write every label.",
        status="failed",
    )


def _unwritable(rows: pl.DataFrame, tokenizer: SentencePieceProcessor) -> pl.DataFrame:
    """Each row once for each `character` that it loses. Only rows in which a neighbour could matter are encoded."""
    characters = list(count_characters(rows["text"]))
    lost_alone = dict(zip(characters, missing_by_text(tokenizer, characters), strict=True))
    in_pieces = set("".join(tokenizer.id_to_piece(list(range(len(tokenizer))))))
    # The normalizer may fuse a mark with its letter, and a character may be known only inside a longer piece.
    unsure = [one for one, lost in lost_alone.items() if _can_fuse(one) or not in_pieces.isdisjoint(lost)]
    is_unsure = rows["text"].str.contains(_any_of(unsure)).fill_null(False)
    hard, plain = rows.filter(is_unsure), rows.filter(~is_unsure)
    encoded = hard.with_columns(character=pl.Series(missing_by_text(tokenizer, hard["text"]), dtype=pl.List(pl.String)))
    found = [
        plain.filter(pl.col("text").str.contains(one, literal=True)).with_columns(character=pl.lit(spelling))
        for one, lost in lost_alone.items()
        for spelling in (lost if one not in unsure else ())
    ]
    every = pl.concat([encoded.explode("character").drop_nulls("character"), *found])
    return every.unique(["row", "character"]).sort("row", "character")


def _can_fuse(character: str) -> bool:
    return unicodedata.category(character) in ("Mn", "Mc", "Lm", "Lo")


def _holders(clips: pl.DataFrame, characters: Iterable[str]) -> pl.DataFrame:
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


def _spelt(character: str) -> str:
    code = f"U+{ord(character):04X}"
    return code if unicodedata.category(character)[0] in "CZM" else f"{character} ({code})"
