"""HTK's two kinds of list: scripts, which name feature files, and master label files, which time labels."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import NamedTuple

from sampletables.atomic import StrPath, atomic_output
from sampletables.errors import MalformedError, UnsupportedError
from sampletables.pipeline.corpus.feature_files import FEATURE_SUFFIXES, HTK_TICKS_PER_SECOND
from sampletables.pipeline.corpus.text import numbered_lines

# The = in a URL's query ends no key.
_SCRIPT_LINE = re.compile(
    r"(?:(?![^=]*://)(?P<key>[^=]+)=)?(?P<path>.+?)"
    r"(?:\[\s*(?P<first>\d{1,12})\s*,\s*(?P<last>\d{1,12})\s*\])?"
)
_LABEL_LINE = re.compile(r'([0-9]{1,18})\s+([0-9]{1,18})\s+(?:"([^"]+)"|(\S+))')


@dataclass(frozen=True)
class ScriptEntry:
    """One line of an HTK script list.

    Attributes:
        key: The name of the utterance.
        path: Its feature file.
        frames: Its frames in that file, or None for all. The range is half-open, though the list's
            `[first,last]` includes both ends.
    """

    key: str
    path: str
    frames: range | None = None


def read_script(path: StrPath) -> list[ScriptEntry]:
    """Read an HTK script list, whose lines are `path` or `key=path[first,last]`.

    A line with no key is known by its file's name, without folder or suffix. A key loses a feature file's
    suffix, such as `.mfc`.

    Args:
        path: The list, which may be a URL.

    Returns:
        An entry for each line that is not blank.

    Raises:
        MalformedError: A line has neither form, or the file is not UTF-8.
    """
    entries = []
    for number, line in numbered_lines(path):
        match = _SCRIPT_LINE.fullmatch(line.strip('"').replace("\\", "/"))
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
    """Write an HTK script list, atomically.

    Args:
        path: The file to write. One that exists is replaced.
        entries: Its lines.

    Raises:
        ValueError: A key is empty or holds `=`, or a key or path holds a line break.
    """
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


class Segment(NamedTuple):
    """One timed label of a master label file.

    Attributes:
        start: When the label begins, in seconds.
        end: When it is over, in seconds.
        label: Its text.
    """

    start: float
    end: float
    label: str


def read_mlf(path: StrPath) -> dict[str, list[Segment]]:
    """Read an HTK master label file. Scores and higher levels of labels are ignored.

    Args:
        path: The file, which may be a URL.

    Returns:
        Each utterance's segments, by its name without `*/` or suffix.

    Raises:
        MalformedError: It is no MLF or is cut short, an utterance appears twice, or labels have no times, a
            gap or an overlap.
        UnsupportedError: It refers to a folder of label files.
    """
    name, lines = os.fspath(path), numbered_lines(path)
    if not lines or lines[0][1].upper() != "#!MLF!#":
        raise MalformedError(f"{name}: not a master label file: the first line is not #!MLF!#")
    alignments: dict[str, list[Segment]] = {}
    key = None
    for number, line in lines:
        place = f"{name}: line {number}"
        if key is not None and line == ".":
            key = None
        elif key is not None:
            alignments[key].append(_segment(line, alignments[key], place))
        elif line.upper() != "#!MLF!#":  # Files joined with cat repeat it.
            key = _utterance_name(line, place)
            if key in alignments:
                raise MalformedError(f"{place}: {key} appears twice; remove one of them")
            alignments[key] = []
    if key is not None:
        raise MalformedError(f'{name}: is cut short: the labels of {key} do not end with a "." line')
    return alignments


def _utterance_name(line: str, place: str) -> str:
    if "->" in line or "=>" in line:
        raise UnsupportedError(f"{place}: refers to a folder of label files; put the labels in this file")
    return os.path.splitext(line.strip('"').replace("\\", "/").removeprefix("*").removeprefix("/"))[0]


def _segment(line: str, earlier: list[Segment], place: str) -> Segment:
    match = _LABEL_LINE.match(line)
    if not match:
        raise MalformedError(f'{place}: expected "start end label" in units of 100 ns, or ".", not {line!r}')
    start, end = int(match[1]) / HTK_TICKS_PER_SECOND, int(match[2]) / HTK_TICKS_PER_SECOND
    expected = earlier[-1].end if earlier else 0.0
    if start != expected or end < start:
        raise MalformedError(
            f"{place}: runs from {start:g} s to {end:g} s, but the labels so far end at {expected:g} s; "
            "an alignment may have no gap or overlap"
        )
    return Segment(start, end, match[3] or match[4])
