"""Where a loader's time goes."""

from dataclasses import dataclass, field
from typing import NamedTuple

from sampletables import system


class Failure(NamedTuple):
    """An item that was masked because it could not be read.

    Attributes:
        id: The item's number in the corpus.
        key: Its key.
        reason: The error's message.
    """

    id: int
    key: str
    reason: str


@dataclass(slots=True)
class Meter:
    """What one worker measures during one job, before it is added to the `Stats`."""

    read_seconds: float = 0.0
    transform_seconds: float = 0.0
    packets_decoded: int = 0


# One lock for all, so that a `Stats` stays plain data that can be copied and pickled.
_LOCK = system.fork_safe_lock()


@dataclass
class Stats:
    """A loader's totals on this rank, since it was made.

    Attributes:
        batches: The batches delivered.
        samples: Their real samples.
        read_seconds: Time spent reading, summed over the workers, and including steps that are prefetched.
        decode_seconds: Time spent decoding, summed over the workers.
        transform_seconds: Time spent resizing, transforming and padding, summed over the workers.
        wait_seconds: The time for which your loop waited for batches.
        packets_decoded: The video packets that were decoded.
        failures: The items that were masked.
        nvdec_clips: The clips that NVDEC decoded.
        fallbacks: By reason, the clips that took a slower path than the device's own.
    """

    batches: int = 0
    samples: int = 0
    read_seconds: float = 0.0
    decode_seconds: float = 0.0
    transform_seconds: float = 0.0
    wait_seconds: float = 0.0
    packets_decoded: int = 0
    real_steps: int = 0
    padded_steps: int = 0
    failures: list[Failure] = field(default_factory=list)
    nvdec_clips: int = 0
    fallbacks: dict[str, int] = field(default_factory=dict)

    @property
    def padding_share(self) -> float:
        """The share of the time steps delivered, in the first stream that has any, that were padding."""
        return self.padded_steps / max(1, self.real_steps + self.padded_steps)

    def add_job(self, meter: Meter, seconds: float) -> None:
        with _LOCK:
            self.read_seconds += meter.read_seconds
            self.transform_seconds += meter.transform_seconds
            self.decode_seconds += max(0.0, seconds - meter.read_seconds - meter.transform_seconds)
            self.packets_decoded += meter.packets_decoded

    def add_nvdec_clip(self) -> None:
        with _LOCK:
            self.nvdec_clips += 1

    def add_fallback(self, reason: str) -> None:
        """Count a clip that took a slower path than the device's own."""
        with _LOCK:
            self.fallbacks[reason] = self.fallbacks.get(reason, 0) + 1
