"""Cutting one track to a range of time: video to the frame, and sound to the audio sample."""

import dataclasses
import math
import struct
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from sampletables.bitstream.pictures import read_packet, syntax_at
from sampletables.keyframes import Keyframes
from sampletables.mp4.edits.levelling import with_level_edits
from sampletables.mp4.edits.tracks import cut_table, with_edit_list, with_packet
from sampletables.rows import Ints, starts_of
from sampletables.source import Reader
from sampletables.table import NO_SAMPLES
from sampletables.timeline import ZERO, EditSegment, clip_segments, to_units
from sampletables.track import Track


def cut_track(track: Track, start: Fraction, end: Fraction, without_leading: bool = False) -> Track:
    if track.kind == "video":
        return _cut_pictures(track, start, end, without_leading)
    return _cut_sound(track, start, end) if track.kind == "audio" else _cut_other(track, start, end)


def _cut_other(track: Track, start: Fraction, end: Fraction) -> Track:
    """Text and timecode hold for their whole duration, so the samples at the ends are shortened.

    A sample of telemetry spreads its readings over its duration. It keeps that, and the edit hides a part.
    """
    segments = clip_segments(track.segments, track.timescale, start, end)
    table = cut_table(track, *packets_under(track, segments))
    if not segments or (track.kind == "data" and track.codec != "tmcd"):
        return with_edit_list(track, table, segments)
    first = min(segment.start_ticks for segment in segments)
    last = max(
        segment.start_ticks + max(to_units(segment.duration, track.timescale), 1) for segment in segments
    )
    rows, skipped = table.rows.expanded(), min(first - table.start_dts, int(table.rows.durations[0]))
    durations = rows.durations.copy()
    durations[0] -= skipped
    durations[-1] = max(durations[-1] - max(table.end_dts - last, 0), 0)
    cut = with_edit_list(
        track, table.with_rows(rows._replace(durations=durations), table.start_dts + skipped), segments
    )
    return (
        _advance_timecode(cut, Fraction(skipped, track.timescale))
        if skipped and track.codec == "tmcd"
        else cut
    )


def _advance_timecode(track: Track, seconds: Fraction) -> Track:
    """A timecode sample is the number of the frame at its start."""
    start, stop = track.table.byte_range(0)
    rate, frame_ticks = struct.unpack(">II", track.description.raw[24:32].ljust(8, b"\0"))
    if stop - start != 4 or not frame_ticks:
        return track
    number = int.from_bytes(track.source.read(start, 4)) + math.ceil(seconds * rate / frame_ticks)
    return with_packet(track, 0, (number % 2**32).to_bytes(4))


def segments_from(track: Track, start: Fraction, end: Fraction) -> list[EditSegment]:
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
                EditSegment(at - start, first_ticks, max(min(frames.end_of(shot), end) - at, shortest))
            )
    return segments


def _cut_pictures(track: Track, start: Fraction, end: Fraction, without_leading: bool = False) -> Track:
    """The frames that start in the range, and the samples that they need."""
    chosen = track.frames.starting_in(start, end)
    samples = track.frames.samples[chosen.start : chosen.stop]
    if not len(samples):
        return with_edit_list(track, cut_table(track, 0, 0), [])
    with track.source.open() as reader:
        first, stop = samples_to_decode(track, samples, reader)
        if false_marks := _false_marks(track, reader, first, chosen):
            sync = track.table.sync.copy()
            sync[false_marks] = False
            track = dataclasses.replace(track, table=track.table.replace(sync=sync))
        dropped = leading_samples(track, first, stop) if without_leading else NO_SAMPLES
        cut = from_keyframe(track, reader, first, stop, dropped)
    return with_level_edits(with_edit_list(cut, cut.table, segments_from(track, start, end)))


def samples_to_decode(track: Track, samples: Ints, reader: Reader) -> tuple[int, int]:
    """The keyframe from which all of `samples` can be decoded, and the sample after the last one needed."""
    keyframes = Keyframes.of(track)
    earliest = sorted({int(samples.min()), int(samples[keyframes.ranks[samples].argmin()])})
    stop = min(keyframes.end_of_picture(int(samples.max())), track.num_available)
    return min(keyframes.find(earliest, reader)[0]), stop


def leading_samples(track: Track, keyframe: int, stop: int) -> Ints:
    """Those before `stop` that are stored after the keyframe, but shown before it."""
    pts = track.table.pts
    return keyframe + np.flatnonzero(pts[keyframe:stop] < pts[keyframe])


def from_keyframe(track: Track, reader: Reader, first: int, stop: int, dropped: Ints = NO_SAMPLES) -> Track:
    """Samples `first` to `stop` less `dropped`, fit to be decoded alone. Each keeps its time in the table."""
    table = cut_table(track, first, stop, dropped if len(dropped) else None)
    # The first may be an open-GOP entry point: nothing comes before it now.
    table = table.with_rows(table.rows._replace(sync=np.append(True, table.rows.sync[1:])))
    if len(track.table.pictureless):
        kept = np.setdiff1d(np.arange(first, stop), dropped)
        table.pictureless = np.flatnonzero(np.isin(kept, track.table.pictureless))
    cut = dataclasses.replace(track, table=table, edits=())
    keyframe = read_packet(track.table, reader, first)
    configuration = Keyframes.of(track).configuration_before(first, memoryview(keyframe), reader)
    return with_packet(cut, 0, configuration + keyframe) if configuration else cut


def _false_marks(track: Track, reader: Reader, first: int, chosen: range) -> list[int]:
    """The sync samples after `first` from which a player might start an edit, though they are no keyframes.

    It would lose pictures from there, as at the start of a gradual refresh.
    """
    frames, table = track.frames, track.table
    openings = [max(shot.first, chosen.start) for shot in frames.shots if shot.first < chosen.stop]
    marks = first + 1 + np.flatnonzero(table.sync[first + 1 : frames.samples[openings].max() + 1])
    return [
        mark
        for mark in marks.tolist()
        if syntax_at(table, mark).is_keyframe(read_packet(table, reader, mark)) is False
    ]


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
        EditSegment(max(track.start, ZERO) + Fraction(first, rate), stored, Fraction(count, rate))
        for first, count, stored in track.spans
    ]
    return with_edit_list(
        track, table.with_rows(rows._replace(durations=durations.clip(0)), 0), segments, rate
    )


def packets_under(track: Track, segments: Sequence[EditSegment]) -> tuple[int, int]:
    """The first packet that the segments show and the one after the last."""
    if not segments:
        return 0, 0
    first = min(segment.start_ticks for segment in segments)
    end = max(
        segment.start_ticks + max(to_units(segment.duration, track.timescale), 1) for segment in segments
    )
    start, last = track.table.samples_at(np.array([first, end - 1])).tolist()
    return start, last + 1


def _cut_sound(track: Track, start: Fraction, end: Fraction) -> Track:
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
                EditSegment(
                    delay + Fraction(begin - low, rate), stored + begin - first, Fraction(stop - begin, rate)
                )
            )
    first, stop = packets_under(track, segments)
    return with_edit_list(
        track, cut_table(track, track.preroll_start(first) if segments else 0, stop), segments
    )
