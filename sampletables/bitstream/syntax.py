"""What a video packet's headers say, for the codecs whose headers are a few fixed bits."""

import re
from collections.abc import Iterable
from fractions import Fraction

from sampletables.bitstream.bits import Bits, BitsError, Buffer
from sampletables.description import Color, Description


class Syntax:
    """The base knows nothing about its codec, and so believes the table."""

    #: Whether `configuration_in` can ever find anything.
    HAS_PARAMETER_SETS = False

    def __init__(self, description: Description) -> None:
        self.description = description

    @property
    def color(self) -> Color | None:
        return None

    @property
    def pixel_aspect(self) -> Fraction | None:
        return None

    @property
    def may_reorder(self) -> bool:
        """Whether pictures may be shown in another order than they are stored."""
        return False

    def is_keyframe(self, packet: Buffer) -> bool | None:
        """Whether decoding can start here and be exact from this picture on; None if we cannot tell."""
        return None

    def may_be_marked_sync(self, packet: Buffer) -> bool:
        """Whether a muxer could fairly call this a sync sample, though we may not start from it."""
        return self.is_keyframe(packet) is not False

    def is_disposable(self, packet: Buffer) -> bool:
        """Whether leaving the packet out changes no other picture."""
        return False

    def needs_earlier_gop(self, keyframe: Buffer, leading: Buffer) -> bool:
        """Whether a picture stored after `keyframe` but shown before it refers to the GOP before."""
        return False

    def spliced(self, keyframe: Buffer) -> bytes | None:
        """The keyframe as it must be stored to follow another stream; None if it cannot."""
        return bytes(keyframe)

    def configuration_in(self, packet: Buffer) -> dict[tuple[int, int], bytes]:
        """The parts of a packet that change how later GOPs decode, by what each replaces."""
        return {}

    def picture_order(self, packets: Iterable[Buffer]) -> list[tuple[int, int]] | None:
        """Keys that sort packets, given from a keyframe on, into display order; None if we cannot tell."""
        return None


class IntraOnly(Syntax):
    def is_keyframe(self, packet: Buffer) -> bool:
        return True


class Vp8(Syntax):
    def is_keyframe(self, packet: Buffer) -> bool:
        return len(packet) > 0 and not packet[0] & 1


class Vp9(Syntax):
    def is_keyframe(self, packet: Buffer) -> bool:
        if not packet:
            return False
        # After the marker and profile (and a spare bit in profile 3): show_existing_frame, frame_type.
        return not packet[0] & (0b0110 if packet[0] & 0x30 == 0x30 else 0b1100)


class Av1(Syntax):
    _SEQUENCE_HEADER, _FRAME_HEADER, _FRAME = 1, 3, 6

    def is_keyframe(self, packet: Buffer) -> bool:
        at = 0
        while at + 2 < len(packet):
            kind, has_size = packet[at] >> 3 & 15, packet[at] & 2
            at += 2 if packet[at] & 4 else 1
            size = 0 if has_size else len(packet)
            for shift in range(0, 56 if has_size else 0, 7):
                size, at = size | (packet[at] & 127) << shift, at + 1
                if at >= len(packet) or packet[at - 1] < 128:
                    break
            if at < len(packet) and kind == self._SEQUENCE_HEADER and packet[at] & 8:
                return True  # A reduced still picture has no frame type.
            if at < len(packet) and kind in (self._FRAME_HEADER, self._FRAME):
                return packet[at] >> 4 == 1  # Not a repeat, of type KEY_FRAME, and shown.
            at += size
        return False


class H263(Syntax):
    def is_keyframe(self, packet: Buffer) -> bool:
        bits = Bits(packet[:12])
        try:
            bits.read(35)
            if bits.read(3) != 7:
                return not bits.read()
            bits.read(18 if bits.read(3) == 1 else 0)  # The extended picture type of H.263+.
            return bits.read(3) == 0
        except BitsError:
            return False


class _Mpeg(Syntax):
    """Codecs with I, P and B pictures, whose B pictures are shown before the last I or P."""

    def picture_type(self, packet: Buffer) -> str:
        raise NotImplementedError

    @property
    def may_reorder(self) -> bool:
        return True

    def is_keyframe(self, packet: Buffer) -> bool:
        return self.picture_type(packet) == "I"

    def needs_earlier_gop(self, keyframe: Buffer, leading: Buffer) -> bool:
        return True

    def picture_order(self, packets: Iterable[Buffer]) -> list[tuple[int, int]]:
        keys, anchor = [], 0
        for index, packet in enumerate(packets):
            is_b = self.picture_type(packet) == "B"
            anchor = anchor if is_b else index
            keys.append((anchor, index if is_b else 2**62))
        return keys


class Mpeg4(_Mpeg):
    _PICTURE = re.compile(rb"\0\0\x01\xb6(.)", re.DOTALL)

    def picture_type(self, packet: Buffer) -> str:
        found = self._PICTURE.search(packet)
        return "IPBS"[found[1][0] >> 6] if found else "?"


class Mpeg2(_Mpeg):
    HAS_PARAMETER_SETS = True
    _PICTURE = re.compile(rb"\0\0\x01\0.(.)", re.DOTALL)
    _GOP = re.compile(rb"\0\0\x01\xb8...(.)", re.DOTALL)
    _SEQUENCE = re.compile(rb"(\0\0\x01\xb3.*?)\0\0\x01[\0\xb8]", re.DOTALL)

    def picture_type(self, packet: Buffer) -> str:
        found = self._PICTURE.search(packet)
        return "?IPB????"[found[1][0] >> 3 & 7] if found else "?"

    def needs_earlier_gop(self, keyframe: Buffer, leading: Buffer) -> bool:
        found = self._GOP.search(keyframe)
        return not (found and found[1][0] & 0x40)

    def configuration_in(self, packet: Buffer) -> dict[tuple[int, int], bytes]:
        found = self._SEQUENCE.match(packet)
        return {(0, 0): bytes(found[1])} if found else {}
