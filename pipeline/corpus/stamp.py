"""Telling whether a file is still the one that was indexed."""

import os
import zlib
from typing import NamedTuple

from sampletables.errors import MediaError
from sampletables.source import Source, as_source

# A file up to this size is summed whole; a larger one in evenly spread pieces of the same total.
WHOLE_CHECKSUM_BYTES = 128 << 10
_PIECES = 8


class Stamp(NamedTuple):
    size_bytes: int
    mtime_ns: int
    checksum: int


def take_stamp(path: str) -> Stamp:
    status = os.stat(path)
    return Stamp(status.st_size, status.st_mtime_ns, checksum(as_source(path)))


def is_untouched(path: str, stamp: Stamp) -> bool:
    """Whether the size and the time are as indexed. Reads nothing."""
    status = os.stat(path)
    return status.st_size == stamp.size_bytes and status.st_mtime_ns == stamp.mtime_ns


def require_unchanged(path: str, stamp: Stamp, *, moved: bool) -> Stamp:
    """The new stamp of a file that was touched, or an error if it may have changed.

    Copying a corpus renews its times, so a new time is forgiven where the checksum can vouch for the file.
    It can for a small file. For a large one it covers only pieces, and counts only if the corpus `moved`.
    """
    now = take_stamp(path)
    same = (now.size_bytes, now.checksum) == (stamp.size_bytes, stamp.checksum)
    if not same or not (moved or now.size_bytes <= WHOLE_CHECKSUM_BYTES):
        raise changed(path)
    return now


def changed(path: str) -> MediaError:
    return MediaError(f'{path}: has changed since it was indexed; scan it again, or run "sampletables index"')


def checksum(source: Source) -> int:
    piece = WHOLE_CHECKSUM_BYTES // _PIECES
    with source.open() as reader:
        if source.size <= WHOLE_CHECKSUM_BYTES:
            return zlib.crc32(reader.read(0, source.size))
        offsets = [(source.size - piece) * number // (_PIECES - 1) for number in range(_PIECES)]
        return zlib.crc32(b"".join(reader.read_many(offsets, [piece] * _PIECES)))
