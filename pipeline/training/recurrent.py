"""`RecurrentState`: what each sequence's last piece left, for its next piece."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from sampletables.pipeline.loader.batch import Batch
from sampletables.pipeline.loader.torch_batch import map_leaves
from sampletables.pipeline.training.ranks import Ranks


class RecurrentState:
    """Carries a recurrent model's state from each piece of a sequence to the next.

    States are kept by item, not by row, so they follow a sequence into any micro-batch, and through a
    checkpoint to any rank.

    Args:
        initial: Makes the starting state for a number of rows: a tensor, or a tuple, list or dict of them.
        axis: The axis of the rows.
    """

    def __init__(self, initial: Callable[[int], Any], *, axis: int = 0) -> None:
        self._initial, self._axis = initial, axis
        self._step = (-1, -1)
        self._from_last_step: dict[int, Any] = {}
        self._for_next_step: dict[int, Any] = {}

    def get(self, batch: Batch) -> Any:
        """The state for each row: the initial one where its sequence begins, or its last piece failed.

        Args:
            batch: A batch or micro-batch.
        """
        if self._step != (batch.epoch, batch.step):
            self._step = batch.epoch, batch.step
            self._from_last_step, self._for_next_step = self._for_next_step, {}
        state, ids = self._initial(len(batch.ids)), batch.ids.tolist()
        going_on = [] if batch.begin is None else np.flatnonzero(~batch.begin).tolist()
        rows = [row for row in going_on if ids[row] in self._from_last_step]

        def fill(initial: torch.Tensor, *carried: torch.Tensor) -> torch.Tensor:
            places = torch.tensor(rows, device=initial.device)
            return initial.index_copy(self._axis, places, torch.stack(carried, self._axis).to(initial))

        return map_leaves(fill, state, *(self._from_last_step[ids[row]] for row in rows)) if rows else state

    def put(self, batch: Batch, state: Any) -> None:
        """Keep what the model made of `get(batch)`. Gradients stop here.

        Args:
            batch: The same batch.
            state: The model's new state.
        """
        if batch.end is None:
            return

        def detach(tensor: torch.Tensor) -> torch.Tensor:
            if tensor.shape[self._axis] != len(batch.ids):
                raise ValueError(
                    f"a recurrent state of shape {tuple(tensor.shape)} lacks the {len(batch.ids)} rows "
                    f"on axis {self._axis}; name its axis, which is 1 for torch's RNN, GRU and LSTM"
                )
            return tensor.detach().movedim(self._axis, 0).clone()

        state = map_leaves(detach, state)
        for row in np.flatnonzero(~batch.end & (batch.row_samples > 0)).tolist():
            self._for_next_step[int(batch.ids[row])] = map_leaves(lambda rows, row=row: rows[row], state)

    def state_dict(self) -> dict[str, Any]:
        """The sequences under way on all ranks, each of which must call this."""
        own = map_leaves(lambda tensor: tensor.to("cpu", copy=True), self._for_next_step)
        gathered = Ranks.current().gather((self._step, own))
        # A rank that had no rows lately may still hold what it loaded.
        last = max(step for step, _ in gathered)
        items = {item: state for step, states in gathered if step == last for item, state in states.items()}
        return {"step": last, "items": items}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Take up the sequences that were under way.

        Args:
            state: What `state_dict` returned.
        """
        self._step, self._from_last_step, self._for_next_step = tuple(state["step"]), {}, dict(state["items"])
