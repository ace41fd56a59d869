"""H.264's slice headers: which field a picture is, and its place in display order."""

from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from sampletables.bitstream.bits import BitsError, Buffer
from sampletables.bitstream.nal import ParameterSets, payload_bits, unwrap_order

_IDR = 5
_P, _B, _SWITCHING_P = 0, 1, 3
# The operands of each operation that marks references. The one with none resets the order count.
_MARKING_OPERANDS = {1: 1, 2: 1, 3: 2, 4: 1, 6: 1}
_RESET = 5
_END_OF_REORDERING = 3
# Weights for 32 references in both lists would fit.
_HEADER_BYTES = 512


class _PictureSet(NamedTuple):
    sequence_id: int
    has_bottom_order: bool = False
    #: The references in each list, unless a slice says otherwise; None if the set is not read that far.
    references: tuple[int, int] | None = None
    weights_p: bool = False
    weights_b: bool = False
    has_redundancy: bool = False


@lru_cache(maxsize=64)
def _parse_picture_set(unit: bytes) -> _PictureSet:
    bits = payload_bits(unit, 1, 32)
    bits.unsigned()
    sequence_id = bits.unsigned()
    with suppress(BitsError):
        has_bottom_order = bool(bits.read(2) & 1)
        if bits.unsigned():  # Slice groups, whose map we do not read.
            return _PictureSet(sequence_id, has_bottom_order)
        references = bits.unsigned(31) + 1, bits.unsigned(31) + 1
        weights_p, weights_b = bool(bits.read()), bits.read(2) == 1
        bits.skip_codes(3)
        return _PictureSet(
            sequence_id, has_bottom_order, references, weights_p, weights_b, bool(bits.read(3) & 1)
        )
    return _PictureSet(sequence_id)


class SliceHeader:
    """Raises `BitsError` if it is cut short, and `KeyError` if its parameter sets are missing."""

    def __init__(self, unit: Buffer, sets: ParameterSets) -> None:
        self.is_idr, self.is_reference = unit[0] & 31 == _IDR, bool(unit[0] & 0x60)
        self._bits = bits = payload_bits(unit, 1, _HEADER_BYTES)
        self.first_block = bits.unsigned()
        self._type = bits.unsigned(9) % 5
        self.is_intra = self._type not in (_P, _B, _SWITCHING_P)
        self._set = _parse_picture_set(bytes(sets.pictures[bits.unsigned()]))
        self.sequence = sequence = sets.sequences[self._set.sequence_id]
        bits.read(2 * sequence.separate_planes)
        self.frame_number = bits.read(sequence.frame_number_bits)
        self.is_field = not sequence.frames_only and bool(bits.read())
        self.is_bottom = self.is_field and bool(bits.read())
        bits.skip_codes(self.is_idr)
        #: The low bits of the order count for order type 0, and its distance from the expected one for 1.
        self.order = 0
        if sequence.order_type == 0 or sequence.has_order_deltas:
            self.order = bits.signed() if sequence.order_type else bits.read(sequence.order_bits)
            bits.skip_codes(self._set.has_bottom_order and not self.is_field)

    def completes(self, first: "SliceHeader") -> bool:
        """Whether this is the other field of the frame that the field `first` began."""
        return (
            self.is_field
            and not self.is_idr
            and self.is_bottom != first.is_bottom
            and (self.frame_number, self.is_reference) == (first.frame_number, first.is_reference)
        )

    def resets_order(self) -> bool:
        """Whether it drops all references, which restarts the count as an IDR picture does. Ask once."""
        if self.is_idr or not self.is_reference or self._set.references is None:
            return False
        bits = self._bits
        with suppress(BitsError):
            self._skip_prediction(self._set.references)
            operation = bits.unsigned() if bits.read() else 0
            while operation in _MARKING_OPERANDS:
                bits.skip_codes(_MARKING_OPERANDS[operation])
                operation = bits.unsigned()
            return operation == _RESET
        return False

    def _skip_prediction(self, default_references: tuple[int, int]) -> None:
        bits, lists = self._bits, {_P: 1, _SWITCHING_P: 1, _B: 2}.get(self._type, 0)
        bits.skip_codes(self._set.has_redundancy)
        bits.read(self._type == _B)
        references = default_references[:lists]
        if lists and bits.read():
            references = tuple(bits.unsigned(31) + 1 for _ in references)
        for _ in references:
            if bits.read():
                while bits.unsigned() != _END_OF_REORDERING:
                    bits.unsigned()
        if lists and (self._set.weights_b if self._type == _B else self._set.weights_p):
            has_chroma = self.sequence.has_chroma
            bits.skip_codes(1 + has_chroma)
            for _ in range(sum(references)):
                bits.skip_codes(2 * bits.read())
                bits.skip_codes(4 * bits.read() if has_chroma else 0)


class OrderCounter:
    """Takes each picture's first slice in decode order, and gives keys that sort into display order."""

    def __init__(self) -> None:
        self._period = 0
        #: The count of the last reference picture, for order type 0.
        self._previous: int | None = None
        #: The last frame number, unwrapped, for order type 1. For type 2 it simply counts pictures.
        self._frames = 0
        self._was_reference_frame = False
        #: The frame number of the last reference picture.
        self._number: int | None = None

    def may_come_next(self, header: SliceHeader) -> bool:
        if header.is_idr:
            return header.is_intra and header.is_reference and not header.frame_number
        if self._number is None:
            return header.is_intra
        return (header.frame_number - self._number) % (1 << header.sequence.frame_number_bits) <= 1

    def key_of(self, header: SliceHeader) -> tuple[int, int]:
        sequence, follows_reference_frame = header.sequence, self._was_reference_frame
        self._was_reference_frame = header.is_reference and not header.is_field
        if header.is_reference:
            self._number = header.frame_number
        if header.is_idr:
            self._period, self._previous, self._frames = self._period + 1, None, 0
        if sequence.order_type == 2:
            self._frames += 1
            return self._period, self._frames
        if header.resets_order():
            self._period, self._previous, self._frames, self._number = self._period + 1, 0, 0, 0
            return self._period, 0
        if sequence.order_type == 1:
            step = (header.frame_number - self._frames) % (1 << sequence.frame_number_bits)
            if follows_reference_frame and not step and not header.is_idr:
                raise BitsError("the order rests on frame numbers, and they do not rise")
            self._frames += step
            return self._period, _expected_count(header, self._frames) + header.order
        count = header.order
        if self._previous is not None:
            count = unwrap_order(count, sequence.order_bits, self._previous)
        self._previous = count if header.is_reference else self._previous
        return self._period, count


def _expected_count(header: SliceHeader, frames: int) -> int:
    steps = header.sequence.order_steps
    references = max(frames - (not header.is_reference), 0)
    cycles, rest = divmod(references, len(steps)) if steps else (0, 0)
    return (
        cycles * sum(steps) + sum(steps[:rest]) + (0 if header.is_reference else header.sequence.order_offset)
    )
