"""Handing arrays to the consumer, and taking their memory back only when the consumer is finished with it."""

import threading
import weakref
from collections import deque
from dataclasses import dataclass
from typing import Any

from sampletables.gpu.runtime import Block, Event, Queued, Runtime

# Dropped batches are set aside while the consumer's kernels may still read them. Past this many, the copy
# stream is made to wait for the oldest, which bounds memory however far the consumer's host runs ahead.
_SET_ASIDE = 2


@dataclass(frozen=True)
class Pending:
    """An array that queued work is still writing."""

    array: Queued
    written: Event


class _Lease:
    """Lives as long as any array, view or tensor over one block."""


class Handover:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        # Finalisers run on any thread, at any moment, so all they do is append here.
        self._dropped: deque[Block] = deque()
        self._set_aside: deque[tuple[Event, list[Block]]] = deque()
        self._lock = threading.Lock()

    def pending(self, array: Queued) -> Pending:
        """Call once everything that writes `array` is queued."""
        return Pending(array, self._runtime.record())

    def deliver(self, pending: Pending) -> Any:
        """The finished array, safe to use on any stream."""
        self.reclaim()
        # Waiting here, not on one of the consumer's streams, also covers streams that we never hear of.
        # With prefetching the event is long done, and training's queued kernels are not waited for.
        pending.written.synchronize()
        lease, (block, shape, dtype) = _Lease(), pending.array
        weakref.finalize(lease, self._dropped.append, block).atexit = False
        return self._runtime.view(block.ptr, shape, dtype, lease)

    def reclaim(self) -> None:
        """Free the blocks that the consumer has dropped, behind everything that it queued before."""
        with self._lock:
            if dropped := [self._dropped.popleft() for _ in range(len(self._dropped))]:
                self._set_aside.append((self._runtime.record_all_streams(), dropped))
                del dropped
            while self._set_aside and (len(self._set_aside) > _SET_ASIDE or self._set_aside[0][0].done):
                self._runtime.wait(self._set_aside[0][0])
                self._set_aside.popleft()
