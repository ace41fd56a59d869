"""HTK script lists: one feature file a line, as `path` or `key=path[first,last]`."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import PurePosixPath

from sampletables.atomic import StrPath, atomic_output
from sampletables.errors import MalformedError
from sampletables.pipeline.corpus.feature_files import FEATURE_SUFFIXES
from sampletables.pipeline.corpus.text import numbered_lines

# The = in a URL's query ends no key.
_LINE = re.compile(
    r"(?:(?![^=]*://)(?P<key>[^=]+)=)?(?P<path>.+?)"
    r"(?:\[\s*(?P<first>\d{1,12})\s*,\s*(?P<last>\d{1,12})\s*\])?"
)


@dataclass(frozen=True)
class ScriptEntry:
    """`frames` is half-open, though the file's `[first,last]` includes both ends. None is all."""

    key: str
    path: str
    frames: range | None = None


def read_script(path: StrPath) -> list[ScriptEntry]:
    """A line with no key is known by its file's name, without folder or suffix."""
    entries = []
    for number, line in numbered_lines(path):
        match = _LINE.fullmatch(line.strip('"').replace("\\", "/"))
        frames = range(int(match["first"]), int(match["last"]) + 1) if match and match["first"] else None
        if not match or match["path"].endswith("]") or frames == range(0):
            raise MalformedError(
                f"{os.fspath(path)}: line {number} is neither a path nor key=path[first,last]: {line!r}"
            )
        file = match["path"].strip()
        key = _without_feature_suffix(match["key"].strip()) if match["key"] else PurePosixPath(file).stem
        entries.append(ScriptEntry(key, file, frames))
    return entries


def write_script(path: StrPath, entries: Iterable[ScriptEntry]) -> None:
    """Write a script list atomically."""
    with atomic_output(path) as file:
        for entry in entries:
            if not entry.key or "=" in entry.key or re.search("[\r\n]", entry.key + entry.path):
                raise ValueError(
                    f"{entry} cannot be a line of a script list; its key may hold no = or newline"
                )
            frames = "" if entry.frames is None else f"[{entry.frames.start},{entry.frames.stop - 1}]"
            file.write(f"{entry.key}={entry.path}{frames}\n".encode())


def _without_feature_suffix(key: str) -> str:
    stem, suffix = os.path.splitext(key)
    return stem if suffix.lower() in FEATURE_SUFFIXES else key
