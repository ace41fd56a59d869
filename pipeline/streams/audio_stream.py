"""An `Audio` bound to a corpus: chooses each row's window and reads it."""

import os
import time
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sampletables import system
from sampletables.pipeline.corpus.catalog import Catalog
from sampletables.pipeline.corpus.columns import Numbers
from sampletables.pipeline.corpus.cuts import begin_of, round_half_up
from sampletables.pipeline.corpus.stamp import changed, is_plain
from sampletables.pipeline.decode.audio import AudioDecoder
from sampletables.pipeline.decode.remix import has_mix, require_mix
from sampletables.pipeline.hashing import Ints
from sampletables.pipeline.streams.audio import Audio
from sampletables.pipeline.streams.bound import Labelled, place, require_track
from sampletables.pipeline.streams.caches import File
from sampletables.pipeline.streams.chain import Array, Chain
from sampletables.pipeline.streams.stats import Meter
from sampletables.pipeline.streams.video_stream import VideoStream
from sampletables.pipeline.streams.work import Work
from sampletables.timeline import as_seconds, to_units
from sampletables.track import Track

# The WAV encodings that one multiplication turns into floats: their dtype and scale.
_PCM: dict[str, tuple[np.dtype[Any], np.float32]] = {
    "pcm_s16le": (np.dtype("<i2"), np.float32(2.0**-15)),
    "pcm_s32le": (np.dtype("<i4"), np.float32(2.0**-31)),
    "pcm_f32le": (np.dtype("<f4"), np.float32(1)),
}


class Window(NamedTuple):
    """Samples `start` to `stop` of a file's audio at `sample_rate`. Before sample 0 there is silence.

    `pcm_offset` is not 0 where the file stores just these samples, as `codec`, from that byte on.
    """

    file: File
    start: int
    stop: int
    sample_rate: int
    pcm_offset: int
    codec: str
    track_start: float


class AudioStream(Labelled[Window]):
    """`sample_rate` is 0 where each item keeps a rate of its own. `leader` is the video that it follows."""

    def __init__(self, name: str, audio: Audio, catalog: Catalog, leader: VideoStream | None) -> None:
        require_track(name, catalog, "sample_rate", "audio", audio.missing)
        rates, channels = catalog.columns.spread("sample_rate"), catalog.columns.spread("num_channels")
        if audio.num_channels is None and channels.low != channels.high:
            raise ValueError(
                f"stream {name!r}: a batch needs one channel count, but the items have {channels.low} to "
                f"{channels.high}; pass Audio(num_channels=1)"
            )
        self.audio, self.leader = audio, leader if audio.follow_video else None
        self.sample_rate = int(audio.sample_rate or (rates.high if rates.low == rates.high else 0))
        self.num_channels = int(audio.num_channels or channels.high or 1)
        if 1 < self.num_channels < channels.high:
            _require_mixes(name, catalog, self.num_channels)
        chain = Chain(name, audio.transforms, self.sample_rate)
        super().__init__(name, catalog, chain, np.empty((self.num_channels, 0), np.float32))
        self.exact = self.leader is None
        self.window_seconds = self.leader.window_seconds if self.leader else None
        if audio.seconds is not None:
            self.window_seconds = float(audio.seconds)
            self.fixed_length = max(
                1, to_units(as_seconds(audio.seconds), self.sample_rate or int(rates.high))
            )

    def rates(self, rows: Numbers) -> Ints:
        return np.full(len(rows.ids), self.sample_rate) if self.sample_rate else rows["sample_rate"]

    def _item_range(self, rows: Numbers) -> tuple[Ints, Ints]:
        """Each item's samples on the output's grid, which is anchored at the track's first sample."""
        first = rows["first_sample"]
        stop = first + rows["num_samples"]
        if self.audio.sample_rate is None:
            return first, stop
        stored, wanted = np.maximum(rows["sample_rate"], 1), self.sample_rate
        return (2 * first * wanted + stored) // (2 * stored), (2 * stop * wanted + stored) // (2 * stored)

    def raw_lengths(self, rows: Numbers) -> Ints:
        first, stop = self._item_range(rows)
        if self.window_seconds is None:
            return stop - first
        return round_half_up(np.minimum(stop - first, (self.window_seconds * self.rates(rows)).clip(min=1)))

    def cut(self, work: Work, row: int) -> Window:
        window = self.windows(work)[row]
        return self._follow(self.leader, window, work, row) if self.leader else window

    def windows(self, work: Work) -> list[Window]:
        """Every row's cut, before it is narrowed to the leader's clip."""
        if self.name not in work.memo:
            work.memo.setdefault(self.name, self._own_windows(work))
        windows: list[Window] = work.memo[self.name]
        return windows

    def _own_windows(self, work: Work) -> list[Window]:
        rows = work.rows(self.catalog)
        first, stop = self._item_range(rows)
        if self.audio.seconds is not None and self.leader is None:
            lengths = self.raw_lengths(rows)
            first = first + place(
                self.audio.position, stop - first - lengths, work.uniform("position", self.audio.view)
            )
            stop = first + lengths
        rates = self.rates(rows)
        as_stored = (rates == rows["sample_rate"]) & (rows["num_channels"] == self.num_channels)
        numbers = (column.tolist() for column in (first, stop, rates, rows["pcm_offset"] * as_stored))
        return list(
            map(Window, rows.files, *numbers, rows.values("audio_codec"), rows["audio_start"].tolist())
        )

    def _follow(self, leader: VideoStream, item: Window, work: Work, row: int) -> Window:
        """The part of the whole `item` that plays with the leader's clip."""
        clip, start, stop = leader.cut(work, row), item.start, item.stop
        if clip.track is not None and start < stop:
            zero = self.track(work, item).start
            if leader.catalog is not self.catalog:  # Joined files are in step from their first instants on.
                zero += Fraction(
                    (begin_of(work.rows(leader.catalog)) - begin_of(work.rows(self.catalog)))[row]
                )
            start = min(to_units(clip.start - zero, item.sample_rate), stop)
            if self.audio.seconds is None and leader.video.frames:
                stop = min(stop, to_units(clip.end - zero, item.sample_rate))
        if self.audio.seconds is not None:
            stop = min(stop, start + to_units(as_seconds(self.audio.seconds), item.sample_rate))
        return item._replace(start=start, stop=max(start, stop))

    def track(self, work: Work, window: Window) -> Track:
        track = work.files.media(window.file).audio
        if track is None:
            raise changed(window.file.path)
        return track

    def size_of(self, cut: Window) -> tuple[int, int]:
        return cut.stop - cut.start, cut.stop - cut.start

    def read(self, work: Work, row: int, span: range, meter: Meter) -> Array:
        window = self.cut(work, row)
        samples = np.zeros((self.num_channels, len(span)), np.float32)
        self.read_into(work, window, window.start + span.start, samples, meter)
        return samples

    def read_into(self, work: Work, window: Window, start: int, out: Array, meter: Meter) -> None:
        """Write the window's file from sample `start` on into `out`: zeros, (channels, samples)."""
        if start < 0:
            start, out = 0, out[:, -start:]
        count = out.shape[1]
        if count and window.pcm_offset and window.codec in _PCM:
            # The index says where the samples lie, so there is no header to parse.
            dtype, scale = _PCM[window.codec]
            frame_bytes = dtype.itemsize * self.num_channels
            data = self.read_bytes(
                work, window.file, window.pcm_offset + start * frame_bytes, count * frame_bytes, meter
            )
            out[...] = np.ndarray(out.shape, dtype, data, order="F")
            out *= scale
        elif count:
            out[...] = self._decode(work, window, start, start + count)

    def read_bytes(self, work: Work, file: File, offset: int, size: int, meter: Meter) -> bytes:
        """Exactly `size` bytes of a file, unless it has changed since it was indexed."""
        started = time.perf_counter()
        data = _read_if_untouched(file, offset, size) if is_plain(file.path, file.stamp) else b""
        if len(data) < size:
            data = work.files.source(file).read(offset, size)
        meter.read_seconds += time.perf_counter() - started
        return data

    def _decode(self, work: Work, window: Window, start: int, stop: int) -> Array:
        decoder = AudioDecoder(
            work.files.media(window.file), window.sample_rate, self.num_channels, limits=work.files.limits
        )
        if len(decoder) < stop:
            raise changed(window.file.path)
        samples: Array = decoder.get_samples(start, stop).data
        return samples

    def timestamps(self, cut: Window) -> float:
        return cut.track_start + cut.start / (cut.sample_rate or 1)

    def no_timestamps(self, rows: int, steps: int) -> NDArray[np.float64]:
        return np.zeros(rows)

    def labels_needed(self, rows: Numbers) -> Ints:
        first, stop = self._item_range(rows)
        return self.chain.lengths(stop - first)

    def label_places(self, work: Work, row: int) -> tuple[Ints, NDArray[np.float64]]:
        window, rows, mel = self.cut(work, row), work.rows(self.catalog), self.chain.mel
        hop, middle = (mel.hop, mel.n_fft // 2 - mel.lead) if mel else (1, 0)
        origin = begin_of(rows)[row] - np.nan_to_num(rows["clip_offset"][row])
        seconds = self.timestamps(window) - origin
        steps = np.arange(int(self.chain.lengths(np.array(window.stop - window.start))))
        rate = window.sample_rate or 1
        first = round((seconds - max(window.track_start - origin, 0)) * rate / hop)
        return np.maximum(first + steps, 0), seconds + (steps * hop + middle + 0.5) / rate


def _require_mixes(name: str, catalog: Catalog, wanted: int) -> None:
    """Name an item whose channels cannot be mixed to `wanted`, before a batch meets it."""
    for part in catalog.columns.slices():
        counts, rows = np.unique(part["num_channels"], return_index=True)
        for count, row in zip(counts.tolist(), rows.tolist(), strict=True):
            if not has_mix(count, wanted):
                require_mix(count, wanted, f"stream {name!r}: {catalog.describe(part.first + row)}")


def _read_if_untouched(file: File, offset: int, size: int) -> bytes:
    """The usual case, in the fewest system calls."""
    descriptor = system.open_for_reading(file.path)
    try:
        data = system.read_at(descriptor, offset, size)
        status = os.fstat(descriptor)  # After the read, so that a change during it shows too.
        untouched = status.st_mtime_ns == file.stamp.mtime_ns and status.st_size == file.stamp.size_bytes
        return data if untouched else b""
    finally:
        os.close(descriptor)
