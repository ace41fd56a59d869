"""From an MP4, MOV or 3GP file to a `Media`, or to the tree of its boxes."""

import dataclasses
from collections.abc import Iterator

from sampletables.errors import MalformedError, Problem, UnsupportedError
from sampletables.limits import Limits
from sampletables.media import Media
from sampletables.mp4.boxes import Children, Kept, box, code, read_header
from sampletables.mp4.entries import children_offset
from sampletables.mp4.fragments import Fragments
from sampletables.mp4.gapless import implied_edit
from sampletables.mp4.kept import MovieBoxes
from sampletables.mp4.top_level import TopLevel, scan_top_level
from sampletables.mp4.trak import Movie, parse_trak
from sampletables.source import BytesSource, Reader
from sampletables.track import Track
from sampletables.values import unchecked

_FIRST_BOXES = frozenset(b"ftyp moov mdat free skip wide pnot styp sidx moof uuid junk PICT emsg".split())
_PARSER_DEPTH = 6
_CONTAINERS = frozenset(
    b"moov trak mdia minf stbl dinf edts udta tref mvex moof traf mfra".split()
    + b"meta ilst sinf schi wave gmhd tapt".split()
)
# Boxes whose children follow a version and a count.
_COUNTED = (b"stsd", b"dref")
_PEEK_BYTES = 48


def looks_like_mp4(head: bytes) -> bool:
    return head[4:8] in _FIRST_BOXES and head[:4] != b"RIFF"


def read_mp4(reader: Reader, head: bytes, limits: Limits) -> Media:
    name = reader.source.name
    top = scan_top_level(reader, head, limits)
    if top.moov is None:
        raise MalformedError(f"{name}: there is no moov box, so no sample tables: {_why_no_moov(top)}")
    moov = Children(top.moov, 0, len(top.moov), f"{name}: moov")
    if b"cmov" in moov.first:
        raise UnsupportedError(
            f"{name}: its header is compressed (cmov); remux it with: ffmpeg -i IN -c copy OUT"
        )
    traks = [(start, end) for kind, _, start, end in moov.places if kind == b"trak"]
    limits.check("tracks", len(traks), moov.place)
    kept = moov.kept(b"trak", b"mvex")
    limits.check("nesting", _PARSER_DEPTH, name)
    _check_nesting(kept, 1, limits, name)
    timescale, *matrix = moov.fields(b"mvhd", ">12xI20xii4xii", ">20xI24xii4xii")
    fragments = None
    if top.moofs:
        fragments = Fragments(moov, limits)
        for offset, body in top.moofs:
            fragments.add(Children(body, 0, len(body), f"{name}: moof at byte {offset}"), offset)
    movie = Movie(reader, limits, timescale, tuple(matrix), fragments, top.problems)
    tracks: list[Track] = []
    rows = 0
    for number, span in enumerate(traks, 1):
        trak = Children(moov.data, *span, f"{moov.place}/trak[{number}]")
        tracks.append(parse_trak(trak, movie, f"moov/trak[{number}]"))
        _check_nesting(tracks[-1].container.trak, 2, limits, name)
        rows += tracks[-1].table.num_rows
        limits.check("table_rows", rows, moov.place)
    if len(tracks) > 1:
        tracks = _with_distinct_ids(tracks, movie.problems)
    tracks = _with_gapless_tag(tracks, moov)
    fields = {
        "tracks": tuple(tracks),
        "name": name,
        "problems": (*movie.problems, *filter(None, map(_truncation, tracks))),
        "metadata": tuple(top.metadata),
        "container": MovieBoxes(top.ftyp, kept, timescale, bool(top.moofs), top.leading_metadata),
    }
    return unchecked(Media, fields)


def _why_no_moov(top: TopLevel) -> str:
    if top.moofs:
        return "this is a media segment; put its initialisation segment in front of it"
    if not top.mdats:
        return "the file is cut inside its header, or is not a movie"
    if top.ftyp[:4] in (b"heic", b"heix", b"mif1", b"avif"):
        return "this is a still image (HEIF or AVIF)"
    return "the recording or download did not finish, and the tables cannot be rebuilt from the media alone"


def _check_nesting(boxes: tuple[Kept, ...], depth: int, limits: Limits, name: str) -> None:
    """Our parser has a fixed depth; this bounds the containers that it keeps without looking inside."""
    for kind, body in boxes:
        if kind in _CONTAINERS and len(body) >= 8 * (limits.nesting - depth - 1):
            for _ in list_boxes(BytesSource(box(kind, body), name).open(), limits, depth):
                pass


def _with_distinct_ids(tracks: list[Track], problems: list[Problem]) -> list[Track]:
    taken = {track.id for track in tracks}
    seen = set()
    for index, track in enumerate(tracks):
        if track.id in seen:
            free = min(set(range(1, len(tracks) + 1)) - taken)
            problems.append(
                Problem("track-id", f"track {free}", f"its id, {track.id}, was already in use", True)
            )
            tracks[index] = dataclasses.replace(track, id=free)
            taken.add(free)
        seen.add(track.id)
    return tracks


def _with_gapless_tag(tracks: list[Track], moov: Children) -> list[Track]:
    for index, track in enumerate(tracks):
        if track.kind == "audio":
            if not track.edits and (edit := implied_edit(moov.body(b"udta"), track)):
                tracks[index] = dataclasses.replace(track, implied_edit=edit)
            break
    return tracks


def _truncation(track: Track) -> Problem | None:
    stored = len(track.table)
    if track.num_available == stored:
        return None
    message = f"the file is truncated: {stored - track.num_available} of {stored} samples lie past its end"
    return Problem("truncated", f"track {track.id}", message, True)


def _children_start(kind: bytes, parent: bytes, body: bytes) -> int | None:
    if kind == b"meta":
        return 0 if body[4:8] == b"hdlr" else 4  # QuickTime's has no version.
    if kind in _CONTAINERS or parent == b"ilst":
        return 0
    if kind in _COUNTED:
        return 8
    return children_offset(kind, body) if parent == b"stsd" else None


def list_boxes(reader: Reader, limits: Limits, depth: int = 0) -> Iterator[tuple[int, str, int, int]]:
    """The depth, type, offset and stated size of every box, as far as a damaged file allows."""
    stack = [(b"", 0, reader.source.size)]
    while stack:
        parent, at, end = stack.pop()
        if end - at < 8:
            continue
        head = reader.read(at, min(_PEEK_BYTES, end - at))
        kind, header, size = read_header(head, 0, end - at)
        if size < header:
            continue
        limits.check("nesting", depth + len(stack) + 1, f"{reader.source.name}: {code(kind)}")
        yield len(stack), code(kind), at, size
        stack.append((parent, at + size, end))
        if (skip := _children_start(kind, parent, head[header:])) is not None:
            stack.append((kind, at + header + skip, min(at + size, end)))
