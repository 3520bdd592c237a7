"""Takes tags such as `Amina Otieno:` and `[SPEAKER_00]:` out of transcripts, and makes them the rows' speakers.

A sentence may also begin with a word and a colon. So a tag is judged by its form, and by the other rows of its file.
"""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import polars as pl
import regex

from kencorpus.errors import counted
from kencorpus.sources.inference.structure import dropping_misread
from kencorpus.sources.listing import LINE_BREAK, THEN_BUILD, Listing
from kencorpus.sources.tables.headers import file_stem

# The values of `--column speaker=` that say whether the words before a colon are names.
TAG_CHOICES = {"prefix": True, "no-prefix": False}

# Such a name means a different person in each recording.
_NUMBERED = (
    r"(?i:(?:speaker|spkr?|sp|s|participant|mzungumzaji|msemaji)[ _-]?#?\d{1,3}|speaker[ _][a-z]"
    r"|(?:unknown )?speaker|interviewee|respondent)"
)
# One person often leads every interview.
ANONYMOUS = rf"(?:{_NUMBERED}|(?i:interviewer|moderator))"
_WORD = r"\p{Lu}[\p{L}\p{M}\d'’._-]{0,30}"
_NAME = rf"{_WORD}(?: (?:(?:wa|arap|ole|ene|bin|binti|van|de) )?{_WORD}){{0,3}}(?: \d{{1,3}})?"
_ANY_WORDS = rf"(?:(?![.?!] )[^:\n{LINE_BREAK}]){{1,40}}?"
_COLON = r" ?:(?!(?<=\d:) \d)\**"  # not that of `Mathayo 5: 3`
_NEW_TURN = r"[ \t]*(?:>>|[-–])"
_FORMS = (
    rf"[\[(<](?P<certain>{ANONYMOUS})[\])>](?: ?:)?",
    rf"(?P<certain>{ANONYMOUS}) ?:\**",
    rf"(?P<certain>(?i:speaker)[ _]?\d{{1,3}})(?: ?[-–|]|(?=[\n{LINE_BREAK}])|(?<=_\d+) )",
    rf"[\[(](?P<certain>{_NAME})[\])] ?:",
    rf"\((?=\p{{Lu}}\p{{Ll}}\w* \p{{Lu}})(?P<name>{_NAME})\)(?={LINE_BREAK})",  # as Google Meet writes it
    rf"(?P<name>{_NAME})(?: \([^():]{{1,30}}\))?{_COLON}(?=\s|$|\p{{L}})",
    rf"[\[(](?P<other>{_NAME})[\])](?= \w)",
    rf"(?P<other>{_NAME}) [-–](?= )",
    rf"(?P<other>{_ANY_WORDS}){_COLON}(?=\s|$)",
)
_TAG = regex.compile(rf"(?:(?P<line>^|(?<=[\n{LINE_BREAK}]))|(?<=[.?!] ))(?:{_NEW_TURN})? *+\**+(?:{'|'.join(_FORMS)})")
_MAY_HAVE_A_TAG = rf":|[\[(<]{ANONYMOUS}|(?i:speaker)|[\])][ {LINE_BREAK}]| [-–] "
_NEARLY_ALL = 0.9
_ADVICE = (
    "If the words before the colon are speakers' names, add --column speaker=prefix. "
    "If they are spoken, add --column speaker=no-prefix."
)


class _Form(Enum):
    CERTAIN = auto()  # [Amina]: or SPEAKER_00:
    LIKELY = auto()  # Amina Otieno: or AMINA:
    ONE_WORD = auto()  # Amina: or Alisema:
    OTHER = auto()  # amina: or Otieno, Amina: or [Amina] or Amina -


class _Tag(NamedTuple):
    name: str
    form: _Form


@dataclass(frozen=True)
class _Transcript:
    """The rows of one file, or all the rows that have a file each. Only those with tags are in `tags`."""

    tags: list[list[_Tag]]
    rows: int
    rows_that_begin_with_a_tag: int
    rows_of_turns: int
    is_timed: bool
    opens_with_a_tag: bool

    @cached_property
    def _counts(self) -> Counter[str]:
        return Counter(tag.name for row in self.tags for tag in row if tag.form is not _Form.OTHER)

    @cached_property
    def _is_tagged(self) -> bool:
        """Whether it marks its turns. Subtitles may do so only where the speaker changes."""
        return self.rows_of_turns > self.rows / 2 or (self.is_timed and self.opens_with_a_tag and len(self._counts) > 1)

    @cached_property
    def verdicts(self) -> dict[_Tag, bool | None]:
        """Whether each tag is a name. None if that is not clear."""
        every = Counter(tag for row in self.tags for tag in row)
        recurring = Counter(tag.form for tag, count in every.items() if count > 1)
        forms = Counter(tag.form for tag in every)
        return {
            tag: self._is_an_unusual_name(tag.name, count, recurring.total())
            if tag.form is _Form.OTHER
            else self._is_a_name(tag.form, count, forms[tag.form], recurring[tag.form])
            for tag, count in every.items()
        }

    def _is_an_unusual_name(self, name: str, count: int, recurring: int) -> bool | None:
        """Meeting programs put whatever people call themselves before every cue. `recurring` tags recur in the file."""
        if not recurring or self.rows_that_begin_with_a_tag < _NEARLY_ALL * self.rows:
            return None if self.is_timed and self._is_tagged and count > 1 else False
        if count > 1 and recurring > 1:
            return True if self.is_timed or " " not in name else None
        return None if self.is_timed else False

    def _is_a_name(self, form: _Form, count: int, alike: int, recurring: int) -> bool | None:
        """The tag occurs `count` times. Of the `alike` tags that have its form, `recurring` occur more than once."""
        is_every_row_tagged = len(self.tags) == self.rows
        if form is _Form.CERTAIN:
            return True
        if form is _Form.LIKELY:
            if self._is_tagged or (self.is_timed and count > 1):
                return True
            return None if self.is_timed else False
        if not self._is_tagged:
            return None if self.is_timed and count > 1 and recurring > 1 else False
        if count > 1 and self.rows_of_turns <= self.rows / 2:
            return True if recurring > 1 else None
        if count > 1:
            return True if len(self._counts) > 1 or (is_every_row_tagged and count > 2) else None
        if alike == 1:
            return None if is_every_row_tagged and len(self._counts) > 1 else False
        return True if is_every_row_tagged and recurring else None


class _Group(NamedTuple):
    """The rows of a `_Transcript` that may have tags. `found` and `tags` are by row number."""

    rows: pl.DataFrame
    found: dict[int, list["regex.Match[str]"]]
    tags: dict[int, list[_Tag]]  # only those that begin a line
    verdicts: dict[_Tag, bool | None]

    @property
    def rows_like_turns(self) -> list[int]:
        """The rows that begin with capitalized words and a colon."""
        return [row for row, found in self.found.items() if found and found[0].start() == 0 and found[0]["name"]]


def with_tagged_speakers(listing: Listing, are_names: bool | None) -> Listing:
    """`are_names` is the user's answer, if they gave one. This also joins the lines of each transcript."""
    rows = listing.rows.select("raw_text", "speaker", "source_file", "audio_file", "span_start").with_row_index("row")
    rows = rows.filter(pl.col("raw_text").str.contains(r"\w"), listing.rows["audio_fault"].ne_missing("malformed_row"))
    if rows["raw_text"].str.contains(_MAY_HAVE_A_TAG).any():
        listing = _without_tags(listing, rows, are_names)
    return listing.with_columns(pl.col("raw_text").str.replace_all(LINE_BREAK, " ", literal=True))


def in_its_recording(speaker: pl.Expr) -> pl.Expr:
    """Put the recording's name before an anonymous speaker's, if several recordings have such speakers."""
    is_anonymous = speaker.str.contains(rf"^(?:{_NUMBERED}|[A-Z])$") & pl.col("span_start").is_not_null()
    is_shared = pl.col("audio_file").filter(is_anonymous).n_unique() > 1
    own = pl.format("{}/{}", file_stem(pl.col("audio_file")), speaker)
    return pl.when(is_anonymous, is_shared).then(own).otherwise(speaker)


def _without_tags(listing: Listing, rows: pl.DataFrame, are_names: bool | None) -> Listing:
    file = pl.col("source_file")
    recording = pl.concat_str(file, "audio_file", ignore_nulls=True)
    # One span of a recording is like any other clip of its list.
    is_timed = pl.col("span_start").is_not_null() & (pl.len().over(recording) > 1)
    rows = rows.with_columns(group=pl.when(is_timed).then(recording).when(pl.len().over(file) > 1).then(file))
    rows = rows.with_columns(
        count=pl.len().over("group"),
        first=pl.col("row").first().over("group"),
        # If the source names every speaker, it has no need to mark where they change.
        is_timed=is_timed & pl.col("speaker").is_null().any().over("group"),
    )
    speakers = {name.casefold() for name in rows["speaker"].drop_nulls().unique()}
    groups = list(map(_judged, rows.filter(pl.col("raw_text").str.contains(_MAY_HAVE_A_TAG)).partition_by("group")))
    # A name that is clear in one file is also a name in a file that has it only once.
    speakers |= {tag.name.casefold() for group in groups for tag, is_name in group.verdicts.items() if is_name}
    changes = [change for group in groups for change in _changes(group, speakers, are_names)]
    if are_names is None:
        changed = {change[0] for change in changes}
        kept = [row for group in groups for row in group.rows_like_turns if row not in changed]
        listing = _noting_possible_names(listing, sorted(kept))
    if not changes:
        return listing
    schema = {"row": pl.UInt32, "words": pl.String, "tag": pl.String, "last_tag": pl.String, "doubt": pl.String}
    rows = rows.join(pl.DataFrame(changes, schema, orient="row"), on="row", how="left", maintain_order="left")
    # A cue with no tag has the same speaker as the cue before it. A blank means an unknown speaker.
    unknown = pl.when(pl.col("raw_text").str.contains(rf"(?:^|{LINE_BREAK}){_NEW_TURN}")).then(pl.lit(""))
    carried = pl.when("is_timed").then(pl.coalesce("last_tag", unknown).forward_fill().over("group"))
    rows = rows.with_columns(tag=pl.coalesce("tag", carried).replace("", None))
    rows = rows.select("row", "words", "doubt", tag=in_its_recording(pl.col("tag")))
    numbers = listing.rows.with_row_index("row").select("row")
    found = numbers.join(rows, on="row", how="left", maintain_order="left")
    listing = dropping_misread(listing, found["doubt"], _ADVICE)
    if found["tag"].count() and not listing.rows["speaker"].count():
        listing = listing.with_readings(speakers="the names at the start of the transcripts")
    words = pl.when(found["words"].is_null()).then("raw_text").otherwise(found["words"].replace("", None))
    return listing.with_columns(raw_text=words, speaker=pl.coalesce("speaker", found["tag"]))


def _noting_possible_names(listing: Listing, numbers: list[int]) -> Listing:
    """`Amina: habari` and `Alisema: njoo` look the same, so only a person can tell which of them is speech."""
    evidence = listing.rows[numbers].select("id", "source_file", "source_row", "raw_text")
    message = (
        f"In {counted(len(numbers), 'transcript')}, the first words look like a speaker's name, because they have a "
        "capital letter and a colon. They were kept as speech."
    )
    remedy = f"If such a name is not spoken in the clip, delete it from the source. {THEN_BUILD}"
    return listing.noting("possible_names", len(numbers), message, remedy, evidence)


def _judged(group: pl.DataFrame) -> _Group:
    found = {row: _tags_in(text) for row, text in group.select("row", "raw_text").iter_rows()}
    tags = {row: [_tag(each) for each in matches if each["line"] is not None] for row, matches in found.items()}
    first = group.row(0, named=True)
    of_turns = {row for row, matches in found.items() if _is_of_turns(matches)}
    verdicts = _Transcript(
        tags=[*filter(None, tags.values())],
        rows=first["count"],
        rows_that_begin_with_a_tag=sum(bool(matches) and matches[0].start() == 0 for matches in found.values()),
        rows_of_turns=len(of_turns),
        is_timed=first["is_timed"],
        opens_with_a_tag=first["first"] in of_turns,
    ).verdicts
    return _Group(group, found, tags, verdicts)


def _changes(
    group: _Group, speakers: Collection[str], are_names: bool | None
) -> list[tuple[int, str | None, str, str, str | None]]:
    """For each row with a name or a doubt: its number, its words, its one speaker, its last speaker and the doubt."""
    rows, found, tags, verdicts = group
    for tag, verdict in verdicts.items():
        if are_names is not None and tag.form is not _Form.CERTAIN:
            verdicts[tag] = are_names and (tag.form is not _Form.OTHER or verdict is not False)
        elif tag.name.casefold() in speakers and not tag.name.isdigit():
            verdicts[tag] = True
    changes: list[tuple[int, str | None, str, str, str | None]] = []
    for row, text, speaker in rows.select("row", "raw_text", "speaker").iter_rows():
        names = [each for each in found[row] if each["certain"] or verdicts.get(_tag(each))]
        # If the source already names the row's speaker, an unclear tag is kept as speech.
        if not speaker and (doubts := [tag.name for tag in tags[row] if verdicts[tag] is None]):
            changes.append((row, None, "", "", f"it is not clear whether '{doubts[0]}' is a speaker's name or speech"))
        elif names:
            is_one_speaker = len({_tag(each).name for each in names}) == 1 and not text[: names[0].start()].strip()
            for each in reversed(names):
                text = f"{text[: each.start()]} {text[each.end() :]}"
            last = _tag(names[-1]).name
            changes.append((row, " ".join(text.split()), last if is_one_speaker else "", last, None))
    return changes


def _tags_in(text: str) -> list["regex.Match[str]"]:
    """What directly follows a tag is speech, even on a new line."""
    found = list(_TAG.finditer(text))
    return found[:1] + [each for before, each in pairwise(found) if text[before.end() : each.start()].strip()]


def _is_of_turns(found: list["regex.Match[str]"]) -> bool:
    """Whether a text begins with a tag, or many of its lines do. In a long story, a few may do so by chance."""
    starts = [each.start() for each in found if each["line"] is not None and not each["other"]]
    return bool(starts) and (starts[0] == 0 or len(starts) > len(found[0].string.splitlines()) / 4)


def _tag(found: "regex.Match[str]") -> _Tag:
    if found["certain"]:
        return _Tag(found["certain"], _Form.CERTAIN)
    if found["other"]:
        return _Tag(found["other"], _Form.OTHER)
    name = found["name"]
    stands_out = name.isupper() and not found.string.isupper()
    return _Tag(name, _Form.LIKELY if stands_out or regex.search(r" \D", name) else _Form.ONE_WORD)
