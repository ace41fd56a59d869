"""Cutting delimited lines into rows, where a quotation mark may enclose a cell or be part of its text.

Spreadsheets enclose cells in quotation marks. Most programs that write tabs or bars quote nothing, so a
transcript that starts with a mark would, read a spreadsheet's way, take in the rows below it.
"""

import csv
import re
from dataclasses import dataclass
from typing import NamedTuple

from sampletables.errors import MalformedError
from sampletables.pipeline.corpus.notices import warn

FILE_NAME = re.compile(r'\.(wav|mp4|m4[av]|mov|npy|htk|mfc)"?\s*($|[,\t;|])', re.IGNORECASE)
_SEPARATORS_OF_LITERAL_TEXT = "\t|"


class Row(NamedTuple):
    """It runs from the file's line `first` to its line `last`, which count from 1."""

    first: int
    last: int
    cells: list[str]


@dataclass(frozen=True)
class Body:
    """The `lines` under a header of `width` cells, from the file's line `first` on.

    The cell at the position `anchor` names a row's file or key.
    """

    name: str
    lines: list[str]
    first: int
    separator: str
    width: int
    anchor: int


def read_rows(body: Body) -> list[Row]:
    """The rows that are not empty."""
    literal = _literal_rows(body)
    is_regular = literal is not None and all(len(row.cells) == body.width for row in literal)
    try:
        quoted = _quoted_rows(body)
    except MalformedError:
        # A short line after an open mark may be the rest of a cell, and no row.
        if literal is not None and (is_regular or not _leaves_a_mark_open(literal)):
            return literal
        raise
    if literal is not None and is_regular:
        if (line := _first_difference(quoted, literal)) is not None:
            warn(
                f"{body.name}: line {line} has a quotation mark that could enclose a cell with line breaks "
                "or separators; it was read as text, since every line is a whole row. If it does enclose "
                "a cell, save the table with commas"
            )
            return literal
        if _shows_no_quoting(literal):
            return literal
    if row := next((row for row in quoted if _seems_several(row, body)), None):
        warn(
            f"{body.name}: lines {row.first} to {row.last} look like rows, but a quotation mark makes them "
            'one; if that mark is text, write it twice and enclose its cell, as in """Yes."'
        )
    return quoted


def _quoted_rows(body: Body) -> list[Row]:
    reader = csv.reader(body.lines, delimiter=body.separator, skipinitialspace=True, strict=True)
    rows, first = [], body.first
    try:
        for cells in reader:
            row = Row(first, body.first + reader.line_num - 1, cells)
            if _is_too_wide(row, body):
                raise MalformedError(
                    f"{body.name}: line {row.last} has {len(cells)} cells but the header has {body.width}; "
                    f"put quotes around a value that holds {body.separator!r}"
                )
            if _has_text(cells):
                rows.append(row)
            first = row.last + 1
    except csv.Error as error:
        raise MalformedError(f"{body.name}: the row on line {first} is badly quoted: {error}") from None
    return rows


def _literal_rows(body: Body) -> list[Row] | None:
    """A row for each line, with its marks as text. None if it has no marks, or cannot be meant that way."""
    if body.separator not in _SEPARATORS_OF_LITERAL_TEXT or not any('"' in line for line in body.lines):
        return None
    rows = []
    for number, line in enumerate(body.lines, body.first):
        row = Row(number, number, line.split(body.separator))
        # No file or key is named with marks around it, so there they show a writer that quotes.
        if _is_too_wide(row, body) or _anchor_of(row.cells, body).startswith('"'):
            return None
        if _has_text(row.cells):
            rows.append(row)
    return rows


def _first_difference(quoted: list[Row], literal: list[Row]) -> int | None:
    """The first line that the two readings cut into other rows or cells."""
    for ours, theirs in zip(quoted, literal, strict=False):
        if (ours.last, len(ours.cells)) != (theirs.last, len(theirs.cells)):
            return theirs.first
    return None


def _leaves_a_mark_open(literal: list[Row]) -> bool:
    return any(cell.lstrip().startswith('"') and cell.count('"') % 2 for row in literal for cell in row.cells)


def _shows_no_quoting(literal: list[Row]) -> bool:
    """A writer that quotes doubles each mark of a text, and leaves none in a cell that it did not enclose."""
    marked = [cell.strip() for row in literal for cell in row.cells if '"' in cell]
    return any(not cell.startswith('"') for cell in marked) and not any('""' in cell for cell in marked)


def _seems_several(row: Row, body: Body) -> bool:
    """Whether two of the row's lines would each pass for a row: wide enough, and with a file or a key."""
    if row.first == row.last:
        return False
    names_a_file = FILE_NAME.search(_anchor_of(row.cells, body))
    passing = 0
    for line in body.lines[row.first - body.first : row.last - body.first + 1]:
        cells = line.split(body.separator)
        has_anchor = FILE_NAME.search(line) if names_a_file else len(_anchor_of(cells, body).split()) == 1
        if has_anchor and len(cells) >= body.width:
            passing += 1
    return passing > 1


def _anchor_of(cells: list[str], body: Body) -> str:
    return cells[body.anchor].strip() if body.anchor < len(cells) else ""


def _is_too_wide(row: Row, body: Body) -> bool:
    return _has_text(row.cells[body.width :])


def _has_text(cells: list[str]) -> bool:
    return any(map(str.strip, cells))
