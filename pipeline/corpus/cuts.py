"""Cutting items down to ranges of seconds, on whole columns."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from sampletables.pipeline.corpus.columns import Numbers, Slice
from sampletables.pipeline.corpus.schema import with_column
from sampletables.rows import Ints
from sampletables.track import Track

Times = NDArray[np.float64]
"""In seconds."""
FrameEdges = Callable[[str], Times]
"""For a stored path, when each frame of its video starts, then when the last one ends."""

# Times here are floats, so one that falls on a frame or half a sample may come out a hair to either side.
SLACK_STEPS = 1e-6
SLACK_SECONDS = 1e-9
_DECIMALS = 10


def frame_edges(track: Track) -> Times:
    return np.append(track.frames.seconds, float(track.start + track.duration))


def round_half_up(steps: NDArray[np.floating[Any]]) -> Ints:
    return np.floor(steps + (0.5 + SLACK_STEPS)).astype(np.int64)


class FrameClock:
    """Between frame numbers and seconds, for each item. Only a variable frame rate needs the file."""

    def __init__(self, items: pa.Table, read_edges: FrameEdges) -> None:
        rows = Slice(items)
        self._items, self._read_edges = items, read_edges
        self._start, self._rate = rows["video_start"], rows["frame_rate"]
        self.variable = np.flatnonzero((rows["num_frames"] > 0) & ~rows["constant_rate"])

    def first_from(self, seconds: Times) -> Ints:
        """The first frame that starts at or after each time."""
        frames: Ints = np.ceil((seconds - self._start) * self._rate - SLACK_STEPS).astype(np.int64)
        for rows, edges in self._variable_files():
            frames[rows] = np.searchsorted(edges[:-1], seconds[rows] - SLACK_SECONDS)
        return frames

    def time_of(self, frames: Ints) -> Times:
        seconds: Times = self._start + frames / np.where(self._rate > 0, self._rate, 1)
        for rows, edges in self._variable_files():
            seconds[rows] = edges[np.minimum(frames[rows], len(edges) - 1)]
        return seconds

    def _variable_files(self) -> Iterator[tuple[Ints, Times]]:
        if not len(self.variable):
            return
        paths = self._items["path"].take(self.variable).combine_chunks().dictionary_encode()
        files = paths.indices.to_numpy()
        order = np.argsort(files, kind="stable")
        groups = np.split(self.variable[order], np.flatnonzero(np.diff(files[order])) + 1)
        for path, rows in zip(paths.dictionary.to_pylist(), groups, strict=True):
            yield rows, self._read_edges(path)


def begin_of(rows: Numbers) -> Times:
    """Each item's first instant: that of its earliest track, or its `start` if that is later."""
    video = np.where(rows["width"] > 0, rows["video_start"], np.nan)
    audio = np.where(rows["sample_rate"] > 0, rows["audio_start"], np.nan)
    return np.asarray(np.fmax(np.nan_to_num(np.fmin(video, audio)), rows["start"]))


def cut(
    items: pa.Table,
    start: Times,
    end: Times,
    read_edges: FrameEdges,
    frames: tuple[Ints, Ints] | None = None,
) -> pa.Table:
    """Each item narrowed to its own `start` and `end`, which the caller records.

    `frames` gives the first and stop frames outright, since times cannot part frames that share one.
    """
    rows, clock = Slice(items), FrameClock(items, read_edges)
    begin = begin_of(rows)
    limits = begin, begin + rows["duration"]
    start, end = np.clip(start, *limits), np.clip(end, *limits)
    items = with_column(items, "duration", np.maximum(end - start, 0).round(_DECIMALS))

    items = _narrow(items, "frame", *(frames or (clock.first_from(start), clock.first_from(end))))
    audio_start, rate = rows["audio_start"], rows["sample_rate"]
    items = _narrow(items, "sample", *(round_half_up((time - audio_start) * rate) for time in (start, end)))
    period = np.where(rows["feature_period"] > 0, rows["feature_period"], np.inf)
    items = _narrow(items, "feature", *(round_half_up(time / period) for time in (start, end)))
    return _with_own_frame_rates(items, clock) if len(clock.variable) else items


def with_times(items: pa.Table, **columns: Times) -> pa.Table:
    """Record times without the dust that sums of floats gather."""
    for name, seconds in columns.items():
        items = with_column(items, name, seconds.round(_DECIMALS))
    return items


def _narrow(items: pa.Table, unit: str, first: Ints, stop: Ints) -> pa.Table:
    rows = Slice(items)
    low = rows[f"first_{unit}"]
    high = low + rows[f"num_{unit}s"]
    first = np.clip(first, low, high)
    items = with_column(items, f"first_{unit}", first)
    return with_column(items, f"num_{unit}s", np.clip(stop, first, high) - first)


def _with_own_frame_rates(items: pa.Table, clock: FrameClock) -> pa.Table:
    """Where the rate varies, an item's is the average over its own frames."""
    rows = Slice(items)
    first, count, rates = rows["first_frame"], rows["num_frames"], rows["frame_rate"]
    span = clock.time_of(first + count) - clock.time_of(first)
    chosen = clock.variable[span[clock.variable] > 0]
    rates[chosen] = count[chosen] / span[chosen]
    return with_column(items, "frame_rate", rates)
