"""Laying items' frames end to end, with context around each item, and cutting that tape into chunks."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from sampletables.rows import Array, Ints

_CONTEXT = -1


class Piece(NamedTuple):
    """Successive frames of one item, in each input. Time is the first axis."""

    item: int
    frames: int
    arrays: dict[str, Array]
    begins: bool
    ends: bool


class FrameChunk(NamedTuple):
    """`arrays` has a frame for each of `owners`, and before and after those, the context that they need."""

    arrays: dict[str, Array]
    owners: Ints

    def spans(self) -> Iterator[tuple[int, slice]]:
        """Each item, and where its frames are among `owners`."""
        edges = [0, *(np.flatnonzero(np.diff(self.owners)) + 1).tolist(), len(self.owners)]
        for span in map(slice, edges, edges[1:]):
            if (item := int(self.owners[span.start])) != _CONTEXT:
                yield item, span


def cut_chunks(pieces: Iterable[Piece], frames: int, left: int, right: int) -> Iterator[FrameChunk]:
    """Chunks of `frames`, and fewer at the end. Those that would hold only context are left out."""
    overlap = left + right
    parts: list[FrameChunk] = []
    held = 0
    for piece in pieces:
        parts.append(_with_context(piece, left * piece.begins, right * piece.ends))
        held += len(parts[-1].owners)
        if held >= frames + overlap:
            tape, whole = _join(parts), (held - overlap) // frames * frames
            parts, held = [_copy(tape, slice(whole, None))], held - whole
            for first in range(0, whole, frames):
                yield from _window(tape, slice(first, first + frames + overlap), left, right)
    if held > overlap:
        yield from _window(_join(parts), slice(None), left, right)


def _with_context(piece: Piece, left: int, right: int) -> FrameChunk:
    """The edge frame repeats, as under `Context`. This copies, which lets go of the loader's padding."""
    places = np.arange(-left, piece.frames + right)
    inside = places.clip(0, piece.frames - 1)
    owners = np.where(places == inside, piece.item, _CONTEXT)
    return FrameChunk({name: array[inside] for name, array in piece.arrays.items()}, owners)


def _join(parts: list[FrameChunk]) -> FrameChunk:
    arrays = {name: np.concatenate([part.arrays[name] for part in parts]) for name in parts[0].arrays}
    return FrameChunk(arrays, np.concatenate([part.owners for part in parts]))


def _copy(tape: FrameChunk, span: slice) -> FrameChunk:
    return FrameChunk({name: array[span].copy() for name, array in tape.arrays.items()}, tape.owners[span])


def _window(tape: FrameChunk, span: slice, left: int, right: int) -> Iterator[FrameChunk]:
    """A copy, since windows overlap and a model may write to its input."""
    arrays, owners = _copy(tape, span)
    owners = owners[left : len(owners) - right]
    if (owners != _CONTEXT).any():
        yield FrameChunk(arrays, owners)
