"""A batch as a model sees it: tensors on its device, and only the rows that hold something."""

from dataclasses import fields
from typing import Any

import numpy as np
import torch
from torch.utils.dlpack import from_dlpack

from sampletables.pipeline.loader.batch import Batch


class TensorBatch(Batch):
    """Values, `masks` and `gaps` are tensors on `device`. The other attributes stay numpy's."""

    device: torch.device

    def mask(self, name: str) -> Any:
        return torch.from_numpy(super().mask(name)).to(self.device)


def real_rows(batch: Batch, device: torch.device) -> TensorBatch:
    """Failed and idle rows are left out: masking them afterwards would still let 0 / 0 reach a gradient."""
    rows = np.flatnonzero(batch.row_samples)

    def take(value: Any) -> Any:
        if len(rows) == len(batch.ids):
            return value
        if isinstance(value, dict):
            return {name: take(inner) for name, inner in value.items()}
        if isinstance(value, list):
            return [value[row] for row in rows]
        return value[rows] if isinstance(value, np.ndarray | torch.Tensor) else value

    real = TensorBatch(**{field.name: take(getattr(batch, field.name)) for field in fields(Batch)})
    real.device = device
    for name, value in batch.items() if len(rows) else ():
        if not isinstance(value, list | torch.Tensor):
            value = from_dlpack(value)
        real[name] = take(value if isinstance(value, list) else value.to(device))
    return real
