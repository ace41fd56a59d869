"""One stream's part of one batch, built on the CPU."""

import time
from abc import ABC, abstractmethod
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sampletables.pipeline.streams.aligned import aligned_zeros
from sampletables.pipeline.streams.audio_stream import AudioStream
from sampletables.pipeline.streams.bound import TimedStream
from sampletables.pipeline.streams.chain import Array
from sampletables.pipeline.streams.label import LabelStream
from sampletables.pipeline.streams.stats import Meter
from sampletables.pipeline.streams.video_stream import VideoStream
from sampletables.pipeline.streams.work import Work

Bools = NDArray[np.bool_]


class Column(ABC):
    """Made when its step is scheduled. `time_axis` is that of the whole batch, or None if it has none."""

    time_axis: int | None = None
    timestamps: NDArray[np.float64] | None = None
    #: Whether `fill` has anything to do.
    by_row = True
    value: Any = None

    def __init__(self, work: Work) -> None:
        self.work = work
        self.lengths = np.zeros(len(work.step.ids), np.int64)

    @abstractmethod
    def fill(self, row: int, meter: Meter) -> None:
        """Read one row. Workers call this at most once for each row, in any order."""

    @abstractmethod
    def finish(self, failed: Bools) -> None:
        """Called by the worker that fills the last row. A `failed` row must end up as zeros, of length 0."""

    def deliver(self) -> Any:
        """Called by the consumer's thread, for the batch's value."""
        return self.value


class LabelColumn(Column):
    by_row = False

    def __init__(self, stream: LabelStream, work: Work) -> None:
        super().__init__(work)
        self._stream = stream

    def fill(self, row: int, meter: Meter) -> None:
        """The labels of all rows are looked up together, in `finish`."""

    def finish(self, failed: Bools) -> None:
        present = ~failed & (self.work.step.ids >= 0)
        self.lengths[:] = present
        self.value = values = self._stream.values(self.work, present)
        if isinstance(values, np.ndarray):
            self.value = aligned_zeros(values.shape, values.dtype)
            self.value[...] = values


class ClipColumn(Column):
    """Video with no transforms, which is rendered straight into the batch."""

    time_axis = 1
    timestamps: NDArray[np.float64]

    def __init__(self, stream: VideoStream, work: Work) -> None:
        super().__init__(work)
        self._stream = stream
        steps = stream.fixed_length or int(stream.raw_lengths(work.rows(stream.catalog)).max(initial=0))
        self.value = stream.black_frames(len(self.lengths), steps)
        self.timestamps = stream.no_timestamps(len(self.lengths), steps)

    def fill(self, row: int, meter: Meter) -> None:
        clip = self._stream.cut(self.work, row)
        size, self.lengths[row] = self._stream.size_of(clip)
        self.timestamps[row, :size] = self._stream.timestamps(clip)
        self._stream.render(self.work, row, range(size), self.value[row], meter)

    def finish(self, failed: Bools) -> None:
        self.value[failed] = self.lengths[failed] = self.timestamps[failed] = 0


class SoundColumn(Column):
    """Audio with no transforms and no video to follow, which is read straight into the batch."""

    time_axis = 2
    timestamps: NDArray[np.float64]

    def __init__(self, stream: AudioStream, work: Work) -> None:
        super().__init__(work)
        self._stream, self._windows = stream, stream.windows(work)
        self.lengths[:] = [window.stop - window.start for window in self._windows]
        self.timestamps = np.array(list(map(stream.timestamps, self._windows)), np.float64)
        steps = int(self.lengths.max(initial=stream.fixed_length))
        self.value = aligned_zeros((len(self.lengths), stream.num_channels, steps), np.float32)

    def fill(self, row: int, meter: Meter) -> None:
        window = self._windows[row]
        out = self.value[row, :, : window.stop - window.start]
        self._stream.read_into(self.work, window, window.start, out, meter)

    def finish(self, failed: Bools) -> None:
        if failed.any():
            self.value[failed] = self.lengths[failed] = self.timestamps[failed] = 0


class PaddedColumn(Column):
    """Each row is read and transformed whole; at the end they are padded with zeros to one length."""

    def __init__(self, stream: TimedStream[Any], work: Work) -> None:
        super().__init__(work)
        self.stream = stream
        self.arrays: list[Array | None] = [None] * len(self.lengths)
        self.times: list[NDArray[np.float64] | float | None] = [None] * len(self.lengths)
        #: The rows whose length a user's function changed. The stream's window then says nothing of them.
        self._resized = np.zeros(len(self.lengths), bool)

    def fill(self, row: int, meter: Meter) -> None:
        stream, chain = self.stream, self.stream.chain
        cut = stream.cut(self.work, row)
        size, real = stream.size_of(cut)
        if not real:
            return
        array = stream.read(self.work, row, range(size), meter)
        if chain.stages:
            array = self.transformed(array, row, meter)
            planned, real = chain.lengths(np.array([size, real])).tolist()
            if array.shape[chain.time_axis] != planned:
                real, self._resized[row] = array.shape[chain.time_axis], True
        self.arrays[row], self.times[row], self.lengths[row] = array, stream.timestamps(cut), real

    def transformed(self, array: Array, row: int, meter: Meter, stop: int | None = None) -> Array:
        started = time.perf_counter()
        array = self.stream.chain.whole(array, partial(self.work.generator, row, self.stream.name), stop)
        meter.transform_seconds += time.perf_counter() - started
        return array

    def least_steps(self) -> int:
        if not self.stream.fixed_length or self._resized.any():
            return 0
        return int(self.stream.chain.lengths(np.array(self.stream.fixed_length)))

    def finish(self, failed: Bools) -> None:
        self.lengths[failed] = self._resized[failed] = 0
        for row in np.flatnonzero(failed).tolist():
            self.arrays[row] = self.times[row] = None
        self._stack(self.stream.chain.time_axis)
        self._gather_timestamps()
        self.arrays.clear()

    def _stack(self, axis: int) -> None:
        rows = [(row, array) for row, array in enumerate(self.arrays) if array is not None]
        model = rows[0][1] if rows else self.stream.empty
        axis %= model.ndim
        before, after = model.shape[:axis], model.shape[axis + 1 :]
        for row, array in rows if self.stream.chain.opaque else ():
            if array.ndim != model.ndim or (array.shape[:axis], array.shape[axis + 1 :]) != (before, after):
                raise ValueError(
                    f"stream {self.stream.name!r}: its transforms gave shape {array.shape} for item "
                    f"{self.work.step.ids[row]} and {model.shape} for item {self.work.step.ids[rows[0][0]]}, "
                    f"but only axis {axis}, time, may differ; give every item one size, as Video(size=) "
                    "does, and if a function moves time, name the new axis in its attribute time_axis"
                )
        steps = max([self.least_steps(), *(array.shape[axis] for _, array in rows)])
        # A function may return another dtype for some rows, so the batch takes one that holds them all.
        dtype = np.result_type(model.dtype, *{array.dtype for _, array in rows})
        self.value = aligned_zeros((len(self.arrays), *before, steps, *after), dtype)
        self.time_axis = axis + 1
        if axis == 0 and sum(len(array) for _, array in rows) == len(self.arrays) * steps > 0:
            # Nothing is padding, as under `Frames`, whose rows are too small to copy one by one.
            np.concatenate([array for _, array in rows], out=self.value.reshape(len(rows) * steps, *after))
            return
        leading = (slice(None),) * axis
        for row, array in rows:
            self.value[(row, *leading, slice(array.shape[axis]))] = array

    def _gather_timestamps(self) -> None:
        steps = max(
            [self.least_steps(), *(len(times) for times in self.times if isinstance(times, np.ndarray))]
        )
        self.timestamps = self.stream.no_timestamps(len(self.times), steps)
        if self.timestamps is not None and self.timestamps.ndim == 1:
            self.timestamps[:] = [start or 0.0 for start in self.times]
        elif self.timestamps is not None:
            for row, times in enumerate(self.times):
                if isinstance(times, np.ndarray):
                    self.timestamps[row, : len(times)] = times
