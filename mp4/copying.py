"""Copying many byte ranges from the sources into the output, in order and in bounded memory."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import BinaryIO, NamedTuple

import numpy as np

from sampletables.rows import Ints, starts_of
from sampletables.source import COPY_PIECE_BYTES, Reader, Source

Progress = Callable[[int, int], None]
_BATCH_RANGES = 8192


class Ranges(NamedTuple):
    """Byte ranges in output order. `owners` index a list of sources."""

    owners: Ints
    offsets: Ints
    sizes: Ints

    def merged(self) -> "Ranges":
        """Ranges that follow each other in their source become one."""
        starts = np.ones(len(self.sizes), bool)
        starts[1:] = (self.owners[1:] != self.owners[:-1]) | (
            self.offsets[1:] != (self.offsets + self.sizes)[:-1]
        )
        places = starts_of(self.sizes)
        return Ranges(
            self.owners[starts], self.offsets[starts], np.diff(places[:-1][starts], append=places[-1])
        )


def copy_ranges(file: BinaryIO, sources: Sequence[Source], ranges: Ranges, progress: Progress | None) -> None:
    distinct = {id(source): source for source in sources}
    numbers = {key: number for number, key in enumerate(distinct)}
    owners = np.array([numbers[id(source)] for source in sources], np.int64)[ranges.owners]
    owners, offsets, sizes = ranges._replace(owners=owners).merged()
    places, at = starts_of(sizes), 0
    report = progress or (lambda done, total: None)
    with ExitStack() as stack:
        readers = [stack.enter_context(source.open()) for source in distinct.values()]
        while at < len(sizes):
            stop = min(
                int(places.searchsorted(places[at] + COPY_PIECE_BYTES, "right")) - 1, at + _BATCH_RANGES
            )
            if stop > at:
                file.write(
                    b"".join(_gather(readers, Ranges(owners[at:stop], offsets[at:stop], sizes[at:stop])))
                )
                report(int(places[stop]), int(places[-1]))
            for done in range(0, sizes[at] if stop == at else 0, COPY_PIECE_BYTES):
                length = min(COPY_PIECE_BYTES, int(sizes[at]) - done)
                readers[owners[at]].copy_to(file, int(offsets[at]) + done, length)
                report(int(places[at]) + done + length, int(places[-1]))
            at = max(stop, at + 1)


def _gather(readers: Sequence[Reader], ranges: Ranges) -> list[memoryview]:
    """Read each source front to back, so that its neighbouring ranges cost one read."""
    pieces = [memoryview(b"")] * len(ranges.sizes)
    for owner in np.unique(ranges.owners).tolist():
        mine = np.flatnonzero(ranges.owners == owner)
        mine = mine[ranges.offsets[mine].argsort(kind="stable")]
        found = readers[owner].read_ranges(ranges.offsets[mine].tolist(), ranges.sizes[mine].tolist())
        for index, piece in zip(mine.tolist(), found, strict=True):
            pieces[index] = piece
    return pieces
