"""HTK master label files: the timed labels of many utterances in one text file."""

import os
import re
from typing import NamedTuple

from sampletables.atomic import StrPath
from sampletables.errors import MalformedError, UnsupportedError
from sampletables.pipeline.corpus.htk import TICKS_PER_SECOND
from sampletables.pipeline.corpus.text import numbered_lines

_SEGMENT = re.compile(r'([0-9]{1,18})\s+([0-9]{1,18})\s+(?:"([^"]+)"|(\S+))')


class Segment(NamedTuple):
    """A label and the half-open range of seconds that it covers."""

    start: float
    end: float
    label: str


def read_mlf(path: StrPath) -> dict[str, list[Segment]]:
    """Each utterance's segments, by its name without `*/` or suffix. Scores and higher levels are ignored."""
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
            key = _key(line, place)
            if key in alignments:
                raise MalformedError(f"{place}: {key} appears twice; remove one of them")
            alignments[key] = []
    if key is not None:
        raise MalformedError(f'{name}: is cut short: the labels of {key} do not end with a "." line')
    return alignments


def _key(line: str, place: str) -> str:
    if "->" in line or "=>" in line:
        raise UnsupportedError(f"{place}: refers to a folder of label files; put the labels in this file")
    return os.path.splitext(line.strip('"').replace("\\", "/").removeprefix("*").removeprefix("/"))[0]


def _segment(line: str, earlier: list[Segment], place: str) -> Segment:
    match = _SEGMENT.match(line)
    if not match:
        raise MalformedError(f'{place}: expected "start end label" in units of 100 ns, or ".", not {line!r}')
    start, end = int(match[1]) / TICKS_PER_SECOND, int(match[2]) / TICKS_PER_SECOND
    expected = earlier[-1].end if earlier else 0.0
    if start != expected or end < start:
        raise MalformedError(
            f"{place}: runs from {start:g} s to {end:g} s, but the labels so far end at {expected:g} s; "
            "an alignment may have no gap or overlap"
        )
    return Segment(start, end, match[3] or match[4])
