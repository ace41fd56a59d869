"""Running a model and its measures on a batch, as training and evaluation both do."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal

import torch

from sampletables.pipeline.loader.batch import Batch
from sampletables.pipeline.settings import require_choice, require_int
from sampletables.pipeline.training.measures import LOSS, Measure, Totals, count, row_sums
from sampletables.pipeline.training.recurrent import RecurrentState
from sampletables.pipeline.training.tensors import TensorBatch, real_rows

Precision = Literal["float32", "bfloat16", "float16"]


@dataclass(frozen=True, kw_only=True)
class Forward:
    model: torch.nn.Module
    measures: dict[str, Measure]
    call: Callable[..., Any] | None
    initial_state: Callable[[int], Any] | None
    state_axis: int
    micro_batch_rows: int | None
    precision: Precision
    device: torch.device

    def __post_init__(self) -> None:
        require_choice("precision", self.precision, ("float32", "bfloat16", "float16"))
        if self.micro_batch_rows is not None:
            require_int("micro_batch_rows", self.micro_batch_rows)

    def new_state(self) -> RecurrentState | None:
        return RecurrentState(self.initial_state, axis=self.state_axis) if self.initial_state else None

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """In eval mode and without gradients. Afterwards each layer has its own mode again."""
        modes = {module: module.training for module in self.model.modules()}
        self.model.eval()
        try:
            with torch.no_grad():
                yield
        finally:
            for module, training in modes.items():
                module.training = training

    def counted(self, batch: Batch) -> Totals:
        """This rank's counts, with sums of zero."""
        counts = {name: count(measure, batch) for name, measure in self.measures.items()}
        return Totals(dict.fromkeys(counts, 0.0), counts, batch.num_samples, int(batch.failed.sum()))

    def micro_batches(self, batch: Batch) -> Iterator[TensorBatch]:
        """Each has at least one row."""
        rows = self.micro_batch_rows or len(batch.ids) or 1
        for first in range(0, len(batch.ids), rows):
            if (part := batch.rows(first, first + rows)).num_samples:
                yield real_rows(part, self.device)

    def run(self, batch: TensorBatch, state: RecurrentState | None) -> tuple[Any, dict[str, torch.Tensor]]:
        """The model's output, and by measure the sum for each row. Only the loss's has gradients."""
        dtype, sums = getattr(torch, self.precision), {}
        with torch.autocast(self.device.type, dtype, enabled=dtype != torch.float32):
            arguments = (batch, state.get(batch)) if state else (batch,)
            output = self.call(self.model, *arguments) if self.call else self.model(*arguments)
            if state:
                if not isinstance(output, tuple) or len(output) != 2:
                    raise TypeError("with initial_state=, the model must return (output, new state)")
                output, new_state = output
                state.put(batch, new_state)
            for name, measure in self.measures.items():
                with torch.set_grad_enabled(name == LOSS and torch.is_grad_enabled()):
                    sums[name] = row_sums(name, measure, output, batch)
        return output, sums


def add_sums(totals: Totals, sums: dict[str, torch.Tensor]) -> None:
    for name, rows in sums.items():
        totals.sums[name] += float(rows.detach().cpu().sum(dtype=torch.float64))
