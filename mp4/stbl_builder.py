"""From a `SampleTable` to the boxes of `stbl`, each in its smallest correct form.

A builder whose box is not needed returns no bytes. Tables start at time 0: `start_dts` is not stored.
"""

import struct

import numpy as np

from sampletables.errors import MalformedError
from sampletables.mp4.boxes import UINT32_MAX, box, counted, full_box
from sampletables.mp4.entries import stsd_version
from sampletables.rows import Ints, run_starts
from sampletables.table import SampleTable


def build_stbl(table: SampleTable, *, force_co64: bool = False) -> bytes:
    """Build the whole `stbl` box in its smallest correct form.

    Samples that lie end to end and share a description share a chunk. The offsets are stored as they are.
    A table starts at time 0, so `start_dts` is not stored.

    Args:
        table: The samples.
        force_co64: Store 64-bit chunk offsets even if 32 bits would do.

    Returns:
        The box, with its header.

    Raises:
        MalformedError: A duration, a composition offset or the number of samples does not fit in 32 bits.
    """
    chunks = chunk_rows(table)
    return box(b"stbl", build_unplaced(table, chunks), build_offsets(table.rows.offsets[chunks], force_co64))


def build_unplaced(table: SampleTable, chunks: Ints) -> bytes:
    """Every child of `stbl` but the chunk offsets."""
    builders = (build_stsd, build_stts, build_ctts, build_stss, build_stsz)
    return b"".join((*(build(table) for build in builders), _build_stsc(table, chunks), *table.extra_boxes))


def chunk_rows(table: SampleTable) -> Ints:
    """The rows that start a chunk. The rows of an unexpanded table were chunks, and stay so."""
    rows = table.rows
    starts = np.ones(len(rows.sizes), bool)
    if rows.counts is None:
        starts[1:] = (rows.offsets[1:] != (rows.offsets + rows.sizes)[:-1]) | (
            rows.descriptions[1:] != rows.descriptions[:-1]
        )
    return np.flatnonzero(starts)


def _frames_per_sample(table: SampleTable) -> int:
    """How many stored entries stand for one of our samples."""
    by_frame = table.entries and table.entries[0].numbered_by_frame
    if by_frame and not (table.rows.durations % table.entries[0].block_samples).any():
        return table.entries[0].block_samples
    return 1


def check_range(name: str, column: Ints, low: int, high: int) -> None:
    if len(column) and not low <= column.min() <= column.max() <= high:
        value = column.max() if column.max() > high else column.min()
        raise MalformedError(f"sample table: a {name} of {value} does not fit in MP4's {low} to {high}")


def _runs(table: SampleTable, column: Ints) -> tuple[Ints, Ints]:
    starts = run_starts(column)
    return np.diff(table.row_firsts[starts], append=len(table)) * _frames_per_sample(table), column[starts]


def build_stsd(table: SampleTable) -> bytes:
    """Build `stsd`, which holds the sample entries of the table's descriptions.

    Args:
        table: The samples.

    Returns:
        The box, with its header.
    """
    version = max((stsd_version(entry) for entry in table.entries), default=0)
    return full_box(
        b"stsd", version, 0, len(table.entries).to_bytes(4), *(entry.raw for entry in table.entries)
    )


def build_stts(table: SampleTable) -> bytes:
    """Build `stts`, which holds the durations.

    Args:
        table: The samples.

    Returns:
        The box, with its header.

    Raises:
        MalformedError: A duration does not fit in 32 bits.
    """
    check_range("duration", table.rows.durations, 0, UINT32_MAX)
    lengths, durations = _runs(table, table.rows.durations)
    return full_box(b"stts", 0, 0, counted(lengths, durations // _frames_per_sample(table)))


def build_ctts(table: SampleTable) -> bytes:
    """Build `ctts`, which holds the composition offsets. It has version 1 if any is negative.

    Args:
        table: The samples.

    Returns:
        The box, or no bytes if every offset is 0.

    Raises:
        MalformedError: An offset does not fit in 32 bits.
    """
    shifts = table.rows.composition_offsets
    if not shifts.any():  # A constant offset still needs the box, unless it is 0.
        return b""
    check_range("composition offset", shifts, -(2**31), 2**31 - 1)
    return full_box(b"ctts", int(shifts.min() < 0), 0, counted(*_runs(table, shifts), dtype=">i4"))


def build_stss(table: SampleTable) -> bytes:
    """Build `stss`, which lists the sync samples.

    Args:
        table: The samples.

    Returns:
        The box, or no bytes if every sample is one.
    """
    # A missing stss means "all sync", so "none" needs an empty one.
    return b"" if table.rows.sync.all() else full_box(b"stss", 0, 0, counted(np.flatnonzero(table.sync) + 1))


def build_stsz(table: SampleTable) -> bytes:
    """Build `stsz`, which holds each sample's size, or the one size that all have.

    Args:
        table: The samples.

    Returns:
        The box, with its header.

    Raises:
        MalformedError: The number of samples does not fit in 32 bits.
    """
    sizes, frames = table.rows.sizes, _frames_per_sample(table)
    check_range("sample count", np.array([len(table) * frames]), 0, UINT32_MAX)
    # A constant size of 0 would announce a list.
    if len(sizes) and sizes[0] and (sizes == sizes[0]).all():
        return full_box(
            b"stsz", 0, 0, struct.pack(">II", sizes[0] if frames == 1 else 1, len(table) * frames)
        )
    return full_box(b"stsz", 0, 0, bytes(4), counted(table.sizes))


def build_stsc(table: SampleTable) -> bytes:
    """Build `stsc`, which gives each chunk its number of samples and its description.

    Args:
        table: The samples.

    Returns:
        The box, with its header.
    """
    return _build_stsc(table, chunk_rows(table))


def _build_stsc(table: SampleTable, chunks: Ints) -> bytes:
    counts = np.diff(table.row_firsts[chunks], append=len(table)) * _frames_per_sample(table)
    descriptions = table.rows.descriptions[chunks]
    starts = run_starts(counts, descriptions)
    return full_box(b"stsc", 0, 0, counted(starts + 1, counts[starts], descriptions[starts] + 1))


def build_stco(table: SampleTable, *, force_co64: bool = False) -> bytes:
    """Build `stco`, which holds the chunks' offsets, or `co64` if one of them needs 64 bits.

    Args:
        table: The samples.
        force_co64: Store 64-bit chunk offsets even if 32 bits would do.

    Returns:
        The box, with its header.
    """
    return build_offsets(table.rows.offsets[chunk_rows(table)], force_co64)


def build_offsets(offsets: Ints, force_co64: bool) -> bytes:
    if force_co64 or offsets.max(initial=0) > UINT32_MAX:
        return full_box(b"co64", 0, 0, counted(offsets, dtype=">u8"))
    return full_box(b"stco", 0, 0, counted(offsets))
