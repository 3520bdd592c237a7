"""Refuses corrections that lost letters when a spreadsheet saved them: Windows-1252 turns ĩ into `?` or into i."""

import re
import unicodedata

import polars as pl

from kencorpus.errors import InputError
from kencorpus.languages import LANGUAGES
from kencorpus.reviews.file import CORRECT, ReviewFile, one_line

# Latin letters and accents that Windows-1252 lacks.
WIDE_LETTER = r"[\u0100-\u0151\u0154-\u015f\u0162-\u0177\u0180-\u0191\u0193-\u02af\u0300-\u036f\u1e00-\u1eff]"
_WIDE_LANGUAGES = [name for name, language in LANGUAGES.items() if language.wide_letters]
_SHARE_OF_A_WIDE_CORPUS = 0.02


def has_wide_letters(clips: pl.DataFrame) -> bool:
    """Whether any correction of these clips can be expected to have letters that Windows-1252 lacks."""
    is_wide = pl.col("language").is_in(_WIDE_LANGUAGES) | pl.col("raw_text").str.contains(WIDE_LETTER)
    return clips.filter(is_wide).height > _SHARE_OF_A_WIDE_CORPUS * clips.height


def refuse_lost_letters(file: ReviewFile, originals: dict[str, str | None], corpus_is_wide: bool) -> None:
    """`originals` has each known clip's text, by the id that the file gives it."""
    can_hold_them = re.search(WIDE_LETTER, file.cells) and not file.lost_its_letters
    for opinion in file.opinions:
        if opinion.decision != CORRECT or opinion.id not in originals:
            continue
        original = one_line(originals[opinion.id])
        is_wide = corpus_is_wide or bool(re.search(WIDE_LETTER, original))
        is_lost = not can_hold_them and (
            (is_wide and file.lost_its_letters) or _shows_loss(opinion.text, original, is_wide or file.lost_its_letters)
        )
        if is_lost or opinion.text.count("\ufffd") > original.count("\ufffd"):
            raise InputError(
                f"{file.path}, line {opinion.line}: the correction {opinion.text!r:.60} cannot be trusted, because "
                "the file seems to have been saved in an encoding that has no ĩ, ũ or ŋ. Use the file that the "
                'review page saved, or type the letters again and save as "CSV UTF-8". If the text is right as it '
                "stands, write ĩũŋ in a column named `letters`."
            )


def _shows_loss(correction: str, original: str, is_likely: bool) -> bool:
    before = set(_words(original))
    new = set(_words(correction)) - before
    # Where no loss is likely, a question mark that ends a word is just that, unless it is the ʼ of ngʼ.
    if any(re.search(r"\?" if is_likely else r"\?\w|ng\?", word) for word in new):
        return True
    flattened = {_without_accents(word) for word in before if re.search(WIDE_LETTER, word)}
    return len(new & flattened) >= min(2, len(flattened)) > 0


def _words(text: str) -> list[str]:
    return re.findall(r"[\w?]+", text.lower().replace("[?]", " "))


def _without_accents(word: str) -> str:
    return re.sub(r"[\u0300-\u036f]", "", unicodedata.normalize("NFD", word))
