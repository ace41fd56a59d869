"""Laying out a fragmented file: an empty `moov`, a `sidx` per track, and a `moof` and `mdat` per fragment."""

import dataclasses
from collections.abc import Iterator
from fractions import Fraction
from itertools import compress, pairwise

import numpy as np

from sampletables.errors import UnsupportedError
from sampletables.media import Media
from sampletables.mp4 import fragments as flags
from sampletables.mp4.boxes import UINT32_MAX, box, box_header, build_fields
from sampletables.mp4.edits.tracks import side_tables_of
from sampletables.mp4.moov_builder import build_moov, header_seconds, movie_timescale
from sampletables.mp4.ranges import Ranges
from sampletables.mp4.side_tables import (
    SideColumn,
    SideTables,
    build_columns,
    build_group_descriptions,
    cut_side_tables,
)
from sampletables.mp4.stbl_builder import build_stbl, check_range
from sampletables.packet_layout import rescale
from sampletables.rows import Ints, Rows, run_starts, starts_of
from sampletables.table import SampleTable
from sampletables.timeline import to_units
from sampletables.track import Track

_MAX_FRAGMENTS, _MAX_FRAGMENT_BYTES = 0xFFFF, 2**31 - 1
_STARTS_WITH_ACCESS_POINT = 1 << 31
_FRAMES_IN_PACKET = 1024
_TFHD_FLAGS = flags.BASE_IS_MOOF | sum(flags.DEFAULT_FIELDS)


def lay_out_fragments(media: Media, seconds: Fraction) -> tuple[bytes, Ranges]:
    """All header bytes, and the ranges of the output, whose `owners` are the tracks and then those bytes."""
    media = dataclasses.replace(media, tracks=[_in_packets(track) for track in media.tracks])
    tracks = media.tracks
    filled = [track for track in tracks if len(track.table)]
    if not filled:
        raise UnsupportedError(f"{media.name}: it has no samples to put in fragments")
    leader = next((track for track in filled if track is media.video), filled[0])
    lead_cuts = _leader_cuts(leader, seconds)
    cuts = [lead_cuts if track is leader else _following_cuts(track, leader, lead_cuts) for track in tracks]
    sides = [_fragment_side_tables(track) for track in tracks]
    headers, parts = [], []
    for index in range(len(lead_cuts) - 1):
        pieces = [
            (owner, *piece)
            for owner, track in enumerate(tracks)
            for piece in _pieces(track.table, int(cuts[owner][index]), int(cuts[owner][index + 1]))
        ]
        headers.append(_build_fragment_header(media, index + 1, pieces, sides))
        parts.append([(owner, rows.offsets, rows.times_count(rows.sizes)) for owner, _, rows in pieces])
    sizes = [
        len(header) + sum(int(part[2].sum()) for part in data)
        for header, data in zip(headers, parts, strict=True)
    ]
    # FFmpeg 5 seeks in a track with no `sidx` by another's times, and so skips fragments.
    # Some readers take only the first, so that is the leader's.
    indexes = b""
    for track in sorted(filled, key=lambda track: track is leader):
        own = cuts[tracks.index(track)]
        times = _fragment_times(track, own, leader, lead_cuts)
        indexes = _build_sidx(track, own, times, sizes, len(indexes)) + indexes
    headers[0] = _build_empty_moov(media, sides) + indexes + headers[0]
    places = starts_of(np.array([len(header) for header in headers]))
    for index, data in enumerate(parts):
        data.insert(0, (len(tracks), places[index : index + 1], np.diff(places[index : index + 2])))
    owners, offsets, lengths = zip(*(part for data in parts for part in data), strict=True)
    ranges = Ranges(
        np.repeat(owners, [len(each) for each in offsets]), np.concatenate(offsets), np.concatenate(lengths)
    )
    return b"".join(headers), ranges


def _in_packets(track: Track) -> Track:
    """PCM with many frames to a sample. In a fragment, readers make a packet of each sample."""
    table = track.table
    rows = table.rows
    if not track.description.is_pcm or rows.counts is None or side_tables_of(track):
        return track
    at_once = np.where(rows.sizes == track.description.block_bytes, _FRAMES_IN_PACKET, 1)
    whole, rest = np.divmod(rows.counts, at_once)
    # Each row gives its whole packets, and then a shorter one.
    counts = np.column_stack((whole, np.sign(rest))).ravel()
    frames = np.column_stack((at_once, rest)).ravel()
    skipped = np.column_stack((0 * whole, whole * at_once)).ravel()
    rows = rows.take(np.arange(len(whole)).repeat(2))
    rows = rows._replace(
        offsets=rows.offsets + skipped * rows.sizes,
        sizes=rows.sizes * frames,
        durations=rows.durations * frames,
        counts=counts,
    )
    return dataclasses.replace(track, table=table.with_rows(rows.expanded()))


def _leader_cuts(track: Track, seconds: Fraction) -> Ints:
    """The first sync sample at or after each multiple of `seconds`, then the number of samples.

    A new description starts a fragment too: FFmpeg seeks wrongly in one that has two `traf` for a track.
    """
    table, step = track.table, max(to_units(seconds, track.timescale), 1)
    if table.rows.counts is None:
        points = np.union1d([0], table.entry_points)
        cuts = points[run_starts(table.dts[points] // step, table.descriptions[points])]
    else:
        cuts = np.unique(
            table.samples_at(np.arange(0, max(table.end_dts, 1), max(step, table.end_dts // len(table))))
        )
    if len(cuts) > _MAX_FRAGMENTS:
        raise UnsupportedError(
            f"{track.place}: {len(cuts)} fragments are more than sidx can list; make them longer"
        )
    return np.append(cuts, len(table))


def _following_cuts(track: Track, leader: Track, lead_cuts: Ints) -> Ints:
    """FFmpeg seeks other tracks to the keyframe's decode time, and mistimes pictures if that lies in an
    earlier fragment than the keyframe. So they are cut at that time, or before."""
    if not len(track.table):
        return np.zeros_like(lead_cuts)
    ticks = _decode_times(leader, lead_cuts[1:-1], track.timescale) - to_units(track.start, track.timescale)
    return np.concatenate([[0], track.table.samples_at(ticks), [len(track.table)]])


def _decode_times(track: Track, samples: Ints, timescale: int) -> Ints:
    """When they are decoded on the movie's timeline, in ticks of `timescale`."""
    ticks = np.array([track.table.dts_of(sample) for sample in samples.tolist()], np.int64)
    return rescale(_on_timeline(track, ticks), timescale, track.timescale)


def _on_timeline(track: Track, ticks: Ints) -> Ints:
    """The track's ticks, moved as its first edit moves them."""
    if not track.segments:
        return ticks
    return ticks - track.segments[0].start_ticks + to_units(track.start, track.timescale)


def _fragment_side_tables(track: Track) -> SideTables:
    tables = side_tables_of(track)
    # A fragment has no stps; a `rap ` group says the same.
    if (marks := tables.pop((b"stps", b""), None)) is not None:
        tables.setdefault((b"sbgp", b"rap "), SideColumn(marks.numbers, (b"\0",)))
    return tables


def _pieces(table: SampleTable, start: int, stop: int) -> Iterator[tuple[int, Rows]]:
    """The first sample and the rows of each `traf`. Unexpanded rows in one must be all alike."""
    rows = table.cut_rows(start, stop)
    alike = (rows.descriptions,) if rows.counts is None else (rows.descriptions, rows.sizes, rows.durations)
    firsts = starts_of(rows.sample_counts(), start)
    for low, high in pairwise([*run_starts(*alike).tolist(), len(rows.sizes)]):
        yield int(firsts[low]), rows.take(slice(low, high))


def _build_fragment_header(
    media: Media, number: int, pieces: list[tuple[int, int, Rows]], sides: list[SideTables]
) -> bytes:
    places = starts_of(np.array([rows.times_count(rows.sizes).sum() for _, _, rows in pieces], np.int64))
    if places[-1] > _MAX_FRAGMENT_BYTES // 2:
        raise UnsupportedError(
            f"{media.name}: a fragment would hold {places[-1]:,} bytes; make the fragments shorter"
        )
    trafs = [_traf_parts(media.tracks[owner], first, rows, sides[owner]) for owner, first, rows in pieces]
    mfhd = box(b"mfhd", build_fields("mfhd", version_and_flags=0, fragment_number=number))
    mdat = box_header(b"mdat", int(places[-1]))
    data_start = 8 + len(mfhd) + sum(12 + len(before) + len(after) for before, after in trafs) + len(mdat)
    built = (
        box(b"traf", a, (data_start + int(at)).to_bytes(4), b)
        for (a, b), at in zip(trafs, places, strict=False)
    )
    return box(b"moof", mfhd, *built) + mdat


def _traf_parts(track: Track, first: int, rows: Rows, side: SideTables) -> tuple[bytes, bytes]:
    """The body of a `traf`, before and after the data offset of its `trun`."""
    check_range("duration", rows.durations, 0, UINT32_MAX)
    count = int(rows.sample_counts().sum())
    marks = np.where(rows.sync, flags.DEPENDS_ON_NONE, flags.NOT_SYNC | flags.DEPENDS_ON_OTHERS)
    varies = [
        (rows.durations != rows.durations[0]).any(),
        (rows.sizes != rows.sizes[0]).any(),
        (marks[1:] != marks[-1]).any(),
        rows.composition_offsets.any(),
    ]
    columns = list(compress((rows.durations, rows.sizes, marks, rows.composition_offsets), varies))
    run_flags = flags.HAS_OFFSET | sum(compress(flags.SAMPLE_FIELDS, varies))
    after = np.column_stack(columns).astype(">u4").tobytes() if columns else b""
    if marks[0] != marks[-1] and not varies[2]:
        run_flags, after = run_flags | flags.HAS_FIRST_FLAGS, int(marks[0]).to_bytes(4) + after
    tfhd = build_fields(
        "tfhd",
        version_and_flags=_TFHD_FLAGS,
        track_id=track.id,
        description=rows.descriptions[0] + 1,
        sample_duration=rows.durations[0],
        sample_size=rows.sizes[0],
        sample_flags=marks[-1],
    )
    tfdt = build_fields("tfdt", version_and_flags=1 << 24, start_ticks=track.table.dts_of(first))
    signed = int(rows.composition_offsets.min() < 0)
    trun = build_fields("trun", version_and_flags=signed << 24 | run_flags, num_samples=count)
    before = box(b"tfhd", tfhd) + box(b"tfdt", tfdt) + box_header(b"trun", len(trun) + 4 + len(after)) + trun
    return before, after + b"".join(build_columns(cut_side_tables(side, slice(first, first + count))))


def _build_empty_moov(media: Media, sides: list[SideTables]) -> bytes:
    stbls = [
        build_stbl(
            SampleTable.from_rows(
                track.table.cut_rows(0, 0),
                track.table.entries,
                extra_boxes=tuple(build_group_descriptions(side)),
            )
        )
        for track, side in zip(media.tracks, sides, strict=True)
    ]
    duration = to_units(max(map(header_seconds, media.tracks)), movie_timescale(media))
    mehd = box(b"mehd", build_fields("mehd", version=1, duration=min(duration, 2**64 - 1)))
    defaults = (box(b"trex", build_fields("trex", track_id=track.id)) for track in media.tracks)
    return build_moov(media, stbls, box(b"mvex", mehd, *defaults))


def _fragment_times(track: Track, cuts: Ints, leader: Track, lead_cuts: Ints) -> Ints:
    """When each fragment's earliest sample is presented, and then when the last one ends."""
    if track.kind == "video":
        pts = np.append(track.table.pts, max(track.frames.end_ticks, track.table.pts.max()))
        return _on_timeline(track, np.maximum.accumulate(np.minimum.reduceat(pts, cuts)))
    if track.kind == "audio":
        return _decode_times(track, cuts, track.timescale)
    # Many fragments have no sample of text or data, and a seek must not be led away from the leader's.
    return _decode_times(leader, lead_cuts, track.timescale) - 1


def _build_sidx(track: Track, cuts: Ints, times: Ints, sizes: list[int], bytes_to_first: int) -> bytes:
    table, times = track.table, np.maximum(times, 0)
    check_range("fragment duration", np.diff(times), 0, UINT32_MAX)
    starts_well = [a < b and table.cut_rows(a, a + 1).sync[0] for a, b in pairwise(cuts.tolist())]
    access = np.array(starts_well) * _STARTS_WITH_ACCESS_POINT
    references = np.column_stack((sizes, np.diff(times), access)).astype(">u4").tobytes()
    fields = build_fields(
        "sidx",
        version=1,
        track_id=track.id,
        timescale=track.timescale,
        earliest_ticks=max(times[0], 0),
        first_offset=bytes_to_first,
        num_references=len(sizes),
    )
    return box(b"sidx", fields, references)
