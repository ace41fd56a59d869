"""The record that ends a file while an append moves its tail: whatever follows the audio.

New audio goes where the tail was, and no single write can both move the tail and change the sizes. Until both
are done, the bookmark says how much audio there is and where a whole copy of the tail lies.
"""

import struct
from typing import NamedTuple

from sampletables.wav.chunks import Chunk, ChunkFile

_SIGNATURE = b"sampletables append bookmark 1"
_RECORD = struct.Struct("<32sQQQQ")
#: A bookmark starts at a multiple of its size. It then lies in one page, so a kill cannot cut it short.
BOOKMARK_BYTES = _RECORD.size


class Tail(NamedTuple):
    """Where the chunks after the audio start and end, and where the other bytes after those end."""

    start: int
    chunks_end: int
    end: int


class Bookmark(NamedTuple):
    audio_bytes: int
    tail: Tail

    def pack(self) -> bytes:
        return _RECORD.pack(_SIGNATURE, self.audio_bytes, *self.tail)


def find_bookmark(file: ChunkFile, data: Chunk) -> Bookmark | None:
    """The bookmark that a killed append left, if there is one."""
    offset = file.size - BOOKMARK_BYTES
    if offset % BOOKMARK_BYTES or offset < data.body:
        return None
    signature, audio_bytes, *places = _RECORD.unpack(file.read(offset, BOOKMARK_BYTES))
    tail = Tail(*places)
    is_in_order = data.body + audio_bytes <= tail.start <= tail.end <= offset
    return Bookmark(audio_bytes, tail) if signature.rstrip(b"\0") == _SIGNATURE and is_in_order else None
