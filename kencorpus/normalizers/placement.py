"""Decides where an added step goes in a policy, and refuses an order in which a step could never act.

A step looks for some texts. An earlier step blocks it by rewriting such a text, or by rejecting the row for it.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from string import ascii_lowercase, ascii_uppercase, digits

import regex

from kencorpus.errors import InputError
from kencorpus.normalizers import edits
from kencorpus.normalizers.conditions import Condition, Flag, Reject
from kencorpus.normalizers.markers import Markers, Tags
from kencorpus.normalizers.replacements import Characters, Replace, Words
from kencorpus.normalizers.step import Edit, Step, Texts, checked

# A rule that one of these blocks is refused. Policy format 1 knew of no other blocking steps.
_CLEANING_STEPS = (edits.Lowercase, edits.Apostrophes, edits.UnicodeForm, edits.Punctuation)
_REPEATABLE_STEPS = (Characters, Words, Replace, Markers, Condition, edits.Function)

# The parts of a regular expression. Those in the group `character` match one character.
_PATTERN_PART = regex.compile(
    r"\(\?(?:P?<\w+>|P=\w+|<?[=!]|>|[-a-zA-Z]*[:)])|\{\d*,?\d*\}|\\[bBAZzGK1-9]|[()*+?^$]"
    r"|(?P<character>\[\^?\]?(?:\[:\w+:\]|\\.|[^\]])*\]|\\[pPN]\{[^}]*\}|\\x\w{2}|\\u\w{4}|\\U\w{8}|\\.|.)",
    regex.DOTALL,
)
# As a sample of a class, take the first of these that it matches. The ones that most often reach a label come first.
_LABEL_CHARACTERS = f"{ascii_lowercase}{digits} ĩũ'"
_RAW_CHARACTERS = f"!%,.{ascii_uppercase}" + "".join(
    map(chr, [*range(0x21, 0x370), *range(0x2000, 0x2200), 0xFFFD, 0x1F600])
)


def insert_steps(
    steps: Sequence[Step],
    added: Sequence[Step],
    before: str | None = None,
    after: str | None = None,
    replaces: str | None = None,
    *,
    as_in_format_1: bool = False,
) -> list[Step]:
    """Insert steps at the named place, or else at the last place where they can still have an effect.

    Edits go after the last edit, so that they see clean text and the final checks see their result. A step that looks
    for something that an earlier step removes is moved before that step.
    """
    places = {"before": before, "after": after, "replaces": replaces}
    given = [(key, name) for key, name in places.items() if name is not None]
    if len(given) > 1:
        raise InputError("Give only one of 'before', 'after' and 'replaces'.")
    if given:
        start = _position(steps, *given[0]) + (after is not None)
        return [*steps[:start], *added, *steps[start + (replaces is not None) :]]
    for index, earlier in enumerate(steps):
        if early := [step for step in added if _hides_markers(earlier, step)]:
            others = [step for step in added if step not in early]
            return insert_steps([*steps[:index], *early, *steps[index:]], others, as_in_format_1=as_in_format_1)
    end = max((index + 1 for index, step in enumerate(steps) if isinstance(step, Edit)), default=0)
    last_edit = max((index + 1 for index, step in enumerate(added) if isinstance(step, Edit)), default=0)
    placed = [*steps[:end], *added[:last_edit], *steps[end:], *added[last_edit:]]
    for step in added:
        index = next(index for index, each in reversed(list(enumerate(placed))) if each is step)
        placed = [*_with_step_moved_up(placed[:index], step, as_in_format_1), *placed[index + 1 :]]
    return placed


def steps_without(steps: Sequence[Step], names: Texts) -> list[Step]:
    dropped = {_position(steps, "without", name) for name in checked("without", names, Texts)}
    return [step for index, step in enumerate(steps) if index not in dropped]


def numbered(steps: Sequence[Step]) -> list[Step]:
    """A second step of a kind that may well be repeated is called `words_2`, unless it has a name of its own."""
    taken = {step.name for step in steps}
    seen: Counter[str] = Counter()
    result = []
    for step in steps:
        seen[step.name] += 1
        if seen[step.name] > 1 and isinstance(step, _REPEATABLE_STEPS) and "name" not in step.record:
            step = replace(step, name=_unused_name(step.name, taken))
        result.append(step)
    return result


def check_order(steps: Sequence[Step]) -> None:
    """Refuse a rule that can never match, such as one on `Eng’` or `%` after capitals and symbols are removed."""
    in_force: list[Edit] = []
    for index, step in enumerate(steps):
        blocked = [("markers", earlier) for earlier in steps[:index] if _hides_markers(earlier, step)]
        texts = _sought_texts(step)
        blocked += [(repr(text), earlier) for earlier in in_force for text in texts if _removes(earlier, text, step)]
        if blocked:
            sought, earlier = blocked[0]
            raise InputError(
                f"Step '{step.name}' looks for {sought}, which cannot occur after step '{earlier.name}'. Move it "
                f"before '{earlier.name}'. If you are extending a policy, you can instead leave out 'before', 'after' "
                "and 'replaces', and kencorpus will choose a place where the step works."
            )
        in_force = [earlier for earlier in in_force if not _may_undo(step, earlier)]
        if isinstance(step, _CLEANING_STEPS):
            in_force.append(step)


def _with_step_moved_up(earlier: list[Step], step: Step, as_in_format_1: bool) -> list[Step]:
    """The `earlier` steps and this one. A step whose texts belong in different places is divided."""
    if isinstance(step, Replace) or (isinstance(step, Condition) and step.pattern and not as_in_format_1):
        samples = list(_samples(step.pattern, isinstance(step, Replace) and step.ignore_case))
        place = min((_place_for(sample, step, earlier, False) for sample in samples), default=len(earlier))
        # A pattern in small letters would have matched capitals too, in the usual place.
        sees_capitals = any(isinstance(each, edits.Lowercase) for each in earlier[place:])
        if isinstance(step, Replace) and sees_capitals and all(sample == sample.lower() for sample in samples):
            step = replace(step, ignore_case=True)
        return [*earlier[:place], step, *earlier[place:]]
    by_place: dict[int, list[str]] = {}
    for text in _sought_texts(step):
        by_place.setdefault(_place_for(text, step, earlier, as_in_format_1), []).append(text)
    if set(by_place) <= {len(earlier)}:
        return [*earlier, step]
    placed = list(earlier)
    taken = {each.name for each in (*earlier, step)}
    for number, place in enumerate(sorted(by_place, reverse=True)):
        name = _unused_name(step.name, taken) if number else step.name
        placed.insert(place, _part_of(step, by_place[place], name, on_raw_text=place < len(earlier)))
    return placed


def _part_of(step: Step, texts: list[str], name: str, on_raw_text: bool) -> Step:
    if isinstance(step, Characters | Words):
        return replace(step, map={text: step.map[text] for text in texts}, name=name, on_raw_text=on_raw_text)
    assert isinstance(step, Condition)
    contains, phrases = (texts, []) if step.contains else ([], texts)
    return replace(step, contains=contains, phrases=phrases, name=name, on_raw_text=on_raw_text)


def _place_for(text: str, step: Step, earlier: Sequence[Step], as_in_format_1: bool) -> int:
    """The index of the first step that keeps `step` from seeing this text, or the end if none does."""
    kinds = _CLEANING_STEPS if as_in_format_1 else Edit
    removing = (
        index
        for index, each in enumerate(earlier)
        if isinstance(each, kinds)
        and not isinstance(each, edits.Function)
        and _removes(each, text, step)
        and not any(_may_bring_back(later, text, each) for later in earlier[index + 1 :])
    )
    place = next(removing, len(earlier))
    if not isinstance(step, Edit):
        return place
    # An edit that fixes a text goes before the step that rejects that text. If it must move, it goes before flags too.
    checks = (Reject, Flag) if place < len(earlier) else (Reject,)
    last_edit = max((index for index, each in enumerate(earlier) if isinstance(each, Edit)), default=0)
    matching = (
        index
        for index, each in enumerate(earlier[: min(place, last_edit)])
        if isinstance(each, checks) and _matches(each, text if isinstance(step, Words) else f"a{text}a")
    )
    return next(matching, place)


def _matches(condition: Condition, text: str) -> bool:
    looks_for_a_text = condition.contains or condition.markers or condition.has == "lost_letter"
    return bool(looks_for_a_text) and condition.on_text(text)[1]


def _sought_texts(step: Step) -> Sequence[str]:
    if isinstance(step, Characters | Words):
        return list(step.map)
    return [*step.contains, *step.phrases] if isinstance(step, Condition) else []


def _samples(pattern: str, ignore_case: bool) -> Iterator[str]:
    r"""For each alternative of a regular expression, a text with the kinds of character that it looks for.

    >>> list(_samples(r"(?:mr|dr)\.? ?[A-Z]\w+|\d{2}%", False))
    ['mr', 'dr. Aa', '0%']
    """
    flags = regex.IGNORECASE if ignore_case or regex.match(r"\(\?[a-z]*i", pattern) else 0
    sample = ""
    for part in filter(None, (match["character"] for match in _PATTERN_PART.finditer(pattern))):
        if part == "|":
            yield from filter(None, [sample])
            sample = ""
            continue
        with suppress(regex.error):  # such as a part in Polars' own syntax
            # A class such as [^a-z0-9 ] lists what a label may hold, so it is about labels, not raw punctuation.
            samples = _LABEL_CHARACTERS + "ŋ-" * part.startswith("[^") + _RAW_CHARACTERS
            found = regex.search(part, samples + part, flags)
            sample += found[0] if found else ""
    yield from filter(None, [sample])


def _removes(earlier: Edit, text: str, step: Step) -> bool:
    """Whether `step` cannot find the text once `earlier` has run."""
    if earlier.on_text(text)[0] == text:
        return False
    if isinstance(step, Words) or (isinstance(step, Condition) and step.phrases):
        return True
    # Inside a word, punctuation may be kept that would be removed on its own: the hyphen of `-inĩ`, the point of `.5`.
    edges = "a1" if _sought_texts(step) else "a"
    return not any(text in earlier.edit(f"{before}{text}{after}") for before in edges for after in edges)


def _hides_markers(earlier: Step, step: Step) -> bool:
    """Whether `earlier` removes the brackets of a marker that `step` looks for.

    A markers step may repeat the names of an earlier one, since the markers are removed in either case.
    """
    if isinstance(earlier, Markers | Tags) and isinstance(step, Markers):
        return False
    names = step.names if isinstance(step, Markers) else step.markers if isinstance(step, Condition) else ()
    if isinstance(earlier, Tags):
        return bool(names)
    may_hide = edits.Punctuation | Characters | Markers
    return isinstance(earlier, may_hide) and any("[" not in earlier.edit(f"[{name}]") for name in names)


def _written_texts(step: Step) -> Sequence[str]:
    if isinstance(step, Characters | Words):
        return list(step.map.values())
    return [step.replacement] if isinstance(step, Replace) else []


def _may_undo(step: Step, earlier: Edit) -> bool:
    are_both_forms = isinstance(step, edits.UnicodeForm) and isinstance(earlier, edits.UnicodeForm)
    writes_what_was_removed = any(earlier.edit(value) != value for value in _written_texts(step))
    return are_both_forms or writes_what_was_removed or isinstance(step, edits.Function | edits.Mojibake)


def _may_bring_back(step: Step, text: str, earlier: Edit) -> bool:
    if not (written := _written_texts(step)):
        return _may_undo(step, earlier)
    return any(text in value or (value in text and earlier.edit(value) != value) for value in written)


def _unused_name(name: str, taken: set[str]) -> str:
    """Also adds the new name to those that are `taken`."""
    unused = next(each for number in range(2, len(taken) + 3) if (each := f"{name}_{number}") not in taken)
    taken.add(unused)
    return unused


def _position(steps: Sequence[Step], key: str, name: str) -> int:
    names = [step.name for step in steps]
    if name not in names:
        raise InputError(f"'{key}' names {name!r}, which is not a step. Allowed: {', '.join(names) or 'none yet'}.")
    return names.index(name)
