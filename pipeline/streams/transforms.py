"""A stream's transforms, applied to a whole item or to just the part that a step needs."""

import inspect
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sampletables.pipeline.settings import require_int
from sampletables.pipeline.streams.logmel import LogMel, MelBank
from sampletables.rows import Array, Ints


@dataclass(frozen=True)
class Context:
    """A transform that stacks each frame with its neighbours: (T, ...) to (T, left + 1 + right, ...).

    Past the item's ends, its edge frame repeats.

    Args:
        left: How many earlier frames.
        right: How many later frames.
    """

    left: int
    right: int

    def __post_init__(self) -> None:
        require_int("Context left", self.left, 0)
        require_int("Context right", self.right, 0)

    def __call__(self, frames: ArrayLike) -> NDArray[Any]:
        values = np.asarray(frames)
        return self.compute(values, 0, range(len(values)), len(values))

    def lengths(self, frames: Ints) -> Ints:
        return frames

    def needs(self, frames: range, total: int) -> range:
        """The frames that `frames` depend on, of an item with `total`."""
        return range(max(frames.start - self.left, 0), min(frames.stop + self.right, total))

    def compute(self, values: NDArray[Any], offset: int, frames: range, total: int) -> NDArray[Any]:
        """`frames` of an item, given its frames from `offset` on."""
        first, stop = frames.start - self.left, frames.stop + self.right
        if len(frames) == 1 and first >= 0 and stop <= total:
            stacked: NDArray[Any] = values[None, first - offset : stop - offset]
        else:
            neighbours = np.arange(first, first + len(frames))[:, None] + np.arange(
                self.left + 1 + self.right
            )
            stacked = values[np.maximum(np.minimum(neighbours, total - 1), 0) - offset]
        return stacked


Function = Callable[[Array, np.random.Generator], ArrayLike]
Transform = LogMel | Context | Function
Transforms = Transform | Sequence[Transform]


def as_tuple(transforms: Transforms) -> tuple[Transform, ...]:
    stages = tuple(transforms) if isinstance(transforms, Sequence) else (transforms,)
    for stage in stages:
        if not callable(stage) or isinstance(stage, type):
            raise ValueError(
                f"{stage!r} is not a transform; give LogMel(), Context(...) or function(array, rng)"
            )
        if not isinstance(stage, LogMel | Context) and not _takes_two_arguments(stage):
            raise ValueError(
                f"the transform {stage!r} must take (array, rng); wrap it, as in lambda array, rng: f(array)"
            )
    return stages


def _takes_two_arguments(function: Function) -> bool:
    if isinstance(function, np.ufunc):  # It would take the generator for its output.
        return False
    try:
        inspect.signature(getattr(function, "forward", function)).bind(None, None)
    except TypeError:
        return False
    except ValueError:  # Compiled functions may state no signature.
        pass
    return True


class Chain:
    """Time is the last axis of audio, and the first of everything else.

    `sample_rate` marks the input as audio; it is 0 if the items' rates differ.
    """

    def __init__(self, stream: str, transforms: Transforms = (), sample_rate: int | None = None) -> None:
        self._stream = stream
        self.stages: list[MelBank | Context | Function] = []
        self.time_axis = 0 if sample_rate is None else -1
        self._axes_before: list[int] = []
        for transform in as_tuple(transforms):
            self.stages.append(self._bind(transform, sample_rate))
            self._axes_before.append(self.time_axis)
            if isinstance(transform, LogMel):
                self.time_axis = 0
            else:
                self.time_axis = getattr(transform, "time_axis", self.time_axis)
        self._known = [stage for stage in self.stages if isinstance(stage, MelBank | Context)]
        #: Whether a user's function is among the stages, so that lengths are known only after it has run.
        self.opaque = len(self._known) < len(self.stages)
        self.mel = next((stage for stage in self.stages if isinstance(stage, MelBank)), None)
        self.last_context = self.stages[-1] if self.stages and isinstance(self.stages[-1], Context) else None

    def _bind(self, transform: Transform, sample_rate: int | None) -> MelBank | Context | Function:
        if isinstance(transform, LogMel):
            if self.time_axis == 0:
                raise ValueError(
                    f"stream {self._stream!r}: LogMel needs audio; use it once, in an Audio stream"
                )
            if not sample_rate:
                raise ValueError(
                    f"stream {self._stream!r}: LogMel needs one rate, and the items have several; "
                    "pass Audio(sample_rate=...)"
                )
            bank = transform.at_rate(sample_rate)
            if empty := int((~bank.filters.any(axis=0)).sum()):
                warnings.warn(
                    f"stream {self._stream!r}: at {sample_rate} Hz, {empty} of LogMel's {transform.n_mels} "
                    "bands hold no frequency bin and will be constant; lower n_mels, or raise n_fft",
                    stacklevel=2,
                )
            return bank
        if isinstance(transform, Context) and self.time_axis != 0:
            raise ValueError(
                f"stream {self._stream!r}: Context stacks frames, not audio; put LogMel before it"
            )
        return transform

    def lengths(self, raw: Ints) -> Ints:
        """The lengths that come out, if functions keep the lengths that they are given."""
        for stage in self._known:
            raw = stage.lengths(raw)
        return raw

    def empty(self, raw: Array) -> Array:
        """What a row of no length looks like. Functions are not troubled with one."""
        for stage in self._known:
            raw = stage.compute(raw, 0, range(0), 0)
        return raw

    def whole(
        self, array: Array, generator: Callable[[int], np.random.Generator], stop: int | None = None
    ) -> Array:
        """Apply the stages before `stop` to a whole item."""
        for number, stage in enumerate(self.stages[:stop]):
            if isinstance(stage, MelBank | Context):
                total = array.shape[-1 if isinstance(stage, MelBank) else 0]
                array = stage.compute(array, 0, range(int(stage.lengths(np.array(total)))), total)
            else:
                array = self._call(stage, array, generator(number), self._axes_before[number])
        return array

    def _call(self, function: Function, array: Array, rng: np.random.Generator, axis: int) -> Array:
        result = np.asarray(function(array, rng))
        if not result.ndim or result.dtype == object:
            raise TypeError(f"stream {self._stream!r}: the transform {function!r} must return an array")
        transposed = sorted(result.shape) == sorted(array.shape) and result.shape[axis] != array.shape[axis]
        if transposed and not hasattr(function, "time_axis"):
            raise ValueError(
                f"stream {self._stream!r}: the transform {function!r} turned {array.shape} into "
                f"{result.shape}, so lengths and masks would follow the wrong axis; "
                "set its attribute time_axis to the new one"
            )
        return result

    def needs(self, span: range, raw_total: int) -> list[tuple[range, int]]:
        """For `span` of the output: the range and total length of each stage's input, then of the output."""
        totals = [raw_total]
        for stage in self._known:
            totals.append(int(stage.lengths(np.array(totals[-1]))))
        spans = [span]
        for stage, total in zip(self._known[::-1], totals[-2::-1], strict=True):
            spans.append(stage.needs(spans[-1], total))
        return list(zip(spans[::-1], totals, strict=True))

    def part(self, array: Array, needs: list[tuple[range, int]]) -> Array:
        """Turn the first range of `needs` into the last. Only for a chain that is not opaque."""
        for stage, (given, total), (wanted, _) in zip(self._known, needs, needs[1:], strict=False):
            array = stage.compute(array, given.start, wanted, total)
        return array
