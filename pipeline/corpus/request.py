"""What a scan is asked to index, and how a stored path leads to a file."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa

from sampletables.media import Media
from sampletables.stores.locations import Access, is_url, shard_splits, with_access

UNWRITTEN = "unwritten://"
"""Starts the path of an item that is a `Media` in memory."""


class Request(NamedTuple):
    """One item. `features` is a range of a feature file's frames."""

    path: str
    key: str | None = None
    start: float | None = None
    end: float | None = None
    features: range | None = None


@dataclass(frozen=True)
class Listing:
    """Paths are relative to `root` where they lie under it. `columns` have a value for each request."""

    root: str
    requests: list[Request]
    columns: dict[str, pa.ChunkedArray] = field(default_factory=dict)
    unwritten: dict[str, Media] = field(default_factory=dict)
    unreadable: list[OSError] = field(default_factory=list)
    # A script list names feature files, whatever their suffixes.
    features_only: bool = False

    @classmethod
    def under(
        cls, root: str, requests: list[Request], columns: dict[str, pa.ChunkedArray] | None = None
    ) -> "Listing":
        root = absolute(root)
        prefix = os.path.join(root, "")
        stored = [request._replace(path=_tidy(request.path).removeprefix(prefix)) for request in requests]
        return cls(root, stored, columns or {})


def absolute(path: str) -> str:
    return path if is_url(path) else os.path.abspath(path)


def locate(root: str, path: str, access: Mapping[str, Access] | None = None) -> str:
    """What to open for a stored path. `access` has the credentials of some files and shards."""
    location = path if path.startswith("/") or is_url(path) else f"{root.rstrip('/')}/{path}"
    if not access:
        return location
    holders = (location, *(shard for shard, _ in shard_splits(location)))
    return with_access(location, next(filter(None, map(access.get, holders)), None))


def _tidy(path: str) -> str:
    return path if is_url(path) else os.path.normpath(path)
