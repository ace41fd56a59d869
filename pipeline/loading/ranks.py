"""Which share of the work falls to this process."""

import os
import sys

from sampletables.pipeline.settings import require_int


def resolve_rank(rank: int | None, world_size: int | None) -> tuple[int, int]:
    """What is not given comes from torchrun's environment."""
    if world_size is None:
        world_size = _from_environment("WORLD_SIZE", 1)
    require_int("world_size", world_size)
    if rank is None:
        rank = _from_environment("RANK", 0) if world_size > 1 else 0
    require_int("rank", rank, 0)
    if rank >= world_size:
        raise ValueError(f"rank={rank} is impossible with world_size={world_size}; ranks count from 0")
    return int(rank), int(world_size)


def torch_worker() -> tuple[int, int] | None:
    """This process's (number, count) among the workers of a torch `DataLoader`, if it is one."""
    data = sys.modules.get("torch.utils.data")
    info = data.get_worker_info() if data else None
    return None if info is None else (info.id, info.num_workers)


def _from_environment(name: str, default: int) -> int:
    text = os.environ.get(name) or str(default)
    if not text.strip().isdecimal():
        raise ValueError(
            f"the environment's {name}={text!r} is not a number; unset it, or pass {name.lower()}="
        )
    return int(text)
