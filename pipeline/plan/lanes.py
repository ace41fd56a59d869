"""Block shuffling for a split corpus: each row of the steps works through one file at a time.

The files are shuffled and laid end to end on a tape, which is cut into one lane per row. So a file is
spread over rows only at a cut, without which a row would run empty before the others.
"""

from dataclasses import replace

import numpy as np

from sampletables.pipeline.hashing import derive_key
from sampletables.pipeline.plan.order import Permutation
from sampletables.pipeline.plan.steps import Step
from sampletables.rows import Ints, span_of, starts_of


class Lanes:
    """`file_edges` bound the runs of items that share a file. A long run is shuffled in `block`s."""

    def __init__(self, file_edges: Ints, rows: int, block: int, key: int) -> None:
        total, files = int(file_edges[-1]), len(file_edges) - 1
        self._block, self._key, self._file_edges = block, key, file_edges
        self._files = Permutation(files, key)(np.arange(files))
        self._tape_edges = starts_of(np.diff(file_edges)[self._files])

        rows = min(rows, total)
        self._lengths = total // rows + (np.arange(rows) < total % rows)
        row_of_lane = Permutation(rows, derive_key(key, "lanes"))(np.arange(rows))
        self._lane_edges = starts_of(self._lengths[row_of_lane])
        self._row_starts = self._lane_edges[np.argsort(row_of_lane)]
        self._moved = self._put_cut_blocks_in_time_order()

    def __len__(self) -> int:
        return int(self._lengths[0])

    def step(self, number: int) -> Step:
        cells = (self._row_starts[self._lengths > number] + number).tolist()
        positions = np.array([self._moved.get(cell, cell) for cell in cells], np.int64)
        slots = span_of(self._tape_edges, positions)
        blocks, inside = np.divmod(positions - self._tape_edges[slots], self._block)
        whole_blocks = (self._tape_edges[slots + 1] - self._tape_edges[slots]) // self._block
        # A last, partial block stays last.
        for slot in np.unique(slots[whole_blocks > 1]).tolist():
            rows = np.flatnonzero((slots == slot) & (blocks < whole_blocks))
            if len(rows):
                shuffled = Permutation(int(whole_blocks[rows[0]]), derive_key(self._key, "blocks", slot))
                blocks[rows] = shuffled(blocks[rows])
        runs = self._file_edges[self._files[slots]] + blocks * self._block
        return Step(runs + inside, runs=runs, width=len(self._lengths))

    def _put_cut_blocks_in_time_order(self) -> dict[int, int]:
        """Tape position -> the position read there, so that earlier steps get a block's earlier clips.

        One codec can then serve all the rows that share a block, in a single pass.
        """
        cuts = self._lane_edges[1:-1]
        slots = span_of(self._tape_edges, cuts)
        firsts = cuts - (cuts - self._tape_edges[slots]) % self._block
        stops = np.minimum(firsts + self._block, self._tape_edges[slots + 1])
        moved: dict[int, int] = {}
        for first, stop in set(zip(firsts.tolist(), stops.tolist(), strict=True)):
            cells = np.arange(first, stop)
            steps = cells - self._lane_edges[span_of(self._lane_edges, cells)]
            moved.update(zip(cells[np.argsort(steps, kind="stable")].tolist(), cells.tolist(), strict=True))
        return moved


class FullLanes(Lanes):
    """Lanes of one length, for `drop_last`.

    Cutting off the last step would drop the ends of files again and again, so the items are drawn at random.
    """

    def __init__(self, file_edges: Ints, rows: int, block: int, key: int) -> None:
        total = int(file_edges[-1])
        dropped = np.sort(Permutation(total, derive_key(key, "dropped"))(np.arange(total % rows)))
        self._kept_before_dropped = dropped - np.arange(len(dropped))
        super().__init__(file_edges - np.searchsorted(dropped, file_edges), rows, block, key)

    def step(self, number: int) -> Step:
        step = super().step(number)
        return replace(step, ids=step.ids + np.searchsorted(self._kept_before_dropped, step.ids, "right"))
