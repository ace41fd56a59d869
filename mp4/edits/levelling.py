"""Choosing decode times so that FFmpeg plays a video of several edits as its edit list says.

Decode times are ours to choose: they change no picture, nor when it is shown.
"""

import math

import numpy as np

from sampletables.mp4.edits.tracks import scaled, with_edit_list
from sampletables.rows import Ints, starts_of
from sampletables.timeline import ZERO, to_units
from sampletables.track import Track

FINE_TIMESCALE = 10_000


def with_level_edits(track: Track) -> Track:
    if track.kind != "video" or len(track.frames.shots) < 2:
        return track
    table, frames = track.table, track.frames
    anchors = np.minimum.reduceat(frames.samples, [shot.first for shot in frames.shots])
    if (np.diff(anchors) <= 0).any():
        return track
    # FFmpeg starts an edit at the decode time of its first stored frame, the anchor. So each anchor must
    # come equally long before its edit.
    leads = np.array([shot.start_ticks for shot in frames.shots]) - table.dts[anchors]
    numbers = np.arange(len(table))
    dts = table.dts + (leads - leads.max())[np.maximum(anchors.searchsorted(numbers, "right") - 1, 0)]
    # Samples that an earlier anchor now overtakes move up to a tick apart.
    dts = np.minimum.accumulate((dts - numbers)[::-1])[::-1] + numbers
    if track.timescale < FINE_TIMESCALE and np.ptp(leads - (dts - table.dts)[anchors]):
        return with_level_edits(_finer(track))  # Even that was not room enough.
    durations = np.append(np.diff(dts), table.durations[-1])
    _hide_slack(track, anchors, durations)
    dts = starts_of(durations, int(dts[0]))[:-1]
    rows = table.rows._replace(durations=durations, composition_offsets=table.pts - dts)
    return with_edit_list(track, table.with_rows(rows, int(dts[0])), track.segments)


def _finer(track: Track) -> Track:
    factor = math.ceil(FINE_TIMESCALE / track.timescale)
    rows, segments = scaled(track, ZERO, factor * track.timescale)
    table = track.table.with_rows(rows, factor * track.table.start_dts)
    return with_edit_list(track, table, segments, factor * track.timescale)


def _hide_slack(track: Track, anchors: Ints, durations: Ints) -> None:
    """FFmpeg repeats a frame whose sample lasts longer than it is shown; give the excess to a hidden one."""
    frames, pts = track.frames, track.table.pts
    hidden = np.ones(len(pts), bool)
    hidden[frames.samples] = False
    for shot, segment, start, stop in zip(frames.shots, track.segments, anchors, anchors[1:], strict=False):
        if hidden[start:stop].any():
            times = pts[frames.samples[shot.first : shot.first + shot.count]]
            end = segment.start_ticks + to_units(segment.duration, track.timescale)
            longest = max(int(np.diff(times, append=end).max()), 1)
            excess = np.where(hidden[start:stop], 0, durations[start:stop] - longest).clip(0)
            durations[start:stop] -= excess
            durations[start + hidden[start:stop].argmax()] += excess.sum()
