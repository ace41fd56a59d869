"""Where each audio packet's sound lies: end to end through jitter, apart at gaps and overlaps."""

from typing import NamedTuple

import numpy as np

from sampletables.bitstream.packet_lengths import LENGTH_READERS, vorbis_lengths
from sampletables.description import Description
from sampletables.errors import DecodeError
from sampletables.rows import Ints, Rows, starts_of
from sampletables.source import Source
from sampletables.table import SampleTable

# Fewer packets than this cannot show that a table lies: they may just have gaps between them.
_PACKETS_TO_TELL = 3
_HEADERS_PER_READ = 4096


class PacketLayout(NamedTuple):
    """Per table row, in audio samples from the table's start: where it begins, and each packet's length.

    Where a row begins before the last one ends, the later sound wins.
    """

    starts: Ints
    lengths: Ints
    #: Whether `lengths` come from the codec. If not they are only the table's durations.
    measured: bool


def rescale(values: Ints, numerator: int, denominator: int) -> Ints:
    """`values * numerator / denominator`, rounded half up, with no overflow on the way."""
    if numerator == denominator:
        return values
    whole, rest = np.divmod(values, denominator)
    fraction = (rest.astype(np.uint64) * np.uint64(numerator) + np.uint64(denominator // 2)) // np.uint64(
        denominator
    )
    scaled: Ints = whole * numerator + fraction.astype(np.int64)
    return scaled


def lay_out_packets(
    table: SampleTable, source: Source, available: int, timescale: int, sound: Description, place: str
) -> PacketLayout:
    rows = table.cut_rows(0, available)
    stated = rescale(starts_of(rows.times_count(rows.durations)), sound.sample_rate, timescale)
    lengths = _true_lengths(rows, source, timescale, sound)
    if lengths is None:
        return PacketLayout(stated[:-1], np.diff(stated) // rows.sample_counts(), False)
    totals = rows.times_count(lengths)
    drift = stated[:-1] - starts_of(totals)[:-1]
    if rows.counts is not None or drift.any():
        _refuse_lies(rows, np.diff(stated), lengths, place)
    if not (2 * np.abs(drift[1:]) >= lengths[:-1]).any():
        return PacketLayout(stated[:-1] - drift, lengths, True)
    return PacketLayout(np.maximum.accumulate(stated[:-1] - _jitter(drift, lengths)), lengths, True)


def _jitter(drift: Ints, lengths: Ints) -> Ints:
    """The part of the drift that is ignored: it builds up until it reaches half a packet."""
    changes = np.flatnonzero(np.diff(drift)) + 1
    anchors = np.zeros(len(drift), np.int64)
    anchor = 0
    # Each decision depends on the one before, so this cannot be done on whole columns.
    for row, value, length in zip(
        changes.tolist(), drift[changes].tolist(), lengths[changes - 1].tolist(), strict=True
    ):
        if 2 * abs(value - anchor) >= length:
            anchors[row], anchor = value - anchor, value
    jitter: Ints = drift - anchors.cumsum()
    return jitter


def _refuse_lies(rows: Rows, stated: Ints, lengths: Ints, place: str) -> None:
    counts = rows.sample_counts()
    excess = stated - lengths * counts
    # The last packet's duration is often cut short or left at 0.
    judged = slice(None, -1) if len(counts) and counts[-1] == 1 else slice(None)
    many = counts[judged].sum() >= _PACKETS_TO_TELL and 2 * abs(excess[judged].sum()) >= lengths.max()
    if many and ((excess[judged] > 0).all() or (excess[judged] < 0).all()):
        raise DecodeError(
            f"{place}: the table gives its packets {stated[0] / counts[0]:g} audio samples each, but they "
            f"hold {lengths[0]}; remux the file with FFmpeg to get true durations"
        )


def _true_lengths(rows: Rows, source: Source, timescale: int, sound: Description) -> Ints | None:
    if sound.block_bytes:
        # A block codec's last block may be short; only its duration says how much it holds.
        whole_blocks = rows.sizes // sound.block_bytes * sound.block_samples
        return np.where(rows.sizes < sound.block_bytes, rows.durations, whole_blocks)
    if sound.block_samples:
        return np.full(len(rows.sizes), sound.block_samples)
    if sound.codec == "vorbis":
        return vorbis_lengths(rescale(rows.durations, sound.sample_rate, timescale), sound)
    length_of = LENGTH_READERS.get(sound.codec)
    if length_of is None or not len(rows.sizes) or sound.encrypted:
        return None
    # One packet speaks for all of the commonest duration, and the decoder checks that. The rest are read.
    values, firsts, counts = np.unique(rows.durations, return_index=True, return_counts=True)
    common = counts.argmax()
    odd = rows.durations != values[common]
    odd[[firsts[common], -1]] = True
    lengths = np.zeros(len(odd), np.int64)
    with source.open() as reader:
        for some in np.array_split(np.flatnonzero(odd), odd.sum() // _HEADERS_PER_READ + 1):
            packets = reader.read_ranges(rows.offsets[some].tolist(), rows.sizes[some].tolist())
            lengths[some] = [length_of(packet, sound) for packet in packets]
    lengths[~odd] = lengths[firsts[common]]
    return lengths
