"""One stream's part of a batch whose rows are pieces of items: `Frames` and `Truncated`."""

import math
import time
from typing import Any

import numpy as np

from sampletables.pipeline.loader.columns import Bools, PaddedColumn
from sampletables.pipeline.streams import caches
from sampletables.pipeline.streams.bound import TimedStream
from sampletables.pipeline.streams.chain import Array
from sampletables.pipeline.streams.stats import Meter
from sampletables.pipeline.streams.video_stream import VideoStream
from sampletables.pipeline.streams.work import Work

# A `Truncated` row reads an item up to this size at once, and spares its later pieces opening the file.
_SHORT_SEQUENCE_BYTES = 1 << 20


def longest_kept(stream: TimedStream[Any], frames_in_play: float, rows: int | None) -> float:
    """Keeping items pays if all those that are being drawn from fit in the cache at once.

    `rows` is `Truncated`'s, and `frames_in_play` counts only without it.

    This must not depend on what the cache holds: a part and a whole can differ in their last bits, and a
    resumed run must not.
    """
    if stream.chain.opaque or stream.read_whole:
        return math.inf
    if isinstance(stream, VideoStream):
        return 0
    context = stream.chain.last_context
    frame_bytes = stream.step_bytes / (context.left + 1 + context.right if context else 1)
    room = caches.SEQUENCE_BYTES / 2 / frame_bytes
    if rows:
        return min(room / rows, _SHORT_SEQUENCE_BYTES / frame_bytes)
    return room if frames_in_play <= room else 0


class PieceColumn(PaddedColumn):
    """A piece is always that slice of the whole transformed item, so context never depends on the cut.

    `length` is that of a `Truncated` row. Without it a row is one frame, and the batch has no time axis.
    An item of up to `longest_kept` frames is transformed whole and kept for its other pieces.
    """

    def __init__(self, stream: TimedStream[Any], work: Work, length: int | None, longest_kept: float) -> None:
        super().__init__(stream, work)
        step = work.step
        assert step.starts is not None and step.counts is not None
        self._length, self._longest_kept = length, longest_kept
        self._is_video = isinstance(stream, VideoStream)
        self._keys = [(stream.name, item) for item in step.ids.tolist()]
        self._spans = list(map(range, step.starts.tolist(), (step.starts + step.counts).tolist()))
        raw_totals = stream.raw_lengths(work.rows(stream.catalog))
        self._raw_totals, self._totals = raw_totals.tolist(), stream.chain.lengths(raw_totals).tolist()

    def fill(self, row: int, meter: Meter) -> None:
        stream, span, sequences = self.stream, self._spans[row], self.work.sequences
        if self._totals[row] > self._longest_kept:
            self.arrays[row] = self._read_part(row, meter)
        else:
            if (whole := sequences.get(self._keys[row])) is None:
                sequences.put(self._keys[row], whole := self._read_whole(row, meter))
            self.arrays[row] = self._slice(whole, row)
        self.lengths[row] = len(span)
        if self._length and span.stop == self._totals[row]:
            sequences.discard(self._keys[row])
        if self._is_video:
            self.times[row] = np.asarray(stream.timestamps(stream.cut(self.work, row)))[
                span.start : span.stop
            ]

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
        if chain.time_axis == 0:
            return whole[span.start : span.stop]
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
        if not self._is_video:
            self.timestamps = None
        if not self._length:
            self.value, self.time_axis = np.squeeze(self.value, self.time_axis), None
            self.timestamps = None if self.timestamps is None else self.timestamps[:, 0]
