"""Open a WAV file: its one track, its metadata chunks and what is wrong with it."""

from collections.abc import Iterator

from sampletables.errors import MalformedError, Problem, UnsupportedError, printable
from sampletables.limits import Limits
from sampletables.media import Media, Metadata
from sampletables.source import Reader, Source
from sampletables.wav.audio import read_track
from sampletables.wav.chunks import Chunk, ChunkFile
from sampletables.wav.container import Container, MetadataChunk, Position, StaleAudio
from sampletables.wav.fmt import describe, parse_fmt
from sampletables.wav.forms import ALL_ONES_32, form_of
from sampletables.wav.layout import Layout, find_layout

# The fixed fields, and the most that their 16-bit length can add.
_MAX_FMT_BYTES = 18 + 2**16
# A size past this is no file's, and would overflow the table's arithmetic.
_MAX_DATA_BYTES = 2**56


def looks_like_wav(head: bytes) -> bool:
    return form_of(head) is not None


def read_wav(reader: Reader, head: bytes, limits: Limits) -> Media:
    file = ChunkFile(reader, head)
    return media_of(file, find_layout(file), limits)


def media_of(file: ChunkFile, layout: Layout, limits: Limits) -> Media:
    source, form = file.reader.source, file.form
    own, metadata = _sort_chunks(source, layout)
    if "fmt " not in own or layout.data is None:
        raise _missing(file, layout, "data" if "fmt " in own else "fmt")
    if layout.data.size > _MAX_DATA_BYTES:
        raise MalformedError(f"{file.name}: the data chunk claims {layout.data.size} bytes")
    body = file.read(own["fmt "].body, min(own["fmt "].size, _MAX_FMT_BYTES))
    fmt = parse_fmt(body, form, file.name)
    entry = describe(fmt, body, form, file.name)
    fact = _read_fact(file, own.get("fact"))
    # A writer that never finished the size of `data` did not finish `fact` either.
    track, found = read_track(file, layout.data, fmt, entry, fact if layout.sized or fact else None, limits)
    problems = layout.problems + [problem for problem in found if layout.sized or problem.place != "fact"]
    if entry.is_pcm and fmt.block_align != entry.block_bytes:
        message = f"it gives {fmt.block_align} bytes a frame, but {entry.codec} takes {entry.block_bytes}"
        problems.append(Problem("wrong-block-align", "fmt", message, True))
    if any(chunk.id == "data" and chunk.size for chunk in metadata):
        problems.append(Problem("second-data-chunk", "data", "there are several, and only the first is read"))
    container = Container(
        form, fact, _stale_audio(source, layout.data, layout.unclaimed), _trailer(source, layout.trailer)
    )
    return Media(
        (track,),
        name=file.name,
        format="wav",
        problems=tuple(problems),
        metadata=metadata,
        container=container,
    )


def _sort_chunks(source: Source, layout: Layout) -> tuple[dict[str, Chunk], tuple[Metadata, ...]]:
    """The chunks that describe the audio, which a writer makes anew, and the rest."""
    own: dict[str, Chunk] = {}
    metadata = []
    position = Position.BEFORE_FMT
    for chunk in layout.chunks:
        if chunk is layout.data:
            position = Position.AFTER_DATA
        elif chunk.id in ("fmt ", "fact", "ds64"):
            own.setdefault(chunk.id, chunk)
            if chunk.id == "fmt " and position is Position.BEFORE_FMT:
                position = Position.BEFORE_DATA
        else:
            metadata.append(MetadataChunk(chunk.id, source, chunk.body, chunk.size, position, chunk.guid))
    return own, tuple(metadata)


def _read_fact(file: ChunkFile, chunk: Chunk | None) -> int | None:
    if chunk is None or chunk.size < 4:
        return None
    width = min(chunk.size, file.form.size_bytes)
    count = int.from_bytes(file.read(chunk.body, width), file.form.byteorder)
    return file.long_count if count == ALL_ONES_32 else count


def _stale_audio(source: Source, data: Chunk, unclaimed: range) -> StaleAudio | None:
    return StaleAudio("data", source, data.body, data.size + len(unclaimed), data.size) if unclaimed else None


def _trailer(source: Source, place: range) -> Metadata | None:
    return Metadata("", source, place.start, len(place)) if place else None


def _missing(file: ChunkFile, layout: Layout, id: str) -> MalformedError | UnsupportedError:
    if any(chunk.id == "LIST" and file.read(chunk.body, 4) == b"wavl" for chunk in layout.chunks):
        return UnsupportedError(f"{file.name}: the audio is in a wave list (wavl), which is not supported")
    if layout.cut is not None:
        return MalformedError(
            f"{file.name}: the file is cut short or damaged inside its header: "
            f'"{printable(layout.cut.id)}" at byte {layout.cut.offset} runs past the end'
        )
    if file.stated_end > file.size:
        return MalformedError(f"{file.name}: the file is cut short inside its header: there is no {id} chunk")
    return MalformedError(f"{file.name}: there is no {id} chunk")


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
