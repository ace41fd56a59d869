"""Epochs whose steps take a fixed number of items or frames from an order."""

import numpy as np

from sampletables.pipeline.plan.hashing import Ints
from sampletables.pipeline.plan.order import Order, locate
from sampletables.pipeline.plan.step import Step


class CountedItems:
    def __init__(self, total: int, per_step: int, order: Order) -> None:
        self._total, self._per_step, self._order = total, per_step, order

    def __len__(self) -> int:
        return -(-self._total // self._per_step)

    def step(self, number: int) -> Step:
        first = number * self._per_step
        return Step(self._order(np.arange(first, min(first + self._per_step, self._total))))


class CountedFrames:
    """Frames are numbered through the corpus; `item_edges` says where each item's begin."""

    def __init__(self, item_edges: Ints, per_step: int, order: Order) -> None:
        self._edges = item_edges
        self._frames = CountedItems(int(item_edges[-1]), per_step, order)

    def __len__(self) -> int:
        return len(self._frames)

    def step(self, number: int) -> Step:
        frames = self._frames.step(number).ids
        ids = locate(self._edges, frames)
        return Step(ids, starts=frames - self._edges[ids], counts=np.ones_like(ids))
