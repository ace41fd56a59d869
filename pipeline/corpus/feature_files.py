"""Stored features, `.npy` or HTK, behind one interface. The format comes from the content."""

import math
import os
import tokenize
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from sampletables.errors import MalformedError, UnsupportedError
from sampletables.pipeline.corpus.htk import read_htk_frames, read_htk_header

FEATURE_SUFFIXES = frozenset({".npy", ".htk", ".mfc", ".mfcc", ".fbank", ".fbk", ".plp", ".fea", ".feat"})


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
    header = read_htk_header(file, name)
    return FeatureHeader(header.frames, header.size, header.period_seconds)


def read_feature_frames(file: BinaryIO, name: str, start: int, stop: int) -> NDArray[np.float32]:
    """Frames `start` to `stop` as (frames, size)."""
    if not _is_npy(file):
        return read_htk_frames(file, read_htk_header(file, name), start, stop)
    shape, by_column, dtype = _read_npy_header(file, name)
    size = math.prod(shape[1:])
    if by_column:
        values = np.frombuffer(file.read(shape[0] * size * dtype.itemsize), dtype)
        return values.reshape((shape[0], size), order="F")[start:stop].astype(np.float32, order="C")
    file.seek(start * size * dtype.itemsize, os.SEEK_CUR)
    values = np.frombuffer(file.read((stop - start) * size * dtype.itemsize), dtype)
    return values.reshape(stop - start, size).astype(np.float32)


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
