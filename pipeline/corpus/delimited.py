"""CSV and TSV as spreadsheets save them: any separator, a title above the header, empty rows."""

import csv
import io
import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass

from sampletables.errors import MalformedError
from sampletables.pipeline.corpus.schema import column_name

_SEPARATORS = ",\t;|"
_FILE_NAME = re.compile(r"\.(wav|mp4|m4[av]|mov|npy|htk|mfc)$")
_HEADER_WITHIN_ROWS = 50
_NUMBER = re.compile(r"[-+]?([0-9]+|[1-9][0-9]{0,2}([. \xa0\u202f][0-9]{3})+)(,[0-9]+)?([eE][-+]?[0-9]+)?")


@dataclass(frozen=True)
class Sheet:
    """Text cells by column, None where empty, and the line on which each row ends."""

    columns: dict[str, list[str | None]]
    lines: list[int]


def parse_delimited(text: str, name: str, anchors: Sequence[str]) -> Sheet:
    """The header is the row that names one of `anchors`. Every cell stays text, so `007` stays `007`."""
    separator, header_row = _find_header(text, name, anchors)
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    rows, lines, line = [], [], 0
    try:
        header = [column_name(cell) for cell in next(itertools.islice(reader, header_row, None))]
        for row in reader:
            cells, line = [cell.strip() or None for cell in row], reader.line_num
            if any(cells[len(header) :]):
                raise MalformedError(
                    f"{name}: line {line} has {len(cells)} cells but the header has {len(header)}; "
                    f"put quotes around a value that holds {separator!r}"
                )
            if any(cells):
                rows.append(cells + [None] * (len(header) - len(cells)))
                lines.append(line)
    except csv.Error as error:
        raise MalformedError(f"{name}: the row after line {line or 1} is badly quoted: {error}") from None
    return Sheet(_columns(header, rows, name, separator), lines)


def _find_header(text: str, name: str, anchors: Sequence[str]) -> tuple[str, int]:
    """The separator and the header's row: the widest that has an anchor and names no file.

    A title may be an anchor too, such as "Audio", and so may a label.
    """
    head = list(itertools.islice(io.StringIO(text), _HEADER_WITHIN_ROWS))
    found = []
    for preference, separator in enumerate(_SEPARATORS):
        try:
            for number, row in enumerate(csv.reader(head, delimiter=separator, skipinitialspace=True)):
                names = [column_name(cell) for cell in row if cell.strip()]
                ranks = [anchors.index(cell) for cell in names if cell in anchors]
                if ranks and not any(map(_FILE_NAME.search, names)):
                    found.append((-len(names), min(ranks), number, preference))
        except csv.Error as error:
            raise MalformedError(f"{name}: is not a table of text: {error}") from None
    if not found:
        raise MalformedError(
            f"{name}: no header row names a column {anchors[0]!r} (or {', '.join(anchors[1:5])}); add one"
        )
    *_, number, preference = min(found)
    return _SEPARATORS[preference], number


def _columns(
    header: list[str], rows: list[list[str | None]], name: str, separator: str
) -> dict[str, list[str | None]]:
    columns: dict[str, list[str | None]] = {}
    for position, title in enumerate(header):
        cells = [row[position] for row in rows]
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
