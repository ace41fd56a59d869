"""Cuts and joins that need no real support for edit lists, and telling when a file does need it.

A portable track hides no picture, and has one edit at most. It is made of tracks that are already cut
exactly: see `portable_video` and `portable_sound`.
"""

import dataclasses
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from sampletables.media import Media
from sampletables.mp4.edits.cutting import packets_under
from sampletables.mp4.edits.joining import common_timescale, end_to_end
from sampletables.mp4.edits.portable_sound import portable_sound
from sampletables.mp4.edits.portable_video import portable_video
from sampletables.mp4.edits.tracks import cut_table, with_edit_list, with_own_packet
from sampletables.timeline import ZERO, EditSegment, to_units
from sampletables.track import Track

_NEEDS_EDIT_LISTS = "this needs a player that follows edit lists; --portable makes a file that plays anywhere"
# A cut moves to a frame's edge, and a sample lasts through a gap, only if that is no further than this.
_UNNOTICED = Fraction(1, 10)
_NO_TEXT = bytes(2)


def hidden_pictures(media: Media) -> int:
    """The pictures that are stored and can be decoded, but that the edit lists do not show."""
    videos = [track.frames for track in media.tracks if track.kind == "video" and track.edits]
    return sum(len(frames.order) - len(np.unique(frames.samples)) for frames in videos)


def with_note_on_players(media: Media) -> Media:
    """`media` with a last note that names the flag, if it is not portable. An older such note goes."""
    notes = [note for note in media.notes if note != _NEEDS_EDIT_LISTS]
    played = [track for track in media.tracks if track.kind in ("video", "audio")]
    if hidden_pictures(media) or any(len(track.edits) > 1 for track in played):
        notes.append(_NEEDS_EDIT_LISTS)
    return dataclasses.replace(media, notes=tuple(notes))


def notes_on_fragmenting(media: Media) -> list[str]:
    """Players ignore most of an edit list in a fragmented file."""
    if count := hidden_pictures(media):
        harm = f"players will show the {count} pictures that its edit list hides"
    elif any(len(track.segments) > 1 for track in media.tracks if track.kind in ("video", "audio")):
        harm = "players will ignore all but the first of a track's edits"
    else:
        return []
    return [f'in fragments, most {harm}; run "sampletables trim --portable" on the file first']


def on_whole_frames(media: Media, start: Fraction, end: Fraction) -> tuple[Fraction, Fraction]:
    """The range from its first frame's start to its last frame's end, so that no gap needs an edit."""
    frames = media.video.frames if media.video else None
    if frames is None or not (chosen := frames.starting_in(start, end)):
        return start, end
    first = frames.time_of(chosen.start)
    after = frames.time_of(chosen.stop) if chosen.stop < len(frames) else frames.end
    return first if first - start <= _UNNOTICED else start, after if 0 <= after - end <= _UNNOTICED else end


def whole_end(media: Media) -> Fraction:
    """When a part would end if no cut had shortened its last frame. Players skip one that is too brief."""
    if media.video is None or media.video.num_frames < 2:
        return media.duration
    frames = media.video.frames
    last = frames.time_of(-1)
    end = last + min(last - frames.time_of(-2), _UNNOTICED)
    return max(media.duration, end)


def portable_track(parts: Sequence[Track], times: Sequence[Fraction], notes: list[str]) -> Track:
    """One track that presents each of `parts` from its time on. What it had to do is added to `notes`."""
    present = [(track, time) for track, time in zip(parts, times, strict=True) if track.segments]
    if not present:
        return with_edit_list(parts[0], cut_table(parts[0], 0, 0), [])
    if parts[0].kind == "video":
        made = portable_video(present, notes)
    else:
        made = portable_sound(present) if parts[0].kind == "audio" else _portable_other(present, notes)
    return dataclasses.replace(
        parts[0], source=made.source, table=made.table, timescale=made.timescale, edits=made.edits
    )


def _portable_other(parts: Sequence[tuple[Track, Fraction]], notes: list[str]) -> Track:
    """Each sample of text or data starts on time, and lasts until the next one does."""
    timescale = common_timescale([track for track, _ in parts])
    pieces, starts, end, is_squeezed = [], [], ZERO, False
    for track, time in parts:
        for segment in track.segments:
            at = time + segment.at
            if track.codec == "mov_text" and at - end > _UNNOTICED:
                pieces.append(with_own_packet(track, _NO_TEXT))
                starts.append(np.array([to_units(end, timescale)]))
            table = cut_table(track, *packets_under(track, [segment]))
            table = table.with_rows(table.rows.expanded())
            ticks = (table.dts - segment.start_ticks) * (timescale // track.timescale)
            if pieces:
                is_squeezed |= bool(ticks[0] < 0)
                ticks = ticks.clip(0)
            pieces.append(dataclasses.replace(track, table=table))
            starts.append(ticks + to_units(at, timescale))
            end = time + segment.end
    if is_squeezed:
        notes.append(f"{parts[0][0].place}: its samples at the joins are shortened, with all that they hold")
    joined, dts = end_to_end(pieces), np.maximum.accumulate(np.concatenate(starts))
    dts[0] = min(dts[0], 0)
    last = pieces[-1].table.durations[-1] * (timescale // pieces[-1].timescale)
    rows = joined.table.rows._replace(durations=np.append(np.diff(dts), last))
    return with_edit_list(
        joined, joined.table.with_rows(rows), [EditSegment(ZERO, -int(dts[0]), end)], timescale
    )
