"""numpy's scalars and arrays in a state, in a form that `weights_only=True` loads."""

import copy
import io
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

_ARRAY, _SCALAR = "numpy array", "numpy scalar"
# Python's own values compute as these do. A float32, say, would go on with other rounding as a float.
_LIKE_PYTHON = np.bool_ | np.int64 | np.float64 | np.str_


def pack(state: Any) -> Any:
    """A copy of `state` without numpy's types. A schedule written with numpy leaves them in the optimiser."""
    if isinstance(state, _LIKE_PYTHON):
        return state.item()
    if isinstance(state, np.generic) or (type(state) is np.ndarray and not state.dtype.hasobject):
        np.save(file := io.BytesIO(), state, allow_pickle=False)
        data = torch.frombuffer(bytearray(file.getbuffer()), dtype=torch.uint8)
        return {_SCALAR if isinstance(state, np.generic) else _ARRAY: data}
    return _map_values(pack, state)


def unpack(state: Any) -> Any:
    if isinstance(state, dict) and state.keys() in ({_ARRAY}, {_SCALAR}):
        [data] = state.values()
        array = np.load(io.BytesIO(data.numpy().tobytes()), allow_pickle=False)
        return array if _ARRAY in state else array[()]
    return _map_values(unpack, state)


def _map_values(function: Callable[[Any], Any], state: Any) -> Any:
    if isinstance(state, dict):
        result = copy.copy(state)  # Keeps the type, and the module versions that a state dict carries.
        result.clear()
        for key, value in state.items():
            result[_plain_key(key)] = function(value)
        return result
    if isinstance(state, set):
        return {_plain_key(key) for key in state}
    if isinstance(state, tuple | list):
        return getattr(state, "_make", type(state))([function(value) for value in state])
    return state


def _plain_key(key: Any) -> Any:
    """Python's equal of a numpy scalar finds the same entry."""
    return key.item() if isinstance(key, np.generic) else _map_values(_plain_key, key)
