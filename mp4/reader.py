"""From an MP4, MOV or 3GP file to a `Media`, or to the tree of its boxes."""

import dataclasses
import zlib
from collections.abc import Iterator

from sampletables.errors import MalformedError, Problem, UnsupportedError
from sampletables.limits import Limits
from sampletables.media import Media
from sampletables.mp4.boxes import Children, Kept, box, code, read_header
from sampletables.mp4.entries import children_offset
from sampletables.mp4.fragments import Fragments
from sampletables.mp4.gapless import implied_edit
from sampletables.mp4.kept import MovieBoxes, default_mvhd, with_first
from sampletables.mp4.mendable import with_true_remedies
from sampletables.mp4.top_level import HOW_TO_RECOVER, TopLevel, cut_in_header, scan_top_level
from sampletables.mp4.trak import Movie, parse_trak
from sampletables.source import BytesSource, Reader
from sampletables.track import Track
from sampletables.values import unchecked

#: The code of the problem that stands for a track that could not be read.
LOST_TRACK = "unreadable-track"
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
    movie = Movie(reader, limits, top.problems)
    moov = Children(top.moov, 0, len(top.moov), f"{name}: moov", movie.report)
    if b"cmov" in moov.first:
        moov = _inflated(moov, limits)
    if b"mdia" in moov.first or b"trak" not in moov.first:
        moov.uncover(b"trak")
    limits.check("nesting", _PARSER_DEPTH, name)
    kept = _read_mvhd(moov, movie)
    _check_nesting(kept, 1, limits, name)
    if top.moofs:
        movie.fragments = Fragments(moov, limits)
        for offset, body in top.moofs:
            moof = Children(body, 0, len(body), f"{name}: moof at byte {offset}", movie.report)
            movie.fragments.add(moof, offset)
    tracks, faults = _read_tracks(moov, movie)
    if top.is_cut and not tracks:
        raise cut_in_header(name, "moov ends before any track does", has_media=True)
    if faults and not tracks:
        raise faults[0]
    if len(tracks) > 1:
        tracks = _with_distinct_ids(tracks, movie.problems)
    tracks = _with_gapless_tag(tracks, moov)
    problems = (*movie.problems, *filter(None, map(_truncation, tracks)))
    fields = {
        "tracks": tuple(tracks),
        "name": name,
        "problems": with_true_remedies(problems, tracks, top.metadata) if problems else (),
        "metadata": tuple(top.metadata),
        "container": MovieBoxes(top.ftyp, kept, movie.timescale, bool(top.moofs), top.leading_metadata),
    }
    if faults:  # Whatever is written from this file lacks those tracks, and must say so.
        fields["notes"] = tuple(
            f"{each}; left that out" for each in movie.problems if each.code == LOST_TRACK
        )
    if movie.notes:
        fields["notes"] = (*fields.get("notes", ()), *movie.notes)
    return unchecked(Media, fields)


def _inflated(moov: Children, limits: Limits) -> Children:
    """The children of the `moov` that old QuickTime files keep compressed inside their own."""
    cmov = moov.inside(b"cmov")
    if (method := cmov.body(b"dcom")) != b"zlib":
        raise UnsupportedError(f"{cmov.place}: the header is compressed by {code(method[:4])!r}, not by zlib")
    (size,) = cmov.fields(b"cmvd", ">I")
    limits.check("moov_bytes", size, cmov.place)
    try:
        data = zlib.decompressobj().decompress(cmov.body(b"cmvd")[4:], max(size, 1))  # 0 would set no bound.
    except zlib.error as error:
        raise MalformedError(f"{cmov.place}: the compressed header is damaged ({error})") from None
    start, end = Children(data, 0, len(data), cmov.place).span(b"moov")
    return Children(data, start, end, moov.place, moov.report)


def _read_mvhd(moov: Children, movie: Movie) -> tuple[Kept, ...]:
    """Give `movie` its timescale and matrix, and return the boxes of `moov` that a rewrite keeps."""
    kept = moov.kept(b"trak", b"mvex")
    try:
        timescale, *matrix = moov.fields(b"mvhd", ">12xI20xii4xii", ">20xI24xii4xii")
    except MalformedError:
        if b"trak" not in moov:
            raise
        movie.report("movie-header", moov.place, "mvhd is missing or cut short")
        return with_first(kept, default_mvhd())
    if not timescale:
        movie.report("movie-header", moov.place, "mvhd has a timescale of 0")
    movie.timescale, movie.matrix = timescale, tuple(matrix)
    return kept


def _read_tracks(moov: Children, movie: Movie) -> tuple[list[Track], list[MalformedError]]:
    """The tracks that can be read, and why each of the others cannot."""
    name, limits = movie.reader.source.name, movie.limits
    traks = [(start, end) for kind, _, start, end in moov.places if kind == b"trak"]
    limits.check("tracks", len(traks), moov.place)
    tracks, faults, rows = [], [], 0
    for number, span in enumerate(traks, 1):
        place, known = f"{moov.place}/trak[{number}]", len(movie.problems)
        try:
            track = parse_trak(Children(moov.data, *span, place, moov.report), movie, number)
        except MalformedError as error:
            del movie.problems[known:]
            reason = str(error).removeprefix(f"{name}: ").replace(f"moov/trak[{number}]", "trak", 1)
            movie.report(LOST_TRACK, place, f"the track cannot be read, since {reason}")
            faults.append(error)
            continue
        _check_nesting(track.container.trak, 2, limits, name)
        rows += track.table.num_rows
        limits.check("table_rows", rows, moov.place)
        tracks.append(track)
    return tracks, faults


def _why_no_moov(top: TopLevel) -> str:
    if top.moofs:
        return "this is a media segment; put its initialisation segment in front of it"
    if not top.mdats:
        return "the file is cut inside its header, or is not a movie"
    if top.ftyp[:4] in (b"heic", b"heix", b"mif1", b"avif"):
        return "this is a still image (HEIF or AVIF)"
    return f"the recording or download did not finish; {HOW_TO_RECOVER}"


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
