"""`Label`: a column of the corpus as class numbers, multi-hot rows, numbers or text."""

import os
import re
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sampletables.atomic import StrPath
from sampletables.pipeline.corpus.catalog import Catalog
from sampletables.pipeline.corpus.schema import ALIGNMENT_TYPE
from sampletables.pipeline.features.label_map import LabelMap
from sampletables.pipeline.settings import require_choice, require_positive
from sampletables.pipeline.streams.chain import Array
from sampletables.pipeline.streams.work import Work

Kind = Literal["class", "multi_hot", "number", "text", "frames"]
KINDS = ("class", "multi_hot", "number", "text", "frames")
_MOST_NUMBERED_CLASSES = 1 << 20


@dataclass(frozen=True)
class Label:
    """A column as int64 classes (B,), float32 "multi_hot" (B, classes), float32 "number", or "text".

    "frames" gives int64 (B, T): a class for each time step of the stream `along`, by default the first one.
    With no such stream an alignment is sampled every `period` seconds. An alignment is always "frames".
    Without a `label_map`, integers are their own classes, and other labels go in `LabelMap.in_order`.
    Several labels in one text are parted by `separator`: by default | ; or , and for "frames" spaces.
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
        self._separator = re.compile(pattern) if self.kind != "class" and self.type == pa.string() else None
        if pa.types.is_struct(self.type) or (pa.types.is_nested(self.type) and self.kind == "class"):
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
        return [] if cell is None else [cell]

    def numbers(self, cell: Any) -> list[int]:
        return [self.map.index(label) for label in self.labels(cell)]

    def _own_map(self, found: set[Any]) -> LabelMap:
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
        for part in self._catalog.columns.slices() if unknown else ():
            for item, cell in enumerate(part.table[self.column].to_pylist(), part.first):
                if used := [label for label in self.labels(cell) if label in unknown]:
                    raise ValueError(
                        f"{self._catalog.describe(item)} has the label {used[0]!r}, which is not in the "
                        "label map; add it at the map's end, or filter such items out"
                    )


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

    def values(self, work: Work, present: Array) -> Array | list[str]:
        """A value for each row: zeros, or empty text, where it is not `present`."""
        cells = work.rows(self.catalog).values(self._column)
        if self._kind == "text":
            return [
                "" if cell is None or not there else str(cell)
                for cell, there in zip(cells, present, strict=True)
            ]
        if self.classes is None:
            values: Array = np.array(cells, np.float32)
        elif self._kind == "class":
            values = np.array(list(map(self.classes.map.index, cells)), np.int64)
        else:
            values = np.zeros((len(cells), len(self.classes.map)), np.float32)
            for row, cell in enumerate(cells):
                values[row, self.classes.numbers(cell)] = 1
        values[~present] = 0
        return values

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
