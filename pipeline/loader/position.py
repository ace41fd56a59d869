"""Where a loader is in its epochs, and how loops over it move that position.

Frameworks make iterators that they never use, set the epoch after making one, and stop at the last batch
without waiting for `StopIteration`. So a loop takes the position only when it is first asked for a batch.
"""

import os
import weakref
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass

from sampletables.pipeline.loader.batch import Batch

Batches = Generator[Batch, None, None]

_REPLACED = (
    "another loop over this loader began inside this one, and a loader has one position; "
    "look at a batch with loader[step], or make a second Loader"
)
_MOVED = (
    "set_epoch moved this loader to another epoch in the middle of a loop over it; "
    "leave the loop, and begin a new one"
)
_FORKED = (
    "this loop over a loader began before the process forked, and its workers stayed in the parent; "
    "begin a new loop in the child"
)


@dataclass
class LoaderPosition:
    epoch: int = 0
    #: How many of the epoch's batches have been delivered.
    step: int = 0
    #: A state was loaded and no batch delivered since, so the next loop goes on from `step`.
    resuming: bool = False
    #: The epoch's last batch was delivered, so the next loop begins the next epoch.
    finished: bool = False
    _loop: "weakref.ref[Loop] | None" = None

    def __reduce__(self) -> tuple[type["LoaderPosition"], tuple[int, int, bool, bool]]:
        return LoaderPosition, (self.epoch, self.step, self.resuming, self.finished)

    @property
    def running(self) -> "Loop | None":
        """The loop that has the position, if it has not ended and its user still holds it."""
        loop = self._loop() if self._loop else None
        return None if loop is None or loop.ended else loop

    def new_loop(self, read: Callable[[], Batches]) -> "Loop":
        # A loaded state waits, since a framework may yet call `set_epoch` to say that it is in that epoch.
        if self.finished and not self.resuming:
            self.set_epoch(self.epoch + 1)
        return Loop(self, read)

    def give_to(self, loop: "Loop") -> None:
        if self.running and self.running is not loop:
            self.running.close(_REPLACED)
        if self.finished:
            self.next_epoch()
        if not self.resuming:
            self.step = 0
        self._loop = weakref.ref(loop)

    def delivered(self, step: int, *, last: bool) -> None:
        self.step, self.resuming, self.finished = step + 1, False, last

    def next_epoch(self) -> None:
        self.epoch, self.step, self.resuming, self.finished = self.epoch + 1, 0, False, False

    def set_epoch(self, epoch: int) -> None:
        if epoch != self.epoch:
            if self.running:
                self.running.close(None if self.finished else _MOVED)
            self.epoch, self.step, self.resuming = epoch, 0, False
        elif not (self.running or self.resuming):
            self.step = 0
        self.finished = False

    def resume_at(self, epoch: int, step: int) -> None:
        """A loop that is running goes on from there too."""
        if self.running:
            self.running.stop_reading()
        self.epoch, self.step, self.resuming, self.finished = epoch, step, True, False


class Loop(Iterator[Batch]):
    """What `iter(loader)` returns. `read` gives the batches from the position on."""

    def __init__(self, position: LoaderPosition, read: Callable[[], Batches]) -> None:
        self._position, self._read = position, read
        self._batches: Batches | None = None
        self._process = 0
        self._refusal: str | None = None
        self.ended = False

    def __next__(self) -> Batch:
        if self._batches and self._process != os.getpid():
            self.close(_FORKED)
        if self._refusal:
            raise RuntimeError(self._refusal)
        if self.ended:
            raise StopIteration
        if self._batches is None:
            self._position.give_to(self)
            self._batches, self._process = self._read(), os.getpid()
        try:
            return next(self._batches)
        except BaseException:
            self.close()
            raise

    def stop_reading(self) -> None:
        """Stop the workers, and drop what they read ahead."""
        if self._batches:
            self._batches.close()
        self._batches = None

    def close(self, refusal: str | None = None) -> None:
        """End the loop. With a `refusal`, going on with it is an error."""
        self.stop_reading()
        self.ended, self._refusal = True, refusal
