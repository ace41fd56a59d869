"""Building `moov` around new sample tables, keeping every box that we do not understand."""

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from sampletables.media import Media
from sampletables.mp4.boxes import Kept, body_of, box, kept_in, rebuilt
from sampletables.mp4.defaults import movie_boxes, track_boxes
from sampletables.mp4.headers import build_edts, build_mdhd, build_mvhd, build_tkhd
from sampletables.timeline import to_units
from sampletables.track import Track

# FFmpeg reads timescales as signed.
MAX_TIMESCALE = 2**31 - 1


def movie_timescale(media: Media) -> int:
    """The file's own if that keeps every edit exact, else the smallest that does, else a very fine one."""
    needed = math.lcm(*(edit.duration.denominator for track in media.tracks for edit in track.edits))
    choices = (math.lcm(needed, movie_boxes(media).timescale or 1000), needed)
    return next((choice for choice in choices if choice <= MAX_TIMESCALE), 2_000_000_000)


def header_seconds(track: Track) -> Fraction:
    """A track's length as `tkhd` states it."""
    if track.edits:
        return sum((edit.duration for edit in track.edits), Fraction(0))
    return Fraction(track.table.end_dts - track.table.start_dts, track.timescale)


def build_moov(media: Media, stbls: Sequence[bytes], mvex: bytes = b"") -> bytes:
    """`stbls` are whole boxes, one per track. With `mvex` the headers give no durations, as is usual."""
    timescale, kept = movie_timescale(media), movie_boxes(media).moov
    ids = {track.id for track in media.tracks}
    durations = [0 if mvex else to_units(header_seconds(track), timescale) for track in media.tracks]
    traks = [
        _build_trak(track, stbl, timescale, duration, ids)
        for track, stbl, duration in zip(media.tracks, stbls, durations, strict=True)
    ]
    mvhd = build_mvhd(body_of(kept, b"mvhd"), timescale, max(durations, default=0), max(ids, default=0))
    replacements = {b"mvhd": mvhd, b"trak": b"".join(traks) + mvex, b"mvex": b""}
    return box(b"moov", *rebuilt((*kept, (b"trak", b"")), replacements))


def _build_trak(track: Track, stbl: bytes, timescale: int, duration: int, ids: set[int]) -> bytes:
    kept = track_boxes(track)
    minf = box(b"minf", *rebuilt(kept.minf, {b"stbl": stbl}))
    mdhd = build_mdhd(body_of(kept.mdia, b"mdhd"), track.timescale, track.table.end_dts if duration else 0)
    replacements = {
        b"tkhd": build_tkhd(body_of(kept.trak, b"tkhd"), track.id, track.enabled, duration)
        + build_edts(track.edits, timescale),
        b"edts": b"",
        b"tref": _build_tref(kept_in(body_of(kept.trak, b"tref")), ids),
        b"mdia": box(b"mdia", *rebuilt(kept.mdia, {b"mdhd": mdhd, b"minf": minf})),
    }
    return box(b"trak", *rebuilt(kept.trak, replacements))


def _build_tref(references: tuple[Kept, ...], ids: set[int]) -> bytes:
    """The references, less those to tracks that are gone."""
    boxes = []
    for kind, body in references:
        targets = np.frombuffer(body, ">u4", len(body) // 4)
        if len(targets := targets[np.isin(targets, [0, *ids])]):
            boxes.append(box(kind, targets.tobytes()))
    return box(b"tref", *boxes) if boxes else b""
