"""One model on several ranks: DDP, kept in step with a model whose layers are frozen, unfrozen or added."""

from collections.abc import Callable, Collection, Sequence
from contextlib import nullcontext
from functools import reduce

import torch
from torch.nn.parallel import DistributedDataParallel
from torch.nn.parameter import is_lazy

from sampletables.pipeline.training.forward import lazy_names
from sampletables.pipeline.training.ranks import Ranks

#: Runs one micro-batch, and gives its share of the step's loss.
Loss = Callable[[], torch.Tensor | float]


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

    def forward(self, loss: Loss) -> torch.Tensor:
        return loss() + 0 * self.anchor


class SharedModel:
    """Every rank must make the same calls. `optimized` gives the parameters that the optimisers have."""

    def __init__(
        self,
        model: torch.nn.Module,
        optimized: Callable[[], Collection[torch.Tensor]],
        device: torch.device,
        ranks: Ranks,
    ) -> None:
        ranks.require_backend(device)
        self._model, self._optimized, self._device, self._ranks = model, optimized, device, ranks
        # The parameters and their layout when DDP was last made, and those of them that it does not sum.
        self._parameters: list[torch.Tensor] = []
        self._layout: dict[str, str] | None = None
        self._left_out: list[torch.Tensor] = []
        if any(ranks.gather(lazy_names(model))):
            ranks.share(dict([*model.named_parameters(), *model.named_buffers()]))
        else:
            self.wrap()

    def is_outdated(self) -> bool:
        """Whether any rank's model has changed since `wrap`."""
        replaced = list(map(id, self._parameters)) != list(map(id, self._model.parameters()))
        [changed] = self._ranks.sum([replaced or self._layout != self._describe()])
        return changed > 0

    def wrap(self) -> None:
        """Copy the first rank's model to all. DDP sums only what is trainable at this moment."""
        layout = self._describe()
        _require_same(self._ranks.gather(layout))
        sparse = [
            layer.weight
            for layer in self._model.modules()
            if isinstance(layer, torch.nn.Embedding | torch.nn.EmbeddingBag)
            and layer.sparse
            and layer.weight.requires_grad
        ]
        # DDP fails where a rank has no gradient for a sparse weight, so it must take those for frozen.
        for weight in sparse:
            weight.requires_grad = False
        try:
            self._left_out = [p for p in self._model.parameters() if not p.requires_grad]
            # Looking for unused parameters also fixes DDP's buckets, and with them the order of its
            # additions, which would otherwise differ in the first step after a resume.
            anchored = _Anchored(self._model, self._device)
            self._ddp = DistributedDataParallel(anchored, find_unused_parameters=True)
        finally:
            for weight in sparse:
                weight.requires_grad = True
        self._parameters, self._layout = list(self._model.parameters()), layout

    def backward(self, losses: Sequence[Loss], backward: Callable[[torch.Tensor], None]) -> None:
        """Call `backward` on each of `losses`, and sum the gradients over the ranks."""
        for number, loss in enumerate(losses or [float], 1):
            with self._ddp.no_sync() if number < len(losses) else nullcontext():
                # DDP takes the mean over ranks.
                backward(self._ddp(loss) * self._ranks.size)
        if self._left_out:
            self._sum_left_out()

    def _sum_left_out(self) -> None:
        """These are sparse gradients, and those of a layer that the forward pass itself has just unfrozen."""
        own = [None if p.grad is None else (p.grad / self._ranks.size).cpu() for p in self._left_out]
        own = [g.coalesce() if g is not None and g.is_sparse else g for g in own]
        for parameter, *of_ranks in zip(self._left_out, *self._ranks.gather(own), strict=True):
            # torch adds a sparse tensor to a dense one, but not the other way round.
            if found := sorted((g for g in of_ranks if g is not None), key=lambda g: g.is_sparse):
                total = reduce(torch.add, found)
                parameter.grad = (total.coalesce() if total.is_sparse else total).to(parameter.device)

    def _describe(self) -> dict[str, str]:
        optimized, layout = set(self._optimized()), {}
        for name, parameter in self._model.named_parameters():
            shape = "lazy" if is_lazy(parameter) else tuple(parameter.shape)
            use = "trainable" if parameter.requires_grad else "frozen"
            owner = "an optimiser" if parameter in optimized else "no optimiser"
            layout[name] = f"{use} ({parameter.dtype}, {shape}, in {owner})"
        return layout


def _require_same(layouts: list[dict[str, str]]) -> None:
    first = layouts[0]
    for rank, layout in enumerate(layouts):
        for name in first | layout:
            if first.get(name) != layout.get(name):
                raise ValueError(
                    f"the parameter {name!r} is {first.get(name, 'absent')} on rank 0, but "
                    f"{layout.get(name, 'absent')} on rank {rank}, so their models would drift apart; "
                    "freeze, unfreeze or add it on every rank, between the same two steps"
                )
