"""Find the frames of MP3 or MP2 audio. A WAV file has no table of them, so the headers are walked."""

import re
from array import array
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from sampletables.bitstream.mpeg_audio import FrameHeader, read_frame_header
from sampletables.limits import Limits
from sampletables.rows import Ints
from sampletables.wav.chunks import ChunkFile

_PIECE_BYTES = 1 << 20
# More than the longest frame and the header after it.
_LOOKAHEAD_BYTES = 4096
# The search gives up after this many false starts, so that noise cannot take minutes.
_FALSE_STARTS = 100_000
_SYNC = re.compile(rb"\xff[\xe2-\xe5\xf2-\xf5\xfa-\xfd][\x10-\xef]")
_header_of = lru_cache(maxsize=1024)(read_frame_header)


class MpegFrames(NamedTuple):
    first: FrameHeader
    offsets: Ints
    sizes: Ints
    #: Bytes between frames that are neither a frame nor zeros, and frames that are unlike the first.
    stray_bytes: int


def find_frames(file: ChunkFile, start: int, stop: int, limits: Limits) -> MpegFrames | None:
    """The whole frames in a range of the file; None if there are none."""
    scan = _Scan()
    stop = min(stop, file.size)
    while start < stop and scan.false_starts < _FALSE_STARTS:
        piece = file.read(start, min(_PIECE_BYTES + _LOOKAHEAD_BYTES, stop - start))
        start += scan.walk(piece, start, len(piece) if start + len(piece) == stop else _PIECE_BYTES)
        limits.check("table_rows", len(scan.sizes), f"{file.name}: the frames of its data chunk")
    if scan.first is None:
        return None
    stray_bytes = scan.stray_bytes + max(stop - start, 0)
    return MpegFrames(
        scan.first, np.array(scan.offsets, np.int64), np.array(scan.sizes, np.int64), stray_bytes
    )


class _Scan:
    def __init__(self) -> None:
        self.first: FrameHeader | None = None
        self.offsets, self.sizes = array("q"), array("q")
        self.false_starts = self.stray_bytes = 0
        self._skipped_bytes = 0
        self._in_step = False

    def walk(self, piece: bytes, piece_offset: int, stop: int) -> int:
        """Take the frames that start before `stop`, and return where to go on."""
        at = 0
        while at < stop and self.false_starts < _FALSE_STARTS:
            header = _header_of(piece[at : at + 4])
            if header is not None and self._accepts(header, piece, at):
                if self.first is not None:  # What comes before the first frame is a tag.
                    self.stray_bytes += self._skipped_bytes
                self.first, self._in_step, self._skipped_bytes = self.first or header, True, 0
                self.offsets.append(piece_offset + at)
                self.sizes.append(header.size_bytes)
                at += header.size_bytes
                continue
            if header is not None and self.first is not None and _is_followed(header, piece, at):
                self.stray_bytes += header.size_bytes
            match = _SYNC.search(piece, at + 1)
            resume = min(match.start(), stop) if match else stop
            self._skipped_bytes += resume - at - piece.count(0, at, resume)
            self.false_starts += 1
            self._in_step, at = False, resume
        return at

    def _accepts(self, header: FrameHeader, piece: bytes, at: int) -> bool:
        if not 0 < header.size_bytes <= len(piece) - at or header[:3] != (self.first or header)[:3]:
            return False
        if self.first is None and self._skipped_bytes and at + header.size_bytes + 8 > len(piece):
            return False  # One header at the end of other bytes is chance.
        return self._in_step or _is_followed(header, piece, at)


def _is_followed(header: FrameHeader, piece: bytes, at: int) -> bool:
    """Whether the frame at `at` ends the audio or leads to another like it, perhaps over zeros."""
    after = piece[at + header.size_bytes : at + header.size_bytes + 8].lstrip(b"\0")
    following = _header_of(after[:4])
    whole = 0 < header.size_bytes <= len(piece) - at
    return whole and (not after or (following is not None and following[:3] == header[:3]))
