"""Audio that is only in this process's memory, such as a column of a data frame. It is never copied to disk.

A clip's location is made from its bytes, so a cache recognises the clip in any table and in any later run.
"""

import weakref
from collections.abc import Callable
from typing import Any

import xxhash

_PREFIX = "table-in-memory:"

Content = bytes | memoryview


class HeldAudio:
    """Some clips of a table. They can be read for as long as this object lives."""

    def __init__(self, read_row: Callable[[int], Content | None]) -> None:
        self.read_row = read_row
        self.rows: dict[str, int] = {}  # by location
        _ALIVE.add(self)

    def add(self, row: int, content: Content) -> str:
        """Returns the location of that row's clip."""
        location = f"{_PREFIX}{xxhash.xxh3_128_hexdigest(content)}+{len(content)}"
        self.rows[location] = row
        return location

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        _ALIVE.add(self)


_ALIVE: weakref.WeakSet[HeldAudio] = weakref.WeakSet()


def is_held(location: str) -> bool:
    return location.startswith(_PREFIX)


def held_size(location: str) -> int | None:
    """None if no table has the clip any more."""
    return int(location.rpartition("+")[2]) if any(location in held.rows for held in _ALIVE) else None


def held_content(location: str) -> Content | None:
    """None if no table has the clip any more, or if the user has since changed its samples in place."""
    if isinstance(location, _Received):
        return location.content
    for held in _ALIVE:
        content = held.read_row(held.rows[location]) if location in held.rows else None
        if content and xxhash.xxh3_128_hexdigest(content) in location:
            return content
    return None


def for_a_worker(location: str) -> str:
    """The same location. If it is pickled, as it is for a worker process, a held clip's bytes go with it."""
    return _Sent(location) if is_held(location) else location


class _Sent(str):
    def __reduce__(self) -> tuple[Any, ...]:
        content = held_content(self)
        return _Received, (str(self),), {"content": None if content is None else bytes(content)}


class _Received(str):
    content: bytes | None
