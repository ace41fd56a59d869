"""Reading movie fragments into the same table as the samples of `moov`."""

import struct
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from sampletables.errors import MalformedError, Problem
from sampletables.limits import Limits
from sampletables.mp4.boxes import Children
from sampletables.mp4.side_tables import (
    PER_SAMPLE,
    build_side_tables,
    join_side_tables,
    open_entry_points,
    parse_side_tables,
    read_groups,
)
from sampletables.rows import Ints, Rows, join_rows, starts_of
from sampletables.source import Source
from sampletables.table import SampleTable

HAS_BASE, BASE_IS_MOOF = 1, 0x20000
#: The defaults that `tfhd` may state, in their order: description, duration, size, flags.
DEFAULT_FIELDS = (2, 8, 0x10, 0x20)
HAS_OFFSET, HAS_FIRST_FLAGS = 1, 4
#: The per-sample fields of `trun`, in their order: duration, size, flags, composition offset.
SAMPLE_FIELDS = (0x100, 0x200, 0x400, 0x800)
NOT_SYNC, DEPENDS_ON_OTHERS, DEPENDS_ON_NONE = 0x10000, 0x1000000, 0x2000000
_MAX_TICKS = 2**60
_MOST_MISSING_SAMPLES = 1_000_000


class _Run(NamedTuple):
    """One `trun`. Where it has no per-sample field, the default here applies."""

    length: int
    offset: int
    description: int
    duration: int
    size: int
    flags: int
    first_flags: int
    fields: int


@dataclass
class _TrackRuns:
    defaults: tuple[int, ...] = (1, 0, 0, 0)
    count: int = 0
    runs: list[_Run] = field(default_factory=list)
    bodies: dict[int, list[bytes]] = field(default_factory=dict)
    #: The first sample of each fragment that states its time, and that time.
    times: list[tuple[int, int]] = field(default_factory=list)
    side_boxes: list[tuple[int, int, list[bytes]]] = field(default_factory=list)
    #: The first fault in its fragments.
    fault: MalformedError | None = None


class Fragments:
    """Gathers the runs of each `moof` with `struct`, and makes columns of them once at the end."""

    def __init__(self, moov: Children, limits: Limits) -> None:
        self._limits = limits
        self._tracks: dict[int, _TrackRuns] = {}
        if b"mvex" not in moov:
            return
        for kind, _, start, end in moov.inside(b"mvex").places:
            if kind == b"trex" and end - start >= 24:
                track_id, *defaults = struct.unpack_from(">4x5I", moov.data, start)
                self._tracks[track_id] = _TrackRuns(tuple(defaults))

    def add(self, moof: Children, moof_offset: int) -> None:
        data_end: int | None = moof_offset
        for kind, _, start, end in moof.places:
            if kind != b"traf":
                continue
            traf = Children(moof.data, start, end, f"{moof.place}/traf", moof.report)
            flags, track_id = traf.fields(b"tfhd", ">II")
            track = self._tracks.get(track_id) or self._tracks.setdefault(track_id, _TrackRuns())
            try:
                data_end = self._add_traf(
                    traf, track, flags, moof_offset if flags & BASE_IS_MOOF else data_end
                )
            except struct.error:
                fault = MalformedError(f"{traf.place} has a box that is shorter than it claims")
                track.fault, data_end = track.fault or fault, None
            except MalformedError as error:
                track.fault, data_end = track.fault or error, None

    def _add_traf(self, traf: Children, track: _TrackRuns, flags: int, base: int | None) -> int:
        """Return where the fragment's data for this track ends. `base` serves if `tfhd` states none."""
        header, at = traf.body(b"tfhd"), 8
        if flags & HAS_BASE:
            at, base = 16, struct.unpack_from(">Q", header, 8)[0]
        if base is None:
            raise MalformedError(f"{traf.place} has its data after that of a damaged one")
        defaults = list(track.defaults)
        for index, flag in enumerate(DEFAULT_FIELDS):
            if flags & flag:
                at, defaults[index] = at + 4, struct.unpack_from(">I", header, at)[0]
        first, data_end = track.count, base
        for kind, _, start, end in traf.places:
            if kind == b"trun":
                data_end = _add_run(track, traf.data[start:end], base, data_end, defaults, traf.place)
        if track.count > first:
            if b"tfdt" in traf:
                track.times.append((first, traf.fields(b"tfdt", ">4xI", ">4xq")[0]))
            if boxes := [traf.data[start:end] for kind, start, _, end in traf.places if kind in PER_SAMPLE]:
                track.side_boxes.append((first, track.count - first, boxes))
        return data_end

    def extend(
        self,
        table: SampleTable,
        track_id: int,
        kind: str,
        timescale: int,
        source: Source,
        problems: list[Problem],
    ) -> SampleTable:
        """`table`, followed by the track's samples from every fragment."""
        track = self._tracks.get(track_id)
        if track is not None and track.fault:
            raise track.fault
        if track is None or not track.runs:
            return table
        place = f"{source.name}: track {track_id}"
        stays_unexpanded = bool(table.entries and table.entries[0].block_bytes) and not track.side_boxes
        if not stays_unexpanded:
            self._limits.check("table_rows", len(table) + track.count, place)
            # A run of default samples takes no room in its header. Only the last can lack its media.
            if track.count > source.size + _MOST_MISSING_SAMPLES:
                raise MalformedError(f"{place}: fragments list {track.count} samples in {source.size} bytes")
        rows = _rows_of(track, NOT_SYNC | DEPENDS_ON_OTHERS * (kind == "video"), stays_unexpanded)
        if rows.descriptions.max() >= len(table.entries):
            raise MalformedError(
                f"{place}: a fragment uses description {rows.descriptions.max() + 1}, which is missing"
            )
        rows, start_dts = join_rows([table.rows, rows]), 0
        if track.times:
            if max(abs(ticks) for _, ticks in track.times) > _MAX_TICKS:
                raise MalformedError(f"{place}: a fragment's time is past 2**60 ticks")
            samples, times = np.array(track.times).T
            rows, start_dts, restarts, gaps = _apply_times(rows, samples + len(table), times)
            if kind in ("video", "audio"):
                problems += _holes(gaps, rows, timescale, track_id)
            if restarts:
                message = f"time runs backwards at {restarts} fragments, which are taken to follow on"
                problems.append(Problem("fragment-time", f"track {track_id}", message, True))
        if not track.side_boxes:
            return table.with_rows(rows, start_dts)
        try:
            extra = _join_side_boxes(table, track, place)
            points = open_entry_points(extra, len(table) + track.count, place)
        except MalformedError:
            message = "a table of sample groups or flags is shorter than it claims"
            problems.append(Problem("unreadable-box", f"track {track_id}", message, True))
            extra = tuple(whole for whole in table.extra_boxes if whole[4:8] not in PER_SAMPLE)
            points = table.open_entry_points
        return SampleTable.from_rows(rows, table.entries, start_dts, points, extra, self._limits)


def _add_run(track: _TrackRuns, body: bytes, base: int, offset: int, defaults: list[int], place: str) -> int:
    flags, count = struct.unpack_from(">II", body)
    at, first_flags = 8, -1
    if flags & HAS_OFFSET:
        at, offset = at + 4, base + struct.unpack_from(">i", body, at)[0]
    if flags & HAS_FIRST_FLAGS:
        at, first_flags = at + 4, struct.unpack_from(">I", body, at)[0]
    fields = flags & sum(SAMPLE_FIELDS)
    width = fields.bit_count()
    if at + 4 * width * count > len(body):
        raise MalformedError(f"{place}/trun lists {count} samples, but has {len(body)} bytes")
    description, duration, size, default_flags = defaults
    total: int = count * size
    if fields & SAMPLE_FIELDS[1]:
        total = sum(
            struct.unpack_from(f">{width * count}I", body, at)[bool(fields & SAMPLE_FIELDS[0]) :: width]
        )
    if count:
        if not 0 <= offset <= offset + total < 2**62 or count * duration > _MAX_TICKS:
            raise MalformedError(f"{place}/trun puts {count} samples at byte {offset}, which cannot be")
        run = _Run(count, offset, max(description - 1, 0), duration, size, default_flags, first_flags, fields)
        track.runs.append(run)
        track.bodies.setdefault(fields, []).append(body[at : at + 4 * width * count])
        track.count += count
    return offset + total


def _rows_of(track: _TrackRuns, not_sync: int, stays_unexpanded: bool) -> Rows:
    lengths, offsets, descriptions, *defaults, first_flags, fields = np.array(track.runs, np.int64).T
    heights = np.where(fields == 0, 1, lengths) if stays_unexpanded else lengths
    counts = (lengths // heights).repeat(heights)
    columns = [*(column.repeat(heights) for column in defaults), np.zeros(len(counts), np.int64)]
    firsts = starts_of(heights)[:-1]
    for layout, bodies in track.bodies.items():
        present = [column for column, flag in zip(columns, SAMPLE_FIELDS, strict=True) if layout & flag]
        values = np.frombuffer(b"".join(bodies), ">u4")
        chosen = (fields == layout).repeat(heights)
        for index, column in enumerate(present):
            column[chosen] = values[index :: len(present)]
    durations, sizes, flags, shifts = columns
    overridden = (first_flags >= 0) & (fields & SAMPLE_FIELDS[2] == 0)
    flags[firsts[overridden]] = first_flags[overridden]
    within = starts_of(sizes * counts)[:-1]
    return Rows(
        within + (offsets - within[firsts]).repeat(heights),
        sizes,
        durations,
        shifts.astype(np.int32).astype(np.int64),
        flags & not_sync == 0,
        descriptions.repeat(heights),
        counts if stays_unexpanded else None,
    )


def _apply_times(rows: Rows, samples: Ints, times: Ints) -> tuple[Rows, int, int, Ints]:
    """Stretch the sample before each fragment to meet its stated time; count those that cannot.

    It also returns a column of the times that were not met, and one of the ticks that each came late.
    """
    natural = starts_of(rows.times_count(rows.durations))
    shifts = times - natural[starts_of(rows.sample_counts()).searchsorted(samples)]
    start_dts = int(shifts[0]) if samples[0] == 0 else 0
    steps = np.diff(shifts, prepend=start_dts)
    samples, times, steps = samples[steps != 0], times[steps != 0], steps[steps != 0]
    rows = rows.split(samples - 1)
    before = starts_of(rows.sample_counts()).searchsorted(samples - 1)
    durations = rows.durations.copy()
    possible = durations[before] + steps >= 0
    durations[before[possible]] += steps[possible]
    return rows._replace(durations=durations), start_dts, int((~possible).sum()), np.stack([times, steps])


def _holes(gaps: Ints, rows: Rows, timescale: int, track_id: int) -> list[Problem]:
    """A writer only guesses how long a fragment's last sample lasts, so a short gap is no fault."""
    times, lengths = (
        gaps[:, gaps[1] >= max(2 * np.median(rows.durations), timescale / 10)] if gaps.size else gaps
    )
    if not len(times):
        return []
    where = f"{(times[0] - lengths[0]) / timescale:g} s to {times[0] / timescale:g} s"
    more = f", and at {len(times) - 1} later places" * (len(times) > 1)
    return [
        Problem("fragment-gap", f"track {track_id}", f"no fragment holds {where}{more}; some may be missing")
    ]


def _join_side_boxes(table: SampleTable, track: _TrackRuns, place: str) -> tuple[bytes, ...]:
    known = [whole for whole in table.extra_boxes if whole[4:8] in PER_SAMPLE]
    parts = [(0, parse_side_tables(known, len(table), place))]
    groups = read_groups(whole[8:] for whole in known if whole[4:8] == b"sgpd")
    parts += [
        (len(table) + first, parse_side_tables(boxes, count, place, groups))
        for first, count, boxes in track.side_boxes
    ]
    others = [whole for whole in table.extra_boxes if whole[4:8] not in PER_SAMPLE]
    return (*build_side_tables(join_side_tables(parts, len(table) + track.count)), *others)
