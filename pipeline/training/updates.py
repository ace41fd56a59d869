"""From a rank's share of the loss to one update: summing gradients over ranks, clipping and stepping."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer

from sampletables.pipeline.settings import require_positive
from sampletables.pipeline.training.ranks import Ranks


class _Anchored(torch.nn.Module):
    """What DDP wraps, so that a rank with no rows can join the reduction without running the model.

    DDP reduces only if the backward pass reaches some parameter: `anchor` is always reached, and the rest
    then count as zeros. `spare` never is, or DDP would advise against looking for unused parameters.
    """

    def __init__(self, model: torch.nn.Module, device: torch.device) -> None:
        super().__init__()
        self.model = model
        self.anchor = torch.nn.Parameter(torch.zeros((), device=device))
        self.spare = torch.nn.Parameter(torch.zeros((), device=device))

    def forward(self, loss: Callable[[], torch.Tensor | float]) -> torch.Tensor:
        return loss() + 0 * self.anchor


class Updates:
    def __init__(
        self,
        model: torch.nn.Module,
        optimizers: Sequence[Optimizer],
        device: torch.device,
        ranks: Ranks,
        clip_norm: float | None,
        *,
        scaled: bool,
    ) -> None:
        if clip_norm is not None:
            require_positive("clip_norm", clip_norm)
        self._model, self._optimizers, self._ranks, self._clip_norm = model, optimizers, ranks, clip_norm
        parameters, own = self._parameters(), set(model.parameters())
        if len(set(parameters)) < len(parameters):
            raise ValueError("two optimisers update the same parameter; give each a part of the model")
        if not own.issuperset(parameters):
            raise ValueError(
                "an optimiser has parameters that are not the model's, which no rank would share and no "
                "checkpoint would keep; put them in the model"
            )
        self.scaler = torch.amp.GradScaler(device.type, enabled=scaled)
        # Looking for unused parameters also fixes DDP's buckets, and with them the order of its additions,
        # which would otherwise differ in the first step after a resume.
        self._shared = (
            DistributedDataParallel(_Anchored(model, device), find_unused_parameters=True)
            if ranks.size > 1
            else None
        )

    def backward(self, losses: Sequence[Callable[[], torch.Tensor | float]]) -> None:
        """Set the gradients to those of the sum of `losses` over all ranks."""
        self._model.zero_grad()
        shared = self._shared
        for number, loss in enumerate(losses or [float], 1):
            with shared.no_sync() if shared and number < len(losses) else nullcontext():
                # DDP takes the mean over ranks.
                value: Any = shared(loss) * self._ranks.size if shared else loss()
                self.scaler.scale(value).backward()

    def gradient_norm(self) -> torch.Tensor:
        """Before clipping. Call it once after each `backward`."""
        for optimizer in self._optimizers:
            self.scaler.unscale_(optimizer)
        gradients = [parameter.grad for parameter in self._parameters() if parameter.grad is not None]
        return torch.nn.utils.get_total_norm([g.coalesce().values() if g.is_sparse else g for g in gradients])

    def apply(self, norm: torch.Tensor) -> bool:
        """Step all the optimisers, or none if float16 overflowed, and say which."""
        if finite := bool(norm.isfinite()):
            if self._clip_norm is not None:
                torch.nn.utils.clip_grads_with_norm_(self._parameters(), self._clip_norm, norm)
            for optimizer in self._optimizers:
                optimizer.step()
        self.scaler.update()
        return finite

    def _parameters(self) -> list[torch.Tensor]:
        return [
            p for optimizer in self._optimizers for group in optimizer.param_groups for p in group["params"]
        ]
