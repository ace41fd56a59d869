"""What every stream offers the loader once it is bound to a corpus."""

import math
from abc import ABC, abstractmethod
from typing import Any, Generic, Literal, TypeVar

import numpy as np
from numpy.typing import NDArray

from sampletables.pipeline.corpus.catalog import Catalog
from sampletables.pipeline.corpus.columns import Numbers
from sampletables.pipeline.hashing import Ints
from sampletables.pipeline.streams.chain import Array, Chain
from sampletables.pipeline.streams.stats import Meter
from sampletables.pipeline.streams.work import Work

Position = Literal["random", "center", "centre", "first"]
POSITIONS = ("random", "center", "centre", "first")
Missing = Literal["error", "empty"]

Cut = TypeVar("Cut")


def place(position: Position, slack: Any, chance: Any) -> Any:
    """Where a window starts, from 0 to `slack`. Works on numbers and on arrays."""
    if position == "random":
        return np.floor(chance * (slack + 1)).astype(np.int64)
    return slack * 0 if position == "first" else slack // 2


def require_track(name: str, catalog: Catalog, column: str, kind: str, missing: Missing) -> None:
    """`column` is 0 for an item that lacks what the stream reads."""
    spread = catalog.columns.spread(column)
    if spread.first_zero is not None and missing == "error":
        raise ValueError(
            f"stream {name!r}: {catalog.describe(spread.first_zero)} has no {kind}; "
            'filter such items out, or pass missing="empty" to give them length 0'
        )


class TimedStream(ABC, Generic[Cut]):
    """A stream with a time axis. Choosing what to read (`cut`) is apart from reading it (`read`)."""

    #: Every row is padded to at least this many raw steps.
    fixed_length = 0
    #: The most seconds that a row covers, where it is a window of its item.
    window_seconds: float | None = None
    #: Whether `raw_lengths` is exact, and not an estimate.
    exact = True
    #: Whether reading a part costs as much as reading the whole item.
    read_whole = False

    def __init__(self, name: str, catalog: Catalog, chain: Chain, empty: Array) -> None:
        """`empty` is a raw row of no length."""
        self.name, self.catalog, self.chain, self.raw_empty = name, catalog, chain, empty
        self.empty = chain.empty(empty)
        #: The size of one time step after the transforms.
        self.step_bytes = self.empty.itemsize * math.prod(side for side in self.empty.shape if side)

    @property
    def is_window(self) -> bool:
        return bool(self.fixed_length) or self.window_seconds is not None

    @abstractmethod
    def raw_lengths(self, rows: Numbers) -> Ints:
        """Each row's real time steps before the transforms, from the index alone."""

    def lengths(self, rows: Numbers) -> Ints:
        return self.chain.lengths(self.raw_lengths(rows))

    @abstractmethod
    def cut(self, work: Work, row: int) -> Cut:
        """What the row consists of."""

    @abstractmethod
    def size_of(self, cut: Cut) -> tuple[int, int]:
        """How many raw time steps `read` gives, and how many of those are real."""

    @abstractmethod
    def read(self, work: Work, row: int, span: range, meter: Meter) -> Array:
        """Raw time steps `span` of the row's cut."""

    def timestamps(self, cut: Cut) -> NDArray[np.float64] | float | None:
        """When each raw time step starts, or only when the first does."""
        return None

    def no_timestamps(self, rows: int, steps: int) -> NDArray[np.float64] | None:
        """Zeros in the shape of a batch's timestamps."""
        return None


class Labelled(TimedStream[Cut]):
    """A stream whose time steps can each be given a label."""

    @abstractmethod
    def labels_needed(self, rows: Numbers) -> Ints:
        """How many labels a list must have to cover each whole item."""

    @abstractmethod
    def label_places(self, work: Work, row: int) -> tuple[Ints, NDArray[np.float64]]:
        """For each of the row's time steps, its number and its seconds in the item that was labelled."""
