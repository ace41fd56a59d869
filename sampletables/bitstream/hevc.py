"""HEVC headers: keyframes, disposable pictures and picture order."""

from contextlib import suppress
from functools import cached_property

from sampletables.bitstream.bits import Bits, BitsError, Buffer
from sampletables.bitstream.nal import (
    NalSyntax,
    ParameterSets,
    SequenceSet,
    counted_units,
    payload_bits,
    read_cropping,
    read_display,
    unwrap_order,
)

_VPS, _SPS, _PPS, _END_OF_SEQUENCE = 32, 33, 34, 36
_LEADING, _SKIPPED_LEADING = range(6, 10), (8, 9)
_RANDOM_ACCESS, _IDR = range(16, 24), (19, 20)
_BROKEN_LINK, CRA = 16, 21
_UNREFERENCED_IN_LAYER = range(0, 16, 2)
_INTRA = 2
# Encoders step through the order counts by less than this.
_LONGEST_STEP = 64


class Hevc(NalSyntax):
    SEQUENCE_SET, PICTURE_SET, DELIMITER = _SPS, _PPS, 35
    PARAMETER_SETS = (_VPS, _SPS, _PPS)
    SLICES = range(32)
    BESIDE_PICTURES = range(32, 41)

    def kind_of(self, unit: Buffer) -> int:
        # Units of further layers, such as a second view, are none of our business.
        return -1 if unit[0] & 1 or unit[1] >> 3 else unit[0] >> 1 & 63

    def units_in_record(self, record: bytes) -> list[bytes]:
        units, at = [], 23
        for _ in range(int.from_bytes(record[22:23])):
            more, at = counted_units(record, at + 3, int.from_bytes(record[at + 1 : at + 3]))
            units += more
        return units

    def set_id(self, unit: Buffer) -> int:
        bits = payload_bits(unit, 2, 160)
        if self.kind_of(unit) == _VPS:
            return bits.read(4)
        if self.kind_of(unit) == _SPS:
            _skip_profile(bits)
        return bits.unsigned()

    def _slice_kind(self, packet: Buffer) -> int:
        first = self.first_slice(packet)[1]
        return -1 if first is None else self.kind_of(first)

    def is_keyframe(self, packet: Buffer) -> bool | None:
        kind = self._slice_kind(packet)
        return None if kind < 0 else kind in _RANDOM_ACCESS

    def spliced(self, keyframe: Buffer) -> bytes | None:
        data = memoryview(bytearray(keyframe))
        for unit in self.units(data):
            if unit[0] >> 1 == CRA:
                memoryview(unit)[0] = _BROKEN_LINK << 1 | unit[0] & 1
        return bytes(data)

    def needs_earlier_gop(self, keyframe: Buffer, leading: Buffer) -> bool:
        return self._slice_kind(leading) in _SKIPPED_LEADING

    @cached_property
    def _top_layer(self) -> int | None:
        """The highest temporal layer, counted from 1 as unit headers do."""
        units = [unit for unit in self.configured_units if self.kind_of(unit) == _SPS and len(unit) > 2]
        return max(((unit[2] >> 1 & 7) + 1 for unit in units), default=None)

    def is_disposable(self, packet: Buffer) -> bool:
        disposable = False
        for unit in self.units(packet):
            kind = self.kind_of(unit)
            if kind in self.PARAMETER_SETS:
                return False
            if kind in self.SLICES:
                # A higher temporal layer may refer to a picture that its own layer does not.
                disposable = kind in _UNREFERENCED_IN_LAYER and unit[1] & 7 == self._top_layer
                if not disposable:
                    return False
        # An end-of-sequence unit has no payload, so `units` passes over it.
        return disposable and packet[-2:] != bytes((_END_OF_SEQUENCE << 1, 1))

    def parse_sequence(self, unit: Buffer) -> SequenceSet:
        bits = payload_bits(unit, 2)
        layers = _skip_profile(bits)
        sequence = SequenceSet(id=bits.unsigned())
        sequence.separate_planes = bits.unsigned() == 3 and bool(bits.read())
        bits.skip_codes(2)
        read_cropping(bits, sequence)
        bits.skip_codes(2)
        sequence.order_bits = bits.unsigned(12) + 4
        for _ in range(layers if bits.read() else 1):
            bits.unsigned()
            sequence.may_reorder = bits.unsigned() > 0
            bits.unsigned()
        with suppress(BitsError):
            _skip_coding_tools(bits, sequence.order_bits)
            if bits.read():
                read_display(bits, sequence)
        return sequence

    def slice_header(self, unit: Buffer, sets: ParameterSets) -> "SliceHeader":
        return SliceHeader(unit, sets)

    def order_counter(self) -> "OrderCounter":
        return OrderCounter()


class SliceHeader:
    """The header of a picture's first slice."""

    def __init__(self, unit: Buffer, sets: ParameterSets) -> None:
        self.kind, self.layer = unit[0] >> 1 & 63, unit[1] & 7
        bits = payload_bits(unit, 2, 24)
        bits.read(2 if self.kind in _RANDOM_ACCESS else 1)
        picture_set = payload_bits(sets.pictures[bits.unsigned()], 2, 16)
        picture_set.unsigned()
        self.sequence = sets.sequences[picture_set.unsigned()]
        has_output_flag = picture_set.read(2) & 1
        bits.read(picture_set.read(3))
        self.is_intra = bits.unsigned(_INTRA) == _INTRA
        bits.read(has_output_flag + 2 * self.sequence.separate_planes)
        #: The low bits of the order count.
        self.order = 0 if self.kind in _IDR else bits.read(self.sequence.order_bits)


class OrderCounter:
    def __init__(self) -> None:
        self._period = 0
        #: The count of the last picture from which the next one's is reckoned.
        self._previous: int | None = None

    def may_come_next(self, header: SliceHeader) -> bool:
        if header.kind in _RANDOM_ACCESS:
            return header.is_intra
        return self._previous is not None and abs(self._count_of(header) - self._previous) <= _LONGEST_STEP

    def key_of(self, header: SliceHeader) -> tuple[int, int]:
        count, kind = self._count_of(header), header.kind
        # Leading pictures sort before their keyframe by count, and after all of the GOP before.
        self._period += kind in _RANDOM_ACCESS
        if header.layer == 1 and kind not in _LEADING and kind not in _UNREFERENCED_IN_LAYER:
            self._previous = count
        return self._period, count

    def _count_of(self, header: SliceHeader) -> int:
        if self._previous is None:
            return header.order
        return unwrap_order(header.order, header.sequence.order_bits, self._previous)


def _skip_profile(bits: Bits) -> int:
    """Read an SPS up to its id, and return the number of temporal layers."""
    extra_layers = bits.read(8) >> 1 & 7
    bits.read(96)
    flags = [bits.read(2) for _ in range(8 if extra_layers else 0)][:extra_layers]
    bits.read(sum(88 * (flag >> 1) + 8 * (flag & 1) for flag in flags))
    return extra_layers + 1


def _skip_coding_tools(bits: Bits, order_bits: int) -> None:
    """Read from the block sizes up to the VUI's flag."""
    bits.skip_codes(6)
    if bits.read() and bits.read():
        for size in range(4):
            for _ in range(2 if size == 3 else 6):
                bits.skip_codes(min(64, 16 << 2 * size) + (size > 1) if bits.read() else 1)
    if bits.read(3) & 1:
        bits.read(8)
        bits.skip_codes(2)
        bits.read()
    pictures = 0
    for index in range(bits.unsigned(64)):
        if index and bits.read():
            bits.read()
            bits.unsigned()
            pictures = sum(bits.read() or bits.read() for _ in range(pictures + 1))
        else:
            pictures = bits.unsigned(16) + bits.unsigned(16)
            for _ in range(pictures):
                bits.unsigned()
                bits.read()
    if bits.read():
        bits.read(bits.unsigned(32) * (order_bits + 1))
    bits.read(2)
