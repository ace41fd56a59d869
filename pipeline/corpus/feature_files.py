"""Files of stored features, `.npy` or HTK, behind one interface. The format comes from the content.

An HTK parameter file is a 12-byte header, then one vector for each frame.
"""

import math
import os
import struct
import tokenize
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sampletables.atomic import StrPath, atomic_output
from sampletables.errors import MalformedError, UnsupportedError
from sampletables.stores.resolve import open_file

FEATURE_SUFFIXES = frozenset({".npy", ".htk", ".mfc", ".mfcc", ".fbank", ".fbk", ".plp", ".fea", ".feat"})

HTK_TICKS_PER_SECOND = 10_000_000
_HEADER_BYTES = 12
_BASE_KIND, _COMPRESSED, _CHECKSUM = 0o77, 0o2000, 0o10000
_USER = 9
_LAST_KIND = 11
# WAVEFORM, IREFC and DISCRETE store 16-bit integers. IREFC's are reflection coefficients times 32767.
_SHORT_KINDS = {0: 1, 5: 32767, 10: 1}
# A compressed file starts with a scale and a bias vector of floats, which its header counts as 4 frames.
_SCALE_FRAMES = 4


@dataclass(frozen=True)
class FeatureHeader:
    """A `.npy` file states no period."""

    frames: int
    size: int
    period_seconds: float | None


def read_feature_header(file: BinaryIO, name: str) -> FeatureHeader:
    if _is_npy(file):
        shape, _, _ = _read_npy_header(file, name)
        return FeatureHeader(shape[0], math.prod(shape[1:]), None)
    header = _read_htk_header(file, name)
    return FeatureHeader(header.frames, header.size, header.period_seconds)


def read_feature_frames(file: BinaryIO, name: str, start: int, stop: int) -> NDArray[np.float32]:
    """Frames `start` to `stop` as (frames, size)."""
    if not _is_npy(file):
        return _read_htk_frames(file, _read_htk_header(file, name), start, stop)
    shape, by_column, dtype = _read_npy_header(file, name)
    size = math.prod(shape[1:])
    if by_column:
        values = np.frombuffer(file.read(shape[0] * size * dtype.itemsize), dtype)
        return values.reshape((shape[0], size), order="F")[start:stop].astype(np.float32, order="C")
    file.seek(start * size * dtype.itemsize, os.SEEK_CUR)
    values = np.frombuffer(file.read((stop - start) * size * dtype.itemsize), dtype)
    return values.reshape(stop - start, size).astype(np.float32)


@dataclass(frozen=True)
class HtkFeatures:
    """The content of an HTK parameter file, as `read_htk` gives it.

    Attributes:
        data: The values, as float32 of shape (frames, size).
        period_seconds: The time from one frame to the next.
        kind: HTK's parameter kind, without the flags for compression and a checksum.
    """

    data: NDArray[np.float32]
    period_seconds: float
    kind: int


def read_htk(path: StrPath) -> HtkFeatures:
    """Read a whole HTK parameter file, plain or compressed, in either byte order.

    A checksum in the file is not verified.

    Args:
        path: The file, which may be a URL or a member of a tar shard.

    Returns:
        Its frames, their period and their kind.

    Raises:
        MalformedError: It is no HTK file, or is cut short.
    """
    with open_file(path) as file:
        header = _read_htk_header(file, os.fspath(path))
        data = _read_htk_frames(file, header, 0, header.frames)
    return HtkFeatures(data, header.period_seconds, header.kind & ~(_COMPRESSED | _CHECKSUM))


def write_htk(path: StrPath, data: ArrayLike, *, period_seconds: float = 0.01, kind: int = _USER) -> None:
    """Write an HTK parameter file of big-endian float32 values, atomically.

    Args:
        path: The file to write. One that exists is replaced.
        data: The values, of shape (frames, size), with a size of 1 to 8191.
        period_seconds: The time from one frame to the next.
        kind: HTK's parameter kind. The default is USER.

    Raises:
        ValueError: HTK cannot store that shape or period, or the kind is not one of plain floats.
    """
    values = np.asarray(data, ">f4")
    header = htk_header(values.shape, period_seconds, kind)
    with atomic_output(path) as file:
        file.write(header)
        file.write(values.tobytes())


def htk_header(shape: tuple[int, ...], period_seconds: float, kind: int = _USER) -> bytes:
    """What comes before (frames, size) big-endian float32 values."""
    if len(shape) != 2 or not 0 < shape[1] * 4 < 1 << 15:
        raise ValueError(f"HTK stores (frames, size) with a size of 1 to 8191, not shape {shape}")
    if not 0.5 < period_seconds * HTK_TICKS_PER_SECOND < (1 << 31) - 1:
        raise ValueError(f"period_seconds={period_seconds!r} is outside HTK's range of 100 ns to 214 s")
    base = kind & _BASE_KIND
    if (
        not 0 <= kind < 1 << 16
        or kind & (_COMPRESSED | _CHECKSUM)
        or base in _SHORT_KINDS
        or base > _LAST_KIND
    ):
        raise ValueError(f"kind={kind!r} is not a plain floating-point HTK kind, such as 9 (USER)")
    return struct.pack(">IIHH", shape[0], round(period_seconds * HTK_TICKS_PER_SECOND), shape[1] * 4, kind)


@dataclass(frozen=True)
class _HtkHeader:
    frames: int
    size: int
    period_seconds: float
    kind: int
    byte_order: str


def _read_htk_header(file: BinaryIO, name: str) -> _HtkHeader:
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
            return _HtkHeader(frames, row_bytes // value_bytes, period / HTK_TICKS_PER_SECOND, kind, order)
    rows, _, row_bytes, _ = struct.unpack(">IIHH", head)
    raise MalformedError(
        f"{name}: not an HTK feature file, or cut short: its header lists {rows} frames of {row_bytes} "
        f"bytes, and {size_bytes - _HEADER_BYTES} bytes follow"
    )


def _read_htk_frames(file: BinaryIO, header: _HtkHeader, start: int, stop: int) -> NDArray[np.float32]:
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


def _is_npy(file: BinaryIO) -> bool:
    file.seek(0)
    return file.read(len(np.lib.format.MAGIC_PREFIX)) == np.lib.format.MAGIC_PREFIX


def _read_npy_header(file: BinaryIO, name: str) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """Leaves the file at the first value."""
    size_bytes = file.seek(0, os.SEEK_END)
    file.seek(0)
    try:
        major, _ = np.lib.format.read_magic(file)
        read = np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
        shape, by_column, dtype = read(file)
    except (ValueError, TypeError, SyntaxError, tokenize.TokenError) as error:
        raise MalformedError(f"{name}: the .npy header is damaged: {error}") from None
    if dtype.kind not in "biuf" or len(shape) not in (1, 2) or min(shape) < 0 or shape[1:] == (0,):
        raise UnsupportedError(
            f"{name}: holds {dtype} of shape {shape}; features are numbers, (frames, size)"
        )
    if file.tell() + math.prod(shape) * dtype.itemsize > size_bytes:
        raise MalformedError(f"{name}: is cut short: {size_bytes} bytes cannot hold {dtype} of shape {shape}")
    return shape, by_column, dtype
