"""List a file's chunks, for `sampletables boxes`."""

from collections.abc import Iterator

from sampletables.limits import Limits
from sampletables.source import Reader
from sampletables.wav.chunks import Chunk, ChunkFile
from sampletables.wav.layout import find_layout


def list_chunks(reader: Reader, limits: Limits) -> Iterator[tuple[int, str, int, int]]:
    """Yield (depth, id, offset, size), as far as a damaged file allows.

    As with a box, the offset is the header's and the size includes it.
    """
    file = ChunkFile(reader)
    layout = find_layout(file)
    yield 0, file.form.name, 0, file.size
    for chunk in layout.chunks:
        yield from _with_children(file, chunk, 1, limits)
    if layout.cut is not None and layout.cut.is_named:
        yield 1, layout.cut.id, layout.cut.offset, layout.cut.end - layout.cut.offset


def _with_children(
    file: ChunkFile, chunk: Chunk, depth: int, limits: Limits
) -> Iterator[tuple[int, str, int, int]]:
    limits.check("nesting", depth, f"{file.name}: the chunk at byte {chunk.offset}")
    yield depth, chunk.id, chunk.offset, chunk.end - chunk.offset
    if chunk.id not in ("LIST", "list"):
        return
    offset = chunk.body + file.form.id_bytes
    while (child := file.chunk_at(offset)) and child.is_named and child.end <= chunk.end:
        yield from _with_children(file, child, depth + 1, limits)
        offset = file.offset_after(child)
