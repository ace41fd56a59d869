"""`Video`: which frames of an item are wanted, and how they should look."""

import numbers
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal

import numpy as np
from numpy.typing import DTypeLike

from sampletables.pipeline.settings import require_choice, require_int, require_positive
from sampletables.pipeline.streams.bound import POSITIONS, Missing, Position
from sampletables.pipeline.streams.chain import Transforms, as_tuple


@dataclass(frozen=True)
class Video:
    """Clips as (B, T, C, H, W) RGB. Without `frames`, a clip runs through its whole item.

    Frames are taken every `stride`, or at `rate` a second, or with `spread` evenly from the item's first to
    its last. `short` says what fills a clip that its item is too short for; lengths count only real frames.
    A frame is resized to `size` or to `short_side`, cropped to `crop`, and mirrored with probability `flip`,
    alike across the clip. Floats are `(rgb / 255 - mean) / std`. Streams with the same `view` make the same
    random choices.
    """

    frames: int | None = None
    _: KW_ONLY
    stride: int = 1
    rate: float | None = None
    spread: bool = False
    position: Position = "random"
    short: Literal["repeat", "loop", "pad", "error"] = "repeat"
    size: tuple[int, int] | None = None
    short_side: int | None = None
    crop: tuple[int, int] | None = None
    crop_position: Position | None = None
    flip: float = 0.0
    dtype: DTypeLike | None = None
    mean: float | Sequence[float] | None = None
    std: float | Sequence[float] | None = None
    transforms: Transforms = ()
    missing: Missing = "error"
    source: str | None = None
    view: int = 0

    def __post_init__(self) -> None:
        normalised = self.mean is not None or self.std is not None
        settled = {
            "size": _pair("size", self.size),
            "crop": _pair("crop", self.crop),
            "flip": _probability(self.flip),
            "dtype": _dtype_name(self.dtype, normalised),
            "mean": _triple("mean", self.mean),
            "std": _triple("std", self.std),
            "transforms": as_tuple(self.transforms),
        }
        for name, value in settled.items():
            object.__setattr__(self, name, value)
        self._check_timing()
        self._check_look(normalised)

    def _check_timing(self) -> None:
        if self.frames is not None:
            require_int("Video frames", self.frames)
        if self.rate is not None:
            require_positive("Video rate", self.rate)
        require_int("Video stride", self.stride)
        require_int("Video view", self.view, 0)
        require_choice("Video position", self.position, POSITIONS)
        require_choice("Video short", self.short, ("repeat", "loop", "pad", "error"))
        require_choice("Video missing", self.missing, ("error", "empty"))
        if (self.stride != 1) + (self.rate is not None) + bool(self.spread) > 1:
            raise ValueError("Video takes frames by stride=, by rate= or with spread=True; give only one")
        if self.spread and self.frames is None:
            raise ValueError("Video spread=True needs to know how many frames to spread; give frames=")

    def _check_look(self, normalised: bool) -> None:
        if self.short_side is not None:
            require_int("Video short_side", self.short_side)
        if self.size and self.short_side:
            raise ValueError("Video resizes to size= or to short_side=; give one, and crop= to fix the shape")
        require_choice("Video crop_position", self.crop_position or "random", POSITIONS)
        require_choice("Video dtype", self.dtype or "uint8", ("uint8", "float16", "float32"))
        if normalised and self.dtype == "uint8":
            raise ValueError('Video mean= and std= need floats; pass dtype="float32"')
        if self.std is not None and not np.all(np.asarray(self.std) > 0):
            raise ValueError(f"Video std={self.std!r} is impossible; every value must be positive")


def _probability(flip: object) -> float:
    if flip is True:
        return 0.5
    if not isinstance(flip, numbers.Real) or not 0 <= float(flip) <= 1:
        raise ValueError(f"Video flip={flip!r} is impossible; give a probability, or True for a half")
    return float(flip)


def _dtype_name(dtype: DTypeLike | None, normalised: bool) -> str | None:
    if dtype is None:
        return "float32" if normalised else None
    try:
        return np.dtype(dtype).name
    except TypeError:
        return str(dtype).removeprefix("torch.")


def _pair(name: str, value: object) -> tuple[int, int] | None:
    if value is None:
        return None
    sides = np.ravel(np.asarray(value)).tolist() * (1 if np.ndim(np.asarray(value)) else 2)
    if len(sides) != 2:
        raise ValueError(f"Video {name}={value!r} is impossible; give (height, width)")
    for side in sides:
        require_int(f"Video {name}", side)
    return int(sides[0]), int(sides[1])


def _triple(name: str, value: float | Sequence[float] | None) -> tuple[float, ...] | None:
    if value is None:
        return None
    values = np.ravel(np.asarray(value, np.float64))
    if len(values) not in (1, 3) or not np.isfinite(values).all():
        raise ValueError(f"Video {name}={value!r} is impossible; give one number, or one each for R, G and B")
    return tuple(np.broadcast_to(values, 3).tolist())
