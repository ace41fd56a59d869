"""Epochs whose steps take a fixed number of items or frames from an order."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sampletables.pipeline.plan.order import Order, group_edges
from sampletables.pipeline.plan.step import Step
from sampletables.rows import span_of

# An edge for each of 10 million items would take 80 MB, so only every so many is stored.
_GROUP_ITEMS = 16


class CountedItems:
    def __init__(self, total: int, per_step: int, order: Order) -> None:
        self._total, self._per_step, self._order = total, per_step, order

    def __len__(self) -> int:
        return -(-self._total // self._per_step)

    def step(self, number: int) -> Step:
        first = number * self._per_step
        return Step(self._order(np.arange(first, min(first + self._per_step, self._total))))


class CountedFrames:
    """Frames are numbered through the corpus, whose items have `item_frames` each."""

    def __init__(self, item_frames: NDArray[np.integer[Any]], per_step: int, order: Order) -> None:
        self._item_frames, self._edges = item_frames, group_edges(item_frames, _GROUP_ITEMS)
        self._frames = CountedItems(int(self._edges[-1]), per_step, order)

    def __len__(self) -> int:
        return len(self._frames)

    def step(self, number: int) -> Step:
        frames = self._frames.step(number).ids
        groups = span_of(self._edges, frames)
        ids, inside = groups * _GROUP_ITEMS, frames - self._edges[groups]
        sizes = self._item_frames.take(ids[:, None] + np.arange(_GROUP_ITEMS), mode="clip")
        passed = sizes.cumsum(axis=1, dtype=np.int64) <= inside[:, None]
        starts = inside - sizes.sum(axis=1, dtype=np.int64, where=passed)
        return Step(ids + passed.sum(axis=1), starts=starts, counts=np.ones_like(ids))
