"""The whole box tree, for showing it and for bounding its depth."""

from collections.abc import Iterator

from sampletables.limits import Limits
from sampletables.mp4.boxes import code, read_header
from sampletables.mp4.entries import children_offset
from sampletables.source import Reader

CONTAINERS = frozenset(
    b"moov trak mdia minf stbl dinf edts udta tref mvex moof traf mfra".split()
    + b"meta ilst sinf schi wave gmhd tapt".split()
)
# Boxes whose children follow a version and a count.
_COUNTED = (b"stsd", b"dref")
_PEEK_BYTES = 48


def _children_start(kind: bytes, parent: bytes, body: bytes) -> int | None:
    if kind == b"meta":
        return 0 if body[4:8] == b"hdlr" else 4  # QuickTime's has no version.
    if kind in CONTAINERS or parent == b"ilst":
        return 0
    if kind in _COUNTED:
        return 8
    return children_offset(kind, body) if parent == b"stsd" else None


def list_boxes(reader: Reader, limits: Limits, depth: int = 0) -> Iterator[tuple[int, str, int, int]]:
    """The depth, type, offset and stated size of every box, as far as a damaged file allows."""
    stack = [(b"", 0, reader.source.size)]
    while stack:
        parent, at, end = stack.pop()
        if end - at < 8:
            continue
        head = reader.read(at, min(_PEEK_BYTES, end - at))
        kind, header, size = read_header(head, 0, end - at)
        if size < header:
            continue
        limits.check("nesting", depth + len(stack) + 1, f"{reader.source.name}: {code(kind)}")
        yield len(stack), code(kind), at, size
        stack.append((parent, at + size, end))
        if (skip := _children_start(kind, parent, head[header:])) is not None:
            stack.append((kind, at + header + skip, min(at + size, end)))
