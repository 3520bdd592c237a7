"""Small corpora in each layout that has no table, all of which say the same."""

import re
import shlex

import pytest

from kencorpus.errors import InputError
from kencorpus.sources.reader import read_sources
from tests.helpers import sound

FIRST, SECOND = "Mvua inanyesha, café.", "Alisema: ndiyo"
TURNS = [(0.25, 1.0, FIRST), (1.5, 2.75, SECOND)]


def write(folder, files):
    """Text as it is given. A name with no text is audio, of the seconds given or of one."""
    for seed, (name, content) in enumerate(files.items()):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        content = content.encode() if isinstance(content, str) else content
        (folder / name).write_bytes(content if isinstance(content, bytes) else sound(seed, content or 1.0))
    return folder


def listed(source, *fields, **columns):
    return read_sources(source, columns=columns).rows.select(fields or ("id", "raw_text")).rows()


def advised(source, match, **columns):
    """The `--column` that a refusal advises."""
    with pytest.raises(InputError, match=match) as refusal:
        read_sources(source, columns=columns)
    option = re.search(r"--column ('[^']+'|\S+?)\.(?: |$)", str(refusal.value))[1]
    return dict([shlex.split(option)[0].split("=", 1)])


def textgrid(tiers, short=False):
    lines = ['File type = "ooTextFile"', 'Object class = "TextGrid"', ""]
    lines += ["xmin = 0", "xmax = 3", "tiers? <exists>", f"size = {len(tiers)}", "item []:"]
    for number, (name, turns) in enumerate(tiers.items(), 1):
        intervals = [(0, turns[0][0], ""), *turns]
        lines += [f"item [{number}]:", 'class = "IntervalTier"', f'name = "{name}"', "xmin = 0", "xmax = 3"]
        lines += [f"intervals: size = {len(intervals)}"]
        for place, (start, end, text) in enumerate(intervals, 1):
            lines += [f"intervals [{place}]:", f"xmin = {start}", f"xmax = {end}", f'text = "{text}"']
    if short:
        lines[3:] = [re.sub(r"^.*?(= |\? )", "", line) for line in lines[3:] if not line.endswith(":")]
    return "\n".join(lines) + "\n"


def srt(*cues):
    """Each cue is a text, which lasts a second, or a start, an end and a text."""
    timed = [(place, place + 1, cue) if isinstance(cue, str) else cue for place, cue in enumerate(cues)]
    return "".join(
        f"{number}\n00:00:{start:06.3f} --> 00:00:{end:06.3f}\n".replace(".", ",") + f"{text}\n\n"
        for number, (start, end, text) in enumerate(timed, 1)
    )


def elan(tiers, more="", media='RELATIVE_MEDIA_URL="./talk.wav"'):
    """`tiers` maps `name` or `name/participant` to turns."""
    slots = body = ""
    for tier, turns in tiers.items():
        name, _, participant = tier.partition("/")
        body += f'<TIER TIER_ID="{name}" PARTICIPANT="{participant}">\n'
        for place, (start, end, text) in enumerate(turns):
            key = f"{name}{place}"
            for side, time in (("a", start), ("b", end)):
                slots += f'<TIME_SLOT TIME_SLOT_ID="{key}{side}" TIME_VALUE="{time * 1000:.0f}"/>\n'
            body += f'<ANNOTATION><ALIGNABLE_ANNOTATION ANNOTATION_ID="{key}" TIME_SLOT_REF1="{key}a" '
            body += f'TIME_SLOT_REF2="{key}b"><ANNOTATION_VALUE>{text}</ANNOTATION_VALUE>'
            body += "</ALIGNABLE_ANNOTATION></ANNOTATION>\n"
        body += "</TIER>\n"
    return (
        '<?xml version="1.0" encoding="UTF-8"?>\n<ANNOTATION_DOCUMENT>\n'
        f'<HEADER><MEDIA_DESCRIPTOR MIME_TYPE="audio/x-wav" {media}/></HEADER>\n'
        f"<TIME_ORDER>\n{slots}</TIME_ORDER>\n{body}{more}</ANNOTATION_DOCUMENT>\n"
    )


CLIPS = {
    "beside": {"u1.txt": FIRST, "u2.txt": SECOND + "\n"},
    "lab": {"u1.lab": FIRST, "u2.lab": SECOND.replace(" ", "\n")},
    "after the suffix": {"u1.wav.txt": FIRST, "u2.wav.txt": SECOND},
    "in a folder of their own": {"txt/u1.txt": FIRST, "txt/u2.txt": SECOND},
    "with their own ids": {"u1.txt": f"u1 {FIRST}", "u2.txt": f"u2.wav: {SECOND}"},
    "timit": {"u1.txt": f"0 16000 {FIRST}", "u2.txt": f"0 16000 {SECOND}"},
    "json": {"u1.json": f'{{"text": "{FIRST}"}}', "u2.json": f'{{"sentence": "{SECOND}"}}'},
    "id text": {"a.trans.txt": f"u1 {FIRST}\nu2  {SECOND}\n"},
    "id text under a header": {"text": f"id text\nu1.wav {FIRST}\nu2.wav\t{SECOND}\n"},
    "id:text": {"chars.txt": f"u1:{FIRST}\nu2 : {SECOND}\n"},
    "sphinx": {"all.transcription": f"<s> {FIRST} </s> (u1)\n<s> {SECOND} </s> (u2)\n"},
    "festival": {"etc/txt.done.data": f'( u1 "{FIRST}" )\n(u2 "{SECOND}") \n'},
}
TIMED = {
    "talk.stm": f";; news\ntalk 1 amina 0.25 1 <o,f0,female> {FIRST}\ntalk 1 juma 1.5 2.75 {SECOND}\n",
    "talk.TextGrid": textgrid({"speech": TURNS}),
    "grids/talk.TextGrid": textgrid({"speech": TURNS}, short=True),
    "session 4.eaf": elan({"speech": TURNS}),
    "talk.srt": f"1\n00:00:00,250 --> 00:00:01,000\n{{\\an8}}<i>{FIRST}</i>\n\n"
    f'2\n00:00:01,500 --> 00:00:02,750\n<font color="red">Alisema:</font>\nndiyo\n',
    "talk.sw.vtt": f"WEBVTT\n\nintro\n00:00.250 --> 00:01.000 align:start\n<v Amina>{FIRST}</v>\n\nNOTE to check\n\n"
    "2\n00:01.500 --> 00:02.750\n<v.loud Juma>Alisema:&nbsp;<00:02.000>ndiyo\n",
    "talk.txt": f"0.250000\t1.000000\t{FIRST}\n1.500000\t2.750000\t{SECOND}\n",
    "script/talk.txt": f"[0.250]\n{FIRST}\n[1.000]\n[1.500]\n{SECOND}\n[2.750]\n",
    "talk.csv": f"start;end;text\n0,25;1;{FIRST}\n1,5;2,75;{SECOND}\n",
}
SAVES = {
    "plain": lambda text: text.encode(),
    "windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "old mac": lambda text: text.replace("\n", "\r").rstrip().encode(),
    "utf-16": lambda text: text.encode("utf-16"),
    "cp1252": lambda text: text.encode("cp1252"),
    "blank lines": lambda text: ("\n" + text.replace("\n", " \n\n") + "\n").encode(),
}
