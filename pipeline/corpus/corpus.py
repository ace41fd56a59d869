"""`Corpus`: the items to load, with everything about them that is known without decoding."""

import operator
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack, closing
from typing import Any, Literal, overload

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike

from sampletables.atomic import StrPath
from sampletables.errors import MediaError
from sampletables.limits import DEFAULT_LIMITS, Limits
from sampletables.pipeline.corpus import (
    finding,
    index,
    joining,
    merging,
    scanning,
    schema,
    splitting,
    subsets,
)
from sampletables.pipeline.corpus.catalog import Catalog, Rejected
from sampletables.pipeline.corpus.emptiness import warn_if_empty
from sampletables.pipeline.corpus.item import Item
from sampletables.pipeline.corpus.origin import origin_of
from sampletables.pipeline.corpus.pools import as_finished, threads_on_demand
from sampletables.pipeline.corpus.summary import summarize
from sampletables.pipeline.settings import require_choice, require_int, require_positive
from sampletables.stores.locations import as_location, with_access

_ITEMS_AT_ONCE = 4096


class Corpus:
    """An immutable table of items. Make one with `scan` or `load`; each method returns a new one."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    @classmethod
    def scan(
        cls,
        source: finding.Scannable,
        *,
        labels: merging.Labels = "folder",
        root: StrPath | None = None,
        previous: "Corpus | StrPath | None" = None,
        frame_period: float = 0.01,
        workers: int = 8,
        executor: Executor | None = None,
        progress: scanning.Progress | None = None,
        limits: Limits = DEFAULT_LIMITS,
    ) -> "Corpus":
        """Index a folder, a pattern, a tar shard, a manifest, a script list, or a list of paths and edits.

        Any of them may be a URL.
        `labels` fills the column "label" with each file's folder name, unless a manifest has that column,
        or with a function of its `Path`, which may return a dict of columns. Files that have not changed
        since `previous` are not read. `frame_period` is that of `.npy` features, in seconds. Files are read
        by `executor`, or by `workers` threads if storage is slow, while `progress(done, total)` is called.
        """
        require_int("workers", workers, 0)
        merging.require_labels(labels)
        if isinstance(source, str | os.PathLike) and index.is_index(source):
            return cls.load(source, root=root)
        earlier = previous._catalog if isinstance(previous, Corpus) else previous
        source = finding.reusable(source)
        parts = scanning.Parts(finding.find(source, root), earlier, frame_period, limits)
        results, done = {}, 0
        with ExitStack() as stack:
            if executor is None and workers > 1:
                executor = stack.enter_context(threads_on_demand(workers))
            finished = stack.enter_context(closing(as_finished(scanning.probe_part, parts, executor)))
            for number, probed in finished:
                results[number], done = probed, done + len(parts.spans[number])
                if progress:
                    progress(done, len(parts.listing.requests))
        merger = merging.Merger(parts, results.__getitem__, labels)
        origin = origin_of(finding.sources_of(source), parts.listing.root, labels, frame_period, limits)
        catalog = merger.catalog(pa.concat_tables(merger.tables()).combine_chunks(), origin)
        warn_if_empty(catalog, source)
        return cls(catalog)

    @classmethod
    def load(cls, path: StrPath, *, root: StrPath | None = None) -> "Corpus":
        """Map a saved index. Give `root` if the files have moved and the index has not moved with them."""
        return cls(index.load_index(as_location(path), None if root is None else as_location(root)))

    def save(self, path: StrPath, *, overwrite: bool = True) -> None:
        """Write the index, atomically, as one Arrow IPC file."""
        index.save_index(self._catalog, as_location(path), overwrite=overwrite)

    @property
    def root(self) -> str:
        return self._catalog.root

    @property
    def table(self) -> pa.Table:
        """The items as Arrow. Paths are relative to `root`."""
        return self._catalog.visible

    @property
    def rejected(self) -> tuple[Rejected, ...]:
        """What was set aside, each with its `path` and `reason`."""
        return self._catalog.rejected

    @property
    def fingerprint(self) -> str:
        """Identifies the files, their segments and their order; not the root, and not the labels."""
        return self._catalog.fingerprint

    def column(self, name: str) -> list[Any]:
        """One value for each item."""
        values: list[Any] = self._catalog.table[self._catalog.column_named(name)].to_pylist()
        return list(map(self._catalog.locate, values)) if name == "path" else values

    def summary(self, by: str | None = None) -> dict[str, Any]:
        """Totals and spreads as plain JSON; with `by`, also under "groups" for each value of that column."""
        return summarize(self._catalog, by)

    def filter(
        self,
        condition: Callable[[Item], object] | pc.Expression | ArrayLike | None = None,
        /,
        **equal: object,
    ) -> "Corpus":
        """The items that pass a function, an Arrow expression or a mask, and whose columns equal `equal`."""
        table = self.table
        if isinstance(condition, pc.Expression):
            table = table.filter(condition)
        elif condition is not None:
            mask = [bool(condition(item)) for item in self] if callable(condition) else condition
            if np.shape(mask) != (len(self),) or (len(self) and np.asarray(mask).dtype != bool):
                raise ValueError(f"a mask needs one bool for each of the {len(self)} items")
            table = table.filter(np.asarray(mask, bool))
        for name, value in equal.items():
            table = table.filter(subsets.equals(table[self._catalog.column_named(name)], value, name))
        return Corpus(self._catalog.derive(table))

    def partition(
        self, test: float = 0.1, *, by: str | None = None, seed: int = 0
    ) -> tuple["Corpus", "Corpus"]:
        """(train, test), holding out about the share `test`. Items with one `by`, or file, stay together."""
        train, held_out = subsets.partition(self._catalog, test, by, seed)
        return Corpus(train), Corpus(held_out)

    def concat(self: "Corpus | Iterable[Corpus]", *others: "Corpus") -> "Corpus":
        """The items of each corpus in turn: `a.concat(b)`, `Corpus.concat([a, b])` or `a + b`."""
        corpora = [*([self] if isinstance(self, Corpus) else self), *others]
        return Corpus(subsets.concatenate([corpus._catalog for corpus in corpora]))

    def split(
        self, *, frames: int | None = None, seconds: float | None = None, keep_tail: bool = False
    ) -> "Corpus":
        """Make an item of every whole clip of `frames` or `seconds`, and with `keep_tail` of what is left."""
        if (frames is None) == (seconds is None):
            raise ValueError("split needs either frames= or seconds=")
        if seconds is None:
            require_int("frames", frames)
        else:
            require_positive("seconds", seconds)
        return Corpus(splitting.split(self._catalog, frames, seconds, keep_tail))

    def join(
        self,
        source: "Corpus | StrPath | Mapping[Any, Any] | pa.Table",
        *,
        on: str = "key",
        name: str | None = None,
        unmatched: Literal["error", "drop"] = "error",
    ) -> "Corpus":
        """Add the columns of a manifest, table or dict, or one column `name` of an MLF or of further files.

        Further files are a corpus, a folder or a script list; a stream reads them with `source=name`.
        An item without a match is an error, or is dropped and listed in `rejected`.
        """
        require_choice("unmatched", unmatched, ("error", "drop"))
        on = self._catalog.column_named(on)
        if isinstance(source, str | os.PathLike) and not joining.is_table_file(as_location(source)):
            source = Corpus.scan(source, labels=None)
        if isinstance(source, Corpus):
            joinable = joining.from_catalog(source._catalog, self.root, on, name)
        elif isinstance(source, Mapping):
            joinable = joining.from_mapping(source, name)
        elif isinstance(source, str | os.PathLike):
            joinable = joining.from_file(as_location(source), on, name)
        else:
            joinable = joining.from_table(pa.table(source), on)
        return Corpus(joining.join(self._catalog, joinable, on, drop=unmatched == "drop"))

    def __len__(self) -> int:
        return len(self._catalog)

    @overload
    def __getitem__(self, which: int | np.integer[Any]) -> Item: ...
    @overload
    def __getitem__(self, which: slice | Sequence[int] | np.ndarray[Any, Any]) -> "Corpus": ...
    def __getitem__(self, which: Any) -> "Item | Corpus":
        """An item by its id, or the corpus of a slice or a list of ids."""
        if isinstance(which, int | np.integer):
            if not -len(self) <= which < len(self):
                raise IndexError(f"item {which} is outside a corpus of {len(self)}")
            return self._items(operator.index(which) % len(self), 1)[0]
        ids = np.arange(len(self))[which if isinstance(which, slice | np.ndarray) else list(which)]
        return Corpus(subsets.select(self._catalog, ids))

    def __iter__(self) -> Iterator[Item]:
        for first in range(0, len(self), _ITEMS_AT_ONCE):
            yield from self._items(first, _ITEMS_AT_ONCE)

    def __add__(self, other: "Corpus") -> "Corpus":
        return self.concat(other) if isinstance(other, Corpus) else NotImplemented

    def __repr__(self) -> str:
        columns = schema.user_columns(self._catalog.table)
        return (
            f"Corpus({len(self)} items under {self.root!r}, columns {columns}, {len(self.rejected)} rejected)"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        # Another process maps a large index for itself, instead of being sent a copy.
        if self._catalog.release and self._catalog.index_path:
            root = with_access(self.root, self._catalog.access.get(self.root))
            return _reload, (self._catalog.index_path, root, self.fingerprint)
        return Corpus, (self._catalog,)

    def _items(self, first: int, count: int) -> list[Item]:
        rows = self.table.slice(first, count).to_pylist()
        return [Item(row | {"path": self._catalog.locate(row["path"])}) for row in rows]


def _reload(path: str, root: str, fingerprint: str) -> Corpus:
    corpus = Corpus.load(path, root=root)
    if corpus.fingerprint != fingerprint:
        raise MediaError(f"{path}: was replaced by the index of another corpus while in use; load it again")
    return corpus
