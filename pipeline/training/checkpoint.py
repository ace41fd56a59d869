"""Saving named parts of a run together, and refusing a checkpoint that does not fit them."""

import os
from collections.abc import Mapping
from typing import Any

import torch
from torch.nn.parallel import DistributedDataParallel
from torch.nn.parameter import is_lazy

from sampletables.atomic import StrPath
from sampletables.pipeline.loader.loader import Loader
from sampletables.pipeline.loader.state import position_in
from sampletables.pipeline.streams.label_map import LabelMap
from sampletables.pipeline.training import checkpoint_file, generators
from sampletables.pipeline.training.checkpoint_file import CheckpointError
from sampletables.pipeline.training.ranks import Ranks

_LAZY = "lazy"


def save_checkpoint(path: StrPath, parts: Mapping[str, Any]) -> None:
    """Write the parts of a run, and the global random generators, to one file.

    In a process group every rank must call this, and the first one writes.

    Args:
        path: The file, which is replaced atomically.
        parts: By name, random generators and things with a `state_dict`: a model, an optimiser, a `Loader`.

    Raises:
        CheckpointError: A state holds something that `weights_only=True` would not load.
    """
    write_parts(path, parts, changes={})


def write_parts(path: StrPath, parts: Mapping[str, Any], changes: Mapping[str, Any]) -> None:
    """`changes` is the state of a trainer's `Changes`."""
    ranks, parts = Ranks.current(), _unwrapped(parts)
    own = {name: generators.state_of(p) for name, p in parts.items() if isinstance(p, generators.Generator)}
    contents = {
        "version": checkpoint_file.VERSION,
        "parts": {name: _state(part) for name, part in parts.items() if name not in own},
        "forms": {name: _form(part) for name, part in parts.items()},
        "label_maps": {name: _labels(part) for name, part in parts.items() if isinstance(part, Loader)},
        "ranks": ranks.gather({"globals": generators.global_states(), "parts": own}),
        "changes": changes,
    }
    error = None
    if not ranks.rank:
        try:
            checkpoint_file.write(path, contents)
        except Exception as caught:
            error = caught
    # The others wait for the file, and stop too if there is none.
    if reason := ranks.gather(error and repr(error))[0]:
        raise error or CheckpointError(f"{os.fspath(path)}: rank 0 could not write it: {reason}")


def load_checkpoint(path: StrPath, parts: Mapping[str, Any], *, resume: bool = True) -> dict[str, LabelMap]:
    """Restore the parts of a run in place.

    Args:
        path: The file.
        parts: By name, what to restore.
        resume: `parts` must name all that was saved, and the global random generators are restored too. With
            False it may name some, such as only the model, and nothing else is touched.

    Returns:
        The label maps of the saved loaders, by stream.

    Raises:
        CheckpointError: The file is damaged, or does not fit the parts.
    """
    return restore_parts(path, checkpoint_file.read(path), parts, resume=resume)


def restore_parts(
    path: StrPath, contents: dict[str, Any], parts: Mapping[str, Any], *, resume: bool
) -> dict[str, LabelMap]:
    """`contents` is what was read from `path`."""
    parts, rank = _unwrapped(parts), Ranks.current().rank
    try:
        if set(parts) - set(contents["forms"]) or (resume and set(contents["forms"]) - set(parts)):
            advice = (
                "give the same" if set(parts) - set(contents["forms"]) else "to load some, pass resume=False"
            )
            raise ValueError(f"it holds {sorted(contents['forms'])}, and this run {sorted(parts)}; {advice}")
        for name, part in parts.items():
            _check(name, part, contents)
    except ValueError as error:
        raise CheckpointError(f"{os.fspath(path)}: does not fit this run: {error}") from None
    # Ranks that the saved run did not have keep their generators as they are.
    own = contents["ranks"][rank] if rank < len(contents["ranks"]) else None
    for name, part in parts.items():
        if isinstance(part, torch.nn.Module):
            _load_model(part, contents["parts"][name])
        elif not isinstance(part, generators.Generator):
            part.load_state_dict(contents["parts"][name])
        elif own:
            generators.restore(part, own["parts"][name])
    if resume and own:
        generators.restore_globals(own["globals"])
    maps = [pair for streams in contents["label_maps"].values() for pair in streams.items()]
    return {stream: LabelMap(labels) for stream, labels in maps}


def _unwrapped(parts: Mapping[str, Any]) -> dict[str, Any]:
    """Without DDP's and torch.compile's wrappers, whose prefixes would tie a checkpoint to them."""
    found = {}
    for name, part in parts.items():
        while isinstance(part, DistributedDataParallel) or hasattr(part, "_orig_mod"):
            part = getattr(part, "_orig_mod", None) or part.module
        if not isinstance(part, generators.Generator) and not hasattr(part, "load_state_dict"):
            raise TypeError(
                f"the part {name!r} is {part!r}; give a random generator or what has a state_dict"
            )
        found[name] = part
    return found


def _state(part: Any) -> Any:
    """A lazy layer that was never called has no tensors to save."""
    state = part.state_dict()
    if isinstance(part, torch.nn.Module):
        for name in [name for name, value in state.items() if is_lazy(value)]:
            del state[name]
    return state


def _load_model(model: torch.nn.Module, state: dict[str, Any]) -> None:
    """Lazy tensors take their shapes from `state`, and those that it lacks stay lazy."""
    for name, value in model.state_dict().items():
        if is_lazy(value):
            state.setdefault(name, value)
    model.load_state_dict(state)


def _labels(loader: Loader) -> dict[str, list[str]]:
    return {stream: list(labels) for stream, labels in loader.label_maps.items()}


def _form(part: Any) -> dict[str, str]:
    """What must be equal for a state to fit, in words. A model's class may be renamed."""
    if isinstance(part, torch.nn.Module):
        return {name: _shape(value) for name, value in part.state_dict().items()}
    form = {"class": type(part).__name__}
    if isinstance(part, torch.optim.Optimizer):
        for number, group in enumerate(part.param_groups):
            form |= {f"group {number}, parameter {n}": _shape(p) for n, p in enumerate(group["params"])}
    return form


def _shape(value: Any) -> str:
    if is_lazy(value):
        return _LAZY
    return str(tuple(value.shape)) if isinstance(value, torch.Tensor) else "no tensor"


def _check(name: str, part: Any, contents: dict[str, Any]) -> None:
    """Raise before anything is changed."""
    saved, form = contents["forms"][name], _form(part)
    for key in saved | form:
        if saved.get(key) != form.get(key) and not (key in saved and form.get(key) == _LAZY):
            advice = "restore it, or start a new run with another file"
            if isinstance(part, torch.optim.Optimizer) and key not in saved:
                advice = "add a parameter group in a callback, or go on without loading, in another file"
            raise ValueError(
                f"in {name!r}, {key} was {saved.get(key, 'absent')} and is now {form.get(key, 'absent')}; "
                f"{advice}"
            )
    if isinstance(part, Loader):
        for stream, labels in _labels(part).items():
            if labels != (old := contents["label_maps"][name].get(stream, labels)):
                raise ValueError(
                    f"the classes of {stream!r} were {_some(old, labels)} and are now {_some(labels, old)}; "
                    "restore the labels, or start a new run with another file"
                )
        identity = {key: value for key, value in part.state_dict().items() if key not in ("epoch", "step")}
        position_in(contents["parts"][name], identity)


def _some(labels: list[str], others: list[str]) -> str:
    """A few of `labels`, from the first that differs."""
    first = next((n for n, label in enumerate(labels) if [label] != others[n : n + 1]), len(labels))
    return f"{len(labels)}, with {labels[first : first + 3]} from class {first} on,"
