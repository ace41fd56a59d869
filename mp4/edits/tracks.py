"""The steps that the edits share: cutting a table, giving it an edit list, and swapping tracks in."""

import dataclasses
import math
from collections.abc import Iterable, Sequence
from fractions import Fraction

import numpy as np

from sampletables.errors import Problem, UnsupportedError
from sampletables.media import Media
from sampletables.mp4.gapless import without_gapless_tag
from sampletables.mp4.kept import is_untimed, movie_boxes, track_boxes
from sampletables.mp4.side_tables import (
    DISPENSABLE,
    SideTables,
    build_side_tables,
    cut_side_tables,
    open_entry_points,
    parse_side_tables,
)
from sampletables.rows import Ints, Rows, rows_of_runs
from sampletables.source import BytesSource, ChainSource
from sampletables.table import SampleTable
from sampletables.timeline import Edit, EditSegment, edits_for
from sampletables.track import Track


def revised(
    media: Media, tracks: Sequence[Track], *notes: str, problems: Iterable[Problem] | None = None
) -> Media:
    """`media` with other tracks. A gapless tag stays only while a track still relies on it."""
    kept = movie_boxes(media)
    if not any(track.implied_edit for track in tracks):
        kept = kept._replace(moov=without_gapless_tag(kept.moov))
    if problems is None:
        cut_short = {f"track {track.id}" for track in tracks if track.num_available < len(track.table)}
        problems = (
            problem for problem in media.problems if problem.code != "truncated" or problem.place in cut_short
        )
    changes = {
        "notes": (*media.notes, *notes),
        "problems": tuple(problems),
        "container": kept._replace(edited=True),
    }
    return dataclasses.replace(media, tracks=tracks, **changes)  # type: ignore[arg-type]


def with_track(media: Media, track: Track, *notes: str) -> Media:
    return revised(media, [track if other.id == track.id else other for other in media.tracks], *notes)


def select_tracks(media: Media, *, keep: Iterable[int] | None = None, drop: Iterable[int] = ()) -> Media:
    """Keep some of a file's tracks.

    Args:
        media: Any file but a WAV, opened or edited.
        keep: The ids of the tracks to keep. The default is all of them.
        drop: The ids of tracks to leave out, even if `keep` has them.

    Returns:
        The file with those tracks, for `write`.

    Raises:
        ValueError: No track would be left.
        UnsupportedError: An id is not that of a track.
    """
    kept = {track.id for track in (media.tracks if keep is None else map(media.track, keep))}
    kept -= {media.track(id).id for id in drop}
    if not kept:
        raise ValueError(f"{media.name}: no track would be left")
    tracks = [track for track in media.tracks if track.id in kept]
    if len(tracks) == len(media.tracks):
        return media
    # Another container's tracks are converted later, when it is known whether to MP4 or to WAV.
    return revised(media, tracks) if media.format == "mp4" else dataclasses.replace(media, tracks=tracks)


def editable_tracks(media: Media) -> tuple[list[Track], list[str]]:
    """The tracks whose samples can be cut or joined, and a note on each that is left out."""
    movie_boxes(media)
    for track in media.tracks:
        if track.encrypted:
            raise UnsupportedError(
                f"{track.place} is encrypted, and cannot be edited; drop the track, or decrypt the file"
            )
    reasons = {track.id: reason for track in media.tracks if (reason := _why_left_out(track))}
    return [track for track in media.tracks if track.id not in reasons], list(reasons.values())


def _why_left_out(track: Track) -> str | None:
    if track_boxes(track).handler == "hint":
        return f"left out hint track {track.id}: it numbers the samples of other tracks"
    if is_untimed(track):
        return f"left out track {track.id} ({track.codec}): its samples have no times to go by"
    return None


def side_tables_of(track: Track) -> SideTables:
    boxes = track.table.extra_boxes
    if boxes:
        track.limits.check("table_rows", len(track.table), track.place)
    return parse_side_tables(boxes, len(track.table), track.place)


def table_with_sides(
    like: SampleTable, rows: Rows, sides: SideTables, start_dts: int, place: str
) -> SampleTable:
    extra = build_side_tables(sides)
    points = open_entry_points(extra, int(rows.sample_counts().sum()), place)
    return SampleTable.from_rows(rows, like.entries, start_dts, points, extra, like.limits)


def cut_table(track: Track, start: int, stop: int, without: Ints | None = None) -> SampleTable:
    """Samples `start` to `stop`, less those in `without`, each shown when it was."""
    table = track.table
    if (start, stop) == (0, len(table)) and without is None:
        return table
    if without is None:
        sides = cut_side_tables(side_tables_of(track), slice(start, stop))
        return table_with_sides(table, table.cut_rows(start, stop), sides, table.dts_of(start), track.place)
    samples = np.setdiff1d(np.arange(start, stop), without)
    # The samples that remain take the last decode times, which leaves no hole among them.
    slots = slice(stop - len(samples), stop)
    rows = table.rows.expanded().take(samples)
    rows = rows._replace(
        durations=table.durations[slots], composition_offsets=table.pts[samples] - table.dts[slots]
    )
    sides = cut_side_tables(side_tables_of(track), samples)
    return table_with_sides(table, rows, sides, table.dts_of(slots.start), track.place)


def with_edit_list(
    track: Track, table: SampleTable, segments: Sequence[EditSegment], timescale: int | None = None
) -> Track:
    """The track with `table`, moved to start at time 0, and an edit list that shows `segments` of it."""
    timescale = timescale or track.timescale
    # An edit cannot start before time 0, where negative composition offsets can put a picture.
    lift = max(
        table.start_dts - min((segment.start_ticks for segment in segments), default=table.start_dts), 0
    )
    if (
        track.kind == "video"
        and segments
        and max(segment.start_ticks for segment in segments) > table.pts.min()
    ):
        # FFmpeg mistimes an edit whose first frame has a negative composition offset.
        lift = max(lift, -int(table.rows.composition_offsets.min()))
    moved = [
        segment._replace(start_ticks=segment.start_ticks - table.start_dts + lift) for segment in segments
    ]
    table = table.with_rows(table.rows._replace(composition_offsets=table.rows.composition_offsets + lift), 0)
    table.extra_boxes = tuple(whole for whole in table.extra_boxes if whole[4:8] not in DISPENSABLE)
    # No edit list would show everything.
    edits = edits_for(moved, timescale) or ((Edit(None, Fraction(0)),) if len(table) else ())
    return dataclasses.replace(track, table=table, timescale=timescale, edits=edits, implied_edit=None)


def scaled(track: Track, time: Fraction, timescale: int) -> tuple[Rows, list[EditSegment]]:
    """The track's rows and segments in `timescale`, a multiple of its own, and shown `time` later."""
    rows, factor = track.table.rows, timescale // track.timescale
    segments = [EditSegment(time + at, start * factor, duration) for at, start, duration in track.segments]
    return rows._replace(
        durations=rows.durations * factor, composition_offsets=rows.composition_offsets * factor
    ), segments


def with_packet(track: Track, sample: int, data: bytes) -> Track:
    """The track with one sample's bytes replaced."""
    rows = track.table.rows.expanded()
    offsets, sizes = rows.offsets.copy(), rows.sizes.copy()
    offsets[sample], sizes[sample] = track.source.size, len(data)
    # A chain is extended, not nested, so that many such changes stay one level deep.
    parts = track.source.parts if isinstance(track.source, ChainSource) else (track.source,)
    source = ChainSource([*parts, BytesSource(data)], track.source.name)
    return dataclasses.replace(
        track, table=track.table.with_rows(rows._replace(offsets=offsets, sizes=sizes)), source=source
    )


def with_own_packet(track: Track, data: bytes, duration: int = 1, count: int = 1) -> Track:
    """A track like this one that holds nothing but `data`, `count` times over."""
    rows = rows_of_runs(0, (len(data), duration, count))
    rows = rows if track.description.is_pcm else rows.expanded()
    table = SampleTable.from_rows(rows, (track.description,), limits=track.limits)
    return dataclasses.replace(
        track, table=table, source=BytesSource(data * count, track.source.name), edits=()
    )


def shown_at(track: Track, pts: Ints, end: Fraction, timescale: int) -> Track:
    """The video with these presentation times, in one edit that lasts until `end`.

    The n-th sample is decoded one fixed delay before the n-th picture is shown, and the edit skips the delay.
    """
    dts = np.sort(pts)
    start, end = Fraction(int(dts[0]), timescale), max(end, Fraction(int(dts[-1]) + 1, timescale))
    delay = int((dts - pts).max())
    rows = track.table.rows._replace(
        durations=np.diff(dts, append=math.ceil(end * timescale)), composition_offsets=pts - dts + delay
    )
    return with_edit_list(
        track, track.table.with_rows(rows, 0), [EditSegment(start, delay, end - start)], timescale
    )
