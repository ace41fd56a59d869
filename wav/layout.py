"""Find a file's chunks and how far its audio really reaches, whatever the sizes claim."""

import re
import struct
from dataclasses import dataclass, field
from typing import NamedTuple

from sampletables.errors import MalformedError, Problem
from sampletables.wav.chunks import KNOWN_IDS, Chunk, ChunkFile

# Real files have dozens. The bound keeps a file of nothing but headers from taking minutes.
MAX_CHUNKS = 50_000
# What programs write as the size of `data` when they cannot seek back: all ones, or about 2 GiB.
_OPEN_ENDED = (range(2**31 - 2**17, 2**31 + 1), range(2**32 - 2**7, 2**32), range(2**63 - 2**7, 2**64))
# Bytes after the audio that are not more audio: a scrap, zeros that fill a sector, or a tagger's block.
_SCRAP_BYTES = 32
_FILL_BYTES = 4096
TAG_SIGNATURES = (b"TAG", b"ID3", b"APETAGEX")
_TAIL_SEARCH_BYTES = 1 << 16
_TAIL_SEARCH_TRIES = 16
_ANY_KNOWN_ID = re.compile("|".join(sorted(KNOWN_IDS)).encode())
_BOOKMARK_SIGNATURE = b"sampletables append bookmark 1"
_BOOKMARK = struct.Struct("<32sQQQQ")
#: A bookmark starts at a multiple of its size. It then lies in one page, so a kill cannot cut it short.
BOOKMARK_BYTES = _BOOKMARK.size


@dataclass
class Layout:
    """`chunks` are in file order. `data` is among them, with the size that its audio really has."""

    chunks: list[Chunk] = field(default_factory=list)
    data: Chunk | None = None
    problems: list[Problem] = field(default_factory=list)
    #: Whether the header's size of `data` was used, so that its `fact` should agree with it.
    sized: bool = True
    #: Bytes that belong to no chunk: audio that a stale header leaves out, and anything else at the end.
    unclaimed: range = range(0)
    trailer: range = range(0)
    #: Where the walk went on after the audio.
    tail_start: int = 0
    #: The header at which the walk stopped, if its chunk runs past the end.
    cut: Chunk | None = None

    def report(self, code: str, place: str, message: str, repairable: bool = True) -> None:
        self.problems.append(Problem(code, place, message, repairable))


class Tail(NamedTuple):
    """Where the chunks after the audio start and end, and where the other bytes after those end."""

    start: int
    chunks_end: int
    end: int


class Bookmark(NamedTuple):
    """The record that ends a file while an append moves its tail.

    New audio goes where the tail was, and no single write can both move the tail and change the sizes. Until
    both are done, the bookmark says how much audio there is and where a whole copy of the tail lies.
    """

    audio_bytes: int
    tail: Tail

    def pack(self) -> bytes:
        return _BOOKMARK.pack(_BOOKMARK_SIGNATURE, self.audio_bytes, *self.tail)


def find_layout(file: ChunkFile) -> Layout:
    """Walk as far as the file allows. Only a file with too many chunks raises."""
    layout = Layout()
    offset = file.form.first_chunk
    for _ in range(MAX_CHUNKS):
        chunk = file.chunk_at(offset) if offset < file.size else None
        if chunk is not None and chunk.id == "data" and layout.data is None:
            offset = layout.tail_start = _add_data(file, layout, chunk)
        elif chunk is not None and chunk.end <= file.size and (layout.data is None or _is_real(file, chunk)):
            if chunk.id != "\0\0\0\0":
                layout.chunks.append(chunk)
            offset = file.offset_after(chunk)
        else:
            _finish(file, layout, offset, chunk)
            return layout
    raise MalformedError(f"{file.name}: there are more than {MAX_CHUNKS:,} chunks; the file is damaged")


def _is_real(file: ChunkFile, chunk: Chunk) -> bool:
    return chunk.is_named and (chunk.end <= file.stated_end or file.starts_chunks(chunk.offset))


def _finish(file: ChunkFile, layout: Layout, offset: int, chunk: Chunk | None) -> None:
    """Account for the bytes from `offset` on, which are no whole chunk."""
    if offset >= file.size:
        return
    if chunk is not None and (layout.data is None or file.starts_chunks(offset)):
        layout.cut = chunk
        there = file.size - chunk.body
        layout.report("truncated", chunk.id, f"the file ends after {there} of the chunk's {chunk.size} bytes")
    elif chunk is None and file.stated_end > file.size and file.read(offset, 1).isalpha():
        layout.report("truncated", file.form.name, f"the file ends inside the chunk header at byte {offset}")
    else:
        layout.trailer = range(offset, file.size)


def _add_data(file: ChunkFile, layout: Layout, stated: Chunk) -> int:
    """Record `data` with its true size, and return where the walk goes on."""
    if stated.size and stated.end == file.size:
        data = stated
    elif bookmark := _find_bookmark(file, stated):
        return _add_bookmarked_data(file, layout, stated, bookmark)
    else:
        data = _measure_data(file, layout, stated)
    layout.chunks.append(data)
    layout.data, layout.sized = data, data.size == stated.size and not layout.unclaimed
    if layout.unclaimed:
        return layout.unclaimed.stop
    return file.size if data.end >= file.size else file.offset_after(data)


def _add_bookmarked_data(file: ChunkFile, layout: Layout, stated: Chunk, bookmark: Bookmark) -> int:
    """Take the file as it was before the append that was killed. It then ends where its tail does."""
    layout.data, layout.sized = stated._replace(size=bookmark.audio_bytes), False
    layout.chunks.append(layout.data)
    layout.report("interrupted-append", "data", "an append stopped while it moved what follows the audio")
    file.stated_end, file.size = bookmark.tail.chunks_end, bookmark.tail.end
    return bookmark.tail.start


def _measure_data(file: ChunkFile, layout: Layout, stated: Chunk) -> Chunk:
    there = file.size - stated.body
    if stated.size <= there and _audio_ends_with(file, stated):
        return stated
    wrapped = stated._replace(size=there - (there - stated.size) % 2**32)
    if file.form.size_bytes == 4 and wrapped.size > stated.size and _audio_ends_with(file, wrapped):
        layout.report(
            "wrapped-size", "data", f"the size has wrapped at 4 GiB; there are {wrapped.size} bytes"
        )
        return wrapped
    open_ended = any(stated.size in sizes for sizes in _OPEN_ENDED)
    if stated.size > there and not open_ended and file.stated_end != file.size:
        layout.report("truncated", "data", f"the file ends after {there} of {stated.size} bytes of audio")
        return stated
    found = stated._replace(size=_end_of_audio(file, stated) - stated.body)
    if open_ended:
        return found
    if not stated.size:
        layout.report("unfinished", "data", f"the size was never written; {found.size} bytes of audio follow")
    elif stated.size > there:
        layout.report(
            "wrong-data-size", "data", f"the size is {stated.size}, but there are {found.size} bytes"
        )
    elif found.size <= stated.size:
        layout.report("wrong-data-size", "data", f"the size of {stated.size} runs into the next chunk")
    else:
        layout.unclaimed = range(stated.end, found.end)
        layout.report(
            "stale-header",
            "data",
            f"{len(layout.unclaimed)} bytes of audio follow the {stated.size} it claims",
        )
        return stated
    return found


def _audio_ends_with(file: ChunkFile, data: Chunk) -> bool:
    """Whether what follows `data` is nothing, chunks or a trailer: anything but more audio."""
    after = file.offset_after(data)
    left = file.size - after
    if left <= 0 or file.starts_chunks(after):
        return True
    rest = file.read(after, _FILL_BYTES)
    if rest.startswith(TAG_SIGNATURES):
        return True
    return data.size > 0 and (left < _SCRAP_BYTES or (left <= _FILL_BYTES and not any(rest)))


def _end_of_audio(file: ChunkFile, data: Chunk) -> int:
    """The file's end, or the start of well-known chunks that lead exactly to it."""
    start = max(data.body, file.size - _TAIL_SEARCH_BYTES)
    matches = _ANY_KNOWN_ID.finditer(file.read(start, _TAIL_SEARCH_BYTES))
    for _, match in zip(range(_TAIL_SEARCH_TRIES), matches, strict=False):
        offset = start + match.start()
        while (chunk := file.chunk_at(offset)) and chunk.is_named and chunk.end <= file.size:
            offset = file.offset_after(chunk)
            if offset >= file.size:
                return start + match.start()
    return file.size


def _find_bookmark(file: ChunkFile, data: Chunk) -> Bookmark | None:
    """The bookmark that a killed append left, if there is one."""
    offset = file.size - BOOKMARK_BYTES
    if offset % BOOKMARK_BYTES or offset < data.body:
        return None
    signature, audio_bytes, *places = _BOOKMARK.unpack(file.read(offset, BOOKMARK_BYTES))
    tail = Tail(*places)
    is_in_order = data.body + audio_bytes <= tail.start <= tail.end <= offset
    return (
        Bookmark(audio_bytes, tail)
        if signature.rstrip(b"\0") == _BOOKMARK_SIGNATURE and is_in_order
        else None
    )
