"""Arrays that torch and JAX take without a copy."""

import math

import numpy as np
from numpy.typing import DTypeLike

from sampletables.pipeline.streams.chain import Array

# JAX copies a buffer that is aligned to less.
_ALIGNMENT_BYTES = 64


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    buffer = np.zeros(math.prod(shape) * np.dtype(dtype).itemsize + _ALIGNMENT_BYTES, np.uint8)
    return np.ndarray(shape, dtype, buffer, -buffer.ctypes.data % _ALIGNMENT_BYTES)
