"""Video with no hidden picture: copy all that can be decoded without one, and re-encode the rest."""

import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from sampletables.bitstream.pictures import MAX_REORDER, description_runs, read_packet, syntax_at
from sampletables.keyframes import Keyframes
from sampletables.mp4.edits.cutting import from_keyframe, leading_samples
from sampletables.mp4.edits.joining import common_timescale, end_to_end
from sampletables.mp4.edits.levelling import FINE_TIMESCALE
from sampletables.mp4.edits.open_gops import with_safe_keyframes
from sampletables.mp4.edits.reencoding import notes_on_reencoding, reencoded
from sampletables.mp4.edits.tracks import shown_at, with_packet
from sampletables.rows import Ints, run_starts
from sampletables.source import Reader
from sampletables.table import NO_SAMPLES
from sampletables.timeline import to_units
from sampletables.track import Track


class _Copy(NamedTuple):
    """The pictures of a shot that can be copied: those from place `start` to `stop` in display order."""

    start: int
    stop: int
    keyframe: int
    #: The keyframe's leading pictures that are not copied with it.
    dropped: Ints


def portable_video(parts: Sequence[tuple[Track, Fraction]], notes: list[str]) -> Track:
    """Every frame starts when it did, but for the first, which starts at 0. A frame lasts through a gap."""
    pieces: list[Track] = []
    origins: list[Fraction] = []
    changed: list[tuple[Track, int]] = []
    after_copy = False
    for track, time in parts:
        with track.source.open() as reader:
            for samples, origin in _shots(track):
                copy = _find_copy(track, reader, samples, after_copy)
                head, tail = samples[: copy.start], samples[copy.stop :]
                after_copy = copy.start < copy.stop and not len(tail)
                changed += [(track, len(some)) for some in (head, tail) if len(some)]
                if len(head):
                    pieces.append(reencoded(track, reader, head))
                if copy.start < copy.stop:
                    pieces.append(_copied(track, reader, samples, copy, follows=bool(pieces)))
                if len(tail):
                    pieces.append(reencoded(track, reader, tail))
                origins += [time + origin] * (len(pieces) - len(origins))
    notes += notes_on_reencoding(parts[0][0], changed, sum(track.num_frames for track, _ in parts))
    last, time = parts[-1]
    return with_safe_keyframes(_with_one_edit(pieces, origins, time + last.frames.end), notes)


def _shots(track: Track) -> Iterator[tuple[Ints, Fraction]]:
    """The samples that each edit shows with one description, and when tick 0 of the table would be shown."""
    frames = track.frames
    starts = np.array([start for start, _ in description_runs(track.table, len(track.table))])
    for shot in frames.shots:
        samples = frames.samples[shot.first : shot.first + shot.count]
        for some in np.split(samples, run_starts(starts.searchsorted(samples, "right"))[1:]):
            yield some, shot.at - Fraction(shot.start_ticks, track.timescale)


def _find_copy(track: Track, reader: Reader, samples: Ints, after_copy: bool) -> _Copy:
    for place in np.flatnonzero(np.isin(samples, [samples.min(), *track.table.entry_points])).tolist():
        keyframe = int(samples[place])
        opening = _opening(track, reader, keyframe, samples[max(place - MAX_REORDER, 0) : place])
        if opening is None:
            continue
        kept, dropped = opening
        # At a broken link, FFmpeg 8 mixes up the pictures on either side unless the parameter sets change.
        if after_copy and place == kept and _as_broken_link(track, reader, keyframe):
            continue
        if count := _count_without_hidden(track, keyframe, samples[place - kept :], dropped):
            return _Copy(place - kept, place - kept + count, keyframe, dropped)
    return _Copy(len(samples), len(samples), 0, NO_SAMPLES)


def _opening(track: Track, reader: Reader, keyframe: int, shown_before: Ints) -> tuple[int, Ints] | None:
    """How many leading pictures a copy from here keeps, and which it drops; None if none can start here."""
    table, syntax = track.table, syntax_at(track.table, keyframe)
    packet = read_packet(table, reader, keyframe)
    # An open GOP of H.264 goes on numbering and marking the pictures before it, so only an IDR will do.
    if Keyframes.of(track).find([keyframe], reader)[0] != [keyframe] or syntax.spliced(packet) is None:
        return None
    leading = leading_samples(track, keyframe, min(keyframe + 2 * MAX_REORDER, len(table)))
    packets = [read_packet(table, reader, sample) for sample in leading.tolist()]
    pictures = np.setdiff1d(leading, track.frames.pictureless)
    if np.isin(pictures, shown_before).all() and not any(
        syntax.needs_earlier_gop(packet, p) for p in packets
    ):
        return len(pictures), NO_SAMPLES
    # Only in H.264 may later pictures refer to leading ones.
    return (0, leading) if track.codec != "h264" or all(map(syntax.is_disposable, packets)) else None


def _count_without_hidden(track: Track, keyframe: int, samples: Ints, dropped: Ints) -> int:
    """The most of `samples`, from the first on, that follow `keyframe` with no other among them."""
    is_picture = np.arange(len(track.table)) >= keyframe
    is_picture[dropped] = is_picture[track.frames.pictureless] = False
    stored = is_picture.cumsum()[np.maximum.accumulate(samples)]
    return int(np.flatnonzero(stored == np.arange(1, len(samples) + 1)).max(initial=-1)) + 1


def _copied(track: Track, reader: Reader, samples: Ints, copy: _Copy, follows: bool) -> Track:
    stop = Keyframes.of(track).end_of_picture(int(samples[copy.start : copy.stop].max()))
    piece = from_keyframe(track, reader, copy.keyframe, stop, copy.dropped[copy.dropped < stop])
    with piece.source.open() as own:
        link = _as_broken_link(piece, own, 0) if follows else None
    return with_packet(piece, 0, link) if link else piece


def _as_broken_link(track: Track, reader: Reader, keyframe: int) -> bytes | None:
    """An open-GOP keyframe of HEVC, marked so that it can follow other pictures. None for any other."""
    packet = read_packet(track.table, reader, keyframe)
    spliced = syntax_at(track.table, keyframe).spliced(packet)
    return None if spliced == packet else spliced


def _with_one_edit(pieces: Sequence[Track], origins: Sequence[Fraction], end: Fraction) -> Track:
    timescale = common_timescale(pieces)
    if any((origin * timescale).denominator > 1 for origin in origins):
        timescale *= math.ceil(FINE_TIMESCALE / timescale)
    pts = np.concatenate(
        [
            piece.table.pts * (timescale // piece.timescale) + to_units(origin, timescale)
            for piece, origin in zip(pieces, origins, strict=True)
        ]
    )
    pts[pts == pts.min()] = 0
    return shown_at(end_to_end(pieces), pts, end, timescale)
