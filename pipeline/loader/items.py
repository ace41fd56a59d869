"""A corpus as its plan sees it."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sampletables.pipeline.corpus.catalog import Catalog
from sampletables.pipeline.corpus.schema import BY_LENGTH, NEW_FILE
from sampletables.pipeline.hashing import Ints
from sampletables.pipeline.streams.binding import shared_lengths
from sampletables.pipeline.streams.bound import TimedStream


class PlannedItems:
    def __init__(self, catalog: Catalog, streams: list[TimedStream[Any]], packing_name: str) -> None:
        self._catalog, self._streams, self._packing_name = catalog, streams, packing_name
        self.count = len(catalog)
        # Where every stream takes a window, no item costs more than the longest window.
        self._longest = max((stream.window_seconds or np.inf for stream in streams), default=np.inf)

    @cached_property
    def file_edges(self) -> Ints | None:
        if not self._catalog.is_split:
            return None
        starts = [
            part.first + np.flatnonzero(part[NEW_FILE]) for part in self._catalog.aid(NEW_FILE).slices()
        ]
        return np.concatenate([*starts, [self.count]])

    @cached_property
    def frames(self) -> NDArray[np.integer[Any]]:
        return shared_lengths(self._streams, self._packing_name)

    def by_length(self, positions: Ints) -> Ints:
        return self._catalog.aid(BY_LENGTH).numbers(BY_LENGTH, positions)

    def seconds(self, item: int) -> float:
        return float(min(self._catalog.columns.numbers("duration", np.array([item]))[0], self._longest))

    def name(self, item: int) -> str:
        return self._catalog.describe(item)
