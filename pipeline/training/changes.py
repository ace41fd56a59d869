"""What a run changes between its steps that no `state_dict` holds: frozen layers and parameter groups.

A resumed run does not repeat the callback that made such a change, so the checkpoint has to.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch.optim import Optimizer


class Changes:
    """What the program set up before the first step is no change, and stays the program's to choose."""

    def __init__(self, model: torch.nn.Module, optimizers: Sequence[Optimizer]) -> None:
        self._model, self._optimizers = model, optimizers
        self._first: dict[str, list[str]] | None = None
        self._changed: set[str] = set()
        self._first_groups = [0 for _ in optimizers]

    def switches(self) -> dict[str, list[str]]:
        """The names of the frozen parameters, and of the layers that stay in eval mode during a step."""
        # A step puts the whole of a model that is in eval mode back into training mode.
        layers = self._model.named_modules() if self._model.training else ()
        return {
            "frozen": [name for name, p in self._model.named_parameters() if not p.requires_grad],
            "eval": [name for name, layer in layers if not layer.training],
        }

    def set_switches(self, switches: Mapping[str, Sequence[str]]) -> None:
        if "frozen" in switches:
            frozen = set(switches["frozen"])
            for name, parameter in self._model.named_parameters():
                parameter.requires_grad = name not in frozen
        if "eval" in switches and switches["eval"] != self.switches()["eval"]:
            self._model.train()
            in_eval = set(switches["eval"])
            for name, layer in self._model.named_modules():
                layer.training = name not in in_eval

    def notice(self) -> None:
        """Call this at each step."""
        now = self.switches()
        if self._first is None:
            self._first = now
            self._first_groups = [len(optimizer.param_groups) for optimizer in self._optimizers]
        self._changed |= {kind for kind in now if now[kind] != self._first[kind]}

    def state(self) -> dict[str, Any]:
        if self._first is None:
            return {}
        self.notice()
        names: dict[torch.Tensor, str] = {p: name for name, p in self._model.named_parameters()}
        groups = [
            {
                number: [names.get(parameter) for parameter in group["params"]]
                for number, group in enumerate(optimizer.param_groups[first:], first)
            }
            for optimizer, first in zip(self._optimizers, self._first_groups, strict=True)
        ]
        switches = {kind: value for kind, value in self.switches().items() if kind in self._changed}
        return {"switches": switches, "groups": groups}

    @contextmanager
    def repeating(self, state: Mapping[str, Any]) -> Iterator[None]:
        """Make the changes of `state` around the loading of its checkpoint, or none if that is refused."""
        counts = [len(optimizer.param_groups) for optimizer in self._optimizers]
        # The loading itself refuses a run with another number of optimisers.
        added = state.get("groups") or [{} for _ in self._optimizers]
        try:
            for optimizer, groups in zip(self._optimizers, added, strict=False):
                self._add_groups(optimizer, groups)
            yield
        except BaseException:
            for optimizer, count in zip(self._optimizers, counts, strict=True):
                del optimizer.param_groups[count:]
            raise
        self.set_switches(state.get("switches", {}))
        self._first, self._changed = self.switches(), set(state.get("switches", {}))
        self._first_groups = [min(groups, default=n) for groups, n in zip(added, counts, strict=True)]

    def _add_groups(self, optimizer: Optimizer, groups: Mapping[int, list[str]]) -> None:
        """A group that cannot be added is left out, for the loading to refuse by name."""
        for number, names in groups.items():
            taken = {parameter for group in optimizer.param_groups for parameter in group["params"]}
            free = {name: p for name, p in self._model.named_parameters() if p not in taken}
            if number == len(optimizer.param_groups) and all(name in free for name in names):
                # torch wants names in all of an optimiser's groups or in none.
                named = "param_names" in optimizer.param_groups[0]
                optimizer.add_param_group({"params": [(n, free[n]) if named else free[n] for n in names]})
