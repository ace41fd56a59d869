"""Reading a few rows, or one whole column, of a table that may be far larger than memory."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from sampletables.rows import Ints, span_of, starts_of

_SLICE_ROWS = 1 << 18
# Reading one value maps up to 2 MB around it, so a large index is let go after this many values.
_TAKE_ROWS = 8


class Numbers(Protocol):
    """Numeric columns of some items."""

    @property
    def ids(self) -> Ints: ...

    def __getitem__(self, name: str) -> NDArray[Any]: ...


@dataclass(frozen=True)
class Spread:
    """The range of a column's values other than 0 (0 to 0 if none), and the first row that has 0."""

    low: float
    high: float
    first_zero: int | None


class Columns:
    """`drop_pages` drops the mapped pages of a large index from this process, not from the page cache."""

    def __init__(self, table: pa.Table, drop_pages: Callable[[], None] | None = None) -> None:
        self._table, self._drop_pages = table, drop_pages
        self._chunks: dict[str, tuple[list[pa.Array], Ints]] = {}
        self._views: dict[str, list[NDArray[Any]]] = {}
        self._spreads: dict[str, Spread] = {}

    def numbers(self, name: str, ids: Ints) -> NDArray[Any]:
        """The values at `ids`, as int64, float64 (null is NaN) or bool."""
        if name not in self._views:
            chunks, _ = self._chunks_of(name)
            self._views[name] = [_view(chunk) for chunk in chunks] if all(map(_has_view, chunks)) else []
        if not (views := self._views[name]):
            boolean = self._table.schema.field(name).type == pa.bool_()
            return np.array(self.values(name, ids), bool if boolean else np.float64)
        result = np.empty(len(ids), np.float64 if views[0].dtype.kind == "f" else np.int64)
        for chunk, rows, inside in self._pieces(name, ids):
            result[rows] = views[chunk][inside]
        return result

    def values(self, name: str, ids: Ints) -> list[Any]:
        """The values at `ids`, as Python objects."""
        chunks, _ = self._chunks_of(name)
        result: list[Any] = [None] * len(ids)
        for chunk, rows, inside in self._pieces(name, ids):
            indices = pa.Array.from_buffers(pa.int64(), len(inside), [None, pa.py_buffer(inside)])
            taken = chunks[chunk].take(indices).to_pylist()
            if isinstance(rows, slice):
                result[rows] = taken
            else:
                for row, value in zip(rows.tolist(), taken, strict=True):
                    result[row] = value
        return result

    def slices(self) -> Iterator["Slice"]:
        """The whole table, a bounded number of rows at a time."""
        for first in range(0, len(self._table), _SLICE_ROWS):
            yield Slice(self._table.slice(first, _SLICE_ROWS), first)
            if self._drop_pages:
                self._drop_pages()

    def spread(self, name: str) -> Spread:
        if name not in self._spreads:
            ends, zeros = [], []
            for part in self.slices():
                values = part[name]
                if not values.all():
                    zeros.append(part.first + int(np.argmax(values == 0)))
                    values = values[values != 0]
                if len(values):
                    ends += [values.min().item(), values.max().item()]
            self._spreads[name] = Spread(min(ends, default=0), max(ends, default=0), min(zeros, default=None))
        return self._spreads[name]

    def _chunks_of(self, name: str) -> tuple[list[pa.Array], Ints]:
        if name not in self._chunks:
            chunks = self._table[name].chunks
            self._chunks[name] = chunks, starts_of(np.array([len(chunk) for chunk in chunks], np.int64))
        return self._chunks[name]

    def _pieces(self, name: str, ids: Ints) -> Iterator[tuple[int, slice | Ints, Ints]]:
        """(chunk, positions in `ids`, rows of the chunk). Arrow's own `take` would first join the chunks."""
        chunks, edges = self._chunks_of(name)
        scattered = (
            self._drop_pages and len(ids) > _TAKE_ROWS and np.ptp(ids) > max(_SLICE_ROWS, 2 * len(ids))
        )
        size = _TAKE_ROWS if scattered else max(len(ids), 1)
        for first in range(0, len(ids), size):
            some = np.ascontiguousarray(ids[first : first + size], np.int64)
            if len(chunks) == 1:
                yield 0, slice(first, first + size), some
            else:
                holders = span_of(edges, some)
                for chunk in np.unique(holders).tolist():
                    rows = np.flatnonzero(holders == chunk)
                    yield chunk, first + rows, some[rows] - edges[chunk]
            if self._drop_pages:
                self._drop_pages()


class Slice:
    """Consecutive rows of a table, from row `first`. `slice[name]` is a numeric column as numpy."""

    def __init__(self, table: pa.Table, first: int = 0) -> None:
        self.table, self.first = table, first

    @property
    def ids(self) -> Ints:
        return np.arange(self.first, self.first + len(self.table))

    def __getitem__(self, name: str) -> NDArray[Any]:
        column = self.table[name]
        if not column.num_chunks or not all(map(_has_view, column.chunks)):
            values: NDArray[Any] = column.to_numpy()
            return values
        parts = [_view(chunk) for chunk in column.chunks]
        return np.concatenate(parts, dtype=np.float64 if parts[0].dtype.kind == "f" else np.int64)


def _has_view(chunk: pa.Array) -> bool:
    return not chunk.null_count and (pa.types.is_integer(chunk.type) or pa.types.is_floating(chunk.type))


def _view(chunk: pa.Array) -> NDArray[Any]:
    # Through DLPack, because Arrow's `to_numpy` imports pandas where it is installed: 0.3 s and 50 MB.
    return np.from_dlpack(chunk)
