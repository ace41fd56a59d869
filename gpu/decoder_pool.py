"""Hardware decoders, kept for the next clip that has the same configuration, since one takes 0.3 s to start."""

import threading
from collections import OrderedDict, deque
from typing import Any, NamedTuple

import av

from sampletables.gpu.runtime import Runtime

# What idle and lent decoders may hold on the device together. One holds up to about 32 pictures.
_POOL_BYTES = 4 << 30
_BYTES_PER_PIXEL, _BYTES_PER_DECODER = 48, 24 << 20
# Starting a decoder takes as long as the CPU needs for about half as many pixels as this. So a thrifty caller
# starts one only for each time that this many were asked for, and a corpus of unlike files stays on the CPU.
_PIXELS_PER_START = 100_000_000
_REMEMBERED = 4096


class Configuration(NamedTuple):
    """All that a decoder keeps through a flush. `in_band` holds parameter sets that came with the packets."""

    codec: str
    extradata: bytes
    height: int
    width: int
    in_band: frozenset[bytes] = frozenset()

    @property
    def size_bytes(self) -> int:
        return _BYTES_PER_DECODER + _BYTES_PER_PIXEL * self.height * self.width


class Declined(Exception):
    """The message is the reason, in words that suit a count of fallbacks."""


class DecoderPool:
    def __init__(self, runtime: Runtime) -> None:
        self.started = 0
        self._runtime = runtime
        self._lock = threading.Lock()
        self._idle: list[tuple[Configuration, Any]] = []
        # Finalisers run on any thread, at any moment, so all they do is append here.
        self._returned: deque[tuple[Configuration, Any]] = deque()
        self._size_bytes = 0
        self._demand: OrderedDict[Configuration, int] = OrderedDict()
        self._refusals: OrderedDict[Configuration, str] = OrderedDict()

    def lend(self, configuration: Configuration, wanted_pixels: int, *, thrifty: bool) -> Any:
        """A flushed `av.CodecContext`, which must be given back. Only a `thrifty` caller is declined for cost."""
        with self._lock:
            if configuration in self._refusals:
                raise Declined(self._refusals[configuration])
            _remember(self._demand, configuration, self._demand.get(configuration, 0) + wanted_pixels)
            context = self._take_idle(configuration)
            evicted = [] if context else self._make_room(configuration, thrifty)
        evicted.clear()  # Closing a decoder is slow too, so it is done outside the lock.
        if context is None:
            return self._start(configuration)
        context.flush_buffers()
        return context

    def give_back(self, configuration: Configuration, context: Any) -> None:
        """`context` is None if it must not be used again."""
        self._returned.append((configuration, context))

    def refuse(self, configuration: Configuration, reason: str) -> None:
        """Spare later clips from finding out again that the hardware cannot decode this."""
        with self._lock:
            _remember(self._refusals, configuration, reason)

    def _take_idle(self, configuration: Configuration) -> Any:
        for _ in range(len(self._returned)):
            returned, context = self._returned.popleft()
            if context is None:
                self._size_bytes -= returned.size_bytes
            else:
                self._idle.append((returned, context))
        for index in reversed(range(len(self._idle))):
            if self._idle[index][0] == configuration:
                return self._idle.pop(index)[1]
        return None

    def _make_room(self, configuration: Configuration, thrifty: bool) -> list[Any]:
        """Account for one more decoder, and return the idle ones that give way to it, longest unused first."""
        if thrifty and self._demand[configuration] < _PIXELS_PER_START:
            raise Declined(
                "too few frames so far share this codec configuration to repay a new NVDEC decoder"
            )
        lent_bytes = self._size_bytes - sum(idle.size_bytes for idle, _ in self._idle)
        if thrifty and lent_bytes + configuration.size_bytes > _POOL_BYTES:
            raise Declined("all NVDEC decoders are in use")
        self._demand[configuration] = 0
        self._size_bytes += configuration.size_bytes
        self.started += 1
        evicted = []
        while self._idle and self._size_bytes > _POOL_BYTES:
            evicted.append(self._idle.pop(0))
            self._size_bytes -= evicted[-1][0].size_bytes
        return evicted

    def _start(self, configuration: Configuration) -> Any:
        try:
            context = self._runtime.hardware_codec(configuration.codec)
        except (av.FFmpegError, OSError) as error:
            self.give_back(configuration, None)
            self.refuse(configuration, reason := f"NVDEC does not start ({error.strerror})")
            raise Declined(reason) from error
        context.thread_count, context.extradata = 1, configuration.extradata or None
        context.height, context.width = configuration.height, configuration.width
        return context


def _remember(table: OrderedDict[Configuration, Any], configuration: Configuration, value: object) -> None:
    table[configuration] = value
    table.move_to_end(configuration)
    if len(table) > _REMEMBERED:
        table.popitem(last=False)
