"""Tensors and other values inside tuples, lists and dicts."""

import copy
from collections.abc import Callable
from typing import Any


def map_leaves(function: Callable[..., Any], first: Any, *others: Any) -> Any:
    """`first`, with each leaf replaced by `function` of it and of the leaves in its place in `others`."""
    if isinstance(first, dict):
        result = copy.copy(first)  # Keeps the type, and the module versions that a state dict carries.
        for key, value in first.items():
            result[key] = map_leaves(function, value, *(other[key] for other in others))
        return result
    if isinstance(first, tuple | list):
        values = [map_leaves(function, *group) for group in zip(first, *others, strict=True)]
        return getattr(first, "_make", type(first))(values)
    return function(first, *others)
