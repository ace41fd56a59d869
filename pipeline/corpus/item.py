"""One row of a corpus."""

from collections.abc import Iterator, Mapping
from typing import Any

from sampletables.pipeline.corpus.schema import column_name


class Item(Mapping[str, Any]):
    """Its columns as `item["label"]` or `item.label`. `path` is the full path of the file."""

    __slots__ = ("_values",)

    def __init__(self, values: dict[str, Any]) -> None:
        self._values = values

    def __getitem__(self, name: str) -> Any:
        return self._values[name if name in self._values else column_name(str(name))]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self._values:
            raise AttributeError(f"the item has no column {name!r}")
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return f"Item(key={self['key']!r}, path={self['path']!r}, duration={self['duration']:g})"
