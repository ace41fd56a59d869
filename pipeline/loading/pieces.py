"""One stream's part of a batch whose rows are pieces of items: `Frames` and `Truncated`."""

import time
from typing import Any

import numpy as np

from sampletables.pipeline.loading.columns import Bools, PaddedColumn
from sampletables.pipeline.streams.bound import TimedStream
from sampletables.pipeline.streams.chain import Array
from sampletables.pipeline.streams.stats import Meter
from sampletables.pipeline.streams.video_stream import VideoStream
from sampletables.pipeline.streams.work import Work


class PieceColumn(PaddedColumn):
    """A piece is always that slice of the whole transformed item, so context never depends on the cut.

    `length` is that of a `Truncated` row. Without it a row is one frame, and the batch has no time axis.
    """

    def __init__(self, stream: TimedStream[Any], work: Work, length: int | None) -> None:
        super().__init__(stream, work)
        step = work.step
        assert step.starts is not None and step.counts is not None
        self._length = length
        self._keys = [(stream.name, item) for item in step.ids.tolist()]
        self._spans = list(map(range, step.starts.tolist(), (step.starts + step.counts).tolist()))
        raw_totals = stream.raw_lengths(work.rows(stream.catalog))
        self._raw_totals, self._totals = raw_totals.tolist(), stream.chain.lengths(raw_totals).tolist()

    def fill(self, row: int, meter: Meter) -> None:
        stream, span, sequences = self.stream, self._spans[row], self.work.sequences
        whole = sequences.get(self._keys[row])
        if whole is None and self._worth_keeping(row):
            whole = self._read_whole(row, meter)
            sequences.put(self._keys[row], whole)
        self.arrays[row] = self._read_part(row, meter) if whole is None else self._slice(whole, row)
        self.lengths[row] = len(span)
        if self._length and span.stop == self._totals[row]:
            sequences.discard(self._keys[row])
        if isinstance(stream, VideoStream):
            self.times[row] = stream.timestamps(stream.cut(self.work, row))[span.start : span.stop]

    def _worth_keeping(self, row: int) -> bool:
        """A user's function needs the whole item. Otherwise `Truncated` reads each piece once anyway."""
        stream = self.stream
        if stream.chain.opaque or stream.read_whole:
            return True
        size_bytes = self._totals[row] * stream.step_bytes
        return (
            not self._length
            and not isinstance(stream, VideoStream)
            and self.work.sequences.has_room(size_bytes)
        )

    def _read_whole(self, row: int, meter: Meter) -> Array:
        """All but a last `Context`, which would only multiply the memory kept."""
        stream, chain = self.stream, self.stream.chain
        raw = stream.read(self.work, row, range(self._raw_totals[row]), meter)
        whole = self.transformed(raw, row, meter, -1 if chain.last_context else None)
        if whole.shape[chain.time_axis] != self._totals[row]:
            raise ValueError(
                f"stream {stream.name!r}: its transforms gave {whole.shape[chain.time_axis]} time steps, not "
                f"{self._totals[row]}; under Frames and Truncated a function must keep the length"
            )
        return whole

    def _slice(self, whole: Array, row: int) -> Array:
        chain, span = self.stream.chain, self._spans[row]
        if chain.last_context:
            return chain.last_context.compute(whole, 0, span, self._totals[row])
        return whole[(*[slice(None)] * (chain.time_axis % whole.ndim), slice(span.start, span.stop))]

    def _read_part(self, row: int, meter: Meter) -> Array:
        needs = self.stream.chain.needs(self._spans[row], self._raw_totals[row])
        raw = self.stream.read(self.work, row, needs[0][0], meter)
        started = time.perf_counter()
        part = self.stream.chain.part(raw, needs)
        meter.transform_seconds += time.perf_counter() - started
        return part

    def least_steps(self) -> int:
        return self._length or 1

    def finish(self, failed: Bools) -> None:
        super().finish(failed)
        if not isinstance(self.stream, VideoStream):
            self.timestamps = None
        if not self._length:
            self.value, self.time_axis = np.squeeze(self.value, self.time_axis), None
            self.timestamps = None if self.timestamps is None else self.timestamps[:, 0]
