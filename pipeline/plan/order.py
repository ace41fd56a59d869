"""The order of an epoch's items or frames: a function from positions to indices."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sampletables.pipeline.hashing import Ints, derive_key
from sampletables.pipeline.plan.packing import Blocks, Shuffle
from sampletables.pipeline.plan.permutation import Permutation
from sampletables.rows import span_of, starts_of

Order = Callable[[Ints], Ints]


def group_edges(sizes: NDArray[np.integer[Any]], group: int) -> Ints:
    """Every `group`th of `starts_of(sizes)`, then the total, without the memory for all of them."""
    whole = len(sizes) // group * group
    sums = sizes[:whole].reshape(-1, group).sum(axis=1, dtype=np.int64)
    return starts_of(sums if whole == len(sizes) else np.append(sums, sizes[whole:].sum(dtype=np.int64)))


def item_order(count: int, shuffle: Shuffle, key: int) -> Order:
    if isinstance(shuffle, Blocks):
        return _WindowedBlocks(np.append(np.arange(0, count, shuffle.size), count), shuffle.window, key)
    return Permutation(count, key) if shuffle == "full" else lambda positions: positions


def frame_order(item_frames: NDArray[np.integer[Any]], shuffle: Shuffle, key: int) -> Order:
    """An order of the frames of all items. A block is still a number of items."""
    if isinstance(shuffle, Blocks):
        return _WindowedBlocks(group_edges(item_frames, shuffle.size), shuffle.window, key)
    return item_order(int(item_frames.sum(dtype=np.int64)), shuffle, key)


class _WindowedBlocks:
    """Permutes the blocks between `edges`, then everything inside each `window` of them."""

    def __init__(self, edges: Ints, window: int, key: int) -> None:
        count = len(edges) - 1
        blocks = Permutation(count, key)(np.arange(count))
        self._key = key
        self._sources = edges[blocks]
        self._edges = starts_of(np.diff(edges)[blocks])
        self._windows = np.append(self._edges[:-1:window], self._edges[-1])

    def __call__(self, positions: Ints) -> Ints:
        """`positions` must ascend."""
        windows = span_of(self._windows, positions)
        cuts = np.flatnonzero(np.diff(windows, prepend=-1, append=-1)).tolist()
        mixed = np.empty_like(positions)
        for first, stop in itertools.pairwise(cuts):
            window = int(windows[first])
            low, high = self._windows[window : window + 2].tolist()
            inside = Permutation(high - low, derive_key(self._key, "window", window))
            mixed[first:stop] = low + inside(positions[first:stop] - low)
        blocks = span_of(self._edges, mixed)
        return self._sources[blocks] + mixed - self._edges[blocks]
