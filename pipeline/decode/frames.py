"""Decoding the pictures that were asked for from only the packets that they need."""

import time
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sampletables.bitstream.pictures import read_packets
from sampletables.description import Description
from sampletables.pipeline.decode import codec
from sampletables.pipeline.decode.run import Run
from sampletables.source import Reader
from sampletables.starts import Starts
from sampletables.track import Track


@dataclass
class _Stretch:
    """Samples `start` to `last`, whose wanted pictures have ranks `first_rank` to `last_rank`."""

    start: int
    last: int
    first_rank: int
    last_rank: int


class FrameReader:
    """Yields FFmpeg's frames, unconverted. `open_codec` lets the GPU supply a hardware decoder."""

    def __init__(self, track: Track, open_codec: Callable[[Description], Any] | None = None) -> None:
        codec.require_decodable(track)
        self._track, self._open_codec = track, open_codec or codec.open_codec
        # At most one. A read takes it out, so that no two threads ever share a decoder.
        self._idle: list[Run] = []
        self.packets_decoded = 0
        self.read_seconds = 0.0

    def read(
        self, indices: Sequence[int] | NDArray[np.int64], keep_going: bool = False
    ) -> Generator[tuple[int, Any], None, None]:
        """Yield (position in `indices`, frame) as the frames come out.

        `keep_going` leaves the decoder running, so that a later read further on decodes no packet again.
        That costs the few packets that push the last frame out.
        """
        wanted: dict[int, list[int]] = {}
        for position, sample in enumerate(self._track.frames.samples[np.asarray(indices, np.int64)].tolist()):
            wanted.setdefault(sample, []).append(position)
        for frame in self._decode(set(wanted), keep_going) if wanted else ():
            for position in wanted[frame.pts]:
                yield position, frame

    def _decode(self, wanted: set[int], keep_going: bool) -> Iterator[Any]:
        starts = Starts.of(self._track)
        try:
            run = self._idle.pop()
        except IndexError:
            run = None
        last_rank = int(starts.ranks[list(wanted)].max())
        if run is not None:
            ready = [frame for sample, frame in run.held.items() if sample in wanted]
            run.held = {
                sample: frame for sample, frame in run.held.items() if starts.ranks[sample] >= last_rank
            }
            wanted -= {frame.pts for frame in ready}
            yield from ready
        if wanted:
            with self._track.source.open() as reader:
                began = time.perf_counter()
                stretches, keyframes = self._plan(starts, sorted(wanted), reader)
                self.read_seconds += time.perf_counter() - began
                for stretch in stretches:
                    if run is None or not _can_continue(run, stretch, wanted):
                        description = self._track.table.entries[self._track.table.descriptions[stretch.start]]
                        run = Run(
                            self._track,
                            starts,
                            stretch.start,
                            stretch.first_rank,
                            self._open_codec(description),
                        )
                    stays_open = keep_going and stretch is stretches[-1]
                    for frame in self._advance(run, stretch, wanted, stays_open, reader, keyframes):
                        if frame.pts in wanted:
                            wanted.remove(frame.pts)
                            yield frame
                        if stays_open and starts.ranks[frame.pts] >= stretch.last_rank:
                            run.held[frame.pts] = frame
                    run = run if stays_open else None
        if run is not None:
            self._idle[:] = [run]

    @staticmethod
    def _plan(
        starts: Starts, samples: list[int], reader: Reader
    ) -> tuple[list[_Stretch], dict[int, memoryview]]:
        found, keyframes = starts.find(samples, reader)
        stretches: list[_Stretch] = []
        for start, sample, rank in sorted(zip(found, samples, starts.ranks[samples].tolist(), strict=True)):
            if (
                stretches
                and start <= stretches[-1].last + 1
                and start < starts.bounds(stretches[-1].start)[1]
            ):
                known = stretches[-1]
                known.last = max(known.last, sample)
                known.first_rank, known.last_rank = min(known.first_rank, rank), max(known.last_rank, rank)
            else:
                stretches.append(_Stretch(start, sample, rank, rank))
        return stretches, keyframes

    def _advance(
        self,
        run: Run,
        stretch: _Stretch,
        wanted: set[int],
        stays_open: bool,
        reader: Reader,
        keyframes: dict[int, memoryview],
    ) -> Iterator[Any]:
        starts = Starts.of(self._track)
        # A careful run needs one packet more: a picture shown earlier would be stored right after.
        stop = min(max(stretch.last + 1 + run.careful, run.next + stays_open), run.stop)
        while run.next < stop:
            for sample, packet in enumerate(self._packets(run.next, stop, reader, keyframes), run.next):
                run.next = sample + 1
                may_be_wanted = sample in wanted or (stays_open and starts.ranks[sample] > stretch.last_rank)
                if not (may_be_wanted or run.careful) and run.syntax.is_disposable(packet):
                    continue
                self.packets_decoded += 1
                configuration = (
                    starts.configuration_before(sample, packet, reader) if sample == run.start else b""
                )
                yield from run.feed(sample, configuration + packet if configuration else packet)
            if stays_open and wanted:
                stop = min(stop + 1, run.stop)
        if run.pending and (wanted or not stays_open):
            yield from run.drain()

    def _packets(
        self, start: int, stop: int, reader: Reader, keyframes: dict[int, memoryview]
    ) -> Iterator[memoryview]:
        if start in keyframes:
            yield keyframes.pop(start)
            start += 1
        packets = read_packets(self._track.table, reader, start, stop)
        for _ in range(start, stop):
            began = time.perf_counter()
            packet = next(packets)
            self.read_seconds += time.perf_counter() - began
            yield packet


def _can_continue(run: Run, stretch: _Stretch, wanted: set[int]) -> bool:
    """Whether the run has reached the stretch, and has passed none of its pictures."""
    if not (run.start <= stretch.start <= run.next and stretch.last < run.stop):
        return False
    return all(sample >= run.next or sample in run.pending for sample in wanted if sample <= stretch.last)
