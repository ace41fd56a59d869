"""`AudioDecoder`: audio samples by index or by time."""

import math
import operator
from bisect import bisect_right
from numbers import Real
from typing import SupportsIndex

import numpy as np

from sampletables import opening
from sampletables.errors import UnsupportedError
from sampletables.limits import DEFAULT_LIMITS, Limits
from sampletables.pipeline.decode.codec import require_decodable
from sampletables.pipeline.decode.packets import read_packets
from sampletables.pipeline.decode.pcm import Floats, read_pcm
from sampletables.pipeline.decode.remix import mix_matrix, remix, require_mix
from sampletables.pipeline.decode.resample import resample_window
from sampletables.pipeline.decode.results import AudioSamples
from sampletables.timeline import Seconds, as_seconds, resampled_count, to_units


class AudioDecoder:
    """The presented sound of one audio track, as float32.

    Sample `i` plays at `track.start + i / sample_rate`. `track` is an id; the default is `media.audio`.
    """

    def __init__(
        self,
        source: opening.MediaLike,
        sample_rate: int | None = None,
        num_channels: int | None = None,
        *,
        track: int | None = None,
        limits: Limits = DEFAULT_LIMITS,
    ) -> None:
        for name, value in (("sample_rate", sample_rate), ("num_channels", num_channels)):
            if value is not None and not (isinstance(value, Real) and value >= 1 and value % 1 == 0):
                raise ValueError(f"{name} must be a whole number above 0, not {value!r}")
        self.media = opening.open(source, limits=limits)
        self.track = self.media.choose("audio", track)
        self._limits = self.track.limits if limits is DEFAULT_LIMITS else limits
        require_decodable(self.track)
        self._require_one_format()
        self.sample_rate = int(sample_rate or self.track.sample_rate)
        self.num_channels = int(num_channels or self.track.num_channels)
        same = self.num_channels == self.track.num_channels
        require_mix(self.track.num_channels, self.num_channels, self.track.place)
        self._matrix = None if same else mix_matrix(self.track.num_channels, self.num_channels)
        self._count = resampled_count(self.track.num_samples, self.track.sample_rate, self.sample_rate)

    def _require_one_format(self) -> None:
        table = self.track.table
        if len(table.entries) > 1:
            used = [table.entries[index] for index in np.unique(table.rows.descriptions)]
            forms = {
                f"{entry.codec}, {entry.num_channels} channels at {entry.sample_rate} Hz" for entry in used
            }
            if len(forms) > 1:
                raise UnsupportedError(f"{self.track.place} changes between {' and '.join(sorted(forms))}")

    def __len__(self) -> int:
        return self._count

    def get_all_samples(self) -> AudioSamples:
        return self.get_samples(0, self._count)

    def get_samples(self, start: SupportsIndex = 0, stop: SupportsIndex | None = None) -> AudioSamples:
        """`get_all_samples().data[:, start:stop]`, decoding only what that needs."""
        if stop is not None and 0 <= operator.index(stop) < operator.index(start):
            raise ValueError(f"the range ends at sample {stop}, before it starts at {start}")
        start, stop, _ = slice(start, stop).indices(self._count)
        count, rate = max(stop - start, 0), self.sample_rate
        if rate == self.track.sample_rate:
            data = self._read(start, start + count)
        else:
            data = self._allocate(self.num_channels, count)
            if count:
                resample_window(self._read, self.track.sample_rate, rate, start, data)
        return AudioSamples(data, float(self.track.start) + start / rate, count / rate, rate)

    def get_samples_played_in_range(
        self, start_seconds: Seconds = 0, stop_seconds: Seconds | None = None
    ) -> AudioSamples:
        """The samples of the half-open range, as far as the track reaches; see the result's `pts_seconds`."""
        start = as_seconds(start_seconds)
        stop = None if stop_seconds is None or stop_seconds == math.inf else as_seconds(stop_seconds)
        if stop is not None and stop < start:
            raise ValueError(f"the range ends at {stop_seconds} s, before it starts at {start_seconds} s")
        return self.get_samples(self._index_at(start), None if stop is None else self._index_at(stop))

    def _index_at(self, seconds: Seconds) -> int:
        return max(to_units(as_seconds(seconds) - self.track.start, self.sample_rate), 0)

    def _allocate(self, channels: int, count: int) -> Floats:
        self._limits.check("decoded_bytes", 4 * channels * count, self.track.source.name)
        return np.zeros((channels, count), np.float32)

    def _read(self, start: int, stop: int) -> Floats:
        """Presented samples at the track's own rate; silence outside its spans."""
        track = self.track
        out = self._allocate(track.num_channels, stop - start)
        read = read_pcm if track.description.is_pcm else read_packets
        spans = track.spans
        with track.source.open() as reader:
            for first, count, stored in spans[
                max(bisect_right(spans, (start,)) - 1, 0) : bisect_right(spans, (stop,))
            ]:
                low, high = max(first, start), min(first + count, stop)
                if low < high:
                    read(track, reader, stored + low - first, out[:, low - start : high - start])
        if self._matrix is None:
            return out
        self._limits.check("decoded_bytes", 4 * self.num_channels * (stop - start), track.source.name)
        return remix(out, self._matrix)
