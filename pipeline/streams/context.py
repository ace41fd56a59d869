"""Stacking each frame with its neighbours."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sampletables.pipeline.hashing import Ints
from sampletables.pipeline.settings import require_int


@dataclass(frozen=True)
class Context:
    """(frames, ...) -> (frames, left + 1 + right, ...). Past the item's ends its edge frame repeats."""

    left: int
    right: int

    def __post_init__(self) -> None:
        require_int("Context left", self.left, 0)
        require_int("Context right", self.right, 0)

    def __call__(self, frames: ArrayLike) -> NDArray[Any]:
        values = np.asarray(frames)
        return self.compute(values, 0, range(len(values)), len(values))

    def lengths(self, frames: Ints) -> Ints:
        return frames

    def needs(self, frames: range, total: int) -> range:
        """The frames that `frames` depend on, of an item with `total`."""
        return range(max(frames.start - self.left, 0), min(frames.stop + self.right, total))

    def compute(self, values: NDArray[Any], offset: int, frames: range, total: int) -> NDArray[Any]:
        """`frames` of an item, given its frames from `offset` on."""
        first, stop = frames.start - self.left, frames.stop + self.right
        if len(frames) == 1 and first >= 0 and stop <= total:
            stacked: NDArray[Any] = values[None, first - offset : stop - offset]
        else:
            neighbours = np.arange(first, first + len(frames))[:, None] + np.arange(
                self.left + 1 + self.right
            )
            stacked = values[np.maximum(np.minimum(neighbours, total - 1), 0) - offset]
        return stacked
