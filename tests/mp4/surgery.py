"""Taking MP4 files apart and assembling unusual ones by hand, with none of the library's code."""

import struct

from tests.support.paths import CASES

_CONTAINERS = b"moov trak mdia minf stbl edts dinf udta mvex".split()


def box(kind, *parts):
    body = b"".join(parts)
    return struct.pack(">I4s", 8 + len(body), kind) + body


def words(*numbers):
    return b"".join((number % 2**32).to_bytes(4) for number in numbers)


def split(data):
    """The type and body of each box."""
    at = 0
    while at < len(data):
        size, kind = struct.unpack_from(">I4s", data, at)
        yield kind, data[at + 8 : at + size]
        at += size


def body(data, kind):
    """The body of the first such box at any depth, or None."""
    for found, inner in split(data):
        if found == kind or (found in _CONTAINERS and (inner := body(inner, kind)) is not None):
            return inner
    return None


def change(data, **changes):
    """Replace every box of each named type by whole boxes, or by what a function makes of its body."""
    boxes = []
    for kind, inner in split(data):
        inner = change(inner, **changes) if kind in _CONTAINERS else inner
        new = changes.get(kind.decode("latin-1"), box(kind, inner))
        boxes.append(new(inner) if callable(new) else new)
    return b"".join(boxes)


def adding(kind, *boxes):
    return lambda inner: box(kind, inner, *boxes)


def moving(distance):
    """A change of `stco` for media data that has moved."""

    def moved(inner):
        offsets = struct.unpack(f">{len(inner) // 4 - 2}I", inner[8:])
        return box(b"stco", inner[:8], words(*(offset + distance for offset in offsets)))

    return moved


def moov_last(name):
    """A case as ftyp, mdat and moov, so that changes to moov move no sample."""
    data = (CASES / name).read_bytes()
    start = box(b"ftyp", body(data, b"ftyp"))
    distance = len(start) + 8 - data.index(body(data, b"mdat"))
    moov = change(box(b"moov", body(data, b"moov")), stco=moving(distance))
    return start + box(b"mdat", body(data, b"mdat")) + moov


def emptied(data, *trex):
    """The ftyp and moov of a one-track file with no samples left; `trex` gives duration, size and flags."""
    empty = {kind: box(kind.encode(), bytes(8)) for kind in ("stts", "stsc", "stco")}
    mvex = box(b"mvex", box(b"trex", words(0, 1, 1, *trex)))
    return change(
        data, mdat=b"", stss=b"", ctts=b"", stsz=box(b"stsz", bytes(12)), moov=adding(b"moov", mvex), **empty
    )
