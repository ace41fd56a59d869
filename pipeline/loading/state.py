"""A loader's position as plain JSON, and the checks that it belongs to the loader that takes it."""

import dataclasses
import hashlib
import json
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

from sampletables.pipeline.features.label_map import LabelMap
from sampletables.pipeline.plan.plan import PLAN_VERSION
from sampletables.pipeline.settings import require_int

STATE_VERSION = 1

_MISMATCHES = {
    "version": "has another format version; use the release that saved it, or a later one",
    "plan_version": "follows another version of the plan; use the release that saved it, or a later one",
    "corpus": "was saved for another corpus; load the same index, or start a new run",
    "settings": "was saved under other settings; restore its streams, batching, shuffle and max_steps",
    "seed": "was saved under another seed; pass that seed",
}


def identity(fingerprint: str, settings: Mapping[str, object], seed: int) -> dict[str, Any]:
    """The part of a state that never changes during a run."""
    digest = hashlib.sha256(json.dumps(_plain(settings), sort_keys=True).encode()).hexdigest()[:32]
    return {
        "version": STATE_VERSION,
        "plan_version": PLAN_VERSION,
        "corpus": fingerprint,
        "settings": digest,
        "seed": seed,
    }


def position_in(state: Mapping[str, Any], expected: dict[str, Any]) -> tuple[int, int]:
    """The (epoch, step) of a state, which must have the `expected` identity."""
    for name in (*expected, "epoch", "step"):
        if not isinstance(state, Mapping) or name not in state:
            raise ValueError(
                f"this is not a loader state: it has no {name!r}; pass what state_dict() returned"
            )
        if name in expected and state[name] != expected[name]:
            raise ValueError(
                f"the loader state {_MISMATCHES[name]} ({name}: {state[name]}, not {expected[name]})"
            )
    require_int("the loader state's epoch", state["epoch"], 0)
    require_int("the loader state's step", state["step"], 0)
    return int(state["epoch"]), int(state["step"])


def _plain(value: object) -> object:
    """Settings at their defaults are left out, so that a release that adds one keeps every hash."""
    if isinstance(value, LabelMap):
        return list(value)
    if dataclasses.is_dataclass(value) and type(value).__module__.startswith("sampletables."):
        given = {field: _plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
        changed = {
            f.name: v for f, v in given.items() if f.default is dataclasses.MISSING or v != _plain(f.default)
        }
        return [type(value).__name__, changed]
    if value is None or isinstance(value, str | bool):
        return "center" if value == "centre" else value
    if isinstance(value, numbers.Real):
        return float(value)
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, Sequence):
        return [_plain(item) for item in value]
    # A user's function is known only by its name.
    return getattr(value, "__name__", type(value).__name__)
