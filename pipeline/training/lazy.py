"""Lazy layers, whose tensors are made at their first call, and must then be the same on every rank."""

from collections import ChainMap
from typing import Any

import torch
from torch.nn.parameter import is_lazy

from sampletables.pipeline.loader.batch import Batch
from sampletables.pipeline.training.forward import Forward
from sampletables.pipeline.training.ranks import Ranks


def lazy_names(model: torch.nn.Module) -> list[str]:
    """The tensors that this rank has yet to make."""
    return [name for name, tensor in _tensors(model).items() if is_lazy(tensor)]


def make_lazy_layers(forward: Forward, batch: Batch, ranks: Ranks) -> list[str]:
    """Make the tensors that any rank's rows reach, and name those that are left. Every rank must call this.

    Left alone, each rank would draw its own weights, and a rank with no rows would have none.
    """
    model = forward.model
    wanted = {name for names in ranks.gather(lazy_names(model)) for name in names}
    if not wanted:
        return []
    with forward.evaluating():
        for part in forward.micro_batches(batch):
            if lazy_names(model):
                forward.run(part, forward.new_state())
        tensors = _tensors(model)
        made = {name: tensors[name].detach().cpu() for name in wanted if not is_lazy(tensors[name])}
        # Of the ranks that have a tensor, the first one's is taken.
        for name, value in ChainMap(*ranks.gather(made)).items():
            if is_lazy(tensors[name]):
                tensors[name].materialize(value.shape)
            tensors[name].copy_(value)
    return lazy_names(model)


def _tensors(model: torch.nn.Module) -> dict[str, Any]:
    return dict([*model.named_parameters(), *model.named_buffers()])
