"""From the boxes of `stbl` to a `SampleTable`."""

import dataclasses

import numpy as np

from sampletables.description import Description
from sampletables.errors import MalformedError, Problem
from sampletables.limits import DEFAULT_LIMITS, Limits
from sampletables.mp4.boxes import Children, code
from sampletables.mp4.entries import parse_stsd
from sampletables.mp4.side_tables import open_entry_points
from sampletables.rows import Bools, Ints, Rows, starts_of
from sampletables.table import SampleTable

_REBUILT = frozenset(b"stsd stsz stz2 stsc stts ctts stss stco co64 free skip".split())
# As in FFmpeg, a duration this close to 2**32 is a step backwards that a muxer wrote unsigned.
_BACKWARD_STEP = 2**32 - 480_000


def parse_stbl(data: bytes, *, limits: Limits = DEFAULT_LIMITS) -> SampleTable:
    """Parse a whole `stbl` box, as `build_stbl` returns it."""
    data = bytes(data)
    parser = TableParser(Children(data, 0, len(data), "<bytes>: ").inside(b"stbl"), limits, "stbl")
    table = parser.parse(None)
    if parser.problems:
        raise MalformedError(str(parser.problems[0]))
    return table


class TableParser:
    """Checks every count against the bytes present before it allocates. Disagreements go to `problems`."""

    def __init__(self, stbl: Children, limits: Limits, place: str) -> None:
        self._stbl, self._limits, self._place = stbl, limits, place
        self.problems: list[Problem] = []

    def parse(self, kind: str | None) -> SampleTable:
        stbl = self._stbl
        entries = parse_stsd(stbl, kind)
        constant_size, sizes, count = self._sizes()
        offsets, counts, descriptions = self._chunks(len(entries))
        held = int(counts.sum())
        if held != count:
            self._disagree(count, held, "stsc", "puts in chunks")
            count = min(count, held)
            counts = np.diff(np.minimum(starts_of(counts), count))
        if sizes is None and count and entries[0].block_bytes and b"stss" not in stbl:
            entries, rows = self._runs(entries, constant_size, count, offsets, counts, descriptions)
        else:
            self._limits.check("table_rows", count, stbl.place)
            sizes = np.full(count, constant_size) if sizes is None else sizes[:count]
            within = starts_of(sizes)
            offsets = within[:-1] + (offsets - within[counts.cumsum() - counts]).repeat(counts)
            used = descriptions.repeat(counts) if len(entries) > 1 else np.zeros(count, np.int64)
            rows = Rows(offsets, sizes, *self._times(count), self._sync(count), used)
        extra = tuple([stbl.data[a:b] for name, a, _, b in stbl.places if name not in _REBUILT])
        points = open_entry_points(extra, count if rows.counts is None else 0, stbl.place)
        return SampleTable.from_rows(rows, entries, 0, points, extra, self._limits)

    def _disagree(self, count: int, found: int, name: str, verb: str) -> None:
        # Entries beyond the last sample are harmless, and muxers do leave the last sample untimed.
        guessed = found < count - (name != "stsc") or found == 0
        message = f"stsz lists {count} samples but {name} {verb} {found}"
        self.problems.append(
            Problem("table-mismatch" if guessed else "table-surplus", self._place, message, True)
        )

    def _sizes(self) -> tuple[int, Ints | None, int]:
        """The constant size or else each sample's, and the number of samples."""
        stbl = self._stbl
        if b"stz2" not in stbl:
            if b"stsz" not in stbl and not len(stbl.array(b"stts", ">u4", 2)):
                return 0, None, 0
            constant, count = stbl.fields(b"stsz", ">4xII")
            return constant, None if constant else stbl.array(b"stsz", ">u4", count_at=8), count
        bits, count = stbl.fields(b"stz2", ">7xBI")
        if bits in (8, 16):
            return 0, stbl.array(b"stz2", f">u{bits // 8}", count_at=8), count
        pairs = np.frombuffer(stbl.body(b"stz2")[12:], np.uint8)
        if bits != 4 or count > 2 * len(pairs):
            raise MalformedError(f"{stbl.place}/stz2 cannot hold {count} sizes of {bits} bits")
        self._limits.check("table_rows", count, stbl.place)
        return 0, np.column_stack((pairs >> 4, pairs & 15)).ravel()[:count].astype(np.int64), count

    def _chunks(self, num_entries: int) -> tuple[Ints, Ints, Ints]:
        """Each chunk's offset, number of samples and description."""
        stbl = self._stbl
        offsets = stbl.array(b"co64", ">u8") if b"co64" in stbl else stbl.array(b"stco", ">u4")
        if b"co64" in stbl and (offsets >> 62).any():
            raise MalformedError(f"{stbl.place}/co64 has an offset past 2**62")
        runs = stbl.array(b"stsc", ">u4", 3)
        if not len(runs) or not len(offsets):
            return offsets[:0], offsets[:0], offsets[:0]
        bounds = np.empty(len(runs) // 3 + 1, np.int64)
        bounds[-1] = len(offsets) + 1
        np.minimum(runs[::3], bounds[-1], out=bounds[:-1])
        lengths = bounds[1:] - bounds[:-1]
        if bounds[0] != 1 or lengths.min() < 0:
            raise MalformedError(f"{stbl.place}/stsc does not number its chunks upwards from 1")
        descriptions = np.maximum(runs[2::3] - 1, 0).repeat(lengths)
        if descriptions.max() >= num_entries:
            raise MalformedError(
                f"{stbl.place}/stsc uses description {descriptions.max() + 1} of {num_entries}"
            )
        return offsets, runs[1::3].repeat(lengths), descriptions

    def _fitted(self, name: bytes, count: int) -> tuple[Ints, Ints]:
        """The lengths and values of a run-length table, made to cover exactly `count` samples."""
        runs = self._stbl.array(name, ">u4", 2)
        lengths, values = runs[::2], runs[1::2]
        covered = int(lengths.sum())
        if covered != count:
            if name == b"stts" or covered:
                self._disagree(count, covered, code(name), "times")
            lengths = np.diff(np.minimum(starts_of(lengths), count), append=count)
            values = np.append(
                values, values[-1] if len(values) and name == b"stts" else int(name == b"stts")
            )
        return lengths, values

    def _times(self, count: int) -> tuple[Ints, Ints]:
        """Durations and composition offsets."""
        if b"ctts" in self._stbl:
            lengths, values = self._fitted(b"ctts", count)
            shifts = values.astype(np.int32).astype(np.int64).repeat(lengths)  # Signed in both versions.
        else:
            shifts = np.zeros(count, np.int64)
        lengths, values = self._fitted(b"stts", count)
        if not count or values.max() < _BACKWARD_STEP:
            return values.repeat(lengths), shifts
        stated = starts_of(np.where(values < _BACKWARD_STEP, values, values - 2**32).repeat(lengths))
        forward = np.maximum.accumulate(stated)
        return np.diff(forward), shifts + (stated - forward)[:-1]

    def _sync(self, count: int) -> Bools:
        if b"stss" not in self._stbl:
            return np.ones(count, bool)
        numbers = self._stbl.array(b"stss", ">u4")
        marks = np.zeros(count + 2, bool)
        marks[np.minimum(numbers, count + 1)] = True
        if marks[0] or marks[-1]:
            self.problems.append(
                Problem("table-surplus", self._place, "stss lists samples that do not exist", True)
            )
        return marks[1:-1]

    def _runs(
        self, entries: tuple[Description, ...], size: int, count: int, offsets: Ints, counts: Ints, used: Ints
    ) -> tuple[tuple[Description, ...], Rows]:
        """PCM and its like: a row per chunk, cut again where the duration changes."""
        lengths, values = self._fitted(b"stts", count)
        offsets, used, counts = offsets[counts > 0], used[counts > 0], counts[counts > 0]
        sizes = np.full(len(counts), size)
        # Old tables count audio frames and say that each is 1 byte, or whatever else.
        by_frame = size == 1 or (values[lengths > 0] == 1).all()
        if by_frame:
            sizes = np.array([entry.block_bytes or size for entry in entries])[used]
        zeros = np.zeros(len(counts), np.int64)
        rows = Rows(offsets, sizes, zeros, zeros, np.ones(len(counts), bool), used, counts)
        block = entries[0].block_samples
        if by_frame and block > 1:
            entries = tuple(dataclasses.replace(entry, numbered_by_frame=True) for entry in entries)
            return entries, rows._replace(
                durations=zeros + block * int(values[0]), counts=-(-counts // block)
            )
        changes = starts_of(lengths)
        rows = rows.split(changes) if len(lengths) > 1 else rows
        firsts = starts_of(rows.sample_counts())[:-1]
        return entries, rows._replace(durations=values[changes.searchsorted(firsts, "right") - 1])
