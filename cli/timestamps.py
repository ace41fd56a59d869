"""Reading a file of frame timestamps, as tools and spreadsheets save one."""

import csv
import re
from fractions import Fraction

from sampletables.cli.parameters import parse_time
from sampletables.errors import MalformedError
from sampletables.pipeline.corpus.text import numbered_lines

_STARTS_AS_NUMBER = re.compile(r'"?[+-]?[.,]?\d[\d:.,e+-]* ?s?"?\s*($|[;,\t])', re.IGNORECASE)
_MKVMERGE = re.compile(r"# ?time(stamp|code) format v(\d)", re.IGNORECASE)
_TIME_COLUMN = re.compile(r"time|pts|second|\bms\b", re.IGNORECASE)
_COUNTER = re.compile(r"frames?|index|number|id|n", re.IGNORECASE)
_MILLISECONDS = re.compile(r"millisecond|(\b|_)ms\b", re.IGNORECASE)


def read_timestamps(path: str) -> list[Fraction]:
    """One time to a line, in seconds; in milliseconds under mkvmerge's header or a column named so.

    Titles and comments are passed over. Of several columns, the one whose name speaks of time is taken.
    """
    lines = [(number, line) for number, line in numbered_lines(path) if line.strip(',;"\t ')]
    first = next(
        (index for index, (_, line) in enumerate(lines) if _STARTS_AS_NUMBER.match(line)), len(lines)
    )
    body = [(number, line) for number, line in lines[first:] if not line.startswith("#")]
    if not body:
        raise MalformedError(f"{path}: it holds no timestamps; write one time in seconds to a line")
    mkvmerge = next(filter(None, (_MKVMERGE.match(line) for _, line in lines[:first])), None)
    if mkvmerge and mkvmerge[2] != "2":
        raise MalformedError(f"{path}: only version 2 of mkvmerge's timestamp files lists every frame")
    heads = [line for _, line in lines[:first]] or [""]
    delimiter = _delimiter(heads[-1], [line for _, line in body])
    rows = [_cells(line, delimiter) for _, line in body]
    column, name = _time_column(path, [_cells(line, delimiter) for line in heads], max(map(len, rows)))
    unit = Fraction(1, 1000) if mkvmerge or _MILLISECONDS.search(name) else 1
    times = []
    for (number, _), row in zip(body, rows, strict=True):
        try:
            # A column's commas are all decimal ones, so a single "1,000" among them is no thousand.
            times.append(unit * parse_time("".join(row[column : column + 1]).replace(",", ".")))
        except ValueError as error:
            raise MalformedError(f"{path}: line {number}: {error}") from None
    return times


def _delimiter(header: str, lines: list[str]) -> str:
    """A comma separates columns only where it cannot be a decimal comma."""
    text = "\n".join(lines)
    commas_separate = "," in text and ("." in text or '"' in text or "," in header.rstrip(","))
    return next((mark for mark in ";\t" if mark in text or mark in header), "," if commas_separate else ";")


def _cells(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line.rstrip(",;\t ")], delimiter=delimiter), [])


def _time_column(path: str, heads: list[list[str]], width: int) -> tuple[int, str]:
    """The header is the last line above the numbers that spans their columns and speaks of time."""
    for names in reversed(heads):
        timed = [(index, name) for index, name in enumerate(names) if _TIME_COLUMN.search(name)]
        if len(timed) == 1 and len(names) >= width:
            return timed[0]
    if width > 1:
        raise MalformedError(
            f'{path}: it has {width} columns; head exactly one of them "time", or keep only that one'
        )
    if _COUNTER.fullmatch(name := "".join(heads[-1])):
        raise MalformedError(f'{path}: its only column is {name!r}; it needs one of times, headed "time"')
    return 0, name
