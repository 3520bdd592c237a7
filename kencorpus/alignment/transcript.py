"""Splits raw text into the words between which it may be cut, and spells them in an aligner's tokens.

Labels are never changed by this.
"""

import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise

import numpy as np

from kencorpus.alignment.viterbi import Floats, Integers
from kencorpus.normalizers import marker_pattern, policy

# In a word to align, a stretch of speech whose letters are not known: a digit, or an unintelligible marker.
DIGIT, UNINTELLIGIBLE = "#", "*"
WILDCARD = -1

# Letters that no Unicode decomposition takes to plain Latin.
_LATIN_SPELLINGS = {
    "ŋ": "ng", "ɲ": "ny", "ɛ": "e", "ə": "e", "ɔ": "o", "ɨ": "i", "ı": "i", "ɪ": "i", "ʉ": "u", "ʊ": "u", "ɓ": "b",
    "ɗ": "d", "đ": "d", "ƙ": "k", "ɠ": "g", "ɣ": "g", "ʃ": "sh", "ß": "ss", "ø": "o", "æ": "ae", "œ": "oe", "ł": "l",
}  # fmt: skip

# A model of another language spells a sound its own way, so these letters count in part for the one written.
_SOUNDS_LIKE = {
    "a": "o", "e": "ai", "i": "ey", "o": "u", "u": "ow", "w": "uo", "y": "ie", "k": "cqg", "c": "kt", "j": "g",
    "s": "zc", "z": "s", "r": "l", "l": "r", "p": "b", "t": "d",
}  # fmt: skip
_SOUNDS_LIKE_WEIGHT = 0.3
# One letter that the model did not detect at all must not outweigh the word around it.
WORST_GAIN = -8.0
_BASE_OFFSET, _RARITY_WEIGHT = 1.0, 0.7
# The share of the model's best reading that unknown speech earns, under a wildcard or while the path is lost.
_UNKNOWN_SHARE = 0.55

# For a learned model. A letter's shortfall is how far it scores below the frame's best letter, up to this limit.
# Unknown speech has this share of the mean shortfall. Right texts have under 0.2, and wrong ones over 0.3.
_WORST_SHORTFALL = 7.0
_UNKNOWN_SHORTFALL = 0.25

# How good a place the end of a word is for a cut.
MID_CLAUSE, CLAUSE_END, SENTENCE_END = 0.0, 0.5, 1.0

_BREAK = re.compile(
    r"""
    (?P<bracketed>[\[(<{][^\[\](){}<>]{1,24}[\])>}] | \[[ ]*(?i:long|short)[ _-](?i:pause))
    | (?<=[^\x00-\x7f])(?P<mojibake>[\x85\xa0]+)
    | \s+
    | (?<=[^\W\d_]{2}[.,;:!])(?=[^\W\d_]{2})  # punctuation with no space after it; a `?` may be a lost letter
    """,
    re.VERBOSE,
)
_PAUSE = re.compile(marker_pattern(["pause", "long pause", "short pause", "p", "silence", "sil", "breath"]))
_ENDING = re.compile(r"""(?:(?P<sentence>[.?!…])|[,;:–—])["'”’»)\s]{0,9}(?:\[/?(?i:cs)\]\s{0,9})?$""")
_ENDING_LENGTH = 30


@dataclass(frozen=True)
class Transcript:
    """`parts` join to give the raw text exactly. Each holds one word, with any markers and punctuation after it."""

    parts: tuple[str, ...]
    spoken: tuple[str, ...]

    @classmethod
    def of(cls, raw_text: str) -> "Transcript":
        """Split a text. Its spoken words follow no label policy, so that one alignment serves them all.

        >>> Transcript.of("NÄ© [cs]Bank[cs] [long pause] ya 20,[?] ng'ato.Ber")
        Transcript(parts=('NÄ© ', '[cs]Bank[cs] [long pause] ', 'ya ', '20,[?] ', "ng'ato.", 'Ber'), \
spoken=('nĩ', 'bank', 'ya', '##*', 'ngato', 'ber'))
        """
        breaks = [found.end() for found in _BREAK.finditer(raw_text) if not found.lastgroup]
        chunks = [(start, spoken_form(raw_text[start:stop])) for start, stop in pairwise([0, *breaks, len(raw_text)])]
        starts = [start for start, word in chunks if word]
        edges = [0, *starts[1:], len(raw_text)] if starts else []
        return cls(tuple(raw_text[start:stop] for start, stop in pairwise(edges)), tuple(it for _, it in chunks if it))

    def text(self, words: range) -> str:
        # Only ASCII spaces go: U+0085 and U+00A0 can be half of a garbled letter.
        return "".join(self.parts[words.start : words.stop]).strip(" \t\r\n")

    def endings(self) -> list[float]:
        return [_ending(part) for part in self.parts]


@dataclass(frozen=True)
class Alphabet:
    """A model's tokens. `silent` are the blank and any word separator; `encode` splits a word into subwords."""

    tokens: Mapping[str, int]
    silent: Sequence[int]
    encode: Callable[[str], Sequence[int]] | None = None

    def spell(self, word: str) -> list[int]:
        """The tokens of a lower-case word, with `WILDCARD` for each stretch that the model cannot spell."""
        runs = "".join(map(self._nearest, filter(_is_sound, word))).split(UNINTELLIGIBLE)
        tokens = [token for run in runs for token in (WILDCARD, *self._tokens_of(run))][1:]
        return tokens[:1] + [token for last, token in pairwise(tokens) if not token == last == WILDCARD]

    def gains(self, log_probabilities: Floats, columns: Integers) -> tuple[Floats, Floats]:
        """Each frame's gains over silence: of each of `columns` and lastly of unknown speech, and of the best token."""
        silence = np.logaddexp.reduce(log_probabilities[:, self.silent], axis=1, keepdims=True)
        probabilities = np.exp(log_probabilities)
        probabilities[:, self.silent] = 0
        offsets = _bias_offsets(probabilities)
        best = (log_probabilities + offsets)[:, list(self.tokens.values())].max(axis=1, keepdims=True)
        own = np.log(probabilities @ self._mixture(columns, probabilities.shape[1]) + 1e-30) + offsets[columns]
        best = np.maximum(np.hstack([best, own]).max(axis=1) - silence[:, 0], 0)
        return np.column_stack([np.maximum(own - silence, WORST_GAIN), _UNKNOWN_SHARE * best]), best

    def clarity(self, log_probabilities: Floats) -> float:
        """The mean probability of the likeliest token, where that is no silence."""
        likeliest = log_probabilities.max(axis=1)[~np.isin(log_probabilities.argmax(axis=1), self.silent)]
        return float(np.exp(likeliest).mean()) if len(likeliest) else 0.0

    def _mixture(self, columns: Integers, size: int) -> Floats:
        """How much each of the model's tokens counts for each token in `columns`."""
        names = {index: token for token, index in self.tokens.items()}
        weights = np.zeros((size, len(columns)), np.float32)
        for column, token in enumerate(columns.tolist()):
            name = names.get(token, "")
            others = _SOUNDS_LIKE.get(name.lower(), "")
            alike = [self.tokens[it] for it in (others.upper() if name.isupper() else others) if it in self.tokens]
            weights[alike, column], weights[token, column] = _SOUNDS_LIKE_WEIGHT, 1
        return weights

    @cached_property
    def _letters(self) -> set[str]:
        return {letter for token in self.tokens for letter in token if _is_letter(letter)}

    def _nearest(self, letter: str) -> str:
        for form in (letter, letter.upper(), plain_letters(letter), plain_letters(letter).upper()):
            if self._letters.issuperset(form):
                return form
        return UNINTELLIGIBLE

    def _tokens_of(self, letters: str) -> Sequence[int]:
        if self.encode and letters:
            return self.encode(letters)
        return [self.tokens[letter] for letter in letters if letter in self.tokens]


class LearnedAlphabet(Alphabet):
    """The letters of a learned model. It holds a letter for as long as it sounds, where CTC emits it for an instant."""

    def gains(self, log_probabilities: Floats, columns: Integers) -> tuple[Floats, Floats]:
        shortfalls = np.minimum(log_probabilities.max(axis=1, keepdims=True) - log_probabilities, _WORST_SHORTFALL)
        best = shortfalls[:, self.silent[0]]
        unknown = np.minimum(_UNKNOWN_SHORTFALL * shortfalls.mean(axis=1), best)
        return best[:, None] - np.column_stack([shortfalls[:, columns], unknown]), best


@lru_cache(maxsize=200_000)
def spoken_form(raw_word: str) -> str:
    """Lower-case letters only, with a sign for each digit and for an unintelligible marker."""
    label = policy("generic").apply(raw_word)
    sounds = "".join(DIGIT if it.isdigit() else it for it in label.text if it.isdigit() or _is_letter(it))
    return sounds + UNINTELLIGIBLE * ("unintelligible_marker" in (label.rejected, *label.flags))


@lru_cache(maxsize=20_000)
def plain_letters(word: str) -> str:
    """The word's sounds in unaccented Latin letters, where it has any.

    >>> plain_letters("mũndũ"), plain_letters("ŋɔ́"), plain_letters("ng'ato")
    ('mundu', 'ngo', 'ngato')
    """
    bases = filter(_is_sound, unicodedata.normalize("NFKD", word))
    return "".join(_LATIN_SPELLINGS.get(letter, letter) for letter in bases if not unicodedata.combining(letter))


def _bias_offsets(probabilities: Floats) -> Floats:
    """Offsets that undo the model's bias: it favours the letters of its own language, and silence when unsure."""
    counts = probabilities.sum(axis=0) + 0.5
    log_shares = np.log(counts / counts.sum())
    rarity = np.exp(log_shares) @ log_shares - log_shares
    return np.asarray(_BASE_OFFSET + np.minimum(_RARITY_WEIGHT * rarity, 2), np.float32)


def _is_letter(character: str) -> bool:
    # Modifier letters are apostrophes and length marks, which have no sound of their own.
    return unicodedata.category(character) in {"Ll", "Lu", "Lt", "Lo", "Mn", "Mc"}


def _is_sound(character: str) -> bool:
    return _is_letter(character) or character in (DIGIT, UNINTELLIGIBLE)


def _ending(part: str) -> float:
    if _PAUSE.search(part):
        return SENTENCE_END
    if found := _ENDING.search(part[-_ENDING_LENGTH:]):
        return SENTENCE_END if found["sentence"] else CLAUSE_END
    return MID_CLAUSE
