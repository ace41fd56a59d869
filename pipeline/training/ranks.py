"""The processes that work together, and what they exchange."""

import atexit
import os
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist

from sampletables.errors import DeviceError
from sampletables.pipeline.loading.loader import Loader
from sampletables.pipeline.loading.ranks import resolve_rank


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
        joined = dist.is_available() and dist.is_initialized()
        return cls(dist.get_rank(), dist.get_world_size()) if joined else cls()

    @classmethod
    def join(cls, device: torch.device) -> "Ranks":
        """Start the process group that torchrun's environment describes, unless the program has one."""
        if resolve_rank(None, None)[1] > 1 and not dist.is_initialized():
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

    def sum(self, values: list[float]) -> list[float]:
        """Each value, summed over the ranks in double precision."""
        if self.size == 1:
            return values
        device = "cuda" if dist.get_backend() == "nccl" else "cpu"
        totals = torch.tensor(values, dtype=torch.float64, device=device)
        dist.all_reduce(totals)
        return totals.tolist()

    def gather(self, value: Any) -> list[Any]:
        """Every rank's value, on every rank."""
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value)
        return values

    def share_buffers(self, model: torch.nn.Module) -> None:
        """Give every rank the first one's running statistics, which are those that a checkpoint keeps."""
        for buffer in model.buffers() if self.size > 1 else ():
            dist.broadcast(buffer, 0)


def _leave() -> None:
    if dist.is_initialized():
        dist.destroy_process_group()
