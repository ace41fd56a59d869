"""H.264 headers: keyframes, disposable pictures and picture order."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property

from sampletables.bitstream.bits import Bits, BitsError, Buffer
from sampletables.bitstream.nal import (
    NalSyntax,
    SequenceSet,
    counted_units,
    payload_bits,
    read_cropping,
    read_display,
    unwrap_order,
)

_IDR, _SEI, _SPS, _PPS = 5, 6, 7, 8
_RECOVERY_POINT = 6
_BASELINE, _HIGH_444 = 66, 244
_PROFILES_WITH_CHROMA = frozenset((44, 83, 86, 100, 110, 118, 122, 128, 134, 135, 138, 139, 144, 244))


class H264(NalSyntax):
    SEQUENCE_SET = _SPS
    PARAMETER_SETS = (_SPS, _PPS)
    SLICES = range(1, 6)

    def kind_of(self, unit: Buffer) -> int:
        return unit[0] & 31

    def units_in_record(self, record: bytes) -> list[bytes]:
        sequences, at = counted_units(record, 6, int.from_bytes(record[5:6]) & 31)
        return sequences + counted_units(record, at + 1, int.from_bytes(record[at : at + 1]))[0]

    def set_id(self, unit: Buffer) -> int:
        return payload_bits(unit, 4 if self.kind_of(unit) == _SPS else 1, 12).unsigned()

    def _entry_signs(self, packet: Buffer) -> tuple[bool, bool] | None:
        """Whether the picture is intra-coded, and whether the stream promises recovery from it."""
        before, first = self.first_slice(packet)
        if first is None:
            return None  # Some phones nest start-code units in one unit, and FFmpeg finds them there.
        if self.kind_of(first) == _IDR:
            return True, True
        recovers = any(self.kind_of(unit) == _SEI and _has_recovery_point(unit) for unit in before)
        with suppress(BitsError):
            bits = payload_bits(first, 1, 12)
            bits.unsigned()
            return bits.unsigned() % 5 in (2, 4), recovers
        return False, recovers

    def is_keyframe(self, packet: Buffer) -> bool | None:
        signs = self._entry_signs(packet)
        return None if signs is None else all(signs)

    def may_be_marked_sync(self, packet: Buffer) -> bool:
        signs = self._entry_signs(packet)
        return signs is None or any(signs)

    def is_disposable(self, packet: Buffer) -> bool:
        if 0 < self.length_size < len(packet) and packet[self.length_size] & 31 == 1:
            return packet[self.length_size] == 1  # Most packets start with their slice.
        for unit in self.units(packet):
            kind = unit[0] & 31
            if kind <= _IDR or kind in (_SPS, _PPS):
                return unit[0] == 1  # A slice whose nal_ref_idc is 0.
        return False

    def needs_earlier_gop(self, keyframe: Buffer, leading: Buffer) -> bool:
        first = self.first_slice(keyframe)[1]
        return first is None or self.kind_of(first) != _IDR

    def spliced(self, keyframe: Buffer) -> bytes | None:
        return None if self.needs_earlier_gop(keyframe, b"") else bytes(keyframe)

    @cached_property
    def _may_be_444(self) -> bool:
        profiles = [unit[1] for unit in self.configured_units if self.kind_of(unit) == _SPS]
        return _HIGH_444 in profiles if profiles else not self.length_size

    def configuration_in(self, packet: Buffer) -> dict[tuple[int, int], bytes]:
        found = super().configuration_in(packet)
        # Old x264 builds wrote 4:4:4 streams that FFmpeg decodes rightly only after seeing their version.
        if self._may_be_444:
            for unit in self.first_slice(packet)[0]:
                if self.kind_of(unit) == _SEI and b"x264 - core" in bytes(unit[:64]):
                    found[_PPS + 1, 0] = self.framed(unit)
        return found

    def parse_sequence(self, unit: Buffer) -> SequenceSet:
        bits = payload_bits(unit, 1)
        profile = bits.read(24) >> 16
        sequence = SequenceSet(id=bits.unsigned())
        if profile in _PROFILES_WITH_CHROMA:
            chroma = bits.unsigned()
            sequence.separate_planes = chroma == 3 and bool(bits.read())
            bits.skip_codes(2)
            if bits.read(2) & 1:
                _skip_scaling_lists(bits, 12 if chroma == 3 else 8)
        sequence.frame_number_bits = bits.unsigned(12) + 4
        sequence.order_type = bits.unsigned(2)
        if sequence.order_type == 0:
            sequence.order_bits = bits.unsigned(12) + 4
        elif sequence.order_type == 1:
            bits.read()
            bits.skip_codes(2)
            bits.skip_codes(bits.unsigned(255))
        bits.unsigned()
        bits.read()
        bits.skip_codes(2)
        sequence.frames_only = bool(bits.read())
        bits.read(1 if sequence.frames_only else 2)
        read_cropping(bits, sequence)
        sequence.may_reorder = sequence.order_type != 2 and profile != _BASELINE
        with suppress(BitsError):  # Encoders do cut the VUI short.
            if bits.read():
                read_display(bits, sequence)
                sequence.may_reorder &= _read_reordering(bits)
        return sequence

    def order_keys(self, units: Iterable[Buffer]) -> Iterator[tuple[int, int]]:
        sequences: dict[int, SequenceSet] = {}
        sequence_of: dict[int, int] = {}
        period, previous, count = 0, None, 0
        for unit in units:
            kind = self.kind_of(unit)
            if kind == _SPS:
                sequences[self.set_id(unit)] = self.parse_sequence(unit)
            elif kind == _PPS:
                bits = payload_bits(unit, 1, 12)
                picture_set = bits.unsigned()
                sequence_of[picture_set] = bits.unsigned()
            elif kind in self.SLICES:
                bits = payload_bits(unit, 1, 32)
                bits.skip_codes(2)
                sequence = sequences[sequence_of[bits.unsigned()]]
                if sequence.order_type == 1:
                    raise BitsError("picture order type 1 is not read")
                if kind == _IDR:
                    period, previous = period + 1, None
                if sequence.order_type == 0:
                    low = _read_order_bits(bits, sequence, kind == _IDR)
                    count = low if previous is None else unwrap_order(low, sequence.order_bits, previous)
                    previous = count if unit[0] & 0x60 else previous
                else:
                    count += 1
                yield period, count


def _read_order_bits(bits: Bits, sequence: SequenceSet, is_idr: bool) -> int:
    bits.read(2 * sequence.separate_planes + sequence.frame_number_bits)
    if not sequence.frames_only and bits.read():
        bits.read()
    bits.skip_codes(is_idr)
    return bits.read(sequence.order_bits)


def _has_recovery_point(unit: Buffer) -> bool:
    data = bytes(unit[1:]).replace(b"\0\0\3", b"\0\0")
    at = 0
    while at + 2 < len(data):
        fields = []
        for _ in ("type", "size"):
            run = len(data[at : at + 256]) - len(data[at : at + 256].lstrip(b"\xff"))
            fields.append(255 * run + int.from_bytes(data[at + run : at + run + 1]))
            at += run + 1
        if fields[0] == _RECOVERY_POINT:
            return True
        at += fields[1]
    return False


def _skip_scaling_lists(bits: Bits, count: int) -> None:
    for index in range(count):
        if bits.read():
            value = 8
            for _ in range(16 if index < 6 else 64):
                value = (value + bits.signed()) % 256
                if not value:
                    break


def _read_reordering(bits: Bits) -> bool:
    """Read the rest of the VUI; False if it promises that no picture is reordered."""
    bits.read(65 * bits.read())
    has_buffering = False
    for _ in ("NAL", "VCL"):
        if bits.read():
            has_buffering = True
            schedules = bits.unsigned(31) + 1
            bits.read(8)
            for _ in range(schedules):
                bits.skip_codes(2)
                bits.read()
            bits.read(20)
    bits.read(has_buffering + 1)
    if not bits.read():
        return True
    bits.read()
    bits.skip_codes(4)
    return bits.unsigned() > 0
