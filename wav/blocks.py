"""Gather audio that arrives in pieces of any length into whole ADPCM blocks."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sampletables.description import Description
from sampletables.wav.adpcm_resume import fill_block


class Encoded(NamedTuple):
    """Bytes that present `num_samples` more audio samples, and go over the file's last `replacing_bytes`."""

    audio: bytes
    num_samples: int
    replacing_bytes: int = 0


class BlockQueue:
    """`open_block` is the file's last block, if only its first `kept` audio samples count."""

    def __init__(self, entry: Description, open_block: bytes = b"", kept: int = 0) -> None:
        from sampletables.wav.adpcm_encoder import AdpcmEncoder  # It loads FFmpeg.

        self._entry, self._encoder = entry, AdpcmEncoder(entry)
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
        filled = fill_block(old, self._kept, waiting[:, :room], self._entry) if room else b""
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
