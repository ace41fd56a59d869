"""Cutting audio tracks to the audio sample."""

from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from sampletables.mp4.edits.tracks import cut_table, shown_as
from sampletables.preroll import preroll_start
from sampletables.rows import starts_of
from sampletables.timeline import ZERO, Segment, to_units
from sampletables.track import Track


def on_sample_grid(track: Track) -> Track:
    """The same sound with a tick per audio sample and no jitter, so that a cut anywhere moves nothing.

    Every packet lasts as long as it decodes to, the last one too; the edit list hides the padding.
    """
    rate, (starts, lengths, _) = track.sample_rate, track.packet_layout
    table = cut_table(track, 0, track.num_available)
    rows, lasts = table.rows, table.row_firsts[1:] - 1
    end = max((span.stored + span.count for span in track.spans), default=0)
    ends = starts + rows.times_count(lengths)
    gaps = np.append(starts[1:], max(end, ends.max(initial=0)))[: len(ends)] - ends
    rows = rows._replace(durations=lengths, composition_offsets=np.zeros_like(lengths)).split(
        lasts[gaps != 0]
    )
    durations = rows.durations.copy()
    durations[starts_of(rows.sample_counts()).searchsorted(lasts[gaps != 0])] += gaps[gaps != 0]
    segments = [
        Segment(max(track.start, ZERO) + Fraction(first, rate), stored, Fraction(count, rate))
        for first, count, stored in track.spans
    ]
    return shown_as(track, table.with_rows(rows._replace(durations=durations.clip(0)), 0), segments, rate)


def packets_under(track: Track, segments: Sequence[Segment]) -> tuple[int, int]:
    """The first packet that the segments show and the one after the last."""
    if not segments:
        return 0, 0
    first = min(segment.start_ticks for segment in segments)
    end = max(
        segment.start_ticks + max(to_units(segment.duration, track.timescale), 1) for segment in segments
    )
    start, last = track.table.samples_at(np.array([first, end - 1])).tolist()
    return start, last + 1


def cut_sound(track: Track, start: Fraction, end: Fraction) -> Track:
    """The audio samples that `get_samples_played_in_range(start, end)` returns, and their pre-roll."""
    origin, track = track.start, on_sample_grid(track)
    rate = track.sample_rate
    low, high = (max(to_units(time - origin, rate), 0) for time in (start, end))
    delay = max(origin - start, Fraction(0))
    segments = []
    for first, count, stored in track.spans:
        begin, stop = max(first, low), min(first + count, high)
        if begin < stop:
            segments.append(
                Segment(
                    delay + Fraction(begin - low, rate), stored + begin - first, Fraction(stop - begin, rate)
                )
            )
    first, stop = packets_under(track, segments)
    return shown_as(track, cut_table(track, preroll_start(track, first) if segments else 0, stop), segments)
