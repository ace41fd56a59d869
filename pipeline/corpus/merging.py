"""Merging the indexed parts of a listing, one at a time, and giving their items keys and labels."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sampletables.errors import MalformedError
from sampletables.pipeline.corpus import schema
from sampletables.pipeline.corpus.catalog import Catalog, Rejected, this_release
from sampletables.pipeline.corpus.label_files import as_text
from sampletables.pipeline.corpus.manifest import table_of
from sampletables.pipeline.corpus.probing import Probed
from sampletables.pipeline.corpus.request import UNWRITTEN, Request, locate
from sampletables.pipeline.corpus.scanning import Parts
from sampletables.pipeline.corpus.text import storable
from sampletables.pipeline.hashing import Ints
from sampletables.stores.locations import is_shard

Labels = Literal["folder"] | Callable[[Path], object] | None

_FUNCTION = "the labels function"


def require_labels(labels: object) -> None:
    if not (labels in ("folder", None) or callable(labels)):
        raise ValueError(f'labels={labels!r} is unknown; use "folder", None or a function of the path')


class Merger:
    """Making one passes over the parts, to learn what all must agree on. `probed` gives a part's result."""

    def __init__(self, parts: Parts, probed: Callable[[int], Probed], labels: Labels) -> None:
        self._listing, self._spans, self._probed = parts.listing, parts.spans, probed
        self._keys = _Keys(self._listing.requests)
        self._given = {schema.free_name(name): column for name, column in self._listing.columns.items()}
        self._rejected = [Rejected(*entry) for entry in self._listing.set_aside]
        self._bad_stamps: dict[str, tuple[int, int]] = {}
        self._computed: list[pa.Table] = []
        types: dict[str, set[pa.DataType]] = defaultdict(set)
        member_keys = [np.empty(0, np.int64)]
        for number, span in enumerate(self._spans):
            result = probed(number)
            self._rejected += result.rejected
            self._bad_stamps |= result.bad_stamps
            for name in schema.user_columns(result.items):
                types[name].add(result.items[name].type)
            if self._is_shard(span):
                member_keys.append(np.fromiter(map(hash, result.items["key"].to_pylist()), np.int64))
            if callable(labels):
                values = (labels(Path(name)) for name in self._names(result.items))
                rows = [value if isinstance(value, Mapping) else {"label": value} for value in values]
                self._computed.append(table_of(rows, _FUNCTION))
        self._members_clash = _repeats(np.concatenate(member_keys))
        self._by_folder = labels == "folder" and "label" not in types and "label" not in self._given
        fields = {name: _common_type(kinds) for name, kinds in types.items()}
        fields |= {name: column.type for name, column in self._given.items()}
        fields |= {"label": pa.string()} if self._by_folder else self._computed_types()
        self.schema = pa.schema([*schema.ITEM_SCHEMA, *fields.items()])

    def tables(self) -> Iterator[pa.Table]:
        """The items in order, all with one schema."""
        yield self.schema.empty_table()
        for number, span in enumerate(self._spans):
            result = self._probed(number)
            items, positions = result.items, span.start + np.array(result.kept, np.int64)
            columns = dict(zip(items.column_names, items.columns, strict=True))
            if not self._is_shard(span):
                columns["key"] = pa.array(map(self._keys.of, positions.tolist()), pa.string())
            elif self._members_clash and len(items):
                shard = self._keys.of(span.start)
                columns["key"] = pc.binary_join_element_wise(shard, items["key"], "/")
            for name, column in self._given.items():
                columns[name] = column.slice(span.start, len(span)).take(positions - span.start)
            if self._by_folder:
                folders = (storable(os.path.basename(os.path.dirname(name))) for name in self._names(items))
                columns["label"] = pa.array([folder or None for folder in folders], pa.string())
            if self._computed:
                computed = self._computed[number]
                columns |= zip(map(schema.free_name, computed.column_names), computed.columns, strict=True)
            arrays = [_as_type(columns.get(field.name), field.type, len(items)) for field in self.schema]
            yield pa.table(arrays, schema=self.schema)

    def catalog(self, table: pa.Table, origin: str) -> Catalog:
        """The catalog whose items, those of `tables`, are `table`."""
        listing, rejected = self._listing, tuple(dict.fromkeys(self._rejected))
        return Catalog(
            table,
            listing.root,
            listing.root,
            rejected,
            self._bad_stamps,
            unwritten=listing.unwritten,
            access=listing.access,
            origin=origin,
            scanned_by=this_release(),
        )

    def _is_shard(self, span: range) -> bool:
        return is_shard(self._listing.requests[span.start].path)

    def _names(self, items: pa.Table) -> Iterator[str]:
        root, unwritten = self._listing.root, self._listing.unwritten
        return (unwritten[p].name if p in unwritten else locate(root, p) for p in items["path"].to_pylist())

    def _computed_types(self) -> dict[str, pa.DataType]:
        try:
            schemas = [pa.schema([]), *(table.schema for table in self._computed)]
            united = pa.unify_schemas(schemas, promote_options="permissive")
        except pa.ArrowException as error:
            raise MalformedError(f"{_FUNCTION}: its values are not all of one type: {error}") from None
        return {schema.free_name(field.name): field.type for field in united}


def _common_type(kinds: set[pa.DataType]) -> pa.DataType:
    """Shards that disagree on what a label is keep it as text."""
    try:
        schemas = [pa.schema({"label": kind}) for kind in kinds]
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except pa.ArrowException:
        return pa.string()


def _as_type(column: pa.ChunkedArray | pa.Array | None, kind: pa.DataType, count: int) -> pa.Array:
    if column is None:
        return pa.nulls(count, kind)
    if column.type == kind:
        return column
    return as_text(column.to_pylist()) if kind == pa.string() else column.cast(kind, safe=False)


def _repeats(values: Ints) -> bool:
    values.sort()
    return bool((values[1:] == values[:-1]).any())


class _Keys:
    """The path without its suffix; with it where two files differ only there; numbered where one repeats."""

    def __init__(self, requests: Sequence[Request]) -> None:
        self._requests = requests
        # By their hashes, so that the names need not all be held.
        names = np.fromiter((hash(_name(request)) for request in requests), np.int64, len(requests))
        stems = np.fromiter((hash(os.path.splitext(_name(r))[0]) for r in requests), np.int64, len(requests))
        self._numbers: Ints | None = None
        self._shared_stems: set[int] = set()
        if _repeats(stems.copy()):
            _, firsts, files, uses = np.unique(
                names, return_index=True, return_inverse=True, return_counts=True
            )
            distinct, counts = np.unique(stems[firsts], return_counts=True)
            self._shared_stems = set(distinct[counts > 1].tolist())
            order, numbers = files.argsort(kind="stable"), np.empty(len(files), np.int64)
            numbers[order] = np.arange(len(files)) - (uses.cumsum() - uses)[files[order]]
            self._numbers = np.where(uses[files] > 1, numbers, -1)

    def of(self, position: int) -> str:
        if (request := self._requests[position]).key:
            return request.key
        key = os.path.splitext(name := _name(request))[0]
        if self._numbers is None:
            return key
        key = name if hash(key) in self._shared_stems else key
        return key if self._numbers[position] < 0 else f"{key}#{self._numbers[position]}"


def _name(request: Request) -> str:
    return os.path.basename(request.path) if request.path.startswith(UNWRITTEN) else request.path
