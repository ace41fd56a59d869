"""`TorchBatch`: a batch of tensors that keeps its ids, lengths and masks however a framework moves it."""

import copy
from collections.abc import Callable
from dataclasses import fields
from typing import Any

import numpy as np
import torch
from torch.utils.dlpack import from_dlpack

from sampletables.pipeline.loader.batch import Batch


class _Name(str):
    """A stream's name that carries its batch's attributes.

    Hugging Face's `Trainer`, DDP and Lightning's precision plugins all move a dict by building
    `type(batch)({name: moved(value)})`, so the names are the only things that they hand back.
    """

    attributes: dict[str, Any]


class _Hidden:
    def __get__(self, instance: object, owner: type) -> Any:
        raise AttributeError


class TorchBatch(Batch):
    """Values, `masks` and `gaps` are tensors on one device. `ids`, `lengths` and the like stay on the CPU."""

    # Lightning would convert only the fields of a dataclass, and leave the values as they are.
    __dataclass_fields__ = _Hidden()

    def __new__(cls, values: Any = None) -> Any:
        """Values that are no longer one for each row, as after a gather, make a plain dict."""
        if values is None:  # Copying and unpickling fill it in afterwards.
            return dict.__new__(cls)
        values = dict(values)
        name = next((name for name in values if isinstance(name, _Name)), None)
        if name is None or not isinstance(value := values[name], torch.Tensor | np.ndarray | list):
            return values
        rows = (len(value),) if isinstance(value, list) else value.shape[:1]
        if rows != name.attributes["ids"].shape:
            return values
        return cls.of(values, name.attributes)

    def __init__(self, values: Any = None) -> None:
        """`__new__` has done it all."""

    @classmethod
    def of(cls, values: dict[str, Any], attributes: dict[str, Any]) -> "TorchBatch":
        batch = dict.__new__(cls)
        vars(batch).update(attributes)
        for text, value in values.items():
            name = _Name(text)
            name.attributes = attributes
            batch[name] = value
        return batch

    def to(self, device: str | torch.device, non_blocking: bool = False) -> "TorchBatch":
        moved: TorchBatch = move(self, device, non_blocking)
        return moved

    def pin_memory(self) -> "TorchBatch":
        pinned: TorchBatch = pin(self)
        return pinned

    def mask(self, name: str) -> Any:
        value, axis, lengths = self[name], self.time_axes[name], torch.as_tensor(self.lengths[name])
        tensors = (found for found in (value, *self.values()) if isinstance(found, torch.Tensor))
        lengths = lengths.to(next(tensors, lengths).device)
        if axis is None:
            return lengths > 0
        return torch.arange(value.shape[axis], device=lengths.device) < lengths[:, None]

    def rows(self, start: int, stop: int) -> "TorchBatch":
        part = super().rows(start, stop)
        return self.of(part, dict(vars(part)))


def as_tensors(batch: Batch) -> TorchBatch:
    """The same memory, as tensors. Text stays a list."""
    attributes = {field.name: map_leaves(_as_tensor, getattr(batch, field.name)) for field in fields(Batch)}
    return TorchBatch.of({name: _as_tensor(value) for name, value in batch.items()}, attributes)


def _as_tensor(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return torch.from_numpy(value)
    return from_dlpack(value) if hasattr(value, "__dlpack__") else value


def move(batch: Any, device: str | torch.device, non_blocking: bool = False) -> Any:
    return _map_tensors(lambda tensor: tensor.to(device, non_blocking=non_blocking), batch)


def pin(batch: Any) -> Any:
    return _map_tensors(lambda tensor: tensor.pin_memory() if tensor.is_cpu else tensor, batch)


def _map_tensors(function: Callable[[torch.Tensor], torch.Tensor], batch: Any) -> Any:
    return map_leaves(lambda value: function(value) if isinstance(value, torch.Tensor) else value, batch)


def map_leaves(function: Callable[..., Any], first: Any, *others: Any) -> Any:
    """`first`, with each leaf replaced by `function` of it and of the leaves in its place in `others`."""
    if isinstance(first, dict):
        result = copy.copy(first)  # Keeps the type, and the module versions that a state dict carries.
        for key, value in first.items():
            result[key] = map_leaves(function, value, *(other[key] for other in others))
        return result
    if isinstance(first, tuple | list):
        values = [map_leaves(function, *group) for group in zip(first, *others, strict=True)]
        return getattr(first, "_make", type(first))(values)
    return function(first, *others)
