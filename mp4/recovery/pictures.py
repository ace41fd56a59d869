"""Recognising a picture of H.264 or HEVC at a place in the media: its units, their lengths and its header."""

import itertools
import math
import re
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from sampletables.bitstream.bits import BitsError
from sampletables.bitstream.nal import START_CODE, ParameterSets
from sampletables.mp4.recovery.body import Window
from sampletables.mp4.recovery.reference import Reference, first_packets
from sampletables.mp4.reframing import units_in

_HEAD_BYTES = 2048
_MOST_LEADING_UNITS, _MOST_HEADER_BYTES = 64, 64 << 10
# Emulation prevention keeps three zeros out of a unit. Some encoders slip, but a long run is unwritten space.
_FORBIDDEN, _UNWRITTEN = bytes(3), bytes(32)


class _Role(Enum):
    SLICE = auto()
    #: It comes before a picture's slices, and so ends the picture before.
    LEADING = auto()
    TRAILING = auto()
    #: Some phones put a whole picture of H.264 inside one unit, behind start codes.
    WRAPPER = auto()


def _h264_roles() -> dict[bytes, _Role]:
    """By a unit's header."""
    roles = {bytes([priority << 5 | kind]): _Role.SLICE for priority in range(4) for kind in (1, 5)}
    roles |= {bytes([priority << 5 | kind]): _Role.LEADING for priority in (1, 2, 3) for kind in (7, 8)}
    roles |= {bytes([kind]): _Role.LEADING for kind in (6, 9)}
    return roles | {bytes([kind]): _Role.TRAILING for kind in (10, 11, 12)}


def _hevc_roles() -> dict[bytes, _Role]:
    kinds = dict.fromkeys([*range(10), *range(16, 22)], _Role.SLICE)
    kinds |= dict.fromkeys((32, 33, 34, 35, 39), _Role.LEADING) | dict.fromkeys(
        (36, 37, 38, 40), _Role.TRAILING
    )
    return {bytes([kind << 1, layer]): role for kind, role in kinds.items() for layer in range(1, 8)}


@dataclass
class Picture:
    """What looks like one. It is for the scan to judge whether it is."""

    start: int
    stop: int
    sets: ParameterSets
    #: That of its first slice.
    header: Any = None
    slices: int = 0
    #: Whether it holds bytes that no unit should.
    is_odd: bool = False
    #: Whether it runs past the end.
    is_cut: bool = False
    #: The unit header of its first slice.
    first_header: bytes = b""


class PictureFinder:
    def __init__(self, reference: Reference) -> None:
        self._syntax = syntax = reference.syntax
        self._is_h264 = syntax.description.codec == "h264"
        self._header_bytes, self._roles = (1, _h264_roles()) if self._is_h264 else (2, _hevc_roles())
        #: Whether this device's units are free of each of the runs of zeros.
        self._is_clean = dict.fromkeys((_FORBIDDEN, _UNWRITTEN), True)
        slices = {self._learn(packet) for packet in first_packets(reference.video)}
        # Quiet PCM can pass for one more slice, so there the device's number is held to, if it has one.
        has_pcm = reference.audio is not None and reference.audio.description.is_pcm
        self._most_slices = max(*slices, 1) if has_pcm and len(slices) == 1 else math.inf
        # A coded picture is smaller than a raw one, and the units before it are small.
        largest, entry = int(reference.video.table.sizes.max()), syntax.description
        self._most_bytes = dict.fromkeys(_Role, max(4 * entry.width * entry.height, 4 * largest, 1 << 20))
        self._most_bytes[_Role.LEADING] = max(_MOST_HEADER_BYTES, largest)
        #: The parameter sets in force. The scan moves them on when it takes a picture.
        self.sets = ParameterSets()
        for unit in syntax.configured_units:
            with suppress(BitsError):
                syntax.note_set(unit, self.sets)
        #: A pattern for where a picture may start among other bytes.
        self.start = self._start_pattern()

    def _learn(self, packet: memoryview) -> int:
        """Take note of unusual units, such as Dolby Vision's or a second view's. Returns the slices."""
        role, slices = _Role.LEADING, 0
        for unit in map(bytes, self._syntax.units(packet)):
            header = unit[: self._header_bytes]
            if self._roles.get(header) is _Role.SLICE:
                role, slices = _Role.TRAILING, slices + 1
            elif self._is_h264 and header not in self._roles and START_CODE.search(unit):
                self._roles |= {bytes([priority << 5 | unit[0] & 31]): _Role.WRAPPER for priority in range(4)}
            elif not self._is_h264 and self._syntax.kind_of(unit) < 0:
                layer = (unit[0] & 1, unit[1] & ~7)
                self._roles |= {
                    bytes([kind << 1 | layer[0], layer[1] | low]): role
                    for kind in range(41)
                    for low in range(1, 8)
                }
            self._roles.setdefault(header, role)
            for zeros in self._is_clean:
                self._is_clean[zeros] &= zeros not in unit
        return slices

    def _start_pattern(self) -> bytes:
        def headers(*roles: _Role) -> bytes:
            firsts = {header[0] for header, found in self._roles.items() if found in roles}
            return b"[%b]" % re.escape(bytes(sorted(firsts))) + rb"[\1-\7]" * (not self._is_h264)

        size = self._syntax.length_size
        # The top bit after a slice's header says that it is its picture's first.
        unit = rb"(?:%b[\x80-\xff]|%b)" % (headers(_Role.SLICE), headers(_Role.LEADING, _Role.WRAPPER))
        return (rb"\0" if size == 4 else b".") + rb"(?=.{%d}%b)" % (size - 1, unit)

    def at(self, window: Window, start: int) -> Picture | None:
        picture, size = Picture(start, start, self.sets), self._syntax.length_size
        for count in itertools.count():
            head = window.read(picture.stop, size + _HEAD_BYTES)
            at, length = picture.stop + size, int.from_bytes(head[:size])
            unit = head[size : size + length]
            role = self._roles.get(unit[: self._header_bytes])
            if (
                role is None
                or length > self._most_bytes[role]
                or not self._belongs(picture, role, unit, length)
            ):
                break
            if picture.header is None and count > _MOST_LEADING_UNITS:
                return None
            if at + length > window.stop:
                picture.is_cut = True
                break
            if (
                self._is_clean[_FORBIDDEN]
                and not picture.is_odd
                and window.holds(_FORBIDDEN, at, at + length)
            ):
                if role is _Role.TRAILING:
                    break  # More likely it is the start of quiet PCM.
                picture.is_odd = True
            picture.stop = at + length
        return picture if picture.header is not None or picture.is_cut else None

    def is_unwritten(self, window: Window, picture: Picture) -> bool:
        """Whether a part of it is the zeros of space that was never written."""
        if self._is_clean[_FORBIDDEN] and not picture.is_odd:  # No unit ends in a zero.
            return window.read(picture.stop - 1, len(_UNWRITTEN)) == _UNWRITTEN
        stop = min(picture.stop + len(_UNWRITTEN) - 1, window.stop)
        return self._is_clean[_UNWRITTEN] and window.holds(_UNWRITTEN, picture.start, stop)

    def _belongs(self, picture: Picture, role: _Role, unit: bytes, length: int) -> bool:
        """Whether the unit goes on with the picture. If so, the picture takes note of it."""
        try:
            if role is _Role.SLICE:
                return self._takes_slice(picture, unit)
            if role is _Role.WRAPPER:
                slices = (each for each in units_in(unit) if self._roles.get(each[:1]) is _Role.SLICE)
                return self._takes_slice(picture, next(slices, b""))
            if role is _Role.TRAILING:
                return picture.stop > picture.start and self._may_trail(unit, length)
            if picture.header is None and self._syntax.kind_of(unit) in self._syntax.PARAMETER_SETS:
                picture.sets = ParameterSets(dict(picture.sets.sequences), dict(picture.sets.pictures))
                self._syntax.note_set(unit, picture.sets)
        except (BitsError, KeyError, IndexError):
            return False
        return picture.header is None

    def _may_trail(self, unit: bytes, length: int) -> bool:
        kind, payload = self._syntax.kind_of(unit), unit[self._header_bytes :]
        if kind in ((10, 11) if self._is_h264 else (36, 37)):  # The end of a sequence or a stream.
            return length == self._header_bytes
        if kind == (12 if self._is_h264 else 38):  # Filler.
            return payload[:1] in (b"\xff", b"\x80")
        return True

    def _takes_slice(self, picture: Picture, unit: bytes) -> bool:
        is_first = unit[self._header_bytes] >= 0x80
        if is_first != (picture.header is None) or picture.slices == self._most_slices:
            return False
        if is_first:
            picture.header = self._syntax.slice_header(unit, picture.sets)
            picture.first_header = unit[: self._header_bytes]
        elif self._is_h264:
            later, first = self._syntax.slice_header(unit, picture.sets), picture.header
            if (later.frame_number, later.order, later.is_idr) != (
                first.frame_number,
                first.order,
                first.is_idr,
            ):
                return False
        elif not unit.startswith(picture.first_header):
            return False
        picture.slices += 1
        return True
