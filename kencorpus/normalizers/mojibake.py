"""Repairs UTF-8 text that was read as Windows-1252 or Latin-1.

Each garbled character is decoded on its own, so text that mixes good and bad parts is repaired too. The rules are
written here, and not left to a library's heuristics, because a released policy's labels must never change.
"""

import re

from kencorpus.normalizers.characters import literal, normalize

_WINDOWS = {byte: bytes([byte]).decode("cp1252", "ignore") or chr(byte) for byte in range(0x80, 0xA0)}
_AS_LATIN_1 = {ord(character): byte for byte, character in _WINDOWS.items()}
_CONTINUATION = rf"[\x80-\xbf{literal(''.join(_WINDOWS.values()))}]"
_SEQUENCE = re.compile(rf"[\xc2-\xdf]{_CONTINUATION}|[\xe0-\xef]{_CONTINUATION}{{2}}|[\xf0-\xf4]{_CONTINUATION}{{3}}")

# Correct text can have these after an accented letter: `JOSÉ’S`, `NÎ…`, `café »`, `Váš`.
_ALSO_IN_CORRECT_TEXT = frozenset("‘’“”«»…–—·•®™°\xa0\xadƒŠŒŽšœžŸµ²³¹¼½¾")
# The starts of garbled Latin letters, punctuation, apostrophes, U+FFFD and look-alikes of Ĩ and Ũ.
_ALWAYS_GARBLED = ("Â", "Ã", "Ä", "Å", "â€", "Ê¼", "Ê»", "ï¿½", "ÈŠ", "È–", "È—")
# Lower-casing garbled text changes its bytes, so only the Kikuyu vowels can be restored with certainty.
_LOWER_CASED = {"å©": "ũ", "ä©": "ĩ", "å¨": "ũ", "ä¨": "ĩ"}
# Windows-1252 has no character for the last byte of ”, and some programs leave it out.
_REMNANT = re.compile(rf"[åä][©¨]|â€(?!{_CONTINUATION}|\ufffd)|[\x80-\x9f]")
_MOST_ROUNDS = 4

# A text without any of these needs no repair. Combining marks count, since garbled text may have been decomposed.
SIGNS = rf"[\x80-\x9f\u0300-\u036f\u212b]|[\xc2-\xf4](?:{_CONTINUATION}|[SZYsz][\u0300-\u036f]|[\u0387\u1fed-\u1ffd])"
_SIGNS = re.compile(SIGNS)
# Every sign has one of these characters, which accented letters are not among.
IN_EVERY_SIGN = rf"[\u0300-\u036f\u212b\u0387\u1fed-\u1ffd]|{_CONTINUATION}"


def repair_mojibake(text: str) -> str:
    """The text as it was before it was read in the wrong encoding. Correct text is returned unchanged.

    >>> [repair_mojibake(text) for text in ("GÄ©-Kabete", "ngâ€™ato", "må©ndå©", "JOSÉ’S")]
    ['Gĩ-Kabete', 'ng’ato', 'mũndũ', 'JOSÉ’S']
    """
    if not _SIGNS.search(text):
        return text
    repaired = composed = normalize(text)
    for _ in range(_MOST_ROUNDS):
        repaired, before = _decode_once(repaired), repaired
        if repaired == before:
            break
    repaired = _REMNANT.sub(_repair_remnant, repaired)
    return text if repaired == composed else repaired


def _decode_once(text: str) -> str:
    is_garbled_throughout = _SEQUENCE.sub("", text).isascii()
    if is_garbled_throughout and any(map(_is_certainly_garbled, _SEQUENCE.finditer(text))):
        return _SEQUENCE.sub(_decode, text)
    return _SEQUENCE.sub(lambda match: _decode(match) if _is_certainly_garbled(match) else match[0], text)


def _is_certainly_garbled(match: re.Match[str]) -> bool:
    sequence = match[0]
    if _decode(match) == sequence:
        return False
    if sequence.startswith(_ALWAYS_GARBLED) or not _ALSO_IN_CORRECT_TEXT.issuperset(sequence[1:]):
        return True
    return sequence[0] < "ß" and _is_inside_a_word(match)


def _decode(match: re.Match[str]) -> str:
    try:
        return match[0].translate(_AS_LATIN_1).encode("latin-1").decode()
    except UnicodeDecodeError:
        return match[0]


def _is_inside_a_word(match: re.Match[str]) -> bool:
    """A capital after a small letter, or a closing mark right before one: `nÈ‹`, `É”ltau`."""
    before = match.string[max(match.start() - 1, 0) : match.start()]
    after = match.string[match.end() : match.end() + 1]
    return "a" <= before <= "z" or (match[0][1] == "”" and "a" <= after <= "z")


def _repair_remnant(match: re.Match[str]) -> str:
    return "”" if match[0] == "â€" else _LOWER_CASED.get(match[0]) or match[0].translate(_WINDOWS)
