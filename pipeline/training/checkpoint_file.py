"""The checkpoint's file: what `torch.save` writes, with a version and a checksum in the zip's comment."""

import copy
import hashlib
import io
import mmap
import os
import re
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import torch

from sampletables.atomic import StrPath, atomic_output

VERSION = 2
_COMMENT = re.compile(rb"sampletables checkpoint, version (\d+), sha256 ([0-9a-f]{64})\Z")
_DIGITS = 64
_ARRAY, _SCALAR = "numpy array", "numpy scalar"
# Python's own values compute as these do. A float32, say, would go on with other rounding as a float.
_LIKE_PYTHON = np.bool_ | np.int64 | np.float64 | np.str_


class CheckpointError(ValueError):
    """A checkpoint is damaged, does not fit, or cannot be made. The message starts with the file's name."""


def write(path: StrPath, contents: dict[str, Any]) -> None:
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with atomic_output(path) as file:
        _save(_pack(contents), file)
        file.flush()
        if unsafe := torch.serialization.get_unsafe_globals_in_checkpoint(file.name):
            raise CheckpointError(
                f"{os.fspath(path)}: a state holds {', '.join(sorted(unsafe))}, which weights_only=True "
                "would not load; keep only tensors, arrays, numbers, text, lists and dicts in it"
            )
        # A zip ends with the length of its comment, which torch leaves empty.
        comment = f"sampletables checkpoint, version {VERSION}, sha256 ".encode()
        file.seek(-2, os.SEEK_END)
        file.write((len(comment) + _DIGITS).to_bytes(2, "little") + comment)
        file.flush()
        with open(file.name, "rb") as written:
            file.write(hashlib.file_digest(written, "sha256").hexdigest().encode())


def read(path: StrPath) -> dict[str, Any]:
    """torch checks no checksum itself, and loads damaged weights without a word."""
    name = os.fspath(path)
    with open(path, "rb") as file:
        file.seek(max(file.seek(0, os.SEEK_END) - 256, 0))
        if not (comment := _COMMENT.search(file.read())):
            raise CheckpointError(
                f"{name}: is cut short, or is not a sampletables checkpoint; restore it from a copy"
            )
        if not 1 <= int(comment[1]) <= VERSION:
            raise CheckpointError(
                f"{name}: is a checkpoint of version {int(comment[1])}; upgrade sampletables"
            )
        with mmap.mmap(file.fileno(), file.tell() - _DIGITS, access=mmap.ACCESS_READ) as covered:
            if hashlib.sha256(covered).hexdigest().encode() != comment[2]:
                raise CheckpointError(f"{name}: is damaged: its checksum is wrong; restore it from a copy")
        file.seek(0)
        packed = torch.load(file, map_location="cpu", weights_only=True)
    contents: dict[str, Any] = _unpack(packed)
    return contents


def _save(contents: dict[str, Any], file: BinaryIO) -> None:
    """When a write fails or is interrupted, torch still ends the zip, and its own error hides the cause."""
    being_handled = sys.exception()  # Such as Ctrl-C, by a program that saves on its way out.
    try:
        torch.save(contents, file)
    except BaseException as error:
        cause = error
        while cause.__context__ is not None and cause.__context__ is not being_handled:
            cause = cause.__context__
        # These frames may hold torch's writer, which aborts the process if it outlives the open file.
        traceback.clear_frames(error.__traceback__)
        traceback.clear_frames(cause.__traceback__)
        if isinstance(error, RuntimeError) and cause is not error:
            raise cause from None
        raise


def _pack(state: Any) -> Any:
    """A copy without numpy's types, which `weights_only=True` refuses and a schedule may leave in a state."""
    if isinstance(state, _LIKE_PYTHON):
        return state.item()
    if isinstance(state, np.generic) or (type(state) is np.ndarray and not state.dtype.hasobject):
        np.save(file := io.BytesIO(), state, allow_pickle=False)
        data = torch.frombuffer(bytearray(file.getbuffer()), dtype=torch.uint8)
        return {_SCALAR if isinstance(state, np.generic) else _ARRAY: data}
    return _map_values(_pack, state)


def _unpack(state: Any) -> Any:
    if isinstance(state, dict) and state.keys() in ({_ARRAY}, {_SCALAR}):
        [data] = state.values()
        array = np.load(io.BytesIO(data.numpy().tobytes()), allow_pickle=False)
        return array if _ARRAY in state else array[()]
    return _map_values(_unpack, state)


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
