"""Encoding ADPCM: audio that arrives in pieces of any length becomes whole blocks. This loads FFmpeg.

FFmpeg's encoders cannot start inside a block, and encoding the block again would change stored audio. So to
fill up the last block of a file that is appended to, we follow the decoder through the old codes, and then
pick the best code for each new sample.
"""

import struct
from collections.abc import Callable
from typing import cast

import av
import numpy as np
from numpy.typing import NDArray

from sampletables.description import Description
from sampletables.interrupts import signals_held
from sampletables.wav.encodings import MS_PREDICTORS, Encoded

#: A decoder's state for one channel. The sample that it last put out comes first.
_State = tuple[int, ...]

# fmt: off
_IMA_STEPS = (
    7, 8, 9, 10, 11, 12, 13, 14, 16, 17, 19, 21, 23, 25, 28, 31, 34, 37, 41, 45, 50, 55, 60, 66, 73, 80, 88,
    97, 107, 118, 130, 143, 157, 173, 190, 209, 230, 253, 279, 307, 337, 371, 408, 449, 494, 544, 598, 658,
    724, 796, 876, 963, 1060, 1166, 1282, 1411, 1552, 1707, 1878, 2066, 2272, 2499, 2749, 3024, 3327, 3660,
    4026, 4428, 4871, 5358, 5894, 6484, 7132, 7845, 8630, 9493, 10442, 11487, 12635, 13899, 15289, 16818,
    18500, 20350, 22385, 24623, 27086, 29794, 32767,
)
# fmt: on
_IMA_INDEX_CHANGES = (-1, -1, -1, -1, 2, 4, 6, 8)
_MS_STEP_FACTORS = (230, 230, 230, 230, 307, 409, 512, 614, 768, 614, 512, 409, 307, 230, 230, 230)


class BlockQueue:
    """`open_block` is the file's last block, if only its first `kept` audio samples count."""

    def __init__(self, entry: Description, open_block: bytes = b"", kept: int = 0) -> None:
        self._entry, self._encoder = entry, _Encoder(entry)
        self._open_block, self._kept = open_block, kept
        self._waiting = np.zeros((entry.num_channels, 0), np.int16)

    @property
    def num_waiting(self) -> int:
        return int(self._waiting.shape[1])

    def add(self, samples: NDArray[np.int16]) -> Encoded:
        """The blocks that `samples` complete."""
        waiting = np.concatenate([self._waiting, samples], axis=1, dtype=np.int16)
        length = self._entry.block_samples
        ready = max((self._kept + waiting.shape[1]) // length * length - self._kept, 0)
        self._waiting = waiting[:, ready:]
        if not ready:
            return Encoded(b"", 0)
        old, room = self._open_block, -self._kept % length
        filled = _fill_block(old, self._kept, waiting[:, :room], self._entry) if room else b""
        self._open_block, self._kept = b"", 0
        return Encoded(filled + self._encoder.encode(waiting[:, room:ready]), ready, len(old))

    def finish(self) -> Encoded:
        """The last block, padded with silence that is not counted."""
        count = self.num_waiting
        if not count:
            return Encoded(b"", 0)
        padding = np.zeros(
            (self._entry.num_channels, self._entry.block_samples - self._kept - count), np.int16
        )
        return self.add(padding)._replace(num_samples=count)


class _Encoder:
    def __init__(self, entry: Description) -> None:
        self._entry = entry
        self._layout = "mono" if entry.num_channels == 1 else "stereo"
        self._planar = entry.codec == "adpcm_ima_wav"
        self._format = "s16p" if self._planar else "s16"
        self._codec = cast(av.AudioCodecContext, av.CodecContext.create(entry.codec, "w"))
        self._codec.sample_rate, self._codec.layout = entry.sample_rate, self._layout
        self._codec.format, self._codec.thread_count = self._format, 1
        self._codec.options = {"block_size": str(entry.block_bytes)}
        self._codec.open()

    def encode(self, samples: NDArray[np.int16]) -> bytes:
        """The blocks of (channels, samples), whose length is a multiple of the block's."""
        length = self._entry.block_samples
        # PyAV raises and catches an exception for every block.
        with signals_held():
            blocks = [
                self._encode_block(samples[:, at : at + length]) for at in range(0, samples.shape[1], length)
            ]
        return b"".join(blocks)

    def _encode_block(self, block: NDArray[np.int16]) -> bytes:
        planes = np.ascontiguousarray(block if self._planar else block.T.reshape(1, -1))
        frame = av.AudioFrame.from_ndarray(planes, format=self._format, layout=self._layout)
        frame.sample_rate = self._entry.sample_rate
        return b"".join(bytes(packet) for packet in self._codec.encode(frame))


def _fill_block(old: bytes, kept: int, samples: NDArray[np.int16], entry: Description) -> bytes:
    """A whole block: the first `kept` audio samples of `old` untouched, then (channels, samples)."""
    channels, is_ima = entry.num_channels, entry.codec == "adpcm_ima_wav"
    block = bytearray(old.ljust(entry.block_bytes, b"\0"))
    if not is_ima and kept == 1:
        # The header holds two samples, and the second is new.
        block[3 * channels : 5 * channels] = samples[:, 0].astype("<i2").tobytes()
        kept, samples = 2, samples[:, 1:]
    in_header, step, place = (1, _ima_step, _ima_place) if is_ima else (2, _ms_step, _ms_place)
    for channel, targets in enumerate(samples.tolist()):
        state = (_ima_start if is_ima else _ms_start)(block, channel, channels)
        for index in range(entry.block_samples - in_header):
            at, shift = place(index, channel, channels)
            if index + in_header >= kept:
                code = _best_code(step, state, targets[index + in_header - kept])
                block[at] = block[at] & ~(15 << shift) | code << shift
            state = step(state, block[at] >> shift & 15)
    return bytes(block)


def _best_code(step: Callable[[_State, int], _State], state: _State, target: int) -> int:
    return min(range(16), key=lambda code: abs(step(state, code)[0] - target))


def _clip(sample: int) -> int:
    return max(-32768, min(sample, 32767))


def _ima_start(block: bytearray, channel: int, channels: int) -> _State:
    sample, index = struct.unpack_from("<hB", block, 4 * channel)
    return sample, min(index, len(_IMA_STEPS) - 1)


def _ima_place(index: int, channel: int, channels: int) -> tuple[int, int]:
    """The byte and the shift of a code. Channels take turns of eight codes, low half of a byte first."""
    return 4 * (channels * (1 + index // 8) + channel) + index % 8 // 2, 4 * (index % 2)


def _ima_step(state: _State, code: int) -> _State:
    sample, index = state
    step = _IMA_STEPS[index]
    change = (step >> 3) + (code & 4 and step) + (code & 2 and step >> 1) + (code & 1 and step >> 2)
    index = max(0, min(index + _IMA_INDEX_CHANGES[code & 7], len(_IMA_STEPS) - 1))
    return _clip(sample - change if code & 8 else sample + change), index


def _ms_start(block: bytearray, channel: int, channels: int) -> _State:
    step, last, before = struct.unpack_from(f"<{3 * channels}h", block, channels)[channel::channels]
    return last, before, step, *MS_PREDICTORS[min(block[channel], len(MS_PREDICTORS) - 1)]


def _ms_place(index: int, channel: int, channels: int) -> tuple[int, int]:
    """The byte and the shift of a code. Channels alternate, high half of a byte first."""
    byte, low = divmod(index * channels + channel, 2)
    return 7 * channels + byte, 0 if low else 4


def _ms_step(state: _State, code: int) -> _State:
    last, before, step, *weights = state
    predicted = int((last * weights[0] + before * weights[1]) / 256)
    sample = _clip(predicted + (code - 16 if code & 8 else code) * step)
    return sample, last, max(step * _MS_STEP_FACTORS[code] >> 8, 16), *weights
