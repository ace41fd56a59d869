"""Walking and building boxes."""

import struct
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sampletables.errors import MalformedError

#: A box's type, then where it starts, where its body starts and where it ends.
Place = tuple[bytes, int, int, int]
#: A box that we keep as it is: its type and body.
Kept = tuple[bytes, bytes]

_HEADER = struct.Struct(">I4s")
UINT32_MAX = 2**32 - 1


def code(kind: bytes) -> str:
    return kind.decode("latin-1")


def read_header(data: bytes, at: int, room: int) -> tuple[bytes, int, int]:
    """The type, header size and whole size of the box at `at`, which has `room` bytes to lie in."""
    size, kind = _HEADER.unpack_from(data, at)
    if size == 1 and room >= 16:
        return kind, 16, int.from_bytes(data[at + 8 : at + 16])
    return kind, 8, size or room


def walk(data: bytes, start: int, end: int, place: str | None = None) -> list[Place]:
    """The boxes from `start` to `end`. One that does not fit is an error, or with no `place` the end."""
    found = []
    # Fewer than 8 spare bytes are QuickTime's terminator.
    while end - start >= 8:
        size, kind = _HEADER.unpack_from(data, start)
        header = 8
        if size < 2:
            kind, header, size = read_header(data, start, end - start)
        if not header <= size <= end - start:
            if place is None:
                break
            raise MalformedError(f"{place}/{code(kind)} claims {size} bytes, but has room for {end - start}")
        found.append((kind, start, start + header, start + size))
        start += size
    return found


class Children:
    """The boxes inside one box, by type. `place` begins every error about them."""

    def __init__(self, data: bytes, start: int, end: int, place: str, lenient: bool = False) -> None:
        self.data, self.place = data, place
        self.places = walk(data, start, end, None if lenient else place)
        self._first = {kind: (body, stop) for kind, _, body, stop in reversed(self.places)}

    def __contains__(self, kind: bytes) -> bool:
        return kind in self._first

    def span(self, kind: bytes) -> tuple[int, int]:
        if kind not in self._first:
            raise MalformedError(f"{self.place} has no {code(kind)} box")
        return self._first[kind]

    def inside(self, kind: bytes) -> "Children":
        return Children(self.data, *self.span(kind), f"{self.place}/{code(kind)}")

    def body(self, kind: bytes) -> bytes:
        """The body of the first such box; empty if there is none."""
        start, end = self._first.get(kind, (0, 0))
        return self.data[start:end]

    def fields(self, kind: bytes, layout: str, layout_v1: str | None = None) -> tuple[Any, ...]:
        """The start of a box's body, by the `struct` layout for its version."""
        start, end = self.span(kind)
        if layout_v1 and start < end and self.data[start] == 1:
            layout = layout_v1
        if struct.calcsize(layout) > end - start:
            raise MalformedError(f"{self.place}/{code(kind)} is too short at {end - start} bytes")
        return struct.unpack_from(layout, self.data, start)

    def array(self, kind: bytes, dtype: str, width: int = 1, count_at: int = 4) -> NDArray[np.int64]:
        """A counted table of `width` numbers to an entry, flat. A missing box has no entries."""
        if kind not in self._first:
            return np.zeros(0, np.int64)
        start, end = self._first[kind]
        first = start + count_at + 4
        count = int.from_bytes(self.data[first - 4 : first])
        if count * width * int(dtype[-1]) > end - first:
            raise MalformedError(
                f"{self.place}/{code(kind)} lists {count} entries, but has {end - start} bytes"
            )
        return np.frombuffer(self.data, dtype, count * width, first).astype(np.int64)

    def kept(self, *without: bytes) -> tuple[Kept, ...]:
        """The children, with those named in `without` left as empty markers of their place."""
        return tuple([(kind, b"" if kind in without else self.data[a:b]) for kind, _, a, b in self.places])


def box(kind: bytes, *parts: bytes) -> bytes:
    return b"".join((box_header(kind, sum(map(len, parts))), *parts))


def box_header(kind: bytes, body_bytes: int) -> bytes:
    if body_bytes + 8 > UINT32_MAX:
        return struct.pack(">I4sQ", 1, kind, body_bytes + 16)
    return _HEADER.pack(body_bytes + 8, kind)


def full_box(kind: bytes, version: int, flags: int, *parts: bytes) -> bytes:
    return box(kind, struct.pack(">I", version << 24 | flags), *parts)


def counted(*columns: ArrayLike, dtype: str = ">u4") -> bytes:
    """An entry count, then the columns interleaved."""
    entries = np.column_stack(columns)
    return len(entries).to_bytes(4) + entries.astype(dtype).tobytes()


def kept_in(body: bytes) -> tuple[Kept, ...]:
    return Children(body, 0, len(body), "", lenient=True).kept()


def body_of(kept: Iterable[Kept], kind: bytes) -> bytes:
    return next((body for found, body in kept if found == kind), b"")


def rebuilt(kept: Iterable[Kept], replacements: dict[bytes, bytes]) -> Iterator[bytes]:
    """The kept boxes in their order, each type in `replacements` giving way to those whole boxes."""
    done = set()
    for kind, body in kept:
        if kind not in replacements:
            yield box(kind, body)
        elif kind not in done:
            done.add(kind)
            yield replacements[kind]
