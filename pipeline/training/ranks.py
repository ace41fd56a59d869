"""The processes that work together, and what they exchange."""

import atexit
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch.nn.parameter import is_lazy

from sampletables.errors import DeviceError
from sampletables.pipeline.loader.loader import Loader
from sampletables.pipeline.loader.ranks import Share, process_group


def place(model: torch.nn.Module, device: str | torch.device | None) -> torch.device:
    """Move `model` to `device`, if one is given, and say where it is. "cuda" is this process's own GPU."""
    if device is not None:
        device = torch.device(device)
        if device.type == "cuda" and not torch.cuda.is_available():
            raise DeviceError(f"device='{device}' cannot be used: torch {torch.__version__} sees no GPU")
        if device.type == "cuda" and device.index is None and os.environ.get("LOCAL_RANK"):
            device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
        model.to(device)
    device = next((tensor.device for tensor in [*model.parameters(), *model.buffers()]), device)
    if device is not None and device.type == "cuda" and device.index is not None:
        torch.cuda.set_device(device)
    return device or torch.device("cpu")


@dataclass(frozen=True)
class Ranks:
    """With a `size` of 1, nothing is exchanged."""

    rank: int = 0
    size: int = 1

    @classmethod
    def current(cls) -> "Ranks":
        return cls(*process_group() or ())

    @classmethod
    def join(cls, device: torch.device) -> "Ranks":
        """Start the process group that torchrun's environment describes, unless the program has one."""
        if Share().resolve()[1] > 1 and not dist.is_initialized():
            # NCCL refuses two ranks on one GPU.
            local_size = int(os.environ.get("LOCAL_WORLD_SIZE") or 1)
            own_gpu = device.type == "cuda" and local_size <= torch.cuda.device_count()
            dist.init_process_group("nccl" if own_gpu else "gloo")
            atexit.register(_leave)
        return cls.current()

    def require_share(self, loader: Loader) -> None:
        if (loader.rank, loader.world_size) != (self.rank, self.size):
            raise ValueError(
                f"the loader reads as rank {loader.rank} of {loader.world_size}, but this process is rank "
                f"{self.rank} of {self.size}, so items would be missed or repeated; start with torchrun, or "
                f"pass the loader rank={self.rank}, world_size={self.size}"
            )

    def require_backend(self, device: torch.device) -> None:
        if device.type not in _device_types():
            raise DeviceError(
                f"the model is on {device}, but the process group has only {dist.get_backend_config()}; "
                'move the model with device=, or call init_process_group("gloo") to train on the CPU'
            )

    def sum(self, values: list[float]) -> list[float]:
        """Each value, summed over the ranks in double precision."""
        if self.size == 1:
            return values
        totals = torch.tensor(values, dtype=torch.float64, device=_carrier("cpu"))
        dist.all_reduce(totals)
        return totals.tolist()

    def gather(self, value: Any) -> list[Any]:
        """Every rank's value, on every rank."""
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value)
        return values

    def share(self, tensors: Mapping[str, torch.Tensor]) -> None:
        """Give every rank the first one's values, apart from those that some rank's lazy layer lacks."""
        if self.size == 1:
            return
        lacking = self.gather([name for name, tensor in tensors.items() if is_lazy(tensor)])
        for name, tensor in tensors.items():
            if not any(name in names for names in lacking):
                carried = tensor.detach().to(_carrier(tensor.device.type)).contiguous()
                dist.broadcast(carried, 0)
                if carried.data_ptr() != tensor.data_ptr():
                    tensor.detach().copy_(carried)


def _device_types() -> list[str]:
    """Those that the group has a backend for. On a GPU machine, a plain group has none for the CPU."""
    return [pair.partition(":")[0] for pair in dist.get_backend_config().split(",")]


def _carrier(preferred: str) -> str:
    """The type of device on which the group can exchange a tensor."""
    types = _device_types()
    return preferred if preferred in types else types[0]


def _leave() -> None:
    if dist.is_initialized():
        dist.destroy_process_group()
