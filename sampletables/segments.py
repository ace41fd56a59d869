"""Opening a list of files in which an initialisation segment and its media segments are one file."""

import dataclasses
import re
from collections.abc import Iterable
from contextlib import suppress
from itertools import pairwise

import numpy as np

from sampletables import opening
from sampletables.bitstream.nal import NalSyntax
from sampletables.bitstream.pictures import read_packet, syntax_at
from sampletables.errors import MalformedError, UnsupportedError
from sampletables.limits import DEFAULT_LIMITS
from sampletables.media import Media
from sampletables.mp4.boxes import Children
from sampletables.mp4.reader import looks_like_mp4
from sampletables.mp4.top_level import scan_top_level
from sampletables.source import HEAD_BYTES, ChainSource, Reader, Source, SourceLike
from sampletables.track import Track


def open_parts(files: Iterable[SourceLike]) -> list[Media]:
    """Each file, but with every media segment added to the file before it."""
    groups: list[tuple[Source | None, list[tuple[Source, int | None]]]] = []
    for source in map(opening.as_source, files):
        is_segment, ticks = _as_segment(source)
        if not is_segment or not groups:
            groups.append((None if is_segment else source, []))
        if is_segment:
            groups[-1][1].append((source, ticks))
    if len(groups) == 2 and groups[0][0] is None:  # A shell's pattern puts "init" after "chunk".
        groups = [(groups[1][0], groups[0][1] + groups[1][1])]
    # A segment that has no other file before it is refused on opening, with the remedy.
    return [
        _joined(first, segments) if first and segments else opening.open(first or segments[0][0])
        for first, segments in groups
    ]


def _as_segment(source: Source) -> tuple[bool, int | None]:
    """Whether it has fragments and no `moov`, and the time at which it says that they start."""
    with source.open() as reader:
        head = reader.read(0, min(HEAD_BYTES, source.size))
        top = scan_top_level(reader, head, DEFAULT_LIMITS) if looks_like_mp4(head) else None
    if top is None or top.moov is not None or not top.moofs:
        return False, None
    with suppress(MalformedError):
        moof = top.moofs[0][1]
        traf = Children(moof, 0, len(moof), source.name).inside(b"traf")
        return True, traf.fields(b"tfdt", ">4xI", ">4xq")[0]
    return True, None


def _joined(first: Source, segments: list[tuple[Source, int | None]]) -> Media:
    notes = []
    numbered = sorted(segments, key=lambda segment: _natural(segment[0].name))
    names, times = [source.name for source, _ in segments], [ticks or 0 for _, ticks in numbered]
    # A shell puts 10 before 2.
    if numbered != segments and names == sorted(names) and all(a < b for a, b in pairwise(times)):
        segments = numbered
        notes.append(f"took the segments after {first.name} in the order of their numbers and times")
    chain = ChainSource([first, *(source for source, _ in segments)], f"{first.name} with its segments")
    media = opening.open(chain)
    _require_belonging(media, chain)
    notes += [f"{media.name}: {problem}" for problem in media.problems]
    return dataclasses.replace(media, notes=(*media.notes, *notes))


def _natural(name: str) -> list[str]:
    return [piece.zfill(20) if piece.isdecimal() else piece for piece in re.split(r"(\d+)", name)]


def _require_belonging(media: Media, chain: ChainSource) -> None:
    """Video and sound segments often both call their track 1, so only their packets tell them apart."""
    starts = np.array(chain.starts)
    used, strangers = set[int](), set[int]()
    with chain.open() as reader:
        for track in media.tracks if media.format == "mp4" else ():
            homes = starts.searchsorted(track.table.cut_rows(0, track.num_available).offsets, "right") - 1
            parts, rows = np.unique(homes, return_index=True)
            used.update(parts.tolist())
            for part, sample in zip(parts.tolist(), track.table.row_firsts[rows].tolist(), strict=True):
                if not _is_of_codec(track, reader, sample):
                    strangers.add(part)
    for part, source in enumerate(chain.parts[1:], 1):
        if part in strangers or part not in used:
            raise UnsupportedError(
                f"{source.name}: its samples are not those of {chain.parts[0].name}; "
                "name each initialisation segment, and then its own media segments"
            )


def _is_of_codec(track: Track, reader: Reader, sample: int) -> bool:
    if track.encrypted:
        return True
    if track.kind == "video" and isinstance(syntax := syntax_at(track.table, sample), NalSyntax):
        packet = read_packet(track.table, reader, sample)
        return (
            int.from_bytes(packet[: syntax.length_size]) <= len(packet)
            and syntax.is_keyframe(packet) is not None
        )
    if track.codec == "aac" and track.table.sync[sample]:
        from sampletables.ffmpeg.decoders import decoded_lengths  # It loads PyAV.

        return decoded_lengths(track.description, [read_packet(track.table, reader, sample)]) != [None]
    return True
