"""Changing when a track's samples are shown, and replacing a table's columns."""

import dataclasses
import math
from collections.abc import Sequence
from fractions import Fraction
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from sampletables.errors import MalformedError, UnsupportedError
from sampletables.media import Media
from sampletables.mp4.conversion import as_mp4
from sampletables.mp4.edits.cutting import on_sample_grid, segments_from
from sampletables.mp4.edits.levelling import with_level_edits
from sampletables.mp4.edits.tracks import with_edit_list, with_track
from sampletables.mp4.kept import movie_boxes
from sampletables.mp4.moov_builder import MAX_TIMESCALE
from sampletables.packet_layout import rescale
from sampletables.rows import Ints, starts_of
from sampletables.timeline import EditSegment, Seconds, as_seconds, clip_segments, scale, to_units
from sampletables.track import Track

_FINEST_CHOSEN_TIMESCALE = 10_000_000


def retime(
    media: Media,
    *,
    fps: Seconds | None = None,
    timestamps: Sequence[Seconds] | None = None,
    timescale: int | None = None,
    offset: Seconds | None = None,
    track: int | None = None,
) -> Media:
    """Change when one track's samples are shown. The other tracks stay as they are.

    Args:
        media: Any file but a WAV, opened or edited. The result is MP4.
        fps: A constant frame rate, exactly, such as 25 or "30000/1001".
        timestamps: Each presented frame's start in seconds. One more gives the last frame's end.
        timescale: The new ticks per second.
        offset: Seconds by which to delay the track. What a negative one moves before time 0 is hidden.
        track: The track's id. The default is the video, or else the only track.

    Returns:
        The retimed file, for `write`.

    Raises:
        ValueError: Both `fps` and `timestamps` are given, a value is out of range, the timestamps do not
            rise or do not match the frames, or the offset leaves nothing.
        UnsupportedError: There is no such track, the timescale is too coarse to present the same, or
            timestamps are given for a track of several edits.
    """
    media = as_mp4(media)
    movie_boxes(media)
    if fps is not None and timestamps is not None:
        raise ValueError("give a frame rate or timestamps, not both")
    if timescale is not None and not 0 < timescale <= MAX_TIMESCALE:
        raise ValueError(f"the timescale must be from 1 to {MAX_TIMESCALE}, not {timescale}")
    if fps is not None or timestamps is not None:
        chosen = media.choose("video", track)
        chosen = _at_rate(chosen, as_seconds(fps)) if fps is not None else _at_times(chosen, timestamps)  # type: ignore[arg-type]
    else:
        chosen = _chosen(media, track)
    if timescale is not None:
        chosen = _at_timescale(chosen, timescale)
    return with_track(media, chosen if offset is None else _delayed(chosen, as_seconds(offset)))


def replace_columns(
    media: Media,
    *,
    track: int | None = None,
    durations: ArrayLike | None = None,
    sync: ArrayLike | None = None,
) -> Media:
    """Replace columns of one track's table. The same frames stay presented, in the same order.

    Args:
        media: Any file but a WAV, opened or edited. The result is MP4.
        track: The track's id. The default is the video, or else the only track.
        durations: Each sample's duration in ticks, or one for all. For video they run in display order.
        sync: Whether each sample is a keyframe, or one value for all.

    Returns:
        The changed file, for `write`.

    Raises:
        MalformedError: A column does not fit the table, or no keyframe would be left.
        UnsupportedError: There is no such track.
    """
    media = as_mp4(media)
    chosen = _chosen(media, track)
    if sync is not None:
        chosen = dataclasses.replace(chosen, table=chosen.table.replace(sync=sync))
        if len(chosen.table) and not len(chosen.table.entry_points):
            raise MalformedError(f"{chosen.place}: with no sync sample, nothing of it could be decoded")
    if durations is not None:
        table = chosen.table.replace(durations=durations)
        if chosen.kind == "video":
            chosen = in_order(chosen, _display_order(chosen), table.durations, chosen.timescale)
        else:
            # The last edit grows or shrinks with the table, so the same tail stays hidden.
            change = Fraction(table.end_dts - chosen.table.end_dts, chosen.timescale)
            segments = chosen.segments[:-1] + [
                s._replace(duration=max(s.duration + change, Fraction(0))) for s in chosen.segments[-1:]
            ]
            chosen = with_edit_list(chosen, table, segments)
    return with_track(media, chosen)


def _chosen(media: Media, track: int | None) -> Track:
    if track is not None:
        return media.track(track)
    return media.tracks[0] if len(media.tracks) == 1 else media.choose("video")


def _display_order(track: Track) -> Ints:
    order = track.frames.order
    return order if len(order) == len(track.table) else track.table.pts.argsort(kind="stable")


def in_order(
    track: Track, order: Ints, durations: Ints, timescale: int, start: Fraction | None = None
) -> Track:
    """Show the samples in `order`, the i-th for `durations[i]`. Each edit keeps its places in that order."""
    times = starts_of(durations)
    pts = np.empty(len(order), np.int64)
    pts[order] = times[:-1]
    shifts = pts - times[:-1]
    delay = -int(shifts.min(initial=0))
    frames, segments = track.frames, []
    places = _display_order(track).argsort()
    at, old_end = max(track.start, Fraction(0)) if start is None else start, track.start
    for shot in frames.shots:
        first = int(places[frames.samples[shot.first]])
        last = int(places[frames.samples[shot.first + shot.count - 1]])
        at += frames.time_of(shot.first) - old_end
        length = Fraction(max(int(times[last + 1]), int(times[last]) + 1) - int(times[first]), timescale)
        segments.append(EditSegment(at, int(times[first]) + delay, length))
        at, old_end = at + length, frames.end_of(shot)
    table = track.table.replace(durations=durations, composition_offsets=shifts + delay, start_dts=0)
    return with_edit_list(track, table, segments, timescale)


def _at_rate(track: Track, fps: Fraction) -> Track:
    if fps <= 0 or fps.numerator > MAX_TIMESCALE:
        raise ValueError(
            f"the frame rate must be above 0 and exact in 31 bits, such as 25 or 30000/1001, not {fps}"
        )
    fits = (track.timescale / fps).denominator == 1
    timescale = track.timescale if fits else fps.numerator * math.ceil(10_000 / fps.numerator)
    order = _display_order(track)
    durations = np.where(np.isin(order, track.frames.pictureless), 0, int(timescale / fps))
    return with_level_edits(in_order(track, order, durations, timescale))


def _at_times(track: Track, timestamps: Sequence[Seconds]) -> Track:
    times, frames = [as_seconds(time) for time in timestamps], track.frames
    # One more than the frames gives the last one's end.
    if len(times) - len(frames) not in (0, 1) or not times:
        raise ValueError(f"{track.place} has {len(frames)} frames, but there are {len(times)} timestamps")
    for index, (before, after) in enumerate(pairwise([Fraction(-1, 10**12), *times])):
        if after <= before:
            raise ValueError(f"timestamps must rise from 0 on, but number {index + 1} is {float(after):g} s")
    if len(frames.shots) > 1:
        raise UnsupportedError(
            f"{track.place}: timestamps cannot be set across the {len(frames.shots)} edits of its edit list"
        )
    timescale = math.lcm(track.timescale, *{(time - times[0]).denominator for time in times})
    timescale = timescale if timescale <= _FINEST_CHOSEN_TIMESCALE else 1_000_000
    steps = np.diff([to_units(time - times[0], timescale) for time in times]).astype(np.int64).clip(1)
    order = _display_order(track)
    pictures, durations = np.flatnonzero(~np.isin(order, frames.pictureless)), np.zeros(len(order), np.int64)
    first = int(np.flatnonzero(order[pictures] == frames.samples[0])[0])
    steps = steps if len(steps) else rescale(track.table.durations[:1], timescale, track.timescale)
    durations[pictures] = np.pad(steps, (first, len(pictures) - first - len(steps)), "edge")
    return in_order(track, order, durations, timescale, times[0])


def _at_timescale(track: Track, timescale: int) -> Track:
    table, old = track.table, track.timescale
    if table.rows.counts is not None and (table.rows.durations * timescale % old).any():
        raise UnsupportedError(f"{track.place}: a timescale of {timescale} cannot time its PCM samples")
    dts = rescale(table.row_dts, timescale, old)
    shifts = rescale(table.row_dts[:-1] + table.rows.composition_offsets, timescale, old) - dts[:-1]
    rows = table.rows._replace(
        durations=np.diff(dts) // table.rows.sample_counts(), composition_offsets=shifts
    )
    segments = [
        segment._replace(start_ticks=scale(segment.start_ticks, timescale, old)) for segment in track.segments
    ]
    result = with_edit_list(track, table.with_rows(rows, int(dts[0])), segments, timescale)
    if track.kind == "video":
        same = np.array_equal(result.frames.samples, track.frames.samples)
        same = same and len(np.unique(result.table.pts)) == len(np.unique(table.pts))
    else:
        same = track.kind != "audio" or result.spans == track.spans
    if not same:
        raise UnsupportedError(
            f"{track.place}: a timescale of {timescale} is too coarse to present the same {track.kind}"
        )
    return result


def _delayed(track: Track, offset: Fraction) -> Track:
    end = track.start + track.duration
    if track.kind == "video":
        segments = segments_from(track, -offset, end)
    else:
        track = on_sample_grid(track) if track.kind == "audio" and track.start + offset < 0 else track
        segments = clip_segments(track.segments, track.timescale, -offset, end)
    if not segments:
        raise ValueError(
            f"{track.place} ends at {float(end):g} s, so an offset of {float(offset):g} s leaves nothing"
        )
    return with_edit_list(track, track.table, segments)
