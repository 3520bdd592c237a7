"""`vocab.json`: the characters of train's labels, as `Wav2Vec2CTCTokenizer` reads them."""

import polars as pl

from kencorpus.audits.text import inventory

VOCABULARY_FILE = "vocab.json"

# The tokenizer's default tokens, with the ids that `Wav2Vec2Config` expects. `|` stands for a space.
_SPECIAL_TOKENS = ("<pad>", "<s>", "</s>", "<unk>", "|")


def vocabulary(labels: pl.Series) -> dict[str, int]:
    """The id of each token.

    >>> vocabulary(pl.Series(["nĩ a"]))
    {'<pad>': 0, '<s>': 1, '</s>': 2, '<unk>': 3, '|': 4, 'a': 5, 'n': 6, 'ĩ': 7}
    """
    characters = sorted(set(inventory(labels, None)["character"]) - {" ", "|"})
    return {token: number for number, token in enumerate([*_SPECIAL_TOKENS, *characters])}
