"""Writing a `Media` as an MP4 file."""

from collections.abc import Sequence
from fractions import Fraction
from typing import BinaryIO

from sampletables.atomic import StrPath, atomic_output
from sampletables.media import Media, Metadata
from sampletables.mp4.boxes import box, box_header
from sampletables.mp4.copying import Progress, copy_ranges
from sampletables.mp4.edits.tails import without_hidden_tails
from sampletables.mp4.flat_layout import lay_out_flat
from sampletables.mp4.fragment_layout import lay_out_fragments
from sampletables.mp4.kept import movie_boxes
from sampletables.mp4.storable import storable
from sampletables.mp4.top_level import TRAILER
from sampletables.source import BytesSource
from sampletables.timeline import Seconds, as_seconds


def write(
    dst: StrPath,
    media: Media,
    *,
    fragment_seconds: Seconds | None = None,
    interleave_seconds: Seconds | None = None,
    force_co64: bool = False,
    overwrite: bool = True,
    progress: Progress | None = None,
) -> None:
    """Store `media` with `moov` first, copying its samples byte for byte. `dst` appears whole or not at all.

    `fragment_seconds` starts a fragment at the first keyframe after each multiple of it.
    `interleave_seconds` sets the length of a chunk; by default one file's samples keep their order.
    `progress` is called with the bytes done and the total.
    """
    fragment, period = (
        _positive("fragment_seconds", fragment_seconds),
        _positive("interleave_seconds", interleave_seconds),
    )
    if fragment and (period or force_co64):
        raise ValueError(
            "a fragmented file has no chunks, so neither an interleave period nor co64 applies to it"
        )
    media = storable(media)
    kept = movie_boxes(media)
    leading, trailing = media.metadata[: kept.leading_metadata], media.metadata[kept.leading_metadata :]
    brands = kept.ftyp
    if fragment and brands[:4] != b"qt  " and b"iso6" not in brands:
        brands = (brands or b"iso6\0\0\0\0") + b"iso6"
    ftyp = box(b"ftyp", brands) if brands else b""
    sources = [track.source for track in media.tracks]
    if fragment:
        headers, ranges = lay_out_fragments(without_hidden_tails(media), fragment)
        header, sources = b"", [*sources, BytesSource(headers)]
    else:
        lead_bytes = len(ftyp) + sum(len(_header_of(item)) + item.size for item in leading)
        header, ranges = lay_out_flat(media, lead_bytes, period, force_co64)
    with atomic_output(dst, overwrite=overwrite) as file:
        file.write(ftyp)
        _copy_metadata(file, leading)
        file.write(header)
        copy_ranges(file, sources, ranges, progress)
        _copy_metadata(file, trailing)


def _positive(name: str, value: Seconds | None) -> Fraction | None:
    if value is not None and as_seconds(value) <= 0:
        raise ValueError(f"{name} must be above 0, not {value}")
    return None if value is None else as_seconds(value)


def _header_of(item: Metadata) -> bytes:
    return b"" if item.id == TRAILER else box_header(item.id.encode("latin-1"), item.size)


def _copy_metadata(file: BinaryIO, items: Sequence[Metadata]) -> None:
    for item in items:
        file.write(_header_of(item))
        with item.source.open() as reader:
            reader.copy_to(file, item.offset, item.size)
