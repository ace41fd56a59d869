"""Finding the top-level boxes of a file while reading as little of it as possible."""

from dataclasses import dataclass, field

from sampletables.errors import MalformedError, Problem
from sampletables.limits import Limits
from sampletables.media import Metadata
from sampletables.mp4.boxes import TYPE, Place, code, read_header
from sampletables.source import Reader, start_of_zeros

#: The id, among a file's metadata, of bytes at its end that are no box. Phones keep their own data there.
TRAILER = "trailing bytes"
HOW_TO_RECOVER = (
    "to rebuild the tables of a recording, record a few seconds on the same device with the same settings, "
    'and run "sampletables repair IN --like THAT -o OUT"'
)
# Padding, and indexes of a layout that no rewrite keeps.
_NOT_KEPT = frozenset(b"free skip wide junk sidx ssix styp mfra prft moov ftyp".split())
# A writer hides `moov` under these types while it changes the file. They count only if there is no other.
_HIDING = (b"free", b"hoov")
_WINDOW_BYTES = 4096
_LONGEST_HEADER = 16
# So short an end of a local file is read at once, since it is usually `moov`.
_SHORT_END_BYTES = 1 << 16
_USUAL = frozenset((b"ftyp", b"moov", b"mdat", b"free", b"moof"))


@dataclass
class TopLevel:
    ftyp: bytes = b""
    moov: bytes | None = None
    #: Whether the file ends inside `moov`.
    is_cut: bool = False
    #: Each fragment's offset, and its body.
    moofs: list[tuple[int, bytes]] = field(default_factory=list)
    mdats: list[Place] = field(default_factory=list)
    metadata: list[Metadata] = field(default_factory=list)
    leading_metadata: int = 0
    problems: list[Problem] = field(default_factory=list)


class _Window:
    """Serves neighbouring small reads from one."""

    def __init__(self, reader: Reader, head: bytes) -> None:
        self._reader, self._start, self._data = reader, 0, head
        self.least_bytes = _WINDOW_BYTES

    def read(self, offset: int, size: int) -> bytes:
        at = offset - self._start
        if at + size > len(self._data):
            source = self._reader.source
            length = source.size - offset
            if length > _SHORT_END_BYTES or source.remote:
                # The extra bytes are the next box's header.
                length = min(max(size + _LONGEST_HEADER, self.least_bytes), length)
            self._start, self._data, at = offset, self._reader.read(offset, length), 0
        return self._data[at : at + size]


def scan_top_level(reader: Reader, head: bytes, limits: Limits) -> TopLevel:
    source, window, found = reader.source, _Window(reader, head), TopLevel()
    at, hidden = 0, None
    while (room := source.size - at) >= 8:
        start = window.read(at, 8 if room < _LONGEST_HEADER else _LONGEST_HEADER)
        kind, header, size = read_header(start, 0, room)
        if kind == b"free":
            size = max(size, header)  # Some writers leave a size that does not cover even the header.
        if size > limits.moov_bytes and kind in (b"moov", b"moof"):
            limits.check("moov_bytes", size, f"{source.name}: {code(kind)}")
        if kind == b"moov" and size > room and found.mdats and found.moov is None:
            message = f"the file ends inside moov, which has {room} of its {size} bytes"
            found.problems.append(Problem("box-size", f"byte {at}", message, True))
            found.is_cut, size = True, room
        # Until moov is found, a box whose size fits is worth stepping over, whatever its type.
        is_box = kind in _USUAL or TYPE.match(kind) or (found.moov is None and size < room)
        if size < header or (size > room and kind != b"mdat") or not is_box:
            _note_leftover(found, reader, kind, at, size)
            break
        if kind == b"mdat":
            found.mdats.append((kind, at, at + header, at + size))
        elif kind == b"moof":
            found.moofs.append((at, window.read(at + header, size - header)))
            if source.remote:  # Fetch little more than the next one is likely to need.
                window.least_bytes = size + size // 8 + _LONGEST_HEADER
        elif kind == b"moov" and found.moov is None:
            found.moov = window.read(at + header, size - header)
        elif kind in _HIDING and found.moov is None and size >= 16 and start[12:] == b"mvhd":
            hidden = kind, at, at + header, at + size
        elif kind == b"ftyp" and not found.ftyp:
            found.ftyp = window.read(at + header, min(size - header, _WINDOW_BYTES))
        elif kind not in _NOT_KEPT and TYPE.match(kind):
            found.metadata.append(Metadata(code(kind), source, at + header, size - header))
            found.leading_metadata += not found.mdats
        at += size
    if found.moov is None and hidden:
        kind, at, body, end = hidden
        limits.check("moov_bytes", end - at, f"{source.name}: {code(kind)}")
        found.moov = reader.read(body, end - body)
        found.problems.append(Problem("movie-header", f"byte {at}", f"moov is marked as {code(kind)}", True))
    return found


def cut_in_header(name: str, found: str, has_media: bool = False) -> MalformedError:
    remedy = "fetch the whole file again" + f", or {HOW_TO_RECOVER}" * has_media
    return MalformedError(f"{name}: the file is cut inside its header: {found}; {remedy}")


def _note_leftover(found: TopLevel, reader: Reader, kind: bytes, at: int, size: int) -> None:
    source = reader.source
    room = source.size - at
    if found.moov is None and kind in (b"moov", b"ftyp"):
        raise cut_in_header(source.name, f"{code(kind)} has {room} of its {size} bytes")
    if kind == b"moof":
        found.problems.append(
            Problem("truncated", f"byte {at}", "the file ends inside a fragment's header", True)
        )
    elif found.moofs and start_of_zeros(reader, source.size) <= at + 7:
        # A recording was killed after its file had grown. A header with no media after it may be cut too.
        if not found.mdats or found.moofs[-1][0] > found.mdats[-1][1]:
            at = found.moofs.pop()[0]
        found.problems.append(Problem("zero-filled", f"byte {at}", "the file ends in unwritten zeros", True))
    elif found.moofs and kind not in _NOT_KEPT and b"moof" in reader.read(at, min(room, 4 << 20)):
        message = "the boxes break off here, and the fragments that follow are not read"
        found.problems.append(Problem("unreadable-fragments", f"byte {at}", message))
    elif kind not in _NOT_KEPT:
        found.metadata.append(Metadata(TRAILER, source, at, room))
