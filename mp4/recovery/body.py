"""Finding the media in a file whose box sizes were never finished, and reading it through a moving window."""

import re
from typing import NamedTuple

from sampletables.mp4.boxes import TYPE, read_header
from sampletables.source import Reader, start_of_zeros

_WINDOW_BYTES, _PIECE_BYTES = 8 << 20, 64 << 10
# A search overlaps the one before by more than any pattern's length.
_OVERLAP_BYTES = 16
# Only one of these after `mdat` shows that its size was ever finished.
_AFTER_MDAT = (b"moov", b"mdat", b"free", b"skip", b"wide", b"uuid", b"moof", b"meta", b"udta")
# QuickTime leaves room for a 64-bit size, also inside `mdat`.
_INNER_HEADER = b"\0\0\0\x08wide"


class Span(NamedTuple):
    start: int
    stop: int
    #: Whether the device finished it, so that all its bytes are media.
    is_finished: bool


def media_spans(reader: Reader) -> list[Span]:
    """The body of each `mdat`. A file whose first boxes are lost too is media from end to end."""
    spans, at, end = [], 0, reader.source.size
    while end - at >= 16:
        kind, header, size = read_header(reader.read(at, 16), 0, end - at)
        if kind == b"mdat":
            is_stated = any(reader.read(at, 4)) and header <= size <= end - at
            after = reader.read(at + size, min(8, end - at - size)) if is_stated else b""
            is_finished = is_stated and (not after or after[4:] in _AFTER_MDAT)
            start, stop = at + header, at + size if is_finished else end
            inner = reader.read(start, min(16, stop - start))
            spans.append(
                Span(start + 16 * (inner[:8] == _INNER_HEADER and inner[12:] == b"mdat"), stop, is_finished)
            )
            size = stop - at
        elif not TYPE.match(kind) or size < header:
            break
        at += size
    return spans or [Span(0, end, False)]


class Window:
    """The bytes of one span. It keeps the few megabytes that the walk comes to next."""

    def __init__(self, reader: Reader, span: Span) -> None:
        self._reader, self._start, self._data = reader, 0, b""
        #: Where the media stops. No picture or AAC frame needs the zeros of space that was never written.
        self.stop = span.stop if span.is_finished else max(start_of_zeros(reader, span.stop), span.start)

    def _has(self, at: int, stop: int) -> bool:
        return self._start <= at and stop <= self._start + len(self._data)

    def move_to(self, at: int) -> None:
        """Say that the walk has come here. Only this moves the window, so a look far ahead costs little."""
        if not self._has(at, min(at + _WINDOW_BYTES // 4, self.stop)):
            self._start, self._data = at, self._reader.read(at, min(_WINDOW_BYTES, self.stop - at))

    def read(self, at: int, size: int) -> bytes:
        """Fewer bytes where the span stops."""
        at, stop = min(at, self.stop), min(at + size, self.stop)
        if self._has(at, stop):
            return self._data[at - self._start : stop - self._start]
        return self._reader.read(at, stop - at)

    def holds(self, text: bytes, at: int, stop: int) -> bool:
        if self._has(at, stop):
            return self._data.find(text, at - self._start, stop - self._start) >= 0
        pieces = (
            self.read(start, min(_PIECE_BYTES + len(text), stop - start))
            for start in range(at, stop, _PIECE_BYTES)
        )
        return any(text in piece for piece in pieces)

    def search(self, pattern: re.Pattern[bytes], at: int) -> int:
        """Where the pattern next matches, or else where the span stops."""
        while at < self.stop:
            self.move_to(at)
            end = self._start + len(self._data)
            sure = end if end == self.stop else end - _OVERLAP_BYTES
            found = pattern.search(self._data, at - self._start)
            if found and self._start + found.start() < sure:
                return self._start + found.start()
            at = sure
        return self.stop
