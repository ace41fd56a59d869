"""What H.264 and HEVC share: NAL units in either framing, parameter sets and the start of the VUI."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from typing import Any, Protocol

from sampletables.bitstream.bits import Bits, BitsError, Buffer
from sampletables.bitstream.syntax import Syntax
from sampletables.description import Color

_ASPECTS = "1 12/11 10/11 16/11 40/33 24/11 20/11 32/11 80/33 18/11 15/11 64/33 160/99 4/3 3/2 2".split()  # noqa: SIM905
_EXTENDED_ASPECT = 255
_END_OF_SEQUENCE_BYTES = 6
START_CODE = re.compile(rb"\0\0\x01")


@dataclass
class SequenceSet:
    """What we use of a sequence parameter set."""

    id: int = 0
    separate_planes: bool = False
    has_chroma: bool = True
    frame_number_bits: int = 0
    order_type: int = 0
    order_bits: int = 0
    #: For order type 1: the offset of a picture that is no reference, and the steps between references.
    order_offset: int = 0
    order_steps: tuple[int, ...] = ()
    has_order_deltas: bool = False
    max_references: int = 0
    frames_only: bool = True
    may_reorder: bool = True
    #: Whether columns at the left or rows at the top are hidden.
    crops_corner: bool = False
    pixel_aspect: Fraction | None = None
    color: Color | None = None


@dataclass
class ParameterSets:
    """The sets so far, by id. Picture sets are whole units, and are parsed when a slice uses them."""

    sequences: dict[int, SequenceSet] = field(default_factory=dict)
    pictures: dict[int, Buffer] = field(default_factory=dict)


class Counter(Protocol):
    """Takes the header of each picture's first slice, in decode order."""

    def key_of(self, header: Any) -> tuple[int, int]:
        """Take the next picture, and return a key that sorts it into display order."""

    def may_come_next(self, header: Any) -> bool:
        """False if the header shows that pictures are missing before it, or that it is of another stream."""


def payload_bits(unit: Buffer, header_bytes: int, at_most: int = 1024) -> Bits:
    """The start of a unit's payload, without its emulation prevention bytes."""
    return Bits(bytes(unit[header_bytes:at_most]).replace(b"\0\0\3", b"\0\0"))


def _units_after_start_codes(packet: Buffer) -> Iterator[Buffer]:
    code = START_CODE.search(packet)
    while code:
        start = code.end()
        code = START_CODE.search(packet, start)
        end = code.start() if code else len(packet)
        while end > start and not packet[end - 1]:  # No unit ends in a zero, so these are padding.
            end -= 1
        if end - start > 1:
            yield packet[start:end]


def _units_after_lengths(packet: Buffer, length_bytes: int) -> Iterator[Buffer]:
    at, size = 0, len(packet)
    while at + length_bytes < size:
        start = at + length_bytes
        at = start + int.from_bytes(packet[start - length_bytes : start])
        if min(at, size) - start > 1:
            yield packet[start:at]


def counted_units(data: bytes, at: int, count: int) -> tuple[list[bytes], int]:
    """Read `count` units with 16-bit lengths from a configuration record; also return where they end."""
    units: list[bytes] = []
    while len(units) < count and at + 2 < len(data):
        end = at + 2 + int.from_bytes(data[at : at + 2])
        units.append(data[at + 2 : end])
        at = end
    return [unit for unit in units if len(unit) > 1], at


def read_cropping(bits: Bits, sequence: SequenceSet) -> None:
    if bits.read():
        left, _, top, _ = (bits.unsigned() for _ in range(4))
        sequence.crops_corner = bool(left or top)


def read_display(bits: Bits, sequence: SequenceSet) -> None:
    """Read the VUI up to and including the chroma location."""
    if bits.read():
        code = bits.read(8)
        if code == _EXTENDED_ASPECT:
            width, height = bits.read(16), bits.read(16)
            sequence.pixel_aspect = Fraction(width, height) if width and height else None
        elif 0 < code <= len(_ASPECTS):
            sequence.pixel_aspect = Fraction(_ASPECTS[code - 1])
    if bits.read():
        bits.read()
    if bits.read():
        full_range = bool(bits.read(4) & 1)
        tags = (bits.read(8), bits.read(8), bits.read(8)) if bits.read() else (2, 2, 2)
        sequence.color = Color(*tags, full_range)
    if bits.read():
        bits.skip_codes(2)


def unwrap_order(low_bits: int, width: int, previous: int) -> int:
    """The picture order count that ends in `low_bits` and is nearest to `previous`."""
    half = 1 << (width - 1)
    return previous + half - (previous + half - low_bits) % (2 * half)


class NalSyntax(Syntax):
    """Subclasses give the unit types and parse the parameter sets and slice headers."""

    HEAD_BYTES = 4096
    SEQUENCE_SET: int
    PICTURE_SET: int
    #: The unit that may open a packet, and that nothing may come before.
    DELIMITER: int
    PARAMETER_SETS: tuple[int, ...]
    SLICES: range
    #: The units that a packet with no picture may hold.
    BESIDE_PICTURES: range

    def kind_of(self, unit: Buffer) -> int:
        raise NotImplementedError

    def units_in_record(self, record: bytes) -> list[bytes]:
        """The parameter sets in a configuration record (avcC or hvcC)."""
        raise NotImplementedError

    def parse_sequence(self, unit: Buffer) -> SequenceSet:
        raise NotImplementedError

    def set_id(self, unit: Buffer) -> int:
        raise NotImplementedError

    def slice_header(self, unit: Buffer, sets: ParameterSets) -> Any:
        """Raises `BitsError` if it is cut short, and `KeyError` if its parameter sets are missing."""
        raise NotImplementedError

    def order_counter(self) -> Counter:
        raise NotImplementedError

    def note_set(self, unit: Buffer, sets: ParameterSets) -> None:
        """Add the unit to `sets`, if it is one."""
        if self.kind_of(unit) == self.SEQUENCE_SET:
            sets.sequences[self.set_id(unit)] = self.parse_sequence(unit)
        elif self.kind_of(unit) == self.PICTURE_SET:
            sets.pictures[self.set_id(unit)] = unit

    def order_keys(self, units: Iterable[Buffer]) -> Iterator[tuple[int, int]]:
        """A key for each slice among `units`, which also hold the parameter sets."""
        sets, counter = ParameterSets(), self.order_counter()
        for unit in units:
            if self.kind_of(unit) in self.SLICES:
                yield counter.key_of(self.slice_header(unit, sets))
            else:
                self.note_set(unit, sets)

    @cached_property
    def length_size(self) -> int:
        return self.description.length_prefix_bytes

    def units(self, packet: Buffer) -> Iterator[Buffer]:
        """A packet's units of two bytes or more, without their lengths or start codes."""
        if self.length_size:
            return _units_after_lengths(packet, self.length_size)
        return _units_after_start_codes(packet)

    def framed(self, unit: Buffer) -> bytes:
        """The unit as this stream's packets hold one."""
        return (len(unit).to_bytes(self.length_size) if self.length_size else b"\0\0\0\1") + bytes(unit)

    @cached_property
    def configured_units(self) -> Sequence[Buffer]:
        """The parameter sets in the description."""
        extradata = self.description.extradata
        return self.units_in_record(extradata) if self.length_size else list(self.units(extradata))

    def first_slice(self, packet: Buffer) -> tuple[list[Buffer], Buffer | None]:
        """The units before a packet's first slice, and that slice."""
        before: list[Buffer] = []
        for unit in self.units(packet):
            if self.kind_of(unit) in self.SLICES:
                return before, unit
            before.append(unit)
        return before, None

    def holds_no_picture(self, head: Buffer) -> bool:
        before, first = self.first_slice(head)
        if first is not None or len(head) >= self.HEAD_BYTES:
            return False
        # Some phones nest start-code units in one unit, and FFmpeg finds them there.
        plain = (
            self.kind_of(unit) in self.BESIDE_PICTURES and not START_CODE.search(unit) for unit in before
        )
        return all(plain) if before else len(head) <= _END_OF_SEQUENCE_BYTES

    @cached_property
    def sequences(self) -> list[SequenceSet]:
        sequences = []
        for unit in self.configured_units:
            if self.kind_of(unit) == self.SEQUENCE_SET:
                with suppress(BitsError):
                    sequences.append(self.parse_sequence(unit))
        return sequences

    @property
    def color(self) -> Color | None:
        return self.sequences[0].color if self.sequences else None

    @property
    def pixel_aspect(self) -> Fraction | None:
        return self.sequences[0].pixel_aspect if self.sequences else None

    @property
    def may_reorder(self) -> bool:
        return not self.sequences or any(sequence.may_reorder for sequence in self.sequences)

    def configuration_in(self, packet: Buffer) -> dict[tuple[int, int], bytes]:
        found = {}
        for unit in self.first_slice(packet)[0]:
            if (kind := self.kind_of(unit)) in self.PARAMETER_SETS:
                with suppress(BitsError):
                    found[kind, self.set_id(unit)] = self.framed(unit)
        return found

    def with_configuration(self, packet: Buffer, sets: bytes) -> bytes:
        """The packet with framed parameter sets in front of its own."""
        first = next(self.units(packet), None)
        is_delimited = self.length_size and first is not None and self.kind_of(first) == self.DELIMITER
        at = self.length_size + int.from_bytes(packet[: self.length_size]) if is_delimited else 0
        return b"".join((packet[:at], sets, packet[at:]))

    def may_lack_configuration(self, keyframe: Buffer) -> bool:
        return True  # It may bring some sets and rely on others.

    def picture_order(self, packets: Iterable[Buffer]) -> list[tuple[int, int]] | None:
        """A packet with no picture stays behind the one before it."""
        pictures_so_far = [0]

        def headers() -> Iterator[Buffer]:
            yield from self.configured_units
            for packet in packets:
                before, first = self.first_slice(packet)
                if first is None and not self.holds_no_picture(packet):
                    raise BitsError("a packet's picture is not to be found")
                pictures_so_far.append(pictures_so_far[-1] + (first is not None))
                yield from before if first is None else (*before, first)

        try:
            keys = [(-1, 0), *self.order_keys(headers())]
        except (BitsError, KeyError):
            return None
        return [keys[count] for count in pictures_so_far[1:]] if len(keys) > 1 else None
