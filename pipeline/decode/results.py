"""What the decoders return. The names and layouts are torchcodec's."""

from dataclasses import dataclass
from typing import Any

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

    def __getitem__(self, index: int) -> Frame:
        return Frame(self.data[index], float(self.pts_seconds[index]), float(self.duration_seconds[index]))


@dataclass(frozen=True, eq=False)
class AudioSamples:
    """`data` is float32, (channels, samples); `pts_seconds` is when the first of them plays."""

    data: NDArray[np.float32]
    pts_seconds: float
    duration_seconds: float
    sample_rate: int
