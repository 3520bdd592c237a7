"""Tells the name of a language, ours or another, from any other word in a cell, a folder or a file's name."""

import re

from kencorpus.languages import known_language

# Those that share corpora with ours. Any other is told by lying beside one of these.
_OTHERS = frozenset(
    re.findall(
        r"\w+",
        """acholi afrikaans akan amharic arabic ateso bambara bemba borana bukusu chichewa chinese dagbani dawida
        dinka ekegusii english french fula fulani fulfulde ganda german giriama gusii hausa hindi igbo
        isixhosa isizulu italian kabyle kamba kanuri kidawida kikamba kikongo kimeru kinyarwanda kirundi lingala
        logooli luganda lugbara luhya lusoga luyia malagasy ndebele nyanja oromo pokomo portuguese runyankole
        russian sepedi sesotho setswana shona sotho spanish tigrinya tswana twi wolof xhosa
        yoruba zulu""",
    )
)
# ISO 639-1 and 639-3.
_OTHERS_BY_CODE = {
    code: name
    for name, codes in re.findall(
        r"(\w+):(\S+)",
        """acholi:ach afrikaans:af,afr akan:ak,aka amharic:am,amh arabic:ar,ara ateso:teo bambara:bm,bam bemba:bem
        bukusu:bxk chichewa:ny,nya chinese:zh,zho dagbani:dag dawida:dav dinka:din ekegusii:guz english:en,eng
        french:fr,fra fula:ff,ful german:de,deu giriama:nyf hausa:ha,hau hindi:hi,hin igbo:ig,ibo italian:it,ita
        kabyle:kab kamba:kam kanuri:kr,kau kikongo:kg,kon kimeru:mer kinyarwanda:rw,kin kirundi:rn,run
        lingala:ln,lin logooli:rag luganda:lg,lug lugbara:lgg luhya:luy lusoga:xog malagasy:mg,mlg oromo:om,orm
        pokomo:pkb portuguese:pt,por runyankole:nyn russian:ru,rus sepedi:nso sesotho:st,sot setswana:tn,tsn
        shona:sn,sna spanish:es,spa tigrinya:ti,tir twi:tw wolof:wo,wol xhosa:xh,xho yoruba:yo,yor zulu:zu,zul""",
    )
    for code in codes.split(",")
}
_CODE = re.compile(r"[a-z]{2,3}([-_]([a-z]{2}|latn))?", re.IGNORECASE)


def is_code(name: str) -> bool:
    return bool(_CODE.fullmatch(name))


def spelt_out(name: str) -> str:
    """The name for the code of a language that is not one of ours.

    >>> spelt_out("lg"), spelt_out("yo_ng"), spelt_out("hausa")
    ('luganda', 'yoruba', 'hausa')
    """
    return _OTHERS_BY_CODE.get(re.split("[-_]", name)[0], name) if is_code(name) else name


def language_in(name: str, may_be_code: bool = False) -> str | None:
    """The one language that a name spells out. Unless it `may_be_code`, `so` and `ki` are only letters.

    >>> [language_in(name) for name in ("Yoruba", "kiswahili_read", "english-swahili", "sw")], language_in("sw", True)
    (['yoruba', 'swahili', None, None], 'swahili')
    """
    if may_be_code and (known := known_language(name)):
        return known
    words = re.findall(r"[^\W\d_]+", name.lower())
    named = {word for word in words if word in _OTHERS} | {known_language(word) for word in words if len(word) > 3}
    named.discard(None)
    return named.pop() if len(named) == 1 else None
