"""Hardware decoders, kept for the next clip with the same configuration, since one takes 0.3 s to start."""

import threading
from collections import OrderedDict, deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import av

from sampletables.gpu.nvdec_policy import NvdecPolicy
from sampletables.gpu.runtime import Runtime

# What idle and lent decoders may hold on the device together. One holds up to about 32 pictures.
_POOL_BYTES = 4 << 30
_BYTES_PER_PIXEL, _BYTES_PER_DECODER = 48, 24 << 20
# An optional decoder is started only after this much decoding with its configuration, so that a corpus in
# which every file has its own stays on the CPU.
_SECONDS_PER_START = 2.0
_REMEMBERED = 4096

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")


class Configuration(NamedTuple):
    """All that a decoder keeps through a flush. `in_band` holds parameter sets that came in packets."""

    codec: str
    height: int
    width: int
    extradata: bytes
    in_band: frozenset[bytes] = frozenset()

    @property
    def size_bytes(self) -> int:
        return _BYTES_PER_DECODER + _BYTES_PER_PIXEL * self.height * self.width


class Declined(Exception):
    """The message is the reason, in words that suit a count of fallbacks."""


@dataclass
class _History:
    seconds_since_start: float = 0.0
    refusal: str | None = None


class DecoderPool:
    def __init__(self, runtime: Runtime) -> None:
        self.started = 0
        self._runtime = runtime
        self._lock = threading.Lock()
        self._idle: list[tuple[Configuration, Any]] = []
        # Finalisers run on any thread, at any moment, so all they do is append here.
        self._returned: deque[tuple[Configuration, Any]] = deque()
        self._size_bytes = 0
        self._histories: OrderedDict[Configuration, _History] = OrderedDict()
        self._policies: OrderedDict[tuple[str, int, int], NvdecPolicy] = OrderedDict()

    def lend(self, configuration: Configuration, *, required: bool) -> Any:
        """A flushed `av.CodecContext`, to be given back. Unless `required`, it is lent only where it pays."""
        with self._lock:
            self._take_back()
            policy = self._policy(configuration)
            if reason := self._history(configuration).refusal or (not required and policy.objection()):
                raise Declined(reason)
            context = self._take_idle(configuration)
            evicted = [] if context else self._make_room(configuration, required)
            policy.lent += 1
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
            self._history(configuration).refusal = reason

    def report(self, configuration: Configuration, seconds: float, packets: int, *, on_nvdec: bool) -> bool:
        """Note what a read took. Returns whether NVDEC now has more of such clips than it should."""
        with self._lock:
            policy = self._policy(configuration)
            (policy.nvdec_took if on_nvdec else policy.cpu_took)(seconds, packets)
            self._history(configuration).seconds_since_start += seconds
            self._take_back()
            return policy.is_full(policy.lent)

    def _history(self, configuration: Configuration) -> _History:
        return _recall(self._histories, configuration, _History)

    def _policy(self, configuration: Configuration) -> NvdecPolicy:
        return _recall(self._policies, configuration[:3], NvdecPolicy)

    def _take_back(self) -> None:
        for _ in range(len(self._returned)):
            configuration, context = self._returned.popleft()
            self._policy(configuration).lent -= 1
            if context is None:
                self._size_bytes -= configuration.size_bytes
            else:
                self._idle.append((configuration, context))

    def _take_idle(self, configuration: Configuration) -> Any:
        for index in reversed(range(len(self._idle))):
            if self._idle[index][0] == configuration:
                return self._idle.pop(index)[1]
        return None

    def _make_room(self, configuration: Configuration, required: bool) -> list[Any]:
        """Count one more decoder, and return the idle ones that give way to it, longest unused first."""
        history = self._history(configuration)
        if not required and history.seconds_since_start < _SECONDS_PER_START:
            raise Declined("too few clips so far share this codec configuration to repay an NVDEC decoder")
        lent_bytes = self._size_bytes - sum(idle.size_bytes for idle, _ in self._idle)
        if not required and lent_bytes + configuration.size_bytes > _POOL_BYTES:
            raise Declined("the NVDEC decoders that are in use fill their pool")
        history.seconds_since_start = 0.0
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
        except av.FFmpegError as error:
            self.give_back(configuration, None)
            self.refuse(configuration, reason := f"NVDEC does not start ({error.strerror})")
            raise Declined(reason) from error
        context.thread_count, context.extradata = 1, configuration.extradata or None
        context.height, context.width = configuration.height, configuration.width
        return context


def _recall(table: OrderedDict[_Key, _Value], key: _Key, make: Callable[[], _Value]) -> _Value:
    value = table[key] = table.pop(key, None) or make()
    if len(table) > _REMEMBERED:
        table.popitem(last=False)
    return value
