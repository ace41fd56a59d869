"""Cutting video tracks to the frame."""

from fractions import Fraction

import numpy as np

from sampletables.bitstream.pictures import read_packet
from sampletables.errors import UnsupportedError
from sampletables.mp4.edits.levelling import with_level_edits
from sampletables.mp4.edits.tracks import cut_table, shown_as, with_packet
from sampletables.rows import Ints
from sampletables.starts import Starts
from sampletables.timeline import Segment
from sampletables.track import Track


def segments_from(track: Track, start: Fraction, end: Fraction) -> list[Segment]:
    """What shows the frames that start from `start` to `end`, moved so that `start` becomes 0."""
    frames, pts = track.frames, track.table.pts
    chosen, segments = frames.starting_in(start, end), []
    for shot in frames.shots:
        first, stop = max(shot.first, chosen.start), min(shot.first + shot.count, chosen.stop)
        if first < stop:
            at, first_ticks = frames.time_of(first), int(pts[frames.samples[first]])
            # Readers round an edit to whole ticks, which must not lose the last frame.
            shortest = Fraction(int(pts[frames.samples[stop - 1]]) - first_ticks + 1, track.timescale)
            segments.append(
                Segment(at - start, first_ticks, max(min(frames.end_of(shot), end) - at, shortest))
            )
    return segments


def cut_pictures(track: Track, start: Fraction, end: Fraction, without_leading: bool = False) -> Track:
    """The frames that start in the range, and the samples that they need."""
    chosen = track.frames.starting_in(start, end)
    samples = track.frames.samples[chosen.start : chosen.stop]
    if not len(samples):
        return shown_as(track, cut_table(track, 0, 0), [])
    starts, stop = Starts.of(track), int(samples.max()) + 1
    with track.source.open() as reader:
        earliest = sorted({int(samples.min()), int(samples[starts.ranks[samples].argmin()])})
        first = min(starts.find(earliest, reader)[0])
        keyframe = read_packet(track.table, reader, first)
        configuration = starts.configuration_before(first, memoryview(keyframe), reader)
    leading = first + np.flatnonzero(track.table.pts[first:stop] < track.table.pts[first])
    table = cut_table(track, first, stop, leading if without_leading and len(leading) else None)
    if not table.rows.sync[0]:  # An open-GOP entry point: nothing comes before it now.
        table = table.with_rows(table.rows._replace(sync=np.append(True, table.rows.sync[1:])))
    cut = with_level_edits(shown_as(track, table, segments_from(track, start, end)))
    return with_packet(cut, 0, configuration + keyframe) if configuration else cut


def keyframe_range(track: Track, start: Fraction, end: Fraction) -> tuple[Fraction, Fraction]:
    """The smallest range around `start` to `end` that can be cut with no hidden frame."""
    frames = track.frames
    first, last = frames.index_at(start), max(frames.starting_in(start, end).stop - 1, frames.index_at(start))
    shot = next(
        (shot for shot in frames.shots if shot.first <= first and last < shot.first + shot.count), None
    )
    if shot is None:
        raise UnsupportedError(
            f"{track.place}: a keyframe cut must lie within one edit of the track's edit list"
        )
    samples = frames.samples[shot.first : shot.first + shot.count]
    opening = _opening_keyframe(track, samples, first - shot.first)
    # A cut is clean after a frame if no frame up to it is stored behind a later one, or behind a hidden one.
    shown, pts = samples[opening:], track.table.pts
    stored = np.cumsum(pts[shown[0] :] >= pts[shown[0]])
    clean = opening + np.flatnonzero(
        stored[np.maximum.accumulate(shown).clip(shown[0]) - shown[0]] == np.arange(1, len(shown) + 1)
    )
    stop = int(clean[min(int(clean.searchsorted(last - shot.first)), len(clean) - 1)]) + 1
    finish = frames.time_of(shot.first + stop) if stop < shot.count else frames.end_of(shot)
    return frames.time_of(shot.first + opening), finish


def _opening_keyframe(track: Track, samples: Ints, wanted: int) -> int:
    """Where among `samples` the keyframe at or before `wanted` is; else, if that is hidden, the next."""
    starts = Starts.of(track)
    marked = np.flatnonzero(np.isin(samples, track.table.entry_points))
    with track.source.open() as reader:
        for index in [*marked[marked <= wanted][::-1].tolist(), *marked[marked > wanted].tolist()]:
            if starts.find([int(samples[index])], reader)[0] == [samples[index]]:
                return int(index)
    raise UnsupportedError(f"{track.place}: it shows no keyframe to cut at; trim it exactly instead")
