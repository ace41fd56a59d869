"""Packing the audio kernels' arguments."""

import math
import re
from typing import NamedTuple

import numpy as np

from sampletables.gpu.runtime import Launch, kernel_constant

_THREADS = kernel_constant("audio", "THREADS")

# The struct of audio.cu, field for field. A record of zeros is a silent row.
SOUND = np.dtype(
    [("data", "u8"), ("mix", "u8")]
    + [(name, "i8") for name in ("count", "sample_stride", "channel_stride")]
    + [(name, "i4") for name in ("channels", "sample_bytes", "big_endian", "kind")]
)


class PcmForm(NamedTuple):
    sample_bytes: int
    big_endian: bool
    #: "s" for signed, "u" for unsigned or "f" for float.
    kind: str

    @classmethod
    def of(cls, codec: str) -> "PcmForm | None":
        """None for a codec that the kernel does not read."""
        match = re.fullmatch(r"pcm_(?:([su])(8|16|24|32)|(f)(32))(le|be)?", codec)
        if match is None:
            return None
        return cls(int(match[2] or match[4]) // 8, match[5] == "be", match[1] or match[3])


FLOAT32 = PcmForm(4, False, "f")


def sound_record(
    address: int, mix_address: int, encoding: PcmForm, channels: int, count: int, *, planar: bool
) -> tuple[int, ...]:
    """`count` samples of each channel at `address`: channel by channel if `planar`, else interleaved."""
    size = encoding.sample_bytes
    strides = (size, size * count) if planar else (size * channels, size)
    return (
        address,
        mix_address,
        count,
        *strides,
        channels,
        size,
        encoding.big_endian,
        "suf".index(encoding.kind),
    )


def audio_launch(kernel: str, addresses: tuple[int, ...], shape: tuple[int, ...], *numbers: float) -> Launch:
    """Every audio kernel takes its pointers, the number of values that it writes, then numbers."""
    size = math.prod(shape)
    scalars = (np.float32(n) if isinstance(n, float) else np.int64(n) for n in (size, *numbers))
    grid = (max(1, -(-size // _THREADS)), 1, 1)
    return Launch("audio", kernel, grid, _THREADS, (*map(np.uint64, addresses), *scalars))
