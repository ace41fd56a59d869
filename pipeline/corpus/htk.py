"""HTK parameter files: a 12-byte header, then one vector per frame."""

import os
import struct
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sampletables.atomic import StrPath, atomic_output
from sampletables.errors import MalformedError
from sampletables.stores.resolve import open_file

TICKS_PER_SECOND = 10_000_000
_HEADER_BYTES = 12
_BASE_KIND, _COMPRESSED, _CHECKSUM = 0o77, 0o2000, 0o10000
_USER, _LAST_KIND = 9, 11
# WAVEFORM, IREFC and DISCRETE store 16-bit integers. IREFC's are reflection coefficients times 32767.
_SHORT_KINDS = {0: 1, 5: 32767, 10: 1}
# A compressed file starts with a scale and a bias vector of floats, which its header counts as 4 frames.
_SCALE_FRAMES = 4


@dataclass(frozen=True)
class HtkFeatures:
    """`data` is float32 (frames, size). `kind` is HTK's parameter kind, without its storage flags."""

    data: NDArray[np.float32]
    period_seconds: float
    kind: int


@dataclass(frozen=True)
class HtkHeader:
    frames: int
    size: int
    period_seconds: float
    kind: int
    byte_order: str


def read_htk_header(file: BinaryIO, name: str) -> HtkHeader:
    """HTK has no signature, so a header counts as one only if it accounts for the file's exact size."""
    size_bytes = file.seek(0, os.SEEK_END)
    file.seek(0)
    head = file.read(_HEADER_BYTES)
    if len(head) < _HEADER_BYTES:
        raise MalformedError(f"{name}: {size_bytes} bytes are too few for an HTK header")
    # Big-endian is the rule, but HTK's NATURALWRITEORDER setting writes the machine's order.
    for order in "><":
        rows, period, row_bytes, kind = struct.unpack(f"{order}IIHH", head)
        value_bytes = 2 if kind & _COMPRESSED or kind & _BASE_KIND in _SHORT_KINDS else 4
        frames = rows - (_SCALE_FRAMES if kind & _COMPRESSED else 0)
        expected = _HEADER_BYTES + rows * row_bytes + (2 if kind & _CHECKSUM else 0)
        sound = frames >= 0 and period and row_bytes and not row_bytes % value_bytes
        if sound and expected == size_bytes and kind & _BASE_KIND <= _LAST_KIND:
            return HtkHeader(frames, row_bytes // value_bytes, period / TICKS_PER_SECOND, kind, order)
    rows, _, row_bytes, _ = struct.unpack(">IIHH", head)
    raise MalformedError(
        f"{name}: not an HTK feature file, or cut short: its header lists {rows} frames of {row_bytes} "
        f"bytes, and {size_bytes - _HEADER_BYTES} bytes follow"
    )


def read_htk_frames(file: BinaryIO, header: HtkHeader, start: int, stop: int) -> NDArray[np.float32]:
    def read(offset: int, rows: int, code: str) -> NDArray[np.float32]:
        dtype = np.dtype(header.byte_order + code)
        file.seek(_HEADER_BYTES + offset * header.size * dtype.itemsize)
        values = np.frombuffer(file.read(rows * header.size * dtype.itemsize), dtype)
        return values.reshape(rows, header.size).astype(np.float32)

    if header.kind & _COMPRESSED:
        scale, bias = read(0, 2, "f4")
        frames: NDArray[np.float32] = (read(_SCALE_FRAMES + start, stop - start, "i2") + bias) / scale
        return frames
    if divisor := _SHORT_KINDS.get(header.kind & _BASE_KIND):
        return read(start, stop - start, "i2") / np.float32(divisor)
    return read(start, stop - start, "f4")


def read_htk(path: StrPath) -> HtkFeatures:
    """Read a whole HTK file, plain or compressed, in either byte order. A checksum is not verified."""
    with open_file(path) as file:
        header = read_htk_header(file, os.fspath(path))
        data = read_htk_frames(file, header, 0, header.frames)
    return HtkFeatures(data, header.period_seconds, header.kind & ~(_COMPRESSED | _CHECKSUM))


def write_htk(path: StrPath, data: ArrayLike, *, period_seconds: float = 0.01, kind: int = _USER) -> None:
    """Write (frames, size) values atomically, as big-endian float32. The default kind is USER."""
    values = np.asarray(data, ">f4")
    header = htk_header(values.shape, period_seconds, kind)
    with atomic_output(path) as file:
        file.write(header)
        file.write(values.tobytes())


def htk_header(shape: tuple[int, ...], period_seconds: float, kind: int = _USER) -> bytes:
    """What comes before (frames, size) big-endian float32 values."""
    if len(shape) != 2 or not 0 < shape[1] * 4 < 1 << 15:
        raise ValueError(f"HTK stores (frames, size) with a size of 1 to 8191, not shape {shape}")
    if not 0.5 < period_seconds * TICKS_PER_SECOND < (1 << 31) - 1:
        raise ValueError(f"period_seconds={period_seconds!r} is outside HTK's range of 100 ns to 214 s")
    base = kind & _BASE_KIND
    if (
        not 0 <= kind < 1 << 16
        or kind & (_COMPRESSED | _CHECKSUM)
        or base in _SHORT_KINDS
        or base > _LAST_KIND
    ):
        raise ValueError(f"kind={kind!r} is not a plain floating-point HTK kind, such as 9 (USER)")
    return struct.pack(">IIHH", shape[0], round(period_seconds * TICKS_PER_SECOND), shape[1] * 4, kind)
