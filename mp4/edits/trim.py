"""Trimming every track to a range of time, exactly or at keyframes."""

from fractions import Fraction

import numpy as np

from sampletables.errors import UnsupportedError
from sampletables.keyframes import Keyframes
from sampletables.media import Media
from sampletables.mp4.conversion import as_mp4
from sampletables.mp4.edits.chapters import chapters_of, with_chapters
from sampletables.mp4.edits.cutting import cut_track
from sampletables.mp4.edits.portable import on_whole_frames, portable_track, with_note_on_players
from sampletables.mp4.edits.tracks import editable_tracks, revised
from sampletables.rows import Ints
from sampletables.timeline import ZERO, Seconds, as_seconds
from sampletables.track import Track


def trim(
    media: Media,
    start: Seconds = 0,
    end: Seconds | None = None,
    *,
    keyframes: bool = False,
    portable: bool = False,
) -> Media:
    """Cut every track to a range of time, exactly and with no re-encoding.

    It keeps the frames that start in the range, and the sound in it. Samples that are needed only to
    decode those are kept too, and hidden by the edit list.

    Args:
        media: Any file but a WAV, opened or edited. The result is MP4.
        start: Where the range starts, in seconds.
        end: Where it ends, not included. The default is the end of the file.
        keyframes: Whether to widen the range until no picture need be hidden. The result's `notes` give the
            range chosen.
        portable: Whether to make a file that needs no real support for edit lists. The pictures between a
            cut and the nearest safe keyframe are re-encoded, and sound is cut to whole packets. The result's
            `notes` say how many were re-encoded.

    Returns:
        The cut file, for `write`.

    Raises:
        ValueError: The range is empty, starts before 0 or lies past the end.
        UnsupportedError: MP4 cannot hold a track, one is encrypted, or no keyframe cut is possible; or a
            portable cut would have to re-encode a codec other than H.264 and HEVC.
        DecodeError: A picture that a portable cut re-encodes is damaged.
    """
    media = as_mp4(media)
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
    if portable:
        low, high = on_whole_frames(media, low, high)
    cuts = [cut_track(track, low, high, track is leader) for track in tracks]
    if portable:
        cuts = [portable_track([cut], [ZERO], notes) for cut in cuts]
    trimmed = with_note_on_players(revised(media, cuts, *notes))
    chapters = chapters_of(media)
    current = [(ZERO, title) for at, title in chapters if at <= low][-1:]
    return with_chapters(trimmed, current + [(at - low, title) for at, title in chapters if low < at < high])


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
    keyframes = Keyframes.of(track)
    marked = np.flatnonzero(np.isin(samples, track.table.entry_points))
    with track.source.open() as reader:
        for index in [*marked[marked <= wanted][::-1].tolist(), *marked[marked > wanted].tolist()]:
            if keyframes.find([int(samples[index])], reader)[0] == [samples[index]]:
                return int(index)
    raise UnsupportedError(f"{track.place}: it shows no keyframe to cut at; trim it exactly instead")
