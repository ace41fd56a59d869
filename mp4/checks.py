"""Checking a file's tables against each other and against the file."""

from collections.abc import Iterator
from fractions import Fraction

import numpy as np

from sampletables.errors import DecodeError, MediaError, Problem
from sampletables.media import Media
from sampletables.mp4.boxes import body_of, parse_fields
from sampletables.mp4.kept import movie_boxes, track_boxes
from sampletables.mp4.mendable import with_true_remedies
from sampletables.mp4.moov_builder import UNKNOWN_DURATIONS, header_seconds
from sampletables.mp4.top_level import scan_top_level
from sampletables.mp4.trak import table_end_ticks
from sampletables.mp4.unwritten import written_bytes
from sampletables.rows import Ints
from sampletables.survey import is_misordered, survey
from sampletables.track import Track

# Muxers disagree by a frame or two on where a track ends.
_DURATION_SLACK = Fraction(1, 4)


def check_tables(media: Media) -> list[Problem]:
    """What is wrong beyond `media.problems`. No packet is decoded."""
    problems = [problem for track in media.tracks for problem in _check_track(track)]
    if media.tracks and not movie_boxes(media).edited and media.container is not None:
        problems += [*check_header_durations(media), *_check_placement(media), *_check_written(media)]
    return list(with_true_remedies(problems, media.tracks, media.metadata))


def _check_track(track: Track) -> Iterator[Problem]:
    place, end = f"track {track.id}", table_end_ticks(track.table, track.kind)
    beyond = [edit for edit in track.edits if edit.duration and (edit.start_ticks or 0) > end]
    if beyond and len(track.table):
        yield Problem(
            "edit-outside-table",
            place,
            f"an edit starts at tick {beyond[0].start_ticks}, but the table ends at {end}",
        )
    if track.kind == "video" and len(track.table) and not len(track.table.entry_points):
        found = bool(survey(track).sync.any())
        yield Problem("keyframe-flags", place, "no sample is marked as a keyframe", found)
    if track.kind == "audio":
        try:
            _ = track.packet_layout
        except MediaError as error:
            message = str(error).removeprefix(f"{track.place}: ")
            yield Problem("packet-durations", place, message, isinstance(error, DecodeError))


def check_header_durations(media: Media) -> Iterator[Problem]:
    kept = movie_boxes(media)
    if kept.fragmented or kept.edited or any(problem.code == "truncated" for problem in media.problems):
        return
    readings = [_fair_durations(track) for track in media.tracks]
    headers = [
        ("moov", b"mvhd", kept.moov, kept.timescale, [max(each) for each in zip(*readings, strict=True)])
    ]
    for track, fair in zip(media.tracks, readings, strict=True):
        if track.kind in ("video", "audio"):
            boxes = track_boxes(track)
            headers.append((f"track {track.id}", b"tkhd", boxes.trak, kept.timescale, fair))
            headers.append((f"track {track.id}", b"mdhd", boxes.mdia, track.timescale, fair))
    for place, kind, siblings, timescale, fair in headers:
        stated = parse_fields(kind.decode(), body_of(siblings, kind))[0]["duration"]
        if stated not in UNKNOWN_DURATIONS and timescale and fair:
            seconds = Fraction(stated, timescale)
            if not min(fair) - _DURATION_SLACK <= seconds <= max(fair) + _DURATION_SLACK:
                message = (
                    f"{kind.decode()} says {float(seconds):g} s, but the tables give {float(fair[0]):g} s"
                )
                yield Problem("header-duration", place, message, True)


def _fair_durations(track: Track) -> list[Fraction]:
    """What one muxer or another means by a track's duration."""
    stored = Fraction(table_end_ticks(track.table, track.kind), track.timescale)
    summed = Fraction(track.table.end_dts, track.timescale)
    return [header_seconds(track), track.duration, stored, track.start + stored, summed]


def _check_written(media: Media) -> Iterator[Problem]:
    if (start := written_bytes(media)) is not None:
        message = "the file holds only zeros from here on, where its tables list samples"
        yield Problem("zero-filled", f"byte {start}", message, True)


def _check_placement(media: Media) -> Iterator[Problem]:
    source = media.tracks[0].source
    with source.open() as reader:
        mdats = np.array(
            [place[2:] for place in scan_top_level(reader, b"", media.tracks[0].limits).mdats] or [(0, 0)]
        )
    everyone: list[tuple[Ints, Ints]] = []
    for track in media.tracks:
        rows = track.table.cut_rows(0, track.num_available)
        starts = rows.offsets[rows.sizes > 0]
        ends = starts + rows.times_count(rows.sizes)[rows.sizes > 0]
        homes = mdats[np.maximum(mdats[:, 0].searchsorted(starts, "right") - 1, 0)]
        if len(outside := starts[(starts < homes[:, 0]) | (ends > homes[:, 1].clip(max=source.size))]):
            yield Problem(
                "outside-mdat",
                f"track {track.id}",
                f"samples lie outside every mdat, first at byte {outside[0]}",
            )
        # Two tracks may share a whole sample, but no sample may begin inside another.
        everyone.append((starts, ends))
    starts, ends = (np.concatenate(column) for column in zip(*everyone, strict=True))
    order = starts.argsort(kind="stable")
    starts, ends = starts[order], ends[order]
    clash = (starts[1:] < ends[:-1]) & ((starts[1:] != starts[:-1]) | (ends[1:] != ends[:-1]))
    if clash.any():
        yield Problem(
            "overlapping-samples",
            f"byte {starts[1:][clash][0]}",
            f"{clash.sum()} samples begin inside another",
        )


def check_bitstream(track: Track) -> Iterator[Problem]:
    """Compare a video track's keyframe flags and times with its packets' headers."""
    sync, order = survey(track)
    marked = track.table.sync[: len(sync)]
    false, missing = marked & ~sync, sync & ~marked & ~np.isin(np.arange(len(sync)), track.table.entry_points)
    for wrong, what in (
        (false, "marked as keyframes are not"),
        (missing, "that are keyframes are not marked"),
    ):
        if wrong.any():
            yield Problem(
                "keyframe-flags",
                f"track {track.id}",
                f"stss: {wrong.sum()} samples {what}, from sample {wrong.argmax()} on",
                True,
            )
    if is_misordered(track, order):
        yield Problem(
            "picture-order",
            f"track {track.id}",
            "ctts is missing or wrong: its times contradict the pictures' order",
            True,
        )
