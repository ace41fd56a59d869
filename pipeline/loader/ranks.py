"""Which share of the work falls to this process."""

import os
import sys
from dataclasses import dataclass, replace

from sampletables.pipeline.settings import require_int

#: A rank and a world size, either of which may be unknown.
_Pair = tuple[int | None, int | None]
_LAUNCHERS = (("RANK", "WORLD_SIZE"), ("SLURM_PROCID", "SLURM_NTASKS"))


@dataclass(frozen=True)
class Share:
    """The `rank` and `world_size` that a user gave. The rest is found each time it is needed.

    It cannot be settled once, because a framework starts its process group after the loader is made.
    """

    rank: int | None = None
    world_size: int | None = None
    #: The world of several processes in which the loader was made or pickled. A spawned worker has no other.
    remembered: _Pair | None = None

    def remembering(self) -> "Share":
        """This share, with what is known of the world now. Impossible values are refused."""
        rank, world_size = self.so_far()
        return replace(self, remembered=(rank, world_size)) if rank is not None and world_size > 1 else self

    def so_far(self) -> tuple[int | None, int]:
        """The rank is None in a world of several processes that has not yet said which this one is."""
        rank, world_size = self.rank, self.world_size
        known = process_group() or self.remembered
        if world_size is None:
            world_size = known[1] if known else _from_environment("WORLD_SIZE", "world_size")
        if world_size is None:
            world_size = 1
        require_int("world_size", world_size)
        if rank is None and world_size == 1:
            rank = 0
        if rank is None:
            rank = known[0] if known else _from_environment("RANK", "rank")
        if rank is None:
            return None, int(world_size)
        require_rank(rank, world_size)
        return int(rank), int(world_size)

    def resolve(self) -> tuple[int, int]:
        rank, world_size = self.so_far()
        if rank is None:
            raise ValueError(
                f"this process is one of {world_size}, but its rank is unknown: RANK is not set, and "
                "torch.distributed is not running; read batches only once the process group has started, "
                "set RANK, or pass rank=, or world_size=1 to read everything here"
            )
        return rank, world_size


def require_rank(rank: int, world_size: int) -> None:
    require_int("world_size", world_size)
    require_int("rank", rank, 0)
    if rank >= world_size:
        raise ValueError(f"rank={rank} is impossible with world_size={world_size}; ranks count from 0")


def launched_as() -> tuple[int, int]:
    """What a job's `rank="auto"` means. A loader never asks Slurm, whose tasks need not train together."""
    for names in _LAUNCHERS:
        rank, world_size = (os.environ.get(name, "") for name in names)
        if rank.isdecimal() and world_size.isdecimal():
            return int(rank), int(world_size)
    raise ValueError(
        'the rank is "auto", but the environment has neither RANK and WORLD_SIZE nor SLURM_PROCID and '
        "SLURM_NTASKS; start the job with torchrun or srun, or give the rank and the world size"
    )


def torch_worker() -> tuple[int, int] | None:
    """This process's (number, count) among the workers of a torch `DataLoader`, if it is one."""
    data = sys.modules.get("torch.utils.data")
    info = data.get_worker_info() if data else None
    return None if info is None else (info.id, info.num_workers)


def process_group() -> tuple[int, int] | None:
    """The (rank, world size) of torch.distributed, if that is running."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return None


def _from_environment(name: str, argument: str) -> int | None:
    if not (text := os.environ.get(name)):
        return None
    if not text.strip().isdecimal():
        raise ValueError(f"the environment's {name}={text!r} is not a number; unset it, or pass {argument}=")
    return int(text)
