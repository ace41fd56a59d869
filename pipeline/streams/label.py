"""`Label`: a column of the corpus as class numbers, multi-hot rows, numbers or text."""

import os
import re
import warnings
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sampletables.atomic import StrPath
from sampletables.errors import printable
from sampletables.pipeline.corpus.catalog import Catalog
from sampletables.pipeline.corpus.schema import ALIGNMENT_TYPE
from sampletables.pipeline.settings import require_choice, require_positive
from sampletables.pipeline.streams.label_map import LabelMap
from sampletables.pipeline.streams.step_context import StepContext
from sampletables.rows import Array

Kind = Literal["class", "integer", "multi_hot", "number", "text", "frames"]
KINDS = ("class", "integer", "multi_hot", "number", "text", "frames")
_MOST_NUMBERED_CLASSES = 1 << 20
# Spreadsheets and pandas write a whole number as 5, 05 or 5.0.
_WHOLE_NUMBER = re.compile(r"\s*\+?0*([0-9]{1,18})(\.0*)?\s*")


@dataclass(frozen=True)
class Label:
    """A stream of the values in one column of the corpus.

    Args:
        column: The column's name.
        kind: "class" gives int64 (B,). So does "integer", for cells that are their own class numbers, also
            where they are text. "multi_hot" gives float32 (B, classes), "number" float32 (B,), and "text" a
            list. "frames" gives int64 (B, T), and is always the kind of an alignment.
        label_map: The classes, as a `LabelMap`, what makes one, or its file. Without it, integers are their
            own classes, and other labels are numbered in sorted order.
        separator: What parts several labels in one text: by default `|`, `;` or `,`, and for "frames" spaces.
        along: The stream whose time steps "frames" labels. The default is the first that has any.
        period: With no such stream, an alignment is sampled every this many seconds.

    Raises:
        ValueError: The kind is unknown, or takes no label map.
    """

    column: str = "label"
    kind: Kind = "class"
    _: KW_ONLY
    label_map: LabelMap | StrPath | Iterable[object] | None = None
    separator: str | None = None
    along: str | None = None
    period: float = 0.01

    def __post_init__(self) -> None:
        require_choice("Label kind", self.kind, KINDS)
        require_positive("Label period", self.period)
        if isinstance(self.label_map, str | os.PathLike):
            object.__setattr__(self, "label_map", LabelMap.load(self.label_map))
        elif self.label_map is not None:
            object.__setattr__(self, "label_map", LabelMap(self.label_map))
        if self.label_map is not None and self.kind == "integer":
            raise ValueError(
                'Label kind="integer" takes its class numbers from the cells; leave out label_map='
            )
        if self.label_map is not None and self.kind in ("number", "text"):
            raise ValueError(f"Label kind={self.kind!r} has no classes; leave out label_map=")


class Classes:
    """Reads the labels in a column's cells, and numbers them. Making one checks every item."""

    def __init__(self, label: Label, catalog: Catalog) -> None:
        self.column = catalog.column_named(label.column)
        self.type = catalog.table.schema.field(self.column).type
        self.kind = "frames" if self.type == ALIGNMENT_TYPE and label.kind == "class" else label.kind
        self._catalog = catalog
        pattern = re.escape(label.separator or "") or (r"\s" if self.kind == "frames" else "[|;,]")
        single = self.kind in ("class", "integer")
        self._separator = re.compile(pattern) if not single and self.type == pa.string() else None
        if pa.types.is_struct(self.type) or (pa.types.is_nested(self.type) and single):
            raise ValueError(
                f'the column {self.column!r} holds no single labels; try kind="multi_hot" or "frames"'
            )
        found = {label for value in catalog.vocabulary(self.column) for label in self.labels(value)}
        self.map = label.label_map if isinstance(label.label_map, LabelMap) else self._own_map(found)
        self._refuse_unknown({label for label in found if label not in self.map})
        if self.kind != "multi_hot":
            require_values(catalog, self.column)

    def labels(self, cell: Any) -> list[Any]:
        if isinstance(cell, list):
            return [value["label"] if isinstance(value, dict) else value for value in cell]
        if cell is not None and self._separator:
            return [label for label in map(str.strip, self._separator.split(cell)) if label]
        if self.kind == "integer" and (number := _whole_number(cell)) is not None:
            return [number]
        return [] if cell is None else [cell]

    def numbers(self, cell: Any) -> list[int]:
        return [self.map.index(label) for label in self.labels(cell)]

    def warn_if_renumbered(self, stream: str) -> None:
        """Text is numbered in sorted order, which surprises whoever wrote class numbers into a CSV."""
        written = [_whole_number(label) for label in self.map]
        moved = next((number for number, value in enumerate(written) if value != number), None)
        if moved is None or None in written:
            return
        remedy = f'Label({self.column!r}, "integer")' if self.kind == "class" else "label_map=range(classes)"
        warnings.warn(
            f"stream {stream!r}: the labels of {self.column!r} look like class numbers, but are numbered in "
            f"sorted order, so {self.map[moved]!r} becomes {moved}, and another file's may be numbered "
            f"otherwise; {remedy} keeps their values, and any label_map= silences this",
            stacklevel=2,
        )

    def _own_map(self, found: set[Any]) -> LabelMap:
        if self.kind == "integer":  # What is no class number is refused later, with its item.
            numbers = (n for n in found if type(n) is int and 0 <= n < _MOST_NUMBERED_CLASSES)
            return LabelMap(range(max(numbers, default=-1) + 1))
        if not found or not all(type(label) is int for label in found):
            return LabelMap.in_order(found)
        if min(found) < 0 or max(found) >= _MOST_NUMBERED_CLASSES:
            raise ValueError(
                f"the column {self.column!r} holds {min(found)} to {max(found)}, which are not class "
                'numbers; pass label_map=, or kind="number"'
            )
        return LabelMap(range(max(found) + 1))

    def _refuse_unknown(self, unknown: set[Any]) -> None:
        """The vocabulary also has the labels of dropped items, so an unknown one may not be in use."""
        if not unknown:
            return
        for part in self._catalog.columns.slices():
            for item, cell in enumerate(part.table[self.column].to_pylist(), part.first):
                if used := [label for label in self.labels(cell) if label in unknown]:
                    problem = "not in the label map; add it at the map's end"
                    if self.kind == "integer":
                        problem = f"no whole number from 0 to {_MOST_NUMBERED_CLASSES - 1:,}; correct it"
                    raise ValueError(
                        f"{self._catalog.describe(item)} has the label {used[0]!r}, which is {problem}, "
                        "or filter such items out"
                    )


def _whole_number(cell: Any) -> int | None:
    match = _WHOLE_NUMBER.fullmatch(str(cell))
    return int(match[1]) if match else None


def require_values(catalog: Catalog, column: str) -> None:
    if catalog.table[column].null_count:
        item = catalog.describe(pc.index(catalog.table[column].is_null(), True).as_py())
        raise ValueError(f"{item} has no {column}; fill it in, or filter such items out")


class LabelStream:
    """A label for each whole item, bound to a corpus. `classes` is None for numbers and text."""

    def __init__(self, name: str, label: Label, catalog: Catalog, classes: Classes | None) -> None:
        self.name, self.catalog, self.classes, self._kind = name, catalog, classes, label.kind
        self._column = catalog.column_named(label.column)
        self.row_bytes = 4 * len(classes.map) if classes and label.kind == "multi_hot" else 8
        if label.kind == "number":
            require_values(catalog, self._column)
            self._refuse_other_than_numbers()
        if label.kind == "text":
            self._warn_if_not_text()

    def values(self, context: StepContext, present: Array) -> Array | list[str]:
        """A value for each row: zeros, or empty text, where it is not `present`."""
        cells = context.rows(self.catalog).values(self._column)
        if self._kind == "text":
            return [
                "" if cell is None or not there else str(cell)
                for cell, there in zip(cells, present, strict=True)
            ]
        if self.classes is None:
            values: Array = np.array(cells, np.float32)
        elif self._kind == "class":
            values = np.array(list(map(self.classes.map.index, cells)), np.int64)
        elif self._kind == "integer":
            values = np.array(list(map(_whole_number, cells)), np.int64)
        else:
            values = np.zeros((len(cells), len(self.classes.map)), np.float32)
            for row, cell in enumerate(cells):
                values[row, self.classes.numbers(cell)] = 1
        values[~present] = 0
        return values

    def _warn_if_not_text(self) -> None:
        column, problems = self.catalog.table[self._column], []
        if column.null_count:
            item = self.catalog.describe(pc.index(column.is_null(), True).as_py())
            problems.append(f'{item} has no {self._column} and gets "" ({column.null_count:,} such in all)')
        is_text = not (pa.types.is_nested(column.type) or pa.types.is_binary(column.type))
        if not is_text and column.null_count < len(column):
            item = self.catalog.describe(pc.index(column.is_valid(), True).as_py())
            problems.append(f"{item} has a {column.type} as its {self._column}, and gets its Python repr")
        if problems:
            warnings.warn(
                f"stream {self.name!r}: {printable(', and '.join(problems))}; give each item one text, or "
                "filter the others out",
                stacklevel=2,
            )

    def _refuse_other_than_numbers(self) -> None:
        for part in self.catalog.columns.slices():
            column = part.table[self._column]
            try:
                column.cast(pa.float64(), safe=False)
            except pa.ArrowException:
                for item, cell in enumerate(column.to_pylist(), part.first):
                    if not _is_number(cell):
                        raise ValueError(
                            f"{self.catalog.describe(item)} has the {self._column} {cell!r}, which is not a "
                            "number; write it as 1.5 is written"
                        ) from None


def _is_number(cell: Any) -> bool:
    try:
        float(cell)
    except (TypeError, ValueError):
        return False
    return True
