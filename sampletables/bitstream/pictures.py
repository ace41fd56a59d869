"""The few questions about a video track's pictures that its table cannot answer alone."""

from collections.abc import Iterator
from itertools import chain

import numpy as np

from sampletables.bitstream import syntax_for
from sampletables.bitstream.syntax import Syntax
from sampletables.rows import Ints, run_starts
from sampletables.source import Reader, Source
from sampletables.table import SampleTable

_BATCH_BYTES = 8 << 20
_BATCH_SAMPLES = 1024
# No codec that we read holds back more pictures than this.
MAX_REORDER = 32


def read_batches(table: SampleTable, reader: Reader, start: int, stop: int) -> Iterator[list[memoryview]]:
    """Samples `start` to `stop`, a few megabytes at a time."""
    while start < stop:
        sizes = table.sizes[start : min(stop, start + _BATCH_SAMPLES)]
        count = max(int(sizes.cumsum().searchsorted(_BATCH_BYTES)), 1)
        yield reader.read_ranges(table.offsets[start : start + count].tolist(), sizes[:count].tolist())
        start += count


def read_packets(table: SampleTable, reader: Reader, start: int, stop: int) -> Iterator[memoryview]:
    return chain.from_iterable(read_batches(table, reader, start, stop))


def read_packet(table: SampleTable, reader: Reader, sample: int) -> bytes:
    return reader.read(int(table.offsets[sample]), int(table.sizes[sample]))


def syntax_at(table: SampleTable, sample: int) -> Syntax:
    return syntax_for(table.entries[table.descriptions[sample]])


def description_runs(table: SampleTable, stop: int) -> list[tuple[int, int]]:
    """The stretches of the first `stop` samples that each share a description."""
    starts = run_starts(table.descriptions[:stop]).tolist()
    return list(zip(starts, [*starts[1:], stop], strict=False))


def decodable_samples(table: SampleTable, source: Source, available: int) -> Ints | slice:
    """The available samples, less those at the start that refer to pictures before the file.

    Packets are read only if the table shows such a start.
    """
    if not available:
        return slice(0)
    if table.sync[0] and not table.pts[: min(available, MAX_REORDER)].argmin():
        return slice(available)
    points = table.entry_points[table.entry_points < available]
    syntax = syntax_at(table, 0)
    with source.open() as reader:
        starts_well = table.rows.sync[0] or syntax.is_keyframe(read_packet(table, reader, 0))
        first = 0 if starts_well or not len(points) else int(points[0])
        keyframe = read_packet(table, reader, first)
        after = np.arange(first + 1, min(available, first + MAX_REORDER))
        lost = [
            sample
            for sample in after[table.pts[after] < table.pts[first]].tolist()
            if syntax.needs_earlier_gop(keyframe, read_packet(table, reader, sample))
        ]
    return np.setdiff1d(np.arange(first, available), np.array(lost, np.int64))


def display_order(table: SampleTable, reader: Reader, start: int, stop: int) -> Ints | None:
    """Samples `start` (a keyframe) to `stop` in the order that their headers give; None if unknown."""
    keys = syntax_at(table, start).picture_order(read_packets(table, reader, start, stop))
    if keys is None:
        return None
    return start + np.array(sorted(range(len(keys)), key=keys.__getitem__), np.int64)


def break_ties(table: SampleTable, source: Source, order: Ints) -> Ints:
    """Put samples that share a timestamp in the order that a decoder shows them."""
    order = order.copy()
    starts = run_starts(table.pts[order])
    stops = np.append(starts[1:], len(order))
    tied = stops - starts > 1
    with source.open() as reader:
        for start, stop in zip(starts[tied].tolist(), stops[tied].tolist(), strict=True):
            samples = order[start:stop]
            shown = display_order(
                table, reader, table.needed_for(int(samples[0])).start, int(samples[-1]) + 1
            )
            if shown is not None:
                order[start:stop] = shown[np.isin(shown, samples)]
    return order
