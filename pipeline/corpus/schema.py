"""The columns that every corpus has, and `Item`, one row of them. docs/stored-formats.md explains each."""

from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow as pa

ITEM_SCHEMA = pa.schema(
    {
        "key": pa.string(),
        "path": pa.string(),
        "start": pa.float64(),
        "end": pa.float64(),
        "duration": pa.float64(),
        "clip_offset": pa.float64(),
        "num_frames": pa.int32(),
        "first_frame": pa.int32(),
        "width": pa.int32(),
        "height": pa.int32(),
        "frame_rate": pa.float64(),
        "constant_rate": pa.bool_(),
        "video_codec": pa.string(),
        "video_start": pa.float64(),
        "num_samples": pa.int64(),
        "first_sample": pa.int64(),
        "sample_rate": pa.uint32(),
        "num_channels": pa.int32(),
        "audio_codec": pa.string(),
        "audio_start": pa.float64(),
        "pcm_offset": pa.int64(),
        "num_features": pa.int64(),
        "first_feature": pa.int64(),
        "feature_size": pa.int32(),
        "feature_period": pa.float64(),
        "size_bytes": pa.int64(),
        "mtime_ns": pa.int64(),
        "checksum": pa.uint32(),
        "tar_offset": pa.int64(),
    }
)
SOURCE_TYPE = pa.struct(list(ITEM_SCHEMA))
"""The type of a column that holds the items of another corpus, joined to this one."""

ALIGNMENT_TYPE = pa.list_(pa.struct({"start": pa.float64(), "end": pa.float64(), "label": pa.string()}))

_NULL_WHEN_ABSENT = ("key", "path", "start", "end", "clip_offset", "video_codec", "audio_codec")
BLANK_ITEM: dict[str, object] = {
    **dict.fromkeys(ITEM_SCHEMA.names, 0),
    **dict.fromkeys(_NULL_WHEN_ABSENT),
    "constant_rate": False,
}

# Computed from the others, and stored in an index so that a loader need not pass over it.
BY_LENGTH, NEW_FILE = "_by_length", "_new_file"


class Item(Mapping[str, Any]):
    """One row of a corpus, as a read-only mapping. `corpus[i]` gives one.

    A column is `item["label"]` or `item.label`. Besides your own, it has the built-in columns, such as
    `key`, `duration`, `num_frames` and `num_samples`. Its `path` is the full path of the file.

    Args:
        values: The value of each column, by name.
    """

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


def column_name(title: str) -> str:
    """One spelling for "Speaker ID", " speaker  id " and "speaker_id"."""
    return "_".join(title.lower().split())


def free_name(name: str) -> str:
    """A user's column keeps its values under another name if ours has taken its own."""
    return f"given_{name}" if name in ITEM_SCHEMA.names or name in (BY_LENGTH, NEW_FILE) else name


def user_columns(table: pa.Table) -> list[str]:
    return [name for name in table.column_names if free_name(name) == name]


def source_columns(table: pa.Table) -> list[str]:
    return [field.name for field in table.schema if field.type == SOURCE_TYPE]


def source_table(column: pa.ChunkedArray) -> pa.Table:
    return pa.table(column.flatten(), schema=ITEM_SCHEMA)


def source_column(table: pa.Table) -> pa.ChunkedArray:
    batches = table.select(ITEM_SCHEMA.names).to_batches()
    return pa.chunked_array([batch.to_struct_array() for batch in batches], SOURCE_TYPE)


def with_column(table: pa.Table, name: str, values: object) -> pa.Table:
    """Replace a column's values, keeping its place and type."""
    field = table.schema.field(name)
    column = values if isinstance(values, pa.Array | pa.ChunkedArray) else pa.array(values)
    return table.set_column(table.schema.get_field_index(name), field, column.cast(field.type))
