"""Totals of a corpus, and the spread of its lengths, rates and codecs."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sampletables.pipeline.corpus.catalog import Catalog
from sampletables.pipeline.corpus.columns import Slice

_PERCENTILES = {"min": 0, "p05": 5, "median": 50, "p95": 95, "max": 100}
_USED = (
    *("path", "duration", "num_frames", "num_samples", "num_features", "width", "height"),
    *("frame_rate", "sample_rate", "num_channels", "video_codec", "audio_codec"),
)


def summarize(catalog: Catalog, by: str | None) -> dict[str, Any]:
    table = catalog.table.select(_USED)
    summary = _describe(table) | {"rejected": len(catalog.rejected)}
    if by is not None:
        name = catalog.column_named(by)
        summary |= {"by": name, "groups": _groups(table.combine_chunks(), catalog.table[name], name)}
    return summary


def _groups(table: pa.Table, column: pa.ChunkedArray, name: str) -> dict[str, dict[str, Any]]:
    """An item with several labels counts under each. Items with no value are under the empty name."""
    values, items = column.combine_chunks(), np.arange(len(table))
    if pa.types.is_list(values.type):
        values, items = values.flatten(), pc.list_parent_indices(values).to_numpy()
    if pa.types.is_nested(values.type):
        raise ValueError(f"the column {name!r} holds no plain values to group by; choose another")
    groups = pa.table({"value": values, "item": items}).group_by("value", use_threads=False)
    members = groups.aggregate([("item", "list")]).sort_by("value")
    return {
        "" if value is None else str(value): _describe(table.take(rows.values))
        for value, rows in zip(members["value"].to_pylist(), members["item_list"], strict=True)
    }


def _describe(table: pa.Table) -> dict[str, Any]:
    rows = Slice(table)
    durations = rows["duration"]
    seconds = float(durations.sum())
    spread = np.percentile(durations, list(_PERCENTILES.values())).tolist() if len(table) else []
    return {
        "items": len(table),
        "files": pc.count_distinct(table["path"]).as_py(),
        "frames": int(rows["num_frames"].sum()),
        "audio_samples": int(rows["num_samples"].sum()),
        "feature_frames": int(rows["num_features"].sum()),
        "seconds": seconds,
        "hours": seconds / 3600,
        "lengths_seconds": dict(zip(_PERCENTILES, spread, strict=False)),
        "sizes": {f"{n >> 32}x{n & 0xFFFFFFFF}": c for n, c in _tally(rows["width"] << 32 | rows["height"])},
        "frame_rates": {f"{rate:g}": count for rate, count in _tally(rows["frame_rate"].round(2))},
        "sample_rates": {str(rate): count for rate, count in _tally(rows["sample_rate"])},
        "channels": {str(channels): count for channels, count in _tally(rows["num_channels"])},
        "video_codecs": dict(_tally(table["video_codec"])),
        "audio_codecs": dict(_tally(table["audio_codec"])),
    }


def _tally(values: Any) -> list[tuple[Any, int]]:
    """(value, items), commonest first, leaving out the 0 or null of items without such a track."""
    counted = [(entry["values"], entry["counts"]) for entry in pc.value_counts(values).to_pylist()]
    return sorted((pair for pair in counted if pair[0]), key=lambda pair: (-pair[1], pair[0]))
