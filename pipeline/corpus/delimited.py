"""CSV and TSV as spreadsheets save them: any separator, a title above the header, empty rows."""

import csv
import io
import re
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from sampletables.errors import MalformedError
from sampletables.pipeline.corpus.quoting import FILE_NAME, Body, read_rows
from sampletables.pipeline.corpus.schema import column_name

_SEPARATORS = ",\t;|"
_HEADER_WITHIN_LINES = 50
_CELL_LIMIT_LOCK = threading.Lock()
_NUMBER = re.compile(r"[-+]?([0-9]+|[1-9][0-9]{0,2}([. \xa0\u202f][0-9]{3})+)(,[0-9]+)?([eE][-+]?[0-9]+)?")


@dataclass(frozen=True)
class Sheet:
    """Text cells by column, None where empty, and the line on which each row ends."""

    columns: dict[str, list[str | None]]
    lines: list[int]


def parse_delimited(text: str, name: str, anchors: Sequence[str]) -> Sheet:
    """The header is the row that names one of `anchors`. Every cell stays text, so `007` stays `007`."""
    lines = io.StringIO(text).readlines()
    with _cells_of_any_length():
        separator, header, first, last = _find_header(lines[:_HEADER_WITHIN_LINES], name, anchors)
        _require_closed_marks(lines[first:last], name, separator)
        anchor = next(header.index(title) for title in anchors if title in header)
        rows = read_rows(Body(name, lines[last:], last + 1, separator, len(header), anchor))
    cells = [[cell.strip() or None for cell in row.cells] for row in rows]
    return Sheet(_columns(header, cells, name, separator), [row.last for row in rows])


@contextmanager
def _cells_of_any_length() -> Iterator[None]:
    """The csv module has one limit for the whole process, so it is put back afterwards."""
    with _CELL_LIMIT_LOCK:
        limit = csv.field_size_limit(sys.maxsize)
        try:
            yield
        finally:
            csv.field_size_limit(limit)


def _find_header(head: list[str], name: str, anchors: Sequence[str]) -> tuple[str, list[str], int, int]:
    """The separator, the column names, and where in `head` the header starts and stops.

    The header is the widest row that has an anchor and names no file: a title may be an anchor too, such as
    "Audio", and so may a label.
    """
    found = []
    for preference, separator in enumerate(_SEPARATORS):
        reader = csv.reader(head, delimiter=separator, skipinitialspace=True)
        first = 0
        try:
            for row in reader:
                header = [column_name(cell) for cell in row]
                ranks = [anchors.index(title) for title in header if title in anchors]
                if ranks and not any(map(FILE_NAME.search, row)):
                    width = sum(map(bool, header))
                    found.append((-width, min(ranks), first, preference, header, reader.line_num))
                first = reader.line_num
        except csv.Error as error:
            raise MalformedError(f"{name}: is not a table of text: {error}") from None
    if not found:
        raise MalformedError(
            f"{name}: no header row names a column {anchors[0]!r} (or {', '.join(anchors[1:5])}); add one"
        )
    *_, first, preference, header, last = min(found)
    return _SEPARATORS[preference], header, first, last


def _require_closed_marks(header: list[str], name: str, separator: str) -> None:
    """A header that runs over several lines may have taken in the rows below it."""
    try:
        next(csv.reader(header, delimiter=separator, skipinitialspace=True, strict=len(header) > 1))
    except csv.Error as error:
        raise MalformedError(f"{name}: the header is badly quoted: {error}") from None


def _columns(
    header: list[str], rows: list[list[str | None]], name: str, separator: str
) -> dict[str, list[str | None]]:
    columns: dict[str, list[str | None]] = {}
    for position, title in enumerate(header):
        cells = [row[position] if position < len(row) else None for row in rows]
        if not title and not any(cells):
            continue
        if title in columns:
            raise MalformedError(f"{name}: two columns are named {title!r}; rename one")
        columns[title or f"column_{position + 1}"] = cells
    return _with_decimal_points(columns) if separator == ";" else columns


def _with_decimal_points(columns: dict[str, list[str | None]]) -> dict[str, list[str | None]]:
    """Semicolons are how a spreadsheet saves CSV where 1.250,5 is a number. One comma in one shows that."""
    numbers = {
        name: cells for name, cells in columns.items() if all(_NUMBER.fullmatch(c) for c in cells if c)
    }
    if not any("," in cell for cells in numbers.values() for cell in cells if cell):
        return columns
    plain = str.maketrans(",", ".", ". \xa0\u202f")
    return columns | {name: [c and c.translate(plain) for c in cells] for name, cells in numbers.items()}
