"""An audio track of another container as MP4 stores it: its entries, its gaps, its end and its pre-roll."""

import math
from dataclasses import replace
from fractions import Fraction
from itertools import pairwise

import numpy as np

from sampletables.codecs import silent_byte
from sampletables.description import Description
from sampletables.errors import DecodeError
from sampletables.mp4.assemble import NotStorable
from sampletables.mp4.entries import parse_entry
from sampletables.mp4.raw_aac import needs_unwrapping, unwrapped
from sampletables.mp4.side_tables import SideColumn, build_side_tables
from sampletables.mp4.sound_entries import build_sound_entry
from sampletables.mp4.trak import Movie, described_entries
from sampletables.rows import Ints, Rows, join_rows, run_starts, starts_of
from sampletables.source import BytesSource, ChainSource, Reader
from sampletables.table import SampleTable
from sampletables.timeline import EditSegment, edits_for, to_units
from sampletables.track import Track

# The standard for Opus in MP4 asks for this much pre-roll.
_OPUS_ROLL_SECONDS = Fraction(8, 100)
# A longer gap in PCM stays an edit, so that a wild timestamp cannot fill the disk.
_MOST_SILENT_BYTES = 8 << 20


def convert_sound(track: Track) -> Track:
    """The result is read as any MP4 track is, and is refused unless that gives the same sound."""
    plain = _without_soundless_packets(track)
    starts, lengths, _ = plain.packet_layout
    source = unwrapped(plain) if needs_unwrapping(plain) else plain
    with source.source.open() as reader:
        entries = _entries_of(source, reader)
    table = source.table.with_rows(source.table.rows)
    table.entries, table.extra_boxes = entries, _roll_groups(source)
    result = replace(source, table=table)
    if (result.sample_rate, result.num_channels) != (track.sample_rate, track.num_channels):
        raise NotStorable("its configuration contradicts its packets")
    if not _lies_at(result, starts, lengths):
        raise NotStorable("its packets are not each one frame")
    return _ending_with_its_sound(_with_gaps_in_table(result))


def _without_soundless_packets(track: Track) -> Track:
    """Leave out the likes of repeated headers, for which an MP4 reader would work out a length."""
    rows = track.table.rows
    if track.description.is_pcm or rows.durations.all():
        return track
    kept = rows.durations > 0
    if track.codec == "vorbis":  # A stream's first packet gives nothing, but the second needs it.
        for start, stop in pairwise([*run_starts(rows.descriptions).tolist(), len(kept)]):
            kept[start + max(int(kept[start:stop].argmax()) - 1, 0)] = True
    if not kept.any():
        raise NotStorable("none of its packets gives sound")
    return replace(track, table=track.table.with_rows(rows.take(np.flatnonzero(kept))))


def _entries_of(track: Track, reader: Reader) -> tuple[Description, ...]:
    """The descriptions that reading the written file will give."""
    rows, built = track.table.rows, []
    sounds = [track.sound if each is track.description else each for each in track.table.entries]
    for index, sound in enumerate(sounds):
        row = int(((rows.descriptions == index) & rows.sync).argmax())
        packet = reader.read(int(rows.offsets[row]), int(rows.sizes[row]))
        built.append(parse_entry(build_sound_entry(sound, packet), "audio", track.place))
    table, movie = SampleTable.from_rows(rows, tuple(built)), Movie(reader, track.limits, [])
    entries = described_entries(table, "audio", track.timescale, movie, track.place)
    if {entry.codec for entry in entries} - {sound.codec for sound in sounds} - {"eac3"}:
        raise NotStorable("it would be read back as another codec")
    if len({entry.sample_rate for entry in entries}) < len({sound.sample_rate for sound in sounds}):
        raise NotStorable("its sample rate changes")
    return entries


def _lies_at(track: Track, starts: Ints, lengths: Ints) -> bool:
    """Whether the packets are laid out so. A reader can only guess the length of the last or a silent one."""
    try:
        found = track.packet_layout
    except DecodeError:
        return False
    return np.array_equal(found.starts, starts) and bool(
        ((found.lengths == lengths) | (lengths == 0))[:-1].all()
    )


def _roll_groups(track: Track) -> tuple[bytes, ...]:
    """The sample group that tells a player how many packets to decode ahead of a seek."""
    if track.codec not in ("aac", "opus"):
        return ()
    packets = 1
    if track.codec == "opus":
        shortest = max(int(track.table.rows.durations.min()), 1)
        packets = min(math.ceil(_OPUS_ROLL_SECONDS * track.timescale / shortest), 2**15)
    column = SideColumn(np.ones(len(track.table), np.int64), ((-packets).to_bytes(2, signed=True),))
    return build_side_tables({(b"sbgp", b"roll"): column})


def _with_gaps_in_table(track: Track) -> Track:
    """Let the packet before a gap last through it. FFmpeg would fill an empty edit with the track's start.

    PCM gets silence instead, since players read it by the chunk only if all its frames last one tick.
    A gap stays an edit where a reader would take the longer duration for jitter, or for a longer packet.
    """
    table, segments = track.table, track.segments
    if len(segments) < 2 or track.timescale != track.sample_rate or table.start_dts:
        return track
    ends = np.array([each.start_ticks + to_units(each.duration, track.timescale) for each in segments[:-1]])
    gaps = np.array([to_units(b.at - a.end, track.timescale) for a, b in pairwise(segments)])
    if ((starts := np.array([each.start_ticks for each in segments[1:]])) < ends).any():
        return track
    lasts = table.samples_at(ends - 1)
    rows = table.rows.split(np.concatenate([lasts, lasts + 1]))
    at = starts_of(rows.sample_counts()).searchsorted(lasts)
    places, lengths = starts_of(rows.times_count(rows.durations)), rows.durations
    movable = (starts == ends) & (places[at + 1] == ends) & (2 * gaps >= lengths[at])
    if track.codec == "vorbis":
        movable &= lengths[at] == lengths.max()
    if track.description.is_pcm:
        movable &= (gaps * rows.sizes[at] <= _MOST_SILENT_BYTES) & (track.codec != "pcm_alaw")  # It has no 0.
    gaps = np.where(movable, gaps, 0)
    moved = [
        EditSegment(each.at, each.start_ticks + shift, each.duration + Fraction(gap, track.timescale))
        for each, shift, gap in zip(segments, starts_of(gaps).tolist(), [*gaps.tolist(), 0], strict=True)
    ]
    result = replace(track, edits=edits_for(moved, track.timescale))
    if track.description.is_pcm:
        return _with_silence(result, rows, at[movable], gaps[movable])
    durations = lengths.copy()
    durations[at] += gaps
    result = replace(result, table=table.with_rows(rows._replace(durations=durations)))
    return result if _lies_at(result, starts_of(rows.times_count(durations))[:-1], lengths) else track


def _with_silence(track: Track, rows: Rows, at: Ints, counts: Ints) -> Track:
    """The track of `rows`, with so many silent frames after each of those at `at`."""
    silent = rows.take(at)._replace(offsets=np.full(len(at), track.source.size), counts=counts)
    silence = BytesSource(silent_byte(track.codec) * int(silent.times_count(silent.sizes).max(initial=0)))
    rows = join_rows([rows, silent]).take(np.append(np.arange(len(rows.sizes)), at).argsort(kind="stable"))
    source = ChainSource([track.source, silence], track.source.name)
    return replace(track, table=track.table.with_rows(rows), source=source)


def _ending_with_its_sound(track: Track) -> Track:
    """The last packet's duration leaves out its padding, for players that go by that and not by the edit."""
    table, rate = track.table, track.timescale
    ends = [each.start_ticks + to_units(each.duration, rate) for each in track.segments]
    padding = table.end_dts - max(ends, default=table.end_dts)
    if table.rows.counts is not None or not 0 < padding < table.rows.durations[-1]:
        return track
    durations = table.rows.durations.copy()
    durations[-1] -= padding
    return replace(track, table=table.with_rows(table.rows._replace(durations=durations)))
