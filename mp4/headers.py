"""The headers that state ids, timescales and durations: `mvhd`, `tkhd`, `mdhd` and `elst`."""

import struct
from collections.abc import Sequence
from fractions import Fraction

from sampletables.errors import MalformedError
from sampletables.mp4.boxes import UINT32_MAX, box, full_box
from sampletables.timeline import Edit, to_units

# Each header is a version, flags, two dates, these many bytes of its own, a duration and a tail.
_MIDDLE_BYTES = {b"mvhd": 4, b"mdhd": 4, b"tkhd": 8}
_UNKNOWN_DURATIONS = (UINT32_MAX, 2**64 - 1)


def _split(kind: bytes, body: bytes) -> tuple[int, int, int, int, bytes]:
    wide = "Q" if body[0] == 1 else "I"
    layout = f">I2{wide}{_MIDDLE_BYTES[kind]}x{wide}"
    body = body.ljust(struct.calcsize(layout), b"\0")
    flags, created, modified, duration = struct.unpack_from(layout, body)
    return flags & 0xFFFFFF, created, modified, duration, body[struct.calcsize(layout) :]


def stated_duration(kind: bytes, body: bytes) -> int | None:
    duration = _split(kind, body)[3]
    return None if duration in _UNKNOWN_DURATIONS else duration


def _build(kind: bytes, flags: int, dates: Sequence[int], middle: int, duration: int, tail: bytes) -> bytes:
    # Some readers take 32-bit durations as signed.
    wide = max(dates) > UINT32_MAX or duration >= 2**31
    layout = ">2{0}I{1}{0}".format("Q" if wide else "I", "4x" if kind == b"tkhd" else "")
    return full_box(kind, wide, flags, struct.pack(layout, *dates, middle, min(duration, 2**64 - 1)), tail)


def build_mvhd(old: bytes, timescale: int, duration: int, last_track_id: int) -> bytes:
    flags, *dates, _, tail = _split(b"mvhd", old)
    next_id = max(int.from_bytes(tail[76:80]), min(last_track_id + 1, UINT32_MAX))
    return _build(
        b"mvhd", flags, dates, timescale, duration, tail[:76].ljust(76, b"\0") + next_id.to_bytes(4)
    )


def build_tkhd(old: bytes, track_id: int, enabled: bool, duration: int) -> bytes:
    flags, *dates, _, tail = _split(b"tkhd", old)
    return _build(b"tkhd", flags & ~1 | enabled, dates, track_id, duration, tail)


def build_mdhd(old: bytes, timescale: int, duration: int) -> bytes:
    flags, *dates, _, tail = _split(b"mdhd", old)
    return _build(b"mdhd", flags, dates, timescale, duration, tail)


def build_edts(edits: Sequence[Edit], movie_timescale: int) -> bytes:
    entries = []
    end, end_units = Fraction(0), 0
    for number, (start_ticks, duration, rate) in enumerate(edits, 1):
        if duration < 0 or (start_ticks or 0) < 0:
            raise MalformedError(
                f"edit list: an edit lasts {duration} s from tick {start_ticks}; neither may be negative"
            )
        # Where the timescale cannot be exact, rounding the ends keeps the errors from adding up.
        end += duration
        units = to_units(end, movie_timescale) - end_units
        # Only a last edit may be cut to fit: one that long just means "to the end".
        if units >= 2**64 and number < len(edits):
            raise MalformedError(f"edit list: an edit of {float(duration):g} s does not fit in 64 bits")
        entries.append((min(units, 2**64 - 1), -1 if start_ticks is None else start_ticks, int(rate * 65536)))
        end_units += units
    if not entries:
        return b""
    wide = any(max(units, start) >= 2**31 for units, start, _ in entries)
    packed = (struct.pack(">Qqi" if wide else ">Iii", *entry) for entry in entries)
    return box(b"edts", full_box(b"elst", wide, 0, len(entries).to_bytes(4), *packed))
