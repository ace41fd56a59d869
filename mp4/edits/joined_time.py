"""One timeline for the parts of a joined track, whatever their timescales and reorder delays."""

import math
from collections.abc import Sequence
from fractions import Fraction

from sampletables.errors import UnsupportedError
from sampletables.mp4.moov_builder import MAX_TIMESCALE
from sampletables.rows import Rows
from sampletables.timeline import Segment, to_units
from sampletables.track import Track


def join_times(tracks: Sequence[Track], times: Sequence[Fraction]) -> tuple[int, list[Rows], list[Segment]]:
    """The common timescale, each part's rows retimed to follow on from tick 0, and what is shown when."""
    timescale = math.lcm(*(track.timescale for track in tracks))
    if timescale > MAX_TIMESCALE:
        found = ", ".join(map(str, sorted({track.timescale for track in tracks})))
        raise UnsupportedError(
            f"{tracks[0].place}: no timescale holds all of {found}; "
            'give the parts one with "sampletables retime --timescale"'
        )
    join = _join_pictures if tracks[0].kind == "video" else _join_end_to_end
    return timescale, *join(tracks, times, timescale)


def scaled(track: Track, time: Fraction, timescale: int) -> tuple[Rows, list[Segment]]:
    rows, factor = track.table.rows, timescale // track.timescale
    segments = [Segment(time + at, start * factor, duration) for at, start, duration in track.segments]
    return rows._replace(
        durations=rows.durations * factor, composition_offsets=rows.composition_offsets * factor
    ), segments


def _join_end_to_end(
    tracks: Sequence[Track], times: Sequence[Fraction], timescale: int
) -> tuple[list[Rows], list[Segment]]:
    parts: list[Rows] = []
    shown: list[Segment] = []
    ticks = 0
    for track, time in zip(tracks, times, strict=True):
        rows, segments = scaled(track, time, timescale)
        for at, start, duration in segments:
            if shown and track.kind == "audio":
                # Every part lies on the first one's grid of samples, so no error builds up.
                at = shown[0].at + Fraction(to_units(at - shown[0].at, timescale), timescale)
            shown.append(Segment(at, ticks + start, duration))
        parts.append(rows)
        ticks += int(rows.times_count(rows.durations).sum())
    return parts, shown


def _join_pictures(
    tracks: Sequence[Track], times: Sequence[Fraction], timescale: int
) -> tuple[list[Rows], list[Segment]]:
    """Where no picture is hidden at a join, presentation times run on and one edit spans it."""
    parts: list[Rows] = []
    shown: list[Segment] = []
    # Every part's first picture is shown this long after its first packet is decoded.
    delay = max(_reorder_delay(track) * (timescale // track.timescale) for track in tracks)
    last_dts, last_pts, free_pts = 0, 0, delay
    for track, time in zip(tracks, times, strict=True):
        (rows, segments), factor = scaled(track, time, timescale), timescale // track.timescale
        dts, pts = track.table.dts * factor, track.table.pts * factor
        if shown and last_pts < shown[-1].start_ticks + to_units(shown[-1].duration, timescale):
            # The last frame stays on screen until this part's first one.
            shown[-1] = shown[-1]._replace(duration=max(segments[0].at - shown[-1].at, shown[-1].duration))
            free_pts = shown[-1].start_ticks + math.ceil(shown[-1].duration * timescale)
        shift = free_pts - int(pts.min())
        first_dts = max(free_pts - delay, last_dts + 1) if parts else 0
        if parts:
            parts[-1].durations[-1] = first_dts - last_dts
        parts.append(rows._replace(composition_offsets=pts + shift - dts - first_dts))
        shown += [segment._replace(start_ticks=segment.start_ticks + shift) for segment in segments]
        last_dts, last_pts = first_dts + int(dts[-1]), int(pts.max()) + shift
        free_pts = max(track.frames.end_ticks * factor + shift, last_pts + 1)
    lift = max(-min(int(rows.composition_offsets.min()) for rows in parts), 0)
    parts = [rows._replace(composition_offsets=rows.composition_offsets + lift) for rows in parts]
    return parts, [segment._replace(start_ticks=segment.start_ticks + lift) for segment in shown]


def _reorder_delay(track: Track) -> int:
    return int(track.table.pts.min() - track.table.composition_offsets.min())
