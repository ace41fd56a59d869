"""One step of a plan, and how its rows are dealt to ranks."""

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from sampletables.pipeline.hashing import Ints

IDLE = -1
"""The id of a `Truncated` row that has no sequence left."""


@dataclass(frozen=True)
class Step:
    """Rows of a step. Where `starts` is given, a row is `counts` frames of its item from `starts` on."""

    ids: Ints
    starts: Ints | None = None
    counts: Ints | None = None
    ends: NDArray[np.bool_] | None = None
    # Rows with equal `runs`, in this step and the next, are read in order through one open codec.
    runs: Ints | None = None
    # Deal as if there were this many rows, so that a short last step moves no row to another rank.
    width: int | None = None

    @property
    def num_samples(self) -> int:
        """Frames where rows are pieces of items, otherwise items."""
        return len(self.ids) if self.counts is None else int(self.counts.sum())

    def share(self, rank: int, world_size: int) -> "Step":
        """The consecutive rows that fall to `rank`. Shares differ by at most one row, and may be empty."""
        if world_size == 1:
            return self
        each, extra = divmod(self.width or len(self.ids), world_size)
        first = rank * each + min(rank, extra)
        rows = slice(first, first + each + (rank < extra))
        columns = {name: value[rows] for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        return replace(self, width=None, **columns)


class Epoch(Protocol):
    """The steps of one epoch."""

    def __len__(self) -> int: ...

    def step(self, number: int) -> Step: ...
