"""Seeded hostile texts, made of the fragments that the steps care about."""

import random

NO_TILDES = str.maketrans("ĩũĨŨ", "iuIU")
MARKER_PARTS = [
    *("[", "]", "(", ")", "<", ">", "{", "}", "/", "\\", " ", " ", "?", ".", "-", "_", "'"),
    *("cs", "CS", "pause", "long", "p", "unk", "music", "[cs]", "(pause)", "[cs", "cs]", "bank", "ko", "ĩ", "\u0303"),
]
PARTS = [
    *MARKER_PARTS,
    *("ng", "Ng", "n", "g", "a", "i", "u", "I", "U", "l", "da", " ", " ", "  ", "1", "20", "½", ",", ":", "%", '"'),
    *"'’‘ʼ`´”…–\u2010\u2011ũĨîÛíÚüåÄıİſßẞΣςΙΥῖŭɛƆŋŠšžœƒµªºˆ˜áâÉÎ×=≠",
    *"\u0301\u0302\u0308\u030a\u030c\u0323\u0338\u0342\u0345\u0387\u1ffd\u212a\u212b\u037e\u2000",
    *"\t\n\r\x00\x1c\x85\x92\x9d\xa0\xad\u200b\u2028\ufeff\ufe0f\ufffd\u1100\u1161\u11a8가",
    *("Å©", "Ä¨", "å©", "â€™", "â€", "Ã", "Â", "©", "€", "Ê¼", "É›", "Ìƒ", "ï¿½", "ðŸ˜€"),
    *("😀", "\U0001d400", "\U0001d165", "\U0001d15e", "\U00010d50", "\ua7cb", "\u0897", "\uf900", "\U0002f800"),
]


def hostile_texts(count, seed=0, parts=PARTS):
    chance = random.Random(seed)
    for _ in range(count):
        # A few fragments a text, so that rare ones meet.
        palette = chance.sample(parts, chance.randint(2, 8))
        yield "".join(chance.choices(palette, k=chance.randint(1, 12)))


def garbled(text, encoding):
    return "".join(bytes([byte]).decode(encoding, "ignore") or chr(byte) for byte in text.encode())


def kikuyu_sentences(count, seed=0):
    """Made-up sentences of eight common words."""
    words = "nĩ mũndũ mwega ũyũ atĩ na wa ũrĩa mũciĩ ngai thĩ kũrĩ andũ maaĩ ciana mũno gũthoma mbere rĩu twana"
    chance = random.Random(seed)
    return [" ".join(chance.sample(words.split(), 8)) for _ in range(count)]
