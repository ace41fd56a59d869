"""Sound in whole packets, end to end, each within half a packet of where it belongs."""

import dataclasses
from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from sampletables.bitstream.pictures import read_packet
from sampletables.codecs import silent_byte
from sampletables.errors import UnsupportedError
from sampletables.mp4.edits.joining import end_to_end
from sampletables.mp4.edits.tracks import cut_table, with_edit_list, with_own_packet
from sampletables.timeline import ZERO, EditSegment, scale, to_units
from sampletables.track import Track

# A player that ignores the edit plays the pre-roll, and is then late by that much.
_MOST_PREROLL_SECONDS = Fraction(8, 100)
_SILENCE_BYTES = 1 << 20


class _Stretch(NamedTuple):
    """Sound with no gap or cut in it. All counts are of audio samples."""

    #: A track whose packets each last as long as they decode to.
    track: Track
    #: Where the stretch starts in that track's table, and where it belongs in the result.
    stored: int
    at: int
    length: int
    #: The packets that lie end to end around it.
    packets: range
    longest_packet: int

    def nearest_edge(self, ticks: int) -> int:
        """The packet that starts nearest to a place in the table."""
        table = self.track.table
        packet = int(table.samples_at(np.array([ticks]))[0])
        packet += 2 * ticks > table.dts_of(packet) + table.dts_of(packet + 1)
        return min(max(packet, self.packets.start), self.packets.stop)


def portable_sound(parts: Sequence[tuple[Track, Fraction]]) -> Track:
    """Each choice of a packet starts from where the sound so far really ends, so no error builds up."""
    stretches = [stretch for track, time in parts for stretch in _stretches(track, time)]
    if not stretches:
        return with_edit_list(parts[0][0], cut_table(parts[0][0], 0, 0), [])
    pieces: list[Track] = []
    position = priming = 0
    for stretch in stretches:
        track, table, end = stretch.track, stretch.track.table, stretch.at + stretch.length
        if 2 * (stretch.at - position) > stretch.longest_packet:
            silence = list(_silence(track, stretch.at - position))
            pieces += silence
            position += sum(each.table.end_dts for each in silence)
        first = stretch.nearest_edge(stretch.stored + position - stretch.at)
        if not pieces:  # However short its first stretch is, the track starts with a packet of it.
            first = min(first, stretch.packets.stop - 1)
            first, priming = _with_preroll(stretch, first)
            position -= priming
        stop = stretch.nearest_edge(table.dts_of(first) + end - position)
        stop = stretch.packets.stop if stretch is stretches[-1] else max(stop, first + (not pieces))
        if (
            pieces
            and first < stop
            and (track.codec == "vorbis" or not table.cut_rows(first, first + 1).sync[0])
        ):
            raise UnsupportedError(
                f"{track.place}: its packets of {track.codec} depend on those before them, so they cannot be "
                "joined portably; leave --portable out, or convert the sound to AAC with FFmpeg"
            )
        if first < stop:
            pieces.append(dataclasses.replace(track, table=cut_table(track, first, stop)))
            position += table.dts_of(stop) - table.dts_of(first)
    joined = end_to_end(pieces)
    shown = EditSegment(ZERO, priming, Fraction(min(position, end), joined.timescale))
    return with_edit_list(joined, joined.table, [shown])


def _stretches(track: Track, time: Fraction) -> Iterator[_Stretch]:
    """`track` has a tick for each audio sample, as any cut of sound does."""
    starts, lengths, _ = track.packet_layout
    table = track.table.with_rows(track.table.rows._replace(durations=lengths), 0)
    packed, ends = dataclasses.replace(track, table=table), starts + table.rows.times_count(lengths)
    edges = [0, *(1 + np.flatnonzero(starts[1:] != ends[:-1])).tolist(), len(starts)]
    origin, longest = to_units(time + track.start, track.timescale), int(lengths.max(initial=0))
    for span in track.spans:
        for first_row, stop_row in pairwise(edges):
            # Where packets overlap, the later sound wins.
            run_end = int(min([ends[stop_row - 1], *starts[stop_row : stop_row + 1]]))
            low, high = max(span.stored, int(starts[first_row])), min(span.stored + span.count, run_end)
            if low < high:
                stored = low + int(table.row_dts[first_row] - starts[first_row])
                packets = range(table.row_firsts[first_row], table.row_firsts[stop_row])
                yield _Stretch(
                    packed, stored, origin + span.first + low - span.stored, high - low, packets, longest
                )


def _with_preroll(stretch: _Stretch, first: int) -> tuple[int, int]:
    """The packet to start with for `first` to come out right, and the audio samples for the edit to hide."""
    track, table = stretch.track, stretch.track.table
    if not first:  # Any priming shorter than half a packet, such as Opus's, stays as it is.
        return 0, max(stretch.stored - stretch.at, 0)
    start = track.preroll_start(first)
    if table.rows.sync.all():
        earliest = table.dts_of(first) - to_units(_MOST_PREROLL_SECONDS, track.timescale)
        start = max(start, int(table.samples_at(np.array([earliest]))[0]))
    return start, table.dts_of(first) - table.dts_of(start)


def _silence(track: Track, count: int) -> Iterator[Track]:
    """Silent packets for about `count` audio samples. Browsers would close a gap that only the table had."""
    if track.description.is_pcm:
        packet, length = silent_byte(track.codec) * track.description.block_bytes, 1
    else:
        packet, length = _silent_packet(track)
    total, at_once = scale(count, 1, length), max(_SILENCE_BYTES // len(packet), 1)
    limit, needed = ("decoded_bytes", total * len(packet)) if length == 1 else ("table_rows", total)
    track.limits.check(limit, needed, f"{track.place}: filling a gap with silence")
    whole, rest = divmod(total, at_once)
    if whole:
        yield from [with_own_packet(track, packet, length, at_once)] * whole
    if rest:
        yield with_own_packet(track, packet, length, rest)


def _silent_packet(track: Track) -> tuple[bytes, int]:
    from sampletables.ffmpeg.encoders import silent_packet  # It loads PyAV.

    with track.source.open() as reader:
        sample = read_packet(track.table, reader, 0)
    if found := silent_packet(track.description, track.sound, sample):
        return found
    raise UnsupportedError(
        f"{track.place}: a gap in its sound would need silence, which cannot be made in this form of "
        f"{track.codec}; leave --portable out, or convert the sound to AAC with FFmpeg"
    )
