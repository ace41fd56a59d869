"""From a `trak` box to a `Track`."""

import dataclasses
import struct
from dataclasses import dataclass
from fractions import Fraction

from sampletables.bitstream.mpeg_audio import read_frame_header
from sampletables.description import Description, Orientation, nearest_orientation
from sampletables.errors import MalformedError, Problem, UnsupportedError
from sampletables.frames import end_of_pictures
from sampletables.limits import Limits
from sampletables.mp4.boxes import Children, code, walk
from sampletables.mp4.entries import kind_of_entry
from sampletables.mp4.foreign import ask_ffmpeg, is_foreign
from sampletables.mp4.fragments import Fragments
from sampletables.mp4.iamf import describe_iamf
from sampletables.mp4.kept import SELF_CONTAINED, TrackBoxes, default_hdlr, default_tkhd, with_first
from sampletables.mp4.stbl import TableParser
from sampletables.mp4.unpacking import has_placeholders, unpacked
from sampletables.source import Reader
from sampletables.table import SampleTable
from sampletables.timeline import ZERO, Edit
from sampletables.track import Track
from sampletables.values import unchecked

_KINDS = {b"vide": "video", b"auxv": "video", b"pict": "video", b"soun": "audio", b"m1a ": "audio"}
_KINDS |= dict.fromkeys((b"text", b"sbtl", b"subt", b"subp", b"clcp"), "subtitle")
_DATA_HANDLERS = (b"meta", b"hint", b"tmcd", b"odsm", b"sdsm")
# The four numbers of a matrix that neither turns nor mirrors, in 16.16 fixed point.
_IDENTITY, _AS_STORED = (1 << 16, 0, 0, 1 << 16), Orientation()
_NORMAL_RATE = 1 << 16
_EDIT, _WIDE_EDIT = struct.Struct(">Iii"), struct.Struct(">Qqi")


@dataclass
class Movie:
    """What each track needs to know of the file around it."""

    reader: Reader
    limits: Limits
    problems: list[Problem]
    timescale: int = 0
    matrix: tuple[int, ...] = _IDENTITY
    fragments: Fragments | None = None
    #: How many more entries FFmpeg may be asked about. Each takes a while, and a file can list millions.
    questions_left: int = 1024
    #: What is presented otherwise than a player may present it, though it is no fault.
    notes: tuple[str, ...] = ()

    def report(self, problem: str, place: str, message: str) -> None:
        """Note a fault that reading has worked around, and that a rewrite therefore mends."""
        place = place.removeprefix(f"{self.reader.source.name}: ")
        self.problems.append(Problem(problem, place, message, True))


def parse_trak(trak: Children, movie: Movie, number: int) -> Track:
    """The track in the `trak` of that number, from 1. A `MalformedError` is about this track alone."""
    if b"elst" in trak.first:
        trak.uncover(b"edts")
    mdia = trak.inside(b"mdia")
    minf = mdia.inside(b"minf")
    stbl = minf.inside(b"stbl")
    kept = TrackBoxes(trak.kept(b"mdia"), mdia.kept(b"minf"), minf.kept(b"stbl"))
    kind = _KINDS.get(mdia.body(b"hdlr")[8:12], "data")
    if kind == "data" and (kind := _kind_without_handler(mdia, stbl)) != "data":
        movie.report("track-header", mdia.place, f"hdlr does not say that the track is {kind}")
        kept = kept._replace(mdia=with_first(kept.mdia, default_hdlr(kind)))
    parser = TableParser(stbl, movie.limits, f"moov/trak[{number}]")
    table = parser.parse(kind)
    movie.problems += parser.problems
    _refuse_outside_data(minf, table)
    first = table.entries[0] if table.entries else Description(codec="none")
    try:
        flags, track_id, *matrix = trak.fields(b"tkhd", ">I8xI24xii4xii", ">I16xI28xii4xii")
    except MalformedError:
        movie.report("track-header", trak.place, "tkhd is missing or cut short")
        flags, track_id, matrix = 1, number, list(_IDENTITY)
        tkhd = default_tkhd(kind, first.width, first.height, _AS_STORED)
        kept = kept._replace(trak=with_first(kept.trak, tkhd))
    (timescale,) = mdia.fields(b"mdhd", ">12xI", ">20xI")
    if not timescale:
        # Sound is nearly always timed by its samples, and the decoder checks that. Nothing else has a clock.
        if not (timescale := first.sample_rate):
            raise MalformedError(f"{mdia.place}/mdhd has a timescale of 0")
        movie.report("track-header", mdia.place, "mdhd has a timescale of 0")
    edits = _parse_edits(trak, movie)
    if movie.fragments is not None:
        table = movie.fragments.extend(table, track_id, kind, timescale, movie.reader.source, movie.problems)
    if movie.fragments is not None or not movie.timescale:
        edits = _open_ended(edits, table, timescale, kind)
    if kind in ("video", "audio"):
        table.entries = described_entries(table, kind, timescale, movie, trak.place)
    if kind == "audio" and (rate := _rate_of_frames(table, timescale)) != timescale:
        movie.report("track-header", mdia.place, f"mdhd counts {timescale} frames a second, not {rate}")
        edits = tuple(edit._replace(duration=edit.duration * timescale / rate) for edit in edits)
        timescale = rate
    if kind == "video" and has_placeholders(table, movie.reader):
        table, packed = unpacked(table, movie.reader)
        if packed:
            movie.report("packed-pictures", f"track {track_id}", f"{packed} samples hold two pictures each")
    fields = {
        "id": track_id,
        "kind": kind,
        "timescale": timescale,
        "table": table,
        "source": movie.reader.source,
        "edits": edits,
        "enabled": bool(flags & 1),
        "orientation": _orientation(tuple(matrix), movie.matrix),
        "limits": movie.limits,
        "container": kept,
    }
    return unchecked(Track, fields)


def _orientation(track: tuple[int, ...], movie: tuple[int, ...]) -> Orientation:
    """The track's matrix applies first, and then the movie's."""
    if track == _IDENTITY == movie:
        return _AS_STORED
    (p, q, r, s), (w, x, y, z) = track, movie
    return nearest_orientation(p * w + q * y, p * x + q * z, r * w + s * y, r * x + s * z)


def _kind_without_handler(mdia: Children, stbl: Children) -> str:
    """As in FFmpeg, a codec that we know outranks a handler that is missing or means nothing."""
    if mdia.body(b"hdlr")[8:12] in _DATA_HANDLERS:
        return "data"
    return kind_of_entry(code(stbl.body(b"stsd")[12:16]))


def _parse_edits(trak: Children, movie: Movie) -> tuple[Edit, ...]:
    if b"edts" not in trak.first or b"elst" not in (edts := trak.inside(b"edts")).first:
        return ()
    body = edts.body(b"elst")
    count, layout = int.from_bytes(body[4:8]), _WIDE_EDIT if body[:1] == b"\1" else _EDIT
    if count and len(body) < 8 + count * layout.size:
        count = edts.accept_fewer(b"elst", count, (len(body) - 8) // layout.size)
    edits, is_retimed = [], False
    for duration, start, rate in layout.iter_unpack(body[8 : 8 + count * layout.size]):
        if start < -1:
            movie.report("unreadable-box", edts.place, f"elst starts an edit at {start}")
            return ()
        # With no timescale the durations mean nothing, but the last edit's start still does.
        seconds = Fraction(duration, movie.timescale) if movie.timescale else ZERO
        edit = Edit(None if start < 0 else start, seconds)
        edits.append(edit if rate == _NORMAL_RATE else edit._replace(rate=Fraction(rate, _NORMAL_RATE)))
        is_retimed |= rate != _NORMAL_RATE and start >= 0
    if is_retimed:
        place = trak.place.removeprefix(f"{movie.reader.source.name}: ")
        movie.notes += (f"{place}: an edit's rate is not 1; as in FFmpeg, it plays at normal speed",)
    return tuple(edits)


def table_end_ticks(table: SampleTable, kind: str) -> int:
    """When the last sample stops being presented."""
    if kind == "video" and len(table):
        return end_of_pictures(table.pts, table.durations)
    return table.end_dts


def _open_ended(edits: tuple[Edit, ...], table: SampleTable, timescale: int, kind: str) -> tuple[Edit, ...]:
    """In a fragmented file the last edit runs to the track's end."""
    if not edits:
        return edits
    kept, start = (edits, 0) if edits[-1].start_ticks is None else (edits[:-1], edits[-1].start_ticks)
    return (*kept, Edit(start, Fraction(max(table_end_ticks(table, kind) - start, 0), timescale)))


def described_entries(
    table: SampleTable, kind: str, timescale: int, movie: Movie, place: str
) -> tuple[Description, ...]:
    """The table's entries, with what only their samples or FFmpeg can tell."""
    entries = []
    for index, entry in enumerate(table.entries):
        movie.limits.check("side_pixels", max(entry.width, entry.height), place)
        if entry.codec == "iamf" and kind == "audio":
            entry = describe_iamf(entry)
        elif is_foreign(entry) and movie.questions_left:
            movie.questions_left -= 1
            entry = ask_ffmpeg(table, index, kind, timescale, movie.reader)
            movie.limits.check("side_pixels", max(entry.width, entry.height), place)
        entries.append(_complete(entry, index, table, timescale, movie.reader) if kind == "audio" else entry)
    return tuple(entries)


def _rate_of_frames(table: SampleTable, timescale: int) -> int:
    """The timescale, or the sample rate where a tick is plainly a frame of PCM or the like."""
    if (
        len(table.entries) != 1
        or not (entry := table.entries[0]).block_bytes
        or entry.sample_rate == timescale
    ):
        return timescale
    rows = table.rows
    tick_is_frame = (rows.sizes == entry.block_bytes) & (rows.durations == entry.block_samples)
    return entry.sample_rate if len(tick_is_frame) and tick_is_frame.all() else timescale


def _complete(
    entry: Description, index: int, table: SampleTable, timescale: int, reader: Reader
) -> Description:
    """Fill in what a sound description cannot say."""
    if entry.codec in ("mp3", "mp2") and not entry.encrypted and len(table):
        row = int((table.rows.descriptions == index).argmax()) if index else 0
        start, stop = table.byte_range(int(table.row_firsts[row]) if row else 0)
        if stop <= reader.source.size and (
            header := read_frame_header(reader.read(start, min(stop - start, 4)))
        ):
            codec, rate, channels, samples, _ = header
            return dataclasses.replace(
                entry, codec=codec, sample_rate=rate, num_channels=channels, block_samples=samples
            )
    # The entry's 16.16 field cannot hold 96 kHz: writers leave 0, or the low bits, or 1.
    if entry.sample_rate <= 1 or (
        entry.is_pcm and timescale > 0xFFFF and entry.sample_rate == timescale & 0xFFFF
    ):
        return dataclasses.replace(entry, sample_rate=timescale)
    return entry


def _refuse_outside_data(minf: Children, table: SampleTable) -> None:
    dinf = minf.body(b"dinf")
    if dinf == SELF_CONTAINED or dinf[4:8] != b"dref":
        return
    for number, (_, _, start, end) in enumerate(walk(dinf, 16, len(dinf)), 1):
        outside = end - start > 5 and not dinf[start + 3] & 1
        if outside and any(int.from_bytes(entry.raw[14:16]) == number for entry in table.entries):
            raise UnsupportedError(
                f"{minf.place}/dinf/dref: the samples lie in another file (a data reference); "
                "save the movie as self-contained"
            )
