"""What is kept from one step to the next, each within a bound: headers, open codecs and whole sequences."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from numpy.typing import NDArray

from sampletables.limits import Limits
from sampletables.media import Media
from sampletables.opening import open as open_media
from sampletables.pipeline.corpus.stamp import Stamp, Stamps, indexed_source
from sampletables.pipeline.decode.frames import FrameReader
from sampletables.source import Source

_HEADER_BYTES = 64 << 20
_BYTES_PER_HEADER, _BYTES_PER_TABLE_ROW = 16 << 10, 128
SEQUENCE_BYTES = 256 << 20


class File(NamedTuple):
    """An item's file as it was indexed. `media` is set for an unwritten edit."""

    path: str
    stamp: Stamp
    moved: bool
    media: Media | None


class Files:
    """Opens files, noticing any that changed, and keeps the tables of those used last."""

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self._lock = threading.Lock()
        self._opened: OrderedDict[str, tuple[Media, Stamp, int]] = OrderedDict()
        self._bytes = 0
        self._stamps = Stamps()

    def check(self, file: File) -> Stamp:
        """Raise if the file has changed; otherwise give its stamp as it is now."""
        return self._stamps.check(file.path, file.stamp, moved=file.moved)

    def source(self, file: File) -> Source:
        return indexed_source(file.path, self.check(file))

    def media(self, file: File) -> Media:
        if file.media is not None:
            return file.media
        stamp = self.check(file)
        with self._lock:
            if (entry := self._opened.get(file.path)) and entry[1] == stamp:
                self._opened.move_to_end(file.path)
                return entry[0]
        media = open_media(indexed_source(file.path, stamp), limits=self.limits)
        size = _BYTES_PER_HEADER + _BYTES_PER_TABLE_ROW * sum(len(t.table.rows.sizes) for t in media.tracks)
        with self._lock:
            self._bytes += size - (self._opened.pop(file.path)[2] if file.path in self._opened else 0)
            self._opened[file.path] = media, stamp, size
            while self._bytes > _HEADER_BYTES and len(self._opened) > 1:
                self._bytes -= self._opened.popitem(last=False)[1][2]
        return media


class Codecs:
    """The frame reader of each run that a later row continues. A run is read by one thread at a time."""

    def __init__(self) -> None:
        self._readers: dict[Hashable, tuple[str, FrameReader]] = {}

    @contextmanager
    def reader(
        self, run: Hashable, path: str, make: Callable[[], FrameReader], *, keep: bool
    ) -> Iterator[FrameReader]:
        kept = self._readers.pop(run, None)
        reader = kept[1] if kept and kept[0] == path else make()
        yield reader
        if keep:
            self._readers[run] = path, reader


class Sequences:
    """The whole transformed items used last, for packings that come back to an item for each piece."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._arrays: OrderedDict[Hashable, NDArray[Any]] = OrderedDict()
        self._bytes = 0

    def get(self, key: Hashable) -> NDArray[Any] | None:
        with self._lock:
            if key in self._arrays:
                self._arrays.move_to_end(key)
            return self._arrays.get(key)

    def put(self, key: Hashable, array: NDArray[Any]) -> None:
        with self._lock:
            if key not in self._arrays:
                self._arrays[key] = array
                self._bytes += array.nbytes
            while self._bytes > SEQUENCE_BYTES and len(self._arrays) > 1:
                self._bytes -= self._arrays.popitem(last=False)[1].nbytes

    def discard(self, key: Hashable) -> None:
        with self._lock:
            if key in self._arrays:
                self._bytes -= self._arrays.pop(key).nbytes
