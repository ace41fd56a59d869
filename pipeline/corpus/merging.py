"""Merging the indexed parts of a listing, one at a time, and giving their items keys and labels."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sampletables.errors import MalformedError, printable
from sampletables.pipeline.corpus import schema
from sampletables.pipeline.corpus.catalog import Catalog, Rejected
from sampletables.pipeline.corpus.label_files import as_text
from sampletables.pipeline.corpus.manifest import table_of
from sampletables.pipeline.corpus.probing import Probed
from sampletables.pipeline.corpus.request import UNWRITTEN, Request, locate
from sampletables.pipeline.corpus.scanning import Parts
from sampletables.pipeline.plan.hashing import Ints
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
        self._keys = _keys(self._listing.requests)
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
                columns["key"] = self._keys.take(positions)
            elif self._members_clash:
                shard = self._keys[span.start].as_py()
                columns["key"] = pc.binary_join_element_wise(shard, items["key"], "/")
            for name, column in self._given.items():
                columns[name] = column.slice(span.start, len(span)).take(positions - span.start)
            if self._by_folder:
                folders = (printable(os.path.basename(os.path.dirname(name))) for name in self._names(items))
                columns["label"] = pa.array([folder or None for folder in folders], pa.string())
            if self._computed:
                computed = self._computed[number]
                columns |= zip(map(schema.free_name, computed.column_names), computed.columns, strict=True)
            arrays = [_as_type(columns.get(field.name), field.type, len(items)) for field in self.schema]
            yield pa.table(arrays, schema=self.schema)

    def catalog(self, table: pa.Table) -> Catalog:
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


def _keys(requests: list[Request]) -> pa.Array:
    """The path without its suffix; with it where two files differ only there; numbered where one repeats."""
    names = pa.array(map(_name, requests), pa.string(), size=len(requests)).dictionary_encode()
    files = names.indices.to_numpy()
    stems = pc.replace_substring_regex(
        names.dictionary, r"([^/.])(\.*)\.[^/.]*$", r"\1\2"
    ).dictionary_encode()
    lone = np.bincount(stems.indices.to_numpy())[stems.indices.to_numpy()] == 1
    keys = pc.if_else(lone, stems.dictionary_decode(), names.dictionary).take(files)
    if len(names.dictionary) < len(files):
        order, uses = files.argsort(kind="stable"), np.bincount(files)
        seen = np.empty(len(files), np.int64)
        seen[order] = np.arange(len(files)) - (uses.cumsum() - uses)[files[order]]
        numbered = pc.binary_join_element_wise(keys, pa.array(seen).cast(pa.string()), "#")
        keys = pc.if_else(uses[files] > 1, numbered, keys)
    return pc.coalesce(pa.array((request.key or None for request in requests), pa.string()), keys)


def _name(request: Request) -> bytes:
    """A name that is not UTF-8 is set aside, so its key is never used."""
    name = os.path.basename(request.path) if request.path.startswith(UNWRITTEN) else request.path
    return name.encode(errors="replace")
