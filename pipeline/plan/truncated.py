"""`Truncated`: whole sequences queued in rows, and handed out a fixed number of frames at a time."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sampletables.pipeline.hashing import Ints
from sampletables.pipeline.plan.order import Order
from sampletables.pipeline.plan.step import IDLE, Step
from sampletables.rows import span_of

_SLICE = 1 << 16


class TruncatedRows:
    """The sequences lie in `order` on a tape of pieces, which is cut between sequences into even rows."""

    def __init__(self, frames: NDArray[np.integer[Any]], rows: int, length: int, order: Order) -> None:
        self._item_frames, self._length, self._order = frames, length, order
        count = len(frames)
        pieces_bound = int(frames.sum(dtype=np.int64)) // length + count
        self._tape = np.zeros(count + 1, np.min_scalar_type(-pieces_bound - 1))
        for first in range(0, count, _SLICE):
            pieces = -(-self._frames(order(np.arange(first, min(first + _SLICE, count)))) // length)
            self._tape[first + 1 : first + 1 + len(pieces)] = self._tape[first] + np.cumsum(pieces)
        self._row_edges = self._cut(rows)

    def __len__(self) -> int:
        return int(np.diff(self._row_edges).max())

    def step(self, number: int) -> Step:
        busy = np.diff(self._row_edges) > number
        pieces = self._row_edges[:-1][busy] + number
        slots = self._slots(pieces)
        ids = np.full(len(busy), IDLE, np.int64)
        starts, left = np.zeros_like(ids), np.zeros_like(ids)
        ids[busy] = self._order(slots)
        starts[busy] = (pieces - self._tape[slots]) * self._length
        left[busy] = self._frames(ids[busy]) - starts[busy]
        return Step(ids, starts, np.minimum(left, self._length), busy & (left <= self._length), runs=ids)

    def _frames(self, ids: Ints) -> Ints:
        return self._item_frames[ids].astype(np.int64)

    def _slots(self, pieces: Ints) -> Ints:
        # Searching with another dtype would copy the whole tape.
        return span_of(self._tape, pieces.astype(self._tape.dtype))

    def _cut(self, rows: int) -> Ints:
        """Give each row the sequences nearest to an even share of what is left, and at least one."""
        total, count = int(self._tape[-1]), len(self._tape) - 1
        edges = [0]
        for rows_left in range(rows, 1, -1):
            edge = start = edges[-1]
            if start < total:
                share = start + (total - start) // rows_left
                first, slot = self._slots(np.array([start, share])).tolist()
                before, after = self._tape[slot : slot + 2].tolist()
                stop = slot + (after - share <= share - before)
                edge = int(self._tape[max(first + 1, min(stop, count - rows_left + 1))])
            edges.append(edge)
        return np.array([*edges, total], np.int64)
