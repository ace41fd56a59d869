"""`AudioDecoder`: audio samples by index or by time, at any rate."""

import math
import operator
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import SupportsIndex

import numpy as np
import soxr
from numpy.typing import NDArray

from sampletables import opening
from sampletables.errors import UnsupportedError
from sampletables.limits import DEFAULT_LIMITS, Limits
from sampletables.pipeline.decode.codec import require_decodable
from sampletables.pipeline.decode.packets import read_packets
from sampletables.pipeline.decode.pcm import read_pcm
from sampletables.pipeline.decode.remix import mix_matrix, remix, require_mix
from sampletables.rows import Floats
from sampletables.timeline import Seconds, as_seconds, resampled_count, to_units

# Resampling counts these at the lower of the two rates. soxr's filter reaches about 100 samples each way.
_BLOCK_SAMPLES, _MARGIN_SAMPLES = 4096, 256
_SIGNALS_PER_CALL = 64


@dataclass(frozen=True, eq=False)
class AudioSamples:
    """A stretch of sound, with its time. The names and layout are torchcodec's.

    Attributes:
        data: float32, (channels, samples).
        pts_seconds: When the first sample plays.
        duration_seconds: How long they last.
        sample_rate: Samples per second.
    """

    data: NDArray[np.float32]
    pts_seconds: float
    duration_seconds: float
    sample_rate: int


class AudioDecoder:
    """The presented sound of one audio track, as float32.

    `len(decoder)` counts the samples, and sample `i` plays at `track.start + i / sample_rate`. A read
    returns `AudioSamples`, which has `data` as (channels, samples), `pts_seconds`, `duration_seconds` and
    `sample_rate`. It raises `DecodeError` if the packets that it needs are damaged.

    Args:
        source: Anything that `open` takes, or a `Media`.
        sample_rate: The rate to resample to. The default is the track's.
        num_channels: The channels to mix to. The default is the track's.
        track: The track's id. The default is `media.audio`.
        limits: Bounds on the file, and on what one call returns.

    Attributes:
        track: The `Track` that is decoded.
        sample_rate: The samples per second of the output.
        num_channels: The channels of the output.

    Raises:
        UnsupportedError: There is no such audio track, or it is encrypted, changes its form or is in a
            codec that is not decoded.
        ValueError: The rate or channels are not a whole number above 0, or there is no standard mix to
            that many channels.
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
        """Decode the whole track."""
        return self.get_samples(0, self._count)

    def get_samples(self, start: SupportsIndex = 0, stop: SupportsIndex | None = None) -> AudioSamples:
        """Decode `get_all_samples().data[:, start:stop]`, from only the packets that it needs.

        Args:
            start: The first sample's index, at the output's rate. It may be negative.
            stop: The index to stop before. The default is the end.

        Raises:
            ValueError: The range ends before it starts.
        """
        if stop is not None and 0 <= operator.index(stop) < operator.index(start):
            raise ValueError(f"the range ends at sample {stop}, before it starts at {start}")
        start, stop, _ = slice(start, stop).indices(self._count)
        count, rate = max(stop - start, 0), self.sample_rate
        if rate == self.track.sample_rate:
            data = self._read(start, start + count)
        else:
            data = self._allocate(self.num_channels, count)
            if count:
                _resample_window(self._read, self.track.sample_rate, rate, start, data)
        return AudioSamples(data, float(self.track.start) + start / rate, count / rate, rate)

    def get_samples_played_in_range(
        self, start_seconds: Seconds = 0, stop_seconds: Seconds | None = None
    ) -> AudioSamples:
        """Decode the samples of a range of time, as far as the track reaches.

        Args:
            start_seconds: Where the range starts, on the file's timeline.
            stop_seconds: Where it ends, not included. The default is the end.

        Returns:
            The sound, whose `pts_seconds` says where it really begins.

        Raises:
            ValueError: The range ends before it starts.
        """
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


def _resample_window(
    read: Callable[[int, int], Floats], from_rate: int, to_rate: int, start: int, out: Floats
) -> None:
    """Fill `out` with output samples from `start` on. `read` gives input, with zeros outside the track.

    soxr's rounding depends on where its input begins, so the input is always cut into the same blocks,
    counted from sample 0. That makes any window a slice of the whole, bit for bit.
    """
    common = math.gcd(from_rate, to_rate)
    step_in, step_out = from_rate // common, to_rate // common
    block, margin = (-(-samples // min(step_in, step_out)) for samples in (_BLOCK_SAMPLES, _MARGIN_SAMPLES))
    block_in, block_out = block * step_in, block * step_out
    channels, count = out.shape
    first, stop = start // block_out, -(-(start + count) // block_out)
    source = read(first * block_in - margin * step_in, stop * block_in + margin * step_in)
    blocks = np.lib.stride_tricks.sliding_window_view(source, block_in + 2 * margin * step_in, axis=1)[
        :, ::block_in
    ]
    per_call = max(_SIGNALS_PER_CALL // channels, 1)
    for index in range(0, stop - first, per_call):
        # As channels of one call, the blocks share the cost of designing the filter.
        signals = blocks[:, index : index + per_call].reshape(-1, blocks.shape[2])
        done = soxr.resample(np.ascontiguousarray(signals).T, from_rate, to_rate).T
        done = done[:, margin * step_out : margin * step_out + block_out].reshape(channels, -1)
        at = (first + index) * block_out - start
        out[:, max(at, 0) : at + done.shape[1]] = done[:, max(-at, 0) : count - at]
