"""The checkpoint's file: what `torch.save` writes, with a version and a checksum in the zip's comment."""

import hashlib
import mmap
import os
import re
from pathlib import Path
from typing import Any

import torch

from sampletables.atomic import StrPath, atomic_output

VERSION = 1
_COMMENT = re.compile(rb"sampletables checkpoint, version (\d+), sha256 ([0-9a-f]{64})\Z")
_DIGITS = 64


class CheckpointError(ValueError):
    """A checkpoint is damaged, does not fit, or cannot be made. The message starts with the file's name."""


def write(path: StrPath, contents: dict[str, Any]) -> None:
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with atomic_output(path) as file:
        torch.save(contents, file)
        file.flush()
        if unsafe := torch.serialization.get_unsafe_globals_in_checkpoint(file.name):
            raise CheckpointError(
                f"{os.fspath(path)}: a state holds {', '.join(sorted(unsafe))}, which weights_only=True "
                "would not load; keep only tensors, numbers, text, lists and dicts in it"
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
        if int(comment[1]) != VERSION:
            raise CheckpointError(
                f"{name}: is a checkpoint of version {int(comment[1])}; upgrade sampletables"
            )
        with mmap.mmap(file.fileno(), file.tell() - _DIGITS, access=mmap.ACCESS_READ) as covered:
            if hashlib.sha256(covered).hexdigest().encode() != comment[2]:
                raise CheckpointError(f"{name}: is damaged: its checksum is wrong; restore it from a copy")
        file.seek(0)
        contents: dict[str, Any] = torch.load(file, map_location="cpu", weights_only=True)
    return contents
