"""Where bytes come from. A source holds no open file, so it survives a fork and can be pickled."""

import errno
import os
import stat
import threading
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any, BinaryIO, Self

from sampletables import system
from sampletables.errors import MalformedError

COPY_PIECE_BYTES = 8 << 20
#: The start of a file that opening reads first.
HEAD_BYTES = 4096
_SHORTEST_HOLE_BYTES = 1 << 20
# On a Linux virtual machine, writes of megabytes measured up to twice as slow.
_WRITE_BYTES = 128 << 10


class Source(ABC):
    """A named run of `size` bytes."""

    name: str
    size: int
    #: Ranges at most this far apart are fetched as one.
    merge_gap_bytes = 4096
    #: Whether each read is a network request, so that many small ones must be avoided.
    remote = False

    @abstractmethod
    def open(self) -> "Reader":
        """Return a reader, for use in a `with` block."""

    def read(self, offset: int, size: int) -> bytes:
        with self.open() as reader:
            return reader.read(offset, size)


class Reader(ABC):
    """An opened source."""

    def __init__(self, source: Source) -> None:
        self.source = source

    @abstractmethod
    def fetch(self, offset: int, size: int) -> bytes:
        """Return the bytes of a range that lies inside the source."""

    def close(self) -> None:  # noqa: B027 (most readers hold nothing)
        """Release what `Source.open` took."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def read(self, offset: int, size: int) -> bytes:
        """Return exactly `size` bytes, or raise."""
        if offset >= 0 and size >= 0 and offset + size <= self.source.size:
            data = self.fetch(offset, size)
            if len(data) == size:
                return data
        raise self.outside(offset, size)

    def outside(self, offset: int, size: int) -> MalformedError:
        return MalformedError(f"{self.source.name}: bytes {offset} to {offset + size} are not in the file")

    def expect(self, offsets: Sequence[int], sizes: Sequence[int]) -> None:  # noqa: B027 (only a hint)
        """Say which ranges will be read next, front to back. A remote reader starts to fetch them."""

    def read_many(self, offsets: Sequence[int], sizes: Sequence[int]) -> list[bytes]:
        """Read ranges that are already merged. A remote reader overlaps the requests."""
        return [self.read(offset, size) for offset, size in zip(offsets, sizes, strict=True)]

    def read_ranges(self, offsets: Sequence[int], sizes: Sequence[int]) -> list[memoryview]:
        """Read each range, fetching neighbours together."""
        gap = self.source.merge_gap_bytes
        starts: list[int] = []
        lengths: list[int] = []
        places = []
        for offset, size in zip(offsets, sizes, strict=True):
            if starts and 0 <= offset - starts[-1] - lengths[-1] <= gap:
                lengths[-1] = offset + size - starts[-1]
            else:
                starts.append(offset)
                lengths.append(size)
            places.append((len(starts) - 1, offset - starts[-1], size))
        blocks = [memoryview(block) for block in self.read_many(starts, lengths)]
        return [blocks[block][at : at + size] for block, at, size in places]

    def copy_directly(self, file: BinaryIO, offset: int, size: int) -> bool:
        """Append a range to a file on disk without reading it into this process, or say False."""
        return False

    def copy_to(self, file: BinaryIO, offset: int, size: int) -> None:
        """Append a range to `file`, in bounded memory."""
        for at in range(offset, offset + size, COPY_PIECE_BYTES):
            write_sparse(file, self.read(at, min(COPY_PIECE_BYTES, offset + size - at)))


def write_sparse(file: BinaryIO, data: bytes) -> None:
    """Append `data`. A long run of nothing but zeros becomes a hole, so that a sparse file stays sparse."""
    blank = len(data) >= _SHORTEST_HOLE_BYTES and not any(data[:64]) and data == bytes(len(data))
    if blank and file.seekable():
        file.seek(len(data) - 1, os.SEEK_CUR)
        data = b"\0"
    for at in range(0, len(data), _WRITE_BYTES):
        file.write(memoryview(data)[at : at + _WRITE_BYTES])


def start_of_zeros(reader: Reader, end: int) -> int:
    """Where the run of zeros that stops at `end` starts. A file system fills unwritten space so."""
    step = HEAD_BYTES
    while end:
        piece = reader.read(start := max(end - step, 0), end - start)
        if piece != bytes(len(piece)):
            return start + len(piece.rstrip(b"\0"))
        end, step = start, min(2 * step, COPY_PIECE_BYTES)
    return 0


class FileSource(Source):
    """A regular file, or the `size` bytes of it from `start` on."""

    def __init__(self, path: str, start: int = 0, size: int | None = None, name: str | None = None) -> None:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            code = errno.EISDIR if stat.S_ISDIR(status.st_mode) else errno.ESPIPE
            raise OSError(code, "Not a regular file", path)
        self.name = name or path
        self.path = path if path.startswith("/") else os.path.join(os.getcwd(), path)
        self.start = start
        self.size = status.st_size - start if size is None else size
        self.stamp = (status.st_size, status.st_mtime_ns)
        self.version = status.st_mtime_ns

    def part(self, start: int, size: int, name: str, head: bytes = b"") -> "FileSource":
        """A range of the same version of the file. Its `head` is worth keeping only for a remote source."""
        part = object.__new__(FileSource)
        vars(part).update(vars(self), start=self.start + start, size=size, name=name)
        return part

    def open(self) -> Reader:
        return _FileReader(self)


class _FileReader(Reader):
    """Looks for a change after each read, so that it never returns bytes of another version of the file."""

    source: FileSource

    def __init__(self, source: FileSource) -> None:
        self.source = source
        self._start = source.start
        self._descriptor = system.open_for_reading(source.path)

    def _require_unchanged(self) -> None:
        status = os.fstat(self._descriptor)
        if (status.st_size, status.st_mtime_ns) != self.source.stamp:
            raise MalformedError(
                f"{self.source.name}: the file has changed since it was opened; open it again"
            )

    def read(self, offset: int, size: int) -> bytes:
        try:
            return Reader.read(self, offset, size)
        finally:
            self._require_unchanged()  # A change is also the true cause of a read that fell short.

    def read_many(self, offsets: Sequence[int], sizes: Sequence[int]) -> list[bytes]:
        try:
            return [Reader.read(self, offset, size) for offset, size in zip(offsets, sizes, strict=True)]
        finally:
            self._require_unchanged()

    def copy_directly(self, file: BinaryIO, offset: int, size: int) -> bool:
        if offset < 0 or offset + size > self.source.size:
            return False
        file.flush()
        at = file.tell()
        if not system.copy_between(self._descriptor, self._start + offset, file.fileno(), at, size):
            return False
        self._require_unchanged()
        file.seek(at + size)
        return True

    def fetch(self, offset: int, size: int) -> bytes:
        return system.read_at(self._descriptor, self._start + offset, size)

    def close(self) -> None:
        os.close(self._descriptor)


class BytesSource(Source):
    """Bytes in memory."""

    def __init__(self, data: bytes, name: str = "<bytes>") -> None:
        self.data, self.name, self.size = data, name, len(data)

    def open(self) -> Reader:
        return _BytesReader(self)


class _BytesReader(Reader):
    source: BytesSource

    def fetch(self, offset: int, size: int) -> bytes:
        return self.source.data[offset : offset + size]


class StreamSource(Source):
    """A seekable binary file with no path. It must stay open; pickling it copies its content."""

    def __init__(self, file: BinaryIO, name: str) -> None:
        self.file, self.name = file, name
        self.lock = threading.Lock()
        file.seek(0, os.SEEK_END)
        self.size = file.tell()

    def open(self) -> Reader:
        return _StreamReader(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return BytesSource, (self.read(0, self.size), self.name)


class _StreamReader(Reader):
    source: StreamSource

    def fetch(self, offset: int, size: int) -> bytes:
        pieces = []
        with self.source.lock:
            self.source.file.seek(offset)
            while size and (piece := self.source.file.read(size)):
                pieces.append(piece)
                size -= len(piece)
        return b"".join(pieces)


class ChainSource(Source):
    """Sources end to end: part `i` begins at `starts[i]`."""

    def __init__(self, parts: Sequence[Source], name: str) -> None:
        self.parts, self.name = tuple(parts), name
        *self.starts, self.size = accumulate((part.size for part in parts), initial=0)
        self.remote = any(part.remote for part in parts)

    def open(self) -> Reader:
        return _ChainReader(self)


class _ChainReader(Reader):
    """Keeps one part open at a time, so a thousand parts need one descriptor."""

    source: ChainSource
    _current: Reader | None = None

    def _pieces(self, offset: int, size: int) -> Iterator[tuple[Reader, int, int]]:
        while size:
            index = bisect_right(self.source.starts, offset) - 1
            part, at = self.source.parts[index], offset - self.source.starts[index]
            if self._current is None or self._current.source is not part:
                self.close()
                self._current = part.open()
            length = min(size, part.size - at)
            yield self._current, at, length
            offset, size = offset + length, size - length

    def fetch(self, offset: int, size: int) -> bytes:
        return b"".join(reader.read(at, length) for reader, at, length in self._pieces(offset, size))

    def close(self) -> None:
        if self._current is not None:
            self._current.close()
            self._current = None


#: What a user may give for a file. `opening.as_source` makes a `Source` of it.
SourceLike = str | os.PathLike[str] | bytes | bytearray | memoryview | BinaryIO | Source
