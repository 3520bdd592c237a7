"""A Kikuyu build with suspect words and missing letters."""

from dataclasses import replace

import polars as pl

import kencorpus as kc
from kencorpus.ledgers.suspect_words import SUSPECT_WORDS, flag_suspect_words
from kencorpus.testing import write_anv
from tests.helpers import clip, sound

TEXTS = {
    "wrong": "😀 Ee, [noise] <<i>> Mûndû nĩ mwega.",
    "missing": "Mũndũ ũyũ, mũnene.",
    "lost": "Mũnd\ufffd ũyũ n\ufffd mwega, w\ufffdra.",
}
SUSPECTS = [("missing", None, 2, 0.2, 0.4, 1.5), ("wrong", "mũndũ", 2, 1.4, 1.8, 2.5)]


def marked_corpus(folder):
    """In train, `wĩra` and `wũra` are equally common. Only the test split has `wõra`."""
    clips = [clip(seed, id=name, text=text, audio=sound(seed, 3)) for seed, (name, text) in enumerate(TEXTS.items())]
    clips += [clip(3, text="Mũndũ ũyũ nĩ mwega wĩra"), clip(4, text="Mũndũ ũyũ nĩ mwega wũra")]
    clips += [clip(5, split="dev_test", text="Nĩ " + "mwega wõra " * 3)]
    corpus = kc.scan(write_anv(folder / "source", clips, "Kikuyu"), workers=1).normalize()
    flags = flag_suspect_words(pl.DataFrame(SUSPECTS, SUSPECT_WORDS, orient="row"))
    return replace(corpus, decisions=corpus.decisions.add("label_fit", flags))
