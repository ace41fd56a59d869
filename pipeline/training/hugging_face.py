"""`HuggingFaceMixin`: lets a `transformers.Trainer` take loaders where it takes datasets."""

from collections.abc import Iterator
from typing import Any

import torch

from sampletables.pipeline.loader.loader import Loader
from sampletables.pipeline.loader.torch_batch import map_leaves
from sampletables.pipeline.loader.torch_loader import TorchLoader


class HuggingFaceMixin:
    """Lets Hugging Face's `Trainer` take loaders, as in `class MyTrainer(HuggingFaceMixin, Trainer)`.

    `train_dataset`, `eval_dataset` and the arguments of `evaluate` and `predict` may then be a `Loader` or
    its `torch()`. The loader does the batching, so the trainer's batch sizes and collator are not used.
    """

    train_dataset: Any
    eval_dataset: Any
    accelerator: Any
    gather_function: Any
    _evaluation: "_Evaluation | None" = None

    def get_train_dataloader(self) -> Any:
        if (batches := _torch_loader(self.train_dataset)) is None:
            return self._trainer.get_train_dataloader()
        return _Training(*batches.arguments)

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        chosen = self.eval_dataset if eval_dataset is None else eval_dataset
        batches = _torch_loader(self.eval_dataset[chosen] if isinstance(chosen, str) else chosen)
        if batches is None:
            return self._trainer.get_eval_dataloader(eval_dataset)
        return _Evaluation(batches, self.accelerator)

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        if (batches := _torch_loader(test_dataset)) is None:
            return self._trainer.get_test_dataloader(test_dataset)
        return _Evaluation(batches, self.accelerator)

    def evaluation_loop(self, dataloader: Any, *arguments: Any, **options: Any) -> Any:
        usual = self.gather_function
        if isinstance(dataloader, _Evaluation):
            self._evaluation, self.gather_function = dataloader, dataloader.gather
        try:
            return self._trainer.evaluation_loop(dataloader, *arguments, **options)
        finally:
            self._evaluation, self.gather_function = None, usual

    def prediction_step(self, *arguments: Any, **options: Any) -> Any:
        """A step's loss is given once for each row, so that a short step weighs less in the mean."""
        loss, logits, labels = self._trainer.prediction_step(*arguments, **options)
        if self._evaluation is not None and loss is not None:
            loss = loss.expand(len(self._evaluation.real))
        return loss, logits, labels

    @property
    def _trainer(self) -> Any:
        """The class that this is mixed into."""
        return super()


def _torch_loader(dataset: object) -> TorchLoader | None:
    if isinstance(dataset, Loader):
        return dataset.torch()
    return dataset if isinstance(dataset, TorchLoader) else None


class _Training(TorchLoader):
    """The trainer counts an epoch's steps once, so an epoch of another length is refused."""

    def set_epoch(self, epoch: int) -> None:
        self.sampler.set_epoch(epoch)


class _Evaluation:
    """One pass over the loader's current epoch, which it stays in, so that evaluations can be compared.

    The trainer needs every rank to run the model and to gather as many rows. A rank without any reads the
    first rank's, and `gather` leaves out what is not `real`.
    """

    def __init__(self, batches: TorchLoader, accelerator: Any) -> None:
        self._batches, self._accelerator = batches, accelerator
        self.dataset = batches.dataset
        #: Which rows of the batch delivered last count.
        self.real = torch.zeros(0, dtype=torch.bool)

    def __len__(self) -> int:
        return len(self._batches)

    def __iter__(self) -> Iterator[Any]:
        loader = self._batches.loader
        start = {**loader.state_dict(), "step": 0}
        loader.load_state_dict(start)
        try:
            with self._batches.known_to_accelerate():
                for batch in loader:
                    self.real = torch.from_numpy(batch.row_samples > 0)
                    if not len(batch.ids):
                        batch = loader._read_step(batch.step, rank=0)
                        self.real = torch.zeros(len(batch.ids), dtype=torch.bool)
                    yield self._batches.convert(batch)
        finally:
            loader.load_state_dict(start)

    def gather(self, values: Any) -> Any:
        """The real rows of every rank, in the order of the plan."""
        real = self._over_ranks(self.real.to(self._accelerator.device, torch.int32)).bool()
        return map_leaves(lambda value: self._over_ranks(value[: len(self.real)])[real], values)

    def _over_ranks(self, rows: torch.Tensor) -> torch.Tensor:
        if self._batches.loader.world_size == 1:
            return rows
        gathered: torch.Tensor = self._accelerator.gather(self._accelerator.pad_across_processes(rows))
        return gathered
