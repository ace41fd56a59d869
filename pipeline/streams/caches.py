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
from sampletables.pipeline.corpus.stamp import Stamp, is_untouched, require_unchanged
from sampletables.pipeline.decode.frames import FrameReader

_HEADER_BYTES = 64 << 20
_BYTES_PER_HEADER, _BYTES_PER_TABLE_ROW = 16 << 10, 128
_FORGIVEN_FILES = 1 << 16
_SEQUENCE_BYTES = 256 << 20
# A sequence gives way only when unused for this long. Evicting sooner would, on a corpus larger than the
# cache, compute a whole item for every frame.
_STALE_AFTER_LOOKUPS = 1 << 16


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
        self._forgiven: dict[tuple[str, Stamp], Stamp] = {}

    def check(self, file: File) -> Stamp:
        """Raise if the file has changed; otherwise give its stamp as it is now."""
        stamp = self._forgiven.get((file.path, file.stamp), file.stamp)
        if not is_untouched(file.path, stamp):
            if len(self._forgiven) >= _FORGIVEN_FILES:
                self._forgiven.clear()
            stamp = require_unchanged(file.path, file.stamp, moved=file.moved)
            self._forgiven[file.path, file.stamp] = stamp
        return stamp

    def media(self, file: File) -> Media:
        if file.media is not None:
            return file.media
        stamp = self.check(file)
        with self._lock:
            if (entry := self._opened.get(file.path)) and entry[1] == stamp:
                self._opened.move_to_end(file.path)
                return entry[0]
        media = open_media(file.path, limits=self.limits)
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
    """Whole transformed items, for packings that come back to an item for each of its frames."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._arrays: OrderedDict[Hashable, tuple[NDArray[Any], int]] = OrderedDict()
        self._bytes = self._lookups = 0

    def get(self, key: Hashable) -> NDArray[Any] | None:
        with self._lock:
            self._lookups += 1
            if entry := self._arrays.pop(key, None):
                self._arrays[key] = entry[0], self._lookups
            return entry[0] if entry else None

    def has_room(self, size_bytes: int) -> bool:
        with self._lock:
            self._evict(size_bytes, self._lookups - _STALE_AFTER_LOOKUPS)
            return self._bytes + size_bytes <= _SEQUENCE_BYTES

    def put(self, key: Hashable, array: NDArray[Any]) -> None:
        with self._lock:
            self._drop(key)
            self._evict(array.nbytes, self._lookups + 1)
            self._arrays[key] = array, self._lookups
            self._bytes += array.nbytes

    def discard(self, key: Hashable) -> None:
        with self._lock:
            self._drop(key)

    def _drop(self, key: Hashable) -> None:
        if entry := self._arrays.pop(key, None):
            self._bytes -= entry[0].nbytes

    def _evict(self, needed_bytes: int, used_before: int) -> None:
        while self._arrays and self._bytes + needed_bytes > _SEQUENCE_BYTES:
            key, (_, used) = next(iter(self._arrays.items()))
            if used >= used_before:
                return
            self._drop(key)
