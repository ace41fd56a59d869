"""Trimming every track to a range of time."""

import math
import struct
from fractions import Fraction

from sampletables.media import Media
from sampletables.mp4.edits.chapters import chapters_of, with_chapters
from sampletables.mp4.edits.pictures import cut_pictures, keyframe_range
from sampletables.mp4.edits.sound import cut_sound, packets_under
from sampletables.mp4.edits.tracks import cut_table, editable_tracks, revised, shown_as, with_packet
from sampletables.timeline import Seconds, as_seconds, clip_segments, to_units
from sampletables.track import Track


def trim(media: Media, start: Seconds = 0, end: Seconds | None = None, *, keyframes: bool = False) -> Media:
    """Keep the frames that start from `start` to `end` seconds and the sound between, exactly.

    Samples that are needed only to decode those are kept, and hidden by the edit list. `keyframes`
    widens the range until no picture need be hidden; the result's `notes` give the range chosen.
    """
    tracks, notes = editable_tracks(media)
    low, high = as_seconds(start), media.duration if end is None else as_seconds(end)
    if not 0 <= low < min(high, media.duration):
        raise ValueError(
            f"{media.name}: nothing lies between {float(low):g} s and {float(high):g} s; "
            f"the file lasts {float(media.duration):g} s"
        )
    leader = media.video if keyframes and media.video and media.video.num_frames else None
    if leader is not None:
        low, high = keyframe_range(leader, low, high)
    if keyframes:
        notes.append(f"cut from {float(low):.6g} s to {float(min(high, media.duration)):.6g} s")
    trimmed = revised(media, [cut_track(track, low, high, track is leader) for track in tracks], *notes)
    chapters = chapters_of(media)
    current = [(Fraction(0), title) for at, title in chapters if at <= low][-1:]
    return with_chapters(trimmed, current + [(at - low, title) for at, title in chapters if low < at < high])


def cut_track(track: Track, start: Fraction, end: Fraction, without_leading: bool = False) -> Track:
    if track.kind == "video":
        return cut_pictures(track, start, end, without_leading)
    return cut_sound(track, start, end) if track.kind == "audio" else _cut_other(track, start, end)


def _cut_other(track: Track, start: Fraction, end: Fraction) -> Track:
    """Text, timecode and data hold for their whole duration, so the samples at the ends are shortened."""
    segments = clip_segments(track.segments, track.timescale, start, end)
    table = cut_table(track, *packets_under(track, segments))
    if not segments:
        return shown_as(track, table, [])
    first = min(segment.start_ticks for segment in segments)
    last = max(
        segment.start_ticks + max(to_units(segment.duration, track.timescale), 1) for segment in segments
    )
    rows, skipped = table.rows.expanded(), min(first - table.start_dts, int(table.rows.durations[0]))
    durations = rows.durations.copy()
    durations[0] -= skipped
    durations[-1] = max(durations[-1] - max(table.end_dts - last, 0), 0)
    cut = shown_as(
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
