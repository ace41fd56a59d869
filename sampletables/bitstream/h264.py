"""H.264 headers: keyframes, disposable pictures and picture order."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache

from sampletables.bitstream.bits import Bits, BitsError, Buffer
from sampletables.bitstream.h264_slices import OrderCounter, SliceHeader
from sampletables.bitstream.nal import (
    START_CODE,
    NalSyntax,
    ParameterSets,
    SequenceSet,
    counted_units,
    payload_bits,
    read_cropping,
    read_display,
)
from sampletables.description import Description

IDR, _SEI, _SPS, _PPS = 5, 6, 7, 8
_RECOVERY_POINT = 6
_BASELINE, _HIGH_444 = 66, 244
_PROFILES_WITH_CHROMA = frozenset((44, 83, 86, 100, 110, 118, 122, 128, 134, 135, 138, 139, 144, 244))


class H264(NalSyntax):
    SEQUENCE_SET, PICTURE_SET, DELIMITER = _SPS, _PPS, 9
    PARAMETER_SETS = (_SPS, _PPS)
    SLICES = range(1, 6)
    BESIDE_PICTURES = range(6, 16)

    def kind_of(self, unit: Buffer) -> int:
        return unit[0] & 31

    def units_in_record(self, record: bytes) -> list[bytes]:
        sequences, at = counted_units(record, 6, int.from_bytes(record[5:6]) & 31)
        return sequences + counted_units(record, at + 1, int.from_bytes(record[at : at + 1]))[0]

    def set_id(self, unit: Buffer) -> int:
        return payload_bits(unit, 4 if self.kind_of(unit) == _SPS else 1, 12).unsigned()

    def _entry_signs(self, packet: Buffer) -> tuple[bool, int | None] | None:
        """Whether the picture is intra-coded, and after how many frames the stream promises recovery."""
        before, first = self.first_slice(packet)
        if first is None:
            return None  # Some phones nest start-code units in one unit, and FFmpeg finds them there.
        if self.kind_of(first) == IDR:
            return True, 0
        promises = (_frames_to_recover(unit) for unit in before if self.kind_of(unit) == _SEI)
        recovery = next((frames for frames in promises if frames is not None), None)
        with suppress(BitsError):
            bits = payload_bits(first, 1, 12)
            bits.unsigned()
            return bits.unsigned() % 5 in (2, 4), recovery
        return False, recovery

    def is_keyframe(self, packet: Buffer) -> bool | None:
        signs = self._entry_signs(packet)
        return None if signs is None else signs == (True, 0)

    def may_be_marked_sync(self, packet: Buffer) -> bool:
        signs = self._entry_signs(packet)
        return signs is None or signs != (False, None)

    def is_disposable(self, packet: Buffer) -> bool:
        if 0 < self.length_size < len(packet) and packet[self.length_size] & 31 == 1:
            return packet[self.length_size] == 1  # Most packets start with their slice.
        for unit in self.units(packet):
            kind = unit[0] & 31
            if kind <= IDR or kind in (_SPS, _PPS):
                return unit[0] == 1  # A slice whose nal_ref_idc is 0.
        return False

    def leaves_no_trace(self, packet: Buffer) -> bool:
        """Parameter sets, and what an SEI says of the encoder, outlive a flush. Slices do not."""
        return (
            self._has_one_sequence
            and len(packet) > 5
            and int.from_bytes(packet[:4]) == len(packet) - 4
            and packet[4] & 31 in (1, IDR)
            and not START_CODE.search(packet, 4)  # FFmpeg would find a unit nested there.
        )

    @cached_property
    def _has_one_sequence(self) -> bool:
        """With two, the colour tags of one would stay on the pictures of the other."""
        return (
            self.length_size == 4 and sum(self.kind_of(each) == _SPS for each in self.configured_units) == 1
        )

    def needs_earlier_gop(self, keyframe: Buffer, leading: Buffer) -> bool:
        first = self.first_slice(keyframe)[1]
        return first is None or self.kind_of(first) != IDR

    def spliced(self, keyframe: Buffer) -> bytes | None:
        return None if self.needs_earlier_gop(keyframe, b"") else bytes(keyframe)

    @cached_property
    def _may_be_444(self) -> bool:
        profiles = [unit[1] for unit in self.configured_units if self.kind_of(unit) == _SPS]
        return _HIGH_444 in profiles if profiles else not self.length_size

    def configuration_in(self, packet: Buffer) -> dict[tuple[int, int], bytes]:
        if 0 < self.length_size < len(packet) and packet[self.length_size] & 31 == IDR:
            return {}  # Most keyframes start with their slice, and each clip asks this of many.
        found = super().configuration_in(packet)
        # Old x264 builds wrote 4:4:4 streams that FFmpeg decodes rightly only after seeing their version.
        if self._may_be_444:
            for unit in self.first_slice(packet)[0]:
                if self.kind_of(unit) == _SEI and b"x264 - core" in bytes(unit[:64]):
                    found[_PPS + 1, 0] = self.framed(unit)
        return found

    def parse_sequence(self, unit: Buffer) -> SequenceSet:
        bits = payload_bits(unit, 1)
        sequence = _read_coding(bits)
        bits.read(1 if sequence.frames_only else 2)
        read_cropping(bits, sequence)
        with suppress(BitsError):  # Encoders do cut the VUI short.
            if bits.read():
                read_display(bits, sequence)
                sequence.may_reorder &= _read_reordering(bits)
        return sequence

    def are_pictureless(self, heads: Iterable[Buffer]) -> Iterator[bool]:
        sets, unpaired = ParameterSets(), None
        before: Sequence[Buffer] = self.configured_units
        for head in heads:
            in_band, first = self.first_slice(head)
            for unit in (*before, *in_band):
                with suppress(BitsError):
                    self.note_set(unit, sets)
            before = ()
            if first is None:
                yield self.holds_no_picture(head)
                continue
            try:
                header = SliceHeader(first, sets)
            except (BitsError, KeyError):
                unpaired = None
                yield False
                continue
            is_second = unpaired is not None and header.completes(unpaired)
            unpaired = header if header.is_field and not is_second else None
            yield is_second

    def slice_header(self, unit: Buffer, sets: ParameterSets) -> SliceHeader:
        return SliceHeader(unit, sets)

    def order_counter(self) -> OrderCounter:
        return OrderCounter()


@lru_cache(maxsize=1024)
def outline_of(extradata: bytes) -> tuple[bool, int]:
    """Whether a stream may hold fields, and how many references it keeps, as quickly as counting needs."""
    syntax = H264(Description(codec="h264", extradata=extradata))
    for unit in syntax.configured_units:
        if syntax.kind_of(unit) == _SPS:
            with suppress(BitsError):
                sequence = _read_coding(payload_bits(unit, 1))
                return not sequence.frames_only, sequence.max_references
    return True, 0


def _read_coding(bits: Bits) -> SequenceSet:
    """Read an SPS as far as the flag that rules out fields."""
    profile = bits.read(24) >> 16
    sequence = SequenceSet(id=bits.unsigned())
    if profile in _PROFILES_WITH_CHROMA:
        chroma = bits.unsigned()
        sequence.separate_planes = chroma == 3 and bool(bits.read())
        sequence.has_chroma = chroma > 0 and not sequence.separate_planes
        bits.skip_codes(2)
        if bits.read(2) & 1:
            _skip_scaling_lists(bits, 12 if chroma == 3 else 8)
    sequence.frame_number_bits = bits.unsigned(12) + 4
    sequence.order_type = bits.unsigned(2)
    if sequence.order_type == 0:
        sequence.order_bits = bits.unsigned(12) + 4
    elif sequence.order_type == 1:
        sequence.has_order_deltas = not bits.read()
        sequence.order_offset = bits.signed()
        bits.signed()
        sequence.order_steps = tuple(bits.signed() for _ in range(bits.unsigned(255)))
    sequence.max_references = bits.unsigned()
    bits.read()
    bits.skip_codes(2)
    sequence.frames_only = bool(bits.read())
    sequence.may_reorder = sequence.order_type != 2 and profile != _BASELINE
    return sequence


def _frames_to_recover(unit: Buffer) -> int | None:
    """What a recovery point among an SEI unit's messages says; None if there is none."""
    data = bytes(unit[1:]).replace(b"\0\0\3", b"\0\0")
    at = 0
    while at + 2 < len(data):
        fields = []
        for _ in ("type", "size"):
            run = len(data[at : at + 256]) - len(data[at : at + 256].lstrip(b"\xff"))
            fields.append(255 * run + int.from_bytes(data[at + run : at + run + 1]))
            at += run + 1
        if fields[0] == _RECOVERY_POINT:
            try:
                return Bits(data[at : at + 8]).unsigned()
            except BitsError:
                return None
        at += fields[1]
    return None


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
