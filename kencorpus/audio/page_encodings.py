"""The encodings inside a parquet page: its Thrift header, runs of small integers, and plain byte strings."""

from typing import Any

_TRUE, _FALSE, _INT32, _INT64, _BINARY, _STRUCT = 1, 2, 5, 6, 8, 12
_DEEPEST_STRUCT = 2  # a page's header holds its kind's header, which holds statistics
_MOST_FIELDS = 32


class UnusualPage(Exception):
    """The page is damaged, or written in a way that is not read here."""


def require(is_usual: bool) -> None:
    if not is_usual:
        raise UnusualPage


class Cursor:
    """Reads forward, and never past the end. What it returns are views, not copies."""

    def __init__(self, data: memoryview) -> None:
        self._data, self.position = data, 0

    @property
    def left(self) -> int:
        return len(self._data) - self.position

    def take(self, size: int) -> memoryview:
        require(0 <= size <= self.left)
        self.position += size
        return self._data[self.position - size : self.position]

    def integer(self, size: int) -> int:
        return int.from_bytes(self.take(size), "little")

    def varint(self) -> int:
        value = 0
        for shift in range(0, 64, 7):
            byte = self.integer(1)
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value
        raise UnusualPage

    def byte_string(self) -> memoryview:
        return self.take(self.integer(4))

    def struct(self, depth: int = 0) -> dict[int, Any]:
        """A struct in Thrift's compact protocol, by field number."""
        fields, number = {}, 0
        while tag := self.integer(1):
            step, kind = divmod(tag, 16)
            number += step
            require(step > 0 and number <= _MOST_FIELDS)
            fields[number] = self._field(kind, depth)
        return fields

    def _field(self, kind: int, depth: int) -> Any:
        if kind in (_TRUE, _FALSE):
            return kind == _TRUE
        if kind in (_INT32, _INT64):
            zigzag = self.varint()
            # Only statistics have 64-bit numbers, and those are not used.
            return (zigzag >> 1) ^ -(zigzag & 1) if kind == _INT32 and zigzag < 2**32 else None
        if kind == _BINARY:
            return self.take(self.varint())
        require(kind == _STRUCT and depth < _DEEPEST_STRUCT)
        return self.struct(depth + 1)

    def runs(self, count: int, bits: int) -> list[int]:
        """All that is left: `count` integers of `bits` bits, as repeats of one value and packed groups of eight."""
        require(bits <= 32)
        values: list[int] = []
        while (wanted := count - len(values)) > 0:
            length, is_packed = divmod(self.varint(), 2)
            require(0 < length <= ((wanted + 7) // 8 if is_packed else wanted))
            if not is_packed:
                values += [self.integer((bits + 7) // 8)] * length
                continue
            for _ in range(length):
                group = self.integer(bits)
                values += [(group >> place * bits) % (1 << bits) for place in range(8)]
        require(not self.left)
        return values[:count]
