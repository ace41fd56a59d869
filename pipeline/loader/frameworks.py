"""What even a bare `Loader` must know of Lightning and Accelerate. Neither is ever imported here."""

import sys
import traceback
from collections.abc import Callable
from typing import Any

from sampletables.pipeline.loader.position import LoaderPosition

NOT_A_DATASET = (
    "a sampletables loader gives whole batches, already dealt to the ranks, and as a dataset it would be "
    "batched and sharded again; give loader.torch() to Lightning or Accelerate as the data loader, and for "
    "Hugging Face's Trainer use class MyTrainer(sampletables.pipeline.HuggingFaceMixin, Trainer)"
)


class EpochSetter:
    """Stands where a data loader has its sampler, whose `set_epoch` Lightning calls.

    Frameworks count an epoch's steps once, and would cut a longer epoch short. `length` gives the steps of
    the current epoch.
    """

    def __init__(self, position: LoaderPosition, length: Callable[[], int]) -> None:
        self._position, self._length, self._counted = position, length, length()

    def set_epoch(self, epoch: int) -> None:
        if not self._finishes_loaded_epoch(epoch):
            self._position.set_epoch(epoch)
        if (steps := self._length()) != self._counted:
            raise ValueError(
                f"epoch {epoch} has {steps} steps, but the framework counted {self._counted} once and for "
                "all; give the batching one size, or make the epochs equally long with Loader(max_steps=)"
            )

    def _finishes_loaded_epoch(self, epoch: int) -> bool:
        """Whether Lightning is about to take the rest of the loaded epoch under the next one's number.

        It does that after a stop at `max_steps`. Only the number of batches that it takes in an epoch tells
        this from the end of an epoch that `limit_train_batches` shortened, and only its trainer has that.
        """
        position = self._position
        if not (position.resuming and position.step and epoch == position.epoch + 1):
            return False
        callers = (frame.f_locals.get("trainer") for frame, _ in traceback.walk_stack(None))
        trainer = next((found for found in callers if hasattr(found, "num_training_batches")), None)
        return trainer is not None and position.step < trainer.num_training_batches


def accelerate_state() -> Any:
    """Where Accelerate keeps the data loaders that are being read, or None if it is not in use."""
    module = sys.modules.get("accelerate.state")
    return module.GradientState() if module else None


def refuse_as_dataset(loader: object) -> None:
    """Raise if Accelerate, which Hugging Face's `Trainer` runs on, is making batches out of `loader`."""
    state = accelerate_state()
    reader = state.active_dataloader if state else None
    if reader is not None and reader.dataset is loader and reader.batch_sampler is not None:
        raise TypeError(NOT_A_DATASET)
