"""Building `moov` around new sample tables, keeping every box that we do not understand."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from sampletables.errors import MalformedError
from sampletables.media import Media
from sampletables.mp4.boxes import (
    UINT32_MAX,
    Kept,
    body_of,
    box,
    build_fields,
    kept_in,
    parse_fields,
    rebuilt,
)
from sampletables.mp4.kept import is_untimed, movie_boxes, track_boxes
from sampletables.timeline import Edit, to_units
from sampletables.track import Track

# FFmpeg reads timescales as signed.
MAX_TIMESCALE = 2**31 - 1
UNKNOWN_DURATIONS = (UINT32_MAX, 2**64 - 1)


def movie_timescale(media: Media) -> int:
    """The file's own if that keeps every edit exact, else the smallest that does, else a very fine one."""
    needed = math.lcm(*(edit.duration.denominator for track in media.tracks for edit in track.edits))
    choices = (math.lcm(needed, movie_boxes(media).timescale or 1000), needed)
    return next((choice for choice in choices if choice <= MAX_TIMESCALE), 2_000_000_000)


def header_seconds(track: Track) -> Fraction:
    """A track's length as `tkhd` states it."""
    if track.edits:
        return sum((edit.duration for edit in track.edits), Fraction(0))
    return Fraction(_media_ticks(track) - track.table.start_dts, track.timescale)


def _media_ticks(track: Track) -> int:
    """The length that `mdhd` states. An untimed track keeps its own: GoPro's parser refuses a 0."""
    if not is_untimed(track):
        return track.table.end_dts
    stated: int = parse_fields("mdhd", body_of(track_boxes(track).mdia, b"mdhd"))[0]["duration"]
    return stated if stated not in UNKNOWN_DURATIONS else track.table.end_dts


def build_moov(media: Media, stbls: Sequence[bytes], mvex: bytes = b"") -> bytes:
    """`stbls` are whole boxes, one per track. With `mvex` the headers give no durations, as is usual."""
    timescale, kept = movie_timescale(media), movie_boxes(media).moov
    ids = {track.id for track in media.tracks}
    durations = [0 if mvex else to_units(header_seconds(track), timescale) for track in media.tracks]
    traks = [
        _build_trak(track, stbl, timescale, duration, ids)
        for track, stbl, duration in zip(media.tracks, stbls, durations, strict=True)
    ]
    mvhd = _build_mvhd(body_of(kept, b"mvhd"), timescale, max(durations, default=0), max(ids, default=0))
    replacements = {b"mvhd": mvhd, b"trak": b"".join(traks) + mvex, b"mvex": b""}
    return box(b"moov", *rebuilt((*kept, (b"trak", b"")), replacements))


def _build_trak(track: Track, stbl: bytes, timescale: int, duration: int, ids: set[int]) -> bytes:
    kept = track_boxes(track)
    minf = box(b"minf", *rebuilt(kept.minf, {b"stbl": stbl}))
    mdhd = _build_mdhd(body_of(kept.mdia, b"mdhd"), track.timescale, _media_ticks(track) if duration else 0)
    tkhd = _build_tkhd(body_of(kept.trak, b"tkhd"), track, duration)
    replacements = {
        b"tkhd": tkhd + _build_edts(track.edits, timescale),
        b"edts": b"",
        b"tref": _build_tref(kept_in(body_of(kept.trak, b"tref")), ids),
        b"mdia": box(b"mdia", *rebuilt(kept.mdia, {b"mdhd": mdhd, b"minf": minf})),
    }
    return box(b"trak", *rebuilt(kept.trak, replacements))


def _build_mvhd(old: bytes, timescale: int, duration: int, last_track_id: int) -> bytes:
    fields, _ = parse_fields("mvhd", old)
    next_id = max(fields["next_track_id"], min(last_track_id + 1, UINT32_MAX))
    return _with_duration("mvhd", fields | {"timescale": timescale, "next_track_id": next_id}, duration)


def _build_tkhd(old: bytes, track: Track, duration: int) -> bytes:
    fields, rest = parse_fields("tkhd", old)
    flags = fields["flags"] & ~1 | track.enabled
    return _with_duration("tkhd", fields | {"flags": flags, "track_id": track.id}, duration, rest)


def _build_mdhd(old: bytes, timescale: int, duration: int) -> bytes:
    fields, rest = parse_fields("mdhd", old)
    return _with_duration("mdhd", fields | {"timescale": timescale}, duration, rest)


def _with_duration(header: str, fields: dict[str, Any], duration: int, rest: bytes = b"") -> bytes:
    """The box, with 64-bit times only if it needs them. Some readers take 32-bit durations as signed."""
    wide = max(fields["created"], fields["modified"]) > UINT32_MAX or duration >= 2**31
    fields = fields | {"version": int(wide), "duration": min(duration, 2**64 - 1)}
    return box(header.encode(), build_fields(header, **fields), rest)


def _build_edts(edits: Sequence[Edit], movie_timescale: int) -> bytes:
    entries = []
    end, end_units = Fraction(0), 0
    for number, (start_ticks, duration, rate) in enumerate(edits, 1):
        if duration < 0 or (start_ticks or 0) < 0:
            raise MalformedError(
                f"edit list: an edit lasts {duration} s from tick {start_ticks}; neither may be negative"
            )
        # Where the timescale cannot be exact, rounding the ends keeps the errors from adding up.
        end += duration
        units = to_units(end, movie_timescale) - end_units
        # Only a last edit may be cut to fit: one that long just means "to the end".
        if units >= 2**64 and number < len(edits):
            raise MalformedError(f"edit list: an edit of {float(duration):g} s does not fit in 64 bits")
        start = -1 if start_ticks is None else start_ticks
        entries.append({"duration": min(units, 2**64 - 1), "start_ticks": start, "rate": int(rate * 65536)})
        end_units += units
    if not entries:
        return b""
    wide = any(max(entry["duration"], entry["start_ticks"]) >= 2**31 for entry in entries)
    return box(b"edts", box(b"elst", build_fields("elst", version=int(wide), edits=entries)))


def _build_tref(references: tuple[Kept, ...], ids: set[int]) -> bytes:
    """The references, less those to tracks that are gone."""
    boxes = []
    for kind, body in references:
        targets = np.frombuffer(body, ">u4", len(body) // 4)
        if len(targets := targets[np.isin(targets, [0, *ids])]):
            boxes.append(box(kind, targets.tobytes()))
    return box(b"tref", *boxes) if boxes else b""
