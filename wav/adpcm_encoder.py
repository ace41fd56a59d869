"""Encode whole ADPCM blocks with FFmpeg. Imported only when a `Writer` needs it."""

from typing import cast

import av
import numpy as np
from numpy.typing import NDArray

from sampletables.description import Description
from sampletables.interrupts import signals_held


class AdpcmEncoder:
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
