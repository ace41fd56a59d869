"""The states of random generators, as values that `weights_only=True` loads."""

import random
from typing import Any

import numpy as np
import torch

from sampletables.pipeline.loader.torch_batch import map_leaves

Generator = torch.Generator | np.random.Generator | random.Random


def state_of(generator: Generator) -> Any:
    if isinstance(generator, torch.Generator):
        return generator.get_state()
    if isinstance(generator, random.Random):
        return generator.getstate()
    return _without_arrays(generator.bit_generator.state)


def restore(generator: Generator, state: Any) -> None:
    if isinstance(generator, torch.Generator):
        generator.set_state(state)
    elif isinstance(generator, random.Random):
        generator.setstate(state)
    else:
        generator.bit_generator.state = state


def global_states() -> dict[str, Any]:
    """Those that dropout, `random` and `numpy.random` draw from in this process."""
    on_gpu = torch.cuda.is_initialized()  # type: ignore[no-untyped-call]
    on_xpu = torch.xpu.is_initialized()  # type: ignore[no-untyped-call]
    return {
        "python": random.getstate(),
        "numpy": _without_arrays(np.random.get_state(legacy=False)),
        "torch": torch.get_rng_state(),
        "cuda": torch.cuda.get_rng_state() if on_gpu else None,
        "mps": torch.mps.get_rng_state() if torch.mps.is_available() else None,
        "xpu": torch.xpu.get_rng_state() if on_xpu else None,
    }


def restore_globals(states: dict[str, Any]) -> None:
    random.setstate(states["python"])
    np.random.set_state(states["numpy"])
    torch.set_rng_state(states["torch"])
    for name, device in {"cuda": torch.cuda, "mps": torch.mps, "xpu": torch.xpu}.items():
        # A checkpoint of version 1 has only "cuda".
        if states.get(name) is not None and device.is_available():
            device.set_rng_state(states[name])


def _without_arrays(state: Any) -> Any:
    return map_leaves(lambda value: value.tolist() if isinstance(value, np.ndarray) else value, state)
