"""The ring of pinned buffers through which every byte reaches the device."""

import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sampletables.gpu.runtime import Block, Bytes, Event, Runtime

# Pinning costs about a millisecond a megabyte, so buffers are few and small, and larger jobs go in pieces.
PIECE_BYTES = 8 << 20
# Past this many buffers whose copy is unfinished, a writer waits for the oldest instead of pinning another.
_IN_FLIGHT = 8


class PinnedRing:
    """Holds at most one buffer per thread that is writing, plus `in_flight`."""

    def __init__(
        self, runtime: Runtime, *, piece_bytes: int = PIECE_BYTES, in_flight: int = _IN_FLIGHT
    ) -> None:
        self.piece_bytes = piece_bytes
        self._runtime = runtime
        self._in_flight = in_flight
        self._buffers: deque[tuple[Bytes, Event]] = deque()
        self._lock = threading.Lock()

    @contextmanager
    def borrow(self, least_bytes: int) -> Iterator[Bytes]:
        """A pinned buffer to write into and `upload` from. Nobody else gets it until those copies run."""
        buffer = self._take(least_bytes)
        try:
            yield buffer
        finally:
            copied = self._runtime.record()
            with self._lock:
                self._buffers.append((buffer, copied))

    def upload(self, pinned: Bytes) -> Block:
        """Queue the copy of part of a borrowed buffer into a new block."""
        block = self._runtime.allocate(len(pinned))
        self._runtime.upload(block.ptr, pinned)
        return block

    def send(self, *arrays: NDArray[Any]) -> Block:
        """A new block that will hold the arrays' bytes end to end, in C order. They are not kept."""
        parts = deque(
            np.ascontiguousarray(array).reshape(-1).view(np.uint8) for array in arrays if array.size
        )
        block, sent = self._runtime.allocate(sum(map(len, parts))), 0
        while parts:
            with self.borrow(self.piece_bytes) as pinned:
                used = _move_into(pinned, parts)
                self._runtime.upload(block.ptr + sent, pinned[:used])
            sent += used
        return block

    def _take(self, size_bytes: int) -> Bytes:
        with self._lock:
            reuse = self._buffers and (len(self._buffers) >= self._in_flight or self._buffers[0][1].done)
            oldest = self._buffers.popleft() if reuse else None
        if oldest is not None:
            buffer, copied = oldest
            copied.synchronize()  # The copy reads the buffer when it runs, not when it was queued.
            if len(buffer) >= size_bytes:
                return buffer
        return self._runtime.pin(max(size_bytes, self.piece_bytes))


def _move_into(buffer: Bytes, parts: deque[Bytes]) -> int:
    """Move as many leading bytes as fit, and return how many."""
    used = 0
    while parts and used < len(buffer):
        part, room = parts.popleft(), len(buffer) - used
        if len(part) > room:
            parts.appendleft(part[room:])
            part = part[:room]
        buffer[used : used + len(part)] = part
        used += len(part)
    return used
