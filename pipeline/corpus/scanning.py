"""Cutting a listing into parts that can be indexed anywhere, in any order."""

from collections.abc import Callable, Iterator

import numpy as np

from sampletables.atomic import StrPath
from sampletables.limits import Limits
from sampletables.pipeline.corpus import schema
from sampletables.pipeline.corpus.catalog import Catalog, this_release
from sampletables.pipeline.corpus.describing import Row
from sampletables.pipeline.corpus.finding import suffix_of
from sampletables.pipeline.corpus.index import load_index
from sampletables.pipeline.corpus.probing import Part, Probed, probe_files
from sampletables.pipeline.corpus.request import Listing, Request, locate
from sampletables.pipeline.corpus.shards import probe_shard
from sampletables.pipeline.corpus.stamp import Stamp
from sampletables.pipeline.settings import require_positive
from sampletables.stores.locations import as_location, is_shard
from sampletables.stores.resolve import exists

Progress = Callable[[int, int], None]

_PART_FILES = 128
_ROWS_AT_ONCE = 1 << 14


def spans_of(listing: Listing, most: int = _PART_FILES) -> list[range]:
    """The requests of each part: one tar shard, or up to `most` files."""
    spans: list[range] = []
    is_open = False
    for position, request in enumerate(listing.requests):
        alone = is_shard(request.path)
        first = spans.pop().start if is_open and not alone and len(spans[-1]) < most else position
        spans.append(range(first, position + 1))
        is_open = not alone
    return spans


class Parts:
    """The parts of a listing, each made when it is asked for."""

    def __init__(
        self, listing: Listing, previous: Catalog | StrPath | None, frame_period: float, limits: Limits
    ) -> None:
        require_positive("frame_period", frame_period)
        if previous is not None and not isinstance(previous, Catalog):
            previous = load_index(as_location(previous), None) if exists(as_location(previous)) else None
        self.listing, self.spans = listing, spans_of(listing)
        self._frame_period, self._limits = frame_period, limits
        # A shard is always read again: its label files are known only from the shard itself.
        has_files = not all(is_shard(request.path) for request in listing.requests)
        self._earlier = _Earlier(previous, frame_period) if previous is not None and has_files else None

    def __len__(self) -> int:
        return len(self.spans)

    def __iter__(self) -> Iterator[Part]:
        return (self[number] for number in range(len(self)))

    def __getitem__(self, number: int) -> Part:
        listing, span, earlier = self.listing, self.spans[number], self._earlier
        requests = list(listing.requests[span.start : span.stop])
        paths = {request.path for request in requests}
        locations = [listing.root, *(locate(listing.root, path) for path in paths)] if listing.access else []
        return Part(
            listing.root,
            requests,
            self._frame_period,
            self._limits,
            listing.features_only,
            {location: listing.access[location] for location in locations if location in listing.access},
            {path: listing.unwritten[path] for path in paths if path in listing.unwritten},
            earlier.items(requests) if earlier else {},
            earlier.bad(paths) if earlier else {},
        )


def probe_part(part: Part) -> Probed:
    return probe_shard(part) if is_shard(part.requests[0].path) else probe_files(part)


class _Earlier:
    """Finds what an earlier index says about a part's requests, by their hashes."""

    def __init__(self, catalog: Catalog, frame_period: float) -> None:
        self._catalog, self._reasons = catalog, dict(catalog.rejected)
        pairs = np.fromiter(_answered(catalog, frame_period), np.dtype((np.int64, 2)))
        self._hashes, self._rows = np.ascontiguousarray(pairs[pairs[:, 0].argsort()].T)

    def items(self, requests: list[Request]) -> dict[int, Row]:
        hashes = np.array([hash(request._replace(key=None)) for request in requests], np.int64)
        places = self._hashes.searchsorted(hashes)
        found = np.flatnonzero(places < self._hashes.searchsorted(hashes, "right"))
        names = schema.ITEM_SCHEMA.names
        columns = [self._catalog.columns.values(name, self._rows[places[found]]) for name in names]
        rows = zip(
            found.tolist(),
            (dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)),
            strict=True,
        )
        return {position: row for position, row in rows if row["path"] == requests[position].path}

    def bad(self, paths: set[str]) -> dict[str, tuple[Stamp, str]]:
        """Another release's verdicts are not taken: this one may read what that one could not."""
        stamps = self._catalog.bad_stamps if self._catalog.scanned_by == this_release() else {}
        return {path: (Stamp(*stamps[path], 0), self._reasons[path]) for path in paths if path in stamps}


def _answered(catalog: Catalog, frame_period: float) -> Iterator[tuple[int, int]]:
    """The hash of each request that a row of the catalog answers, and that row."""
    names = ("path", "start", "end", "first_feature", "num_features", "feature_period", "audio_codec")
    batches = [] if catalog.is_split else catalog.table.select(names).to_batches(_ROWS_AT_ONCE)
    rows = (row for batch in batches for row in zip(*batch.to_pydict().values(), strict=True))
    for row, (path, start, end, first, count, period, codec) in enumerate(rows):
        # The first release, which did not name itself, took Cool Edit's floats for integers.
        if codec == "pcm_s32le" and catalog.scanned_by is None:
            continue
        if not count or period == frame_period or suffix_of(path) != ".npy":
            yield hash(Request(path, None, start, end)), row
            if count and start is not None:
                yield hash(Request(path, features=range(first, first + count))), row
