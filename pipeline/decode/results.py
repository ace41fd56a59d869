"""What the decoders return. The names and layouts are torchcodec's."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Frame:
    """`data` is uint8 RGB, (C, H, W)."""

    data: Any
    pts_seconds: float
    duration_seconds: float


@dataclass(frozen=True, eq=False)
class FrameBatch:
    """`data` is uint8 RGB, (N, C, H, W). Unless it is resized or turned, its channels lie last in memory."""

    data: Any
    pts_seconds: NDArray[np.float64]
    duration_seconds: NDArray[np.float64]

    def __len__(self) -> int:
        return len(self.pts_seconds)

    @overload
    def __getitem__(self, key: int) -> Frame: ...
    @overload
    def __getitem__(self, key: slice) -> "FrameBatch": ...
    def __getitem__(self, key: int | slice) -> "Frame | FrameBatch":
        if isinstance(key, slice):
            return FrameBatch(self.data[key], self.pts_seconds[key], self.duration_seconds[key])
        return Frame(self.data[key], float(self.pts_seconds[key]), float(self.duration_seconds[key]))

    def __iter__(self) -> Iterator[Frame]:
        return (self[index] for index in range(len(self)))


@dataclass(frozen=True, eq=False)
class AudioSamples:
    """`data` is float32, (channels, samples); `pts_seconds` is when the first of them plays."""

    data: NDArray[np.float32]
    pts_seconds: float
    duration_seconds: float
    sample_rate: int
