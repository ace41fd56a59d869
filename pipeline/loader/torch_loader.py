"""`TorchLoader`: a `Loader` in the shape that Lightning, Accelerate and Hugging Face take as a data loader.

It is no subclass of torch's `DataLoader`, because the frameworks rebuild one of those around a sampler of
their own, which would shard it a second time. Any other iterable they leave as it is.
"""

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NoReturn

import torch

from sampletables.pipeline.loader.batch import Batch
from sampletables.pipeline.loader.frameworks import NOT_A_DATASET, EpochSetter, accelerate_state
from sampletables.pipeline.loader.loader import Loader
from sampletables.pipeline.loader.torch_batch import as_tensors, move, pin


class TorchLoader:
    """Made by `Loader.torch`, whose position it shares."""

    #: Accelerate cuts this many repeated rows off the last step. No row is ever repeated here.
    remainder = 0

    def __init__(
        self, loader: Loader, transform: Callable[[Batch], Any] | None, device: Any, pin_memory: bool
    ) -> None:
        if transform is not None and not callable(transform):
            raise TypeError(f"transform={transform!r} is impossible; give a function of one batch")
        if pin_memory and not torch.accelerator.is_available():
            warnings.warn("pin_memory=True does nothing, since torch sees no accelerator", stacklevel=3)
            pin_memory = False
        self.loader, self._transform, self._pinned = loader, transform, pin_memory
        self._device = None if device is None else torch.device(device)
        self.sampler = EpochSetter(loader._position, loader.__len__)

    def __len__(self) -> int:
        return len(self.loader)

    def __iter__(self) -> Iterator[Any]:
        return self._converted(iter(self.loader))

    def __getitem__(self, index: object) -> NoReturn:
        raise TypeError(NOT_A_DATASET)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self.arguments

    @property
    def arguments(self) -> tuple[Loader, Callable[[Batch], Any] | None, torch.device | None, bool]:
        """What makes another like this one."""
        return self.loader, self._transform, self._device, self._pinned

    def set_epoch(self, epoch: int) -> None:
        self.loader.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        return self.loader.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """After a state from an epoch's last batch, the next loop is the next epoch and not an empty one."""
        self.loader.load_state_dict(state)
        self.loader._position.finished = self.loader.step == len(self)

    def convert(self, batch: Batch) -> Any:
        """One of the loader's batches, as this delivers it."""
        result = as_tensors(batch)
        if self._transform:
            result = self._transform(result)
            if result is None:
                raise TypeError(f"the transform {self._transform!r} returned None; return the batch")
        if self._pinned:
            result = pin(result)
        return result if self._device is None else move(result, self._device, self._pinned)

    def _converted(self, batches: Iterator[Batch]) -> Iterator[Any]:
        with self.known_to_accelerate():
            for batch in batches:
                if not len(batch.ids):
                    warnings.warn(
                        "a step has fewer items than there are ranks, so this rank's batch is empty and a "
                        "mean over it is NaN; for training, use ByCount(n, drop_last=True), with n at least "
                        "the number of ranks",
                        stacklevel=2,
                    )
                yield self.convert(batch)

    @contextmanager
    def known_to_accelerate(self) -> Iterator[None]:
        """Accelerate asks the data loader being read for `end_of_dataloader`, to end an accumulation."""
        state = accelerate_state()
        if state:
            state.dataloader_references += [self]
        try:
            yield
        finally:
            if state:
                state.dataloader_references = [one for one in state.dataloader_references if one is not self]

    @property
    def end_of_dataloader(self) -> bool:
        return self.loader.step == len(self)

    # Accelerate's `skip_first_batches`, which Hugging Face's `Trainer` resumes with, builds a `DataLoader`
    # out of these four.

    prefetch_factor = None

    @property
    def dataset(self) -> "_StepReader":
        return _StepReader(self)

    @property
    def batch_sampler(self) -> "_StepNumbers":
        return _StepNumbers(self)

    @staticmethod
    def collate_fn(batch: Any) -> Any:
        return batch


class _StepNumbers:
    """A batch sampler whose batches are each one step's number, so that skipping some reads nothing."""

    def __init__(self, batches: TorchLoader) -> None:
        self._batches = batches
        self.set_epoch = batches.set_epoch

    def __len__(self) -> int:
        return len(self._batches)

    def __iter__(self) -> Iterator[list[int]]:
        iter(self._batches.loader)  # As for any loop, this moves past an epoch that is finished.
        return ([step] for step in range(len(self)))


class _StepReader:
    """A dataset that reads on from the first step that it is asked for. Its length counts items."""

    def __init__(self, batches: TorchLoader) -> None:
        self._batches, self._loader = batches, batches.loader
        self._loop: Iterator[Any] | None = None

    def __len__(self) -> int:
        return len(self._loader.corpus)

    def __getitems__(self, steps: list[int]) -> Any:
        [step] = steps
        if self._loop is None or step != self._loader.step or not self._loader._position.running:
            self._loader._position.resume_at(self._loader.epoch, step)
            self._loop = iter(self._batches)
        return next(self._loop)
