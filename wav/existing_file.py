"""Pick up an existing WAV file where its audio ends, also one that a killed recorder left."""

from dataclasses import replace
from typing import BinaryIO, NamedTuple

from sampletables.codecs import SCALED_FLOATS
from sampletables.description import Description
from sampletables.errors import UnsupportedError
from sampletables.limits import DEFAULT_LIMITS
from sampletables.media import Media
from sampletables.source import BytesSource, FileSource, Source, StreamSource
from sampletables.wav.chunks import Chunk, ChunkFile
from sampletables.wav.container import MetadataChunk, Position, kept_trailer
from sampletables.wav.edits import repair
from sampletables.wav.encodings import ENCODINGS, Encoding
from sampletables.wav.fmt import PCM, parse_fmt
from sampletables.wav.forms import DS64, RIFF
from sampletables.wav.growing_file import GrowingFile
from sampletables.wav.layout import Layout, Tail, find_layout
from sampletables.wav.metadata import SUMMARY_IDS
from sampletables.wav.reader import media_of
from sampletables.wav.writer import write

_ENCODER_BLOCK_BYTES = [2**power for power in range(5, 14)]


class Existing(NamedTuple):
    """What was found in a file. Nothing has been written to it yet."""

    output: GrowingFile
    entry: Description
    encoding: str
    #: The bytes of a last block that is not full.
    open_block: bytes
    #: Chunks before the audio that more audio makes false.
    summaries: list[Chunk]


def examine(file: BinaryIO, name: str) -> Existing:
    source = StreamSource(file, name)
    chunks, layout, media = _read(source)
    if blocking := [p for p in media.problems if not p.repairable or p.code == "wrong-block-align"]:
        raise UnsupportedError(f'{name}: cannot append: {blocking[0]}; try "sampletables repair"')
    track = repair(media).tracks[0]
    entry, encoding = track.description, _encoding_of(media)
    assert layout.data is not None
    before = [chunk for chunk in layout.chunks if chunk.offset < layout.data.offset]
    fact = next((c for c in before if c.id == "fact" and c.size >= chunks.form.size_bytes), None)
    later_chunks = _later_chunks(chunks, layout.chunks[len(before) + 1 :])
    trailer = kept_trailer(media.container, bool(later_chunks))
    output = GrowingFile(
        file=file,
        form=chunks.form,
        audio_offset=layout.data.body,
        audio_bytes=track.table.total_bytes,
        num_samples=track.num_samples,
        ds64_bytes=_room_for_ds64(chunks, layout.chunks[0]),
        fact_offset=None if fact is None else fact.body,
        fact_follows=fact is None and ENCODINGS[encoding].tag != PCM,
        later_chunks=later_chunks,
        trailer=trailer.data if trailer else b"",
        tail=Tail(min(layout.tail_start, chunks.size), min(chunks.stated_end, chunks.size), chunks.size),
        reach=source.size,
    )
    open_block = b""
    if track.num_samples % entry.block_samples:
        start, stop = track.table.byte_range(len(track.table) - 1)
        open_block = chunks.read(start, stop - start)
    return Existing(output, entry, encoding, open_block, [c for c in before if c.id in SUMMARY_IDS])


def make_room_for_ds64(path: str) -> None:
    """Rewrite a file, whole or not at all, with a first chunk that can become `ds64`."""
    _, _, media = _read(FileSource(path))
    room = MetadataChunk("JUNK", BytesSource(bytes(DS64.size)), 0, DS64.size, Position.BEFORE_FMT)
    write(path, replace(media, metadata=(room, *media.metadata)))


def _read(source: Source) -> tuple[ChunkFile, Layout, Media]:
    with source.open() as reader:
        chunks = ChunkFile(reader)
        layout = find_layout(chunks)
        return chunks, layout, media_of(chunks, layout, DEFAULT_LIMITS)


def _encoding_of(media: Media) -> str:
    entry = media.tracks[0].description
    fmt = parse_fmt(entry.raw, media.container.form, media.name)
    bits = 8 * entry.block_bytes // entry.num_channels if entry.is_pcm else fmt.stored_bits
    encoding = next((name for name, known in ENCODINGS.items() if known == Encoding(fmt.tag, bits)), None)
    if encoding is None or entry.codec in SCALED_FLOATS or (entry.codec, bits) == ("pcm_s24le", 32):
        raise UnsupportedError(
            f"{media.name}: cannot append to {entry.codec} in {bits} bits; we write {', '.join(ENCODINGS)}"
        )
    if not entry.is_pcm and (entry.num_channels > 2 or entry.block_bytes not in _ENCODER_BLOCK_BYTES):
        raise UnsupportedError(
            f"{media.name}: cannot append to {entry.num_channels} channels of {entry.codec} in blocks of "
            f"{entry.block_bytes} bytes; the encoder takes 1 or 2, and a power of two from 32 to 8192"
        )
    return encoding


def _room_for_ds64(chunks: ChunkFile, first: Chunk) -> int:
    form = chunks.form
    if form.has_ds64 and (first.id != "ds64" or first.size < DS64.size):
        raise UnsupportedError(
            f'{chunks.name}: cannot append: its ds64 chunk is missing; try "sampletables rewrite"'
        )
    usable = form.has_ds64 or (form == RIFF and first.id == "JUNK" and first.size >= DS64.size)
    return first.size if usable else 0


def _later_chunks(chunks: ChunkFile, later: list[Chunk]) -> bytes:
    form = chunks.form
    return b"".join(
        form.header(chunk.id, chunk.size, chunk.guid)
        + chunks.read(chunk.body, chunk.size)
        + form.padding(chunk.size)
        for chunk in later
        if chunk.id not in ("fact", *SUMMARY_IDS)
    )
