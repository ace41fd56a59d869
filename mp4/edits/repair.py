"""Mending tables from the file's own content."""

import dataclasses
from collections.abc import Iterator
from fractions import Fraction

import numpy as np

from sampletables.errors import DecodeError, Problem
from sampletables.media import Media
from sampletables.mp4.checks import check_header_durations, check_tables
from sampletables.mp4.edits.retime import in_order
from sampletables.mp4.edits.tracks import cut_table, revised, with_edit_list
from sampletables.mp4.reader import LOST_TRACK
from sampletables.mp4.top_level import TRAILER
from sampletables.mp4.unwritten import written_bytes
from sampletables.packet_layout import packets_of
from sampletables.rows import Ints
from sampletables.survey import is_misordered, survey
from sampletables.timeline import ZERO, EditSegment
from sampletables.track import Track


def repair(media: Media) -> Media:
    """Mend keyframe flags, picture order, truncation and header durations from the file's own content.

    Args:
        media: An MP4 file. Open it with `open_damaged`, since `open` refuses tables that contradict each
            other.

    Returns:
        The mended file, for `write`. Its `notes` say what changed, and its `problems` what could not be
        mended.

    Raises:
        UnsupportedError: The file is not MP4.
    """
    found = [*media.problems, *check_tables(media)]
    notes = [f"{problem}; corrected" for problem in check_header_durations(media)]
    notes += filter(None, map(_note_on, media.problems))
    is_zero_filled = any(problem.code == "zero-filled" for problem in found)
    zeros = written_bytes(media) if is_zero_filled else None
    tracks = []
    for track in media.tracks:
        mended = track
        for mended, note in _mend(track, zeros):  # noqa: B007 (the last step's track is the result)
            notes.append(f"track {track.id}: {note}")
        tracks.append(mended)
    if is_zero_filled:
        media = dataclasses.replace(
            media, metadata=tuple(item for item in media.metadata if item.id != TRAILER)
        )
    return revised(media, tracks, *notes, problems=[problem for problem in found if not problem.repairable])


def _note_on(problem: Problem) -> str | None:
    """What became of a fault that was found on opening. None if another note tells, or nothing did."""
    if problem.code in ("unreadable-box", "zero-filled") or (
        problem.code == "truncated" and problem.place.startswith("byte")
    ):
        return f"{problem}; left that out"
    if problem.repairable and problem.code not in ("truncated", LOST_TRACK):
        return f"{problem}; made to agree"
    return None


def _mend(track: Track, zeros: int | None) -> Iterator[tuple[Track, str]]:
    """`zeros` is where the file's unwritten end starts, if it has one."""
    there = track.num_available if zeros is None else track.table.count_within(zeros)
    if missing := len(track.table) - there:
        track = with_edit_list(track, cut_table(track, 0, there), track.segments)
        if zeros is not None:  # The edits were clipped only to the file's end.
            track = with_edit_list(track, track.table, track.segments)
        where = "lay past the end of the file" if zeros is None else "were never written, and only zeros"
        yield track, f"dropped {missing} samples that {where}; {len(track.table)} remain"
    if track.kind == "audio" and _has_false_durations(track):
        yield _with_true_durations(track), "rebuilt stts from the packets' lengths"
    if track.kind != "video" or not len(track.table):
        return
    sync, order = survey(track)
    if (sync != track.table.sync).any():
        before, track = (
            track.table.sync.sum(),
            dataclasses.replace(track, table=track.table.replace(sync=sync)),
        )
        yield track, f"rebuilt stss from the bitstream: {sync.sum()} keyframes, where it marked {before}"
    if order is not None and is_misordered(track, order):
        yield _reordered(track, order), "rebuilt ctts from the pictures' order"


def _has_false_durations(track: Track) -> bool:
    try:
        _ = track.packet_layout
    except DecodeError:
        return True
    return False


def _with_true_durations(track: Track) -> Track:
    """The track with each packet timed by its sound. Each edit keeps its place among the packets."""
    table, rate = track.table, track.sample_rate
    lengths = _sound_lengths(track)
    stated = table.rows.durations
    if table.rows.counts is None and stated[-1] < stated[-2]:  # The last packet was cut to hide its padding.
        lengths[-1] = min(lengths[-1], lengths[-2] * stated[-1] // stated[-2])
    mended = table.with_rows(table.rows._replace(durations=lengths), 0)
    segments, at, old_end = [], ZERO, ZERO
    for segment in track.segments:
        ends = [segment.start_ticks, float(segment.start_ticks + segment.duration * track.timescale)]
        start, stop = np.interp(ends, table.row_dts, mended.row_dts).round().astype(np.int64).tolist()
        at += max(segment.at - old_end, ZERO)
        segments.append(EditSegment(at, start, Fraction(stop - start, rate)))
        at, old_end = segments[-1].end, segment.end
    return with_edit_list(track, mended, segments, rate)


def _sound_lengths(track: Track) -> Ints:
    """The audio samples in a packet of each row. One that does not decode is taken to be like the rest."""
    rows, sound = track.table.rows, track.sound
    if sound.block_bytes and sound.block_samples:
        return np.maximum(rows.sizes // sound.block_bytes, 1) * sound.block_samples
    if sound.block_samples:
        return np.full(len(rows.sizes), sound.block_samples)
    from sampletables.ffmpeg.decoders import decoded_lengths  # It loads PyAV.

    with track.source.open() as reader:
        found = decoded_lengths(track.description, packets_of(rows, reader))
    lengths = np.array([length or 0 for length in found])[track.table.row_firsts[:-1]]
    return np.where(lengths > 0, lengths, int(np.median(lengths)))


def _reordered(track: Track, order: Ints) -> Track:
    mended = in_order(track, order, track.table.durations, track.timescale)
    delay = int(mended.table.pts.min())
    # An edit list that outlived its ctts starts at the reorder delay, and was never meant to hide frames.
    starts = [edit.start_ticks for edit in track.edits if edit.start_ticks is not None]
    lost_ctts = not np.any(track.table.composition_offsets) and not track.table.start_dts
    return dataclasses.replace(mended, edits=track.edits) if lost_ctts and starts == [delay] else mended
