"""Indexing a listing: shards are probed in parallel and merged in order."""

import os
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from concurrent.futures import Executor, Future
from pathlib import Path
from typing import Literal

import pyarrow as pa

from sampletables.errors import printable
from sampletables.limits import Limits
from sampletables.pipeline.corpus import schema
from sampletables.pipeline.corpus.catalog import Catalog, Rejected
from sampletables.pipeline.corpus.finding import suffix_of
from sampletables.pipeline.corpus.manifest import table_of
from sampletables.pipeline.corpus.probing import Probed, Row, Shard, probe_shard
from sampletables.pipeline.corpus.request import UNWRITTEN, Listing, Request, locate
from sampletables.pipeline.corpus.stamp import Stamp

Labels = Literal["folder"] | Callable[[Path], object] | None
Progress = Callable[[int, int], None]

_SHARD_ITEMS = 128
_SHARDS_IN_FLIGHT = 256


def shards_of(
    listing: Listing, previous: Catalog | None, frame_period: float, limits: Limits
) -> Iterator[Shard]:
    earlier = _Earlier(previous, frame_period) if previous is not None else None
    for first in range(0, len(listing.requests), _SHARD_ITEMS):
        requests = listing.requests[first : first + _SHARD_ITEMS]
        paths = {request.path for request in requests}
        yield Shard(
            listing.root,
            requests,
            frame_period,
            limits,
            listing.features_only,
            {path: listing.unwritten[path] for path in paths if path in listing.unwritten},
            earlier.items(requests) if earlier else {},
            earlier.bad(paths) if earlier else {},
        )


def probe_all(shards: Iterable[Shard], executor: Executor | None) -> Generator[Probed, None, None]:
    """The shards' results in order, with a bounded number submitted ahead."""
    if executor is None:
        yield from map(probe_shard, shards)
        return
    pending: deque[Future[Probed]] = deque()
    try:
        for shard in shards:
            pending.append(executor.submit(probe_shard, shard))
            while pending and (pending[0].done() or len(pending) >= _SHARDS_IN_FLIGHT):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()


def merge(listing: Listing, results: Iterable[Probed], labels: Labels, progress: Progress | None) -> Catalog:
    tables, kept = [schema.ITEM_SCHEMA.empty_table()], []
    rejected = [Rejected(printable(error.filename), error.strerror or "") for error in listing.unreadable]
    bad_stamps: dict[str, tuple[int, int]] = {}
    total = len(listing.requests)
    for first, probed in zip(range(0, total, _SHARD_ITEMS), results, strict=True):
        tables.append(probed.items)
        kept += [first + position for position in probed.kept]
        rejected += probed.rejected
        bad_stamps |= probed.bad_stamps
        if progress:
            progress(min(first + _SHARD_ITEMS, total), total)

    keys = _keys(listing.requests)
    table = pa.concat_tables(tables).combine_chunks()
    table = schema.with_column(table, "key", pa.array([keys[position] for position in kept], pa.string()))
    columns = {name: column.take(pa.array(kept, pa.int64())) for name, column in listing.columns.items()}
    if callable(labels) or (labels == "folder" and "label" not in columns):
        columns |= _label_columns(listing, kept, labels if callable(labels) else None)
    for name, column in columns.items():
        table = table.append_column(schema.free_name(name), column)
    set_aside = tuple(dict.fromkeys(rejected))
    return Catalog(table, listing.root, listing.root, set_aside, bad_stamps, unwritten=listing.unwritten)


def _keys(requests: list[Request]) -> list[str]:
    """The path without its suffix; with it where two files differ only there; numbered where one repeats."""
    names = [_name(request.path) for request in requests]
    stems = {name: os.path.splitext(name)[0] for name in names}
    files_with_stem, uses, seen = Counter(stems.values()), Counter(names), Counter[str]()
    keys = []
    for request, name in zip(requests, names, strict=True):
        key = stems[name] if files_with_stem[stems[name]] == 1 else name
        keys.append(request.key or (f"{key}#{seen[name]}" if uses[name] > 1 else key))
        seen[name] += 1
    return keys


def _name(path: str) -> str:
    return os.path.basename(path) if path.startswith(UNWRITTEN) else path


def _label_columns(
    listing: Listing, kept: list[int], function: Callable[[Path], object] | None
) -> dict[str, pa.ChunkedArray]:
    paths = (listing.requests[position].path for position in kept)
    names = (listing.unwritten[p].name if p in listing.unwritten else locate(listing.root, p) for p in paths)
    if function is None:
        folders = [printable(os.path.basename(os.path.dirname(name))) or None for name in names]
        return {"label": pa.chunked_array([pa.array(folders, pa.string())])}
    values = (function(Path(name)) for name in names)
    rows = [value if isinstance(value, Mapping) else {"label": value} for value in values]
    table = table_of(rows, "the labels function")
    return dict(zip(table.column_names, table.columns, strict=True))


class _Earlier:
    """Finds what an earlier index says about a shard's requests."""

    def __init__(self, catalog: Catalog, frame_period: float) -> None:
        self._catalog, self._reasons = catalog, dict(catalog.rejected)
        self._table = catalog.table.select(schema.ITEM_SCHEMA.names).combine_chunks()
        self._rows: dict[Request, int] = {}
        names = ("path", "start", "end", "first_feature", "num_features", "feature_period")
        columns = [] if catalog.is_split else [self._table[name].to_pylist() for name in names]
        for row, (path, start, end, first, count, period) in enumerate(zip(*columns, strict=True)):
            if not count or period == frame_period or suffix_of(path) != ".npy":
                self._rows[Request(path, None, start, end)] = row
                if count and start is not None:
                    self._rows[Request(path, features=range(first, first + count))] = row

    def items(self, requests: list[Request]) -> dict[int, Row]:
        rows = [self._rows.get(request._replace(key=None)) for request in requests]
        found = {position: row for position, row in enumerate(rows) if row is not None}
        return dict(
            zip(found, self._table.take(pa.array(found.values(), pa.int64())).to_pylist(), strict=True)
        )

    def bad(self, paths: set[str]) -> dict[str, tuple[Stamp, str]]:
        stamps = self._catalog.bad_stamps
        return {path: (Stamp(*stamps[path], 0), self._reasons[path]) for path in paths if path in stamps}
